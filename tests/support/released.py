"""Installs copies of the stores that 0.3.0 left, and reads them as a user would."""

import contextlib
import hashlib
import json
import shutil
import sqlite3
import time
from pathlib import Path

import psycopg
from typer.testing import CliRunner

from tooldeck.cli import app
from tooldeck.config.locations import home

STORED = Path(__file__).parents[1] / "released/0.3"
OFFICE = json.loads((STORED / "office.json").read_bytes())


@contextlib.contextmanager
def installing(store, age=60, postgres=None):
    """Yield a connection to a copy of the store, whose latest record is `age` seconds old. Then install its rows."""
    path = shutil.copy(store, home())
    with contextlib.closing(sqlite3.connect(path)) as copy:
        (latest,) = copy.execute("SELECT max(updated) FROM tooldeck_recorded_runs").fetchone()
        copy.execute("UPDATE tooldeck_recorded_runs SET updated = updated + ?", [time.time() - age - latest])
        yield copy
        copy.commit()
        dump = "\n".join(copy.iterdump()).replace("BEGIN TRANSACTION;", "").replace("COMMIT;", "")
    if postgres:
        Path(path).unlink()
        with psycopg.connect(postgres) as target:
            target.execute(dump)


def fingerprint(thread_id, command, args, folder):
    """The released rule, for an entry that fixes an argument."""
    text = json.dumps([[command, args, {}, folder], [], ["delete_customer", "region", "north"]])
    return hashlib.pbkdf2_hmac("sha256", text.encode(), thread_id.encode(), 10_000, 3).hex()


def move_pause(connection, thread_id, entry):
    """A fingerprint covers a command and a folder, which differ here. The stored one proves that the rule is right."""
    then = fingerprint(thread_id, "office-server", [], "/")
    now = fingerprint(thread_id, entry["command"], entry["args"], str(Path.cwd()))
    update = "UPDATE tooldeck_user_threads SET turn = replace(turn, :then, :now) WHERE instr(turn, :then)"
    assert connection.execute(update, {"then": f'"{then}"', "now": f'"{now}"'}).rowcount == 1


def digest_of_folder(project):
    """The released rule for what a project's keys begin with."""
    return hashlib.sha256(json.dumps(str(project)).encode()).hexdigest()[:16]


def command(*args):
    done = CliRunner().invoke(app, args, catch_exceptions=False)
    assert done.exit_code == 0, done.stderr
    return done


def counts(*flags):
    return json.loads(command("prompts", "job", "--json", *flags).stdout)[0]["program"]
