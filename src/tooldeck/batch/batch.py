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
from tooldeck.batch.job import Ending, Job, Pace
from tooldeck.batch.journal import Record
from tooldeck.batch.marks import MARKS, marks_of
from tooldeck.batch.output import Output
from tooldeck.batch.plan import Entry, Plan, rows_in_words
from tooldeck.batch.row_thread import RowThread, thread_prefix
from tooldeck.batch.tally import Tally
from tooldeck.errors import ConfigError
from tooldeck.threads.store import Store

if TYPE_CHECKING:
    from tooldeck.batch.queue import Queue

_POLL_SECONDS = 0.2
_A_BACKLOG = 100
_LOOK_FOR_WORKERS_EVERY = 5  # seconds
_MOST_WARNINGS = 10
_RECENT_THREADS = 2_000
_MOST_IDS_SHOWN = 5


class Batch:
    """One go at the rows that have no good record yet."""

    def __init__(
        self, plan: Plan, output: Output, *, max_errors: int | None, rpm: float | None, max_tokens: int | None = None
    ) -> None:
        self.plan, self.output, self.max_errors, self.rpm = plan, output, max_errors, rpm
        self.max_tokens = max_tokens
        self._tokens = 0
        counts = plan.counts()
        self.tally = Tally(total=counts.total(), done=counts["ok"])
        self._prefix = thread_prefix(output.state.id)
        self._warnings: set[str] = set()
        self._next_request = 0.0

    @property
    def has_too_many_errors(self) -> bool:
        """Whether --max-errors has been reached."""
        return self.max_errors is not None and self.tally.failed >= self.max_errors

    @property
    def ran_out_of_tokens(self) -> bool:
        """Once it has ended: whether --max-batch-tokens kept rows from starting."""
        has_rows_left = self.tally.ok + self.tally.paused + self.tally.failed < self.tally.total
        return self.max_tokens is not None and has_rows_left and not self.has_too_many_errors

    @property
    def has_failures(self) -> bool:
        """Rows that were not started count too, unless that was for want of tokens."""
        if self.ran_out_of_tokens:
            return self.tally.failed > 0
        return self.tally.ok + self.tally.paused < self.tally.total

    def reopen(self, marks: set[str]) -> None:
        """Make the good rows that have any of these marks unfinished, but none whose approved call would repeat."""
        waiting = self.plan.counts()["redo"]
        if waiting:
            self.tally.say(f"An earlier --redo has {rows_in_words(waiting)} to go, so no more are added.")
            return
        if not self.tally.ok:
            return
        with contextlib.closing(Store()) as store:
            self.sweep(store)  # a thread that was left behind would only give its answer again
        held_back = []
        with self.output.writing():
            for entry, record in self._good_records():
                if marks.isdisjoint(marks_of(record)):
                    continue
                if record["batch"].get("may_redo") or not record["tool_calls"]:
                    self.output.journal.reopen(record)
                    self.tally.ok -= 1
                else:
                    held_back.append(str(entry.id))
        if held_back:
            self.tally.say(
                f"Not redone: {rows_in_words(len(held_back))} with a call that needed approval, or may have, "
                f"such as id {', '.join(held_back[:_MOST_IDS_SHOWN])}. To run one again, calls and all, "
                f"delete its record from {self.output.journal.path.name}."
            )

    def summary(self, out: object, user_flags: str) -> str:
        """How it ended, and what to do next. `user_flags` are those that a command on a row's thread needs."""
        lines = [f"{self.tally}. The results are in {out}."]
        if self.ran_out_of_tokens:
            lines.append(
                f"Stopped by --max-batch-tokens {self.max_tokens}. "
                "Run the same command to go on with the other rows, for as many tokens again."
            )
        elif self.has_failures:
            stopped = f"Stopped by --max-errors {self.max_errors}. " if self.has_too_many_errors else ""
            lines.append(f"{stopped}Run the same command to try the failed and unfinished rows again.")
        marked = Counter(mark for _, record in self._good_records() for mark in marks_of(record))
        if marked:
            counts = ", ".join(f"{marked[mark]:,} {mark}" for mark in MARKS if marked[mark])
            lines.append(
                f"Marks on rows that are ok: {counts}. "
                f"To run those again, which repeats their calls, add: --redo {','.join(sorted(marked))}"
            )
        paused = next((entry for entry in self.plan.unfinished() if entry.status == "paused"), None)
        if paused:
            lines.append(
                "A paused row has a thread_id. Approve or deny each, then run the same command. "
                f"For row {paused.id}: tooldeck approve {self._prefix}{paused.digest} {user_flags}".rstrip()
            )
        return "\n".join(lines)

    async def here(self, agent: Agent, concurrency: int, credentials: Mapping[str, str]) -> None:
        """Do the rows in this process."""
        if self.output.state.queued:
            raise ConfigError(
                f"Workers may have rows of {self.output.path}. Add --queue to collect them, "
                "or --queue --limit 0 to take back those not yet done."
            )
        if any(self.plan.unfinished()):
            await agent.get_ready_for_rows(self.plan.template, {"user": self.plan.user, "credentials": credentials})
        store = agent.store
        pace = Pace(self._reserve_request) if self.rpm else None
        await loop.in_thread(store.open)

        async def do(job: Job) -> None:
            ending = await job.run(agent, pace, credentials)
            self._tokens += ending.tokens
            self._record(job.thread_id, ending)
            await loop.in_thread(self.output.journal.sync)
            if ending.is_done_with_thread:
                await loop.in_thread(job.thread_in(store).forget)

        with self.output.writing(), self.tally:
            await for_each(itertools.takewhile(lambda _: self._may_start_a_row(), self._jobs()), do, concurrency)
        self.sweep(store)

    async def on_workers(self, url: str) -> None:
        """Hands over every row at once, so that the workers need nothing more of this process."""
        from tooldeck.batch.queue import Queue  # needs the postgres extra

        async with Queue.opened(url) as queue:
            self.output.state.queued = True
            with self.output.writing(), self.tally:
                await queue.submit(
                    self.output.state.id,
                    self._jobs(),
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

    def sweep(self, store: Store, *, everything: bool = False) -> None:
        """Delete the threads that a killed process left after recording their rows."""
        store = store.of(self.plan.user)
        for thread in store.recent(_RECENT_THREADS):
            if thread.id.startswith(self._prefix):
                entry = self.plan.with_digest(thread.id.removeprefix(self._prefix))
                if everything or (entry and entry.status == "ok"):
                    RowThread(store, thread.id).forget()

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

    def _jobs(self) -> Iterator[Job]:
        entries = self.plan.unfinished() if self.max_tokens is None else self._untried_first()
        return (Job.of(entry, self.plan.template, self.output.state.id, self.plan.user) for entry in entries)

    def _untried_first(self) -> Iterable[Entry]:
        """Or rows that always fail could use up the tokens of every go."""
        tried = [entry.digest for entry in self.plan.unfinished() if entry.status not in (None, "redo")]
        yield from (entry for entry in self.plan.unfinished() if entry.status in (None, "redo"))
        yield from filter(None, map(self.plan.with_digest, tried))

    def _good_records(self) -> Iterator[tuple[Entry, Record]]:
        for entry, record in self.output.journal.records():
            if entry.status == "ok" and self.plan.is_chosen(entry):
                yield entry, record

    def _record(self, thread_id: str, ending: Ending) -> None:
        result = ending.result
        entry = self.plan.with_digest(thread_id.removeprefix(self._prefix))
        # The queue may hold the result of a row that has changed since, or that was recorded just before a crash.
        if entry is None or entry.status == "ok":
            return
        self.output.journal.append(entry, result, ending.recording, may_redo=ending.may_redo)
        if self.plan.is_chosen(entry):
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
