"""A row that has written is never begun again: after a failure, a kill, --redo, a change or a move."""

import json
import shutil
from pathlib import Path

import pytest
from support.batches import query, records, running, workers, write_rows
from support.command import tooldeck
from support.model import call, script
from support.servers import lab, lines, wait_until, write_config

BATCH = ("batch", "{text}", "rows.csv", "-o", "out.jsonl")
REWORDED = ("batch", "Now: {text}", *BATCH[2:])
FORMAT_1 = Path(__file__).with_name("output_format_1.jsonl")


@pytest.fixture(autouse=True)
def _lab(model):
    write_config(lab=lab())


@pytest.fixture(params=["here", "on_workers"])
def where(request, _lab):
    """The flags that run a batch in that place."""
    if request.param == "here":
        yield ()
        return
    request.getfixturevalue("postgres")
    with workers(1):
        yield ("--queue",)


def writing(text, tool="record"):
    return script([call(tool, log=str(Path("log").absolute()), text=text)])


def thread_ids():
    return [thread["id"] for thread in json.loads(tooldeck("threads", "--json").stdout)]


def has_a_result(messages):
    return messages[-1]["role"] == "tool"


def kill_after_writes(model, count, *flags):
    model.holds = has_a_result
    with running(*BATCH, *flags):
        wait_until(lambda: len(model.held) == count)
    model.released.set()


def test_a_row_that_fails_after_writing_goes_on_from_there(model, where):
    def fail_from_the_result_on(messages):
        model.failing = {"ann"}

    write_rows([writing("ann")])
    model.holds = fail_from_the_result_on
    assert tooldeck(*BATCH, *where).returncode == 1
    assert records()[0]["thread_id"]
    model.holds, model.failing = lambda messages: False, set()
    assert tooldeck(*BATCH, *where).returncode == 0
    assert (lines("log"), records()[0]["answer"]) == (["ann"], "recorded ann")


def test_redo_holds_back_a_call_of_unknown_outcome_and_is_not_advised(model):
    write_rows([script([call("crash", log=str(Path("log").absolute()))], "Perhaps.")])
    first = tooldeck(*BATCH)
    assert "1 failed_calls" in first.stderr and "--redo" not in first.stderr
    assert "Not redone: 1 row that wrote (id 1)" in tooldeck(*BATCH, "--redo", "all").stderr
    assert lines("log") == ["crashed"]


def test_rows_that_move_keep_their_records_and_pauses(model):
    ann, paused = writing("ann"), writing("bob", "erase")
    write_rows([ann, ann, paused])
    assert tooldeck(*BATCH).returncode == 3
    thread_id = records()[2]["thread_id"]
    write_rows([paused, "new", ann, ann, ann])
    assert tooldeck(*BATCH).returncode == 3
    assert [record["id"] for record in records()] == [1, 2, 3, 4, 5]
    assert (records()[0]["thread_id"], lines("log"), model.tasks.count(paused)) == (thread_id, ["ann"] * 3, 1)


def test_rows_that_move_after_a_kill_keep_their_threads(model):
    write_rows([writing("ann"), writing("bob")])
    kill_after_writes(model, 2)
    write_rows(["new", writing("bob"), writing("ann")])
    assert tooldeck(*BATCH).returncode == 0
    assert [record["answer"] for record in records()] == ["new", "recorded bob", "recorded ann"]
    assert (sorted(lines("log")), list(Path().glob(".out*"))) == (["ann", "bob"], [])


def test_a_changed_row_that_wrote_is_held_back_until_the_change_is_undone_or_its_record_deleted(model, where):
    rows = [writing("ann"), "plain"]
    write_rows(rows)
    tooldeck(*BATCH, *where)
    written = lines("out.jsonl")[0]
    write_rows([writing("Ann"), "Plain"])
    held = tooldeck(*BATCH, *where, "--redo-changed")
    assert (held.returncode, lines("out.jsonl")[0], records()[1]["answer"]) == (1, written, "Plain")
    assert "Held back: 1 row that wrote and then changed (id 1)" in held.stderr and "try the failed" not in held.stderr
    write_rows([rows[0], "Plain"])
    assert (tooldeck(*BATCH, *where).returncode, lines("log")) == (0, ["ann"])
    write_rows([writing("Ann"), "Plain"])
    Path("out.jsonl").write_text(lines("out.jsonl")[1] + "\n", encoding="utf-8")
    assert (tooldeck(*BATCH, *where).returncode, lines("log")) == (0, ["ann", "Ann"])


def test_a_table_keeps_the_line_of_a_row_that_is_held_back(model):
    write_rows(["plain", writing("ann")])
    tooldeck(*BATCH[:-1], "out.csv")
    write_rows([writing("ann"), "plain"])
    assert tooldeck(*REWORDED[:-1], "out.csv", "--redo-changed").returncode == 1
    assert ["recorded ann" in line for line in lines("out.csv")] == [False, True, False]
    assert lines("log") == ["ann"]


def test_a_row_that_changed_and_moved_stops_the_batch_before_anything_runs(model):
    write_rows([writing("ann"), "plain"])
    tooldeck(*BATCH)
    before = Path("out.jsonl").read_bytes()
    write_rows(["new", "plain", writing("Ann")])
    done = tooldeck(*BATCH, "--redo-changed")
    assert (done.returncode, "cannot be told which row" in done.stderr) == (2, True)
    assert (Path("out.jsonl").read_bytes(), len(model.tasks)) == (before, 2)


def test_a_killed_row_that_wrote_and_then_changed_gets_a_record_and_is_held_back(model):
    write_rows([writing("ann"), "never started"])
    kill_after_writes(model, 1, "-j", 1)
    assert "out of date" in tooldeck(*REWORDED).stderr
    assert tooldeck(*REWORDED, "--redo-changed").returncode == 1
    assert [(record["status"], len(record["tool_calls"])) for record in records()] == [("error", 1), ("ok", 0)]
    assert tooldeck(*BATCH, "--redo-changed").returncode == 0
    assert (lines("log"), records()[0]["answer"], thread_ids()) == (["ann"], "recorded ann", [])


def test_a_thread_that_wrote_and_cannot_be_traced_to_a_row_stops_the_batch(model):
    write_rows([writing("ann")])
    kill_after_writes(model, 1)
    Path(".out.jsonl.tooldeck-started").unlink()
    done = tooldeck(*REWORDED, "--redo-changed")
    assert (done.returncode, thread_ids()[0] in done.stderr, lines("log")) == (2, True, ["ann"])


def test_killed_rows_are_not_begun_again_in_another_store(model, monkeypatch):
    write_rows([writing("ann")])
    kill_after_writes(model, 1)
    monkeypatch.setenv("TOOLDECK_HOME", str(Path("elsewhere").absolute()))
    done = tooldeck(*BATCH)
    assert (done.returncode, "were left unfinished" in done.stderr, lines("log")) == (2, True, ["ann"])


def test_of_changed_paused_rows_the_approved_is_held_back_and_the_other_loses_its_old_pause(model):
    write_rows([writing("ann", "erase"), writing("bob", "erase")])
    tooldeck(*BATCH)
    approved = records()[0]["thread_id"]
    tooldeck("approve", approved)
    assert tooldeck(*REWORDED, "--redo-changed", "--yes").returncode == 1
    assert (lines("log"), thread_ids()) == (["ann", "bob"], [approved])


def test_queued_rows_that_move_keep_their_places_and_those_that_wrote_are_held_back(model, postgres):
    def count(condition):
        return query(postgres, f"SELECT count(*) FROM tooldeck_rows WHERE {condition}")[0][0]

    def submit_and_leave(*command):
        with running(*command, "--queue") as submitter:
            wait_until(lambda: "queued" in submitter.said())

    finished, begun, waiting = map(writing, ["finished", "begun", "waiting"])
    write_rows([finished, begun, waiting])
    submit_and_leave(*BATCH)
    write_rows([waiting, begun, finished])
    submit_and_leave(*BATCH)
    assert query(postgres, "SELECT count(*) FROM procrastinate_jobs") == [(3,)]
    model.holds = lambda messages: messages[-1]["content"] == "recorded begun"
    with workers(1, "-j", 1):
        wait_until(lambda: model.held)
        busy = tooldeck(*REWORDED, "--queue", "--redo-changed")
        assert (busy.returncode, "still running" in busy.stderr, count("result IS NULL")) == (2, True, 0)
        model.released.set()
        wait_until(lambda: not query(postgres, "SELECT 1 FROM procrastinate_jobs WHERE task_name = 'tooldeck.row'"))
        done = tooldeck(*REWORDED, "--queue", "--redo-changed")
    assert (done.returncode, "Held back: 2 rows" in done.stderr) == (1, True), done.stderr
    assert [record["answer"] for record in records()] == ["recorded waiting", "", "recorded finished"]
    assert (lines("log"), count("true")) == (["finished", "begun", "waiting"], 0)


def test_a_batch_of_format_1_keeps_its_positions_and_repeats_no_write_when_they_move(model):
    shutil.copy(FORMAT_1, "out.jsonl")
    write_rows(["一", "two", writing("ann")])
    assert tooldeck(*BATCH).returncode == 0
    assert {record["batch"]["format"] for record in records()} == {1}
    write_rows([writing("ann"), "一", "two"])
    assert "known by their position" in tooldeck(*BATCH).stderr
    assert (tooldeck(*BATCH, "--redo-changed").returncode, lines("log")) == (1, ["ann"])


def test_an_old_record_that_failed_after_writing_and_has_no_thread_is_not_begun_again(model):
    failed = records(FORMAT_1)[1] | {"tool_calls": [{"server": "mail", "tool": "send_email", "arguments": {}}]}
    Path("out.jsonl").write_text(json.dumps(failed) + "\n", encoding="utf-8")
    write_rows(["一", "two"])
    assert (tooldeck(*BATCH).returncode, model.tasks) == (1, ["一"])
    assert "delete this record" in records()[1]["error"] and records()[1]["tool_calls"][0]["tool"] == "send_email"


def test_an_evaluation_runs_a_changed_case_again_whatever_it_wrote_only_if_told_to(model):
    Path("cases.jsonl").write_text(json.dumps({"task": writing("ann"), "tools": ["record"]}), encoding="utf-8")
    command = ("eval", "cases.jsonl", "-o", "out.jsonl")
    tooldeck(*command)
    assert tooldeck(*command, "--max-steps", 9, "--redo-changed").returncode == 2
    assert tooldeck(*command, "--max-steps", 9, "--redo-changed", "--repeat-writes").returncode == 0
    assert (lines("log"), len(records())) == (["ann", "ann"], 1)
