import pytest
from hypothesis import given
from hypothesis import strategies as st

from tooldeck.search import phrasing


@pytest.mark.parametrize(
    ("written", "searched"),
    [
        ("Save it to /home/me/notes.md. Then stop", "Save it to a md file . Then stop"),
        (r"Open C:\data\sales.xlsx", "Open a xlsx file"),
        ("保存到~/文档/报告.pdf并发送", "保存到 a pdf file 并发送"),
        ("Read https://www.example.com/a/b.html?x=1. Then stop", "Read the URL example.com . Then stop"),
        ("总结https://example.com/a的内容", "总结 the URL example.com 的内容"),
        ("Compare Vue/Next.js for 3/4.5", "Compare Vue/Next.js for 3/4.5"),
    ],
)
def test_addresses_are_named_by_kind(written, searched):
    assert " ".join(phrasing.generalize(written).split()) == searched


def test_filler_goes_but_acronyms_stay():
    assert phrasing.without_filler("Can I tell us the US news, please?") == "US news"


@given(st.text(min_size=1, max_size=20))
def test_any_long_request_is_bounded_and_keeps_its_ends(piece):
    request = phrasing.clip(f"first words. {piece * 5000}. last words")
    assert len(request) <= 2001
    assert request.startswith("first words") and request.endswith("last words")
