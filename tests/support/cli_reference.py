"""Generates docs/cli.md from the commands' own help. Run this file to write the page again."""

import inspect
from collections import Counter
from pathlib import Path

import typer.main

from tooldeck.cli import app

PAGE = Path(__file__).resolve().parents[2] / "docs/cli.md"
FEWEST_SHARING = 5  # commands; a flag that so many have is described once


def _commands(command=None, path="tooldeck"):
    command = command or typer.main.get_command(app)
    yield path, command
    for name, child in getattr(command, "commands", {}).items():
        yield from _commands(child, f"{path} {name}")


def _flags_of(parameter):
    return [*parameter.opts, *parameter.secondary_opts]


def _table(rows):
    cells = [f"| `{name}` | {text.replace('|', '/')} |" for name, text in rows]
    return ["", "| | |", "|---|---|", *cells] if rows else []


def _names_of(command):
    arguments = [it for it in command.params if it.param_type_name == "argument"]
    return {it.name: (it.metavar or it.name).upper().strip("[]") for it in arguments}


def _rows_of(command):
    return [(_names_of(command).get(it.name) or ", ".join(_flags_of(it)), it.help) for it in command.params if it.help]


def reference():
    commands = list(_commands())[1:]
    uses = Counter(row for _, command in commands for row in _rows_of(command))
    shared = [row for row, count in uses.items() if row[0].startswith("-") and count >= FEWEST_SHARING]
    lines = [
        "# Command line",
        "",
        "Answers go to stdout, and progress to stderr. The exit codes are those of a [Result](python.md#result).",
        "This page is generated from the code.",
        "",
        "## Shared flags",
        "",
        "Each command below says which of these it takes.",
        *_table(shared),
    ]
    for path, command in commands:
        names, rows = _names_of(command), _rows_of(command)
        usage = [names[it.name] if it.required else f"[{names[it.name]}]" for it in command.params if it.name in names]
        lines += ["", f"## {' '.join([path, *usage])}", "", inspect.cleandoc(command.help or "")]
        lines += _table([row for row in rows if row not in shared])
        taken, others = (
            [f"`{row[0].partition(',')[0]}`" for row in shared if (row in rows) is it] for it in (True, False)
        )
        if len(taken) > len(others):
            lines += ["", f"It takes all the shared flags{' except ' if others else ''}{', '.join(others)}."]
        elif taken:
            lines += ["", f"Of the shared flags, it takes {', '.join(taken)}."]
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
