"""How a terminal shows the arguments of a call that waits."""

from hypothesis import given
from hypothesis import strategies as st
from support.model import call, script
from support.servers import raw, write_config
from support.terminal import Terminal, tooldeck

from tooldeck.cli.terminal.arguments import lines_of

EDIT = {"path": "a.py", "edits": [{"oldText": "one\ntwo\nend", "newText": "one\n二\u202e\nend"}], "note": "x\npath: b"}
SHOWN = [
    'path: "a.py"',
    "edits[0].oldText → newText:",
    "  │ one",
    "  - two",
    "  + 二\\u202e",
    "  │ end",
    "note:",
    "  │ x",
    "  │ path: b",
]


def test_text_is_shown_as_text_and_an_edit_as_a_diff_in_a_terminal_and_in_a_pipe(model):
    config = write_config(files=raw("edit_file", entry={"approval": "ask"}))
    words = ("run", script([call("edit_file", **EDIT)]), "--config", str(config))
    with Terminal(*words) as terminal:
        terminal.wait_for("Run it?")
        assert "\n".join(SHOWN) in terminal.text
    assert "\n    ".join(["files.edit_file", *SHOWN]) in tooldeck(*words).stderr


def test_only_a_word_old_with_its_new_is_an_edit():
    assert list(lines_of({"new_string": "b", "old_string": ""})) == ["old_string → new_string:", "  + b"]
    unpaired = {"folder": "a", "fnewer": "b", "old": 1, "new": 2, "a\nb": None}
    assert list(lines_of(unpaired)) == ['folder: "a"', 'fnewer: "b"', "old: 1", "new: 2", '"a\\nb": null']


@given(st.text("ab+- \n"), st.text("ab+- \n"))
def test_a_diff_holds_both_texts_whole(old, new):
    _, *diff = lines_of({"old": old, "new": new})
    for marks, text in (("│-", old), ("│+", new)):
        assert "\n".join(line[4:] for line in diff if line[2] in marks) == text
