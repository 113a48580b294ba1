"""What hosts do besides answering, met through our clients and through a user's own, streamed and not."""

import itertools

import pytest
from langchain_core.tools import tool
from support import native
from support.loopback import Reply
from support.model import call, chat_openai, delta, error, event_stream, script

from tooldeck import Agent

pytestmark = pytest.mark.usefixtures("short_waits")
streamed_or_not = pytest.mark.parametrize("is_streamed", [False, True])
ours_or_theirs = pytest.mark.parametrize("is_ours", [True, False])


def run(is_streamed=False, task="go", **options):
    with Agent({}, **options) as agent:
        return list(agent.stream(task))[-1].result if is_streamed else agent.run(task)


def client(is_ours, **options):
    return None if is_ours else chat_openai(max_retries=0, **options)


def after_200(body, is_streamed):
    return event_stream(body, "[DONE]") if is_streamed else Reply(body)


@streamed_or_not
@ours_or_theirs
@pytest.mark.parametrize(
    "body",
    [
        {"error": {"code": 502, "message": "Provider returned error"}},
        {"error": {"code": "tool_use_failed", "type": "invalid_request_error", "message": "Adjust your prompt."}},
        {"choices": []},
        {"choices": None},
    ],
)
def test_a_200_that_holds_no_reply_is_asked_for_again(body, is_ours, is_streamed, model):
    model.replies = [after_200(body, is_streamed)]
    assert run(is_streamed, model=client(is_ours)).answer == "go" and len(model.requests) == 2


@streamed_or_not
@ours_or_theirs
def test_a_filter_is_named_whatever_the_status(is_ours, is_streamed, model):
    body = {"error": {"code": "data_inspection_failed", "message": "Output data may contain inappropriate content."}}
    model.replies = [Reply(body, 400), after_200(body, is_streamed)]
    for _ in range(2):
        result = run(is_streamed, model=client(is_ours))
        assert result.error_code == "filtered" and "inappropriate" in result.error


@pytest.mark.parametrize(("is_ours", "is_streamed"), [(True, False), (True, True), (False, False)])
def test_a_refusal_is_not_an_answer(is_ours, is_streamed, model):
    message = {"role": "assistant", "content": None, "refusal": "I cannot help."}
    whole = Reply({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})
    model.replies = [event_stream(delta("stop", **message), "[DONE]") if is_streamed else whole]
    result = run(is_streamed, model=client(is_ours))
    assert (result.error_code, result.answer) == ("filtered", "") and "I cannot help." in result.error


def test_a_piece_with_null_for_its_choice_is_passed_over(model):
    model.replies = [event_stream({"choices": [None]}, delta("stop", content="Whole"), "[DONE]")]
    assert run(is_streamed=True).answer == "Whole"


def test_an_error_beside_half_an_answer_is_the_cause(model):
    choice = {"message": {"content": "Half"}, "error": {"code": 502, "message": "Upstream died"}}
    model.replies = [Reply({"choices": [choice]}) for _ in range(4)]
    assert "Upstream died" in run().error


def test_an_answer_with_no_ending_is_asked_for_again_unstreamed(model):
    model.replies = [event_stream(delta(role="assistant", content="Half an"))]
    assert run(True, model=client(is_ours=False)).answer == "go"
    assert [body.get("stream") for body in model.requests] == [True, False]


@pytest.mark.parametrize("reason", ["eos", "END_TURN", "stop_sequence"])
def test_other_words_for_a_good_ending(reason, model):
    model.replies = [event_stream(delta("null", content="Whole"), delta(reason), delta(reason), "[DONE]")]
    assert run(True).answer == "Whole"


@ours_or_theirs
def test_calls_that_are_streamed_as_one_are_asked_for_again_unstreamed(is_ours, model):
    functions = [{"name": "add", "arguments": '{"a": 1}'}, {"name": "", "arguments": '{"a": 2}'}]
    pieces = [delta(role="assistant", tool_calls=[{"index": 0, "id": "", "function": it}]) for it in functions]
    model.replies = [event_stream(*pieces, delta("stop"), "[DONE]")]
    result = run(True, script([], [call("add", a=1), call("add", a=2)]), model=client(is_ours), tools=[add])
    assert [made.result for made in result.tool_calls[1:]] == ["2", "3"] and not model.requests[1].get("stream")


def test_a_stream_of_claude_that_stops_is_asked_for_again(start_host):
    host = start_host(native.Anthropic)
    message = {"id": "msg_1", "model": "claude", "content": [], "usage": {"input_tokens": 1, "output_tokens": 1}}
    text = [event | {"index": 0} for event in host.streamed({"type": "text", "text": "Half an"})]
    host.replies = [native.events([{"type": "message_start", "message": message}, *text[:-1]])]
    assert run(True, model=host.spec).answer == "go"


@ours_or_theirs
def test_responses_that_were_filtered_or_stopped(is_ours, start_host):
    host = start_host(native.Responses)
    host.faults = lambda body: iter(())
    response = {"id": "resp_1", "model": "gpt-6-luna", "output": []}
    host.replies = [Reply(response | {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}})]
    assert run(model=client(is_ours, use_responses_api=True)).error_code == "filtered"
    text = {"type": "response.output_text.delta", "delta": "Half an", "output_index": 0, "content_index": 0}
    start = {"type": "response.created", "response": response | {"status": "in_progress"}}
    host.replies = [native.events([start, text]) for _ in range(4)]
    assert run(True, model=client(is_ours, use_responses_api=True)).error_code in ("model_failed", "broken_reply")


def test_the_words_of_a_bad_call_are_not_taken_for_a_refused_setting(model):
    model.replies = [error(400, "tool call validation failed: missing properties: 'temperature', 'stream'")]
    assert run(temperature=0.2).warnings == []
    assert (model.requests[-1]["temperature"], model.requests[-1].get("stream")) == (0.2, None)


def test_a_host_that_wants_thoughts_with_every_call_gets_them(model):
    def objections(body):
        if any(message.get("tool_calls") and not message.get("reasoning_content") for message in body["messages"]):
            yield "thinking is enabled but reasoning_content is missing in assistant tool call message at index 2"

    model.objections = objections
    assert run(task=script([call("a")], [call("b")], "Done")).answer == "Done" and len(model.refusals) == 1


@pytest.mark.parametrize(
    "fields", [{"reasoning_text": "Hm"}, {"reasoning_details": [{"type": "reasoning.text", "text": "Hm"}]}]
)
def test_thoughts_are_shown_and_go_back_in_their_own_field(fields, model):
    made = {"index": 0, "id": "c", "function": {"name": "a", "arguments": "{}"}}
    model.replies = [event_stream(delta(**fields), delta("tool_calls", tool_calls=[made]), "[DONE]")]
    with Agent({}) as agent:
        assert [event.text for event in agent.stream("go") if event.type == "reasoning"] == ["Hm"]
    sent = model.requests[-1]["messages"][-2]
    assert {key: sent[key] for key in sent if "reasoning" in key} == fields


def test_polling_goes_on_when_a_value_returns_to_an_earlier_one(model):
    readings = itertools.cycle([20, 21])

    @tool
    def read() -> int:
        """Read the sensor."""
        return next(readings)

    assert run(task=script(*[[call("read")]] * 8, "Done"), tools=[read]).answer == "Done"


@tool
def add(a: int) -> int:
    """Add one."""
    return a + 1


@pytest.mark.parametrize(
    "text",
    [
        'Action: add\nAction Input: {"a": 1}',
        '✿FUNCTION✿: add\n✿ARGS✿: {"a": 1}',
        '[TOOL_CALLS]add{"a": 1}',
        'add\n{"a": 1}',
        'functions.add({"a": 1})',
        '<tool_use>{"name": "add", "input": {"a": 1}}</tool_use>',
    ],
)
def test_a_call_with_little_markup_is_run(text, model):
    assert run(task=script(text), tools=[add]).answer == "2"


@pytest.mark.parametrize(
    "text",
    [
        'Thought: I should add.\nAction: add\nAction Input: {"a": 1}',
        'I would like to add. <tool_call>{"name": "add", "arguments": {"a": 1}}</tool_call>',
    ],
)
def test_a_call_among_words_is_asked_for_again(text, model):
    result = run(task=script(text), tools=[add])
    assert result.tool_calls == [] and "You wrote a tool call as text" in model.requests[-1]["messages"][-1]["content"]


@streamed_or_not
@pytest.mark.parametrize(
    "text",
    [
        '{"tool": "add"}',
        'config {"a": 1}',
        'For example:\n<tool_call>{"name": "add", "arguments": {"a": 1}}</tool_call>',
        "结束标签是</think>，后面是答案。",
    ],
)
def test_an_answer_that_speaks_of_calls_or_tags_is_left_whole(text, is_streamed, model):
    assert run(is_streamed, script(text), tools=[add]).answer == text and len(model.requests) == 1
