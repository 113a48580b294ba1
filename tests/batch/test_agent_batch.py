import sqlite3
from contextlib import closing

import pytest
from pydantic import BaseModel
from support.model import call, script
from support.servers import wait_until

from tooldeck import Agent, ConfigError, loop


def test_results_are_in_order_and_at_most_so_many_run_at_once(model):
    model.holds = lambda messages: messages[1]["content"] in ("Row 0", "Row 1", "Row 2")
    model.failing = {"Row 4"}
    with Agent() as agent:
        running = loop.submit(agent.abatch("Row {n}", ({"N": n} for n in range(6)), concurrency=3))
        wait_until(lambda: len(model.held) == 3)
        assert agent.run("Another").ok
        assert model.tasks == ["Another"]
        model.released.set()
        assert [it.answer for it in running.result(60)] == ["Row 0", "Row 1", "Row 2", "Row 3", "", "Row 5"]


def test_a_nested_column_fills_its_fields(model):
    rows = [
        {"Ticket": {"id": 7, "tags": ["late", "vip"]}, "notes": "plain"},
        {"ticket": {"id": None, "tags": [0]}},
        {"ticket": None},
        {"ticket": {"id": 1, "tags": ["new"]}, "ticket.id": "its own"},
    ]
    with Agent() as agent:
        answers = [result.answer for result in agent.batch("<{ticket.id}|{ticket.tags.-1}> {notes.txt}", rows)]
        assert answers == [f"<{fields}> {{notes.txt}}" for fields in ("7|vip", "|0", "|", "its own|new")]
        with pytest.raises(ConfigError, match=r'Row 2 has nothing in "ticket" for \{ticket.id\}'):
            agent.batch("{ticket.id}", [{"ticket": {"id": 1}}, {"ticket": {"key": 2}}])
    assert len(model.requests) == len(rows)


def test_rows_may_be_a_cursor_and_output_typed(model):
    class Answer(BaseModel):
        n: int

    with Agent() as agent, closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = lambda cursor, row: {"text": row[0]}
        rows = database.execute("SELECT ?", [script([call("final_answer", n=7)])])
        assert [it.output for it in agent.batch("{text}", rows, output_type=Answer)] == [Answer(n=7)]
        assert agent.batch("{text}", []) == []


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([{"city": "Oslo"}, {"ciyt": "Rome"}], {}, 'Row 2 has no column "city". Did you mean "ciyt"'),
        ([{"City": "a", "CITY": "b"}], {}, "several columns"),
        (["Oslo"], {}, "Row 1 is str"),
        ([{"city": "Oslo"}], {"concurrency": 0}, "concurrency must be"),
        ([{"city": "Oslo"}], {"output_type": 3}, "output_type must be"),
    ],
)
def test_mistakes_raise_before_any_model_call(model, rows, options, message):
    with Agent() as agent, pytest.raises(ConfigError, match=message):
        agent.batch("Weather in {city}?", rows, **options)
    assert model.requests == []
