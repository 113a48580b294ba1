"""The guides, followed as they are written, from `tooldeck init` on. test_package.py covers installing.

A block after "Save this as `NAME`:" is saved, an `sh` block is typed, and a `text` block must be in what the last
command showed. A command must succeed, unless its comment says that it exits with 1. test_docs.py runs the Python
that is not saved.
"""

import csv
import os
import re
import runpy
import sys
from pathlib import Path

import pexpect
import pytest
from support import ROOT
from support.compiling import Author
from support.model import call, error

BLOCK = re.compile(r"(?:Save this as `(?P<path>[^`]+)`:\n\n)?```(?P<language>\w+)\n(?P<text>.*?)^```", re.S | re.M)
RECORD_ID = re.compile(r"run-[0-9a-f]{16}")
JOB = ("job-3", "acme", "Work out 5 * 7, and append the result to ledger.txt.")


def as_agent(task):
    """Return the steps that a good model would take for one of the guides' tasks."""
    if replacement := re.search(r"Replace the contents of (\S+) with (\d+)", task):
        return [[call("replace_file", path=replacement[1], content=replacement[2])]]
    quantity, price = map(int, re.search(r"(\d+) \* (\d+)", task.replace("twelve", "12")).groups())
    steps = [[call("calculate", expression=f"{quantity} * {price}")]]
    if "twelve" in task:
        steps.insert(0, [])  # the program's own call, which failed
    if path := re.search(r"totals/\w+\.txt", task):
        may_create = "create it" in task and not Path("output", path[0]).exists()
        return [*steps, [call("write_file" if may_create else "replace_file", path=path[0], content="{last}")]]
    if "ledger.txt" in task:
        return [*steps, [call("append_file", path="ledger.txt", content="{last}")]]
    if path := re.search(r"quotes/\w+\.txt", task):
        steps.append([call("write_file", content="{last}", path=path[0])])
    return steps if task.startswith("What is") else [*steps, [call("final_answer", total=quantity * price)]]


def typed(command):
    """Return what a terminal shows, with `y` as the answer to any question."""
    answers = {r"\[n\]o:|\[y/n\]": "y\n"}
    command, _, comment = (part.strip() for part in command.partition("#"))
    shown, status = pexpect.run(command, events=answers, withexitstatus=True, timeout=240, encoding="utf-8")
    assert status == (1 if comment == "exits with 1" else 0) and "Traceback" not in shown, shown
    return shown.replace("\r\n", "\n")


class Reader:
    """Follows the guides in a project, with a scripted model's settings in its `.env`."""

    def __init__(self, model, monkeypatch):
        self.model, self.monkeypatch = model, monkeypatch
        self.model_calls = []  # how many each command made
        self.record_id = ""  # the last one shown, which stands for the one in the guide

    def type(self, command):
        if command.startswith("cd "):
            self.monkeypatch.chdir(command.removeprefix("cd "))
            settings = "".join(f"{name}={value}\n" for name, value in self.model.environment.items())
            Path(".env").write_text(Path(".env.example").read_text(encoding="utf-8") + settings, encoding="utf-8")
            return ""
        before = self.model.count
        shown = typed(RECORD_ID.sub(self.record_id, command))
        self.record_id = [self.record_id, *RECORD_ID.findall(shown)][-1]
        self.model_calls.append(self.model.count - before)
        return shown

    def follow(self, guide):
        """Do what the guide says, and return what the last command showed."""
        blocks = list(BLOCK.finditer((ROOT / "docs/guides" / guide).read_text(encoding="utf-8")))
        self.model.drafts = [block["text"] for block in blocks if block["language"] == "py"]
        shown = ""
        for block in blocks:
            if block["path"]:
                Path(block["path"]).write_text(block["text"], encoding="utf-8")
            elif block["language"] == "sh":
                shown = "".join(self.type(command) for command in block["text"].splitlines())
            elif block["language"] == "text":
                assert RECORD_ID.sub(self.record_id, block["text"].strip()) in shown
        return shown


@pytest.fixture
def reader(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("TERM", "dumb")
    Path("clone").mkdir()
    monkeypatch.chdir("clone")
    with Author() as model:
        model.plan = as_agent
        yield Reader(model, monkeypatch)


@pytest.fixture
def in_a_project(reader):
    reader.type("tooldeck init ../shop")
    reader.type("cd ../shop")


def ledger():
    (path,) = Path("output/.users").rglob("ledger.txt")
    return path.read_text(encoding="utf-8")


def test_every_guide_is_followed_here():
    source = Path(__file__).read_text(encoding="utf-8")
    assert [page.name for page in ROOT.glob("docs/guides/*.md") if f'follow("{page.name}")' not in source] == []


def test_the_guides_to_one_task_and_to_making_its_template_cheap(reader):
    reader.follow("one-shot.md")
    assert Path("output/quotes/A1.txt").read_text(encoding="utf-8") == "120"

    reader.follow("cheap-templates.md")
    assert reader.model_calls[-1] == 0
    with Path("quotes.csv").open(encoding="utf-8-sig", newline="") as table:
        rows = [(row["order"], row["status"], row["total"]) for row in csv.DictReader(table)]
    assert rows == [("D1", "ok", "270"), ("D2", "ok", "209")]
    saved = {file.stem: file.read_text(encoding="utf-8") for file in Path("output/quotes").glob("[CD]*")}
    assert saved == {"C1": "231", "C2": "294", "C3": "48", "D1": "270", "D2": "209"}


def test_the_guide_to_debugging(reader, in_a_project):
    reader.follow("debugging.md")
    assert Path("output/totals/bolt.txt").read_text(encoding="utf-8") == "120"

    # The reader's test must catch the mistake that it was written for.
    mistaken = BLOCK.search((ROOT / "docs/guides/debugging.md").read_text(encoding="utf-8"))
    Path(mistaken["path"]).write_text(mistaken["text"], encoding="utf-8")
    assert "ScriptError" in typed("python -m pytest test_total.py   # exits with 1")


def test_the_guide_to_nodes(reader, in_a_project):
    assert "replace_file {'path': 'price.txt', 'content': '50'}" in reader.follow("node.md")


def test_the_guide_to_running_unattended(reader, in_a_project, monkeypatch):
    assert reader.follow("unattended.md").count("append_file") == 1
    assert ledger() == "0"

    # The advice on retries: the provider fails after the write, and the job is delivered again.
    def fail_after_the_write(body):
        reply = compose(body)
        if "append_file" in str(reply):
            reader.model.replies.append(error(400, "out of credit"))
        return reply

    compose = reader.model.compose
    monkeypatch.setattr(reader.model, "compose", fail_after_the_write)
    for name, value in reader.model.environment.items():
        monkeypatch.setenv(name, value)  # or load_dotenv would leave them set for later tests
    service = runpy.run_path("service.py")
    with service["make_agent"]() as agent:
        assert [service["handle"](agent, *JOB) for _ in range(2)] == ["retry", "done"]
    assert ledger().count("35") == 1
