"""One template over many rows: what `Agent.batch` and the batch commands share."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from tooldeck import loop
from tooldeck.agent.options import RunOptions, token_limit
from tooldeck.agent.result import Result
from tooldeck.errors import ConfigError, describe, root_cause
from tooldeck.prompts.columns import files_in, values_for
from tooldeck.prompts.template import Template

if TYPE_CHECKING:
    from tooldeck.agent.agent import Agent

T = TypeVar("T")

CONCURRENCY = 8


async def run_all(
    agent: "Agent",
    wanted: str | os.PathLike[str],
    rows: Iterable[Mapping[str, object]],
    concurrency: int,
    file_column: str | Sequence[str] | None,
    max_tokens: int | None,
    options: RunOptions,
) -> list[Result]:
    """Every row is checked before the first is run."""
    if not (isinstance(concurrency, int) and concurrency > 0):
        raise ConfigError("concurrency must be a whole number above 0.")
    token_limit("max_batch_tokens", max_tokens)
    columns = [file_column] if isinstance(file_column, str) else file_column or ()
    template = await agent.templates_for(options).for_rows(wanted, has_files=bool(columns))
    values, files = [], []
    for number, row in enumerate(rows, 1):
        values.append(values_for(template, row, f"Row {number}", has_files=bool(columns)))
        files.append(files_in(row, columns, f"Row {number}") or None)
    await loop.in_thread(agent.settings.with_options, options, agent.templates, template)
    await check_ready(agent, template, options)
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
            row: RunOptions = {"template": template, "variables": values[index], "files": files[index]}
            results[index] = await agent.arun(**options | row)
        except ConfigError as error:
            results[index] = Result(status="error", error=describe(error), error_code="bad_setup")
        tokens += results[index].usage.total_tokens

    await for_each(range(len(values)), run, min(concurrency, len(values)))
    return [results[index] for index in range(len(values))]


async def check_ready(agent: "Agent", template: Template, options: RunOptions) -> None:
    """Raise ConfigError once for what would fail every row."""
    settings = agent.settings.reaching(options, template)
    any_row: RunOptions = {**options, "variables": dict.fromkeys(template.names, "")}
    await agent.get_ready(replace(settings, program=settings.program_for(None, any_row, template)))
    await agent.templates_for(options, template).check_servers(template)


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[None]], concurrency: int) -> None:
    """An item is taken only when there is room to work on it."""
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
