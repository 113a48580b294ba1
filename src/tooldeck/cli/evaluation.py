"""`tooldeck eval`: scores a model and a prompt on cases."""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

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
from tooldeck.cli.terminal.display import plain, print_json
from tooldeck.errors import ConfigError

if TYPE_CHECKING:
    pass

# An evaluation's records are known by a digest that has these even when they are not given.
_ALWAYS_UNDER_TEST = ("max_steps", "timeout", "temperature", "top_p", "max_tokens")
CasesArgument = Annotated[Path | None, typer.Argument(help="A file of cases. Default: the bundled ones.")]
RedoChangedCases = Annotated[bool, typer.Option("--redo-changed", help="Run again the changed cases.")]
RepeatWrites = Annotated[
    bool, typer.Option("--repeat-writes", help="With --redo-changed, also run again the changed cases that wrote.")
]
Compare = Annotated[
    tuple[Path, Path] | None,
    typer.Option("--compare", metavar="BEFORE AFTER", help="Run nothing, and compare two files that -o wrote."),
]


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
        fill_plan(stack, plan, table, source, Library(view))
        plan.check_tools(view, agent.toolbox.view(caller=caller))
        output = stack.enter_context(Output(out or scratch / "eval.jsonl", plan).claimed())
        changes = Changes(plan, output, redo_changed=redo_changed)
        check_changes(changes, output, None)
        if not repeat_writes:
            plan.refuse_repeated_writes(changes)
        work = Evaluation(plan, output, max_errors=None, rpm=rpm)
        if not out:
            stack.callback(lambda: work.sweep(agent.store, everything=True))
        carry_out(work, work.here(agent, jobs or CONCURRENCY, caller.credentials), can_go_on=bool(out))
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
