"""One detached run, in the process that has it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future, wait
from dataclasses import replace

from tooldeck import loop
from tooldeck.agent.items import QuestionItem
from tooldeck.agent.result import Result
from tooldeck.agent.ticket import Ticket
from tooldeck.serve import questions
from tooldeck.serve.feed import Feed
from tooldeck.serve.questions import Answer, Asked, Questions
from tooldeck.serve.refusal import Refusal
from tooldeck.serve.runs import Format, Runs
from tooldeck.threads.databases import StoreUnusable
from tooldeck.threads.store import Store, ThreadBusy
from tooldeck.toolbox.listener import Elicit, Question

LOOK_EVERY = 0.5  # seconds between looks at what other replicas have stored

Begin = Callable[[Ticket, Elicit], Awaitable[Result]]


class LiveRun:
    """It starts as it is made, which raises Refusal at the limit of runs. Use it on the server's loop."""

    def __init__(self, run_id: str, begin: Begin, store: Store, runs: Runs, open_questions: Questions) -> None:
        self.id, self.feed = run_id, Feed()
        self.ticket: Ticket | None = Ticket(run_id, self.feed.add)  # until it ends: the credentials go with it
        self.stored = self.ticket.stored
        self.failure: Result | None = None  # if its end could not be stored
        self._store, self._questions = store, open_questions
        ticket = self.ticket
        self.task = runs.start(lambda _: self._work(begin, ticket), None)

    def stop(self) -> None:
        """Only once, so that it can store how it ended."""
        if self.ticket and not self.ticket.is_stopped:
            self.ticket.is_stopped = True
            self.task.cancel()

    async def _work(self, begin: Begin, ticket: Ticket) -> Result:
        async with self._held():
            heeding = asyncio.ensure_future(self._heed_other_replicas())
            try:
                result = await begin(ticket, self._ask)
            finally:
                heeding.cancel()
        if not self.stored.is_set():
            Format().check(result)
        if result.error_code in ("store_failed", "thread_busy"):
            self.failure = result
        return result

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
            if self._store.find_run(self.id):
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

    async def _heed_other_replicas(self) -> None:
        while True:
            await asyncio.sleep(LOOK_EVERY)
            with contextlib.suppress(StoreUnusable, Refusal):  # the question may have closed since
                run = await loop.in_thread(self._store.find_run, self.id)
                if run and run.should_stop:
                    self.stop()
                if run and run.answer:
                    await loop.in_thread(self._store.leave_answer, self.id, None)
                    await self._questions.answer(self._store.user, run.answer["id"], run.answer["answer"])

    async def _ask(self, question: Question) -> Answer:
        ticket, began = self.ticket, time.monotonic()
        shown: list[QuestionItem] = []

        def show(asked: Asked) -> None:
            # Its id names its run, so that any replica can tell where an answer belongs.
            fields = {**asked.to_dict()["question"], "id": f"{self.id}.{asked.id}"}
            shown.append(QuestionItem(question=fields, state="open"))
            if ticket:
                ticket.keep_question(shown[0])

        answer, reason = None, "ended"
        try:
            answer = await self._questions.ask(self._store.user, show, self.task, question)
            if not self._questions.is_closed:
                reason = "expired" if time.monotonic() - began >= questions.PATIENCE_SECONDS else ""
            return answer
        finally:
            if ticket and shown and answer is None:
                ticket.keep_question(replace(shown[0], state="declined", reason=reason))
            elif ticket and shown:
                ticket.keep_question(replace(shown[0], state="answered"))
