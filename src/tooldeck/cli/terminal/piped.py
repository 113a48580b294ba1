"""Reads piped input, without hanging on a pipe that a parent process merely left open."""

import contextlib
import os
import sys
import threading
from pathlib import Path

from tooldeck.cli.terminal.display import tell
from tooldeck.errors import ConfigError
from tooldeck.media.formats import MAX_FILE_BYTES, format_of
from tooldeck.text import decode

MAX_BYTES = 1024 * 1024
FIRST_WAIT = 3  # seconds for the first byte
PIPELINE_WAIT = 30  # the same, when a program's output may lead here


def read_piped(*, expected: bool) -> str | bytes:
    """Text, or the bytes of an image or a document.

    Once input has begun, or when it is `expected`, it is read to its end however long that takes.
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
    if not (expected or _begins(begun, descriptor)):
        advice = "To wait for it, add - after the task. To skip the wait, add </dev/null."
        tell(f"warning: No piped input came, so the task runs without it. {advice}")
        return ""
    while reader.is_alive():
        reader.join(0.2)  # on Windows, Ctrl-C cannot end an untimed wait
    if not data:  # decoding loads a detector, which takes a tenth of a second
        return ""
    if format_of(bytes(data)):
        return bytes(data)
    if len(data) > MAX_BYTES:
        raise ConfigError("Piped text is limited to 1 MB. Send less, or save it and give it with --file.")
    return decode(bytes(data), "The piped input").strip("\n").rstrip()


def _begins(begun: threading.Event, descriptor: int) -> bool:
    return begun.wait(FIRST_WAIT) or (_may_be_pipeline(descriptor) and begun.wait(PIPELINE_WAIT - FIRST_WAIT))


def _may_be_pipeline(descriptor: int) -> bool:
    """Whether this pipe is some program's stdout. Only Linux can tell."""
    if sys.platform != "linux":
        return True
    pipe = os.fstat(descriptor)
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if str((process / "fd" / "1").readlink()) == f"pipe:[{pipe.st_ino}]":
                return True
    return False
