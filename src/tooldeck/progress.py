"""How a long job tells its caller what it is doing, and how that is shown on standard error."""

import time
from typing import Self

_LOG_EVERY = 10  # seconds


class Progress:
    """Tells nobody. A front end overrides what it can show."""

    def say(self, message: str) -> None:
        """Report something that the user should read."""

    def step(self, name: str, done: int = 0, total: int | None = None) -> None:
        """Report how far the current step has come."""


class TerminalProgress(Progress):
    """A bar on a terminal, and now and then a line in a log.

    Only a command may set `owns_terminal`: it replaces `sys.stderr` meanwhile, so that other lines go above the bar.
    """

    def __init__(self, *, owns_terminal: bool = False) -> None:
        from rich import progress as bars  # `--help` and the servers import this module, and draw no bar
        from rich.console import Console

        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bar = bars.Progress(
            bars.BarColumn(bar_width=20),
            bars.TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=owns_terminal,
            refresh_per_second=4,
        )
        self._logged = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.hide()

    def say(self, message: str) -> None:
        """Print a line, without the control characters that a file's name or a server's error may hold."""
        self._console.print("".join(character if character.isprintable() else " " for character in message))

    def step(self, name: str, done: int = 0, total: int | None = None) -> None:
        """Show the step's name, and its count if it has a total."""
        self.show(f"{name} {done:,}/{total:,}" if total else name, done, total)

    def show(self, text: str, done: int, total: int | None) -> None:
        """Put `text` beside the bar, which pulses when there is no total."""
        if self._console.is_interactive:
            self._draw(text, done, total)
        elif done and time.monotonic() - self._logged > _LOG_EVERY:
            self._logged = time.monotonic()
            self.say(text)

    def hide(self) -> None:
        """Take the bar away, until more is shown."""
        if self._bar.live.is_started:
            self._bar.stop()

    def _draw(self, text: str, done: int, total: int | None) -> None:
        for task in self._bar.tasks:
            if task.total != total:  # a task cannot lose its total
                self._bar.remove_task(task.id)
        if not self._bar.tasks:
            self._bar.add_task(text, total=total, completed=done)
        self._bar.update(self._bar.task_ids[0], completed=done, description=text)
        if not self._bar.live.is_started:
            self._bar.start()
