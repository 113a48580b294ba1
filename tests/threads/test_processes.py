"""Threads shared by several processes, on both databases."""

import contextlib
import re
import subprocess

import pytest
from support.model import call, script
from support.servers import lab, lines, wait_until, write_config
from support.terminal import started, tooldeck

from tooldeck import Agent, ConfigError


@pytest.fixture(autouse=True)
def config(isolated):
    write_config(lab=lab(approval={"sleep": "ask"}))


def test_an_answered_turn_survives_kill_9(agent, model):
    with started("chat", "--thread", "t", stdin=subprocess.PIPE) as process:
        print("remember me", file=process.stdin, flush=True)
        assert process.stdout.readline() == "remember me\n"
        process.kill()
    assert agent.run("next", thread_id="t").ok
    assert [it["content"] for it in model.requests[-1]["messages"][1:]] == ["remember me", "remember me", "next"]


def test_a_thread_is_busy_until_its_process_is_killed_mid_tool(agent, model):
    task = script([call("add", a=1, b=2)], [call("sleep", seconds=600, log="log")])
    with started("run", task, "--thread", "t", "--yes"):
        wait_until(lambda: lines("log"))
        assert "is busy" in agent.run("refused", thread_id="t").error
        assert agent.run("another thread", thread_id="u").ok
        deleting = tooldeck("threads", "delete", "t")
        assert deleting.returncode == 1 and "is busy" in deleting.stderr
    assert agent.run("next", thread_id="t").ok
    *_, added, _, interrupted, _, last = (it["content"] for it in model.requests[-1]["messages"])
    assert (added, interrupted[:11], last) == ("3", "Interrupted", "next")
    assert "refused" not in str(model.requests)


def test_processes_that_begin_at_once_on_a_new_store_lose_no_turn(database, model):
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(started("run", name, "--thread", "t")) for name in "abc"]
        outputs = [process.communicate(timeout=120) for process in processes]
    answered = [out.strip() for out, _ in outputs if out]
    assert answered and all(out or "is busy" in err for out, err in outputs)
    shown = re.findall(r"(?m) ([abc])$", tooldeck("threads", "show", "t").stdout)
    assert shown[::2] == shown[1::2] and sorted(shown[::2]) == answered


def test_two_processes_approve_and_the_call_runs_once(database, model):
    with Agent() as agent:
        agent.run(script([call("erase", log="log")]), thread_id="t")
    with started("approve", "t") as first, started("approve", "t") as second:
        codes = sorted(process.wait(timeout=120) for process in (first, second))
    assert codes in ([0, 1], [0, 2]) and lines("log") == ["erased"]


def test_an_approval_is_spent_even_if_its_process_is_killed(database, model):
    with Agent() as agent:
        agent.run(script([call("sleep", seconds=600, log="log")]), thread_id="t")
        with started("approve", "t"):
            wait_until(lambda: lines("log"))
        with pytest.raises(ConfigError, match="no call waiting"):
            agent.resume("t")
        assert agent.run("next", thread_id="t").ok
    assert lines("log").count("started") == 1 and model.refusals == []
