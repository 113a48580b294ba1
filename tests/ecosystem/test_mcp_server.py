"""One tooldeck using another."""

import asyncio
import base64
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from support.command import tooldeck
from support.either_sdk import IS_MCP2
from support.issuer import IdentityProvider
from support.model import ScriptedModel, call, script
from support.servers import is_alive, lab, lines, raw, wait_until, write_config
from support.terminal import started

from tooldeck import Agent, ConfigError, Toolbox, loop
from tooldeck.toolbox.listener import Listener

API_KEY = "letmein-0123456789"
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
PICTURE = [
    {"type": "image", "mimeType": "image/png", "data": base64.b64encode(b"png").decode()},
    {"type": "resource", "resource": {"uri": "file:///a", "mimeType": "application/pdf", "blob": "cGRm"}},
]
TEMPLATES = {
    "greet": "---\ndescription: Greet.\nvariables:\n  who:\n  how: Hello\n---\n{how}, {who}!",
    "问候": "你好，{名字}",
    "typed": "---\noutput: {type: object, properties: {n: {type: integer}}}\n---\n{plan}",
}


@contextlib.contextmanager
def over_http(*flags, **env):
    command = [sys.executable, "-m", "tooldeck", "mcp", "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8", env=os.environ | env) as process:
        try:
            yield process, re.search(r"http://\S+", process.stderr.readline())[0]
        finally:
            process.terminate()
            assert "Traceback" not in process.stderr.read()


@pytest.fixture(scope="module", params=["stdio", "http"])
def inner(request, tmp_path_factory):
    """A Toolbox whose one server, "helper", is `tooldeck mcp`; and that server's environment."""
    folder = tmp_path_factory.mktemp("inner")
    with contextlib.ExitStack() as stack:
        env = stack.enter_context(ScriptedModel()).environment | {"TOOLDECK_HOME": str(folder / "home")}
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            patch.setenv("TOOLDECK_HOME", env["TOOLDECK_HOME"])
            config = str(write_config(lab=lab(), art=raw("draw", results={"draw": {"content": PICTURE}})))
            Path("prompts").mkdir()
            for name, text in TEMPLATES.items():
                Path(f"prompts/{name}.md").write_text(text, encoding="utf-8")
            entry = {"command": "python", "args": ["-m", "tooldeck", "mcp", "--config", config], "env": env}
            if request.param == "http":
                _, url = stack.enter_context(over_http("--config", config, TOOLDECK_API_KEY=API_KEY, **env))
                entry = {"url": url, "headers": {"Authorization": f"Bearer {API_KEY}"}}
            box = stack.enter_context(Toolbox({"helper": {**entry, "required": True, "startupTimeout": 120}}))
        yield box, env


@pytest.fixture
def outer(inner, model):
    with Agent(inner[0]) as agent:
        yield agent


def said(text):
    """The answer. The rest of the Result follows it as JSON, since a model gets all of a result."""
    return text.partition('\n{"status": ')[0]


def delegate(*steps, **more):
    return script([call("run_task", task=script(*steps), **more)])


def test_a_task_is_delegated(outer):
    assert said(outer.run(delegate([call("add", a=201, b=419)])).answer) == "620"


def test_each_template_that_can_run_is_a_tool(inner):
    tools = {tool.metadata["tool"]: tool for tool in inner[0].tools()}
    (chinese,) = [tool for tool in tools.values() if "(问候)" in tool.description]
    assert tools.keys() == {"run_task", "greet", "typed", chinese.metadata["tool"]}
    assert "lab, art" in tools["run_task"].description
    assert (tools["greet"].description, tools["greet"].args_schema["required"]) == ("Greet.", ["who"])
    assert said(tools["greet"].invoke({"who": "{how}"})) == "Hello, {how}!"
    assert said(chinese.invoke({"名字": "安"})) == "你好，安"
    assert "needs a value for: who" in tools["greet"].invoke({})
    arguments = {"plan": script([call("final_answer", n=5)])}
    message = tools["typed"].invoke({"type": "tool_call", "id": "1", "name": "typed", "args": arguments})
    assert message.artifact["structured_content"]["output"] == {"n": 5}


def test_mistakes_and_limits_are_error_results(outer, inner):
    calls = [[call("run_task")], [call("run_task", task=script(*[[call("count")]] * 26))]]
    for made, words in zip(outer.run(script(*calls)).tool_calls, ["is empty", "after 25 model calls"], strict=True):
        assert made.is_error and words in made.result
    # Past the tool, which would fit these to its schema.
    for arguments, words in [({"task": 5}, "is text"), ({"task": "Hi", "thread_id": 5}, "must be text")]:
        (helper,) = inner[0].config.servers
        params = {"name": "run_task", "arguments": arguments}
        result = loop.run(inner[0]._dispatcher.call(helper, params, Listener(outer), check=lambda catalogue: None))
        assert result["isError"] and words in result["content"][0]["text"]


def test_a_failed_write_is_an_error_that_keeps_the_answer(outer, inner):
    (made,) = outer.run(script([call("run_task", task=script([call("record")], "It is saved."))])).tool_calls
    assert made.is_error and '"record" failed' in made.result and "It is saved." in made.result


def test_a_thread_is_kept(outer, inner):
    outer.run(delegate("First", thread_id="kept"))
    outer.run(delegate("Second", thread_id="kept"))
    assert re.search("First.*Second", tooldeck("threads", "show", "kept", env=os.environ | inner[1]).stdout, re.DOTALL)


def test_progress_is_passed_on(outer):
    texts = [event.text for event in outer.stream(delegate([call("report")])) if event.type == "progress"]
    assert texts == ["Calling lab/report", "50% half way", "info: working"]


def test_questions_and_files_are_passed_on(outer):
    task = delegate([call("interview")])
    assert said(outer.run(task, elicit=lambda question: {"name": question.message}).answer) == "lab: Who are you?, 30"
    assert said(outer.run(task).answer) == "decline"
    (made,) = outer.run(delegate([call("draw")])).tool_calls
    assert [base64.b64decode(file["data"]) for file in made.attachments] == [b"png", b"pdf"]


def test_a_pause_names_the_command_that_resumes_it(outer, inner, tmp_path):
    log = str(tmp_path / "log")
    (made,) = outer.run(delegate([call("erase", log=log)]), approve=True).tool_calls
    assert made.is_error and "lab/erase" in made.result and not lines(log)
    command = re.search(r"tooldeck (approve .*)", made.result)[1].split()
    assert tooldeck(*command, env=os.environ | inner[1]).returncode == 0
    assert lines(log) == ["erased"]


@pytest.mark.anyio
async def test_cancelling_reaches_the_innermost_tool(outer, tmp_path):
    log = str(tmp_path / "log")
    run = asyncio.create_task(outer.arun(delegate([call("sleep", seconds=100, log=log)])))
    await asyncio.to_thread(wait_until, lambda: lines(log))
    run.cancel()
    await asyncio.to_thread(wait_until, lambda: "cancelled" in lines(log))
    assert said((await outer.arun(delegate("Still here"))).answer) == "Still here"


def test_runs_past_the_limit_are_refused(model):
    write_config(lab=lab())
    both = [call("run_task", task=script([call("sleep", seconds=2)]))] * 2
    with over_http("--max-runs", "1") as (_, url), Agent({"helper": {"url": url, "parallel": True}}) as agent:
        refused, done = sorted(made.result for made in agent.run(script(both)).tool_calls)
    assert "--max-runs" in refused and said(done) == "slept"


def test_http_is_guarded_and_stops_with_a_client_attached(model):
    write_config(lab=lab())
    refused = tooldeck("mcp", "--host", "0.0.0.0", "--port", "0")
    assert refused.returncode == 2 and "TOOLDECK_API_KEY" in refused.stderr
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}
    with httpx.Client(trust_env=False, headers={"accept": "application/json, text/event-stream"}) as client:
        with over_http() as (process, url):
            assert client.post(url, json=hello).status_code == 200
            for header in ({"host": "other.example"}, {"origin": "https://other.example"}):
                assert client.post(url, json=hello, headers=header).status_code == 403
            assert "/mcp" in client.get(url.removesuffix("mcp")).json()["error"]
            with Toolbox({"helper": {"url": url}}, lazy=False) as box:
                server = box.tools()[0].invoke({"task": script([call("pid")])})
                process.terminate()
                assert process.wait(30) == 0 and not is_alive(said(server))
        with over_http(TOOLDECK_API_KEY=API_KEY) as (_, url):
            assert client.post(url, json=hello).status_code == 401


@pytest.mark.parametrize("end", ["close", signal.SIGINT, signal.SIGTERM])
def test_stdout_has_only_messages_and_nothing_outlives_it(model, end):
    write_config(lab=lab(), broken={"command": "no-such-program"})
    task = {"name": "run_task", "arguments": {"task": script([call("pid")])}}
    messages = [{"id": 1, "method": "initialize", "params": HELLO}, {"method": "notifications/initialized"}]
    messages.append({"id": 2, "method": "tools/call", "params": task})
    with started("mcp", "--verbose", stdin=subprocess.PIPE) as process:
        print(*(json.dumps({"jsonrpc": "2.0", **it}) for it in messages), sep="\r\n", file=process.stdin, flush=True)
        replies = [json.loads(process.stdout.readline()) for _ in range(2)]
        process.stdin.close() if end == "close" else process.send_signal(end)
        assert (process.wait(30), process.stdout.read()) == (0, "")
        assert "Traceback" not in process.stderr.read()
    assert not is_alive(replies[1]["result"]["content"][0]["text"])


def test_a_client_that_takes_questions_is_quietly_sent_to_the_handshake(model):
    write_config(raw=raw("t"))
    meta = {"protocolVersion": "2026-07-28", "clientCapabilities": {"elicitation": {}}}
    probe = {"_meta": {f"io.modelcontextprotocol/{key}": value for key, value in meta.items()}}
    with started("mcp", stdin=subprocess.PIPE) as process:
        replies = []
        for method, params in [("server/discover", probe), ("initialize", HELLO)]:
            message = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            print(json.dumps(message), file=process.stdin, flush=True)
            replies.append(json.loads(process.stdout.readline()))
        process.stdin.close()
        assert (process.wait(30), process.stderr.read()) == (0, "")
    assert (replies[0]["error"]["code"], replies[1]["result"]["protocolVersion"]) == (-32601, "2025-06-18")


def test_a_client_with_no_token_can_find_where_to_log_in(model):
    write_config(raw=raw("t"))
    with IdentityProvider() as provider, over_http(**provider.environment) as (_, url):
        found = httpx.get(url.removesuffix("/mcp") + "/.well-known/oauth-protected-resource/mcp", trust_env=False)
        assert found.json() == {"resource": url, "authorization_servers": [provider.origin]}
        assert httpx.get(url, trust_env=False).status_code == 401


@pytest.mark.skipif(not IS_MCP2, reason="It needs mcp 2. Run `make test-mcp2`.")
def test_a_client_of_the_new_revision_is_served(inner):
    from mcp import Client, StdioServerParameters

    async def delegate_through(server):
        async with Client(server) as client:
            result = await client.call_tool("run_task", {"task": "Hello"})
            return client.session.protocol_version, result.content[0].text

    (entry,) = inner[0].config.servers
    process = StdioServerParameters(command=sys.executable, args=list(entry.args), env=entry.env, cwd=entry.cwd)
    if entry.url:
        with over_http("--config", str(write_config(raw=raw("t"))), **inner[1]) as (_, url):
            assert asyncio.run(delegate_through(url)) == ("2026-07-28", "Hello")
    else:
        assert asyncio.run(delegate_through(process)) == ("2026-07-28", "Hello")


def test_stdio_needs_no_web_extra(model):
    write_config(raw=raw("t"))
    code = "import sys; sys.modules['fastapi'] = None; from tooldeck.cli import main; main()"
    env = model.environment | {"TOOLDECK_HOME": os.environ["TOOLDECK_HOME"]}
    with Toolbox({"helper": {"command": "python", "args": ["-c", code, "mcp"], "env": env}}) as box:
        assert said(box.tools()[0].invoke({"task": "Hello"})) == "Hello"


def test_a_config_that_serves_itself_is_stopped(model):
    env = model.environment | {"TOOLDECK_HOME": os.environ["TOOLDECK_HOME"]}
    entry = {"command": "python", "args": ["-m", "tooldeck", "mcp"], "env": env, "required": True}
    with pytest.raises(ConfigError, match="on itself"), Toolbox(write_config(me=entry)):
        pass
