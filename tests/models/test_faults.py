import json

import pytest
from support.loopback import Reply
from support.model import KEY, ScriptedModel, call, chat_openai, delta, error, event_stream, script
from support.servers import free_port, lines

import tooldeck
from tooldeck import Agent

streamed_or_not = pytest.mark.parametrize("streaming", [False, True])


def cut_call(log):
    function = {"name": "lab__record", "arguments": json.dumps({"log": str(log), "text": "/data/tmp"})[:-3]}
    return delta(tool_calls=[{"index": 0, "id": "c1", "type": "function", "function": function}])


@streamed_or_not
@pytest.mark.parametrize("arguments", ['{"a": 1, "b": 2', "[1, 2]", '{"a": NaN}'])
def test_invalid_arguments_are_told_and_retried(arguments, streaming, model, lab_box):
    result = tooldeck.run(script([["add", arguments]], [call("add", a=1, b=2)]), lab_box, streaming=streaming)
    assert result.ok and [made.result[:7] for made in result.tool_calls] == ["Not run", "3"]


@pytest.mark.parametrize("ending", [[], [delta("length"), "[DONE]"], ["[DONE]"]])
def test_a_stream_cut_inside_arguments_is_never_executed(ending, model, lab_box, tmp_path):
    model.replies = [event_stream(cut_call(tmp_path / "log"), *ending)]
    result = tooldeck.run("go", lab_box, streaming=True)
    assert result.error_code == ("write_failed" if result.tool_calls else None)  # as the model does not try again
    assert len(model.requests) == 2 and lines("log") == []


def test_nor_is_it_with_a_model_object(model, lab_box, tmp_path):
    model.replies = [event_stream(cut_call(tmp_path / "log"), delta("length"), "[DONE]")]
    result = tooldeck.run("go", lab_box, model=chat_openai(streaming=True))
    assert result.tool_calls[0].result.startswith("Not run") and lines("log") == []


def test_an_answer_cut_short_is_not_passed_off_as_whole(model):
    model.replies = [event_stream(delta(content="Half")) for _ in range(4)]
    model.replies.append(event_stream(delta("length", content="Half")))
    with Agent({}, streaming=True) as agent:
        assert "cut off" in agent.run("go").error
        cut = agent.run("go")
    assert (cut.status, cut.error_code, cut.answer) == ("limit", "max_tokens", "Half")
    assert "max_tokens" in cut.warnings[0]


@streamed_or_not
def test_rate_limits_and_outages_are_retried(streaming, model):
    model.replies = [error(429, "slow", retry_after="0"), error(503, "down", retry_after_ms="1"), error(500, "oops")]
    assert tooldeck.run("hello", {}, streaming=streaming).answer == "hello"
    assert len(model.requests) == 4


@pytest.mark.parametrize(
    ("replies", "words"),
    [
        ([error(429, "slow", retry_after="0")] * 4, "HTTP 429: slow."),
        ([error(429, "come back tomorrow", retry_after="86400")], "come back tomorrow"),
        ([error(429, "insufficient_quota")], "credit"),
        ([error(404, "no such model")], "TOOLDECK_MODEL"),
        ([Reply("<html>\nlogin</html>")], "OPENAI_BASE_URL"),
    ],
)
def test_a_refusal_is_one_line(replies, words, model):
    model.replies = list(replies)
    result = tooldeck.run("hello", {})
    assert result.status == "error" and words in result.error and "\n" not in result.error
    assert len(model.requests) == len(replies)


def test_a_wrong_key_names_its_setting_and_is_not_shown(model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-wrong-and-secret")
    said = tooldeck.run("hello", {}).error
    assert "Check OPENAI_API_KEY" in said and "sk-wrong" not in said


def test_an_endpoint_that_is_down(model, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{free_port()}/v1")
    assert "Check OPENAI_BASE_URL" in tooldeck.run("hello", {}).error


def test_the_fallback_model(model, lab_box, monkeypatch):
    model.replies = [error(401, "revoked")] * 2
    with ScriptedModel() as spare:
        monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
        monkeypatch.setenv("DEEPSEEK_BASE_URL", spare.url)
        result = tooldeck.run(script([call("add", a=1, b=2)]), lab_box, fallback_model="deepseek:spare")
    assert (result.answer, len(spare.requests)) == ("3", 2)
    assert "fallback model deepseek:spare was used" in result.warnings[0]


@pytest.mark.parametrize(("finish", "tries", "status"), [("stop", 4, "ok"), ("content_filter", 1, "error")])
def test_the_fallback_takes_over_from_flawed_replies_but_not_from_a_filter(finish, tries, status, model, lab_box):
    model.replies = [event_stream(delta(finish), "[DONE]") for _ in range(9)]
    with ScriptedModel() as spare:
        fallback = chat_openai(base_url=spare.url)
        result = tooldeck.run(script([call("add", a=1, b=2)]), lab_box, fallback_model=fallback, streaming=True)
    assert (result.status, len(model.requests)) == (status, tries)
    assert any("replies were empty" in warning for warning in result.warnings) == result.ok


def test_a_fallback_that_has_taken_over_goes_on_after_a_pause_and_none_does_at_max_steps(model, lab_box, tmp_path):
    model.replies = [event_stream(delta("stop"), "[DONE]") for _ in range(12)]
    with (
        ScriptedModel() as spare,
        Agent(lab_box, fallback_model=chat_openai(base_url=spare.url), streaming=True) as agent,
    ):
        spare.steps = [[call("erase", log=str(tmp_path / "log"))], "Done."]
        assert (agent.resume(agent.run("Erase").thread_id).answer, len(model.requests)) == ("Done.", 4)
        stopped = agent.run("Erase", max_steps=4)
    assert (stopped.error_code, stopped.warnings) == ("empty_reply", [])


def test_a_context_that_is_too_long_is_trimmed_and_retried(model, lab_box):
    model.context_characters = 6000
    with Agent(lab_box) as agent:
        results = [agent.run(script([call("echo", text="x", times=1500)], "ok"), thread_id="t") for _ in range(6)]
        assert agent.run(script([call("echo", text="y", times=20_000)], "ok")).ok
        assert "Shorten the task" in agent.run("z" * 7000).error
    assert all(result.ok for result in results) and "oldest parts were left out" in results[-1].warnings[0]


def test_settings_reach_the_request(model):
    tooldeck.run("hi", {}, temperature=0, top_p=0.5, max_tokens=9, extra_body={"enable_thinking": False})
    sent = {key: value for key, value in model.requests[0].items() if key != "messages"}
    assert sent == {"model": "scripted", "temperature": 0, "top_p": 0.5, "max_tokens": 9, "enable_thinking": False}
