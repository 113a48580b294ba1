import asyncio
import contextlib
import datetime
import operator
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypedDict

import pytest
from langchain.agents.middleware import AgentState, before_model
from langchain.tools import InjectedState, ToolRuntime
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.store.memory import InMemoryStore
from langgraph.types import RetryPolicy, Send
from pydantic import BaseModel
from support.loopback import Reply
from support.model import call, error, script
from support.servers import RemoteLab, lab, lines

from tooldeck import Agent, ConfigError, Event, RunError

ADD = script([call("add", a=1, b=2)], "It is {results}")


class State(TypedDict, total=False):
    task: str
    answer: Any
    outcome: dict


def parent(schema, node, checkpointer=None, **options):
    return StateGraph(schema).add_node("inner", node, **options).add_edge(START, "inner").compile(checkpointer)


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    return lambda graph, state: graph.invoke(state) if request.param == "sync" else asyncio.run(graph.ainvoke(state))


def test_the_graph_in_a_parent_with_messages(agent, invoke):
    messages = invoke(parent(MessagesState, agent.graph), {"messages": [("user", ADD)]})["messages"]
    assert [message.type for message in messages] == ["human", "ai", "tool", "ai"]
    assert messages[-1].content == "It is 3"


class Typed(BaseModel):
    task: str
    answer: str = ""


@dataclass
class Plain:
    task: str
    answer: str = ""


@pytest.mark.parametrize("schema", [State, Typed, Plain])
def test_a_node_for_any_state(schema, agent, invoke):
    assert invoke(parent(schema, agent.as_node("{task}")), {"task": ADD})["answer"] == "It is 3"


def test_a_node_with_a_function_and_typed_output(agent, invoke):
    node = agent.as_node(lambda state: script([call("final_answer", task=state["task"])]), output_type=Typed)
    assert invoke(parent(State, node), {"task": "{kept}"})["answer"] == Typed(task="{kept}")


def test_a_missing_key_is_named(agent, invoke, model):
    with pytest.raises(ConfigError, match="needs a value for: city"):
        invoke(parent(State, agent.as_node("Weather in {city}?")), {"task": "x"})
    assert model.requests == []


@pytest.mark.parametrize("bare", [True, False])
@pytest.mark.parametrize("sync", [True, False])
def test_streaming_passes_through(bare, sync, agent):
    graph = parent(MessagesState, agent.graph) if bare else parent(State, agent.as_node("{task}"))
    start = {"messages": [("user", ADD)], "task": ADD}
    options = {"stream_mode": ["messages", "custom"], "subgraphs": True}

    async def collect():
        return [part async for part in graph.astream(start, **options)]

    parts = [part for _, _, part in (graph.stream(start, **options) if sync else asyncio.run(collect()))]
    assert [part.type for part in parts if isinstance(part, Event)] == ["tool_call", "tool_result"]
    tokens = [part[0].content for part in parts if isinstance(part, tuple) and part[0].type != "tool"]
    assert list(filter(None, tokens)) == ["It", " is", " 3"]
    assert [name for name, _ in graph.get_subgraphs()] == ["inner"]


def test_fan_out_shares_one_set_of_servers(model, invoke, tmp_path):
    class Fan(TypedDict):
        answers: Annotated[list, operator.add]

    with Agent({"lab": lab(env={"LAB_STARTS": str(tmp_path / "starts")})}) as agent:
        builder = StateGraph(Fan).add_node("one", agent.as_node("{task}") | (lambda it: {"answers": [it["answer"]]}))
        builder.add_conditional_edges(START, lambda _: [Send("one", {"task": script([call("count")])})] * 12)
        answers = invoke(builder.compile(), {"answers": []})["answers"]
    assert sorted(map(int, answers)) == list(range(1, 13)) and len(lines("starts")) == 1


def test_a_failed_run_raises_so_that_the_parent_can_retry(agent, model, invoke):
    model.replies = [error(400, "once"), error(400, "twice"), error(400, "thrice")]
    with pytest.raises(RunError, match="once") as caught:
        invoke(parent(MessagesState, agent.graph), {"messages": [("user", "hi")]})
    assert caught.value.result.status == "error"
    state = invoke(parent(State, agent.as_node("{task}", result="outcome")), {"task": "hi"})
    assert "twice" in state["outcome"]["error"] and "answer" not in state
    retrying = parent(State, agent.as_node("{task}"), retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    assert invoke(retrying, {"task": "hi"})["answer"] == "hi"


def test_limits_hold_inside_a_parent(model, lab_box, invoke):
    with Agent(lab_box, max_steps=14, timeout=600) as patient, Agent(lab_box, timeout=1) as hurried:
        with pytest.raises(RunError, match="after 14 model calls"):
            invoke(parent(State, patient.as_node("{task}")), {"task": script(*[[call("count")]] * 30)})
        with pytest.raises(RunError, match="time limit"):
            invoke(parent(MessagesState, hurried.graph), {"messages": [("user", script([call("sleep", seconds=600)]))]})


def test_the_parents_checkpointer_governs(agent, model):
    def plain_call(state):
        return {"answer": agent.run(state["task"]).answer}

    with SqliteSaver.from_conn_string("parent.sqlite") as saver:
        chat = parent(MessagesState, agent.graph, saver)
        for text in (ADD, "again"):
            chat.invoke({"messages": [("user", text)]}, {"configurable": {"thread_id": "chat"}})
        assert len(model.requests[-1]["messages"]) == 6
        for number, node in enumerate([agent.as_node("{task}"), plain_call]):
            config = {"configurable": {"thread_id": str(number)}}
            assert parent(State, node, saver).invoke({"task": ADD}, config)["answer"] == "It is 3"


def test_no_loop_is_blocked_in_a_way_that_langgraph_dev_refuses(model, monkeypatch):
    blocked = []

    def watch(name):
        function = getattr(os, name)

        def watched(*args, **options):
            if asyncio._get_running_loop():
                blocked.append((name, args))
            return function(*args, **options)

        monkeypatch.setattr(os, name, watched)

    monkeypatch.setenv("MODEL", "one-that-has-not-been-priced")
    with RemoteLab("http") as remote, contextlib.closing(Agent({"a": lab(), "b": {"url": remote.url}})) as agent:
        graph = agent.graph
        for name in ("access", "getcwd", "mkdir", "readlink", "replace", "scandir", "unlink"):
            watch(name)
        state = asyncio.run(graph.ainvoke({"messages": [script([call("a__add", a=1, b=2), call("b__count")])]}))
        assert (state["messages"][-1].text, blocked) == ("3\n1", [])


class Ticket(BaseModel):
    id: int
    opened: datetime.date = datetime.date(2026, 1, 2)


@dataclass
class Customer:
    name: str
    tickets: list
    password: str = field(default="hunter2", repr=False)


class Desk(MessagesState):
    ticket: Ticket
    customer: Customer
    answer: str
    notes: Annotated[list[str], operator.add]
    log: Annotated[list, add_messages]


class TestWhatItWrites:
    @pytest.mark.parametrize("key", ["messages", "log"])
    def test_a_key_of_messages_gets_an_ai_message(self, key, agent, invoke):
        written = invoke(parent(Desk, agent.as_node("Hello", output=key)), {"messages": []})[key]
        assert [(message.type, message.content) for message in written] == [("ai", "Hello")]

    @pytest.mark.parametrize("subgraphs", [False, True])
    def test_that_message_is_streamed_once(self, subgraphs, agent):
        graph = parent(Desk, agent.as_node("Hello there", output="messages"))
        parts = graph.stream({"messages": []}, stream_mode="messages", subgraphs=subgraphs)
        assert "".join((part[1] if subgraphs else part)[0].text for part in parts) == "Hello there"

    @pytest.mark.parametrize("reducer", [operator.add, operator.iadd, operator.concat, operator.iconcat])
    def test_a_list_that_is_added_to_gets_one_more_item(self, reducer, agent, invoke):
        class Notes(TypedDict):
            notes: Annotated[list[str], reducer]

        graph = parent(Notes, agent.as_node("new", output="notes"))
        assert invoke(graph, {"notes": ["old"]})["notes"] == ["old", "new"]

    @pytest.mark.parametrize("schema", [State, Typed, Plain])
    @pytest.mark.parametrize("keys", [{"output": "anser"}, {"result": "anser"}, {"output": "anser", "result": "task"}])
    def test_a_key_that_the_state_lacks_is_named_before_any_work(self, schema, keys, agent, invoke, model):
        with pytest.raises(ConfigError, match=r'writes to "anser".*Did you mean "answer"\?.*one of: task, answer'):
            invoke(parent(schema, agent.as_node("{task}", **keys)), {"task": "hi"})
        assert model.requests == []

    def test_so_it_is_under_send(self, agent, model, invoke):
        builder = StateGraph(MessagesState).add_node("one", agent.as_node("{task}"))
        builder.add_conditional_edges(START, lambda _: [Send("one", {"task": "hi"})])
        with pytest.raises(ConfigError, match='writes to "answer"'):
            invoke(builder.compile(), {"messages": []})
        assert model.requests == []

    def test_an_answer_that_goes_elsewhere_needs_no_key(self, agent, invoke):
        class Bare(TypedDict):
            outcome: Any

        node = agent.as_node("hi")

        def by_hand(state):
            return {"outcome": node.invoke(state)["answer"]}

        assert invoke(parent(Bare, by_hand), {"outcome": None}) == {"outcome": "hi"}
        assert (
            invoke(parent(Bare, agent.as_node("hi", result="outcome")), {"outcome": None})["outcome"]["answer"] == "hi"
        )
        assert invoke(parent(Bare, agent.as_node("hi", output=None)), {"outcome": 1}) == {"outcome": 1}
        assert node.invoke({}) == {"answer": "hi"}


class TestWhatItReads:
    @pytest.mark.parametrize(
        ("task", "text"),
        [
            ("{ticket}", '{"id": 7, "opened": "2026-01-02"}'),
            ("{customer}", '{"name": "林", "tickets": [{"id": 8, "opened": "2026-01-02"}]}'),
            ("{ticket.id} of {customer.name}, {customer.tickets.0.opened}", "7 of 林, 2026-01-02"),
            ("{messages}", "Human: Where is it?\nAI: What?\nHuman: My order."),
            ("{messages.-1}", "My order."),
            ("{os.path} {answer.txt} {{ticket.id}}", "{os.path} {answer.txt} {ticket.id}"),
        ],
    )
    def test_values_and_their_fields(self, task, text, agent):
        state = {"ticket": Ticket(id=7), "customer": Customer("林", [Ticket(id=8)]), "answer": "none yet"}
        state["messages"] = [("user", "Where is it?"), ("ai", "What?"), ("user", "My order.")]
        assert parent(Desk, agent.as_node(task)).invoke(state)["answer"] == text

    @pytest.mark.parametrize("name", ["ticket.owner", "ticket.__class__", "ticket.model_dump", "customer.name"])
    def test_a_field_that_is_missing_is_named(self, name, agent):
        with pytest.raises(ConfigError, match=f"needs a value for: {name}"):
            parent(Desk, agent.as_node(f"{{{name}}}")).invoke({"ticket": Ticket(id=7)})

    @pytest.mark.parametrize("bare", [True, False])
    @pytest.mark.parametrize("sync", [True, False])
    def test_a_tool_sees_the_parents_state_store_and_context(self, bare, sync, model):
        def look(runtime: ToolRuntime[dict], ticket: Annotated[Ticket, InjectedState("ticket")]) -> str:
            """Look around."""
            plan = runtime.store.get(("plans",), runtime.context["tenant"]).value["plan"]
            return f"{ticket.id} {runtime.state['notes']} {plan} {runtime.state['messages'][-1].type}"

        store, task = InMemoryStore(), script([call("look")])
        store.put(("plans",), "acme", {"plan": "gold"})
        with Agent({}, tools=[look]) as agent:
            node = agent.graph if bare else agent.as_node(lambda _: task, output="messages")
            graph = StateGraph(Desk).add_node("inner", node).add_edge(START, "inner").compile(store=store)
            start, context = {"ticket": Ticket(id=7), "notes": ["a"], "messages": [task]}, {"tenant": "acme"}
            state = graph.invoke(start, context=context) if sync else asyncio.run(graph.ainvoke(start, context=context))
        assert (state["messages"][-1].text, state["notes"]) == ("7 ['a'] gold ai", ["a"])

    def test_a_middlewares_own_keys_are_filled(self, model):
        class WithTicket(AgentState):
            ticket: Ticket

        @before_model(state_schema=WithTicket)
        def mention(state, runtime):
            return {"messages": [("user", f"Ticket {state['ticket'].id}")]}

        with Agent({}, middleware=[mention]) as agent:
            assert parent(Desk, agent.as_node("hi")).invoke({"ticket": Ticket(id=7)})["answer"] == "Ticket 7"

    def test_a_function_gets_the_runtime_if_it_asks(self, agent):
        async def task(state, runtime, config, store):
            return f"{state['task']} {runtime.context['tenant']} {config['metadata']['langgraph_node']} {store}"

        for function, answer in ((task, "hi acme inner None"), (lambda state, store="own": store, "own")):
            graph = parent(State, agent.as_node(function))
            assert graph.invoke({"task": "hi"}, context={"tenant": "acme"})["answer"] == answer


class TestOptions:
    def test_a_runs_options_hold_for_that_node_alone(self, agent, invoke):
        with pytest.raises(RunError, match="after 1 model calls"):
            invoke(parent(State, agent.as_node("{task}", max_steps=1)), {"task": ADD})
        assert invoke(parent(State, agent.as_node("{task}")), {"task": ADD})["answer"] == "It is 3"
        node = agent.as_node("{task}", approve=lambda pending: f"No {pending.tool}")
        assert "No erase" in invoke(parent(State, node), {"task": script([call("erase", log="log")])})["answer"]

    def test_an_option_may_be_a_function_of_the_state(self, agent, model):
        node = agent.as_node(
            "{messages.-1} {mark}",
            history=lambda state: state["messages"][:-1],
            prompt=lambda state, runtime: f"Speak {runtime.context['language']}.",
            variables={"mark": "!"},
        )
        parent(Desk, node).invoke({"messages": ["One", ("ai", "Two"), "Three"]}, context={"language": "Danish"})
        system, *others = (message["content"] for message in model.requests[0]["messages"])
        assert (system.startswith("Speak Danish."), others) == (True, ["One", "Two", "Three !"])

    def test_files_named_by_the_state_go_with_the_task(self, agent, model):
        Path("note.txt").write_text("Parcel lost", encoding="utf-8")
        model.replies = [Reply({"choices": [{"message": {"role": "assistant", "content": "Read"}}]})]
        parent(State, agent.as_node("Read it", files=lambda state: [state["task"]])).invoke({"task": "note.txt"})
        assert "Parcel lost" in str(model.requests[0]["messages"][-1]["content"])

    def test_mistakes_are_told_when_the_node_is_made(self, agent):
        with pytest.raises(TypeError, match='Did you mean "max_steps"'):
            agent.as_node("hi", maxsteps=1)
        with pytest.raises(ConfigError, match='no "thread_id"'):
            agent.as_node("hi", thread_id="t")
        with pytest.raises(ConfigError, match="needs a task"):
            agent.as_node()
