"""Chooses the tools and the system prompt of a model call, and finds the tool that a call names."""

import itertools
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.tools import BaseTool

from tooldeck import loop
from tooldeck.agent import builtins, long_results, output
from tooldeck.agent.middleware import approval, listed_tools
from tooldeck.agent.middleware.tool_ranking import LONGEST_NOTES, Chooser, Shortlist, are_all_declared
from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, Call, CallTool, ModelRequest, ModelResponse, ToolResponse
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import JsonObject
from tooldeck.models import claude
from tooldeck.prompts.languages import in_language_of
from tooldeck.threads.messages import is_task, long_texts, note, start_of_turn, words_of
from tooldeck.toolbox.inventory import Inventory, out_of_scope
from tooldeck.toolbox.scope import name_of
from tooldeck.toolbox.signatures import NOTATION, label_of
from tooldeck.toolbox.tool import McpTool

_MOST_TOOLS = 120  # providers refuse more than 128, and the agent has a few of its own
_LONGEST_SERVER_LIST = 2000
_LISTED = f"You also have the tools below, listed by server. Use them through {builtins.CALL_TOOL.name}. {NOTATION}"
_SHORTENED = f" If a description ends in …, {builtins.FIND_TOOLS} with the tool's name gives the rest."
_NAMED = (
    "There are more tools, of which some are named here by server. To get one, or if no tool fits, call "
    f"{builtins.FIND_TOOLS} with its name or the action before giving up."
)
WITHHELD = "Not run: this tool is not available now. Use the tools offered, or say so."
_NO_LIST = (
    f"Not run: {builtins.CALL_TOOL.name} is not offered here, because no tools are listed in the system prompt. "
    "Call the tool that you need directly, by its own name."
)


@dataclass(frozen=True)
class Selection:
    """What a run's requests offer. It is made again only when the servers' tools change, or the model needs more."""

    inventory: Inventory
    chooser: Chooser | None  # None if every tool is declared
    shortlist: Shortlist
    tools: list[BaseTool | JsonObject]
    prompt: SystemMessage
    offers_reading_early: bool
    subject: str  # what the tools are searched for
    opening: str  # the list and the names, if they open the prompt so that they can be made again

    def serves(self, inventory: Inventory, messages: Sequence[BaseMessage]) -> bool:
        """Return whether it will do for a later request."""
        if inventory is not self.inventory:
            return False
        return not (self.chooser and self.chooser.is_outgrown(self.shortlist, messages[start_of_turn(messages) :]))


@dataclass
class Selected:
    """Holds the Selection of a run's latest request."""

    latest: Selection | None = None
    narrowed: Selection | None = None  # what the user's middleware left of that, if it had to be chosen again

    @property
    def shown(self) -> Selection | None:
        """The one that the model saw."""
        return self.narrowed or self.latest


@dataclass
class _Withheld:
    by_program: dict[str, frozenset[str]] = field(default_factory=dict)  # a program may make thousands of calls


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Declare the tools if they are few, and otherwise list them, or the best of them, in the system prompt."""
    inventory, selected = await run.inventory(request.tools), run.state(Selected)
    if not (selected.latest and selected.latest.serves(inventory, request.messages)):
        selected.latest = await _select(run, request, inventory)
    offered = list(selected.latest.tools)
    if selected.latest.offers_reading_early or any(note(said).cut or long_texts(said) for said in request.messages):
        offered.append(run.builtins.by_name[long_results.TOOL])
    if run.settings.output:
        offered += run.settings.output.tools
    return await ask(request.override(tools=offered, system_message=selected.latest.prompt))


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """Find the call's tool: among the user's own first, then the agent's, then the servers'."""
    withheld = call.run.builtins.withheld = _withheld_from(call)
    try:
        call.tool = call.tool or await _tool_for(call)
    except ConfigError:
        await approval.hold_for_credentials(call)
        if not call.run.approvals.denies(call.id):  # a denial needs no tool
            raise
    return call.refused(WITHHELD) if call.tool and call.tool.name in withheld else await send(call)


async def narrowed(
    run: Run, selection: Selection, left: Container[str], changed: set[str], others: Sequence[object]
) -> Selection:
    """Choose again among the tools that a middleware `left`. A list could not show how it has `changed` one."""
    inventory, messages = selection.inventory.only(left), list(run.transcript.messages)
    chooser = await _chooser_for(run, inventory, others)
    shortlist = await _shortlist(chooser, inventory, messages, selection.subject)
    if chooser and changed & shortlist.listed.keys():
        chooser = await _chooser_for(run, inventory, others, may_list=False)
        shortlist = await _shortlist(chooser, inventory, messages, selection.subject)
    opening = _opening(inventory, shortlist, can_search=builtins.FIND_TOOLS in map(name_of, others))
    return replace(selection, inventory=inventory, chooser=chooser, shortlist=shortlist, opening=opening)


async def _select(run: Run, request: ModelRequest, inventory: Inventory) -> Selection:
    offered = list(filter(run.settings.scope.allows, request.tools))
    tasks = map(words_of, filter(is_task, reversed(request.messages)))
    subject = run.settings.subject or next(tasks, "")
    chooser = await _chooser_for(run, inventory, offered)
    shortlist = await _shortlist(chooser, inventory, request.messages, subject)
    if chooser:
        offered.append(run.builtins.by_name[builtins.FIND_TOOLS])
    if shortlist.listed:
        offered.append(builtins.CALL_TOOL)
    offered += shortlist.declared.values()
    if inventory.with_resources:
        offered += [run.builtins.by_name[name] for name in builtins.RESOURCE_TOOLS]
    # A tool that appeared later would cost Claude its cache and its thoughts so far.
    is_early = bool(offered) and claude.is_claude((await run.connect(run.settings.model)).chat)
    parts = [in_language_of(itertools.chain([subject], tasks), run.settings.prompt)]
    opening = _opening(inventory, shortlist) if run.resources.wraps_model_calls else ""
    if not opening:
        parts += _undeclared(inventory, shortlist)
    prompt = SystemMessage(opening + _system_prompt(run, parts, inventory, shortlist))
    return Selection(inventory, chooser, shortlist, offered, prompt, is_early, subject, opening)


async def _shortlist(
    chooser: Chooser | None, inventory: Inventory, messages: Sequence[BaseMessage], subject: str
) -> Shortlist:
    if chooser is None:
        return Shortlist(inventory.tools, chief_servers=set(inventory.instructions), is_complete=True)
    return await loop.in_thread(chooser.shortlist, messages, subject)


async def _chooser_for(
    run: Run, inventory: Inventory, own_tools: Sequence[object], *, may_list: bool = True
) -> Chooser | None:
    """Return None if every tool is to be declared."""
    shares, places = await run.shares(), _MOST_TOOLS - len(own_tools)
    needs_declarations = not may_list or run.settings.model.is_scripted  # a test's script would not see a list
    can_list = shares.is_large and not needs_declarations and builtins.CALL_TOOL.name not in map(name_of, own_tools)
    if len(inventory.tools) <= places and are_all_declared(inventory, shares, can_list=can_list):
        return None
    return Chooser(inventory, run.settings.servers, shares.tools, places, can_list)


def _withheld_from(call: Call) -> frozenset[str]:
    """Return the tools that the user's middleware kept from the model when it wrote this call or its code."""
    if call.program is None:
        return frozenset(note(call.reply).withheld if call.reply else ())
    known = call.run.state(_Withheld).by_program
    if call.program not in known:
        notes = (note(message) for message in reversed(call.run.work) if isinstance(message, AIMessage))
        known[call.program] = frozenset(next((noted.withheld for noted in notes if not noted.program), ()))
    return known[call.program]


async def _tool_for(call: Call) -> BaseTool:
    run, name, own = call.run, call.request.tool_call["name"], call.request.tool
    if own and not run.settings.scope.allows(own):
        raise out_of_scope(name)
    if own:
        return own
    selection = run.state(Selected).shown
    found = selection.inventory.tools.get(name) if selection else None
    if found is None:
        if name == builtins.CALL_TOOL.name and _was_offered_a_list(call, selection):
            return builtins.CALL_TOOL  # with no list, the name can only mean a server's tool
        if name in run.builtins.by_name:
            return run.builtins.by_name[name]
        found = await _servers_tool(run, name)
    # The definition may be from the cache, and a call is judged by the running server's.
    return found if run.approvals.denies(call.id) else await run.view.current(found)


def _was_offered_a_list(call: Call, selection: Selection | None) -> bool:
    """Return whether `call_tool` was offered. A resumed run goes by the call, since a readable one would be gone."""
    return bool(selection.shortlist.listed) if selection else listed_tools.meant_by(call.arguments) is None


async def _servers_tool(run: Run, name: str) -> McpTool:
    try:
        return await run.view.find(name)
    except ConfigError:
        inventory = await run.view.inventory(require_servers=False)
        if name == builtins.CALL_TOOL.name and all(tool.own_name != name for tool in inventory.tools.values()):
            raise ConfigError(_NO_LIST) from None
        if run.builtins.withheld:  # the error may suggest one of those
            left = inventory.only(inventory.tools.keys() - run.builtins.withheld)
            raise ConfigError(f'Not run. Call it by its full name, "{left.find(name).name}".') from None
        raise


def _system_prompt(run: Run, start: Sequence[str], inventory: Inventory, shortlist: Shortlist) -> str:
    parts = list(start)
    if inventory.unavailable:
        names = ", ".join(
            f"{name} ({why})" if name in inventory.dormant else name for name, why in inventory.unavailable.items()
        )
        parts.append(f"These servers are unavailable; say so if the task needs one: {names}.")
    parts.append(f"Today is {run.today:%A, %Y-%m-%d}.")
    for server, instructions in inventory.instructions.items():
        if server in shortlist.chief_servers:
            parts.append(f'Notes from the server "{server}":\n{instructions[:LONGEST_NOTES]}')
    if run.settings.output:
        parts.append(output.INSTRUCTION)
    return "\n\n".join(filter(None, parts))


def _undeclared(inventory: Inventory, shortlist: Shortlist, *, can_search: bool = True) -> list[str]:
    """Return the paragraphs that list and name the tools that are not declared."""
    parts = [_listing(list(shortlist.listed.values()), can_search)] if shortlist.listed else []
    if can_search and not shortlist.is_complete:
        parts.append(_directory(inventory, shortlist))
    return parts


def _opening(inventory: Inventory, shortlist: Shortlist, *, can_search: bool = True) -> str:
    return "".join(f"{part}\n\n" for part in _undeclared(inventory, shortlist, can_search=can_search))


def _listing(tools: Sequence[McpTool], can_search: bool) -> str:
    """Write a line for each tool. One that another server has too, word for word, refers to that."""
    has_shortened = not all(tool.signature.is_whole for tool in tools)
    lines = [_LISTED + _SHORTENED if has_shortened and can_search else _LISTED]
    first_with: dict[str, McpTool] = {}
    for server, own in _by_server(tools).items():
        lines.append(f"## {server}")
        for tool in own:
            first = first_with.setdefault(tool.signature.text, tool)
            lines.append(tool.signature.text if first is tool else f"{label_of(tool.own_name)}: as on {first.server}")
    return "\n".join(lines)


def _directory(inventory: Inventory, shortlist: Shortlist) -> str:
    named = _by_server(shortlist.named)
    lines = [_NAMED]
    lines += [f"{server}: {' '.join(label_of(tool.own_name) for tool in own)}" for server, own in named.items()]
    others = dict.fromkeys(tool.server for tool in inventory.tools.values() if tool.server not in named)
    if others:
        lines.append(f"Other servers: {', '.join(others)[:_LONGEST_SERVER_LIST]}.")
    return "\n".join(lines)


def _by_server(tools: Sequence[McpTool]) -> dict[str, list[McpTool]]:
    groups: dict[str, list[McpTool]] = {}
    for tool in tools:
        groups.setdefault(tool.server, []).append(tool)
    return groups
