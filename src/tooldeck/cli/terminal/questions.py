"""Asks the person at the terminal: whether a call may run, and what a server wants to know."""

import contextlib
from collections.abc import Callable

from prompt_toolkit import PromptSession

from tooldeck.agent.options import GivenDecision
from tooldeck.agent.result import PendingCall
from tooldeck.cli.terminal import keyboard
from tooldeck.cli.terminal.arguments import has_text, lines_of
from tooldeck.cli.terminal.display import name_of, one_line, plain
from tooldeck.cli.terminal.escaping import exact_json
from tooldeck.cli.terminal.forms import NO, YES, Field
from tooldeck.cli.terminal.live import new_console
from tooldeck.cli.terminal.prompting import read_from
from tooldeck.jsontypes import Json, JsonObject
from tooldeck.toolbox.listener import Question

IsOver = Callable[[], bool]  # true once the run has stopped waiting for the answer

_DIFF_COLOURS = {"  -": "red", "  +": "green"}


def approve(call: PendingCall, trusted: set[tuple[str, str]], *, is_over: IsOver) -> GivenDecision:
    """Ask about a call. An answer of "always" adds the tool to `trusted`, which covers no call that has a reason."""
    if (call.server, call.tool) in trusted and not call.reason:
        return {"approved": True}
    _announce(f"{name_of(call)} needs your approval")
    _show(call)
    with contextlib.suppress(EOFError):
        answer = _choose("Run it? [y]es, [n]o, [a]lways this tool: ", (*YES, *NO, "a", "always"), is_over)
        if answer in NO:
            return {"approved": False, "reason": _read("Reason, for the model (optional): ", is_over)}
        if answer not in YES:
            trusted.add((call.server, call.tool))
        return {"approved": True}
    return {"approved": False}


def confirm(question: str) -> bool:
    """Ctrl-D says no."""
    with contextlib.suppress(EOFError):
        return _choose(f"{plain(question)} [y]es, [n]o: ", (*YES, *NO), lambda: False) in YES
    return False


def fill_in(question: Question, *, is_over: IsOver) -> JsonObject | None:
    """Ask for the answer to a question. Return None if it is declined."""
    _announce(f"{one_line(question.server)} asks")
    new_console().print(plain("\n".join(filter(None, [question.message, question.url]))), soft_wrap=True)
    fields = [] if question.url else Field.all_in(question.schema)
    request = "Answer?" if fields else "Agree?"
    if question.url:
        request = "Will you open that page?"
    with contextlib.suppress(EOFError):
        if _choose(f"{request} [y]es, [n]o: ", (*YES, *NO), is_over) in YES:
            answers = {field.name: _value_of(field, is_over) for field in fields}
            return {name: value for name, value in answers.items() if value is not None}
    return None


def _value_of(field: Field, is_over: IsOver) -> Json:
    console = new_console()
    for hint in field.hints():
        console.print(f"  {one_line(hint, 1000)}", style="dim")
    while True:
        try:
            return field.parse(_read(f"{one_line(field.label())}: ", is_over))
        except ValueError as error:
            console.print(f"  {one_line(str(error))}", style="red")


def _announce(title: str) -> None:
    new_console().print(f"? {title}", style="bold yellow")


def _show(call: PendingCall) -> None:
    console = new_console()
    if has_text(call.arguments):
        for line in lines_of(call.arguments):
            console.print(line, style=_DIFF_COLOURS.get(line[:3]), soft_wrap=True)
    else:
        console.print(exact_json(call.arguments, indent=2), soft_wrap=True)
    if call.reason:
        console.print(plain(call.reason), soft_wrap=True)


def _choose(prompt: str, words: tuple[str, ...], is_over: IsOver) -> str:
    keyboard.discard_typed()  # keys pressed before the question appeared are no answer to it
    while True:
        answer = _read(prompt, is_over).lower()
        if answer in words:
            return answer


def _read(prompt: str, is_over: IsOver) -> str:
    """Read a line. Raises EOFError for Ctrl-D, and when the question is withdrawn."""
    return read_from(PromptSession[str](prompt), is_over).strip()
