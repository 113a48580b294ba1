"""Carries the writes of a subgraph's later attempts over a pause or a kill.

LangGraph gives each attempt of a subgraph its own checkpoints, and always resumes the first attempt's. Those know
nothing of what the later ones did, so their writes are also kept with the outermost graph's checkpoint.
"""

import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from langchain_core.messages import ToolMessage
from langchain_core.messages.tool import tool_call

from tooldeck.agent.checkpoints import Checkpoints
from tooldeck.agent.fixed_arguments import to_stored
from tooldeck.agent.ledger import EarlierWrites, Write, noted_as, unknown_result
from tooldeck.agent.run import Run
from tooldeck.agent.steps import Call, ToolResponse
from tooldeck.text import digest_of
from tooldeck.threads.messages import start_of_turn
from tooldeck.threads.notes import CallState, RetriedWrite, SentCall


@dataclass
class _Reading:
    is_done: bool = False


async def inherit(run: Run) -> None:
    """Give the run's ledger the writes that later attempts made for its task, once."""
    reading = run.state(_Reading)
    if reading.is_done:
        return
    checkpoints = Checkpoints(is_blocking=run.is_blocking)
    attempt = checkpoints.subgraph_numbers
    kept = await checkpoints.retried_writes() if attempt else []
    if reading.is_done:  # by another of the reply's calls
        return
    reading.is_done = True
    latest: dict[str, RetriedWrite] = {}
    for write in sorted(kept, key=lambda write: write["state"] != "sent"):
        if write["attempt"] > attempt and write["task"] == _task_of(run, checkpoints):
            latest[f"{write['attempt']} {write['call']['id']}"] = write
    standing = [_as_write(write) for write in latest.values() if write["state"] in ("sent", "done")]
    if standing:
        run.ledger.inherit(EarlierWrites(standing))


@contextlib.asynccontextmanager
async def keeping(call: Call, sent: SentCall) -> AsyncIterator[Callable[[ToolResponse], None]]:
    """Keep the call that is sent inside, if this is a later attempt. Yields a function to be given its result."""
    checkpoints, responses = call.checkpoints, list[ToolResponse]()
    if not any(checkpoints.subgraph_numbers):
        yield responses.append
        return

    async def keep(state: CallState, result: str = "") -> None:
        task, attempt = _task_of(call.run, checkpoints), checkpoints.subgraph_numbers
        made = {"id": call.id, "name": call.request.tool_call["name"], "args": call.arguments}
        await checkpoints.keep_retried(
            RetriedWrite(task=task, attempt=attempt, call=made, sent=sent, state=state, result=result)
        )

    await keep("sent")
    try:
        yield responses.append
    finally:
        if call.run.ledger.state_of(call.id) != "sent":
            result = responses[0] if responses else None
            has_failed = result is None or (isinstance(result, ToolMessage) and result.status == "error")
            await keep("failed" if has_failed else "done", str(result.text) if isinstance(result, ToolMessage) else "")


def _task_of(run: Run, checkpoints: Checkpoints) -> str:
    messages = run.transcript.messages
    task = messages[start_of_turn(messages)].text if messages else ""
    return digest_of([checkpoints.nodes, run.settings.user, task, *to_stored(run.settings.arguments)])[:24]


def _as_write(kept: RetriedWrite) -> Write:
    call = tool_call(**kept["call"])
    if kept["state"] == "sent":
        return Write(call, unknown_result(call, kept["sent"]))
    result = ToolMessage(kept["result"], tool_call_id=call["id"], name=call["name"])
    return Write(call, noted_as(result, "done", kept["sent"]))
