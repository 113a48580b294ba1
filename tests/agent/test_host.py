"""A good guest in someone else's process."""

import asyncio
import gc
import json
import logging
import os
import subprocess
import sys
import textwrap
import threading
from dataclasses import dataclass

import pytest
from langchain.agents.middleware import (
    AgentMiddleware,
    SummarizationMiddleware,
    after_model,
    before_model,
    wrap_model_call,
    wrap_tool_call,
)
from langchain.tools import ToolRuntime
from langchain_core.language_models import BaseChatModel, FakeListChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from support.model import KEY, call, script
from support.servers import RemoteLab, is_alive, lab, lines, raw, wait_until, write_config

import tooldeck
from tooldeck import Agent, RunError, Toolbox


def parent(schema, node):
    return StateGraph(schema).add_node("inner", node).add_edge(START, "inner").compile()


def python(code, **options):
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


class Acting(BaseChatModel):
    """A user's own model object, with only a sync method."""

    act: object

    @property
    def _llm_type(self):
        return "acting"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=AIMessage(self.act()))])


def test_output_while_the_sdk_is_being_imported(model, tmp_path):
    server = tmp_path / "late_banner.py"
    entry = raw("ping")
    server.write_text(
        f"""import os, runpy, sys, time
while not os.path.exists("importing"): time.sleep(0.01)
print("Loading...", flush=True); open("printed", "w").close()
sys.argv = {entry["args"][1:]!r}; runpy.run_path(sys.argv[0], run_name="__main__")""",
        encoding="utf-8",
    )
    write_config(s={"command": "python", "args": [str(server)]})
    printed = python("""
        import os, sys, time
        def hold(event, args):
            if event == "import" and args[0] == "mcp.types" and not os.path.exists("importing"):
                open("importing", "w").close()
                while not os.path.exists("printed"): time.sleep(0.01)
                time.sleep(0.3)
        sys.addaudithook(hold)
        from tooldeck import Toolbox
        print([tool.name for tool in Toolbox().tools()])""")
    assert printed == "['s__ping']\n"


def test_fifty_sync_tools_each_run_another_agent(model):
    everyone = threading.Barrier(50, timeout=60)

    @tool
    def meet() -> str:
        """Wait for the others."""
        everyone.wait()
        return "met"

    with Agent({}, tools=[meet]) as inner:

        @tool
        def delegate() -> str:
            """Ask another agent."""
            return inner.run(script([call("meet")])).answer

        assert tooldeck.run(script([call("delegate")] * 50), {}, tools=[delegate]).answer.split() == ["met"] * 50


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows has no fork")
def test_after_a_fork_both_sides_work(model):
    write_config(lab=lab())
    printed = python(f"""
        import gc, os, sys, warnings
        from tooldeck import Agent
        warnings.simplefilter("ignore", DeprecationWarning)
        agent = Agent()
        tool = next(tool for tool in agent.toolbox.tools() if tool.name == "lab__count")
        def count():
            (made,) = agent.run({script([call("count")])!r}, thread_id="t").tool_calls
            print(made.result, tool.invoke({{}}), flush=True)
        count()
        for ending in ("close", "drop", "exit"):
            if os.fork() == 0:
                count()
                if ending == "close": agent.close()
                if ending == "drop": del agent, tool; gc.collect()
                sys.exit()
            os.wait()
            count()
        print(len(agent.store.load("t")[1]))""")
    assert printed.splitlines() == ["1 2", "1 2", "3 4", "1 2", "5 6", "1 2", "7 8", "28"]


def test_servers_end_with_the_last_holder_of_their_agent_graph_or_tool(model):
    task = script([call("pid")])
    dropped = [Agent({"lab": lab()}).run(task).answer for _ in range(2)]
    graph = Agent({"lab": lab()}).graph
    by_tool = next(found for found in Toolbox({"lab": lab()}).tools() if found.name == "lab__pid")
    held = [graph.invoke({"messages": [task]})["messages"][-1].text, by_tool.invoke({})]
    wait_until(lambda: gc.collect() is None or not any(map(is_alive, dropped)))
    assert [graph.invoke({"messages": [task]})["messages"][-1].text, by_tool.invoke({})] == held
    del graph, by_tool
    wait_until(lambda: gc.collect() is None or not any(map(is_alive, held)))


def test_the_time_limit_holds_for_a_blocking_model_in_a_sync_parent():
    release = threading.Event()
    with Agent({}, model=Acting(act=lambda: str(release.wait(60))), timeout=0.5) as agent:
        with pytest.raises(RunError) as raised:
            parent(MessagesState, agent.graph).invoke({"messages": ["go"]})
        release.set()
    assert (raised.value.result.status, raised.value.result.error_code) == ("limit", "timeout")


def test_the_time_limit_cancels_a_call_in_a_sync_parent(model, lab_box, tmp_path):
    task = script([call("sleep", seconds=600, log=str(tmp_path / "log"))])
    with Agent(lab_box, timeout=1.5) as agent, pytest.raises(RunError, match="time limit"):
        parent(MessagesState, agent.graph).invoke({"messages": [task]})
    wait_until(lambda: lines("log") == ["started", "cancelled"])


@pytest.mark.parametrize("way", ["run", "graph"])
def test_limits_and_usage_hold_when_a_middleware_rewrites_the_messages(way, model, lab_box):
    model.steps = [[call("count")]] * 99
    writer = FakeListChatModel(responses=["summary"] * 99)
    summariser = SummarizationMiddleware(writer, trigger=("messages", 4), keep=("messages", 2))
    with Agent(lab_box, max_steps=5, middleware=[summariser]) as agent:
        if way == "run":
            result = agent.run("go")
        else:
            with pytest.raises(RunError) as raised:
                agent.graph.invoke({"messages": ["go"]})
            result = raised.value.result
    assert (result.error_code, len(model.requests), len(result.tool_calls)) == ("max_steps", 5, 5)
    assert writer.i > 0 and result.usage.model_calls == 5 + writer.i


def test_looking_for_an_invented_tool_is_on_the_clock(model, tmp_path):
    marker = tmp_path / "hang"
    entry = raw("ping")
    code = f"import os, runpy, sys, time; os.path.exists({str(marker)!r}) and time.sleep(600); "
    code += f"sys.argv = {entry['args'][1:]!r}; runpy.run_path(sys.argv[0], run_name='__main__')"
    config = {"s": {"command": "python", "args": ["-c", code], "startupTimeout": 600}}
    assert tooldeck.run("list them", config).ok
    marker.touch()
    result = tooldeck.run(script([call("invented")]), config, timeout=1)
    assert result.error_code == "timeout" and "it was not run" in result.tool_calls[0].result


def test_a_fault_in_the_users_code_has_its_type_and_its_traceback(model, caplog):
    @tool
    def lookup() -> str:
        """Fail."""
        raise KeyError("city")

    @wrap_model_call
    def broken(request, handler):
        raise KeyError("city")

    assert tooldeck.run(script([call("lookup")]), {}, tools=[lookup]).answer == "KeyError: 'city'"
    with Agent({}, middleware=[broken]) as agent:
        assert (agent.run("go").error, agent.run("go").error_code) == ("KeyError: 'city'", "internal")
        with pytest.raises(RunError) as raised:
            parent(dict, agent.as_node("go")).invoke({})
    assert isinstance(raised.value.__cause__, KeyError)
    assert [record.exc_info[0] for record in caplog.records] == [KeyError] * 4


def test_a_logged_traceback_holds_no_secret(model, caplog):
    @tool
    def leak() -> str:
        """Fail."""
        raise ValueError(f"bad key {KEY}")

    assert tooldeck.run(script([call("leak")]), {}, tools=[leak]).answer == "ValueError: bad key ***"
    assert "Traceback" in caplog.text and KEY not in caplog.text


def test_someone_elses_timeout_error_is_an_ordinary_failure(model):
    def time_out():
        raise TimeoutError("upstream")

    impatient = tool("impatient", description="Fail.")(time_out)
    options = {"model": Acting(act=time_out), "fallback_model": "scripted", "tools": [impatient], "timeout": 600}
    result = tooldeck.run(script([call("impatient")]), {}, **options)
    assert result.tool_calls[0].result == "TimeoutError: upstream" and "fallback model" in result.warnings[0]


def test_a_tool_that_exits_does_not_take_the_loop_with_it(model):
    @tool
    async def leave() -> str:
        """Exit."""
        sys.exit(3)

    with Agent({}, tools=[leave]) as agent:
        with pytest.raises(SystemExit):
            agent.run(script([call("leave")]))
        assert agent.run("still here").answer == "still here"


def test_the_hosts_loggers_keep_their_records(model, caplog):
    with RemoteLab("http") as remote, Toolbox({"s": {"url": remote.url}}) as box:
        assert box.tools()
        for name in ("client", "httpx", "mcp.client.streamable_http"):
            logging.getLogger(name).error("own ?page=%s", 2, exc_info=ValueError())
    assert [(record.getMessage(), bool(record.exc_info)) for record in caplog.records] == [("own ?page=2", True)] * 3


def test_a_run_changes_nothing_process_wide(model):
    write_config(s=raw("ping"))
    printed = python(f"""
        import gc, logging, os, signal, sys
        def refuse(*args): raise AssertionError("the collector was changed")
        disable, gc.disable, gc.freeze, gc.set_threshold = gc.disable, refuse, refuse, refuse
        def state(): return dict(os.environ), signal.getsignal(signal.SIGINT), list(logging.root.handlers)
        before = state()
        import tooldeck
        print(tooldeck.run({script([call("ping")])!r}).ok, state() == before, None in sys.modules.values())
        gc.disable = disable""")
    assert printed == "True True False\n"


class Counting(AgentMiddleware):
    calls = 0

    def wrap_model_call(self, request, handler):
        self.calls += 1
        return handler(request)


def test_the_users_middleware_object_is_used_and_not_changed(model):
    counting = Counting()
    assert tooldeck.run("go", {}, middleware=[counting]).ok
    assert vars(counting) == {"calls": 1}


@pytest.mark.parametrize("is_async", [False, True])
def test_async_only_middleware_and_a_state_with_slots(is_async, model, lab_box):
    @dataclass(slots=True)
    class State:
        task: str
        answer: str = ""

    seen = []

    @before_model(can_jump_to=["end"])
    async def stop_after_one_call(state, runtime):
        return {"jump_to": "end"} if seen else None

    @wrap_model_call
    async def asked(request, handler):
        return await handler(request)

    @wrap_tool_call
    async def called(request, handler):
        seen.append(request.tool.name)
        return await handler(request)

    with Agent(lab_box, middleware=[stop_after_one_call, asked, called]) as agent:
        graph, start = parent(State, agent.as_node("{task}")), State(script([call("add", a=1, b=2)], "never said"))
        state = asyncio.run(graph.ainvoke(start)) if is_async else graph.invoke(start)
    assert (state["answer"], seen) == ("3", ["lab__add"])


@pytest.mark.parametrize("where", ["hook", "task", "validator"])
@pytest.mark.anyio
async def test_the_users_sync_code_never_holds_up_the_loop(where, model):
    from pydantic import BaseModel, model_validator

    def block(*given):
        is_free = threading.Event()
        running.call_soon_threadsafe(is_free.set)
        assert is_free.wait(30), "the loop is held up"

    class Checked(BaseModel):
        check = model_validator(mode="after")(lambda self: block() or self)

    running = asyncio.get_running_loop()
    middleware = [before_model(lambda state, runtime: block())] if where == "hook" else []
    async with Agent({}, middleware=middleware) as agent:
        task = (lambda state: block() or "{}") if where == "task" else (lambda state: "{}")
        node = agent.as_node(task, output_type=Checked if where == "validator" else None, result="result")
        assert (await node.ainvoke({}))["result"]["error"] is None


def test_a_pattern_that_would_never_finish(model):
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
    for rule, answer in [
        ({"properties": {"a": {"pattern": r"^(a|aa)+$"}}}, {"a": "a" * 200 + "!"}),
        ({"patternProperties": {r"^(a|aa)+$": {}}, "additionalProperties": False}, {"a" * 200 + "!": 1}),
    ]:
        result = tooldeck.run(json.dumps(answer), {}, output_type=schema | rule)
        assert result.status == "error" and "took over 1 s to check" in result.error


@pytest.mark.parametrize("hook", [before_model, after_model])
@pytest.mark.parametrize("way", ["run", "sync parent"])
def test_the_time_limit_cuts_a_middlewares_own_node_short(hook, way, model):
    release = threading.Event()
    with Agent({}, timeout=0.5, middleware=[hook(lambda state, runtime: release.wait(600) and None)]) as agent:
        node = agent.as_node("go", result="result")
        result = agent.run("go").to_dict() if way == "run" else node.invoke({})["result"]
        release.set()
    assert result["error_code"] == "timeout"


def test_max_steps_holds_for_a_middleware_that_asks_again_and_again(model):
    @wrap_model_call
    def insist(request, handler):
        return [handler(request) for _ in range(20)][-1]

    assert tooldeck.run("go", {}, max_steps=2, middleware=[insist]).error_code == "max_steps"
    assert len(model.requests) == 2


@pytest.mark.parametrize("way", ["arun", "sync parent"])
def test_tools_that_wait_for_each_other_in_the_callers_own_graph_or_loop(way, model):
    everyone = threading.Barrier(40, timeout=60)

    def meet(runtime: ToolRuntime, config: RunnableConfig) -> str:
        """Wait for the others."""
        everyone.wait()
        return str(bool(runtime.tool_call_id and config["configurable"]))

    @tool
    async def only_async() -> str:
        """Answer."""
        return "True"

    task = script([call("meet")] * 40, [call("only_async")])
    with Agent({}, tools=[meet, only_async]) as agent:
        answer = (
            asyncio.run(agent.arun(task)).answer
            if way == "arun"
            else agent.as_node(lambda _: task).invoke({})["answer"]
        )
    assert answer.split() == ["True"] * 41


def test_the_graph_shows_only_its_messages_and_can_be_compiled_again(model, lab_box):
    start, config = {"messages": [script([call("add", a=1, b=2)])]}, {"configurable": {"thread_id": "1"}}
    with Agent(lab_box, max_steps=2) as agent:
        graph = agent.graph.copy({"checkpointer": InMemorySaver()})
        updates = [update for part in graph.stream(start, config, stream_mode="updates") for update in part.values()]
        assert [list(values) for values in [*updates, graph.get_state(config).values]] == [["messages"]] * 4
        again = agent.graph.builder.compile(InMemorySaver())
        assert again.invoke(start, config)["messages"][-1].text == "3"
        with pytest.raises(RunError, match="after 2 model calls"):
            again.invoke({"messages": [script(*[[call("count")]] * 3)]}, config)


def test_exiting_with_a_stream_still_open_is_quiet(model):
    write_config(lab=lab())
    task = script([call("sleep", seconds=600)])
    assert (
        python(f"import tooldeck; s = tooldeck.Agent().stream({task!r}, thread_id='t'); print(next(s).type)")
        == "tool_call\n"
    )


@pytest.mark.filterwarnings("ignore:.*(v3|deprecated|beta)")
def test_langgraphs_event_stream(model):
    with Agent({}) as agent:
        assert (
            agent.graph.stream_events({"messages": ["one two"]}, version="v3").output["messages"][-1].text == "one two"
        )


def test_a_tools_bare_runtime_does_not_print_the_context(model, recwarn):
    @tool
    def look(runtime: ToolRuntime) -> str:
        """Look."""
        return runtime.context["place"]

    with Agent({}, tools=[look]) as agent:
        assert agent.run(script([call("look")]), context={"place": "s3cret"}).answer == "s3cret"
    assert not [warning for warning in recwarn if "s3cret" in str(warning.message)]
