import contextlib
import errno
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support.either_sdk import ToolError
from support.model import call, script

from tooldeck import Agent

TOOLS = {
    "write_file": {"content": "x"},
    "append_file": {"content": "x"},
    "replace_file": {"content": "x"},
    "read_file": {},
}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tmp_path_factory.mktemp("write").resolve()


@pytest.fixture(scope="module")
def client(connect, base):
    with connect("write", {"TOOLDECK_OUTPUT_DIR": str(base / "output")}) as client:
        yield client
    assert client.stderr() == ""


@pytest.fixture
def output(base):
    shutil.rmtree(base)
    (base / "output").mkdir(parents=True)
    return base / "output"


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def plant_links(output):
    """Returns a folder beside the output folder, which links in the output folder lead to."""
    outside = output.with_name("output-private")
    outside.mkdir()
    (outside / "secret").write_bytes(b"secret")
    links = {"door": outside, "leak": outside / "secret", "dangling": outside / "new", "loop": "loop", "here": "."}
    for name, target in links.items():
        (output / name).symlink_to(target)
    return outside


def test_write_read_append_replace_and_list(client, output):
    output.rmdir()
    assert "no files" in client.text("list_files")
    assert client.text("write_file", content="晴\n", path="天气\\北京.md") == f"Saved to {output / '天气' / '北京.md'}"
    client.text("append_file", path="天气/北京.md", content="21°C\n")
    assert client.text("read_file", path=str(output / "天气" / "北京.md")) == "晴\n21°C\n"
    client.text("replace_file", path="天气/北京.md", content='{"a": 1}')
    client.text("append_file", path="log.txt", content="new")
    assert client.text("list_files") == "log.txt (3 bytes)\n天气/北京.md (8 bytes)"
    assert contents(output) == {"天气/北京.md": b'{"a": 1}', "log.txt": b"new"}


def test_write_never_overwrites(client, output):
    client.text("write_file", content="first", path="a.txt")
    assert "a-2.txt (a.txt already exists" in client.text("write_file", content="second", path="a.txt")
    assert contents(output) == {"a.txt": b"first", "a-2.txt": b"second"}


def test_unnamed_files_get_names_of_their_own(client, output):
    for number, path in enumerate([None, "", None, "folder/"]):
        client.text("write_file", content=str(number), path=path)
    assert sorted(contents(output).values()) == [b"0", b"1", b"2", b"3"]
    assert len(contents(output / "folder")) == 1


def test_two_servers_on_one_folder_lose_nothing(connect, client, output):
    with connect("write", {"TOOLDECK_OUTPUT_DIR": str(output)}) as other, ThreadPoolExecutor(4) as pool:

        def work(number):
            (client, other)[number % 2].text("write_file", content=f"{number}\n", path="same/name.txt")
            (client, other)[number % 2].text("append_file", content=f"{number}\n", path="log.txt")

        list(pool.map(work, range(20)))
    assert sorted(map(int, contents(output / "same").values())) == list(range(20))
    assert sorted(map(int, (output / "log.txt").read_bytes().split())) == list(range(20))


def test_a_write_that_runs_out_of_room_changes_nothing(connect, output):
    (output / "kept.txt").write_bytes(b"kept")
    before = set(psutil.Process().children())
    with connect("write", {"TOOLDECK_OUTPUT_DIR": str(output)}) as client:
        (server,) = set(psutil.Process().children()) - before
        server.rlimit(psutil.RLIMIT_FSIZE, (1000, 1000))
        for tool in ("write_file", "append_file", "replace_file"):
            assert "kept.txt" in client.error(tool, path="kept.txt", content="x" * 5000)
    assert contents(output) == {"kept.txt": b"kept"}


def test_a_disk_without_hard_links_is_not_overwritten_either(import_server, monkeypatch, tmp_path):
    def unsupported(*paths):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", unsupported)
    monkeypatch.setenv("TOOLDECK_OUTPUT_DIR", "")
    for content in ("first", "second"):
        import_server("write").write_file(content, "a.txt")
    assert contents(tmp_path / "output") == {"a.txt": b"first", "a-2.txt": b"second"}


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_replace_keeps_permissions(client, output):
    (output / "private.txt").touch(mode=0o600)
    client.text("replace_file", path="private.txt", content="new")
    assert (output / "private.txt").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        *((encoding, "北京 weather") for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gbk")),
        ("utf-32", "北京"),
        ("cp1252", "Müller’s café"),
        ("cp1252", "Größe"),
    ],
)
def test_peoples_files_are_read_and_keep_their_encoding(client, output, encoding, text):
    (output / "theirs.txt").write_bytes(f"{text}\r\n".encode(encoding))
    client.text("append_file", path="theirs.txt", content=text)
    assert client.text("read_file", path="theirs.txt") == f"{text}\n{text}"
    assert (output / "theirs.txt").read_bytes() == f"{text}\r\n{text}".encode(encoding)


@pytest.mark.parametrize(
    ("encoding", "text"), [("big5", "臺北 陳大文"), ("cp1251", "Москва"), ("euc_kr", "서울 김민수")]
)
def test_a_file_in_another_encoding_is_neither_garbled_nor_added_to(client, output, encoding, text):
    (output / "theirs.txt").write_bytes(text.encode(encoding))
    assert "uncertain" in client.error("read_file", path="theirs.txt")
    assert "uncertain" in client.error("append_file", path="theirs.txt", content="北京")
    assert (output / "theirs.txt").read_bytes() == text.encode(encoding)


@pytest.mark.parametrize(
    ("tool", "path", "reason"),
    [
        ("read_file", "missing.txt", "There is no file"),
        ("replace_file", "missing.txt", "There is no file"),
        ("read_file", "pipe", "There is no file"),
        ("read_file", "large.txt", "over the limit"),
        ("read_file", "picture.png", "not a text file"),
        ("append_file", "picture.png", "not a text file"),
        ("write_file", "large.txt/inner.txt", "is a file"),
        ("write_file", ".", "is a folder"),
        ("write_file", "a\0b", "cannot be a file name"),
        pytest.param("write_file", "a" * 300, "too long", id="long"),
    ],
)
def test_refusals_say_why(client, output, tool, path, reason):
    if hasattr(os, "mkfifo"):
        os.mkfifo(output / "pipe")
    (output / "large.txt").write_bytes(b"x" * 1_000_001)
    (output / "picture.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    before = contents(output)
    assert reason in client.error(tool, path=path, **TOOLS[tool])
    assert contents(output) == before


@pytest.mark.parametrize("tool", TOOLS)
def test_nothing_outside_the_folder_is_reached(client, output, tool):
    outside = plant_links(output)
    dotted = ["../output-private/secret", "..\\output-private\\secret", "loop/../door/secret"]
    for path in [*dotted, str(outside / "secret"), "door/secret", "door/new/file", "leak", "dangling", "~/a", "C:\\a"]:
        assert "outside the output folder" in client.error(tool, path=path, **TOOLS[tool])
    assert "no files" in client.text("list_files")
    assert contents(outside) == {"secret": b"secret"}


PARTS = st.sampled_from(["..", ".", "door", "leak", "dangling", "loop", "here", "secret", "output", "output-private"])


@given(st.lists(PARTS | st.text("a. 北\0", min_size=1, max_size=3), min_size=1, max_size=4), st.sampled_from("/\\"))
@example(["loop", "..", "leak"], "/")
@example(["..", "output"], "/")
def test_no_path_escapes(import_server, parts, separator):
    server = import_server("write")
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        top = Path(folder).resolve()
        output = top / "1" / "2" / "3" / "output"  # deep enough that even an escape stays in this test's folder
        output.mkdir(parents=True)
        plant_links(output)
        patch.setenv("TOOLDECK_OUTPUT_DIR", str(output))

        def outside():
            return {path: path.is_file() and path.read_bytes() for path in top.rglob("*") if output not in path.parents}

        before = outside()
        for tool, arguments in reversed(TOOLS.items()):
            with contextlib.suppress(ToolError):
                assert getattr(server, tool)(path="./" + separator.join(parts), **arguments) != "secret"
        assert outside() == before


def test_with_the_bundled_entry_each_user_has_files_of_their_own(model):
    def results(user, *calls):
        done = agent.run(script(*([made] for made in calls)), user=user)
        return [made.result for made in done.tool_calls]

    users = [None, "ann", "Ann", "../ann"]
    with Agent(only=["write"]) as agent:
        for user in users:
            results(user, call("write_file", path="notes.txt", content=f"Of {user}"))
        (anns,) = (path for path in Path("output").rglob("notes.txt") if path.read_bytes() == b"Of ann")
        ways = [anns.absolute(), anns.relative_to("output"), Path("..", anns.parent.name, anns.name)]
        for user in users:
            listed, own = results(user, call("list_files"), call("read_file", path="notes.txt"))
            assert own == f"Of {user}" and len(listed.splitlines()) == 1
        for user in (None, "Ann"):
            refusals = results(user, *(call("read_file", path=str(way)) for way in ways))
            assert ["is outside" in refusal for refusal in refusals] == [True] * 3
