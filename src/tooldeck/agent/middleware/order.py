"""Runs one reply's calls to a server in the order given, unless all are read-only or its entry says "parallel".

LangGraph makes a task of each call, and starts the tasks in order. A call waits only for earlier ones, which have
therefore started, so a pool of any size will do.
"""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import replace

from langchain_core.messages import AIMessage, ToolCall
from langgraph.errors import GraphInterrupt, is_invalid_resume

from tooldeck import loop
from tooldeck.agent import builtins
from tooldeck.agent.decisions import denial_in, edit_in
from tooldeck.agent.middleware import approval
from tooldeck.agent.middleware.steps import Call, CallTool, ToolResponse
from tooldeck.agent.result import PendingCall
from tooldeck.agent.run import Run
from tooldeck.errors import ConfigError
from tooldeck.threads.messages import last_reply, results_after
from tooldeck.toolbox.inventory import Inventory
from tooldeck.toolbox.tool import McpTool


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """The first piece, so that it sees a call end in every way. One behind a call that waits for approval waits too."""
    messages = call.request.state["messages"]
    position = last_reply(messages)
    if position is None or len(messages[position].tool_calls) < 2:
        return await send(call)
    reply = messages[position]
    end = _end_of(call.run, reply, call.id)
    try:
        await _wait_for_turn(call, reply, answered=set(results_after(messages, position)))
        return await send(call)
    except GraphInterrupt:
        end.set_result("paused")
        raise
    except BaseException as error:
        if is_invalid_resume(error):
            end.set_result("misanswered")
        else:
            end.cancel()
        raise
    finally:
        if not end.done():
            end.set_result("finished")


async def _wait_for_turn(call: Call, reply: AIMessage, answered: set[str]) -> None:
    run = call.run
    if denial_in(run.decisions.get(call.id, True)):
        return
    inventory = await run.view.inventory(insist=False)
    earlier = [call_id for call_id in _ahead_of(call, reply.tool_calls, inventory) if call_id not in answered]
    if any((reply.id, call_id) not in run.call_ends for call_id in earlier):
        finished = await call.checkpoints.finished_calls()
        earlier = [call_id for call_id in earlier if call_id not in finished]
    for call_id in earlier:
        ending = await asyncio.shield(_end_of(run, reply, call_id))
        if ending == "paused":
            await _ask_early(call, inventory)
        if ending != "finished":  # after an answer that was refused, none is kept, since all will be given again
            raise GraphInterrupt


def _end_of(run: Run, reply: AIMessage, call_id: str) -> asyncio.Future[str]:
    return run.call_ends.setdefault((reply.id, call_id), asyncio.get_running_loop().create_future())


def _ahead_of(call: Call, made: Sequence[ToolCall], inventory: Inventory) -> list[str]:
    server = _server_of(call.request.tool_call, inventory)
    if server not in inventory.catalogues or call.run.view.entries[server].parallel:
        return []
    alike = [other for other in made if _server_of(other, inventory) == server]
    tools = filter(None, (_tool_of(other, inventory) for other in alike))
    if all(tool.is_read_only for tool in tools):
        return []
    ids = [other["id"] or "" for other in alike]
    return ids[: ids.index(call.id)] if call.id in ids else []


def _server_of(made: ToolCall, inventory: Inventory) -> str:
    if made["name"] in builtins.RESOURCE_TOOLS:
        return str(made["args"].get("server", ""))
    tool = _tool_of(made, inventory)
    return tool.server if tool else ""


def _tool_of(made: ToolCall, inventory: Inventory) -> McpTool | None:
    with contextlib.suppress(ConfigError):
        return inventory.find(made["name"])
    return None


async def _ask_early(call: Call, inventory: Inventory) -> None:
    """A held call that needs approval is shown with the one ahead, and a decision on it is kept until its turn."""
    run, tool = call.run, _tool_of(call.request.tool_call, inventory)
    if tool is None:
        return
    pending = PendingCall(id=call.id, server=tool.server, tool=tool.own_name, arguments=call.arguments)
    if call.id in run.decisions:
        edited = await loop.in_thread(edit_in, run.decisions[call.id], pending, tool)
        run.approved_early.append(pending if edited is None else replace(pending, arguments=edited))
        run.warn(f'A call of "{tool.own_name}" is approved, and will run once the calls ahead of it are decided.')
    elif tool.metadata["approval"] == "ask" and run.settings.approve is None:
        await call.checkpoints.keep(await approval.interrupt_for(call, pending, tool))
