import io
import sys
import unicodedata
from collections import Counter

import pytest
from hypothesis import given, settings
from rich.cells import cell_len
from rich.console import Console
from support.markdown_cases import (
    AS_WRITTEN,
    FORMULAS,
    MARKED,
    NUMBERED,
    OVERFULL_TABLE,
    REPEATS,
    TABLE_WITH_BREAKS,
    TEXTS,
    WIDE_TABLE,
)

from tooldeck.cli.terminal.formulas import as_text
from tooldeck.cli.terminal.markdown import Answer, split_finished


def shown(text, width=200):
    console = Console(file=io.StringIO(), width=width, color_system=None)
    console.print(Answer(text))
    return console.file.getvalue().rstrip("\n")


def with_tags(text):
    marked = ""
    for segment in Console(width=200).render(Answer(text)):
        style = segment.style
        tags = {"b": style.bold and not style.bgcolor, "i": style.italic, "s": style.strike} if style else {}
        tag = next((name for name, is_on in tags.items() if is_on), None)
        marked += f"<{tag}>{segment.text}</{tag}>" if tag else segment.text
    return marked.rstrip("\n").replace("</b><b>", "").replace("</i><i>", "")


@pytest.mark.parametrize(("written", "meant"), [*zip(AS_WRITTEN, AS_WRITTEN, strict=True), *MARKED])
def test_text_is_shown_as_meant(written, meant):
    assert with_tags(written) == meant


@pytest.mark.parametrize(("written", "meant"), [(written, meant) for written, _, meant in FORMULAS])
def test_a_formula_becomes_text_whole_or_streamed(written, meant):
    assert shown(written) == meant
    streamed, rest = "", ""
    for character in written:
        finished, rest = split_finished(rest + character)
        streamed += shown(finished) + " "
    assert (streamed + shown(rest)).split() == meant.split()


@pytest.mark.parametrize(
    ("tex", "text"),
    [
        (r"\sum_{i=1}^{n} i = \frac{n(n+1)}{2}", "∑ᵢ₌₁ⁿ i = (n(n + 1))/2"),
        (r"e^{i\pi} + x^{a+b} y", "e^(iπ) + x^(a + b) y"),
        (r"\sqrt[3]{x+1} \neq \sqrt{2}x", "³√(x + 1) ≠ √2 x"),
        (r"2\frac{1}{3}", "2 1/3"),
        (r"\frac{1}{ab}", "1/(ab)"),
        (r"\frac{a}{b}^2 + \left(\frac{a}{b}\right)^2", "(a/b)² + (a/b)²"),
        (r"\sin 90^\circ \iff \log_2 n", "sin 90° ⟺ log₂ n"),
        (r"\begin{pmatrix}1&2\\3&-4\end{pmatrix}", "(1, 2; 3, −4)"),
        (r"\begin{aligned}a&=1\\b&=2\end{aligned}", "a = 1\nb = 2"),
        (r"\binom{n}{k} \bar{x}", "(n choose k)x\u0304"),
        (r"9.8\,\text{m/s}^2", "9.8 m/s²"),
        (r"6 \div \frac{1}{2} = 6 / \frac{1}{2}", "6 ÷ (1/2) = 6/(1/2)"),
        (r"\phantom{12}3", "3"),
        (r"E = mc^2 \tag{1}", "E = mc² (1)"),
        (r"\bar{" * 12 + r"\cancel{" * 8 + "x" + "}" * 20, "x\u0304\u0336"),
        (r"\unheardof{x}", r"\unheardof x"),
    ],
)
def test_a_formula_keeps_its_meaning(tex, text):
    assert as_text(tex) == text


@settings(max_examples=400)
@given(TEXTS)
def test_no_letter_or_digit_is_lost(text):
    def letters(text):
        return Counter(filter(str.isalnum, unicodedata.normalize("NFKD", text)))

    assert not letters(text) - letters(shown(text))


@pytest.mark.parametrize(("written", "numbers"), NUMBERED)
def test_a_list_keeps_its_numbers(written, numbers):
    assert [int(line.split()[0]) for line in shown(written).split("\n")] == numbers


def test_a_row_with_too_many_cells_loses_none():
    assert "a|b|c" in shown(OVERFULL_TABLE)


def test_a_cell_may_have_several_lines():
    lines = [line.split() for line in shown(TABLE_WITH_BREAKS).split("\n") if line]
    assert lines[2:] == [["<br>", "quick"], ["cheap"], ["near"], ["The", "tag", "<br>", "stays."]]


def test_a_table_too_wide_for_the_window_becomes_records():
    narrow = shown(WIDE_TABLE, width=40).split("\n")
    assert {"城市: 乌鲁木齐", "天气状况: 多云转小雨", "最低气温: 3℃"} <= set(narrow)
    assert max(map(cell_len, narrow)) <= 40
    assert any("杭州" in line and "多云转小雨" in line for line in shown(WIDE_TABLE, width=120).split("\n"))


def steps_to_show(text):
    steps = 0

    def count(frame, event, argument):
        nonlocal steps
        steps += 1

    sys.setprofile(count)
    try:
        shown(text)
    finally:
        sys.setprofile(None)
    return steps


@pytest.mark.parametrize("piece", REPEATS)
def test_work_grows_no_faster_than_the_text(piece):
    assert steps_to_show(piece * 400) < 5 * steps_to_show(piece * 100)


def test_a_wide_sparse_table_does_not_cost_rows_times_columns():
    def table(size):
        return "|h" * size + "|\n" + "|-" * size + "|\n" + "|x\n" * size

    assert steps_to_show(table(240)) < 5 * steps_to_show(table(60))
    assert shown(table(240)).count("x") == 240
