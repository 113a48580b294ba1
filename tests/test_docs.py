"""The manual's Python examples, links and lists of settings. test_guides.py runs the files that a guide saves."""

import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest
from support import ROOT, cli_reference
from support.model import call, error
from support.servers import lab, lines, write_config
from support.web import serve_command

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
BLOCKS = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M))
    if page.parent.name != "guides" or f"`:\n\n```python\n{code}" not in page.read_text(encoding="utf-8")
}
TESTS = BLOCKS.pop("testing.md-0")
INJECTION = BLOCKS.pop("safety.md-0")
APPROVALS = [name for name, code in BLOCKS.items() if "resume" in code]
QUESTIONS = [name for name, code in BLOCKS.items() if "elicit=" in code]
DEFAULT_ADDRESS = "http://127.0.0.1:8000"
CLIENTS = [name for name, code in BLOCKS.items() if DEFAULT_ADDRESS in code]


@pytest.fixture(autouse=True)
def one_home(isolated, monkeypatch, tmp_path_factory):
    """The bundled servers are listed once, not for every example."""
    monkeypatch.setenv("TOOLDECK_HOME", str(tmp_path_factory.getbasetemp() / "docs-home"))


def python(*args):
    done = subprocess.run([sys.executable, *args], capture_output=True, encoding="utf-8", stdin=subprocess.DEVNULL)
    assert done.returncode == 0 and "Traceback" not in done.stderr and "Unclosed" not in done.stderr, done.stderr
    return done.stdout


def run_example(code, model):
    """What it prints, how each of its runs ends, and the tools' results that reach the model."""
    printed = python(ROOT / "tests/support/example.py", code)
    assert model.refusals == []
    for promised in re.findall(r"# (?:Prints: |输出：)(.*)", code):
        assert promised in printed.splitlines()
    messages = [message for request in model.requests for message in request["messages"]]
    return printed, lines("endings.txt"), {message["content"] for message in messages if message["role"] == "tool"}


def check_calculation(code, model):
    model.steps = [[call("calculate", expression="201 * 419")]]
    printed, endings, results = run_example(code, model)
    if re.search(r"\bAgent\(|tooldeck\.a?run\(", code):
        assert (set(endings), results) == ({"ok"}, {"84219"})
    assert "84219" in printed or "# Prints: " in code or "print(" not in code


@pytest.mark.parametrize("name", [name for name in BLOCKS if name not in APPROVALS + QUESTIONS + CLIENTS])
def test_an_example_gets_its_answers(name, model):
    check_calculation(BLOCKS[name], model)


def test_an_example_that_ignores_a_failed_run_is_caught(model):
    model.replies = [error(400, "out of credit")]
    with pytest.raises(AssertionError, match="out of credit"):
        check_calculation("from tooldeck import Agent\nwith Agent() as agent: agent.run('a'), agent.run('b')", model)


def test_an_example_that_promises_other_output_is_caught(model):
    with pytest.raises(AssertionError, match="84218"):
        run_example("print(201 * 419)  # Prints: 84218", model)


@pytest.mark.parametrize("name", CLIENTS)
def test_an_example_of_a_client_is_answered_by_the_server(name, model):
    model.steps = [[call("calculate", expression="201 * 419")]]
    with serve_command() as server:
        code = BLOCKS[name].replace(DEFAULT_ADDRESS, str(server.base_url).rstrip("/"))
        printed, _, results = run_example(code, model)
    assert "84219" in printed and results == {"84219"}


def test_the_example_of_an_injection_is_held(model):
    assert run_example(INJECTION, model) == ("paused send_email\n", ["paused"], set())


@pytest.mark.parametrize("name", APPROVALS)
def test_an_example_of_approval_pauses_and_resumes(name, model):
    notes = Path("output/notes.txt")
    notes.parent.mkdir()
    notes.write_text("old", encoding="utf-8")
    model.steps = [[call("replace_file", path="notes.txt", content="today")]]
    _, endings, _ = run_example(BLOCKS[name], model)
    assert (endings, notes.read_text(encoding="utf-8")) == (["paused", "ok"], "today")


@pytest.mark.parametrize("name", QUESTIONS)
def test_an_example_of_a_question_answers_it(name, model):
    write_config(lab=lab())
    model.steps = [[call("interview")]]
    assert run_example(BLOCKS[name], model) == ("Ann, 30\n", ["ok"], {"Ann, 30"})


def test_the_tests_on_the_page_about_testing_pass_with_no_key():
    Path("test_page.py").write_text(TESTS, encoding="utf-8")
    assert f"{TESTS.count('def test_')} passed in" in python("-m", "pytest", "-W", "error")


def test_every_setting_is_in_the_example_file_and_in_the_manual():
    sources = [*ROOT.glob("src/**/*.py"), *ROOT.glob("servers/*.py")]
    read = set(re.findall(r"TOOLDECK_[A-Z_]*[A-Z]\b", "".join(file.read_text(encoding="utf-8") for file in sources)))
    for listing in (".env.example", "docs/configuration.md"):
        assert read - set(re.findall(r"\w+", (ROOT / listing).read_text(encoding="utf-8"))) == set(), listing


def test_the_command_reference_is_current():
    written = cli_reference.PAGE.read_text(encoding="utf-8")
    assert written == cli_reference.reference(), "Run: python tests/support/cli_reference.py"


def test_the_pages_have_examples_of_each_kind():
    assert APPROVALS and QUESTIONS and CLIENTS
    assert len(BLOCKS) > len(APPROVALS + QUESTIONS + CLIENTS)


@pytest.mark.parametrize(
    ("name", "answer", "printed"),
    [
        ("one_shot", [call("final_answer", expression="e", value="{last}")], "expression='e' value=84219"),
        ("fan_out", "{results}", "['84219', '84219', '84219']"),
        ("prebuilt_agent", "{results}", "84219"),
    ],
)
def test_examples(name, answer, printed, model):
    model.steps = [[call("calculate", expression="201 * 419")], answer]
    assert python(ROOT / f"examples/{name}.py").strip() == printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.S | re.M)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / unquote(path) if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings], (path, anchor)
