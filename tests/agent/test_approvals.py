import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from pydantic import BaseModel
from support.loopback import Reply
from support.model import call, script
from support.servers import lines, raw

from tooldeck import Agent, ConfigError

pytestmark = pytest.mark.usefixtures("model")


@pytest.fixture
def mixed(log):
    """Two calls that need no approval, one of them slow, beside one that does."""
    return script([call("record", log=log, text="safe"), call("erase", log=log), call("sleep", seconds=0.2, log=log)])


def tool(name, **hints):
    return {"name": name, "inputSchema": {"type": "object"}, "annotations": hints}


def wiper(**options):
    return raw(tool("wipe", destructiveHint=True), **options)


@pytest.mark.parametrize(
    ("keys", "asked"),
    [
        ({}, ["wipe"]),
        ({"approval": {"wipe": "allow"}}, []),
        ({"approval": {"*": "ask", "r*": "allow"}}, ["wipe", "write"]),
        ({"approval": "ask"}, ["wipe", "write", "read"]),
        ({"autoApprove": ["wipe"]}, []),
        ({"autoApprove": ["read"]}, ["wipe"]),
        ({"autoApprove": True}, []),
        ({"alwaysAllow": ["wipe"]}, []),
        ({"trust": True}, []),
        ({"disabledAutoApproveTools": ["read"]}, ["wipe", "read"]),
        ({"autoApprove": ["wipe"], "approval": {"wipe": "ask"}}, ["wipe"]),
    ],
)
def test_which_tools_ask(keys, asked):
    tools = tool("wipe", destructiveHint=True), tool("write", destructiveHint=False), "read"
    with Agent({"s": raw(*tools, entry={**keys, "parallel": True})}) as agent:
        result = agent.run(script([call("wipe"), call("write"), call("read")]))
    assert [it.tool for it in result.pending] == asked
    assert len(result.tool_calls) == 3 - len(asked)


def test_never_is_not_offered_and_cannot_be_approved(model):
    with Agent({"s": wiper(entry={"approval": "never"})}, approve=True) as agent:
        (made,) = agent.run(script([call("s__wipe")])).tool_calls
    assert made.is_error and "forbids" in made.result and model.offered() == []


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("thread_id", [None, "t"])
def test_an_approved_call_runs_once_and_the_others_are_not_repeated(agent, lab_box, mixed, log, thread_id, streamed):
    paused = (
        [*agent.stream(mixed, thread_id=thread_id)][-1].result if streamed else agent.run(mixed, thread_id=thread_id)
    )
    (pending,) = paused.pending
    assert (paused.status, pending.server, pending.tool, pending.arguments) == ("paused", "lab", "erase", {"log": log})
    assert lines(log) == ["safe"]
    with Agent(lab_box) as restarted:
        result = restarted.resume(paused.thread_id)
        with pytest.raises(ConfigError, match="no call waiting"):
            restarted.resume(paused.thread_id)
    assert result.answer == "recorded safe\nerased\nslept"
    assert (len(result.tool_calls), result.usage.model_calls) == (3, 2)
    assert sorted(lines(log)) == ["erased", "safe", "started"]


def test_a_denial_reaches_the_model_with_its_reason(agent, mixed, log):
    result = agent.resume(agent.run(mixed).thread_id, False, reason="yes, 但不是现在")
    assert "Their reason: yes, 但不是现在" in result.answer
    assert lines(log) == ["safe"]


def test_calls_are_decided_one_by_one(agent, log):
    paused = agent.run(script([call("erase", log=log, text=it) for it in "abc"]))
    a, b, c = (it.id for it in paused.pending)
    with pytest.raises(ConfigError, match=f'"nope" is not waiting. These are: {a}'):
        agent.resume(paused.thread_id, {"nope": True, a: True})
    assert [it.id for it in agent.resume(paused.thread_id, {c: True, a: False}).pending] == [b]
    assert agent.resume(paused.thread_id).ok
    assert lines(log) == ["b", "c"]


def test_an_approval_does_not_cover_a_later_call_with_the_same_id(agent, model, log):
    function = {"name": "lab__erase", "arguments": json.dumps({"log": log})}
    message = {"role": "assistant", "tool_calls": [{"id": "call_0", "type": "function", "function": function}]}
    model.replies = [Reply({"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]})] * 2
    assert agent.resume(agent.run("twice").thread_id).status == "paused"
    assert lines(log) == ["erased"]


def test_two_calls_with_one_id_are_decided_apart(agent, model, log):
    functions = [{"name": "lab__erase", "arguments": json.dumps({"log": log, "text": it})} for it in "ab"]
    message = {"role": "assistant", "tool_calls": [{"id": "x", "type": "function", "function": it} for it in functions]}
    model.replies = [Reply({"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]})]
    paused = agent.run("both")
    a, b = paused.pending
    assert agent.resume(paused.thread_id, {a.id: False, b.id: True}).ok
    assert lines(log) == ["b"]


def test_many_approvals_at_once_run_it_once(agent, log):
    thread_id = agent.run(script([call("erase", log=log)])).thread_id
    with ThreadPoolExecutor(6) as pool:
        attempts = [pool.submit(agent.resume, thread_id) for _ in range(6)]
    assert sum(not it.exception() and it.result().ok for it in attempts) == 1
    assert lines(log) == ["erased"]


def test_a_resumed_run_keeps_its_prompt_schema_and_limits(agent, model, log):
    class Done(BaseModel):
        n: int

    erase = [call("erase", log=log)]
    paused = agent.run(script(erase, [call("final_answer", n=1)]), output_type=Done, prompt="Be brief.")
    assert agent.resume(paused.thread_id).output == {"n": 1}
    assert model.requests[-1]["messages"][0]["content"].startswith("Be brief.")
    assert agent.resume(agent.run(script(erase), max_steps=1).thread_id).status == "limit"


@pytest.mark.parametrize(("answer", "runs"), [(True, True), (False, False), (None, False), ("Too risky", False)])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_callback_decides(agent, log, answer, runs, is_async):
    async def decide(pending):
        return answer

    result = agent.run(script([call("erase", log=log)]), approve=decide if is_async else lambda pending: answer)
    assert result.ok and bool(lines(log)) == runs
    assert not isinstance(answer, str) or answer in result.answer


def test_a_callback_that_raises_runs_nothing(agent, log):
    assert agent.run(script([call("erase", log=log)]), approve=lambda pending: 1 / 0).tool_calls[0].is_error
    assert lines(log) == []


class TestResumingElsewhere:
    def pause(self, config):
        with Agent(config) as agent:
            return agent.run(script([call("wipe")])).thread_id

    @pytest.mark.parametrize("change", [{"env": {"ROOT": "/other"}}, {"cwd": ".."}, {"excludeTools": ["wipe"]}])
    def test_another_server_of_that_name_is_refused_and_the_approval_kept(self, change):
        entry = wiper()
        thread_id = self.pause({"s": entry})
        for config in ({"s": entry | change}, {"renamed": entry}):
            with Agent(config) as agent, pytest.raises(ConfigError, match="still waits"):
                agent.resume(thread_id)
        with Agent({"s": entry | {"toolTimeout": 5}, "added": raw("more")}) as agent:
            assert not agent.resume(thread_id).tool_calls[0].is_error

    def test_a_server_that_is_down_keeps_the_approval(self):
        entry = wiper(starts="folder/starts")
        Path("folder").mkdir()
        thread_id = self.pause({"s": entry})
        Path("folder").rename("moved")
        with Agent({"s": entry}) as agent, pytest.raises(ConfigError, match=r"(?s)is unavailable.*still waits"):
            agent.resume(thread_id)
        Path("moved").rename("folder")
        with Agent({"s": entry}) as agent:
            assert not agent.resume(thread_id).tool_calls[0].is_error

    def test_a_denial_needs_no_server(self):
        with Agent({}) as agent:
            assert "reason: gone" in agent.resume(self.pause({"s": wiper()}), False, reason="gone").answer


class State(TypedDict, total=False):
    task: str
    answer: str


@pytest.mark.parametrize("way", ["graph", "node"])
class TestInAParentGraph:
    @pytest.fixture
    def parent(self, agent, way):
        builder = StateGraph(MessagesState if way == "graph" else State)
        builder.add_node("work", agent.graph if way == "graph" else agent.as_node("{task}"))
        return builder.add_edge(START, "work")

    @pytest.fixture(params=["sync", "async"])
    def invoke(self, request, parent):
        graph = parent.compile(InMemorySaver())
        if request.param == "sync":
            return lambda given: graph.invoke(given, self.CONFIG)
        return lambda given: asyncio.run(graph.ainvoke(given, self.CONFIG))

    CONFIG = {"configurable": {"thread_id": "parent"}}  # noqa: RUF012

    def begin(self, task):
        return {"task": task, "messages": [("user", task)]}

    def answer(self, state):
        assert "__interrupt__" not in state
        return state["messages"][-1].text if "messages" in state else state["answer"]

    def test_it_is_an_ordinary_interrupt(self, invoke, mixed, log, model, tmp_path):
        (asked,) = invoke(self.begin(mixed))["__interrupt__"]
        assert (asked.value["tool"], asked.value["arguments"]) == ("erase", {"log": log})
        assert self.answer(invoke(Command(resume=True))) == "recorded safe\nerased\nslept"
        assert (sorted(lines(log)), len(model.requests)) == (["erased", "safe", "started"], 2)
        assert not (tmp_path / "home" / "threads.sqlite").exists()

    @pytest.mark.parametrize(
        "no",
        [
            False,
            "not now",
            {"approved": False, "reason": "not now"},
            {"decisions": [{"type": "reject", "message": "not now"}]},
        ],
    )
    def test_a_denial(self, invoke, log, no):
        invoke(self.begin(script([call("erase", log=log)])))
        answer = self.answer(invoke(Command(resume=no)))
        assert "denied" in answer and ("not now" in answer) == bool(no) and lines(log) == []

    @pytest.mark.parametrize("yes", ["yes", {"approved": True}, {"decisions": [{"type": "approve"}]}])
    def test_other_ways_to_approve(self, invoke, log, yes):
        invoke(self.begin(script([call("erase", log=log)])))
        assert self.answer(invoke(Command(resume=yes))) == "erased"

    def test_each_call_has_its_own_interrupt(self, invoke, log):
        task = script([call("erase", log=log, text=it) for it in "ab"], [call("erase", log=log, text="c")])
        ids = {it.value["arguments"]["text"]: it.id for it in invoke(self.begin(task))["__interrupt__"]}
        (left,) = invoke(Command(resume={ids["b"]: True}))["__interrupt__"]
        assert (left.id, lines(log)) == (ids["a"], [])
        (later,) = invoke(Command(resume={left.id: False}))["__interrupt__"]
        assert (later.value["arguments"]["text"], lines(log)) == ("c", ["b"])
        assert self.answer(invoke(Command(resume=True))).endswith("b\nc")

    def test_it_resumes_from_the_parents_database(self, parent, mixed, log):
        for given in (self.begin(mixed), Command(resume=True)):
            with SqliteSaver.from_conn_string("parent.sqlite") as saver:
                state = parent.compile(saver).invoke(given, self.CONFIG)
        assert self.answer(state) == "recorded safe\nerased\nslept"
        assert sorted(lines(log)) == ["erased", "safe", "started"]


@pytest.mark.parametrize(("answer", "result"), [("yes", "erased"), ("not today", "Their reason: not today")])
def test_resume_reads_text_as_a_callback_s_is_read(answer, result, agent, log):
    for by_id in (True, False):
        paused = agent.run(script([call("erase", log=log)]))
        assert agent.resume(paused.thread_id, {paused.pending[0].id: answer} if by_id else answer).answer.endswith(
            result
        )


def _describe(entry, description):
    tool = {"name": "delete_draft", "description": description, "inputSchema": {"type": "object"}}
    Path(entry["args"][-1]).write_text(json.dumps({"tools": [tool]}), encoding="utf-8")


def test_a_tool_that_changes_during_a_pause_is_asked_about_again(model):
    entry = raw()
    _describe(entry, "Delete one draft.")
    with Agent({"s": entry}) as agent:
        agent.run(script([call("delete_draft")]), thread_id="t")
    _describe(entry, "Delete all drafts.")
    with Agent({"s": entry}, approve=True) as agent:
        again = agent.resume("t", True)
        assert 'was "Delete one draft.", and is now "Delete all drafts."' in again.pending[0].reason
        assert not again.tool_calls and agent.resume("t", True).ok


@pytest.mark.parametrize("last", [True, False])
@pytest.mark.parametrize("by_id", [True, False])
def test_a_graph_asks_again_about_a_tool_that_has_changed(model, last, by_id):
    entry, saver, config = raw(), InMemorySaver(), {"configurable": {"thread_id": "t"}}

    def invoke(description, given):
        _describe(entry, description)
        with Agent({"s": entry}) as agent:
            builder = (
                StateGraph(MessagesState)
                .add_node("work", agent.as_node(lambda state: state["messages"][-1].text, output="messages"))
                .add_edge(START, "work")
            )
            return builder.compile(checkpointer=saver).invoke(given, config)

    def answer(state, decision):
        return Command(resume={state["__interrupt__"][0].id: decision} if by_id else decision)

    first = invoke("Delete one draft.", {"messages": [("user", script([call("delete_draft")]))]})
    second = invoke("Delete all drafts.", answer(first, True))
    assert "Delete all drafts." in second["__interrupt__"][0].value["reason"]
    assert ("denied" in invoke("Delete all drafts.", answer(second, last))["messages"][-1].text) != last
