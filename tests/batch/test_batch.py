import json
import shutil
import signal
import time
from pathlib import Path

import pytest
from support.batches import records, running, write_rows
from support.command import tooldeck
from support.model import call, script
from support.servers import lab, lines, wait_until, write_config
from support.terminal import Terminal

BATCH = ("batch", "{text}", "rows.csv", "-o", "out.jsonl")
FORMAT_1 = Path(__file__).with_name("output_format_1.jsonl")
PROMPT_SERVER = """
from mcp.server.fastmcp import FastMCP

mcp = FastMCP("desk")

@mcp.prompt()
def greet(name: str) -> str:
    return f"Greet {name}"

mcp.run()
"""


def threads():
    return json.loads(tooldeck("threads", "--json").stdout)


def test_every_row_gets_a_record_and_a_failed_one_stops_no_other(model):
    write_rows({"Code": code, "text": text} for code, text in [("007", "one {Code}"), ("8", "bad"), ("9", "三\u2028")])
    model.failing = {"bad"}
    command = ("batch", "{code}: {text}.", *BATCH[2:], "--id-column", "code")
    done = tooldeck(*command)
    assert (done.returncode, done.stdout) == (1, "")
    assert "Row 8 failed" in done.stderr
    assert "3/3 rows: 2 ok, 1 failed" in done.stderr
    first = records()[0]
    assert (first["id"], first["answer"]) == ("007", "007: one {Code}.")
    assert first["input"] == {"Code": "007", "text": "one {Code}"}
    assert [json.loads(line)["status"] for line in lines("out.jsonl")] == ["ok", "error", "ok"]

    model.failing, model.requests = set(), []
    assert tooldeck(*command).returncode == 0
    assert model.tasks == ["8: bad."]
    assert [it["id"] for it in records()] == ["007", "8", "9"]
    assert records()[0] == first
    assert threads() == []
    assert not list(Path().glob(".out*"))
    assert len(list(Path("home/locks").iterdir())) <= 2


@pytest.mark.parametrize("out", ["out.jsonl", "out.csv"])
def test_after_a_kill_no_row_and_no_finished_call_is_done_again(model, out):
    log, journal = str(Path("calls.txt").absolute()), out.removesuffix(".jsonl") + ".jsonl"
    write_config(lab=lab())
    write_rows(script([call("record", log=log, text=f"row {n}")]) for n in range(20))
    model.holds = lambda messages: len(model.requests) > 16 and messages[-1]["role"] == "tool"
    with running(*BATCH[:-1], out, "-j", 3):
        wait_until(lambda: len(model.held) == 3)
        assert "Another batch is writing" in tooldeck(*BATCH[:-1], out).stderr
    assert 0 < len(records(journal)) < 20
    with Path(journal).open("ab") as file:
        file.write('{"id": 19, "input": {"text": "半'.encode()[:-1])
    model.released.set()
    assert tooldeck(*BATCH[:-1], out).returncode == 0
    assert [it["answer"] for it in records(journal)] == [f"recorded row {n}" for n in range(20)]
    assert len(lines(log)) == len(model.tasks) == 20


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_the_table_whole(model, number):
    write_rows("abcd")
    model.holds = lambda messages: messages[1]["content"] == "c"
    with running(*BATCH[:-1], "out.csv", "-j", 1) as process:
        wait_until(lambda: model.held)
        process.send_signal(number)
        assert process.wait(60) == 128 + number
    assert "Stopped at 2/4 rows" in process.said()
    assert len(lines("out.csv")) == 3


def test_an_uncertain_encoding_is_refused_until_it_is_named():
    Path("rows.csv").write_bytes("text\n臺北\n".encode("big5"))
    guessed = tooldeck(*BATCH, "--dry-run")
    assert guessed.returncode == 2 and "name its encoding with --encoding" in guessed.stderr
    named = tooldeck(*BATCH, "--dry-run", "--encoding", "big5")
    assert (named.stdout, "garbled" in named.stderr) == ("--- 1 ---\n臺北\n", False)


def test_a_row_of_totals_stops_the_batch_before_its_first_row(model):
    Path("sales.csv").write_text("city,n\nOslo,5\nTotal,5\n", encoding="utf-8")
    command = ("batch", "{city}", "sales.csv", "-o", "out.jsonl")
    done = tooldeck(*command)
    assert done.returncode == 2 and "line 3" in done.stderr and not model.requests
    assert tooldeck(*command, "--odd-rows", "skip").returncode == 0
    assert [record["answer"] for record in records()] == ["Oslo"]


def test_a_dry_run_cannot_drive_the_terminal():
    write_rows(["Oslo\x1b[2J\x07"])
    assert tooldeck(*BATCH, "--dry-run").stdout == "--- 1 ---\nOslo[2J\n"


def test_a_dry_run_needs_no_model_and_writes_nothing():
    Path("prompts").mkdir()
    Path("prompts/greet.md").write_text("---\nvariables: {tone: kind}\n---\n{tone} to {姓名}", encoding="utf-8")
    write_rows({"姓名": name, "tone": tone} for name, tone in [(" Zoe\u0308 ", ""), ("", "curt"), ("unseen", "")])
    done = tooldeck("batch", "greet", "rows.csv", "-o", "out.jsonl", "--dry-run", "--limit", 2)
    assert done.stdout == "--- 1 ---\nkind to Zoë\n--- 2 ---\ncurt to \n"
    assert '"姓名" is empty in 1 row, first in rows.csv, line 3' in done.stderr
    assert not list(Path().glob("*out*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["{txet} {city}", "rows.csv"], 'no column "txet", "city". Did you mean "text"? Its columns are: "text"'),
        (["{text}", "late.jsonl"], 'late.jsonl, line 2 has no column "text"'),
        (["{text}", "rows.csv", "--id-column", "key"], 'no column "key"'),
        (["{text}", "rows.csv", "--id-column", "text"], 'line 3: an earlier row has the id "a" too'),
        (["calculat", "rows.csv"], 'Did you mean "calculate"'),
        (["Summarise it", "rows.csv"], "has no {column}"),
        (['Say {"a": 1}', "rows.csv"], "no column that the template uses"),
        (["gone.md", "rows.csv"], "Cannot read gone.md"),
        (["{text}", "gone.csv"], "Cannot read gone.csv"),
        (["{text}", "header.csv"], "header.csv has no rows"),
        (["needy.md", "rows.csv"], 'needs the server "absent"'),
        (["{text}", "rows.csv", "-o", "out.txt"], "must end in .jsonl, .csv"),
    ],
)
def test_mistakes_are_named_before_any_model_call(model, arguments, message):
    write_rows("aa")
    files = {
        "late.jsonl": '{"text": 1}\n{"b": 2}',
        "header.csv": "text",
        "needy.md": "---\nservers: absent\n---\n{text}",
    }
    for name, text in files.items():
        Path(name).write_text(text, encoding="utf-8")
    done = tooldeck("batch", "-o", "out.jsonl", *arguments)
    assert (done.returncode, model.requests) == (2, [])
    assert message in done.stderr
    assert not list(Path().glob("*out*"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("out.jsonl", b'{"id": 1, "status": "ok"}\n'),
        ("out.jsonl", b'{"id": 1, "name": "no line end"}'),
        ("out.jsonl", b"\xff\xfe\x00"),
        ("out.csv", b"id,status\n1,ok\n"),
        ("rows.csv", b"text\na\n"),
    ],
)
def test_a_file_that_is_not_its_own_is_left_alone(model, name, content):
    write_rows("a")
    Path(name).write_bytes(content)
    done = tooldeck(*BATCH[:-1], name, "--redo-changed")
    assert (done.returncode, "Move it away" in done.stderr, Path(name).read_bytes()) == (2, True, content)


def test_an_edited_table_is_kept_and_a_removed_one_is_made_again(model):
    write_rows("ab")
    command = (*BATCH[:-1], "out.csv")
    assert tooldeck(*command, "--limit", 1).returncode == tooldeck(*command).returncode == 0
    written = Path("out.csv").read_bytes()
    Path("out.csv").write_bytes(written + b"my notes")
    assert tooldeck(*command).returncode == 2
    Path("out.csv").rename("mine.csv")
    assert tooldeck(*command).returncode == 0
    assert (Path("out.csv").read_bytes(), model.tasks) == (written, ["a", "b"])


def test_changes_are_noticed_and_redone_only_when_asked(model):
    write_rows("abc")
    tooldeck(*BATCH)
    before = Path("out.jsonl").read_bytes()
    assert "template, schema, settings or user have changed" in tooldeck("batch", "New {text}", *BATCH[2:]).stderr
    assert "have changed" in tooldeck(*BATCH, "--prompt", "Be very brief.").stderr
    write_rows("aB")
    refused = tooldeck(*BATCH)
    assert "input of 1 row has changed (such as id 2); the input no longer has 1 row (such as id 3)" in refused.stderr
    assert (refused.returncode, Path("out.jsonl").read_bytes(), len(model.tasks)) == (2, before, 3)
    assert tooldeck(*BATCH, "--redo-changed").returncode == 0
    assert ([it["answer"] for it in records()], model.tasks[3:]) == (["a", "B"], ["B"])


def test_rows_with_ids_may_be_added_sorted_and_mended(model):
    model.failing = {"typo"}
    write_rows([{"key": "x", "text": "one"}, {"key": "y", "text": "typo"}])
    tooldeck(*BATCH, "--id-column", "key")
    write_rows({"key": key, "text": text, "note": "new"} for key, text in [("z", "three"), ("y", "two"), ("x", "one")])
    assert tooldeck(*BATCH, "--id-column", "key").returncode == 0
    assert [(it["answer"], it["input"]["note"]) for it in records()] == [(it, "new") for it in ("three", "two", "one")]
    assert model.tasks.count("one") == 1


def test_max_errors_stops_starting_rows(model):
    write_rows(["good", "bad 1", "bad 2", "bad 3", "late"])
    model.failing = {"bad"}
    done = tooldeck(*BATCH, "--max-errors", 2, "-j", 1)
    assert (done.returncode, model.tasks) == (1, ["good", "bad 1", "bad 2"])
    assert "Stopped by --max-errors 2" in done.stderr


def test_the_cap_counts_model_requests_and_waiting_is_off_the_clock(model):
    write_rows(script([call("echo", n=n)]) for n in range(8))
    times = []
    model.holds = lambda messages: times.append(time.monotonic())
    began = time.monotonic()
    assert tooldeck(*BATCH, "--rpm", 100, "--timeout", 6).returncode == 0
    assert len(times) == 16
    assert max(times) - began >= 15 * 0.6


def test_a_paused_row_waits_and_its_approved_call_runs_once(model):
    log = str(Path("calls.txt").absolute())
    write_config(lab=lab())
    write_rows([*(script([call("erase", log=log, text=it)]) for it in ("approved", "denied", "lost", "yes")), "plain"])
    done = tooldeck(*BATCH)
    approved, denied, lost, _, plain = (it["thread_id"] for it in records())
    assert (done.returncode, plain) == (3, None)
    assert f"tooldeck approve {approved}" in done.stderr
    assert (tooldeck(*BATCH).returncode, len(model.requests), lines(log)) == (3, 5, [])

    model.failing = {"approved"}  # after its call, so the row is tried again
    assert tooldeck("approve", approved).returncode == 1
    tooldeck("deny", denied)
    tooldeck("threads", "delete", lost)
    assert tooldeck(*BATCH, "--yes").returncode == 1
    model.failing = set()
    tooldeck(*BATCH, "--yes")
    assert [it["status"] for it in records()] == ["ok", "ok", "error", "ok", "ok"]
    assert "its call may have run" in records()[2]["error"]
    assert (lines(log), threads()) == (["approved", "yes"], [])


def test_a_row_that_is_killed_or_fails_after_yes_does_not_repeat_its_call(model):
    write_config(lab=lab(approval={"sleep": "ask"}))
    killed, failed = [call("sleep", seconds=600, log="killed")], [call("erase", log="failed")]
    write_rows([script(failed, [call("add", a=1, b=2)]), script(killed)])
    with running(*BATCH, "--yes", "--max-steps", 2, "-j", 1):
        wait_until(lambda: lines("killed"))
    assert records()[0]["status"] == "limit"
    assert tooldeck(*BATCH, "--yes").returncode == 0
    assert (lines("killed").count("started"), lines("failed"), threads()) == (1, ["erased"], [])
    assert records()[1]["tool_calls"][0]["outcome_unknown"] and "is unknown" in records()[1]["warnings"][0]


def test_a_terminal_shows_counts_tokens_and_time_left(model):
    write_rows("abc")
    model.holds = lambda messages: messages[1]["content"] == "c"
    with Terminal(*BATCH, "--config", "servers_config.json") as terminal:
        terminal.wait_for("2/3 rows: 2 ok, 0 failed")
        assert "━" in terminal.text
        terminal.wait_for(" tokens, 0:00:")
        model.released.set()
        assert terminal.exit_code() == 0
        assert terminal.text.startswith("3/3 rows")


def test_a_server_s_prompt_is_a_template(model):
    Path("server.py").write_text(PROMPT_SERVER, encoding="utf-8")
    write_config(desk={"command": "python", "args": ["server.py"]})
    write_rows([{"name": "{Ada}"}])
    assert tooldeck("batch", "desk:greet", *BATCH[2:]).returncode == 0
    assert records()[0]["answer"] == "Greet {Ada}"


def test_output_of_format_1_is_resumed(model):
    shutil.copy(FORMAT_1, "out.jsonl")
    write_rows(["一", "two", "three"])
    assert tooldeck(*BATCH).returncode == 0
    assert sorted(model.tasks) == ["three", "two"]
    assert records()[0] == records(FORMAT_1)[0]


@pytest.mark.parametrize(
    ("old", "new", "message"), [(b'"format": 1', b'"format": 3', "Upgrade"), (b"}\n", b"}\nnote\n", "line 2, is not")]
)
def test_a_newer_or_damaged_output_is_refused(model, old, new, message):
    content = FORMAT_1.read_bytes().replace(old, new)
    Path("out.jsonl").write_bytes(content)
    write_rows(["一", "two"])
    assert message in tooldeck(*BATCH).stderr
    assert Path("out.jsonl").read_bytes() == content
