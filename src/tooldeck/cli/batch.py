"""`tooldeck batch`, `worker` and `eval`: many tasks."""

import contextlib
import logging
import os
import tempfile
from collections.abc import Coroutine, Generator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NoReturn

import typer

from tooldeck.cli import options
from tooldeck.cli.options import AgentFlags, OnBehalf, with_agent_flags
from tooldeck.cli.terminal.display import plain, print_json, quoted, tell
from tooldeck.errors import ConfigError
from tooldeck.extras import require_extra

if TYPE_CHECKING:
    from tooldeck.batch.batch import Batch
    from tooldeck.batch.changes import Changes
    from tooldeck.batch.output import Output
    from tooldeck.batch.plan import Plan
    from tooldeck.prompts.library import Library
    from tooldeck.tables import Row

# An evaluation's records are known by a digest that has these even when they are not given.
_ALWAYS_UNDER_TEST = ("max_steps", "timeout", "temperature", "top_p", "max_tokens")
_A_LONG_BATCH = 50  # rows

TemplateArgument = Annotated[str, typer.Argument(help="A template's name, a file, or text with {column} in it.")]
RowsArgument = Annotated[Path, typer.Argument(help="CSV, TSV, xlsx, JSON or JSON Lines.")]
CasesArgument = Annotated[Path | None, typer.Argument(help="A file of cases. Default: the bundled ones.")]
Out = Annotated[Path | None, typer.Option("--output", "-o", help="Where the results go: .jsonl, .csv, .tsv or .xlsx.")]
Jobs = Annotated[int | None, typer.Option("--jobs", "-j", min=1, max=1000, help="Tasks at once. Default: 8.")]
Limit = Annotated[int | None, typer.Option("--limit", min=0, help="Only the first so many rows.")]
IdColumn = Annotated[str | None, typer.Option("--id-column", help="The column that names a row. Default: its number.")]
FileColumns = Annotated[
    list[str] | None, typer.Option("--file-column", help="A column of paths: images or documents for each row's task.")
]
Encoding = Annotated[str | None, typer.Option("--encoding", help="The file's, such as gbk or big5. Default: detected.")]
Sheet = Annotated[str | None, typer.Option("--sheet", help="The workbook's sheet. Default: the one with the columns.")]
HiddenRows = Annotated[
    Literal["skip", "run"] | None, typer.Option("--hidden-rows", help="What to do with hidden or struck-through rows.")
]
OddRows = Annotated[
    Literal["skip", "run"] | None,
    typer.Option("--odd-rows", help="What to do with totals, units, notes, short lines and errors such as #N/A."),
]
MaxErrors = Annotated[int | None, typer.Option("--max-errors", min=1, help="Start no row after so many have failed.")]
MaxBatchTokens = Annotated[
    int | None, typer.Option("--max-batch-tokens", min=1, max=10**18, help="Start no row once so many are used.")
]
Redo = Annotated[
    list[str] | None,
    typer.Option("--redo", metavar="MARK", help="Run again the rows with failed_calls, no_calls, server_down, or all."),
]
Rpm = Annotated[int | None, typer.Option("--rpm", min=1, help="The most model requests in a minute.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only print the prompts, and estimate the cost.")]
RedoChanged = Annotated[
    bool, typer.Option("--redo-changed", help="Run again the changed rows. Those that wrote are held back.")
]
RedoChangedCases = Annotated[bool, typer.Option("--redo-changed", help="Run again the changed cases.")]
RepeatWrites = Annotated[
    bool, typer.Option("--repeat-writes", help="With --redo-changed, also run again the changed cases that wrote.")
]
Compare = Annotated[
    tuple[Path, Path] | None,
    typer.Option("--compare", metavar="BEFORE AFTER", help="Run nothing, and compare two files that -o wrote."),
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
        _fill(stack, plan, table, rows, library, file_column or ())
        if dry_run or not out:
            _print_tasks(plan)
            view = toolbox.view(flags.scope().narrowed(found.only, found.read_only), caller)
            if found.program and flags.program is not False:
                tell(f"The rows go to {found.name}.py, which uses no model unless it asks or hands over. Without it:")
            tell(estimate(plan, view, library.system_prompt(flags.prompt), flags.model))
            return
        output = stack.enter_context(Output(out, plan).claimed())
        changes = Changes(plan, output, redo_changed=redo_changed)
        _check_changes(changes, output, url)
        changes.hold_back_written_rows()
        work = Batch(plan, output, max_errors=max_errors, rpm=rpm, max_tokens=max_batch_tokens)
        if marks:
            work.reopen(marks)
        could_be_compiled = not (found.program or found.source or file_column or flags.program is False)
        if could_be_compiled and work.tally.total - work.tally.ok >= _A_LONG_BATCH:
            needed = {"--schema": schema, "--prompt": flags.prompt, "--config": config}
            tell(_about_compiling(template if found.name else None, out, needed, behalf))
        if url:
            _carry_out(work, work.on_workers(url))
        else:
            agent = stack.enter_context(contextlib.closing(flags.make_agent(toolbox, has_program=bool(found.program))))
            _carry_out(work, work.here(agent, jobs or CONCURRENCY, caller.credentials))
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


@with_agent_flags(without=["fallback_model", "no_record", "no_stream"])
def evaluate(
    *,
    cases: CasesArgument = None,
    out: Out = None,
    jobs: Jobs = None,
    limit: Limit = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    hidden_rows: HiddenRows = None,
    odd_rows: OddRows = None,
    rpm: Rpm = None,
    redo_changed: RedoChangedCases = False,
    repeat_writes: RepeatWrites = False,
    compare: Compare = None,
    user: options.User = None,
    credential: options.Credentials = None,
    config: options.Config = None,
    flags: AgentFlags,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
) -> None:
    """Score a model and prompt on tasks with expected tool calls and answers.

    A call that needs approval is denied, unless --yes is given. Exits with 1 if a case failed. With --compare, exits
    with 1 if a case passed before and fails after.
    """
    if compare:
        if cases or out:
            raise ConfigError("--compare runs no case, so it takes only its two files. Leave out the cases and -o.")
        _compare(*compare, as_json=as_json)
    from tooldeck import Agent
    from tooldeck.agent.batches import CONCURRENCY
    from tooldeck.batch import scores
    from tooldeck.batch.cases import KEYS, bundled_cases, offline_servers
    from tooldeck.batch.changes import Changes
    from tooldeck.batch.evaluation import CasePlan, Evaluation
    from tooldeck.batch.output import Output
    from tooldeck.prompts.library import Library
    from tooldeck.tables import Choices, read_rows

    if limit == 0:
        raise ConfigError("--limit 0 leaves no case to score.")
    caller = OnBehalf(user, credential).caller()
    settings = flags.arguments()
    settings["approve"] = flags.yes
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        source = cases or bundled_cases()
        servers = config if config or cases else offline_servers(scratch / "files")
        os.environ.pop("TOOLDECK_FALLBACK_MODEL", None)  # its answers would be scored as this model's
        agent = stack.enter_context(contextlib.closing(Agent(servers, **settings)))
        name = agent.settings.model.name
        under_test = dict.fromkeys(_ALWAYS_UNDER_TEST) | settings
        under_test |= {"model": name, "prompt": agent.templates.system_prompt(flags.prompt)}
        plan = CasePlan(limit=limit, settings=under_test, user=user)
        table = read_rows(source, KEYS, encoding, Choices(sheet, hidden_rows, odd_rows, has_figures=False))
        view = agent.toolbox.view(agent.settings.scope, caller)
        _fill(stack, plan, table, source, Library(view))
        plan.check_tools(view, agent.toolbox.view(caller=caller))
        output = stack.enter_context(Output(out or scratch / "eval.jsonl", plan).claimed())
        changes = Changes(plan, output, redo_changed=redo_changed)
        _check_changes(changes, output, None)
        if not repeat_writes:
            plan.refuse_repeated_writes(changes)
        work = Evaluation(plan, output, max_errors=None, rpm=rpm)
        if not out:
            stack.callback(lambda: work.sweep(agent.store, everything=True))
        _carry_out(work, work.here(agent, jobs or CONCURRENCY, caller.credentials), can_go_on=bool(out))
        report = scores.score(plan, output.journal, name)
    if as_json:
        print_json(report)
    else:
        print(plain(scores.in_words(report)))
    raise typer.Exit(0 if report["passed"] == report["total"] else 1)


def _compare(before: Path, after: Path, *, as_json: bool) -> NoReturn:
    from tooldeck.batch import comparison

    compared = comparison.compare(before, after)
    if as_json:
        print_json(compared)
    else:
        print(plain(comparison.in_words(compared)))
    raise typer.Exit(1 if compared["broken"] else 0)


def _check_changes(changes: "Changes", output: "Output", url: str | None) -> None:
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


def _fill(
    stack: contextlib.ExitStack,
    plan: "Plan",
    rows: "Generator[Row, None, None]",
    source: Path,
    library: "Library",
    file_columns: Sequence[str] = (),
) -> None:
    stack.callback(plan.close)
    with contextlib.closing(rows):
        plan.add(rows, source, library, file_columns)


def _carry_out(work: "Batch", doing: Coroutine[object, object, None], *, can_go_on: bool = True) -> None:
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
