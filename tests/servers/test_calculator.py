import operator
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.either_sdk import ToolError


@pytest.fixture(scope="module")
def client(connect):
    with connect("calculator") as client:
        yield client
    assert client.stderr() == ""


@pytest.fixture(scope="module")
def calculator(import_server):
    return import_server("calculator")


@pytest.mark.parametrize(
    ("expression", "answer"),
    [
        ("201 * 419", "84219"),
        ("0.1 + 0.2", "0.3"),
        ("2 ** 100", "1267650600228229401496703205376"),
        ("12345678901234567890.5 * 2", "24691357802469135781"),
        ("1 / 3", "1/3 ≈ 0.333333333333333"),
        ("1 / 3 * 3", "1"),
        ("1e-3 + 1e3", "1000.001"),
        ("1e-05", "0.00001"),
        ("-2 ** 2", "-4"),
        ("7 // 2 + 7 % 2", "4"),
        ("sqrt(6.25)", "2.5"),
        ("sqrt(10 ** 400)", "1" + "0" * 200),
        ("27 ** (2 / 3)", "9"),
        ("cbrt(-8)", "-2"),
        ("sqrt(2)", "≈ 1.4142135623731"),
        ("2 * pi", "≈ 6.28318530717959"),
        ("1.0001 ** 10000", "≈ 2.71814592682522"),
        ("log(8, 2)", "≈ 3"),
        ("round(2.5) + round(2.675, 2)", "5.68"),
        ("comb(10 ** 9, 10 ** 9 - 1)", "1000000000"),
        ("max(1,200)", "200"),
        ("gcd(12, 18) * lcm(4, 6)", "72"),
        # As people write it
        ("（３＋５）×１２÷４＝？", "24"),
        ("2^3 * 2", "16"),
        ("5² + 10⁻¹", "25.1"),
        ("1,234,567 + 1", "1234568"),
        ("1,200 × 15%", "180"),
        ("50% - 3", "-2.5"),
        ("5!", "120"),
        ("007 + 0.05", "7.05"),
        (" math.SQRT(16)\n", "4"),
    ],
)
def test_answers(client, expression, answer):
    assert client.text("calculate", expression=expression) == answer


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("9**9**9", "too large"),
        ("0.5 ** 9 ** 99", "too large"),
        ("factorial(10 ** 9)", "too large"),
        ("comb(10 ** 9, 10 ** 8)", "too large"),
        ("round(1, 10 ** 9)", "too large"),
        ("1e999999999", "too large"),
        ("10 ** 3000 * 10 ** 3000", "too large"),
        ("exp(1000)", "too large"),
        ("1 / 0", "Division by zero"),
        ("sqrt(-1)", "undefined"),
        ("factorial(2.5)", "whole number"),
        ("sqrt(1, 2)", "wrong number of arguments"),
        ("1,5 + 1", "not supported"),
        ("x + 1", "'x' is not supported"),
        ("print(1)", "not supported"),
        ("pi.real", "not supported"),
        ("1j", "not supported"),
        ("__import__('os')", "Cannot read"),
        ("1if 1 else 2", "Cannot read"),
        ("2 +", "Cannot read"),
        ("", "Cannot read"),
        pytest.param("1+" * 600 + "1", "limit of 1000", id="long"),
        pytest.param("-" * 999 + "1", "nested too deeply", id="deep"),
    ],
)
def test_refusals_say_why(client, expression, reason):
    assert reason in client.error("calculate", expression=expression)


def test_a_bare_number_is_an_expression(client):
    assert client.text("calculate", expression="42") == "42"


SIGNS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
NUMBERS = st.decimals(-1000, 1000, places=3).map(lambda number: (f"({number:f})", Fraction(number)))


def combined(parts):
    def combine(left, sign, right):
        sign = "+" if sign == "/" and right[1] == 0 else sign
        return f"({left[0]} {sign} {right[0]})", SIGNS[sign](left[1], right[1])

    return st.builds(combine, parts, st.sampled_from(list(SIGNS)), parts)


@given(st.recursive(NUMBERS, combined, max_leaves=12))
def test_arithmetic_is_exact_unless_marked(calculator, case):
    expression, value = case
    exact, _, rounded = calculator.calculate(expression).partition("≈")
    assert exact or rounded
    assert not exact or Fraction(exact) == value
    assert not rounded or float(rounded) == pytest.approx(float(value), rel=1e-13)


@given(st.integers(2, 10**40), st.integers(2, 20))
def test_roots_are_exact_just_when_they_are_whole(calculator, root, degree):
    assert calculator.calculate(f"({root} ** {degree}) ** (1 / {degree})") == str(root)
    assert calculator.whole_root(root**degree + 1, degree) is None


@given(st.data())
def test_any_input_is_answered_or_refused(calculator, data):
    atoms = st.sampled_from(["0", "1", "-1", "0.5", "9", "pi", "1e300", "1e-3000", "10**3999", "-1/3"])
    calls = st.recursive(
        atoms,
        lambda parts: (
            st.builds("({}){}({})".format, parts, st.sampled_from(["**", "%", "//", "*", "-"]), parts)
            | st.builds(
                "{}({})".format, st.sampled_from(list(calculator.FUNCTIONS)), st.lists(parts, max_size=2).map(",".join)
            )
        ),
    )
    for expression in data.draw(st.lists(calls | st.text() | st.text("0123456789e._,+-*/%()!² "), min_size=5)):
        try:
            assert calculator.calculate(expression)[-1].isdigit()
        except ToolError as error:
            assert str(error).endswith(".")
