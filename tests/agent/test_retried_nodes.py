"""A parent's retry goes on from the calls that finished. This is also the contract for what parent.py relies on."""

import asyncio
import itertools
import json
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Command, RetryPolicy
from support import set_variables
from support.model import ScriptedModel, call, delta, error, event_stream, script
from support.servers import lines

from tooldeck import Agent, ConfigError

RETRY = RetryPolicy(initial_interval=0, jitter=False)
THREAD = {"configurable": {"thread_id": "1"}}


class State(TypedDict, total=False):
    task: str
    answer: str
    outcome: dict
    messages: Annotated[list, add_messages]


class Hiccuping(ScriptedModel):
    """Refuses the requests with these numbers."""

    refused = ()

    def handle(self, request):
        reply = super().handle(request)
        return error(400, "hiccup") if len(self.requests) in self.refused else reply


@pytest.fixture
def model(monkeypatch):
    with Hiccuping() as scripted:
        set_variables(monkeypatch, scripted.environment)
        yield scripted


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    if request.param == "sync":
        return lambda graph, given: graph.invoke(given, THREAD)
    return lambda graph, given: asyncio.run(graph.ainvoke(given, THREAD))


def retrying(node, saver=None):
    return StateGraph(State).add_node("n", node, retry_policy=RETRY).add_edge(START, "n").compile(saver)


def record(tmp_path, text):
    return call("record", log=str(tmp_path / "log"), text=text)


def answer_in(state):
    return state.get("answer") or state["messages"][-1].text


@pytest.mark.parametrize("saver", [None, InMemorySaver])
@pytest.mark.parametrize("way", ["graph", "as_node"])
def test_finished_calls_are_not_repeated(way, saver, invoke, agent, model, tmp_path):
    model.refused = (2, 4)
    task = script([record(tmp_path, "a")], [record(tmp_path, "b")])
    graph = retrying(agent.graph if way == "graph" else agent.as_node("{task}"), saver and saver())
    state = invoke(graph, {"task": task, "messages": [("user", task)]})
    assert (lines("log"), answer_in(state), len(model.requests)) == (["a", "b"], "recorded a\nrecorded b", 5)
    assert len(state["messages"]) == (6 if way == "graph" else 1)


@pytest.mark.parametrize("way", ["graph", "as_node"])
def test_an_approval_after_a_retry_is_for_the_call_that_was_shown(way, invoke, agent, model, tmp_path):
    model.refused = (2,)
    task = script([record(tmp_path, "a")], [call("erase", log=str(tmp_path / "erased"))])
    graph = retrying(agent.graph if way == "graph" else agent.as_node("{task}"), InMemorySaver())
    (shown,) = invoke(graph, {"task": task, "messages": [("user", task)]})["__interrupt__"]
    state = invoke(graph, Command(resume=True))
    sent = [message["tool_call_id"] for message in model.requests[-1]["messages"] if message["role"] == "tool"]
    assert "__interrupt__" not in state and sent[-1] == shown.value["id"]
    assert (lines("log"), len(lines("erased")), len(model.requests)) == (["a"], 1, 4)


@pytest.mark.parametrize("saver", [None, InMemorySaver])
def test_a_node_that_calls_the_agent_several_times(saver, agent, model, tmp_path):
    model.refused = (6,)
    node = agent.as_node("{task}")

    def thrice(state):
        tasks = [script([record(tmp_path, text)]) for text in "aab"]
        return {"answer": json.dumps([node.invoke({"task": task})["answer"] for task in tasks])}

    state = retrying(thrice, saver and saver()).invoke({}, THREAD)
    assert (lines("log"), json.loads(state["answer"])) == (["a", "a", "b"], ["recorded a", "recorded a", "recorded b"])


def test_a_task_function_that_varies(invoke, agent, model, tmp_path):
    model.refused = (2,)
    numbers = itertools.count()
    node = agent.as_node(lambda state: f"Try {next(numbers)}. " + script([record(tmp_path, "a")]))
    assert invoke(retrying(node), {})["answer"] == "recorded a" and lines("log") == ["a"]


def test_the_counters_survive_a_pause(invoke, model, lab_box, tmp_path):
    erase = [call("erase", log=str(tmp_path / "erased"))]
    with Agent(lab_box, max_steps=2) as agent:
        graph = retrying(agent.as_node("{task}", result="outcome"), InMemorySaver())
        state = invoke(graph, {"task": script(erase, erase, erase)})
        while "__interrupt__" in state:
            state = invoke(graph, Command(resume=True))
    outcome = state["outcome"]
    assert (outcome["error_code"], outcome["usage"]["model_calls"], len(outcome["tool_calls"])) == ("max_steps", 2, 2)


def test_each_turn_of_a_checkpointed_graph_starts_its_counters_afresh(model, lab_box):
    with Agent(lab_box, max_steps=2) as agent:
        graph = agent.graph.copy({"checkpointer": InMemorySaver()})
        for _ in range(3):
            state = graph.invoke({"messages": [script([call("add", a=1, b=2)])]}, THREAD)
    assert list(state) == ["messages"] and len(state["messages"]) == 12


@pytest.mark.parametrize("saver", [None, InMemorySaver])
def test_a_node_that_rejects_the_answer_gets_another_and_repeats_no_call(saver, agent, model, tmp_path):
    node, answers = agent.as_node("{task}"), []

    def picky(state):
        answers.append(node.invoke(state))
        if len(answers) == 1:
            model.replies = [event_stream(delta("stop", content="better"))]
            raise ConnectionError("Not good enough.")
        return answers[-1]

    state = retrying(picky, saver and saver()).invoke({"task": script([record(tmp_path, "a")])}, THREAD)
    assert (state["answer"], lines("log")) == ("better", ["a"])


def test_langchains_own_retry_is_refused(agent):
    with pytest.raises(ConfigError, match="retry_policy"):
        agent.as_node("Work.").with_retry()
