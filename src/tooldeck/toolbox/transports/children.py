"""Starts and ends server processes, so that none outlives this one."""

import asyncio
import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any

import psutil

from tooldeck import loop
from tooldeck.config.entry import ServerEntry
from tooldeck.toolbox.transports import launch, watchdog

# Its own group keeps the terminal's Ctrl-C from reaching a child.
_DETACHED: dict[str, Any] = {"start_new_session": True}
if sys.platform == "win32":
    _DETACHED = {"creationflags": subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP}


class _Watchdog:
    """Keeps the watchdog process told which servers are alive. It runs only while some are."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pids: set[int] = set()
        self._process: subprocess.Popen[bytes] | None = None

    def watch(self, pid: int) -> None:
        with self._lock:
            self._pids.add(pid)
            self._tell()

    def forget(self, pid: int) -> None:
        with self._lock:
            self._pids.discard(pid)
            self._tell()

    def disown(self) -> None:
        """Forget the parent's watchdog, in a forked child.

        It waits for its pipe to close, so no copy may stay open here.
        """
        if self._process and self._process.stdin:
            self._process.stdin.close()
            self._process.poll()  # finds that it is no child of this process
        self._lock, self._pids, self._process = threading.Lock(), set(), None

    def _tell(self) -> None:
        if self._process is None:
            command, quiet = [sys.executable, "-I", "-S", watchdog.__file__], subprocess.DEVNULL
            self._process = subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, **_DETACHED)
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.write(" ".join(map(str, self._pids)).encode() + b"\n")
        if not self._pids:
            self._process.kill()
            self._process.communicate()
            self._process = None


_watchdog = _Watchdog()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watchdog.disown)


async def spawn(entry: ServerEntry, protocol: Callable[[], asyncio.SubprocessProtocol]) -> asyncio.SubprocessTransport:
    """Start the entry's program, under the watchdog."""
    args = [os.path.expanduser(arg) if arg.startswith("~/") else arg for arg in entry.args]  # noqa: PTH111
    program = await loop.in_thread(launch.find_program, entry)
    ours, options = asyncio.get_running_loop(), {"env": launch.environment_for(entry), "cwd": entry.cwd, **_DETACHED}
    if sys.platform == "win32" and program.lower().endswith(launch.BATCH_FILES):
        transport, _ = await ours.subprocess_shell(protocol, launch.batch_command_line([program, *args]), **options)
    else:
        transport, _ = await ours.subprocess_exec(protocol, program, *args, **options)
    await loop.in_thread(_watchdog.watch, transport.get_pid())
    return transport


async def end(transport: asyncio.SubprocessTransport, exited: asyncio.Future[None], *, grace: float) -> None:
    """Close its stdin, then terminate it, then kill whatever it started."""
    pid, descendants = transport.get_pid(), []
    if not exited.done():
        descendants = await loop.in_thread(_descendants, pid)
        stdin = transport.get_pipe_transport(0)
        if stdin:
            stdin.close()
        await asyncio.wait([exited], timeout=grace)
    if not exited.done():
        await loop.in_thread(watchdog.kill_tree, pid, force=False)
        await asyncio.wait([exited], timeout=1)
    await loop.in_thread(_kill, pid, descendants)
    await asyncio.wait([exited], timeout=5)
    transport.close()


def _descendants(pid: int) -> list[psutil.Process]:
    """Return a process's descendants. Some may have left its process group."""
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).children(recursive=True)
    return []


def _kill(pid: int, descendants: list[psutil.Process]) -> None:
    watchdog.kill_tree(pid, force=True)
    for descendant in descendants:
        with contextlib.suppress(psutil.Error):
            descendant.kill()
    _watchdog.forget(pid)
