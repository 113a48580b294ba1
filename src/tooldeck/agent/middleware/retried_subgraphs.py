"""Carries the writes of a subgraph's attempts over a pause or a kill.

LangGraph gives each attempt of a subgraph its own checkpoints, which know nothing of the others. `graph/retries.py`
remembers them only until the outermost graph stops. So the writes of a run inside a subgraph are also kept with the
outermost graph's checkpoint, and a run inherits those that other attempts made before that graph was resumed.

A node's second attempt at a subgraph is numbered just like its second call of it. To tell them apart, each run notes
which attempts it was part of: two subgraphs that were ever seen in one attempt are separate calls, and so are any two
that a third joins in that way. A resumed node counts its subgraphs from the start again, so its first attempt is the
same one before and after a pause.
"""

import contextlib
import itertools
import uuid
import weakref
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field

from langchain_core.messages import ToolMessage
from langchain_core.messages.tool import tool_call
from langchain_core.runnables import RunnableConfig

from tooldeck.agent import langgraph_internals as internals
from tooldeck.agent.checkpoints import Checkpoints
from tooldeck.agent.fixed_arguments import to_stored
from tooldeck.agent.ledger import EarlierWrites, Write, noted_as, unknown_result
from tooldeck.agent.run import Run
from tooldeck.agent.steps import Call, ToolResponse
from tooldeck.errors import ConfigError
from tooldeck.text import digest_of
from tooldeck.threads.messages import calls_with_results, start_of_turn
from tooldeck.threads.notes import CallState, SentCall, SubgraphCall, SubgraphRun, SubgraphStart

_Path = tuple[str, ...]
_FIRST = "first"
_ROUNDS_ALIKE = (
    'The node "{node}" has the same task in several rounds or branches of a subgraph that was retried and resumed. '
    "Nothing tells which of them made the earlier writes, so the task was stopped. Check what it has done so far, "
    "make each task different, as by numbering it, and start it again."
)


@dataclass
class Execution:
    """One of the outermost graph's tasks, from its start or resumption until it ends or pauses."""

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    is_loaded: bool = False
    last_number: int = 0  # of a start
    heirs: dict[_Path, Sequence[str]] = field(default_factory=dict)  # by a run's path, that of the last to take it over
    # What was stored at first, and what has been noted since:
    by_task: dict[str, list[SubgraphRun]] = field(default_factory=lambda: defaultdict(list))
    starts: dict[str, list[SubgraphRun]] = field(default_factory=lambda: defaultdict(list))  # by their place
    _leads_to: dict[_Path, _Path] = field(default_factory=dict)  # joins each subgraph to the attempts that had it
    _numbers: dict[_Path, dict[str, set[int]]] = field(default_factory=dict)  # of each task's subgraphs, by attempt

    def attempts(self, config: RunnableConfig | None = None) -> list[str]:
        """Return what tells the attempt that each task around the calling code is in, the outermost first."""
        return [_FIRST if number == 1 else f"{self.id} {number}" for number in internals.attempt_numbers_in(config)]

    def note(self, record: SubgraphRun) -> None:
        """Take in a record."""
        self.by_task[record["task"]].append(record)
        if "start" in record:
            self.starts[record["start"]["place"]].append(record)
            self.last_number = max(self.last_number, record["start"]["number"])
        self.note_attempts(record["path"], record["attempts"])

    def note_attempts(self, path: Sequence[str], attempts: Sequence[str]) -> None:
        """Take in that the subgraphs on a path were part of those attempts."""
        for level, attempt in enumerate(attempts[: len(path) // 2]):  # any more are of the agent's own steps
            *task, number = path[: 2 * level + 2]
            self._numbers.setdefault(tuple(task), {}).setdefault(attempt, set()).add(int(number))
            self._join((*task, number), (*task, attempt))
            self._join((*task, "0"), (*task, _FIRST))  # even if the first attempt failed before it started any

    def are_of_other_attempts(self, ours: Sequence[str], theirs: Sequence[str]) -> bool:
        """Return whether the runs at two paths belong to different attempts of one task."""
        fork = fork_of(ours, theirs)
        is_at_a_number = fork % 2 == 1  # or else they are in different tasks, as when a node is fanned out
        return is_at_a_number and self._group_of(ours[: fork + 1]) != self._group_of(theirs[: fork + 1])

    def were_in_other_attempts(self, ours: SubgraphRun, theirs: SubgraphRun) -> bool:
        """Return whether two records were made in different attempts.

        Their paths may not show it, since the first retry after each resume gets the same number.
        """
        shared = fork_of(ours["path"], theirs["path"]) // 2
        is_other_retry = ours["attempts"][:shared] != theirs["attempts"][:shared]
        return is_other_retry or self.are_of_other_attempts(ours["path"], theirs["path"])

    def are_separate_calls(self, ours: Sequence[str], theirs: Sequence[str]) -> bool:
        """Return whether the runs at two paths are in different subgraphs that one attempt of a task started."""
        return fork_of(ours, theirs) % 2 == 1 and not self.are_of_other_attempts(ours, theirs)

    def is_misnumbered(self, task: Sequence[str]) -> bool:
        """Return whether a resumed task starts so many subgraphs that one gets the number of an earlier retry's."""
        numbers = self._numbers.get(tuple(task), {})
        calls = max(max(some) - (0 if attempt == _FIRST else min(some)) + 1 for attempt, some in numbers.items())
        retries = (some for attempt, some in numbers.items() if not attempt.startswith((_FIRST, self.id)))
        return any(0 < min(some) < calls for some in retries)

    def of_other_tasks_at(self, began: SubgraphRun, here: SubgraphRun) -> list[SubgraphRun]:
        """Return the records of the runs that stood in this one's place, but that an earlier node gave another task."""
        own = began["start"]
        paths = [it["path"] for it in self.starts[own["place"]] if it["start"]["task"] != own["task"]]
        others = (records for task, records in self.by_task.items() if paths and task != here["task"])
        return [record for records in others for record in records if record["path"] in paths]

    def mixes_rounds(self, task: str, began: SubgraphRun) -> bool:
        """Return whether a resumed graph has had an attempt that started a task in several rounds or branches."""
        starts = [began, *(record for record in self.by_task[task] if "start" in record)]
        pairs = itertools.combinations(starts, 2) if any(it["execution"] != self.id for it in starts) else ()
        return any(
            one["start"]["place"] != other["start"]["place"] and not self.were_in_other_attempts(one, other)
            for one, other in pairs
        )

    def paths_taken_up_in(self, path: Sequence[str]) -> set[_Path]:
        """Return the paths of the runs whose work has become that of a run in this path's attempt."""
        starts = self._all_starts()
        moved = (record for record in starts if record["start"]["kept_at"] != record["path"])
        tasks = {record["start"]["task"] for record in moved if not self.are_of_other_attempts(path, record["path"])}
        return {tuple(record["path"]) for record in starts if record["start"]["task"] in tasks}

    def paths_left_to_others(self, began: SubgraphRun, here: SubgraphRun) -> set[_Path]:
        """Return the paths of the runs in a loop's other rounds, or other branches, that this attempt has had too."""
        starts = self._all_starts()
        ours = (it for it in starts if not all(self.were_in_other_attempts(own, it) for own in (began, here)))
        tasks = {record["start"]["task"] for record in ours} - {began["start"]["task"]}
        return {tuple(record["path"]) for record in starts if record["start"]["task"] in tasks}

    def _all_starts(self) -> list[SubgraphRun]:
        return [record for records in self.starts.values() for record in records]

    def _join(self, one: _Path, other: _Path) -> None:
        ours, theirs = self._group_of(one), self._group_of(other)
        if ours != theirs:
            self._leads_to[theirs] = ours

    def _group_of(self, path: Sequence[str]) -> _Path:
        group = tuple(path)
        while group in self._leads_to:
            group = self._leads_to[group]
        return group


@dataclass
class Progress:
    """What is known of a run's place in a subgraph."""

    began: SubgraphRun | None = None  # the record of its start
    start: SubgraphStart | None = None  # until it is stored, with the run's first record
    attempts: list[str] | None = None  # of the run whose checkpoints it uses, if that is in another attempt
    origin: Sequence[str] = ()  # the path at which it was started, or else the run that it has taken over was
    here: SubgraphRun | None = None  # if the run is inside a subgraph that has checkpoints
    execution: Execution | None = None
    has_inherited: bool = False


_executions: weakref.WeakKeyDictionary[object, Execution] = weakref.WeakKeyDictionary()


async def execution_of(checkpoints: Checkpoints) -> Execution:
    """Return the execution that the calling code is part of. Its records are read once."""
    execution = _executions.setdefault(internals.enclosing_tasks(None)[-1].key, Execution())
    if not execution.is_loaded:
        stored = await checkpoints.subgraph_runs()
        if not execution.is_loaded:  # by another run, meanwhile
            execution.is_loaded = True
            for record in stored:
                execution.note(record)
    return execution


def fork_of(ours: Sequence[str], theirs: Sequence[str]) -> int:
    """Return where two paths first differ, or 0 if they do not."""
    return next((index for index, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0] != pair[1]), 0)


async def inherit(run: Run) -> None:
    """Give the run's ledger the writes that other attempts made for its task, once."""
    progress = run.state(Progress)
    if progress.has_inherited:
        return
    checkpoints = Checkpoints(is_blocking=run.is_blocking)
    if not checkpoints.is_in_subgraph:
        progress.has_inherited = True
        return
    execution = await execution_of(checkpoints)
    if progress.has_inherited:  # through another of the reply's calls
        return
    attempts = progress.attempts or execution.attempts()
    here = SubgraphRun(
        task=_task_of(run, checkpoints), path=checkpoints.path, execution=execution.id, attempts=attempts
    )
    execution.note_attempts(here["path"], attempts)
    progress.here, progress.execution, progress.has_inherited = here, execution, True
    writes = _left_by_other_attempts(run, here, execution)
    if writes:
        run.ledger.inherit(EarlierWrites(writes))
    if run.ledger.inherited and progress.began and execution.mixes_rounds(here["task"], progress.began):
        progress.has_inherited = False
        raise ConfigError(_ROUNDS_ALIKE.format(node=checkpoints.nodes[-1]))
    await checkpoints.keep_subgraph_run({**here, "start": progress.start} if progress.start else here)


@contextlib.asynccontextmanager
async def keeping(call: Call, sent: SentCall) -> AsyncIterator[Callable[[ToolResponse], None]]:
    """Keep the call that is sent inside, if it is made in a subgraph. Yields a function to be given its result."""
    here, responses, write_id = call.run.state(Progress).here, list[ToolResponse](), uuid.uuid4().hex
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
    progress = call.run.state(Progress)
    if progress.here and earlier.result.id:
        await _keep(call, progress.here, earlier.result.id, sent, "duplicate")


async def _keep(
    call: Call, here: SubgraphRun, write_id: str, sent: SentCall, state: CallState, result: str = ""
) -> None:
    made = {"id": call.id, "name": call.request.tool_call["name"], "args": call.arguments}
    record: SubgraphRun = {**here, "made": SubgraphCall(id=write_id, call=made, sent=sent, state=state, result=result)}
    await call.checkpoints.keep_subgraph_run(record)
    execution = call.run.state(Progress).execution
    if execution:
        execution.note(record)


def _left_by_other_attempts(run: Run, here: SubgraphRun, execution: Execution) -> list[Write]:
    """Return the writes of other attempts that the run does not have, and that its own attempt has not repeated."""

    def is_of_another_attempt(record: SubgraphRun) -> bool:
        return execution.were_in_other_attempts(here, record)

    def is_of_this_call(record: SubgraphRun) -> bool:
        origin, heir = run.state(Progress).origin, execution.heirs.get(tuple(record["path"]), ())
        return not (
            execution.are_separate_calls(origin, record["path"]) or execution.are_separate_calls(here["path"], heir)
        )

    answered = {call["id"] for call, result in calls_with_results(run.work) if result}
    accounted_for = {write.result.id for writes in run.ledger.inherited for write in writes.all}
    latest: dict[str, SubgraphCall] = {}
    began = run.state(Progress).began
    records = [*execution.by_task[here["task"]], *(execution.of_other_tasks_at(began, here) if began else ())]
    stages = [(record, record["made"]) for record in records if "made" in record]
    taken_up = execution.paths_taken_up_in(here["path"]) if stages else set()
    if stages and began:
        taken_up |= execution.paths_left_to_others(began, here)
    stages = [(record, made) for record, made in stages if tuple(record["path"]) not in taken_up]
    for record, made in sorted(stages, key=lambda stage: stage[1]["state"] != "sent"):  # they are stored in no order
        if made["state"] == "duplicate":
            is_still_open = record["path"] == here["path"] and made["call"]["id"] not in answered
            if not (is_still_open or is_of_another_attempt(record)):
                accounted_for.add(made["id"])
        elif record["execution"] != here["execution"] and is_of_another_attempt(record) and is_of_this_call(record):
            latest[made["id"]] = made
    own = {(write.call["id"], write.fingerprint) for write in run.ledger.writes}
    left = [
        _as_write(made) for made in latest.values() if made["state"] != "failed" and made["id"] not in accounted_for
    ]
    return [write for write in left if (write.call["id"], write.fingerprint) not in own]


def _task_of(run: Run, checkpoints: Checkpoints) -> str:
    messages = run.transcript.messages
    task = messages[start_of_turn(messages)].text if messages else ""
    return digest_of([checkpoints.nodes, run.settings.user, task, *to_stored(run.settings.arguments)])[:24]


def _as_write(made: SubgraphCall) -> Write:
    call = tool_call(**made["call"])
    if made["state"] == "sent":
        result = unknown_result(call, made["sent"])
    else:
        result = noted_as(ToolMessage(made["result"], tool_call_id=call["id"], name=call["name"]), "done", made["sent"])
    return Write(call, result.model_copy(update={"id": made["id"]}))
