"""How well a tool's words tell its effect: python benchmarks/effects.py CATALOGUE [--errors]

A catalogue is JSON, {server: [tool definitions]}. Each tool that its server annotates is judged again with the
annotations hidden, and the two answers are compared. Tools without annotations, such as LiveMCPBench's, are counted.

To make a catalogue of the servers in a config: python benchmarks/effects.py CATALOGUE --list CONFIG
"""

import argparse
import json
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tooldeck import Toolbox, loop
from tooldeck.config.entry import MILDEST_FIRST, Effect
from tooldeck.jsontypes import JsonObject
from tooldeck.toolbox.effects import Assessment, annotations_of, assess


class Case(NamedTuple):
    name: str
    marked: Effect | None
    guess: Assessment


def marked_effect(tool: JsonObject) -> Effect | None:
    """Return what the server says outright. `readOnlyHint: false` alone does not tell a write from a deletion."""
    hints = annotations_of(tool)
    return assess(tool).effect if hints.get("readOnlyHint") or hints.get("destructiveHint") is not None else None


def save_catalogue(config: Path, path: Path) -> None:
    with Toolbox(config, lazy=False) as box:
        inventory = loop.run(box.inventory())
    for name, why in inventory.unavailable.items():
        print(f"Left out {name}: {why}")
    path.write_text(json.dumps({name: found.tools for name, found in inventory.catalogues.items()}), encoding="utf-8")


def print_score(cases: list[Case]) -> None:
    counts = Counter((case.marked, case.guess.effect) for case in cases)
    print("| The server says | Tools |", " | ".join(MILDEST_FIRST), "|")
    for marked in ("read", "write", "destructive", None):
        row = [counts[marked, guess] for guess in MILDEST_FIRST]
        print(f"| {marked or 'nothing'} | {sum(row)} |", " | ".join(map(str, row)), "|")
    print("The same as the server:", sum(counts[effect, effect] for effect in MILDEST_FIRST))
    print("Writes taken for reads:", counts["write", "read"] + counts["destructive", "read"])
    print("Reads that ask:", counts["read", "destructive"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalogue", type=Path)
    parser.add_argument("--list", type=Path, metavar="CONFIG", help="first write the catalogue, from these servers")
    parser.add_argument("--errors", action="store_true", help="name the tools on which the two answers differ")
    options = parser.parse_args()
    if options.list:
        save_catalogue(options.list, options.catalogue)
    catalogue = json.loads(options.catalogue.read_bytes())
    cases = [
        Case(f"{server}__{tool['name']}", marked_effect(tool), assess({**tool, "annotations": None}))
        for server, tools in catalogue.items()
        for tool in tools
    ]
    annotated = {server: sum(marked_effect(tool) is not None for tool in tools) for server, tools in catalogue.items()}
    print("Annotated:", ", ".join(f"{server} {count}" for server, count in annotated.items() if count) or "none")
    print_score(cases)
    for case in cases if options.errors else ():
        if case.marked not in (None, case.guess.effect):
            print(f"{case.name}: {case.marked}, taken for {case.guess.effect} ({case.guess.reason})")


if __name__ == "__main__":
    main()
