import asyncio
import contextlib
import operator
import subprocess
import sys
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langchain.agents.middleware import ModelRetryMiddleware
from langchain_core.messages import AIMessage
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy, Send
from mcp.server.fastmcp import FastMCP
from pydantic import BaseModel

from tooldeck import Agent
from tooldeck.testing import ScriptedModel, ScriptError, call

maths = FastMCP("maths", log_level="CRITICAL")


@maths.tool()
def add(a: int, b: int = 0) -> int:
    return a + b


class Sum(BaseModel):
    total: int
    remark: str | None = None


class State(TypedDict, total=False):
    task: str
    answer: str


def in_a_graph(agent):
    node, retry = agent.as_node("{task}"), RetryPolicy(initial_interval=0, retry_on=lambda error: True)
    return StateGraph(State).add_node("work", node, retry_policy=retry).add_edge(START, "work").compile()


async def last_of(events):
    return [event async for event in events][-1]


WAYS = {
    "run": lambda agent, task: agent.run(task).answer,
    "thread": lambda agent, task: agent.run(task, thread_id="t").answer,
    "arun": lambda agent, task: asyncio.run(agent.arun(task)).answer,
    "stream": lambda agent, task: list(agent.stream(task))[-1].result.answer,
    "astream": lambda agent, task: asyncio.run(last_of(agent.astream(task))).result.answer,
    "batch": lambda agent, task: agent.batch("{task}", [{"task": task}])[0].answer,
    "node": lambda agent, task: in_a_graph(agent).invoke({"task": task})["answer"],
    "async node": lambda agent, task: asyncio.run(in_a_graph(agent).ainvoke({"task": task}))["answer"],
    "streamed node": lambda agent, task: "".join(
        part[0].text
        for _, part in in_a_graph(agent).stream({"task": task}, stream_mode="messages", subgraphs=True)
        if part[0].type != "tool"
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_script_is_played(way):
    steps = [[call("add", a=1, b=2), call("maths__add", a=4)], lambda messages: f"It is {messages[-2].text}."]
    model = ScriptedModel(steps)
    with Agent(maths, model=model) as agent:
        assert WAYS[way](agent, "Add them") == "It is 3."
    assert [(request.messages[-1].text, request.tools) for request in model.requests] == [
        ("Add them", ["maths__add"]),
        ("4", ["maths__add"]),
    ]


@pytest.mark.parametrize("way", WAYS)
def test_no_result_retry_or_fallback_hides_a_script_that_ran_out(way):
    model, spare = ScriptedModel([call("add", a=1)]), ScriptedModel(["Hidden"])
    with (
        pytest.raises(ScriptError, match="ran out: the model was asked for reply 2, after the tool message '1'"),
        Agent(maths, model=model, fallback_model=spare, middleware=[ModelRetryMiddleware(initial_delay=0)]) as agent,
    ):
        WAYS[way](agent, "Add them")
        pytest.fail("The run returned")
    assert (len(model.requests), spare.requests) == (2, [])


def test_text_is_streamed_by_the_word_and_usage_is_counted():
    with Agent({}, model=ScriptedModel(["One two three"])) as agent:
        events = list(agent.stream("Count"))
    assert [event.text for event in events if event.type == "token"] == ["One", " two", " three"]
    result = events[-1].result
    assert (result.usage.input_tokens > result.usage.output_tokens > 0, result.warnings) == (True, [])


@pytest.mark.parametrize("answer", [Sum(total=3), {"total": 3}, '{"total": 3}'])
def test_a_structured_answer(answer):
    with Agent({}, model=ScriptedModel([answer])) as agent:
        assert agent.run("Add", output_type=Sum).output == Sum(total=3)


def fails(messages):
    assert "refund" in messages[-1].text


@pytest.mark.parametrize(
    ("script", "options", "why"),
    [
        ([call("ad", a=1)], {}, r"call\('ad', a=1\) names a tool that was not offered.*\['maths__add'\]"),
        ([call("add", a=1)], {"only": []}, "not offered"),
        ([call("add", b=1)], {}, "does not fit maths__add: .*'a' is a required property"),
        ([call("add", a=1, c=2)], {}, "it has no argument 'c'"),
        ([{"total": 3}], {}, "the run has no output_type"),
        ([{"total": "many"}], {"output_type": Sum}, "does not fit final_answer"),
        (["Three"], {"output_type": Sum}, "ran out"),
        ([["One", "Two"]], {}, "is not a step"),
        ([fails], {}, "raised AssertionError"),
        ({"Refund": ["No"]}, {}, "The task 'Add them' must hold exactly one of the phrases"),
        ({"Add": ["No"], "them": ["No"]}, {}, "exactly one"),
    ],
)
def test_a_script_that_does_not_fit_says_how(script, options, why):
    with pytest.raises(ScriptError, match=why), Agent(maths, model=ScriptedModel(script)) as agent:
        agent.run("Add them", **options)


def test_a_name_that_two_servers_offer_must_be_given_in_full():
    model = ScriptedModel([call("add", a=1)])
    with (
        pytest.raises(ScriptError, match="any of a__add, b__add"),
        Agent({"a": maths, "b": maths}, model=model) as agent,
    ):
        agent.run("Add")


def test_steps_left_over_fail_at_the_end_of_the_agents_block_or_of_the_models_own():
    async def in_an_async_block():
        async with Agent({}, model=ScriptedModel({"never": ["Asked"]})):
            pass

    with (
        pytest.raises(ScriptError, match=r"left over: \['Two'\]"),
        Agent({}, model=ScriptedModel(["One", "Two"])) as agent,
    ):
        agent.run("Hi")
    with pytest.raises(ScriptError, match="for 'never' has steps left over"):
        asyncio.run(in_an_async_block())
    with pytest.raises(ScriptError, match=r"\['Three'\]"), ScriptedModel(["One", "Two", "Three"]) as model:
        for _ in range(2):
            with Agent({}, model=model) as agent:
                agent.run("Hi")


def test_they_do_not_hide_the_tests_own_failure():
    with pytest.raises(KeyError), ScriptedModel(["One"]), Agent({}, model=ScriptedModel(["One"])):
        raise KeyError


def test_a_failure_that_was_caught_is_raised_again():
    def swallow(function, *args):
        with contextlib.suppress(Exception):
            function(*args)

    with pytest.raises(ScriptError, match="ran out"), Agent({}, model=ScriptedModel([])) as agent:
        swallow(agent.run, "Hi")


def test_a_models_own_failures_and_mistakes_can_be_scripted():
    forbidden = AIMessage("", tool_calls=[{"id": "1", "name": "maths__add", "args": {"a": 1}}])
    model, spare = ScriptedModel([ConnectionError("down"), forbidden, "Refused"]), ScriptedModel(["Spare"])
    with Agent(maths, model=model, fallback_model=spare) as agent:
        assert agent.run("Hi").answer == "Spare"
        assert agent.run("Hi", read_only=True).tool_calls[0].is_error


def test_under_fan_out_each_task_plays_its_own_script():
    class Fan(TypedDict):
        sums: Annotated[list, operator.add]

    def total(messages):
        return Sum(total=messages[-1].text)

    model = ScriptedModel({"order 7": [call("add", a=7), total], "order 71": [call("add", a=71), total]})
    with Agent(maths, model=model) as agent:
        builder = StateGraph(Fan).add_node("one", agent.as_node("Sum order {id}", output="sums", output_type=Sum))
        builder.add_conditional_edges(START, lambda _: [Send("one", {"id": number}) for number in (7, 71) * 5])
        assert [found.total for found in builder.compile().invoke({"sums": []})["sums"]] == [7, 71] * 5


def test_a_script_by_phrase_goes_on_where_a_paused_run_stands():
    def new_agent():
        model = ScriptedModel({"Add": [call("add", a=1), "Done"]})
        return Agent({"maths": {"server": maths, "approval": "ask"}}, model=model)

    first = new_agent()
    paused = first.run("Add")
    first.close()
    with new_agent() as agent:
        assert agent.resume(paused.thread_id).answer == "Done"


def test_pytest_and_unittest_report_a_failure_and_go_on():
    Path("test_own.py").write_text(
        """
import unittest
import pytest
from tooldeck import Agent
from tooldeck.testing import ScriptedModel

@pytest.mark.anyio
async def test_async():
    async with Agent({}, model=ScriptedModel([])) as agent:
        await agent.arun("Hi")

@pytest.mark.anyio
async def test_next():
    async with Agent({}, model=ScriptedModel(["Hello"])) as agent:
        await agent.arun("Hi")

class Old(unittest.TestCase):
    def test_sync(self):
        with Agent({}, model=ScriptedModel([])) as agent:
            agent.run("Hi")
""",
        encoding="utf-8",
    )
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-k", "not trio"], capture_output=True, encoding="utf-8"
    )
    assert "2 failed, 1 passed" in done.stdout, done.stdout
    assert "error" not in done.stdout.splitlines()[-1]
