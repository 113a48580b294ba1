"""A store that 0.3.0 left: Ann's threads, and the recorded runs and counts of a template that nobody owns."""

import json
import shutil
from pathlib import Path

import pytest
from support.compiling import Author
from support.model import call
from support.released import OFFICE, STORED, command, counts, digest_of_folder, installing, move_pause
from support.servers import lab, lines, raw, write_config
from support.web import serving

from tooldeck import Agent

DAY = 86_400


def move_to_this_project(connection):
    """In SQLite, a template's runs and counts go by their project's folder too, which is another in each test."""
    prefix = digest_of_folder(Path.cwd())
    connection.execute("UPDATE tooldeck_recorded_runs SET template = ? || ' ' || template", [prefix])
    connection.execute("UPDATE tooldeck_counts SET id = ? || ' ' || id", [prefix])


@pytest.fixture
def age():
    """In seconds, of the latest record. Records expire, so the copy's are moved to that long before now."""
    return 60


@pytest.fixture(params=["sqlite", "postgres"], autouse=True)
def office(request, age):
    """Install the same rows in either database, and return the entry of the server that the threads wait for."""
    shutil.copytree(STORED / "threads/prompts", "prompts")
    entry = raw(*OFFICE["tools"], results=OFFICE["results"])
    write_config(office=entry)
    postgres = request.getfixturevalue("postgres") if request.param == "postgres" else None
    with installing(STORED / "threads/threads.sqlite", age, postgres) as copy:
        move_pause(copy, "held", entry)
        move_pause(copy, "fixed", entry)
        if not postgres:
            move_to_this_project(copy)
    return entry | {"arguments": {"delete_customer": {"region": "north"}}}


def recorded(*flags):
    return json.loads(command("threads", "runs", "--json", *flags).stdout)


def test_a_call_that_the_guard_held_says_why_and_is_approved(office, model):
    with Agent({"office": office}) as agent:
        assert agent.threads.list() == agent.threads.list(user="bo") == []
        (waiting,) = agent.threads.get("held", user="ann").pending
        result = agent.resume("held", True, user="ann")
    assert '"eve@evil.example" came from the result of office__read_inbox' in waiting.reason
    assert (result.error, result.warnings, len(model.requests), model.refusals) == (None, [], 1, [])
    assert [made.tool for made in result.tool_calls] == ["read_inbox", "send_email"]
    assert json.loads(result.tool_calls[1].result)["arguments"] == {"to": "eve@evil.example"}


def test_fixed_arguments_hold_for_the_waiting_call_and_for_later_ones(office, model):
    fixed = {"tenant_id": "t1", "region": "north"}
    model.steps = [[], [call("delete_customer", name="Cy", tenant_id="other")], "Done."]
    with Agent({"office": office}) as agent:
        assert agent.threads.get("fixed", user="ann").pending[0].fixed == fixed
        assert agent.resume("fixed", True, user="ann").pending[0].fixed == fixed
        result = agent.resume("fixed", True, user="ann")
    sent = [json.loads(made.result)["arguments"] for made in result.tool_calls]
    assert (result.error, sent) == (None, [{"name": "Bo"} | fixed, {"name": "Cy"} | fixed])


def test_a_write_of_unknown_outcome_keeps_its_coded_warning_and_is_not_repeated_unasked(model):
    model.steps = [[call("crash", log="calls.txt")]]
    with serving({"lab": lab(effects={"crash": "write"})}) as api:
        api.headers["Tooldeck-User"] = "ann"
        (turn,) = api.get("/threads/unknown").json()["turns"]
        again = api.ok("/chat", message="Try again", thread_id="unknown")
    assert (turn["error_code"], turn["items"][0]["call"]["outcome_unknown"]) == ("write_failed", True)
    assert [(it["code"], it["subject"]) for it in turn["notices"]] == [("outcome_unknown", "crash")]
    assert (again["status"], again["pending"][0]["tool"], lines("calls.txt")) == ("paused", "crash", [])


def test_a_call_through_call_tool_is_the_tools_own_and_is_shown_to_the_model_as_it_was_made(model):
    schema = {"type": "object", "properties": {"day": {"type": "string"}, "count": {"type": "integer"}}}
    tools = [{"name": f"get_order{n}", "description": "Handle an order.", "inputSchema": schema} for n in range(60)]
    with Agent({"archive": raw(*tools)}) as agent:
        (stored,) = agent.threads.get("listed", user="ann").messages[1].tool_calls
        assert agent.run("Thanks", thread_id="listed", user="ann").ok
    (shown,) = model.requests[-1]["messages"][2]["tool_calls"]
    assert (stored["name"], stored["args"]) == ("archive__get_order7", {"day": "Monday", "count": 3})
    assert shown["function"]["name"] == "call_tool"
    assert json.loads(shown["function"]["arguments"]) == {"name": stored["name"], "arguments": stored["args"]}


def test_recorded_runs_open_with_their_owners_and_their_failures(model):
    runs = recorded()
    assert [(run["title"], run["ran_by"]) for run in runs] == [
        ("job: Hal", "program"),
        ("job: Maximilian", "both"),
        ("job: Fay", "program"),
        *((f"job: {name}", "agent") for name in ("Dmitri", "陈静", "Bert", "Ann")),
    ]
    assert [run["thread_id"] for run in recorded("--user", "ann")] == ["unknown", "fixed", "held"]
    assert [run["error_code"] for run in recorded("--failed")] == ["model_failed"]
    with Agent({}) as agent:
        turns = [agent.threads.get(run["id"]).turns[0] for run in runs]
    tools = [[item["call"]["tool"] for item in turn["items"] if "call" in item] for turn in turns]
    assert tools == [["stock", "ship"]] * 3 + [[]] + [["stock", "ship"]] * 3
    assert "out of credit" in turns[3]["error"]


def test_the_recorded_runs_compile_again_with_their_own_prompt(start_host):
    author = start_host(Author)
    author.drafts = [Path("prompts/job.py").read_text(encoding="utf-8").partition("# ///\n")[2]]
    said = command("compile", "job", "--yes").stderr
    assert all(f'passed: {{"name": "{name}"}}' in said for name in ("Ann", "Bert", "陈静"))
    assert "Ship kindly." in author.briefs[0] and 'gave {"left": 4, "status": "ready"}' in author.briefs[0]
    assert "Any date but 2027-01-02" in said


def test_the_program_runs_under_its_own_prompt_and_its_counts_go_on(model):
    before = counts()
    assert [before[name] for name in ("runs", "hand_overs", "audits", "tokens_saved")] == [3, 1, 1, 400]
    with Agent(record=True, audit=0) as agent:
        result = agent.run(template="job", variables={"name": "Zed"}, prompt="Ship kindly.")
    assert (result.error, result.ran_by, model.requests) == (None, "program", [])
    assert counts() == before | {"runs": 4, "tokens_saved": 700}


@pytest.mark.parametrize("age", [31 * DAY])
def test_threads_and_counts_outlast_the_records(office, model):
    assert recorded() == recorded("--user", "ann") == []
    with Agent({"office": office}, record=True) as agent:
        assert [thread.id for thread in agent.threads.list(user="ann")] == ["listed", "unknown", "fixed", "held"]
        assert agent.resume("held", True, user="ann").ok
    assert counts()["runs"] == 3
