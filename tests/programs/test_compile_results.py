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
def get_names(n: int):
    return {0: "No orders found", 1: ["Anna"], 9: []}.get(n, ["Ann", "Bo"][: n % 2 + 1] + ["Cy"])

@server.tool()
def get_or_message(n: int):
    return orders(n) or "No orders found"

@server.tool()
def get_stock(n: int):
    return {"left": n, "size": "S"}

@server.tool()
def get_version(n: int):
    return f"1.{n}"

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
    "text, parsed": ("get_text", LOST.replace("found", "json.loads(found)")),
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
    done = try_to_compile(author, numbers, tool, note_of, source, is_batch=is_batch)
    assert (done.exit_code, done.stderr.count(", passed:"), len(author.briefs)) == (0, len(numbers), 1), done.stderr


def try_to_compile(author, numbers, tool, note_of, source, *, is_batch=True):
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
    Path("ledger").unlink()
    author.plan = lambda task: ["I will look into it."]
    return done


def who_does(*numbers):
    with Agent(audit=0) as agent:
        return [agent.run(template="job", variables={"n": n}).ran_by for n in numbers]


@pytest.mark.parametrize(("reader", "is_batch"), [*((reader, True) for reader in READERS), ("untyped", False)])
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


@pytest.mark.parametrize("is_batch", [True, False])
def test_a_lone_text_is_an_item_once_a_run_has_shown_an_empty_list(author, is_batch):
    source = "await add_note(text=f\"{row['n']}: {' '.join([line.split()[0] for line in found])}.\")"
    compile_from(author, [2, 3, 5, 8], "get_lines", lost_of, source, is_batch=is_batch)
    assert who_does(12, 13, 14) == ["program"] * 3 and lines("ledger") == list(map(lost_of, (12, 13, 14)))


def test_a_tool_that_never_showed_a_list_hands_over_at_its_first(author):
    source = "await add_note(text=f\"{row['n']}: {found['id'] if found else ''}.\")"
    compile_from(author, [0, 1, 3, 4], "get_untyped", lost_of, source)
    assert who_does(5, 6, 7) == ["both", "program", "program"] and lines("ledger") == [lost_of(6), lost_of(7)]


def test_digits_stay_text_in_checks_and_afterwards(author):
    source = "kept = [found]\nawait add_note(text='v' + kept[0])"
    compile_from(author, [6, 7, 8, 9], "get_version", lambda n: f"v1.{n}", source)
    assert who_does(10) == ["program"] and lines("ledger") == ["v1.10"]


@pytest.mark.parametrize(
    ("source", "note_of", "n"),
    [
        ("str('Ann' in found)", lambda n: str(n < 9), 1),
        ("'+'.join([name for name in found])", lambda n: {0: "Ann+Cy", 1: "Ann+Bo+Cy"}[n % 2] * (n < 9), 0),
    ],
    ids=["a name that contains another", "a message"],
)
def test_a_lone_text_in_place_of_a_list_of_texts_hands_over(author, source, note_of, n):
    compile_from(
        author, [2, 3, 4, 5], "get_names", lambda n: f"<{note_of(n)}>", f"await add_note(text='<' + {source} + '>')"
    )
    assert who_does(n, 7, 9) == ["both", "program", "program"]
    assert lines("ledger") == [f"<{note_of(7)}>", f"<{note_of(9)}>"]


@pytest.mark.parametrize("is_batch", [True, False])
def test_a_list_that_is_stored_before_it_is_used_is_still_a_list(author, is_batch):
    source = "pages = []\npages.append(found)\nby = {'all': pages[0]}\nawait add_note(text=str(len(by['all'])))"
    compile_from(author, [1, 2, 3, 4, 5], "get_untyped", lambda n: str(n % 3), source, is_batch=is_batch)
    assert 'gave [{"id": "o1-0", "status": "lost"}]' in author.briefs[0]
    assert who_does(6, 7, 8) == ["program"] * 3 and lines("ledger") == ["0", "1", "2"]


def test_a_message_in_place_of_records_is_text_once_a_run_has_shown_it(author):
    source = "await add_note(text=str(0 if isinstance(found, str) else len(found)))"
    compile_from(author, [2, 3, 5, 6], "get_or_message", lambda n: str(n % 3), source)
    assert who_does(9, 10, 11) == ["program"] * 3 and lines("ledger") == ["0", "1", "2"]


def test_no_draft_passes_on_the_layout_of_json_which_a_batch_does_not_keep(author):
    source = "await add_note(text=found.splitlines()[0].split(',')[0].removeprefix('{\"left\": '))"
    done = try_to_compile(author, [1, 2, 3, 4], "get_stock", str, source)
    assert (done.exit_code, ", passed:" in done.stderr) == (1, False)
