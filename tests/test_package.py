"""The package as users get it: built, and installed with no extras outside the checkout."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import ROOT
from support.model import call, script

BIN = Path(sys.executable).parent
PROJECT = [
    "agent.py",
    "langgraph.json",
    "servers_config.json",
    ".env.example",
    "servers",
    "prompts",
    "evals",
    "ragroot",
]


def run(*command, code=0, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", stdin=subprocess.DEVNULL, **options)
    assert done.returncode == code, done.stderr
    return done.stdout if code == 0 else done.stderr


def tracked(*paths):
    return run("git", "ls-files", "-z", *paths, cwd=ROOT).strip("\0").split("\0")


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A repository of the tracked files as they are now, with keys lying about in it."""
    copy = tmp_path_factory.mktemp("checkout")
    for name in tracked():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    for folder in (".", "ragroot", "servers"):
        (copy / folder / ".env").write_text("KEY=secret", encoding="utf-8")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
        run("git", *step, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(checkout):
    run(BIN / "uv", "build", "--python", sys.executable, cwd=checkout)  # the sdist, then the wheel from that
    return next(checkout.glob("dist/*.whl"))


def test_the_wheel_holds_the_project_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    source = {name.removeprefix("src/") for name in tracked("src")}
    assert names == source | {f"tooldeck/_bundled/{name}" for name in tracked(*PROJECT)}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_it_runs_in_an_empty_folder(source, checkout, wheel, model, tmp_path):
    venv, empty = tmp_path / "venv", tmp_path / "empty"
    empty.mkdir()
    requirement = wheel if source == "wheel" else f"tooldeck @ git+{checkout.as_uri()}"
    run(BIN / "uv", "venv", "--python", sys.executable, venv)
    run(BIN / "uv", "pip", "install", "--python", venv, "--constraint", ROOT / "constraints.txt", requirement)
    command = venv / BIN.name / "tooldeck"
    steps = [call("calculate", expression="201 * 419")], [call("write_file", content="{last}", path="a.txt")], "done"
    assert run(command, "run", script(*steps), cwd=empty) == "done\n"
    assert (empty / "output/a.txt").read_text(encoding="utf-8") == "84219"
    run(command, "init", cwd=empty)
    required = f"\ntooldeck @ git+{checkout.as_uri()}@" if source == "git" else "Give a URL"
    assert required in (empty / "requirements.txt").read_text(encoding="utf-8")
    for extra, args in {"web": ["serve"], "rag": ["rag", "index"], "local": ["run", "hi", "--model", "local"]}.items():
        wanted = f"{wheel}[{extra}]" if source == "wheel" else f"tooldeck[{extra}] @ git+{checkout.as_uri()}@"
        assert wanted in run(command, *args, cwd=empty, code=2)
