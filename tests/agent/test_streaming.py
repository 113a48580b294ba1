import threading

import pytest
import yaml
from langchain_core.messages import AIMessage
from support.model import delta, event_stream, gated, opening

from tooldeck import Agent
from tooldeck.agent.turn import turns_in
from tooldeck.threads import thoughts
from tooldeck.threads.transcript import to_messages

SPLITS = [
    ("<think>Bergen?</think>\n\nOslo", "Bergen?", "Oslo"),
    ("\n<thinking>Bergen?</thinking> Oslo\n", "Bergen?", "Oslo"),
    ("◁think▷Bergen?◁/think▷Oslo", "Bergen?", "Oslo"),
    ("[THINK]Bergen?[/THINK][1, 2]", "Bergen?", "[1, 2]"),
    ("<think></think><think>Bergen?</think>Oslo", "Bergen?", "Oslo"),
    ("Bergen?\n</think>\n\nOslo", "Bergen?", "Oslo"),
    ("Bergen?</think>Oslo", "Bergen?", "Oslo"),
    (
        "<|channel|>analysis<|message|>Bergen?<|end|><|start|>assistant<|channel|>final<|message|>Oslo",
        "Bergen?",
        "Oslo",
    ),
    *[
        (answer, "", answer)
        for answer in (
            "Strip the </think> tag.",
            "Split at `</think>`.",
            "```\nsome\n</think>\n```",
            "Qwen writes <think>this</think> first.",
            "1 < 2, and [1] > [0]",
            '{"city": "Oslo"}',
        )
    ],
]


def said(events, kind):
    return "".join(event.text for event in events if event.type == kind)


@pytest.mark.parametrize(("text", "thought", "answer"), SPLITS)
def test_thoughts_are_kept_apart_however_they_are_cut(text, thought, answer, model, monkeypatch):
    monkeypatch.setattr("tooldeck.agent.streaming._FIRST_MOMENT", 60)
    assert thoughts.split(text) == (thought, answer)
    for size in (1, 4, len(text), None):
        pieces = [delta(content=text[start : start + (size or 999)]) for start in range(0, len(text), size or 999)]
        model.replies = [event_stream(*pieces, delta("stop"))]
        with Agent({}, streaming=size is not None) as agent:
            events = list(agent.stream("go"))
        assert (said(events, "reasoning").strip(), said(events, "token")) == (thought, answer)
        assert events[-1].result.answer == answer


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_thoughts_in_a_field(field, model):
    model.replies = [event_stream(delta(**{field: "Ber"}), delta(**{field: "gen?"}), delta("stop", content="Oslo"))]
    with Agent({}) as agent:
        events = list(agent.stream("go"))
    assert (said(events, "reasoning"), said(events, "token")) == ("Bergen?", "Oslo")


@pytest.mark.parametrize("block", [{"type": "reasoning", "reasoning": "Hm"}, {"type": "thinking", "thinking": "Hm"}])
def test_thoughts_in_blocks(block):
    assert thoughts.beside_text(AIMessage([block, {"type": "text", "text": "Oslo"}])) == "Hm"


def test_an_unopened_thought_is_retracted_once_and_expected_from_then_on(model):
    with Agent({}) as agent:
        kinds = []
        for _ in range(2):
            gate = threading.Event()
            model.replies = [gated("Bergen?", gate, delta(content="</think>\n"), delta("stop", content="Oslo"))]
            kinds.append([(event.type, event.text) for event in opening(gate, agent.stream("go"))][:-1])
    assert kinds[1] == [("reasoning", "Bergen?"), ("token", "Oslo")]
    assert kinds[0] == [("token", "Bergen?"), ("retract", "Bergen?"), *kinds[1]]


@pytest.mark.parametrize("ending", [[delta("error")], []], ids=["rejected", "dropped"])
def test_text_that_is_rejected_after_it_was_shown_is_retracted(model, ending):
    gate = threading.Event()
    model.replies = [gated("Half an", gate, *ending)]
    with Agent({}) as agent:
        events = [(event.type, event.text) for event in opening(gate, agent.stream("whole"))]
    assert events[:-1] == [("token", "Half an"), ("retract", "Half an"), ("token", "whole")]


@pytest.mark.parametrize("ending", [[delta("stop")], [delta("error")], []], ids=["empty", "rejected", "dropped"])
def test_a_turn_keeps_the_thoughts_of_only_its_last_try(model, ending):
    model.replies = [event_stream(delta(reasoning_content=f"Try {number}."), *ending) for number in range(1, 5)]
    with Agent({}) as agent:
        assert not list(agent.stream("go", thread_id="t"))[-1].result.ok
        thread, rows = agent.store.load("t")
    (turn,) = turns_in(thread, to_messages("t", rows), is_running=False)
    assert [(item.type, item.text) for item in turn.items] == [("reasoning", "Try 4.")]


def test_a_warning_is_plain_data_in_its_event_and_in_the_result(model):
    with Agent({"gone": {"command": "no-such-program"}}) as agent:
        events = [event.to_dict() for event in agent.stream("hi")]
    warning, *_, last = yaml.safe_load(yaml.safe_dump(events))
    assert "gone" in warning["text"] and last["result"]["warnings"] == [warning["text"]]
