import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from support.model import call, script
from support.servers import busy, lines

from tooldeck import Agent

AROUND_A_PAYMENT = script([call("work", tag="a", seconds=0.1), call("pay", tag="b"), call("look", tag="c")])


def in_order(tags):
    return [f"{tag} {event}" for tag in tags for event in ("began", "ended")]


def ran():
    return [line for line in lines("ledger") if line != "listed"]


def test_calls_to_one_server_keep_their_order(model):
    with Agent({"s": busy()}) as agent:
        agent.run(AROUND_A_PAYMENT, approve=True)
    assert ran() == in_order("abc")


@pytest.mark.parametrize(("tool", "keys"), [("look", {}), ("work", {"parallel": True})])
def test_reads_and_a_parallel_servers_calls_run_together(tool, keys, model):
    with Agent({"s": busy(**keys)}) as agent:
        assert agent.run(script([call(tool, tag="a", after="b ended"), call(tool, tag="b")])).answer == "a\nb"


def test_a_call_behind_a_waiting_one_waits_too(model):
    with Agent({"s": busy()}) as agent:
        paused = agent.run(AROUND_A_PAYMENT)
        assert [pending.tool for pending in paused.pending] == ["pay"] and ran() == in_order("a")
        assert agent.resume(paused.thread_id, True).answer == "a\nb\nc"
    assert ran() == in_order("abc")


@pytest.mark.parametrize(("is_withdrawn", "tags"), [(False, "ab"), (True, "a")])
def test_an_approval_that_comes_early_is_kept_until_its_turn(is_withdrawn, tags, model):
    with Agent({"s": busy()}) as agent:
        first, second = agent.run(script([call("pay", tag="a"), call("pay", tag="b")]), thread_id="t").pending
        held = agent.resume("t", {second.id: True})
        assert held.pending == [first] and "is approved, and will run" in held.warnings[0] and not ran()
        withdrawn = {second.id: False} if is_withdrawn else {}
        assert agent.resume("t", {first.id: True, **withdrawn}).status == "ok"
    assert ran() == in_order(tags)


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_parent_may_decide_its_interrupts_one_by_one_from_the_last(durability, model):
    config = {"configurable": {"thread_id": "t"}}
    with Agent({"s": busy()}) as agent:
        builder = StateGraph(MessagesState).add_node("agent", agent.graph).add_edge(START, "agent")
        graph = builder.compile(checkpointer=InMemorySaver())
        task = script([call("pay", tag=tag) for tag in "abc"])
        state = graph.invoke({"messages": [task]}, config, durability=durability)
        for waiting in ("abc", "ab", "a"):
            shown = {interrupt.value["arguments"]["tag"]: interrupt.id for interrupt in state["__interrupt__"]}
            assert shown.keys() == set(waiting) and not ran()
            last = waiting[-1]
            state = graph.invoke(Command(resume={shown[last]: last != "b"}), config, durability=durability)
    assert "__interrupt__" not in state and ran() == in_order("ac")


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("pool", [1, 2, None])
def test_order_holds_through_a_parents_pause_with_any_pool(is_async, pool, model):
    config = {"configurable": {"thread_id": "t"}, "max_concurrency": pool}
    with Agent({"s": busy()}) as agent:
        builder = StateGraph(MessagesState).add_node("agent", agent.graph).add_edge(START, "agent")
        graph = builder.compile(checkpointer=InMemorySaver())

        def invoke(given):
            return asyncio.run(graph.ainvoke(given, config)) if is_async else graph.invoke(given, config)

        assert len(invoke({"messages": [AROUND_A_PAYMENT]})["__interrupt__"]) == 1
        assert ran() == in_order("a")
        assert invoke(Command(resume=True))["messages"][-1].text == "a\nb\nc"
    assert ran() == in_order("abc")


def two_servers(**keys):
    return {"files": busy(), "git": busy(**keys)}


def commit(tag="b"):
    return call("git__send", tag=tag)


def test_a_write_waits_for_a_write_on_another_server(model):
    with Agent(two_servers()) as agent:
        agent.run(script([call("files__send", tag="a", seconds=0.1), commit()]))
    assert ran() == in_order("ab")


@pytest.mark.parametrize(("tool", "keys"), [("look", {}), ("work", {}), ("send", {"parallel": True})])
def test_but_not_a_read_a_call_of_unknown_effect_or_a_parallel_write(tool, keys, model):
    with Agent(two_servers(**keys)) as agent:
        task = script([call("files__send", tag="a", after="b ended"), call(f"git__{tool}", tag="b")])
        assert agent.run(task).answer == "a\nb"


@pytest.mark.parametrize(("decision", "tags"), [(True, "abc"), (False, "")])
def test_writes_wait_for_a_decision_and_go_back_unsent_after_a_denial(decision, tags, model):
    with Agent(two_servers()) as agent:
        paused = agent.run(script([call("files__pay", tag="a"), commit(), commit("c")]))
        assert not ran()
        result = agent.resume(paused.thread_id, decision)
    assert ran() == in_order(tags)
    assert ('follow the call of "files__pay"' in result.tool_calls[2].result) is not decision


@pytest.mark.parametrize(("approve", "tags"), [(None, "c"), (True, "c"), (lambda pending: True, "bc")])
def test_after_a_failed_write_only_reads_and_what_a_person_approves_are_sent(approve, tags, model):
    def create_note() -> str:
        """Fail."""
        raise OSError("disk full")

    with Agent(two_servers(), tools=[create_note], approve=approve) as agent:
        result = agent.run(script([call("create_note"), call("git__pay", tag="b"), call("git__look", tag="c")]))
    assert not result.pending and ran() == in_order(tags)


def test_order_holds_in_a_graph_that_is_compiled_again_from_the_builder(model):
    with Agent(two_servers()) as agent:
        task = script([call("files__send", tag="a", seconds=0.1), commit()])
        agent.graph.builder.compile().invoke({"messages": [task]})
    assert ran() == in_order("ab")
