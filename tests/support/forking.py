"""Starts the tests' Python processes from fork servers, since importing libraries takes most of a short one's time.

On Linux, `subprocess.Popen` forks `python -m tooldeck` and the repository's scripts from a server that has imported the
libraries, but none of tooldeck. What comes back is a real child of this process, with its own pid, pipes, signals and
exit code. Everything else starts in the ordinary way: `python -c`, a command with an interpreter's flag, the `tooldeck`
script, and whatever a child starts. Use one of those to test start-up itself, or pass `--no-fork-server` to pytest.
"""

import contextlib
import ctypes
import inspect
import os
import pickle
import re
import socket
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock

from support import ROOT, developers_settings
from tooldeck.extras import has_extra

SERVER_LIBRARIES = ("mcp.server.mcpserver" if has_extra("mcp2") else "mcp.server.fastmcp", "uvicorn")
AGENT_LIBRARIES = (
    *SERVER_LIBRARIES,
    "chardet",
    "filelock",
    "httpcore",
    "jsonschema",
    "langchain.agents",
    *([] if has_extra("mcp2") else ["langchain_mcp_adapters.client"]),
    "langchain_openai",
    "openai.resources.chat",
    "psutil",
    "regex",
    "typer",
    "yaml",
)

_SCRIPT_FOLDERS = (ROOT / "examples", ROOT / "servers", ROOT / "tests/support")
# A command that changes a variable which is read at start-up, or by an import, is started in the ordinary way.
_READ_EARLY = re.compile(r"PYTHON(?!IOENCODING|UNBUFFERED|DONTWRITEBYTECODE).*|LANG|LC_(ALL|CTYPE)|OPENAI_LOG")
_PLAIN_OPTIONS = {"executable": None, "preexec_fn": None, "shell": False, "uid": None, "gid": None, "gids": None}
_PLAIN_OPTIONS |= {"close_fds": True, "pass_fds": (), "umask": -1, "process_group": -1}
_PIPE_ENDS = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
_PR_SET_CHILD_SUBREAPER = 36

_execute_child = subprocess.Popen._execute_child


class ForkServer:
    """A running `fork_server.py`."""

    def __init__(self, libraries):
        environment = {name: os.environ[name] for name in os.environ.keys() - {*developers_settings()}}
        environment.pop("PYTHONIOENCODING", None)
        self._early = _read_early(environment)
        self._connection, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        script = Path(__file__).with_name("fork_server.py")
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", script, str(theirs.fileno()), *libraries],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=environment,
            )

    def can_serve(self, request):
        # The MCP SDK passes on no LANG, and Python then uses UTF-8 all the same.
        wanted = _read_early(request["environment"])
        differences = {name for name, _ in wanted.items() ^ self._early.items()}
        return self._process.poll() is None and differences <= {"LANG", "LC_CTYPE"} - wanted.keys()

    def fork(self, request, descriptors):
        """Return the pid of a new child of this process."""
        with _adopting_orphans():
            try:
                socket.send_fds(self._connection, [pickle.dumps(request)], descriptors)
                return int(self._connection.recv(32))
            except BaseException:
                self.close()  # or a late reply would be taken for the next request's
                raise

    def close(self):
        self._connection.close()
        self._process.kill()
        self._process.wait()


@contextlib.contextmanager
def fork_servers():
    """Route `subprocess.Popen` through the fork servers, and with it asyncio's and the MCP SDK's processes."""
    servers = {libraries: ForkServer(libraries) for libraries in (SERVER_LIBRARIES, AGENT_LIBRARIES)}
    lock, owner = threading.Lock(), os.getpid()

    def execute_child(process, *arguments):
        options = inspect.signature(_execute_child).bind(process, *arguments).arguments
        request = _request_for(options) if os.getpid() == owner else None
        server = servers.get(_libraries_for(request)) if request else None
        if server is None or not server.can_serve(request):
            _execute_child(process, *arguments)
            return
        streams = [options["p2cread"], options["c2pwrite"], options["errwrite"]]
        descriptors = [inherited if given == -1 else given for inherited, given in enumerate(streams)]
        with lock:
            process.pid = server.fork(request, descriptors)
        process._child_created = True
        process._close_pipe_fds(*(options[end] for end in _PIPE_ENDS))

    try:
        with mock.patch.object(subprocess.Popen, "_execute_child", execute_child):
            yield
    finally:
        for server in servers.values():
            server.close()


def _request_for(options):
    """Return what a fork server needs to know, or None unless this interpreter is started with plain options."""
    command = options["args"]
    if not isinstance(command, list | tuple) or len(command) < 2 or os.fspath(command[0]) != sys.executable:
        return None
    cwd = Path(options["cwd"] or ".").absolute()
    if not cwd.is_dir() or any(options[name] != plain for name, plain in _PLAIN_OPTIONS.items()):
        return None
    environment = os.environ if options["env"] is None else options["env"]
    return {
        "arguments": [os.fsdecode(word) for word in command[1:]],
        "cwd": cwd,
        "environment": {name: os.fsdecode(value) for name, value in environment.items()},
        "new_session": options["start_new_session"],
    }


def _libraries_for(request):
    """Return the libraries to have ready for the command, or None if it is not one that we fork."""
    arguments = request["arguments"]
    if arguments[:2] == ["-m", "tooldeck"]:
        # `tooldeck mcp` reads its own command line from the system, where a forked process has its server's.
        return None if "mcp" in arguments[2:3] else AGENT_LIBRARIES
    script = request["cwd"] / arguments[0]
    if any(map(script.is_relative_to, _SCRIPT_FOLDERS)) and script.suffix == ".py" and script.is_file():
        return SERVER_LIBRARIES if script.stem.endswith("_server") else AGENT_LIBRARIES
    return None


def _read_early(environment):
    return {name: value for name, value in environment.items() if _READ_EARLY.fullmatch(name)}


@contextlib.contextmanager
def _adopting_orphans():
    """Make this process the parent of any descendant whose own parent exits during the block."""

    def set_subreaper(value):
        if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (value, 0, 0, 0))):
            raise OSError(ctypes.get_errno(), "This system cannot adopt orphans. Pass --no-fork-server to pytest.")

    set_subreaper(1)
    try:
        yield
    finally:
        set_subreaper(0)
