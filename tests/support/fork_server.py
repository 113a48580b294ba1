"""Imports some libraries once, and then forks a process for each command that `forking.py` sends it.

Arguments: the descriptor of its socket, and the modules to import. A forked process runs its command at the top level
of this script, so it ends as any Python does: threads are joined, `atexit` runs, and streams are flushed.
"""

import gc
import importlib
import io
import os
import pickle
import runpy
import socket
import sys
import time
import types
from pathlib import Path


def serve(connection):
    """Return a request, in the process that was forked for it. The server itself exits when the tests end."""
    while True:
        message, descriptors, _, _ = socket.recv_fds(connection, 1 << 20, 3)
        if not message:
            os._exit(0)
        # Forking twice leaves an orphan, which the test's process adopts.
        read_pid, write_pid = os.pipe()
        middle = os.fork()
        if middle == 0:
            if os.fork():
                os._exit(0)
            request = pickle.loads(message)
            connection.close()
            os.close(read_pid)
            take_over(request, descriptors)
            os.write(write_pid, b"%d" % os.getpid())
            os.close(write_pid)
            return request
        for descriptor in (write_pid, *descriptors):
            os.close(descriptor)
        os.waitpid(middle, 0)
        connection.send(os.read(read_pid, 32) or b"failed")
        os.close(read_pid)


def take_over(request, descriptors):
    """Give this process the session, folder, environment and streams that a new one would have."""
    if request["new_session"]:
        os.setsid()
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["environment"])
    time.tzset()
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.dont_write_bytecode = bool(os.environ.get("PYTHONDONTWRITEBYTECODE"))
    sys.stdin = sys.__stdin__ = reopened(sys.stdin)
    sys.stdout = sys.__stdout__ = reopened(sys.stdout)
    sys.stderr = sys.__stderr__ = reopened(sys.stderr)


def reopened(stream):
    """Return a new standard stream for the same descriptor, since the old one remembers whether it could seek."""
    is_unbuffered = bool(os.environ.get("PYTHONUNBUFFERED"))
    buffering = 0 if is_unbuffered and stream.mode == "w" else -1
    binary = open(stream.fileno(), f"{stream.mode}b", buffering, closefd=False)  # noqa: SIM115
    is_stderr = stream.fileno() == 2
    encoding = os.environ.get("PYTHONIOENCODING")
    errors = "strict" if encoding and not is_stderr else stream.errors
    by_line = (is_stderr or binary.isatty()) and not is_unbuffered
    fresh = io.TextIOWrapper(binary, encoding or stream.encoding, errors, "\n", by_line, is_unbuffered)
    fresh.mode = stream.mode
    return fresh


def run(arguments):
    """Run `-m MODULE ...` or `SCRIPT ...` as the interpreter does."""
    sys.orig_argv = [sys.executable, *arguments]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    if arguments[0] == "-m":
        sys.argv = ["-m", *arguments[2:]]
        sys.path.insert(0, str(Path.cwd()))
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        script = Path(arguments[0]).absolute()
        sys.argv, main.__file__ = arguments, str(script)
        sys.path.insert(0, str(script.resolve().parent))
        exec(compile(script.read_bytes(), script, "exec"), vars(main))


gc.disable()
for name in sys.argv[2:]:
    importlib.import_module(name)
gc.freeze()  # or a forked process would copy every page that its collector looked at
gc.enable()
run(serve(socket.socket(fileno=int(sys.argv[1])))["arguments"])
