"""Results, calls and tables as plain text, which reads the same in a terminal and in a pipe."""

import json
import os
import re
import shlex
import subprocess
import sys
import unicodedata
from collections.abc import Iterable, Sequence

from tooldeck.agent.result import UNCONFIRMED, PendingCall, Result, ToolCall
from tooldeck.cli.terminal.arguments import has_text, lines_of
from tooldeck.cli.terminal.escaping import exact_json

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def one_line(text: str, length: int = 300) -> str:
    """A summary that is safe to print, of text of any size."""
    return plain(summary(text[: 10 * length], length))


def quoted(words: list[str]) -> str:
    """The words as this platform's shell needs them."""
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def name_of(call: ToolCall | PendingCall) -> str:
    """`server.tool`."""
    return one_line(f"{call.server}.{call.tool}" if call.server else call.tool)


def print_json(data: object) -> None:
    """Indented for a person, and on one line for a program."""
    text = json.dumps(data, ensure_ascii=False, indent=2 if sys.stdout.isatty() else None)
    print(re.sub(r"[\x7f-\x9f]", lambda found: json.dumps(found[0])[1:-1], text))  # terminals obey these too


def tell(text: str) -> None:
    """Say it to the person, on stderr."""
    print(plain(text), file=sys.stderr, flush=True)  # looked up each time, since a live display takes it over


def report(result: Result, *, as_json: bool, how_to_resume: Sequence[str], user: str | None) -> None:
    """The answer on stdout, and all else on stderr."""
    for warning in result.warnings:
        tell(f"warning: {warning}")
    if as_json:
        print_json(result.to_dict())
    elif result.ok:
        print(plain(result.answer) if result.output is None else exact_json(result.output), flush=True)
    elif result.error_code in UNCONFIRMED:
        tell(result.answer)
    explain(result, how_to_resume, user)


def explain(result: Result, how_to_resume: Sequence[str], user: str | None) -> None:
    """Where the tools' files are, and why there is no answer."""
    save_attachments(result.tool_calls, user, result.thread_id)
    if result.error:
        tell(f"error: {result.error}")
    if result.pending:
        tell("Paused. Waiting for approval:")
        for call in result.pending:
            choice = f"  (--call {call.id})" if len(result.pending) > 1 else ""
            if has_text(call.arguments):
                tell("\n    ".join([f"  {name_of(call)}{choice}", *lines_of(call.arguments)]))
            else:
                tell(f"  {name_of(call)} {exact_json(call.arguments)}{choice}")
            if call.reason:
                tell(f"    {call.reason}")
        tell("\n".join(how_to_resume))


def save_attachments(calls: Sequence[ToolCall], user: str | None = None, thread_id: str | None = None) -> None:
    """Save the files that they returned, and say where."""
    if any(call.attachments for call in calls):
        from tooldeck.cli.terminal import attachments  # most runs have none

        for line in attachments.save_all(calls, user, thread_id):
            tell(line)


def plain(text: object) -> str:
    """Return the text without the control characters that would let a server's text drive the terminal."""
    return _CONTROLS.sub("", "" if text is None else str(text))


def summary(text: str, length: int = 100) -> str:
    """The start of the text, on one line."""
    line = " ".join(text.split())
    return line if len(line) <= length else f"{line[: length - 1]}…"


def print_rows(rows: Iterable[Sequence[object]]) -> None:
    """Columns are aligned, but for the last, which may be long."""
    table = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*table, strict=True)]
    for *cells, last in table:
        padded = [cell + " " * (width - _width(cell)) for cell, width in zip(cells, widths, strict=False)]
        print("  ".join([*padded, last]).rstrip())


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)
