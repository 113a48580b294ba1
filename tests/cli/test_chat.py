"""`tooldeck chat`, in a pseudo-terminal."""

import signal

import pytest
from support.model import call, error, script
from support.servers import is_alive, lab, lines, raw, write_config
from support.terminal import Terminal, tooldeck

from tooldeck import Agent

UP, LEFT, BACKSPACE, ALT_ENTER = "\x1b[A", "\x1b[D", "\x7f", "\x1b\r"


@pytest.fixture(autouse=True)
def config(isolated, model, monkeypatch):
    monkeypatch.setenv("TOOLDECK_CONFIG", "servers_config.json")  # or a terminal is asked whether it trusts the folder
    write_config(raw=raw("ping"), broken={"command": "no-such-program"})


def say(terminal, keys):
    """Returns what was shown in reply."""
    terminal.wait_for_prompt("> ")
    before = len(terminal.text)
    terminal.answer("> ", keys)
    terminal.wait_until(lambda: len(terminal.text) > before and terminal.text.endswith("\n>"))
    return terminal.text[before:]


def tasks(model):
    return [it["content"] for it in model.requests[-1]["messages"] if it["role"] == "user"]


def test_editing_in_chinese_on_several_lines_with_history(model):
    with Terminal("chat") as terminal:
        say(terminal, f"北京天汽{BACKSPACE}气{LEFT}{LEFT}的")
        say(terminal, f"one{ALT_ENTER}two\\\rthree")
        say(terminal, "\x1b[200~pasted\rlines\x1b[201~")
        terminal.answer("> ", "退出")
        assert terminal.exit_code() == 0
    assert tasks(model) == ["北京的天气", "one\ntwo\nthree", "pasted\nlines"]
    assert "> 北京的天气\n" in terminal.text and terminal.text.count("is unavailable") == 1
    thread_id = terminal.text.split("tooldeck chat --thread ")[1]

    with Terminal("chat", "--thread", thread_id) as terminal:
        terminal.wait_for_prompt("> ")
        assert "> 北京的天气\n\n北京的天气" in terminal.text
        terminal.child.send(UP)
        terminal.wait_for("> pasted\n  lines", times=2)
        terminal.child.send("\r")
        terminal.wait_for("pasted\nlines", times=2)
        terminal.answer("> ", "QUIT")
        assert terminal.exit_code() == 0
    assert tasks(model)[2:] == ["pasted\nlines"] * 2


def test_the_commands(model):
    with Terminal("chat") as terminal:
        shown = say(terminal, "/help")
        assert all(name in shown for name in ("/tools", "/servers", "/new", "/threads"))
        assert "raw__ping" in say(terminal, "/tools")
        servers = say(terminal, "/servers")
        assert "ready" in servers and '"no-such-program" was not found' in servers
        assert 'Did you mean "/tools"' in say(terminal, "/tool")
        assert "no threads yet" in say(terminal, "/threads")
        assert model.requests == []
        say(terminal, "/etc/hosts is what?")
        say(terminal, "/new")
        say(terminal, "second")
        assert tasks(model) == ["second"]
        assert "1*" in say(terminal, "/threads")
        assert 'no thread "9"' in say(terminal, "/threads 9")
        assert "> /etc/hosts is what?" in say(terminal, "/threads 2")
        say(terminal, "third")
        assert tasks(model) == ["/etc/hosts is what?", "third"]
        terminal.answer("> ", "exit")
        assert terminal.exit_code() == 0


def test_ctrl_c_or_an_error_ends_the_turn_and_keeps_the_chat(model):
    write_config(lab=lab(env={"LAB_STARTS": "starts"}))
    with Terminal("chat") as terminal:
        stops = [("sleep", "lab.sleep"), ("erase", "Run it?"), ("interview", "Answer?")]
        for number, (tool, sign) in enumerate(stops, 1):
            terminal.answer("> ", script([call(tool, log="log", seconds=600)]))
            terminal.wait_for(sign)
            terminal.wait_until(lambda: lines("log"))
            terminal.child.sendintr()
            terminal.wait_for("Stopped.", times=number)
        terminal.wait_for_prompt("> ")
        terminal.child.send("never sent\x03")
        terminal.wait_for("never sent\n>")
        model.replies = [error(400, "No such luck")]
        assert "No such luck" in say(terminal, "fails")
        assert "\n42\n" in say(terminal, script([call("add", a=40, b=2)]))
        terminal.child.sendeof()
        assert terminal.exit_code() == 0
    assert lines("log") == ["started", "cancelled"] and "never sent" not in tasks(model)
    assert model.refusals == [] and "Traceback" not in terminal.raw
    (server,) = lines("starts")
    assert not is_alive(server)


def test_a_paused_thread_asks_on_entry_and_sigterm_is_quiet():
    write_config(lab=lab())
    with Agent() as agent:
        agent.run(script([call("erase", log="log")]), thread_id="t")
    with Terminal("chat", "--thread", "t") as terminal:
        terminal.answer("Run it? [y]es, [n]o, [a]lways this tool: ", "y")
        terminal.wait_for_prompt("> ")
        terminal.child.kill(signal.SIGTERM)
        assert terminal.exit_code() == 143
    assert lines("log") == ["erased"] and "Traceback" not in terminal.raw


def test_from_a_pipe_each_line_is_a_message(model):
    done = tooldeck("chat", input="你好\r\n\r\n再见\nexit\nunread".encode())
    assert (done.returncode, done.stdout, tasks(model)) == (0, "你好\n再见\n", ["你好", "再见"])
