"""Where requests go, what hosts' refusals mean, and what a call costs."""

import itertools
import json
import subprocess
import sys

import pytest
from support import set_variables
from support.loopback import Reply
from support.model import KEY, ScriptedModel, call, chat_openai, delta, error, event_stream, script
from support.servers import lab

import tooldeck
from tooldeck import Agent, ConfigError
from tooldeck.agent.result import Usage
from tooldeck.cli.options import AgentFlags
from tooldeck.models.choice import ModelChoice
from tooldeck.models.providers import choose_provider

streamed_or_not = pytest.mark.parametrize("streaming", [False, True])
AZURE = {"AZURE_OPENAI_API_KEY": "k", "AZURE_OPENAI_ENDPOINT": "https://a.test", "AZURE_OPENAI_DEPLOYMENT": "d"}


def reply_of(model_spec=None, streaming=None):
    choice = ModelChoice(model_spec, {}, streaming)
    try:
        return tooldeck.loop.run(choice.connect()).chat.invoke("hi")
    finally:
        choice.close().result()


def counted(**usage):
    return Reply({"choices": [{"message": {"content": "hi"}, "finish_reason": "stop"}], "usage": usage})


@pytest.mark.parametrize(
    ("settings", "apis"),
    [
        ({"OPENAI_API_KEY": "k"}, ("responses", "chat")),
        ({"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": "https://eu.api.openai.com/v1"}, ("responses", "chat")),
        ({"OPENAI_API_KEY": "k", "TOOLDECK_OPENAI_API": "chat"}, ("chat",)),
        ({"OPENAI_BASE_URL": "https://api.openai.com.gateway.test/v1"}, ("chat",)),
        ({"OPENAI_API_BASE": "https://gateway.test/v1", "TOOLDECK_OPENAI_API": "responses"}, ("responses",)),
        (AZURE, ("responses", "chat")),
        ({**AZURE, "OPENAI_API_VERSION": "2024-10-21"}, ("chat",)),
        ({"DEEPSEEK_API_KEY": "k", "TOOLDECK_OPENAI_API": "responses"}, ("chat",)),
    ],
)
def test_which_api(settings, apis, monkeypatch):
    set_variables(monkeypatch, settings)
    assert choose_provider().apis == apis


def test_langchains_names_for_the_address_and_the_account(monkeypatch):
    class Accounts(ScriptedModel):
        def is_authorised(self, request):
            return (request.headers["openai-organization"], request.headers["openai-project"]) == ("org", "proj")

    with Accounts() as host:
        settings = {"API_BASE": host.url, "API_KEY": KEY, "ORGANIZATION": "org", "PROJECT_ID": "proj"}
        for name, value in settings.items():
            monkeypatch.setenv(f"OPENAI_{name}", value)
        assert choose_provider().base_url == host.url
        assert tooldeck.run("hi", {}).answer == "hi"


def test_the_flags_for_reasoning_and_extra_fields(model):
    with AgentFlags(reasoning_effort="low", extra_body='{"top_k": 3}').make_agent({}) as agent:
        agent.run("hi")
    assert (model.requests[0]["reasoning_effort"], model.requests[0]["top_k"]) == ("low", 3)
    with pytest.raises(ConfigError, match="--extra-body must be a JSON object"):
        AgentFlags(extra_body="[1]").arguments()


def test_a_gateway_whose_model_takes_tools_only_without_reasoning(model, lab_box):
    model.replies = [
        error(400, "Function tools with reasoning_effort are not supported. Set reasoning_effort to 'none'.")
    ]
    result = tooldeck.run("hi", lab_box)
    assert model.requests[-1]["reasoning_effort"] == "none" and "TOOLDECK_OPENAI_API=responses" in result.warnings[0]


@pytest.mark.parametrize("words", ["Slow down", "insufficient_quota, see https://docs.test/error-code#token-limit"])
def test_a_rate_limit_is_waited_out(words, model, short_waits):
    model.replies = [error(429, words)] * 8
    result = tooldeck.run("hi", {})
    assert result.answer == "hi" and "rate limit" in result.warnings[0]


def test_but_not_past_the_time_limit(model):
    model.replies = [error(429, "Slow down", retry_after="59")]
    assert "Slow down" in tooldeck.run("hi", {}, timeout=50).error


@pytest.mark.parametrize("is_users_own", [False, True])
def test_a_request_too_large_for_the_rate_limit_is_shortened(is_users_own, model):
    model.replies = [error(429, "Request too large for m on tokens per min (TPM): Limit 30000, Requested 40000.")]
    history = [("user", "old " * 500), ("assistant", "yes")]
    with Agent({}, model=chat_openai(max_retries=0) if is_users_own else None) as agent:
        assert agent.run("hi", history=history).answer == "hi"
    assert ["old old" in str(request) for request in model.requests] == [True, False]


@streamed_or_not
def test_a_reply_of_keep_alive_lines_is_asked_for_again(streaming, model, short_waits):
    comments = Reply(iter([": keep-alive\n\n"]), headers={"content-type": "text/event-stream"})
    model.replies = [Reply("\n\n\n"), comments, Reply(": keep-alive\n")]
    assert tooldeck.run("hi", {}, streaming=streaming).answer == "hi"


@pytest.mark.parametrize("status", [200, 400])
def test_a_cause_that_a_gateway_wraps_is_shown(status, model):
    raw = json.dumps({"error": {"message": "Bad enum", "code": "bad_schema"}})
    model.replies = [
        Reply({"error": {"message": "Provider returned error", "code": 400, "metadata": {"raw": raw}}}, status)
    ]
    assert "HTTP 400: Provider returned error: Bad enum (code: bad_schema)" in tooldeck.run("hi", {}).error


@pytest.mark.parametrize(
    ("streaming", "limit"), [(False, "MOST_BYTES"), (True, "MOST_BYTES"), (True, "MOST_CHARACTERS")]
)
def test_an_endless_reply_is_cut(streaming, limit, model, monkeypatch):
    monkeypatch.setattr(f"tooldeck.models.host.{limit}", 100_000)
    kind = "text/event-stream" if streaming else "application/json"
    pieces = itertools.repeat(f"data: {json.dumps(delta(content='again ' * 1000))}\n\n")
    model.replies = [Reply(pieces, headers={"content-type": kind})]
    reply = reply_of(streaming=streaming)
    assert reply.response_metadata["finish_reason"] == "length" and len(reply.text) < 110_000


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
@pytest.mark.parametrize("is_refused", [False, True])
def test_thoughts_go_back_in_their_own_field_unless_it_is_refused(field, is_refused, model, lab_box):
    made = {"index": 0, "id": "c", "function": {"name": "lab__add", "arguments": '{"a": 1, "b": 2}'}}
    signed = [
        {"type": "reasoning.text", "index": 0, "text": "Hm"},
        {"type": "reasoning.text", "index": 0, "signature": "s"},
    ]
    thoughts = [delta(**{field: word}, reasoning_details=[part]) for word, part in zip("Hm", signed, strict=True)]
    model.replies = [event_stream(*thoughts, delta("tool_calls", tool_calls=[made]))]
    if is_refused:
        model.replies.append(error(400, f"'messages.2': property '{field}' is unsupported"))
    assert tooldeck.run("go", lab_box, streaming=True).answer == "3"
    sent = {key: value for key, value in model.requests[-1]["messages"][2].items() if "reasoning" in key}
    assert sent == ({} if is_refused else {field: "Hm", "reasoning_details": [signed[0] | signed[1]]})


def test_a_price_of_the_users_own(model, monkeypatch):
    model.replies = [
        counted(prompt_tokens=1000, completion_tokens=60, total_tokens=1100, prompt_cache_hit_tokens=400)
    ] * 2
    assert tooldeck.run("hi", {}).usage.cost is None
    monkeypatch.setenv("TOOLDECK_PRICES", '{"scripted": {"input": 1, "output": 10, "cached": 0.5}}')
    tokens = {"input_tokens": 1000, "output_tokens": 100, "cached_tokens": 400, "reasoning_tokens": 40}
    assert tooldeck.run("hi", {}).usage == Usage(**tokens, model_calls=1, cost=0.0018)


@pytest.mark.parametrize(
    "prices", ["cheap", "[]", '{"m": 1}', '{"m": {"input": 1}}', '{"m": {"input": -1, "output": 1}}']
)
def test_bad_prices_are_told_at_once(prices, model, monkeypatch):
    monkeypatch.setenv("TOOLDECK_PRICES", prices)
    with pytest.raises(ConfigError, match="TOOLDECK_PRICES must be JSON"):
        Agent({})


def test_one_call_of_unknown_cost_makes_the_total_unknown(model):
    known = Usage(model_calls=1, cost=0.5)
    assert [(Usage() + known + other).cost for other in (known, Usage(model_calls=1))] == [1, None]
    model.replies = [counted()]
    assert tooldeck.run("hi", {}, model="gpt-6-luna").usage.cost is None


def test_the_cost_is_kept_through_a_pause(model, monkeypatch):
    monkeypatch.setenv("TOOLDECK_PRICES", '{"scripted": {"input": 0, "output": 1000000}}')
    with Agent({"lab": lab(approval="ask")}) as agent:
        paused = agent.run(script([call("add", a=1, b=2)]), thread_id="t")
        assert (paused.status, paused.usage.cost, agent.resume("t").usage.cost) == ("paused", 7, 14)


def test_the_price_list_is_loaded_only_once_for_a_model_that_it_lacks(model):
    program = "import sys, tooldeck; assert tooldeck.run('hi', {}).ok; print('genai_prices' in sys.modules)"
    loaded = [subprocess.check_output([sys.executable, "-c", program], text=True).strip() for _ in range(2)]
    assert loaded == ["True", "False"]
