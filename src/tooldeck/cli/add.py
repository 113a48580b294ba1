"""`add`: try a server, and write it into the config."""

import contextlib
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tooldeck.cli import options
from tooldeck.cli.terminal.display import plain, tell
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import JsonObject
from tooldeck.text import counted

if TYPE_CHECKING:
    from tooldeck.config.servers import Config


def add(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="Its name in the config.")],
    target: Annotated[list[str], typer.Argument(metavar="URL | -- COMMAND...", help="How to reach it.")],
    env: Annotated[list[str] | None, typer.Option("--env", "-e", help="NAME=value, or NAME to pass yours on.")] = None,
    header: Annotated[list[str] | None, typer.Option("--header", "-H", help="'Name: value', for a URL.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Write the entry without trying it.")] = False,
    config: options.Config = None,
    verbose: options.Verbose = False,
) -> None:
    """Try a server, and add it to the config. The rest of the file stays as it is."""
    from tooldeck import loop
    from tooldeck.config.editing import with_entry
    from tooldeck.config.servers import DEFAULT_NAME, interpret, locate, workspace_of

    if not name.strip() or name.startswith(("//", "_comm")):
        raise ConfigError("The server needs a name, as in: tooldeck add time -- uvx mcp-server-time")
    path = locate(config or os.environ.get("TOOLDECK_CONFIG") or DEFAULT_NAME)  # never the bundled one
    entry = _entry(target, env or [], header or [], workspace_of(path))
    whole = interpret(with_entry(path, name, entry).data, path, workspace_of(path))
    alone = replace(whole, servers=tuple(server for server in whole.servers if server.name == name))
    outcome = "not tried" if force else counted(loop.run(_count_tools(alone)), "tool")
    is_new = not path.exists()
    with_entry(path, name, entry).save()  # read again, since the file may have changed during the trial
    context.obj.allow(workspace_of(path), path)
    print(f'Added "{plain(name)}" to {path} ({outcome}).')
    if is_new and path == Path.cwd() / DEFAULT_NAME:
        tell("note: In this folder, that file now takes the place of the bundled servers.")


def _entry(target: list[str], env: list[str], headers: list[str], workspace: Path) -> JsonObject:
    if re.match(r"\w+://", target[0]):
        if env or len(target) > 1:
            raise ConfigError("A URL takes no arguments and no --env. For a key, use --header 'Name: ${VARIABLE}'.")
        if not all(re.match(r"[\w-]+:", header) for header in headers):
            raise ConfigError("Write each header as --header 'Name: value'.")
        pairs = [header.partition(":") for header in headers]
        named = {name: value.strip() for name, _, value in pairs}
        return {"url": target[0], "headers": named} if named else {"url": target[0]}
    if headers:
        raise ConfigError("--header is for a URL. Give a command its key with --env NAME.")
    if not all(re.match(r"\w+(=|$)", setting) for setting in env):
        raise ConfigError("Write each variable as --env NAME=value, or as --env NAME to pass yours on.")
    entry: JsonObject = {"command": target[0], "args": target[1:]}
    if env:
        pairs = [setting.partition("=") for setting in env]
        entry["env"] = {name: value if equals else f"${{{name}}}" for name, equals, value in pairs}
    has_relative_path = any(os.path.exists(word) and not Path(word).is_absolute() for word in target)  # noqa: PTH110
    here, workspace = Path.cwd(), workspace.resolve()
    if has_relative_path and workspace != here:
        entry["cwd"] = here.relative_to(workspace).as_posix() if here.is_relative_to(workspace) else str(here)
    return entry


async def _count_tools(config: "Config") -> int:
    from tooldeck import Toolbox

    if not config.servers[0].enabled:
        raise ConfigError("The config's own lists of servers would disable it. Change them, or pass --force.")
    async with contextlib.aclosing(Toolbox(config, lazy=False)) as box:
        inventory = await box.inventory()
    name = config.servers[0].name
    if name in inventory.unavailable:
        why = inventory.unavailable[name]
        raise ConfigError(f'Server "{name}" was not added: {why}\nTo add it anyway, as before a login, pass --force.')
    for note in [*inventory.warnings, *inventory.notes]:
        tell(f"note: {note}")
    return len(inventory.tools)
