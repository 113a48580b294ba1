"""Has GraphRAG's clients retry as the agent does."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from graphrag_llm.retry import Retry, register_retry

from tooldeck.jsontypes import JsonObject
from tooldeck.models import failures

Reply = TypeVar("Reply")

RETRY_TYPE = "tooldeck"


class _Retry(Retry):
    """Goes by a failure's cause. GraphRAG's own goes by its class, and so waits minutes on an empty account."""

    def __init__(self, max_retries: int | None = None, **unused: object) -> None:
        self._most_attempts = None if max_retries is None else max_retries + 1

    def retry(self, *, func: Callable[..., Reply], input_args: JsonObject) -> Reply:
        attempts = itertools.count(1)
        while True:
            try:
                return func(**input_args)
            except Exception as error:
                time.sleep(self._wait_after(error, next(attempts)))

    async def retry_async(self, *, func: Callable[..., Awaitable[Reply]], input_args: JsonObject) -> Reply:
        attempts = itertools.count(1)
        while True:
            try:
                return await func(**input_args)
            except Exception as error:
                await asyncio.sleep(self._wait_after(error, next(attempts)))

    def _wait_after(self, error: Exception, attempt: int) -> float:
        """Return the seconds to wait, or raise the error if it is final."""
        failure = failures.of_error(error)
        wait = failure.wait(attempt, self._most_attempts) if failure else None
        if wait is None:
            raise error
        return wait


register_retry(RETRY_TYPE, _Retry)
