"""Each test runs with our client and with a user's own model object, streamed and not."""

import json

import pytest
from pydantic import BaseModel
from support.loopback import Reply
from support.model import call, chat_openai, delta, error, event_stream, script
from support.servers import lines

from tooldeck import Agent
from tooldeck.agent.middleware.validation import TRIES

ADD = json.dumps({"name": "lab__add", "arguments": {"a": 2, "b": 3}})


class Rig:
    def __init__(self, model, agent, is_streamed):
        self.model, self.agent, self.is_streamed = model, agent, is_streamed

    def says(self, text="", finish="stop", *, calls=(), times=1):
        made = [
            {"index": index, "id": f"c{index}", "type": "function", "function": {"name": name, "arguments": arguments}}
            for index, (name, arguments) in enumerate(calls)
        ]
        for _ in range(times):
            if self.is_streamed:
                pieces = [delta(role="assistant", content=text[start : start + 3]) for start in range(0, len(text), 3)]
                reply = event_stream(*pieces, delta(role="assistant", tool_calls=made), delta(finish), "[DONE]")
            else:
                message = {"role": "assistant", "content": text, "tool_calls": made}
                reply = Reply({"choices": [{"index": 0, "message": message, "finish_reason": finish}]})
            self.model.replies.append(reply)

    def run(self, task="go", **options):
        """What a consumer of the stream is left showing must be the answer."""
        if not self.is_streamed:
            return self.agent.run(task, **options)
        shown = ""
        for event in self.agent.stream(task, **options):
            if event.type == "token":
                shown += event.text
            elif event.type == "retract":
                assert shown == event.text
                shown = ""
            elif event.type == "tool_call":
                shown = ""
        assert shown == ("" if "output_type" in options else event.result.answer)
        return event.result


@pytest.fixture(params=["ours", "ours streamed", "theirs", "theirs streamed"])
def rig(request, model, lab_box):
    with Agent(lab_box, model=chat_openai() if "theirs" in request.param else None) as agent:
        yield Rig(model, agent, "streamed" in request.param)
    assert model.refusals == []


@pytest.mark.parametrize(
    ("text", "finish", "code"),
    [
        ("", "stop", "empty_reply"),
        ("<think>Hm, and never closed", "stop", "empty_reply"),
        ("", "MALFORMED_FUNCTION_CALL", "malformed_reply"),
        ("Half an", "error", "broken_reply"),
        ("Half an", "a_reason_of_next_year", "broken_reply"),
        ("Half an", "insufficient_system_resource", "broken_reply"),
        (f"Let me add them.\n<tool_call>{ADD}</tool_call>", "stop", "malformed_reply"),
        ('Here it is:\n{"name": "lab__invented", "arguments": {}}', "stop", "malformed_reply"),
    ],
)
def test_a_flawed_reply_is_asked_for_again_and_then_named(text, finish, code, rig):
    rig.says(text, finish)
    rig.says("Fine")
    assert rig.run().answer == "Fine"
    rig.says(text, finish, times=TRIES)
    failed = rig.run(thread_id="t")
    assert (failed.status, failed.error_code, failed.answer, failed.tool_calls) == ("error", code, "", [])
    assert len(rig.model.requests) == 2 + TRIES
    assert rig.run("hello", thread_id="t").answer == "hello"


@pytest.mark.parametrize(
    ("finish", "ending"),
    [
        ("content_filter", ("error", "filtered", "")),
        ("max_tokens", ("limit", "max_tokens", "Half an")),
        ("incomplete", ("limit", "max_tokens", "Half an")),
    ],
)
def test_half_an_answer_is_not_ok(finish, ending, rig):
    rig.says("Half an", finish)
    result = rig.run(thread_id="t")
    assert (result.status, result.error_code, result.answer) == ending and finish in result.error
    assert rig.run("hello", thread_id="t").answer == "hello"


def test_a_task_that_a_filter_refuses_does_not_ruin_its_thread(rig):
    rig.run("first", thread_id="t")
    rig.model.replies = [error(400, "Input data may contain inappropriate content.")]
    refused = rig.run("forbidden", thread_id="t")
    assert refused.error_code == "filtered" and "inappropriate content" in refused.error
    rig.run("third", thread_id="t")
    assert [message["content"] for message in rig.model.requests[-1]["messages"][1:]] == ["first", "first", "third"]


def test_a_cut_answer_is_not_taken_for_done_by_a_second_attempt(rig):
    rig.says("Half an", "length")
    assert not rig.run("whole", thread_id="t", idempotent=True).ok
    assert rig.run("whole", thread_id="t", idempotent=True).answer == "whole"


@pytest.mark.parametrize(
    ("end", "finish"), [(-3, "tool_calls"), (-3, "stop"), (0, "length"), (0, "aborted"), (None, "content_filter")]
)
def test_a_cut_call_never_runs(end, finish, rig, tmp_path):
    arguments = json.dumps({"log": str(tmp_path / "log"), "text": "/data/tmp"})[:end]
    rig.says(finish=finish, calls=[("lab__record", arguments)])
    result = rig.run()
    assert lines("log") == [] and all(made.result.startswith("Not run") for made in result.tool_calls)


def test_calls_that_stay_invalid_end_the_run_with_that_cause(rig):
    rig.says(calls=[("lab__add", '{"a": 1,')], times=TRIES)
    result = rig.run()
    assert (result.error_code, len(result.tool_calls)) == ("malformed_reply", TRIES)


def test_a_bad_call_that_the_host_reports_as_400(rig):
    refusal = error(400, "Failed to call a function. See 'failed_generation' for more details.")
    rig.model.replies = [refusal]
    assert rig.run(script([call("add", a=2, b=3)])).answer == "5"
    rig.model.replies = [refusal] * TRIES
    failed = rig.run()
    assert failed.error_code == "malformed_reply" and "Failed to call a function" in failed.error


@pytest.mark.parametrize(
    "text",
    [
        ADD,
        f"<think>I should add.</think>\n```json\n{ADD}\n```",
        "<tool_call>\n<function=lab.add>\n<parameter=a>\n2\n</parameter>\n<parameter=b>\n3\n</parameter>\n</function>",
    ],
)
def test_a_call_written_as_text_is_run(text, rig):
    rig.says(text)
    result = rig.run()
    assert (result.answer, result.tool_calls[0].arguments) == ("5", {"a": 2, "b": 3})


def test_a_quoted_example_is_an_answer(rig):
    text = f"A call looks like this:\n```\n<tool_call>{ADD}</tool_call>\n```"
    rig.says(text)
    result = rig.run()
    assert (result.answer, result.tool_calls, result.warnings) == (text, [], [])


def test_a_result_that_holds_a_call_is_passed_on_and_not_run(rig):
    result = rig.run(script([call("echo", text=ADD)]))
    assert (result.answer, [made.tool for made in result.tool_calls]) == (ADD, ["echo"])


def test_json_that_only_looks_like_a_call_stands_if_the_model_insists(rig):
    text = '{"name": "ls", "args": {"all": true}}'
    rig.says(text, times=2)
    result = rig.run()
    assert (result.answer, result.tool_calls) == (text, []) and "Nothing was run" in result.warnings[0]


def test_an_approval_shows_the_values_that_are_sent(rig, tmp_path):
    log = str(tmp_path / "log")
    paused = rig.run(script([call("erase", log=log, text=7)], "Done"), approve=None)
    assert paused.pending[0].arguments == {"log": log, "text": "7"}
    assert rig.agent.resume(paused.thread_id, True).ok and lines("log") == ["7"]


def test_a_model_that_repeats_itself_is_told_and_then_stopped(rig):
    result = rig.run(script(*[[call("add", a=1, b=2)]] * 9))
    assert (result.status, result.error_code) == ("limit", "repeating")
    assert [made.result for made in result.tool_calls] == ["3"] * 5
    told = ["repeating yourself" in request["messages"][-1]["content"] for request in rig.model.requests]
    assert told == [False, False, False, True, True]


class Order(BaseModel, strict=True):
    number: int
    items: list[str]
    note: int = 0


def test_a_structured_answer_is_fitted(rig):
    given = {"number": "25", "items": '["tea"]', "note": ""}
    for step in ([call("final_answer", **given)], json.dumps(given)):
        assert rig.run(script(step), output_type=Order).output == Order(number=25, items=["tea"])


@pytest.mark.parametrize(
    ("step", "code", "words", "requests"),
    [
        ([call("cannot_answer", reason="There is no order 7.")], "no_answer", "There is no order 7.", 1),
        ("There is no order 7.", "no_answer", "There is no order 7.", TRIES),
        ([call("final_answer", number="many", items=[])], "invalid_output", "number", TRIES),
    ],
)
def test_a_structured_task_may_end_without_an_answer(step, code, words, requests, rig):
    result = rig.run(script(*[step] * 9), output_type=Order)
    assert (result.status, result.error_code, result.output) == ("error", code, None)
    assert words in result.error and len(rig.model.requests) == requests


def test_a_longer_circle_is_noticed_and_polling_is_not(model, lab_box):
    same, other, changing = [call("add", a=1, b=2)], [call("echo", text="x", times=90_000)], [call("count")]
    with Agent(lab_box) as agent:
        assert agent.run(script(*[same, other] * 6)).error_code == "repeating"
        assert agent.run(script(*[same, changing] * 6, "Done")).ok
    assert "repeating yourself" not in json.dumps(model.requests[-1])


@pytest.mark.parametrize("is_ours", [True, False])
def test_an_endless_reply_is_stopped(is_ours, model):
    def endless():
        while True:
            yield f"data: {json.dumps(delta(role='assistant', content='again ' * 500))}\n\n"

    model.replies = [Reply(endless(), headers={"content-type": "text/event-stream"})]
    with Agent({}, **{"streaming": True} if is_ours else {"model": chat_openai(streaming=True)}) as agent:
        assert agent.run("go").error_code == "endless_reply"


@pytest.mark.parametrize(
    "pieces",
    [
        [
            {"index": 0, "id": "c", "function": {"name": "lab__add", "arguments": part}}
            for part in ('{"a": 2, ', '"b": 3}')
        ],
        [
            {"index": 0, "id": "c", "function": {"name": "lab__add", "arguments": part}}
            for part in ("{}", '{"a":2,"b":3}')
        ],
        [{"id": "c", "function": {"name": "lab__add", "arguments": '{"a": 2, "b": 3}'}}],
    ],
)
def test_a_model_object_survives_a_gateway(pieces, model, lab_box):
    model.replies = [
        event_stream(*[delta(role="assistant", tool_calls=[part]) for part in pieces], delta("tool_calls"))
    ]
    with Agent(lab_box, model=chat_openai(streaming=True)) as agent:
        result = agent.run(script([call("add", a=2, b=3)]))
    assert [made.result for made in result.tool_calls] == ["5"]


def test_the_users_own_tool_gets_fitted_values(model):
    def total(numbers: list[int], start: int = 1) -> int:
        """Add them up."""
        return sum(numbers, start)

    with Agent({}, tools=[total]) as agent:
        assert agent.run(script([call("total", numbers='[2, "3"]', start="")])).answer == "6"
