"""A batch's own total of tokens, and the estimate of a dry run."""

import json
import re
from pathlib import Path

import pytest
from support.batches import records, running, workers, write_rows
from support.command import tooldeck
from support.media import image
from support.model import call, script
from support.servers import lab, raw, wait_until, write_config

from tooldeck import Agent, ConfigError

BATCH = ("batch", "{text}", "rows.csv", "-o", "out.jsonl")
HUNDRED = {"prompt_tokens": 90, "completion_tokens": 10}


def test_rows_past_the_total_are_left_for_the_next_go_which_takes_them_before_old_failures(model):
    model.usage = HUNDRED
    write_config(quick=raw({"name": "echo", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}))
    never_ends = script(*[[call("echo", number=number)] for number in range(9)])
    write_rows([never_ends, "b", "c", "d"])
    command = (*BATCH, "-j", 1, "--max-batch-tokens", 200, "--max-total-tokens", 200)
    first = tooldeck(*command)
    assert (first.returncode, [record["error_code"] for record in records()]) == (1, ["max_total_tokens"])
    second = tooldeck(*command)
    assert (second.returncode, model.tasks[1:]) == (4, ["b", "c"])
    assert "Stopped by --max-batch-tokens 200" in second.stderr
    assert "Stopped by" not in tooldeck(*command).stderr
    assert model.tasks[3:] == ["d", never_ends]


def test_what_a_paused_row_used_before_is_not_counted_again(model):
    model.usage = HUNDRED
    write_config(lab=lab())
    write_rows(script([call("erase", log=f"{name}.txt")]) for name in "ab")
    assert tooldeck(*BATCH).returncode == 3
    done = tooldeck(*BATCH, "-j", 1, "--yes", "--max-batch-tokens", 150)
    assert (done.returncode, [record["usage"]["model_calls"] for record in records()]) == (0, [2, 2])


def test_the_total_holds_for_workers_and_coming_back_to_collect_spends_no_more(model, postgres):
    model.usage = HUNDRED
    write_rows("abcde")
    command = (*BATCH, "--queue", "--max-batch-tokens", 300)
    with running(*command) as submitter:
        wait_until(lambda: "queued" in submitter.said())
    with workers(1, "-j", 1):
        wait_until(lambda: len(model.tasks) == 3)
        assert (tooldeck(*command).returncode, len(records()), len(model.tasks)) == (4, 3, 3)
        assert (tooldeck(*command).returncode, sorted(model.tasks)) == (0, list("abcde"))


@pytest.mark.parametrize("usage", [HUNDRED, {}])
def test_from_python_the_rows_that_were_not_run_say_so(usage, model):
    model.usage = usage
    with Agent() as agent:
        one = agent.run("Row 0").usage.total_tokens
        results = agent.batch("Row {n}", [{"n": n} for n in range(4)], concurrency=1, max_batch_tokens=one + 1)
        with pytest.raises(ConfigError, match="max_batch_tokens must be"):
            agent.batch("Row {n}", [], max_batch_tokens=0)
    assert [(result.status, result.error_code) for result in results] == [
        *[("ok", None)] * 2,
        *[("limit", "max_batch_tokens")] * 2,
    ]
    assert len(model.requests) == 3


def estimated(said):
    return int(re.search(r"about ([\d,]+) tokens \(", said)[1].replace(",", ""))


def test_a_dry_run_estimates_what_the_batch_then_uses(model, monkeypatch):
    monkeypatch.setenv("TOOLDECK_PRICES", json.dumps({"scripted": {"input": 100, "output": 100}}))
    write_config(lab=lab(), broken={"command": "no-such-program"})
    write_rows(["word " * 200] * 3)
    model.steps = [[call("echo", text="word", times=500)]]
    dry = tooldeck(*BATCH, "--dry-run")
    assert model.requests == [] and "Method:" in dry.stderr and "the tools of broken" in dry.stderr
    assert f"about ${estimated(dry.stderr) / 10_000:.2f} with scripted" in dry.stderr
    tooldeck(*BATCH)
    used = sum(record["usage"]["input_tokens"] + record["usage"]["output_tokens"] for record in records())
    assert estimated(dry.stderr) == pytest.approx(used, rel=0.25)
    Path("narrow.md").write_text("---\nonly: [lab__echo]\n---\n{text}", encoding="utf-8")
    assert estimated(tooldeck("batch", "narrow.md", "rows.csv", "--dry-run").stderr) < estimated(dry.stderr) * 0.7


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ((), "unknown, since no model is chosen"),
        (("--model", "ollama:qwen3:4b"), "unknown, since qwen3:4b has no known price"),
        (("--model", "openai:gpt-4o-mini"), r"costs about \$0\.000\d*[1-9] with gpt-4o-mini"),
    ],
)
def test_a_cost_needs_no_key_and_is_never_0_for_unknown(flags, said):
    write_config(quick=raw("echo"))
    write_rows(["Oslo"])
    assert re.search(said, tooldeck(*BATCH, "--dry-run", *flags).stderr)


def test_a_dry_run_counts_the_rows_files_as_they_would_be_sent(monkeypatch):
    monkeypatch.setenv("TOOLDECK_CONTEXT_TOKENS", "10000")
    write_config(quick=raw("echo"))
    files = {"a.png": image(size=(1000, 750)), "b.txt": b"word" * 3000, "long.txt": b"word" * 9000, "bad": b"\0\1"}
    for name, data in files.items():
        Path(name).write_bytes(data)
    write_rows([{"text": "Read", "file": name} for name in [*files, ""]])
    without, counted = (tooldeck(*BATCH, "--dry-run", *flags).stderr for flags in ([], ["--file-column", "file"]))
    assert estimated(counted) - estimated(without) == 2 * (1000 + 3000 + 2000)  # in both of a row's requests
    assert 'Row 4 would fail: "bad" is binary' in counted
