"""No write is sent twice, whether or not it needed approval: not by the model, a middleware or a parent's retry."""

import asyncio
import itertools
import operator
import sqlite3
import threading
import uuid
from collections import Counter
from typing import Annotated, TypedDict

import pytest
from langchain.agents.middleware import ToolRetryMiddleware, before_model, wrap_model_call, wrap_tool_call
from langchain_core.messages import RemoveMessage, ToolMessage
from langgraph import func
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy, Send, interrupt
from support.model import call, script
from support.servers import busy, lines

import tooldeck
from tooldeck import Agent, ConfigError, RunError
from tooldeck.threads.databases import Sqlite

pytestmark = pytest.mark.usefixtures("model")

THREAD = {"configurable": {"thread_id": "1"}}
RETRY = RetryPolicy(initial_interval=0, jitter=False, retry_on=Exception, max_attempts=4)
HANGS = call("work", tag="a", after="never")
IMPATIENT = {"s": busy(toolTimeout=0.3)}


class State(TypedDict, total=False):
    answer: str
    task: str
    first: dict
    rounds: Annotated[int, operator.add]


def sent():
    return Counter(line.split()[0] for line in lines("ledger") if line.endswith(" began"))


def work(*tags):
    return script(*([call("pay" if tag.startswith("pay") else "work", tag=tag)] for tag in tags))


def graph_of(node, schema=State, **options):
    return StateGraph(schema).add_node("n", node, **options).add_edge(START, "n")


def failing_once_after(tag):
    failures = [ConnectionError()]

    @wrap_model_call
    def fail_once(request, handler):
        if request.messages[-1].text == tag and failures:
            raise failures.pop()
        return handler(request)

    return [fail_once]


def failing_at(*requests):
    numbers = itertools.count(1)

    @wrap_model_call
    def fail(request, handler):
        if next(numbers) in requests:
            raise ConnectionError
        return handler(request)

    return [fail]


def approve_all(graph, **config):
    state = graph.invoke({}, THREAD | config)
    while "__interrupt__" in state:
        state = graph.invoke(Command(resume={shown.id: True for shown in state["__interrupt__"]}), THREAD | config)


def answer_of(result):
    if not result.ok:
        raise RuntimeError(result.error)
    return {"answer": result.answer}


class TestAfterATimeOut:
    def test_the_model_cannot_send_it_again_but_may_repeat_a_read(self):
        look = call("look", tag="b", after="never")
        result = tooldeck.run(script([HANGS], [HANGS], [look], [look]), IMPATIENT)
        assert sent() == {"a": 1, "b": 2}
        assert [made.outcome_unknown for made in result.tool_calls] == [True, False, False, False]

    def test_an_amount_written_another_way_is_the_same_call(self):
        tooldeck.run(script(*([call("work", tag="a", after="never", times=times)] for times in (1, 1.0))), IMPATIENT)
        assert sent() == {"a": 1}

    def test_a_middleware_that_rewrites_the_result_hides_nothing(self, model):
        @wrap_tool_call
        def wrap(request, handler):
            return ToolMessage(f"<result>{len(handler(request).text)}</result>", tool_call_id=request.tool_call["id"])

        first, _ = tooldeck.run(script([HANGS], [HANGS]), IMPATIENT, middleware=[wrap]).tool_calls
        assert (sent(), first.outcome_unknown, first.is_error) == ({"a": 1}, True, True)
        assert "outcome of this call is unknown" in model.requests[1]["messages"][-1]["content"]

    def test_a_middleware_that_retries_does_not_send_it_again(self):
        @wrap_tool_call
        def retry(request, handler):
            return [handler(request) for _ in range(3)][-1]

        (made,) = tooldeck.run(script([HANGS]), IMPATIENT, middleware=[retry]).tool_calls
        assert (sent(), made.outcome_unknown) == ({"a": 1}, True)

    def test_a_parent_remembers_it_over_a_pause_though_its_message_was_replaced(self):
        @before_model
        def scrub(state, runtime):
            last = state["messages"][-1]
            if last.type == "tool":
                return {"messages": [RemoveMessage(last.id), ToolMessage("gone", tool_call_id=last.tool_call_id)]}
            return None

        with Agent(IMPATIENT, middleware=[scrub]) as agent:
            graph = graph_of(agent.graph, MessagesState).compile(InMemorySaver())
            graph.invoke({"messages": [script([HANGS], [call("pay", tag="b")], [HANGS])]}, THREAD)
            graph.invoke(Command(resume=True), THREAD)
        assert sent() == {"a": 1, "b": 1}

    def test_a_parent_remembers_it_over_a_pause_in_the_same_reply(self):
        with Agent(IMPATIENT) as agent:
            graph = graph_of(agent.as_node(lambda _: script([HANGS, call("pay", tag="b")], [HANGS])))
            with pytest.raises(RunError, match='"pay" was not sent'):
                approve_all(graph.compile(InMemorySaver()))
        assert sent()["a"] == 1

    def test_a_later_turn_sends_it_again_only_if_a_person_approves_that(self):
        with Agent(IMPATIENT, approve=True) as agent:
            agent.run(script([HANGS]), thread_id="t")
            (waiting,) = agent.run(script([HANGS]), thread_id="t").pending
            assert "outcome is unknown" in waiting.reason and sent() == {"a": 1}
            assert agent.threads.get("t").turns[-1]["items"][0]["reason"] == waiting.reason
            assert agent.resume("t", {waiting.id: True}).ok and sent() == {"a": 2}

    @pytest.mark.parametrize("middleware", [[], [ToolRetryMiddleware(initial_delay=0)]])
    def test_the_user_s_own_tool_is_not_called_again(self, middleware):
        calls = []

        def post(text: str) -> str:
            """Post it."""
            calls.append(text)
            raise TimeoutError

        result = tooldeck.run(script(*[[call("post", text="a")]] * 2), {}, tools=[post], middleware=middleware)
        assert (calls, result.tool_calls[0].outcome_unknown) == (["a"], True)


def test_a_write_that_is_known_to_be_done_may_be_made_again():
    assert tooldeck.run(work("a", "a"), {"s": busy()}).ok and sent() == {"a": 2}


def test_only_the_note_of_a_write_waits_for_the_disk(monkeypatch):
    statements, connect = [], Sqlite._connect

    def traced(self):
        connection: sqlite3.Connection = connect(self)
        connection.set_trace_callback(lambda sql: statements.append((sql, sent().total())))
        return connection

    monkeypatch.setattr(Sqlite, "_connect", traced)
    tooldeck.run(script([call("look", tag="a")], [call("work", tag="b")]), {"s": busy()}, thread_id="t")
    assert [calls_before for sql, calls_before in statements if sql.endswith("FULL")] == [1]


def test_idempotent_refuses_another_task_or_other_files():
    with Agent({}) as agent:
        options = {"thread_id": "t", "idempotent": True}
        answer = agent.run("One", files=[("a.txt", b"1")], **options).answer
        assert agent.run("One", files=[("a.txt", b"1")], **options).answer == answer
        for task, content in [("Two", b"1"), ("One", b"2")]:
            with pytest.raises(ConfigError, match="has another task"):
                agent.run(task, files=[("a.txt", content)], **options)


@pytest.mark.parametrize("saver", [None, InMemorySaver])
@pytest.mark.parametrize("is_async", [False, True])
class TestUnderARetryPolicy:
    @pytest.fixture
    def retried(self, saver, is_async):
        def invoke(node, schema=State, given=None):
            graph = graph_of(node, schema, retry_policy=RETRY).compile(saver and saver())
            given = given or {}
            return asyncio.run(graph.ainvoke(given, THREAD)) if is_async else graph.invoke(given, THREAD)

        return invoke

    @pytest.fixture
    def agent(self):
        with Agent({"s": busy()}, middleware=failing_once_after("a")) as made:
            yield made

    @pytest.mark.parametrize("depth", [1, 2])
    def test_on_a_subgraph_further_out(self, depth, retried, agent):
        node = agent.as_node(lambda _: work("a", "b"))
        for _ in range(depth):
            node = graph_of(node).compile()
        assert (retried(node)["answer"], sent()) == ("a\nb", {"a": 1, "b": 1})

    def test_when_a_later_node_of_the_subgraph_fails(self, retried):
        failures = [ConnectionError()]

        def flaky(state):
            if failures:
                raise failures.pop()

        with Agent({"s": busy()}) as agent:
            inner = graph_of(agent.graph, MessagesState).add_node("flaky", flaky).add_edge("n", "flaky").compile()
            state = retried(inner, MessagesState, {"messages": [work("a")]})
        assert (state["messages"][-1].text, len(state["messages"]), sent()) == ("a", 4, {"a": 1})

    @pytest.mark.parametrize("thread_id", [None, "t"])
    def test_around_agent_run(self, thread_id, retried, agent):
        state = retried(lambda _: answer_of(agent.run(work("a", "b"), thread_id=thread_id)))
        assert (state["answer"], sent()) == ("a\nb", {"a": 1, "b": 1})

    def test_around_a_one_shot_call(self, retried):
        middleware = failing_once_after("a")
        retried(lambda _: answer_of(tooldeck.run(work("a", "b"), {"s": busy()}, middleware=middleware)))
        assert sent() == {"a": 1, "b": 1}

    def test_around_a_run_that_pauses_and_is_resumed(self, retried, agent):
        def node(state):
            result = agent.run(work("pay", "a", "b"))
            return answer_of(agent.resume(result.thread_id) if result.pending else result)

        assert (retried(node)["answer"], sent()) == ("pay\na\nb", {"pay": 1, "a": 1, "b": 1})

    def test_around_a_task_that_varies(self, retried, agent, model):
        numbers = itertools.count()
        state = retried(lambda _: answer_of(agent.run(f"Try {next(numbers)}. {work('a', 'b', 'a')}")))
        assert state["answer"].startswith("a\n[An earlier attempt made this same call") and sent() == {"a": 2, "b": 1}
        assert 's__work {"tag": "a"}' in model.requests[-1]["messages"][0]["content"]

    def test_but_a_subgraph_that_is_called_twice_does_its_work_twice(self, retried):
        with Agent({"s": busy()}) as agent:
            inner = graph_of(agent.as_node(lambda _: work("a"))).compile()
            retried(lambda state: [inner.invoke(state), inner.invoke(state), agent.run(work("a"))][0])
        assert sent() == {"a": 3}


def test_a_pause_in_a_subgraph_s_second_attempt_repeats_none_of_its_writes():
    with Agent({"s": busy()}, middleware=failing_once_after("a")) as agent:
        first, second = (agent.as_node(lambda _, tags=tags: work(*tags)) for tags in (["a", "b"], ["c", "pay"]))
        inner = graph_of(first).add_node("second", second).add_edge("n", "second").compile()
        graph = graph_of(inner, retry_policy=RETRY).compile(InMemorySaver())
        state = graph.invoke({}, THREAD)
        while "__interrupt__" in state:
            state = graph.invoke(Command(resume=True), THREAD)
    assert sent() == {"a": 1, "b": 1, "c": 1, "pay": 1}


class TestASubgraphThatPauses:
    def test_and_is_then_retried_repeats_no_write_from_before_the_pause(self):
        with Agent({"s": busy()}, middleware=failing_at(5)) as agent:
            first, second = (agent.as_node(lambda _, tags=tags: work(*tags)) for tags in (["a"], ["pay", "b"]))
            inner = graph_of(first).add_node("second", second).add_edge("n", "second").compile()
            approve_all(graph_of(inner, retry_policy=RETRY).compile(InMemorySaver()))
        assert sent() == {"a": 1, "pay": 1, "b": 1}

    def test_takes_no_write_of_another_branch_for_its_own(self):
        with Agent({"s": busy()}, middleware=failing_at(1)) as agent:
            inner = graph_of(agent.as_node(lambda _: work("a", "pay"))).compile()
            graph = StateGraph(State).add_node("n", lambda _: inner.invoke({}) and None, retry_policy=RETRY)
            graph.add_conditional_edges(START, lambda _: [Send("n", {}), Send("n", {})])
            approve_all(graph.compile(InMemorySaver()), max_concurrency=1)
        assert sent() == {"a": 2, "pay": 2}

    def test_does_its_work_again_when_its_node_calls_it_again(self):
        with Agent({"s": busy()}) as agent:
            inner = graph_of(agent.as_node(lambda _: work("pay", "a"))).compile()
            approve_all(graph_of(lambda _: [inner.invoke({}), inner.invoke({})][1]).compile(InMemorySaver()))
        assert sent() == {"pay": 2, "a": 2}

    def test_lets_an_earlier_write_stand_for_one_round_of_a_loop(self):
        with Agent({"s": busy()}, middleware=failing_at(1)) as agent:
            inner = graph_of(agent.as_node(lambda _: work("a"))).add_node("count", lambda _: {"rounds": 1})
            inner.add_node("pay", agent.as_node(lambda _: work("pay"))).add_edge("n", "count").add_edge("pay", "n")
            inner.add_conditional_edges("count", lambda state: {1: "pay", 2: "n", 3: END}[state["rounds"]])
            approve_all(graph_of(inner.compile(), retry_policy=RETRY).compile(InMemorySaver()))
        assert sent() == {"a": 3, "pay": 1}

    @pytest.mark.parametrize("calls", [2, 3])
    def test_takes_no_write_from_before_its_pause_for_that_of_its_next_call(self, calls):
        with Agent({"s": busy()}) as agent:
            inner = graph_of(agent.as_node(lambda _: work("a", "pay"))).compile()
            approve_all(graph_of(lambda _: [inner.invoke({}) for _ in range(calls)][-1]).compile(InMemorySaver()))
        assert sent() == {"a": calls, "pay": calls}

    @pytest.mark.parametrize("asker", ["node", "subgraph", "another subgraph"])
    @pytest.mark.parametrize("depth", [1, 2])
    @pytest.mark.parametrize("failures", [(), (4,)])
    def test_does_its_work_again_after_the_user_s_own_interrupt(self, asker, depth, failures):
        def ask(state):
            interrupt("Again?")

        def twice(state):
            inner.invoke({})
            between(state)
            return inner.invoke({})

        with Agent({"s": busy()}, middleware=failing_at(*failures)) as agent:
            inner = graph_of(agent.as_node(lambda _: work("a")))
            inner = (inner.add_node(ask).add_edge("n", "ask") if asker == "subgraph" else inner).compile()
            between = {"node": ask, "subgraph": id, "another subgraph": graph_of(ask).compile().invoke}[asker]
            graph = graph_of(twice, retry_policy=RETRY)
            approve_all((graph if depth == 1 else graph_of(graph.compile())).compile(InMemorySaver()))
        assert sent() == {"a": 2}


class TestAWriteWhoseAnswerIsLostOnTheWayBack:
    def test_is_not_repeated_after_the_time_limit(self):
        has_stopped = threading.Event()

        class Slow(InMemorySaver):
            def put_writes(self, config, writes, *rest, **options):
                if any(isinstance(it, dict) and it.get("made", {}).get("state") == "done" for _, it in writes):
                    assert has_stopped.wait(60)
                super().put_writes(config, writes, *rest, **options)

        with Agent({"s": busy()}, timeout=5) as agent:
            assert agent.run(work("warm"), timeout=120).ok  # so that starting takes none of those seconds
            retry = RETRY._replace(retry_on=lambda error: has_stopped.set() or error.result.status == "limit")
            inner = graph_of(agent.as_node(lambda _: work("a"))).compile()
            with pytest.raises(RunError) as raised:
                graph_of(inner, retry_policy=retry).compile(Slow()).invoke({}, THREAD)
        assert (sent(), raised.value.result.tool_calls[0].outcome_unknown) == ({"warm": 1, "a": 1}, True)

    def test_is_not_repeated_after_a_middleware_fails_on_its_result(self):
        @wrap_tool_call
        def fail(request, handler):
            handler(request)
            raise ValueError("The audit log is full")

        with Agent({"s": busy()}, middleware=[fail]) as agent:
            result = agent.run(work("a", "a"))
        assert (sent(), result.tool_calls[0].outcome_unknown) == ({"a": 1}, True)

    def test_is_not_repeated_if_it_was_the_user_s_own_tool(self):
        calls = []

        def post(text: str) -> None:
            """Post it."""
            calls.append(text)

        @wrap_tool_call
        def fail(request, handler):
            handler(request)
            raise ValueError("The audit log is full")

        result = tooldeck.run(script(*[[call("post", text="a")]] * 2), {}, tools=[post], middleware=[fail])
        assert (calls, result.tool_calls[0].outcome_unknown) == (["a"], True)


class TestASubgraphThatPausesInALaterAttempt:
    def answer_all(self, graph, decision=True, given=None, *, is_async=False, is_bare=False):
        """Return the last state, and the tag of each call that was shown."""
        invoke = (lambda *args: asyncio.run(graph.ainvoke(*args))) if is_async else graph.invoke
        state, asked = invoke(given or {}, THREAD), []
        while "__interrupt__" in state:
            asked += [shown.value["arguments"]["tag"] for shown in state["__interrupt__"]]
            answers = decision if is_bare else {shown.id: decision for shown in state["__interrupt__"]}
            state = invoke(Command(resume=answers), THREAD)
        return state, asked

    def retried(self, inner, schema=State):
        return graph_of(inner.compile(), schema, retry_policy=RETRY).compile(InMemorySaver())

    @pytest.mark.parametrize("way", ["node", "graph"])
    @pytest.mark.parametrize(("is_async", "is_bare", "record"), [(False, False, True), (True, True, False)])
    def test_asks_once_about_each_call(self, way, is_async, is_bare, record, model):
        task, schema = work("a", "b", "pay1", "pay2"), State if way == "node" else MessagesState
        with Agent({"s": busy()}, middleware=failing_at(2), record=record) as agent:
            graph = self.retried(graph_of(agent.as_node("{task}") if way == "node" else agent.graph, schema), schema)
            given = {"task": task, "messages": [task]}
            state, asked = self.answer_all(graph, given=given, is_async=is_async, is_bare=is_bare)
            statuses = [run.status for run in agent.store.recorded_runs.recent(9)]
        assert (asked, sent(), len(model.requests)) == (["pay1", "pay2"], dict.fromkeys([*"ab", *asked], 1), 5)
        assert (state.get("answer") or state["messages"][-1].text) == "a\nb\npay1\npay2"
        assert len(state.get("messages", ())) in (0, 10) and statuses == (["ok", "error"] if record else [])

    @pytest.mark.parametrize(
        ("decision", "made"), [(False, {}), ({"approved": True, "arguments": {"tag": "less"}}, {"less": 1})]
    )
    def test_obeys_a_denial_or_an_edit(self, decision, made):
        with Agent({"s": busy()}, middleware=failing_at(1)) as agent:
            _, asked = self.answer_all(self.retried(graph_of(agent.as_node(lambda _: work("pay")))), decision)
        assert (asked, sent()) == (["pay"], made)

    @pytest.mark.parametrize(
        "failures", [(1,), (2,), (2, 3), (2, 5), (2, 6), (2, 7), (2, 7, 8), (2, 7, 9), (6,), (6, 8)]
    )
    @pytest.mark.parametrize("depth", [1, 2])
    def test_gives_its_next_node_the_answer_that_it_gave_before(self, failures, depth):
        @wrap_model_call
        def vary(request, handler):
            response = handler(request)
            response.result[0].content += f" {uuid.uuid4()}"
            return response

        with Agent({"s": busy()}, middleware=[*failing_at(*failures), vary]) as agent:
            first = agent.as_node(lambda _: work("a", "b"), result="first")
            second = agent.as_node(lambda state: f"{state['answer']} {work('c', 'pay1', 'd', 'pay2')}")
            inner = graph_of(first).add_node("second", second).add_edge("n", "second")
            state, asked = self.answer_all(self.retried(inner if depth == 1 else graph_of(inner.compile())))
        assert (asked, sent()) == (["pay1", "pay2"], dict.fromkeys([*"abcd", *asked], 1))
        assert len(state["first"]["tool_calls"]) == 2

    @pytest.mark.parametrize("failures", [(1,), (2,), (1, 2), (2, 4), (2, 3), (1, 4)])
    def test_repeats_nothing_if_an_earlier_node_gave_each_attempt_another_task(self, failures):
        with Agent({"s": busy()}, middleware=failing_at(*failures)) as agent:
            inner = graph_of(lambda _: {"task": f"{uuid.uuid4()} {work('a', 'pay1', 'b', 'pay2')}"})
            inner.add_node("work", agent.as_node("{task}")).add_edge("n", "work")
            _, asked = self.answer_all(self.retried(inner))
        assert (set(asked), sent()) == ({"pay1", "pay2"}, dict.fromkeys([*"ab", *asked], 1))

    @pytest.mark.parametrize("failures", [(1, 4), (2, 4), (2, 4, 7), (2, 5, 8), (2, 4, 5, 8)])
    @pytest.mark.parametrize("way", ["node", "graph"])
    def test_repeats_nothing_if_it_is_retried_after_each_resume(self, way, failures):
        tags, schema = ["a", "pay1", "b", "pay2", "c", "pay3"], State if way == "node" else MessagesState
        with Agent({"s": busy()}, middleware=failing_at(*failures)) as agent:
            graph = self.retried(graph_of(agent.as_node("{task}") if way == "node" else agent.graph, schema), schema)
            _, asked = self.answer_all(graph, given={"task": work(*tags), "messages": [work(*tags)]})
        assert (asked, sent()) == (["pay1", "pay2", "pay3"], dict.fromkeys(tags, 1))

    @pytest.mark.parametrize("failing", ["pay1", "b"])
    def test_gives_no_branch_the_work_of_another_that_had_its_turn(self, failing):
        orders = iter([["pay1", "b"], ["b", "pay1"]])
        with Agent({"s": busy()}, middleware=failing_once_after(work(failing))) as agent:
            node, answers = agent.as_node("{task}"), {}
            inner = StateGraph(State).add_node("n", lambda it: answers.update({it["task"]: node.invoke(it)["answer"]}))
            inner.add_conditional_edges(START, lambda _: [Send("n", {"task": work(tag)}) for tag in next(orders)])
            self.answer_all(self.retried(inner))
        results = {task: answer.splitlines()[0] for task, answer in answers.items()}  # a repeat's has a remark too
        assert (results, sent()) == ({work(tag): tag for tag in ("pay1", "b")}, {"pay1": 1, "b": 1})

    def test_asks_once_if_the_first_attempt_never_reached_the_agent(self):
        failures = [ConnectionError()]

        def flaky(state):
            if failures:
                raise failures.pop()

        with Agent({"s": busy()}) as agent:
            inner = graph_of(flaky).add_node("pay", agent.as_node(lambda _: work("a", "pay"))).add_edge("n", "pay")
            _, asked = self.answer_all(self.retried(inner))
        assert (asked, sent()) == (["pay"], {"a": 1, "pay": 1})

    def test_asks_once_if_the_node_is_then_retried_by_itself(self):
        with Agent({"s": busy()}, middleware=failing_at(1, 2, 4)) as agent:
            twice = RETRY._replace(max_attempts=2)
            inner = graph_of(agent.as_node(lambda _: work("pay1", "a", "pay2")), retry_policy=twice)
            _, asked = self.answer_all(self.retried(inner))
        assert (asked, sent()) == (["pay1", "pay2"], {"pay1": 1, "a": 1, "pay2": 1})

    def test_is_stopped_if_its_rounds_have_one_task_and_their_writes_cannot_be_told_apart(self):
        with Agent({"s": busy()}, middleware=failing_at(5, 8)) as agent:
            inner = graph_of(agent.as_node(lambda _: work("a", "pay", "b"))).add_node("count", lambda _: {"rounds": 1})
            inner.add_edge("n", "count").add_conditional_edges("count", lambda it: "n" if it["rounds"] < 3 else END)
            with pytest.raises(RunError, match="make each task different"):
                self.answer_all(self.retried(inner))

    def test_asks_once_in_each_round_of_a_loop(self):
        with Agent({"s": busy()}, middleware=failing_at(1)) as agent:
            inner = graph_of(agent.as_node(lambda _: work("a", "pay"))).add_node("count", lambda _: {"rounds": 1})
            inner.add_edge("n", "count").add_conditional_edges("count", lambda it: "n" if it["rounds"] < 3 else END)
            _, asked = self.answer_all(self.retried(inner))
        assert (asked, sent()) == (["pay"] * 3, {"a": 3, "pay": 3})

    @pytest.mark.parametrize("failures", [(3,), (5,), (6,), (11,), (1, 9)])
    def test_takes_no_write_of_one_round_for_that_of_another(self, failures):
        with Agent({"s": busy()}, middleware=failing_at(*failures)) as agent:
            inner = graph_of(agent.as_node(lambda _: work("a", "pay", "b"))).add_node("count", lambda _: {"rounds": 1})
            inner.add_edge("n", "count").add_conditional_edges("count", lambda it: "n" if it["rounds"] < 3 else END)
            _, asked = self.answer_all(self.retried(inner))
        assert (asked, sent()) == (["pay"] * 3, {"a": 3, "pay": 3, "b": 3})

    def test_repeats_nothing_if_a_loop_s_next_attempt_has_its_tasks_in_another_order(self):
        first, second = work("a", "pay1"), work("b", "pay2")
        orders = iter([[first, second], [second, first]])
        with Agent({"s": busy()}, middleware=failing_at(3)) as agent:
            node = agent.as_node(lambda state: state["first"]["tasks"][state["rounds"]])
            inner = graph_of(lambda _: {"first": {"tasks": next(orders)}}).add_node("work", node)
            inner.add_node("count", lambda _: {"rounds": 1}).add_edge("n", "work").add_edge("work", "count")
            inner.add_conditional_edges("count", lambda it: "work" if it["rounds"] < 2 else END)
            self.answer_all(self.retried(inner))
        assert sent() == {"a": 1, "pay1": 1, "b": 1, "pay2": 1}

    def calling_twice(self, agent, *tasks):
        inner = graph_of(agent.as_node("{task}")).compile()
        calls = graph_of(lambda _: [inner.invoke({"task": it}) for it in tasks][-1], retry_policy=RETRY)
        return calls.compile(InMemorySaver())

    @pytest.mark.parametrize("failure", [4, 5, 6])
    @pytest.mark.parametrize("second", [("a", "pay1"), ("b", "pay2")])
    def test_keeps_two_calls_apart_if_the_last_one_failed(self, failure, second):
        with Agent({"s": busy()}, middleware=failing_at(failure)) as agent:
            _, asked = self.answer_all(self.calling_twice(agent, work("a", "pay1"), work(*second)))
        assert (asked, sent()) == (["pay1", second[1]], Counter(["a", "pay1", *second]))

    @pytest.mark.parametrize("failure", [1, 2, 3])
    def test_stops_where_langgraph_would_give_one_call_another_s_state(self, failure):
        with Agent({"s": busy()}, middleware=failing_at(failure)) as agent:
            graph = self.calling_twice(agent, work("a", "pay1"), work("b", "pay2"))
            with pytest.raises(ConfigError, match='"n" calls several subgraphs'):
                self.answer_all(graph)
        assert set(sent().values()) == {1}

    def test_asks_once_in_a_task_of_the_functional_api(self):
        with Agent({"s": busy()}, middleware=failing_at(2)) as agent:
            inner = graph_of(agent.as_node(lambda _: work("a", "pay"))).compile()

            @func.task(retry_policy=RETRY)
            def pay():
                return inner.invoke({})

            @func.entrypoint(checkpointer=InMemorySaver())
            def twice(given):
                return [pay().result() for _ in range(2)][-1]

            _, asked = self.answer_all(twice)
        assert (asked, sent()) == (["pay"] * 2, {"a": 2, "pay": 2})

    def test_asks_once_in_each_branch(self):
        with Agent({"s": busy()}, middleware=failing_at(1)) as agent:
            node = agent.as_node(lambda _: work("a", "pay"))
            inner = StateGraph(State).add_node("n", lambda state: node.invoke(state) and None)
            inner.add_conditional_edges(START, lambda _: [Send("n", {}), Send("n", {})])
            _, asked = self.answer_all(self.retried(inner))
        assert (asked, sent()) == (["pay"] * 2, {"a": 2, "pay": 2})


class TestOverSeveralAttempts:
    def retry(self, node):
        graph_of(node, retry_policy=RETRY).compile().invoke({})

    def test_a_changed_task_that_failed_at_once_still_has_the_first_one_s_writes(self):
        titles = iter("ABB")
        with Agent({"s": busy()}, middleware=failing_at(2, 3)) as agent:
            node = agent.as_node("{task}")
            self.retry(lambda _: node.invoke({"task": next(titles) + work("a")}))
        assert sent() == {"a": 1}

    def test_and_so_has_one_that_goes_on_in_its_thread(self):
        tasks = iter([work("a"), work("b", "a"), work("b", "a")])
        with Agent({"s": busy()}, middleware=failing_at(2, 4)) as agent:
            self.retry(lambda _: answer_of(agent.run(next(tasks), thread_id="t")))
        assert sent() == {"a": 1, "b": 1}

    def test_two_turns_of_one_thread_each_write_once(self):
        with Agent({"s": busy()}, middleware=failing_at(4, 7)) as agent:
            self.retry(lambda _: [answer_of(agent.run(work(tag), thread_id="t")) for tag in "ab"][1])
        assert sent() == {"a": 1, "b": 1}

    def test_a_task_does_not_take_its_neighbour_s_write_for_its_own(self):
        with Agent({"s": busy()}, middleware=failing_at(1)) as agent:
            self.retry(lambda _: [*map(answer_of, [agent.run(title + work("a")) for title in "AB"])][1])
        assert sent() == {"a": 2}

    def test_tasks_that_are_fanned_out_in_another_order_keep_their_writes(self):
        orders = iter(["ab", "ba"])
        with Agent({"s": busy()}, middleware=failing_at(4)) as agent:
            node = agent.as_node("{task}")
            inner = StateGraph(State).add_node("n", lambda state: node.invoke(state) and None)
            inner.add_conditional_edges(START, lambda _: [Send("n", {"task": work(tag)}) for tag in next(orders)])
            self.retry(inner.compile())
        assert sent() == {"a": 1, "b": 1}


def test_a_node_may_have_a_time_out():
    with Agent({"s": busy()}) as agent:
        graph = graph_of(agent.as_node(lambda _: work("a")), timeout=600).compile()
        assert asyncio.run(graph.ainvoke({}))["answer"] == "a"
