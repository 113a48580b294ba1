"""A program's runs, hand-overs, audits and tokens are counted, and `tooldeck prompts` shows them."""

import contextlib
import json
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from support.batches import workers, write_rows
from support.command import tooldeck
from support.compiling import Author
from support.model import call
from support.programs import ledger, with_ledger, write_program
from support.servers import shop, wait_until, write_config
from support.web import serving

from tooldeck import Agent
from tooldeck.agent import recorder
from tooldeck.agent.programs import counting
from tooldeck.threads.counts import Counts
from tooldeck.threads.store import Store

PROGRAM = """
if row["name"] == "odd":
    hand_over("it is odd")
if row["name"] == "hard":
    await ask("What now?")
await ship(ledger=LEDGER, text=row["name"])
"""


@pytest.fixture(params=["sqlite", "postgres"])
def table(request):
    if request.param == "postgres":
        request.getfixturevalue("postgres")
    with contextlib.closing(Store()) as store:
        store.open()  # so the database is of the current format, and has no counts yet
        yield store.counts


@pytest.fixture(autouse=True)
def project(model):
    write_program(PROGRAM)
    write_config(shop=shop())
    model.usage = {"prompt_tokens": 90, "completion_tokens": 10}


def calls(tool, text):
    return [[call(tool, ledger=str(Path("ledger").absolute()), text=text)], "Done."]


def run(agent, name, **options):
    return agent.run(template="prompts/job.md", variables={"name": name}, **options)


def shown():
    return json.loads(tooldeck("prompts", "job", "--json").stdout)[0]["program"]


def test_processes_count_at_once_and_each_run_has_a_number_of_its_own(table):
    source = (
        "from tooldeck.threads.store import Store; from tooldeck.threads.counts import Counts; store = Store();"
        "print([store.counts.add('key', Counts(runs=1, tokens=2**40)).runs for _ in range(100)])"
    )
    others = [subprocess.Popen([sys.executable, "-c", source], stdout=subprocess.PIPE) for _ in range(3)]
    numbers = [number for other in others for number in json.loads(other.communicate(timeout=120)[0])]
    assert sorted(numbers) == list(range(1, 301))
    assert table.read(["key", "other"]) == {"key": Counts(runs=300, tokens=300 * 2**40), "other": Counts()}


def test_tokens_saved_are_the_agent_s_own_less_hand_overs_asks_and_audits(box, model, table):
    model.steps = calls("ship", "Ann")
    with Agent(box, record=True) as agent:
        for name in ["Ann"] * 5 + ["odd", "hard"]:
            model.steps = ["Go on."] if name == "hard" else calls("ship", "Ann")
            assert run(agent, name).ok
        assert (shown()["runs"], shown()["hand_overs"], shown()["tokens_saved"]) == (7, 1, None)
        assert "tokens saved unknown" in tooldeck("prompts", "job").stdout
        model.steps = [[call("stock", item="a")], *calls("ship", "Ann")]
        assert run(agent, "Ann", program=False).usage.total_tokens == 300
        model.steps = ["These say nothing of the template."]
        run(agent, "Ann", task="And be quick.")
        run(agent, "Ann", program=False, history=[("user", "Hello"), ("assistant", "Hello")])
    model.steps = calls("ship", "Bob")
    with Agent(box, record=True, audit=1) as agent:
        run(agent, "Ann")
    assert shown() == {
        "runs": 8,
        "hand_overs": 1,
        "audits": 1,
        "disagreements": 1,
        "inconclusive": 0,
        "tokens_saved": 8 * 300 - 200 - 100 - 100,
        "last_disagreement": "the agent called shop__ship with other values for text",
        "set_aside": False,
    }
    *_, headings, row, last = tooldeck("prompts").stdout.splitlines()
    assert headings.startswith("program") and row.split() == ["job.py", "8", "1", "1", "1", "0", "2,000"]
    assert last.startswith("The last disagreement with job.py: the agent called shop__ship")


def test_runs_that_pause_are_counted_once_with_all_their_tokens(box, model):
    model.steps = calls("refund", "odd")
    with Agent(box, record=True) as agent:
        for name, program in [("odd", True), ("odd", False)]:
            assert agent.resume(run(agent, name, program=program).thread_id).ok
        run(agent, "Ann")
    assert (shown()["runs"], shown()["hand_overs"], shown()["tokens_saved"]) == (2, 1, 200)


def test_a_run_that_fails_saves_nothing(box, model):
    model.steps = calls("ship", "odd")
    with Agent(box, record=True) as agent:
        run(agent, "odd", program=False)
        assert run(agent, "odd", max_steps=1).status == "limit"
    assert (shown()["runs"], shown()["tokens_saved"]) == (1, -100)


def test_with_no_record_nothing_is_stored(box):
    with Agent(box) as agent:
        assert run(agent, "Ann").ran_by == "program"
    assert not Path("home/threads.sqlite").exists() and shown()["runs"] == 0


def test_a_store_that_cannot_be_written_fails_no_run_and_gets_the_counts_later(box, caplog):
    Path("home/threads.sqlite").mkdir(parents=True)
    with Agent(box, record=True) as agent:
        assert [run(agent, "Ann").status for _ in range(3)] == ["ok"] * 3
        assert caplog.text.count("counts are kept in this process") == 1
        listed = tooldeck("prompts")
        assert listed.returncode == 0 and "job" in listed.stdout and "counts cannot be read" in listed.stderr
        Path("home/threads.sqlite").rmdir()
        run(agent, "Ann")
    assert shown()["runs"] == 4


def test_a_store_that_hangs_holds_up_one_run_and_no_more(box, caplog, monkeypatch):
    monkeypatch.setattr(recorder, "PATIENCE_SECONDS", 0.05)
    with Agent(box, record=True) as agent:
        agent.store.counts.read(["anything"])
        with contextlib.closing(sqlite3.connect("home/threads.sqlite")) as other:
            other.execute("BEGIN IMMEDIATE")
            assert [run(agent, "Ann").ran_by for _ in range(3)] == ["program"] * 3
    assert caplog.text.count("counts are kept in this process for now. The store did not answer") == 1


def test_commands_share_the_counts_so_their_runs_are_audited_too(model):
    def command():
        return tooldeck("run", "-t", "job", "--var", "name=Ann", "--audit", "0.5", "--json")

    model.steps = calls("ship", "Bob")
    assert "audit" not in command().stderr and model.requests == []
    assert "warning: An audit of job.py disagreed" in command().stderr
    write_rows([{"name": name} for name in "abcd"])
    assert "job.py was set aside" in tooldeck("batch", "job", "rows.csv", "-o", "out.jsonl", "--audit", "0.5").stderr
    assert (shown()["runs"], shown()["audits"], shown()["set_aside"]) == (6, 3, True)
    assert json.loads(command().stdout)["ran_by"] == "agent" and shown()["tokens_saved"] == 6 * 200 - 300
    assert "change the file or compile it again" in tooldeck("prompts", "job").stdout


def test_compiling_again_puts_a_program_back_even_if_its_text_is_the_same(start_host):
    author = start_host(Author)
    author.plan = lambda task: calls("ship", task.split()[1].strip("."))
    author.drafts = [with_ledger('await ship(ledger=LEDGER, text=row["name"])')]
    write_rows([{"name": name} for name in "abc"])
    tooldeck("batch", "job", "rows.csv", "-o", "out.jsonl", "--no-program")
    assert tooldeck("compile", "job", "out.jsonl", "--yes", "--replace").returncode == 0
    with contextlib.closing(Store()) as store:
        key = counting.key_of_program("job", Path("prompts/job.py").read_text(encoding="utf-8"))
        assert store.counts.add(key, Counts(runs=300, verdicts=(False,) * 3)).is_set_aside
    assert tooldeck("compile", "job", "out.jsonl", "--yes").returncode == 0
    assert (shown()["runs"], shown()["set_aside"]) == (300, False)


def test_runs_over_http_are_counted_and_audited(box, model):
    model.steps = calls("ship", "Ann")
    with serving(box, record=True, audit=1) as client:
        reply = client.post("/run", json={"template": "job", "variables": {"name": "Ann"}})
    assert (reply.json()["ran_by"], shown()["audits"], shown()["tokens_saved"]) == ("program", 1, 0)


def test_workers_count_and_audit_their_rows(model, postgres):
    model.steps = calls("ship", "Bob")
    write_rows([{"name": name} for name in "abcd"])
    with workers(2, "--audit", "0.5"):
        assert tooldeck("batch", "job", "rows.csv", "-o", "out.jsonl", "--queue").returncode == 0
        wait_until(lambda: shown()["disagreements"] == 2)
    assert (shown()["runs"], shown()["audits"], len(ledger())) == (4, 2, 4)


def test_a_batch_s_rows_count_as_the_agent_s_runs_of_their_template(model):
    model.steps = calls("ship", "a")
    write_rows([{"name": name} for name in "abc"])
    tooldeck("batch", "job", "rows.csv", "-o", "out.jsonl", "--limit", "1", "--no-program")
    tooldeck("batch", "job", "rows.csv", "-o", "out.jsonl")
    assert (shown()["runs"], shown()["tokens_saved"]) == (2, 400)
