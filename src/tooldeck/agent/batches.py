"""One template over many rows: what `Agent.batch` and the batch commands share."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from tooldeck import loop
from tooldeck.agent.options import RunOptions
from tooldeck.agent.resources import Resources
from tooldeck.agent.result import Result
from tooldeck.errors import ConfigError, describe, root_cause
from tooldeck.prompts.columns import files_in, values_for
from tooldeck.prompts.template import Template

T = TypeVar("T")

CONCURRENCY = 8


async def check_rows(
    resources: Resources,
    wanted: str | os.PathLike[str],
    rows: Iterable[Mapping[str, object]],
    file_column: str | Sequence[str] | None,
    options: RunOptions,
) -> tuple[Template, list[RunOptions]]:
    """Return the template and each row's options. Raises ConfigError for the first row that cannot be run."""
    columns = [file_column] if isinstance(file_column, str) else file_column or ()
    template = await resources.templates_for(options).for_rows(wanted, has_files=bool(columns))
    checked: list[RunOptions] = []
    for number, row in enumerate(rows, 1):
        values = values_for(template, row, f"Row {number}", has_files=bool(columns))
        files = files_in(row, columns, f"Row {number}") or None
        checked.append({**options, "template": template, "variables": values, "files": files})
    await loop.in_thread(resources.settings_for, options, template)
    return template, checked


async def run_rows(
    run_row: Callable[[RunOptions], Awaitable[Result]],
    rows: Sequence[RunOptions],
    concurrency: int,
    max_tokens: int | None,
) -> list[Result]:
    """Run the rows, and return their Results in the same order."""
    results: dict[int, Result] = {}
    tokens = 0

    async def run(index: int) -> None:
        nonlocal tokens
        if max_tokens is not None and tokens >= max_tokens:
            why = (
                f"Not run: the batch had used its {max_tokens:,} tokens. Run this row again, or raise max_batch_tokens."
            )
            results[index] = Result(status="limit", error=why, error_code="max_batch_tokens")
            return
        try:
            results[index] = await run_row(rows[index])
        except ConfigError as error:
            results[index] = Result(status="error", error=describe(error), error_code="bad_setup")
        tokens += results[index].usage.total_tokens

    await for_each(range(len(rows)), run, min(concurrency, len(rows)))
    return [results[index] for index in range(len(rows))]


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[None]], concurrency: int) -> None:
    """Work on each item, taking the next only when there is room for it."""
    source = iter(items)

    async def lane() -> None:
        for item in source:
            await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(concurrency):
                group.create_task(lane())
    except ExceptionGroup as errors:
        raise root_cause(errors) from None
