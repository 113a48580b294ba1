import base64
import threading
from pathlib import Path

from playwright.sync_api import expect
from support.loopback import LoopbackServer, Reply
from support.model import call, delta, error, event_stream, gated, script
from support.node import everything
from support.servers import lines, raw, wait_until, write_config
from support.web import API_KEY
from support.web_browser import button, copied_by, send, wait_for_the_end

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


def test_an_answer_streams_in_as_markdown(page, model):
    finish = threading.Event()
    rest = "\n\n| a | b |\n|---|--:|\n| 1 | 2 |\n\n```python\nimport os\n```\n\n**注意：**见 report.md"

    def pieces():
        yield from event_stream(delta(content="# First")).body
        finish.wait(60)
        yield from event_stream(delta("stop", content=rest), "[DONE]").body

    model.replies.append(Reply(pieces(), headers={"content-type": "text/event-stream"}))
    send(page, "Write")
    expect(page.locator(".prose h1")).to_have_text("First")
    finish.set()
    expect(page.locator(".prose strong")).to_have_text("注意：")
    expect(page.locator(".prose td").last).to_have_css("text-align", "right")
    expect(page.locator(".code .hljs-keyword")).to_have_text("import")
    expect(page.locator(".prose a")).to_have_count(0)
    assert copied_by(button(page.locator(".code"), "Copy")) == "import os\n"


def test_a_card_opens_to_its_arguments_result_and_time_also_after_a_reload(page):
    send(page, script([call("add", a=2**60 + 1, b=2), call("fail")], "Done"))
    for _ in range(2):
        expect(page.locator(".reply")).to_have_text("Done")
        wait_for_the_end(page)
        card = page.locator(".call[data-state=done]")
        expect(card.locator("dl")).to_be_hidden()
        card.locator("summary").click()
        expect(card.locator("dd")).to_have_text([str(2**60 + 1), "2"])
        expect(card.get_by_text(str(2**60 + 3))).to_be_visible()
        assert card.locator(".status").inner_text().endswith("s")
        expect(page.locator(".call[data-state=failed]")).to_contain_text("it broke")
        page.reload()


def test_text_stays_text_and_only_attached_images_load(visit, serve):
    class Elsewhere(LoopbackServer):
        def handle(self, request):
            fetched.append(request.path)
            return Reply("")

    fetched = []
    with Elsewhere() as other:
        text = f"<b>bold</b> <img src='{other.origin}/a'> ![chart]({other.origin}/b) [link](javascript:void(0))"
        content = [{"type": "text", "text": text}, {"type": "image", "mimeType": "image/png", "data": PIXEL}]
        content.append({"type": "resource", "resource": {"uri": "a:b", "mimeType": "font/ttf", "blob": "aGk="}})
        page = visit(serve({"one": raw("look", results={"look": {"content": content}})}))
        send(page, text + script([call("look", note=text)]))
        expect(page.locator(".reply")).to_contain_text("<b>bold</b>")
        expect(page.locator("#threads a")).to_contain_text("<b>bold</b>")
        expect(page.locator("#stage b, #stage a[href^=javascript]")).to_have_count(0)
        expect(page.locator("#stage img")).to_have_attribute("src", f"data:image/png;base64,{PIXEL}")
        expect(page.locator("#stage img")).to_have_js_property("naturalWidth", 1)
        with page.expect_download() as download:
            page.get_by_text("Download the attachment").click()
        assert Path(download.value.path()).read_bytes() == base64.b64decode("aGk=")
    assert fetched == []


def test_approve_and_deny_across_a_reload(page, tmp_path):
    log = str(tmp_path / "log")
    send(page, script([call("erase", log=log, text=text) for text in "abcd"]))
    waiting = page.locator(".call[data-state=waiting]")
    expect(waiting).to_have_count(4)
    button(waiting.first, "Approve").click()
    expect(page.locator(".call[data-state=done]")).to_have_count(1)
    expect(button(waiting.first, "Deny")).to_be_enabled()
    page.reload()
    waiting.first.get_by_role("textbox").fill("Not b")
    button(waiting.first, "Deny").click()
    button(page, "Approve all 2").click()
    expect(page.locator(".reply")).to_contain_text("Their reason: Not b")
    assert [it.get_attribute("data-state") for it in page.locator(".call").all()] == ["done", "denied", "done", "done"]
    assert sorted(lines(log)) == ["a", "c", "d"]


def test_a_call_decided_elsewhere_is_shown_as_it_ended(visit, api, tmp_path):
    api.ok("/chat", message=script([call("erase", log=str(tmp_path / "log"))]), thread_id="t")
    page = visit(api, "/#t")
    button(page, "Approve").wait_for()
    page.route("**/threads?*", lambda route: route.abort())  # so that it cannot catch up by itself
    api.ok("/resume", thread_id="t", approve=False)
    button(page, "Approve").click()
    expect(page.locator(".call")).to_have_attribute("data-state", "denied")
    assert not lines(tmp_path / "log")


def test_a_run_goes_on_in_another_thread_until_it_is_stopped(page, tmp_path):
    log = str(tmp_path / "log")
    send(page, "Slow " + script([call("sleep", seconds=600, log=log)]))
    wait_until(lambda: lines(log))
    expect(page.locator(".call")).to_have_attribute("data-state", "running")
    page.get_by_role("link", name="New chat").click()
    send(page, "Quick")
    expect(page.locator(".reply")).to_have_text("Quick")
    page.locator("#threads a:has(.running)", has_text="Slow").click()
    expect(page.locator(".call")).to_have_attribute("data-state", "running")
    button(page, "Stop").click()
    expect(page.locator(".call")).to_contain_text("Not finished")
    wait_until(lambda: lines(log) == ["started", "cancelled"])
    send(page, "Again")
    expect(page.locator(".reply")).to_have_text("Again")


def test_threads_are_opened_and_deleted(visit, api):
    api.ok("/chat", message="From the API", thread_id="团队/a+b &%")
    page = visit(api)
    page.get_by_role("link", name="From the API").click()
    expect(page.locator(".reply")).to_have_text("From the API")
    button(page, "Delete").click()
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page.locator("#welcome")).to_be_visible()
    assert api.get("/threads").json() == []


def test_enter_sends_but_not_while_composing(page):
    box, browser = page.locator("#message"), page.context.new_cdp_session(page)
    expect(box).to_be_focused()
    box.press_sequentially("a")
    box.press("Shift+Enter")
    browser.send("Input.imeSetComposition", {"text": "nihao", "selectionStart": 5, "selectionEnd": 5})
    browser.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 13})
    browser.send("Input.insertText", {"text": "你好"})
    browser.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 229})
    expect(box).to_have_value("a\n你好")
    box.press("Enter")
    expect(page.locator(".said")).to_have_text("a\n你好")


def test_failures_are_shown_and_a_refused_message_is_kept(visit, serve, model):
    api = serve(max_runs=1)
    page = visit(api)
    with api.events("/run/stream", task=script([call("sleep", seconds=600)])):
        send(page, "Keep me")
        expect(page.get_by_role("alert")).to_contain_text("limit of 1 runs")
        expect(page.locator("#message")).to_have_value("Keep me")
    wait_until(lambda: not api.server.service.runs)
    model.replies.append(error(400, "No such model"))
    button(page, "Send").click()
    expect(page.get_by_role("alert")).to_contain_text("No such model")


def test_text_that_is_taken_back_leaves_the_page(page, model):
    gate = threading.Event()
    model.replies.append(gated("Half an", gate, delta("error")))
    send(page, "Whole")
    expect(page.locator(".prose")).to_have_text("Half an")
    gate.set()
    expect(page.locator(".prose")).to_have_text(["Whole"])


def test_logs_and_questions(page):
    send(page, script([call("report")], [call("interview")], [call("interview")]))
    page.locator(".question").get_by_label("Name").fill("小明")
    expect(page.get_by_label("Age", exact=True)).to_have_value("30")
    button(page, "Answer").click()
    expect(page.locator(".question")).to_have_count(2)
    button(page, "Decline").click()
    expect(page.locator(".reply")).to_have_text("reported\n小明, 30\ndecline")
    expect(page.locator(".log pre").first).to_have_text("info: working")


def test_progress_and_every_kind_of_field_from_the_reference_server(visit, serve):
    with everything("stdio") as entry:
        page = visit(serve({"everything": entry}))
        send(page, script([call("trigger-long-running-operation", duration=60, steps=600)]))
        page.locator("progress:not([hidden])").wait_for()
        assert 0 < page.locator("progress").evaluate("it => it.value") < 1
        button(page, "Stop").click()
        send(page, script([call("trigger-elicitation-request")]))
        form = page.locator(".question")
        form.locator("input[required]").first.fill("Ada")
        form.locator("input[type=date]").fill("2000-01-02")
        form.locator("select").first.select_option("Joey")
        form.get_by_label("Drums").check()
        button(form, "Answer").click()
        for answer in ('"Ada"', '"2000-01-02"', '"Joey"', '"Drums"', '"integer": 42'):
            expect(page.locator(".call").last.locator("pre").last).to_contain_text(answer)


def test_templates_and_server_health(visit, serve):
    Path("prompts").mkdir()
    Path("prompts/greet.md").write_text("---\nvariables: {who: , how: Hello}\n---\n{how}, {who}", encoding="utf-8")
    page = visit(serve(write_config(good=raw("ping"), bad={"command": "no-such-program"})))
    button(page, "Templates").click()
    page.get_by_role("dialog").get_by_role("searchbox").fill("gree")
    expect(page.locator("dialog .template")).to_have_count(1)
    page.locator("dialog .template").click()
    page.get_by_label("who").fill("小红")
    button(page, "Run").click()
    expect(page.locator(".said, .reply")).to_have_text(["Hello, 小红"] * 2)
    expect(page.locator(".warning")).to_contain_text('"bad" is unavailable')
    button(page, "Servers 1/2").click()
    expect(page.locator("dialog pre")).to_contain_text("no-such-program")
    expect(page.locator("dialog dt")).to_have_text("ping")


def test_it_asks_for_the_key_once(visit, serve):
    page = visit(serve(api_key=API_KEY))
    key = page.locator("input[type=password]")
    key.fill("wrong")
    key.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That key or token is wrong, or has expired.")
    key.fill(API_KEY)
    key.press("Enter")
    expect(key).to_have_count(0)
    page.reload()
    send(page, "Hello")
    expect(page.locator(".reply")).to_have_text("Hello")


def test_a_dark_chinese_phone(visit, api):
    phone = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}
    page = visit(api, locale="zh-CN", color_scheme="dark", **phone)
    expect(page.locator("body")).to_have_css("background-color", "rgb(24, 26, 27)")
    send(page, script([call("echo", text="x" * 300)], "```\n{results}\n```\n{results}"))
    expect(page.locator(".turn > footer .icon")).to_be_visible()
    assert page.locator("#scroller").evaluate("it => [it.scrollWidth, it.clientWidth]") == [360, 360]
    expect(page.locator("#sidebar")).to_be_hidden()
    button(page, "对话列表").tap()
    button(page, "English").tap()
    button(page, "Light or dark").tap()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    expect(page.get_by_placeholder("Message")).to_be_visible()


def test_the_api_reference_needs_no_cdn(visit, api):
    expect(visit(api, "/docs").locator('[data-path="/chat/stream"]')).to_be_visible()
