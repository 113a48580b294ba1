"""Draws a turn in a terminal. What is finished scrolls away; what is under way is redrawn below it."""

import contextlib
import io
import json
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from tooldeck.agent.result import Event, Result, ToolCall
from tooldeck.cli.terminal import keyboard
from tooldeck.cli.terminal.display import name_of, one_line, plain
from tooldeck.cli.terminal.escaping import exact_json
from tooldeck.cli.terminal.markdown import Answer, in_sight, is_worth_splitting, split_finished

_REMARKS = {"warning": "yellow", "error": "red", "turn": "dim"}  # their styles
_REMARKS |= dict.fromkeys(["model", "system", "template", "schema", "fixed", "rejected", "correction"], "dim")
_MOST_RUNNING_SHOWN = 8
_THOUGHT_SHOWN = 60


@dataclass
class _Running:
    call: ToolCall
    progress: str = ""
    began: float = field(default_factory=time.monotonic)


class _GrowingText(io.StringIO):
    """Adding to a str would copy all of it for each token."""

    def __init__(self, start: str = "") -> None:
        super().__init__()
        self.write(start)


def new_console() -> Console:
    """One that prints text as it is."""
    return Console(markup=False, emoji=False, highlight=False)


def line(*parts: str | tuple[str, str]) -> Text:
    """Styled parts, cut at the edge of the screen."""
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def describe_result(call: ToolCall) -> Group:
    """A finished call, in two lines."""
    mark = ("✗ ", "red") if call.is_error else ("✓ ", "green")
    head = line(mark, (name_of(call), "bold"), (f" {call.seconds:.1f} s ", "dim"), _arguments(call))
    return Group(head, line((f"  {one_line(call.result) or '(nothing)'}", "red" if call.is_error else "dim")))


def replay(said: Iterable[tuple[str, str | ToolCall]]) -> None:
    """A stored conversation, by role."""
    console, before = new_console(), ""
    for role, content in said:
        if before and (before, role) != ("tool", "tool") and before not in ("warning", "error"):
            console.print()
        if isinstance(content, ToolCall):
            console.print(describe_result(content))
        elif role == "user":
            console.print(Text.assemble(("> ", "bold cyan"), plain(content).replace("\n", "\n  ")))
        elif role in _REMARKS:
            console.print(Text(plain(f"{role}: {content}"), _REMARKS[role]))
        else:
            console.print(Answer(content))
        before = role


class LiveView:
    """The screen, for as long as one turn lasts."""

    def __init__(self, *, show_text: bool, warned: set[str]) -> None:
        self._show_text, self._warned = show_text, warned
        self._console, self._spinner = new_console(), Spinner("dots", style="cyan")
        self._running: dict[str | None, _Running] = {}  # replaced, never changed: another thread draws it
        self._streamed, self._unfinished = _GrowingText(), _GrowingText()
        self._thought, self._thinking_since = "", 0.0  # only its end, which is shown on one line
        self._length_split = 0  # of what was unfinished when it was last looked at
        self._last_printed = ""  # "text" or "activity"
        self._live, self._echo = self._new_live(), contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._echo.enter_context(keyboard.unechoed())
        self._live.start()
        return self

    def __exit__(self, *error: object) -> None:
        with self._echo:
            self._echo.callback(self._live.stop)
            self._end_text()
        for running in self._running.values():
            self._console.print(line(("✗ ", "red"), (name_of(running.call), "bold"), (" interrupted", "dim")))

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Gives the screen to a question."""
        self._end_text()
        self._live.stop()
        yield
        self._live = self._new_live()  # the old one would erase as many lines as it last drew
        self._live.start()

    def show(self, event: Event) -> None:
        """Draw what has happened."""
        running = self._running.get(event.call_id)
        if event.type == "reasoning":
            self._add_thought(event.text)
            return
        if event.type in ("token", "tool_call"):
            self._fold_thought()
        if event.type == "token" and self._show_text:
            self._add_text(plain(event.text))
        elif event.type == "retract":
            self._retract()
        elif event.type == "tool_call" and event.call:
            self._end_text()
            self._running = self._running | {event.call_id: _Running(event.call)}
        elif event.type == "tool_result" and event.call:
            self._running = {key: other for key, other in self._running.items() if key != event.call_id}
            self._print("activity", describe_result(event.call))
        elif event.type == "progress" and running:
            running.progress = one_line(("" if event.progress is None else f"{event.progress:.0%} ") + event.text, 60)
            self._live.refresh()
        elif event.type == "log":
            source = f"{running.call.server} " if running else ""  # a log belongs to a server, not to one call
            self._print("activity", line((f"· {one_line(source + event.text)}", "dim")))
        elif event.type == "warning":
            self._warn(event.text)

    def finish(self, result: Result, *, show_answer: bool) -> None:
        """Print whatever the events have not shown."""
        self._fold_thought()
        if result.output is not None:
            self._unfinished = _GrowingText()
        elif show_answer and not self._streamed.getvalue().rstrip().endswith(plain(result.answer)):
            self._unfinished = _GrowingText(result.answer)  # it was not streamed, or a middleware changed it
        self._end_text()
        for warning in result.warnings:
            self._warn(warning)
        if show_answer and result.output is not None:
            self._print("text", Text(exact_json(result.output, indent=2)), soft_wrap=True)

    def _add_thought(self, text: str) -> None:
        if not self._thought:
            self._thinking_since = time.monotonic()
        self._thought = (self._thought + text)[-_THOUGHT_SHOWN:]

    def _fold_thought(self) -> None:
        thought, self._thought = self._thought, ""
        if thought.strip():
            self._print("activity", line((f"▸ Thought for {time.monotonic() - self._thinking_since:.0f} s", "dim")))

    def _retract(self) -> None:
        has_scrolled = self._streamed.getvalue().strip() != self._unfinished.getvalue().strip()
        self._streamed, self._unfinished = _GrowingText(), _GrowingText()
        if has_scrolled:
            self._print("activity", line(("· The text above was withdrawn: it is not the answer.", "dim")))

    def _add_text(self, text: str) -> None:
        self._streamed.write(text)
        self._unfinished.write(text)
        if "\n" in text and is_worth_splitting(self._unfinished.tell(), self._length_split):
            finished, rest = split_finished(self._unfinished.getvalue())
            self._unfinished, self._length_split = _GrowingText(rest), len(rest)
            if finished:
                self._print("text", Answer(finished))

    def _end_text(self) -> None:
        text = self._unfinished.getvalue()
        self._streamed, self._unfinished = _GrowingText(), _GrowingText()
        if text.strip():
            self._print("text", Answer(text))

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._print("activity", Text(plain(f"warning: {text}"), "yellow"))

    def _print(self, kind: str, renderable: RenderableType, *, soft_wrap: bool = False) -> None:
        self._live.refresh()  # or the text being printed would also be drawn below itself
        if self._last_printed and "text" in (kind, self._last_printed):
            self._console.print()
        self._console.print(renderable, soft_wrap=soft_wrap)
        self._last_printed = kind

    def _new_live(self) -> Live:
        return Live(console=self._console, get_renderable=self._draw, transient=True, refresh_per_second=12)

    def _draw(self) -> RenderableType:
        now, text = time.monotonic(), self._unfinished.getvalue()
        if text.strip():
            gap = [Text()] if self._last_printed else []
            room = max(1, self._console.height - 3)
            return Group(*gap, Answer(in_sight(text, room, self._console.width), last_lines=room))
        frame = (str(self._spinner.render(now)) + " ", "cyan")
        rows = [
            line(
                frame,
                (name_of(running.call), "bold"),
                (f" {now - running.began:.0f} s ", "dim"),
                (running.progress and f"{running.progress} ", "cyan"),
                _arguments(running.call),
            )
            for running in list(self._running.values())[:_MOST_RUNNING_SHOWN]
        ]
        return Group(*rows) if rows else line(frame, (f"Thinking {one_line(self._thought)}".strip(), "dim"))


def _arguments(call: ToolCall) -> str:
    pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in call.arguments.items())
    return one_line(" ".join(pairs))
