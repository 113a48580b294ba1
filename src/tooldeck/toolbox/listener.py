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


class Sample(Protocol):
    """Answers a server's request for the model. The messages are pairs of a role and a text."""

    async def __call__(self, messages: list[tuple[str, str]], max_tokens: int, *, traced: bool) -> str: ...


class Delivery:
    """Settles whether a call is sent or withdrawn, which two threads may be deciding at once."""

    def __init__(self) -> None:
        self._state: Literal["new", "waiting", "sent", "withdrawn"] = "new"
        self._lock = threading.Lock()

    @property
    def is_withdrawn(self) -> bool:
        """If so, it was never sent, and never will be."""
        return self._state == "withdrawn"

    def begin(self) -> None:
        """It waits for its server. Before this, someone's middleware may be doing the work itself."""
        with self._lock:
            if self._state == "new":
                self._state = "waiting"

    def fail(self) -> None:
        """It waits no longer, and someone's middleware may now do the work another way."""
        with self._lock:
            if self._state == "waiting":
                self._state = "new"

    def send(self) -> bool:
        """False if it is too late for that."""
        with self._lock:
            if not self.is_withdrawn:
                self._state = "sent"
        return not self.is_withdrawn

    def withdraw(self) -> bool:
        """True if it was still waiting."""
        with self._lock:
            if self._state == "waiting":
                self._state = "withdrawn"
        return self.is_withdrawn


@dataclass(frozen=True)
class Listener:
    """Who made a call. Its functions are called on our loop."""

    owner: object  # the same for all the calls of one run; it must allow weak references
    notify: Notify | None = None
    elicit: Callable[[Question], Awaitable[Answer]] | None = None
    sample: Sample | None = None
    on_progress: OnProgress | None = None  # from the user's own client
    runtime: object = None  # LangGraph's, for the adapters' interceptors
    model: object = None  # what `sample` asks
    warn: Callable[[str], None] = log.warning  # hears that something was hidden or declined
    on_session: Callable[[str], None] | None = None  # hears the id of the session that the call goes to
    on_outcome: Callable[[Outcome], None] | None = None  # hears a tool's result before it is made a message
    on_declined: Callable[[], None] | None = None  # hears that a question which may have been its own was not asked
    thread: object = None  # equal for the runs of one conversation
    delivery: Delivery = field(default_factory=Delivery)


current_listener: ContextVar[Listener | None] = ContextVar("current_listener", default=None)
