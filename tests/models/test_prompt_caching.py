"""The end of what tasks share is marked for the providers' caches, where a host takes a mark."""

import json

import pytest
from support import native, providers, set_variables
from support.model import KEY, ScriptedModel, call, script

from tooldeck import Agent

ADD = script([call("add", a=1, b=2)])
EPHEMERAL = {"type": "ephemeral"}


class CachingDashScope(ScriptedModel):
    """Takes any message's content in blocks."""

    def objections(self, body):
        return iter(())


def marks_in(request):
    return [position for position, message in enumerate(request["messages"]) if "cache_control" in json.dumps(message)]


def use_dashscope(host, monkeypatch):
    set_variables(monkeypatch, {"DASHSCOPE_API_KEY": KEY, "DASHSCOPE_BASE_URL": host.url})


@pytest.mark.parametrize(
    ("name", "is_marked"), [("gpt-6-luna", True), ("gpt-5.6", True), ("gpt-5.5", False), ("gpt-35-turbo", False)]
)
def test_openai_has_a_breakpoint_after_the_system_prompt(start_host, lab_box, name, is_marked):
    host = start_host(native.Responses)
    with Agent(lab_box, model=f"openai:{name}") as agent:
        assert agent.run(ADD).answer == "3"
    for request in host.requests:
        assert ["prompt_cache_breakpoint" in json.dumps(item) for item in request["input"][:2]] == [is_marked, False]


def test_claude_has_one_there_beside_its_automatic_one(start_host, lab_box):
    host = start_host(native.Anthropic)
    with Agent(lab_box, model=host.spec) as agent:
        assert agent.run(ADD).answer == "3"
    for request in host.requests:
        assert (request["system"][-1]["cache_control"], request["cache_control"]) == (EPHEMERAL, EPHEMERAL)


@pytest.mark.parametrize(("name", "marks"), [("qwen-plus", [[0, 1], [0, 3]]), ("qwen-turbo", [[], []])])
def test_qwen_has_one_there_and_one_at_the_end(start_host, lab_box, monkeypatch, name, marks):
    host = start_host(CachingDashScope)
    use_dashscope(host, monkeypatch)
    with Agent(lab_box, model=f"dashscope:{name}") as agent:
        assert agent.run(ADD).answer == "3"
    assert list(map(marks_in, host.requests)) == marks


def test_a_host_that_refuses_them_is_sent_none_again(start_host, lab_box, monkeypatch):
    host = start_host(providers.DashScope)
    use_dashscope(host, monkeypatch)
    with Agent(lab_box, model="dashscope:qwen-plus") as agent:
        assert agent.run(ADD).answer == "3" and agent.run(ADD).answer == "3"
    assert host.refusals.count("content must be a string") == 1 and not any(map(marks_in, host.requests[-4:]))


def test_an_unknown_host_is_sent_none(model, lab_box):
    for name in ("gpt-6-luna", "qwen-plus"):
        with Agent(lab_box, model=f"openai:{name}") as agent:
            assert agent.run(ADD).answer == "3"
    assert "cache" not in json.dumps([request["messages"] for request in model.requests])
