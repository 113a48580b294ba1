import _thread
import asyncio
import signal
import sys
import threading
import weakref

import pytest
from prompt_toolkit import PromptSession
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput

from tooldeck.cli.stopping import run_until_stopped
from tooldeck.cli.terminal.prompting import read_from


def test_ctrl_c_is_noticed_where_it_does_not_wake_the_loop():
    woken = []

    async def work():
        threading.Timer(0.1, _thread.interrupt_main).start()  # as on Windows: no system call is interrupted
        asyncio.get_running_loop().call_later(20, woken.append, True)
        await asyncio.Event().wait()

    assert run_until_stopped(work()) == signal.SIGINT and not woken


def test_sigterm_ends_a_prompt_even_if_it_arrives_where_exceptions_are_ignored():
    def terminate_while_collecting(app):
        weakref.finalize(set(), signal.raise_signal, signal.SIGTERM)
        app.loop.call_later(20, keys.send_text, "still here\r")

    usual = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with create_pipe_input() as keys, pytest.raises(SystemExit, match="143"):
            session = PromptSession(input=keys, output=DummyOutput())
            session.app.on_reset += lambda app: app.loop and terminate_while_collecting(app)
            read_from(session)
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert session.default_buffer.text == ""
