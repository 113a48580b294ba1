"""Runs one row. The run is kept as a thread while it goes, so that any process can finish it."""

import asyncio
import base64
import datetime
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Self

from langchain_core.rate_limiters import BaseRateLimiter

from tooldeck import loop
from tooldeck.agent.agent import Agent
from tooldeck.agent.failures import classify
from tooldeck.agent.options import RunOptions
from tooldeck.agent.result import Result
from tooldeck.batch.plan import Entry, values_in
from tooldeck.batch.row_thread import RowThread, thread_prefix
from tooldeck.batch.writes import has_written
from tooldeck.errors import ConfigError, check_format
from tooldeck.jsontypes import JsonObject
from tooldeck.media.attached import File, as_uploads
from tooldeck.programs.program import Program
from tooldeck.prompts.template import Template
from tooldeck.threads.databases import StoreUnusable
from tooldeck.threads.store import NoSuchThread, Store, check_user

FORMAT = 3  # 1 had none of the fields from `limits` on; 2 had no `must_call`, and no program with a header in format 2
RECORDED_ROWS = 100  # whole results can be large, and compiling has no use for more
_WHOLE_RESULTS_KEY = "is_recorded"  # in the queue, which workers of other releases read too
_LIMITS = ("only", "read_only", "max_total_tokens")
_WAITS_FOR_THE_STORE = (1, 4, 15, 40)  # seconds: enough for a database to restart
_THREAD_NOT_SEEN = ("store_failed", "thread_busy")  # it may not exist, and it may have written


@dataclass(frozen=True)
class RowEnding:
    """Says how a row ended."""

    result: Result  # it has a `thread_id` only if the row cannot go on without that thread
    tokens: int = 0  # of this attempt; the Result's usage also has those of a thread that it went on with
    recording: JsonObject = field(default_factory=dict)  # for compiling: its `date`, and perhaps its calls' `values`

    @property
    def is_done_with_thread(self) -> bool:
        """Return whether to delete the row's thread, once this is recorded."""
        return not self.result.thread_id and self.result.error_code not in _THREAD_NOT_SEEN


@dataclass(frozen=True)
class Job:
    """Holds all that travels to a worker: text and names, but no command, path or key."""

    thread_id: str
    task: str
    template_name: str
    servers: tuple[str, ...]
    schema: JsonObject | None
    has_thread: bool  # it can only go on in its thread, since it has written or waited for approval
    limits: JsonObject = field(default_factory=dict)  # the template's
    files: Sequence[File] = ()  # paths here, and their content once it has travelled
    program: JsonObject | None = None  # the template's, with this row
    subject: str = ""  # the template's, so that every row gets the same tools and prompt
    keeps_whole_results: bool = False  # its record gets whole results, as does that of any row that is handed over
    user: str | None = None  # whom it is for, and who owns its thread
    format: int = FORMAT

    @classmethod
    def of(cls, entry: Entry, template: Template, batch_id: str, user: str | None = None) -> Self:
        """Make a job of a plan's row."""
        limits = {name: getattr(template, name) for name in _LIMITS if getattr(template, name) not in (None, False)}
        if template.must_call:
            limits["must_call"] = template.must_call
        if template.code is not None:
            limits["code"] = template.code
        program = None
        if template.program and not entry.files:
            row = values_in(template, entry.input, f"Row {entry.id}", has_files=True)  # the plan has checked it
            program = Program.of(template, row).to_dict()
        return cls(
            thread_id=thread_prefix(batch_id) + entry.digest,
            task=entry.task,
            template_name=template.name,
            servers=template.servers,
            schema=template.output,
            has_thread=entry.has_thread,
            limits=limits,
            files=entry.files,
            program=program,
            subject=template.subject,
            keeps_whole_results=entry.number <= RECORDED_ROWS,
            user=user,
        )

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Read a job from the queue. Raises ConfigError for a newer format, or for damage."""
        try:
            data = json.loads(text)
            check_format(data["format"], "The job that this worker got", FORMAT)
            if data.get("user") is not None:
                check_user(data["user"])
            files = [(file["name"], base64.b64decode(file["data"])) for file in data.get("files", ())]
            data["keeps_whole_results"] = data.pop(_WHOLE_RESULTS_KEY, False)
            return cls(**data | {"servers": tuple(data["servers"]), "files": files})
        except (ValueError, LookupError, TypeError):
            raise ConfigError("This row was damaged in the queue. Run the batch again to hand it over anew.") from None

    def to_json(self) -> str:
        """Return the job as the queue stores it, with its files. Raises ConfigError if one has gone."""
        data = asdict(self) | {"files": as_uploads(self.files)}
        data[_WHOLE_RESULTS_KEY] = data.pop("keeps_whole_results")
        return json.dumps(data)

    def thread_in(self, store: Store) -> RowThread:
        """Return the row's thread, among its user's threads."""
        return RowThread(store.of(self.user), self.thread_id)

    async def run(self, agent: Agent, limiter: BaseRateLimiter | None, credentials: Mapping[str, str]) -> RowEnding:
        """Begin the row, or go on with its thread."""
        thread = self.thread_in(agent.store)
        spent_before = await loop.in_thread(thread.tokens) if self.has_thread else 0
        recording: JsonObject = {"date": datetime.date.today().isoformat()}
        result = await self._attempt(agent, limiter, credentials)
        for pause in _WAITS_FOR_THE_STORE:
            if result.error_code == "store_failed":
                await asyncio.sleep(pause)
                result = await self._attempt(agent, limiter, credentials)
        ending = await self.ending_in(result, agent.store)
        if result.ok and (result.ran_by == "both" or (result.ran_by == "agent" and self.keeps_whole_results)):
            recording |= await loop.in_thread(thread.recording)
        return replace(ending, tokens=max(0, result.usage.total_tokens - spent_before), recording=recording)

    async def ending_in(self, result: Result, store: Store) -> RowEnding:
        """Return how the row ended. One that is not `ok` keeps its thread if it has written or is paused."""
        keep = self.has_thread or bool(result.pending) or has_written(result.tool_calls)
        if result.ok or (result.error_code in _THREAD_NOT_SEEN and not keep):
            return RowEnding(replace(result, thread_id=None))
        calls, thread_has_written = await loop.in_thread(self.thread_in(store).calls)
        keep = keep or thread_has_written
        # An attempt that failed before it opened the thread knows nothing of those before it.
        return RowEnding(
            replace(result, thread_id=self.thread_id if keep else None, tool_calls=result.tool_calls or calls)
        )

    async def _attempt(self, agent: Agent, limiter: BaseRateLimiter | None, credentials: Mapping[str, str]) -> Result:
        template = Template(
            "{task}",  # as a value, it is not filled in a second time
            self.template_name,
            description=self.subject,
            servers=self.servers,
            output=self.schema,
            keeps_whole_results=self.keeps_whole_results or bool(self.program),
            is_batch_row=True,
            **self.limits,
        )
        options: RunOptions = {
            "template": template,
            "variables": {"task": self.task},
            "files": self.files or None,
            "thread_id": self.thread_id,
            "idempotent": True,
            "user": self.user,
            "credentials": credentials,
            "rate_limiter": limiter,
        }
        if self.program:
            options["program"] = Program.from_dict(self.program).anew()
        try:
            if self.has_thread:
                await loop.in_thread(agent.store.of(self.user).find, self.thread_id)
            return await agent.arun(**options)
        except NoSuchThread:
            return Result(
                status="error",
                error_code="bad_setup",
                error=f'The thread "{self.thread_id}" of this row is gone, so its call may have run. '
                "To start the row afresh, delete this record.",
            )
        except (StoreUnusable, ConfigError) as error:
            failure = classify(error)
            return Result(status="error", error=str(failure), error_code=failure.code)


class Pace(BaseRateLimiter):
    """Spaces a batch's model requests. `reserve_request` says how many seconds the next must wait."""

    def __init__(self, reserve_request: Callable[[], Awaitable[float]]) -> None:
        self._reserve_request = reserve_request

    def acquire(self, *, blocking: bool = True) -> bool:
        """Wait for the next request's turn, whatever `blocking` says."""
        return loop.run(self.aacquire())

    async def aacquire(self, *, blocking: bool = True) -> bool:
        """Wait for the next request's turn, whatever `blocking` says."""
        await asyncio.sleep(await self._reserve_request())
        return True
