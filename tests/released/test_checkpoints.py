"""A parent graph that 0.1.0 paused. It had recorded "earlier", then "beside" in the step whose `erase` waits."""

import asyncio
import shutil
from pathlib import Path
from typing import TypedDict

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from support.servers import lab, lines

from tooldeck import Agent


class State(TypedDict, total=False):
    task: str
    answer: str


@pytest.fixture(params=["graph", "node"])
def way(request):
    return request.param


@pytest.fixture
def config(way):
    return {"configurable": {"thread_id": way}}


@pytest.fixture
def parent(way, model):
    shutil.copy(Path(__file__).with_name("parent_checkpoints.sqlite"), "parent.sqlite")
    with Agent({"lab": lab()}) as agent:
        if way == "graph":
            yield StateGraph(MessagesState).add_node("work", agent.graph).add_edge(START, "work")
        else:
            yield StateGraph(State).add_node("work", agent.as_node("{task}")).add_edge(START, "work")
    assert (len(model.requests), model.refusals) == (1, [])


def answer_in(state):
    assert "__interrupt__" not in state
    return state["messages"][-1].text if "messages" in state else state["answer"]


def test_an_approval_runs_the_waiting_call_and_no_other(parent, config):
    with SqliteSaver.from_conn_string("parent.sqlite") as saver:
        graph = parent.compile(saver)
        (asked,) = graph.get_state(config).interrupts
        state = graph.invoke(Command(resume={asked.id: True}), config)
    assert (asked.value["server"], asked.value["tool"]) == ("lab", "erase")
    assert (answer_in(state), lines("calls.txt")) == ("recorded earlier\nrecorded beside\nerased", ["erased"])


def test_so_it_does_in_an_async_parent(parent, config):
    async def approve():
        async with AsyncSqliteSaver.from_conn_string("parent.sqlite") as saver:
            return await parent.compile(saver).ainvoke(Command(resume=True), config)

    state = asyncio.run(approve())
    assert (answer_in(state), lines("calls.txt")) == ("recorded earlier\nrecorded beside\nerased", ["erased"])


def test_a_denial_runs_nothing(parent, config):
    with SqliteSaver.from_conn_string("parent.sqlite") as saver:
        answer = answer_in(parent.compile(saver).invoke(Command(resume="too late"), config))
    assert answer.startswith("recorded earlier\nrecorded beside\n")
    assert "too late" in answer
    assert lines("calls.txt") == []


def test_a_program_that_0_2_paused_is_replayed_from_its_folded_rounds(model):
    """It had added 22 numbers, a call for each, so its first rounds are only in an earlier checkpoint."""
    shutil.unpack_archive(Path(__file__).with_name("0.2") / "parent_with_program.zip")
    with Agent({"lab": lab()}) as agent, SqliteSaver.from_conn_string("parent.sqlite") as saver:
        graph = StateGraph(dict).add_node("work", agent.as_node(template="job")).add_edge(START, "work").compile(saver)
        state = graph.invoke(Command(resume=True), {"configurable": {"thread_id": "1"}})
    assert (answer_in(state), lines("calls.txt"), model.requests) == ("231", ["231"], [])
