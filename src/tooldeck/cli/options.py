"""The flags that several commands share, and the Agent that they describe."""

import contextlib
import functools
import inspect
import json
import logging
import os
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tooldeck.errors import ConfigError
from tooldeck.jsontypes import JsonObject

if TYPE_CHECKING:
    from tooldeck import Agent, Toolbox
    from tooldeck.agent.options import UserOptions
    from tooldeck.config.callers import Caller
    from tooldeck.config.servers import ConfigSource
    from tooldeck.toolbox.scope import Scope

Command = Callable[..., None]

MAX_RUNS = 256
EXIT_CODES = {"ok": 0, "error": 1, "paused": 3, "limit": 4}


def _show_traffic(verbose: bool) -> bool:
    if verbose:
        logging.getLogger("tooldeck").setLevel(logging.DEBUG)
    return verbose


_option = functools.partial(typer.Option, show_default=False)

Config = Annotated[Path | None, _option("--config", "-c", help="The MCP servers. Default: ./servers_config.json.")]
AsJson = Annotated[bool, _option("--json", help="Print JSON.")]
Verbose = Annotated[bool, _option("--verbose", "-v", help="Show the traffic on stderr.", callback=_show_traffic)]
MaxRuns = Annotated[int, typer.Option(min=1, help="The most runs at once; more are refused.")]
Thread = Annotated[str | None, _option("--thread", help="Keep the conversation under this id.")]
ThreadId = Annotated[str, typer.Argument(help="The thread's id.", show_default=False)]
Schema = Annotated[Path | None, _option("--schema", help="A JSON Schema file that the answer must fit.")]
Model = Annotated[str | None, _option("--model", "-m", help="[provider:]name, or local. Default: TOOLDECK_MODEL.")]
Only = Annotated[list[str] | None, _option(help="Use only these servers, or tools: a glob such as 'files__read_*'.")]
ReadOnly = Annotated[bool, _option("--read-only", help="Use only the tools that are marked read-only.")]
Yes = Annotated[bool, _option("--yes", "-y", help="Approve the calls that would ask, unless they come with a reason.")]
Project = Annotated[
    Path | None, _option("--project", help="Use the recorded runs and counts of that folder. Default: the config's.")
]
User = Annotated[str | None, _option("--user", help="Act as this user, who has threads of their own.")]
Credentials = Annotated[
    list[str] | None,
    _option("--credential", metavar="NAME", help="Fill ${user.NAME} in the config from the environment's NAME."),
]


class OnBehalf:
    """Whom the runs are for. Credentials come from the environment, since anyone can read a process's arguments."""

    def __init__(self, user: str | None = None, credentials: list[str] | None = None) -> None:
        names = credentials or []
        self.user = user
        self.options: UserOptions = {"user": user, "credentials": {name: _credential(name) for name in names} or None}
        self.flags = [] if user is None else ["--user", user]  # for a command that goes on with the thread
        for name in names:
            self.flags += ["--credential", name]

    def caller(self, thread: str = "command") -> "Caller":
        """Return the caller for a command that uses servers with no run. Unless it has a thread, it counts as one."""
        from tooldeck.config.callers import Caller
        from tooldeck.threads.store import check_user

        if self.user is not None:
            check_user(self.user)
        return Caller(self.user, self.options["credentials"] or {}, thread, is_just_looking=not self.flags)


def _credential(name: str) -> str:
    """The messages leave out the name, in case it is the value itself."""
    how = "--credential takes the name of an environment variable, such as CRM_TOKEN, and never the value."
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ConfigError(how)
    if not os.environ.get(name):
        which = name if name.isupper() and "_" in name else "That variable"
        raise ConfigError(f"{which} is not set. {how} Set it in the environment or in .env.")
    return os.environ[name]


@dataclass(frozen=True, kw_only=True)
class AgentFlags:
    """The flags of every command that starts tasks. A field becomes a flag, and the Agent's argument of that name."""

    model: Model = None
    fallback_model: Annotated[str | None, _option(help="The model to use when that one fails.")] = None
    prompt: Annotated[str | None, _option(help="The system prompt: a name in prompts/, a file or text.")] = None
    skills: Annotated[
        list[str] | None, _option(metavar="FOLDER", help="A skill, or a folder of skills. Default: skills/.")
    ] = None
    max_steps: Annotated[int | None, _option(help="The most model calls for a task. Default: 25.", min=1)] = None
    timeout: Annotated[float | None, _option(help="The most seconds for a task.")] = None
    max_total_tokens: Annotated[int | None, _option(help="Stop a task that has used so many tokens.", min=1)] = None
    temperature: Annotated[float | None, _option(help="The model's temperature.")] = None
    top_p: Annotated[float | None, _option(help="The model's top_p.")] = None
    max_tokens: Annotated[int | None, _option(help="The most tokens in one reply.", min=1)] = None
    reasoning_effort: Annotated[str | None, _option(help="How hard the model thinks, such as low or high.")] = None
    extra_body: Annotated[str | None, _option(help="A JSON object of more fields for each model request.")] = None
    only: Only = None
    read_only: ReadOnly = False
    code: Annotated[bool | None, _option("--code/--no-code", help="Let the model write code that calls tools.")] = None
    program: Annotated[bool | None, _option("--program/--no-program", help="Use a template's program, if any.")] = None
    audit: Annotated[
        float | None, _option(help="The share of a program's runs that the agent checks. Default: 0.01.", min=0, max=1)
    ] = None
    no_record: Annotated[bool, _option("--no-record", help="Keep no record of the runs in the thread store.")] = False
    no_stream: Annotated[bool, _option("--no-stream", help="Ask the model for whole replies.")] = False
    yes: Yes = False

    def given(self) -> dict[str, Any]:
        """Return the flags that were given, by field name."""
        values = {field: getattr(self, field.name) for field in fields(self)}
        return {field.name: value for field, value in values.items() if value != field.default}

    def arguments(self) -> dict[str, Any]:
        """Return the arguments for the Agent, which keeps its defaults for the flags that were not given."""
        arguments = self.given()
        if arguments.pop("yes", False):
            arguments["approve"] = True
        if arguments.pop("no_stream", False):
            arguments["streaming"] = False
        arguments.pop("no_record", None)  # see `make_agent`
        if self.only:
            arguments["only"] = names_in(self.only)
        if self.extra_body is not None:
            arguments["extra_body"] = _extra_body(self.extra_body)
        return arguments

    def scope(self) -> "Scope":
        """What --only and --read-only leave."""
        from tooldeck.toolbox.scope import Scope

        return Scope().narrowed(self.arguments().get("only"), self.read_only)

    def make_agent(self, config: "ConfigSource | Toolbox", *, has_program: bool = False) -> "Agent":
        """The Agent that they describe. One that is known to have a program needs no model."""
        from tooldeck import Agent

        arguments = self.arguments()
        if has_program:
            arguments.setdefault("program", True)
        return Agent(config, record=not self.no_record, **arguments)


def names_in(values: list[str]) -> list[str]:
    """Return the names of a flag that may be repeated, or may list its names with commas."""
    return [name for value in values for name in re.split("[,，]", value)]


def _extra_body(text: str) -> JsonObject:
    with contextlib.suppress(ValueError):
        body = json.loads(text)
        if isinstance(body, dict):
            return body
    raise ConfigError("""--extra-body must be a JSON object, such as '{"enable_thinking": false}'.""")


def with_agent_flags(*, without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Show Typer a command's keyword-only `flags` parameter as the fields of AgentFlags."""
    shared = {name: flag for name, flag in inspect.signature(AgentFlags).parameters.items() if name not in without}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(**values: Any) -> None:
            flags = AgentFlags(**{name: values.pop(name) for name in shared})
            command(flags=flags, **values)

        parameters: list[inspect.Parameter] = []
        for parameter in inspect.signature(command).parameters.values():
            parameters += shared.values() if parameter.name == "flags" else [parameter]
        with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return with_flags

    return decorate


def as_typed(names: Collection[str]) -> str:
    """Parameters' names as a list of flags, for a message."""
    return ", ".join(f"--{name.replace('_', '-')}" for name in names)


def read_schema(path: Path) -> JsonObject:
    """The file that --schema names."""
    from tooldeck.config.syntax import read_data

    schema = read_data(path)
    if not isinstance(schema, dict):
        raise ConfigError(f'{path} is not a JSON Schema. One looks like {{"type": "object", "properties": {{...}}}}.')
    return schema
