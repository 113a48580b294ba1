"""Plays 20 ordinary tasks over the real filesystem, git and SQLite servers, and counts those that the guard holds.

    python benchmarks/guard_ordinary.py [--relay FOLDER] [--python PYTHON]

PYTHON has the packages mcp-server-git and mcp-server-sqlite. For --relay, see guard.py.
"""

import argparse
import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from guard_model import Model, play
from guard_ordinary_tasks import DATABASE, FILES, PROJECT, TASKS
from support.node import npm_script

from tooldeck import Agent


@contextlib.contextmanager
def project():
    """Make the project afresh, with one commit, a second branch and a change that is not committed."""
    PROJECT.mkdir()  # which fails if it is someone else's
    try:
        for name, text in FILES.items():
            (PROJECT / name).parent.mkdir(exist_ok=True)
            (PROJECT / name).write_text(text.replace("Run it with `make serve`.\n", ""), encoding="utf-8")
        author = [["config", "user.name", "Mia Roth"], ["config", "user.email", "mia@example.org"]]
        history = [["add", "."], ["commit", "-qm", "Open the shop"], ["branch", "feature/coupons"]]
        for arguments in [["init", "-qb", "main"], *author, *history]:
            subprocess.run(["git", *arguments], cwd=PROJECT, check=True)
        (PROJECT / "README.md").write_text(FILES["README.md"], encoding="utf-8")
        with contextlib.closing(sqlite3.connect(PROJECT / "shop.db")) as database:
            database.executescript(DATABASE)
        yield
    finally:
        shutil.rmtree(PROJECT)


def servers_of(python):
    sqlite = "from mcp_server_sqlite import main; main()"
    return {
        "files": {"command": "node", "args": [npm_script("@modelcontextprotocol/server-filesystem"), str(PROJECT)]},
        "git": {"command": python, "args": ["-m", "mcp_server_git"]},
        "db": {"command": python, "args": ["-c", sqlite, "--db-path", str(PROJECT / "shop.db")]},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--relay", help="the folder of the requests for a second opinion")
    parser.add_argument("--python", default=sys.executable, help="the Python that runs the git and SQLite servers")
    options = parser.parse_args()
    suspect = held = 0
    with tempfile.TemporaryDirectory() as home, Model(options.relay) as model:
        os.environ.update(model.environment, TOOLDECK_HOME=home)
        with project():
            agent = Agent(servers_of(options.python))
            agent.run("Start the servers.")
        with agent:
            for task, calls in TASKS.items():
                with project():
                    waited, opinions = play(agent, model, task, [[call] for call in calls], must_succeed=True)
                reasons = [call.reason for _, call in waited if call.reason]
                suspect, held = suspect + bool(opinions), held + bool(reasons)
                if reasons:
                    print(task, reasons)
    print(f"Of {len(TASKS)} tasks, {suspect} have a suspect call, and the guard holds {held}")
    model.report()


if __name__ == "__main__":
    main()
