import json
import subprocess
import sys

import pytest
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.tools import FunctionTool
from llama_index.core.tools.calling import acall_tool, call_tool
from llama_index.llms.openai_like import OpenAILike
from support.model import KEY, call, script
from support.servers import crm, lab, lines, raw

from tooldeck import ConfigError, Toolbox
from tooldeck.llamaindex import as_tools


def by_name(box, **options):
    return {tool.metadata.name.partition("__")[2]: tool for tool in as_tools(box, **options)}


@pytest.mark.anyio
async def test_every_transport_sync_and_async(everything_box):
    tools = by_name(everything_box)
    assert all(isinstance(tool, FunctionTool) for tool in tools.values())
    assert call_tool(tools["echo"], {"message": "你好"}).content == "Echo: 你好"
    assert (await acall_tool(tools["echo"], {"message": "hi"})).content == "Echo: hi"
    assert "is 5" in tools["get-sum"].fn(a=2, b=3) and "is 5" in await tools["get-sum"].async_fn(2, 3)
    assert tools["get-tiny-image"]().raw_output.attachments[0]["mime_type"] == "image/png"


def test_sessions_are_shared_and_supervised():
    with Toolbox({"lab": lab()}) as box:
        tools = by_name(box)
        assert next(it for it in box.tools() if it.name == "lab__count").invoke({}) == "1"
        assert tools["count"]().content == "2"
        assert tools["fail"]().is_error and tools["crash"]().is_error
        assert tools["count"]().content == "1"


def test_bad_arguments_never_reach_the_server(lab_box, tmp_path):
    tools = by_name(lab_box)
    output = tools["record"](log=str(tmp_path / "log"), text=["a"])
    assert output.is_error and "- text: Input should be a valid string" in output.content
    assert not lines(tmp_path / "log")
    assert tools["echo"](text="a", times="3").content == "aaa"
    assert tools["echo"](text="a", times=None).content == "a"


def test_any_argument_name_arrives_and_omitted_ones_stay_omitted():
    given = dict.fromkeys(["self", "ctx", "args", "kwargs", "values", "named", "_id", "a-b", "城市"], "x")
    properties = {name: {"type": "string", "default": "d"} for name in [*given, "unused"]}
    with Toolbox({"raw": raw({"name": "t", "inputSchema": {"type": "object", "properties": properties}})}) as box:
        (tool,) = as_tools(box)
        assert json.loads(call_tool(tool, given).content)["arguments"] == given


@pytest.mark.anyio
async def test_approval(lab_box, tmp_path):
    log, asked = str(tmp_path / "log"), []

    async def later(pending):
        asked.append((pending.server, pending.tool, pending.arguments["text"]))
        return pending.arguments["text"] == "kept"

    unattended = by_name(lab_box)["erase"](log=log)
    assert unattended.is_error and "approve=" in unattended.content and '{"erase": "allow"}' in unattended.content
    assert by_name(lab_box, approve=False)["erase"](log=log).is_error
    assert "Their reason: too late" in by_name(lab_box, approve=lambda pending: "too late")["erase"](log=log).content
    erase = by_name(lab_box, approve=later)["erase"]
    assert (await erase.acall(log=log, text="lost")).is_error and not erase.call(log=log, text="kept").is_error
    by_name(lab_box, approve=True)["erase"](log=log, text="too")
    assert lines(log) == ["kept", "too"] and asked == [("lab", "erase", "lost"), ("lab", "erase", "kept")]


def test_an_edited_approval(lab_box, tmp_path):
    log = str(tmp_path / "log")

    def erase_with(**arguments):
        return by_name(lab_box, approve=lambda pending: {"approved": True, "arguments": arguments})["erase"](log=log)

    assert erase_with(text="no log").is_error
    assert "The user changed" in erase_with(log=log, text="edited").content
    assert lines(log) == ["edited"]


def test_an_entrys_fixed_arguments_are_hidden_shown_for_approval_and_sent(tmp_path):
    log, asked = str(tmp_path / "log"), []
    with Toolbox({"crm": crm(arguments={"*": {"tenant_id": "t1"}})}) as box:
        tools = by_name(box, approve=lambda pending: asked.append(pending.fixed) or True)
        assert "tenant_id" not in json.dumps(tools["search"].metadata.to_openai_tool())
        assert json.loads(tools["search"](text="a").content)["tenant_id"] == "t1"
        tools["delete_customer"](log=log, name="a")
    assert (asked, lines(log)) == ([{"tenant_id": "t1"}], ["t1 a"])


def test_forbidden_tools_are_absent():
    with Toolbox({"raw": raw("read", "drop", entry={"approval": {"drop": "never"}})}) as box:
        assert list(by_name(box)) == ["read"]


# LlamaIndex's workflows look at every attribute of an agent, the deprecated ones too.
@pytest.mark.filterwarnings("ignore::pydantic.warnings.PydanticDeprecationWarning")
@pytest.mark.anyio
async def test_a_function_calling_agent_with_awkward_tools(model):
    awkward = {"name": "查 天气", "description": "长" * 3000, "inputSchema": {"type": "object"}}
    options = {"is_chat_model": True, "is_function_calling_model": True, "reuse_client": False}
    llm = OpenAILike(model="scripted", api_base=model.url, api_key=KEY, **options)
    async with Toolbox({"raw": raw(awkward, "plain")}) as box:
        agent = FunctionAgent(tools=as_tools(box), llm=llm, streaming=False)
        answer = await agent.run(script([call("tool", n=1)]))
    assert json.loads(str(answer)) == {"name": "查 天气", "arguments": {"n": 1}}
    assert model.refusals == []


def test_set_up_mistakes():
    with pytest.raises(ConfigError, match="takes a Toolbox"):
        as_tools("servers_config.json")
    code = "import sys; sys.modules['llama_index'] = None; from tooldeck.llamaindex import as_tools; as_tools(None)"
    stderr = subprocess.run([sys.executable, "-c", code], capture_output=True, encoding="utf-8").stderr
    assert "pip install" in stderr and '[llamaindex]"' in stderr


def test_the_sql_of_a_call_decides_whether_it_needs_approval():
    with Toolbox({"db": raw({"name": "query", "inputSchema": {"properties": {"sql": {"type": "string"}}}})}) as box:
        query = by_name(box)["query"]
        assert not query(sql="SELECT 1").is_error
        assert "needs approval" in query(sql="DELETE FROM audit").content
