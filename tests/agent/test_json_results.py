import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.model import call, script
from support.servers import raw

from tooldeck import Agent
from tooldeck.agent.middleware.json_results import without_indentation

INDENTED = (
    '{\n  "price": 1.10,\n  "id": ' + "9" * 5000 + ',\n  "a": 1e400,\n  "a": [\n    " two  \\n \\/ \u2028 "\n  ]\n}'
)
COMPACT = '{"price": 1.10,"id": ' + "9" * 5000 + ',"a": 1e400,"a": [" two  \\n \\/ \u2028 "]}'
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=10)


def sent_for(model, name, texts, **arguments):
    result = {"content": [{"type": "text", "text": text} for text in texts]}
    with Agent({"s": raw(name, results={name: result})}) as agent:
        agent.run(script([call(name, **arguments)], "Done."))
    return model.requests[-1]["messages"][-1]["content"]


def test_every_value_is_sent_as_it_was_written(model):
    assert sent_for(model, "get_orders", [INDENTED, "[\r\n\t1\r\n]"]) == f"{COMPACT}\n[1]"


@pytest.mark.parametrize(
    ("name", "arguments", "ending", "is_kept"),
    [
        ("read_text_file", {"path": ".babelrc"}, "", True),
        ("getFileContents", {"id": 7}, "", True),
        ("show", {"what": "cat package.json | head"}, "", True),
        ("get_settings", {}, "\n", True),
        ("read_data", {"filepath": "orders.xlsx"}, "", False),
    ],
)
def test_what_may_be_a_files_text_keeps_its_spaces(model, name, arguments, ending, is_kept):
    assert sent_for(model, name, [INDENTED + ending], **arguments) == (INDENTED + ending if is_kept else COMPACT)


@pytest.mark.parametrize("text", ['{\n  "a": 1,\n}', '[\n  "a\n  b"\n]', "[\n 1\n] and [\n 2\n]", "[\n" * 100_000])
def test_other_text_is_left_alone(text):
    assert without_indentation(text) == text


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(VALUES, min_size=1, max_size=3), st.sampled_from([1, 4, "\t"]), st.booleans())
def test_any_json_comes_out_the_same_on_one_line(values, indent, is_ascii):
    text = "\n".join(json.dumps(value, indent=indent, ensure_ascii=is_ascii) for value in values)
    expected = [json.dumps(value, separators=(",", ": "), ensure_ascii=is_ascii) for value in values]
    assert without_indentation(text).split("\n") == expected


ESCAPED = r'{"city": "\u5317\u4eac\u200b\ud83d", "face": "\ud83d\ude00"}'
LEGIBLE = r'{"city": "北京\u200b\ud83d", "face": "😀"}'


@pytest.mark.parametrize(("arguments", "expected"), [({"path": "cities.json"}, ESCAPED), ({"id": 7}, LEGIBLE)])
def test_escapes_stay_in_a_json_files_text_and_for_what_cannot_be_seen(model, arguments, expected):
    assert sent_for(model, "read", [ESCAPED], **arguments) == expected


def test_escaped_text_that_is_also_the_structured_content_is_sent_once(model):
    result = {"content": [{"type": "text", "text": ESCAPED}], "structuredContent": {"result": ESCAPED}}
    with Agent({"s": raw("get_city", results={"get_city": result})}) as agent:
        assert agent.run(script([call("get_city")])).answer == LEGIBLE
