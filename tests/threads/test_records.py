"""How each turn ended, as it is stored and shown."""

import asyncio
import contextlib
import json
import shutil
import threading
from pathlib import Path

from support.command import tooldeck
from support.model import call, delta, error, event_stream, gated, script
from support.terminal import Terminal
from support.web import serving

from tooldeck import Agent
from tooldeck.agent.middleware.model_call import ATTEMPTS
from tooldeck.config.locations import home

FIELDS = ("status", "error", "error_code", "warnings", "usage", "output")


def test_each_turn_is_recorded_as_its_result_had_it(agent, model):
    model.replies = [error(400, "Not today")]
    results = [
        agent.run("Fails", thread_id="t"),
        agent.run(script([call("add", a=1, b=2)]), thread_id="t", max_steps=1, only=["lab", "absent"]),
        agent.run(script([call("final_answer", n=7)]), thread_id="t", output_type={"type": "object"}),
    ]
    turns = agent.threads.get("t").turns
    assert [[turn[name] for name in FIELDS] for turn in turns] == [
        [result.to_dict()[name] for name in FIELDS] for result in results
    ]
    assert [turn["status"] for turn in turns] == ["error", "limit", "ok"]
    assert turns[1]["warnings"] and turns[2]["output"] == {"n": 7}
    assert "tooldeck_turn" not in json.dumps(model.requests)


def test_a_turn_that_paused_has_one_record(agent, tmp_path):
    task = script([call("erase", log=str(tmp_path / "log"))])
    paused = agent.run(task, only=["lab", "absent"])
    assert [turn["status"] for turn in agent.threads.get(paused.thread_id).turns] == ["paused"]
    result = agent.resume(paused.thread_id)
    assert agent.run(task, thread_id=paused.thread_id, idempotent=True).warnings == []
    (turn,) = agent.threads.get(paused.thread_id).turns
    assert (turn["status"], turn["usage"], turn["warnings"]) == ("ok", result.usage.to_dict(), paused.warnings)
    assert paused.warnings


def test_what_was_streamed_before_a_failure_or_a_cancellation_is_kept(agent, model):
    async def cancel():
        async with contextlib.aclosing(agent.astream("Cancelled", thread_id="t")) as events:
            assert (await anext(events)).text == "Once upon"

    gate = threading.Event()
    model.replies = [gated("Once upon", gate)]
    asyncio.run(cancel())
    gate.set()
    model.replies = [event_stream(delta(content="It is"), {"error": {"message": "Gone"}}) for _ in range(ATTEMPTS)]
    list(agent.stream("Fails", thread_id="t"))
    list(agent.stream("Works", thread_id="t"))
    turns = agent.threads.get("t").turns
    assert [(turn["status"], turn["items"], turn["recorded"]) for turn in turns] == [
        ("unfinished", [{"type": "text", "text": "Once upon", "cut": True}], True),
        ("error", [{"type": "text", "text": "It is", "cut": True}], True),
        ("ok", [{"type": "text", "text": "Works"}], True),
    ]
    said = [message["content"] for message in model.requests[-1]["messages"][1:]]
    assert said == ["Cancelled", "Once upon", "Fails", "It is", "Works"]


def test_they_are_shown_after_the_turns_of_a_released_thread(model, lab_box):
    shutil.copy(Path(__file__).with_name("format_1.sqlite"), home() / "threads.sqlite")
    model.usage = {"prompt_tokens": 90, "completion_tokens": 10}
    with Agent(lab_box) as agent:
        agent.run(script([call("add", a=1, b=2)]), thread_id="answered", max_steps=1, only=["lab", "absent"])
        agent.run("Thanks", thread_id="answered")
    shown = tooldeck("threads", "show", "answered").stdout.strip().split("\n\n")
    assert [part.split()[0].strip("[]") for part in shown] == [
        *("user", "tool", "assistant"),
        *("user", "tool", "warning", "error", "turn"),
        *("user", "assistant", "turn"),
    ]
    assert shown[7] == "[turn] limit (max_steps): 1 model call, 100 tokens"
    with Terminal("threads", "show", "answered") as terminal:
        assert terminal.exit_code() == 0
    assert "Raise max_steps (--max-steps).\nturn: limit (max_steps)" in terminal.text
    turns = json.loads(tooldeck("threads", "show", "answered", "--json").stdout)["turns"]
    assert [(turn["status"], turn["recorded"], turn["usage"]["model_calls"]) for turn in turns] == [
        ("ok", False, 2),
        ("limit", True, 1),
        ("ok", True, 1),
    ]
    with serving(lab_box) as api:
        assert api.get("/threads/answered").json()["turns"] == turns
        assert [turn["status"] for turn in api.get("/threads/paused").json()["turns"]] == ["paused"]
