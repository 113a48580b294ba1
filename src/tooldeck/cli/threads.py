"""`tooldeck threads`: stored conversations. It needs no model and starts no server."""

import contextlib
import datetime
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tooldeck.agent.result import PendingCall, Result, ToolCall
from tooldeck.cli import options
from tooldeck.cli.options import ThreadId
from tooldeck.cli.terminal.display import explain, name_of, plain, print_json, print_rows, tell
from tooldeck.cli.terminal.escaping import exact_json
from tooldeck.errors import ConfigError
from tooldeck.files import create_private
from tooldeck.jsontypes import JsonObject

if TYPE_CHECKING:
    from tooldeck.agent.turn import Turn
    from tooldeck.threads.notes import Thread
    from tooldeck.threads.store import Store

_EXPORT_FORMAT = 1

app = typer.Typer(rich_markup_mode=None)

Limit = Annotated[int, typer.Option("--limit", "-n", help="How many to list.", min=1, max=1_000_000_000)]


@app.callback(invoke_without_command=True)
def threads(
    context: typer.Context, limit: Limit = 50, user: options.User = None, as_json: options.AsJson = False
) -> None:
    """List, show, export and delete conversations: one user's, or those that have no owner."""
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
def show(thread: ThreadId, user: options.User = None, as_json: options.AsJson = False) -> None:
    """Print a conversation, with its tool calls and how each turn ended."""
    from tooldeck.cli.terminal import turns

    if as_json:
        export(thread, user=user)
        return
    with _store(user) as store:
        found, rows = store.load(thread)
    print_turns(stored_turns(found, rows), with_endings=True)
    pending = [PendingCall(**call) for call in found.pending]
    explain(Result(status="paused", pending=pending), turns.how_to_resume(thread, None, options.OnBehalf(user)), user)


@app.command()
def export(
    thread: ThreadId,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A new file. Default: stdout.")] = None,
    user: options.User = None,
) -> None:
    """Write a whole conversation as JSON."""
    with _store(user) as store:
        found, rows = store.load(thread)
    data = {"format": _EXPORT_FORMAT, **_summary(found), "messages": rows, "summary": found.summary}
    with contextlib.suppress(ConfigError):  # the rows of a damaged thread can still be saved
        data["turns"] = [turn.to_dict() for turn in stored_turns(found, rows)]
    if output is None:
        print_json(data)
        return
    try:
        create_private(output)
    except FileExistsError:
        raise ConfigError(f"{output} exists, and was left as it is. Choose another name.") from None
    output.write_text(f"{json.dumps(data, ensure_ascii=False, indent=2)}\n", encoding="utf-8")


@app.command()
def delete(
    threads: Annotated[list[str], typer.Argument(help="The threads' ids.", show_default=False)],
    user: options.User = None,
) -> None:
    """Delete conversations for good."""
    from tooldeck.threads.store import NoSuchThread, ThreadBusy

    with _store(user) as store:
        for thread in threads:  # one mistyped id deletes nothing
            if not store.exists(thread):
                raise NoSuchThread(thread, user)
        for thread in dict.fromkeys(threads):
            try:
                store.delete(thread)
            except ThreadBusy:
                tell(f'error: Thread "{thread}" is busy with a turn. Delete it when that has ended.')
                raise typer.Exit(1) from None
            tell(f"Deleted {thread}")


def row_of(thread: "Thread") -> list[str]:
    """A thread's cells in a listing."""
    return [thread.id, f"{datetime.datetime.fromtimestamp(thread.updated):%Y-%m-%d %H:%M}", thread.status, thread.title]


def print_turns(turns: "Sequence[Turn]", *, with_endings: bool) -> None:
    """Print turns as they look while they run; in a pipe, as plain text with whole results."""
    said: list[tuple[str, str | ToolCall]] = []
    for turn in turns:
        said += _said(turn)
        said += _about(turn) if with_endings else ()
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
        calls = "1 model call" if turn.usage.model_calls == 1 else f"{turn.usage.model_calls} model calls"
        yield "turn", f"{status}: {calls}, {tokens_and_cost(turn.usage)}"


def stored_turns(thread: "Thread", rows: Sequence[JsonObject]) -> "list[Turn]":
    """Return the turns of a thread that the store has loaded."""
    from tooldeck.agent.turn import turns_in
    from tooldeck.threads.transcript import to_messages

    return turns_in(thread, to_messages(thread.id, rows))


def _summary(thread: "Thread") -> JsonObject:
    shown = {name: getattr(thread, name) for name in ("id", "title", "status", "updated")}
    return shown | {"pending": list(thread.pending)}


def _store(user: str | None) -> "contextlib.closing[Store]":
    from tooldeck.threads.store import Store

    return contextlib.closing(Store().of(user))
