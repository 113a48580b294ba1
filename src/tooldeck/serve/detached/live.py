"""One detached run, in the process that has it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Literal

from tooldeck import loop
from tooldeck.agent.handle import RunHandle
from tooldeck.agent.result import Result
from tooldeck.agent.turn_items import QuestionItem
from tooldeck.jsontypes import JsonObject
from tooldeck.serve import questions
from tooldeck.serve.detached.feed import Feed
from tooldeck.serve.errors import refusal_for
from tooldeck.serve.questions import Answer, Asked, Questions
from tooldeck.serve.refusal import Refusal
from tooldeck.serve.runs import Format, Runs
from tooldeck.threads.store import Store, ThreadBusy
from tooldeck.toolbox.listener import Elicit, Question

LOOK_EVERY = 0.5  # seconds between looks at what other replicas have stored

Begin = Callable[[RunHandle, Elicit], Awaitable[Result]]


class LiveRun:
    """A detached run, which starts as it is made. Raises Refusal at the limit of runs. Use it on the server's loop."""

    def __init__(self, run_id: str, begin: Begin, store: Store, runs: Runs, open_questions: Questions) -> None:
        self.id, self.feed = run_id, Feed()
        self.handle = RunHandle(run_id, self.feed.add)
        self._store, self._questions = store, open_questions
        self.task = runs.start(lambda _: self._work(begin), None)

    @property
    def is_stored(self) -> bool:
        """Until it is, its id is unused."""
        return self.handle.stored.is_set()

    async def until_stored(self) -> None:
        """Wait until the task is stored, or raise whatever kept the run from beginning."""
        storing = asyncio.ensure_future(self.handle.stored.wait())
        either: list[asyncio.Future[Literal[True]] | asyncio.Future[Result]] = [storing, self.task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        storing.cancel()
        if self.is_stored:
            return
        if not self.task.cancelled():
            Format().check(self.task.result())
        raise Refusal(503, "The run was stopped before it began, by a request or by the server's shutdown.")

    def unstored_failure(self) -> JsonObject:
        """Return what the store cannot tell of how the run ended. Call it only after that."""
        if self.task.cancelled():
            return {}
        error = self.task.exception()
        if error:
            return {"status": "error", "error": str(refusal_for(error)), "error_code": "internal"}
        result = self.task.result()
        is_unstored = result.error_code in ("store_failed", "thread_busy")
        return {"status": "error", "error": result.error, "error_code": result.error_code} if is_unstored else {}

    def stop(self) -> None:
        """Cancel the run. A second call does nothing, so that the run can store how it ended."""
        if not self.handle.is_stopped:
            self.handle.is_stopped = True
            self.task.cancel()

    async def heed(self) -> None:
        """Do what another replica has asked of it."""
        run = await loop.in_thread(self._store.runs.find, self.id)
        if run and run.should_stop:
            self.stop()
        if run is None or run.answer is None:
            return
        if await loop.in_thread(self._store.runs.take_answer, self.id):
            with contextlib.suppress(Refusal):  # the question may have closed since
                await self._questions.answer(self._store.user, run.answer["id"], run.answer["answer"])

    async def _work(self, begin: Begin) -> Result:
        async with self._held():
            return await begin(self.handle, self._ask)

    @contextlib.asynccontextmanager
    async def _held(self) -> AsyncIterator[None]:
        """Another replica may be starting the same id. Raises Refusal once that has stored it."""
        held = contextlib.ExitStack()
        trying: list[Future[bool]] = []

        def take() -> bool:
            is_taken = False
            with contextlib.suppress(ThreadBusy):
                held.enter_context(self._store.lock_run(self.id))
                is_taken = True
            if self._store.runs.find(self.id):
                raise Refusal(409, f'The run "{self.id}" has begun already.')
            return is_taken

        def let_go() -> None:
            wait(trying)
            held.close()

        try:
            while True:
                trying[:] = [loop.start_thread(take)]
                if await asyncio.shield(asyncio.wrap_future(trying[0])):
                    break
                await asyncio.sleep(LOOK_EVERY / 5)
            yield
        finally:
            await asyncio.shield(asyncio.wrap_future(loop.start_thread(let_go)))

    async def _ask(self, question: Question) -> Answer:
        began = time.monotonic()
        shown: list[QuestionItem] = []

        def show(asked: Asked) -> None:
            # Its id names its run, so that any replica can tell where an answer belongs.
            fields = {**asked.to_dict()["question"], "id": f"{self.id}.{asked.id}"}
            shown.append(QuestionItem(question=fields, state="open"))
            self.handle.keep_question(shown[0])

        answer, reason = None, "ended"
        try:
            answer = await self._questions.ask(self._store.user, show, self.task, question)
            if not self._questions.is_closed:
                reason = "expired" if time.monotonic() - began >= questions.PATIENCE_SECONDS else ""
            return answer
        finally:
            if shown and answer is None:
                self.handle.keep_question(replace(shown[0], state="declined", reason=reason))
            elif shown:
                self.handle.keep_question(replace(shown[0], state="answered"))
