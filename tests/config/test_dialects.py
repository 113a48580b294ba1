import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tooldeck import ConfigError
from tooldeck.config.servers import load_config
from tooldeck.secrets import mask
from tooldeck.toolbox.fixed import matching
from tooldeck.toolbox.policy import approval_for, idle_restrictions

URL = "http://127.0.0.1:9"


def one(entry, **top):
    (server,) = load_config({"mcpServers": {"s": entry}, **top}).servers
    return server


def saved(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    return {server.name: server for server in load_config(name).servers}


@pytest.mark.parametrize(
    ("entry", "transport", "guessed"),
    [
        ({"url": f"{URL}/sse"}, "sse", True),
        ({"url": f"{URL}/sse/?key=1"}, "sse", True),
        ({"url": f"{URL}/mcp?next=/sse"}, "streamable_http", True),
        ({"serverUrl": f"{URL}/a"}, "streamable_http", True),
        ({"httpUrl": f"{URL}/sse"}, "streamable_http", True),
        ({"url": f"{URL}/a", "type": "http"}, "streamable_http", True),
        ({"url": f"{URL}/a", "transportType": "sse"}, "sse", False),
        ({"url": f"{URL}/sse", "transport": "streamable-http"}, "streamable_http", False),
        ({"url": "", "baseUrl": f"{URL}/a", "type": "streamableHttp", "command": ""}, "streamable_http", False),
    ],
)
def test_remote_transports(entry, transport, guessed):
    server = one(entry)
    assert (server.transport, server.transport_is_guess, server.problem) == (transport, guessed, None)


@pytest.mark.parametrize("switch", [{"disabled": True}, {"enabled": False}, {"isActive": False}, {"disabled": "true"}])
def test_switches(switch):
    assert one({"command": "x"}).enabled
    assert not one({"command": "x", **switch}).enabled


def test_gemini_lists_of_servers():
    assert not one({"command": "x"}, mcp={"excluded": ["s"]}).enabled
    assert not one({"command": "x"}, mcp={"allowed": ["other"]}).enabled
    assert one({"command": "x"}, mcp={"allowed": ["s"]}).enabled


@pytest.mark.parametrize(
    "entry",
    [
        {"command": "npx", "args": ["-y", "a b"]},
        {"command": "cmd", "args": ["/c", "npx", "-y", "a b"]},
        {"command": 'npx -y "a b"'},
        {"command": ["npx", "-y", "a b"]},
        {"command": {"path": "npx", "args": ["-y", "a b"]}},
    ],
)
def test_ways_to_write_a_command(entry):
    assert (one(entry).command, one(entry).args) == ("npx", ("-y", "a b"))


@pytest.mark.parametrize(
    ("keys", "seconds"),
    [
        ({"timeout": 45}, 45),
        ({"timeout": 20000}, 20),
        ({"timeout": 1800, "autoApprove": []}, 1800),
        ({"tool_timeout_sec": 7}, 7),
        ({"toolTimeout": "2.5", "timeout": 9}, 2.5),
    ],
)
def test_timeouts(keys, seconds):
    assert one({"command": "x", **keys}).tool_timeout == seconds


def test_tool_filters_and_approval():
    server = one(
        {
            "command": "x",
            "includeTools": ["read_*", "rm"],
            "disabledTools": ["read_secret"],
            "approval": {"*": "never", "read_*": "ask", "read_log": "allow"},
        }
    )
    rules = [approval_for(server, {"name": name}) for name in ("rm", "read_a", "read_log", "read_secret", "write")]
    assert rules == ["never", "ask", "allow", "never", "never"]
    remove = {"name": "rm", "annotations": {"destructiveHint": True}}
    for keys in ({"autoApprove": ["rm"]}, {"alwaysAllow": ["rm"]}, {"trust": True}):
        assert approval_for(one({"command": "x", **keys}), remove) == "allow"
    assert approval_for(one({"command": "x", "autoApprove": ["ls"]}), remove) == "ask"


@pytest.mark.parametrize("glob", ["*__s*", "mcp*__list_*", "?cp*__list_*", "mcp__s__list_*", "*__*__list_*"])
def test_a_rule_that_restricts_matches_claudes_name_for_a_tool_in_any_way(glob):
    def approval(**keys):
        return approval_for(one({"command": "x", **keys}), {"name": "list_files"})

    assert approval(excludeTools=[glob]) == approval(approval={glob: "never"}) == "never"
    assert approval(approval={glob: "ask"}) == approval(effects={glob: "destructive"}) == "ask"
    entry = one({"command": "x", "excludeTools": [glob], "arguments": {glob: {"tenant": "t1"}}})
    assert list(idle_restrictions(entry, [{"name": "list_files"}])) == []
    assert matching(entry.arguments, "s", "list_files") == list(entry.arguments)


def test_a_rule_that_permits_does_not_take_a_servers_name_for_a_tools():
    def approvals(**keys):
        return [approval_for(one({"command": "x", **keys}), {"name": name}) for name in ("sell", "delete")]

    assert approvals(includeTools=["*__s*"]) == approvals(includeTools=["mcp*__sell"]) == ["ask", "never"]
    assert approvals(approval={"*__s*": "allow"}) == approvals(effects={"*__s*": "read"}) == ["allow", "ask"]


@pytest.mark.parametrize(
    "text",
    ["${PLACE}", "${env:PLACE}", "${process.env.PLACE}", "$PLACE", "%PLACE%", "${NO:-${PLACE}}", "${input:place}"],
)
def test_variable_syntaxes(text, monkeypatch):
    assert "PLACE" in one({"command": "x", "env": {"A": text}}).problem
    monkeypatch.setenv("PLACE", "${here}")
    assert one({"command": "x", "args": [text], "env": {"A": text}}).env == {"A": "${here}"}


@pytest.mark.parametrize("text", ["pa$$WORD1", "cost $5", "%E5%8C%97%E4%BA%AC", "awk '{print $1}'", "100%"])
def test_text_that_only_looks_like_a_variable(text):
    assert one({"command": "x", "args": [text]}).args == (text,)


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("npx x", "must be an object"),
        ({}, 'neither a "command" nor a "url"'),
        ({"comand": "x"}, 'Did you mean "command"'),
        ({"command": "x", "disabeld": True}, 'Did you mean "disabled"'),
        ({"command": "x", "env": ["A=1"]}, '"env" must be an object'),
        ({"command": "x", "timeout": "5s"}, "positive number"),
        ({"command": "x", "approval": {"rm": "sure"}}, '"allow", "ask" or "never"'),
        ({"command": "x", "args": ["${config:python.path}"]}, "only its editor knows"),
        ({"command": "x", "args": ["${OPEN"]}, "never closed"),
        ({"url": "请填写地址"}, "not an address"),
        ({"url": "ws://127.0.0.1:9", "type": "ws"}, "not supported"),
        ({"url": URL, "headers": {"X-Key": "你的密钥"}}, "placeholder"),
        ({"url": URL, "headersHelper": "echo {}"}, "needs a shell"),
    ],
)
def test_a_bad_entry_takes_out_only_itself(entry, words):
    bad, good = load_config({"mcpServers": {"bad": entry, "good": {"command": "x"}}}).servers
    assert words in bad.problem
    assert good.problem is None


def test_vs_code(tmp_path):
    Path("secrets.env").write_bytes("CITY=北京\r\n".encode("utf-16"))
    server = saved(
        ".vscode/mcp.json",
        """{ // comment
        "inputs": [{"id": "port", "default": "81"}],
        "servers": {"a/b": {"command": "x", "args": ["${input:port}", "src/**/*.py", "${CITY}",],
            "cwd": "${workspaceFolder}/sub", "envFile": "secrets.env", "env": {"N": 3, "ON": true}, /* c */ },},}""",
    )["a/b"]
    assert (server.args, server.cwd) == (("81", "src/**/*.py", "北京"), tmp_path / "sub")
    assert server.env == {"CITY": "北京", "N": "3", "ON": "true"}


def test_codex(monkeypatch):
    monkeypatch.setenv("WIKI_PASS", "codex-bearer-77")
    servers = saved(
        "config.toml",
        f"""model = "m"
        [mcp_servers.a]
        command = "x"
        env_vars = ["WIKI_PASS", "UNSET_ONE"]
        startup_timeout_sec = 9
        enabled_tools = ["t"]
        [mcp_servers.b]
        url = "{URL}"
        bearer_token_env_var = "WIKI_PASS"
        env_http_headers = {{ X-Team = "WIKI_PASS" }}
        """,
    )
    a, b = servers["a"], servers["b"]
    assert (a.env, a.startup_timeout, a.restrictions.allow_lists) == ({"WIKI_PASS": "codex-bearer-77"}, 9, (("t",),))
    assert b.headers == {"X-Team": "codex-bearer-77", "Authorization": "Bearer codex-bearer-77"}


@pytest.mark.parametrize(
    "wrap", [lambda s: s, lambda s: {"context_servers": s, "theme": {}}, lambda s: {"mcp": {"servers": s}}]
)
def test_roots(wrap):
    assert list(saved("c.json", json.dumps(wrap({"a": {"command": "x"}})))) == ["a"]


def test_a_misspelt_root_or_no_servers():
    with pytest.raises(ConfigError, match=r'no servers. Did you mean "mcpServers"'):
        saved("c.json", '{"mcpServer": {"a": {"command": "x"}}}')
    for text in ("[1]", '{"mcpServers": {}}', '{"name": "package"}'):
        with pytest.raises(ConfigError, match="has no servers"):
            saved("c.json", text)


def test_which_file_is_read(monkeypatch):
    saved(".mcp.json", '{"theirs": {"command": "x"}}')
    assert "calculator" in [server.name for server in load_config().servers]
    saved("servers_config.json", '{"ours": {"command": "x"}}')
    assert load_config().servers[0].name == "ours"
    monkeypatch.setenv("TOOLDECK_CONFIG", ".mcp.json")
    assert load_config().servers[0].name == "theirs"


def test_keys_are_remembered_wherever_they_stand():
    one({"url": f"{URL}/a1b2c3d4e5f6/sse?key=query-value", "headers": {"X-Api-Key": "header-value"}})
    one({"command": "x", "args": ["--token", "flag-value", "--api-key=joined-value"], "env": {"A_SECRET": "env-value"}})
    assert mask("a1b2c3d4e5f6 query-value header-value flag-value joined-value env-value") == " ".join(["***"] * 6)


KEYS = st.sampled_from(["command", "args", "env", "url", "type", "headers", "cwd", "timeout", "approval", "oauth"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text("ab${}:-%/~ '\0") | st.just(URL),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(KEYS, VALUES), st.sampled_from([{"command": "x"}, {"url": URL}]))
def test_any_entry_is_usable_or_has_a_problem(entry, base):
    server = one({**base, **entry})
    assert server.problem or server.command or server.url
    assert "${" not in "".join([server.command, server.url, *server.args, *server.env.values()])
