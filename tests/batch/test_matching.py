"""Which rows are held back after the rows of a finished batch are edited. A row that begins with `w` has written."""

import contextlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tooldeck import ConfigError, Result, ToolCall
from tooldeck.batch.changes import Changes
from tooldeck.batch.journal import is_record_of
from tooldeck.batch.output import Output
from tooldeck.batch.plan import Plan
from tooldeck.prompts.template import Template
from tooldeck.tables import Row

WRITE = ToolCall(server="mail", tool="send", arguments={}, effect="write")


def run(rows, template="{text}", limit=None):
    """Return the texts of the rows that ran. A row is `text`, or `id=text`."""
    cells = [dict(zip(("text", "key"), reversed(row.split("=")), strict=False)) for row in rows.split()]
    plan = Plan(Template(template), id_column="key" if "=" in rows else None, limit=limit, settings=None)
    with contextlib.closing(plan):
        plan.add((Row("a row", row) for row in cells), Path("rows.csv"), None)
        with Output(Path("out.jsonl"), plan).claimed() as output:
            Changes(plan, output, redo_changed=True).hold_back_written_rows()
            ran = list(plan.unfinished())
            with output.writing():
                for entry in ran:
                    calls = [WRITE] if entry.input["text"].startswith("w") else []
                    output.journal.append(entry, Result(status="ok", tool_calls=calls), {})
            assert all(is_record_of(record, entry.task) for entry, record in output.journal.records())
    return " ".join(entry.input["text"] for entry in ran)


@pytest.mark.parametrize(
    ("before", "after", "ran"),
    [
        ("w1 a", "a b w1", "b"),
        ("w1 a", "W1 A", "A"),
        ("w1 w2", "W1 W2", ""),
        ("w1 a b", "a b", ""),
        ("w1 w1", "w1 W1", ""),
        ("a w1 b", "b W1 a", ""),
        ("1=w1 2=a", "2=A 3=b 1=W1", "A b"),
        ("1=w1 2=a", "2=a 3=b", "b"),
        ("1=a 2=w1", "1=b 2=a 3=w1", "b"),
        ("w1 a", "x=a y=w1", "a"),
    ],
)
def test_a_record_finds_its_row(before, after, ran):
    run(before)
    assert run(after) == ran


@pytest.mark.parametrize(("before", "after"), [("a w1", "a b W1"), ("w1 a", "a W1"), ("w1 a", "b a W1")])
def test_a_row_that_may_have_moved_as_well_as_changed_is_refused(before, after):
    run(before)
    with pytest.raises(ConfigError, match="cannot be told which row"):
        run(after)


def test_a_row_that_is_edited_in_place_is_found_among_rows_that_never_ran():
    run("w1 a b", limit=2)
    assert run("W1 a b") == "b"


tables = st.lists(st.sampled_from(["w1", "w2", "w3", "a", "b"]), min_size=1, max_size=6)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(tables, st.sampled_from(["{text}", "Do {text}"]), st.integers(1, 6)), max_size=5))
def test_no_text_is_written_more_often_than_any_table_had_it(runs):
    Path("out.jsonl").unlink(missing_ok=True)
    ran = []
    for rows, template, limit in runs:
        with contextlib.suppress(ConfigError):
            ran += run(" ".join(rows), template, limit).split()
    for text in ("w1", "w2", "w3"):
        assert ran.count(text) <= max((rows.count(text) for rows, _, _ in runs), default=0)
