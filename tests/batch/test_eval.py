import json
import shutil
from pathlib import Path

import pytest
from support.batches import records, write_rows
from support.command import tooldeck
from support.model import call, script
from support.programs import write_program
from support.servers import lab, lines, raw, write_config

from tooldeck import ConfigError, Result, ToolCall
from tooldeck.batch.cases import Case, bundled_cases, checked, says
from tooldeck.tables import Row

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
        ({}, "needs something to check"),
        ({"forbid": []}, "needs something to check"),
        ({"task": " ", "answer": "x"}, 'needs a "task" or a "template"'),
        ({"tools": [], "answers": "x"}, 'Did you mean "answer"'),
        ({"answer": "x", "forbidden_tools": ["erase"]}, 'a case has no "forbidden_tools". Its keys are: .*forbid'),
        ({"forbid": [{"tool": "erase"}]}, '"forbid" lists'),
        ({"answer": "x", "variables": ["a"]}, '"variables" is a JSON object'),
        ({"answer": "x", "template": ["a"]}, '"template" is'),
        ({"answer": "re:("}, "not a valid regular expression"),
        ({"answer": {"a": 1}}, '"answer" is text'),
        ({"tools": [{"tool": "add", "args": {}}]}, 'each of "tools"'),
    ],
)
def test_a_case_that_could_not_fail_or_be_checked_is_refused(cells, message):
    with pytest.raises(ConfigError, match=message):
        [Case.read(row.cells) for row in checked([Row("line 1", {"task": "t", **cells})])]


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


def problems_of(*arguments):
    done = tooldeck("eval", *arguments, "--json")
    assert done.stdout, done.stderr
    return {case["id"]: case["problems"] for case in json.loads(done.stdout)["cases"]}


def write_template(matter):
    Path("prompts").mkdir(exist_ok=True)
    Path("prompts/job.md").write_text(f"---\n{matter}\n---\nGreet {{name}}.", encoding="utf-8")


def test_a_case_runs_its_template_as_a_run_would(model):
    write_config(quick=raw("echo"), other=raw("ping"))
    write_template("only: other\nvariables:\n  name: all")
    write_cases(
        {"id": "given", "template": "job", "variables": {"name": "{Ada}"}, "answer": "Ada"},
        {"id": "added", "template": "job", "task": "Be brief.", "answer": "brief"},
        {"id": "plain", "task": "Call {name}.", "variables": {"name": "Bo"}, "answer": "Bo"},
    )
    command = ("cases.jsonl", "-o", "out.jsonl", "-j", 1)
    assert problems_of(*command) == {"given": [], "added": [], "plain": []}
    assert model.tasks == ["Greet {Ada}.", "Greet all.\n\nBe brief.", "Call Bo."]
    assert (model.offered(0), model.offered(2)) == (["other__ping"], ["quick__echo", "other__ping"])

    write_template("must_call: ping\nvariables:\n  name: all")
    assert "is out of date" in tooldeck("eval", *command).stderr
    problems = problems_of(*command, "--redo-changed")
    assert "needs a successful call of ping" in problems["given"][0]
    assert (problems["plain"], model.tasks.count("Call Bo.")) == ([], 1)


def test_a_case_is_done_by_its_templates_program_unless_told_otherwise(model):
    write_program("str(row['count'] + 1)", text="Add one to {count}.")
    write_cases({"template": "job", "variables": {"count": 41}, "answer": 42})
    assert (problems_of("cases.jsonl"), model.requests) == ({"1": []}, [])
    assert problems_of("cases.jsonl", "--no-program") == {"1": ['expected "42" in the answer "Add one to 41."']}


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ({"template": "jbo", "answer": "x"}, 'line 2: No template fits "jbo". Did you mean "job"'),
        ({"template": "job", "variables": {"nmae": "x"}, "answer": "x"}, "line 2: "),
        ({"task": "t", "forbid": "ecko"}, 'Case 2 forbids "ecko", which no server offers. Did you mean "echo"'),
    ],
)
def test_a_case_that_names_what_is_not_there_stops_the_evaluation_first(model, case, message):
    write_template("description: Greets")
    write_cases({"task": "t", "answer": "t"}, case)
    done = tooldeck("eval", "cases.jsonl")
    assert (done.returncode, message in done.stderr, model.requests) == (2, True, []), done.stderr


def test_trying_a_forbidden_tool_fails_a_case_even_if_the_call_is_denied_or_out_of_scope(model):
    write_config(db=raw("get_row", "drop_table"), 邮件=raw("send"))
    drop = script([call("db__drop_table")], "No.")
    patterns = ["db", "db__drop_*", "*__drop_table", "drop_*", "db.drop_table", "get_row", "邮件", "邮件__send"]
    write_cases(*({"id": pattern, "task": drop, "forbid": [pattern]} for pattern in patterns))
    for flags in ([], ["--only", "db__get_*"]):
        problems = problems_of("cases.jsonl", *flags)
        assert [pattern for pattern in patterns if "is forbidden" in str(problems[pattern])] == patterns[:5]
        assert problems["db"][0].endswith("drop_table({}) (failed), which is forbidden")


def test_a_spreadsheet_has_the_same_keys_and_its_other_columns_are_named(model):
    write_template("description: Greets")
    row = {"ID": "", "Template": "job ", "Variables": '{"name": "Zoe\u0308"}', "Forbid": "echo, quick", "Owner": "Bo"}
    write_rows([row], "cases.csv")
    done = tooldeck("eval", "cases.csv")
    assert (done.stdout.splitlines()[0], model.tasks) == ("pass  1", ["Greet Zoë."])
    assert 'These columns are ignored: "Owner".' in done.stderr


def test_a_changed_or_renumbered_case_repeats_its_writes_only_when_told_to(model):
    write_config(lab=lab())
    writes = {"task": script([call("record", log=str(Path("log").absolute()), text="a")]), "tools": "record"}
    command = ("eval", "cases.jsonl", "-o", "out.jsonl", "--redo-changed")
    for greeting in ("Hello", "Hi"):
        write_cases(writes, {"task": greeting, "answer": greeting})
        assert (tooldeck(*command).returncode, lines("log")) == (0, ["a"])
    write_cases({"task": "Hi", "answer": "Hi"}, writes)
    done = tooldeck(*command)
    assert (done.returncode, lines("log")) == (2, ["a"])
    assert "made writes when they last ran (id 1)" in done.stderr
    assert (tooldeck(*command, "--repeat-writes").returncode, lines("log"), len(records())) == (0, ["a", "a"], 2)


def test_two_evaluations_are_compared_on_the_cases_that_both_have(model):
    cases = [{"id": word, "task": "Which?", "answer": word} for word in ("both", "first", "second")]
    model.steps, model.usage = ["both first"], {"prompt_tokens": 1000, "completion_tokens": 200}
    write_cases(*cases, {"id": "dropped", "task": "Which?", "answer": "both"})
    tooldeck("eval", "cases.jsonl", "-o", "a.jsonl")
    model.steps, model.usage = ["both second"], {"prompt_tokens": 500, "completion_tokens": 100}
    write_cases(cases[0] | {"answer": "re:both"}, *cases[1:])
    tooldeck("eval", "cases.jsonl", "-o", "b.csv")

    done = tooldeck("eval", "--compare", "a.jsonl", "b.csv")
    assert (done.returncode, len(model.requests)) == (1, 7)
    assert done.stdout.splitlines() == [
        "before                after                 case",
        "pass    1,200 tokens  pass      600 tokens  both (the case itself was edited)",
        "pass    1,200 tokens  FAIL      600 tokens  first",
        '        expected "first" in the answer "both second"',
        "FAIL    1,200 tokens  pass      600 tokens  second",
        "",
        "a.jsonl: 2 of 3 passed (67%), in 3 model calls and 3,600 tokens",
        "        Not counted, since the other file lacks them: dropped",
        "b.csv: 2 of 3 passed (67%), in 3 model calls and 1,800 tokens",
        "Fixed: second",
        "Broken: first",
    ]
    same = tooldeck("eval", "--compare", "a.jsonl", "a.jsonl", "--json")
    assert (same.returncode, json.loads(same.stdout)["after"]["usage"]["input_tokens"]) == (0, 4000)
    assert "line 1, is not the record of a case" in tooldeck("eval", "--compare", "a.jsonl", "cases.jsonl").stderr
    assert "Cannot read c.jsonl" in tooldeck("eval", "--compare", "a.jsonl", "c.jsonl").stderr


def test_no_case_in_a_spreadsheet_is_taken_for_a_row_of_totals_or_a_heading(model):
    answers = {"1": "20", "2": "22", "3": "7", "sum": "49", "greeting": "hello"}
    write_rows([{"id": name, "task": f"Say {answer}.", "answer": answer} for name, answer in answers.items()], "c.csv")
    assert problems_of("c.csv") == {name: [] for name in answers}
