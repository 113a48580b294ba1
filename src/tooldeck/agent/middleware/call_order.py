"""Keeps the order of one reply's calls where it matters.

A write waits for the writes before it, on whichever server. On one server, a call also waits for the earlier ones
unless both are reads. A call whose entry says "parallel" waits for none.

LangGraph makes a task of each call, and starts the tasks in order. A call waits only for earlier ones, which have
therefore started, so a pool of any size will do.
"""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt, is_invalid_resume

from tooldeck import loop
from tooldeck.agent import builtins
from tooldeck.agent.middleware import approval
from tooldeck.agent.programs import run_code
from tooldeck.agent.steps import Call, CallTool, ToolResponse
from tooldeck.codes import coded
from tooldeck.config.entry import Effect
from tooldeck.errors import ConfigError
from tooldeck.threads.messages import note, results_of_last_reply
from tooldeck.toolbox.effects import effect_by_name, effect_of
from tooldeck.toolbox.inventory import Inventory
from tooldeck.toolbox.tool import McpTool

_Ending = Literal["finished", "paused", "misanswered"]
_WRITES = ("write", "destructive")


@dataclass(frozen=True)
class _Planned:
    """One of a reply's calls, as far as its order depends on it."""

    id: str
    name: str
    tool: BaseTool | None
    server: str  # empty unless it is one of the config's
    effect: Effect
    is_parallel: bool

    def waits_for(self, earlier: "_Planned") -> bool:
        if self.is_parallel:
            return False
        if self.server and self.server == earlier.server:
            return not self.effect == earlier.effect == "read"
        return self.effect in _WRITES and earlier.effect in _WRITES


@dataclass
class _Progress:
    """How far the latest reply's calls have got."""

    reply_id: str | None = None
    plan: dict[str, _Planned] = field(default_factory=dict)  # by id, in the reply's order
    endings: dict[str, asyncio.Future[_Ending]] = field(default_factory=dict)

    def follow(self, reply: AIMessage) -> None:
        if self.reply_id != reply.id:
            self.reply_id, self.plan, self.endings = reply.id, {}, {}

    def ending_of(self, call_id: str) -> asyncio.Future[_Ending]:
        return self.endings.setdefault(call_id, asyncio.get_running_loop().create_future())


async def around_tool(call: Call, send: CallTool) -> ToolResponse:
    """Wait for the call's turn, and note on it any write ahead that was not done. It waits through a pause too."""
    if call.reply is None or len(call.reply.tool_calls) < 2:
        return await send(call)
    progress = call.run.state(_Progress)
    progress.follow(call.reply)
    ending = progress.ending_of(call.id)
    try:
        if not call.run.approvals.denies(call.id):
            await _wait_for_turn(call, progress)
        return await send(call)
    except GraphInterrupt:
        ending.set_result("paused")
        raise
    except BaseException as error:
        if is_invalid_resume(error):
            ending.set_result("misanswered")
        else:
            ending.cancel()
        raise
    finally:
        if not ending.done():
            ending.set_result("finished")


async def _wait_for_turn(call: Call, progress: _Progress) -> None:
    if not progress.plan:
        inventory = await call.run.view.inventory(insist=False)
        progress.plan = progress.plan or {
            made["id"] or "": _plan(made, call, inventory) for made in call.calls_of_reply
        }
    own, planned = progress.plan[call.id], list(progress.plan.values())
    ahead = [earlier for earlier in planned[: list(progress.plan).index(call.id)] if own.waits_for(earlier)]
    results = results_of_last_reply(call.request.state["messages"]) if ahead else {}
    if any(earlier.id not in results and earlier.id not in progress.endings for earlier in ahead):
        results |= await call.checkpoints.finished_calls()
    for earlier in ahead:
        ending = "finished" if earlier.id in results else await asyncio.shield(progress.ending_of(earlier.id))
        if ending == "paused" and own.tool:
            await _ask_early(call, own.tool)
        if ending != "finished":  # after an answer that was refused, none is kept, since all will be given again
            raise GraphInterrupt
    if ahead and own.effect != "read":
        call.undone_ahead = _first_undone(ahead, results | results_of_last_reply(call.run.transcript.messages))


def _first_undone(ahead: Sequence[_Planned], results: Mapping[str, ToolMessage]) -> tuple[str, ToolMessage] | None:
    writes = (
        (earlier.name, results[earlier.id]) for earlier in ahead if earlier.effect != "read" and earlier.id in results
    )
    return next((write for write in writes if note(write[1]).state not in ("done", "duplicate")), None)


def _plan(made: ToolCall, call: Call, inventory: Inventory) -> _Planned:
    name, run = made["name"], call.run
    tool = next((own for own in call.request.runtime.tools if own.name == name), None) or run.builtins.by_name.get(name)
    if name == run_code.TOOL:  # whose own calls are ordered, once it makes them
        tool = run_code.RUN_CODE
    if tool is None:
        with contextlib.suppress(ConfigError):
            tool = inventory.find(name)
    server = tool.server if isinstance(tool, McpTool) else ""
    if name in builtins.RESOURCE_TOOLS:
        server = str(made["args"].get("server", ""))
    entry = run.view.entries.get(server)
    effect = effect_of(tool, made["args"]) if tool else effect_by_name(name)  # a misspelt write is a write not done
    return _Planned(made["id"] or "", name, tool, server if entry else "", effect, bool(entry and entry.parallel))


async def _ask_early(call: Call, tool: BaseTool) -> None:
    """Show a call that needs approval together with the one that it waits for, and keep its decision until its turn."""
    run, pending = call.run, approval.pending_for(call, tool, call.arguments)
    decision = run.approvals.of(call.id)
    if decision:
        edited = await loop.in_thread(decision.edit_of, pending, tool)
        run.approvals.keep_early(pending, edited)
        warning = f'A call of "{pending.tool}" is approved, and will run once the calls ahead of it are decided.'
        run.warn(coded("approved_early", warning, subject=pending.tool))
    elif approval.must_ask(run, tool, pending) and approval.can_pause(run):
        await call.checkpoints.keep(await approval.interrupt_for(call, pending, tool))
