"""Follows a request to its final result. In revision 2026-07-28, a server may first answer with questions or a task.

The server has the request by then, and may have acted on it. So no failure here says that it was not delivered.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from dataclasses import dataclass

from tooldeck.jsontypes import JsonObject
from tooldeck.toolbox.diagnosis import ErrorReply, NotDelivered, ServerError

_MOST_ROUNDS = 20  # of questions
_MOST_FAILED_POLLS = 3  # in a row
_FIRST_PAUSE, _USUAL_PAUSE = 0.05, 1.0
_CANCEL_SECONDS = 2


@dataclass
class Rounds:
    """The later rounds of one request."""

    send: Callable[[str, JsonObject, float], Awaitable[JsonObject]]  # a method, its params and a time limit
    answer: Callable[[JsonObject], Awaitable[JsonObject]]  # one of the server's input requests
    start_task: Callable[[Coroutine[object, object, object]], object]
    on_status: Callable[[str], None]
    seconds_left: float  # time spent answering does not count
    unfinished: list[JsonObject]  # names the session's tasks that have neither ended nor been cancelled

    async def finish(self, method: str, params: JsonObject, result: JsonObject) -> JsonObject:
        """Return the request's final result, given its first. Raises ServerError, or TimeoutError."""
        questions, pause, sent = 0, _FIRST_PAUSE, [params]
        while result.get("resultType") == "input_required":
            retry = dict(params)
            if result.get("requestState") is not None:
                retry["requestState"] = result["requestState"]
            if result.get("inputRequests"):
                questions += 1
                if questions > _MOST_ROUNDS:
                    raise ServerError(f"it still asked for input after {_MOST_ROUNDS} answers.")
                retry["inputResponses"] = await self._answers_to(result["inputRequests"])
            else:
                pause = await self._wait(pause, _USUAL_PAUSE)
            if "requestState" not in retry:  # so the server runs the tool from its start
                if retry in sent and not _holds_consent(retry):
                    raise ServerError("it asked for the call again, and tooldeck has no new input to send with it.")
                sent.append(retry)
            try:
                result = await self._send(method, retry)
            except ErrorReply:  # which is the request's own outcome
                raise
            except ServerError as error:
                raise ServerError(str(error)) from None
        if result.get("resultType") == "task":
            return await self._result_of(result)
        if result.get("resultType") not in (None, "complete"):
            raise ServerError(f"it answered with a result of the unknown type {str(result['resultType'])[:100]!r}.")
        return result

    async def _result_of(self, task: JsonObject) -> JsonObject:
        named = {"taskId": task.get("taskId")}
        self.unfinished.append(named)
        try:
            task = await self._poll(named, task)
        except BaseException as error:
            self.start_task(self._cancel(named))
            if isinstance(error, ServerError):
                raise ServerError(f"it began a task, whose end is not known: {error}") from None
            raise
        self.unfinished.remove(named)
        if task["status"] == "completed":
            if task.get("result") is None:
                raise ServerError("it completed the task, but gave no result.")
            return task["result"] if isinstance(task["result"], dict) else {"content": task["result"]}
        failure = task["error"] if isinstance(task.get("error"), dict) else {}
        said = failure.get("message") or task.get("statusMessage") or "no reason was given"
        if task["status"] == "cancelled":  # part of the way through, perhaps
            raise ServerError(f"it cancelled the task: {said}")
        raise ErrorReply.of(str(said), failure.get("data"))

    async def _poll(self, named: JsonObject, task: JsonObject) -> JsonObject:
        """Ask after a task until it has ended, and answer each of its questions once."""
        answered: set[str] = set()
        pause, failures, status = _FIRST_PAUSE, 0, None
        while True:
            interval = task.get("pollIntervalMs")
            pause = await self._wait(pause, interval / 1000 if isinstance(interval, int | float) else _USUAL_PAUSE)
            try:
                task, failures = await self._send("tasks/get", named), 0
            except ServerError as error:
                failures += 1
                if isinstance(error, ErrorReply | NotDelivered) or failures == _MOST_FAILED_POLLS:
                    raise
                continue
            if task.get("status") in ("completed", "failed", "cancelled"):
                return task
            if task.get("statusMessage") not in (None, status):
                status = task["statusMessage"]
                self.on_status(str(status))
            asked = task.get("inputRequests")
            if isinstance(asked, dict) and asked.keys() - answered:
                answers = await self._answers_to({key: asked[key] for key in asked if key not in answered})
                answered.update(answers)
                await self._send("tasks/update", {**named, "inputResponses": answers})

    async def _cancel(self, named: JsonObject) -> None:
        with contextlib.suppress(ErrorReply):
            await self.send("tasks/cancel", named, _CANCEL_SECONDS)
        self.unfinished.remove(named)

    async def _answers_to(self, requests: object) -> JsonObject:
        if not (isinstance(requests, dict) and all(isinstance(request, dict) for request in requests.values())):
            raise ServerError("it asked for input in a form that cannot be read.")
        return {key: await self.answer(request) for key, request in requests.items()}

    async def _send(self, method: str, params: JsonObject) -> JsonObject:
        with self._on_the_clock():
            return await self.send(method, params, self.seconds_left)

    async def _wait(self, pause: float, longest: float) -> float:
        """Pause, and return how long the next pause is. They begin short, since most work is."""
        with self._on_the_clock():
            await asyncio.sleep(min(pause, self.seconds_left))
        return max(_FIRST_PAUSE, min(pause * 2, longest))

    @contextlib.contextmanager
    def _on_the_clock(self) -> Iterator[None]:
        if self.seconds_left <= 0:
            raise TimeoutError
        began = time.monotonic()
        try:
            yield
        finally:
            self.seconds_left -= time.monotonic() - began


def _holds_consent(retry: JsonObject) -> bool:
    """Return whether a person agreed to this round, as they may again while a server waits for them on a page."""
    return any(answer.get("action") == "accept" for answer in retry.get("inputResponses", {}).values())
