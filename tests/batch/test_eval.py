import json
import shutil
from pathlib import Path

import pytest
from support.batches import records, write_rows
from support.command import tooldeck
from support.model import call, script
from support.servers import lab, write_config

from tooldeck import ConfigError, Result, ToolCall
from tooldeck.batch.cases import Case, bundled_cases, says

SUMS = {
    "multiply": "201 * 419",
    "brackets": "(1375 + 2890) * 17",
    "square-root": "sqrt(7921)",
    "percentage": "0.175 * 2840",
    "word-problem": "48 * 137",
    "word-problem-two-operations": "1000 - 23 * 37",
    "multiply-zh": "356 * 742",
    "divide-zh": "9576 / 42",
}
SEASONS = {"tips": "winter", "tips-implied-season": "summer", "tips-zh": "春季"}
SOLUTIONS = {
    **{name: [[call("calculate", expression=it)], "答案是 {results}。"] for name, it in SUMS.items()},
    **{name: [[call("get_weather_tips", season=it)]] for name, it in SEASONS.items()},
    "save": [[call("write_file", path="reminder.txt", content="Call the dentist on Monday")]],
    "save-zh": [[call("write_file", path="meeting.txt", content="周五下午三点开会")]],
    "append": [[call("append_file", path="shopping.txt", content="buy oat milk\n")]],
    "list": [[call("list_files")]],
    "no-tool": ["Hello"],
    "no-tool-zh": ["Thank you"],
    "two-calls": [[call("calculate", expression="8856 / 24"), call("calculate", expression="613 * 27")]],
    "calculate-then-save": [
        [call("calculate", expression="873 * 694")],
        [call("write_file", path="product.txt", content="{last}")],
    ],
    "look-up-then-save": [
        [call("get_weather_tips", season="autumn")],
        [call("write_file", path="autumn.txt", content="{last}")],
    ],
}


def write_cases(*cases):
    Path("cases.jsonl").write_text("\n".join(map(json.dumps, cases)), encoding="utf-8")


def test_every_bundled_case_can_be_passed_with_no_network(model):
    solutions = {case["task"]: script(*SOLUTIONS[case["id"]]) for case in records(bundled_cases())}
    compose = model.compose

    def solve(body):
        body["messages"][1]["content"] = solutions[body["messages"][1]["content"]]
        return compose(body)

    model.compose = solve
    done = tooldeck("eval")
    assert (done.returncode, "20 of 20 passed (100%)" in done.stdout) == (0, True), done.stdout
    assert [it for it in model.offered() if not it.startswith(("write", "calculator"))] == ["weather__get_weather_tips"]
    assert not Path("output").exists()


def test_it_says_why_a_case_failed_and_scores_again_without_the_model(model):
    write_config(lab=lab())
    add = script([call("add", a=1, b=2)])
    cases = [
        {"task": add, "tools": [{"tool": "lab.add", "arguments": {"a": 1}, "result": 3}], "answer": 3},
        {"task": add, "tools": ["echo"], "answer": "4"},
        {"task": add, "tools": []},
        {"task": script([call("erase", log="log")]), "tools": ["erase"]},
    ]
    write_cases(*cases)
    command = ("eval", "cases.jsonl", "-o", "out.jsonl", "--json")
    done = tooldeck(*command)
    report = json.loads(done.stdout)
    assert (done.returncode, report["passed"], report["total"], report["usage"]["model_calls"]) == (1, 1, 4, 8)
    assert [case["problems"] for case in report["cases"]] == [
        [],
        ['expected echo; called add({"a": 1, "b": 2})', 'expected "4" in the answer "3"'],
        ['expected no tool; called add({"a": 1, "b": 2})'],
        ['expected erase; called erase({"log": "log"}) (failed)'],
    ]
    write_cases(*({"task": case["task"], "answer": "re:."} for case in cases))
    assert (tooldeck(*command).returncode, len(model.requests)) == (0, 8)
    assert "have changed" in tooldeck(*command, "--model", "another").stderr


def test_cases_may_be_a_spreadsheet_and_a_missing_tool_is_named_first(model):
    write_rows([{"Task": script([call("echo", a=1)]), "Tools": "echo", "Answer": '["echo", "1"]'}], "cases.csv")
    assert "1 of 1 passed" in tooldeck("eval", "cases.csv").stdout
    write_cases({"id": "x", "task": "a", "tools": ["quick.ecko"]})
    done = tooldeck("eval", "cases.jsonl")
    assert (done.returncode, len(model.requests)) == (2, 2)
    assert 'Case x expects the tool "quick.ecko", which no server offers. Did you mean "quick.echo"' in done.stderr


@pytest.mark.parametrize(
    ("wanted", "yes", "no"),
    [
        ("42", ["42.", "It is 42.00", "是42元", "４２", "items 7-42"], ["142", "42.5", "-42", "0.42", "1,042"]),
        ("84,219", ["84219", "84,219."], ["84, 219"]),
        ("1.50", ["1.5", "1.500"], ["1.55", "11.5"]),
        ("no", ["No!", "答案no"], ["know", "nothing"]),
        ("花粉", ["留意花粉。"], ["花"]),
        ("/tmp/", ["in /tmp/a"], ["tmp"]),
        ("re:^(a|b)$", ["B"], ["ab"]),
    ],
)
def test_what_an_answer_says(wanted, yes, no):
    assert [text for text in yes + no if says(text, wanted)] == yes


def test_each_expected_call_needs_its_own_in_any_order():
    case = Case.read({"task": "t", "tools": ["add", {"tool": "add", "arguments": {"a": 1}}]})
    calls = [ToolCall(server="lab", tool="add", arguments={"a": a}) for a in (1, 2)]
    assert case.problems(Result(status="ok", tool_calls=calls)) == []
    assert len(case.problems(Result(status="ok", tool_calls=calls[:1]))) == 1
    assert case.problems(Result(status="limit", error="why", tool_calls=calls)) == ["the run ended as limit: why"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({}, "needs a"),
        ({"tools": [], "answers": "x"}, 'Did you mean "answer"'),
        ({"answer": "re:("}, "not a valid regular expression"),
        ({"answer": {"a": 1}}, '"answer" is text'),
        ({"tools": [{"tool": "add", "args": {}}]}, 'each of "tools"'),
    ],
)
def test_a_case_that_could_not_fail_or_be_checked_is_refused(cells, message):
    with pytest.raises(ConfigError, match=message):
        Case.read({"task": "t", **cells})


def test_the_score_says_what_it_cost(model, monkeypatch):
    monkeypatch.setenv("TOOLDECK_PRICES", '{"scripted": {"input": 0, "output": 1000}}')
    write_config(lab=lab())
    write_cases(*({"id": word, "task": word, "answer": [word]} for word in ("a", "b")))
    assert "($0.0140)" in tooldeck("eval", "cases.jsonl").stdout


def test_the_runs_that_0_1_kept_are_scored_with_no_model_call(model):
    shutil.copy(Path(__file__).with_name("eval_format_1.jsonl"), "out.jsonl")
    Path("cases.jsonl").write_text('{"task": "Say 你好.", "answer": "你好"}\n', encoding="utf-8")
    done = tooldeck("eval", "cases.jsonl", "-o", "out.jsonl", "--prompt", "Be brief.", "--max-steps", 3)
    assert ("1 of 1 passed" in done.stdout, model.requests) == (True, []), done.stderr
