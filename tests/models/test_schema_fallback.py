"""One tool's schema fails no request, and its calls reach it with their real names and types."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.tools import StructuredTool
from support import native
from support.model import call, script
from support.servers import raw

import tooldeck
from tooldeck import Agent
from tooldeck.toolbox.plain_schemas import BOX, PlainSchema

TEXT = {"type": "string"}


def record(**properties):
    return {"type": "object", "properties": properties}


def echo(name, schema):
    return StructuredTool(name=name, description="Echo.", args_schema=schema, func=lambda **given: json.dumps(given))


@pytest.mark.parametrize("kind", [native.Anthropic, native.Bedrock])
def test_claude_is_given_plain_names_once_it_has_refused_others(kind, start_host):
    host = start_host(kind)
    schema = record(**{"$filter": TEXT, "filter": TEXT, "行": {"type": "array", "items": record(**{"城市": TEXT})}})
    server = raw({"name": "query", "inputSchema": schema}, results={"query": {"content": []}})
    task = script(
        [call("query", filter_1="a", filter="b", field_1=[{"field_2": "杭州"}])], [call("final_answer", field_1=1)]
    )
    with Agent({"s": server}, model=host.spec) as agent:
        for _ in range(2):
            result = agent.run(task, output_type=record(**{"数": {"type": "integer"}}))
            assert result.tool_calls[0].arguments == {"$filter": "a", "filter": "b", "行": [{"城市": "杭州"}]}
            assert result.output == {"数": 1}
    assert len(host.refusals) == 1 and "$filter" in str(
        host.requests[-1].get("tools") or host.requests[-1]["toolConfig"]
    )


@pytest.mark.parametrize(
    ("member", "value"),
    [
        ({"type": "integer", "enum": [1, 2]}, 2),
        ({"type": ["string", "null"], "enum": ["a", None]}, None),
        ({"type": "string", "enum": ["", "a"]}, ""),
        ({"type": "boolean", "const": True, "enum": [True]}, True),
        ({"anyOf": [{"type": ["integer", "string"]}, {"type": "boolean"}]}, 1),
        (record(**{"$ref": TEXT}), {"$ref": "a"}),
    ],
)
def test_gemini_takes_any_schema(member, value, start_host):
    host = start_host(native.Google)
    tools = [echo("other", record()), echo("odd", record(x=member))]
    result = tooldeck.run(script([call("odd", x=value)], "Done"), {}, model=host.spec, tools=tools)
    assert (result.error, result.tool_calls[0].arguments) == (None, {"x": value})


@pytest.mark.parametrize(
    ("complaint", "boxed"),
    [
        ("Invalid schema for function 'odd': temperature", [False, True]),
        ("tools.1.custom.input_schema: JSON schema is invalid", [False, True]),
        ("Failed to parse grammar", [True, True]),
    ],
)
def test_a_schema_that_is_refused_even_when_plain_travels_as_text(complaint, boxed, model):
    def objections(body):
        if "temperature" in body["tools"][1]["function"]["parameters"]["properties"]:
            yield complaint

    model.objections = objections
    tools = [echo("other", record(a=TEXT)), echo("odd", record(temperature={"type": "integer", "minimum": 0}))]
    task = script([call("odd", **{BOX: '{"temperature": '})], [call("odd", **{BOX: '{"temperature": "7"}'})], "Done")
    result = tooldeck.run(task, {}, tools=tools, temperature=0.2)
    assert [made.result[:7] for made in result.tool_calls] == ["Not run", '{"tempe']
    assert (result.tool_calls[1].arguments, result.warnings) == ({"temperature": 7}, [])
    assert [BOX in tool["function"]["parameters"]["properties"] for tool in model.requests[-1]["tools"]] == boxed
    assert all(body["temperature"] == 0.2 for body in model.requests)


def test_forms_that_did_not_help_are_not_kept(model):
    with Agent({}, tools=[echo("odd", record(a=TEXT | {"format": "date"}))]) as agent:
        model.objections = lambda body: iter(["Invalid schema"])
        assert "Invalid schema" in agent.run("hi").error and len(model.requests) == 3
        del model.objections
        assert agent.run("hi").ok and model.requests[-1]["tools"] == model.requests[0]["tools"]


@given(st.lists(st.text("a_1$城 ", max_size=3) | st.just("a" * 70), unique=True))
def test_every_name_has_an_alias_of_its_own_and_data_keeps_its_keys(names):
    plain = PlainSchema(record(**dict.fromkeys(names, record())))
    aliases = list(plain.schema["properties"])
    assert all(alias.isascii() and alias.isidentifier() and len(alias) <= 64 for alias in aliases)
    data = dict.fromkeys(aliases, 1)
    assert plain.restore(dict.fromkeys(aliases, data)) == dict.fromkeys(names, data)
