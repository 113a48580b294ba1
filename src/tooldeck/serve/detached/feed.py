"""A run's latest events, numbered, for any number of readers. It never waits for one."""

import asyncio
import itertools
from collections import deque

from tooldeck.jsontypes import JsonObject
from tooldeck.serve.runs import sse

MOST_CHARACTERS = 500_000
UNNUMBERED = -1  # the id of an event that was read from the store; going on after it begins with the turn's record


def numbered(number: int, event: JsonObject) -> str:
    """A server-sent event with its id."""
    return f"id: {number}\n{sse(event)}"


class Feed:
    """Use it on one loop. The first event is number 1."""

    def __init__(self) -> None:
        self.latest = 0
        self.has_ended = False
        self.failure: JsonObject = {}
        self.news = asyncio.Event()  # set at the next change
        self._kept: deque[str] = deque()
        self._size = 0

    def add(self, event: JsonObject) -> None:
        """The oldest make room for it."""
        self.latest += 1
        self._kept.append(numbered(self.latest, event))
        self._size += len(self._kept[-1])
        while self._size > MOST_CHARACTERS:
            self._size -= len(self._kept.popleft())
        self._tell()

    def end(self, failure: JsonObject) -> None:
        """There will be no more. `failure` has the fields of its result that could not be stored, if any."""
        self.has_ended, self.failure = True, failure
        self._tell()

    def after(self, number: int) -> str | None:
        """The events that follow that one. None unless they are all kept."""
        missed = self.latest - number
        if not 0 <= missed <= len(self._kept):
            return None
        return "".join(reversed(list(itertools.islice(reversed(self._kept), missed))))

    def _tell(self) -> None:
        self.news.set()
        self.news = asyncio.Event()
