import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from support.model import call, script
from support.servers import raw

from tooldeck import Agent, ConfigError, Toolbox, loop
from tooldeck.toolbox.names import alias
from tooldeck.toolbox.schemas import normalise

NAME = st.text("ab_-. /1北", max_size=5) | st.text(min_size=60, max_size=80)


@given(NAME, NAME, NAME, NAME)
def test_aliases_are_legal_and_distinct(a, b, c, d):
    assert re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", alias(a, b))
    assert (alias(a, b) == alias(c, d)) == ((a, b) == (c, d))
    assert alias(f"{a}_", b) != alias(a, f"_{b}")


def test_odd_names_reach_their_servers(model):
    names = ["a.b", "a/b", "a b", "查询天气", "x" * 80]
    with Agent({"我的": raw(*names)}) as agent:
        aliases = [tool.name for tool in agent.toolbox.tools()]
        result = agent.run(script([call(name) for name in aliases]))
    assert [json.loads(made.result)["name"] for made in result.tool_calls] == names


def test_two_servers_with_one_tool_name(model):
    first, second = (raw("t", results={"t": {"content": [{"type": "text", "text": text}]}}) for text in "AB")
    with Agent({"a": first, "b": second}) as agent:
        assert agent.run(script([call("a__t"), call("b__t")])).answer == "A\nB"
        with pytest.raises(ConfigError, match="Use one of: a__t, b__t"):
            loop.run(agent.view().find("t"))
    with Toolbox({"a": {"command": "no-such-program"}, "b": second}) as box:
        assert [tool.name for tool in box.tools()] == ["b__t"]


def doubling(levels):
    refs = {f"d{i}": {"properties": {side: {"$ref": f"#/$defs/d{i + 1}"} for side in "abcd"}} for i in range(levels)}
    return {"$ref": "#/$defs/d0", "$defs": refs}


def test_awkward_schemas_cost_at_most_their_own_tool(model):
    schemas = {
        "bare": {"type": "object"},
        "none": None,
        "broken": {"properties": {"a": {"$ref": "#/$defs/gone"}, "b": {"$ref": "http://127.0.0.1:9/x"}}},
        "recursive": {"type": "object", "properties": {"child": {"$ref": "#"}}},
        "either": {"anyOf": [{"properties": {"a": {"type": "array"}}}, {"properties": {"b": True}}]},
        "bomb": doubling(40),
        "huge": {"properties": {"a": {"enum": list(range(50_000))}}},
    }
    tools = [{"name": name, "inputSchema": schema, "description": "d" * 3000} for name, schema in schemas.items()]
    with Agent({"s": raw(*tools)}, tool_tokens=100_000) as agent:
        result = agent.run(script([call("either", a=[1])]))
    assert result.ok and not result.tool_calls[0].is_error
    assert model.offered() == [f"s__{name}" for name in list(schemas)[:-1]]
    assert ['"huge"' in warning for warning in result.warnings] == [True]


def test_a_schema_keeps_what_a_model_needs():
    point = {"type": "object", "title": "P", "properties": {"x": {"type": "number", "minimum": 0}}, "required": ["x"]}
    schema = {
        "$defs": {"P": point},
        "properties": {
            "title": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None, "description": "t"},
            "at": {"allOf": [{"$ref": "#/$defs/P"}]},
            "kind": {"const": "a", "pattern": "a", "maxLength": 100_000},
        },
        "required": ["at", "ghost"],
    }
    assert normalise(schema) == {
        "type": "object",
        "properties": {
            "title": {"type": "string", "description": "t"},
            "at": {key: value for key, value in point.items() if key != "title"},
            "kind": {"enum": ["a"]},
        },
        "required": ["at"],
    }


WORDS = st.sampled_from("type properties items anyOf allOf $ref required enum object array # #/properties/type".split())  # noqa: SIM905


@given(st.recursive(WORDS | st.booleans() | st.none(), lambda x: st.lists(x, max_size=2) | st.dictionaries(WORDS, x)))
def test_anything_becomes_a_valid_schema(junk):
    for schema in (junk, {"properties": {"a": junk}}):
        Draft202012Validator.check_schema(normalise(schema))


def test_arguments_arrive_as_given(model):
    awkward = {"config": 1, "run_manager": 2, "runtime": 3, "self": 4, "kwargs": 5, "callbacks": 6, "clear": None}
    properties = {"optional": {"type": "string", "default": "x"}, "clear": {"type": ["string", "null"]}}
    with Agent({"s": raw({"name": "t", "inputSchema": {"properties": properties}})}) as agent:
        (tool,) = agent.toolbox.tools()
        results = [tool.invoke(awkward), agent.run(script([call("t", **awkward, optional=None)])).answer]
    assert [json.loads(result)["arguments"] for result in results] == [awkward, awkward]


@pytest.mark.parametrize(
    ("result", "text"),
    [
        ({"content": [{"type": "text", "text": "北京"}, {"type": "text", "text": "晴"}]}, "北京\n晴"),
        (
            {"content": [{"type": "text", "text": r'{"a": "\u5317\u0022\\u4eac", "n": 1.10}'}]},
            r'{"a": "北\u0022\\u4eac", "n": 1.10}',
        ),
        ({"content": [{"type": "text", "text": "half \ud83d"}]}, "half ?"),
        ({"content": [], "structuredContent": {"城": 1}}, '{"城": 1}'),
        ({"content": [{"type": "resource_link", "uri": "file:///a", "name": "A"}]}, "[resource file:///a] A"),
        ({"content": [{"type": "resource", "resource": {"uri": "a:b", "text": "inside"}}]}, "inside"),
        ({"content": []}, "(no output)"),
    ],
)
def test_results_become_one_string(result, text, model):
    with Agent({"s": raw("t", results={"t": result})}) as agent:
        assert agent.run(script([call("t")])).answer == text


def test_binary_content_is_described_and_kept_for_the_caller(model):
    content = [{"type": kind, "data": "AAAA", "mimeType": f"{kind}/x"} for kind in ("image", "audio")]
    with Agent({"s": raw("t", results={"t": {"content": content}})}) as agent:
        (made,) = agent.run(script([call("t")])).tool_calls
    assert "[image/x, 3 bytes" in made.result and "AAAA" not in json.dumps(model.requests)
    assert made.attachments == [{"mime_type": f"{kind}/x", "data": "AAAA"} for kind in ("image", "audio")]


def test_a_result_that_breaks_its_output_schema_says_so():
    tool = {"name": "t", "outputSchema": {"properties": {"n": {"type": "integer"}}}}
    with Toolbox({"s": raw(tool, results={"t": {"structuredContent": {"n": "x"}}})}) as box:
        assert "does not match" in box.tools()[0].invoke({})


def test_every_parallel_call_gets_a_result(model):
    with Agent({"s": raw("good", "bad", errors=["bad"], entry={"parallel": True})}) as agent:
        result = agent.run(script([call("bad"), call("good"), call("s__goood"), call("no such.tool")]))
    assert result.ok and [made.is_error for made in result.tool_calls] == [True, False, True, True]
    assert "refused on purpose" in result.answer and 'Did you mean "s__good"' in result.answer


def test_filters_and_never_hide_tools(model):
    entry = {"excludeTools": ["x*"], "approval": {"rm": "never"}}
    with Agent({"s": raw("ls", "rm", "xa", entry=entry)}) as agent:
        assert agent.run(script([call("s__rm")])).tool_calls[0].is_error
    assert model.offered() == ["s__ls"]


def test_a_huge_result_is_cut_and_the_rest_can_be_read(model):
    text = "a" * 10_000_000 + " the needle is 42 " + "b" * 10_000_000
    with Agent({"s": raw("t", results={"t": {"content": [{"type": "text", "text": text}]}})}) as agent:
        first = agent.run(script([call("t")], "ok"), thread_id="t").tool_calls[0].result
        key, offset = re.search(r'id "(\w+)" and either offset (\d+)', first).groups()
        reads = [call("read_result", id=key, search="NEEDLE"), call("read_result", id=key, offset=len(text) - 3)]
        found, end = agent.run(script(reads, "ok"), thread_id="t").tool_calls
    assert first.startswith("a" * int(offset) + "\n[Cut") and len(json.dumps(model.requests[-1])) < 50_000
    assert "the needle is 42" in found.result and end.result == "bbb"
    assert "read_result" not in model.offered(0) and "read_result" in model.offered(1)
