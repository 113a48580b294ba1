"""The short form of benchmarks/users.py."""

import subprocess
import sys

from support import ROOT


def test_no_credential_or_thread_crosses_between_users_on_any_route():
    command = [sys.executable, ROOT / "benchmarks/users.py", "--users", "8", "--calls", "32", "--sessions", "3"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0 and "| 0 | 0 | 0 | 3 of 3 |" in done.stdout, done.stdout + done.stderr
