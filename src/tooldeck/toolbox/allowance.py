"""Bounds how often a server may make us do something."""

import time


class Allowance:
    """A token bucket: `burst` at once, and then `per_second`."""

    def __init__(self, burst: int, per_second: float) -> None:
        self._burst, self._interval = burst, 1 / per_second
        self._full_at = 0.0

    @property
    def is_spent(self) -> bool:
        """Whether none is left now. Any thread may ask."""
        return self._full_at - time.monotonic() > (self._burst - 1) * self._interval

    def take(self) -> bool:
        """Use one, if there is one."""
        if self.is_spent:
            return False
        self._full_at = max(self._full_at, time.monotonic()) + self._interval
        return True
