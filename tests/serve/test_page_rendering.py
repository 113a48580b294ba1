import re
import unicodedata
from collections import Counter
from html import unescape
from urllib.parse import unquote

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect
from support.markdown_cases import (
    AS_WRITTEN,
    FORMULAS,
    MARKED,
    NUMBERED,
    OVERFULL_TABLE,
    TABLE_WITH_BREAKS,
    TEXTS,
    WIDE_TABLE,
)
from support.media import camera, image
from support.model import call, script
from support.web_browser import PHONE, button, copied_by, send, wait_for_the_end

# Draws each text, a piece at a time, and describes what is then on the page.
DRAW = """async (texts) => {
  const { renderMarkdown } = await import("/static/markdown.js");
  return texts.map((pieces) => {
    const prose = document.createElement("div");
    let text = "";
    for (const piece of pieces) renderMarkdown(prose, (text += piece));
    const html = prose.innerHTML;
    const formulas = [...prose.querySelectorAll(".math:has(math) .source")].map((source) => source.textContent);
    const items = [...prose.querySelectorAll("ol li")];
    const numbers = items.map((item, place) => item.value || item.parentNode.start + place);
    prose.querySelectorAll(".math .source").forEach((source) => source.remove());
    const letters = prose.textContent;
    for (const [tag, name] of [["b", "strong"], ["i", "em"], ["s", "s"]]) {
      for (const marked of prose.querySelectorAll(name)) marked.replaceWith(`<${tag}>${marked.textContent}</${tag}>`);
    }
    return { html, formulas, numbers, letters, marked: prose.textContent.trim() };
  });
}"""


def drawn(page, texts, aspect):
    return {
        text: found[aspect] for text, found in zip(texts, page.evaluate(DRAW, [[text] for text in texts]), strict=True)
    }


def test_text_is_shown_as_meant(visit, api):
    page = visit(api)
    meant = {text: text for text in AS_WRITTEN} | dict(MARKED)
    assert drawn(page, meant, "marked") == meant
    formulas = {written: typeset for written, typeset, _ in FORMULAS}
    assert drawn(page, formulas, "formulas") == formulas
    assert drawn(page, dict(NUMBERED), "numbers") == dict(NUMBERED)
    assert "a|b|c" in drawn(page, [OVERFULL_TABLE], "marked")[OVERFULL_TABLE]
    html = drawn(page, [TABLE_WITH_BREAKS], "html")[TABLE_WITH_BREAKS]
    assert (html.count("<br>"), html.count("&lt;br&gt;")) == (2, 2)


def test_a_short_text_makes_no_huge_layout(visit, api):
    table = "|h" * 200 + "|\n" + "|-" * 200 + "|\n" + "|x\n" * 200
    matrix = r"$$\begin{matrix}" + "&" * 200 + r"\\a" * 200 + r"\end{matrix}$$"
    page = visit(api)
    for text, html in drawn(page, [table, matrix], "html").items():
        assert html.count("<") < 2 * len(text)
    columns = [rf"$$\begin{{{name}}}{{900000}}a\end{{{name}}}$$" for name in ("alignat", "aligned at")]
    assert not any(drawn(page, columns, "formulas").values())


def test_no_letter_or_digit_is_lost_and_streaming_changes_nothing(visit, api):
    page = visit(api)

    def letters(text):
        return Counter(filter(str.isalnum, unicodedata.normalize("NFKD", text)))

    @settings(max_examples=300, suppress_health_check=[HealthCheck.too_slow])
    @given(st.lists(TEXTS, min_size=1, max_size=4).map("\n".join).filter(str.strip))
    def check(text):
        whole, streamed = page.evaluate(DRAW, [[text], list(text)])
        assert not letters(text) - letters(whole["letters"])
        assert streamed["html"] == whole["html"]

    check()


def test_a_growing_answer_is_not_parsed_again_from_its_start(visit, api):
    parsed = visit(api).evaluate(
        """async () => {
          const { default: markdownIt } = await import("/static/vendor/markdown-it-15.0.3.min.js");
          const { renderMarkdown } = await import("/static/markdown.js");
          const shared = Object.getPrototypeOf(markdownIt());
          const [parse, prose] = [shared.parse, document.createElement("div")];
          let characters = 0;
          shared.parse = function (text, env) {
            characters += text.length;
            return parse.call(this, text, env);
          };
          for (let count = 1; count <= 500; count++) renderMarkdown(prose, "Ten long\\n\\n".repeat(count));
          return characters;
        }"""
    )
    assert 5000 <= parsed < 4 * 5000


def test_mathematics_is_typeset_and_copied_as_it_was_written(visit, api, model):
    answer = r"So \(\frac{a}{b}\) is 3*4=12, and $$\begin{aligned}x&=\boxed{1}\\y&=\cancel{2}\end{aligned}$$"
    page = visit(api, permissions=["clipboard-read", "clipboard-write"])
    model.steps = [answer]
    send(page, "Divide")
    expect(page.locator(".prose mfrac")).to_be_visible()
    expect(page.locator(".prose mtable")).to_be_visible()
    assert copied_by(button(page.locator("#stage"), "Copy").last) == answer
    page.locator(".prose p").select_text()
    page.keyboard.press("ControlOrMeta+C")
    assert page.evaluate("navigator.clipboard.readText()").split() == answer.split()


def test_a_wide_table_or_formula_scrolls_sideways_on_a_phone(visit, api, model):
    page = visit(api, **PHONE)
    model.steps = [f"{WIDE_TABLE}\n$${' + '.join('abcdefghijklmnopqrstuvwxyz')}$$\n\n84219.\n\nEnd"]
    send(page, "天气")
    expect(page.locator(".prose p").last).to_have_text("End")
    wait_for_the_end(page)
    expect(page.locator(".prose ol")).to_have_css("list-style-position", "inside")
    table = page.locator(".prose table")
    assert table.locator("th").first.bounding_box()["height"] < 45
    assert table.locator("td").last.bounding_box()["width"] > 120
    for wide in (table, page.locator(".math")):
        assert wide.bounding_box()["width"] < 390
        assert wide.evaluate("wide => { wide.scrollLeft = 100; return wide.scrollLeft }") == 100


def test_a_formula_in_a_line_keeps_to_its_place(visit, api, model):
    page = visit(api, **PHONE)
    long_sum, long_words = " + ".join("abcdefghijklmnopqrstuvwxyz"), "many words " * 9
    model.steps = [rf"So \({long_sum}\), \(\text{{{long_words}}}\) and \(\smash{{\rule{{9em}}{{20em}}}}\)" "\n\nEnd"]
    send(page, "Add")
    expect(page.locator(".prose p").last).to_have_text("End")
    wait_for_the_end(page)
    assert page.locator(".prose").evaluate("prose => prose.scrollWidth - prose.clientWidth") < 5
    wrapped, scrolled, tall = page.locator(".math").all()
    assert wrapped.bounding_box()["height"] > 1.5 * scrolled.bounding_box()["height"]
    assert scrolled.evaluate("wide => { wide.scrollLeft = 100; return wide.scrollLeft }") == 100
    expect(tall).to_have_css("overflow-y", "hidden")


@pytest.mark.parametrize("way", ["mouse", "keyboard", "touch"])
def test_a_tools_image_enlarges(visit, serve, way):
    page = visit(serve({"camera": camera(shot=image(size=(3000, 2000)))}), **(PHONE if way == "touch" else {}))

    def press(name):
        found = button(page, name).last
        {"mouse": found.click, "keyboard": lambda: found.press("Enter"), "touch": found.tap}[way]()

    send(page, script([call("shot")], "Done"))
    expect(page.locator(".prose")).to_have_text("Done")
    wait_for_the_end(page)
    small = page.locator(".thumbnail img").bounding_box()
    press("Enlarge the image")
    large = page.locator("dialog img")
    expect(large).to_have_js_property("naturalWidth", 3000)
    assert small["width"] < large.bounding_box()["width"] <= page.viewport_size["width"]
    press("Zoom")
    assert large.bounding_box()["width"] == 3000
    assert page.locator("dialog .frame").evaluate("frame => frame.scrollLeft") > 500
    press("Close")
    expect(large).to_have_count(0)


def test_a_bare_link_leaves_out_the_chinese_after_it(page):
    links = {
        "见https://example.com/a了解更多": ["https://example.com/a"],
        "打开https://example.com查看，或https://example.org/?id=7。谢谢": [
            "https://example.com",
            "https://example.org/?id=7",
        ],
        "（https://example.com/wiki/北京A股），很好": ["https://example.com/wiki/北京A股"],
        "https://example.com/?q=天气&n=2然后": ["https://example.com/?q=天气&n=2"],
        "[这里](https://example.com/2008年)": ["https://example.com/2008年"],
    }
    found = drawn(page, links, "html")
    assert {text: [*map(unquote, re.findall(r'href="(.*?)"', unescape(html)))] for text, html in found.items()} == links
