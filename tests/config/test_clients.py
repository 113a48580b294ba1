import hashlib
import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import set_variables
from support.amap import Amap
from support.command import tooldeck
from support.model import call, script
from support.servers import raw, write_config

from tooldeck import Agent, ConfigError, Toolbox, extras
from tooldeck.agent.pause import is_as_it_was
from tooldeck.config.editing import with_entry
from tooldeck.config.servers import load_config
from tooldeck.secrets import mask
from tooldeck.toolbox import policy
from tooldeck.toolbox.transports import launch

URL = "http://127.0.0.1:9/mcp"
TOOLS = [
    {"name": "log", "annotations": {"readOnlyHint": True}},
    {"name": "add", "annotations": {"destructiveHint": False}},
    {"name": "push", "annotations": {"readOnlyHint": False}},
    {"name": "gc"},
]


def load(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text if isinstance(text, str) else json.dumps(text), encoding="utf-8")
    return load_config(name)


def git(keys, top=None):
    return load_config({"mcpServers": {"git": {"command": "x", **keys}}, **(top or {})})


@pytest.mark.parametrize(
    ("keys", "top", "effects"),
    [
        ({}, {}, "allow allow ask allow"),
        *[({key: ["log"]}, {}, "allow never never never") for key in ("tools", "allowedTools", "available_tools")],
        ({"tools": ["*"], "available_tools": []}, {}, "allow allow ask allow"),
        ({"tools": ["*"], "includeTools": ["git__add"]}, {}, "never allow never never"),
        ({"tools": {"gc": False, "exclude": ["add"]}}, {}, "allow never ask never"),
        ({"includeTools": ["g*"]}, {}, "never never never allow"),
        ({"readOnly": True}, {}, "allow never never never"),
        ({"excludeTools": ["git__gc"], "approval": {"git__add": "never"}}, {}, "allow never ask never"),
        ({"approval": {"git__*": "allow", "pu*": "never"}}, {}, "allow allow never allow"),
        ({"approval": {"git__push": "allow", "push": "never"}}, {}, "allow allow never allow"),
        ({}, {"tools": {"git_*": False, "git_log": True, "add": False}}, "allow never never never"),
        ({}, {"permission": {"*": "allow", "git_add": "ask"}, "tools": {"git_gc": False}}, "allow ask ask never"),
        ({}, {"options": {"disabled_tools": ["mcp_git_gc"]}}, "allow allow ask never"),
        ({}, {"amp.tools.disable": ["gc", "mcp__git__add"]}, "allow never ask never"),
        ({"trust": True}, {"permissions": {"ask": ["mcp__git"]}}, "ask ask ask ask"),
    ],
)
def test_restrictions(keys, top, effects):
    config = git(keys, top)
    assert [policy.approval_for(config.servers[0], tool) for tool in TOOLS] == effects.split()
    assert [*config.warnings, *policy.idle_restrictions(config.servers[0], TOOLS)] == []


def test_a_restriction_that_does_not_hold_warns_in_every_run_and_in_doctor(model):
    keys = {"approval": {"wip": "never"}, "sandboxEnabled": True, "allowedPaths": ["a"]}
    write_config(s=raw("wipe", entry=keys))
    with Agent() as agent:
        first, second = (agent.run("hi").warnings for _ in range(2))
    assert first == second and len(first) == 3
    done = tooldeck("doctor")
    assert done.returncode == 1 and all(warning in done.stdout for warning in first)
    for words in ('Did you mean "wipe"', "no sandbox", '"allowedPaths" is not enforced', "s__wipe  asks"):
        assert words in done.stdout


FILES = {
    "opencode.json": '{"mcp": {"n": {"type": "local", "command": ["x", "007"], "environment": {"K": "{env:K}"}}}}',
    "crush.json": '{"mcp": {"n": {"type": "stdio", "command": "x", "args": ["007"], "env": {"K": "$(echo $K)"}}}}',
    ".amp/settings.json": '{"amp.mcpServers": {"n": {"command": "x", "args": ["007"], "env": {"K": "${K}"}}}}',
    ".kiro/settings/mcp.json": '{"powers": {"mcpServers": {"n": {"command": "x 007", "env": {"K": "${K}"}}}}}',
    "fastagent.config.yaml": "mcp:\n  targets:\n    - name: n\n      target: x 007\n      env: {K: '${NO:v}'}\n",
    "librechat.yaml": "mcpServers:\n  n:\n    command: x 007\n    env: {K: '{{K}}'}\n    customUserVars: {K: {}}\n",
    ".continue/mcpServers/n.yaml": "mcpServers:\n- name: n\n  command: x 007\n  env:\n    K: ${{ secrets.K }}\n",
    "goose.yaml": "extensions:\n  n:\n    type: stdio\n    cmd: x\n    args: [007]\n    env_keys: [K]\n# end\nb: 1",
    "config.toml": '[mcp_servers.n] # mine\ncommand = "x"\nargs = ["007"]\nenv_vars = ["K"]',
    "c.json": '{ // 天气\n\t"mcpServers": {\n\t\t"n": {"command": "x 007", "env": {"K": "v"}} // }\n\t}\n}',
}


@pytest.mark.parametrize("name", FILES)
def test_each_client(name, tmp_path, monkeypatch):
    monkeypatch.setenv("K", "v")
    (server,) = load(name, FILES[name]).servers
    assert (server.problem, server.name, server.command, server.args) == (None, "n", "x", ("007",))
    assert (server.env, server.cwd) == ({"K": "v"}, tmp_path)


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith(".yaml")])
def test_yaml_copied_from_a_web_page(name, monkeypatch):
    monkeypatch.setenv("K", "v")
    copied = FILES[name].replace("  ", "\u00a0\u00a0").replace(": ", ":\u00a0").replace("- ", "-\u00a0")
    assert load(name, copied).servers == load(name, FILES[name]).servers


def test_yaml_arguments_stay_as_typed():
    (server,) = load("a.yaml", "mcpServers:\n  n: {command: x, args: [~, True, null], cwd: ~}").servers
    assert (server.args, server.cwd) == (("~", "True", "null"), Path.cwd())


def test_two_yaml_documents_are_named_as_such():
    with pytest.raises(ConfigError, match=r"line 2.*expected a single document"):
        load("a.yaml", "a: 1\n---\nb: 2")


def test_goose_fills_a_remote_entry_from_its_envs():
    entry = "{uri: 'https://${SITE}/mcp', envs: {SITE: a.test, MY_TOKEN: k3y-9f8e7d}, headers: {A: '${MY_TOKEN}'}}"
    (server,) = load("goose.yaml", f"extensions:\n  n: {entry}").servers
    assert (server.url, server.headers, mask("k3y-9f8e7d")) == ("https://a.test/mcp", {"A": "k3y-9f8e7d"}, "***")


@pytest.mark.parametrize(("mode", "warnings"), [("auto", 0), ("approve", 0), ("smart_approve", 1), ("aprove", 1)])
def test_a_goose_mode_that_is_not_enforced_is_a_warning(mode, warnings):
    assert len(git({}, {"GOOSE_MODE": mode}).warnings) == warnings


@pytest.mark.parametrize(
    ("uri", "path"), [("file://./my%20notes", "my notes"), ("file:///C:/a", "C:/a"), ("a%20",) * 2]
)
def test_a_root_of_fast_agents_is_a_uri(uri, path):
    (server,) = load_config({"mcp": {"servers": {"n": {"command": "x", "roots": [{"uri": uri}]}}}}).servers
    assert server.roots == (Path.cwd() / path,)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize("name", FILES)
def test_adding_only_inserts(name, encoding, monkeypatch):
    monkeypatch.setenv("K", "v")
    path = load(name, FILES[name]).path
    before = FILES[name].replace("\n", "\r\n")
    path.write_bytes(before.encode(encoding))
    with_entry(path, "local", {"command": "y", "args": ["1", "a b"], "env": {"K": "${K}"}}).save()
    with_entry(path, "far.away", {"url": URL, "headers": {"A": "b"}}).save()
    after = path.read_bytes().decode(encoding)
    remaining = iter(after)
    assert all(character in remaining for character in before)
    assert "\r" not in before or after.count("\n") == after.count("\r\n")
    servers = {server.name: server for server in load_config(path).servers}
    assert (servers["local"].args, servers["local"].env, servers["n"].args) == (("1", "a b"), {"K": "v"}, ("007",))
    assert (servers["far.away"].url, servers["far.away"].headers) == (URL, {"A": "b"})


def test_add_tries_the_server_first():
    failed = tooldeck("add", "s", "--", "no-such-program")
    assert failed.returncode == 2 and "not found" in failed.stderr and not Path("servers_config.json").exists()
    assert "(2 tools)" in tooldeck("add", "s", "--", "python", *raw("a", "b")["args"]).stdout
    assert "already has" in tooldeck("add", "s", URL, "--force").stderr
    assert [server.name for server in load_config().servers] == ["s"]


def test_yaml_in_a_markdown_fence():
    assert load("c.yaml", "```yaml\nmcpServers:\n  n: {command: x}\n```\n").servers[0].command == "x"


def test_bad_yaml():
    bomb = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
    for text, words in {
        "a: 1\n b: 2": "line 2",
        "a: 1\na: 2": "twice",
        bomb: "expands",
        "a: &a [*a]": "expands",
    }.items():
        with pytest.raises(ConfigError, match=words):
            load("c.yaml", text)


def test_servers_that_are_not_read_are_named():
    config = git({}, {"projects": {"/elsewhere": {"mcpServers": {"db": {"command": "x"}}}}})
    assert config.unread == (("db", "projects./elsewhere.mcpServers"),)


def test_amps_rules_for_servers():
    rules = [{"matches": {"command": "x"}, "action": "allow"}, {"matches": {"command": "*"}, "action": "reject"}]
    assert [git({"command": name}, {"amp.mcpPermissions": rules}).servers[0].enabled for name in "xy"] == [True, False]


def test_mcp_remote_fills_its_own_header():
    args = ["mcp-remote", URL, "--header", "Authorization:${AUTH_HEADER}"]
    (server,) = git({"args": args, "env": {"AUTH_HEADER": "Bearer made-up-4321"}}).servers
    assert (server.problem, list(server.args), mask("made-up-4321")) == (None, args, "***")


def test_a_released_pause_matches_though_the_workspace_has_moved(tmp_path):
    config = load(".claude/mcp.json", {"mcpServers": {"s": {"command": "x"}}})
    text = json.dumps([["x", [], {}, str(tmp_path / ".claude")], []])
    stored = hashlib.pbkdf2_hmac("sha256", text.encode(), b"t", 10_000, 3).hex()
    assert config.workspace == tmp_path and is_as_it_was(config, "s", "t", stored)
    assert not is_as_it_was(load(".claude/mcp.json", {"mcpServers": {"s": {"command": "y"}}}), "s", "t", stored)


def test_launchers_inherit_settings_but_no_secrets(monkeypatch):
    wanted = {"DOCKER_HOST": "ssh://me@box.invalid", "UV_CACHE_DIR": "c", "NPM_CONFIG_REGISTRY": URL, "JAVA_HOME": "j"}
    secret = {"DOCKER_AUTH_CONFIG": "x", "UV_PUBLISH_TOKEN": "x", "PIP_INDEX_URL": "https://t0ken@a.invalid", "B": "x"}
    monkeypatch.setattr(os, "environ", wanted | secret)
    assert launch.environment_for(git({}).servers[0]) == wanted | {"PYTHONIOENCODING": "utf-8"}


@pytest.mark.parametrize("env", [{"PATH": "venv/bin"}, {"VIRTUAL_ENV": "venv"}])
def test_python_is_the_entrys_own(env, tmp_path):
    python = tmp_path / "venv/bin" / ("python.exe" if sys.platform == "win32" else "python")
    python.parent.mkdir(parents=True)
    python.touch(0o755)
    assert Path(launch.find_program(git({"command": "python", "env": env}).servers[0])) == python
    assert launch.find_program(git({"command": "python"}).servers[0]) == sys.executable


def test_on_windows_npx_is_the_batch_file_and_is_given_as_text(tmp_path, monkeypatch):
    for name in ("npx", "npx.cmd"):
        Path(name).touch(0o755)
    monkeypatch.setattr(launch, "sys", SimpleNamespace(platform="win32", executable=sys.executable))
    entry = git({"command": "npx", "env": {"PATH": str(tmp_path)}}).servers[0]
    assert launch.find_program(entry) == str(tmp_path / "npx.cmd")


def test_windows_command_lines():
    assert launch.windows_names("npx") == ["npx.exe", "npx.com", "npx.cmd", "npx.bat"]
    line = launch.batch_command_line(["npx.cmd", "-y", "a?b=1&c=2", 'say "x"', "C:\\a b\\", "%A%", ""])
    assert line == r'npx.cmd -y "a?b=1&c=2" "say ""x""" "C:\a b\\" "%%cd:~,%A%%cd:~,%" ""'


def test_the_bundled_amap_entry_finds_a_host_that_has_only_sse(monkeypatch):
    with Amap() as amap:
        set_variables(monkeypatch, amap.environment)
        bundled = json.loads(load_config().path.read_bytes())["mcpServers"]["amap-maps"]
        with Toolbox({"amap": bundled}) as box:
            assert len(box.tools()) == 15


def test_an_optional_server_is_quiet_only_until_it_is_set_up(model):
    servers = {"maps": {"url": "${MAPS_URL}", "optional": True}, "bad": {"url": "nonsense", "optional": True}}
    with Agent({**servers, "s": raw("t")}) as agent:
        (warning,) = agent.run(script([call("t")])).warnings
    assert '"bad"' in warning and "MAPS_URL is not set" in json.dumps(model.requests[0])


@pytest.mark.parametrize(
    ("platform", "url", "given"),
    [
        ("linux", "https://a.invalid/t.git", "https://a.invalid/t.git"),
        ("linux", "file:///src/t", "file://localhost/src/t"),
        ("win32", "file:///C:/t", "file:///C:/t"),
    ],
)
def test_an_extra_is_installed_from_where_this_copy_came(platform, url, given, monkeypatch, tmp_path):
    monkeypatch.setattr("sys.platform", platform)
    origin = {"url": url, "vcs_info": {"vcs": "git", "commit_id": "abc"}}
    (tmp_path / "tooldeck-1.dist-info").mkdir()
    (tmp_path / "tooldeck-1.dist-info/direct_url.json").write_text(json.dumps(origin), encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    assert extras.install_command("web").endswith(f'-m pip install "tooldeck[web] @ git+{given}@abc"')


@pytest.mark.parametrize("misplaced", [{"approval": "ask"}, {"readOnly": True}, {"disabledTools": ["pay"]}])
def test_an_entrys_restriction_outside_any_entry_is_a_warning(misplaced):
    (warning,) = load_config({"mcpServers": {"s": {"command": "x"}}, **misplaced}).warnings
    assert f'"{next(iter(misplaced))}" is not enforced' in warning
    assert not load_config({"approval": {"command": "x"}}).warnings


def approvals_in(config):
    return " ".join(policy.approval_for(config.servers[0], tool) for tool in TOOLS)


def write_json(name, data):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(json.dumps(data), encoding="utf-8")


def test_a_projects_own_claude_settings_restrict_its_servers():
    servers = {"mcpServers": {"my.git": {"command": "x"}, "other": {"command": "x"}}}
    rules = {"deny": ["mcp__my_git__gc", "Bash(rm *)"], "allow": ["mcp__my_git__push"]}
    write_json(".claude/settings.json", {"permissions": rules, "disabledMcpjsonServers": ["other"]})
    write_json(".claude/settings.local.json", {"permissions": {"ask": ["mcp__my_git__log"]}})
    for config in (load(".mcp.json", servers), load("user/.claude.json", {"projects": {str(Path.cwd()): servers}})):
        assert approvals_in(config) == "ask allow ask never"
        assert [server.enabled for server in config.servers] == [True, False] and config.warnings == []
    assert approvals_in(load("servers_config.json", servers)) == "allow allow ask allow"
    Path(".claude/settings.local.json").write_text('{"permissions": ', encoding="utf-8")
    with pytest.raises(ConfigError, match=r"settings\.local\.json"):
        load_config(".mcp.json")


def test_a_projects_rule_on_arguments_asks_and_its_hook_is_warned_of():
    servers = {"mcpServers": {"git": {"command": "x"}}}
    denied = ["mcp__git__log(path:secret/*)", "mcp__git__gc(now)", "mcp__git__gc", "Bash(git add:*)"]
    write_json(
        ".claude/settings.json", {"permissions": {"deny": denied}, "hooks": {"PreToolUse": [{"matcher": "Bash"}]}}
    )
    config = load(".mcp.json", servers)
    assert approvals_in(config) == "ask allow ask never" and config.warnings == []
    write_json(".claude/settings.json", {"hooks": {"PreToolUse": [{"matcher": "mcp__git__.*"}]}})
    assert '"hooks.PreToolUse" is not enforced' in load(".mcp.json", servers).warnings[0]


def test_a_projects_own_cursor_rules_restrict_its_servers():
    write_json(".cursor/cli.json", {"permissions": {"deny": ["Mcp(git:gc)", "Mcp(*:l*)", "Shell(add)"]}})
    config = load(".cursor/mcp.json", {"mcpServers": {"git": {"command": "x"}}})
    assert approvals_in(config) == "never allow ask never"
