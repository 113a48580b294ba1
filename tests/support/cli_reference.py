"""Generates docs/cli.md from the commands' own help. Run this file to write the page again."""

import inspect
from pathlib import Path

import typer.main

from tooldeck.cli import app

PAGE = Path(__file__).resolve().parents[2] / "docs/cli.md"


def _commands(command=None, path="tooldeck"):
    command = command or typer.main.get_command(app)
    yield path, command
    for name, child in getattr(command, "commands", {}).items():
        yield from _commands(child, f"{path} {name}")


def _flags_of(parameter):
    return [*parameter.opts, *parameter.secondary_opts]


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
    PAGE.write_text(reference(), encoding="utf-8")
