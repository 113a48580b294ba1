"""A MultiServerMCPClient that the user built, and the contract for what sdk/v1.py relies on."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import httpx
import pytest
from langchain_core.messages import ToolMessage
from langchain_mcp_adapters.callbacks import Callbacks
from langchain_mcp_adapters.client import MultiServerMCPClient
from langgraph.graph import START, MessagesState, StateGraph
from mcp import types
from support.loopback import LoopbackServer, Reply
from support.model import call, script
from support.servers import HERE, RemoteLab, by_name, lines, status_of, wait_until

from tooldeck import Agent, Toolbox


def lab_client(**options):
    stdio = {"transport": "stdio", "command": sys.executable, "args": [str(HERE / "lab_server.py")]}
    return MultiServerMCPClient({"lab": {**stdio, "env": {"MINE": "${SOURCE} $SOURCE"}}}, **options)


class WhoAmI(LoopbackServer):
    """An MCP server whose one tool answers with the request's Authorization, which it insists on."""

    def handle(self, request):
        who = request.headers.get("authorization")
        if not who or request.method != "POST":
            return Reply({}, 405 if who else 401)
        message = request.json()
        if "id" not in message:
            return Reply("", 202)
        results = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "who", "version": "1"},
            },
            "tools/list": {"tools": [{"name": "who", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": who}]},
        }
        return Reply({"jsonrpc": "2.0", "id": message["id"], "result": results[message["method"]]})


class Token(httpx.Auth):
    value = "ann"

    def auth_flow(self, request):
        self.thread = threading.current_thread().name
        request.headers["Authorization"] = self.value
        yield request


@pytest.fixture
def who():
    with WhoAmI() as server:
        yield {"transport": "streamable_http", "url": f"{server.origin}/mcp", "timeout": timedelta(seconds=5)}


def test_its_servers_are_supervised_and_it_is_left_as_it_was(model, monkeypatch):
    monkeypatch.setenv("SOURCE", "filled")
    client = lab_client()
    before = json.dumps(client.connections)
    steps = [[call(name)] for name in ("count", "count", "crash", "count")]
    with Agent(client) as agent:
        made = agent.run(script(*steps, [call("environment", name="MINE")])).tool_calls
    assert [each.is_error or each.result for each in made] == ["1", "2", True, "1", "filled $SOURCE"]
    assert json.dumps(client.connections) == before


@pytest.mark.parametrize("as_client", [True, False])
def test_auth_is_asked_for_every_request_off_the_loop(as_client, who):
    token = Token()
    config = {"s": {"transport": "streamable_http", "url": who["url"], "auth": token}}
    with Toolbox(MultiServerMCPClient(config) if as_client else config) as box:
        first = by_name(box)["who"].invoke({})
        token.value = "bob"
        assert (first, by_name(box)["who"].invoke({})) == ("ann", "bob")
    assert token.thread != "tooldeck"


def test_a_function_as_a_header_is_refused_with_the_way_that_works(who):
    with Toolbox({"s": {"url": who["url"], "headers": {"Authorization": lambda: "x"}}}) as box:
        assert 'give an httpx.Auth as "auth"' in status_of(box).problem


def test_the_http_client_factory(who):
    def factory(headers=None, timeout=None, auth=None):
        return httpx.AsyncClient(headers={"Authorization": "eve"}, timeout=timeout, trust_env=False)

    with Toolbox(MultiServerMCPClient({"s": {**who, "httpx_client_factory": factory}})) as box:
        assert by_name(box)["who"].invoke({}) == "eve"


def test_a_remote_server_behind_a_factory_is_still_watched():
    def factory(headers=None, timeout=None, auth=None):
        return httpx.AsyncClient(headers=headers, timeout=timeout, trust_env=False)

    with RemoteLab("http") as remote:
        connection = {"transport": "http", "url": remote.url, "httpx_client_factory": factory}
        with Toolbox(MultiServerMCPClient({"s": connection})) as box:
            assert [by_name(box)["count"].invoke({}) for _ in range(2)] == ["1", "2"]
            remote.kill()
            remote.start()
            assert by_name(box)["count"].invoke({}) == "1"


def test_interceptors_change_calls_and_results_in_order_or_answer_themselves(model):
    async def double(request, handler):
        if request.name == "fail":
            return ToolMessage("spared", tool_call_id=request.runtime.tool_call_id)
        result = await handler(request.override(args={**request.args, "a": request.args["a"] * 2}))
        return types.CallToolResult(content=[types.TextContent(type="text", text=f"<{result.content[0].text}>")])

    async def add_one(request, handler):
        return await handler(request.override(args={**request.args, "a": request.args["a"] + 1}))

    with Agent(lab_client(tool_interceptors=[double, add_one])) as agent:
        assert agent.run(script([call("add", a=5, b=100), call("fail")])).answer == "<111>\nspared"


def test_an_interceptor_sets_headers_from_the_parents_context(model, who):
    async def as_the_user(request, handler):
        return await handler(request.override(headers={"authorization": request.runtime.context["user"]}))

    client = MultiServerMCPClient({"s": {**who, "headers": {"Authorization": "app"}}}, tool_interceptors=[as_the_user])
    with Agent(client) as agent:
        graph = StateGraph(MessagesState).add_node("n", agent.graph).add_edge(START, "n").compile()
        states = [graph.invoke({"messages": [script([call("who")])]}, context={"user": user}) for user in "ab"]
    assert [state["messages"][-1].text for state in states] == ["a", "b"]


def test_its_callbacks_hear_progress_and_logs():
    heard = []

    async def on_progress(progress, total, message, context):
        heard.append((context.server_name, context.tool_name, progress / total))

    async def on_log(params, context):
        heard.append((context.server_name, params.level))

    with Toolbox(lab_client(callbacks=Callbacks(on_progress=on_progress, on_logging_message=on_log))) as box:
        by_name(box)["report"].invoke({})
    assert heard == [("lab", "report", 0.5), ("lab", "info")]


def test_contract_a_cancellation_names_its_own_request(model, lab_box, tmp_path):
    with Agent(lab_box) as agent, ThreadPoolExecutor() as threads:
        staying = threads.submit(agent.run, script([call("sleep", seconds=2, log=str(tmp_path / "stays"))]))
        leaving = agent.stream(script([call("sleep", seconds=600, log=str(tmp_path / "leaves"))]))
        next(leaving)
        wait_until(lambda: lines("stays") and lines("leaves"))
        leaving.close()
        assert staying.result().answer == "slept"
    wait_until(lambda: lines("leaves") == ["started", "cancelled"])


def test_contract_an_open_question_stalls_no_other_call():
    def elicit(question):
        answers.append(tools["add"].invoke({"a": 1, "b": 2}))

    answers = []
    with Toolbox(lab_client(), elicit=elicit) as box:
        tools = by_name(box)
        tools["interview"].invoke({})
    assert answers == ["3"]
