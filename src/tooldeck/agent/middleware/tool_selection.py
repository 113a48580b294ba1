"""Chooses the tools and the system prompt of a model call, and finds the tool that a call names."""

import itertools

from langchain_core.messages import SystemMessage
from langchain_core.tools import BaseTool

from tooldeck import loop
from tooldeck.agent import builtins, long_results, output
from tooldeck.agent.middleware import approval
from tooldeck.agent.middleware.tool_ranking import Chooser, Shortlist
from tooldeck.agent.run import Run
from tooldeck.agent.steps import AskModel, Call, CallTool, ModelRequest, ModelResponse, ToolResponse
from tooldeck.errors import ConfigError
from tooldeck.models import claude
from tooldeck.prompts.languages import in_language_of
from tooldeck.threads.messages import is_task, long_texts, note, words_of
from tooldeck.toolbox.inventory import Inventory, out_of_scope

_MOST_TOOLS = 120  # providers refuse more than 128, and the agent has a few of its own
_LONGEST_INSTRUCTIONS = 2000
_LONGEST_SERVER_LIST = 2000
_MORE_TOOLS = (
    "A tool described only by its name can be called like any other. There are more, of which some are listed here by "
    f"server. To get one, or if no tool fits, call {builtins.FIND_TOOLS} with its name or the action before giving up."
)


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Offer every tool if they all fit the budget, and otherwise the best, with a way to search the rest."""
    inventory, budget = await run.inventory(request.tools), (await run.shares()).tools
    own = run.builtins.by_name
    offered = list(filter(run.settings.scope.allows, request.tools))
    tasks = map(words_of, filter(is_task, reversed(request.messages)))
    subject = run.settings.subject or next(tasks, "")
    shortlist = None
    if len(inventory.tools) + len(offered) > _MOST_TOOLS or inventory.tokens > budget:
        chooser = Chooser(inventory, run.settings.servers, budget, places=_MOST_TOOLS - len(offered))
        shortlist = await loop.in_thread(chooser.shortlist, request.messages, subject)
        offered += [own[builtins.FIND_TOOLS], *shortlist.declared]
    else:
        offered += inventory.tools.values()
    if inventory.with_resources:
        offered += [own[name] for name in builtins.RESOURCE_TOOLS]
    # A tool that appeared later would cost Claude its cache and its thoughts so far.
    is_offered_early = bool(offered) and claude.is_claude((await run.connect(run.settings.model)).chat)
    if is_offered_early or any(note(message).cut or long_texts(message) for message in request.messages):
        offered.append(own[long_results.TOOL])
    if run.settings.output:
        offered += run.settings.output.tools
    opening = in_language_of(itertools.chain([subject], tasks), run.settings.prompt)
    prompt = SystemMessage(_system_prompt(run, opening, inventory, shortlist))
    return await ask(request.override(tools=offered, system_message=prompt))


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """Find the call's tool: among the user's own first, then the agent's, then the servers'."""
    try:
        call.tool = call.tool or await _tool_for(call)
    except ConfigError:
        await approval.hold_for_credentials(call)
        if not call.run.approvals.denies(call.id):  # a denial needs no tool
            raise
    return await send(call)


async def _tool_for(call: Call) -> BaseTool:
    run, name, own = call.run, call.request.tool_call["name"], call.request.tool
    if own and not run.settings.scope.allows(own):
        raise out_of_scope(name)
    if own := own or run.builtins.by_name.get(name):
        return own
    found = await run.view.find(name)
    # The definition may be from the cache, and a call is judged by the running server's.
    return found if run.approvals.denies(call.id) else await run.view.current(found)


def _system_prompt(run: Run, opening: str, inventory: Inventory, shortlist: Shortlist | None) -> str:
    """`shortlist` is None when every tool is offered."""
    parts = [opening]
    if shortlist:
        parts.append(_directory(inventory, shortlist))
    if inventory.unavailable:
        names = ", ".join(
            f"{name} ({why})" if name in inventory.dormant else name for name, why in inventory.unavailable.items()
        )
        parts.append(f"These servers are unavailable; say so if the task needs one: {names}.")
    parts.append(f"Today is {run.today:%A, %Y-%m-%d}.")
    for server, instructions in inventory.instructions.items():
        if shortlist is None or server in shortlist.chief_servers:
            parts.append(f'Notes from the server "{server}":\n{instructions[:_LONGEST_INSTRUCTIONS]}')
    if run.settings.output:
        parts.append(output.INSTRUCTION)
    return "\n\n".join(filter(None, parts))


def _directory(inventory: Inventory, shortlist: Shortlist) -> str:
    names: dict[str, list[str]] = {}
    for tool in shortlist.named:
        names.setdefault(tool.server, []).append(tool.own_name)
    lines = [_MORE_TOOLS, *(f"{server}: {' '.join(tools)}" for server, tools in names.items())]
    others = dict.fromkeys(tool.server for tool in inventory.tools.values() if tool.server not in names)
    if others:
        lines.append(f"Other servers: {', '.join(others)[:_LONGEST_SERVER_LIST]}.")
    return "\n".join(lines)
