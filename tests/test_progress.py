import sys

import pytest
from support import set_variables

from tooldeck import progress
from tooldeck.progress import TerminalProgress


def test_a_log_gets_a_line_only_now_and_then(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_LOG_EVERY", 3600)
    with TerminalProgress() as shown:
        shown.step("Reading", 1, 2000)
        shown.say("Skipped: \x1b[2Ja.txt")
        monkeypatch.setattr(progress, "_LOG_EVERY", -1)
        shown.step("Reading", 1500, 2000)
    assert capsys.readouterr() == ("", "Skipped:  [2Ja.txt\nReading 1,500/2,000\n")


@pytest.mark.parametrize("owns_terminal", [True, False])
def test_a_terminal_gets_a_bar_and_only_a_command_takes_stderr_over(owns_terminal, capsys, monkeypatch):
    set_variables(monkeypatch, {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm"})
    before = sys.stderr
    with TerminalProgress(owns_terminal=owns_terminal) as shown:
        shown.step("Loading")
        shown.step("Reading", 1, 2)
        assert (sys.stderr is not before) == owns_terminal
    assert sys.stderr is before
    assert "Reading 1/2" in capsys.readouterr().err
