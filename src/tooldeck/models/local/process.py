"""Owns the child process that runs llama.cpp.

In this process, a crash in native code would take the user's program with it, the log could not be kept
off the terminal, and a model could not be stopped in the middle of a prompt.
"""

import contextlib
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path
from secrets import token_urlsafe
from typing import IO

import psutil

from tooldeck import secrets
from tooldeck.errors import ConfigError


@dataclass(frozen=True)
class Weights:
    """A GGUF file and how to run it. None leaves a setting to the file and llama.cpp."""

    path: Path
    context_tokens: int = 16384
    reply_tokens: int = 4096
    temperature: float | None = None
    chat_template: str | None = None


class LocalModel:
    """A running model. It ends with `close()`, or with this process however that ends."""

    def __init__(self, weights: Weights) -> None:
        self.name = weights.path.stem
        self.api_key = token_urlsafe(24)  # other users of the machine, and web pages, can reach loopback too
        secrets.remember(self.api_key)
        settings = {**vars(weights), "name": self.name, "api_key": self.api_key, "threads": usable_cores()}
        with tempfile.TemporaryFile() as log:
            child = _spawn(log)
            self._stop = weakref.finalize(self, _stop, child, os.getpid())
            try:
                ready = _exchange(child, json.dumps(settings, default=str))
                if not ready:
                    raise ConfigError(_why_it_failed(weights.path, child.wait(), log))
            except BaseException:
                self.close()
                raise
        started = json.loads(ready)
        self.base_url: str = f"{started['origin']}/v1"
        self.context_tokens: int = started["context_tokens"]

    def close(self) -> None:
        """Stop the model. Closing again does nothing."""
        self._stop()


def usable_cores(quota_file: Path = Path("/sys/fs/cgroup/cpu.max")) -> int:
    """llama.cpp's threads wait for each other, so one more than the cores there really are slows them all."""
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    with contextlib.suppress(OSError, ValueError):  # a container's share; "max" when it has no limit
        quota, period = quota_file.read_text(encoding="ascii").split()
        limits.append(math.ceil(int(quota) / int(period)))
    return min(limits)


def _spawn(log: IO[bytes]) -> subprocess.Popen[bytes]:
    # Its own process group: Ctrl-C may mean "stop this answer", and the next one still needs the model.
    return subprocess.Popen(
        [sys.executable, "-P", str(Path(__file__).with_name("engine.py"))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _exchange(child: subprocess.Popen[bytes], settings: str) -> bytes:
    """Send the settings, which are kept out of `ps`, and return the child's one line, or nothing if it died."""
    assert child.stdin and child.stdout
    with contextlib.suppress(OSError):
        child.stdin.write(settings.encode() + b"\n")
        child.stdin.flush()
    return child.stdout.readline()


def _stop(child: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() == owner:  # not a fork of the owner, on its way out
        with contextlib.suppress(OSError), child:
            child.kill()


def _why_it_failed(path: Path, code: int, log: IO[bytes]) -> str:
    if code == -4:
        return "This processor lacks instructions that the xllamacpp wheel uses. Try --model ollama:NAME."
    if code == -9:
        return f"The system killed llama.cpp as it loaded {path}, likely for lack of memory. Try a smaller model."
    log.seek(0)
    lines = log.read().decode(errors="replace").strip().splitlines() or [f"exit code {code}"]
    cause = next((line for line in lines if re.search(r"error|failed", line, re.IGNORECASE)), lines[-1])
    return (
        f"llama.cpp cannot load {path}: {re.sub(r'^[0-9.]+ [A-Z] ', '', cause.strip())[:300]}\n"
        "If the file is damaged, delete it and fetch it again. For a new kind of model: pip install -U xllamacpp"
    )
