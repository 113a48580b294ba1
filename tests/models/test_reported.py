"""Faults that users have reported of other agent frameworks."""

import json

import pytest
from support import native
from support.loopback import Reply
from support.model import call, script
from support.servers import raw

import tooldeck
from tooldeck import Agent

pytestmark = pytest.mark.usefixtures("short_waits")


@pytest.mark.parametrize("streaming", [False, True])
def test_a_prompt_that_gemini_blocks_is_filtered_and_is_not_sent_again(streaming, start_host):
    host = start_host(native.Google)
    blocked = {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}, "usageMetadata": {"promptTokenCount": 9}}
    stream = Reply(iter([f"data: {json.dumps(blocked)}\n\n"]), headers={"content-type": "text/event-stream"})
    host.replies = [stream if streaming else Reply(blocked)]
    with Agent({}, model=host.spec) as agent:
        result = list(agent.stream("bad", thread_id="t"))[-1].result if streaming else agent.run("bad", thread_id="t")
        assert (result.error_code, len(host.requests)) == ("filtered", 1)
        assert agent.run("good", thread_id="t").ok and "bad" not in str(host.requests[-1]["contents"])


def test_a_turn_that_claude_pauses_is_not_the_answer(start_host):
    host = start_host(native.Anthropic)
    paused = host.answer({"model": "claude-sonnet-5-5", "messages": []}, "I will search for", [])
    host.replies = [Reply(paused.body | {"stop_reason": "pause_turn"})]
    assert tooldeck.run("whole", {}, model=host.spec).answer == "whole"


def test_bedrocks_throttle_on_tokens_is_waited_out_and_shortens_nothing(start_host):
    host = start_host(native.Bedrock)
    with Agent({}, model=host.spec) as agent:
        agent.run("first", thread_id="t")
        host.replies = [host.failure(429, "ThrottlingException", "Too many tokens, please wait before trying again.")]
        assert agent.run("second", thread_id="t").answer == "second"
    assert host.requests[-1] == host.requests[-2]


@pytest.mark.filterwarnings("ignore:Tool messages:RuntimeWarning")
def test_bedrock_takes_a_thread_with_calls_when_no_tool_is_offered(start_host, lab_box):
    host = start_host(native.Bedrock)
    tooldeck.run(script([call("add", a=1, b=2)]), lab_box, model=host.spec, thread_id="t")
    assert tooldeck.run("again", {}, model=host.spec, thread_id="t").ok and host.refusals == []


@pytest.mark.parametrize(
    "member", [{"type": "array"}, {"type": "array", "items": {"type": "array"}}, {"type": ["array", "string"]}]
)
def test_gemini_takes_an_array_with_no_items(member, start_host):
    host = start_host(native.Google)
    tool = {"name": "fetch", "inputSchema": {"type": "object", "properties": {"actions": member}}}
    assert tooldeck.run("hi", {"web": raw(tool)}, model=host.spec).answer == "hi" and host.refusals == []


def test_gemini_gets_a_tools_whole_schema_in_every_request(start_host):
    host = start_host(native.Google)
    place = {"type": "object", "properties": {"city": {"type": "string"}}}
    tool = {"name": "fetch", "inputSchema": {"type": "object", "properties": {"place": place}}}
    with Agent({"web": raw(tool)}, model=host.spec) as agent:
        assert agent.run("One").ok and agent.run("Two").ok
    first, second = (request["tools"] for request in host.requests)
    assert first == second and "city" in str(second)
