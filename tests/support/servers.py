"""Config entries for the test servers, and ways to watch them."""

import json
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil

from tooldeck import loop

HERE = Path(__file__).parent


def lab(**keys):
    return {"command": "python", "args": [str(HERE / "lab_server.py")], **keys}


def raw(*tools, entry=None, **plan):
    """Tools are names or whole definitions. The plan is written to the working folder."""
    definitions = [{"name": it, "inputSchema": {"type": "object"}} if isinstance(it, str) else it for it in tools]
    path = Path(f"plan-{uuid.uuid4().hex}.json").absolute()
    path.write_text(json.dumps({"tools": definitions, **plan}), encoding="utf-8")
    return {"command": "python", "args": ["-S", str(HERE / "raw_server.py"), str(path)], **(entry or {})}


def write_config(path="servers_config.json", **servers):
    Path(path).write_text(json.dumps({"mcpServers": servers}), encoding="utf-8")
    return Path(path).absolute()


class RemoteLab:
    """The lab server over "sse" or "http". Use it in a `with` block."""

    def __init__(self, transport):
        self.transport, self.port = transport, 0
        self.start()
        self.url = f"http://127.0.0.1:{self.port}/{'sse' if transport == 'sse' else 'mcp'}"

    def start(self):
        command = [sys.executable, HERE / "lab_server.py", self.transport, str(self.port)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE)
        self.port = int(self.process.stdout.readline())

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()


def by_name(box):
    """A Toolbox's tools, by their servers' names for them."""
    return {tool.metadata["tool"]: tool for tool in box.tools()}


def status_of(box):
    """Of a Toolbox's first server."""
    return loop.run(box.view().statuses())[0]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def lines(path):
    return Path(path).read_text(encoding="utf-8").splitlines() if Path(path).exists() else []


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def busy(*args, **keys):
    return {"command": "python", "args": ["-S", str(HERE / "busy_server.py"), *args], **keys}


def shop(**keys):
    return {"command": "python", "args": [str(HERE / "shop_server.py")], **keys}


def crm(**keys):
    return {"command": "python", "args": [str(HERE / "crm_server.py")], **keys}
