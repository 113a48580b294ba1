"""`tools`, `call` and `resources`: what the servers offer, with no model."""

import base64
import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from tooldeck.agent.result import ToolCall, timed_call
from tooldeck.cli import options
from tooldeck.cli.options import AgentFlags, OnBehalf
from tooldeck.cli.terminal.display import plain, print_json, print_rows, save_attachments, summary, tell
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import JsonObject

if TYPE_CHECKING:
    from tooldeck.toolbox.inventory import Inventory
    from tooldeck.toolbox.tool import McpTool
    from tooldeck.toolbox.view import View


def tools(
    search: Annotated[str | None, typer.Option(help="Show only the best matches for a request.")] = None,
    k: Annotated[int, typer.Option("-k", help="How many matches.", min=1)] = 5,
    only: options.Only = None,
    read_only: options.ReadOnly = False,
    user: options.User = None,
    credential: options.Credentials = None,
    config: options.Config = None,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
) -> None:
    """List the tools: what a call does, what the server says of each, and its arguments."""
    with _opened(config, OnBehalf(user, credential), AgentFlags(only=only, read_only=read_only)) as view:
        inventory = _with_warnings(view)
        found = list(inventory.tools.values()) if search is None else inventory.search(search, k)
    if as_json:
        print_json([_details(tool) for tool in found])
    else:
        print_rows(
            [*effect_row(effect_details(tool)), f"({_arguments(tool.args_schema)})  {summary(tool.description)}"]
            for tool in found
        )
    if inventory.forbidden:
        tell(f"note: The config forbids {', '.join(inventory.forbidden)}.")
    for note in [*inventory.notes, *inventory.needs_a_user]:
        tell(f"note: {note}")


def effect_details(tool: "McpTool") -> JsonObject:
    """Return a tool's name, its effect, the reason for that, and its approval."""
    known = tool.assessment
    return {"name": tool.name, "approval": known.approval_of(), "effect": known.effect, "effect_reason": known.reason}


def effect_row(details: JsonObject) -> list[str]:
    """Return `effect_details` as the cells of a table."""
    asks = "asks" if details["approval"] == "ask" else "runs"
    return [details["name"], asks, details["effect"], details["effect_reason"]]


def _details(tool: "McpTool") -> JsonObject:
    return {**tool.summary, "arguments": tool.args_schema, **tool.metadata, **effect_details(tool)}


def _arguments(schema: JsonObject) -> str:
    """An optional one ends in a question mark."""
    required = schema.get("required", ())
    return ", ".join(name if name in required else f"{name}?" for name in schema["properties"])


def call(
    tool: Annotated[str, typer.Argument(help="Its name in `tooldeck tools`, or its server's name for it.")],
    arguments: Annotated[str, typer.Argument(metavar="[JSON]", help="The arguments, as a JSON object.")] = "{}",
    user: options.User = None,
    credential: options.Credentials = None,
    config: options.Config = None,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
) -> None:
    """Call one tool. Naming it here is its approval."""
    from tooldeck import loop
    from tooldeck.config.syntax import parse_json

    values = parse_json(arguments, "The arguments")
    if not isinstance(values, dict):
        raise ConfigError("""The arguments must be a JSON object, such as '{"city": "Oslo"}'.""")
    with _opened(config, OnBehalf(user, credential)) as view:
        made = loop.run(_call(view, tool, values))
    if as_json:
        print_json(made.to_dict())
    elif made.is_error:
        tell(f"error: {made.result}")
    else:
        print(plain(made.result) if sys.stdout.isatty() else made.result)
    save_attachments([made])
    if made.is_error:
        raise typer.Exit(1)


async def _call(view: "View", name: str, arguments: JsonObject) -> ToolCall:
    try:
        tool = await view.current(await view.find(name))
    except ConfigError as error:
        inventory = await view.inventory()
        raise ConfigError("\n".join([str(error), *inventory.warnings, *inventory.needs_a_user])) from None
    return await timed_call(tool, arguments, tool.outcome_of(arguments))


def resources(
    server: Annotated[str | None, typer.Argument(help="List only this server's.")] = None,
    uri: Annotated[str | None, typer.Argument(help="Read this one.")] = None,
    user: options.User = None,
    credential: options.Credentials = None,
    config: options.Config = None,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
) -> None:
    """List the servers' resources, or read one."""
    from tooldeck import loop

    with _opened(config, OnBehalf(user, credential)) as view:
        if server and uri:
            read = loop.run(view.read_resource(server, uri))
            _print_content(read.text, read.attachments, as_json)
            return
        if not server:
            _with_warnings(view)
        found = loop.run(view.resources(server))
    if as_json:
        print_json(found)
    elif found:
        print_rows([row["server"], row["uri"], summary(row["description"] or row["name"])] for row in found)
    else:
        tell(f'"{server}" has no resources.' if server else "No server has resources.")


def _print_content(text: str, attachments: list[dict[str, str]], as_json: bool) -> None:
    is_one_file = len(attachments) == 1 and "\n" not in text
    if as_json:
        print_json({"text": text, "attachments": attachments})
    elif is_one_file and sys.stdout.isatty():
        tell(f"This is {attachments[0]['mime_type']} data. To save it, add: > FILE")
    elif is_one_file:
        sys.stdout.buffer.write(base64.b64decode(attachments[0]["data"] + "=="))
    else:
        sys.stdout.write(f"{plain(text).rstrip()}\n" if sys.stdout.isatty() else text)


@contextlib.contextmanager
def _opened(config: options.Config, behalf: OnBehalf, flags: AgentFlags | None = None) -> "Iterator[View]":
    from tooldeck import Toolbox

    with contextlib.closing(Toolbox(config)) as box:
        yield box.view(flags.scope() if flags else None, behalf.caller())


def _with_warnings(view: "View") -> "Inventory":
    from tooldeck import loop

    inventory = loop.run(view.inventory())
    for warning in [*inventory.warnings, *inventory.mistakes_in_scope([])]:
        tell(f"warning: {warning}")
    return inventory
