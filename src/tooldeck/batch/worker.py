"""Does the queue's rows with a worker's own servers and model."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable

from tooldeck import loop
from tooldeck.agent.agent import Agent
from tooldeck.agent.result import Result
from tooldeck.batch.job import Job, Pace, RowEnding
from tooldeck.batch.queue import Queue
from tooldeck.config.callers import Caller
from tooldeck.errors import ConfigError, describe
from tooldeck.threads.databases import StoreUnusable
from tooldeck.threads.store import Store, ThreadBusy

MOST_STARTS = 5  # a row that takes its worker down must not take all of them, for ever

log = logging.getLogger("tooldeck")


async def work(agent: Agent, url: str, concurrency: int, caller: Caller, ready: Callable[[], None]) -> None:
    """Do rows until cancelled. The `caller`'s credentials are for the rows of that user, and no other's."""
    store = agent.store
    await loop.in_thread(store.open)
    await agent.launcher.get_ready()
    async with Queue.opened(url) as queue:

        async def do_row(thread_id: str, starts: int) -> None:
            try:
                async with _alone(store, thread_id):
                    await finish(thread_id, starts)
            except ThreadBusy:
                # A worker that was taken for dead may only be frozen. Its row stays its own, and holds up no other.
                await queue.put_off(thread_id)

        async def finish(thread_id: str, starts: int) -> None:
            taken = await queue.take(thread_id)
            if not taken:
                return
            stored, pace = taken
            try:
                job = Job.from_json(stored)
            except ConfigError as error:
                log.warning("%s failed: %s", thread_id, error)
                await queue.record(thread_id, await _unreadable(store, thread_id, error))
                return
            ending = await _run(agent, job, pace, caller, starts)
            result = ending.result
            if result.error_code == "thread_busy":
                raise ThreadBusy
            if result.error:
                log.warning("%s failed: %s", thread_id, result.error)
            if await queue.record(thread_id, ending) and ending.is_done_with_thread:
                await loop.in_thread(job.thread_in(store).forget)

        ready()
        await queue.serve(do_row, concurrency)


async def _unreadable(store: Store, thread_id: str, error: ConfigError) -> RowEnding:
    """Return the ending of a job that cannot be read. Its thread stays, so that the row can go on from there."""
    kept = thread_id if await loop.in_thread(store.exists, thread_id) else None
    return RowEnding(Result(status="error", error=describe(error), error_code="bad_setup", thread_id=kept))


async def _run(agent: Agent, job: Job, pace: Pace | None, caller: Caller, starts: int) -> RowEnding:
    if starts < MOST_STARTS:
        return await job.run(agent, pace, caller.credentials if job.user == caller.user else {})
    error_text = f"Workers stopped {starts} times while they had this row. Check their memory and logs."
    return await job.ending_in(Result(status="error", error=error_text, error_code="internal"), agent.store)


@contextlib.asynccontextmanager
async def _alone(store: Store, thread_id: str) -> AsyncIterator[None]:
    """Hold a row against other workers, and wait for a database that is away. Raises ThreadBusy."""
    held = contextlib.ExitStack()
    try:
        while True:
            try:
                await loop.in_thread(held.enter_context, store.lock_row(thread_id))
                break
            except StoreUnusable:
                await asyncio.sleep(1)
        yield
    finally:
        await loop.in_thread(held.close)
