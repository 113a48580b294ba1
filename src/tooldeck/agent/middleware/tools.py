"""Chooses the tools and the system prompt of a model call, and finds the tool that a call names.

LangChain's ToolSearchMiddleware offers nothing before the first search and needs graph state. Here the choice is a
function of the messages, and only ever grows at its end, so that providers' prompt caches keep working.
"""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage, SystemMessage, ToolMessage
from langchain_core.tools import BaseTool

from tooldeck import loop
from tooldeck.agent import builtins, output
from tooldeck.agent.decisions import denial_in
from tooldeck.agent.middleware import approval, code
from tooldeck.agent.middleware.steps import AskModel, Call, CallTool, ModelRequest, ModelResponse, ToolResponse
from tooldeck.agent.run import Run
from tooldeck.errors import ConfigError
from tooldeck.models import claude
from tooldeck.prompts.languages import in_language_of
from tooldeck.threads.messages import is_task, kept_texts, note, words_of
from tooldeck.toolbox.inventory import Inventory, out_of_scope
from tooldeck.toolbox.tool import McpTool

_MOST_TOOLS = 120  # providers refuse more than 128, and the agent has a few of its own
_FIRST_MATCHES = 8
_TASKS_REMEMBERED = 8
_LONGEST_INSTRUCTIONS = 2000


async def around_model(run: Run, request: ModelRequest, ask: AskModel) -> ModelResponse:
    """Every tool is offered if they all fit the budget. Otherwise the best are, with a way to search the rest."""
    await run.view.wait_for(run.settings.servers)
    inventory, budget = await run.view.inventory(), (await run.budgets()).tools
    for warning in [*inventory.warnings, *inventory.mistakes_in_scope(request.tools)]:
        run.warn(warning)
    own = run.builtins.by_name
    offered = list(filter(run.settings.scope.allows, request.tools))
    best = None
    if len(inventory.tools) + len(offered) > _MOST_TOOLS or inventory.tokens > budget:
        best = await loop.in_thread(_best_tools, inventory, request.messages, run.settings.servers, budget)
        offered += [own[builtins.FIND_TOOLS], *best]
    else:
        offered += inventory.tools.values()
    if inventory.with_resources:
        offered += [own[name] for name in builtins.RESOURCE_TOOLS]
    # A tool that appeared later would cost Claude its cache and its thoughts so far.
    is_offered_early = bool(offered) and claude.is_claude((await run.connect(run.settings.model)).chat)
    if is_offered_early or any(note(message).get("cut") or kept_texts(message) for message in request.messages):
        offered.append(own[builtins.READ_RESULT])
    if run.settings.output:
        offered += run.settings.output.tools
    prompt = SystemMessage(_system_prompt(run, request.messages, inventory, best))
    return await ask(request.override(tools=offered, system_message=prompt))


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """The user's own tools come first, then the agent's, then the servers'."""
    try:
        call.tool = await _tool_for(call)
    except ConfigError:
        await approval.hold_for_credentials(call)
        if not denial_in(call.run.decisions.get(call.id, True)):  # a denial needs no tool
            raise
    return await send(call)


async def _tool_for(call: Call) -> BaseTool:
    run, name, own = call.run, call.request.tool_call["name"], call.request.tool
    if own and not run.settings.scope.allows(own):
        raise out_of_scope(name)
    if own is None and name == code.TOOL and run.settings.code:
        return code.RUN_CODE
    return own or run.builtins.by_name.get(name) or await run.view.find(name)


def _best_tools(
    inventory: Inventory, messages: Sequence[BaseMessage], servers: Sequence[str], budget: int
) -> list[McpTool]:
    """Those that match the recent tasks, and those the model has found or used since. The oldest go first."""
    tasks = [position for position, message in enumerate(messages) if is_task(message)][-_TASKS_REMEMBERED:]
    needed = [tool for tool in inventory.tools.values() if tool.server in servers]
    groups: list[list[McpTool]] = []
    for message in messages[tasks[0] if tasks else 0 :]:
        if is_task(message):
            groups.append(_within([*needed, *inventory.search(words_of(message), _FIRST_MATCHES)], budget // 3))
        elif isinstance(message, ToolMessage):
            found = message.artifact.get("found", []) if isinstance(message.artifact, dict) else []
            groups.append([inventory.tools[name] for name in [message.name, *found] if name in inventory.tools])
    newest_first = [tool for group in reversed(groups) for tool in group]
    kept = {tool.name for tool in _within(newest_first, budget)}
    return list({tool.name: tool for group in groups for tool in group if tool.name in kept}.values())


def _within(tools: list[McpTool], budget: int) -> list[McpTool]:
    """The first always fits, however large, or it could never be called."""
    kept: list[McpTool] = []
    for tool in {tool.name: tool for tool in tools}.values():
        if not kept or (tool.tokens <= budget and len(kept) < _MOST_TOOLS // 2):
            kept.append(tool)
            budget -= tool.tokens
    return kept


def _system_prompt(
    run: Run, messages: Sequence[BaseMessage], inventory: Inventory, best: Sequence[McpTool] | None
) -> str:
    """`best` is None when every tool is offered."""
    task = next((words_of(message) for message in reversed(messages) if is_task(message)), "")
    parts = [in_language_of(task, run.settings.prompt)]
    if best is not None:
        names = ", ".join(dict.fromkeys(tool.server for tool in inventory.tools.values()))
        parts.append(f"If no tool shown fits, call {builtins.FIND_TOOLS} before giving up. Servers: {names[:2000]}.")
    if inventory.unavailable:
        names = ", ".join(
            f"{name} ({why})" if name in inventory.dormant else name for name, why in inventory.unavailable.items()
        )
        parts.append(f"These servers are unavailable; say so if the task needs one: {names}.")
    parts.append(f"Today is {run.today:%A, %Y-%m-%d}.")
    for server, instructions in inventory.instructions.items():
        if best is None or any(tool.server == server for tool in best):
            parts.append(f'Notes from the server "{server}":\n{instructions[:_LONGEST_INSTRUCTIONS]}')
    if run.settings.output:
        parts.append(output.INSTRUCTION)
    return "\n\n".join(filter(None, parts))
