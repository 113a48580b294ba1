"""Who can read TOOLDECK_HOME, and what a deleted thread leaves there."""

import os
import sys
from pathlib import Path

import pytest
from support.command import tooldeck
from support.media import GREEN, RED, camera, image
from support.model import call, script
from support.servers import write_config

from tooldeck import Agent


def holding(content):
    return [path for path in Path("home").rglob("*") if path.is_file() and content in path.read_bytes()]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes.")
@pytest.mark.parametrize("is_from_before", [False, True])
def test_only_the_owner_can_read_what_is_kept_in_a_folder_that_was_there(model, request, is_from_before):
    umask = os.umask(0o022)
    request.addfinalizer(lambda: os.umask(umask))
    Path("home/locks").mkdir(parents=True)
    if is_from_before:
        Path("home/threads.sqlite").touch()
    with Agent({}) as agent:
        agent.run("Private", thread_id="t")
        assert tooldeck("threads", "export", "t", "-o", "home/export.json").returncode == 0
        modes = {path.name: path.stat().st_mode & 0o077 for path in Path("home").iterdir()}
    assert "threads.sqlite-wal" in modes and set(modes.values()) == {0}
    assert Path("home").stat().st_mode & 0o777 == 0o755


def test_a_deleted_threads_text_is_gone_while_another_process_has_the_store_open(model):
    with Agent({}) as agent:
        agent.run("OKAPI " * 2000, thread_id="t", user="ann")
        agent.run("ZEBRA", thread_id="t")
        assert holding(b"OKAPI")
        assert tooldeck("threads", "delete", "t", "--user", "ann").returncode == 0
        assert holding(b"OKAPI") == [] and agent.threads.get("t").title == "ZEBRA"


def test_a_tools_file_goes_with_the_last_thread_that_has_it(model):
    write_config(camera=camera(own=image(RED), common=image(GREEN)))
    tooldeck("run", script([call("own"), call("common")], "Seen"), "--thread", "t", "--user", "ann")
    tooldeck("run", script([call("common")], "Seen"), "--thread", "t")
    assert len(holding(image(RED)) + holding(image(GREEN))) == 2
    with Agent({}) as agent:
        agent.threads.delete("t", user="ann")
        assert holding(image(RED)) == [] and holding(image(GREEN))
        agent.threads.delete("t")
        assert holding(image(GREEN)) == []
