"""The clock and the token meter with which a Budget counts."""

import asyncio
import contextlib
import json
import threading
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import replace
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult

from tooldeck.agent.result import Usage
from tooldeck.models import prices
from tooldeck.text import count_tokens
from tooldeck.threads.messages import note, tokens_in


class TimeIsUp(Exception):
    """The clock has reached its limit, as against a TimeoutError of some tool or model."""


class Clock:
    """A run's time at work. It stands still while the run waits for a person, a download or a rate limit."""

    def __init__(self, limit: float | None) -> None:
        self._limit = limit
        self._counted = 0.0
        self._running_since: float | None = time.monotonic()
        self._pauses = 0
        self._alarms: set[asyncio.Timeout] = set()

    @property
    def seconds(self) -> float:
        """The time at work so far."""
        return self._counted + (0 if self._running_since is None else time.monotonic() - self._running_since)

    @property
    def seconds_left(self) -> float | None:
        """The time that is left, or None if there is no limit."""
        return None if self._limit is None else self._limit - self.seconds

    def add(self, seconds: float) -> None:
        """Count time that the run spent before it was paused or retried."""
        self._counted += seconds

    def stop(self) -> None:
        """Count no more."""
        self._counted, self._running_since = self.seconds, None

    @contextlib.asynccontextmanager
    async def limited(self) -> AsyncIterator[None]:
        """Cancel what is inside at the limit, and raise TimeIsUp."""
        left = self.seconds_left
        if left is not None and left <= 0:
            raise TimeIsUp
        alarm = asyncio.timeout(None if self._pauses else left)
        try:
            async with alarm:
                self._alarms.add(alarm)
                yield
        except TimeoutError:
            if alarm.expired():
                raise TimeIsUp from None
            raise
        finally:
            self._alarms.discard(alarm)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the clock while inside. Use it on the run's loop."""
        self._pauses += 1
        self.stop()
        self._set_alarms(None)
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                self._running_since = time.monotonic()
                self._set_alarms(self.seconds_left)

    def _set_alarms(self, delay: float | None) -> None:
        for alarm in self._alarms:
            if not alarm.expired():
                alarm.reschedule(None if delay is None else asyncio.get_running_loop().time() + delay)


class ModelMeter(BaseCallbackHandler):
    """Hears of every model call made under a run, those of middleware, tools and servers included."""

    run_inline = True
    ignore_chain = ignore_agent = ignore_retriever = ignore_custom_event = True

    def __init__(self) -> None:
        self.usage = Usage()
        self._adding = threading.Lock()  # it hears from any thread
        self._requests: dict[UUID, tuple[Sequence[BaseMessage], object]] = {}  # the messages and tools of open calls

    def add(self, usage: Usage) -> None:
        """Count what the run used before it was paused or retried."""
        with self._adding:
            self.usage += usage

    def on_chat_model_start(
        self,
        serialized: object,
        messages: list[list[BaseMessage]],
        *,
        run_id: UUID,
        metadata: Mapping[str, object] | None = None,
        invocation_params: Mapping[str, object] | None = None,
        **details: object,
    ) -> None:
        self._requests[run_id] = (messages[0], (invocation_params or {}).get("tools"))
        model = (metadata or {}).get("ls_model_name")
        if model:
            prices.prepare(str(model))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **details: object) -> None:
        self._requests.pop(run_id, None)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **details: object) -> None:
        messages, tools = self._requests.pop(run_id, ((), None))
        first = next((generation for choices in response.generations for generation in choices), None)
        replies = [first.message] if isinstance(first, ChatGeneration) else []
        usage = usage_of(replies[0]) if replies else Usage(model_calls=1)
        if not usage.total_tokens:  # a budget must hold all the same
            of_tools = count_tokens(json.dumps(tools, ensure_ascii=False, default=str)) if tools else 0
            usage = replace(usage, estimated_tokens=of_tools + sum(map(tokens_in, [*messages, *replies])))
        self.add(usage)


def usage_of(reply: BaseMessage) -> Usage:
    """Return the usage of the call that gave this reply."""
    counts = getattr(reply, "usage_metadata", None) or {}
    read, written = counts.get("input_token_details") or {}, counts.get("output_token_details") or {}
    tokens = prices.Tokens(
        input=counts.get("input_tokens", 0),
        output=counts.get("output_tokens", 0),
        cache_read=_total(read, "cache_read"),
        cache_write=_total(read, "cache_creation") or _total(read, "_input_tokens"),  # Anthropic's are by lifetime
    )
    made = reply.response_metadata
    provider = made.get("provider") or made.get("model_provider") or ""
    models = (str(made[key]) for key in ("model_name", "model", "deployed_model") if made.get(key))
    costs = (prices.cost_of(tokens, model, str(provider), made.get("host", "")) for model in models)
    return Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        model_calls=1,
        cached_tokens=tokens.cache_read,
        reasoning_tokens=_total(written, "reasoning"),
        cost=next((cost for cost in costs if cost is not None), None),
        estimated_tokens=note(reply).estimated_tokens,
    )


def _total(details: Mapping[str, int | None], kind: str) -> int:
    """OpenAI's service tiers put their names in front of the kind."""
    return sum(count or 0 for name, count in details.items() if name.endswith(kind))
