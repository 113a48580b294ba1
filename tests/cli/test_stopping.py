import _thread
import asyncio
import signal
import threading

from tooldeck.cli.stopping import run_until_stopped


def test_ctrl_c_is_noticed_where_it_does_not_wake_the_loop():
    woken = []

    async def work():
        threading.Timer(0.1, _thread.interrupt_main).start()  # as on Windows: no system call is interrupted
        asyncio.get_running_loop().call_later(20, woken.append, True)
        await asyncio.Event().wait()

    assert run_until_stopped(work()) == signal.SIGINT and not woken
