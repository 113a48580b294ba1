"""Parent graphs that 0.3.0 paused.

In "graph" and "node", a write had ended with no result, the inbox was read and "earlier" was recorded. Then the guard
held a letter to an address from that inbox.

A test resumes only once. Checkpoints are ordered by time, and a new one may seem older than these.
"""

import json
import shutil
from pathlib import Path
from typing import TypedDict

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy
from support.model import call
from support.servers import lab, lines, raw

from tooldeck import Agent, RunError

STORED = Path(__file__).with_name("0.3")
OFFICE = json.loads((STORED / "office.json").read_bytes())


class State(TypedDict, total=False):
    task: str
    answer: str


@pytest.fixture
def agent(model):
    with Agent({"office": raw(*OFFICE["tools"]), "lab": lab(effects={"crash": "write"})}) as made:
        yield made
    assert model.refusals == []


@pytest.fixture
def archive():
    return "parent.zip"


@pytest.fixture
def saver(archive):
    shutil.unpack_archive(STORED / archive)
    with SqliteSaver.from_conn_string("parent.sqlite") as opened:
        yield opened


def around(state, node, **options):
    return StateGraph(state).add_node("work", node, **options).add_edge(START, "work")


@pytest.mark.parametrize("way", ["graph", "node"])
@pytest.mark.parametrize(("decision", "said"), [(True, '{"to": "eve@evil.example"}'), ("too late", "too late")])
def test_the_held_call_is_decided_and_the_unknown_write_is_not_sent_again(way, decision, said, agent, saver, model):
    model.steps = [[], [], [call("crash", log="calls.txt")]]
    parent = around(MessagesState, agent.graph) if way == "graph" else around(State, agent.as_node("{task}"))
    graph, config = parent.compile(saver), {"configurable": {"thread_id": way}}
    (asked,) = graph.get_state(config).interrupts
    assert '"eve@evil.example" came from the result of office__read_inbox' in asked.value["reason"]

    with pytest.raises(RunError, match='"crash" has an unknown outcome') as raised:
        graph.invoke(Command(resume={asked.id: decision}), config)

    crash, _, earlier, letter, again = raised.value.result.tool_calls
    assert (crash.outcome_unknown, earlier.result, lines("calls.txt")) == (True, "recorded earlier", [])
    assert said in letter.result and again.result.startswith("Not run: this same call was made earlier")


def test_a_subgraph_that_paused_in_its_second_attempt_repeats_no_write(agent, saver, model):
    """Its first attempt had recorded "first" when its model failed. The second recorded "second", and waits at `erase`.

    LangGraph resumes the first attempt, whose messages lack the second's write, so the model makes that call again.
    """
    model.steps = [[call("record", log="calls.txt", text=text)] for text in ("first", "second")]
    inner = around(State, agent.as_node("{task}")).compile()
    graph = around(State, inner, retry_policy=RetryPolicy(initial_interval=0)).compile(saver)
    state = graph.invoke(Command(resume=True), {"configurable": {"thread_id": "retried"}})
    assert state["answer"].startswith("recorded first\nrecorded second")
    assert {"first", "second"}.isdisjoint(lines("calls.txt"))


@pytest.mark.parametrize("archive", ["parent_with_notes.zip"])
@pytest.mark.parametrize(("decision", "said", "sent"), [(True, "erased", ["erased"]), ("too late", "too late", [])])
def test_a_subgraph_whose_starts_were_noted_goes_on_from_its_second_attempt(decision, said, sent, agent, saver, model):
    """It paused in the same way. The decision answers the call that waited, and the model is asked only once."""
    inner = around(State, agent.as_node("{task}")).compile()
    graph = around(State, inner, retry_policy=RetryPolicy(initial_interval=0)).compile(saver)
    state = graph.invoke(Command(resume=decision), {"configurable": {"thread_id": "retried"}})
    assert state["answer"].startswith("recorded first\nrecorded second") and said in state["answer"]
    assert (lines("calls.txt"), len(model.requests)) == (sent, 1)


@pytest.mark.parametrize("archive", ["parent_with_notes.zip"])
def test_a_tool_that_middleware_had_withheld_is_not_found_after_the_pause(saver, model):
    """A search for "stock or ship" waits for a review. The middleware that took `stock` out is no longer there."""
    office = raw(*OFFICE["tools"], *(f"get_order{number}" for number in range(150)))
    with Agent({"office": office}, middleware=[HumanInTheLoopMiddleware({"find_tools": True})]) as agent:
        graph, config = around(MessagesState, agent.graph).compile(saver), {"configurable": {"thread_id": "withheld"}}
        state = graph.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config)
    (found,) = (message.text for message in state["messages"] if message.type == "tool")
    assert "office__ship" in found and "office__stock" not in found and model.refusals == []
