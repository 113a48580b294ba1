"""The real model with the bundled servers' tools. It lives in the Hugging Face cache, which tests leave in place."""

import sys
from contextlib import closing

import anyio
import pytest
from langchain_core.messages import HumanMessage, SystemMessage, ToolMessage
from langchain_openai import ChatOpenAI
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

from tooldeck.config.locations import bundled
from tooldeck.models.local import start_local_model

pytestmark = [pytest.mark.live, pytest.mark.timeout(3600)]  # the first run downloads the model

SYSTEM = "You are a helpful assistant. Use a tool whenever one fits the task. Answer in the user's language."


def ask_server(name, method, *arguments):
    async def ask():
        server = StdioServerParameters(command=sys.executable, args=[str(bundled() / "servers" / f"{name}_server.py")])
        async with stdio_client(server, sys.__stderr__) as streams, ClientSession(*streams) as session:
            await session.initialize()
            return await getattr(session, method)(*arguments)

    return anyio.run(ask)


@pytest.fixture(scope="module")
def model():
    with closing(start_local_model("")) as model:
        yield model


@pytest.fixture(scope="module")
def tools():
    return [
        {"name": tool.name, "description": tool.description, "parameters": tool.inputSchema}
        for name in ("weather", "write", "calculator", "ipinfo")
        for tool in ask_server(name, "list_tools").tools
    ]


def client(model, **options):
    return ChatOpenAI(model=model.name, base_url=model.base_url, api_key=model.api_key, stream_usage=True, **options)


@pytest.mark.parametrize("streaming", [False, True])
def test_it_picks_the_calculator_and_reads_the_tools_once(model, tools, streaming):
    chat = client(model, streaming=streaming).bind_tools(tools)
    messages = [SystemMessage(SYSTEM), HumanMessage("What is 201 * 419?")]
    first = chat.invoke(messages)
    (call,) = first.tool_calls
    assert call["name"] == "calculate"
    result = ask_server("calculator", "call_tool", call["name"], call["args"]).content[0].text
    second = chat.invoke([*messages, first, ToolMessage(result, tool_call_id=call["id"])])
    assert "84219" in second.text.replace(",", "")
    assert second.usage_metadata["input_token_details"]["cache_read"] >= 0.9 * first.usage_metadata["input_tokens"]


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_it_fills_a_schema(model, method):
    schema = {"title": "Answer", "type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    chat = client(model).with_structured_output(schema, method=method)
    assert chat.invoke("The capital of France is Paris. Which city did I name?") == {"city": "Paris"}
