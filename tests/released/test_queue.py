"""Batches that releases left in the queue. Their rows are named for how far each had got when the worker was killed."""

import shutil
from pathlib import Path

import psycopg
from support.batches import query, records, workers
from support.command import tooldeck
from support.model import call
from support.servers import lab, lines, wait_until, write_config

STORED = Path(__file__).with_name("queue")


def restore(stored, postgres):
    shutil.copytree(stored, ".", dirs_exist_ok=True)
    with psycopg.connect(postgres) as connection:
        connection.execute(Path("database.sql").read_bytes())
    query(postgres, "UPDATE procrastinate_workers SET last_heartbeat = now() - interval '1 day'")
    write_config(lab=lab())


def test_it_is_finished_and_collected_with_nothing_done_twice(model, postgres):
    restore(STORED, postgres)
    model.steps = [[call("record", log="calls.txt", text="now")]]

    with workers(1):
        done = tooldeck("batch", "Note the {text} row.", "rows.csv", "-o", "out.jsonl", "--queue")

    assert done.returncode == 0, done.stderr
    assert [(record["id"], record["input"]["text"], record["answer"]) for record in records()] == [
        (1, "collected", "recorded then"),
        (2, "finished", "recorded then"),
        (3, "begun", "recorded then"),
        (4, "waiting", "recorded now"),
    ]
    assert (lines("calls.txt"), len(model.requests), model.refusals) == (["now"], 3, [])
    assert records()[0] == records(STORED / "out.jsonl")[0]
    assert query(postgres, "SELECT * FROM tooldeck_rows") == []
    assert not Path(".out.jsonl.tooldeck").exists()


def test_so_is_one_of_0_2_with_a_user_a_program_a_file_and_limits(model, postgres):
    """The begun row's program had made both its calls, and was asking its second question."""
    restore(STORED.with_name("0.2") / "queue", postgres)

    with workers(1):
        wait_until(lambda: query(postgres, "SELECT * FROM tooldeck_rows WHERE result IS NULL") == [], 200)
    ((most_tokens, tokens),) = query(postgres, "SELECT most_tokens, tokens FROM tooldeck_batches")
    done = tooldeck("batch", "job", "rows.csv", "-o", "out.jsonl", "--queue", "--user", "ann", "--file-column", "file")

    assert done.returncode == 0, done.stderr
    *by_program, with_file = records()
    assert [(record["answer"], len(record["tool_calls"])) for record in by_program] == [
        ("finished two", 2),
        ("begun two", 2),
        ("waiting two", 2),
    ]
    assert "The note's words." in with_file["answer"]
    assert [tool["function"]["name"] for body in model.requests for tool in body.get("tools", ())] == ["lab__record"]
    assert (lines("calls.txt"), len(model.requests), model.refusals) == (["waiting first", "waiting one"], 4, [])
    assert most_tokens == 1_000_000 and tokens > 498
    assert query(postgres, "SELECT * FROM tooldeck_user_threads") == []
