"""A run's steps, tokens and time: what it has used, and whether it may go on."""

import contextlib
import copy
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import asdict
from typing import Self

from langchain_core.messages import AIMessage, BaseMessage

from tooldeck.agent.failures import Stopped
from tooldeck.agent.meters import Clock, ModelMeter, TimeIsUp, usage_of
from tooldeck.agent.result import Usage
from tooldeck.agent.settings import Settings
from tooldeck.threads.messages import note, results_after, without_programs
from tooldeck.threads.notes import Counters


class OutOfTime(Stopped):
    """The run has reached its time limit."""


class Budget:
    """Counts what one run uses. Nothing is read off the messages, which any middleware may rewrite."""

    def __init__(self, settings: Settings) -> None:
        self.meter = ModelMeter()  # a callback handler, which the graph is given
        self._settings = settings
        self._clock = Clock(settings.timeout)
        self._steps = 0

    @property
    def usage(self) -> Usage:
        """The tokens and cost of every model call so far."""
        return self.meter.usage

    @property
    def counters(self) -> Counters:
        """What has been used, in the form that is stored."""
        return {"steps": self._steps, "seconds": self._clock.seconds, "usage": asdict(self.usage)}

    @property
    def has_steps_left(self) -> bool:
        """Whether the model may be asked again."""
        return self._steps < self._settings.max_steps

    @property
    def seconds_left(self) -> float | None:
        """The time that remains, or None if there is no limit."""
        return self._clock.seconds_left

    def add(self, counters: Counters) -> None:
        """Count what the task used before it was paused, killed or retried."""
        self._steps += counters["steps"]
        self._clock.add(counters["seconds"])
        self.meter.add(Usage(**counters["usage"]))

    def check_steps(self) -> None:
        """Raise Stopped if the model may be asked no more."""
        if not self.has_steps_left:
            why = f"Stopped after {self._settings.max_steps} model calls with no answer. Raise max_steps (--max-steps)."
            raise Stopped(why, "max_steps", "limit")
        self.check_tokens()

    def check_tokens(self) -> None:
        """Raise Stopped once the tokens are spent. A call's cost is known only afterwards, so the last may pass it."""
        most, usage = self._settings.max_total_tokens, self.usage
        if most is not None and usage.total_tokens >= most:
            used = f"about {usage.total_tokens:,}" if usage.estimated_tokens else f"{usage.total_tokens:,}"
            why = f"Stopped after {used} tokens, at the limit of {most:,}. Raise max_total_tokens (--max-total-tokens)."
            raise Stopped(why, "max_total_tokens", "limit")

    @contextlib.contextmanager
    def step(self) -> Iterator[None]:
        """Count the model call inside as one step, unless steps were counted within it. Raises Stopped at a limit."""
        self.check_steps()
        before = self._steps
        yield
        if self._steps == before:
            self._steps += 1

    @contextlib.contextmanager
    def uncounted_steps(self) -> Iterator[None]:
        """Let the model be asked for something that is not one of the task's steps, such as a summary."""
        before = self._steps
        try:
            yield
        finally:
            self._steps = before

    def give_step_back(self) -> None:
        """Stop counting the step of an answer that was thrown away."""
        self._steps = max(0, self._steps - 1)

    @contextlib.contextmanager
    def branch(self, *, is_step: bool) -> Iterator[Self]:
        """Yield the budget of one among several questions asked at once. It shares the clock and the meter."""
        own = copy.copy(self)
        if not is_step:
            own._steps = 0  # noqa: SLF001 (a copy of this one)
            yield own
            return
        self._steps += 1  # counted now, so that the questions cannot all take the last step
        counted = self._steps
        try:
            yield own
        finally:
            self._steps += own.counters["steps"] - counted

    async def keep_pace(self) -> None:
        """Wait, off the clock, until the rate limiter allows another model call."""
        if self._settings.rate_limiter:
            with self.off_the_clock():
                await self._settings.rate_limiter.aacquire()

    @contextlib.asynccontextmanager
    async def in_time(self) -> AsyncIterator[None]:
        """Cancel the work inside at the time limit, and raise OutOfTime."""
        try:
            async with self._clock.limited():
                yield
        except TimeIsUp:
            why = f"Stopped at the time limit of {self._settings.timeout:g} s. Raise timeout (--timeout)."
            raise OutOfTime(why, "timeout", "limit") from None

    def off_the_clock(self) -> contextlib.AbstractContextManager[None]:
        """Stop the clock while the run waits for a person, a download or a rate limit. Use it on the run's loop."""
        return self._clock.paused()

    def stop(self) -> None:
        """Stop the clock for good."""
        self._clock.stop()


def counters_read_off(turn: Sequence[BaseMessage]) -> Counters:
    """Work out the counters of a turn that has none stored: one of an earlier format, or a parent graph's messages."""
    replies = [message for message in without_programs(turn) if isinstance(message, AIMessage)]
    # A template's program comes before any reply of the model's.
    asked = next(filter(None, (note(message).spent for message in reversed(turn))), None)
    usage = sum(map(usage_of, replies), Usage(**asked["usage"]) if asked else Usage())
    seconds = 0.0
    for position, message in enumerate(turn):
        if isinstance(message, AIMessage):
            calls = [note(result).seconds for result in results_after(turn, position).values()]
            seconds += note(message).seconds + max(calls, default=0)
    return {"steps": len(replies) + (asked["steps"] if asked else 0), "seconds": seconds, "usage": asdict(usage)}
