"""Takes a plan's unfinished rows to their records, in this process or through the workers."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tooldeck import loop
from tooldeck.agent.agent import Agent
from tooldeck.agent.batches import check_ready, for_each
from tooldeck.agent.result import Result
from tooldeck.batch.job import Job, Pace, forget, is_done_with, thread_prefix
from tooldeck.batch.output import Output
from tooldeck.batch.plan import Plan
from tooldeck.batch.progress import Progress
from tooldeck.errors import ConfigError
from tooldeck.threads.store import Store

if TYPE_CHECKING:
    from tooldeck.batch.queue import Queue

_POLL_SECONDS = 0.2
_A_BACKLOG = 100
_LOOK_FOR_WORKERS_EVERY = 5  # seconds
_MOST_WARNINGS = 10
_RECENT_THREADS = 2_000


class Batch:
    """One go at the rows that have no good record yet."""

    def __init__(self, plan: Plan, output: Output, *, max_errors: int | None, rpm: float | None) -> None:
        self.plan, self.output, self.max_errors, self.rpm = plan, output, max_errors, rpm
        counts = plan.counts()
        self.progress = Progress(total=counts.total(), done=counts["ok"])
        self._prefix = thread_prefix(output.state.id)
        self._warnings: set[str] = set()
        self._next_request = 0.0

    @property
    def has_too_many_errors(self) -> bool:
        """Whether --max-errors has been reached."""
        return self.max_errors is not None and self.progress.failed >= self.max_errors

    @property
    def has_failures(self) -> bool:
        """Rows that were not started count too: only failures keep a row from starting."""
        return self.progress.ok + self.progress.paused < self.progress.total

    def summary(self, out: object) -> str:
        """How it ended, and what to do next."""
        lines = [f"{self.progress}. The results are in {out}."]
        if self.has_failures:
            stopped = f"Stopped by --max-errors {self.max_errors}. " if self.has_too_many_errors else ""
            lines.append(f"{stopped}Run the same command to try the failed and unfinished rows again.")
        paused = next((entry for entry in self.plan.unfinished() if entry.status == "paused"), None)
        if paused:
            lines.append(
                "A paused row has a thread_id. Approve or deny each, then run the same command. "
                f"For row {paused.id}: tooldeck approve {self._prefix}{paused.digest}"
            )
        return "\n".join(lines)

    async def here(self, agent: Agent, concurrency: int) -> None:
        """Do the rows in this process."""
        if self.output.state.queued:
            raise ConfigError(
                f"Workers may have rows of {self.output.path}. Add --queue to collect them, "
                "or --queue --limit 0 to take back those not yet done."
            )
        if any(self.plan.unfinished()):
            await check_ready(agent, self.plan.template)
        store, pace = agent.store, Pace(self._reserve_request) if self.rpm else None
        await loop.in_thread(store.open)

        async def do(job: Job) -> None:
            result = await job.run(agent, pace)
            self._record(job.thread_id, result)
            await loop.in_thread(self.output.journal.sync)
            if is_done_with(result):
                await loop.in_thread(forget, store, job.thread_id)

        with self.output.writing(), self.progress:
            await for_each(itertools.takewhile(lambda _: not self.has_too_many_errors, self._jobs()), do, concurrency)
        self.sweep(store)

    async def on_workers(self, url: str) -> None:
        """Hands over every row at once, so that the workers need nothing more of this process."""
        from tooldeck.batch.queue import Queue  # needs the postgres extra

        async with Queue.opened(url) as queue:
            self.output.state.queued = True
            with self.output.writing(), self.progress:
                await queue.submit(self.output.state.id, self._jobs(), max_errors=self.max_errors, rpm=self.rpm)
                if any(self.plan.unfinished()):
                    self.progress.say(
                        "The rows are queued. You can stop this command, and run it again to collect them."
                    )
                await self._collect(queue)
                self.output.state.queued = False
        with contextlib.closing(Store()) as store:
            self.sweep(store)

    def sweep(self, store: Store, *, everything: bool = False) -> None:
        """Delete the threads that a killed process left after recording their rows."""
        for thread in store.recent(_RECENT_THREADS):
            if thread.id.startswith(self._prefix):
                entry = self.plan.with_digest(thread.id.removeprefix(self._prefix))
                if everything or (entry and entry.status == "ok"):
                    forget(store, thread.id)

    async def _collect(self, queue: "Queue") -> None:
        had_workers, looked = True, time.monotonic()
        while True:
            finished = await queue.finished(self.output.state.id)
            if finished is None:
                return
            if finished:
                for thread_id, result in finished.items():
                    self._record(thread_id, result)
                self.output.journal.sync()
                await queue.remove(list(finished))
            elif time.monotonic() - looked > _LOOK_FOR_WORKERS_EVERY:
                has_workers, looked = await queue.has_workers(), time.monotonic()
                if had_workers and not has_workers:
                    self.progress.say("No worker is running. Start one with: tooldeck worker")
                had_workers = has_workers
            if len(finished) < _A_BACKLOG:
                await asyncio.sleep(_POLL_SECONDS)

    def _jobs(self) -> Iterator[Job]:
        return (Job.of(entry, self.plan.template, self.output.state.id) for entry in self.plan.unfinished())

    def _record(self, thread_id: str, result: Result) -> None:
        entry = self.plan.with_digest(thread_id.removeprefix(self._prefix))
        # The queue may hold the result of a row that has changed since, or that was recorded just before a crash.
        if entry is None or entry.status == "ok":
            return
        self.output.journal.append(entry, result)
        if self.plan.is_chosen(entry):
            self.progress.add(entry.id, result)
        if len(self._warnings) < _MOST_WARNINGS:
            for warning in set(result.warnings) - self._warnings:
                self._warnings.add(warning)
                self.progress.say(f"warning: {warning}")

    async def _reserve_request(self) -> float:
        assert self.rpm
        now = time.monotonic()
        mine = max(now, self._next_request)
        self._next_request = mine + 60 / self.rpm
        return mine - now
