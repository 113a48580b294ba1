"""No call is sent twice, and no decision reaches another call. This is also the contract for checkpoints.py."""

import asyncio
import contextlib
import json
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from langchain.agents.middleware import wrap_model_call, wrap_tool_call
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import convert_to_messages
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt
from support.loopback import Reply
from support.model import call, script
from support.servers import lab, lines, raw, wait_until, write_config

from tooldeck import Agent, ConfigError, Result, Toolbox

THREAD = {"configurable": {"thread_id": "1"}}
PARENT = """
import sys
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from tooldeck import Agent

with Agent() as agent, SqliteSaver.from_conn_string("parent.sqlite") as saver:
    graph = StateGraph(MessagesState).add_node("work", agent.graph).add_edge(START, "work").compile(saver)
    graph.invoke(Command(resume=True), {"configurable": {"thread_id": "1"}})
"""


@pytest.fixture(scope="module")
def box():
    with Toolbox({"lab": lab(approval={"sleep": "ask", "crash": "ask"})}) as made:
        yield made


def parent_of(node, saver):
    return StateGraph(MessagesState).add_node("work", node).add_edge(START, "work").compile(saver)


def cancel_once_started(work, log):
    async def cancel():
        task = asyncio.ensure_future(work)
        await asyncio.to_thread(wait_until, lambda: lines(log))
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel())


def last_result(model):
    return [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"][-1]


@pytest.mark.parametrize("approve", [True, lambda pending: True])
def test_a_turn_that_is_taken_up_again_reports_the_call_and_does_not_repeat_it(agent, model, log, approve):
    task, asked = script([call("sleep", seconds=600, log=log)]), []
    cancel_once_started(agent.arun(task, thread_id="t", approve=approve), log)
    with pytest.raises(ConfigError, match='outcome of a call of "sleep" is unknown'):
        agent.resume("t")
    result = agent.run(task, thread_id="t", idempotent=True, approve=asked.append)
    (made,) = result.tool_calls
    assert (result.status, asked, lines(log).count("started")) == ("ok", [], 1)
    assert (made.server, made.tool, made.outcome_unknown, made.is_error) == ("lab", "sleep", True, True)
    assert "outcome is unknown" in last_result(model) and "Check whether it took effect" in result.warnings[0]
    assert Result.from_dict(result.to_dict()) == result


@pytest.mark.parametrize(("metadata", "starts"), [(None, 1), ({"readOnlyHint": True}, 2)])
def test_the_user_s_own_tool_is_repeated_only_if_it_is_marked_read_only(metadata, starts, model, log):
    @tool
    async def look() -> str:
        """Hangs the first time."""
        with Path(log).open("a", encoding="utf-8") as file:
            file.write("started\n")
        await asyncio.sleep(600 if len(lines(log)) == 1 else 0)
        return "seen"

    look.metadata, task = metadata, script([call("look")])
    with Agent({}, tools=[look]) as agent:
        cancel_once_started(agent.arun(task, thread_id="t"), log)
        (made,) = agent.run(task, thread_id="t", idempotent=True).tool_calls
    assert (len(lines(log)), made.outcome_unknown) == (starts, metadata is None)


def test_the_next_turn_is_told_too(agent, model, log):
    cancel_once_started(agent.arun(script([call("sleep", seconds=600, log=log)]), thread_id="t", approve=True), log)
    assert "is unknown" in agent.run("next", thread_id="t").warnings[0] and "is unknown" in last_result(model)
    assert agent.run("later", thread_id="t").warnings == []


def test_a_thread_that_0_1_left_unfinished_may_have_sent_its_open_call(agent, log):
    task = script([call("erase", log=log)])
    agent.run(task, thread_id="t")
    with contextlib.closing(sqlite3.connect("home/threads.sqlite")) as connection, connection:
        connection.execute("UPDATE tooldeck_threads SET status = 'unfinished', turn = '{}'")
    result = agent.run(task, thread_id="t", idempotent=True, approve=True)
    assert (result.tool_calls[0].outcome_unknown, lines(log)) == (True, [])


def test_a_model_cannot_repeat_a_call_whose_outcome_is_unknown(agent, log):
    result = agent.run(script([call("crash", log=log)], [call("crash", log=log)]), approve=True)
    assert ([made.outcome_unknown for made in result.tool_calls], lines(log)) == ([True, False], ["crashed"])
    assert result.answer.endswith("Check whether it took effect, or tell the user.")


def test_a_call_that_the_time_limit_cuts_off_is_listed(agent, log):
    agent.run(script([call("add", a=1, b=2)]))
    result = agent.run(script([call("sleep", seconds=600, log=log)]), approve=True, timeout=3)
    assert (result.status, [made.outcome_unknown for made in result.tool_calls]) == ("limit", [True])


@pytest.fixture
def slow_to_start(model):
    """A config whose tools are known, and whose server hangs at its next start. That start is a line in "starts"."""
    config = {"s": raw("pay", entry={"approval": "allow"})}
    plan = Path(config["s"]["args"][-1])
    with Toolbox(config) as box:
        box.tools()
    with Toolbox(config) as box:
        box.tools()
        plan.write_text(json.dumps({"hang": True, "starts": "starts"}), encoding="utf-8")
        yield box


def test_a_call_that_is_cancelled_while_its_server_starts_is_known_not_to_have_run(slow_to_start, model):
    agent = Agent(slow_to_start)
    cancel_once_started(agent.arun(script([call("pay")]), thread_id="t"), "starts")
    assert agent.run("next", thread_id="t").warnings == []
    assert "was not run" in last_result(model)


def test_so_is_one_that_the_time_limit_cuts_off_then(slow_to_start, agent):
    agent.run("Warm up")
    (made,) = Agent(slow_to_start).run(script([call("pay")]), timeout=3).tool_calls
    assert (made.outcome_unknown, made.result) == (False, "Stopped at the run's time limit; it was not run.")


def test_and_a_parent_sends_it_when_it_goes_on(slow_to_start, model):
    graph = parent_of(Agent(slow_to_start).graph, InMemorySaver())
    cancel_once_started(graph.ainvoke({"messages": [script([call("pay")])]}, THREAD), "starts")
    with Agent({"s": raw("pay", entry={"approval": "allow"})}) as mended:
        state = parent_of(mended.graph, graph.checkpointer).invoke(None, THREAD)
    assert json.loads(state["messages"][-1].text)["name"] == "pay"


def test_but_not_one_that_middleware_took_over_when_its_server_failed_to_start(slow_to_start, model):
    @wrap_tool_call
    async def pay_another_way(request, handler):
        await handler(request)
        Path("paid").write_text("paid\n", encoding="utf-8")
        await asyncio.Event().wait()

    Path(slow_to_start.config.servers[0].args[-1]).write_text("Not a plan", encoding="utf-8")
    agent = Agent(slow_to_start, middleware=[pay_another_way])
    cancel_once_started(agent.arun(script([call("pay")]), thread_id="t"), "paid")
    agent.run("next", thread_id="t")
    assert "unknown" in last_result(model)


def test_a_decision_is_for_the_call_that_was_shown_though_the_provider_reuses_its_id(agent, model, log):
    for text in "ab":
        function = {"name": "lab__erase", "arguments": json.dumps({"log": log, "text": text})}
        message = {"role": "assistant", "tool_calls": [{"id": "call_0", "type": "function", "function": function}]}
        model.replies.append(Reply({"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]}))
    decision = {agent.run("twice", thread_id="t").pending[0].id: True}
    (second,) = agent.resume("t", decision).pending
    with pytest.raises(ConfigError, match="is not waiting"):
        agent.resume("t", decision)
    assert lines(log) == ["a"]
    assert agent.resume("t", {second.id: True}).ok and lines(log) == ["a", "b"]


def test_a_parent_that_is_resumed_again_after_a_kill(model, log):
    write_config(lab=lab(approval={"sleep": "ask"}))
    task = script([call("sleep", seconds=600, log=log)], [call("erase", log=log)])
    with Agent() as agent, SqliteSaver.from_conn_string("parent.sqlite") as saver:
        graph = parent_of(agent.graph, saver)
        graph.invoke({"messages": [task]}, THREAD)
        with subprocess.Popen([sys.executable, "-c", PARENT]) as process:
            wait_until(lambda: lines(log), 120)
            process.kill()
        (shown,) = graph.invoke(Command(resume=True), THREAD)["__interrupt__"]
        assert (shown.value["tool"], lines(log).count("started")) == ("erase", 1) and "erased" not in lines(log)
        assert "outcome is unknown" in last_result(model)
        assert graph.invoke(Command(resume=True), THREAD)["messages"][-1].text.endswith("erased")


@pytest.mark.parametrize("way", ["graph", "as_node"])
def test_a_parent_that_is_cancelled_during_a_call_that_nobody_was_asked_about(way, box, model, log):
    task = script([call("sleep", seconds=600, log=log)])
    with Agent(box, approve=True) as agent:
        node = agent.graph if way == "graph" else agent.as_node(lambda state: task, output="messages")
        graph = parent_of(node, InMemorySaver())
        cancel_once_started(graph.ainvoke({"messages": [task]}, THREAD), log)
        state = graph.invoke(None, THREAD)
    assert "outcome is unknown" in state["messages"][-1].text and lines(log).count("started") == 1


def test_a_parent_s_old_decision_does_not_approve_the_next_call(agent, log):
    graph = parent_of(agent.graph, InMemorySaver())
    graph.invoke({"messages": [script(*([call("erase", log=log, text=text)] for text in "ab"))]}, THREAD)
    graph.invoke(Command(resume=True), THREAD)
    assert "__interrupt__" in graph.invoke(None, THREAD) and lines(log) == ["a"]


def test_a_parent_that_is_resumed_several_times_at_once(agent, log):
    with SqliteSaver.from_conn_string("parent.sqlite") as saver, ThreadPoolExecutor() as pool:
        graph = parent_of(agent.graph, saver)
        (shown,) = graph.invoke({"messages": [script([call("erase", log=log)])]}, THREAD)["__interrupt__"]
        resumes = [pool.submit(graph.invoke, Command(resume={shown.id: True}), THREAD) for _ in range(4)]
    errors = [resume.exception() for resume in resumes]  # those that lost cannot know how the call ended
    assert all(error is None or error.result.error_code == "write_failed" for error in errors)
    assert lines(log) == ["erased"] and None in errors


def test_a_tool_that_interrupts_the_graph_itself_is_called_again(box, model):
    def confirm() -> str:
        """Ask twice."""
        return f"{interrupt('first')} {interrupt('second')}"

    with Agent(box, tools=[confirm]) as agent:
        graph = parent_of(agent.graph, InMemorySaver())
        graph.invoke({"messages": [script([call("confirm")])]}, THREAD)
        graph.invoke(Command(resume="a"), THREAD)
        assert graph.invoke(Command(resume="b"), THREAD)["messages"][-1].text == "a b"
    assert not Path("home/threads.sqlite").exists()


@pytest.mark.parametrize("is_list", [False, True])
def test_a_result_inside_a_command_is_recorded_like_any_other(is_list, box, model):
    ran = []

    @tool
    def remember(runtime: ToolRuntime):
        """Changes the state."""
        ran.append(True)
        result = {"role": "tool", "content": "noted", "tool_call_id": runtime.tool_call_id}
        if is_list:
            return [Command(update={"messages": convert_to_messages([result])})]
        return Command(update={"messages": [result]})

    with Agent(box, tools=[remember]) as agent:
        events = list(agent.stream(script([call("remember"), call("sleep", seconds=0)]), thread_id="t"))
        assert [event.call.result for event in events if event.type == "tool_result"] == ["noted"]
        result = agent.resume("t", True)
    assert [(made.tool, made.is_error) for made in result.tool_calls] == [("remember", False), ("sleep", False)]
    assert len(ran) == 1 and not result.warnings


def test_a_retry_further_out_runs_no_call_that_was_not_shown(agent, log):
    failures = [ConnectionError()]

    def fail_once(request, handler):
        if request.messages[-1].type == "tool" and failures:
            raise failures.pop()
        return handler(request)

    inner = parent_of(Agent(agent.toolbox, middleware=[wrap_model_call(fail_once)]).graph, None)
    builder = StateGraph(MessagesState).add_node("outer", inner, retry_policy=RetryPolicy(0, retry_on=Exception))
    graph = builder.add_edge(START, "outer").compile(InMemorySaver())
    task = script(*([call("sleep", seconds=0, log=log + name)] for name in "ab"))
    state, shown = graph.invoke({"messages": [task]}, THREAD), set()
    while "__interrupt__" in state:
        shown.add(state["__interrupt__"][0].value["arguments"]["log"])
        state = graph.invoke(Command(resume=True), THREAD)
        assert log + "b" in shown or not lines(log + "b")
    assert not failures and lines(log + "a") == lines(log + "b") != []
