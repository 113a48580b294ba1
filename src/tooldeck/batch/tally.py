"""Shows a batch's counts, tokens and time left, as its rows finish."""

import time
from collections import deque
from datetime import timedelta
from typing import Self

from tooldeck.agent.result import Result, Usage
from tooldeck.progress import TerminalProgress

_MOST_ERRORS_SHOWN = 10
_RECENT_ROWS = 500  # the time left follows their rate, since workers come and go


def tokens_and_cost(usage: Usage) -> str:
    """Return the tokens and their cost in words. A cost that is not known is not mentioned."""
    tokens = f"about {usage.total_tokens:,} tokens" if usage.estimated_tokens else f"{usage.total_tokens:,} tokens"
    return tokens if usage.cost is None else f"{tokens} (${usage.cost:,.4f})"


class Tally(TerminalProgress):
    """Counts the rows that have ended. `str` gives the counts in words."""

    def __init__(self, total: int, done: int) -> None:
        super().__init__(owns_terminal=True)
        self.total, self.ok = total, done
        self.failed = self.paused = 0
        self.usage = Usage()
        self._times = deque([time.monotonic()], maxlen=_RECENT_ROWS)

    def __enter__(self) -> Self:
        self.show(str(self), self._done, self.total)
        return self

    def __str__(self) -> str:
        counts = f"{self.ok:,} ok, {self.failed:,} failed" + (f", {self.paused:,} paused" if self.paused else "")
        return f"{self._done:,}/{self.total:,} rows: {counts}, {tokens_and_cost(self.usage)}"

    def add(self, row_id: object, result: Result) -> None:
        """Count a row that has ended, and say why the first few failed."""
        self.usage += result.usage
        if result.ok:
            self.ok += 1
        elif result.pending:
            self.paused += 1
        else:
            self.failed += 1
            if self.failed <= _MOST_ERRORS_SHOWN:
                self.say(f"Row {row_id} failed: {result.error}")
        self._times.append(time.monotonic())
        seconds_a_row = (self._times[-1] - self._times[0]) / (len(self._times) - 1)
        left = timedelta(seconds=round(max(0, self.total - self._done) * seconds_a_row))
        self.show(f"{self}, {left} left", self._done, self.total)

    @property
    def _done(self) -> int:
        return self.ok + self.failed + self.paused
