import sqlite3
from contextlib import closing
from urllib.parse import quote

import pytest
from playwright.sync_api import expect
from support.model import call, script
from support.servers import lines, raw


def test_threads_are_listed_read_and_deleted(api):
    name, task = "团队/a b?#%", script([call("add", a=1, b=2)], "It is {results}")
    api.ok("/chat", message="Older", thread_id="old")
    api.ok("/chat", message=task, thread_id=name)
    assert [(it["id"], it["status"]) for it in api.get("/threads").json()] == [(name, "ok"), ("old", "ok")]
    assert len(api.get("/threads?limit=1").json()) == 1
    path = f"/threads/{quote(name, safe='')}"
    user, tool, assistant = api.get(path).json()["messages"]
    assert (user, assistant) == ({"role": "user", "content": task}, {"role": "assistant", "content": "It is 3"})
    assert (tool["call"]["server"], tool["call"]["result"], tool["finished"]) == ("lab", "3", True)
    assert [api.delete(path).status_code, api.delete(path).status_code, api.get(path).status_code] == [204, 404, 404]


def test_a_broken_store_is_the_servers_fault(api, tmp_path):
    api.ok("/chat", message="Hello")
    with closing(sqlite3.connect(tmp_path / "home/threads.sqlite")) as database:
        database.execute("DROP TABLE tooldeck_threads")
    for response in (api.get("/threads"), api.post("/chat", json={"message": "Hello"})):
        assert response.status_code == 503 and "cannot be used" in response.json()["error"]


def test_tools_and_servers_are_listed_with_what_is_wrong(serve):
    api = serve({"good": raw("ping"), "bad": {"command": "no-such-program"}})
    assert [(it["server"], it["tool"]) for it in api.get("/tools").json()] == [("good", "ping")]
    good, bad = api.get("/servers").json()
    assert (good["state"], good["tools"]) == ("ready", 1) and "no-such-program" in bad["problem"]


def test_each_word_of_a_search_must_match_in_any_order(api):
    for name, message in {"a": "北京今天的天气", "b": "上海的天气", "c": "Weather in Oslo"}.items():
        api.ok("/chat", message=message, thread_id=name)
    for words, found in {
        "天气 北京": ["a"],
        "北京\u3000天气": ["a"],
        "天气": ["b", "a"],
        "oslo WEATHER": ["c"],
    }.items():
        assert [it["id"] for it in api.get("/threads", params={"q": words}).json()] == found
    assert api.get("/threads", params={"q": "天气 Oslo"}).json() == []


def test_the_example_for_resume_approves_a_paused_thread(api, tmp_path):
    log = str(tmp_path / "log")
    (example,) = api.get("/openapi.json").json()["components"]["schemas"]["ResumeBody"]["examples"]
    api.ok("/chat", message=script([call("erase", log=log, text="a")]), thread_id=example["thread_id"])
    assert (api.ok("/resume", **example)["status"], lines(log)) == ("ok", ["a"])


@pytest.mark.parametrize("name", [".", ".."])
def test_the_page_opens_a_thread_whose_id_is_no_path(visit, api, name):
    api.ok("/chat", message=script("Found it."), thread_id=name)
    expect(visit(api, f"/#{name}").locator(".turn .prose").last).to_have_text("Found it.")
    assert api.patch("/threads/", params={"id": name}, json={"title": "Dots"}).status_code == 204
    assert [api.delete("/threads/", params={"id": name}).status_code for _ in range(2)] == [204, 404]
