import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage
from support.model import delta

from tooldeck.models import written_calls
from tooldeck.models.completion import Completion
from tooldeck.models.providers import Provider

ARGUMENTS = '{"a": "x"}'
CALL = f'{{"name": "add", "arguments": {ARGUMENTS}}}'
is_tool = "add".__eq__


def part(index=0, id=None, name=None, arguments=None):
    return delta(tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}])


def gathered(*pieces):
    completion = Completion(Provider("p"))
    for piece in pieces:
        completion.add(piece)
    return completion.add_calls_to(AIMessage(completion.take_text()))


@pytest.mark.parametrize(
    "pieces",
    [
        [part(0, "c", "a"), part(name="dd"), part(arguments=ARGUMENTS)],
        [part(0, "c", "add", '{"a"'), part(0, "d", "add", ': "x"}')],
        [part(0, "c", "add", '{"a"'), part(1, arguments=': "x"}')],
        [part(None, None, "add", '{"a"'), part(None, None, "add", ': "x"}')],
        [part(0, "c", "add", '{"a"'), part(arguments='{"a": "'), part(arguments=ARGUMENTS)],
        [part(0, "c", "add", '{"a"'), part(arguments=': "x"}'), part(0, "c", "add", ARGUMENTS)],
        [part(0, "c", "add", "{}"), part(name="add", arguments=ARGUMENTS)],
        [part(0, "c", "add", ARGUMENTS), part(arguments="{}"), part(1), {"choices": [{"delta": None}]}],
        [part(0, "c", "add", {"a": "x"})],
        [part(0, "c", "add", json.dumps(ARGUMENTS))],
        [delta(function_call={"name": "add", "arguments": ARGUMENTS})],
        [
            part(0, "c", "add", ARGUMENTS),
            {"choices": [{"message": part(0, "c", "add", ARGUMENTS)["choices"][0]["delta"]}]},
        ],
    ],
)
def test_one_call_however_a_gateway_mangles_it(pieces):
    reply = gathered(*pieces)
    assert [(made["name"], made["args"]) for made in reply.tool_calls] == [("add", {"a": "x"})]
    assert not reply.invalid_tool_calls


@given(
    st.lists(st.dictionaries(st.text(max_size=3), st.text(max_size=5), max_size=2), min_size=1, max_size=3),
    st.integers(1, 9),
    st.sampled_from(["own", "zero", "none"]),
    st.booleans(),
)
def test_calls_survive_any_way_of_streaming_them(calls, size, index, repeat_id):
    pieces = []
    for number, arguments in enumerate(calls):
        text, where = json.dumps(arguments), {"own": {"index": number}, "zero": {"index": 0}, "none": {}}[index]
        pieces.append(delta(tool_calls=[{**where, "id": f"c{number}", "function": {"name": "t"}}]))
        for start in range(0, len(text), size):
            more = {
                **where,
                "id": f"c{number}" if repeat_id else "",
                "function": {"arguments": text[start : start + size]},
            }
            pieces.append(delta(tool_calls=[more]))
    assert [made["args"] for made in gathered(*pieces).tool_calls] == calls


def test_whole_calls_that_share_an_index_and_have_no_ids():
    reply = gathered(part(0, None, "add", ARGUMENTS), part(0, None, "add", '{"a": "y"}'), part(0, None, "sum", "{}"))
    assert [made["args"] for made in reply.tool_calls] == [{"a": "x"}, {"a": "y"}, {}]


@pytest.mark.parametrize("arguments", ["", '{}{"a": "x', '{"a": 1}{"a": 2}', '{"a":' + "[" * 300 + "]" * 300 + "}"])
def test_arguments_that_are_not_certain_are_invalid(arguments):
    reply = gathered(part(0, "c", "add", arguments))
    assert (len(reply.tool_calls), len(reply.invalid_tool_calls)) == (0, 1)


def test_a_gateways_own_stop_does_not_hide_the_true_ending():
    completion = Completion(Provider("p"))
    for piece in (delta("length", content="Half"), delta("stop")):
        completion.add(piece)
    assert completion.without_calls()["choices"][0]["finish_reason"] == "length"


def test_thoughts_as_blocks_of_the_content():
    blocks = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}, {"type": "text", "text": "Oslo"}]
    reply = gathered(delta(content=blocks))
    assert (reply.additional_kwargs["reasoning_content"], reply.text) == ("Hm", "Oslo")


FORMS = [
    CALL,
    f"[{CALL}]",
    f"```json\n{CALL}\n```",
    f"<tool_call>\n{CALL}\n</tool_call>",
    f"[TOOL_CALLS][{CALL}]",
    f"[TOOL_CALLS]add[ARGS]{ARGUMENTS}",
    f'<|python_tag|>{{"type": "function", "name": "add", "parameters": {ARGUMENTS}}}',
    json.dumps({"tool_calls": [{"id": "c", "type": "function", "function": {"name": "add", "arguments": ARGUMENTS}}]}),
    f"<function=add>{ARGUMENTS}</function>",
    "<tool_call>\n<function=add>\n<parameter=a>\nx\n</parameter>\n</function>\n</tool_call>",
    "<tool_call>add\n<arg_key>a</arg_key>\n<arg_value>x</arg_value>\n</tool_call>",
    '<minimax:tool_call><invoke name="add"><parameter name="a">x</parameter></invoke></minimax:tool_call>',
    f"<|tool_call_begin|>add:0<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|>",
    f"<｜tool▁call▁begin｜>function<｜tool▁sep｜>add\n```json\n{ARGUMENTS}\n```<｜tool▁call▁end｜>",
    f"<|channel|>commentary to=add <|constrain|>json<|message|>{ARGUMENTS}<|call|>",
    '[add(a="x")]',
]


@pytest.mark.parametrize("text", FORMS)
def test_the_common_forms_of_a_written_call(text):
    assert written_calls.read(text, is_tool) == [("add", {"a": "x"})]
    assert written_calls.read(f"Look: {text}", is_tool) == written_calls.read(f"{text} Done.", is_tool) == []
    for end in range(len(text)):  # one that is cut is never completed
        assert written_calls.read(text[:end], is_tool) in ([], [("add", {"a": "x"})])


def test_several_written_calls():
    assert len(written_calls.read(f"{FORMS[3]}\n{FORMS[3]}", is_tool)) == 2


@pytest.mark.parametrize(
    ("text", "is_attempt"),
    [
        (f"Sure. <tool_call>{CALL}</tool_call>", True),
        ('<tool_call>{"name": "add", "argu', True),
        (CALL[:-3], True),
        (f"Sorry. Here is the correct tool call:\n```json\n{CALL}\n```", True),
        (f"add\n{ARGUMENTS}\n\nThe result is 7.", True),
        (f"settings\n{ARGUMENTS}\n\nThat is the file.", False),
        (f"Adding them now.\n{CALL}", True),
        (f"I'll use the tool:\n```json\n{CALL}\n```", True),
        (f"You can write:\n```json\n{CALL}\n```", False),
        (f"Let me give an example: {CALL}", False),
        (f"Write `<tool_call>{CALL}</tool_call>` to add.", False),
        (f"It said:\n> <tool_call>{CALL}</tool_call>", False),
        ("Qwen puts its calls in <tool_call> tags.", False),
        ('{"name": "Ada", "born": 1815}', False),
    ],
)
def test_an_attempt_is_told_from_a_quotation(text, is_attempt):
    assert (written_calls.has_markup(text) or written_calls.has_json_call(text, is_tool)) == is_attempt


@given(st.lists(st.sampled_from(FORMS).flatmap(lambda form: st.slices(len(form)).map(form.__getitem__)), max_size=4))
def test_any_text_can_be_read(scraps):
    assert all(isinstance(made.arguments, dict) for made in written_calls.read("".join(scraps), is_tool))
