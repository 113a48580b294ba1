"""Approvals that change a call's arguments, and LangChain's forms of interrupt and decision."""

import asyncio
import json
import threading

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import ValidationError
from support.model import call, script
from support.servers import lab, lines

from tooldeck import Agent, ConfigError, RunError

CONFIG = {"configurable": {"thread_id": "parent"}}
APPROVE, REJECT = {"type": "approve"}, {"type": "reject", "message": "not that one"}


def erase(log, *texts):
    return script([call("erase", log=log, text=text) for text in texts])


def ours(**arguments):
    return {"approved": True, "arguments": arguments}


def langchains(name="lab__erase", **arguments):
    return {"type": "edit", "edited_action": {"name": name, "args": arguments}}


def shown_to(model):
    """The arguments of the first call in the last request, and its result."""
    reply, result = model.requests[-1]["messages"][2:4]
    return json.loads(reply["tool_calls"][0]["function"]["arguments"]), result["content"]


BAD_EDITS = [
    (ours(text="new"), "'log' is a required property"),
    (ours(log=None), "is not of type 'string'"),
    (ours(log="log", txet="new"), 'It has no "txet". Did you mean "text"?'),
    ({"approved": True, "arguments": "new"}, "must be an object"),
    ({"type": "edit"}, "must be an object"),
    (langchains("lab__record", log="log", text="new"), "but not the tool"),
]


@pytest.mark.parametrize("edit", [ours, langchains])
@pytest.mark.parametrize("way", ["callback", "resume", "list"])
def test_the_edited_call_runs_and_is_what_everyone_is_shown(agent, model, log, edit, way):
    edited = {"log": log, "text": "new"}
    if way == "callback":
        events = list(agent.stream(erase(log, "old"), thread_id="t", approve=lambda pending: edit(**edited)))
    else:
        (pending,) = agent.run(erase(log, "old"), thread_id="t").pending
        answers = {pending.id: edit(**edited)} if way == "resume" else {"decisions": [edit(**edited)]}
        events = list(agent.stream_resume("t", answers))
    assert lines(log) == ["new"]
    assert [event.call.arguments for event in events if event.call] == [edited, edited]
    assert [(made.arguments, made.result) for made in events[-1].result.tool_calls] == [(edited, "new")]
    agent.run("And later?", thread_id="t")
    arguments, result = shown_to(model)
    assert (arguments, result.startswith("new\n[The user changed"), model.refusals) == (edited, True, [])


def test_edited_values_are_fitted_as_a_models_are(model):
    with Agent({"lab": lab(approval="ask")}, approve=lambda pending: ours(a="40", b="2")) as agent:
        (made,) = agent.run(script([call("add", a=1, b=2)])).tool_calls
    assert (made.arguments, made.result) == ({"a": 40, "b": 2}, "42")


def test_a_callback_that_changes_the_arguments_in_place_has_edited_them(agent, model, log):
    def approve(pending):
        pending.arguments["text"] = "new"
        return True

    result = agent.run(erase(log, "old"), approve=approve)
    assert (result.tool_calls[0].arguments["text"], "The user changed" in result.answer) == ("new", True)
    assert lines(log) == ["new"]


def test_an_edit_that_changes_nothing_is_an_approval(agent, model, log):
    assert agent.run(erase(log, "same"), approve=lambda pending: ours(**pending.arguments)).answer == "same"


def test_arguments_beside_a_denial_run_nothing(agent, log):
    agent.run(erase(log, "old"), approve=lambda pending: {"approved": False, "arguments": {"log": log}})
    assert lines(log) == []


@pytest.mark.parametrize(("edit", "why"), [*BAD_EDITS, (ours(log=object()), "must be JSON data")])
def test_a_bad_edit_runs_nothing(agent, edit, why):
    result = agent.run(erase("log", "old"), approve=lambda pending: edit)
    assert (why in result.answer, why in result.warnings[0], result.tool_calls[0].is_error) == (True, True, True)
    paused = agent.run(erase("log", "old"))
    with pytest.raises(ConfigError, match="still waits") as refused:
        agent.resume(paused.thread_id, {paused.pending[0].id: edit})
    assert why in str(refused.value)
    assert "denied" in agent.resume(paused.thread_id, False).answer


def test_an_edit_that_comes_early_is_kept_until_its_turn(agent, log):
    paused = agent.run(erase(log, "a", "b"))
    first, second = paused.pending
    assert agent.resume(paused.thread_id, {second.id: ours(log=log, text="B")}).pending == [first]
    result = agent.resume(paused.thread_id)
    assert [made.arguments["text"] for made in result.tool_calls] == lines(log) == ["a", "B"]


def test_a_list_of_decisions_must_have_one_for_each_call(agent, log):
    paused = agent.run(erase(log, "a", "b"))
    with pytest.raises(ConfigError, match="one decision for each waiting call"):
        agent.resume(paused.thread_id, {"decisions": [APPROVE]})
    assert "not that one" in agent.resume(paused.thread_id, {"decisions": [REJECT, APPROVE]}).answer
    assert lines(log) == ["b"]


def test_an_edit_cannot_repeat_a_call_whose_outcome_is_unknown(model, log):
    task = script([call("crash", log="first")], [call("crash", log="second")])
    with Agent({"lab": lab(approval="ask")}, approve=lambda pending: ours(log=log)) as agent:
        first, second = agent.run(task).tool_calls
    assert (first.arguments, first.outcome_unknown) == ({"log": log}, True)
    assert (second.result.startswith("Not run: this same call"), lines(log)) == (True, ["crashed"])


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("texts", ["ab", "abc"])
def test_a_client_may_answer_the_list_it_was_shown_though_a_call_has_ended_since(model, log, parallel, texts):
    with Agent({"lab": lab(parallel=parallel)}) as agent:
        graph = agent.graph.copy({"checkpointer": InMemorySaver()})
        waiting = graph.invoke({"messages": [erase(log, *texts)]}, CONFIG)["__interrupt__"]
        first = next(asked for asked in waiting if asked.value["arguments"]["text"] == "a")
        waiting = graph.invoke(Command(resume={first.id: True}), CONFIG)["__interrupt__"]
        shown = [action["args"]["text"] for action in waiting[0].value["action_requests"]]
        answer = {"decisions": [REJECT if text == "c" else langchains(log=log, text=text.upper()) for text in shown]}
        assert "__interrupt__" not in graph.invoke(Command(resume=answer), CONFIG)
    assert lines(log) == ["a", "B"]


@pytest.mark.parametrize("is_node", [False, True])
def test_langchains_middleware_lets_a_parent_take_one_list_with_no_ids(model, log, is_node):
    asks_once = HumanInTheLoopMiddleware({"lab__erase": True})
    with Agent({"lab": lab(approval={"erase": "allow"})}, middleware=[asks_once]) as agent:
        node = agent.as_node("{messages.0}", output="messages") if is_node else agent.graph
        graph = StateGraph(MessagesState).add_node("work", node).add_edge(START, "work").compile(InMemorySaver())
        assert len(graph.invoke({"messages": [erase(log, "a", "b", "c")]}, CONFIG)["__interrupt__"]) == 1
        assert lines(log) == []
        graph.invoke(Command(resume={"decisions": [APPROVE, REJECT, langchains(log=log, text="C")]}), CONFIG)
    assert lines(log) == ["a", "C"]


@pytest.mark.parametrize("way", ["root", "graph", "node"])
class TestInAGraph:
    @pytest.fixture
    def compile_for(self, way):
        def compiled(agent):
            if way == "root":  # as `langgraph dev` gives it a checkpointer
                return agent.graph.copy({"checkpointer": InMemorySaver()})
            node = agent.graph if way == "graph" else agent.as_node("{messages.0}", output="messages")
            return StateGraph(MessagesState).add_node("work", node).add_edge(START, "work").compile(InMemorySaver())

        return compiled

    @pytest.fixture(params=["sync", "async"])
    def invoke(self, request, agent, compile_for):
        graph = compile_for(agent)
        if request.param == "sync":
            return lambda given: graph.invoke(given, CONFIG)
        return lambda given: asyncio.run(graph.ainvoke(given, CONFIG))

    def test_the_interrupt_has_what_langchains_clients_need(self, invoke, log, model):
        (asked,) = invoke({"messages": [erase(log, "old")]})["__interrupt__"]
        assert asked.value == {
            "id": asked.value["id"],
            "server": "lab",
            "tool": "erase",
            "arguments": {"log": log, "text": "old"},
            "action_requests": [{"name": "lab__erase", "args": {"log": log, "text": "old"}}],
            "review_configs": [{"action_name": "lab__erase", "allowed_decisions": ["approve", "edit", "reject"]}],
        }
        assert "__interrupt__" not in invoke(Command(resume={"decisions": [langchains(log=log, text="new")]}))
        assert (lines(log), shown_to(model)[0]["text"]) == (["new"], "new")

    def test_after_a_bad_edit_the_call_still_waits(self, invoke, log):
        invoke({"messages": [erase(log, "old")]})
        for edit, why in [*BAD_EDITS, ({"decisions": [APPROVE, APPROVE]}, "2 decisions were given")]:
            with pytest.raises(ValidationError) as refused:
                invoke(Command(resume=edit))
            assert why in str(refused.value)
        invoke(Command(resume=ours(log=log, text="new")))
        assert lines(log) == ["new"]

    def test_an_answer_beside_a_bad_edit_can_be_changed(self, invoke, log):
        first, second = self.waiting(invoke({"messages": [erase(log, "a", "b")]}))
        with pytest.raises(ValidationError):
            invoke(Command(resume={first.id: ours(), second.id: True}))
        assert "__interrupt__" not in invoke(Command(resume={first.id: True, second.id: False}))
        assert lines(log) == ["a"]

    def test_each_call_gets_its_own_of_a_list(self, invoke, log, way):
        waiting = self.waiting(invoke({"messages": [erase(log, "a", "b", "c")]}))
        answer = {"decisions": [APPROVE, REJECT, langchains(log=log, text="C")]}
        if way == "root":
            assert [action["args"]["text"] for action in waiting[1].value["action_requests"]] == ["a", "b", "c"]
        state = invoke(Command(resume=answer if way == "root" else {asked.id: answer for asked in waiting}))
        assert ("not that one" in state["messages"][-1].text, lines(log)) == (True, ["a", "C"])

    def test_an_edit_that_comes_early_is_kept(self, invoke, log):
        first, second = self.waiting(invoke({"messages": [erase(log, "a", "b")]}))
        invoke(Command(resume={second.id: ours(log=log, text="B")}))
        invoke(Command(resume={first.id: True}))
        assert lines(log) == ["a", "B"]

    def test_an_edited_call_that_was_cut_off_is_reported_as_sent_and_not_sent_again(self, compile_for, model):
        paid, is_paying = [], threading.Event()

        @tool
        async def pay(amount: int) -> str:
            """Pay."""
            paid.append(amount)
            is_paying.set()
            await asyncio.Event().wait()

        async def cut_off_and_resume(graph):
            await graph.ainvoke({"messages": [script([call("pay", amount=100)])]}, CONFIG)
            paying = asyncio.create_task(graph.ainvoke(Command(resume=ours(amount="10")), CONFIG))
            await asyncio.to_thread(is_paying.wait)
            paying.cancel()
            await asyncio.wait([paying])
            with pytest.raises(RunError, match="has an unknown outcome"):
                await graph.ainvoke(Command(resume=ours(amount=20)), CONFIG)

        pay.metadata = {"approval": "ask"}
        with Agent({}, tools=[pay]) as agent:
            asyncio.run(cut_off_and_resume(compile_for(agent)))
        arguments, result = shown_to(model)
        assert (paid, arguments, "outcome is unknown" in result) == ([10], {"amount": 10}, True)

    def test_a_tools_own_interrupt_can_be_answered_again(self, compile_for, model):
        @tool
        def ask() -> int:
            """Ask for a number."""
            return interrupt("How many?", response_schema=int)

        with Agent({}, tools=[ask]) as agent:
            graph = compile_for(agent)
            graph.invoke({"messages": [script([call("ask")])]}, CONFIG)
            with pytest.raises(ValidationError):
                graph.invoke(Command(resume="many"), CONFIG)
            assert graph.invoke(Command(resume=3), CONFIG)["messages"][-1].text == "3"

    def waiting(self, state):
        return sorted(state["__interrupt__"], key=lambda asked: asked.value["arguments"]["text"])
