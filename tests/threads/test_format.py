"""format_1.sqlite is from 0.1.0, and format_2.sqlite from 0.2.0. Both must always open, so never make them again."""

import contextlib
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
from support.model import call, script
from support.web import serving

from tooldeck import Agent, ConfigError
from tooldeck.config.locations import home
from tooldeck.threads.counts import Counts
from tooldeck.threads.formats import FORMAT
from tooldeck.threads.store import Store


def connect(database):
    return psycopg.connect(database) if database else sqlite3.connect(home() / "threads.sqlite")


def install(fixture, database):
    """The same tables and rows in either database."""
    shutil.copy(Path(__file__).with_name(fixture), home() / "threads.sqlite")
    if database:
        with contextlib.closing(connect(None)) as source, connect(database) as target:
            target.execute("\n".join(source.iterdump()).replace("BEGIN TRANSACTION;", "").replace("COMMIT;", ""))


@pytest.fixture
def released(database):
    install("format_1.sqlite", database)


def rows_in(database, *tables):
    with contextlib.closing(connect(database)) as connection:
        return [sorted(connection.execute(f"SELECT * FROM tooldeck_{table}").fetchall()) for table in tables]


def test_released_threads_are_nobody_s_and_are_not_rewritten(released, database, agent):
    before = rows_in(database, "threads", "messages")
    assert agent.threads.list(user="ann") == []
    assert agent.run("Mine", thread_id="answered", user="ann").ok
    assert [thread.id for thread in agent.threads.list()] == ["paused", "answered"]
    assert len(agent.threads.get("answered").messages) == 4
    assert rows_in(database, "threads", "messages") == before


def test_processes_that_start_at_once_migrate_it_once(released, database):
    code = "from tooldeck.threads.store import Store; print(flush=True); input(); print(len(Store().recent()))"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(subprocess.Popen([sys.executable, "-c", code], **pipes)) for _ in range(4)]
        for process in processes:
            process.stdout.readline()
        for process in processes:
            print(file=process.stdin, flush=True)
        assert [process.communicate(timeout=120)[0] for process in processes] == ["2\n"] * 4
    assert rows_in(database, "format", "user_threads", "runs") == [[(FORMAT,)], [], []]


def test_a_migration_that_fails_half_way_is_undone(released, database):
    with contextlib.closing(connect(database)) as connection, contextlib.closing(Store()) as store:
        connection.execute("CREATE TABLE tooldeck_runs (obstacle TEXT)")
        connection.commit()
        with pytest.raises(ConfigError, match="thread_id"):
            store.open()
        with pytest.raises((sqlite3.OperationalError, psycopg.errors.UndefinedTable)):
            rows_in(database, "user_threads")
        connection.execute("DROP TABLE tooldeck_runs")
        connection.commit()
        assert (len(store.recent()), store.of("ann").recent()) == (2, [])


def test_format_2_opens_with_its_owners(database, model, lab_box):
    install("format_2.sqlite", database)
    with Agent(lab_box) as agent:
        for user, ids in [(None, ["answered"]), ("ann", ["paused", "answered"]), ("安", ["answered"])]:
            assert [thread.id for thread in agent.threads.list(user=user)] == ids
            assert agent.run("And now?", thread_id="answered", user=user).ok
            said = [message["content"] for message in model.requests[-1]["messages"][1:]]
            assert (said[0], said[2:]) == (f"A sum for {user or 'nobody'}", ["3", "It is 3", "And now?"])
        assert "too late" in agent.resume("paused", False, reason="too late", user="ann").answer


def test_format_2_opens_with_its_records_its_summary_and_its_runs(database, model, lab_box):
    install("format_2.sqlite", database)
    with serving(lab_box) as api:
        api.headers["Tooldeck-User"] = "bo"
        asked, long, stopped = api.get("/threads/recorded").json()["turns"]
        assert [item.get("state") for item in asked["items"]] == ["done", "answered", "denied", None]
        assert (asked["items"][1]["question"]["message"], asked["usage"]["model_calls"]) == ("Who are you?", 3)
        assert (long["items"][0]["call"]["result"], long["output"]) == ("page " * 800, {"pages": 800})
        assert (stopped["stopped"], stopped["items"]) == (True, [{"type": "text", "text": "Once upon", "cut": True}])
        assert api.start("asked", chat={"message": "Again"})["result"]["answer"] == "Hello, Lin"
        assert (api.get("/runs/stopped").json()["status"], model.requests) == ("unfinished", [])
        read = script([call("read_result", id="74e127eedf04", offset=3995)])
        assert api.ok("/chat", message=read, thread_id="recorded")["answer"].strip() == "page"
        api.ok("/chat", message="And now?", thread_id="summarised")
        sent = str(model.requests[-1]["messages"])
        assert "Bo counted apples." in sent.partition("second ")[0] and "first " not in sent


def test_a_user_s_lock_keeps_its_name():
    with contextlib.closing(Store()) as store, store.of("ann").lock("t"):
        assert (home("locks") / "ef191faa6eac93ef0860170b6aafaa0a").exists()


def test_a_released_thread_goes_on(released, agent, model):
    assert agent.run("And now?", thread_id="answered").ok
    task, asked, result, answer, _ = model.requests[-1]["messages"][1:]
    assert (task["content"], result["content"], answer["content"]) == ("一加二是多少？", "3", "是 3")
    assert asked["tool_calls"][0]["id"] == result["tool_call_id"]


def test_a_released_pause_resumes(released, agent):
    with pytest.raises(ConfigError, match='"lab" is not set up here as it was'):
        agent.resume("paused")
    result = agent.resume("paused", False, reason="too late")
    assert [(it.tool, it.is_error) for it in result.tool_calls] == [("add", False), ("erase", True)]
    assert "too late" in result.answer


def test_a_newer_format_is_refused_and_left_alone(released, database, model):
    with contextlib.closing(connect(database)) as connection:
        connection.execute(f"UPDATE tooldeck_format SET version = {FORMAT + 1}")
        connection.commit()
        with Agent({}) as agent, pytest.raises(ConfigError, match=r"newer tooldeck\. Upgrade"):
            agent.run("hi", thread_id="new")
        assert connection.execute("SELECT count(*) FROM tooldeck_threads").fetchone() == (2,)
    assert model.requests == []


def test_a_damaged_file_is_named_and_left_alone():
    path = home() / "threads.sqlite"
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(ConfigError, match=r"threads\.sqlite cannot be used"):
        Store().open()
    assert path.read_bytes() == b"not a database" * 100


def test_a_bad_database_url_is_explained_without_its_password(postgres, monkeypatch):
    absent = postgres.replace("@", ":hunter22@") + "_absent"
    for url in (absent, absent.replace("postgresql", "mysql")):
        monkeypatch.setenv("TOOLDECK_DATABASE_URL", url)
        with pytest.raises(ConfigError, match="TOOLDECK_DATABASE_URL") as raised:
            Store().open()
        assert "hunter22" not in str(raised.value)


@pytest.mark.parametrize("fixture", ["format_1.sqlite", "format_2.sqlite"])
def test_a_released_database_takes_records_and_counts(fixture, database, model, lab_box):
    install(fixture, database)
    with Agent(lab_box, record=True) as agent:
        before = agent.threads.list()
        assert agent.threads.get(agent.run("Hello").record_id).title == "Hello"
        assert agent.store.counts.add("key", Counts(runs=1)).runs == 1
        assert agent.threads.list() == before != []
