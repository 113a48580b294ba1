"""A process from a fork server must be one that the other tests cannot tell from a new one."""

import asyncio
import json
import os
import signal
import subprocess
import sys

import psutil
import pytest
from support import ROOT

PROBE = [sys.executable, str(ROOT / "tests/support/probe.py")]
# An interpreter's flag makes it start in the ordinary way.
NEW_PROBE = [sys.executable, "-s", PROBE[1]]


@pytest.fixture(autouse=True)
def only_with_fork_servers(pytestconfig):
    if sys.platform != "linux" or pytestconfig.getoption("--no-fork-server"):
        pytest.skip("There is no fork server.")


@pytest.mark.parametrize("variables", [{}, {"PYTHONIOENCODING": "gbk"}, {"PYTHONUNBUFFERED": "1", "TZ": "EST5"}])
@pytest.mark.parametrize("new_session", [False, True])
def test_it_sees_what_a_new_process_sees(variables, new_session, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    ours = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    options = {"env": ours | variables, "cwd": "elsewhere"}

    def report_of(command):
        done = subprocess.run(
            [*command, "中文"], input=b"line\n", capture_output=True, start_new_session=new_session, **options
        )
        assert (done.returncode, done.stderr) == (3, b"thread\natexit\n")
        return json.loads(done.stdout)

    forked, new = report_of(PROBE), report_of(NEW_PROBE)
    assert (forked.pop("has_libraries"), new.pop("has_libraries")) == (True, False)
    assert forked == new
    assert (forked["parent"], forked["has_tooldeck"]) == (os.getpid(), False)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, 9])
def test_it_is_our_child_and_a_signal_ends_it(number):
    pipe = subprocess.PIPE
    with subprocess.Popen(PROBE, stdin=pipe, stdout=pipe, stderr=pipe) as process:
        assert process.pid in [child.pid for child in psutil.Process().children()]
        process.stdin.write(b"wait\n")
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["has_libraries"]
        process.send_signal(number)
        assert process.wait() == -number


@pytest.mark.anyio
async def test_asyncio_hears_of_its_exit():
    pipe = subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*PROBE, stdin=pipe, stdout=pipe, stderr=pipe)
    printed, _ = await process.communicate(b"line\n")
    assert (process.returncode, json.loads(printed)["has_libraries"]) == (3, True)


def test_a_variable_that_is_read_at_start_up_gets_a_new_process():
    done = subprocess.run(PROBE, input=b"", capture_output=True, env=os.environ | {"PYTHONOPTIMIZE": "2"})
    assert not json.loads(done.stdout)["has_libraries"]
