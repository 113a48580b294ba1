"""Listing templates, and checking and reloading servers, over HTTP."""

import gc
import json
import weakref
from pathlib import Path

import pytest
from support.model import call, script
from support.servers import RemoteLab, is_alive, lab, lines, raw, wait_until, write_config
from support.web import API_KEY, Client, serve_command

from tooldeck import Toolbox, loop
from tooldeck.serve.access import access_for


def states(response):
    return {server["name"]: server["state"] for server in response.json()}


def templates(api, **query):
    return {template["name"]: template for template in api.get("/templates", params=query).json()}


def use(api, tool, **arguments):
    return api.ok("/run", task=script([call(tool, **arguments)]))["answer"]


def reload(api):
    response = api.post("/servers/reload")
    assert response.status_code == 204, response.text


def test_templates_are_listed_in_a_language_with_what_keeps_them_from_running(serve):
    Path("prompts").mkdir()
    Path("prompts/broken.md").write_text("---\na: [\n---\nx", encoding="utf-8")
    api = serve(write_config(weather=raw("t"), write=raw("t")))
    listed = templates(api, language="zh-CN")
    assert list(listed["trip@zh"]["variables"].items())[2:] == [("days", "3"), ("mode", "自驾")]
    assert listed["trip@zh"]["problem"].startswith("模板“规划行程”需要服务器“amap-maps”")
    assert listed["weather-report@zh"]["problem"] is None
    assert "broken.md, line" in listed["broken"]["problem"]
    assert "broken.md, line" in api.post("/run", json={"template": "broken"}).json()["error"]
    assert api.ok("/run", template="weather-report@zh", variables={"city": "杭州"})["answer"].startswith("请查询杭州")
    for question, name in {
        "周末去杭州怎么走": "trip",
        "calcul": "calculate",
        "算": "calculate",
        "bro": "broken",
    }.items():
        assert next(iter(templates(api, q=question, language="fr"))) == name


def test_a_hanging_server_keeps_nobody_waiting_who_says_so(serve):
    api = serve({"stuck": raw(hang=True, entry={"startupTimeout": 600}), "good": raw("ping")})
    assert "trip" in templates(api, wait=False)
    assert states(api.get("/servers"))["stuck"] == "starting"
    assert wait_until(lambda: api.get("/tools?wait=false").json())[0]["name"] == "good__ping"


def test_a_check_finds_what_the_cache_hides_and_what_has_been_mended(serve):
    entry = raw("ping", entry={"env": {"PYTHONPATH": str(Path("modules").absolute())}})
    with Toolbox({"one": entry}) as box:
        box.tools()
    Path("modules").mkdir()
    Path("modules/json.py").write_text("raise SystemExit('a dependency is gone')", encoding="utf-8")
    api = serve({"one": entry})
    assert len(api.get("/tools").json()) == 1 and states(api.get("/servers")) == {"one": "idle"}
    for _ in range(8):  # its backoff is long by now
        (checked,) = api.post("/servers/check").json()
        assert checked["state"] == "failed" and "a dependency is gone" in checked["problem"]
    Path("modules/json.py").unlink()
    assert states(api.post("/servers/check")) == {"one": "ready"}


def test_a_check_keeps_a_working_session_and_notices_a_remote_one_s_end(serve):
    with RemoteLab("http") as remote:
        api = serve({"far": {"url": remote.url}, "near": raw("ping", starts="starts")})
        assert states(api.post("/servers/check")) == {"far": "ready", "near": "ready"}
    assert states(api.post("/servers/check")) == {"far": "failed", "near": "ready"}
    assert len(lines("starts")) == 1


@pytest.mark.parametrize("session", ["shared", "thread"])
def test_a_run_keeps_its_servers_through_a_check_and_a_reload(serve, session):
    def configure(colour, **others):
        changed = lab(env={"COLOUR": colour, "LAB_STARTS": str(Path(colour).absolute())}, session=session)
        return write_config(lab=changed, same=raw_entry, **others)

    raw_entry = raw("ping", starts="starts")
    api = serve(configure("red", gone=raw("wave")))
    task = script([call("interview")], [call("environment", name="COLOUR")], [call("wave")])
    with api.events("/chat/stream", message=task, questions=True) as events:
        question = next(event["question"] for event in events if event["type"] == "question")
        api.post("/servers/check")
        configure("blue")
        reload(api)
        assert list(states(api.get("/servers"))) == ["lab", "same"]
        assert use(api, "environment", name="COLOUR") == "blue"
        api.post(f"/questions/{question['id']}", json={"answer": {"name": "Ann"}})
        *_, last = events
    assert last["result"]["answer"].startswith('Ann, 30\nred\n{"name": "wave"')
    wait_until(lambda: not any(map(is_alive, lines("red"))))
    assert [is_alive(pid) for pid in lines("starts")] == [True]


def test_a_call_that_pauses_after_a_reload_is_not_approved_on_the_changed_server(serve):
    api = serve(write_config(lab=lab()))
    task = script([call("interview")], [call("erase", log=str(Path("log").absolute()))])
    with api.events("/chat/stream", message=task, thread_id="t", questions=True) as events:
        question = next(event["question"] for event in events if event["type"] == "question")
        write_config(lab=lab(env={"ACCOUNT": "another"}))
        reload(api)
        api.post(f"/questions/{question['id']}", json={"answer": None})
        assert list(events)[-1]["result"]["status"] == "paused"
    assert "not set up here as it was" in api.post("/resume", json={"thread_id": "t", "approve": True}).json()["error"]
    assert not lines("log")


def test_dotenv_is_read_again_and_a_broken_file_changes_nothing(model):
    secret, dotenv = "sk-live-0123456789abcdef", Path(".env")
    config = write_config(lab=lab(env={"SHADE": "${SHADE}", "SIZE": "${SIZE}"}))
    good = config.read_text(encoding="utf-8")
    with serve_command(environment={"SIZE": "from the shell"}) as api:
        assert states(api.get("/servers")) == {"lab": "skipped"}
        for colour in ("red", "blue"):
            dotenv.write_text(f"COLOUR={colour}\nSHADE=dark ${{COLOUR}}\nSIZE=small\n", encoding="utf-8")
            reload(api)
            assert use(api, "environment", name="SHADE") == f"dark {colour}"
        assert use(api, "environment", name="SIZE") == "from the shell"
        for settings, servers, named in [
            (f"SHADE=green\nmy key {secret}", good, ".env, line 2"),
            ("SHADE=green", f'{{"mcpServers": {{"lab": {{"env": {{"KEY": "{secret}" "', "servers_config.json"),
        ]:
            dotenv.write_text(settings, encoding="utf-8")
            config.write_text(servers, encoding="utf-8")
            refusal = api.post("/servers/reload")
            assert refusal.status_code == 400 and named in refusal.json()["error"]
            assert secret not in refusal.text + api.stderr()
            assert use(api, "environment", name="SHADE") == "dark blue"
        dotenv.unlink()
        config.write_text(good, encoding="utf-8")
        reload(api)
        assert "SHADE is not set" in json.dumps(api.get("/servers").json())


def test_the_bundled_servers_give_way_to_a_config_but_never_replace_one_that_has_gone(serve):
    api = serve(None)
    config = write_config(one=raw("ping"))
    reload(api)
    config.unlink()
    refusal = api.post("/servers/reload")
    assert refusal.status_code == 400 and "servers_config.json" in refusal.json()["error"]
    assert list(states(api.get("/servers"))) == ["one"]


def test_a_replaced_server_is_freed_and_a_view_from_before_cannot_start_it(serve):
    api = serve(write_config(one=raw("ping", starts="starts")))
    use(api, "ping")
    view = api.server.service.view()
    replaced = weakref.ref(api.server.service.agent.toolbox.fleet().server_for(view.entries["one"]))
    write_config(one=raw("pong"))
    reload(api)

    def is_freed():
        gc.collect()
        return replaced() is None

    wait_until(is_freed)
    loop.run(view.check())
    assert "reload" in loop.run(view.inventory()).unavailable["one"]
    assert len(lines("starts")) == 1


def test_a_restriction_that_is_reloaded_holds_for_a_call_that_was_waiting(serve):
    api = serve(write_config(lab=lab()))
    api.ok("/chat", message=script([call("erase", log=str(Path("log").absolute()))]), thread_id="t")
    write_config(lab=lab(excludeTools=["erase"]))
    reload(api)
    assert "no longer offers" in api.post("/resume", json={"thread_id": "t", "approve": True}).json()["error"]
    assert not lines("log")


def test_a_user_may_check_but_only_the_key_may_reload(serve, provider):
    api = serve({"one": raw("ping")}, api_key=API_KEY, issuer=access_for("127.0.0.1").issuer)
    with Client(api.url, provider.token("ann")) as ann:
        assert states(ann.post("/servers/check")) == {"one": "ready"}
        assert ann.post("/servers/reload").status_code == 403
    assert api.post("/servers/reload", headers={"Tooldeck-User": "ann"}).status_code == 403
    reload(api)
