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
    assert "that did not write, add: --redo failed_calls,no_calls,server_down" in done.stderr
    assert marks() == ["server_down", "failed_calls, server_down", "no_calls, server_down"]
    write_config(lab=lab())
    assert tooldeck(*command, "--redo", "failed-calls,no_calls").returncode == 0
    assert (sorted(model.tasks[3:]), marks()) == ([FAILING, "chat"], ["server_down", "failed_calls", "no_calls"])
    assert [record["tool_marks"] for record in records("out.csv.jsonl")] == [[mark] for mark in marks()]


@pytest.mark.parametrize("on_workers", [False, True])
def test_a_row_that_wrote_is_not_redone(on_workers, model, request):
    write_config(lab=lab())
    write_rows([erasing("log"), FAILING])
    if on_workers:
        request.getfixturevalue("postgres")
    command = (*BATCH, "--queue" if on_workers else "--yes")
    with workers(int(on_workers), "--yes"):
        tooldeck(*command)
        done = tooldeck(*command, "--redo", "all")
    assert (done.returncode, lines("log"), model.tasks[2:]) == (0, ["erased"], [FAILING])
    assert "Not redone: 1 row that wrote (id 1)" in done.stderr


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


@pytest.mark.parametrize(
    ("made", "is_redone"),
    [
        ({"result": "No", "is_error": True}, True),
        ({"result": "Sent"}, False),
        ({"result": "Timed out.", "is_error": True, "outcome_unknown": True}, False),
        ({"result": "The call was not repeated; if it had begun, it may have had effects.", "is_error": True}, False),
    ],
)
def test_old_records_are_judged_by_their_calls_and_warnings(model, made, is_redone):
    released = records(Path(__file__).with_name("output_format_1.jsonl"))[0]
    released["tool_calls"] = [{"server": "mail", "tool": "send_email", "arguments": {}, **made}]
    released["warnings"] = ['Server "crm" is unavailable: it exited.']
    write_rows(["一"])
    Path("out.jsonl").write_text(json.dumps(released) + "\n", encoding="utf-8")
    assert (tooldeck(*BATCH, "--redo", "server_down").returncode, model.tasks) == (0, ["一"] * is_redone)


def test_a_mistyped_mark_is_named():
    done = tooldeck(*BATCH, "--redo", "no_call")
    assert done.returncode == 2 and 'not "no_call"' in done.stderr and "failed_calls" in done.stderr
