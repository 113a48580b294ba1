import asyncio
import json
import os
import shlex
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from support.oauth_server import CLIENT, ProtectedServer, browse
from support.servers import by_name, free_port, lab, wait_until, write_config

from tooldeck import ConfigError, Toolbox, loop
from tooldeck.config.servers import load_config
from tooldeck.toolbox.oauth.login import log_in
from tooldeck.toolbox.oauth.store import LoginFile, Machine

TOOLDECK = [sys.executable, "-m", "tooldeck"]
WORKS = "You are ***"  # the token is a secret, even in a tool's result


@pytest.fixture
def server():
    with ProtectedServer() as protected:
        yield protected


def entry_of(raw):
    return load_config({"notes": raw}).servers[0]


def sign_in(raw, show=browse, **options):
    loop.run(log_in(entry_of(raw), show, **options))
    return raw


def opened(raw):
    return Toolbox({"notes": {**raw, "required": True, "toolTimeout": 20}}, lazy=False)


def use(raw, name="whoami"):
    with opened(raw) as box:
        return by_name(box)[name].invoke({})


def change_stored(raw, **fields):
    path = LoginFile(entry_of(raw)).path
    path.write_text(json.dumps(json.loads(path.read_bytes()) | fields), encoding="utf-8")


def tooldeck(*args, **env):
    return subprocess.run([*TOOLDECK, *args], capture_output=True, encoding="utf-8", env=os.environ | env, timeout=120)


@pytest.mark.parametrize("transport", ["http", "sse"])
def test_a_run_names_the_command_and_works_after_it(server, transport):
    raw = server.entry(transport)
    with pytest.raises(ConfigError, match="tooldeck login notes"):
        use(raw)
    assert server.visits == server.grants == []
    assert use(sign_in(raw)) == WORKS


@pytest.mark.parametrize(
    ("own", "providers", "asked"),
    [
        (["read"], ["read", "admin", "offline_access"], ("read offline_access", "consent")),
        (["read"], ["read", "admin"], ("read", None)),
        (None, ["read", "admin", "offline_access"], (None, None)),
    ],
)
def test_a_login_asks_for_the_servers_scopes_and_a_refresh_token_and_no_more(server, own, providers, asked):
    server.own_scopes, server.providers_scopes = own, providers
    sign_in(server.entry())
    (visit,) = server.visits
    assert (visit.get("scope"), visit.get("prompt")) == asked
    assert visit["resource"] == server.origin


def test_the_servers_own_words_do_not_run_into_the_command(server):
    with pytest.raises(ConfigError, match=r"run `tooldeck login notes`\. It said"):
        use(server.entry())


def test_the_command_opens_the_browser_and_only_the_command(server):
    write_config(笔记=server.entry())
    visit = "import httpx, sys; open('opened', 'w').close(); httpx.get(sys.argv[1], follow_redirects=True)"
    browser = {"BROWSER": f"{shlex.join([sys.executable, '-c', visit])} %s", "NO_PROXY": "127.0.0.1"}
    assert "tooldeck login '笔记'" in tooldeck("call", "whoami", **browser).stderr
    assert not Path("opened").exists()

    login = tooldeck("login", "笔记", "--verbose", **browser)
    assert (login.returncode, login.stdout) == (0, 'Logged in to "笔记".\n')
    called = tooldeck("call", "whoami", "--verbose")
    assert called.stdout.strip() == WORKS
    assert not any(token in login.stderr + called.stderr for token in [*server.access, *server.refresh])

    assert "Forgot" in tooldeck("login", "笔记", "--forget").stdout
    assert tooldeck("call", "whoami").returncode != 0
    wrong = tooldeck("login", "笔记本")
    assert wrong.returncode == 2 and 'Did you mean "笔记"' in wrong.stderr


def test_tokens_are_for_the_owner_and_for_that_url_alone(server):
    raw = sign_in(server.entry())
    path = LoginFile(entry_of(raw)).path
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    with ProtectedServer() as other:
        other.access = server.access
        with pytest.raises(ConfigError, match="tooldeck login"):
            use(other.entry())


@pytest.mark.parametrize("rotates", [True, False])
def test_an_expired_token_is_refreshed_after_each_restart(server, rotates):
    server.rotates = rotates
    raw = sign_in(server.entry())
    for _ in range(2):
        change_stored(raw, renew_at=1)
        assert use(raw) == WORKS
    assert server.grants == ["authorization_code", "refresh_token", "refresh_token"]


def test_the_expiry_is_stored(server, monkeypatch):
    file = LoginFile(entry_of(sign_in(server.entry())))
    assert not file.read().is_due
    nearly_over = file.path.stat().st_mtime + server.life - 5
    monkeypatch.setattr("time.time", lambda: nearly_over)
    assert file.read().is_due


@pytest.mark.parametrize("transport", ["http", "sse"])
def test_in_an_open_session_a_refused_token_is_refreshed_and_a_new_login_is_noticed(server, transport):
    raw = sign_in(server.entry(transport))
    with opened(raw) as box:
        whoami = by_name(box)["whoami"]
        server.access.clear()
        assert whoami.invoke({}) == WORKS
        server.revoke()
        assert "tooldeck login notes" in whoami.invoke({})
        sign_in(raw)
        assert whoami.invoke({}) == WORKS


def test_two_processes_share_one_refresh(server):
    raw = sign_in(server.entry())
    write_config(notes=raw)
    server.access.clear()
    refused, answer = [], server.mcp
    server.mcp = lambda request: (refused.append(request), answer(request))[1]
    server.on_refresh = lambda: wait_until(lambda: len(refused) >= 2)  # both now hold the same refresh token
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: tooldeck("call", "whoami"), range(2)))
    assert [run.stdout.strip() for run in runs] == [WORKS, WORKS]
    assert server.grants.count("refresh_token") == 1


@pytest.mark.anyio
async def test_closing_during_a_refresh_keeps_the_new_token(server):
    raw, began, closed = sign_in(server.entry()), threading.Event(), threading.Event()
    server.on_refresh = lambda: (began.set(), closed.wait(30))
    async with opened(raw) as box:
        server.access.clear()
        calling = asyncio.create_task(by_name(box)["whoami"].ainvoke({}))
        await asyncio.to_thread(began.wait, 30)
    closed.set()
    await calling
    assert use(raw) == WORKS


@pytest.mark.parametrize("transport", ["http", "sse"])
def test_an_outage_of_the_token_endpoint_keeps_the_login(server, transport):
    raw = sign_in(server.entry(transport))
    with opened(raw) as box:
        whoami = by_name(box)["whoami"]
        server.access.clear()
        server.token_outage = True
        assert "no OAuth token: 127.0.0.1 answered HTTP 503" in whoami.invoke({})
        server.token_outage = False
        assert whoami.invoke({}) == WORKS


def test_calls_still_run_at_once(server):
    with opened(sign_in(server.entry())) as box:
        assert by_name(box)["meet"].batch([{}, {}]) == ["done", "done"]


def test_the_next_login_adds_the_scope_that_a_call_lacked(server):
    raw = sign_in(server.entry())
    assert "tooldeck login notes" in use(raw, "write")
    assert use(sign_in(raw), "write") == "done"
    assert [visit["scope"] for visit in server.visits] == ["read", "read write"]


def test_a_registered_app_with_its_own_scope_and_address(server):
    server.registers = False
    with pytest.raises(ConfigError, match=r"Register an app.*client_id"):
        sign_in(server.entry())
    address = f"http://localhost:{free_port()}/back"
    raw = sign_in(server.entry(oauth={**CLIENT, "scopes": ["read", "write"]}), redirect_uri=address)
    change_stored(raw, renew_at=1)
    assert use(raw, "write") == "done"
    assert server.visits[0]["redirect_uri"] == address
    assert CLIENT["client_secret"] not in LoginFile(entry_of(raw)).path.read_text(encoding="utf-8")


def test_a_program_logs_in_and_renews_with_no_browser(server):
    write_config(notes=(raw := server.entry(oauth=CLIENT)))
    assert tooldeck("login", "notes", "--client-credentials", f"{server.origin}/id").returncode == 0
    change_stored(raw, renew_at=1)
    assert use(raw, "write") == "done"
    assert (server.visits, server.grants) == ([], ["client_credentials"] * 3)


def test_a_programs_secret_goes_only_to_its_issuer(server):
    with pytest.raises(ConfigError, match="issuer mismatch"):
        sign_in(server.entry(oauth=CLIENT), machine=Machine(issuer=f"{server.origin}/another"))
    assert server.grants == []


def test_a_refused_login_keeps_the_old_one(server):
    raw = sign_in(server.entry())
    server.agrees = False
    with pytest.raises(ConfigError, match="access_denied"):
        sign_in(raw)
    assert use(raw) == WORKS


def test_a_stray_request_does_not_end_the_login(server):
    statuses = []

    def visit(url):
        back = httpx.URL(url).params["redirect_uri"]
        statuses.append(httpx.get(f"{back}?code=1&state=wrong", trust_env=False).status_code)
        browse(url)

    raw = sign_in(server.entry(), lambda url: threading.Thread(target=visit, args=(url,)).start())
    assert (statuses, use(raw)) == ([404], WORKS)


def test_a_newer_format_is_refused_and_a_damaged_file_is_no_login(server):
    raw = sign_in(server.entry())
    change_stored(raw, format=2)
    for attempt in (use, sign_in):
        with pytest.raises(ConfigError, match="newer tooldeck"):
            attempt(raw)
    LoginFile(entry_of(raw)).path.write_bytes(b'{"format": 1, "tok')
    with pytest.raises(ConfigError, match="tooldeck login notes"):
        use(raw)
    assert use(sign_in(raw)) == WORKS


def test_a_header_of_the_config_wins(server):
    raw = sign_in(server.entry())
    keyed = {**raw, "headers": {"Authorization": "Bearer outdated-1"}}
    with pytest.raises(ConfigError, match="HTTP 401") as refused:
        use(keyed)
    assert "tooldeck login" not in str(refused.value)  # which would be refused too
    with pytest.raises(ConfigError, match="its own Authorization"):
        sign_in(keyed)


def test_logins_that_cannot_work_say_why(server):
    with pytest.raises(ConfigError, match="local program"):
        sign_in(lab())
    with pytest.raises(ConfigError, match="must be on this machine"):
        sign_in(server.entry(), redirect_uri="myapp://back")
    with pytest.raises(ConfigError, match="is taken"):
        sign_in(server.entry(), redirect_uri=server.origin)
    with pytest.raises(ConfigError, match='needs a "client_id"'):
        sign_in(server.entry(), machine=Machine(issuer=server.origin))
    Path("key.pem").write_text("not a key", encoding="utf-8")
    with pytest.raises(ConfigError, match="RSA or P-256"):
        sign_in(server.entry(oauth=CLIENT), machine=Machine(issuer=server.origin, private_key="key.pem"))
    server.is_open = True
    with pytest.raises(ConfigError, match="does not ask for a login"):
        sign_in(server.entry())
    with ProtectedServer() as stopped:
        pass
    with pytest.raises(ConfigError, match="cannot be reached"):
        sign_in(stopped.entry())


def test_a_code_is_used_only_if_its_issuer_is_the_one_asked(server):
    server.promises_iss = True
    for issuer, words in [(None, 'has no "iss"'), (f"{server.origin}/other", "came from")]:
        server.iss = issuer
        with pytest.raises(ConfigError, match=words):
            sign_in(server.entry())
    assert not server.grants
    server.iss = f"{server.origin}/id"
    assert use(sign_in(server.entry())) == WORKS
