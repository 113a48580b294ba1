"""Lets the user's `wrap_model_call` middleware decide which tools the model has.

That middleware is given every tool as a declaration, and no list. The list is made afterwards, from the tools that it
left in the request, and `validation` refuses a call of any other.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolCall
from langchain_core.tools import BaseTool

from tooldeck.agent.builtins import CALL_TOOL
from tooldeck.agent.middleware import normalize, tool_selection
from tooldeck.agent.middleware.tool_selection import Selected, Selection
from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, ModelRequest, ModelResponse
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import values_in
from tooldeck.threads.messages import note, with_note
from tooldeck.threads.notes import Note
from tooldeck.toolbox.scope import name_of

Wrapping = Callable[[AskModel], AskModel]

# LangChain hands only the request from one middleware to the next, and the user's may replace any part of that.
_AFTERWARDS: ContextVar[Wrapping | None] = ContextVar("tooldeck_after_users_middleware", default=None)


@dataclass
class _Removed:
    """What the user's middleware did to a run's latest request."""

    names: frozenset[str] = frozenset()
    allowed: set[str] = field(default_factory=set)  # the tools that it passed on, and those that it called itself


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
    if selection.chooser is None:
        return await last_pieces(functools.partial(_noting_removed, run, ask, lambda model: model))(request)
    request = _with_every_tool(request, selection)
    offered = set(map(name_of, request.tools))

    def listing(model: AskModel) -> AskModel:
        return functools.partial(_with_list, run, selection, offered, last_pieces(model))

    response = await _noting_removed(run, ask, listing, request)
    model = Note(model=normalize.name_of(request.model))  # `repair` has not seen a reply that the middleware wrote
    result = [
        with_note(it, model) if isinstance(it, AIMessage) and not note(it).model else it for it in response.result
    ]
    return ModelResponse(result, response.structured_response)


def without_list(ask: AskModel) -> AskModel:
    """Return `ask` for a request that offers no tools, and so needs nothing after the user's middleware."""

    async def plainly(request: ModelRequest) -> ModelResponse:
        with _followed_by(None):
            return await ask(request)

    return plainly


def withheld_among(run: Run, calls: Sequence[ToolCall]) -> list[ToolCall]:
    """Return the model's calls of tools that the user's middleware took out of the request."""
    removed, selection = run.state(_Removed), run.state(Selected).latest
    if not (removed.names and selection):
        return []
    by_model = (call for call in calls if call["name"] not in removed.allowed)
    return [call for call in by_model if _full_name(call["name"], selection) in removed.names]


def _full_name(name: str, selection: Selection) -> str:
    with contextlib.suppress(ConfigError):
        return name if name in map(name_of, selection.tools) else selection.inventory.find(name).name
    return name


async def _noting_removed(run: Run, ask: AskModel, pieces: Wrapping, request: ModelRequest) -> ModelResponse:
    offered = frozenset(tool.name for tool in request.tools if isinstance(tool, BaseTool))
    removed, by_model = run.state(_Removed), set[str]()
    removed.names, removed.allowed = frozenset(), set()

    async def afterwards(model: AskModel, changed: ModelRequest) -> ModelResponse:
        removed.allowed.update(map(name_of, changed.tools))  # it may also ask a question of its own, with no tools
        removed.names = run.builtins.withheld = offered - removed.allowed
        response = await pieces(model)(changed)
        by_model.update(_names_called(response.result))
        return response

    with _followed_by(lambda model: functools.partial(afterwards, model)):
        response = await ask(request)
    removed.allowed |= _names_called(response.result) - by_model
    return response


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
    run: Run, selection: Selection, offered: set[str], ask: AskModel, request: ModelRequest
) -> ModelResponse:
    """Choose among the servers' tools that the middleware left. One that it makes the model call is declared."""
    if not request.tools:
        return await ask(request)
    given, originals = {name_of(tool): tool for tool in request.tools}, selection.inventory.tools
    left = (given.keys() & originals.keys()) - set(values_in(request.tool_choice))
    changed = {name for name in left if given[name] is not originals[name]}
    if given.keys() != offered or len(left) < len(originals) or changed & selection.shortlist.listed.keys():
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
