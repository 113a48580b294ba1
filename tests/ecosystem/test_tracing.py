import json
import os
from typing import TypedDict

import pytest
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.graph import START, MessagesState, StateGraph
from support.command import tooldeck
from support.loopback import LoopbackServer, Reply
from support.model import KEY, call, script
from support.servers import lab, write_config

from tooldeck import Agent

TASK = script([call("add", a=201, b=419)])
STEPS = [("llm", "ChatModel"), ("tool", "lab__add"), ("llm", "ChatModel")]
SERVER_KEY = "server-key-0123456789"


class State(TypedDict, total=False):
    task: str
    answer: str


class LangSmith(LoopbackServer):
    def __init__(self):
        self.requests = []
        super().__init__()

    def handle(self, request):
        self.requests.append(request)
        limits = {"size_limit": 100, "size_limit_bytes": None, "scale_up_nthreads_limit": 1}
        limits |= {"scale_up_qsize_trigger": 1000, "scale_down_nempty_trigger": 4, "use_multipart_endpoint": False}
        return Reply({"batch_ingest_config": limits} if request.path == "/info" else {})


def calls_in(run):
    own = [run] if run.run_type in ("llm", "chat_model", "tool") else []
    return own + [call for child in sorted(run.child_runs, key=lambda it: it.start_time) for call in calls_in(child)]


def assert_traced(collector):
    (root,) = collector.traced_runs
    calls = calls_in(root)
    assert [(it.run_type, it.name) for it in calls] == STEPS
    assert all("mine" in it.tags and it.metadata["user"] == "ann" for it in calls)
    assert "620" in str(calls[1].outputs) and calls[1].metadata["server"] == "lab"


@pytest.fixture
def traced(lab_box, model):
    collector = RunCollectorCallbackHandler()
    with Agent(lab_box) as agent:
        yield agent, {"callbacks": [collector], "tags": ["mine"], "metadata": {"user": "ann"}}
    assert_traced(collector)


def test_a_run(traced):
    agent, config = traced
    assert agent.run(TASK, config=config).ok


def test_a_stream(traced):
    agent, config = traced
    assert list(agent.stream(TASK, config=config))[-1].result.ok


@pytest.mark.anyio
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("way", ["graph", "as_node", "run", "run with its own config"])
async def test_inside_a_parent(traced, way, is_async):
    agent, config = traced
    own = {"config": {"tags": ["inner"], "metadata": {"step": 1}}} if "own" in way else {}

    def run(state):
        return {"answer": agent.run(state["task"], **own).answer}

    async def arun(state):
        return {"answer": (await agent.arun(state["task"], **own)).answer}

    node = {"graph": agent.graph, "as_node": agent.as_node("{task}")}.get(way, arun if is_async else run)
    parent = StateGraph(MessagesState if way == "graph" else State).add_node("n", node).add_edge(START, "n").compile()
    start = {"messages": [("user", TASK)]} if way == "graph" else {"task": TASK}
    assert "620" in str(await parent.ainvoke(start, config) if is_async else parent.invoke(start, config))


def test_a_servers_use_of_the_model_is_traced_and_is_no_part_of_the_answer(model):
    collector = RunCollectorCallbackHandler()
    with Agent({"lab": lab(sampling=True)}) as agent:
        events = list(
            agent.stream(script([call("consult", question="ping")], "Done"), config={"callbacks": [collector]})
        )
    assert [it.run_type for it in calls_in(collector.traced_runs[0])].count("llm") == 3
    assert [event.text for event in events if event.type == "token"] == ["Done"]


def test_langsmith_hears_nothing_until_it_is_turned_on_and_never_a_key(model):
    write_config(lab=lab(env={"LAB_KEY": SERVER_KEY}))
    task = script([call("environment", name="LAB_KEY")])
    with LangSmith() as langsmith:
        env = {name: value for name, value in os.environ.items() if not name.startswith("LANGCHAIN_")}
        env |= {"LANGSMITH_ENDPOINT": langsmith.origin, "LANGSMITH_API_KEY": "ls-0123456789", "NO_PROXY": "127.0.0.1"}
        assert tooldeck("run", task, env=env).returncode == 0
        assert langsmith.requests == []
        assert tooldeck("run", task, env=env | {"LANGSMITH_TRACING": "true"}).returncode == 0
    sent = [request.body for request in langsmith.requests if request.method == "POST"]
    runs = [run for body in sent for kind in ("post", "patch") for run in json.loads(body).get(kind, ())]
    assert {(run["run_type"], run["name"]) for run in runs if run.get("end_time")} >= {
        ("chain", "tooldeck"),
        ("llm", "ChatModel"),
        ("tool", "lab__environment"),
    }
    assert [key for key in (KEY, SERVER_KEY, "ls-0123456789") if key.encode() in b"".join(sent)] == []
