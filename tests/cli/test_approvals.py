"""`tooldeck approve` and `deny`, on npm's filesystem server."""

import json
import shlex
from pathlib import Path

import pytest
from support.model import call, script
from support.node import npm_script
from support.servers import lab, write_config
from support.terminal import tooldeck

from tooldeck import Agent


@pytest.fixture(autouse=True)
def folders(isolated, model):
    """Two projects whose configs read the same, and each mean their own folder."""
    files = {"command": "node", "args": [npm_script("@modelcontextprotocol/server-filesystem"), "."]}
    for folder in (Path(), Path("other")):
        folder.mkdir(exist_ok=True)
        write_config(folder / "servers_config.json", files=files)


def write(*names):
    return script(
        [*(call("write_file", path=name, content="你好") for name in names), call("list_directory", path=".")]
    )


def pause(*names):
    with Agent() as agent:
        return agent.run(write(*names), thread_id="t").pending


def test_the_printed_command_resumes_the_run(model):
    paused = tooldeck("run", write("a.txt"), "--thread", "-my thread", "--model", "special")
    assert (paused.returncode, paused.stdout, Path("a.txt").exists()) == (3, "", False)
    assert 'files.write_file {"path": "a.txt", "content": "你好"}' in paused.stderr
    command = shlex.split(paused.stderr.split("To allow:  tooldeck")[1].splitlines()[0])
    done = tooldeck(*command)
    assert done.returncode == 0 and "Successfully wrote" in done.stdout
    assert "[FILE] a.txt" in done.stdout  # the listing waited for the write before it
    assert (Path("a.txt").read_text(encoding="utf-8"), model.requests[-1]["model"]) == ("你好", "special")
    again = tooldeck(*command)
    assert again.returncode == 2 and "no call waiting" in again.stderr


def test_one_call_is_approved_and_the_rest_denied():
    a, b, c = pause("a.txt", "b.txt", "c.txt")
    partly = tooldeck("approve", "t", "--call", b.id, "--json")
    assert (partly.returncode, [it["id"] for it in json.loads(partly.stdout)["pending"]]) == (3, [a.id, c.id])
    assert f"--call {c.id}" in partly.stderr
    denied = tooldeck("deny", "t", "--reason", "一个就够了")
    assert (denied.returncode, denied.stdout.count("Their reason: 一个就够了")) == (0, 2)
    assert [path.name for path in Path().glob("*.txt")] == ["b.txt"]


def test_from_another_folder_the_call_still_goes_to_its_own_server():
    pause("a.txt")
    wrong = tooldeck("approve", "t", "--config", "other/servers_config.json")
    assert wrong.returncode == 2 and "still waits" in wrong.stderr
    assert tooldeck("approve", "t", cwd="other").returncode == 0
    assert list(Path().rglob("a.txt")) == [Path("a.txt")]


def test_an_unknown_thread():
    done = tooldeck("deny", "absent")
    assert done.returncode == 2 and 'no thread "absent"' in done.stderr


def test_a_pause_says_when_approving_it_would_restart_a_server_that_the_run_has_changed():
    write_config(lab=lab())
    erase = [call("erase", log="log")]
    assert "will be restarted" not in tooldeck("run", script(erase)).stderr
    assert '"lab" will be restarted' in tooldeck("run", script([call("record", log="log", text="a")], erase)).stderr
