"""Threads within one process, on both databases."""

import asyncio
import contextlib
import json
import random
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models import FakeListChatModel
from support.model import call, error, script
from support.servers import lines, wait_until

from tooldeck import Agent, ConfigError
from tooldeck.threads.databases import StoreUnusable
from tooldeck.threads.notes import Thread
from tooldeck.threads.store import Store


def stored(thread_id):
    with contextlib.closing(Store()) as store:
        return [row["data"]["content"] for row in store.load(thread_id)[1]]


def sent(model):
    return [message["content"] for message in model.requests[-1]["messages"][1:]]


def test_a_thread_is_remembered_and_others_are_apart(agent, model, lab_box):
    thread_id, text = "线程 '; DROP TABLE --/%s?", "北京 \0 😀 %s ?"
    agent.run(text, thread_id=thread_id)
    agent.run("other", thread_id=thread_id.lower())
    agent.run("none")
    with Agent(lab_box) as restarted:
        result = restarted.run("again", thread_id=thread_id)
    assert sent(model) == [text, text, "again"]
    assert (result.thread_id, result.usage.model_calls) == (thread_id, 1)
    assert len(agent.store.recent()) == 2


@pytest.mark.parametrize("thread_id", ["", "a" * 201, "a\nb", "\0", 7])
def test_a_bad_id_is_refused(model, thread_id):
    with Agent({}) as agent, pytest.raises(ConfigError, match="printable characters"):
        agent.run("hi", thread_id=thread_id)


def test_cancelled_mid_tool_then_a_new_message(agent, model, tmp_path):
    log = str(tmp_path / "log")

    async def cancel():
        task = script([call("add", a=1, b=2), call("sleep", seconds=600, log=log)])
        async with contextlib.aclosing(agent.astream(task, thread_id="t")) as events:
            async for event in events:
                if event.type == "tool_result":
                    await asyncio.to_thread(wait_until, lambda: lines(log))
                    break

    asyncio.run(cancel())
    assert agent.run("next", thread_id="t").answer == "next"
    assert sent(model)[2] == "3" and sent(model)[3].startswith("Interrupted")
    assert sent(model)[4:] == ["(no reply)", "next"]
    wait_until(lambda: lines(log) == ["started", "cancelled"])


def test_paused_then_a_new_message(agent, model, tmp_path):
    agent.run(script([call("erase", log=str(tmp_path / "log")), call("add", a=1, b=2)]), thread_id="t")
    result = agent.run("never mind", thread_id="t")
    assert (result.answer, result.tool_calls) == ("never mind", [])
    assert "was not run" in sent(model)[2]
    with pytest.raises(ConfigError, match="no call waiting"):
        agent.resume("t")
    assert lines("log") == []


def test_a_failed_or_limited_turn_leaves_the_thread_usable(agent, model):
    model.replies = [error(400, "No")]
    assert agent.run("fails", thread_id="t").status == "error"
    assert agent.run(script(*[[call("add", a=1, b=2)]] * 9), thread_id="t", max_steps=2).status == "limit"
    assert agent.run("works", thread_id="t").answer == "works"
    assert stored("t")[0] == "fails" and stored("t").count("3") == 2


def test_turns_at_once_wait_or_are_refused_and_none_is_lost(agent):
    with ThreadPoolExecutor(12) as pool:
        results = list(pool.map(lambda number: agent.run(f"turn {number}", thread_id="t"), range(12)))
    answers = [result.answer for result in results if result.ok]
    assert answers and all("is busy" in result.error for result in results if not result.ok)
    assert stored("t")[::2] == stored("t")[1::2] and sorted(stored("t")[::2]) == sorted(answers)


def test_200_turns_grow_linearly_and_are_trimmed_only_for_the_model(database, model, lab_box, tmp_path):
    def size():
        if database is None:
            return sum(path.stat().st_size for path in (tmp_path / "home").glob("threads.sqlite*"))
        with psycopg.connect(database) as connection:
            query = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
            return connection.execute(query).fetchone()[0]

    results = [f"{number:04}" + random.Random(number).randbytes(510).hex() for number in range(200)]
    with Agent(lab_box, context_tokens=8000) as agent:
        for text in results:
            assert agent.run(script([call("echo", text=text)], "done"), thread_id="t").ok
        assert size() < 5_000_000
    assert stored("t")[2::4] == results
    assert model.refusals == [] and len(json.dumps(model.requests[-1]["messages"])) < 4 * 8000


def test_a_model_with_less_room_than_thought_gets_less(agent, model):
    model.context_characters = 6000
    tasks = [f"{number} {'x' * 1000}" for number in range(6)]
    results = [agent.run(task, thread_id="t") for task in tasks]
    assert all(result.ok for result in results) and model.refusals
    assert "left out" in next(result for result in results if result.warnings).warnings[0]
    assert stored("t")[::2] == tasks


def test_a_summary_leaves_the_stored_history_whole(database, model):
    summariser = SummarizationMiddleware(
        FakeListChatModel(responses=["THE GIST"]), trigger=("messages", 4), keep=("messages", 1)
    )
    with Agent({}, middleware=[summariser]) as agent:
        for task in "abcde":
            assert agent.run(task, thread_id="t").answer == task
    assert "THE GIST" in sent(model)[0] and sent(model)[1:] == ["(no reply)", "e"]
    assert "".join(stored("t")) == "aabbccddee"


def test_postgres_dropping_its_connections_costs_no_turn(postgres, model):
    with Agent({}) as agent:
        agent.run("before", thread_id="t")
        with psycopg.connect(postgres) as connection:
            connection.execute(
                """SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
                WHERE datname = current_database() AND pid <> pg_backend_pid()"""
            )
        assert agent.run("after", thread_id="t").ok
    assert stored("t") == ["before", "before", "after", "after"]


def refuse_saves(monkeypatch, when):
    """The database refuses the writes that `when` picks, by the contents of their messages."""
    save = Store.save

    def refusing(self, thread, messages, begun, **options):
        if when([row["data"]["content"] for row in messages.values()]):
            raise StoreUnusable("The disk is full.")
        save(self, thread, messages, begun, **options)

    monkeypatch.setattr(Store, "save", refusing)


def test_one_refused_write_among_parallel_results_loses_nothing(agent, monkeypatch):
    refusals = [True]
    refuse_saves(monkeypatch, lambda contents: "3" in contents and refusals and refusals.pop())
    assert agent.run(script([call("add", a=1, b=2), call("sleep", seconds=0.3)], "done"), thread_id="t").ok
    assert agent.run("next", thread_id="t").ok
    assert not refusals and stored("t")[2:] == ["3", "slept", "done", "next", "next"]


@pytest.mark.parametrize("thread_id", ["t", None])
def test_when_the_store_fails_the_result_has_the_calls_that_ran(thread_id, agent, monkeypatch, tmp_path):
    refuse_saves(monkeypatch, lambda contents: "3" in contents)
    result = agent.run(script([call("add", a=1, b=2)], [call("erase", log=str(tmp_path / "log"))]), thread_id=thread_id)
    assert (result.error_code, result.pending, result.tool_calls[0].result) == ("store_failed", [], "3")


def test_a_thread_with_a_gap_in_its_positions_goes_on(agent):
    row = {"type": "human", "data": {"content": "early"}}
    agent.store.save(Thread("t"), {0: row, 200: {"type": "ai", "data": {"content": "late"}}})
    assert agent.run("next", thread_id="t").ok and stored("t") == ["early", "late", "next", "next"]


def test_a_turn_reads_only_as_much_of_a_long_thread_as_fits_the_context(database, model, monkeypatch):
    rows = {n: {"type": ("human", "ai")[n % 2], "data": {"content": f"{n} {'x' * 400}"}} for n in range(4000)}
    pages, read = Store.pages, []
    monkeypatch.setattr(Store, "pages", lambda *given: (read.extend(page) or page for page in pages(*given)))
    with Agent({}, context_tokens=8000) as agent:
        agent.store.save(Thread("t", summary={"text": "So far", "until": 3950}), rows)
        assert agent.run("next", thread_id="t").ok
        assert len(read) < 200 and sent(model)[-2].startswith("3999 ") and len(sent(model)) > 40
        read.clear()
        agent.store.save(Thread("never summarised"), rows)
        assert agent.run("next", thread_id="never summarised").usage.model_calls == 9
        assert len(read) < 200 + 8 * 64 and sent(model)[-2].startswith("3999 ")
    assert len(stored("t")) == 4002
