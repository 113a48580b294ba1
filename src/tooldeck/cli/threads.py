"""`tooldeck threads`: stored conversations and recorded runs. It needs no model and starts no server."""

import contextlib
import datetime
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tooldeck.agent.result import PendingCall, Result, ToolCall
from tooldeck.cli import options, recorded_runs
from tooldeck.cli.terminal.display import explain, name_of, plain, print_json, print_rows, tell
from tooldeck.cli.terminal.escaping import exact_json
from tooldeck.errors import ConfigError
from tooldeck.files import create_private
from tooldeck.jsontypes import JsonObject
from tooldeck.text import counted

if TYPE_CHECKING:
    from tooldeck.agent.turn import Turn
    from tooldeck.threads.notes import RunDetails, Thread
    from tooldeck.threads.store import Store

_EXPORT_FORMAT = 1
_LISTED_OF_RUNS = ("id", "title", "status", "error_code", "updated", "ran_by", "model_calls", "tokens", "thread_id")
_EXPORTED_OF_RUNS = ("model", "prompt", "schema", "arguments", "date", "follows_turns", "is_abridged")

app = typer.Typer(rich_markup_mode=None)

Limit = Annotated[int, typer.Option("--limit", "-n", help="How many to list.", min=1, max=1_000_000_000)]
ThreadOrRun = Annotated[str, typer.Argument(help="The id of a thread or of a recorded run.", show_default=False)]


@app.callback(invoke_without_command=True)
def threads(
    context: typer.Context, limit: Limit = 50, user: options.User = None, as_json: options.AsJson = False
) -> None:
    """List, show, export and delete conversations and recorded runs: one user's, or those that have no owner."""
    if context.invoked_subcommand is None:
        context.obj.check("threads", context.params)
        list_threads(limit, user, as_json)
    else:  # given before the subcommand, it counts too
        context.default_map = {context.invoked_subcommand: {"user": user}}


@app.command("list")
def list_threads(limit: Limit = 50, user: options.User = None, as_json: options.AsJson = False) -> None:
    """List threads, the most recently used first."""
    with _store(user) as store:
        found = store.recent(limit + 1)
    if as_json:
        print_json([_summary(thread) for thread in found[:limit]])
    else:
        print_rows(map(row_of, found[:limit]))
    if len(found) > limit:
        tell(f"There are more than these {limit}. Raise --limit to list them.")
    elif not (found or as_json):
        nobody = "There are no threads yet. Start one with: tooldeck chat. A user's own are listed with --user."
        tell(nobody if user is None else f'User "{user}" has no threads.')


@app.command()
def runs(
    failed: Annotated[bool, typer.Option("--failed", help="Only those that failed or never ended.")] = False,
    limit: Limit = 50,
    user: options.User = None,
    as_json: options.AsJson = False,
) -> None:
    """List recorded runs, the latest first."""
    with _store(user) as store:
        found = store.recorded_runs.recent(limit + 1, failed_only=failed)
    if as_json:
        print_json([{name: getattr(run, name) for name in _LISTED_OF_RUNS} for run in found[:limit]])
    else:
        print_rows(
            [
                run.id,
                _time_of(run.updated),
                run.error_code or run.status,
                run.ran_by,
                f"{run.tokens:,} tokens",
                run.title,
            ]
            for run in found[:limit]
        )
    if len(found) > limit:
        tell(f"There are more than these {limit}. Raise --limit to list them.")
    elif not (found or as_json):
        nothing = "No failed run is recorded" if failed else "No run is recorded"
        tell(f"{nothing}. A user's own are listed with --user." if user is None else f'{nothing} for user "{user}".')


@app.command()
def show(thread: ThreadOrRun, user: options.User = None, as_json: options.AsJson = False) -> None:
    """Print a conversation or a recorded run, with its tool calls and how each turn ended."""
    from tooldeck.cli.terminal import turns

    if as_json:
        export(thread, user=user)
        return
    with _store(user) as store:
        found, rows, details = store.load_either(thread)
    if details:
        _print_recorded(found, details)
        return
    print_turns(stored_turns(found, rows), with_endings=True)
    pending = [PendingCall(**call) for call in found.pending]
    explain(Result(status="paused", pending=pending), turns.how_to_resume(thread, None, options.OnBehalf(user)), user)


@app.command()
def export(
    thread: ThreadOrRun,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A new file. Default: stdout.")] = None,
    case: Annotated[bool, typer.Option("--case", help="Write it as one line for `tooldeck eval`.")] = False,
    user: options.User = None,
) -> None:
    """Write a whole conversation or a recorded run as JSON."""
    with _store(user) as store:
        found, rows, details = store.load_either(thread)
    data = _as_case(found, rows, details) if case else _as_export(found, rows, details)
    if output is None:
        if case:
            print(exact_json(data))
        else:
            print_json(data)
        return
    try:
        create_private(output)
    except FileExistsError:
        raise ConfigError(f"{output} exists, and was left as it is. Choose another name.") from None
    output.write_text(f"{json.dumps(data, ensure_ascii=False, indent=None if case else 2)}\n", encoding="utf-8")


@app.command()
def delete(
    threads: Annotated[list[str], typer.Argument(help="The ids of threads or of recorded runs.", show_default=False)],
    user: options.User = None,
) -> None:
    """Delete conversations, with their turns' records, or recorded runs, for good."""
    from tooldeck.threads.store import NoSuchThread, ThreadBusy

    with _store(user) as store:
        for thread in threads:  # one mistyped id deletes nothing
            if not (store.exists(thread) or store.recorded_runs.find(thread)):
                raise NoSuchThread(thread, user)
        for thread in dict.fromkeys(threads):
            try:
                with contextlib.suppress(NoSuchThread):  # a record may have gone with its thread just now
                    store.delete(thread)
            except ThreadBusy:
                tell(f'error: Thread "{thread}" is busy with a turn. Delete it when that has ended.')
                raise typer.Exit(1) from None
            tell(f"Deleted {thread}")


def row_of(thread: "Thread") -> list[str]:
    """A thread's cells in a listing."""
    return [thread.id, _time_of(thread.updated), thread.status, thread.title]


def _time_of(updated: float) -> str:
    return f"{datetime.datetime.fromtimestamp(updated):%Y-%m-%d %H:%M}"


def print_turns(turns: "Sequence[Turn]", *, with_endings: bool) -> None:
    """Print turns as they look while they run; in a pipe, as plain text with whole results."""
    said: list[tuple[str, str | ToolCall]] = []
    for turn in turns:
        said += _said(turn)
        said += _about(turn) if with_endings else ()
    _print_said(said)


def _print_recorded(run: "Thread", details: "RunDetails") -> None:
    from tooldeck.threads.transcript import to_messages

    for turn in stored_turns(run, details.messages):
        rejected = recorded_runs.about_rejected(to_messages(run.id, details.messages))
        _print_said([*recorded_runs.about_settings(details, turn), *_said(turn), *rejected, *_about(turn)])


def _print_said(said: Iterable[tuple[str, str | ToolCall]]) -> None:
    if sys.stdout.isatty():
        from tooldeck.cli.terminal.live import replay

        replay(said)
        return
    for role, content in said:
        if isinstance(content, ToolCall):
            content = f"{name_of(content)} {exact_json(content.arguments)}\n{content.result}"
        print(plain(f"[{role}] {content}\n"))


def _said(turn: "Turn") -> Iterator[tuple[str, str | ToolCall]]:
    for role, said in turn.lines():
        if isinstance(said, str):
            yield role, said
        else:
            yield role, said.call if said.is_finished else replace(said.call, result="(no result)", is_error=True)


def _about(turn: "Turn") -> Iterator[tuple[str, str]]:
    from tooldeck.batch.tally import tokens_and_cost

    for warning in turn.warnings:
        yield "warning", warning
    if turn.error:
        yield "error", turn.error
    if turn.recorded or turn.status != "ok":
        status = f"{turn.status} ({turn.error_code})" if turn.error_code else turn.status
        yield "turn", f"{status}: {counted(turn.usage.model_calls, 'model call')}, {tokens_and_cost(turn.usage)}"


def stored_turns(thread: "Thread", rows: Sequence[JsonObject]) -> "list[Turn]":
    """Return the turns of a thread that the store has loaded."""
    from tooldeck.agent.turn import turns_in
    from tooldeck.threads.transcript import to_messages

    return turns_in(thread, to_messages(thread.id, rows))


def _as_export(thread: "Thread", rows: Sequence[JsonObject], details: "RunDetails | None") -> JsonObject:
    data = {"format": _EXPORT_FORMAT, **_summary(thread), "messages": rows, "summary": thread.summary}
    if details:
        data["run"] = {name: getattr(details, name) for name in _EXPORTED_OF_RUNS}
    with contextlib.suppress(ConfigError):  # the rows of a damaged thread can still be saved
        data["turns"] = [turn.to_dict() for turn in stored_turns(thread, rows)]
    return data


def _as_case(thread: "Thread", rows: Sequence[JsonObject], details: "RunDetails | None") -> JsonObject:
    turns = stored_turns(thread, rows)
    if len(turns) != 1:
        raise ConfigError(
            f'A case is one task, and "{thread.id}" has {len(turns)}. Choose a recorded run from: tooldeck threads runs'
        )
    whole = recorded_runs.case_of(thread.id, turns[0], details)
    case = whole if details else recorded_runs.without_secrets(whole, thread, turns[0])
    if turns[0].status != "ok":
        tell("warning: This run did not succeed, and the case expects only the calls that worked. Correct it first.")
    if details and details.follows_turns:
        tell("warning: This run followed earlier turns, which the case does not have.")
    if details and details.arguments:
        tell("warning: This run had fixed arguments, which the case does not have. Fix them in the config for it.")
    if case != whole or (details and (details.hides_secret or details.is_abridged)):
        tell("warning: Some of this run's values were hidden or cut, so the case does not have them.")
    return case


def _summary(thread: "Thread") -> JsonObject:
    shown = {name: getattr(thread, name) for name in ("id", "title", "status", "updated")}
    return shown | {"pending": list(thread.pending)}


def _store(user: str | None) -> "contextlib.closing[Store]":
    from tooldeck.threads.store import Store

    return contextlib.closing(Store().of(user))
