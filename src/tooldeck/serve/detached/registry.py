"""Finds a detached run by its id. Those of this process are followed event by event, and the rest in the store."""

import asyncio
import contextlib
import contextvars
import time
from collections.abc import AsyncIterator
from dataclasses import replace

from tooldeck import loop
from tooldeck.agent.turn_items import QuestionItem
from tooldeck.jsontypes import JsonObject
from tooldeck.serve import runs, snapshots
from tooldeck.serve.detached.feed import UNNUMBERED, Feed, numbered
from tooldeck.serve.detached.live import LOOK_EVERY, Begin, LiveRun
from tooldeck.serve.errors import refusal_for
from tooldeck.serve.questions import NOT_OPEN, Answer, Questions, completed
from tooldeck.serve.refusal import Refusal
from tooldeck.serve.runs import Format, Runs
from tooldeck.serve.snapshots import RunSnapshot
from tooldeck.threads.databases import StoreUnusable
from tooldeck.threads.runs import RunKey, StoredRun
from tooldeck.threads.store import Store

KEPT_SECONDS = 60.0  # the events of a run that has ended, for a client that comes a little late
MOST_KEPT = 64  # such runs
_PATIENCE_SECONDS = 5.0  # how long a request waits to see that its run has stopped, or has taken its answer
_NOT_TAKEN = "The server that has this run did not take the answer. Send it again if the question is still open."
_WAITING = ": waiting\n\n"


class Registry:
    """Each method is given its requester's Store, and reaches only that user's runs. They raise Refusal."""

    def __init__(self, counted: Runs, questions: Questions) -> None:
        self._counted, self._questions = counted, questions
        self._going: dict[RunKey, LiveRun] = {}
        # The oldest first. With when each started, since its id is free again once its thread is deleted.
        self._ended: dict[tuple[RunKey, float], Feed] = {}
        self._heeding: asyncio.Task[None] | None = None  # while any is going
        self._is_closed = False

    async def start(self, store: Store, run_id: str, begin: Begin) -> RunSnapshot:
        """Returns once its task is stored, by this request or by another with the same id."""
        if not await loop.in_thread(store.runs.find, run_id):
            try:
                live = self._going.get((store.user, run_id)) or self._launch(store, run_id, begin)
                await live.until_stored()
            except Exception:
                if not await loop.in_thread(store.runs.find, run_id):
                    raise
        return await self.look(store, run_id)

    async def look(self, store: Store, run_id: str) -> RunSnapshot:
        """The run as it is now."""
        seen = await loop.in_thread(snapshots.of_run, store, run_id)
        feed = self._feed_of(store, seen.run)
        return replace(seen, result=seen.result | feed.failure) if feed and seen.result else seen

    async def stop(self, store: Store, run_id: str) -> RunSnapshot:
        """Gives the run once it has stopped, or after a few seconds."""
        live = self._going.get((store.user, run_id))
        if live:
            live.stop()
            await asyncio.wait([live.task], timeout=_PATIENCE_SECONDS)
        if not (live and live.is_stored):
            await loop.in_thread(store.runs.ask_to_stop, run_id)
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while await loop.in_thread(store.is_going, run_id) and time.monotonic() < deadline:
                await asyncio.sleep(LOOK_EVERY / 5)
        return await self.look(store, run_id)

    async def answer(self, store: Store, run_id: str, question_id: str, answer: Answer) -> None:
        """An answer for another replica's run goes through the store."""
        if (store.user, run_id) in self._going:
            await self._questions.answer(store.user, question_id, answer)
            return
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            question = _open_question(await self.look(store, run_id), f"{run_id}.{question_id}")
            if answer is not None:
                await loop.in_thread(completed, answer, question["schema"])
            if await loop.in_thread(store.runs.leave_answer, run_id, {"id": question_id, "answer": answer}):
                break
            if time.monotonic() > deadline:
                raise Refusal(503, _NOT_TAKEN)
            await asyncio.sleep(LOOK_EVERY)
        await _until_taken(store, run_id, question_id)

    def latest_of(self, store: Store, run_id: str) -> tuple[int, JsonObject] | None:
        """Return the number of the run's latest event and its turn's record up to that, if it is going on here."""
        live = self._going.get((store.user, run_id))
        if live is None or not live.is_stored:
            return None
        return live.feed.latest, live.handle.turn().to_dict()

    def threads_asking(self, store: Store) -> set[str]:
        """Return the ids of the threads in which a run of this process waits for the answer to a question."""
        going = self._going.copy()  # this may be called off the loop
        return set(filter(None, (live.handle.asking_in for (user, _), live in going.items() if user == store.user)))

    async def follow(self, store: Store, run: StoredRun, after: int) -> AsyncIterator[str]:
        """Server-sent events. They end without the `result` if the client should come again."""
        yield _WAITING  # so that a proxy passes the status on
        feed = self._feed_of(store, run)
        if feed:
            async for text in self._follow_here(store, run, feed, after):
                yield text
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

    async def _follow_here(self, store: Store, run: StoredRun, feed: Feed, after: int) -> AsyncIterator[str]:
        while True:
            news, has_ended, missed = feed.news, feed.has_ended, feed.after(after)
            instead = self.latest_of(store, run.id) if missed is None else None
            after = feed.latest
            if instead:
                yield numbered(after, {"type": "turn", "turn": instead[1]})
            elif missed:
                yield missed
            if has_ended:
                return
            try:
                await asyncio.wait_for(news.wait(), runs.HEARTBEAT_SECONDS)
            except TimeoutError:
                yield _WAITING

    async def _follow_in_store(self, store: Store, run: StoredRun) -> AsyncIterator[str]:
        version: object = None
        last_sent = time.monotonic()
        while True:
            earlier, version = version, await loop.in_thread(snapshots.version_of, store, run)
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

    def _feed_of(self, store: Store, run: StoredRun) -> Feed | None:
        key = (store.user, run.id)
        live = self._going.get(key)
        return live.feed if live and live.is_stored else self._ended.get((key, run.started))

    def _launch(self, store: Store, run_id: str, begin: Begin) -> LiveRun:
        key = (store.user, run_id)
        live = self._going[key] = LiveRun(run_id, begin, store, self._counted, self._questions)
        live.task.add_done_callback(lambda _: self._end(key))
        if self._heeding is None:
            self._heeding = loop.detached(self._heed_other_replicas(store))
        return live

    def _end(self, key: RunKey) -> None:
        """Forget a run that has ended, with its credentials, and keep only its events."""
        live = self._going.pop(key)
        if not self._going and self._heeding:
            self._heeding.cancel()
            self._heeding = None
        if not live.is_stored:
            return
        live.feed.end(live.unstored_failure())
        ended = (key, live.handle.started)
        self._ended[ended] = live.feed
        if len(self._ended) > MOST_KEPT:
            del self._ended[next(iter(self._ended))]
        asyncio.get_running_loop().call_later(KEPT_SECONDS, self._ended.pop, ended, None, context=contextvars.Context())

    async def _heed_other_replicas(self, store: Store) -> None:
        while True:
            await asyncio.sleep(LOOK_EVERY)
            with contextlib.suppress(StoreUnusable):
                for key in await loop.in_thread(store.runs.asked_among, list(self._going)):
                    if key in self._going:
                        await self._going[key].heed()


async def _until_taken(store: Store, run_id: str, question_id: str) -> None:
    """An answer that is not taken is withdrawn, since none may stay in the store. Raises Refusal then."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        await asyncio.sleep(LOOK_EVERY / 5)
        run = await loop.in_thread(store.runs.find, run_id)
        if not (run and run.answer and run.answer["id"] == question_id):
            return
    if await loop.in_thread(store.runs.take_answer, run_id):
        raise Refusal(503, _NOT_TAKEN)


def _open_question(seen: RunSnapshot, question_id: str) -> JsonObject:
    for item in seen.turn.items:
        if isinstance(item, QuestionItem) and item.state == "open" and item.question["id"] == question_id:
            return item.question
    raise Refusal(404, NOT_OPEN)
