"""Runs and threads as the store has them, which is all that any replica can see. Everything here blocks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from langchain_core.messages import BaseMessage

from tooldeck.agent import history, run_record
from tooldeck.agent.result import UNCONFIRMED, PendingCall, Result
from tooldeck.agent.turn import Turn, turns_in
from tooldeck.agent.turn_items import TextItem
from tooldeck.jsontypes import JsonObject
from tooldeck.serve.refusal import Refusal
from tooldeck.threads.messages import answer_in, is_task, ran_by, start_of_turn
from tooldeck.threads.notes import Thread
from tooldeck.threads.runs import StoredRun
from tooldeck.threads.store import Store
from tooldeck.threads.transcript import to_messages


@dataclass(frozen=True)
class RunSnapshot:
    """A run, and its turn as that is now."""

    run: StoredRun
    turn: Turn
    result: JsonObject | None  # once it has ended

    def to_dict(self) -> JsonObject:
        """Return the run as the routes give it."""
        known = {"id": self.run.id, "thread_id": self.run.thread_id, "started": self.run.started, "status": "running"}
        return {**known, "status": self.result["status"], "result": self.result} if self.result else known


@dataclass(frozen=True)
class ThreadSnapshot:
    """A whole thread, and what is going on in it."""

    thread: Thread
    messages: list[BaseMessage]
    is_running: bool
    run: StoredRun | None  # unless its turn belongs to a request, or to another program


def find_run(store: Store, run_id: str) -> StoredRun:
    """Return the stored run. Raises Refusal if this user has no such run."""
    run = store.runs.find(run_id)
    if run is None:
        raise _no_such_run(run_id)
    return run


def version_of(store: Store, run: StoredRun) -> object:
    """Return a value that is quick to read, and changes whenever the run's snapshot does."""
    return store.is_going(run.id), store.find(run.thread_id).updated


def of_run(store: Store, run_id: str) -> RunSnapshot:
    """Read a run's snapshot from the store. Raises Refusal."""
    run = find_run(store, run_id)
    is_going = store.is_going(run_id)  # first, so that if it is not, all that it stored is read
    thread = store.find(run.thread_id)
    messages = _turn_and_next_task(store, run)
    if not (messages and is_task(messages[0])):  # its thread has just been deleted
        raise _no_such_run(run_id)
    is_running = is_going or bool(store.running_among([thread]))
    if not is_running and _has_changed(store, thread):
        return of_run(store, run_id)
    turn = turns_in(thread, messages, is_running=is_running)[0]
    if is_going and turn.status == "running":
        return RunSnapshot(run, turn, None)
    following = start_of_turn(messages)
    recorded = store.recorded_runs.find(run_record.id_of(messages[0]))
    ending = _result_of(turn, messages[: following or None], thread, is_last=not following)
    result = replace(ending, record_id=recorded.id if recorded else None).to_dict()
    status = "paused" if turn.status == "running" else turn.status  # another run has taken its turn up
    return RunSnapshot(run, turn, {"content": result["answer"], **result, "status": status})


def of_thread(store: Store, thread_id: str) -> ThreadSnapshot:
    """Read a thread's snapshot from the store. Raises NoSuchThread."""
    thread, rows = store.load(thread_id)
    is_running = bool(store.running_among([thread]))
    if not is_running and _has_changed(store, thread):
        return of_thread(store, thread_id)
    messages = to_messages(thread_id, rows)
    runs = store.runs.of_turn(thread_id, start_of_turn(messages)) if is_running else []
    return ThreadSnapshot(thread, messages, is_running, next((run for run in runs if store.is_going(run.id)), None))


def _has_changed(store: Store, thread: Thread) -> bool:
    """Return whether a turn began or ended during the read, so that the thread's row does not fit its messages."""
    return store.find(thread.id).updated != thread.updated


def _no_such_run(run_id: str) -> Refusal:
    return Refusal(404, f'There is no run "{run_id}". It never began, or its thread was deleted.')


def _turn_and_next_task(store: Store, run: StoredRun) -> list[BaseMessage]:
    messages: list[BaseMessage] = []
    for page in store.pages(run.thread_id, run.position):
        for message in to_messages(run.thread_id, list(page.values())):
            messages.append(message)
            if is_task(message) and len(messages) > 1:
                return messages
    return messages


def _result_of(turn: Turn, messages: Sequence[BaseMessage], thread: Thread, *, is_last: bool) -> Result:
    last = turn.items[-1] if turn.items else None
    is_cut = turn.error_code == "max_tokens" and isinstance(last, TextItem) and last.cut
    has_answer = turn.status == "ok" or turn.error_code in UNCONFIRMED or is_cut
    return Result(
        status="error",
        answer=answer_in(messages[-1]) if has_answer else "",
        **{name: getattr(turn, name) for name in ("output", "error", "error_code", "warnings", "usage")},
        thread_id=thread.id,
        pending=[PendingCall(**call) for call in thread.pending] if is_last else [],
        tool_calls=history.finished_calls(messages, thread.sent if is_last else None),
        ran_by=ran_by(messages),
    )
