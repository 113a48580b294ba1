"""A batch that 0.3.0 ran for five of its six rows, the program compiled from it, and that program's queued batch."""

import csv
import json
import shutil
from pathlib import Path

import psycopg
import pytest
from support.batches import query, records, workers, write_rows
from support.command import tooldeck
from support.compiling import Author
from support.servers import raw, wait_until, write_config

from tooldeck import Agent

STORED = Path(__file__).with_name("0.3")
OFFICE = json.loads((STORED / "office.json").read_bytes())  # the program's header has digests of its tools
UNLIKE = "is unlike those that it was compiled from"


def install(folder, **changes):
    """Copy the stored files, and set up their server with those changes to what `stock` gives."""
    shutil.copytree(STORED / folder, ".", dirs_exist_ok=True)
    stock = OFFICE["results"]["stock"]
    stock = stock | {"structuredContent": stock["structuredContent"] | changes}
    write_config(office=raw(*OFFICE["tools"], results={"stock": stock}))


def tools_in(record):
    return [made["tool"] for made in record["tool_calls"]]


def test_rows_are_known_in_any_order_and_the_program_does_the_last(model):
    install("compiled")
    names = ["Fay", "Dmitri", "Ann", "陈静", "Ann", "Bert"]
    write_rows([{"name": name} for name in names])
    done = tooldeck("batch", "job", "rows.csv", "-o", "out.csv")
    assert (done.returncode, model.requests) == (0, []), done.stderr
    new, *earlier = records("out.csv.jsonl")
    stored = records(STORED / "compiled/out.csv.jsonl")
    assert earlier == [stored[was] | {"id": now} for now, was in enumerate([4, 0, 2, 3, 1], 2)]
    assert (new["ran_by"], new["tool_calls"][1]["arguments"]) == ("program", {"name": "Fay", "count": 4})
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as table:
        assert [(row["name"], row["status"]) for row in csv.DictReader(table)] == [(name, "ok") for name in names]


@pytest.mark.parametrize("change", [{"left": "4"}, {"status": "READY"}])
def test_the_program_hands_over_before_it_writes_if_a_result_has_changed(change, model):
    install("compiled", **change)
    with Agent(audit=0) as agent:
        result = agent.run(template="job", variables={"name": "Fay"})
    assert (result.ran_by, [made.tool for made in result.tool_calls]) == ("both", ["stock"])
    assert UNLIKE in result.warnings[0]


def test_the_program_is_set_aside_under_another_prompt(model):
    install("compiled")
    with Agent(audit=0) as agent:
        result = agent.run(template="job", variables={"name": "Fay"}, prompt="Ship nothing.")
    assert result.ran_by == "agent" and "not made for this system prompt" in result.warnings[0]


def test_the_runs_compile_again_and_the_program_is_known_as_unedited(start_host):
    install("compiled")
    author = start_host(Author)
    author.drafts = [Path("prompts/job.py").read_text(encoding="utf-8").partition("# ///\n")[2]]
    done = tooldeck("compile", "job", "out.csv", "--yes")
    assert (done.returncode, done.stderr.count(", passed:")) == (0, 4), done.stderr
    assert 'gave {"left": 4, "status": "ready"}' in author.briefs[0]


@pytest.mark.parametrize("change", [{}, {"left": "4"}])
def test_queued_jobs_keep_their_program_and_their_must_call(change, model, postgres):
    """The program had done Ida's row, and had handed over Maximilian's, which the model had shipped but not answered.

    The other two were waiting. It hands over long names, and today's model ships nothing.
    """
    install("queue", **change)
    with psycopg.connect(postgres) as connection:
        connection.execute(Path("database.sql").read_bytes())
    query(postgres, "UPDATE procrastinate_workers SET last_heartbeat = now() - interval '1 day'")
    query(postgres, "UPDATE tooldeck_locks SET taken = now()")  # an older one is honoured while the server is new
    Path("prompts").rename("away")  # the worker has only what travelled

    with workers(1):
        wait_until(lambda: query(postgres, "SELECT * FROM tooldeck_rows WHERE result IS NULL") == [], 200)
    Path("away").rename("prompts")
    tooldeck("batch", "job", "rows.csv", "-o", "out.jsonl", "--queue", "--user", "ann")

    assert [(it["input"]["name"], it["ran_by"], it["error_code"], tools_in(it)) for it in records()] == [
        ("Ida", "program", None, ["stock", "ship"]),
        ("Maximilian", "both", None, ["stock", "ship"]),
        ("Jo", "both", "check_failed", ["stock"]) if change else ("Jo", "program", None, ["stock", "ship"]),
        ("Bartholomew", "both", "check_failed", ["stock"]),
    ]
    assert (UNLIKE in str(records()[2]["warnings"]), model.refusals) == (bool(change), [])
    assert query(postgres, "SELECT * FROM tooldeck_rows") == []
