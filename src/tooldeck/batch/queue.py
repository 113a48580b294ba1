"""Keeps the queue on Postgres, and serves it to a worker. Only this module knows Procrastinate.

A Procrastinate job only names a row of `tooldeck_rows`, which has the task and then the result. A result is written
once, so a job that is delivered twice is still recorded once.
"""

import asyncio
import contextlib
import functools
import json
import logging
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from typing import Self

import procrastinate
import psycopg
from procrastinate.exceptions import ConnectorException
from psycopg.rows import TupleRow
from psycopg_pool import AsyncConnectionPool

from tooldeck.agent.result import Result
from tooldeck.batch.job import Job, Pace, RowEnding
from tooldeck.errors import ConfigError, check_format, describe
from tooldeck.threads.databases import RECONNECT_SECONDS, StoreUnusable

HEARTBEAT_SECONDS = 3
DEAD_AFTER_SECONDS = 15
GRACE_SECONDS = 20  # for a stopping worker's rows; container platforms kill after 30
LIBRARY_LOGGERS = ("procrastinate", "psycopg.pool")
_FORMAT = 1  # of the tables, and of a result in them; a job has its own
_NAME, _ROW_TASK = "tooldeck", "tooldeck.row"
_AT_ONCE = 200
_CHARACTERS_AT_ONCE = 16_000_000
_PUT_OFF_SECONDS = 3
_SCHEMA = f"""
CREATE TABLE tooldeck_queue_format AS SELECT {_FORMAT} AS version;
CREATE TABLE tooldeck_batches (
    id text PRIMARY KEY, errors_left integer, request_gap interval, next_request timestamptz);
CREATE TABLE tooldeck_rows (
    thread_id text PRIMARY KEY, batch text NOT NULL, submission text NOT NULL, job text NOT NULL, result text);
CREATE INDEX tooldeck_rows_batch ON tooldeck_rows (batch);
CREATE INDEX tooldeck_rows_finished ON tooldeck_rows (batch) WHERE result IS NOT NULL;
"""
# A queue that 0.1 made lacks these.
_TOKEN_COLUMNS = "ALTER TABLE tooldeck_batches ADD most_tokens bigint, ADD tokens bigint NOT NULL DEFAULT 0"

log = logging.getLogger("tooldeck")


class OneLineErrors(logging.Handler):
    """Logs the libraries' own errors, without their tracebacks or any password."""

    def emit(self, record: logging.LogRecord) -> None:
        """Say it through our own logger."""
        error = record.exc_info[1] if record.exc_info else None
        if error:
            log.warning("queue: %s", _cause_of(error))


class Queue:
    """Carries the batches' rows to the workers, and their results back."""

    def __init__(self, pool: AsyncConnectionPool, app: procrastinate.App) -> None:
        self._pool, self._app = pool, app

    @classmethod
    @contextlib.asynccontextmanager
    async def opened(cls, url: str) -> AsyncIterator[Self]:
        """Connect to the queue, and make its tables on first use."""
        with _explained():
            async with await psycopg.AsyncConnection.connect(url, connect_timeout=10) as connection:
                await _prepare(connection)
            pool: AsyncConnectionPool = AsyncConnectionPool(
                url,
                min_size=1,
                max_size=4,
                configure=_set_autocommit,
                check=AsyncConnectionPool.check_connection,
                reconnect_timeout=RECONNECT_SECONDS,
                reconnect_failed=AsyncConnectionPool.check,
                open=False,
            )
            app = procrastinate.App(connector=procrastinate.PsycopgConnector())
            async with pool, app.open_async(pool):
                yield cls(pool, app)

    async def submit(
        self, batch: str, jobs: Iterable[Job], *, max_errors: int | None, rpm: float | None, max_tokens: int | None
    ) -> None:
        """Queue the jobs that are not queued already, and withdraw the waiting rows that are not among them."""
        submission, source = uuid.uuid4().hex, iter(jobs)
        # The count of tokens stays until the batch is collected, so that coming back for it spends no more.
        await self._ask(
            """INSERT INTO tooldeck_batches VALUES (%s, %s, make_interval(secs => %s), now(), %s)
            ON CONFLICT (id) DO UPDATE SET errors_left = excluded.errors_left, request_gap = excluded.request_gap,
            next_request = now(), most_tokens = excluded.most_tokens""",
            *(batch, max_errors, rpm and 60 / rpm, max_tokens),
        )
        while chunk := _next_chunk(source):
            ids = list(chunk)
            # On its own: workers write to these rows, and would all wait for a submitter frozen in a transaction.
            await self._ask("UPDATE tooldeck_rows SET submission = %s WHERE thread_id = ANY(%s)", submission, ids)
            async with self._pool.connection() as connection, connection.transaction():
                added = await connection.execute(
                    """INSERT INTO tooldeck_rows
                    SELECT id, %s, %s, job FROM unnest(%s::text[], %s::text[]) AS given(id, job)
                    ON CONFLICT DO NOTHING RETURNING thread_id""",
                    [batch, submission, ids, list(chunk.values())],
                )
                new = [{"thread_id": thread_id} for (thread_id,) in await added.fetchall()]
                if new:
                    task = self._app.configure_task(_ROW_TASK, queue=_NAME, connection=connection)
                    await task.batch_defer_async(*new)
        query = "DELETE FROM tooldeck_rows WHERE batch = %s AND result IS NULL AND submission <> %s"
        await self._ask(query, batch, submission)

    async def finished(self, batch: str) -> dict[str, RowEnding] | None:
        """Return some results by thread id, or None once the batch has no rows. Results stay until removed."""
        query = "SELECT thread_id, result FROM tooldeck_rows WHERE batch = %s AND result IS NOT NULL LIMIT %s"
        rows = await self._ask(query, batch, _AT_ONCE)
        if rows:
            return {thread_id: _ending_in(result, thread_id) for thread_id, result in rows}
        if await self._ask("SELECT 1 FROM tooldeck_rows WHERE batch = %s LIMIT 1", batch):
            return {}
        await self._ask("DELETE FROM tooldeck_batches WHERE id = %s", batch)
        return None

    async def rows_of(self, batch: str) -> AsyncIterator[list[str]]:
        """Yield the thread ids of a batch's rows, a page at a time."""
        query = "SELECT thread_id FROM tooldeck_rows WHERE batch = %s AND thread_id > %s ORDER BY thread_id LIMIT %s"
        after = ""
        while rows := await self._ask(query, batch, after, _AT_ONCE):
            yield [thread_id for (thread_id,) in rows]
            after = rows[-1][0]

    async def withdraw(self, thread_ids: list[str]) -> dict[str, RowEnding | None]:
        """Take back those of the rows that have no result. Return each row's result, or None if it was taken back."""
        await self._ask("DELETE FROM tooldeck_rows WHERE thread_id = ANY(%s) AND result IS NULL", thread_ids)
        rows = await self._ask("SELECT thread_id, result FROM tooldeck_rows WHERE thread_id = ANY(%s)", thread_ids)
        return dict.fromkeys(thread_ids) | {thread_id: _ending_in(result, thread_id) for thread_id, result in rows}

    async def remove(self, thread_ids: list[str]) -> None:
        """Forget rows whose results are recorded."""
        await self._ask("DELETE FROM tooldeck_rows WHERE thread_id = ANY(%s)", thread_ids)

    async def has_workers(self) -> bool:
        """Return whether any worker has been heard from lately."""
        query = "SELECT 1 FROM procrastinate_workers WHERE last_heartbeat > now() - make_interval(secs => %s) LIMIT 1"
        return bool(await self._ask(query, DEAD_AFTER_SECONDS))

    async def take(self, thread_id: str) -> tuple[str, Pace | None] | None:
        """Return a row's job as JSON and the pace of its model requests, or None if it is not to be run."""
        rows = await self._ask(
            """SELECT job, batch, errors_left <= 0 OR tokens >= most_tokens, request_gap IS NOT NULL
            FROM tooldeck_rows JOIN tooldeck_batches ON id = batch WHERE thread_id = %s AND result IS NULL""",
            thread_id,
        )
        if not rows:
            return None
        job, batch, is_stopped, is_paced = rows[0]
        if is_stopped:
            await self.remove([thread_id])
            return None
        pace = Pace(functools.partial(self._reserve_request, batch)) if is_paced else None
        return job, pace

    async def put_off(self, thread_id: str) -> None:
        """Give the row a new job, a little later and behind the others."""
        task = self._app.configure_task(_ROW_TASK, queue=_NAME, schedule_in={"seconds": _PUT_OFF_SECONDS})
        await task.defer_async(thread_id=thread_id)

    async def record(self, thread_id: str, ending: RowEnding) -> bool:
        """Store how a row ended. Return False if it was withdrawn meanwhile."""
        stored = json.dumps(ending.result.to_dict() | {"recording": ending.recording})
        errors = int(ending.result.status in ("error", "limit"))
        rows = await self._ask(
            """WITH done AS (
                UPDATE tooldeck_rows SET result = %s WHERE thread_id = %s AND result IS NULL RETURNING batch
            ), counted AS (
                UPDATE tooldeck_batches SET errors_left = errors_left - %s, tokens = tokens + %s
                WHERE (%s > 0 OR most_tokens IS NOT NULL) AND id IN (SELECT batch FROM done)
            ) SELECT 1 FROM done""",
            *(stored, thread_id, errors, ending.tokens, errors),
        )
        return bool(rows)

    async def serve(self, do_row: Callable[[str, int], Awaitable[None]], concurrency: int) -> None:
        """Call `do_row` with each row's thread id and how often it was begun before, until cancelled."""
        app = self._app

        @app.task(name=_ROW_TASK, queue=_NAME, pass_context=True, retry=procrastinate.RetryStrategy(wait=1))
        async def row(context: procrastinate.JobContext, thread_id: str) -> None:
            await do_row(thread_id, context.job.attempts)

        @app.periodic(cron="* * * * * */5")
        @app.task(name="tooldeck.requeue", queue=_NAME, priority=1)
        async def requeue(timestamp: int) -> None:
            await self._requeue_stalled()

        asyncio.get_running_loop().set_exception_handler(_report_unless_harmless)
        while True:
            try:
                await app.run_worker_async(
                    queues=[_NAME],
                    concurrency=concurrency,
                    delete_jobs="always",
                    fetch_job_polling_interval=1,
                    update_heartbeat_interval=HEARTBEAT_SECONDS,
                    shutdown_graceful_timeout=GRACE_SECONDS,
                    install_signal_handlers=False,
                )
            except ConnectorException as error:
                log.warning("queue: %s", _cause_of(error))
            _stop_if_cancelled()
            log.warning("The worker lost the queue, and is trying again.")
            await asyncio.sleep(1)

    async def _requeue_stalled(self) -> None:
        """Requeue dead workers' jobs. Only one worker does, or a second would take them from their new workers."""
        manager = self._app.job_manager
        async with self._pool.connection() as connection, connection.transaction():
            await connection.execute("SET LOCAL idle_in_transaction_session_timeout = '30s'")  # if this one vanishes
            locked = await connection.execute("SELECT pg_try_advisory_xact_lock(hashtext('tooldeck requeue'))")
            if await locked.fetchall() != [(True,)]:
                return
            for job in await manager.get_stalled_jobs(queue=_NAME, seconds_since_heartbeat=DEAD_AFTER_SECONDS):
                with contextlib.suppress(ConnectorException):  # its worker was only slow, and has finished it
                    await manager.retry_job(job)

    async def _reserve_request(self, batch: str) -> float:
        """Return the seconds until a request's turn, by the database's clock, which all workers share."""
        rows = await self._ask(
            """UPDATE tooldeck_batches SET next_request = greatest(next_request, clock_timestamp()) + request_gap
            WHERE id = %s RETURNING extract(epoch FROM next_request - request_gap - clock_timestamp())""",
            batch,
        )
        return float(rows[0][0] or 0) if rows else 0

    async def _ask(self, query: str, *values: object) -> list[TupleRow]:
        """Run a query, and wait for the database for as long as it is away."""
        has_warned = False
        while True:
            try:
                async with self._pool.connection() as connection:
                    cursor = await connection.execute(query, values)
                    return await cursor.fetchall() if cursor.description else []
            except psycopg.OperationalError as error:
                if self._pool.closed:
                    raise
                if not has_warned:
                    log.warning("Waiting for Postgres: %s", _cause_of(error))
                    has_warned = True
                await asyncio.sleep(1)


def _ending_in(stored: str, thread_id: str) -> RowEnding:
    try:
        data = json.loads(stored)
        recording = dict(data.get("recording", {}))
        return RowEnding(Result.from_dict(data), recording=recording)
    except (ValueError, TypeError, AttributeError):
        error = "The result of this row was damaged in the queue. Its calls may have run."
        return RowEnding(Result(status="error", error=error, error_code="store_failed", thread_id=thread_id))


async def _set_autocommit(connection: psycopg.AsyncConnection) -> None:
    await connection.set_autocommit(True)


def _report_unless_harmless(loop: asyncio.AbstractEventLoop, context: dict[str, object]) -> None:
    """Report a loop's error, unless it is from a job that was finished twice or a requeued row's last write."""
    if not isinstance(context.get("exception"), ConnectorException | StoreUnusable):
        loop.default_exception_handler(context)


def _stop_if_cancelled() -> None:
    """Raise the task's cancellation again, since an error while the worker shuts down takes its place."""
    task = asyncio.current_task()
    if task and task.cancelling():
        raise asyncio.CancelledError


async def _prepare(connection: psycopg.AsyncConnection) -> None:
    async def first(query: str) -> object:
        return (await (await connection.execute(query)).fetchall())[0][0]

    await connection.execute("SET LOCAL idle_in_transaction_session_timeout = '30s'")  # if this process freezes
    await first("SELECT pg_advisory_xact_lock(hashtext('tooldeck queue'))")
    if not await first("SELECT to_regclass('procrastinate_jobs')"):
        await connection.execute(procrastinate.schema.SchemaManager.get_schema())
    if not await first("SELECT to_regclass('tooldeck_queue_format')"):
        await connection.execute(_SCHEMA)
    check_format(await first("SELECT version FROM tooldeck_queue_format"), "The queue", _FORMAT)
    columns = "SELECT count(*) FROM pg_attribute WHERE attrelid = 'tooldeck_batches'::regclass"
    if not await first(f"{columns} AND attname = 'tokens'"):
        await connection.execute(_TOKEN_COLUMNS)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (psycopg.Error, ConnectorException) as error:
        raise ConfigError(f"The queue cannot be used: {_cause_of(error)}. Check TOOLDECK_DATABASE_URL.") from None


def _cause_of(error: BaseException) -> str:
    return describe(error.__cause__ or error).splitlines()[0]


def _next_chunk(jobs: Iterator[Job]) -> dict[str, str]:
    """Return the next jobs as they are stored, by thread id. Those with files are large, so fewer go at once."""
    chunk, size = {}, 0
    for job in jobs:
        chunk[job.thread_id] = job.to_json()
        size += len(chunk[job.thread_id])
        if len(chunk) == _AT_ONCE or size > _CHARACTERS_AT_ONCE:
            break
    return chunk
