"""Lets the user's `wrap_model_call` middleware decide which tools the model has.

That middleware is given every tool as a declaration, and no list. The list is made afterwards, from the tools that it
left in the request. The others are noted on the reply, so that they stay out of reach of its calls and its code, even
after a pause.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolCall
from langchain_core.tools import BaseTool

from tooldeck import loop
from tooldeck.agent.builtins import CALL_TOOL
from tooldeck.agent.middleware import normalize, tool_selection
from tooldeck.agent.middleware.tool_selection import Selected, Selection
from tooldeck.agent.programs import run_code
from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, ModelRequest, ModelResponse, with_replies_noted
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import JsonObject, values_in
from tooldeck.threads.messages import note
from tooldeck.threads.notes import Note
from tooldeck.toolbox.scope import name_of

Wrapping = Callable[[AskModel], AskModel]

# LangChain hands only the request from one middleware to the next, and the user's may replace any part of that.
_AFTERWARDS: ContextVar[Wrapping | None] = ContextVar("tooldeck_after_users_middleware", default=None)


@dataclass(frozen=True)
class _Exchange:
    """One request that the user's middleware passed on, and the model's reply to it."""

    kept: set[str]  # those of the offered tools that it had
    called: set[str]


def after_users_middleware(ask: AskModel) -> AskModel:
    """Return `ask`, which leads straight to the model, behind the pieces that follow the user's middleware."""
    afterwards = _AFTERWARDS.get()
    return afterwards(ask) if afterwards else ask


async def around_model(run: Run, request: ModelRequest, ask: AskModel, *, last_pieces: Wrapping) -> ModelResponse:
    """Send a request through the user's middleware, which is `ask`, and through the last pieces of the chain.

    Those pieces must see the tools as the model does. So they follow the middleware unless every tool is declared.
    """
    selected = run.state(Selected)
    selection = selected.latest
    if not (selection and request.tools):
        return await last_pieces(without_list(ask))(request)
    selected.narrowed = None
    exchanges: list[_Exchange] = []
    shown = request.tools
    if selection.chooser:
        request = _with_every_tool(request, selection)
    offered = {tool.name for tool in request.tools if isinstance(tool, BaseTool)}

    async def afterwards(model: AskModel, changed: ModelRequest) -> ModelResponse:
        kept = offered.intersection(map(name_of, changed.tools))
        if run.settings.code:
            changed = await _without_stubs(changed, [tool for tool in shown if name_of(tool) not in kept])
        if selection.chooser:
            response = await _with_list(run, selection, request, last_pieces(model), changed)
        else:
            response = await model(changed)
        exchanges.append(_Exchange(kept, _names_called(response.result)))
        return response

    by_middleware: set[str] = set()

    async def through_middleware(given: ModelRequest) -> ModelResponse:
        with _followed_by(lambda model: functools.partial(afterwards, model)):
            response = await ask(given)
        by_middleware.update(_names_called(response.result).difference(*(each.called for each in exchanges)))
        return response

    response = await (through_middleware if selection.chooser else last_pieces(through_middleware))(request)
    # The middleware may also ask again with other tools, or ask a question of its own.
    kept = max(reversed(exchanges), key=_likelihood).kept if exchanges else offered
    is_plain = _names_called(response.result) <= kept - {*run.builtins.by_name, run_code.TOOL}
    withheld = () if is_plain else sorted(offered - kept - by_middleware)  # they may be many
    # A reply goes by the run's model, even if the middleware chose another, or it would not be sent back as it came.
    return with_replies_noted(response, Note(model=normalize.name_of(request.model), withheld=withheld or ()))


def without_list(ask: AskModel) -> AskModel:
    """Return `ask` for a request that offers no tools, and so needs nothing after the user's middleware."""

    async def plainly(request: ModelRequest) -> ModelResponse:
        with _followed_by(None):
            return await ask(request)

    return plainly


def withheld_among(run: Run, reply: AIMessage) -> list[ToolCall]:
    """Return the model's calls of tools that the user's middleware took out of the request."""
    withheld, selection = note(reply).withheld, run.state(Selected).latest
    if not (withheld and selection):
        return []
    return [call for call in reply.tool_calls if _full_name(call["name"], selection) in withheld]


def _full_name(name: str, selection: Selection) -> str:
    with contextlib.suppress(ConfigError):
        return name if name in map(name_of, selection.tools) else selection.inventory.find(name).name
    return name


def _likelihood(exchange: _Exchange) -> tuple[bool, bool]:
    """Rank an exchange as the one that a reply's calls came from."""
    return bool(exchange.called), bool(exchange.kept)


async def _without_stubs(request: ModelRequest, removed: Sequence[object]) -> ModelRequest:
    """Take the lines that show the removed tools as functions out of the system prompt."""
    await loop.aload("tooldeck.programs.functions")  # most runs have no use for it
    from tooldeck.programs.functions import Function

    stubs = tuple(Function.of(tool).stub() for tool in removed if isinstance(tool, BaseTool))
    system = request.system_message
    if not (stubs and system):
        return request

    def without(part: str | JsonObject) -> str | JsonObject:
        if isinstance(part, dict):
            return part | {"text": without(part["text"])} if "text" in part else part
        return "\n".join(line for line in part.split("\n") if not line.startswith(stubs))

    content = without(system.content) if isinstance(system.content, str) else list(map(without, system.content))
    return request.override(system_message=system.model_copy(update={"content": content}))


@contextlib.contextmanager
def _followed_by(pieces: Wrapping | None) -> Iterator[None]:
    token = _AFTERWARDS.set(pieces)
    try:
        yield
    finally:
        _AFTERWARDS.reset(token)


def _names_called(messages: Sequence[BaseMessage]) -> set[str]:
    return {call["name"] for message in messages if isinstance(message, AIMessage) for call in message.tool_calls}


def _with_every_tool(request: ModelRequest, selection: Selection) -> ModelRequest:
    """Declare the tools that are listed, named or not shown. They go first, since middleware may mark the last tool."""
    others = [tool for name, tool in selection.inventory.tools.items() if name not in selection.shortlist.declared]
    tools = [*others, *(tool for tool in request.tools if tool is not CALL_TOOL)]
    return request.override(tools=tools, system_message=_without_opening(request.system_message, selection.opening))


async def _with_list(
    run: Run, selection: Selection, offered: ModelRequest, ask: AskModel, request: ModelRequest
) -> ModelResponse:
    """Choose among the servers' tools that the middleware left. One that it makes the model call is declared."""
    if not request.tools:
        return await ask(request)
    given, originals = {name_of(tool): tool for tool in request.tools}, selection.inventory.tools
    left = (given.keys() & originals.keys()) - set(values_in(request.tool_choice))
    changed = {name for name in left if given[name] is not originals[name]}
    has_others = given.keys() != set(map(name_of, offered.tools))
    if has_others or len(left) < len(originals) or changed & selection.shortlist.listed.keys():
        others = [tool for name, tool in given.items() if name not in left]
        selection = await tool_selection.narrowed(run, selection, left, changed, others)
        run.state(Selected).narrowed = selection
    tools = [tool for name, tool in given.items() if name not in left or name in selection.shortlist.declared]
    if selection.shortlist.listed:
        tools.append(CALL_TOOL)
    system = _with_opening(request.system_message, selection.opening)
    return await ask(request.override(tools=tools, system_message=system))


def _without_opening(system: SystemMessage | None, opening: str) -> SystemMessage | None:
    if system is None:
        return None
    if isinstance(system.content, str):
        return SystemMessage(system.content.removeprefix(opening))
    first, *rest = system.content  # the conversation had a system message of blocks, which follow ours
    text = first if isinstance(first, str) else first["text"]
    return SystemMessage([{"type": "text", "text": text.removeprefix(opening)}, *rest])


def _with_opening(system: SystemMessage | None, opening: str) -> SystemMessage | None:
    """Put the list first, where a provider can cache it even if the middleware writes a new prompt for each request."""
    if not opening:
        return system
    if system is None:
        return SystemMessage(opening)
    content = system.content
    joined = opening + content if isinstance(content, str) else [{"type": "text", "text": opening}, *content]
    return system.model_copy(update={"content": joined})
