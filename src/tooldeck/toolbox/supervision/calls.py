"""The calls in flight on one session: their deadlines, and who made them. Runs on our loop."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator
from dataclasses import dataclass

from tooldeck.toolbox.listener import Listener


@dataclass(frozen=True)
class _Sender:
    """Identifies who made a call, without keeping their run alive."""

    owner: weakref.ref[object]
    thread: object

    def is_heard_by(self, listener: Listener) -> bool:
        return self.owner() is listener.owner or (self.thread is not None and self.thread == listener.thread)


class CallsInFlight:
    """Ties what a server sends of its own accord to the calls that may have caused it."""

    def __init__(self) -> None:
        self._callers: dict[asyncio.Timeout, Listener | None] = {}
        self._questions: dict[asyncio.Timeout, Listener] = {}
        self._seconds_left: dict[asyncio.Timeout, float] = {}
        # By request id. A server may go on with a call that nobody waits for, so only its answer ends an entry.
        self._unanswered: dict[int, _Sender] = {}
        self._has_turned_away = False
        self._deadlines: dict[int, asyncio.Timeout] = {}
        self._failures: dict[int, Exception] = {}

    @contextlib.asynccontextmanager
    async def in_flight(self, request_id: int, seconds: float, listener: Listener | None) -> AsyncIterator[None]:
        """Hold a call under its deadline.

        Raises TimeoutError at the deadline, or at `fail_all`, and whatever is given to `fail`.
        """
        try:
            async with asyncio.timeout(seconds) as deadline:
                self._callers[deadline], self._deadlines[request_id] = listener, deadline
                if listener:
                    self._unanswered[request_id] = _Sender(weakref.ref(listener.owner), listener.thread)
                try:
                    yield
                finally:
                    del self._callers[deadline], self._deadlines[request_id]
                    self._withdraw_orphans()
        except TimeoutError as error:
            raise self._failures.get(request_id, error) from None
        finally:
            self._failures.pop(request_id, None)

    def fail(self, request_id: int, error: Exception) -> None:
        """End one wait now."""
        deadline = self._deadlines.get(request_id)
        if deadline and not deadline.expired():
            self._failures[request_id] = error
            deadline.reschedule(0)

    def answered(self, request_id: int) -> None:
        """Note that the server has finished with a request."""
        self._unanswered.pop(request_id, None)
        if not self._unanswered:
            self._has_turned_away = False

    def fail_all(self) -> None:
        """End every wait now."""
        for deadline in self._callers:
            if not deadline.expired():
                deadline.reschedule(0)

    def listeners(self) -> list[Listener]:
        """Return a listener for each run that is using the server."""
        by_owner = {id(listener.owner): listener for listener in self._callers.values() if listener}
        return list(by_owner.values())

    def sole_listener(self) -> Listener | None:
        """Return the listener of the only run that uses the server, or None.

        Logs and questions do not name their call, so they are passed on only then.
        """
        listeners = self.listeners()
        return listeners[0] if len(listeners) == 1 and not self.has_abandoned_calls() else None

    def has_abandoned_calls(self) -> bool:
        """Return whether the server may be at work for a conversation that is no longer listening."""
        listeners = self.listeners()
        return not all(any(map(sender.is_heard_by, listeners)) for sender in self._unanswered.values())

    def turn_away(self, why: str) -> None:
        """Tell the runs that a request of the server's was refused, since it may have been any one's."""
        self._has_turned_away = self._has_turned_away or self.has_abandoned_calls()
        for listener in self.listeners():
            listener.warn(why)

    def turn_question_away(self, why: str) -> None:
        """Tell the runs that a question was refused. A call that is being asked already has not missed its own."""
        self._has_turned_away = self._has_turned_away or self.has_abandoned_calls()
        for listener in filter(None, self._callers.values()):
            if all(listener is not asked for asked in self._questions.values()):
                (listener.on_declined or listener.warn)(why)

    @property
    def is_spoiled(self) -> bool:
        """Whether it is idle, and kept from asking by abandoned calls.

        Many servers never answer such a call, so only a restart helps.
        """
        return self._has_turned_away and not self._callers

    @contextlib.asynccontextmanager
    async def asking(self, listener: Listener) -> AsyncIterator[None]:
        """Stop the tools' deadlines while a person answers. Raises TimeoutError if the question is withdrawn."""
        self._stop_deadlines()
        async with asyncio.timeout(None) as question:
            self._questions[question] = listener
            try:
                yield
            finally:
                del self._questions[question]
                if not self._questions:
                    self._restart_deadlines()

    def _stop_deadlines(self) -> None:
        for deadline in self._callers:
            when = deadline.when()
            if when and not deadline.expired():
                self._seconds_left[deadline] = when - asyncio.get_running_loop().time()
                deadline.reschedule(None)

    def _restart_deadlines(self) -> None:
        for deadline, seconds in self._seconds_left.items():
            if deadline in self._callers and deadline.when() is None:
                deadline.reschedule(asyncio.get_running_loop().time() + seconds)
        self._seconds_left.clear()

    def _withdraw_orphans(self) -> None:
        """Withdraw the questions whose run has no call left, since it was cancelled or ran out of time."""
        for question, asker in self._questions.items():
            if not question.expired() and all(listener.owner is not asker.owner for listener in self.listeners()):
                question.reschedule(0)
