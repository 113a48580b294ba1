import pytest
from hypothesis import given
from hypothesis import strategies as st

from tooldeck.toolbox.coercion import fit
from tooldeck.toolbox.schemas import normalise
from tooldeck.validation import Schema

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


@pytest.mark.parametrize(
    ("value", "schema", "fitted"),
    [
        ("25", WHOLE, 25),
        ("2.5", {"type": "number"}, 2.5),
        ("True", {"type": "boolean"}, True),
        (1, TEXT, "1"),
        ({"城": 1}, TEXT, '{"城": 1}'),
        ("ASC", {"enum": ["asc", "desc"]}, "asc"),
        ("2", {"enum": [1, 2]}, 2),
        ('[{"n": "1"}]', {"type": "array", "items": record(n=WHOLE)}, [{"n": 1}]),
        ("[1]", {"anyOf": [{"type": "array"}, {"type": "null"}]}, [1]),
        (["1", 2], {"prefixItems": [WHOLE, TEXT]}, [1, "2"]),
        ({"a": "1"}, {"additionalProperties": WHOLE}, {"a": 1}),
        ({"a": "1", "b": "2"}, {"allOf": [record(a=WHOLE), record(b=WHOLE)]}, {"a": 1, "b": 2}),
        ({"next": {"n": "1", "next": None}}, record(n=WHOLE, next={"$ref": "#"}), {"next": {"n": 1}}),
        (
            {"k": "b", "v": "1"},
            {"oneOf": [record(k={"const": "a"}), record(k={"const": "b"}, v=WHOLE)]},
            {"k": "b", "v": 1},
        ),
        ({"a": None, "b": "", "c": "null"}, record(a=TEXT, b=WHOLE, c={"type": ["integer", "null"]}), {"c": None}),
        ({"a": "", "b": ""}, record(a=TEXT | {"format": "date"}, b=TEXT | {"pattern": r"^\d+$"}), {}),
        ({"a": "1", "b": "many"}, record(a=WHOLE, b=WHOLE), {"a": 1, "b": "many"}),
    ],
)
def test_what_was_meant(value, schema, fitted):
    assert repr(fit(value, schema)) == repr(fitted)


@pytest.mark.parametrize(
    ("value", "schema"),
    [
        ("2.5", WHOLE),
        ("007", WHOLE),
        ("1e999", {"type": "number"}),
        ("1", {"type": "boolean"}),
        (1.10, TEXT),
        ({"a": "none"}, record(a={"enum": ["all", "some", None]})),
        ({"a": "None", "b": "null", "c": " "}, record(a=WHOLE, b=WHOLE, c=WHOLE)),
        ("[1, 2", {"type": "array"}),
        ({"a": None}, record(["a"], a=TEXT)),
        ({"a": None}, record(a=TEXT | {"nullable": True})),
        ({"a": ""}, record(a=TEXT | {"pattern": r"^\d*$"})),
        ("1", {"$ref": "#"}),
        ("1", {"type": 7, "anyOf": 3, "properties": []}),
    ],
)
def test_what_is_not_certain_is_left(value, schema):
    assert fit(value, schema) is value


keys = st.sampled_from("ab")
values = st.recursive(
    st.sampled_from([None, True, 1, 1.0, 1.5, "", "1", "a", "A", "null", "[1]", '{"a": 1}']),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner),
    max_leaves=4,
)
kinds = st.sampled_from(["null", "boolean", "integer", "number", "string", "array", "object"])
schemas = st.recursive(
    st.fixed_dictionaries({}, optional={"type": kinds | st.lists(kinds, min_size=1, unique=True)})
    | st.just({"enum": ["a", 1]}),
    lambda inner: st.fixed_dictionaries(
        {},
        optional={
            "properties": st.dictionaries(keys, inner),
            "additionalProperties": inner | st.booleans(),
            "required": st.lists(keys, unique=True),
            "items": inner,
            "anyOf": st.lists(inner, min_size=1, max_size=2),
            "allOf": st.lists(inner, min_size=1, max_size=2),
        },
    ),
    max_leaves=5,
)


@given(st.lists(values, min_size=5, max_size=10), schemas)
def test_what_is_valid_is_never_changed(given_values, schema):
    for value in given_values:
        before = repr(value)
        fitted = fit(value, schema)
        assert repr(value) == before and (fitted is value or Schema(schema).problems(value))


@pytest.mark.parametrize(
    ("pattern", "is_sent"),
    [
        (r"^\d{4}-[a-z_.-]+(?:\.\w+)?$", True),
        (r"^\p{L}+$", False),
        (r"^(?!\.)(?!.*\.\.)[a-z.]+@[a-z]+$", False),
        (r"^(?<year>\d+)$", False),
        (r"^(a)\1$", False),
        (r"^[^\0]*$", False),
        (r"^[[:alpha:]]+$", False),
        (r"^a{1,5000}$", False),
        (r"^[\w-.]+$", False),
    ],
)
def test_only_a_pattern_that_every_provider_compiles_is_sent(pattern, is_sent):
    assert ("pattern" in normalise(record(a=TEXT | {"pattern": pattern}))["properties"]["a"]) == is_sent
