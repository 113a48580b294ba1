"""The chat's loop and its slash commands."""

import re
import sys
from collections.abc import Callable
from pathlib import Path

from tooldeck import Agent, loop
from tooldeck.cli.terminal import turns
from tooldeck.cli.terminal.display import print_rows, quoted, summary, tell
from tooldeck.cli.threads import print_turns, row_of, stored_turns
from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.media.attached import File, read_files
from tooldeck.text import decode
from tooldeck.threads.store import check_id, new_id
from tooldeck.toolbox.view import View

_LEAVING = ("quit", "exit", "退出", "/quit", "/exit", "/退出")
_COMMAND = re.compile(r"(/[a-z]+)(?:[ \t]+(.*))?", re.IGNORECASE | re.DOTALL)  # not "/etc/hosts is what?"
_HELP = (
    ("/tools [WORDS]", "List the tools, or the best matches"),
    ("/servers", "Show each server's state"),
    ("/file PATH", "Send an image or a document with your next message"),
    ("/new", "Start a new thread"),
    ("/threads [N]", "List recent threads, or go to one by its number or id"),
    ("/help", "Show this"),
    ("quit, exit, 退出", "Leave, as Ctrl-D does"),
    ("Alt-Enter", "Add a line, as does \\ before Enter"),
    ("Up, Ctrl-R", "Recall or search earlier messages"),
    ("Ctrl-C", "Stop the turn, or clear what you typed"),
)
_THREADS_LISTED = 20
_TURNS_REPLAYED = 3


class Conversation:
    """Messages and commands, in one thread at a time."""

    def __init__(self, agent: Agent, front: turns.PipedOutput | turns.Terminal, thread_id: str | None) -> None:
        self._agent, self._front, self._store = agent, front, agent.store.of(front.behalf.user)
        self._store.open()
        self._thread_id = new_id() if thread_id is None else check_id(thread_id)
        self._listed: list[str] = []
        self._files: list[File] = []  # for the next message
        self._in_terminal = isinstance(front, turns.Terminal) and sys.stdin.isatty()
        self._commands: dict[str, Callable[[str], None]] = {
            "/tools": self._tools,
            "/servers": self._servers,
            "/file": self._file,
            "/new": self._new,
            "/threads": self._threads,
            "/help": lambda _: print_rows(_HELP),
        }

    def hold(self) -> None:
        """Read and answer until the person leaves."""
        read, text = _read_line, ""
        if self._in_terminal:
            from tooldeck.cli.terminal.editor import message_reader

            read = message_reader(self._store, [*self._commands])
            tell(f"tooldeck, with {self._agent.settings.model.name}. /help lists the commands; exit leaves.")
            text = f"/threads {self._thread_id}" if self._store.exists(self._thread_id) else ""
        while text.casefold() not in _LEAVING:
            try:
                said, text = text, ""
                self._act_on(said)
                text = read().strip()
            except ConfigError as error:
                tell(f"error: {error}")
            except KeyboardInterrupt:
                if not self._in_terminal:
                    raise
                tell("Stopped.")
            except EOFError:
                break
        if self._store.exists(self._thread_id):
            tell(f"To go on later: tooldeck chat --thread {quoted([self._thread_id, *self._front.behalf.flags])}")

    def attach(self, path: Path) -> None:
        """Attach a file to the next message. Raises ConfigError now if it cannot be read."""
        read_files([path])
        self._files.append(path)
        tell(f"{path.name} goes with your next message.")

    def _act_on(self, text: str) -> None:
        command = _COMMAND.fullmatch(text)
        if command:
            name = command[1].lower()
            if name not in self._commands:
                raise ConfigError(f"There is no command {name}.{did_you_mean(name, self._commands)} /help lists them.")
            self._commands[name]((command[2] or "").strip())
        elif text:
            files, self._files = self._files, []
            self._front.run(self._agent, text, {"thread_id": self._thread_id, "files": files or None})

    def _file(self, typed: str) -> None:
        if not typed:
            raise ConfigError("Name the file, as in: /file chart.png")
        # A terminal quotes the path of a file that is dropped on it, or escapes its spaces.
        self.attach(Path(typed.strip("'\"").replace("\\ ", " ")))

    def _view(self) -> View:
        return self._agent.toolbox.view(self._agent.settings.scope, self._front.behalf.caller(self._thread_id))

    def _tools(self, words: str) -> None:
        inventory = loop.run(self._view().inventory())
        found = inventory.search(words, 10) if words else inventory.tools.values()
        print_rows([tool.name, summary(tool.description, 70)] for tool in found)
        if not found:
            tell("No tool matches." if inventory.tools else "There are no tools. /servers says why.")

    def _servers(self, _: str) -> None:
        loop.run(self._view().inventory(insist=False))
        statuses = loop.run(self._view().statuses())
        print_rows(
            [server.name, server.state, server.transport, f"{server.tools} tools", server.problem]
            for server in statuses
        )

    def _new(self, _: str) -> None:
        self._thread_id = new_id()
        tell("Started a new thread.")

    def _threads(self, wanted: str) -> None:
        if wanted:
            by_number = {str(number): thread_id for number, thread_id in enumerate(self._listed, 1)}
            self._go_to(by_number.get(wanted, wanted))
            return
        found = self._store.recent(_THREADS_LISTED)
        self._listed = [thread.id for thread in found]
        marks = {self._thread_id: "*"}
        print_rows([f"{number}{marks.get(thread.id, '')}", *row_of(thread)] for number, thread in enumerate(found, 1))
        tell("/threads N goes to one." if found else "There are no threads yet.")

    def _go_to(self, thread_id: str) -> None:
        thread, rows = self._store.load(thread_id)
        self._thread_id = thread_id
        print_turns(stored_turns(thread, rows)[-_TURNS_REPLAYED:], with_endings=False)
        if thread.status == "paused":  # resumed with nothing decided, it asks again
            self._front.resume(self._agent, thread_id, {})


def _read_line() -> str:
    """Read one line of a pipe as a message."""
    line = sys.stdin.buffer.readline()
    if not line:
        raise EOFError
    return decode(line, "A line of the input")
