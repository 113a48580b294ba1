"""`tooldeck run` in a terminal."""

import io
import os
import re
import signal
import termios
import threading
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console
from support.loopback import Reply
from support.model import call, delta, event_stream, gated, script
from support.servers import is_alive, lab, lines, raw, write_config
from support.terminal import COMMAND, Terminal

from tooldeck import Event
from tooldeck.cli.terminal import live
from tooldeck.cli.terminal.forms import Field
from tooldeck.cli.terminal.markdown import Answer, in_sight, split_finished

RUN_IT = "Run it? [y]es, [n]o, [a]lways this tool: "


@pytest.fixture(autouse=True)
def config(isolated, model, monkeypatch):
    monkeypatch.setenv("TOOLDECK_CONFIG", "servers_config.json")  # or a terminal is asked whether it trusts the folder
    write_config(lab=lab(env={"LAB_STARTS": "starts"}))


def test_activity_is_shown_and_markdown_is_rendered():
    with Terminal(
        "run", script([call("report")], [call("fail")], "# 标题\n\n**bold** and `code`\n\n- one")
    ) as terminal:
        assert terminal.exit_code() == 0
    assert "50% half way" in terminal.raw and "\x1b[1mbold" in terminal.raw
    shown = [line.split(" ", 2)[:2] if line[:1] in "✓✗" else line for line in filter(None, terminal.lines)]
    assert shown == [
        "· lab info: working",
        ["✓", "lab.report"],
        "  reported",
        ["✗", "lab.fail"],
        "  Error executing tool fail: it broke",
        "标题",
        "bold and code",
        " • one",
    ]


def test_thoughts_are_folded_and_rejected_text_is_removed(model):
    write_config(raw=raw("ping"))
    gate = threading.Event()
    model.replies.append(gated("Half an", gate, delta("error")))
    with Terminal("run", script("<think>Bergen?</think>Oslo")) as terminal:
        terminal.wait_for("Half an")
        gate.set()
        assert terminal.exit_code() == 0
    folded, answer = filter(None, terminal.lines)
    assert folded.startswith("▸ Thought for") and answer == "Oslo"


def test_text_is_shown_as_it_arrives_and_a_long_answer_only_once(model):
    write_config(raw=raw("ping"))
    seen, code = threading.Event(), [f"line_{number} = 1" for number in range(60)]

    def pieces():
        yield from event_stream(*(delta(content=f"{it}\n") for it in ["First.", "", "```python", *code])).body
        seen.wait(90)
        yield from event_stream(delta("stop", content="```\n\nLast."), "[DONE]").body

    model.replies = [Reply(pieces(), headers={"content-type": "text/event-stream"})]
    with Terminal("run", "hi", rows=12) as terminal:
        terminal.wait_for("line_59")
        seen.set()
        assert terminal.exit_code() == 0
    assert terminal.text.split("\n") == ["First.", "", *code, "", "Last."]


def test_no_stream_asks_for_whole_replies(model):
    write_config(raw=raw("ping"))
    with Terminal("run", "just once", "--no-stream") as terminal:
        assert terminal.exit_code() == 0
    assert terminal.text == "just once"
    assert not model.requests[0].get("stream")


def test_a_schema_prints_only_the_json():
    write_config(raw=raw("ping"))
    Path("schema.json").write_text('{"type": "object"}', encoding="utf-8")
    with Terminal("run", script('{"n": "*a*"}'), "--schema", "schema.json") as terminal:
        assert terminal.exit_code() == 0
    assert terminal.text == '{\n  "n": "*a*"\n}'


def test_others_text_stays_text():
    text = "[red]x[/nope] :smile: List<String> \x1b]0;title\x07 \x9b2J"
    with Terminal("run", script([call("erase", log="log", text=f"{text}\u202e")], text)) as terminal:
        terminal.answer(RUN_IT, "y")
        assert terminal.exit_code() == 0
    assert terminal.text.count("[red]x[/nope] :smile: List<String>") == 4
    assert r"\u001b]0;title\u0007 \u009b2J\u202e" in terminal.text
    assert not any(part in terminal.raw for part in ("\x1b]", "\x07", "\x9b"))


def test_approvals_come_one_at_a_time_with_whole_arguments():
    long = "长" * 300 + "END"
    calls = [call("erase", log="log", text=text) for text in (long, "b", "c", "d")]
    with Terminal("run", script(calls[:2], calls[2:], "{results}")) as terminal:
        terminal.wait_for_prompt(RUN_IT)
        assert terminal.text.count("needs your approval") == 1
        terminal.answer(RUN_IT, "")  # Enter alone decides nothing
        terminal.answer(RUN_IT, "n")
        terminal.answer("Reason, for the model (optional): ", "yes")
        terminal.answer(RUN_IT, "a")
        assert terminal.exit_code() == 0
    assert long in terminal.text.replace("\n", "")
    assert terminal.text.count("needs your approval") == 2
    assert "Their reason: yes" in terminal.text
    assert len(lines("log")) == 3 and {"c", "d"} < set(lines("log"))


def test_keys_typed_before_a_question_do_not_answer_it():
    with Terminal("run", script([call("erase", log="log")])) as terminal:
        terminal.child.send("y\r")
        terminal.wait_for_prompt(RUN_IT)
        terminal.child.sendeof()
        assert terminal.exit_code() == 0
    assert "denied" in terminal.text and lines("log") == []


def test_with_piped_input_it_pauses_unless_told_yes():
    shell = ["sh", "-c", 'echo | "$@"', "sh", *COMMAND]
    with Terminal("run", script([call("erase", log="log")]), command=shell) as terminal:
        assert terminal.exit_code() == 3
    assert "tooldeck approve" in terminal.text and lines("log") == []
    with Terminal("run", script([call("erase", log="log")]), "--yes", command=shell) as terminal:
        assert terminal.exit_code() == 0
    assert lines("log") == ["erased"]


def test_a_servers_question_is_answered_or_declined():
    with Terminal("run", script([call("interview")], [call("interview")], "got: {results}")) as terminal:
        terminal.answer("Answer? [y]es, [n]o: ", "y")
        terminal.answer("Name: ", "张三")
        terminal.answer("Age (a whole number) [30]: ", "old")
        terminal.answer("Age (a whole number) [30]: ", "")
        terminal.answer("Answer? [y]es, [n]o: ", "n")
        assert terminal.exit_code() == 0
    assert "lab asks\nWho are you?" in terminal.text and "Type a whole number." in terminal.text
    assert terminal.text.endswith("got: 张三, 30\ndecline")


def test_a_question_is_withdrawn_when_its_run_ends():
    with Terminal("run", script([call("interview")], "it went on")) as terminal:
        terminal.wait_for_prompt("Answer? [y]es, [n]o: ")
        os.kill(int(lines("starts")[0]), signal.SIGKILL)
        assert terminal.exit_code() == 0
    assert "it went on\n\nwarning: The outcome of a call" in terminal.text


@pytest.mark.parametrize("at", ["sleep", "erase"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_the_terminal_as_it_was(at, number):
    with Terminal("run", script([call(at, log="log", seconds=600)])) as terminal:
        terminal.wait_until(lambda: lines("log") or RUN_IT.strip() in terminal.text)
        terminal.child.sendintr() if number == signal.SIGINT else terminal.child.kill(number)
        assert terminal.exit_code() == 128 + number
        modes = termios.tcgetattr(terminal.child.child_fd)[3]
    assert modes & termios.ECHO and modes & termios.ICANON and not terminal.screen.cursor.hidden
    assert "Traceback" not in terminal.raw and "erased" not in lines("log")
    assert not any(map(is_alive, lines("starts")))


class TestMarkdown:
    PARTS = ("word", " ", "\n", "\n\n", "# ", "- ", "1. ", "```", "> ", "    ", "|a|b|\n|-|-|\n", "**", "===", "中")
    TRICKS = ("\x1b[2J", "&#27;", "&#x9b;", "<http://a/%1b%07>", "[a](http://a/%1b)", "![a](b)", "\r", "`")

    def rendered(self, text):
        console = Console(file=io.StringIO(), width=60, color_system=None, force_terminal=True)
        console.print(Answer(text))
        return console.file.getvalue()

    @given(st.lists(st.sampled_from(PARTS + TRICKS), max_size=20).map("".join))
    def test_nothing_becomes_a_control_character(self, text):
        assert self.rendered(text).replace("\n", "").isprintable()

    @given(st.lists(st.sampled_from(PARTS), max_size=30))
    def test_streaming_changes_no_word(self, pieces):
        shown, rest = "", ""
        for piece in pieces:
            finished, rest = split_finished(rest + piece)
            shown += self.rendered(finished)
        assert (shown + self.rendered(rest)).split() == self.rendered("".join(pieces)).split()

    @pytest.mark.parametrize(("head", "row"), [("", "- item {}\n"), ("```\n", "x = {}\n"), ("|a|\n|-|\n", "|{}|\n")])
    def test_a_long_block_is_parsed_only_a_few_times_over(self, head, row, monkeypatch, capsys):
        parsed, rows = [], [row.format(number) for number in range(3000)]
        monkeypatch.setattr(live, "split_finished", lambda text: parsed.append(len(text)) or split_finished(text))
        with live.LiveView(show_text=True, warned=set()) as view:
            for text in [head, *rows]:
                view.show(Event(type="token", text=text))
        assert sum(parsed) < 20 * len("".join(rows))
        assert re.findall(r"\d+", capsys.readouterr().out) == [*map(str, range(3000))]

    def test_a_token_does_not_copy_the_text_before_it(self):
        view, costs = live.LiveView(show_text=True, warned=set()), []
        view.show(Event(type="token", text="word " * 100_000))
        for _ in range(5):
            tracemalloc.start()
            view.show(Event(type="token", text="more"))
            costs.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        assert min(costs) < 100_000

    def test_only_what_is_in_sight_is_drawn_while_it_streams(self):
        assert in_sight("```py\n" + "a\n" * 9999 + "end", 2, 80) == "```py\na\na\na\na\nend"
        assert len(in_sight("word " * 9999, 2, 80)) == 320

    def test_a_wide_table_loses_nothing(self):
        assert self.rendered(f"|a|b|\n|-|-|\n|1|{'x' * 200}|").count("x") == 200


TITLED = [{"const": "r", "title": "Red"}, {"const": "g", "title": "Green"}]


def test_choices_and_defaults_are_shown_by_title():
    field = Field("colours", {"type": "array", "items": {"anyOf": TITLED}, "default": ["g", "r"]}, required=False)
    assert (field.hints(), field.label()) == (["1. Red", "2. Green"], "colours (separated by commas) [Green, Red]")


@pytest.mark.parametrize(
    ("schema", "typed", "value"),
    [
        ({"type": "string"}, "007", "007"),
        ({"type": "string"}, "", None),
        ({"type": "integer"}, "１２", 12),
        ({"type": "number"}, "-1.5", -1.5),
        ({"type": "boolean", "default": True}, "否", False),
        ({"type": "boolean", "default": False}, "", False),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, "3", 3),
        ({"enum": ["a", "b"], "enumNames": ["Ay", "Bee"]}, "bee", "b"),
        ({"enum": ["2", "1"]}, "1", "1"),
        ({"type": "string", "oneOf": TITLED}, "2", "g"),
        ({"type": "array", "items": {"anyOf": TITLED}}, "green，1", ["g", "r"]),
    ],
)
def test_a_field_takes_its_type(schema, typed, value):
    (field,) = Field.all_in({"properties": {"it": schema}})
    assert repr(field.parse(typed)) == repr(value)


@pytest.mark.parametrize(
    ("schema", "typed", "message"),
    [
        ({"type": "string"}, "", "needed"),
        ({"type": "string", "format": "email"}, "me", "email"),
        ({"type": "integer", "maximum": 5}, "6", "maximum of 5"),
        ({"type": "number"}, "1e999", "a number"),
        ({"type": "boolean"}, "maybe", "y or n"),
        ({"oneOf": TITLED}, "3", "1 to 2"),
    ],
)
def test_a_field_says_what_is_wrong(schema, typed, message):
    with pytest.raises(ValueError, match=message):
        Field("it", schema, required=True).parse(typed)
