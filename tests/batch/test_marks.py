"""Rows that are ok but doubtful: their marks, and --redo."""

import csv
import json
from pathlib import Path

import pytest
from support.batches import records, running, workers, write_rows
from support.command import tooldeck
from support.model import call, script
from support.servers import lab, lines, wait_until, write_config

BATCH = ("batch", "{text}", "rows.csv", "-o", "out.jsonl")
GOOD, FAILING = script([call("add", a=1, b=2)]), script([call("fail")], "I guess 3.")


def erasing(log):
    return script([call("erase", log=str(Path(log).absolute()))], [call("fail")], "Half done.")


def test_the_table_and_the_summary_mark_them_and_only_those_named_are_redone(model):
    def marks():
        with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
            return [row["tool_marks"] for row in csv.DictReader(file)]

    command = (*BATCH[:-1], "out.csv")
    write_config(lab=lab(), broken={"command": "no-such-program"})
    write_rows([GOOD, FAILING, "chat"])
    done = tooldeck(*command)
    assert done.returncode == 0 and "1 failed_calls, 1 no_calls, 3 server_down" in done.stderr
    assert "which repeats their calls, add: --redo failed_calls,no_calls,server_down" in done.stderr
    assert marks() == ["server_down", "failed_calls, server_down", "no_calls, server_down"]
    write_config(lab=lab())
    assert tooldeck(*command, "--redo", "failed-calls,no_calls").returncode == 0
    assert (sorted(model.tasks[3:]), marks()) == ([FAILING, "chat"], ["server_down", "failed_calls", "no_calls"])
    assert [record["tool_marks"] for record in records("out.csv.jsonl")] == [[mark] for mark in marks()]


@pytest.mark.parametrize("on_workers", [False, True])
def test_a_row_with_an_approved_call_is_not_redone(on_workers, model, request):
    write_config(lab=lab())
    write_rows([erasing("log"), FAILING])
    if on_workers:
        request.getfixturevalue("postgres")
    command = (*BATCH, "--queue" if on_workers else "--yes")
    with workers(int(on_workers), "--yes"):
        tooldeck(*command)
        done = tooldeck(*command, "--redo", "all")
    assert (done.returncode, lines("log"), model.tasks[2:]) == (0, ["erased"], [FAILING])
    assert "Not redone: 1 row with a call that needed approval" in done.stderr


def test_a_killed_redo_keeps_the_old_answer_and_repeats_no_approved_call(model):
    write_config(lab=lab())
    write_rows(["one", "two"])
    tooldeck(*BATCH)
    model.steps = [[call("erase", log=str(Path("log").absolute()))]]
    model.holds = lambda messages: messages[1]["content"] == "two" and messages[-1]["role"] == "tool"
    command = (*BATCH, "-j", 1, "--yes", "--redo", "all")
    with running(*command):
        wait_until(lambda: model.held)
    model.released.set()
    tooldeck(*BATCH, "--limit", 0)
    assert [record["answer"] for record in records()] == ["erased", "two"]
    assert "An earlier --redo has 1 row to go" in tooldeck(*command).stderr
    assert [record["answer"] for record in records()] == lines("log") == ["erased", "erased"]


def test_of_records_that_cannot_say_what_was_approved_only_those_with_no_call_are_redone(model):
    released = records(Path(__file__).with_name("output_format_1.jsonl"))[0]
    failed = {"server": "quick", "tool": "echo", "arguments": {}, "result": "No", "is_error": True, "seconds": 0}
    write_rows(["一"])
    for calls, tasks in (([failed], []), ([], ["一"])):
        Path("out.jsonl").write_text(json.dumps(released | {"tool_calls": calls}) + "\n", encoding="utf-8")
        assert (tooldeck(*BATCH, "--redo", "all").returncode, model.tasks) == (0, tasks)


def test_a_mistyped_mark_is_named():
    done = tooldeck(*BATCH, "--redo", "no_call")
    assert done.returncode == 2 and 'not "no_call"' in done.stderr and "failed_calls" in done.stderr
