"""Revision 2026-07-28: when it is spoken, and what is known of a call that takes several rounds."""

import contextlib
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.either_sdk import IS_MCP2
from support.loopback import LoopbackServer, Reply
from support.model import call, script
from support.servers import HERE, by_name, lab, lines, raw, status_of, wait_until

from tooldeck import Agent, Toolbox

MODERN = "2026-07-28"
needs_mcp2 = pytest.mark.skipif(not IS_MCP2, reason="It needs mcp 2. Run `make test-mcp2`.")
QUESTION = {"method": "elicitation/create", "params": {"message": "Sure?", "requestedSchema": {"type": "object"}}}
ASKING = {"resultType": "input_required", "inputRequests": {"q": QUESTION}, "requestState": "s1"}
TASK = {"resultType": "task", "taskId": "t1", "status": "working", "pollIntervalMs": 10}
SENT = {"content": [{"type": "text", "text": "sent"}]}
WORKING = {"status": "working", "pollIntervalMs": 10}


@contextlib.contextmanager
def sdk_server(mode, transport):
    command = [sys.executable, str(HERE / "modern_server.py"), mode]
    if transport == "stdio":
        yield {"command": command[0], "args": command[1:]}
        return
    with subprocess.Popen([*command, "http"], stdout=subprocess.PIPE) as process:
        try:
            yield {"url": f"http://127.0.0.1:{int(process.stdout.readline())}/mcp"}
        finally:
            process.kill()


@pytest.fixture(scope="module", params=["stdio", "http"])
def box(request):
    with sdk_server("modern", request.param) as entry, Toolbox({"s": entry}, lazy=False) as box:
        yield box


class Scripted(LoopbackServer):
    """Speaks only the new revision. Calls and polls get the `replies` in order, and then the last again."""

    def __init__(self, *replies):
        super().__init__()
        self.replies, self.received = list(replies), []

    def sent(self, method):
        return [message["params"] for message in self.received if message["method"] == method]

    def handle(self, request):
        message = request.json()
        self.received.append(message)
        result = {"supportedVersions": [MODERN], "tools": [{"name": "send"}, {"name": "odd", "inputSchema": None}]}
        if message["method"] == "initialize":
            error = {"code": -32022, "message": "Unsupported protocol version", "data": {"supported": [MODERN]}}
            return Reply({"jsonrpc": "2.0", "id": message["id"], "error": error}, 400)
        if message["method"] in ("tools/call", "tasks/get"):
            result = self.replies.pop(0) if self.replies[1:] else self.replies[0]
        if isinstance(result, int):
            return Reply("trouble", result)
        return Reply({"jsonrpc": "2.0", "id": message["id"], "result": result})


def send(server, elicit=lambda question: {}, **keys):
    with Agent({"s": {"url": server.origin, **keys}}, elicit=elicit) as agent:
        (made,) = agent.run(script([call("send")], "done")).tool_calls
    return made


def test_a_protocol_that_does_not_exist_is_refused():
    with Toolbox({"s": lab(protocol="2")}) as box:
        assert f'"protocol" must be "2025-11-25" or "{MODERN}"' in status_of(box).problem


@pytest.mark.skipif(IS_MCP2, reason="It is about mcp 1.")
@pytest.mark.parametrize("keys", [{}, {"protocol": MODERN}])
def test_under_mcp_1_the_extra_is_named(keys):
    with Scripted() as server, Toolbox({"s": {"url": server.origin, **keys}}) as box:
        assert 'only with the "mcp2" extra' in status_of(box).problem


@pytest.mark.skipif(IS_MCP2, reason="It is about mcp 1.")
@pytest.mark.usefixtures("model")
def test_under_mcp_1_a_question_that_a_stateless_server_cannot_ask_names_the_extra():
    class Stateless(Scripted):
        def handle(self, request):
            message = request.json()
            if "id" not in message:
                return Reply("", 202)
            about = {"name": "s", "version": "1"}
            greeting = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}
            refusal = {"code": -32600, "message": "this transport context has no back-channel"}
            replies = {"initialize": {"result": greeting}, "tools/call": {"error": refusal}}
            if message["method"] in replies:
                return Reply({"jsonrpc": "2.0", "id": message["id"], **replies[message["method"]]})
            return super().handle(request)

    with Stateless() as server:
        assert 'only with the "mcp2" extra' in send(server).result


@needs_mcp2
@pytest.mark.usefixtures("model")
def test_a_stateless_servers_question_is_answered():
    with sdk_server("stateless", "http") as entry, Agent({"s": entry}, elicit=lambda _: {"name": "Ann"}) as agent:
        assert agent.run(script([call("greet", topic="Who?")])).answer == "Hello Ann"


def test_a_server_written_for_the_other_major_is_named_as_such():
    module, major = ("fastmcp", 1) if IS_MCP2 else ("mcpserver", 2)
    with Toolbox({"s": {"command": "python", "args": ["-c", f"import mcp.server.{module}"]}}) as box:
        assert f"written for mcp {major}" in status_of(box).problem


@needs_mcp2
@pytest.mark.parametrize(
    ("mode", "transport", "keys", "spoken"),
    [
        ("both", "stdio", {}, "2025-11-25"),
        ("both", "stdio", {"protocol": MODERN}, MODERN),
        ("both", "http", {}, "2025-11-25"),
        ("stateless", "http", {}, MODERN),
        ("stateless", "http", {"protocol": "2025-11-25"}, "2025-11-25"),
    ],
)
def test_the_earlier_revision_is_kept_unless_it_falls_short(mode, transport, keys, spoken):
    with sdk_server(mode, transport) as entry, Toolbox({"s": entry | keys}) as box:
        assert by_name(box)["revision"].invoke({}) == spoken


@needs_mcp2
def test_a_working_server_is_kept_if_it_claims_the_new_revision_and_then_fails_in_it():
    class Claiming(Scripted):
        def handle(self, request):
            message = request.json()
            if "id" not in message:
                return Reply("", 202)
            if message["method"] == "initialize":
                about = {"name": "s", "version": "1"}
                result = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": about}
                return Reply({"jsonrpc": "2.0", "id": message["id"], "result": result})
            if request.headers["mcp-protocol-version"] == MODERN and message["method"] != "server/discover":
                return Reply("Unsupported protocol version", 400)
            return super().handle(request)

    with Claiming(SENT) as server, Toolbox({"s": {"url": server.origin}}) as box:
        assert by_name(box)["send"].invoke({}) == "sent"
    assert [len(server.sent(method)) for method in ("server/discover", "tools/call")] == [1, 1]


@needs_mcp2
def test_a_named_revision_that_the_server_lacks_says_so():
    with Toolbox({"s": raw("t", entry={"protocol": MODERN})}) as box:
        assert 'remove its "protocol"' in status_of(box).problem


@needs_mcp2
def test_runs_that_share_a_server_each_get_their_own_question(agent):
    both_asked = threading.Barrier(2)

    def run_as(name):
        def elicit(question):
            both_asked.wait(60)
            return {"name": f"{name} of {question.message}"}

        return agent.run(script([call("greet", topic=name.upper())]), elicit=elicit).answer

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(run_as, ["ann", "bob"])) == ["Hello ann of ANN", "Hello bob of BOB"]


@needs_mcp2
def test_an_argument_is_mirrored_in_its_header_and_a_changed_list_is_read(box):
    assert by_name(box)["locate"].invoke({"region": "华北 2"}) == "华北 2"
    by_name(box)["grow"].invoke({})
    assert wait_until(lambda: by_name(box).get("grown")).invoke({}) == "new"


@needs_mcp2
def test_a_cancellation_reaches_the_tool(agent, tmp_path):
    with contextlib.closing(agent.stream(script([call("sleep", log=str(tmp_path / "log"))]))) as events:
        next(events)
        wait_until(lambda: lines("log"))
    wait_until(lambda: lines("log") == ["cancelled"])


@needs_mcp2
def test_a_retry_carries_the_answer_and_the_state_of_its_own_round(model):
    with Scripted(ASKING, {"resultType": "input_required", "requestState": "s2"}, SENT) as server:
        assert send(server).result == "sent"
    assert [(sent.get("requestState"), sent.get("inputResponses")) for sent in server.sent("tools/call")] == [
        (None, None),
        ("s1", {"q": {"action": "accept", "content": {}}}),
        ("s2", None),
    ]


@needs_mcp2
def test_a_tasks_question_is_answered_once_and_a_failed_poll_is_repeated(model):
    waiting = {"status": "input_required", "inputRequests": {"q": QUESTION}}
    with Scripted(TASK, waiting, waiting, 503, {"status": "completed", "result": SENT}) as server:
        assert send(server).result == "sent"
    assert [len(server.sent(method)) for method in ("tools/call", "tasks/update", "tasks/cancel")] == [1, 1, 0]


@needs_mcp2
@pytest.mark.parametrize(
    ("replies", "cause", "is_unknown"),
    [
        ([ASKING, 404], "HTTP 404", True),
        ([ASKING, 429], "HTTP 429", True),
        ([ASKING], "still asked for input", True),
        ([{**ASKING, "inputRequests": {"q": {"method": "roots/list"}}}], 'needs "roots"', True),
        ([TASK, 404], "whose end is not known", True),
        ([TASK, {"status": "failed", "error": {"code": 1, "message": "no funds"}}], "no funds", False),
        ([{"resultType": "input_required"}], "has no new input", True),
        ([ASKING, {"resultType": "input_required", "inputRequests": {}}], "has no new input", True),
        ([TASK, {"status": "completed"}], "gave no result", True),
        ([{"resultType": "promise"}], "unknown type", True),
    ],
)
def test_a_failure_in_a_later_round_never_starts_the_call_again(model, replies, cause, is_unknown):
    with Scripted(*replies) as server:
        made = send(server)
    assert made.is_error and cause in made.result and made.outcome_unknown is is_unknown
    assert sum("requestState" not in sent for sent in server.sent("tools/call")) == 1


@needs_mcp2
def test_a_server_that_keeps_no_state_is_not_sent_the_same_refusal_again(model):
    with Scripted({**ASKING, "requestState": None}) as server:
        made = send(server, elicit=lambda question: None)
    assert made.outcome_unknown and len(server.sent("tools/call")) == 2


@needs_mcp2
def test_a_person_may_agree_twice_while_a_server_waits_for_them(model):
    with Scripted(*[{**ASKING, "requestState": None}] * 2, SENT) as server:
        assert send(server).result == "sent"


@needs_mcp2
def test_a_tasks_bare_result_is_read_as_a_calls_is(model):
    with Scripted(TASK, {"status": "completed", "result": "sent"}) as server:
        assert send(server).result == "sent"


@needs_mcp2
def test_a_task_is_cancelled_before_its_toolbox_has_closed():
    with Scripted(TASK, WORKING) as server, ThreadPoolExecutor() as pool:
        with Toolbox({"s": {"url": server.origin}}) as box:
            calling = pool.submit(by_name(box)["send"].invoke, {})
            wait_until(lambda: server.sent("tasks/get"))
        assert [sent["taskId"] for sent in server.sent("tasks/cancel")] == ["t1"]
        assert "whose end is not known" in calling.result()


@needs_mcp2
def test_a_task_is_cancelled_at_the_tools_time_limit(model):
    with Scripted(TASK, WORKING) as server, Agent({"s": {"url": server.origin, "toolTimeout": 1}}) as agent:
        (made,) = agent.run(script([call("send")], "done")).tool_calls
        assert wait_until(lambda: server.sent("tasks/cancel"))[0]["taskId"] == "t1"
    assert made.outcome_unknown and "toolTimeout" in made.result


@needs_mcp2
def test_a_fastmcp_object_whose_tool_requires_tasks(model):
    from fastmcp import FastMCP
    from fastmcp.utilities.tasks import TaskConfig
    from fastmcp_tasks import TasksExtension

    server = FastMCP("jobs")
    server.add_extension(TasksExtension())

    @server.tool(task=TaskConfig(mode="required"))
    async def export() -> str:
        return "exported"

    with Agent(server) as agent:
        assert agent.run(script([call("export")])).answer == "exported"


@needs_mcp2
def test_one_graph_has_langchains_agent_and_ours_and_resumes_in_another_process():
    def application(step):
        command = [sys.executable, HERE / "beside_langchain.py", HERE / "modern_server.py", step]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=120).stdout)

    assert (application("start"), lines("log")) == ([MODERN, ["erase"], None], [])
    assert (application("resume"), lines("log")) == ([MODERN, [], "Erased."], ["erased"])
