"""Runs that outlive their requests. Those of this process are followed event by event, and the rest in the store."""

import asyncio
import functools
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from tooldeck import loop
from tooldeck.agent.items import QuestionItem
from tooldeck.agent.result import Result
from tooldeck.jsontypes import JsonObject
from tooldeck.serve import runs, sightings
from tooldeck.serve.errors import refusal_for
from tooldeck.serve.feed import UNNUMBERED, numbered
from tooldeck.serve.live import LOOK_EVERY, Begin, LiveRun
from tooldeck.serve.questions import NOT_OPEN, Answer, Questions, completed
from tooldeck.serve.refusal import Refusal
from tooldeck.serve.runs import Format, Runs
from tooldeck.serve.sightings import RunSighting
from tooldeck.threads.databases import StoreUnusable
from tooldeck.threads.store import Store, StoredRun

KEPT_SECONDS = 60.0  # the events of a run that has ended, for a client that comes a little late
MOST_KEPT = 64  # such runs
_STOP_SECONDS = 5.0  # how long a request to stop waits to see that done
_WAITING = ": waiting\n\n"

_Key = tuple[str | None, str]  # the user, and the run's id


class Detached:
    """Each method is given its requester's Store, and reaches only that user's runs. They raise Refusal."""

    def __init__(self, counted: Runs, questions: Questions) -> None:
        self._counted, self._questions = counted, questions
        self._going: dict[_Key, LiveRun] = {}
        self._ended: dict[_Key, LiveRun] = {}  # the oldest first
        self._is_closed = False

    async def start(self, store: Store, run_id: str, begin: Begin) -> RunSighting:
        """Returns once its task is stored, by this request or by another with the same id."""
        if not await loop.in_thread(store.find_run, run_id):
            try:
                await _until_stored(self._going.get((store.user, run_id)) or self._launch(store, run_id, begin))
            except Exception:
                if not await loop.in_thread(store.find_run, run_id):
                    raise
        return await self.look(store, run_id)

    async def look(self, store: Store, run_id: str) -> RunSighting:
        """The run as it is now."""
        seen = await loop.in_thread(sightings.of_run, store, run_id)
        live = self._here(store, run_id)
        if live and live.failure and seen.result:
            failure = {"status": "error", "error": live.failure.error, "error_code": live.failure.error_code}
            return replace(seen, result=seen.result | failure)
        return seen

    async def stop(self, store: Store, run_id: str) -> RunSighting:
        """Gives the run once it has stopped, or after a few seconds."""
        live = self._going.get((store.user, run_id))
        if live:
            live.stop()
            await asyncio.wait([live.task], timeout=_STOP_SECONDS)
        if not (live and live.stored.is_set()):
            await loop.in_thread(store.ask_to_stop, run_id)
            deadline = time.monotonic() + _STOP_SECONDS
            while await loop.in_thread(store.is_going, run_id) and time.monotonic() < deadline:
                await asyncio.sleep(LOOK_EVERY / 5)
        return await self.look(store, run_id)

    async def answer(self, store: Store, run_id: str, question_id: str, answer: Answer) -> None:
        """An answer for another replica's run goes through the store."""
        if (store.user, run_id) in self._going:
            await self._questions.answer(store.user, question_id, answer)
            return
        while True:
            question = _open_question(await self.look(store, run_id), f"{run_id}.{question_id}")
            if answer is not None:
                await loop.in_thread(completed, answer, question["schema"])
            if await loop.in_thread(store.leave_answer, run_id, {"id": question_id, "answer": answer}):
                return
            await asyncio.sleep(LOOK_EVERY)

    def latest_of(self, store: Store, run_id: str) -> tuple[int, JsonObject] | None:
        """If the run is going on here, the number of its latest event, and its turn's record up to that."""
        live = self._going.get((store.user, run_id))
        if live is None or live.ticket is None or not live.stored.is_set():
            return None
        return live.feed.latest, live.ticket.turn().to_dict()

    async def follow(self, store: Store, run: StoredRun, after: int) -> AsyncIterator[str]:
        """Server-sent events. They end without the `result` if the client should come again."""
        yield _WAITING  # so that a proxy passes the status on
        live = self._here(store, run.id)
        while live:
            news, has_ended, missed = live.feed.news, live.feed.has_ended, live.feed.after(after)
            latest = None if missed is not None else self.latest_of(store, run.id)
            after = live.feed.latest
            if latest:
                yield numbered(after, {"type": "turn", "turn": latest[1]})
            elif missed:
                yield missed
            if has_ended or (missed is None and latest is None):
                break
            try:
                await asyncio.wait_for(news.wait(), runs.HEARTBEAT_SECONDS)
            except TimeoutError:
                yield _WAITING
        try:
            async for text in self._follow_in_store(store, run):
                yield text
        except StoreUnusable:  # which says nothing of the run
            return
        except Exception as error:
            yield Format().failure(refusal_for(error))

    def close(self) -> None:
        """Let go of the clients that follow other replicas' runs, which would hold up a shutdown."""
        self._is_closed = True

    async def _follow_in_store(self, store: Store, run: StoredRun) -> AsyncIterator[str]:
        version: object = None
        last_sent = time.monotonic()
        while True:
            earlier, version = version, await loop.in_thread(sightings.version_of, store, run)
            if version != earlier:
                seen = await self.look(store, run.id)
                yield numbered(UNNUMBERED, {"type": "turn", "turn": seen.turn.to_dict()})
                if seen.result:
                    yield numbered(UNNUMBERED, {"type": "result", "result": seen.result})
                    return
            if self._is_closed:
                return
            if time.monotonic() - last_sent >= runs.HEARTBEAT_SECONDS:
                last_sent = time.monotonic()
                yield _WAITING
            await asyncio.sleep(LOOK_EVERY)

    def _here(self, store: Store, run_id: str) -> LiveRun | None:
        live = self._going.get((store.user, run_id)) or self._ended.get((store.user, run_id))
        return live if live and live.stored.is_set() else None

    def _launch(self, store: Store, run_id: str, begin: Begin) -> LiveRun:
        key = (store.user, run_id)
        self._ended.pop(key, None)  # its thread was deleted
        live = self._going[key] = LiveRun(run_id, begin, store, self._counted, self._questions)
        live.task.add_done_callback(functools.partial(self._end, key))
        return live

    def _end(self, key: _Key, task: asyncio.Future[Result]) -> None:
        live = self._going.pop(key)
        live.ticket = None
        live.feed.end()
        error = None if task.cancelled() else task.exception()
        if not live.stored.is_set():
            return
        if error:
            live.failure = Result(status="error", error=str(refusal_for(error)), error_code="internal")
        self._ended[key] = live
        if len(self._ended) > MOST_KEPT:
            del self._ended[next(iter(self._ended))]
        asyncio.get_running_loop().call_later(KEPT_SECONDS, self._ended.pop, key, None)


async def _until_stored(live: LiveRun) -> None:
    either: list[asyncio.Future[Any]] = [asyncio.ensure_future(live.stored.wait()), live.task]
    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    either[0].cancel()
    if live.stored.is_set():
        return
    if not live.task.cancelled():
        live.task.result()
    raise Refusal(503, "The run was stopped before it began, by a request or by the server's shutdown.")


def _open_question(seen: RunSighting, question_id: str) -> JsonObject:
    for item in seen.turn.items:
        if isinstance(item, QuestionItem) and item.state == "open" and item.question["id"] == question_id:
            return item.question
    raise Refusal(404, NOT_OPEN)
