"""What `record=True` keeps of runs and nodes, and what it never keeps or costs."""

import asyncio
import contextlib
import datetime
import sqlite3
from pathlib import Path
from typing import TypedDict

import psycopg
import pytest
import time_machine
from langchain.agents.middleware import PIIMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy
from pydantic import SecretStr
from support.model import KEY, call, error, script
from support.servers import lines, wait_until
from support.web import serving
from typer.testing import CliRunner

from tooldeck import Agent, ConfigError, RunError
from tooldeck.agent import record_limits, recorder
from tooldeck.cli import app
from tooldeck.config.locations import home
from tooldeck.threads import recorded_runs

ADD = script([call("add", a=1, b=2)])
LONG = [call("echo", text="0123456789 ", times=10_000)]


class State(TypedDict, total=False):
    name: str
    answer: str
    result: dict


@pytest.fixture
def agent(database, model, lab_box):
    with Agent(lab_box, record=True, prompt="Be brief.") as made:
        yield made


@pytest.fixture
def on_sqlite(model, lab_box):
    with Agent(lab_box, record=True) as made:
        yield made


@pytest.fixture
def job():
    path = Path("job.md")
    path.write_text("Handle {name}.", encoding="utf-8")
    return path


def runs_of(agent, user=None):
    return agent.store.of(user).recorded_runs.recent(100)


def turn_of(agent, record_id, user=None):
    (turn,) = agent.threads.get(record_id, user=user).turns
    return turn


def results_in(turn):
    return [item["call"]["result"] for item in turn["items"] if item["type"] == "call"]


def stored_bytes():
    return b"".join(path.read_bytes() for path in home().glob("threads.sqlite*"))


def parent_of(agent, kind, checkpointer=None, **options):
    """A graph with the agent in it, and its input."""
    node, schema = (agent.as_node("Handle {name}."), State) if kind == "node" else (agent.graph, MessagesState)
    graph = StateGraph(schema).add_node("work", node, **options).add_edge(START, "work").compile(checkpointer)
    return graph, {"name": "Ann"} if kind == "node" else {"messages": [("user", "Handle Ann.")]}


def invoker(graph, mode):
    config = {"configurable": {"thread_id": "t"}}
    if mode == "sync":
        return lambda given: graph.invoke(given, config)
    return lambda given: asyncio.run(graph.ainvoke(given, config))


def test_a_library_writes_nothing_unasked(model, lab_box):
    with Agent(lab_box) as agent:
        result = agent.run(ADD)
        agent.graph.invoke({"messages": [("user", ADD)]})
    assert result.ok and result.record_id is None and "record_id" not in result.to_dict()
    assert not (home() / "threads.sqlite").exists()


def test_a_run_is_kept_with_its_prompt_template_values_and_whole_results(agent, model, job):
    model.steps = [LONG, "Done."]
    result = agent.run(template=job, variables={"name": 7})
    turn, details = turn_of(agent, result.record_id), agent.store.recorded_runs.details_of(result.record_id)
    assert turn["task"] == {"text": "Handle 7.", "files": [], "template": "job", "variables": {"name": "7"}}
    assert len(result.tool_calls[0].result) < 100_000 < len(results_in(turn)[0])
    assert (turn["status"], turn["usage"]) == ("ok", result.usage.to_dict())
    assert (details.prompt, details.row) == ("Be brief.", {"name": 7})
    assert [run.title for run in runs_of(agent)] == ["job: 7"]
    assert agent.threads.list() == [] and result.thread_id is None


def test_a_record_is_its_users_alone_and_can_be_deleted(agent):
    record_id = agent.run(ADD, user="ann").record_id
    for other in (None, "bob"):
        assert runs_of(agent, other) == []
        for use in (agent.threads.get, agent.threads.delete):
            with pytest.raises(ConfigError, match="no thread"):
                use(record_id, user=other)
    assert results_in(turn_of(agent, record_id, "ann")) == ["3"]
    agent.threads.delete(record_id, user="ann")
    assert runs_of(agent, "ann") == []


def test_each_turn_has_a_record_which_goes_with_its_thread(agent):
    first, second = (agent.run(task, thread_id="t") for task in ("One", "Two"))
    agent.run("Hers", thread_id="t", user="ann")
    assert [run.id for run in runs_of(agent)] == [second.record_id, first.record_id]
    assert turn_of(agent, second.record_id)["task"]["text"] == "Two"
    agent.threads.delete("t")
    assert runs_of(agent) == [] and len(runs_of(agent, "ann")) == 1


def test_a_run_that_pauses_has_one_record_whichever_agent_resumes_it(agent, model, lab_box, job):
    model.steps = [LONG, [call("erase", log=str(Path("log").absolute()))], "Done."]
    paused = agent.run(template=job, variables={"name": "Ann"})
    assert turn_of(agent, paused.record_id)["status"] == "paused"
    with Agent(lab_box, record=True) as other:
        assert other.resume(paused.thread_id).record_id == paused.record_id
    (run,) = runs_of(agent)
    turn = turn_of(agent, run.id)
    assert (run.status, run.model_calls, turn["task"]["template"]) == ("ok", 3, "job") and run.sample
    assert [len(result) for result in results_in(turn)] == [110_000, len("erased")]


def test_a_run_that_began_unrecorded_is_not_recorded_by_its_resume(on_sqlite, lab_box):
    with Agent(lab_box) as quiet:
        paused = quiet.run(script([call("erase", log=str(Path("log").absolute()))]))
    result = on_sqlite.resume(paused.thread_id)
    assert result.ok and result.record_id is None and runs_of(on_sqlite) == []


@pytest.mark.parametrize("way", ["run", "thread", "node", "graph"])
def test_a_cancelled_run_is_recorded_as_unfinished(way, on_sqlite, model):
    log = Path("log").absolute()
    model.steps = [[call("sleep", seconds=600, log=str(log))]]

    async def cancelled():
        graph, given = parent_of(on_sqlite, way)
        if way in ("node", "graph"):
            task = asyncio.ensure_future(graph.ainvoke(given))
        else:
            task = asyncio.ensure_future(on_sqlite.arun("Wait", thread_id="t" if way == "thread" else None))
        await asyncio.to_thread(wait_until, lambda: lines(log))
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancelled())
    (run,) = on_sqlite.store.recorded_runs.recent(9, failed_only=True)
    (item,) = turn_of(on_sqlite, run.id)["items"]
    assert (run.status, item["state"], item["call"]["outcome_unknown"]) == ("unfinished", "interrupted", True)


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("kind", ["node", "graph"])
class TestUnderAParent:
    @pytest.mark.parametrize("is_kept", [False, True])
    def test_each_visit_has_a_record(self, kind, mode, is_kept, on_sqlite, model):
        model.steps = [[call("add", a=1, b=2)]]
        graph, given = parent_of(on_sqlite, kind, InMemorySaver() if is_kept else None)
        for _ in range(2):
            invoker(graph, mode)(given)
        turns = [turn_of(on_sqlite, run.id) for run in runs_of(on_sqlite)]
        assert [(it["status"], it["task"]["text"], results_in(it)) for it in turns] == [
            ("ok", "Handle Ann.", ["3"])
        ] * 2

    def test_a_pause_and_its_resume_share_one(self, kind, mode, on_sqlite, model, lab_box):
        model.steps = [LONG, [call("erase", log=str(Path("log").absolute()))], "Done."]
        saver = InMemorySaver()
        graph, given = parent_of(on_sqlite, kind, saver)
        invoker(graph, mode)(given)
        assert [run.status for run in runs_of(on_sqlite)] == ["paused"]
        with Agent(lab_box, record=True) as other:
            invoker(parent_of(other, kind, saver)[0], mode)(Command(resume=True))
        (run,) = runs_of(on_sqlite)
        assert (run.status, run.model_calls) == ("ok", 3)
        assert [len(result) for result in results_in(turn_of(on_sqlite, run.id))] == [110_000, len("erased")]
        assert len(str(saver.blobs)) < 400_000  # which has only the first page, at each step

    def test_a_failure_names_its_record(self, kind, mode, on_sqlite, model):
        model.replies = [error(400, "out of credit")]
        graph, given = parent_of(on_sqlite, kind)
        with pytest.raises(RunError) as raised:
            invoker(graph, mode)(given)
        turn = turn_of(on_sqlite, raised.value.result.record_id)
        assert turn["error_code"] == "model_failed" and "out of credit" in turn["error"]

    def test_a_retry_goes_on_in_the_same_one(self, kind, mode, on_sqlite, model):
        model.steps = [[call("record", log=str(Path("log").absolute()), text="once")], "Done."]
        compose = model.compose

        def fail_next(body):
            if len(model.requests) == 1:
                model.replies = [error(400, "out of credit")]
            return compose(body)

        model.compose = fail_next
        policy = RetryPolicy(initial_interval=0, jitter=False, retry_on=RunError)
        graph, given = parent_of(on_sqlite, kind, retry_policy=policy)
        invoker(graph, mode)(given)
        (run,) = runs_of(on_sqlite)
        assert (run.status, results_in(turn_of(on_sqlite, run.id))) == ("ok", ["recorded once"])


def test_nodes_that_share_a_task_or_have_no_graph_do_not_share_a_record(on_sqlite):
    node = on_sqlite.as_node("Handle {name}.", result="result")

    def twice(state):
        return {"answer": [node.invoke(state)["result"]["record_id"] for _ in range(2)]}

    graph = StateGraph(State).add_node(twice).add_edge(START, "twice").compile()
    ids = [*graph.invoke({"name": "Ann"})["answer"], *twice({"name": "Ann"})["answer"]]
    assert sorted(ids) == sorted(run.id for run in runs_of(on_sqlite))


def test_the_graph_with_a_checkpointer_of_its_own_records_each_turn(on_sqlite):
    invoke = invoker(on_sqlite.graph.copy({"checkpointer": InMemorySaver()}), "sync")
    invoke({"messages": [("user", script([call("erase", log=str(Path("log").absolute()))]))]})
    assert [run.status for run in runs_of(on_sqlite)] == ["paused"]
    invoke(Command(resume=True))
    invoke({"messages": [("user", "Thanks")]})
    assert [run.status for run in runs_of(on_sqlite)] == ["ok", "ok"]


def test_no_secret_reaches_the_store(on_sqlite, model):
    secrets = [KEY, 'cred"ential-4711', "fixed-secret-0815", "variable-secret-42", "20260131"]
    Path("job.md").write_text("Use {api_token} and {note}.", encoding="utf-8")
    model.steps = [[call("echo", text=f"{secrets[1]} {secrets[2]}"), call("add", a=int(secrets[4]), b=0)]]
    result = on_sqlite.run(
        template="job.md",
        variables={"api_token": secrets[3], "note": {secrets[1]: secrets[2]}},
        prompt=f"The key is {KEY}.",
        credentials={"CRM": secrets[1], "PIN": secrets[4]},
        arguments={"lab__record": {"text": SecretStr(secrets[2])}},
    )
    assert result.ok and turn_of(on_sqlite, result.record_id)["task"]["text"] == 'Use *** and {"***": "***"}.'
    assert [secret for secret in secrets if secret[5:].encode() in stored_bytes() and len(secret) > 8] == []
    assert secrets[4].encode() not in stored_bytes()
    assert runs_of(on_sqlite)[0].sample is None  # a program would learn to send the asterisks


def test_what_a_middleware_redacts_is_not_recorded(model, lab_box, job):
    redact = PIIMiddleware("email", apply_to_input=True, apply_to_output=True, apply_to_tool_results=True)
    with Agent(lab_box, record=True, middleware=[redact]) as agent:
        model.steps = [[call("echo", text=".com ann@example", times=10_000)], "Ask ann@example.com"]
        agent.run(template=job, variables={"name": "ann@example.com"})
        agent.graph.invoke({"messages": [("user", "Hi")]})
        assert [run.status for run in runs_of(agent)] == ["ok", "ok"]
        assert b"ann@example.com" not in stored_bytes()


def test_each_kind_of_run_is_bounded_in_number_and_size(agent, model, monkeypatch):
    monkeypatch.setattr(recorded_runs, "MOST_RUNS", 2)
    model.replies = [error(400, "out of credit")]
    for task in ("Failed", "One", "Two", "Three"):
        agent.run(task)
    assert [run.title for run in runs_of(agent)] == ["Three", "Two", "Failed"]
    monkeypatch.setattr(recorded_runs, "MOST_CHARACTERS", 15_000)
    agent.run("x" * 5000, user="ann")
    agent.run("y" * 5000)
    assert [run.title[0] for run in runs_of(agent)] == ["y", "F"] and runs_of(agent, "ann") == []


def test_runs_at_once_are_all_kept_and_compiling_is_offered_once(agent, model, job, caplog):
    model.steps = [[call("add", a=1, b=2)]]
    results = agent.batch(job, [{"name": number} for number in range(16)])
    assert sorted(result.record_id for result in results) == sorted(run.id for run in runs_of(agent))
    assert caplog.text.count("enough to compile") == 1


def test_a_stream_that_is_left_is_recorded_as_unfinished(on_sqlite):
    with contextlib.closing(on_sqlite.graph.stream({"messages": [("user", ADD)]})) as parts:
        next(parts)
    assert [run.status for run in runs_of(on_sqlite)] == ["unfinished"]


def test_old_runs_are_deleted(agent):
    record_id, now = agent.run("Old").record_id, datetime.datetime.now(datetime.UTC)
    with time_machine.travel(now + datetime.timedelta(days=29)):
        assert agent.threads.get(record_id).title == "Old"
    with time_machine.travel(now + datetime.timedelta(days=31)):
        agent.run("New", user="ann")
    assert runs_of(agent) == []


@pytest.mark.parametrize(("most", "calls"), [(50_000, 6), (9_000, 0)])
def test_a_record_that_is_too_large_is_abridged(most, calls, on_sqlite, model, monkeypatch, job):
    monkeypatch.setattr(record_limits, "MOST_CHARACTERS", most)
    model.steps = [[call("echo", text=f"{n} ", times=30_000) for n in range(6)], "Done."]
    record_id = on_sqlite.run(template=job, variables={"name": "Ann"}, prompt="Be brief.").record_id
    details, turn = on_sqlite.store.recorded_runs.details_of(record_id), turn_of(on_sqlite, record_id)
    assert details.is_abridged and len(str(details.messages)) < most and runs_of(on_sqlite)[0].sample is None
    assert turn["items"][-1]["text"] == "Done." and len(results_in(turn)) >= calls


def test_a_store_that_is_broken_costs_only_the_record_and_is_logged_once(on_sqlite, caplog):
    (home() / "threads.sqlite").write_bytes(b"not a database" * 100)
    results = [on_sqlite.run(ADD) for _ in range(2)]
    assert [(result.answer, result.record_id) for result in results] == [("3", None)] * 2
    assert on_sqlite.as_node(ADD).invoke({}) == {"answer": "3"}
    assert caplog.text.count("Runs are not being recorded. The thread store") == 1
    (home() / "threads.sqlite").unlink()
    assert on_sqlite.run(ADD).record_id


def test_a_store_that_hangs_is_left_alone_for_a_while(on_sqlite, monkeypatch, caplog):
    on_sqlite.run("First")
    monkeypatch.setattr(recorder, "PATIENCE_SECONDS", 0.05)
    with contextlib.closing(sqlite3.connect(home() / "threads.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert [on_sqlite.run(task).record_id for task in ("Late", "Skipped")] == [None, None]
    assert "did not answer" in caplog.text
    wait_until(lambda: [run.title for run in runs_of(on_sqlite)] == ["Late", "First"])


def test_a_database_of_format_3_that_lacks_the_tables_gets_them(agent, database):
    agent.run("Before", thread_id="t")
    agent.store.close()
    connection = psycopg.connect(database) if database else sqlite3.connect(home() / "threads.sqlite")
    with contextlib.closing(connection):
        for table in ("recorded_runs", "compile_offers"):
            connection.execute(f"DROP TABLE tooldeck_{table}")
        connection.commit()
    assert agent.run("After", thread_id="t").record_id and len(agent.threads.get("t").turns) == 2


def test_over_http_a_record_is_named_and_is_no_conversation(model, lab_box):
    with serving(lab_box, record=True) as api:
        record_id = api.ok("/run", task=ADD)["record_id"]
        assert api.get("/threads").json() == []
        assert [api.delete(f"/threads/{record_id}").status_code for _ in range(2)] == [204, 404]


def test_a_detached_run_that_is_read_back_names_its_record(model, lab_box):
    with serving(lab_box, record=True) as api:
        run_id = api.start(chat={"message": ADD})["id"]
        record_id = wait_until(lambda: api.get(f"/runs/{run_id}").json().get("result", {}).get("record_id"))
        assert api.delete(f"/threads/{record_id}").status_code == 204
        assert "record_id" not in api.get(f"/runs/{run_id}").json()["result"]


@pytest.mark.parametrize("way", ["resumed", "task", "node"])
def test_a_secret_value_is_hidden_however_the_task_was_filled(way, on_sqlite, model):
    text, variables = "Use {api_token}.", {"api_token": "variable-secret-42"}
    model.steps = [[call("echo", text="variable-secret-42")], "Done."]
    if way == "resumed":
        Path("job.md").write_text(text, encoding="utf-8")
        model.steps.insert(0, [call("erase", log=str(Path("log").absolute()))])
        on_sqlite.resume(on_sqlite.run(template="job.md", variables=variables).thread_id)
    elif way == "task":
        on_sqlite.run(text, variables=variables)
    else:
        on_sqlite.as_node(text).invoke(variables)
    (run,) = runs_of(on_sqlite)
    assert run.status == "ok" and "secret-42" not in f"{run} {on_sqlite.store.recorded_runs.details_of(run.id)}"


SECRET = "variable.secret-42"


def all_recorded(agent):
    return " ".join(f"{run} {agent.store.recorded_runs.details_of(run.id)}" for run in runs_of(agent))


@pytest.fixture
def pausing_twice(model):
    erase, echo = [call("erase", log=str(Path("log").absolute()))], [call("echo", text=SECRET)]
    model.steps = [erase, echo, erase, echo, "Done."]


@pytest.mark.usefixtures("pausing_twice")
@pytest.mark.parametrize("thread_id", [None, "t"])
@pytest.mark.parametrize(
    "given",
    [
        {"task": "Use {api_token}.", "variables": {"api_token": SECRET}},
        {"task": f"Use {SECRET}.", "credentials": {"CRM": SECRET}},
        {"task": "Use it.", "prompt": f"It is {SECRET}.", "credentials": {"CRM": SECRET}},
    ],
)
def test_what_a_record_hid_stays_hidden_after_each_resume(given, thread_id, on_sqlite, lab_box):
    paused = on_sqlite.run(**given, thread_id=thread_id)
    with Agent(lab_box, record=True) as other:
        for status in ("paused", "ok"):
            assert other.resume(paused.thread_id).status == runs_of(other)[0].status == status
            assert "secret-42" not in all_recorded(other)
    assert results_in(turn_of(on_sqlite, paused.record_id)) == ["erased", "***"] * 2


@pytest.mark.usefixtures("pausing_twice")
def test_a_node_that_is_resumed_with_a_renewed_token_still_hides_the_old_one(on_sqlite):
    class Keyed(State):
        api_token: str

    graph = StateGraph(Keyed).add_node("n", on_sqlite.as_node("Use {api_token}.")).add_edge(START, "n")
    invoke = invoker(graph.compile(InMemorySaver()), "sync")
    invoke({"api_token": SECRET})
    invoke(Command(resume=True, update={"api_token": "renewed-token-7"}))
    assert invoke(Command(resume=True))["answer"] == "Done." and "secret-42" not in all_recorded(on_sqlite)


def test_a_later_turn_s_record_hides_an_earlier_turn_s_secret(agent, model):
    agent.run("Use {api_token}.", variables={"api_token": SECRET}, thread_id="t")
    model.steps = [[call("echo", text=SECRET)], "Done."]
    assert results_in(turn_of(agent, agent.run("Again", thread_id="t").record_id)) == ["***"]
    assert "secret-42" not in all_recorded(agent)


@pytest.mark.parametrize("record", [False, True])
@pytest.mark.parametrize(
    "given",
    [
        {"task": "请用{api_token}登录", "variables": {"api_token": SECRET}},
        {"task": f"Use {SECRET}.", "credentials": {"CRM": SECRET}},
        {"task": f"Use {SECRET}.", "arguments": {"lab__record": {"text": SecretStr(SECRET)}}},
        {"template": "job.md"},
    ],
)
def test_any_secret_in_a_thread_s_task_is_hidden_in_its_case_and_later_records(given, record, on_sqlite, model, job):
    job.write_text(f"---\nvariables:\n  api_token: {SECRET}\n---\nUse {{api_token}}.", encoding="utf-8")
    with Agent(on_sqlite.toolbox, record=record) as first:
        first.run(**given, thread_id="t")
    case = CliRunner().invoke(app, ["threads", "export", "t", "--case"]).stdout
    model.steps = [[call("echo", text=SECRET)], "Done."]
    assert on_sqlite.run("Again", thread_id="t").record_id
    assert "***" in case and "secret-42" not in case + all_recorded(on_sqlite)


def test_a_thread_keeps_no_secret_that_its_task_lacks(model, lab_box):
    with Agent(lab_box, record=True, middleware=[PIIMiddleware("email")]) as agent:
        variables = {"password": "ann@example.com", "api_token": SECRET}
        agent.run("Use {password}.", variables=variables, credentials={"CRM": SECRET}, thread_id="t")
        assert "example.com" not in str(agent.store.load("t")) and SECRET.encode() not in stored_bytes()


@pytest.mark.parametrize("is_template", [False, True])
@pytest.mark.parametrize(
    ("text", "variables"),
    [
        ("Use {account.api_token}.", {"account": {"api_token": SECRET}}),
        ("Use {accounts}.", {"accounts": [{"name": "Ann", "api_token": SECRET}]}),
        ("Use {password}.", {"password": 4242424242}),
    ],
)
def test_a_secret_is_hidden_in_a_field_or_as_a_number(text, variables, is_template, on_sqlite, job):
    job.write_text(text, encoding="utf-8")
    assert on_sqlite.run(**{"template": job} if is_template else {"task": text}, variables=variables).record_id
    assert "secret-42" not in all_recorded(on_sqlite) and "4242424242" not in all_recorded(on_sqlite)


@pytest.mark.parametrize("is_template", [False, True])
def test_a_case_that_is_made_of_a_thread_hides_its_secret(is_template, model, lab_box, job):
    job.write_text("Use {api_token}.", encoding="utf-8")
    model.steps = [[call("echo", text=SECRET)], "Done."]
    given = {"template": job} if is_template else {"task": "Use {api_token}."}
    with Agent(lab_box, record=not is_template) as agent:
        agent.run(**given, variables={"api_token": SECRET}, thread_id="t")
    done = CliRunner().invoke(app, ["threads", "export", "t", "--case"])
    assert done.stdout.count("***") == 2 and "secret-42" not in done.stdout and "were hidden" in done.stderr
