"""The awkward cases of questions, sampling and resources."""

import asyncio
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support.either_sdk import IS_MCP2
from support.model import call, script
from support.servers import HERE, by_name, lab, lines, write_config

from tooldeck import Agent, Toolbox

INTERVIEW = script([call("interview")])
LATE_RESOURCE = f"""
import sys
sys.path.append({str(HERE)!r})
from either_sdk import Context, FastMCP
mcp = FastMCP(log_level="ERROR")
@mcp.tool()
async def publish(ctx: Context):
    mcp.resource("note://late", name="late")(lambda: "news")
    await ctx.session.send_resource_list_changed()
"""


async def started(log):
    async with asyncio.timeout(60):
        while not lines(log):
            await asyncio.sleep(0.02)


@pytest.mark.parametrize(
    ("elicit", "outcome"),
    [
        (None, "decline"),
        (lambda question: None, "decline"),
        (lambda question: False, "decline"),
        (lambda question: {"name": f"{question.server}: {question.message}"}, "lab: Who are you?, 30"),
        (lambda question: {"name": "安", "age": None}, "安, 30"),
        (lambda question: "Ann", "cancel"),
        (lambda question: 1 / 0, "cancel"),
    ],
)
def test_every_kind_of_answer_ends_the_question(lab_box, model, elicit, outcome):
    with Agent(lab_box, elicit=elicit) as agent:
        assert agent.run(INTERVIEW).answer == outcome


def test_a_toolbox_answers_without_an_agent(lab_box):
    assert by_name(lab_box)["interview"].invoke({}) == "decline"
    with Toolbox({"lab": lab()}, elicit=lambda question: {"name": "Ann", "age": 7}) as box:
        assert by_name(box)["interview"].invoke({}) == "Ann, 7"


@pytest.mark.anyio
async def test_a_question_is_withdrawn_when_its_run_ends(lab_box, model):
    asked, withdrawn = asyncio.Event(), asyncio.Event()

    async def never(question):
        asked.set()
        try:
            await asyncio.Future()
        finally:
            withdrawn.set()

    async with Agent(lab_box) as agent, asyncio.timeout(60):
        run = asyncio.create_task(agent.arun(INTERVIEW, elicit=never))
        await asked.wait()
        run.cancel()
        await withdrawn.wait()
        if IS_MCP2:  # whose server never answers a cancelled call, which costs the next question and a restart
            await agent.arun(INTERVIEW)
        assert (await agent.arun(INTERVIEW, elicit=lambda question: {"name": "Ann"})).answer == "Ann, 30"


def test_a_persons_time_is_not_the_tools(model):
    both, turn = threading.Barrier(2), threading.Lock()

    def slowly(question):
        both.wait(30)
        with turn:
            threading.Event().wait(2.2)
        return {"name": "Ann"}

    with Agent({"lab": lab(toolTimeout=2, parallel=True)}, elicit=slowly) as agent:
        assert agent.run(script([call("interview"), call("interview")])).answer == "Ann, 30\nAnn, 30"


@pytest.mark.anyio
async def test_while_two_runs_share_a_server_nobody_gets_the_others_question_but_sampling_works(model):
    asked, log = [], str(Path("log").absolute())
    async with Agent({"lab": lab(sampling=True)}, elicit=asked.append) as agent:
        other = asyncio.create_task(agent.arun(script([call("sleep", seconds=60, log=log)])))
        await started(log)
        declined = await agent.arun(INTERVIEW)
        assert (await agent.arun(script([call("consult", question="ping")]))).answer == "ping"
        other.cancel()
        await asyncio.wait([other])
    assert asked == [] and declined.tool_calls[0].result == "decline" and "another run" in declined.warnings[0]


def test_sampling_counts_towards_usage(model):
    with Agent({"lab": lab(sampling=True)}) as agent:
        usage = agent.run(script([call("consult", question="ping")])).usage
    assert (usage.model_calls, usage.output_tokens) == (3, 21)


def test_sampling_is_off_unless_allowed(lab_box, model):
    with Agent(lab_box) as agent:
        (made,) = agent.run(script([call("consult", question="ping")])).tool_calls
    assert made.is_error and "not supported" in made.result
    assert len(model.requests) == 2


def test_progress_and_logs_belong_to_their_call(lab_box, model):
    with Agent(lab_box) as agent:
        events = [event for event in agent.stream(script([call("report")])) if event.call_id]
    assert [(event.type, event.text, event.progress) for event in events[1:3]] == [
        ("progress", "half way", 0.5),
        ("log", "info: working", None),
    ]
    assert len({event.call_id for event in events}) == 1


def test_the_resource_tools_appear_with_the_first_resource(model):
    with Agent({"news": {"command": "python", "args": ["-c", f"{LATE_RESOURCE}mcp.run()"]}}) as agent:
        result = agent.run(script([call("publish")], [call("read_resource", server="news", uri="note://late")]))
    assert ["read_resource" in model.offered(position) for position in (0, 1)] == [False, True]
    assert result.tool_calls[1].result == "news"


def test_a_binary_resource_is_piped_as_it_is():
    code = LATE_RESOURCE + 'mcp.resource("note://logo", name="logo", mime_type="image/png")(lambda: bytes(range(256)))'
    write_config(news={"command": "python", "args": ["-c", f"{code}\nmcp.run()"]})
    command = [sys.executable, "-m", "tooldeck", "resources", "news", "note://logo"]
    assert subprocess.run(command, capture_output=True, timeout=120).stdout == bytes(range(256))
