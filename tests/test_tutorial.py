"""The tutorial, followed as it is written, from `tooldeck init` on. test_package.py covers installing."""

import csv
import os
import re
import sys
from pathlib import Path

import pexpect
from support import ROOT
from support.compiling import Author
from support.model import call

PAGE = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
BLOCK = re.compile(r"(?:Save this as `(?P<path>[^`]+)`:\n\n)?```(?P<language>\w+)\n(?P<text>.*?)^```", re.S | re.M)


def as_agent(task):
    quantity, price = map(int, re.search(r"(\d+) \* (\d+)", task).groups())
    calculation = [call("calculate", expression=f"{quantity} * {price}")]
    path = re.search(r"quotes/\w+\.txt", task)
    if path is None:
        return [calculation]
    saving = [call("write_file", content="{last}", path=path[0])]
    return [calculation, saving, [call("final_answer", total=quantity * price)]]


def typed(command):
    """What a terminal shows, with `y` as the answer to any question."""
    shown, status = pexpect.run(command, events={r"\[n\]o:": "y\n"}, withexitstatus=True, timeout=240, encoding="utf-8")
    assert status == 0, shown
    return shown


def test_the_tutorial_does_what_it_says(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("TERM", "dumb")
    Path("clone").mkdir()
    monkeypatch.chdir("clone")
    _install, *blocks = BLOCK.finditer(PAGE)
    shown, model_calls = [], []
    with Author() as model:
        model.plan, model.drafts = as_agent, [block["text"] for block in blocks if block["language"] == "py"]
        for block in blocks:
            if block["path"]:
                Path(block["path"]).write_text(block["text"], encoding="utf-8")
            for command in block["text"].splitlines() if block["language"] == "sh" else ():
                if command.startswith("cd "):
                    monkeypatch.chdir(command.removeprefix("cd "))
                    settings = "".join(f"{name}={value}\n" for name, value in model.environment.items())
                    example = Path(".env.example").read_text(encoding="utf-8")
                    Path(".env").write_text(example + settings, encoding="utf-8")
                else:
                    shown.append(typed(command))
                    model_calls.append(model.count)
        assert "'total': 1350" in typed("python graph.py")
        assert model.count == model_calls[-1] == model_calls[-2]  # none since compiling

    for promised in ("84219", '"total": 120', "'quote': {'total': 1350}, 'needs_a_manager': True"):
        assert promised in PAGE and any(promised in text for text in shown), shown
    with Path("quotes.csv").open(encoding="utf-8-sig", newline="") as table:
        rows = list(csv.DictReader(table))
    assert len(rows) == 12
    for row in rows:
        total = str(int(row["quantity"]) * int(row["price"]))
        saved = Path(f"output/quotes/{row['order']}.txt").read_text(encoding="utf-8")
        assert (row["status"], row["total"], saved) == ("ok", total, total)
