"""Comparing calls with a recorded run's."""

import random

import pytest

from tooldeck.programs.functions import Function, Functions
from tooldeck.programs.replay import Made, Replay, is_same_call
from tooldeck.programs.sandbox import Reply, Request

PARAMETERS = {"properties": {"sql": {}, "text": {}, "limit": {"type": "integer", "default": 10}}}
TOOLS = Functions(
    [
        Function("db__run", "run", PARAMETERS, as_given=PARAMETERS),
        Function("db__look", "look", PARAMETERS, as_given=PARAMETERS, is_write=False),
    ]
)


@pytest.mark.parametrize(
    ("name", "one", "other", "is_same"),
    [
        ("sql", "INSERT INTO refunds(id) VALUES(1)", "INSERT INTO refunds (id)\n  VALUES ( 1 );", True),
        ("sql", ["UPDATE t SET a=-1"], ["UPDATE t SET a = -1"], True),
        ("sql", "SELECT 'a b'", "SELECT 'a  b'", False),
        ("sql", "SELECT 'a''b'", "SELECT 'a' 'b'", False),
        ("sql", "SELECT 1 2", "SELECT 12", False),
        ("sql", r"SELECT 'it\'s a'", r"SELECT 'it\'s  a'", False),
        ("sql", "SELECT $$a b$$", "SELECT $$a  b$$", False),
        ("sql", "DELETE FROM t -- old\nWHERE a", "DELETE FROM t -- old WHERE a", False),
        ("text", "Select one, please", "Select one , please", False),
        ("text", '{"a":[1,2],"b":"x"}', '{\n  "b": "x",\n  "a": [1, 2]\n}', True),
        ("text", '{"a": "x y"}', '{"a": "x  y"}', False),
        ("text", "[1]", "[true]", False),
        ("text", 1, True, False),
        ("limit", "5", 5, True),
    ],
)
def test_spacing_in_sql_or_json_is_no_difference_but_spacing_in_their_data_is(name, one, other, is_same):
    assert is_same_call(TOOLS, Request("db__run", {name: one}), Request("db__run", {name: other})) is is_same


def test_any_spacing_between_the_tokens_of_sql_is_the_same_call():
    chance, tokens = random.Random(1), ["a", "t.b", "12", "'x  y'", '"c d"', "(", ")", ",", "<=", "*"]
    for _ in range(200):
        chosen = chance.choices(tokens, k=8)
        one, other = ("".join(token + chance.choice([" ", "\n", "\t  "]) for token in chosen) for _ in range(2))
        for changed, is_same in [(other, True), (other.replace("x  y", "x y"), "'x  y'" not in chosen)]:
            assert (
                is_same_call(TOOLS, Request("db__run", {"sql": one}), Request("db__run", {"sql": changed})) is is_same
            )


def test_a_write_answers_once_and_a_read_as_it_was_after_as_many_writes():
    look, write = Request("db__look", {}), Request("db__run", {"text": "a"})
    replay = Replay(TOOLS, [Made(look, Reply(1)), Made(write, Reply("done")), Made(look, Reply(2))])
    assert (replay.answer(Request("db__look", {"limit": 10})), replay.missing_writes()) == (Reply(1), [write])
    assert [replay.answer(request) for request in (write, look, write)] == [Reply("done"), Reply(2), None]
    assert (replay.answer(Request("db__look", {"limit": 1})), replay.missing_writes()) == (None, [])
