"""`tooldeck batch` and `worker`: a template for every row of a file."""

import contextlib
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tooldeck.cli import options
from tooldeck.cli.options import AgentFlags, OnBehalf, with_agent_flags
from tooldeck.cli.rows import (
    Encoding,
    HiddenRows,
    Jobs,
    Limit,
    OddRows,
    Out,
    Rpm,
    Sheet,
    carry_out,
    check_changes,
    fill_plan,
)
from tooldeck.cli.terminal.display import plain, quoted, tell
from tooldeck.errors import ConfigError
from tooldeck.extras import require_extra

if TYPE_CHECKING:
    from tooldeck.batch.plan import Plan

_A_LONG_BATCH = 50  # rows
TemplateArgument = Annotated[str, typer.Argument(help="A template's name, a file, or text with {column} in it.")]
RowsArgument = Annotated[Path, typer.Argument(help="CSV, TSV, xlsx, JSON or JSON Lines.")]
IdColumn = Annotated[str | None, typer.Option("--id-column", help="The column that names a row. Default: its number.")]
FileColumns = Annotated[
    list[str] | None, typer.Option("--file-column", help="A column of paths: images or documents for each row's task.")
]
MaxErrors = Annotated[int | None, typer.Option("--max-errors", min=1, help="Start no row after so many have failed.")]
MaxBatchTokens = Annotated[
    int | None, typer.Option("--max-batch-tokens", min=1, max=10**18, help="Start no row once so many are used.")
]
Redo = Annotated[
    list[str] | None,
    typer.Option("--redo", metavar="MARK", help="Run again the rows with failed_calls, no_calls, server_down, or all."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only print the prompts, and estimate the cost.")]
RedoChanged = Annotated[
    bool, typer.Option("--redo-changed", help="Run again the changed rows. Those that wrote are held back.")
]
ToQueue = Annotated[bool, typer.Option("--queue", help="Hand the rows to `tooldeck worker` processes.")]


@with_agent_flags(without=["no_stream"])
def batch(
    *,
    template: TemplateArgument,
    rows: RowsArgument,
    out: Out = None,
    jobs: Jobs = None,
    limit: Limit = None,
    id_column: IdColumn = None,
    file_column: FileColumns = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    hidden_rows: HiddenRows = None,
    odd_rows: OddRows = None,
    max_errors: MaxErrors = None,
    max_batch_tokens: MaxBatchTokens = None,
    rpm: Rpm = None,
    dry_run: DryRun = False,
    redo: Redo = None,
    redo_changed: RedoChanged = False,
    queue: ToQueue = False,
    schema: options.Schema = None,
    user: options.User = None,
    credential: options.Credentials = None,
    config: options.Config = None,
    flags: AgentFlags,
    verbose: options.Verbose = False,
) -> None:
    """Run a template for every row of a file.

    Run it again to do the rows that are unfinished or failed. Exits with 1 if a row failed or was held back, otherwise
    with 4 if --max-batch-tokens stopped it, and otherwise with 3 if a row waits for approval.
    """
    from tooldeck import Toolbox, loop
    from tooldeck.agent.batches import CONCURRENCY
    from tooldeck.agent.output import OutputSpec
    from tooldeck.batch.batch import Batch
    from tooldeck.batch.changes import Changes
    from tooldeck.batch.estimate import estimate
    from tooldeck.batch.marks import chosen_marks
    from tooldeck.batch.output import Output
    from tooldeck.batch.plan import Plan
    from tooldeck.prompts.library import Library
    from tooldeck.tables import Choices, read_rows

    if not (out or dry_run):
        raise ConfigError("Say where the results go, as in: -o results.jsonl")
    marks = chosen_marks(redo or ())
    url = _set_up_queue("--queue") if queue and not dry_run else None
    if url:
        _leave_to_workers(flags, credential, jobs)
    behalf = OnBehalf(user, credential)
    caller = behalf.caller()
    with contextlib.ExitStack() as stack:
        toolbox = stack.enter_context(contextlib.closing(Toolbox(config)))
        library = Library(toolbox.view(flags.scope(), caller))
        found = loop.run(library.for_rows(template, has_files=bool(file_column)))
        found = replace(found, output=options.read_schema(schema)) if schema else found
        if found.output is not None:
            OutputSpec(found.output)
        system_prompt = flags.prompt and library.system_prompt(flags.prompt)
        plan = Plan(found, id_column=id_column, limit=limit, settings=system_prompt, user=user)
        columns = [*found.names, *filter(None, [id_column]), *(file_column or ())]
        table = read_rows(rows, columns, encoding, Choices(sheet, hidden_rows, odd_rows))
        fill_plan(stack, plan, table, rows, library, file_column or ())
        if dry_run or not out:
            _print_tasks(plan)
            view = toolbox.view(flags.scope().narrowed(found.only, found.read_only), caller)
            if found.program and flags.program is not False:
                tell(f"The rows go to {found.name}.py, which uses no model unless it asks or hands over. Without it:")
            tell(estimate(plan, view, library.system_prompt(flags.prompt), flags.model))
            return
        output = stack.enter_context(Output(out, plan).claimed())
        changes = Changes(plan, output, redo_changed=redo_changed)
        check_changes(changes, output, url)
        changes.hold_back_written_rows()
        work = Batch(plan, output, max_errors=max_errors, rpm=rpm, max_tokens=max_batch_tokens)
        if marks:
            work.reopen(marks)
        could_be_compiled = not (found.program or found.source or file_column or flags.program is False)
        if could_be_compiled and work.tally.total - work.tally.ok >= _A_LONG_BATCH:
            needed = {"--schema": schema, "--prompt": flags.prompt, "--config": config}
            tell(_about_compiling(template if found.name else None, out, needed, behalf))
        if url:
            carry_out(work, work.on_workers(url))
        else:
            agent = stack.enter_context(contextlib.closing(flags.make_agent(toolbox, has_program=bool(found.program))))
            carry_out(work, work.here(agent, jobs or CONCURRENCY, caller.credentials))
        tell(work.summary(out, quoted(behalf.flags)))
    if work.has_failures:
        raise typer.Exit(options.EXIT_CODES["error"])
    if work.ran_out_of_tokens:
        raise typer.Exit(options.EXIT_CODES["limit"])
    if work.tally.paused:
        raise typer.Exit(options.EXIT_CODES["paused"])


@with_agent_flags(without=["no_stream"])
def worker(
    *,
    jobs: Jobs = None,
    user: Annotated[str | None, typer.Option(help="The user whose rows alone get the credentials.")] = None,
    credential: options.Credentials = None,
    config: options.Config = None,
    flags: AgentFlags,
    verbose: options.Verbose = False,
) -> None:
    """Do the rows that `batch --queue` hands over, until stopped."""
    url = _set_up_queue("A worker")
    from tooldeck.agent.batches import CONCURRENCY
    from tooldeck.batch.worker import work
    from tooldeck.cli.stopping import run_until_stopped

    caller = OnBehalf(user, credential).caller()
    with contextlib.closing(flags.make_agent(config)) as agent:
        ready = f"The worker is ready: {agent.settings.model.name}, {jobs or CONCURRENCY} at once."
        stopping = "Stopping once the rows in hand are done. Press Ctrl-C again to stop now."
        run_until_stopped(work(agent, url, jobs or CONCURRENCY, caller, lambda: tell(ready)), stopping)


def _leave_to_workers(flags: AgentFlags, credential: list[str] | None, jobs: int | None) -> None:
    """Refuse the flags that workers decide. A credential is one, since the queue would have to store it."""
    theirs = [*flags.given(), "credential"] if credential else list(flags.given())
    if theirs:
        given = options.as_typed(theirs)
        raise ConfigError(f"With --queue, the workers decide {given}. Give that to `tooldeck worker`.")
    if jobs:
        tell("warning: -j has no effect with --queue. Give it to `tooldeck worker`.")


def _print_tasks(plan: "Plan") -> None:
    for entry in plan.chosen():
        print(plain(f"--- {entry.id} ---\n{entry.task}"))
        for path in entry.files:
            print(plain(f"[File: {path}]"))


def _about_compiling(template: str | None, out: Path, needed: Mapping[str, object], behalf: OnBehalf) -> str:
    words = [template or "FILE.md", str(out), *behalf.flags]
    for flag, value in needed.items():
        if value:
            words += [flag, str(value)]
    return (
        "A program could do such rows with no model. Once about 8 are done, you can stop this, "
        f"have one written from them, and go on: tooldeck compile {quoted(words)}"
        + ("" if template else ", where FILE.md has the template's text")
    )


def _set_up_queue(who: str) -> str:
    """The database's URL. From now on, the queue's libraries report their errors as we do."""
    from tooldeck.threads.databases import database_url

    url = database_url()
    if not url:
        raise ConfigError(f"{who} needs Postgres. Set TOOLDECK_DATABASE_URL=postgresql://user:password@host/database.")
    require_extra("postgres", who)
    from tooldeck.batch.queue import LIBRARY_LOGGERS, OneLineErrors

    for name in LIBRARY_LOGGERS:
        logging.getLogger(name).addHandler(OneLineErrors(logging.ERROR))
    return url
