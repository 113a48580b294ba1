"""The chat's prompt: several lines, history and completion."""

import contextlib
from collections.abc import Callable, Iterable

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import is_searching
from prompt_toolkit.history import History
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from tooldeck.cli.terminal.display import plain
from tooldeck.cli.terminal.prompting import read_from
from tooldeck.errors import ConfigError
from tooldeck.threads.messages import is_task, words_of
from tooldeck.threads.store import Store
from tooldeck.threads.transcript import to_messages

_THREADS_RECALLED = 20


def message_reader(store: Store, commands: list[str]) -> Callable[[], str]:
    """Return a function that reads one message, and raises EOFError for Ctrl-D."""
    session = PromptSession[str](
        [("ansicyan bold", "> ")],
        multiline=True,
        prompt_continuation="  ",
        history=_StoredMessages(store),
        completer=_Commands(commands),
        complete_while_typing=False,
        reserve_space_for_menu=0,
        key_bindings=_keys(),
    )

    def read() -> str:
        print()
        while True:
            with contextlib.suppress(KeyboardInterrupt):
                text = read_from(session)
                print()
                return text

    return read


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter", filter=~is_searching)
    def send(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        else:
            buffer.validate_and_handle()

    @keys.add("escape", "enter")
    def add_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    return keys


class _StoredMessages(History):
    """Read from the threads, so that deleting one leaves no copy of what was said in it."""

    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store

    def load_history_strings(self) -> Iterable[str]:
        for thread in self._store.recent(_THREADS_RECALLED):
            with contextlib.suppress(ConfigError):
                messages = to_messages(thread.id, self._store.load(thread.id)[1])
                yield from (plain(words_of(message)) for message in reversed(messages) if is_task(message))

    def store_string(self, string: str) -> None:
        """The turn stores it."""


class _Commands(Completer):
    def __init__(self, names: list[str]) -> None:
        self._names = names

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        typed = document.text_before_cursor
        return [Completion(name, -len(typed)) for name in self._names if typed and name.startswith(typed)]
