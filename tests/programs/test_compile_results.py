"""A draft's checks get of each result what a real run gets, and a change in it is noticed, for ordinary servers."""

import sys
from pathlib import Path

import pytest
from support import set_variables
from support.batches import write_rows
from support.compiling import Author
from support.model import call
from support.servers import lines, write_config
from typer.testing import CliRunner

from tooldeck import Agent
from tooldeck.cli import app

SERVER = """
import json, pathlib
from mcp.server.fastmcp import FastMCP

server = FastMCP("shop", log_level="WARNING")

def orders(n):
    status = "LOST" if pathlib.Path("changed").exists() else "lost"
    return [{"id": f"o{n}-{at}", "status": status} for at in range(n % 3)]

@server.tool()
def get_untyped(n: int):
    return orders(n)

@server.tool()
def get_typed(n: int) -> list[dict]:
    return orders(n)

@server.tool()
def get_text(n: int) -> str:
    return json.dumps(orders(n), indent=2)

@server.tool()
def get_lines(n: int):
    return [f"{order['id']} {order['status']}" for order in orders(n)]

@server.tool()
def get_version(n: int):
    return f"{n}.5" if n % 2 else "[1, 2]"

@server.tool()
def add_note(text: str) -> str:
    with open("ledger", "a") as file:
        print(text, file=file)
    return "Noted."

server.run()
"""
LOST = "[order['id'] for order in found if order['status'] == 'lost']"
READERS = {
    "untyped": ("get_untyped", LOST),
    "typed": ("get_typed", LOST),
    "text": ("get_text", LOST),
    "text, parsed": ("get_text", LOST.replace("found", "json.loads(found)")),
    "lines": ("get_lines", "[line.split()[0] for line in found if line.endswith('lost')]"),
}


def lost_of(n):
    return f"{n}: {' '.join(f'o{n}-{at}' for at in range(n % 3))}."


@pytest.fixture
def author(monkeypatch):
    Path("server.py").write_text(SERVER, encoding="utf-8")
    write_config(shop={"command": sys.executable, "args": ["server.py"], "cwd": str(Path.cwd())})
    Path("prompts").mkdir()
    Path("prompts/job.md").write_text("Note {n}", encoding="utf-8")
    with Author() as model:
        set_variables(monkeypatch, model.environment)
        yield model


def compile_from(author, numbers, tool, note_of, source, *, is_batch=True):
    def plan(task):
        n = int(task.split()[1])
        return [[call(tool, n=n)], [call("add_note", text=note_of(n))]]

    author.plan, author.drafts = plan, [f"import json\nfound = await {tool}(n=int(row['n']))\n{source}"]
    if is_batch:
        write_rows([{"n": n} for n in numbers])
        CliRunner().invoke(app, ["batch", "job", "rows.csv", "-o", "out.jsonl"], catch_exceptions=False)
    else:
        with Agent(record=True) as agent:
            assert all(agent.run(template="job", variables={"n": n}).ok for n in numbers)
    done = CliRunner().invoke(app, ["compile", "job", "--yes", *["out.jsonl"] * is_batch], catch_exceptions=False)
    assert (done.exit_code, done.stderr.count(", passed:"), len(author.briefs)) == (0, len(numbers), 1), done.stderr
    Path("ledger").unlink()
    author.plan = lambda task: ["I will look into it."]


@pytest.mark.parametrize(("reader", "is_batch"), [*((reader, True) for reader in READERS), ("lines", False)])
def test_lists_of_any_length_pass_and_a_changed_label_hands_over(author, reader, is_batch):
    tool, ids = READERS[reader]
    source = f"ids = {ids}\nawait add_note(text=f\"{{row['n']}}: {{' '.join(ids)}}.\")"
    compile_from(author, [2, 5, 8, 11], tool, lost_of, source, is_batch=is_batch)  # every run has two items
    with Agent(audit=0) as agent:
        results = [agent.run(template="job", variables={"n": n}) for n in (12, 13, 14)]
        assert [(result.ran_by, result.warnings) for result in results] == [("program", [])] * 3
        Path("changed").touch()
        results = [agent.run(template="job", variables={"n": n}) for n in (16, 17)]
    assert all("is unlike those that it was compiled from" in result.warnings[0] for result in results)
    assert lines("ledger") == list(map(lost_of, (12, 13, 14)))


def test_runs_with_no_item_or_one_are_checked_as_lists(author):
    source = f"ids = {LOST}\nawait add_note(text=f\"{{row['n']}}: {{' '.join(ids)}}.\")"
    compile_from(author, [0, 1, 3, 4], "get_untyped", lost_of, source)
    with Agent(audit=0) as agent:
        assert agent.run(template="job", variables={"n": 5}).ran_by == "program"
    assert lines("ledger") == [lost_of(5)]


def test_text_that_looks_like_data_is_text_in_checks_too(author):
    def note_of(n):
        return f"{n}.5" if n % 2 else "[1,2]"

    compile_from(author, [1, 2, 3, 4], "get_version", note_of, "await add_note(text=found.replace(' ', ''))")
