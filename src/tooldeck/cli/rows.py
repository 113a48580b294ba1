"""The options and steps that `tooldeck batch` and `tooldeck eval` share."""

import contextlib
from collections.abc import Coroutine, Generator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tooldeck.cli.terminal.display import tell
from tooldeck.errors import ConfigError

if TYPE_CHECKING:
    from tooldeck.batch.batch import Batch
    from tooldeck.batch.changes import Changes
    from tooldeck.batch.output import Output
    from tooldeck.batch.plan import Plan
    from tooldeck.prompts.library import Library
    from tooldeck.tables import Row

Out = Annotated[Path | None, typer.Option("--output", "-o", help="Where the results go: .jsonl, .csv, .tsv or .xlsx.")]
Jobs = Annotated[int | None, typer.Option("--jobs", "-j", min=1, max=1000, help="Tasks at once. Default: 8.")]
Limit = Annotated[int | None, typer.Option("--limit", min=0, help="Only the first so many rows.")]
Encoding = Annotated[str | None, typer.Option("--encoding", help="The file's, such as gbk or big5. Default: detected.")]
Sheet = Annotated[str | None, typer.Option("--sheet", help="The workbook's sheet. Default: the one with the columns.")]
HiddenRows = Annotated[
    Literal["skip", "run"] | None, typer.Option("--hidden-rows", help="What to do with hidden or struck-through rows.")
]
OddRows = Annotated[
    Literal["skip", "run"] | None,
    typer.Option("--odd-rows", help="What to do with totals, units, notes, short lines and errors such as #N/A."),
]
Rpm = Annotated[int | None, typer.Option("--rpm", min=1, help="The most model requests in a minute.")]


def check_changes(changes: "Changes", output: "Output", url: str | None) -> None:
    """Refuse to go on with changed rows unless that was asked for, and take any such back from the workers."""
    from tooldeck.cli.stopping import run_until_stopped

    changes.require_consent()
    if not output.state.queued:
        return
    if not url:
        raise ConfigError(
            f"Workers may have rows of {output.path}. Add --queue to collect them, "
            "or --queue --limit 0 to take back those not yet done."
        )
    signal = run_until_stopped(changes.take_back_from_workers(url))
    if signal:
        raise typer.Exit(128 + signal)


def fill_plan(
    stack: contextlib.ExitStack,
    plan: "Plan",
    rows: "Generator[Row, None, None]",
    source: Path,
    library: "Library",
    file_columns: Sequence[str] = (),
) -> None:
    """Add the rows to the plan, which closes with the stack."""
    stack.callback(plan.close)
    with contextlib.closing(rows):
        plan.add(rows, source, library, file_columns)


def carry_out(work: "Batch", doing: Coroutine[object, object, None], *, can_go_on: bool = True) -> None:
    """Do the work. At a signal, say how far it got, and exit."""
    from tooldeck.cli.stopping import run_until_stopped

    if work.tally.ok:
        tell(f"{work.tally.ok:,} of {work.tally.total:,} are done already, in {work.output.journal.path}.")
    signal = run_until_stopped(doing)
    if signal:
        sentences = [f"Stopped at {work.tally}."]
        if work.output.state.queued:
            sentences.append("The workers go on.")
        if can_go_on:
            sentences.append("Run the same command to go on.")
        tell(" ".join(sentences))
        raise typer.Exit(128 + signal)
