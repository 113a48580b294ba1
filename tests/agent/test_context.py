"""LangGraph's runtime context: who a node works for, and what a run passes on."""

import asyncio
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from langchain.agents.middleware import wrap_model_call
from langchain.tools import ToolRuntime
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langchain_mcp_adapters.client import MultiServerMCPClient
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from pydantic import BaseModel, SecretStr, ValidationError
from support.model import call, script
from support.servers import lab, lines

from tooldeck import Agent

TOKEN = "token-of-ann-0123456789"
CONFIG = {"configurable": {"thread_id": "1"}}
WHO = {"messages": [script([call("environment", name="WHO")])]}


@dataclass(slots=True)
class Plain:
    user: str
    credentials: dict


class Typed(BaseModel):
    user: str
    credentials: dict[str, SecretStr]


@pytest.fixture(scope="module")
def personal_lab():
    """A short credential is not hidden in results, so `PIN` shows which arrived."""
    return {"lab": lab(env={"WHO": "${user.id} ${user.PIN}", "TOKEN": "${user.TOKEN}"})}


@pytest.fixture
def agent(model, personal_lab):
    with Agent(personal_lab) as made:
        yield made


@pytest.fixture(params=["graph", "node"])
def node(request, agent):
    return agent.graph if request.param == "graph" else agent.as_node("{messages.-1}", output="messages")


def around(node, checkpointer=None):
    return StateGraph(MessagesState).add_node("work", node).add_edge(START, "work").compile(checkpointer)


def ann(kind=dict):
    return kind(user="ann", credentials={"PIN": "11", "TOKEN": TOKEN})


def answer(state):
    return state["messages"][-1].text


def test_a_node_works_for_whoever_the_context_names(node):
    graph, bob = around(node), {"user": 7, "credentials": {"PIN": "22", "TOKEN": "token-of-bob"}}

    async def together():
        return await asyncio.gather(*(graph.ainvoke(WHO, context=context) for context in (ann(), bob)))

    assert [answer(state) for state in asyncio.run(together())] == ["ann 11", "7 22"]
    assert [answer(graph.invoke(WHO, context=ann(kind))) for kind in (Plain, Typed)] == ["ann 11"] * 2
    assert "ann" not in answer(graph.invoke(WHO))


def test_so_does_the_graph_alone_and_one_further_in(agent):
    for graph in (agent.graph, agent.graph.builder.compile(), around(around(agent.graph))):
        assert answer(graph.invoke(WHO, context=ann())) == "ann 11"


def test_a_node_can_be_told_where_to_find_them(agent):
    node = agent.as_node(
        "{messages.-1}",
        output="messages",
        user="desk",
        credentials=lambda state, runtime: {"PIN": runtime.context["pin"], "TOKEN": TOKEN},
    )
    assert answer(around(node).invoke(WHO, context={**ann(), "pin": "33"})) == "desk 33"


def test_fields_that_mean_something_else_to_the_host_are_left_alone(model):
    context = SimpleNamespace(user={"name": "Ann"}, credentials=("ann", "password"))
    with Agent({}) as agent:
        for node in (agent.graph, agent.as_node("Hi", output="messages")):
            assert answer(around(node).invoke({"messages": ["Hi"]}, context=context)) == "Hi"


def test_credentials_reach_no_checkpoint_trace_stream_or_model(node, model):
    saver, tracer, parts = InMemorySaver(), RunCollectorCallbackHandler(), []
    graph = around(node, saver)
    task = script([call("environment", name="TOKEN")], [call("erase", log="log")])
    modes = ["values", "updates", "messages", "custom", "debug", "tasks", "checkpoints"]
    for given in ({"messages": [task]}, Command(resume=True)):
        parts += graph.stream(
            given, {**CONFIG, "callbacks": [tracer]}, context=ann(), stream_mode=modes, subgraphs=True
        )
    assert answer(graph.get_state(CONFIG).values).startswith("***")
    assert lines("log") == ["erased"]

    def everything_in(run):
        return [run.inputs, run.outputs, run.extra, run.events, run.serialized, *map(everything_in, run.child_runs)]

    assert TOKEN not in repr([parts, model.requests, [everything_in(run) for run in tracer.traced_runs]])
    assert TOKEN not in repr([saver.storage, saver.writes, saver.blobs])


def test_an_approval_that_comes_without_the_credentials_is_not_lost(node):
    graph = around(node, InMemorySaver())
    graph.invoke({"messages": [script([call("erase", log="log")])]}, CONFIG, context=ann())
    with pytest.raises(ValidationError, match="runtime context"):
        graph.invoke(Command(resume=True), CONFIG)
    assert answer(graph.invoke(Command(resume=True), CONFIG, context=ann())) == "erased"
    graph.invoke({"messages": [script([call("erase", log="log")])]}, CONFIG, context=ann())
    assert "denied" in answer(graph.invoke(Command(resume=False), CONFIG))
    assert lines("log") == ["erased"]


def test_a_runs_context_reaches_tools_middleware_and_interceptors(model):
    seen = []

    def look(runtime: ToolRuntime[str]) -> str:
        """Look around."""
        return runtime.context

    @wrap_model_call
    def watch(request, handler):
        seen.append(request.runtime.context)
        return handler(request)

    async def intercept(request, handler):
        return await handler(request.override(args={**request.args, "text": request.runtime.context}))

    client = MultiServerMCPClient({"lab": {**lab(), "transport": "stdio"}}, tool_interceptors=[intercept])
    with Agent(client, tools=[look], middleware=[watch]) as agent:
        paused = agent.run(script([call("look")], [call("erase", log="log")]), context="first")
        assert agent.resume(paused.thread_id, context="second").answer == "first\nsecond"
    assert seen == ["first", "first", "second"]
