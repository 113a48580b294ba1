import asyncio
import gc
import json
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support.model import call, script
from support.servers import by_name, is_alive, lab, lines, raw, status_of, wait_until, write_config

from tooldeck import Agent, ConfigError, Toolbox


def use(box, name, /, **arguments):
    return by_name(box)[name].invoke(arguments)


def test_one_session_serves_sync_and_async_callers_on_any_loop():
    with Toolbox({"lab": lab()}) as box:
        count = next(tool for tool in box.tools() if tool.name == "lab__count")
        assert [count.invoke({}), asyncio.run(count.ainvoke({})), asyncio.run(count.ainvoke({}))] == ["1", "2", "3"]


def test_servers_start_in_parallel():
    """Each answers only once the other has started."""
    gate = "import os,sys,time,runpy;open(sys.argv[1],'w')\nwhile not os.path.exists(sys.argv[2]):time.sleep(.01)\n"
    gate += "sys.argv=sys.argv[4:];runpy.run_path(sys.argv[0])"
    config = {a: {"command": "python", "args": ["-c", gate, a, b, *raw("t")["args"]]} for a, b in ("ab", "ba")}
    with Toolbox(config) as box:
        assert [tool.name for tool in box.tools()] == ["a__t", "b__t"]


def test_broken_servers_are_named_and_the_rest_work(model):
    config = {
        "good": raw("t"),
        "absent": {"command": "no-such-program"},
        "dies": {"command": "python", "args": ["-c", "import missing_package"]},
        "hangs": raw(hang=True, noise=b"Loading...".hex(), entry={"startupTimeout": 2}),
        "off": {"command": "no-such-program", "disabled": True},
    }
    with Agent(config) as agent:
        result = agent.run(script([call("t")]))
    absent, dies, hangs = result.warnings
    assert result.ok and not result.tool_calls[0].is_error
    assert '"absent"' in absent and "not found on PATH" in absent
    assert "exited with code 1. Install the package that provides missing_package" in dies and "Traceback" in dies
    assert "did not answer within 2 s" in hangs and "prints on stdout ('Loading...')" in hangs
    assert (
        "unavailable; say so if the task needs one: absent, dies, hangs." in model.requests[0]["messages"][0]["content"]
    )


def test_a_required_server_is_fatal(model):
    fail_second = "import os,sys,time\n"
    fail_second += "while not (os.path.exists(sys.argv[1]) and os.path.getsize(sys.argv[1])): time.sleep(.01)"
    db = {"command": "python", "args": ["-c", fail_second, str(Path("starts").absolute())], "required": True}
    other = raw("t", starts="starts", entry={"required": True})
    with pytest.raises(ConfigError, match='required server "db"'), Agent({"good": other, "db": db}):
        pass
    (good,) = lines("starts")
    assert not is_alive(good)


def test_a_crash_is_reported_and_never_replayed(tmp_path):
    with Toolbox({"lab": lab()}) as box:
        assert "exited with code 3" in use(box, "crash", log=str(tmp_path / "log"))
        pid = use(box, "pid")
        psutil.Process(int(pid)).kill()
        wait_until(lambda: status_of(box).state == "failed")
        assert use(box, "count") == "1"
    assert lines("log") == ["crashed"]


def test_a_server_that_keeps_failing_is_backed_off_and_recovers():
    entry = raw("t", starts="starts")
    plan = Path(entry["args"][-1])
    good = plan.read_text(encoding="utf-8")
    with Toolbox({"s": entry}) as box:
        (tool,) = box.tools()
        plan.write_text(json.dumps({"starts": "starts", "stderr_bytes": "broken"}), encoding="utf-8")
        psutil.Process(int(lines("starts")[0])).kill()
        killed, *refusals = (tool.invoke({}) for _ in range(30))
        assert killed.startswith('Server "s": it ')
        for refusal in refusals:
            assert refusal.startswith('Server "s": it exited with code 1') and "TypeError" in refusal
        assert 2 <= len(lines("starts")) < 10
        plan.write_text(good, encoding="utf-8")
        wait_until(lambda: '"name": "t"' in tool.invoke({}))


def test_a_tool_that_never_returns_is_cancelled(tmp_path):
    with Toolbox({"lab": lab(toolTimeout=1)}) as box:
        pid = use(box, "pid")
        assert 'within 1 s. If it needs longer, raise its "toolTimeout"' in use(box, "sleep", seconds=600, log="log")
        wait_until(lambda: lines("log") == ["started", "cancelled"])
        assert use(box, "pid") == pid
        assert "did not answer" in use(box, "block", seconds=600)
        assert use(box, "add", a=1, b=2) == "3"
        assert not is_alive(pid)


@pytest.mark.parametrize("noise", [b"hello\n", b"no newline {", "正在启动".encode("gbk"), b'{"id": 1}\n\xff\xfe'])
def test_stray_output_is_survived(noise):
    with Toolbox({"s": raw("t", noise=noise.hex())}) as box:
        assert json.loads(use(box, "t", city="北京"))["arguments"] == {"city": "北京"}
        assert "prints on stdout" in status_of(box).problem


def test_stderr_goes_to_a_capped_log(tmp_path, capfd):
    with Toolbox({"s": raw("t", stderr_bytes=10_000_000)}) as box:
        assert use(box, "t")
    assert capfd.readouterr().err == ""
    assert (tmp_path / "home/logs/s__stderr.log").stat().st_size == 64 * 1024


def test_a_changed_tool_list_reaches_the_next_model_call(model):
    with Agent({"lab": lab()}) as agent:
        assert agent.run(script([call("grow")], [call("grown")])).answer == "grew\nnew"
    assert "lab__grown" not in model.offered(0) and "lab__grown" in model.offered(1)


def test_a_server_gets_its_own_variables_and_not_the_models_key(model):
    with Toolbox({"lab": lab(env={"OWN": "yes", "DB_PASSWORD": "hunter2-hunter2"})}) as box:
        values = [use(box, "environment", name=name) for name in ("OWN", "OPENAI_API_KEY", "DB_PASSWORD")]
    assert values == ["yes", "(unset)", "***"]


@pytest.mark.anyio
async def test_closing_from_another_task_ends_calls_and_processes():
    box = await asyncio.create_task(Toolbox({"lab": lab()}).__aenter__())
    tools = {tool.metadata["tool"]: tool for tool in await box.atools()}
    pids = [await tools[name].ainvoke({}) for name in ("pid", "spawn")]
    waiting = asyncio.create_task(tools["sleep"].ainvoke({"seconds": 600, "log": "log"}))
    await asyncio.to_thread(wait_until, lambda: lines("log"))
    await asyncio.create_task(box.aclose())
    assert "it was closed" in await waiting
    wait_until(lambda: not any(map(is_alive, pids)))
    with pytest.raises(ConfigError, match="closed"):
        await box.atools()


HOST = """
import sys, tooldeck
tools = {tool.metadata["tool"]: tool for tool in tooldeck.Toolbox().tools()}
try:
    print(tools["pid"].invoke({}), tools["spawn"].invoke({}), flush=True)
    sys.argv[1] == "None" or tools["block"].invoke({"seconds": 600})
except KeyboardInterrupt:
    pass
"""


# On Windows, SIGTERM is a kill, and the only one of these that can be sent.
SIGNALS = [signal.SIGTERM] if sys.platform == "win32" else [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]


@pytest.mark.parametrize("number", [None, *SIGNALS])
def test_no_process_outlives_its_host(number):
    write_config(lab=lab())
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOST, str(number)], **pipes) as host:
        pids = host.stdout.readline().split()
        if number:
            pids += [child.pid for child in psutil.Process(host.pid).children(recursive=True)]
            host.send_signal(number)
        assert host.communicate()[1] == ""
    assert len(pids) >= 2
    wait_until(lambda: not any(map(is_alive, pids)))


@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_is_left_as_it_was(enabled, model):
    code = f"import gc, tooldeck; {enabled} or gc.disable(); tooldeck.run('hi', {{}}); "
    code += "print(gc.isenabled(), gc.get_freeze_count(), gc.get_threshold())"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed == f"{enabled} 0 {gc.get_threshold()}\n"
