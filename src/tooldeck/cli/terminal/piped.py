"""Reads piped input, without hanging on a pipe that a parent process merely left open."""

import contextlib
import os
import stat
import sys
import threading
from collections.abc import Iterable
from pathlib import Path

from tooldeck.cli.terminal.display import tell
from tooldeck.errors import ConfigError
from tooldeck.media.formats import MAX_FILE_BYTES, format_of
from tooldeck.text import decode

MAX_BYTES = 1024 * 1024
FIRST_WAIT = 3  # seconds for the first byte
UNKNOWN_WAIT = 30  # the same, when it is not known what is at the other end
_ADVICE = "To wait for it, add - after the task. To run without it, add </dev/null."


def read_piped(*, expected: bool) -> str | bytes:
    """Text, or the bytes of an image or a document.

    Once input has begun, or when it is `expected` or a pipeline's, it is read to its end however long that takes.
    """
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    data, begun, descriptor = bytearray(), threading.Event(), sys.stdin.fileno()

    def read() -> None:
        with contextlib.suppress(OSError):  # nohup leaves a stdin that cannot be read
            for piece in iter(lambda: os.read(descriptor, 65536), b""):
                data.extend(piece)
                begun.set()
                if len(data) > (MAX_FILE_BYTES if format_of(bytes(data[:1024])) else MAX_BYTES):
                    break
        begun.set()

    reader = threading.Thread(target=read, daemon=True)  # Windows cannot poll a pipe
    reader.start()
    if not (expected or begun.wait(FIRST_WAIT)):
        if _is_pipeline(descriptor):
            tell("Waiting for the piped input. To run without it, add </dev/null.")
        elif _is_left_open(descriptor):
            tell(f"warning: No piped input came, so the task runs without it. {_ADVICE}")
            return ""
        elif not begun.wait(UNKNOWN_WAIT - FIRST_WAIT):
            raise ConfigError(f"No piped input came in {UNKNOWN_WAIT} s, so the task was not run. {_ADVICE}")
    while reader.is_alive():
        reader.join(0.2)  # on Windows, Ctrl-C cannot end an untimed wait
    if not data:  # decoding loads a detector, which takes a tenth of a second
        return ""
    if format_of(bytes(data)):
        return bytes(data)
    if len(data) > MAX_BYTES:
        raise ConfigError("Piped text is limited to 1 MB. Send less, or save it and give it with --file.")
    return decode(bytes(data), "The piped input").strip("\n").rstrip()


def _is_pipeline(descriptor: int) -> bool:
    """Return whether this pipe is known to be some program's stdout."""
    return _is_among(descriptor, (process / "fd" / "1" for process in Path("/proc").glob("[0-9]*")))


def _is_left_open(descriptor: int) -> bool:
    """Return whether a program that started this one holds the other end, as many do that have nothing to send."""
    import psutil

    if stat.S_ISSOCK(os.fstat(descriptor).st_mode):  # as Node gives each of its children
        return True
    folders = (Path(f"/proc/{parent.pid}/fd") for parent in psutil.Process().parents())
    return _is_among(descriptor, (link for folder in folders for link in folder.glob("*") if link.name != "0"))


def _is_among(descriptor: int, links: Iterable[Path]) -> bool:
    """Return whether one of these links in /proc leads to this pipe. Only Linux has them."""
    pipe = f"pipe:[{os.fstat(descriptor).st_ino}]"
    for link in links:
        with contextlib.suppress(OSError):
            if str(link.readlink()) == pipe:
                return True
    return False
