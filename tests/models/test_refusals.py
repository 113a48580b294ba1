"""The same failure gets the same care at every provider, through our client or the user's own."""

import json

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from support import native
from support.loopback import Reply
from support.model import KEY, ScriptedModel, chat_openai, error
from support.servers import free_port

import tooldeck
from tooldeck import Agent
from tooldeck.models import failures, prices
from tooldeck.models.causes import cause_of

pytestmark = pytest.mark.usefixtures("short_waits")
every_provider = pytest.mark.parametrize("kind", [ScriptedModel, native.Anthropic, native.Bedrock, native.Google])


def failure(host, status, words):
    if isinstance(host, native.Bedrock):
        return host.failure(status, {400: "ValidationException", 429: "ThrottlingException"}.get(status, "Oops"), words)
    return host.failure(status, words) if isinstance(host, native.Google) else error(status, words)


def spec_of(host):
    return getattr(host, "spec", None)


@every_provider
def test_a_rate_limit_and_an_outage_are_tried_again_and_then_named(kind, start_host):
    host = start_host(kind)
    host.replies = [failure(host, 429, "Slow down"), failure(host, 503, "Down"), failure(host, 500, "Down")]
    with Agent({}, model=spec_of(host)) as agent:
        assert (agent.run("hi").answer, len(host.requests)) == ("hi", 4)
        host.replies = [failure(host, 503, "Down")] * 9
        assert (agent.run("hi").error_code, len(host.requests)) == ("model_failed", 8)


@pytest.mark.parametrize("kind", [native.Anthropic, native.Bedrock, native.Google])
def test_a_host_that_is_down_is_tried_again(kind, start_host, monkeypatch, caplog):
    host = start_host(kind)
    setting = next(name for name, value in host.environment.items() if value == host.origin)
    monkeypatch.setenv(setting, f"http://127.0.0.1:{free_port()}")
    with caplog.at_level("DEBUG", "tooldeck.traffic"):
        assert "Check its address" in tooldeck.run("hi", {}, model=host.spec).error
    assert caplog.text.count("model: retrying") == 3


def test_a_users_own_bedrock_object_is_tried_again(start_host):
    from langchain_aws import ChatBedrockConverse

    host = start_host(native.Bedrock)
    host.replies = [failure(host, 429, "Slow down")]
    chat = ChatBedrockConverse(model=host.spec.partition(":")[2], max_retries=0)
    assert tooldeck.run("hi", {}, model=chat).answer == "hi"
    chat.client.close()


@every_provider
def test_a_spending_cap_is_said_at_once_and_a_413_shortens_the_history(kind, start_host):
    host = start_host(kind)
    with Agent({}, model=spec_of(host)) as agent:
        host.replies = [failure(host, 429, "enforced_spend_limit_reached")]
        assert "credit and limits" in agent.run("hi").error and len(host.requests) == 1
        agent.run("word " * 500, thread_id="t")
        host.replies = [failure(host, 413, "Too big")]
        result = agent.run("short", thread_id="t")
    assert result.ok and "too long" in result.warnings[0]


@pytest.mark.parametrize("kind", [ScriptedModel, native.Anthropic, native.Bedrock])
def test_a_setting_is_left_out_only_if_that_helps(kind, start_host):
    host = start_host(kind)
    spec = "anthropic:claude-haiku-4-5" if kind is native.Anthropic else spec_of(host)
    with Agent({}, model=spec, temperature=0.25) as agent:
        host.replies = [failure(host, 400, "The temperature of the soup is wrong")] * 2
        assert not agent.run("hi").ok
        assert agent.run("hi").warnings == [] and "0.25" in str(host.requests[-1])
        host.replies = [failure(host, 400, "temperature is not supported")]
        assert "temperature=0.25" in agent.run("hi").warnings[0] and "0.25" not in str(host.requests[-1])


@pytest.mark.parametrize("is_ours", [True, False])
@pytest.mark.parametrize("status", [400, 403, 200])
def test_a_safety_stop_is_not_got_round(status, is_ours, model):
    model.replies = [Reply({"error": {"code": "misalignment_policy_violation", "message": "Blocked."}}, status)]
    result = tooldeck.run("hi", {}, model=None if is_ours else chat_openai(), fallback_model="openai:other")
    assert (result.error_code, len(model.requests)) == ("filtered", 1) and "key" not in result.error.lower()


@pytest.mark.parametrize(
    ("status", "complaint", "cause"),
    [
        (400, "Invalid schema for function 'f': content_filter, context_length", "schema"),
        (500, "JSON schema conversion failed", "schema"),
        (400, "Your credit balance is too low", "credit"),
        (429, "quotaId: GenerateRequestsPerDayPerProjectPerModel", "credit"),
        (400, "API key not valid", "key"),
        (None, "throttlingException: Too many tokens, please wait", "rate_limit"),
        (None, "overloaded_error", "outage"),
        (None, "bio_policy", "filtered"),
        (None, "data_residency_mismatch", "invalid"),
    ],
)
def test_causes(status, complaint, cause):
    assert cause_of(status, complaint) == cause


def test_geminis_delay_is_read_from_the_body():
    assert failures.of_response(429, json.dumps({"details": [{"retryDelay": "12s"}]})).wait(1) == 13


@pytest.mark.parametrize("streaming", [False, True])
def test_commentary_is_not_part_of_the_answer_and_goes_back_as_it_came(streaming, start_host):
    host = start_host(native.Responses)
    said = {"commentary": "Let me see.", "final_answer": "42"}
    output, events = [], []
    for phase, text in said.items():
        content = [{"type": "output_text", "text": text, "annotations": []}]
        output.append({"type": "message", "id": phase, "role": "assistant", "phase": phase, "content": content})
        events.append({"type": "response.output_item.added", "item": output[-1]})
        events.append({"type": "response.output_text.delta", "delta": text})
    whole = {"id": "resp_1", "model": "gpt-6-luna", "status": "completed", "output": output}
    reply = native.events([*events, {"type": "response.completed", "response": whole}]) if streaming else Reply(whole)
    host.replies = [Reply(whole | {"output": output[:1]}), reply]
    with Agent({}, streaming=streaming) as agent:
        assert agent.run("one", thread_id="t").answer == "42"
        agent.run("two", thread_id="t")
    back = [item for item in host.requests[-1]["input"] if item.get("role") == "assistant"]
    assert {item["phase"]: item["content"][0]["text"] for item in back} == said


def test_claude_takes_its_turn_after_another_agent(start_host):
    host = start_host(native.Anthropic)
    host.steps = ["Done"]
    with Agent({}, model=host.spec) as agent:
        assert agent.graph.invoke({"messages": ["Add", AIMessage("A plan")]})["messages"][-1].text == "Done"


@pytest.mark.parametrize("version", ["v1", "preview"])
def test_azures_v1_versions_use_the_v1_path(version, monkeypatch):
    with native.Responses() as host:
        monkeypatch.setenv("AZURE_OPENAI_API_KEY", KEY)
        monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{host.origin}/openai/v1/")
        monkeypatch.setenv("AZURE_OPENAI_API_VERSION", version)
        assert tooldeck.run("hi", {}, model="azure:mine").ok and host.last.path == "/openai/v1/responses"


@pytest.mark.parametrize(
    ("name", "host", "is_priced"),
    [
        ("deepseek-r1:8b", "localhost", False),
        ("deepseek-r1:8b", "gpu.example.com", False),
        ("deepseek-r1", "10.0.0.5", False),
        ("deepseek-r1", "api.deepseek.com", True),
        ("gpt-4o", "localhost", True),
    ],
)
def test_a_model_that_the_user_may_run_has_no_price(name, host, is_priced):
    assert (prices.cost_of(prices.Tokens(input=1000, output=1000), name, "openai", host) is not None) == is_priced


def test_a_trace_names_the_real_provider(model, monkeypatch):
    monkeypatch.setenv("DASHSCOPE_API_KEY", KEY)
    monkeypatch.setenv("DASHSCOPE_BASE_URL", model.url)
    labels = []

    class Tracer(BaseCallbackHandler):
        def on_chat_model_start(self, serialized, messages, *, metadata, **rest):
            labels.append(metadata["ls_provider"])

    with Agent({}, model="dashscope:qwen-plus") as agent:
        agent.graph.invoke({"messages": ["hi"]}, {"callbacks": [Tracer()]})
    assert labels == ["dashscope"]


@pytest.mark.parametrize(
    "words",
    [
        "Your request exceeded model token limit: 8192",
        "Prompt exceeds max length",
        "`inputs` tokens + `max_new_tokens` must be <= 4096",
    ],
)
def test_other_hosts_words_for_a_long_request(words):
    assert cause_of(400, words) == "overflow"
