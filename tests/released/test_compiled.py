"""A batch that 0.2.0 recorded for five of its six rows, and the program that it compiled from them."""

import csv
import shutil
from pathlib import Path

import pytest
from support.batches import records
from support.command import tooldeck
from support.compiling import Author
from support.servers import raw, write_config

STORED = Path(__file__).with_name("0.2") / "compiled"
BY_NAME = {"type": "object", "properties": {"name": {"type": "string"}}}
# The program's header has digests of these.
TOOLS = [
    {"name": "stock", "inputSchema": BY_NAME, "annotations": {"readOnlyHint": True}},
    {"name": "ship", "inputSchema": {"type": "object"}},
]
STOCK = {"content": [{"type": "text", "text": "Some are left."}], "structuredContent": {"left": 4}}


@pytest.fixture
def author(start_host):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    write_config(shop=raw(*TOOLS, results={"stock": STOCK}))
    return start_host(Author)


def test_the_program_does_the_last_row_and_the_table_is_known_as_the_batchs(author):
    done = tooldeck("batch", "job", "rows.csv", "-o", "out.csv")
    assert (done.returncode, author.requests) == (0, []), done.stderr
    *earlier, last = records("out.csv.jsonl")
    assert earlier == records(STORED / "out.csv.jsonl")
    assert (last["ran_by"], last["tool_calls"][1]["arguments"]) == ("program", {"name": "Fay", "count": 4})
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as table:
        assert [row["status"] for row in csv.DictReader(table)] == ["ok"] * 6


def test_the_runs_compile_again_and_the_program_is_known_as_unedited(author):
    author.drafts = [Path("prompts/job.py").read_text(encoding="utf-8").partition("# ///\n")[2]]
    done = tooldeck("compile", "job", "out.csv", "--yes")
    assert done.returncode == 0, done.stderr
    assert "saw: 3 passed" in done.stderr and "did not see: 2 passed" in done.stderr
    assert 'gave {"left": 4}' in author.briefs[0]
    assert "Any date but 2026-12-25" in done.stderr
