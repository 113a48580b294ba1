"""The sandbox by itself, with no Agent: its replies come from a recording."""

import asyncio
import datetime
import gc
import os
import re
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.servers import wait_until

from tooldeck import ConfigError, loop
from tooldeck.models import written_calls
from tooldeck.programs import reading, shapes, values, workers
from tooldeck.programs.functions import Function, Functions
from tooldeck.programs.limits import Limits
from tooldeck.programs.program import Header, Program
from tooldeck.programs.sandbox import Reply, Request, Sandbox
from tooldeck.prompts.template import Template

BY_ID = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
TOOLS = [
    Function("crm__find", "find", BY_ID, is_write=False),
    Function("crm__delete", "delete", BY_ID),
    Function("mail__delete", "delete", BY_ID),
    Function("my-mail__send-now", "send-now", {"type": "object", "properties": {"from": {}, "to": {}}}),
    Function("calc__sum", "sum", BY_ID),
]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
    max_leaves=12,
)


@pytest.fixture(scope="module")
def sandbox():
    made = Sandbox(Limits(seconds=3, megabytes=50, calls=50))
    yield made
    loop.wait(made.pool.close())


def run(sandbox, program, reply=lambda request: Reply(request.arguments), **options):
    made = []

    async def answer(request):
        made.append(request)
        return reply(request)

    program = Program(program, row={}) if isinstance(program, str) else program
    return loop.run(sandbox.run(program, Functions(TOOLS), answer, **options)), made


def test_a_program_runs_against_recorded_calls(sandbox):
    source = "found = await find(id=row['id'])\nawait crm__delete(id=found['owner'])\n{'gone': found['owner']}"
    recorded = {"crm__find": {"owner": 9}, "crm__delete": "ok"}
    ending, made = run(sandbox, Program(source, row={"id": 1}), lambda request: Reply(recorded[request.tool]))
    assert (ending.how, ending.value) == ("finished", {"gone": 9})
    assert made == [Request("crm__find", {"id": 1}), Request("crm__delete", {"id": 9})]


@given(JSON)
def test_any_json_passes_through_unchanged(sandbox, value):
    ending, made = run(sandbox, "await find(id=await find(id=0))", lambda request: Reply(value))
    assert ending.value == value and made[1].arguments == {"id": value}


def test_names_are_python_s_and_a_bare_one_means_one_tool(sandbox):
    source = "await send_now(**{'from': 1}); await my_mail__send_now(); f = calc__sum; await f(id=sum([1, 2]))"
    assert run(sandbox, source, check=True)[1] == [
        Request("my-mail__send-now", {"from": 1}),
        Request("my-mail__send-now", {}),
        Request("calc__sum", {"id": 3}),
    ]
    assert "Use crm__delete or mail__delete" in run(sandbox, "await delete(id=1)")[0].why
    assert 'Did you mean "find"?' in run(sandbox, "await fnd(id=1)")[0].why


def test_gathered_calls_come_in_the_order_written_however_many(sandbox):
    ending, made = run(sandbox, "import asyncio\nawait asyncio.gather(*[find(id=n) for n in range(45)])")
    assert ending.value == [request.arguments for request in made] == [{"id": n} for n in range(45)]


def test_a_tool_s_error_raises_and_can_be_caught(sandbox):
    def refuse(request):
        return Reply(error="no such id")

    assert run(sandbox, "\nawait find(id=1)", refuse)[0].why == "Line 2: RuntimeError: no such id"
    caught = "try:\n    await find(id=1)\nexcept Exception as error:\n    said = str(error)\nsaid"
    assert run(sandbox, caught, refuse)[0].value == "no such id"


@pytest.mark.parametrize("then", ["await crm__delete(id=1)", "'done'", "1 / 0", "hand_over('another reason')"])
@pytest.mark.parametrize(
    "hands_over",
    [
        "hand_over('unsure')",
        "print = sys = None; hand_over(why='unsure')",
        "list(map(hand_over, ['unsure']))",
        "sorted([1, 2], key=lambda n: hand_over('unsure'))",
    ],
)
def test_a_hand_over_cannot_be_caught(sandbox, hands_over, then):
    ending, made = run(sandbox, f"try:\n    {hands_over}\nexcept BaseException:\n    pass\nfinally:\n    {then}")
    assert (ending.how, ending.why, ending.printed, made) == ("handed_over", "unsure", "", [])


def test_a_hand_over_is_apart_from_what_was_printed(sandbox):
    source = "import sys\nprint(row['text'])\nprint('b', file=sys.stderr)\nhand_over('why' * 100_000)"
    ending, _ = run(sandbox, Program(source, row={"text": "\ufdd0a\ufdd0"}), check=True)
    assert (ending.how, ending.why[:6], ending.printed) == ("handed_over", "whywhy", "\ufdd0a\ufdd0\nb\n")


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("while True:\n    try:\n        pass\n    except BaseException:\n        pass", "TOOLDECK_PROGRAM_SECONDS"),
        ("kept = []\nwhile True:\n    kept.append('a' * 1_000_000)", "TOOLDECK_PROGRAM_MEGABYTES"),
        (
            "while True:\n    try:\n        await find(id=1)\n    except BaseException:\n        pass",
            "limited to 50 calls",
        ),
        ("import time\ntime.sleep(601)", "may sleep for 600 s"),
        ("def f(): return f()\nf()", "RecursionError"),
        ("open('notes.txt', 'w')", "PermissionError"),
        ("import os\nos.environ['PATH']", "not supported"),
        ("import socket", "No module named"),
        ("x = (", "Line 1: SyntaxError"),
        ("crm__delete(id=1)\n'done'", "never awaited, so it was not made"),
        ("async def main():\n    await find(id=1)\nmain()", "Line 3: main() is never awaited"),
        ("async def f(n):\n    await find(id=n)\nfor n in [r'\\d']:\n    f(n)\n'done'", "Line 4: f() is never awaited"),
        ("['a' * 1_000_000] * 60", "would be over 50 MB"),
        ("x = [1]\nfor n in range(40):\n    x = [x, x]\nawait find(id=x)", "MB (TOOLDECK_PROGRAM_MEGABYTES)"),
        ("await find(1)", "give its arguments by name"),
        ("await find(id=float('nan'))", "TypeError"),
        ("await ask(5)", "the prompt must be text"),
        ("class A:\n    def __bool__(self): return False", "Line 2: the sandbox would ignore __bool__"),
        ("from time import strptime", "use time.strptime"),
        ("len", "cannot be the answer"),
    ],
)
def test_what_a_program_may_not_do_ends_it_and_leaves_the_sandbox_usable(sandbox, source, why):
    ending, made = run(sandbox, source)
    assert ending.how == "failed" and why in ending.why
    assert len(made) == (50 if "50 calls" in why else 0)
    assert run(sandbox, "1 + 1")[0].value == 2


def test_the_check_finds_a_wrong_name_before_any_call_and_is_not_fussy(sandbox):
    ending, made = run(sandbox, "await crm__delete(id=1)\nawait find(key=2)", check=True)
    assert made == [] and "Line 2: Argument `key` does not match" in ending.why
    assert run(sandbox, "import re\nre.match('a', 'a').group()", check=True)[0].value == "a"
    assert "calendar" in run(sandbox, "import calendar", check=True)[0].why


def test_a_header_of_a_newer_format_is_refused_whatever_its_keys():
    with pytest.raises(ConfigError, match="format 3, from a newer tooldeck"):
        Header.read("# /// tooldeck\n# reads = []\n# format = 3\n# ///\n", "job.py")


def test_the_same_program_has_the_same_time_and_chance(sandbox):
    source = "import datetime, random\n[today, datetime.datetime.now(), datetime.date.today(), random.random()]"
    program = Program(source, now="2023-11-30T23:30:00-05:00")
    first = run(sandbox, program)[0].value
    assert first[:3] == ["2023-11-30", "2023-11-30T23:30:00", "2023-11-30"]
    assert run(sandbox, Program.from_dict(program.to_dict()))[0].value == first
    before = datetime.date.today().isoformat()
    assert before <= run(sandbox, program.anew())[0].value[0] <= datetime.date.today().isoformat()


def test_a_header_stops_any_other_write_and_notices_changes(sandbox):
    template = Template("Delete {id}.", "job")
    header = Header.of(template, TOOLS[:2])
    source = f"{header}await find(id=1)\nawait crm__delete(id=1)\nawait mail__delete(id=1)"
    program = Program.of(replace(template, program=source), {"id": 1})
    assert program.header == header and header.writes == ["crm__delete"]
    ending, made = run(sandbox, program)
    assert ending.how == "handed_over" and "mail__delete" in ending.why and len(made) == 2
    assert program.why_set_aside(Functions(TOOLS)) is None
    assert "not available" in program.why_set_aside(Functions(TOOLS[1:]))
    assert "schema" in program.why_set_aside(Functions([replace(TOOLS[0], as_given={}), *TOOLS[1:]]))
    reworded = Program.of(Template("Keep {id}.", "job", program=source), {"id": 1})
    assert reworded.why_set_aside(Functions(TOOLS)) == "its template has changed"


@pytest.mark.parametrize(
    ("header", "why"),
    [
        ("# /// tooldeck\n# writes = []\nx = 1", "never closed"),
        ("# /// tooldeck\n# writes = []", "never closed"),
        ("# /// tooldeck\n# writes = [\n# ///", "not TOML"),
        ("# /// tooldeck\n# write = []\n# ///", 'Did you mean "writes"'),
        ("# /// tooldeck\n# writes = 'crm__delete'\n# ///", "must be a list"),
        ("# /// tooldeck\n# results.find = 1\n# ///", "must be a table"),
        ("# /// tooldeck\n# results.find.'$' = {kinds = 'list'}\n# ///", "must have kinds"),
    ],
)
def test_a_broken_header_is_an_error_rather_than_no_restriction(header, why):
    with pytest.raises(ConfigError, match=why):
        Header.read(header, "job.py")


def text(said):
    return {"type": "text", "text": said}


@pytest.mark.parametrize(
    ("blocks", "structured", "value"),
    [
        ([text("A summary")], {"rows": [1]}, {"rows": [1]}),
        ([text("3")], {"result": 3}, 3),
        ([text("007")], {"result": "007"}, "007"),
        ([text("12")], {"result": "12"}, "12"),
        ([text("[1]")], {"result": "[1]"}, "[1]"),
        ([text("1.10")], None, "1.10"),
        ([text("1.5")], None, 1.5),
        ([text('{"a": 1}')], {"result": [{"a": 1}]}, [{"a": 1}]),
        ([], {"result": []}, []),
        ([text('{"result": 3}')], {"result": 3}, {"result": 3}),
        ([text('{"a": 1}')], None, {"a": 1}),
        ([text('{"a": 1}'), text('{"a": 2}')], None, [{"a": 1}, {"a": 2}]),
        ([text("one"), text("two")], None, ["one", "two"]),
        ([text("NaN")], None, "NaN"),
        ([], None, None),
        ([{"type": "image", "data": "QUJD", "mimeType": "image/png"}], None, "QUJD"),
        (
            [text("A chart"), {"type": "resource", "resource": {"uri": "a:b", "blob": "QUJD"}}],
            None,
            ["A chart", "QUJD"],
        ),
    ],
)
def test_a_result_is_its_structured_content_else_its_json_else_its_text(blocks, structured, value):
    assert values.of_result(blocks, structured) == value


def test_a_shape_has_keys_and_no_values():
    rows = [{"id": 1, "tags": ["secret"]}, {"id": None, "tags": []}]
    assert shapes.of_value(rows) == 'list[{"id": int | None, "tags": list[str]}]'
    assert shapes.of_value({f"user{n}": n for n in range(99)}) == "dict[str, int]"
    looped = {"properties": {name: {"$ref": "#"} for name in "abcdefghij"}}
    assert len(shapes.of_schema(looped, looped)) < 1600


@given(JSON)
def test_whatever_a_server_gives_as_a_schema_has_a_stub(schema):
    parameters = {"type": "object", "properties": {"a": schema}}
    assert Function("s__t", "t", parameters, schema).stub().startswith("async def s__t(*, a: ")


def test_a_limit_is_a_setting(monkeypatch):
    monkeypatch.setenv("TOOLDECK_PROGRAM_CALLS", "7")
    assert Limits.from_environment().calls == 7
    monkeypatch.setenv("TOOLDECK_PROGRAM_SECONDS", "soon")
    with pytest.raises(ConfigError, match="TOOLDECK_PROGRAM_SECONDS must be"):
        Limits.from_environment()


EXITS = """
import gc, os, sys
from tooldeck import loop
from tooldeck.programs.functions import Functions
from tooldeck.programs.program import Program
from tooldeck.programs.sandbox import Sandbox

def use():
    sandbox = Sandbox()
    loop.submit(sandbox.run(Program("while True: pass"), Functions([]), None))
    loop.run(sandbox.run(Program("1"), Functions([]), None))
    sys.exit()

gc.freeze()
for _ in range(20 if hasattr(os, "fork") else 0):
    if os.fork() == 0:
        use()
    assert os.wait()[1] == 0
use()
"""


def test_a_process_may_exit_at_once_even_while_a_program_computes():
    done = subprocess.run([sys.executable, "-W", "ignore", "-c", EXITS], capture_output=True, text=True, timeout=250)
    assert (done.returncode, done.stderr) == (0, "")


FORKS = """
import os, signal
from tooldeck import ConfigError, loop
from tooldeck.programs.functions import Functions
from tooldeck.programs.program import Program
from tooldeck.programs.sandbox import Sandbox

sandbox = Sandbox()

def try_it():
    try:
        print(loop.run(sandbox.run(Program("1 + 1"), Functions([]), None)).value, flush=True)
    except ConfigError as error:
        print(error, flush=True)

for _ in range(2):
    if hasattr(os, "fork") and os.fork() == 0:
        signal.alarm(100)
        try_it()
        os._exit(0)
    if hasattr(os, "fork"):
        os.wait()
    try_it()
"""


def test_a_fork_after_use_is_told_why_instead_of_hanging():
    done = subprocess.run([sys.executable, "-W", "ignore", "-c", FORKS], capture_output=True, text=True, timeout=250)
    said = ["forked" if "forked after" in line else line for line in done.stdout.splitlines()]
    assert (said, done.stderr, done.returncode) == (
        ["2", "2", "forked", "2"] if hasattr(os, "fork") else ["2", "2"],
        "",
        0,
    )


@pytest.mark.parametrize(
    "expression",
    [
        r're.sub("a", r"\n\t\\\.", "bab")',
        r're.sub("(a)(x)?(?P<n>b)", r"\1x\2\g<1>0\g<n>\g<0>\101$1", "bab")',
        r're.sub("a", lambda found: found.group(0).upper(), "aaa", count=2)',
        r're.sub("$", "X", "a\n")',
        r're.sub(r"^\s*", "> ", "  a")',
        r're.sub(r"\s*", "", "a  b")',
        r'bool(re.match(r"\d+$", "12\n"))',
        r're.findall(r"[$]\d|\$x|[]$]y|z$", "$1 $x $y z\n")',
        r're.findall("a$", "a\na\n", re.M | re.I)',
        r're.findall("(?m:a$)|b$", "a\nb\nb\n")',
        r're.findall("(?m)(a)$", "a\na\nb")',
        r're.compile("(,)").split("a,b,c", maxsplit=1)',
        r're.search(re.compile("a$"), "北a\n").span()[0]',
        r're.compile("a$").pattern',
    ],
)
def test_regular_expressions_do_what_pythons_do(sandbox, expression):
    ending, _ = run(sandbox, f"import json, re  # as usual\n{expression}", check=True)
    assert (ending.why, ending.value) == ("", eval(expression, {"re": re}))


def test_re_is_wrapped_however_it_is_imported(sandbox):
    source = 'import re as r\ndef f():\n    "北"; from re import (\nsub as s)\n    return s("a$", "b", "a\\n")\n'
    assert run(sandbox, source + '[f(), r.findall("a$", "a\\n")]')[0].value == ["b\n", ["a"]]


@pytest.mark.parametrize(
    "expression",
    [r're.sub("a", r"\d", "a")', r're.sub("a", r"\2", "a")', 're.findall("x*", "axb")', r're.match(r"\w", "é", re.A)'],
)
def test_a_regular_expression_that_would_differ_fails_at_its_line(sandbox, expression):
    ending, _ = run(sandbox, f"import re\n\n{expression}")
    assert ending.how == "failed" and ending.why.startswith("Line 3: ")


DATES = [
    *("1/2/24", "01/02/2024", "1/2/4", "24-01-02", "+2024-01-02", " 2024-01-02", "2024- 1- 2", "2024-02-30"),
    *("20240102", "2024", "86400", "jan 2,2024", "Jan  2, 2024", "January 2, 2024", "3pm", "12 AM", "2024-W05-1"),
    *("2024-01-02 03", "2024-01-02t03:04:05z", "2024-01-02T03:04:05Z", "2024-01-02T03:04:05+05", "2024年1月2日"),
    *("2024-01-02T03:04:05.123456789-0530", "20240102T030405", "03:04:05,5", ""),
]
FORMATS = [
    *("%d/%m/%Y", "%d/%m/%y", "%Y-%m-%d", "%Y%m%d", "%y%m%d", "%b %d, %Y", "%B %d, %Y", "%I %p", "%G-W%V-%u"),
    *("%Y-%m-%dT%H:%M:%S%z", "%H:%M:%S,%f", "%Y年%m月%d日"),
]


def outcomes_in_both(sandbox, expression, cases):
    source = f"""
import datetime as dt, time
from datetime import date, datetime
outcomes = []
for text, form in {cases!r}:
    try:
        outcomes.append(str({expression}))
    except ValueError:
        outcomes.append("refused")
outcomes"""
    pythons = {}
    exec(source, pythons)
    return run(sandbox, source)[0].value, pythons["outcomes"]


@pytest.mark.parametrize(
    "expression",
    [
        "datetime.strptime(text, form)",
        "sorted([text], key=lambda it: dt.datetime.strptime(it, form))",
        "f'''\n{datetime.strptime(text, form):%Y} datetime.strptime('''",
        "time.strptime(text, form).tm_year",
        "datetime.fromisoformat(text)",
        "date.fromisoformat(text)",
    ],
)
def test_dates_are_read_as_python_reads_them(sandbox, expression):
    ours, pythons = outcomes_in_both(sandbox, expression, [(text, form) for text in DATES for form in FORMATS])
    assert ours == pythons


@given(st.lists(st.tuples(st.text("0123 /-", min_size=4, max_size=10), st.sampled_from(FORMATS[:5])), max_size=50))
def test_any_digits_are_the_date_that_python_makes_of_them(sandbox, cases):
    ours, pythons = outcomes_in_both(sandbox, "datetime.strptime(text, form)", cases)
    assert ours == pythons


@pytest.mark.skipif(not Path("/usr/share/zoneinfo/America").exists(), reason="needs the system's zones")
def test_a_date_in_another_season_has_that_season_s_offset(sandbox, monkeypatch):
    monkeypatch.setenv("TZ", "America/New_York")
    source = "import datetime\ndatetime.datetime(2024, 7, 1, 12).astimezone(datetime.timezone.utc).hour"
    assert run(sandbox, Program(source, now="2024-01-01T10:00:00-05:00"))[0].value == 16


@pytest.mark.parametrize("source", ["print(await find(id=1))", "await find(id=1)\nhand_over('no')"])
def test_a_program_that_has_ended_is_freed(sandbox, source):
    program = Program(source, row={})
    run(sandbox, program)
    held = weakref.ref(program)
    program = None
    wait_until(lambda: gc.collect() is not None and held() is None)
    assert held() is None


def test_the_workers_of_a_burst_are_ended_but_for_a_few(monkeypatch):
    monkeypatch.setattr(workers, "_IDLE_SECONDS", 0.05)
    monkeypatch.setattr(workers, "_MOST_IDLE", 2)
    made, before = Sandbox(), set(psutil.Process().children())

    async def burst():
        all_wait = asyncio.Barrier(6)

        async def answer(request):
            await all_wait.wait()
            return Reply(1)

        runs = [made.run(Program("await find(id=1)"), Functions(TOOLS), answer) for _ in range(6)]
        return [ending.value for ending in await asyncio.gather(*runs)]

    for _ in range(2):
        assert loop.run(burst()) == [1] * 6
        wait_until(lambda: len(set(psutil.Process().children()) - before) == 2)
    loop.wait(made.pool.close())


@pytest.mark.parametrize(
    "read", [reading.parsed, lambda text: written_calls.read(text, bool)], ids=["programs", "a model's calls"]
)
def test_sources_can_be_parsed_on_several_threads_at_once(read):
    class Garbage:
        """Lets another thread run while it is collected, which may be in the middle of a parse."""

        def __init__(self):
            self.itself = self

        def __del__(self):
            time.sleep(0.001)

    def parse(depth):
        Garbage()
        return read(f"[{'find(a=[[1, 2], {3: 4}]), ' * 200}]") if depth == 0 else parse(depth - 1)

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(parse, [0, 1, 2, 3] * 10))
