"""What is promised, a line for each thing, and the command reference. Run this file to write both again.

A line says that something works, so a compatible change only adds lines.
"""

import dataclasses
import inspect
import re
import sys
import typing
from pathlib import Path

import typer.main
from langchain_core.language_models import BaseChatModel

import tooldeck
import tooldeck.rag.knowledge
import tooldeck.testing
from tooldeck.agent.threads import ThreadInfo, Threads, WholeThread
from tooldeck.cli import app
from tooldeck.llamaindex import as_tools
from tooldeck.testing import ScriptedModel

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests"))  # when this file is run by itself

from support.surface_fields import json_fields  # noqa: E402
from support.surface_keys import config_keys, settings, template_keys  # noqa: E402

SNAPSHOT, REFERENCE = ROOT / "tests/public_surface.txt", ROOT / "docs/cli.md"
RELEASED = [ROOT / "tests/released/public_surface.txt", ROOT / "tests/released/0.2/public_surface.txt"]


def calls(name, function):
    """Each way to call it by position, and each keyword with its default."""
    parameters = [given for given in inspect.signature(function).parameters.values() if given.name != "self"]
    positional = [given for given in parameters if given.kind is given.POSITIONAL_OR_KEYWORD]
    keywords = [given for given in parameters if given.kind is given.KEYWORD_ONLY]
    required = [f"{given.name}=" for given in keywords if given.default is given.empty]
    fewest = sum(given.default is given.empty for given in positional)
    for count in range(fewest, len(positional) + 1):
        yield f"{name}({', '.join([given.name for given in positional[:count]] + required)})"
    yield from (f"{name}({given.name}={given.default!r})" for given in parameters if given.default is not given.empty)


def members(kind):
    """Its own and those it inherits, except from Python itself."""
    for name, member in inspect.getmembers(kind):
        is_internal = name.startswith("_") or (inspect.getdoc(member) or "").startswith("Internal:")
        if is_internal or hasattr(Exception, name):
            continue
        if inspect.isfunction(member) or inspect.ismethod(member):
            yield from calls(f"{kind.__name__}.{name}", member)
        else:
            yield f"{kind.__name__}.{name}"


def _run_options():
    for given in inspect.signature(tooldeck.Agent.run).parameters.values():
        if given.kind is given.KEYWORD_ONLY:
            yield given.name
        elif given.kind is given.VAR_KEYWORD:
            (options,) = typing.get_args(given.annotation)
            yield from options.__annotations__


def _python():
    knowledge = [getattr(tooldeck.rag.knowledge, name) for name in tooldeck.rag.knowledge.__all__]
    returned = [type(tooldeck.Result(status="ok").usage), ThreadInfo, WholeThread]
    for item in [*(getattr(tooldeck, name) for name in tooldeck.__all__), *returned, as_tools, *knowledge]:
        if dataclasses.is_dataclass(item):
            names = [field.name for field in dataclasses.fields(item)]
            yield from (f"{item.__name__}.{name}" for name in names if not name.startswith("_"))
        elif item in (tooldeck.NoSuchThread, tooldeck.ThreadBusy):  # to be caught, not made
            yield item.__name__
        else:
            yield from calls(item.__name__, item)
        if inspect.isclass(item):
            yield from members(item)
    yield from members(Threads)
    yield from (f"testing.{name}" for name in tooldeck.testing.__all__)
    yield from (line for line in members(ScriptedModel) if not hasattr(BaseChatModel, re.split(r"[.(]", line)[1]))
    yield from (f"run option {name}" for name in _run_options())
    yield from (f"Event type {name}" for name in typing.get_args(tooldeck.Event.__annotations__["type"]))


def _commands(command=None, path="tooldeck"):
    command = command or typer.main.get_command(app)
    yield path, command
    for name, child in getattr(command, "commands", {}).items():
        yield from _commands(child, f"{path} {name}")


def _flags_of(parameter):
    return [*parameter.opts, *parameter.secondary_opts]


def _command_line():
    for path, command in _commands():
        yield path
        yield from (f"{path} {flag}" for parameter in command.params for flag in _flags_of(parameter))


def surface():
    return sorted({*_python(), *_command_line(), *settings(), *config_keys(), *template_keys(), *json_fields()})


def reference():
    lines = [
        "# Command line",
        "",
        "Answers go to stdout, and progress to stderr. The exit codes are those of a [Result](python.md#result).",
        "This page is generated from the code.",
    ]
    for path, command in list(_commands())[1:]:
        arguments = [it for it in command.params if it.param_type_name == "argument"]
        names = {it.name: (it.metavar or it.name).upper().strip("[]") for it in arguments}
        usage = [names[it.name] if it.required else f"[{names[it.name]}]" for it in arguments]
        lines += ["", f"## {' '.join([path, *usage])}", "", inspect.cleandoc(command.help or "")]
        rows = [(names.get(it.name) or ", ".join(_flags_of(it)), it.help) for it in command.params if it.help]
        if rows:
            lines += ["", "| | |", "|---|---|", *(f"| `{name}` | {text.replace('|', '/')} |" for name, text in rows)]
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join([*surface(), ""]), encoding="utf-8")
    REFERENCE.write_text(reference(), encoding="utf-8")
