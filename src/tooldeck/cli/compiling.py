"""`tooldeck compile`: a template's program, from recorded runs."""

import contextlib
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from tooldeck.cli import options
from tooldeck.cli.options import AgentFlags, OnBehalf, with_agent_flags
from tooldeck.cli.terminal.display import tell
from tooldeck.errors import ConfigError
from tooldeck.extras import require_extra
from tooldeck.text import counted

TemplateArgument = Annotated[str, typer.Argument(help="A template's name, or its .md file.")]
RunsArgument = Annotated[
    list[Path] | None, typer.Argument(help="What `tooldeck batch -o` wrote for it. Default: its recorded runs.")
]
Reads = Annotated[
    list[str] | None, typer.Option("--reads", help="Tools that only read, though not marked so: a glob, as for --only.")
]
Without = Annotated[list[str] | None, typer.Option("--without", help="A run to leave out, as the report names it.")]
AllUsers = Annotated[bool, typer.Option("--all-users", help="Learn from every user's recorded runs.")]
Save = Annotated[bool, typer.Option("--yes", "-y", help="Save a program that passes, without asking.")]
Replace = Annotated[bool, typer.Option("--replace", help="Replace a program that was written or edited by hand.")]


@with_agent_flags(without=["skills", "max_steps", "only", "read_only", "code", "program", "audit", "no_record", "yes"])
def compile_template(
    *,
    template: TemplateArgument,
    runs: RunsArgument = None,
    reads: Reads = None,
    without: Without = None,
    all_users: AllUsers = False,
    save: Save = False,
    may_replace: Replace = False,
    schema: options.Schema = None,
    user: options.User = None,
    credential: options.Credentials = None,
    config: options.Config = None,
    project: options.Project = None,
    flags: AgentFlags,
    verbose: options.Verbose = False,
) -> None:
    """Write a template's program from recorded runs, so that its rows need no model.

    No tool is called. The program goes to stdout, and is saved beside the template if you agree. Give --user as
    the runs had it, and for a batch's output --schema and --prompt too. Exits with 1 if no program passed, and with 3
    if one passed and was not saved.
    """
    require_extra("code", "Compiling")
    from tooldeck import Toolbox, loop
    from tooldeck.cli import program_counts, recorded_runs
    from tooldeck.compiler import compiler, report, saving
    from tooldeck.compiler.drafting import Drafting, ModelFailed
    from tooldeck.compiler.stored_runs import StoredRecordings, fixed_in_runs, runs_of
    from tooldeck.programs.program import Header
    from tooldeck.prompts.library import Library
    from tooldeck.threads.store import Store
    from tooldeck.toolbox.scope import Scope

    if runs and all_users:
        raise ConfigError("--all-users is for recorded runs. A batch has one user, whom --user names.")
    caller = OnBehalf(user, credential).caller()
    with contextlib.ExitStack() as opened:
        toolbox = opened.enter_context(contextlib.closing(Toolbox(config)))
        library = Library(toolbox.view())
        store = opened.enter_context(contextlib.closing(Store(project or library.project).of(user)))
        path = library.program_path(template)
        if not may_replace and saving.is_someones_work(path):
            raise ConfigError(f"{path} was written or edited by hand. Move it away, or add --replace.")
        written = replace(loop.run(library.find(path.with_suffix(".md"))), program="")
        found = replace(written, output=options.read_schema(schema)) if schema else written
        stored = [] if runs else runs_of(found, store, of_all_users=all_users)
        if not runs and (elsewhere := recorded_runs.about_other_projects(store, found)):
            raise ConfigError(elsewhere)
        caller = caller if runs else replace(caller, arguments=fixed_in_runs(stored))
        inventory = loop.run(toolbox.view(Scope().narrowed(found.only, found.read_only), caller).inventory())
        system_prompt = library.system_prompt(flags.prompt)
        for warning in inventory.warnings:
            tell(f"warning: {warning}")
        given_prompt = flags.prompt and system_prompt
        if runs:
            recordings = compiler.read_recordings(found, given_prompt, user, inventory, runs)
        else:
            recordings = StoredRecordings.of(stored, found, inventory, given_prompt)
            system_prompt = recordings.prompt or system_prompt
    recordings.leave_out(without or [])
    for line in recordings.about_left_out():
        tell(line)

    authors_flags = replace(flags, prompt=system_prompt, skills=[], no_record=True)
    with contextlib.closing(authors_flags.make_agent({"mcpServers": {}})) as agent:
        rules = "" if system_prompt == library.default_system_prompt() else system_prompt
        brief = loop.run(compiler.brief_for(recordings, inventory, agent, rules, options.names_in(reads or [])))
        drafting = Drafting(agent, recordings, brief)
        try:
            draft = loop.run(drafting.best(tell))
        except ModelFailed as error:
            tell(f"error: {error}")
            raise typer.Exit(options.EXIT_CODES["error"]) from None

    # A run's own output_type, unlike a batch's --schema, leaves the template as it is written.
    header = draft.header if runs else replace(draft.header, template=Header.of(written, []).template)
    text = saving.as_file(header, draft.source)
    if draft.source:
        # Stdout may be redirected to the program's own file.
        print(text, end="", flush=True, file=sys.stdout if draft.is_accepted else sys.stderr)
        tell(f"\n{report.about_checks(draft, brief, recordings)}")
    tell(f"Model calls: {drafting.usage.model_calls:,}. Tokens: {drafting.usage.total_tokens:,}. No tool was called.")
    if not draft.is_accepted:
        tell(f"Nothing was saved. {report.why_refused(draft, brief, compiler.unmarked_in(brief))}")
        raise typer.Exit(options.EXIT_CODES["error"])
    learnt_from = {run.name for run in recordings.runs}
    if users := {run.owner for run in stored if run.summary.id in learnt_from} - {None}:
        tell(
            f"warning: This program was learnt from the runs of {counted(len(users), 'user')}, and it will serve every "
            "user. Check that its code and its messages quote nothing of theirs."
        )
    if not (save or _is_agreed(path)):
        raise typer.Exit(options.EXIT_CODES["paused"])
    saving.save(path, text)
    program_counts.put_back(store.project, path.stem, text)
    tell(f"Saved {path}. The template's runs use it from now on, unless they are given --no-program.")


def _is_agreed(path: Path) -> bool:
    from tooldeck.cli.terminal import keyboard, questions

    if not keyboard.is_there():
        tell(
            f"Not saved, since there is no terminal to ask at. To use this very program, put it in {path}. "
            "With --yes, one that passes is saved unread."
        )
        return False
    is_agreed = questions.confirm(f"{'Replace' if path.exists() else 'Save it as'} {path}?")
    if not is_agreed:
        tell("Not saved.")
    return is_agreed
