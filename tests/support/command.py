"""Runs the command line as a user would."""

import subprocess
import sys


def tooldeck(*args, **options):
    options = {"stdin": subprocess.DEVNULL} | options if "input" not in options else options
    command = [sys.executable, "-m", "tooldeck", *map(str, args)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", **{"timeout": 240} | options)
    assert "Traceback" not in done.stderr, done.stderr
    return done
