"""Takes a plan's unfinished rows to their records, in this process or through the workers."""

import asyncio
import contextlib
import itertools
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from tooldeck import loop
from tooldeck.agent.agent import Agent
from tooldeck.agent.batches import for_each
from tooldeck.batch.job import Job, Pace, RowEnding
from tooldeck.batch.journal import Record
from tooldeck.batch.marks import MARKS, marks_of
from tooldeck.batch.output import Output
from tooldeck.batch.plan import Entry, Plan, rows_in_words
from tooldeck.batch.row_thread import RowThread, digests_with_threads, thread_prefix
from tooldeck.batch.tally import Tally
from tooldeck.threads.store import Store

if TYPE_CHECKING:
    from tooldeck.batch.queue import Queue

_POLL_SECONDS = 0.2
_A_BACKLOG = 100
_LOOK_FOR_WORKERS_EVERY = 5  # seconds
_MOST_WARNINGS = 10
_MOST_IDS_SHOWN = 5


class Batch:
    """Runs the rows that have no good record yet."""

    def __init__(
        self, plan: Plan, output: Output, *, max_errors: int | None, rpm: float | None, max_tokens: int | None = None
    ) -> None:
        self.plan, self.output, self.max_errors, self.rpm = plan, output, max_errors, rpm
        self.max_tokens = max_tokens
        self._tokens = 0
        counts = plan.counts()
        self.tally = Tally(total=counts.total(), done=counts["ok"])
        self._held_back = counts["held"]
        self._prefix = thread_prefix(output.state.id)
        self._warnings: set[str] = set()
        self._next_request = 0.0

    @property
    def has_too_many_errors(self) -> bool:
        """Return whether --max-errors has been reached."""
        return self.max_errors is not None and self.tally.failed >= self.max_errors

    @property
    def ran_out_of_tokens(self) -> bool:
        """Return whether --max-batch-tokens kept rows from starting, once the batch has ended."""
        return self.max_tokens is not None and self._has_rows_left and not self.has_too_many_errors

    @property
    def has_failures(self) -> bool:
        """Return whether a row failed, was held back, or was not started though tokens were left."""
        return bool(self._held_back) or self._has_rows_to_retry

    @property
    def _has_rows_left(self) -> bool:
        return self.tally.ok + self.tally.paused + self.tally.failed + self._held_back < self.tally.total

    @property
    def _has_rows_to_retry(self) -> bool:
        return self.tally.failed > 0 or (self._has_rows_left and not self.ran_out_of_tokens)

    def reopen(self, marks: set[str]) -> None:
        """Make the good rows that have any of these marks unfinished, but none that has written."""
        waiting = self.plan.counts()["redo"]
        if waiting:
            self.tally.say(f"An earlier --redo has {rows_in_words(waiting)} to go, so no more are added.")
            return
        if not self.tally.ok:
            return
        with contextlib.closing(Store()) as store:
            self.sweep(store)  # a thread that was left behind would only give its answer again

        def marked() -> Iterator[tuple[Entry, Record]]:
            return ((entry, record) for entry, record in self._good_records() if not marks.isdisjoint(marks_of(record)))

        with self.output.writing():
            for entry, record in marked():
                if _may_begin_again(entry):
                    self.output.journal.reopen(record)
                    self.tally.ok -= 1
        for line in self._about_held_rows("Not redone", "", (entry for entry, _ in marked())):
            self.tally.say(line)

    def summary(self, out: object, user_flags: str) -> str:
        """Say how the batch ended, and what to do next. `user_flags` are those that a command on a thread needs."""
        lines = [f"{self.tally}. The results are in {out}."]
        if self.ran_out_of_tokens:
            lines.append(
                f"Stopped by --max-batch-tokens {self.max_tokens}. "
                "Run the same command to go on with the other rows, for as many tokens again."
            )
        elif self._has_rows_to_retry:
            stopped = f"Stopped by --max-errors {self.max_errors}. " if self.has_too_many_errors else ""
            lines.append(f"{stopped}Run the same command to try the failed and unfinished rows again.")
        lines += self._about_held_rows("Held back", " and then changed", self.plan.held_back())
        lines += self._about_marks()
        paused = next((entry for entry in self.plan.unfinished() if entry.status == "paused"), None)
        if paused:
            lines.append(
                "A paused row has a thread_id. Approve or deny each, then run the same command. "
                f"For row {paused.id}: tooldeck approve {self._prefix}{paused.digest} {user_flags}".rstrip()
            )
        return "\n".join(lines)

    async def here(self, agent: Agent, concurrency: int, credentials: Mapping[str, str]) -> None:
        """Do the rows in this process."""
        if any(self.plan.unfinished()):
            await agent.launcher.get_ready_for_rows(
                self.plan.template, {"user": self.plan.user, "credentials": credentials}
            )
        store = agent.store
        pace = Pace(self._reserve_request) if self.rpm else None
        await loop.in_thread(store.open)

        async def do(entry: Entry) -> None:
            self.output.started.add([entry])
            await loop.in_thread(self.output.started.sync)
            job = self._job_of(entry)
            ending = await job.run(agent, pace, credentials)
            self._tokens += ending.tokens
            self._record(job.thread_id, ending)
            await loop.in_thread(self.output.journal.sync)
            if ending.is_done_with_thread:
                await loop.in_thread(job.thread_in(store).forget)

        with self.output.writing(), self.tally:
            await for_each(itertools.takewhile(lambda _: self._may_start_a_row(), self._to_do()), do, concurrency)
        self.sweep(store)
        self._forget_replaced_threads(store)

    async def on_workers(self, url: str) -> None:
        """Hand over every row at once, so that the workers need nothing more of this process, and collect them."""
        from tooldeck.batch.queue import Queue  # needs the postgres extra

        async with Queue.opened(url) as queue:
            self.output.state.queued = True
            with self.output.writing(), self.tally:
                self.output.started.add(self.plan.unfinished())
                self.output.started.sync()
                await queue.submit(
                    self.output.state.id,
                    map(self._job_of, self._to_do()),
                    max_errors=self.max_errors,
                    rpm=self.rpm,
                    max_tokens=self.max_tokens,
                )
                if any(self.plan.unfinished()):
                    self.tally.say("The rows are queued. You can stop this command, and run it again to collect them.")
                await self._collect(queue)
                self.output.state.queued = False
        with contextlib.closing(Store()) as store:
            self.sweep(store)
            self._forget_replaced_threads(store)

    def sweep(self, store: Store, *, everything: bool = False) -> None:
        """Delete the threads that a killed process left after recording their rows."""
        store = store.of(self.plan.user)
        for digest in digests_with_threads(store, self._prefix):
            entry = self.plan.with_digest(digest)
            if everything or (entry and entry.status == "ok"):
                RowThread(store, self._prefix + digest).forget()

    def _forget_replaced_threads(self, store: Store) -> None:
        """Delete the threads of the records that were dropped, or an old pause could still be approved."""
        for row in self.output.journal.stale:
            is_finished = row.record and row.record.get("status") == "ok"
            if not (row.has_written or is_finished):
                RowThread(store.of(row.user), self._prefix + row.digest).forget()

    def _about_held_rows(self, title: str, when: str, entries: Iterator[Entry]) -> list[str]:
        shown = [str(entry.id) for entry in itertools.islice(entries, _MOST_IDS_SHOWN)]
        more = sum(1 for _ in entries)
        if not shown:
            return []
        ids = ", ".join(shown) + (f" and {more:,} more" if more else "")
        return [
            f"{title}: {rows_in_words(len(shown) + more)} that wrote{when} (id {ids}). "
            f"To run one again, writes and all, {self.output.how_to_forget_a_row}."
        ]

    def _about_marks(self) -> list[str]:
        marked, to_redo, redoable = Counter[str](), set[str](), 0
        for entry, record in self._good_records():
            marks = marks_of(record)
            marked.update(marks)
            if marks and _may_begin_again(entry):
                to_redo.update(marks)
                redoable += 1
        if not marked:
            return []
        counts = ", ".join(f"{marked[mark]:,} {mark}" for mark in MARKS if marked[mark])
        advice = (
            f" To run again the {rows_in_words(redoable)} that did not write, add: --redo {','.join(sorted(to_redo))}"
        )
        return [f"Marks on rows that are ok: {counts}.{advice if redoable else ''}"]

    async def _collect(self, queue: "Queue") -> None:
        had_workers, looked = True, time.monotonic()
        while True:
            finished = await queue.finished(self.output.state.id)
            if finished is None:
                return
            if finished:
                for thread_id, ending in finished.items():
                    self._record(thread_id, ending)
                self.output.journal.sync()
                await queue.remove(list(finished))
            elif time.monotonic() - looked > _LOOK_FOR_WORKERS_EVERY:
                has_workers, looked = await queue.has_workers(), time.monotonic()
                if had_workers and not has_workers:
                    self.tally.say("No worker is running. Start one with: tooldeck worker")
                had_workers = has_workers
            if len(finished) < _A_BACKLOG:
                await asyncio.sleep(_POLL_SECONDS)

    def _may_start_a_row(self) -> bool:
        return not self.has_too_many_errors and (self.max_tokens is None or self._tokens < self.max_tokens)

    def _to_do(self) -> Iterable[Entry]:
        return self.plan.unfinished() if self.max_tokens is None else self._untried_first()

    def _job_of(self, entry: Entry) -> Job:
        return Job.of(entry, self.plan.template, self.output.state.id, self.plan.user)

    def _untried_first(self) -> Iterable[Entry]:
        """Yield the untried rows first, or rows that always fail could use up the tokens of every run."""
        tried = [entry.digest for entry in self.plan.unfinished() if entry.status not in (None, "redo")]
        yield from (entry for entry in self.plan.unfinished() if entry.status in (None, "redo"))
        yield from filter(None, map(self.plan.with_digest, tried))

    def _good_records(self) -> Iterator[tuple[Entry, Record]]:
        for entry, record in self.output.journal.records():
            if entry.status == "ok" and self.plan.is_chosen(entry):
                yield entry, record

    def _record(self, thread_id: str, ending: RowEnding) -> None:
        result = ending.result
        entry = self.plan.with_digest(thread_id.removeprefix(self._prefix))
        # The queue may hold the result of a row that has changed since, or that was recorded just before a crash.
        if entry is None or entry.status == "ok":
            return
        self.output.journal.append(entry, result, ending.recording)
        if self.plan.is_chosen(entry) and not entry.is_held:
            self.tally.add(entry.id, result)
        if len(self._warnings) < _MOST_WARNINGS:
            for warning in set(result.warnings) - self._warnings:
                self._warnings.add(warning)
                self.tally.say(f"warning: {warning}")

    async def _reserve_request(self) -> float:
        assert self.rpm
        now = time.monotonic()
        mine = max(now, self._next_request)
        self._next_request = mine + 60 / self.rpm
        return mine - now


def _may_begin_again(entry: Entry) -> bool:
    return not (entry.has_written or entry.is_held)
