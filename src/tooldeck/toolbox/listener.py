"""What a caller hears from a server during a call, and what it may be asked."""

import logging
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal, Protocol

from tooldeck.jsontypes import Json, JsonObject
from tooldeck.toolbox.results import Outcome

log = logging.getLogger("tooldeck")


@dataclass(frozen=True)
class Question:
    """A server asks the user. Answer with a dict that fits `schema`, or None to decline."""

    server: str
    message: str
    schema: JsonObject = field(default_factory=dict)
    url: str | None = None  # a page to visit instead of a form; answer {} to agree


Answer = Mapping[str, Json] | bool | None
Elicit = Callable[[Question], Answer | Awaitable[Answer]]


class Notify(Protocol):
    """Hears a call's progress, from 0 to 1 where the server knows it, and its logs."""

    def __call__(self, kind: Literal["progress", "log"], text: str, progress: float | None = None) -> None: ...


class OnProgress(Protocol):
    """Hears a call's progress as the server sent it."""

    async def __call__(self, progress: float, total: float | None, message: str | None) -> None: ...


class Sampler(Protocol):
    """Answers a server's request for the model. The messages are pairs of a role and a text."""

    async def __call__(self, messages: list[tuple[str, str]], max_tokens: int, *, traced: bool) -> str: ...


class Delivery:
    """Follows one tool call to its server and back, whatever middleware makes of its result. Any thread may use it.

    With `at_most_once`, a request that got no answer cannot be sent again, as a retrying middleware would do.
    """

    def __init__(self, *, at_most_once: bool = False) -> None:
        self.is_withdrawn = False  # it was never sent, and never will be
        self.has_returned = False  # the user's own tool has returned a result that is not an error
        self._at_most_once = at_most_once
        self._open: list[JsonObject] = []  # the requests that have begun and have no outcome
        self._was_sent = False
        self._lock = threading.Lock()

    @property
    def is_unanswered(self) -> bool:
        """Whether a request has gone out and its outcome is not known."""
        return self._was_sent and bool(self._open)

    def begin(self, request: JsonObject) -> bool:
        """Note that a request waits for its server. Return False if it must not be sent."""
        with self._lock:
            if request not in self._open:
                self._open.append(request)
                return True
            return not (self._at_most_once and self._was_sent)

    def send(self) -> bool:
        """Note that the request goes out now. Return False if the call has been withdrawn."""
        with self._lock:
            self._was_sent = not self.is_withdrawn
            return self._was_sent

    def settle(self, request: JsonObject) -> None:
        """Note that the server has answered the request, or has certainly not run it."""
        with self._lock:
            self._open = [other for other in self._open if other != request]

    def withdraw(self) -> bool:
        """Give the call up if it still waits for its server, and return whether that was in time."""
        with self._lock:
            if self._open and not self._was_sent:
                self.is_withdrawn = True
            return self.is_withdrawn


@dataclass(frozen=True)
class Listener:
    """The callbacks of whoever made a call. They are called on our loop."""

    owner: object  # the same for all the calls of one run; it must allow weak references
    notify: Notify | None = None
    elicit: Callable[[Question], Awaitable[Answer]] | None = None
    sample: Sampler | None = None
    on_progress: OnProgress | None = None  # from the user's own client
    runtime: object = None  # LangGraph's, for the adapters' interceptors
    model: object = None  # what `sample` asks
    warn: Callable[[str], None] = log.warning  # hears that something was hidden or declined
    on_session: Callable[[str], None] | None = None  # hears the id of the session that the call goes to
    on_outcome: Callable[[Outcome], None] | None = None  # hears a tool's result before it is made a message
    on_declined: Callable[[str], None] | None = None  # hears why a question that may have been its own was not asked
    thread: object = None  # equal for the runs of one conversation
    meta: JsonObject = field(default_factory=dict)  # the caller's own keys for the call's `_meta`
    delivery: Delivery = field(default_factory=Delivery)


current_listener: ContextVar[Listener | None] = ContextVar("current_listener", default=None)
