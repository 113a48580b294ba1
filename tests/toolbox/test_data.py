import html
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.model import KEY, call, script
from support.servers import raw

from tooldeck import Agent, secrets
from tooldeck.toolbox.results import to_outcome

PASSWORD = 'pä ss"w\\0rd/<😀>'
SPELLINGS = [str, repr, ascii, json.dumps, quote, quote_plus, html.escape]
PICTURE = "iVBORw0KGgo" + "A" * 2001
IMAGE = {"type": "image", "data": PICTURE, "mimeType": "image/png"}


def texts(*parts):
    return [{"type": "text", "text": part} for part in parts]


@pytest.mark.parametrize("spell", SPELLINGS)
def test_a_secret_is_hidden_however_it_is_escaped(spell):
    secrets.remember(PASSWORD)
    hidden = secrets.Secrets([PASSWORD])
    assert hidden.hide(spell(PASSWORD)).strip("'\"") == "***"
    assert hidden.hide(json.dumps(spell(PASSWORD))).strip("'\"\\") == "***"


@given(st.text("a5nux \n\"'\\%&;/ä北😀", min_size=4, max_size=150), st.sampled_from(SPELLINGS), st.booleans())
@example("/" * 40 + '\\"', html.escape, False)
@example("/" * 31 + "\\北", json.dumps, False)
def test_no_part_of_a_secret_is_left_however_long_it_is(middle, spell, is_nested):
    secret = f"K{middle}Z"
    text = json.dumps(spell(secret)) if is_nested else spell(secret)
    assert secrets.Secrets(credentials=[secret]).hide(text).strip("'\"\\") == "***"


@pytest.mark.parametrize(("unit", "spelt"), [("\\", "\\" * 4), ("\\!", "\\" * 5 + "!"), ("!", r"\x21")])
def test_a_near_miss_is_not_tried_in_every_way_that_it_could_be_read(unit, spelt):
    secret = unit * (30 // len(unit)) + "#key"
    text = spelt * 30 + "?key"
    assert secrets.Secrets(credentials=[secret]).hide(text) == text


def test_only_a_servers_own_secrets_and_the_models_are_hidden_with_a_warning(model):
    said = {"t": {"content": texts(f"created_at SHOP2024 tok-12345678 {KEY}")}}
    schema = {"properties": {"tok-12345678": {"type": "string"}, "token": {"default": "tok-12345678"}}}
    env = {"SORT_KEY": "created_at", "PROJECT_KEY": "SHOP2024", "API_TOKEN": "tok-12345678"}
    own = raw({"name": "t", "inputSchema": schema}, results=said, entry={"env": env})
    with Agent({"a": own, "b": raw("t", results=said)}) as agent:
        result = agent.run(script([call("a__t"), call("b__t")]))
    assert [made.result for made in result.tool_calls] == [
        "created_at SHOP2024 *** ***",
        "created_at SHOP2024 tok-12345678 ***",
    ]
    assert len(result.warnings) == 3 and "is not the real value" in result.answer
    offered = model.requests[0]["tools"][0]["function"]["parameters"]["properties"]
    assert list(offered) == ["tok-12345678", "token"] and "default" not in offered["token"]


@pytest.mark.parametrize(
    ("parts", "structured", "added"),
    [
        (["Found 2."], {"items": ["a", "b"]}, ['{"items": ["a", "b"]}']),
        (['{\n "a": 1\n}'], {"a": 1}, []),
        (['{"a": 1}'], {"a": 1, "b": 2}, ['{"b": 2}']),
        (["5"], {"result": 5}, []),
        (["1", "a"], {"result": ["1", "a"]}, []),
        (["x" * 50], {"content": "x" * 50, "lines": 1}, ['{"lines": 1}']),
    ],
)
def test_the_model_gets_everything_once(parts, structured, added):
    outcome = to_outcome({"content": texts(*parts), "structuredContent": structured}, secrets.Secrets())
    assert outcome.text == "\n".join(parts + added)


@pytest.mark.parametrize(
    "result",
    [
        {"content": [IMAGE], "structuredContent": {"content": [IMAGE]}},
        {"structuredContent": {"shot": PICTURE}},
        {"content": texts(f"![](data:image/png;base64,{PICTURE})")},
    ],
)
def test_binary_data_never_goes_as_text(result):
    outcome = to_outcome(result, secrets.Secrets())
    assert len(outcome.text) < 100 and outcome.attachments == [{"mime_type": "image/png", "data": PICTURE}]
