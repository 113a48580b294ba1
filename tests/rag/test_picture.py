import contextlib

import pytest
from playwright.sync_api import expect
from support.rag_projects import Heard, write_project
from support.web_browser import PHONE, button, chromium

from tooldeck.rag.index.extraction import extract
from tooldeck.rag.knowledge import KnowledgeBase
from tooldeck.rag.search.picture import draw

VISIT = "天亮后，刘姥姥带着哥哥上门，到荣国府向贾母道谢。"


@pytest.fixture
def picture(root):
    """Opens the picture on a Chinese phone. The browser starts late, since indexing cannot run inside its loop."""
    faults = []
    with contextlib.ExitStack() as stack:

        def open_picture():
            html = draw(KnowledgeBase(root).snapshot(Heard()))
            page = stack.enter_context(chromium()).new_page(locale="zh-CN", **PHONE)
            page.on("pageerror", faults.append)
            page.set_content(html)
            return page

        yield open_picture
    assert faults == []


def centre_of(locator):
    box = locator.bounding_box()
    return {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}


def test_fingers_and_buttons_move_it_on_a_phone(indexed, picture):
    page = picture()
    screen, dot = page.context.new_cdp_session(page), page.locator("circle").first
    start, width = centre_of(dot), dot.bounding_box()["width"]

    def gesture(*moments):
        for number, offsets in enumerate(moments):
            fingers = [{"id": finger, "x": start["x"], "y": start["y"] + down} for finger, down in enumerate(offsets)]
            kind = "touchMove" if number else "touchStart"
            screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
        screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    gesture((-20, 20), (-40, 40), (-60, 60))
    assert dot.bounding_box()["width"] == pytest.approx(3 * width, rel=0.05)
    assert centre_of(dot) == pytest.approx(start, abs=2)
    gesture((0,), (25,), (50,))
    assert centre_of(dot)["y"] == pytest.approx(start["y"] + 50, abs=2)
    expect(page.get_by_role("heading")).to_have_count(0)

    for name, scale in [("显示全部", 1), ("放大", 1.5), ("缩小", 1)]:
        button(page, name).click()
        assert dot.bounding_box()["width"] == pytest.approx(scale * width, rel=0.05)
    page.touchscreen.tap(start["x"] + width / 2 + 3, start["y"])
    expect(page.get_by_role("heading")).to_have_text(dot.text_content())
    expect(page.locator("small")).to_contain_text("人物 · ")
    button(page, "English").click()
    expect(page.locator("small")).to_contain_text("person · ")
    expect(button(page, "Zoom in")).to_be_visible()


def test_the_local_method_claims_no_type(root, index, picture):
    assert set(extract([VISIT], [""]).kinds) == {"NAME"}
    index(write_project(root, {"进府.txt": VISIT}))
    assert KnowledgeBase(root).entity("天亮", Heard()).startswith("天亮: ")
    page = picture()
    page.get_by_placeholder("查找实体").fill("天亮")
    expect(page.locator("aside")).to_contain_text("找到 1 个。")
    button(page, "天亮").click()
    expect(page.locator("small")).to_have_text("进府.txt")


def test_any_entity_can_be_found_and_the_chosen_one_is_marked_and_named(indexed, picture, monkeypatch):
    monkeypatch.setattr("tooldeck.rag.search.picture.MOST_DRAWN", 3)
    names = list(KnowledgeBase(indexed).snapshot(Heard()).index.tables["entities"]["title"])
    page = picture()
    assert page.locator("circle").count() == 3 < len(names)
    for name in names:
        page.get_by_placeholder("查找实体").fill(name.lower())
        expect(page.locator("#chosen circle")).to_have_count(0)
        page.locator("li button").first.click()
        expect(page.get_by_role("heading")).to_have_text(name)
        expect(page.locator("#chosen text")).to_have_text(name)
        expect(page.locator("#chosen text")).to_be_in_viewport()
