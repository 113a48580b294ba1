"""Picking a template and filling it in, in a browser."""

from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.model import error
from support.programs import ledger, write_program
from support.servers import lab, raw, write_config
from support.web_browser import PHONE, attach, button

NOTE = """---
title: Note
variables: {who: , how: Hello, extra: ""}
labels: {who: Name}
---
{extra}{how}, {who}
"""


@pytest.fixture
def api(serve):
    Path("prompts").mkdir()
    Path("prompts/note.md").write_text(NOTE, encoding="utf-8")
    Path("prompts/broken.md").write_text("---\nvariabels: [a]\n---\nx", encoding="utf-8")
    quick = raw("ping")
    return serve(write_config(**{"weather": quick, "write": quick, "amap-maps": quick}))


def pick(page, title):
    page.locator("#pick").click()
    page.locator("dialog .template", has_text=title).click()
    return page.locator("dialog form")


def test_chinese_from_the_search_to_the_task(visit, api, model):
    page = visit(api)
    expect(page.locator("#suggestions")).to_contain_text("Plan a trip")
    page.locator("#language").click()
    expect(page.locator("#suggestions")).to_contain_text("规划行程")
    page.locator("#pick").click()
    expect(page.locator("dialog .template", has_text="精确计算")).to_contain_text("配置中没有启用这个服务器")
    page.get_by_role("dialog").get_by_role("searchbox").fill("周末去杭州怎么走")
    expect(page.locator("dialog .template", has_text="精确计算")).to_have_count(0)
    page.locator("dialog .template").first.click()
    expect(page.locator("dialog label > span")).to_have_text(["出发地", "目的地", "天数", "出行方式"])
    expect(page.get_by_label("出行方式")).to_have_value("自驾")
    expect(page.get_by_label("出发地")).to_have_js_property("validationMessage", "请填写此项。")
    page.get_by_label("出发地").fill("上海")
    page.get_by_label("目的地").fill("杭州")
    button(page, "运行").click()
    expect(page.locator(".said")).to_contain_text("请规划一次从上海到杭州的旅行，共 3 天，出行方式是自驾。")
    expect(page.locator(".reply")).to_be_visible()
    assert model.requests[0]["messages"][0]["content"].startswith("你是")


def test_those_that_cannot_run_say_why_and_are_not_suggested(page):
    expect(page.locator("#suggestions .template > b")).to_have_text(
        ["Plan a trip", "Weather data", "Weather report", "Note"]
    )
    page.locator("#pick").click()
    unusable = page.locator("dialog .template:disabled")
    expect(unusable).to_contain_text(['"graphrag"', '"calculator"', 'Did you mean "variables"'])


def test_blanks_are_refused_and_values_outlast_a_failed_run(page, model):
    form = pick(page, "Note")
    expect(form.locator(".required")).to_have_text(["Name", "how"])
    for name, how in [(" \n", "Hi"), ("Ann", "")]:
        form.get_by_label("Name").fill(name)
        form.get_by_label("how").fill(how)
        button(form, "Run").click()
        expect(form.locator("textarea:invalid")).to_have_count(1)
    form.get_by_label("how").fill("Hi")
    model.replies.append(error(400, "No such model"))
    button(form, "Run").click()
    expect(page.locator("#stage")).to_contain_text("No such model")
    assert [body["messages"][-1]["content"] for body in model.requests] == ["Hi, Ann"]
    expect(pick(page, "Note").get_by_label("Name")).to_have_value("Ann")
    expect(form.get_by_label("how")).to_have_value("Hi")


def test_a_path_has_a_field_and_a_half_filled_form_outlasts_a_reload(page):
    Path("prompts/track.md").write_text("Track {order.id}.", encoding="utf-8")
    pick(page, "track").get_by_label("order.id").fill("A1")
    page.reload()
    expect(pick(page, "track").get_by_label("order.id")).to_have_value("A1")
    button(page, "Run").click()
    expect(page.locator(".reply")).to_have_text("Track A1.")
    assert page.evaluate("localStorage.length") == 0


def test_a_template_that_had_files_is_tried_again_by_the_model_and_not_its_program(page, model):
    write_program('"From the program"', text="Sum it up.")
    model.replies += [error(400, f"Fault {number}") for number in range(3)]
    attach(page, ("notes.txt", "text/plain", b"the notes"))
    expect(page.locator("#files .file")).to_have_count(1)
    button(pick(page, "job"), "Run").click()
    for count in (2, 3):
        button(page, "Retry").click()
        expect(page.locator(".failure")).to_have_count(count)
    button(page, "Edit").click()
    button(page, "Run").click()
    expect(page.locator(".reply")).to_have_text("Sum it up.")
    assert len(model.requests) == 4 and "the notes" in str(model.requests[-1])


@pytest.mark.parametrize(("effect", "made"), [("write", 1), ("read", 3)])
def test_retry_runs_a_program_again_only_if_it_has_written_nothing(visit, serve, model, effect, made):
    write_program('await record(log=LEDGER, text="paid")\nawait fail()', text="Pay.")
    model.replies += [error(400, "Fault"), error(400, "Fault")]
    page = visit(serve({"lab": lab(effects={"record": effect})}))
    button(pick(page, "job"), "Run").click()
    for count in (1, 2):
        expect(page.locator(".failure")).to_have_count(count)
        button(page, "Retry").click()
    page.locator(".reply").wait_for()
    assert ledger() == ["paid"] * made and "paid" in str(model.requests[-1]["messages"])


def test_a_double_click_leaves_the_form_open(page, model):
    page.locator("#suggestions .template", has_text="Note").dblclick(position={"x": 280, "y": 20})
    expect(page.locator("dialog h2")).to_have_text("Note")
    page.keyboard.press("Escape")
    page.locator("#pick").click()
    page.locator("dialog .template", has_text="Note").dblclick()
    expect(page.locator("dialog h2")).to_have_text(["Note"])  # as a list, which waits for the picker to be gone
    page.get_by_role("dialog").get_by_label("Name").fill("Ann")
    button(page, "Run").dblclick()
    expect(page.locator(".reply")).to_have_text(["Hello, Ann"])
    assert len(model.requests) == 1


def test_editing_opens_the_very_template_whose_file_has_an_at_sign(page, model):
    for version in ("v1", "v2"):
        Path(f"prompts/mail@{version}.md").write_text(f"{version} to {{who}}", encoding="utf-8")
    pick(page, "mail@v2").get_by_label("who").fill("Ann")
    model.replies.append(error(400, "No such model"))
    button(page, "Run").click()
    button(page, "Edit").click()
    expect(page.locator("dialog h2")).to_have_text("mail@v2")
    expect(page.get_by_role("dialog").get_by_label("who")).to_have_value("Ann")
    page.keyboard.press("Escape")
    expect(pick(page, "mail@v1").get_by_label("who")).to_have_value("")


def test_a_long_name_stays_inside_its_card(visit, api):
    Path("prompts/note.md").rename(f"prompts/{'a_long_name_' * 8}.md").write_text("Hello", encoding="utf-8")
    card = visit(api, **PHONE).locator("#suggestions .template", has_text="a_long_name")
    assert card.evaluate("card => card.scrollWidth <= card.clientWidth && card.offsetWidth <= 390")
