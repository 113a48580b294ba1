"""A worker: does the queue's rows with its own servers and model."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable

from tooldeck import loop
from tooldeck.agent.agent import Agent
from tooldeck.agent.result import Result
from tooldeck.batch.job import Ending, Job, Pace, forget, is_done_with
from tooldeck.batch.queue import Queue
from tooldeck.errors import ConfigError, describe
from tooldeck.threads.databases import StoreUnusable
from tooldeck.threads.store import Store, ThreadBusy

MOST_STARTS = 5  # a row that takes its worker down must not take all of them, for ever

log = logging.getLogger("tooldeck")


async def work(agent: Agent, url: str, concurrency: int, ready: Callable[[], None]) -> None:
    """Until cancelled."""
    store = agent.store
    await loop.in_thread(store.open)
    await agent.get_ready()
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
            ending = await _run(agent, thread_id, *taken, starts)
            result = ending.result
            if result.error_code == "thread_busy":
                raise ThreadBusy
            if result.error:
                log.warning("%s failed: %s", thread_id, result.error)
            if await queue.record(thread_id, ending) and is_done_with(result):
                await loop.in_thread(forget, store, thread_id)

        ready()
        await queue.serve(do_row, concurrency)


async def _run(agent: Agent, thread_id: str, stored: str, pace: Pace | None, starts: int) -> Ending:
    try:
        job = Job.from_json(stored)
    except ConfigError as error:
        is_begun = await loop.in_thread(agent.store.exists, thread_id)
        kept = thread_id if is_begun else None
        return Ending(Result(status="error", error=describe(error), error_code="bad_setup", thread_id=kept))
    if starts < MOST_STARTS:
        return await job.run(agent, pace)
    error_text = f"Workers stopped {starts} times while they had this row. Check their memory and logs."
    return await job.ending_in(Result(status="error", error=error_text, error_code="internal"), agent.store)


@contextlib.asynccontextmanager
async def _alone(store: Store, thread_id: str) -> AsyncIterator[None]:
    """Waits for a database that is away. Raises ThreadBusy."""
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
