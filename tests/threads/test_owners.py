"""Threads, pauses and long results belong to their user, on both databases."""

import asyncio
import re

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from support.model import call, delta, event_stream, script
from support.servers import lines

from tooldeck import Agent, ConfigError, NoSuchThread, ThreadBusy

OWNERS = [None, "ann", "Ann", "ann ", "安%_'?"]


def contents(thread):
    return [message.content for message in thread.messages]


def test_one_id_is_a_thread_for_each_owner(agent, model):
    for turn in ("first", "second"):
        for user in OWNERS:
            assert agent.run(f"{turn} of [{user}]", thread_id="t", user=user).thread_id == "t"
            assert all(f"[{user}]" in message["content"] for message in model.requests[-1]["messages"][1:])
    for user in OWNERS:
        assert [(thread.id, thread.title) for thread in agent.threads.list(user=user)] == [("t", f"first of [{user}]")]
        assert contents(agent.threads.get("t", user=user))[::2] == [f"first of [{user}]", f"second of [{user}]"]
    for position, user in enumerate(OWNERS):
        agent.threads.delete("t", user=user)
        assert [len(agent.threads.list(user=other)) for other in OWNERS] == [i > position for i in range(len(OWNERS))]


def test_names_and_ids_cannot_be_joined_into_another_s(agent):
    agent.run("mine", thread_id="b c", user="a")
    assert agent.threads.list(user="a b") == agent.threads.list() == []
    for thread_id, user in [("a\nb c", None), ("c", "a\nb"), ("b c", ""), ("b c", " "), ("b c", 7)]:
        with pytest.raises(ConfigError, match=r"printable characters|one line of text"):
            agent.threads.get(thread_id, user=user)


@pytest.mark.parametrize(("owner", "other"), [("ann", "bob"), ("ann", None), (None, "bob")])
@pytest.mark.parametrize("thread_id", ["t", None])
def test_another_s_pause_is_as_if_it_were_not_there(agent, tmp_path, owner, other, thread_id):
    def refusals(thread_id):
        for attempt in (agent.resume, agent.threads.get, agent.threads.delete):
            with pytest.raises(NoSuchThread) as raised:
                attempt(thread_id, user=other)
            yield str(raised.value).replace(f'"{thread_id}"', "ID")

    paused = agent.run(script([call("erase", log=str(tmp_path / "log"))]), thread_id=thread_id, user=owner)
    assert list(refusals(paused.thread_id)) == list(refusals("unused"))
    assert agent.threads.list(user=other) == [] and lines("log") == []
    assert agent.run("Hello", thread_id=paused.thread_id, user=other).ok
    (waiting,) = agent.threads.list(user=owner)
    assert (waiting.status, waiting.pending) == ("paused", paused.pending)
    *_, last = agent.stream_resume(paused.thread_id, user=owner, credentials={"TOKEN": "x"}, max_steps=5)
    assert (last.result.answer, lines("log")) == ("erased", ["erased"])


def test_a_busy_thread_is_busy_only_for_its_owner(agent):
    with agent.store.of("ann").lock("t"):
        assert agent.run("Hello", thread_id="t", user="bob").ok and agent.run("Hello", thread_id="t").ok
        assert agent.run("Hello", thread_id="t", user="ann").error.startswith('Thread "t" is busy')
        with pytest.raises(ThreadBusy):
            agent.threads.delete("t", user="ann")


def test_a_long_result_is_its_user_s(model, lab_box):
    with Agent(lab_box) as agent:
        long = agent.run(script([call("echo", text="payroll ", times=9000)], "ok"), thread_id="t", user="ann")
        read = script([call("read_result", id=re.search(r'id "(\w+)"', long.tool_calls[0].result)[1])])
        copied = agent.threads.get("t", user="ann").messages
        for other in ("bob", None):
            assert "No result" in agent.run(read, history=copied, user=other).answer
            assert "No result" in agent.run(read, thread_id="t", user=other).answer
            agent.threads.delete("t", user=other)
        assert "payroll" in agent.run(read, thread_id="t", user="ann").answer
        agent.threads.delete("t", user="ann")
        assert "No result" in agent.run(read, history=copied, user="ann").answer


def test_a_thread_s_long_result_is_read_after_a_restart(model, lab_box):
    def read(**arguments):
        with Agent(lab_box) as agent:
            return agent.run(script([call("read_result", id=key, **arguments)]), thread_id="t", user="ann").answer

    with Agent(lab_box) as agent:
        long = agent.run(script([call("echo", text="payroll ", times=9000)], "ok"), thread_id="t", user="ann")
    key = re.search(r'id "(\w+)"', long.tool_calls[0].result)[1]
    assert (read(), read(offset=72_000 - 5)) == (long.tool_calls[0].result, "roll")


def test_a_thread_is_read_without_our_corrections(agent, model):
    model.replies = [event_stream(delta("stop", content=""), "[DONE]")]
    task = "Add them"
    model.steps = [[call("add", a=1, b=2)], "It is {results}"]
    *_, last = agent.stream(task, thread_id="t", user="ann")
    thread = agent.threads.get("t", user="ann")
    assert (last.result.usage.model_calls, contents(thread)) == (3, [task, "", "3", "It is 3"])
    assert [type(message) for message in thread.messages[1:3]] == [AIMessage, ToolMessage]


def test_the_async_twins(agent):
    async def use():
        for name in ("old", "new"):
            await agent.arun(name, thread_id=name, user="ann")
        assert [thread.id for thread in await agent.threads.alist(user="ann", limit=1)] == ["new"]
        assert contents(await agent.threads.aget("old", user="ann")) == ["old", "old"]
        await agent.threads.adelete("new", user="ann")
        assert [thread.id for thread in await agent.threads.alist(user="ann")] == ["old"]
        with pytest.raises(ConfigError, match="limit must be"):
            await agent.threads.alist(limit=-1)

    asyncio.run(use())
