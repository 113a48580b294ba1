"""A lost lock, an outage, a damaged row and a home that cannot be written."""

import asyncio
import contextlib
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from psycopg_pool.base import AttemptWithBackoff
from support.batches import query
from support.model import call, script
from support.postgres import cluster
from support.servers import lines, wait_until

from tooldeck import Agent, ConfigError
from tooldeck.batch.queue import Queue
from tooldeck.threads.databases import Postgres
from tooldeck.threads.store import Store, ThreadBusy

ADVISORY = "FROM pg_locks WHERE locktype = 'advisory' AND database = (SELECT oid FROM pg_database WHERE datname = %s)"


def test_a_turn_that_has_lost_its_lock_sends_and_stores_nothing_more(agent, database, tmp_path):
    def lose_the_lock(pending):
        if database:
            query(database, "UPDATE tooldeck_locks SET holder = 'another'")
        else:
            shutil.rmtree("home/locks")
        return True

    task = script([call("add", a=1, b=2)], [call("erase", log=str(tmp_path / "log"))])
    result = agent.run(task, thread_id="t", approve=lose_the_lock)
    assert (result.error_code, result.tool_calls[0].result, lines("log")) == ("thread_busy", "3", [])
    assert "lost its lock" in result.error and len(agent.store.load("t")[1]) == 4
    assert agent.run("next", thread_id="t").ok


def test_a_lock_outlasts_a_restart_of_postgres(monkeypatch):
    with cluster() as new_database, contextlib.closing(Store()) as first, contextlib.closing(Store()) as second:
        url = new_database()
        monkeypatch.setenv("TOOLDECK_DATABASE_URL", url)
        with first.lock("t"):
            new_database.restart()
            with pytest.raises(ThreadBusy), second.lock("t", 0):
                pass
            wait_until(lambda: query(url, f"SELECT 1 {ADVISORY}", url.rpartition("/")[2]))
        with second.lock("t"):
            assert len(query(url, "SELECT * FROM tooldeck_locks")) == 1


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE tooldeck_messages SET message = '{\"type\";'",
        "UPDATE tooldeck_messages SET message = '[]'",
        'UPDATE tooldeck_messages SET message = \'{"type": "ai", "data": {}}\'',
        "UPDATE tooldeck_threads SET turn = 'x'",
        "UPDATE tooldeck_threads SET status = 'paused'",
    ],
)
def test_a_damaged_thread_is_named_and_can_be_deleted(model, damage):
    with Agent({}) as agent:
        agent.run("one", thread_id="t")
        with contextlib.closing(sqlite3.connect("home/threads.sqlite")) as connection, connection:
            connection.execute(damage)
        with pytest.raises(ConfigError, match='Thread "t" is damaged'):
            agent.run("two", thread_id="t")
        assert [thread.id for thread in agent.store.recent()] == ["t"]
        agent.threads.delete("t")
        assert agent.run("three", thread_id="t").ok


def test_a_home_that_cannot_be_made(model, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("TOOLDECK_HOME", "file/home")
    with Agent({}) as agent, pytest.raises(ConfigError, match="Set TOOLDECK_HOME"):
        agent.run("one", thread_id="t")


def test_a_run_is_not_taken_for_dead_when_the_database_restarts(monkeypatch):
    with cluster() as new_database, contextlib.closing(Store()) as owner, contextlib.closing(Store()) as other:
        monkeypatch.setenv("TOOLDECK_DATABASE_URL", new_database())
        with owner.lock_run("r"):
            new_database.restart()
            assert other.is_going("r") and not other.of("ann").is_going("r")
        assert not other.is_going("r")


@contextlib.contextmanager
def outage(url):
    """Postgres drops the database's connections, and refuses new ones."""
    server, _, name = url.rpartition("/")
    with psycopg.connect(f"{server}/postgres", autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        admin.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s", [name])
        try:
            yield
        finally:
            admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")


@pytest.fixture
def long_back_off(monkeypatch):
    """After its second failure a pool would wait for minutes, as it does late in a long outage."""
    monkeypatch.setattr(AttemptWithBackoff, "DELAY_BACKOFF", 1000)


@pytest.mark.usefixtures("long_back_off")
def test_a_request_that_waits_through_an_outage_is_answered_when_it_ends(postgres, caplog):
    with contextlib.closing(Store()) as store, ThreadPoolExecutor() as threads:
        store.recent()
        with outage(postgres):
            waiting = threads.submit(store.recent)
            wait_until(lambda: caplog.text.count("error connecting") >= 6, 14)
        assert waiting.result() == []


@pytest.mark.usefixtures("long_back_off")
def test_a_pool_full_of_broken_connections_serves_the_next_request(postgres):
    with contextlib.closing(Postgres(postgres)) as database:
        with contextlib.ExitStack() as held:
            for _ in range(8):
                held.enter_context(database.transaction())
        with outage(postgres):
            pass
        with database.transaction() as execute:
            assert execute("SELECT 1", []).fetchall() == [(1,)]


@pytest.mark.usefixtures("long_back_off")
def test_the_queue_connects_again_when_an_outage_ends(postgres, caplog):
    async def ask_through_an_outage():
        async with Queue.opened(postgres) as queue:
            await queue.has_workers()
            with outage(postgres):
                waiting = asyncio.create_task(queue.has_workers())
                await asyncio.to_thread(wait_until, lambda: caplog.text.count("error connecting") >= 6, 14)
            return await waiting

    assert asyncio.run(ask_through_an_outage()) is False
