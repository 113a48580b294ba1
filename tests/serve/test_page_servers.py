"""The servers' dialog and their questions, in a browser."""

import json
from pathlib import Path

import pytest
from mcp.server.fastmcp import Context, FastMCP
from playwright.sync_api import expect
from support.model import call, script
from support.servers import lab, lines, raw, wait_until, write_config
from support.web_browser import button, send, timers_held

from tooldeck import Toolbox


def test_check_and_reload_update_the_dialog_and_the_suggestions(visit, serve):
    entry = raw("ping", entry={"env": {"PYTHONPATH": str(Path("modules").absolute())}})
    config = write_config(calculator=entry)
    with Toolbox(config) as box:
        box.tools()
    Path("modules").mkdir()
    Path("modules/json.py").write_text("raise SystemExit('a dependency is gone')", encoding="utf-8")
    page = visit(serve(config))
    suggested, dialog = page.locator("#suggestions .template > b"), page.get_by_role("dialog")
    expect(suggested).to_have_text(["Calculate"])
    button(page, "Servers 1/1").click()
    button(dialog, "Check").click()
    expect(dialog.locator(".servers pre")).to_contain_text("a dependency is gone")
    expect(page.locator("#health")).to_have_text("Servers 0/1")
    expect(suggested).to_have_count(0)

    config.write_text("{", encoding="utf-8")
    button(dialog, "Reload").click()
    expect(dialog.get_by_role("status")).to_contain_text("Nothing was reloaded")
    expect(dialog.get_by_role("status")).to_contain_text("servers_config.json")
    write_config(weather=raw("forecast"))
    button(dialog, "Reload").click()
    expect(dialog.locator("summary")).to_have_text(["weatherstdioTools: 1Ready"])
    expect(dialog.locator("dt")).to_have_text("forecast")
    expect(suggested).to_have_text(["Weather data"])


def test_a_running_server_whose_code_was_mended_is_restarted(visit, serve):
    entries = {name: raw("old", starts=str(Path(name).absolute())) for name in ("mended", "other")}
    api = serve(write_config(**entries))
    page = visit(api)
    button(page, "Servers 2/2").click()
    row = page.locator(".servers details", has_text="mended")
    expect(row.locator("dt")).to_have_text("old")
    Path(entries["mended"]["args"][-1]).write_text(Path(raw("new")["args"][-1]).read_text("utf-8"), encoding="utf-8")
    row.locator("summary").click()
    button(row, "Restart").click()
    expect(row.locator("dt")).to_have_text("new")
    assert len(lines("other")) == 1
    assert 'Did you mean "mended"' in api.post("/servers/reload?restart=mendd").json()["error"]


def test_a_hanging_server_delays_nothing_and_is_not_asked_after_again_and_again(visit, serve):
    api = serve({"stuck": raw(hang=True, entry={"startupTimeout": 600}), "calculator": raw("ping")})
    page = visit(api)
    expect(page.locator("#suggestions")).to_contain_text("Calculate")
    page.locator("#health").click()
    expect(page.locator("dialog summary")).to_contain_text(["Starting", "Ready"])
    expect(page.locator("dialog dt")).to_have_text("ping")
    with timers_held(page):
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.evaluate("async () => { for (let n = 0; n < 20; n++) await fetch('health'); }")  # time for 20 answers
    assert len([url for url in asked if not url.endswith("/health")]) <= 10, asked


PROPERTIES = {
    "note": {"type": "string", "default": "urgent"},
    "tags": {"type": "array", "items": {"type": "string"}, "default": ["a", "b"]},
    "copies": {"type": "integer", "default": 2},
    "order": {"type": "integer", "default": 2**60 + 1},
    "size": {"type": "string", "enum": ["S", "M"], "default": "M"},
    "start": {"type": "string", "format": "date-time", "default": "2030-01-02T03:04:05Z"},
    "end": {"type": "string", "format": "date-time", "default": "2030-01-02T09:00:00-05:00"},
    "name": {"type": "string"},
    "remark": {"type": "string"},
}


@pytest.fixture
def desk():
    server = FastMCP("desk")

    @server.tool()
    async def book(ctx: Context) -> str:
        schema = {"type": "object", "properties": PROPERTIES, "required": ["name"]}
        return json.dumps((await ctx.session.elicit("Details?", schema)).content)

    return server


def test_what_a_form_shows_is_what_is_sent(visit, serve, desk, model):
    page = visit(serve(desk), timezone_id="Asia/Shanghai")
    send(page, script([call("book")], "Booked"))
    form = page.locator(".question")
    expect(form.locator(".required")).to_have_text(["copies", "order", "size", "start", "end", "name"])
    expect(form.get_by_label("start")).to_have_value("2030-01-02T11:04:05")
    for label, value in {"note": "", "tags": "", "copies": "", "name": " ", "end": "2030-01-03T08:00"}.items():
        form.get_by_label(label).fill(value)
    button(form, "Answer").click()
    expect(form.locator("input:invalid")).to_have_count(2)
    form.get_by_label("copies").fill("3")
    form.get_by_label("name").fill("Ann")
    button(form, "Answer").dblclick()
    expect(page.locator(".reply")).to_have_text("Booked")
    expect(form).to_contain_text("Answered.")
    assert json.loads(model.requests[-1]["messages"][-1]["content"]) == {
        "note": "",
        "tags": [],
        "copies": 3,
        "order": 2**60 + 1,
        "size": "M",
        "start": "2030-01-02T03:04:05Z",
        "end": "2030-01-03T00:00:00.000Z",
        "name": "Ann",
    }


def test_a_question_that_another_run_kept_back_is_explained_and_has_no_tick(visit, serve):
    api, log = serve({"lab": lab()}), str(Path("log").absolute())
    api.start(chat={"message": script([call("sleep", seconds=600, log=log)])})
    wait_until(lambda: lines(log))
    page = visit(api, locale="zh-CN")
    send(page, script([call("interview", insist=True)], "Done"))
    for _ in range(2):
        expect(page.locator(".reply")).to_have_text("Done")
        expect(page.locator(".question")).to_contain_text("另一个任务正在使用此服务器")
        expect(page.locator(".call summary")).to_contain_text("提问被拒绝")
        expect(page.locator(".call summary svg.check")).to_have_count(0)
        page.reload()
