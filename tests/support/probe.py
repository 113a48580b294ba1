"""Prints what its process was started with, for test_forking.py. If its first line of input is "wait", it waits."""

import atexit
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

line = sys.stdin.readline()
streams = [sys.stdin, sys.stdout, sys.stderr]
report = {
    "has_libraries": "langchain_openai" in sys.modules,
    "has_tooldeck": "tooldeck" in sys.modules,
    "line": line,
    "script": [__name__, __file__, sys.modules["__main__"].__file__, sys.argv, sys.path],
    "cwd": str(Path.cwd()),
    "environment": dict(os.environ),
    "zone": time.tzname,
    "parent": os.getppid(),
    "leads_a_session": os.getsid(0) == os.getpid(),
    "descriptors": len(list(Path("/proc/self/fd").iterdir())),
    "signals": [repr(signal.getsignal(number)) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGPIPE)],
    "streams": [[it.encoding, it.errors, it.line_buffering, it.write_through, it.seekable()] for it in streams],
}
print(json.dumps(report), flush=line == "wait\n")
if line == "wait\n":
    time.sleep(600)
atexit.register(print, "atexit", file=sys.stderr)
threading.Timer(0.05, print, ["thread"], {"file": sys.stderr}).start()
sys.exit(3)
