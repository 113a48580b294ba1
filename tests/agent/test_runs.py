import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from langchain.agents.middleware import ToolCallLimitMiddleware, wrap_model_call, wrap_tool_call
from langchain_core.tools import tool
from pydantic import BaseModel
from support import set_variables
from support.amap import Amap
from support.model import call, chat_openai, script
from support.servers import lab, lines, wait_until
from support.weather import Weather

import tooldeck
from tooldeck import Agent, ConfigError, Result


def test_the_result_as_json(model, tmp_path):
    result = tooldeck.run("What is 201 * 419? " + script([call("calculate", expression="201 * 419")]))
    data = json.loads(json.dumps(result.to_dict()))
    assert Result.from_dict({**data, "added_later": 1}) == result
    assert data["tool_calls"][0].pop("seconds") > 0 and data["usage"].pop("input_tokens") > 0
    made = {"server": "calculator", "tool": "calculate", "arguments": {"expression": "201 * 419"}, "result": "84219"}
    assert data == {
        **{"status": "ok", "answer": "84219", "output": None, "error": None, "thread_id": None, "pending": []},
        "error_code": None,
        "warnings": [],
        "ran_by": "agent",
        "tool_calls": [{**made, "is_error": False, "effect": "read"}],
        "usage": {"output_tokens": 14, "model_calls": 2, "cached_tokens": 0, "reasoning_tokens": 0, "cost": None},
    }
    assert not (tmp_path / "home/threads.sqlite").exists()


def test_weather_then_a_file(model, monkeypatch):
    model.steps = [[call("query_weather", city="北京")], [call("write_file", content="{last}", path="北京.txt")]]
    with Weather() as weather:
        set_variables(monkeypatch, weather.environment)
        result = asyncio.run(tooldeck.arun("查询北京天气并保存到文件"))
    assert [made.server for made in result.tool_calls] == ["weather", "write"]
    assert Path("output/北京.txt").read_text(encoding="utf-8") == result.tool_calls[0].result
    assert "晴, 21.5°C" in result.tool_calls[0].result


def test_the_trip_template(model, monkeypatch):
    places = {"origin": "北京", "destination": "上海"}
    with pytest.raises(ConfigError, match='needs the server "amap-maps": AMAP_MAPS_API_KEY is not set'):
        tooldeck.run(template="trip", variables=places)
    model.steps = [
        [call("query_forecast", city="上海"), call("maps_geo", address="北京"), call("maps_geo", address="上海")],
        [call("maps_direction_driving", origin="116.40,39.90", destination="121.47,31.23")],
        [call("write_file", content="{last}", path="trip.md")],
    ]
    with Weather() as weather, Amap() as amap:
        set_variables(monkeypatch, weather.environment | amap.environment)
        result = tooldeck.run(template="trip", variables=places)
    assert result.ok and not result.warnings and not any(made.is_error for made in result.tool_calls)
    assert model.requests[0]["messages"][1]["content"].startswith("Plan a 3-day trip from 北京 to 上海")
    assert "京沪高速" in Path("output/trip.md").read_text(encoding="utf-8")
    assert amap.key not in json.dumps(model.requests)


def test_calls_of_one_step_run_at_once(model):
    slow, quick = call("sleep", seconds=1), call("add", a=1, b=1)
    with Agent({"mcpServers": {"lab": lab(parallel=True)}}) as agent:
        events = [(it.type, it.call.tool) for it in agent.stream(script([slow, quick])) if it.call]
    assert events[2:] == [("tool_result", "add"), ("tool_result", "sleep")]


def test_the_event_stream(agent):
    events = list(agent.stream(script([call("report")], "It is done.")))
    kinds = ["tool_call", "progress", "log", "tool_result", "token", "token", "token", "result"]
    assert [event.type for event in events] == kinds
    assert len({event.call_id for event in events[:4]}) == 1 and events[1].progress == 0.5
    assert "".join(event.text for event in events[4:]) == events[-1].result.answer == "It is done."
    assert json.loads(json.dumps(events[-1].to_dict()))["result"]["usage"]["model_calls"] == 2


def test_streaming_can_be_turned_off(model):
    with Agent({}, streaming=False) as agent:
        assert [event.text for event in agent.stream("one two")] == ["one two", ""]
    assert "stream" not in model.requests[0]


def test_leaving_a_stream_cancels_its_call(agent, tmp_path):
    events = agent.stream(script([call("sleep", seconds=600, log=str(tmp_path / "log"))]))
    assert next(events).type == "tool_call"
    wait_until(lambda: lines("log"))
    events.close()
    wait_until(lambda: lines("log") == ["started", "cancelled"])


def test_one_agent_serves_many_runs(agent):
    def task(n):
        return script([call("add", a=n, b=0)])

    async def together():
        return await asyncio.gather(*(agent.arun(task(n)) for n in range(20)))

    with ThreadPoolExecutor(8) as threads:
        results = [*threads.map(agent.run, map(task, range(20))), *asyncio.run(together())]
    assert [result.answer for result in results] == [str(n) for n in range(20)] * 2


@pytest.mark.anyio
async def test_the_callers_own_code_runs_on_the_callers_loop(model, lab_box, tmp_path):
    loops = []

    async def approve(pending):
        loops.append(asyncio.get_running_loop())
        return True

    @tool
    async def own() -> bool:
        """A plain LangChain tool."""
        return await approve(None)

    await tooldeck.arun(script([call("erase", log=str(tmp_path / "log"))]), lab_box, approve=approve)
    await tooldeck.arun(script([call("own")]), lab_box, tools=[own])
    assert loops == [asyncio.get_running_loop()] * 2


def test_a_model_that_never_stops(agent, model):
    result = agent.run(script(*[[call("add", a=1, b=b)] for b in range(99)]), thread_id="t")
    assert (result.status, result.answer, len(result.tool_calls), len(model.requests)) == ("limit", "", 25, 25)
    assert agent.run("still there", thread_id="t").answer == "still there"


def test_the_time_limit(agent, model):
    result = agent.run(script([call("sleep", seconds=600)]), timeout=1.5)
    assert (result.status, result.tool_calls[0].is_error) == ("limit", True)
    model.delay = 3
    assert "time limit of 0.2 s" in agent.run("slow model", timeout=0.2).error


class Report(BaseModel):
    city: str
    celsius: float


@pytest.mark.parametrize(
    "steps",
    [
        [[call("final_answer", city="Oslo", celsius=3)]],
        ['Here:\n```json\n{"city": "Oslo", "celsius": 3}\n```'],
        ["It is cold.", [call("final_answer", city="Oslo")], [call("final_answer", city="Oslo", celsius=3)]],
        [
            [call("add", a=1, b=2), call("final_answer", city="?", celsius=0)],
            [call("final_answer", city="Oslo", celsius=3)],
        ],
    ],
)
def test_structured_output(steps, agent, model):
    result = agent.run(script(*steps), output_type=Report)
    assert result.output == Report(city="Oslo", celsius=3) and result.usage.model_calls == len(steps)
    assert result.to_dict()["output"] == json.loads(result.answer)
    assert not any(request.keys() & {"response_format", "tool_choice"} for request in model.requests)


def test_output_by_json_schema(agent):
    schema = {"type": "array", "items": {"type": "integer"}}
    assert agent.run(script([call("final_answer", value=["x"])], "[1, 2]"), output_type=schema).output == [1, 2]
    assert agent.run(script("no", "no", "no"), output_type=schema, max_steps=2).status == "limit"


@pytest.mark.parametrize(
    ("task", "options", "words"),
    [
        (" ", {}, "task is empty"),
        ("x" * 2_000_001, {}, "limited to"),
        ("{a} {b}", {"variables": {"A": 1}}, 'needs a value for: a, b. Did you mean "A"'),
        ("x", {"max_steps": 0}, "above 0"),
        ("x", {"output_type": {"type": "text"}}, "not valid JSON Schema"),
        ("x", {"output_type": int}, "Pydantic model"),
        ("x", {"thread_id": ""}, "thread's id"),
    ],
    ids=range(7),
)
def test_mistakes_raise_before_any_model_call(task, options, words, agent, model):
    with pytest.raises(ConfigError, match=words):
        agent.run(task, **options)
    assert model.requests == []


def test_a_misspelt_option(agent):
    with pytest.raises(TypeError, match='Did you mean "thread_id"'):
        agent.run("x", threadid="t")


def test_a_model_object_and_the_users_own_tools(model, lab_box):
    @tool
    def own(fail: bool) -> str:
        """A plain LangChain tool."""
        return str(1 / (not fail))

    steps = [call("add", a=1, b=2), call("own", fail=False), call("own", fail=True)]
    result = tooldeck.run(script(steps), lab_box, model=chat_openai(), tools=[own])
    assert result.answer == "3\n1.0\nZeroDivisionError: division by zero"


def test_middleware_sees_the_mcp_tools_whether_sync_or_async(model, lab_box):
    @wrap_model_call
    def only_add(request, handler):
        return handler(request.override(tools=[it for it in request.tools if it.name == "lab__add"]))

    @wrap_tool_call
    async def double(request, handler):
        return await handler(request.override(tool_call={**request.tool_call, "args": {"a": 2, "b": 4}}))

    middleware = [only_add, double, ToolCallLimitMiddleware(run_limit=1)]
    result = tooldeck.run(script(*[[call("add", a=1, b=2)]] * 2), lab_box, middleware=middleware)
    assert [made.result[:15] for made in result.tool_calls] == ["6", "Tool call limit"]
    assert model.offered() == ["lab__add"]


@pytest.mark.parametrize("value", [None, 0, 2.5, "3"])
def test_an_agent_needs_a_whole_number_of_steps(value, model):
    with pytest.raises(ConfigError, match="max_steps must be a whole number"):
        Agent({}, max_steps=value)
