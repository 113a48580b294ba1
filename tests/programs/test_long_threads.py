"""A program's turn reads only the end of its thread, and the model gets the rest if it comes to be asked."""

from dataclasses import replace
from pathlib import Path

import pytest
from support.model import call, script
from support.programs import write_program
from support.servers import lab, lines

from tooldeck import Agent
from tooldeck.threads import store


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(store, "_PAGE", 4)


def tick(agent, name):
    return agent.run(template="job", variables={"name": name}, thread_id="t")


def test_earlier_turns_are_read_only_for_the_model(agent, model, monkeypatch):
    write_program('await echo(text=row["name"])\nif row["name"] == "odd":\n    hand_over("Odd.")\n"done"')
    agent.run("My name is Lin.", thread_id="t")
    for number in range(5):
        tick(agent, number)
    parsed, parse = [], store._parse
    monkeypatch.setattr(store, "_parse", lambda *given: parsed.append(given) or parse(*given))
    assert tick(agent, 5).ran_by == "program" and len(parsed) <= 9

    model.requests.clear()
    model.replies, model.steps = [], [[call("add", a=1, b=2)], "Done."]
    result = tick(agent, "odd")
    assert (result.ran_by, result.tool_calls[0].tool, result.status) == ("both", "echo", "ok")
    for request in model.requests:
        said = [message["content"] for message in request["messages"] if message["role"] == "user"]
        assert said[:-1] == ["My name is Lin.", *(f"Handle {name}." for name in [*range(6), "odd"])]
    turns = agent.threads.get("t").turns
    assert [(turn["status"], turn["task"].get("template")) for turn in turns] == [("ok", None), *[("ok", "job")] * 7]


@pytest.mark.parametrize("is_older", [False, True])
def test_a_write_of_unknown_outcome_is_remembered_however_long_ago(is_older, model):
    log = str(Path("log").absolute())
    write_program(f'await (crash(log={log!r}) if row["name"] == "again" else echo(text="x"))\n"done"')
    with Agent({"lab": lab()}) as agent:
        assert agent.run(script([call("crash", log=log)]), thread_id="t").tool_calls[0].outcome_unknown
        for number in range(4):
            assert tick(agent, number).ok
        if is_older:  # format 2 did not note where that write is
            agent.store.save(replace(agent.store.find("t"), first_unknown=None, knows_first_unknown=None), {})
        tick(agent, "again")
        assert agent.store.find("t").first_unknown == 2
    assert lines(log) == ["crashed"]
