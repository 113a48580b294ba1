"""max_total_tokens, by every way of giving it."""

import json
from pathlib import Path
from typing import TypedDict

import pytest
from langchain.agents.middleware import wrap_model_call
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command
from support.command import tooldeck
from support.model import call, script
from support.servers import lab, write_config

from tooldeck import Agent, ConfigError, Result

ADDS = [[call("add", a=number, b=1)] for number in range(9)]
LONG = script(*ADDS)


@pytest.fixture
def model(model):
    model.usage = {"prompt_tokens": 90, "completion_tokens": 10}
    return model


def template(limit):
    Path("long.md").write_text(f"---\nmax_total_tokens: {limit}\n---\nGo.", encoding="utf-8")
    return "long.md"


def test_no_call_begins_once_the_budget_is_spent(model, lab_box):
    with Agent(lab_box, max_total_tokens=250) as agent:
        result = agent.run(LONG, thread_id="t")
        assert (result.status, result.error_code, len(model.requests)) == ("limit", "max_total_tokens", 3)
        assert [made.result for made in result.tool_calls] == ["1", "2", "3"]
        assert "after 300 tokens, at the limit of 250" in result.error
        assert agent.run(script(*ADDS[:2], "Paid for."), thread_id="t").answer == "Paid for."


@pytest.mark.parametrize("limits", [(200, 500, 700), (700, 200, 500), (500, 700, 200)])
def test_the_lowest_limit_holds(limits, model, lab_box):
    of_agent, of_template, of_run = limits
    with Agent(lab_box, max_total_tokens=of_agent) as agent:
        result = agent.run(LONG, template=template(of_template), max_total_tokens=of_run)
    assert (result.error_code, result.usage.total_tokens) == ("max_total_tokens", 200)


@pytest.mark.parametrize(("on_resume", "spent"), [(None, 400), (900, 400), (200, 200)])
def test_it_survives_a_pause_and_a_resume_only_narrows_it(on_resume, spent, model, lab_box, tmp_path):
    with Agent(lab_box) as agent:
        paused = agent.run(script([call("erase", log=str(tmp_path / "log"))], *ADDS), max_total_tokens=400)
    with Agent(lab_box) as agent:
        result = agent.resume(paused.thread_id, max_total_tokens=on_resume)
    assert (result.error_code, result.usage.total_tokens) == ("max_total_tokens", spent)


def test_a_node_keeps_it_through_an_interrupt(model, lab_box, tmp_path):
    class State(TypedDict):
        task: str
        result: dict

    with Agent(lab_box) as agent:
        node = agent.as_node("{task}", result="result", max_total_tokens=300)
        graph = StateGraph(State).add_node("work", node).add_edge(START, "work").compile(InMemorySaver())
        config = {"configurable": {"thread_id": "1"}}
        graph.invoke({"task": script([call("erase", log=str(tmp_path / "log"))], *ADDS)}, config)
        state = graph.invoke(Command(resume=True), config)
    assert (state["result"]["error_code"], len(model.requests)) == ("max_total_tokens", 3)


@pytest.mark.parametrize("streaming", [False, True])
def test_a_provider_that_counts_nothing_is_estimated(streaming, model, lab_box):
    model.usage = {}
    with Agent(lab_box, max_total_tokens=3000, streaming=streaming) as agent:
        result = agent.run(LONG, thread_id="t")
        asked = len(model.requests)
        again = agent.run(LONG, thread_id="t", idempotent=True)
    sent = sum(len(json.dumps(request)) for request in model.requests) / 4
    assert (result.error_code, result.usage.input_tokens, result.usage.cost) == ("max_total_tokens", 0, None)
    assert result.usage.estimated_tokens == pytest.approx(sent, rel=0.2) and "after about" in result.error
    assert Result.from_dict(result.to_dict()).usage == result.usage
    assert (again.error_code, len(model.requests)) == ("max_total_tokens", asked)


def test_a_middleware_that_asks_again_and_again_is_stopped_and_no_fallback_is_tried(model):
    @wrap_model_call
    async def best_of_nine(request, handler):
        return [await handler(request) for _ in range(9)][-1]

    with Agent({}, middleware=[best_of_nine], fallback_model="other", max_total_tokens=200) as agent:
        result = agent.run("Hi")
    assert (result.error_code, result.warnings, len(model.requests)) == ("max_total_tokens", [], 2)


@pytest.mark.parametrize("limit", [0, -1, 0.5, "many", True])
def test_a_bad_limit_is_refused(limit, model):
    with Agent({}) as agent:
        for mistake in (
            lambda: Agent({}, max_total_tokens=limit),
            lambda: agent.run("Hi", max_total_tokens=limit),
            lambda: agent.run(template=template(limit)),
            lambda: agent.as_node("Hi", max_total_tokens=limit),
        ):
            with pytest.raises(ConfigError, match=r"max_total_tokens.? must be a whole number"):
                mistake()
    assert model.requests == []


def test_the_flag(model):
    write_config(lab=lab())
    done = tooldeck("run", LONG, "--max-total-tokens", 200)
    assert (done.returncode, len(model.requests)) == (4, 2) and "--max-total-tokens" in done.stderr


def test_there_is_always_a_limit_on_steps(model):
    with pytest.raises(ConfigError, match="max_steps"):
        Agent({}, max_steps=None)
