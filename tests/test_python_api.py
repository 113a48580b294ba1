"""What docs/python.md names without showing it in an example."""

import pytest
from support.model import call, script
from support.servers import by_name, lab, lines

import tooldeck
from tooldeck import Agent, PendingCall, Question, Toolbox

ADD = script([call("add", a=1, b=2)])
ERASE = script([call("erase", log="log")])


@pytest.mark.anyio
async def test_each_way_to_run_a_task_has_an_async_twin(model):
    assert (await tooldeck.arun(task="Hello", config={})).answer == "Hello"
    async with Agent({"lab": lab()}) as agent:
        assert [event async for event in agent.astream(ADD)][-1].result.answer == "3"
        results = await agent.abatch("Row {n}", [{"n": 1}, {"n": 2}], concurrency=1)
        assert [result.answer for result in results] == ["Row 1", "Row 2"]

        paused = await agent.arun(ERASE)
        assert [type(waiting) for waiting in paused.pending] == [PendingCall]
        assert (await agent.aresume(paused.thread_id, approve=True)).answer == "erased"
        paused = await agent.arun(ERASE)
        assert [event async for event in agent.astream_resume(paused.thread_id)][-1].result.answer == "erased"
    assert lines("log") == ["erased", "erased"]


@pytest.mark.anyio
async def test_so_has_each_way_to_find_a_tool():
    async with Toolbox({"lab": lab()}) as box:
        (found,) = await box.asearch("add two numbers", 1)
        assert (found.name, await found.ainvoke({"a": 1, "b": 2})) == ("lab__add", "3")
        assert found.name in [tool.name for tool in await box.atools()]


@pytest.mark.anyio
async def test_aclose_closes_an_agent_s_own_toolbox_and_leaves_one_that_it_was_given(model):
    owner = Agent({"lab": lab()})
    guest = Agent(owner.toolbox)
    assert guest.toolbox is owner.toolbox
    await guest.aclose()
    assert (await owner.arun(ADD)).answer == "3"
    await owner.aclose()
    with pytest.raises(tooldeck.ConfigError, match="closed"):
        await owner.toolbox.atools()


def test_a_tool_used_by_itself_says_whether_to_ask_and_does_not_ask(lab_box):
    tools = by_name(lab_box)
    assert (tools["add"].metadata["approval"], tools["erase"].metadata["approval"]) == ("allow", "ask")
    assert tools["erase"].invoke({"log": ""}) == "erased"


def test_a_toolbox_answers_a_server_s_question_with_its_own_callback():
    asked = []
    with Toolbox({"lab": lab()}, elicit=lambda question: asked.append(question) or {"name": "Ann"}) as box:
        assert by_name(box)["interview"].invoke({}) == "Ann, 30"
    (question,) = asked
    assert isinstance(question, Question)
    assert (question.server, question.message, question.url) == ("lab", "Who are you?", None)
    assert question.schema["required"] == ["name"]
