import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT
from support.command import tooldeck
from support.model import KEY, call, script
from support.servers import lines, raw, write_config

from tooldeck import __version__


def test_version_and_help_import_nothing_heavy():
    assert tooldeck("--version").stdout == f"tooldeck {__version__}\n"
    imports = subprocess.run([sys.executable, "-X", "importtime", "-m", "tooldeck", "--help"], capture_output=True)
    assert b"doctor" in imports.stdout
    assert not [name for name in (b"langchain", b"pydantic", b"httpx", b"asyncio") if name in imports.stderr]


def test_servers_starts_nothing():
    write_config(
        a=raw("t", starts="starts"), b={"url": "http://127.0.0.1:9/sse", "disabled": True}, c={"url": "${NOPE}"}
    )
    assert json.loads(tooldeck("servers", "--json").stdout) == [
        {"name": "a", "transport": "stdio", "enabled": True, "problem": None},
        {"name": "b", "transport": "sse", "enabled": False, "problem": None},
        {
            "name": "c",
            "transport": "streamable_http",
            "enabled": True,
            "problem": "NOPE is not set. Set it in the environment or in .env.",
        },
    ]
    assert "skipped   NOPE is not set" in tooldeck("servers").stdout and lines("starts") == []


@pytest.mark.parametrize(("text", "words"), [(None, "Cannot read"), ('{\n"a" 1}', "line 2, column 5")])
def test_a_bad_config_is_exit_2(text, words):
    if text:
        Path("c.json").write_text(text, encoding="utf-8")
    done = tooldeck("tools", "--config", "c.json")
    assert (done.returncode, done.stdout) == (2, "") and words in done.stderr


def test_doctor_when_all_is_well(model):
    write_config(a=raw("t", "u"), off={"command": "nothing", "disabled": True})
    done = tooldeck("doctor", "--json")
    report = json.loads(done.stdout)
    assert done.returncode == 0 and report["model"]["name"] == "openai:scripted" and len(model.requests) == 1
    assert [(it["state"], it["tools"], bool(it["seconds"])) for it in report["servers"]] == [
        ("ready", 2, True),
        ("disabled", 0, False),
    ]


def test_doctor_gives_each_tools_effect_and_the_reason(model):
    write_config(a=raw("drop_table", "tidy", "multiply", entry={"effects": {"tidy": "write"}}))
    assert tooldeck("doctor").stdout.splitlines()[-4:] == [
        'a__drop_table  asks  destructive  "drop" in its name',
        'a__tidy        runs  write        set in "effects"',
        "a__multiply    runs  unknown      nothing says",
        'note: Server "a": the effect of 1 of its tools is unknown, so they run without asking. '
        'To say what they do, add "effects" to its entry.',
    ]


def test_doctor_gives_each_cause_and_fix(model):
    Path(".env").write_text("LEAKY_TOKEN=tok-1234567890", encoding="utf-16")
    leaky = "import os, sys; sys.exit('bad LEAKY_TOKEN ' + os.environ['T'])"
    write_config(
        absent={"command": "no-such-program", "required": True},
        chatty=raw("t", noise=b"\x1b[2Jhello\n".hex()),
        keyed={"command": "python", "args": ["-c", leaky], "env": {"T": "${LEAKY_TOKEN}"}},
        refusing={"url": f"{model.origin}/mcp?key=query-secret"},
    )
    done = tooldeck("doctor", "--verbose")
    assert done.returncode == 1 and "tools/list" in done.stderr and "model ->" in done.stderr
    for words in ("not found on PATH", "prints on stdout", 'Set LEAKY_TOKEN in its "env"', "HTTP 401"):
        assert words in done.stdout
    assert not [text for text in ("tok-123", "query-secret", KEY, "\x1b") if text in done.stdout + done.stderr]


def test_tools_and_call():
    hints, schema = {"destructiveHint": True}, {"type": "object", "properties": {"city": {"type": "string"}}}
    write_config(
        s=raw(
            {"name": "wx", "description": "查询天气", "annotations": hints, "inputSchema": schema},
            "bad",
            errors=["bad"],
        )
    )
    listed = json.loads(tooldeck("tools", "--search", "天气", "--json").stdout)
    details = {"arguments": schema, "annotations": hints, "approval": "ask"}
    details |= {"effect": "destructive", "effect_reason": "marked destructiveHint"}
    assert listed == [{"name": "s__wx", "server": "s", "tool": "wx", "description": "查询天气", **details}]
    assert tooldeck("tools").stdout.splitlines() == [
        "s__wx   asks  destructive  marked destructiveHint  (city?)  查询天气",
        "s__bad  runs  unknown      nothing says            ()  bad",
    ]
    assert json.loads(tooldeck("call", "wx", '{"city": "北京"}').stdout)["arguments"] == {"city": "北京"}
    assert json.loads(tooldeck("call", "s__bad", "--json").stdout)["is_error"]
    codes = [tooldeck("call", *args).returncode for args in (["bad"], ["gone"], ["wx", "[1]"], ["wx", "{"])]
    assert codes == [1, 2, 2, 2]


def test_prompts():
    write_config(s=raw("t"))
    Path("prompts").mkdir()
    Path("prompts/broken.md").write_text("---\na: [\n---\nx", encoding="utf-8")
    done = tooldeck("prompts")
    assert "weather-report" in done.stdout and "broken.md, line" in done.stderr
    assert json.loads(tooldeck("prompts", "规划去杭州的旅行", "--json").stdout)[0]["name"] == "trip"
    assert "{destination}" in tooldeck("prompts", "trip").stdout


def test_the_project_imports_with_no_key_and_names_this_copy_for_an_image():
    assert tooldeck("init", "mine").returncode == 0
    code = "from agent import graph; print(list(graph.get_graph().nodes)[1:3]); graph.invoke({'messages': ['Hi']})"
    done = subprocess.run([sys.executable, "-c", code], cwd="mine", capture_output=True, encoding="utf-8")
    assert (done.stdout, "RunError: No model is configured" in done.stderr) == ("['model', 'tools']\n", True)
    done = subprocess.run([sys.executable, "mine/agent.py", "Hi"], capture_output=True, encoding="utf-8")
    assert done.stderr.startswith("error: No model is configured")
    clone, project = json.loads(Path("mine/langgraph.json").read_bytes())["dependencies"]
    assert (clone.startswith("."), Path("mine", clone).resolve(), project) == (True, ROOT.resolve(), ".")
    assert "langgraph.json" in Path("mine/requirements.txt").read_text(encoding="utf-8")
    assert "**/.env" in Path("mine/.dockerignore").read_text(encoding="utf-8")


def test_init_writes_a_working_project_and_keeps_edits(model):
    assert tooldeck("init", "mine").returncode == 0
    Path("mine/prompts/system.md").write_text("Edited.", encoding="utf-8")
    again = tooldeck("init", "mine")
    assert again.returncode == 0 and "kept" in again.stdout and "wrote" not in again.stdout
    task = script([call("calculate", expression="6*7")])
    assert subprocess.check_output([sys.executable, "mine/agent.py", task], text=True) == "42\n"
    assert model.requests[0]["messages"][0]["content"].startswith("Edited.")
    file, name = json.loads(Path("mine/langgraph.json").read_bytes())["graphs"]["agent"].split(":")
    code = f"import runpy; graph = runpy.run_path({file!r})[{name!r}]; "
    code += f"print(graph.invoke({{'messages': [{task!r}]}})['messages'][-1].text)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd="mine", text=True) == "42\n"
