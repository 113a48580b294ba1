import asyncio
import json
import signal
import time
from collections import Counter
from pathlib import Path

import psycopg
import pytest
from support.batches import query, records, running, workers, write_rows
from support.command import tooldeck
from support.model import KEY, call, script
from support.servers import free_port, lab, lines, wait_until, write_config

from tooldeck.batch.job import Job
from tooldeck.batch.queue import Queue

BATCH = ("batch", "{text}", "rows.csv", "-o", "out.jsonl")
QUEUE = (*BATCH, "--queue")


def count(url, table):
    return query(url, f"SELECT count(*) FROM {table}")[0][0]


def submit_and_leave(*more):
    with running(*QUEUE, *more) as submitter:
        wait_until(lambda: "queued" in submitter.said())
        submitter.send_signal(signal.SIGINT)
        assert submitter.wait(60) == 130
        assert "The workers go on" in submitter.said()


def test_three_workers_finish_a_thousand_rows_while_one_is_killed(model, postgres):
    log = str(Path("calls.txt").absolute())
    write_config(lab=lab())
    write_rows(script([call("record", log=log, text=f"row {n}")]) for n in range(1000))
    with workers(3) as (victim, *others), running(*QUEUE) as submitter:
        wait_until(lambda: len(records()) >= 200, 200)
        # Every place of every worker gets a row that has made its call, so that the kill finds none in flight.
        model.holds = lambda messages: messages[-1]["role"] == "tool"
        wait_until(lambda: len(model.held) == 3 * 8)
        victim.kill()
        victim.wait()
        model.released.set()
        assert submitter.wait(250) == 0, submitter.said()
        assert [it.poll() for it in others] == [None, None]
    assert [(it["id"], it["answer"]) for it in records()] == [(n + 1, f"recorded row {n}") for n in range(1000)]
    assert Counter(lines(log)) == {f"row {n}": 1 for n in range(1000)}
    assert len(model.tasks) == 1000  # the dead worker's rows went on from their checkpoints
    assert [count(postgres, f"tooldeck_{it}") for it in ("rows", "batches", "threads")] == [0, 0, 0]


def test_the_submitter_leaves_and_comes_back(model, postgres):
    texts = ["plain", "{braces} stay", "中文 😀", "'; DROP TABLE tooldeck_rows; --", "a \0 NUL", "%s"]
    Path("rows.csv").write_text("".join(json.dumps({"text": it}) + "\n" for it in texts), encoding="utf-8")
    submit_and_leave()
    submit_and_leave()
    assert count(postgres, "procrastinate_jobs") == len(texts)
    stored = str(query(postgres, "SELECT * FROM tooldeck_rows") + query(postgres, "SELECT * FROM procrastinate_jobs"))
    assert "plain" in stored
    assert not any(it in stored for it in (KEY, "raw_server", "python"))
    refused = tooldeck(*BATCH)
    assert (refused.returncode, "Add --queue" in refused.stderr) == (2, True)
    with workers(1):
        wait_until(lambda: count(postgres, "tooldeck_rows WHERE result IS NULL") == 0)
    assert tooldeck(*QUEUE).returncode == 0
    assert [it["answer"] for it in records()] == texts
    assert sorted(model.tasks) == sorted(texts)
    assert not list(Path().glob(".out*"))


def test_the_submitter_needs_no_model_and_says_when_no_worker_runs(postgres):
    write_rows("ab")
    with running(*QUEUE) as submitter:
        wait_until(lambda: "No worker is running" in submitter.said())
    assert tooldeck(*QUEUE, "--limit", 0).returncode == 0
    assert count(postgres, "tooldeck_rows") == 0


def test_workers_stop_at_max_errors_and_failed_rows_are_tried_again(model, postgres):
    write_rows(["good", "bad 1", "bad 2", "bad 3", "late"])
    model.failing = {"bad"}
    submit_and_leave("--max-errors", 2)
    with workers(1, "-j", 1):
        wait_until(lambda: count(postgres, "tooldeck_rows WHERE result IS NULL") == 0)
        assert model.tasks == ["good", "bad 1", "bad 2"]
        assert tooldeck(*QUEUE).returncode == 1
        model.failing = set()
        assert tooldeck(*QUEUE).returncode == 0
    assert [it["status"] for it in records()] == ["ok"] * 5
    assert model.tasks.count("good") == model.tasks.count("late") == 1


def test_the_cap_on_requests_is_shared_by_the_workers(model, postgres):
    write_rows(range(9))
    times = []
    model.holds = lambda messages: times.append(time.monotonic())
    with workers(2, "-j", 4):
        began = time.monotonic()
        assert tooldeck(*QUEUE, "--rpm", 120).returncode == 0
    assert len(times) == 9
    assert max(times) - began >= 8 * 0.5


def test_a_paused_row_is_approved_elsewhere_and_its_call_runs_once(model, postgres):
    log = str(Path("calls.txt").absolute())
    write_config(lab=lab())
    write_rows([script([call("erase", log=log)])])
    with workers(1):
        assert tooldeck(*QUEUE).returncode == 3
        assert tooldeck("approve", records()[0]["thread_id"]).returncode == 0
        assert tooldeck(*QUEUE).returncode == 0
    assert (lines(log), records()[0]["answer"], len(model.requests)) == (["erased"], "erased", 2)


def test_a_template_s_schema_and_servers_reach_the_worker(model, postgres):
    matter = "---\nservers: {}\noutput: {{type: object, properties: {{n: {{type: integer}}}}}}\n---\n{{text}}"
    write_rows([script([call("final_answer", n=7)])])
    with workers(1):
        for server in ("quick", "absent"):
            Path("task.md").write_text(matter.format(server), encoding="utf-8")
            tooldeck("batch", "task.md", "rows.csv", "-o", f"{server}.jsonl", "--queue")
    assert records("quick.jsonl")[0]["output"] == {"n": 7}
    assert 'needs the server "absent"' in records("absent.jsonl")[0]["error"]


def test_a_stopped_worker_finishes_its_rows_and_takes_no_more(model, postgres):
    write_rows("abc")
    model.holds = lambda messages: True
    submit_and_leave()
    with workers(1, "-j", 2) as (worker,):
        wait_until(lambda: len(model.held) == 2)
        worker.terminate()
        wait_until(lambda: "Stopping" in worker.said())
        model.released.set()
        assert worker.wait(60) == 0
    assert count(postgres, "tooldeck_rows WHERE result IS NOT NULL") == 2
    assert sorted(model.tasks) == ["a", "b"]


def test_a_frozen_worker_holds_up_only_its_own_row_which_is_not_run_twice(model, postgres):
    write_rows(["slow"])
    model.holds = lambda messages: messages[1]["content"] == "slow"
    submit_and_leave()
    with workers(1, "-j", 1) as (slow,):
        wait_until(lambda: model.held)
        slow.send_signal(signal.SIGSTOP)
        query(postgres, "UPDATE procrastinate_workers SET last_heartbeat = now() - interval '20 s'")
        with workers(1, "-j", 1):
            wait_until(lambda: not count(postgres, "procrastinate_jobs WHERE id = 1"))  # the other worker has had it
            write_rows(["quick"], "other.csv")
            assert tooldeck("batch", "{text}", "other.csv", "-o", "other.jsonl", "--queue").returncode == 0
            slow.send_signal(signal.SIGCONT)
            model.released.set()
            assert tooldeck(*QUEUE).returncode == 0
            wait_until(lambda: not count(postgres, "procrastinate_jobs WHERE task_name = 'tooldeck.row'"))
    assert (model.held, sorted(model.tasks), len(records())) == (["slow"], ["quick", "slow"], 1)


def test_a_submitter_that_freezes_holds_no_row_that_a_worker_has(postgres):
    writable = []

    class Watched(Job):
        def to_json(self):  # called within the submitter's transaction
            writable.append(query(postgres, "SELECT thread_id FROM tooldeck_rows FOR UPDATE SKIP LOCKED"))
            return super().to_json()

    async def submit():
        async with Queue.opened(postgres) as queue:
            await queue.submit(
                "b", [Watched("row", "hi", "", (), None, False)], max_errors=None, rpm=None, max_tokens=None
            )

    asyncio.run(submit())
    asyncio.run(submit())
    assert writable == [[], [("row",)]]


def test_only_one_worker_at_a_time_requeues_rows(model, postgres):
    write_rows("ab")
    submit_and_leave()
    query(postgres, "UPDATE procrastinate_jobs SET status = 'doing'")
    with psycopg.connect(postgres) as another:
        another.execute("SELECT pg_advisory_xact_lock(hashtext('tooldeck requeue'))")
        with workers(1):
            wait_until(lambda: count(postgres, "procrastinate_periodic_defers WHERE job_id IS NULL"))  # it has looked
            assert count(postgres, "procrastinate_jobs WHERE status = 'doing' AND worker_id IS NULL") == 2
            another.rollback()
            assert tooldeck(*QUEUE).returncode == 0


def test_a_row_that_keeps_killing_workers_is_given_up(model, postgres):
    write_rows(["poison"])
    submit_and_leave()
    query(postgres, "UPDATE procrastinate_jobs SET attempts = 5")
    with workers(1):
        assert tooldeck(*QUEUE).returncode == 1
    assert "Workers stopped 5 times" in records()[0]["error"]
    assert not model.tasks


def test_a_row_that_is_given_up_lists_its_approved_call_and_never_repeats_it(model, postgres):
    write_config(lab=lab(approval={"sleep": "ask"}))
    write_rows([script([call("sleep", seconds=600, log="log")])])
    submit_and_leave()
    with workers(1, "--yes"):
        wait_until(lambda: lines("log"))
    query(postgres, "UPDATE procrastinate_jobs SET attempts = 5, status = 'todo' WHERE task_name = 'tooldeck.row'")
    with workers(1, "--yes"):
        assert tooldeck(*QUEUE).returncode == 1
        assert records()[0]["tool_calls"][0]["outcome_unknown"]
        assert tooldeck(*QUEUE).returncode == 0
    assert lines("log").count("started") == 1


def test_a_batch_outlives_the_loss_of_every_connection(model, postgres):
    write_rows(script([call("echo", n=n)]) for n in range(40))
    model.holds = lambda messages: len(model.requests) > 20
    with workers(1), running(*QUEUE) as submitter:
        wait_until(lambda: len(model.held) == 8)
        others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        assert len(query(postgres, f"SELECT pg_terminate_backend(pid) FROM {others}")) > 3
        model.released.set()
        assert submitter.wait(200) == 0, submitter.said()
    assert len(records()) == len(model.tasks) == 40


def test_a_newer_queue_is_refused(model, postgres):
    write_rows("a")
    assert tooldeck(*QUEUE, "--limit", 0).returncode == 0
    query(postgres, "UPDATE tooldeck_queue_format SET version = 2")
    done = tooldeck("worker")
    assert (done.returncode, "Upgrade tooldeck" in done.stderr) == (2, True)


@pytest.mark.parametrize("command", [QUEUE, ("worker",)])
def test_mistakes_in_the_database_s_address_are_named(model, monkeypatch, command):
    write_rows("a")
    assert "Set TOOLDECK_DATABASE_URL" in tooldeck(*command).stderr
    monkeypatch.setenv("TOOLDECK_DATABASE_URL", f"postgresql://me:hunter2secret@127.0.0.1:{free_port()}/none")
    done = tooldeck(*command)
    assert (done.returncode, "Check TOOLDECK_DATABASE_URL" in done.stderr) == (2, True)
    assert "hunter2secret" not in done.stderr
    assert not Path("out.jsonl").exists()


def test_the_worker_s_settings_are_refused_by_the_submitter(postgres):
    done = tooldeck(*QUEUE, "--model", "other", "--yes")
    assert (done.returncode, "the workers decide --model, --yes" in done.stderr) == (2, True)
