"""The command line as a user meets it: in a pipe, and in a pseudo-terminal."""

import contextlib
import os
import subprocess
import sys
import time

import pexpect
import pyte
import pytest

COMMAND = [sys.executable, "-m", "tooldeck"]


def tooldeck(*args, input=b"", **options):
    done = subprocess.run([*COMMAND, *args], input=input, capture_output=True, timeout=120, **options)
    return subprocess.CompletedProcess(args, done.returncode, done.stdout.decode(), done.stderr.decode())


@contextlib.contextmanager
def started(*args, stdin=subprocess.DEVNULL):
    pipe = subprocess.PIPE
    with subprocess.Popen([*COMMAND, *args], stdin=stdin, stdout=pipe, stderr=pipe, encoding="utf-8") as process:
        try:
            yield process
        finally:
            process.kill()


class Terminal:
    """`text` is what an emulator shows, with what has scrolled away; `raw` is all that was sent to it."""

    def __init__(self, *args, rows=40, columns=100, command=COMMAND):
        if sys.platform == "win32":
            pytest.skip("Windows has no pseudo-terminals.")
        environment = {**os.environ, "TERM": "xterm-256color", "LANG": "C.UTF-8"}
        for name in ("COLUMNS", "LINES", "NO_COLOR"):
            environment.pop(name, None)
        self.child = pexpect.spawn(
            command[0], [*command[1:], *args], env=environment, dimensions=(rows, columns), encoding="utf-8"
        )
        self.screen, self.raw = pyte.HistoryScreen(columns, rows, history=10_000), ""
        self.screen.write_process_input = self.child.send  # answers requests for the cursor's position
        self._stream = pyte.Stream(self.screen)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.child.close(force=True)

    @property
    def lines(self):
        rows = [*self.screen.history.top, *(self.screen.buffer[y] for y in range(self.screen.lines))]
        return ["".join(row[x].data for x in range(self.screen.columns)).rstrip() for row in rows]

    @property
    def text(self):
        return "\n".join(self.lines).strip()

    def wait_until(self, condition):
        deadline = time.monotonic() + 90
        while not condition():
            assert self._read() or condition(), f"the program ended at:\n{self.text}"
            assert time.monotonic() < deadline, f"still waiting at:\n{self.text}"

    def wait_for(self, text, times=1):
        self.wait_until(lambda: self.text.count(text) >= times)

    def wait_for_prompt(self, prompt):
        """Until the cursor rests after it, on the last line."""
        self.wait_until(lambda: self.text.split("\n")[-1] == prompt.rstrip() and self.screen.cursor.x > 0)

    def answer(self, prompt, keys):
        self.wait_for_prompt(prompt)
        before = self._cursor_line()
        self.child.send(f"{keys}\r")
        self.wait_until(lambda: self._cursor_line() > before)

    def exit_code(self):
        self.wait_until(lambda: self.child.flag_eof)
        self.child.wait()
        return self.child.exitstatus

    def _cursor_line(self):
        return len(self.screen.history.top) + self.screen.cursor.y

    def _read(self):
        try:
            data = self.child.read_nonblocking(65536, timeout=0.1)
        except pexpect.TIMEOUT:
            return True
        except pexpect.EOF:
            return False
        self.raw += data
        self._stream.feed(data)
        return True
