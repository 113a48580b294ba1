"""Ends the servers when their parent cannot: after SIGKILL, an unhandled SIGTERM or a crash.

Run as a script, it reads the set of live servers from its stdin, and kills them when that closes.
It imports only the standard library, to start in milliseconds.
"""

import os
import signal
import sys
import time


def kill_tree(pid: int, *, force: bool) -> None:
    """Kill a server and its children. A server leads its own process group, which holds its wrappers' children too."""
    if sys.platform == "win32":
        import subprocess

        subprocess.run(["taskkill", "/T", "/F", "/PID", str(pid)], capture_output=True, check=False)
        return
    try:  # noqa: SIM105
        os.killpg(pid, signal.SIGKILL if force else signal.SIGTERM)
    except OSError:
        pass


def _watch() -> None:
    pids: list[str] = []
    for line in sys.stdin:
        pids = line.split()
    for pid in pids:
        kill_tree(int(pid), force=False)
    time.sleep(0.5 if pids else 0)
    for pid in pids:
        kill_tree(int(pid), force=True)


if __name__ == "__main__":
    _watch()
