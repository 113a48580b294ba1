import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from support.loopback import LoopbackServer, Reply
from support.model import call, chat_openai, script
from support.servers import busy, by_name, lines, raw, status_of, wait_until

from tooldeck import Agent, Toolbox


def test_what_an_abandoned_call_sends_later_reaches_nobody(model):
    asked = []
    with Agent({"s": busy(toolTimeout=2)}, elicit=lambda question: asked.append(question.message) or {}) as agent:
        agent.run(script([call("work", tag="ann", after="bob began", notify="message", ask="Ann's card?")]))
        events = list(agent.stream(script([call("work", tag="bob", after="ann ended")])))
        assert "ann got decline" in lines("ledger") and not asked
        assert all(event.type != "log" for event in events)
        assert any("was declined" in event.text for event in events if event.type == "warning")
        agent.run(script([call("work", tag="cy", ask="Cy's card?")]))
    assert asked == ["Cy's card?"]


@pytest.mark.parametrize(("is_deleted", "heard"), [(False, ["Ann's card?"]), (True, [])])
def test_a_thread_hears_its_own_abandoned_call_but_a_new_one_of_its_name_does_not(is_deleted, heard, model):
    asked = []
    with Agent({"s": busy(toolTimeout=2)}, elicit=lambda question: asked.append(question.message) or {}) as agent:
        agent.run(script([call("work", tag="ann", after="bob began", ask="Ann's card?")]), thread_id="t")
        if is_deleted:
            agent.threads.delete("t")
        agent.run(script([call("work", tag="bob", after="ann ended")]), thread_id="t")
    assert "ann ended" in lines("ledger") and asked == heard


def test_a_call_that_is_never_answered_costs_one_question_and_a_restart(model):
    with Agent({"s": busy(toolTimeout=2)}, elicit=lambda question: {}) as agent:
        agent.run(script([call("work", after="never")]))
        result = agent.run(script([call("work", tag="a", ask="?")], [call("work", tag="b", ask="?")]))
    assert {"a got decline", "b got accept"} <= set(lines("ledger")) and "was restarted" in result.answer


@pytest.mark.parametrize(("shares_model", "outcome"), [(True, "bob was served"), (False, "bob was refused")])
def test_two_runs_share_a_servers_sampling_only_if_they_share_the_model(shares_model, outcome, model):
    with Agent({"s": busy(sampling=True)}) as agent, ThreadPoolExecutor() as pool:
        ann = pool.submit(agent.run, script([call("work", tag="ann", after="bob ended")]))
        wait_until(lambda: "ann began" in lines("ledger"))
        other = agent if shares_model else Agent(agent.toolbox, model=chat_openai())
        tracer = RunCollectorCallbackHandler()
        bob = other.run(script([call("work", tag="bob", sample=True)]), config={"callbacks": [tracer]})
        assert outcome in lines("ledger") and ann.result().status == "ok"
    assert ("was refused" in str(bob.warnings)) != shares_model
    assert "secret of bob" not in prompts_in(tracer.traced_runs)


def test_sampling_is_traced_for_a_sole_run_and_refused_for_an_abandoned_call(model):
    with Agent({"s": busy(sampling=True, toolTimeout=3)}) as agent:
        tracer = RunCollectorCallbackHandler()
        agent.run(script([call("work", tag="cy", sample=True)]), config={"callbacks": [tracer]})
        agent.run(script([call("work", tag="ann", after="bob began", sample=True)]))
        agent.run(script([call("work", tag="bob", after="ann ended")]))
    assert {"cy was served", "ann was refused"} <= set(lines("ledger"))
    assert "secret of cy" in prompts_in(tracer.traced_runs)


def prompts_in(runs):
    return "".join(str(run.inputs) + prompts_in(run.child_runs) for run in runs)


@pytest.mark.parametrize("depth", [150, 400, 900, 100_000])
def test_a_deeply_nested_result_ends_its_own_call_and_no_other(depth, model):
    with Agent({"s": busy(toolTimeout=20)}) as agent:
        result = agent.run(script([call("work", depth=depth)], [call("work", tag="next")], "ok"), thread_id="t")
        assert agent.run("hi", thread_id="t").status == "ok"
    deep, following = result.tool_calls
    assert "bottom" in deep.result or "nested too deeply" in deep.result
    assert following.result == "next" and json.dumps(result.to_dict())


def test_a_long_result_belongs_to_its_thread(model):
    with Agent({"s": raw("t", results={"t": {"content": [{"type": "text", "text": "payroll " * 9000}]}})}) as agent:
        key = re.search(r'id "(\w+)"', agent.run(script([call("t")], "ok"), thread_id="ann").tool_calls[0].result)[1]
        read = script([call("read_result", id=key)])
        assert "payroll" in agent.run(read, thread_id="ann").answer
        assert "No result" in agent.run(read, thread_id="bob").answer
        agent.threads.delete("ann")
        assert "No result" in agent.run(read, thread_id="ann").answer


def test_the_model_is_told_of_a_restart_once(model):
    for steps in ([[call("work", tag="a")]], [[call("look", tag="b")], [call("work", tag="c")]]):
        with Agent({"s": busy()}) as agent:
            result = agent.run(script(*steps), thread_id="t")
    assert re.fullmatch(r'b\n\[Server "s" was restarted .*\]\nc', result.answer)
    assert [made.result for made in result.tool_calls] == ["b", "c"]


def test_a_busy_server_is_not_killed_for_its_queue():
    with Toolbox({"s": busy("queue", toolTimeout=2)}) as box, ThreadPoolExecutor(12) as pool:
        work = by_name(box)["work"]
        results = list(pool.map(work.invoke, [{"tag": "a", "seconds": 0.4}] * 12))
        assert any("did not answer" in result for result in results)
        wait_until(lambda: lines("ledger").count("a ended") == 12, 20)
        assert work.invoke({"tag": "b"}) == "b" and lines("ledger").count("listed") == 1


def test_floods_cost_one_listing_and_a_bounded_number_of_events(model):
    floods = [call("work", notify="tools/list_changed", times=300), call("work", notify="message", times=50_000)]
    with Agent({"s": busy()}) as agent:
        events = list(agent.stream(script(floods, "ok")))
    assert lines("ledger").count("listed") == 2 and 0 < sum(event.type == "log" for event in events) < 10_000


def test_paging_goes_past_an_empty_cursor_and_a_tool_that_requires_tasks_is_left_out(caplog):
    with Toolbox({"s": busy()}) as box:
        assert [tool.name for tool in box.tools()] == ["s__look", "s__send", "s__pay", "s__work"]
    assert "requires MCP tasks" in caplog.text


def test_only_the_first_run_waits_for_a_server_that_hangs(model):
    config = {"s": raw(hang=True, entry={"startupTimeout": 3})}
    for words in ("unavailable: it did not answer", "unavailable: at its last start"):
        with Agent(config) as agent:
            assert words in agent.run("hi").warnings[0]


class Refusing(LoopbackServer):
    """Answers a call with the HTTP status that is its argument."""

    def __init__(self):
        super().__init__()
        self.sessions, self.statuses, self.times, self.greeting = 0, [], [], None

    def handle(self, request):
        message = request.json() if request.method == "POST" else {}
        result = {"tools": [{"name": "t"}]}
        if "id" not in message:
            return Reply("", 202 if message else 405)
        if message["method"] == "initialize":
            if self.greeting:
                return self.greeting
            self.sessions += 1
            result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "r", "version": "1"}}
        if message["method"] == "tools/call":
            return self.called(message["id"], **message["params"]["arguments"])
        return Reply({"jsonrpc": "2.0", "id": message["id"], "result": result}, headers={"mcp-session-id": "s"})

    def called(self, request_id, status, wait="900"):
        self.statuses.append(status)
        self.times.append(time.monotonic())
        return Reply("the reason", status, {"retry-after": wait} if status == 429 else {})


class Breaking(Refusing):
    """Drops the connection before its reply or in the middle of it, and holds other calls until it is released."""

    def __init__(self):
        super().__init__()
        self.calls, self.released = [], threading.Event()

    def called(self, request_id, when):
        def half():
            yield "{"
            raise ConnectionResetError

        self.calls.append(when)
        if when == "before":
            raise ConnectionResetError
        if when == "during":
            return Reply(half())
        if when == "too deep":
            return Reply("[" * 400 + "]" * 400)
        self.released.wait(60)
        return Reply({"jsonrpc": "2.0", "id": request_id, "result": {"content": [{"type": "text", "text": "whole"}]}})


def test_a_refused_call_fails_alone_and_is_sent_again_only_after_404():
    with Refusing() as server, Toolbox({"s": {"url": server.origin}}) as box:
        tool = by_name(box)["t"]
        for status in (400, 403, 502):
            assert re.search(f"HTTP {status}.*the reason", tool.invoke({"status": status}))
        assert server.sessions == 1
        tool.invoke({"status": 404})
        assert "900 s" in tool.invoke({"status": 429})
        assert "was not sent" in tool.invoke({"status": 429})
    assert server.statuses == [400, 403, 502, 404, 404, 429]


def test_a_short_retry_after_is_waited_out(model):
    with Refusing() as server, Agent({"s": {"url": server.origin}}) as agent:
        agent.run(script([call("t", status=429, wait="1")], [call("t", status=403)]))
    assert server.statuses == [429, 403] and server.times[1] - server.times[0] >= 0.95


@pytest.mark.parametrize(("when", "cause"), [("before", "closed"), ("during", "closed"), ("too deep", "too deeply")])
def test_a_broken_reply_fails_its_own_call_alone(when, cause):
    with Breaking() as server, Toolbox({"s": {"url": server.origin}}) as box, ThreadPoolExecutor() as pool:
        tool = by_name(box)["t"]
        other = pool.submit(tool.invoke, {"when": "never"})
        wait_until(lambda: server.calls)
        broken = tool.invoke({"when": when})
        server.released.set()
        assert other.result() == tool.invoke({"when": "never"}) == "whole"
    assert cause in broken and "may have had effects" in broken
    assert server.sessions == 1 and server.calls.count(when) == 1


class Mislabelling(Refusing):
    """Answers a call as it is told to. With no body given, it sends the right reply."""

    def called(self, request_id, kind, body=None, status=200):
        whole = {"jsonrpc": "2.0", "id": request_id, "result": {"content": [{"type": "text", "text": "whole"}]}}
        return Reply(whole if body is None else body, status, {"content-type": kind})


@pytest.mark.parametrize("kind", ["text/plain", "text/html", "application/json-rpc", ""])
def test_a_reply_is_read_whatever_its_content_type(kind):
    with Mislabelling() as server, Toolbox({"s": {"url": server.origin, "toolTimeout": 20}}) as box:
        assert by_name(box)["t"].invoke({"kind": kind}) == "whole"


@pytest.mark.parametrize(
    ("kind", "body", "status", "cause"),
    [
        ("text/plain", "Back soon", 200, "It said: Back soon"),
        ("text/plain", "", 204, "HTTP 204 holds no MCP reply"),
        ("text/html", "<p>Sign in", 200, "a web page"),
        ("application/json", {"message": "Over quota"}, 200, "Over quota"),
        ("application/json", {"jsonrpc": "2.0", "id": None, "error": {"code": 1, "message": "Oops"}}, 200, "Oops"),
        ("application/json", {"jsonrpc": "2.0", "id": 999, "result": {}}, 200, "no MCP reply"),
    ],
)
def test_a_success_that_holds_no_reply_fails_without_a_wait(kind, body, status, cause):
    with Mislabelling() as server:
        config = {"s": {"url": server.origin, "toolTimeout": 20, "type": "streamable-http"}}
        with Toolbox(config) as box:
            said = by_name(box)["t"].invoke({"kind": kind, "body": body, "status": status})
            assert cause in said and "may have had effects" in said
            assert by_name(box)["t"].invoke({"kind": "application/json"}) == "whole" and server.sessions == 1
        server.greeting = Reply(body, status, {"content-type": kind})
        with Toolbox(config, lazy=False) as box:
            assert not box.tools() and cause in status_of(box).problem


def test_a_call_whose_server_would_not_start_has_a_known_outcome(model):
    with Refusing() as server:
        config = {"s": {"url": server.origin, "type": "streamable-http"}}
        with Toolbox(config) as box:
            assert box.tools()  # which are remembered, so the next start waits for a call
        server.greeting = Reply("down", 503)
        with Agent(config) as agent:
            result = agent.run(script([call("t", status=200)], "done"))
    (made,) = result.tool_calls
    assert made.is_error and "HTTP 503" in made.result and "may have" not in made.result
    assert not made.outcome_unknown and "unknown" not in str(result.warnings)


def test_a_server_of_a_later_revision_is_named_as_such():
    error = {"code": -32022, "message": "Unsupported protocol version", "data": {"supported": ["2026-07-28"]}}
    with Refusing() as server:
        server.greeting = Reply({"jsonrpc": "2.0", "id": 0, "error": error}, 400)
        with Toolbox({"s": {"url": server.origin}}) as box:
            assert "speaks only MCP revision 2026-07-28" in status_of(box).problem
