"""`servers`, `doctor` and `login`: what the config says, what is wrong, and access to a remote server."""

import contextlib
import threading
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tooldeck.cli import options
from tooldeck.cli.options import OnBehalf
from tooldeck.cli.terminal.display import plain, print_json, print_rows, tell
from tooldeck.cli.tools import effect_details, effect_row
from tooldeck.errors import ConfigError, describe, did_you_mean
from tooldeck.jsontypes import JsonObject
from tooldeck.text import counted

_MODEL_SECONDS = 90


def servers(config: options.Config = None, as_json: options.AsJson = False) -> None:
    """Show the config as it was understood. Starts nothing."""
    from tooldeck.config.servers import load_config

    loaded = load_config(config)
    rows = [
        {
            "name": entry.name,
            "transport": entry.transport,
            "enabled": entry.enabled,
            "problem": entry.problem if entry.enabled else None,
        }
        for entry in loaded.servers
    ]
    for name, place in loaded.unread:
        rows.append({"name": name, "transport": None, "enabled": False, "problem": _not_read(place)})
    for warning in loaded.warnings:
        tell(f"warning: {warning}")
    if as_json:
        print_json(rows)
    else:
        tell(f"Config: {loaded.path}")
        print_rows([row["name"], row["transport"], _state_of(row), row["problem"]] for row in rows)


def _state_of(row: JsonObject) -> str:
    if row["problem"]:
        return "skipped"
    return "enabled" if row["enabled"] else "disabled"


def _not_read(place: str) -> str:
    return f"the entry under {place} is not read. To use it, list it with the others under a name of its own."


def doctor(
    config: options.Config = None,
    model: options.Model = None,
    user: options.User = None,
    credential: options.Credentials = None,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
) -> None:
    """Start every server and try the model; say what is wrong and how to fix it."""
    from tooldeck import loop

    report = loop.run(_check_servers(config, OnBehalf(user, credential)))
    checked = loop.run(_check_model(model))
    if as_json:
        print_json({**report, "model": checked})
    else:
        rows = [
            [
                status["name"],
                status["state"],
                status["transport"],
                counted(status["tools"], "tool"),
                _took(status),
                status["problem"],
            ]
            for status in report["servers"]
        ]
        state = "failed" if checked["problem"] else "ready"
        print_rows([*rows, ["(model)", state, checked["name"], "", _took(checked), checked["problem"]]])
        if report["tools"]:
            print()
            print_rows(map(effect_row, report["tools"]))
        for line in [*report["warnings"], *(f"note: {note}" for note in report["notes"])]:
            print(plain(line))
    needed = [status for status in report["servers"] if status["name"] not in report["dormant"]]
    if report["warnings"] or any(check["problem"] for check in [*needed, checked]):
        raise typer.Exit(1)


async def _check_servers(config: options.Config, behalf: OnBehalf) -> JsonObject:
    from tooldeck import Toolbox

    async with contextlib.aclosing(Toolbox(config, lazy=False)) as box:
        view = box.view(caller=behalf.caller())
        inventory = await view.inventory(require_servers=False)
        unread = [f'Server "{name}": {_not_read(place)}' for name, place in box.config.unread]
        return {
            "servers": [asdict(status) for status in await view.statuses()],
            "tools": [effect_details(tool) for tool in inventory.tools.values()],
            "warnings": [*inventory.left_out, *inventory.cautions],
            "notes": [*inventory.notes, *unread],
            "dormant": sorted(inventory.dormant),
        }


async def _check_model(spec: str | None) -> JsonObject:
    import asyncio

    from tooldeck.lifetime import closed
    from tooldeck.models.choice import ModelChoice

    model, report = None, {"name": spec, "seconds": None, "problem": None}
    try:
        model = ModelChoice(spec, {"max_tokens": 16}, None)
        # With a tool, since an endpoint may chat and yet refuse tools.
        probe = {"name": "ping", "description": "Unused.", "parameters": {"type": "object", "properties": {}}}
        chat, began = (await model.connect()).chat.bind_tools([probe]), time.monotonic()
        await asyncio.wait_for(chat.ainvoke("Reply with OK."), _MODEL_SECONDS)
        return {**report, "name": model.name, "seconds": time.monotonic() - began}
    except Exception as error:
        silent = f"It did not answer within {_MODEL_SECONDS} s. Check the endpoint's address and any proxy."
        problem = silent if isinstance(error, TimeoutError) else describe(error)
        return {**report, "name": model.name if model else spec, "problem": problem}
    finally:
        if model:
            await closed(model.close())


def _took(status: JsonObject) -> str:
    return "" if status["seconds"] is None else f"{status['seconds']:.2f} s"


def login(
    server: Annotated[str, typer.Argument(help="A remote server's name in the config.")],
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the page's address.")] = False,
    redirect_uri: Annotated[
        str | None, typer.Option(help="The loopback address registered for your client_id.")
    ] = None,
    client_credentials: Annotated[
        str | None, typer.Option(metavar="ISSUER", help="Log in as a program, at this authorisation server.")
    ] = None,
    private_key: Annotated[Path | None, typer.Option(help="For --client-credentials: a PEM file to sign with.")] = None,
    forget: Annotated[bool, typer.Option("--forget", help="Delete the stored tokens instead.")] = False,
    user: options.User = None,
    credential: options.Credentials = None,
    config: options.Config = None,
    verbose: options.Verbose = False,
) -> None:
    """Log in to a remote server with OAuth."""
    import webbrowser

    from tooldeck import loop
    from tooldeck.config.callers import entry_for
    from tooldeck.config.servers import load_config
    from tooldeck.toolbox.oauth.login import log_in
    from tooldeck.toolbox.oauth.store import LoginFile, Machine

    def show(url: str) -> None:
        tell(f"Open this page to log in (Ctrl-C gives up):\n{url}")
        if not no_browser:  # on a thread, since some browsers return only when they are closed
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    entries = {entry.name: entry for entry in load_config(config).servers}
    entry = entries.get(server)
    if not entry:
        raise ConfigError(f'There is no server named "{server}".{did_you_mean(server, entries)} See: tooldeck servers')
    if user and not entry.is_personal:
        raise ConfigError(f'All users share the login to "{server}". To give each their own, set "session": "user".')
    entry = entry_for(entry, OnBehalf(user, credential).caller())
    if entry.problem:
        raise ConfigError(f'Server "{server}": {entry.problem}')
    if forget:
        print(f'Forgot the login to "{server}".' if LoginFile(entry).forget() else f'"{server}" has no stored login.')
        return
    if private_key and not client_credentials:
        raise ConfigError("--private-key goes with --client-credentials ISSUER.")
    key = private_key.expanduser().absolute() if private_key else None
    machine = Machine(issuer=client_credentials, private_key=key) if client_credentials else None
    loop.run(log_in(entry, show, redirect_uri=redirect_uri, machine=machine))
    print(f'Logged in to "{server}".')
