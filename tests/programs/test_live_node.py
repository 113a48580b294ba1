"""The life of a program behind a node in a running process, from the first record to being put back."""

import json
from pathlib import Path
from typing import TypedDict

import pytest
from langgraph.graph import START, StateGraph
from support import set_variables
from support.compiling import Author
from support.model import call
from support.programs import ledger
from support.servers import HERE, write_config
from typer.testing import CliRunner

from tooldeck import Agent
from tooldeck.cli import app

NAMES = ["Ann", "Bert", "Carla", "Dmitri", "Eleanor", "李雷", "韩梅梅", "Hal"]
REFUNDS = """
parcel = await get_parcel(name=row["name"])
await send_note(text=row["name"] + (":refund" if parcel["status"] in LOST else ":enjoy"))
"""


class State(TypedDict, total=False):
    name: str
    result: dict


def refunds(name, word="refund"):
    return [[call("get_parcel", name=name)], [call("send_note", text=f"{name}:{word if len(name) % 2 else 'enjoy'}")]]


@pytest.fixture
def author(monkeypatch):
    write_config(depot={"command": "python", "args": [str(HERE / "depot_server.py")], "cwd": str(Path.cwd())})
    Path("status").write_text("lost", encoding="utf-8")
    Path("prompts").mkdir()
    Path("prompts/job.md").write_text("处理 {name}", encoding="utf-8")
    with Author() as model:
        set_variables(monkeypatch, model.environment)
        model.plan = lambda task: refunds(task.split()[1])
        yield model


def command(*words):
    done = CliRunner().invoke(app, words, catch_exceptions=False)
    assert done.exit_code == 0, done.stderr
    return done


def counts():
    return json.loads(command("prompts", "job", "--json").stdout)[0]["program"]


def visit(agent, *names, **options):
    """Return each visit's Result as a dict, once its audit has ended."""
    node = agent.as_node(template="job", result="result", **options)
    graph, results = StateGraph(State).add_node("job", node).add_edge(START, "job").compile(), []
    for name in names:
        results.append(graph.invoke({"name": name})["result"])
        agent.resources.audits.wait()
    return results


def doers(agent, *names):
    return [result["ran_by"] for result in visit(agent, *names, user="ann")]


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_it_is_compiled_hands_over_learns_is_set_aside_and_is_put_back(database, author, caplog, request):
    if database == "postgres":
        request.getfixturevalue("postgres")
    with Agent(record=True, audit=1) as agent:
        assert doers(agent, *NAMES) == ["agent"] * 8
        assert caplog.messages[-1].endswith("tooldeck compile job --user ann")
        author.drafts = [REFUNDS.replace("LOST", '["lost"]')]
        command("compile", "job", "--yes", "--user", "ann")
        assert (doers(agent, "Zed", "Zola"), ledger()[-2:]) == (["program"] * 2, ["Zed:refund", "Zola:enjoy"])

        Path("status").write_text("LOST", encoding="utf-8")
        assert (doers(agent, "Ida", "Ivo"), ledger()[-2:]) == (["both"] * 2, ["Ida:refund", "Ivo:refund"])
        assert [counts()[name] for name in ("runs", "hand_overs", "audits", "disagreements")] == [4, 2, 2, 0]
        author.drafts = [REFUNDS.replace("LOST", '["lost", "LOST"]')]
        command("compile", "job", "--yes", "--user", "ann")
        assert (doers(agent, "Joe"), ledger()[-1]) == (["program"], "Joe:refund")

        author.plan = lambda task: refunds(task.split()[1], "resend")
        assert doers(agent, "Kim", "Lee", "Max", "Ned") == [*["program"] * 3, "agent"]
        assert ledger()[-5:] == ["Joe:refund", "Kim:refund", "Lee:refund", "Max:refund", "Ned:resend"]
        assert counts()["set_aside"] and "was set aside" in caplog.text

        odd = agent.store.of("ann").recorded_runs.recent(1)[0].id
        assert "--without names it" in command("compile", "job", "--yes", "--user", "ann", "--without", odd).stderr
        assert doers(agent, "Otto") == ["program"] and not counts()["set_aside"]
        assert agent.threads.list(user="ann") == []


def test_json_is_data_to_a_compiled_program_and_is_passed_on_as_its_very_text(author):
    def label_of(name):
        return json.dumps({"to": name, "price": "19.90"}, indent=1)

    def plan(task):
        return [[call("get_label", name=task.split()[1])], [call("send_note", text=label_of(task.split()[1]))]]

    author.plan = plan
    author.drafts = ['label = await get_label(name=row["name"])\nif label["to"]:\n    await send_note(text=label)']
    with Agent(record=True, audit=0) as agent:
        visit(agent, *NAMES[:3])
        command("compile", "job", "--yes")
        assert (visit(agent, "Zed")[0]["ran_by"], ledger()[-4:]) == ("program", label_of("Zed").splitlines())


@pytest.mark.parametrize("is_forgotten", [False, True])
def test_a_long_result_in_json_is_recorded_whole(is_forgotten, author, monkeypatch):
    author.plan = lambda task: [[call("get_parcel", name=task.split()[1], notes=9000)], [call("send_note", text="9")]]
    author.drafts = [
        'parcel = await get_parcel(name=row["name"], notes=9000)\n'
        'await send_note(text=str(len(parcel["notes"]) // 1000))'
    ]
    with Agent(record=True, audit=0, guard=False) as agent:
        if is_forgotten:  # as in a busy process, which keeps only its latest long results
            monkeypatch.setattr(type(agent.resources.long_results), "whole", lambda *given: None)
        result = visit(agent, *NAMES[:3])[0]
        recorded = agent.threads.get(result["record_id"]).turns[0]["items"][0]["call"]["result"]
    assert "备注 8999" not in result["tool_calls"][0]["result"] and len(json.loads(recorded)["notes"]) == 9000
    assert "Left out" not in command("compile", "job", "--yes").stderr
