"""With `code` unset, a large result brings `run_code`, whose code has that result as a variable."""

import json
import re

import pytest
from langchain.agents.middleware import dynamic_prompt
from support.model import call, script
from support.servers import raw

from tooldeck import Agent
from tooldeck.agent.programs import hooks

ROWS = [{"id": number, "note": 'import re; it\'s "北京"\n'} for number in range(1500)]
IDS = list(range(3000))


def server(*texts):
    content = [{"type": "text", "text": text} for text in texts]
    return {"shop": raw("create_export", "get_small", results={"create_export": {"content": content}})}


def last_result(model):
    return [message for message in model.requests[-1]["messages"] if message["role"] == "tool"][-1]["content"]


def exported(agent, model):
    """Return the variable that the model is told of."""
    agent.run(script([call("get_small")], [call("create_export")], "Done."), thread_id="t")
    return re.search(r"variable (result_\w+)", last_result(model))[1]


@pytest.mark.parametrize(
    ("texts", "count"),
    [
        ([json.dumps(ROWS, indent=2)], 1500),
        ([json.dumps(ROWS[:300])], 300),
        ([json.dumps(row, indent=2) for row in ROWS], 1500),
    ],
    ids=["cut", "whole", "a block for each item"],
)
def test_code_works_on_a_writes_result_without_making_it_again(model, texts, count):
    with Agent(server(*texts)) as agent:
        variable = exported(agent, model)
        assert ["run_code" in model.offered(step) for step in range(3)] == [False, False, True]
        assert last_result(model).endswith('list[{"id": int, "note": str}]]')
        assert len({request["messages"][0]["content"] for request in model.requests}) == 1
    with Agent(server(*texts)) as agent:  # the thread has the whole
        code = f"for row in {variable}:\n    last = row\n[len({variable}), last]"
        result = agent.run(script([call("run_code", code=code)]), thread_id="t")
    assert [made.tool for made in result.tool_calls] == ["run_code"]
    assert json.loads(result.tool_calls[0].result) == [count, ROWS[count - 1]]


def test_text_is_called_text_and_errors_keep_their_lines(model):
    with Agent(server(str(ROWS))) as agent:
        variable = exported(agent, model)
        assert last_result(model).endswith("text (str, not parsed)]")
        steps = [[call("run_code", code=code)] for code in (f"x = {variable}\n1 / 0", "len(result_abcdef)")]
        failed, unknown = agent.run(script(*steps), thread_id="t").tool_calls
        assert failed.result.startswith("Line 2: ZeroDivisionError") and "no result is kept" in unknown.result
        agent.run(script([call("run_code", code="(await create_export())[:9]")]), thread_id="t")
        assert "shop__create_export gave: text (str, not parsed)" in last_result(model)


@pytest.mark.parametrize(
    "settings",
    [{"code": False}, {"context_tokens": 32_000}, {"middleware": [dynamic_prompt(lambda request: "Be brief.")]}],
)
def test_it_is_neither_offered_nor_run_when_forbidden_for_a_small_model_or_past_middleware(model, settings):
    with Agent(server(json.dumps(ROWS)), **settings) as agent:
        result = agent.run(script([call("create_export")], [call("run_code", code="1")], "Done."))
    assert "run_code" not in model.offered() and "run_code" not in model.requests[1]["messages"][-1]["content"]
    assert "There is no tool" in result.tool_calls[1].result


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(IDS, indent=1) + "\n",
        f"[0.123456789012345678901, {IDS}]",
        f"[1e400, {IDS}]",
    ],
    ids=["a file", "more digits than a float has", "too large for a float"],
)
def test_json_that_parsing_would_change_is_passed_on_as_it_came(model, text):
    with Agent(server(text)) as agent:
        variable = exported(agent, model)
        result = agent.run(script([call("run_code", code=f"len(await get_small(text={variable}))")]), thread_id="t")
    assert [made.arguments for made in result.tool_calls if made.tool == "get_small"] == [{"text": text}]


def test_its_calls_are_not_bounded_by_the_usual_limit_on_a_graphs_steps(model, monkeypatch):
    monkeypatch.setattr(hooks, "_USUAL_GRAPH_STEPS", 12)
    code = "for number in range(10):\n    await get_small(number=number)\nnumber"
    task = script([call("create_export")], [call("run_code", code=code)], "Done.")
    with Agent(server(json.dumps(ROWS))) as agent:
        assert agent.graph.invoke({"messages": [task]}, {"recursion_limit": 12})["messages"][-1].text == "Done."
