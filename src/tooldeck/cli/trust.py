"""Asks, at a terminal, before a command acts on the files of a folder that the user may only have cloned."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from tooldeck.cli.terminal import keyboard
from tooldeck.cli.terminal.escaping import spelled_out
from tooldeck.errors import ConfigError

if TYPE_CHECKING:
    from tooldeck.config.trust import Action

_ASK_NOTHING = ("init", "servers")  # they start nothing
_QUESTION = "Do you trust this folder? [y]es, [n]o: "
_HOW_TO_ALLOW = "Run the command in another folder, or run it here in the foreground and answer yes."


@dataclass(frozen=True)
class WorkingFolder:
    """The working folder, once its .env has been loaded."""

    settings: Mapping[str, str]  # those that its .env added to the environment
    store: Path  # where answers are kept, which that .env must not choose

    @classmethod
    def load(cls) -> "WorkingFolder":
        """Load its .env. Raises ConfigError."""
        from tooldeck.config.dotenv import load_dotenv
        from tooldeck.config.locations import in_home

        store, before = in_home("trusted"), set(os.environ)
        load_dotenv()
        return cls({name: value for name, value in os.environ.items() if name not in before}, store)

    def check(self, command: str, options: Mapping[str, object]) -> None:
        """Ask about whatever is new, if there is a terminal. Raises ConfigError unless the answer is yes."""
        terminal = keyboard.terminal()
        is_another_programs = command == "mcp" and terminal != 0  # whose own screen the question would break into
        if terminal is None or is_another_programs or command in _ASK_NOTHING:
            return
        from tooldeck.config.servers import locate
        from tooldeck.config.trust import Allowed

        own_choice = None if "TOOLDECK_CONFIG" in self.settings else os.environ.get("TOOLDECK_CONFIG")
        named = str(options.get("config") or own_choice or "")
        if named and _is_here(locate(named)):
            self.allow(Path(), locate(named))
            return
        if command == "add" and not named:  # which counts as a yes once it has written the config
            return
        uses_servers = "config" in options and not options.get("url")
        actions = self._actions(Path(), locate(None) if uses_servers and not named else None)
        allowed = Allowed(self.store, Path())
        if allowed.lacks(actions):
            _ask(terminal, allowed.lacks(actions))
            allowed.add(actions)

    def allow(self, folder: Path, config: Path) -> None:
        """Take a command that writes or names a folder's config as a yes to what that folder has now."""
        from tooldeck.config.trust import Allowed

        Allowed(self.store, folder).add(self._actions(folder, config))

    def _actions(self, folder: Path, config: Path | None) -> "list[Action]":
        from tooldeck.config import trust
        from tooldeck.config.locations import bundled

        actions = trust.actions_of_settings(Path(".env"), self.settings) if folder.samefile(".") else []
        if config and config.parent != bundled():
            actions += trust.actions_of_config(config)
        knowledge_base = folder / (self.settings.get("TOOLDECK_RAG_ROOT") or "ragroot")
        return actions + trust.actions_of_knowledge_base(knowledge_base)


class CheckedCommand(typer.core.TyperCommand):
    """A command that first checks the working folder. Its options are known by then, and --help has been answered."""

    def invoke(self, ctx: typer.Context) -> object:  # type: ignore[override]
        ctx.obj.check(self.name or "", ctx.params)
        return super().invoke(ctx)


def _is_here(path: Path) -> bool:
    """Return whether a config is this folder's own. Naming one that is elsewhere says nothing of this folder's .env."""
    return path.resolve().is_relative_to(Path.cwd().resolve())


def _ask(terminal: int, actions: "list[Action]") -> None:
    lines = [f"The files in {Path.cwd()} would have tooldeck run these commands and use these addresses:"]
    for file in dict.fromkeys(action.file for action in actions):
        lines += [f"{file}", *(f"  {action.shown}" for action in actions if action.file == file)]
    listing = spelled_out("\n".join(lines))
    if not keyboard.is_in_foreground(terminal):
        raise ConfigError(f"{listing}\nA background job cannot ask whether you trust them. {_HOW_TO_ALLOW}")
    if keyboard.read_line(terminal, f"{listing}\n{_QUESTION}").lower() not in ("y", "yes", "是"):
        raise ConfigError(f"Nothing was started, since this folder is not trusted. {_HOW_TO_ALLOW}")
