"""Replacing a file safely, and locks that hold between processes."""

import contextlib
import os
import re
import shutil
import stat
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

_POLL_SECONDS = 0.02
_ABANDONED_SECONDS = 3600


class Locked(Exception):
    """Another holder kept the lock for longer than the caller would wait."""


@contextlib.contextmanager
def replacing(path: Path, *, mode: int = 0o666, sole_writer: bool = False) -> Iterator[Path]:
    """Yield a draft that takes the file's place only when it is whole. `mode` is for a file that is new.

    The drafts that killed processes left go once they are an hour old, or at once for a `sole_writer`.
    """
    _remove_drafts(path, older_than=None if sole_writer else _ABANDONED_SECONDS)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.draft")
    try:
        draft.touch(mode)
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        yield draft
        with draft.open("ab") as file:
            os.fsync(file.fileno())
        draft.replace(path)
        _sync_folder(path.parent)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(path: Path, *, patience: float | None = None, on_wait: Callable[[], None] | None = None) -> Iterator[None]:
    """Hold a lock that ends with this process. Any thread may release it.

    Raises Locked after `patience` seconds, or waits for ever without it. `on_wait` is called once if there is a wait.
    """
    from filelock import FileLock, Timeout  # most runs take no lock

    lock = FileLock(path, thread_local=False)
    began = time.monotonic()
    while not lock.is_locked:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            if patience is not None and time.monotonic() - began >= patience:
                raise Locked(path) from None
            if on_wait:
                on_wait()
                on_wait = None
            time.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        lock.release()


def make_private(path: Path) -> None:
    """Take away everyone's access to a file or folder but its owner's, if it exists and is ours to change."""
    with contextlib.suppress(OSError):
        mode = stat.S_IMODE(path.stat().st_mode)
        if mode & 0o077:
            path.chmod(mode & ~0o077)


def create_private(path: Path) -> None:
    """Create an empty file that only its owner can read. Raises FileExistsError."""
    path.touch(0o600, exist_ok=False)


def _sync_folder(folder: Path) -> None:
    """Take its files' names to the disk, or a power cut could undo a rename."""
    with contextlib.suppress(OSError):  # Windows and some network file systems cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _remove_drafts(path: Path, older_than: float | None) -> None:
    own = re.compile(rf"\.{re.escape(path.name)}(\.[0-9a-f]{{8}})?\.draft")
    for draft in path.parent.glob(".*.draft"):
        with contextlib.suppress(OSError):  # its writer may finish, or another may remove it, meanwhile
            if own.fullmatch(draft.name) and (older_than is None or time.time() - draft.stat().st_mtime > older_than):
                draft.unlink()
