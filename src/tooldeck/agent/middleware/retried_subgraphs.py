"""Carries the writes of a subgraph's attempts over a pause or a kill.

LangGraph gives each attempt of a subgraph its own checkpoints, which know nothing of the others. `graph/retries.py`
remembers them only until the outermost graph stops. So the writes of a run inside a subgraph are also kept with the
outermost graph's checkpoint, and a run inherits those that other attempts made before that graph was resumed.

A node's second attempt at a subgraph is numbered just like its second call of it. To tell them apart, each run notes
which attempts it was part of: two subgraphs that were ever seen in one attempt are separate calls.
"""

import contextlib
import functools
import uuid
import weakref
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field

from langchain_core.messages import ToolMessage
from langchain_core.messages.tool import tool_call

from tooldeck.agent import langgraph_internals as internals
from tooldeck.agent.checkpoints import Checkpoints, SubgraphCall, SubgraphRun
from tooldeck.agent.ledger import EarlierWrites, Write, noted_as, unknown_result
from tooldeck.agent.run import Run
from tooldeck.agent.steps import Call, ToolResponse
from tooldeck.text import digest_of
from tooldeck.threads.messages import calls_with_results, start_of_turn
from tooldeck.threads.notes import CallState, SentCall


@dataclass
class _Execution:
    """One of the outermost graph's tasks, from its start or resumption until it ends or pauses."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    kept: dict[str, list[SubgraphRun]] | None = None  # by task: what was stored at first, and the repeats since


@dataclass
class _Progress:
    here: SubgraphRun | None = None  # if the run is inside a subgraph that has checkpoints
    kept: list[SubgraphRun] = field(default_factory=list)  # for its task
    has_inherited: bool = False


_executions: weakref.WeakKeyDictionary[object, _Execution] = weakref.WeakKeyDictionary()


async def inherit(run: Run) -> None:
    """Give the run's ledger the writes that other attempts made for its task, once."""
    progress = run.state(_Progress)
    if progress.has_inherited:
        return
    checkpoints = Checkpoints(is_blocking=run.is_blocking)
    if not checkpoints.is_in_subgraph:
        progress.has_inherited = True
        return
    enclosing = internals.enclosing_tasks(None)[::-1]
    execution = _executions.setdefault(enclosing[0].key, _Execution())
    if execution.kept is None:
        by_task = defaultdict(list)
        for record in await checkpoints.subgraph_runs():
            by_task[record["task"]].append(record)
        execution.kept = by_task if execution.kept is None else execution.kept
    if progress.has_inherited:  # through another of the reply's calls
        return
    attempts = [f"{execution.id} {id(task.attempt)}" for task in enclosing]
    here = SubgraphRun(
        task=_task_of(run, checkpoints), path=checkpoints.path, execution=execution.id, attempts=attempts
    )
    progress.here, progress.kept, progress.has_inherited = here, execution.kept[here["task"]], True
    writes = _left_by_other_attempts(run, here, progress.kept)
    if writes:
        run.ledger.inherit(EarlierWrites(writes))
    await checkpoints.keep_subgraph_run(here)


@contextlib.asynccontextmanager
async def keeping(call: Call, sent: SentCall) -> AsyncIterator[Callable[[ToolResponse], None]]:
    """Keep the call that is sent inside, if it is made in a subgraph. Yields a function to be given its result."""
    here, responses, write_id = call.run.state(_Progress).here, list[ToolResponse](), uuid.uuid4().hex
    if here is None:
        yield responses.append
        return
    await _keep(call, here, write_id, sent, "sent")
    try:
        yield responses.append
    finally:
        if call.run.ledger.state_of(call.id) != "sent":
            result = responses[0] if responses else None
            has_failed = result is None or (isinstance(result, ToolMessage) and result.status == "error")
            text = str(result.text) if isinstance(result, ToolMessage) else ""
            await _keep(call, here, write_id, sent, "failed" if has_failed else "done", text)


async def keep_repeat(call: Call, sent: SentCall, earlier: Write) -> None:
    """Store that an earlier write has answered this call, so that it answers no other in the same attempt."""
    progress = call.run.state(_Progress)
    if progress.here and earlier.result.id:
        progress.kept.append(await _keep(call, progress.here, earlier.result.id, sent, "duplicate"))


async def _keep(
    call: Call, here: SubgraphRun, write_id: str, sent: SentCall, state: CallState, result: str = ""
) -> SubgraphRun:
    made = {"id": call.id, "name": call.request.tool_call["name"], "args": call.arguments}
    record: SubgraphRun = {**here, "made": SubgraphCall(id=write_id, call=made, sent=sent, state=state, result=result)}
    await call.checkpoints.keep_subgraph_run(record)
    return record


def _left_by_other_attempts(run: Run, here: SubgraphRun, kept: Sequence[SubgraphRun]) -> list[Write]:
    """Return the writes of other attempts that the run does not have, and that its own attempt has not repeated."""

    @functools.cache
    def attempts_in(path: tuple[str, ...]) -> set[str]:
        level = len(path) // 2 - 1
        return {record["attempts"][level] for record in (here, *kept) if tuple(record["path"][: len(path)]) == path}

    def is_of_another_attempt(record: SubgraphRun) -> bool:
        ours, theirs = tuple(here["path"]), tuple(record["path"])
        fork = next((index for index, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0] != pair[1]), 0)
        is_at_a_number = fork % 2 == 1  # or else they are in different tasks, as when a node is fanned out
        return is_at_a_number and attempts_in(ours[: fork + 1]).isdisjoint(attempts_in(theirs[: fork + 1]))

    answered = {call["id"] for call, result in calls_with_results(run.work) if result}
    accounted_for = {write.result.id for writes in run.ledger.inherited for write in writes.all}
    latest: dict[str, SubgraphCall] = {}
    stages = [(record, record["made"]) for record in kept if "made" in record]
    for record, made in sorted(stages, key=lambda stage: stage[1]["state"] != "sent"):  # they are stored in no order
        if made["state"] == "duplicate":
            is_still_open = record["path"] == here["path"] and made["call"]["id"] not in answered
            if not (is_still_open or is_of_another_attempt(record)):
                accounted_for.add(made["id"])
        elif record["execution"] != here["execution"] and is_of_another_attempt(record):
            latest[made["id"]] = made
    own = {(write.call["id"], write.fingerprint) for write in run.ledger.writes}
    left = [
        _as_write(made) for made in latest.values() if made["state"] != "failed" and made["id"] not in accounted_for
    ]
    return [write for write in left if (write.call["id"], write.fingerprint) not in own]


def _task_of(run: Run, checkpoints: Checkpoints) -> str:
    messages = run.transcript.messages
    task = messages[start_of_turn(messages)].text if messages else ""
    return digest_of([checkpoints.nodes, run.settings.user, task])[:24]


def _as_write(made: SubgraphCall) -> Write:
    call = tool_call(**made["call"])
    if made["state"] == "sent":
        result = unknown_result(call, made["sent"])
    else:
        result = noted_as(ToolMessage(made["result"], tool_call_id=call["id"], name=call["name"]), "done", made["sent"])
    return Write(call, result.model_copy(update={"id": made["id"]}))
