import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tooldeck.files import Locked, locked, replacing

DIE_WHILE_WRITING = """
import os, pathlib, sys
from tooldeck.files import replacing
with replacing(pathlib.Path(sys.argv[1])) as draft:
    draft.write_bytes(b"half")
    os._exit(0)
"""


def write(name, data, **options):
    with replacing(Path(name), **options) as draft:
        draft.write_bytes(data)


def drafts():
    return set(Path().glob(".*.draft"))


def leave_a_draft(name):
    before = drafts()
    subprocess.run([sys.executable, "-c", DIE_WHILE_WRITING, name], check=True)
    (draft,) = drafts() - before
    return draft


def test_a_failed_write_changes_nothing():
    write("a", b"old")
    with pytest.raises(KeyboardInterrupt), replacing(Path("a")) as draft:
        draft.write_bytes(b"half")
        raise KeyboardInterrupt
    assert (Path("a").read_bytes(), drafts()) == (b"old", set())


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_a_file_keeps_the_mode_that_it_was_made_with():
    write("a", b"old", mode=0o600)
    write("a", b"new")
    assert (Path("a").read_bytes(), Path("a").stat().st_mode & 0o777) == (b"new", 0o600)


def test_a_killed_writers_draft_goes_once_it_is_old():
    left = leave_a_draft("a")
    write("a", b"new")
    assert drafts() == {left}  # its writer could still be at work
    os.utime(left, (0, 0))
    write("a", b"new")
    assert drafts() == set()


def test_a_sole_writer_removes_its_own_files_drafts_at_once():
    leave_a_draft("out[1].csv")
    Path(".out[1].csv.draft").touch()  # as 0.1 named them
    anothers = leave_a_draft("out[1].csv.jsonl")
    write("out[1].csv", b"new", sole_writer=True)
    assert drafts() == {anothers}


def test_a_held_lock_is_refused_or_waited_for(tmp_path):
    path, events, waiting = tmp_path / "lock", [], threading.Event()

    def second():
        with locked(path, on_wait=waiting.set):
            events.append("second")

    with locked(path):
        with pytest.raises(Locked), locked(path, patience=0):
            pass
        thread = threading.Thread(target=second)
        thread.start()
        waiting.wait()
        events.append("first")
    thread.join()
    assert events == ["first", "second"]
