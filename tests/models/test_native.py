"""The providers' own APIs, through their real client packages."""

import asyncio
import datetime
import os
import re
import warnings
from types import SimpleNamespace

import pytest
import time_machine
from langchain.agents.middleware import dynamic_prompt
from support import native, providers
from support.loopback import Reply
from support.model import KEY, call, script
from support.servers import raw

import tooldeck
from tooldeck import Agent, ConfigError, loop
from tooldeck.models.choice import ModelChoice

ADD = script([call("add", a=1, b=2), call("echo", text="北京")], [call("add", a=3, b=4)])
streamed_or_not = pytest.mark.parametrize("is_streamed", [False, True])


def run(agent, task, is_streamed=False, **options):
    return list(agent.stream(task, **options))[-1].result if is_streamed else agent.run(task, **options)


@time_machine.travel(datetime.datetime(2026, 12, 1, 12, tzinfo=datetime.UTC))  # listed prices change on set dates
@pytest.mark.parametrize(
    ("kind", "is_streamed", "reasoning_tokens", "cost"),
    [
        *((native.Responses, is_streamed, 120, 0.000315) for is_streamed in (False, True)),
        *((native.Anthropic, is_streamed, 0, 0.00615) for is_streamed in (False, True)),
        *((native.Google, is_streamed, 120, 0.0023625) for is_streamed in (False, True)),
        (native.Bedrock, False, 0, 0.010395),
    ],
)
def test_tools_caching_usage_and_a_second_turn(kind, is_streamed, reasoning_tokens, cost, start_host, lab_box):
    host = start_host(kind)
    with Agent(lab_box, model=getattr(host, "spec", None)) as agent:
        first = run(agent, ADD, is_streamed, thread_id="t")
        task = script([call("final_answer", n=1)])
        second = run(agent, task, is_streamed, thread_id="t", output_type={"required": ["n"]})
    assert (first.error, first.answer, second.error, second.output) == (None, "3\n北京\n7", None, {"n": 1})
    usage = first.usage
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (3000, 1500, 300)
    assert (usage.reasoning_tokens, usage.cost) == (reasoning_tokens, pytest.approx(cost))
    assert host.refusals == []


@pytest.mark.parametrize("kind", [native.Responses, native.Anthropic, native.Google, native.Bedrock])
def test_a_summary_is_made_and_sent_in_a_form_that_each_accepts(kind, start_host, lab_box):
    host = start_host(kind)
    with Agent(lab_box, model=getattr(host, "spec", None), context_tokens=4000) as agent:
        run(agent, "word " * 1000, thread_id="t")
        result = run(agent, ADD, thread_id="t")
    warnings = " ".join(result.warnings)
    assert "were summarised" in warnings and "could not be" not in warnings
    assert (result.answer, host.refusals) == ("3\n北京\n7", [])


@streamed_or_not
def test_responses_gets_its_reasoning_back_and_a_refused_setting_is_told(is_streamed, start_host, lab_box):
    host = start_host(native.Responses)
    with Agent(lab_box, reasoning_effort="low", temperature=0.2, max_tokens=99) as agent:
        result = run(agent, ADD, is_streamed)
    last = host.requests[-1]
    assert result.ok and result.warnings == ["The model does not take temperature=0.2, so it was left out."]
    assert (last["reasoning"], last["max_output_tokens"]) == ({"effort": "low", "summary": "auto"}, 99)
    assert [item["summary"][0]["text"] for item in last["input"] if item["type"] == "reasoning"] == [native.THOUGHT] * 2
    assert len(host.refusals) == 1


def test_reasoning_that_another_account_sealed_is_left_out(start_host):
    host = start_host(native.Responses)
    with Agent({}) as agent:
        agent.run("one", thread_id="t")
        host.seal = "another"
        assert agent.run("two", thread_id="t").answer == "two"


def test_a_response_that_fails_or_stops_short(start_host):
    host = start_host(native.Responses)
    failed = {"output": [], "error": {"code": "invalid_prompt", "message": "Flagged"}}
    host.replies = [
        native.events([{"type": "response.created", "response": {}}]),
        native.events([{"type": "response.failed", "response": failed}]),
    ]
    assert "Flagged (code: invalid_prompt)" in tooldeck.run("hi", {}, streaming=True).error
    assert len(host.requests) == 2


@pytest.mark.parametrize("version", ["", "2025-04-01-preview"])
def test_azure_with_an_entra_token(version, monkeypatch):
    with native.Responses() as host:
        monkeypatch.setenv("AZURE_OPENAI_AD_TOKEN", KEY)
        monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", host.origin)
        monkeypatch.setenv("OPENAI_API_VERSION", version)
        result = tooldeck.run("hi", {}, model="azure_openai:mine")
    assert (result.answer, host.requests[0]["model"], result.usage.cost) == ("hi", "mine", pytest.approx(0.000105))
    assert "api-key" not in host.last.headers


@streamed_or_not
def test_claude_keeps_its_thoughts_through_a_long_result(is_streamed, start_host, lab_box):
    host = start_host(native.Anthropic)
    task = script([call("echo", text="long ", times=20_000)], [call("add", a=1, b=2)], "done")
    with Agent(lab_box, model=host.spec, reasoning_effort="high", extra_body={"metadata": {"user_id": "u"}}) as agent:
        assert run(agent, task, is_streamed).answer == "done"
    assert (host.refusals, host.thoughts_sent()) == ([], 2)
    assert (host.requests[0]["output_config"], host.requests[0]["metadata"]) == ({"effort": "high"}, {"user_id": "u"})


@streamed_or_not
def test_claude_after_a_tool_search_and_after_midnight(is_streamed, start_host, lab_box, monkeypatch):
    host = start_host(native.Anthropic)
    host.steps = [[call("find_tools", query="add two numbers")], [call("add", a=1, b=2)], "done"]
    with Agent(lab_box, model=host.spec, tool_tokens=200) as agent:
        assert run(agent, "Go.", is_streamed, thread_id="t").answer == "done"
        assert host.requests[0]["tools"] != host.requests[1]["tools"]
        tomorrow = SimpleNamespace(today=lambda: datetime.date.today() + datetime.timedelta(1))
        monkeypatch.setattr("tooldeck.agent.run.datetime", SimpleNamespace(date=tomorrow))
        assert run(agent, script([call("add", a=2, b=2)]), is_streamed, thread_id="t").answer == "4"
    assert (host.refusals, host.thoughts_sent()) == ([], 1)


@pytest.mark.parametrize("kind", [native.Responses, native.Anthropic, native.Google, native.Bedrock])
def test_a_listed_tool_is_called_through_call_tool(kind, start_host):
    host = start_host(kind)
    lines = {"type": "array", "items": {"type": "object", "properties": {"sum": {"description": "In cents."}}}}
    schema = {"type": "object", "properties": {"lines": lines, "page": {"type": "integer"}}}
    tools = [{"name": f"entry{n}", "description": "Edit a ledger.", "inputSchema": schema} for n in range(200)]
    host.steps = [[call("call_tool", name="books__entry20", arguments={"page": 3})]]
    books = raw(*tools, results={"entry20": {"content": [{"type": "text", "text": "edited"}]}})
    with Agent({"books": books}, model=getattr(host, "spec", None)) as agent:
        result = agent.run("ledger")
    assert (result.answer, host.refusals) == ("edited", [])
    assert [(made.tool, made.arguments) for made in result.tool_calls] == [("entry20", {"page": 3})]
    first, second = map(str, host.requests)
    assert "entry20(lines?" in first and "books__entry20" not in first
    assert second.count("books__entry20") == 1 and second.count("call_tool") > first.count("call_tool")
    if kind is native.Anthropic:
        assert host.thoughts_sent() == 1


def test_claude_behind_a_middleware_that_changes_the_prompt(start_host, lab_box):
    host = start_host(native.Anthropic)
    counting = dynamic_prompt(lambda request: f"There are {len(request.messages)} messages.")
    assert tooldeck.run(ADD, lab_box, model=host.spec, middleware=[counting]).answer == "3\n北京\n7"


def test_a_users_own_claude_object(start_host, lab_box):
    from langchain_anthropic import ChatAnthropic

    host = start_host(native.Anthropic)
    chat = ChatAnthropic(model="claude-sonnet-5-5", default_headers={"Connection": "close"})
    result = tooldeck.run(ADD, lab_box, model=chat)
    assert (result.answer, result.usage.cached_tokens, host.thoughts_sent()) == ("3\n北京\n7", 1500, 2)


@streamed_or_not
def test_claudes_refusals(is_streamed, start_host):
    host = start_host(native.Anthropic)
    busy = Reply({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}, 529, {"retry-after": "0"})
    host.replies = [busy, host.refusal("temperature: range: 0..1")]
    with Agent({}, model="anthropic:claude-haiku-4-5", temperature=7) as agent:
        result = run(agent, "hi", is_streamed)
    assert (result.answer, result.warnings) == ("hi", ["The model does not take temperature=7.0, so it was left out."])


def test_a_packages_failures_name_the_provider_and_hide_its_key(start_host):
    host = start_host(native.Anthropic)
    host.replies = [
        native.events([{"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}]),
        Reply({"type": "error", "error": {"type": "authentication_error", "message": f"Bad key {KEY}"}}, 401),
    ]
    with Agent({}, model=host.spec) as agent:
        result = run(agent, "hi", is_streamed=True)
    assert result.error.startswith("The anthropic provider failed") and "Check its key" in result.error
    assert (result.error_code, KEY in result.error, len(host.requests)) == ("model_failed", False, 2)


def test_a_temperature_that_the_package_would_drop_is_told(start_host):
    host = start_host(native.Anthropic)
    assert "temperature=0.5" in tooldeck.run("hi", {}, model=host.spec, temperature=0.5).warnings[0]


@pytest.mark.parametrize("kind", [native.Responses, native.Anthropic, native.Google, native.Bedrock])
def test_a_limit_for_one_call_as_a_servers_sampling_gives(kind, start_host):
    host = start_host(kind)
    choice = ModelChoice(getattr(host, "spec", None), {}, None)
    assert loop.run(choice.connect()).chat.invoke("hi", max_tokens=77).text == "hi"
    choice.close().result()
    assert re.search(r"[tT]okens': 77\b", str(host.requests[0]))


def test_geminis_reasoning_effort(start_host):
    host = start_host(native.Google)
    assert tooldeck.run("hi", {}, model=host.spec, reasoning_effort="low").answer == "hi"
    assert "LOW" in str(host.requests[0]["generationConfig"]["thinkingConfig"]).upper()


def test_a_thread_that_changes_provider(start_host, lab_box, monkeypatch):
    hosts = [start_host(kind) for kind in (native.Responses, native.Anthropic, native.Google, native.Bedrock)]
    with providers.DeepSeek() as deepseek:
        monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
        monkeypatch.setenv("DEEPSEEK_BASE_URL", deepseek.url)
        specs = [getattr(host, "spec", None) for host in hosts]
        for spec in ["deepseek:", *specs, *reversed(specs[:-1])]:
            result = tooldeck.run(script([call("add", a=1, b=2)]), lab_box, model=spec, thread_id="t")
            assert (spec, result.error, result.answer) == (spec, None, "3")
    assert [host.refusals for host in hosts] == [[]] * 4
    assert "let me think" not in str([host.requests for host in hosts])


@pytest.mark.parametrize("kind", [native.Anthropic, native.Google])
def test_one_agent_on_several_loops_and_in_a_forked_child(kind, start_host):
    with Agent({}, model=start_host(kind).spec) as agent:
        assert [asyncio.run(agent.arun(word)).answer for word in ("a", "b")] == ["a", "b"]
        if hasattr(os, "fork"):
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of forking with threads
                child = os.fork()
            if not child:
                os._exit(0 if agent.run("c", timeout=60).answer == "c" else 1)
            assert os.waitpid(child, 0)[1] == 0
        assert agent.run("d").answer == "d"


@pytest.mark.parametrize(
    ("prefix", "extra"), [("anthropic", "anthropic"), ("bedrock", "bedrock"), ("google_genai", "gemini")]
)
def test_a_missing_package_is_named(prefix, extra, monkeypatch):
    monkeypatch.setattr("tooldeck.extras.find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=rf"install .*\[{extra}\]"):
        Agent({}, model=f"{prefix}:some-model")


def test_gemini_takes_a_result_that_is_a_json_object(start_host, lab_box):
    host = start_host(native.Google)
    assert tooldeck.run(script([call("echo", text='{"a": 1}')]), lab_box, model=host.spec).answer == '{"a": 1}'
