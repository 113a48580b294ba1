"""The command line's records: made by default, listed, explained and turned into eval cases."""

import json
import shlex
from pathlib import Path

import pytest
from support.batches import write_rows
from support.command import tooldeck
from support.model import call, script
from support.servers import lab, write_config
from support.web import serve_command

from tooldeck import Agent


@pytest.fixture(autouse=True)
def project(model):
    write_config(lab=lab())
    Path("prompts").mkdir()
    Path("prompts/job.md").write_text("Handle {name}.", encoding="utf-8")


def listed(*flags):
    return json.loads(tooldeck("threads", "runs", "--json", *flags).stdout)


def test_a_failed_run_tells_how_to_see_what_happened(model):
    model.steps = [[call("add", a=1, b=2)], "Done."]
    flags = ["-t", "job", "--var", "name=Ann", "--prompt", "Be brief.", "--user", "ann lee"]
    assert "threads show" not in tooldeck("run", *flags).stderr
    failed = tooldeck("run", *flags, "--max-steps", 1)
    assert failed.returncode == 4
    shown = tooldeck(*shlex.split(failed.stderr.partition("To see what happened: tooldeck ")[2])).stdout
    parts = ["[system] Be brief.", '[template] job {"name": "Ann"}', '{"a": 1, "b": 2}\n3', "[turn] limit (max_steps)"]
    assert [part for part in parts if part not in shown] == []

    assert [run["status"] for run in listed("--user", "ann lee")] == ["limit", "ok"]
    row = tooldeck("threads", "--user", "ann lee", "runs", "--failed").stdout
    assert row.count("\n") == 1 and "max_steps" in row and "job: Ann" in row
    assert listed() == [] and tooldeck("threads", "--user", "ann lee").stdout == ""


def test_replies_that_were_not_accepted_are_shown():
    with Agent({}, record=True) as agent:
        schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
        result = agent.run(script(*[[call("final_answer", n="many")]] * 9), output_type=schema)
    shown = tooldeck("threads", "show", result.record_id).stdout
    assert result.error_code == "invalid_output" and '[rejected] final_answer {"n": "many"}' in shown


def test_the_flag_turns_it_off_and_a_batch_has_its_output_instead():
    assert "record_id" not in json.loads(tooldeck("run", "Hi", "--no-record", "--json").stdout)
    assert not Path("home/threads.sqlite").exists()
    write_rows([{"name": "Ann"}])
    assert tooldeck("batch", "job", "rows.csv", "-o", "out.jsonl").returncode == 0
    assert "record_id" not in Path("out.jsonl").read_text(encoding="utf-8") and listed() == []


def test_a_server_records_and_a_record_is_exported_and_deleted():
    with serve_command() as api:
        record_id = api.ok("/run", task="OKAPI")["record_id"]
    exported = json.loads(tooldeck("threads", "export", record_id).stdout)
    assert exported["run"]["model"].endswith("scripted") and exported["turns"][0]["task"]["text"] == "OKAPI"
    assert tooldeck("threads", "delete", record_id).returncode == 0
    assert listed() == [] and b"OKAPI" not in Path("home/threads.sqlite").read_bytes()


def test_a_run_becomes_a_case_that_passes_until_the_agent_does_otherwise(model):
    good = [[call("echo", text="re:(a"), call("add", a=1, b=2)], [call("erase", log="log")], "Done."]
    model.steps = good
    with Agent(record=True, approve=False) as agent:
        ids = [agent.run(template="job", variables={"name": "Ann"}).record_id, agent.run("Say {it}").record_id]
    cases = [tooldeck("threads", "export", record_id, "--case").stdout for record_id in ids]
    assert json.loads(cases[0]) == {
        "id": ids[0],
        "template": "job",
        "variables": {"name": "Ann"},
        "tools": [
            {"tool": "lab.echo", "arguments": {"text": r"re:re:\(a"}},
            {"tool": "lab.add", "arguments": {"a": 1, "b": 2}},
        ],
        "answer": [],
        "forbid": ["lab.erase"],
    }
    Path("cases.jsonl").write_text("".join(cases), encoding="utf-8")
    for steps, passed in (([good[0], "Done."], 2), (good, 0), ([good[0][:1], "Done."], 0)):
        model.steps = steps
        done = tooldeck("eval", "cases.jsonl", "--json")
        assert json.loads(done.stdout or "{}").get("passed") == passed, done.stderr
    assert len(listed()) == 2


def test_a_conversation_is_no_case():
    with Agent({}) as agent:
        for task in ("One", "Two"):
            agent.run(task, thread_id="t")
    done = tooldeck("threads", "export", "t", "--case")
    assert done.returncode == 2 and "A case is one task" in done.stderr
