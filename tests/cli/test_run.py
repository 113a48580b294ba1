"""`tooldeck run` in a pipe."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.model import call, error, script
from support.servers import is_alive, lab, lines, raw, wait_until, write_config
from support.terminal import started, tooldeck

from tooldeck import ConfigError
from tooldeck.cli.terminal import piped


@pytest.fixture(autouse=True)
def config(isolated, model):
    write_config(raw=raw("ping"))


def test_stdout_has_only_the_answer_and_nothing_is_drawn_and_no_thread_is_made(tmp_path):
    write_config(raw=raw("ping"), broken={"command": "no-such-program"})
    task = script([call("ping")], "**北京** [red]晴[/red]\x1b]0;title\x07")
    done = tooldeck("run", task, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    assert (done.returncode, done.stdout) == (0, "**北京** [red]晴[/red]]0;title\n")
    assert 'warning: Server "broken" is unavailable' in done.stderr
    imported = {line.split("|")[-1].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "langgraph" in imported
    assert not imported & {"rich", "prompt_toolkit"}
    assert tooldeck("threads").stdout == ""


def test_flags_reach_the_model(model):
    flags = ["--model", "other", "--temperature", "0", "--top-p", "0.5", "--max-tokens", "9", "--prompt", "Be brief."]
    done = tooldeck("run", "two", "words", "--json", "--no-stream", *flags)
    assert json.loads(done.stdout)["answer"] == "two words"
    (sent,) = model.requests
    assert (sent["model"], sent["temperature"], sent["top_p"]) == ("other", 0, 0.5)
    assert sent.get("max_tokens", sent.get("max_completion_tokens")) == 9
    assert sent["messages"][0]["content"].startswith("Be brief.")


def test_a_template_with_variables_and_piped_input():
    Path("prompts").mkdir()
    Path("prompts/greet.md").write_text("Greet {name}.", encoding="utf-8")
    done = tooldeck("run", "--template", "greet", "--var", "name=a=b", input=b"{as text}")
    assert done.stdout == "Greet a=b.\n\n{as text}\n"


def test_piped_input_joins_the_task_and_is_never_a_template():
    done = tooldeck("run", "Fix {what}", "--var", "what=this", input="你好，{世界} {what}\r\n".encode("gbk"))
    assert done.stdout == "Fix this\n\n你好，{世界} {what}\n"


def test_a_schema_gives_json():
    Path("schema.json").write_text('{"type": "object", "required": ["n"], /* ours */}', encoding="utf-16")
    done = tooldeck("run", script([call("final_answer", n=1)]), "--schema", "schema.json")
    assert json.loads(done.stdout) == {"n": 1}


def test_a_failure_is_1_and_a_fallback_model_saves_it(model):
    model.replies = [error(400, "No such luck")] * 2
    done = tooldeck("run", "hi")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: ") and "No such luck" in done.stderr
    assert tooldeck("run", "hi", "--fallback-model", "spare").stdout == "hi\n"


@pytest.mark.parametrize("limit", [["--max-steps", "1"], ["--timeout", "0.001"]])
def test_a_limit_is_4(limit):
    done = tooldeck("run", script([call("ping")]), *limit)
    assert (done.returncode, done.stdout) == (4, "")
    assert limit[0] in done.stderr


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "Say what to do"),
        (["hi", "--var", "city"], "NAME=VALUE"),
        (["hi {a}", "--var", "b=1"], "value for: a"),
        (["hi", "--schema", "absent.json"], "Cannot read absent.json"),
        (["hi", "--config", "absent.json"], "Cannot read"),
        (["hi", "--timeout", "0"], "above 0"),
        (["hi", "--thread", ""], "thread's id"),
    ],
)
def test_a_mistake_is_2(args, message, model):
    done = tooldeck("run", *args)
    assert (done.returncode, done.stdout, model.requests) == (2, "", [])
    assert done.stderr.startswith("error: ") and message in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_quietly_with_its_servers(number):
    write_config(lab=lab(env={"LAB_STARTS": "starts"}))
    with started("run", script([call("sleep", seconds=600, log="log")]), "--thread", "t") as process:
        wait_until(lambda: lines("log"))
        process.send_signal(number)
        assert process.communicate(timeout=60) == ("", "")
    assert process.returncode == 128 + number
    assert lines("log") == ["started", "cancelled"]
    assert not any(map(is_alive, lines("starts")))


def test_a_pipe_left_open_does_not_hang_it():
    with started("run", "hi", stdin=subprocess.PIPE) as process:
        assert process.wait(timeout=120) == 0
        assert process.stdout.read() == "hi\n"
        assert "No piped input came" in process.stderr.read()


class TestReadingThePipe:
    @pytest.fixture
    def producer(self, monkeypatch):
        """Starts a program whose output is our stdin."""
        monkeypatch.setattr(piped, "FIRST_WAIT", 0.01)
        processes = []

        def start(code):
            command = [sys.executable, "-S", "-c", f"import sys, time; out = sys.stdout.buffer; {code}"]
            processes.append(subprocess.Popen(command, stdout=subprocess.PIPE))
            monkeypatch.setattr(sys, "stdin", processes[-1].stdout)

        yield start
        for process in processes:
            with process:
                process.kill()

    @pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells who writes to a pipe")
    def test_a_pipeline_has_no_deadline(self, producer, monkeypatch, capsys):
        monkeypatch.setattr(piped, "UNKNOWN_WAIT", 0.02)
        producer("time.sleep(0.5); print('late', flush=True); time.sleep(0.2); print('later')")
        assert piped.read_piped(expected=False) == "late\nlater"
        assert "Waiting for the piped input" in capsys.readouterr().err

    def test_silence_from_an_unknown_writer_is_an_error(self, monkeypatch):
        monkeypatch.setattr(piped, "FIRST_WAIT", 0.01)
        monkeypatch.setattr(piped, "UNKNOWN_WAIT", 0.02)
        reading, writing = os.pipe()
        with os.fdopen(reading) as stdin, os.fdopen(writing, "w"):
            monkeypatch.setattr(sys, "stdin", stdin)
            with pytest.raises(ConfigError, match=r"not run.*add - after the task"):
                piped.read_piped(expected=False)

    def test_expected_input_has_no_deadline(self, producer, monkeypatch):
        monkeypatch.setattr(piped, "UNKNOWN_WAIT", 0.02)
        producer("time.sleep(0.5); print('late')")
        assert piped.read_piped(expected=True) == "late"

    @pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
    def test_any_encoding(self, producer, encoding):
        data = "  北京的天气\r\n".encode(encoding)
        producer(f"out.write({data!r})")
        assert piped.read_piped(expected=True) == "  北京的天气"

    @pytest.mark.parametrize(
        ("code", "message"),
        [
            ("[out.write(b'y' * 4096) for _ in iter(int, 1)]", "limited to 1 MB"),
            ("out.write(bytes(99))", "not text"),
            ("out.write(b'first.txt' + bytes(1) + b'second.txt')", "not text"),
        ],
    )
    def test_endless_or_binary_input_is_refused(self, producer, code, message):
        producer(code)
        with pytest.raises(ConfigError, match=message):
            piped.read_piped(expected=True)
