"""An MCP server that does arithmetic: exactly where it can, and without `eval`."""

import ast
import math
import operator
import re
import warnings
from collections.abc import Callable
from decimal import Context, Decimal, Inexact
from fractions import Fraction

from mcp.types import ToolAnnotations
from transports import FastMCP, ToolError, serve

MAX_LENGTH = 1000
MAX_DIGITS = 4000
TOO_LARGE = f"A number in this calculation is too large: the limit is {MAX_DIGITS} digits."
_CEILING = 10**MAX_DIGITS

# A Fraction is exact. A float is not, and makes whatever it touches a float.
Number = Fraction | float

mcp = FastMCP("calculator", log_level="WARNING")


@mcp.tool(annotations=ToolAnnotations(readOnlyHint=True, openWorldHint=False), structured_output=False)
def calculate(expression: str) -> str:
    """Calculate a math expression, such as (3 + 5) * 12, sqrt(2) or 8% * 50."""
    if len(expression) > MAX_LENGTH:
        raise ToolError(f"The expression is over the limit of {MAX_LENGTH} characters. Calculate it in parts.")
    source = normalise(expression)
    try:
        with warnings.catch_warnings(action="error"):  # what Python merely frowns on becomes a SyntaxError
            tree = ast.parse(source, mode="eval")
        return show(evaluate(tree.body, source))
    except SyntaxError:
        raise ToolError(f"Cannot read {expression!r}. {syntax_help()}") from None
    except ZeroDivisionError:
        raise ToolError("Division by zero.") from None
    except OverflowError:
        raise ToolError("A number in this calculation is too large for an inexact function or power.") from None
    except (RecursionError, MemoryError):
        raise ToolError("The expression is nested too deeply. Calculate it in parts.") from None


def syntax_help() -> str:
    """Return what an expression may hold, for the end of a refusal."""
    return f"Use numbers, + - * / // % **, brackets, {', '.join(CONSTANTS)} and the functions {', '.join(FUNCTIONS)}."


_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_SIGNS = str.maketrans({"×": "*", "·": "*", "÷": "/", "−": "-", "^": "**", "π": "pi"})
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")


def normalise(expression: str) -> str:
    """Turn arithmetic as people write it into Python's notation."""
    text = " ".join(expression.translate(_FULL_WIDTH).translate(_SIGNS).lower().split()).rstrip("=? ")
    text = re.sub(r"⁻?[⁰¹²³⁴⁵⁶⁷⁸⁹]+", lambda found: "**" + found[0].translate(_SUPERSCRIPTS), text)
    if not re.search(r"\b(min|max|gcd|lcm|comb|perm|log|pow|round) ?\(", text):  # there a comma parts arguments
        text = re.sub(r"(?<![\d.,])[1-9]\d{0,2}(,\d{3})+(?![\d,])", lambda found: found[0].replace(",", ""), text)
    text = re.sub(r"(?<![\w.])(\d+(?:\.\d+)?)%(?= ?(?:$|[*/),]|[+-] ))", r"(\1/100)", text)
    text = re.sub(r"(?<![\w.])(\d+)!(?![!=])", r"factorial(\1)", text)
    text = re.sub(r"(?<![\w.])0+(?=\d)", "", text).replace("math.", "")
    if not re.fullmatch(r"[a-z\d_ .,+*/%()-]+", text, re.ASCII):
        raise ToolError(f"Cannot read {expression!r}. {syntax_help()}")
    return text


def evaluate(node: ast.expr, source: str) -> Number:
    """Return a node's value. Only the kinds of node named here mean anything, so no input can run code."""
    match node:
        case ast.Constant(value=int(number)) if not isinstance(number, bool):
            return checked(number)
        case ast.Constant(value=float()):
            return read_decimal(source[node.col_offset : node.end_col_offset])
        case ast.Name(id=name) if name in CONSTANTS:
            return CONSTANTS[name]
        case ast.UnaryOp(op=sign) if type(sign) in OPERATORS:
            return checked(OPERATORS[type(sign)](evaluate(node.operand, source)))
        case ast.BinOp(op=sign) if type(sign) in OPERATORS:
            return apply(OPERATORS[type(sign)], [evaluate(node.left, source), evaluate(node.right, source)], node)
        case ast.Call(func=ast.Name(id=name), keywords=[]) if name in FUNCTIONS:
            return apply(FUNCTIONS[name], [evaluate(argument, source) for argument in node.args], node)
    raise ToolError(f"{source[node.col_offset : node.end_col_offset]!r} is not supported. {syntax_help()}")


def read_decimal(literal: str) -> Number:
    """Return a decimal's value from the digits as written, since 0.1 as a float is not a tenth."""
    if abs(int(literal.partition("e")[2] or 0)) > MAX_DIGITS:
        raise ToolError(TOO_LARGE)
    return checked(Fraction(Decimal(literal)))


def apply(function: Callable[..., Number], arguments: list[Number], node: ast.expr) -> Number:
    """Call a function or operator. The result is exact only if every argument is."""
    try:
        value = function(*arguments)
    except TypeError:
        raise ToolError(f"{ast.unparse(node)} has the wrong number of arguments.") from None
    except ValueError:
        raise ToolError(f"{ast.unparse(node)} is undefined: it has no value among the real numbers.") from None
    return checked(float(value) if any(isinstance(argument, float) for argument in arguments) else value)


def checked(value: Number | int) -> Number:
    """Return the value, unless it is too large."""
    if isinstance(value, float):
        if not math.isfinite(value):
            raise OverflowError
        return value
    if max(abs(value.numerator), value.denominator) >= _CEILING:
        raise ToolError(TOO_LARGE)
    return Fraction(value)


def power(base: Number, exponent: Number) -> Number:
    """Raise a number to a power. The result is sized up before it is worked out, so that 9**9**9 costs nothing."""
    if isinstance(base, float) or isinstance(exponent, float):
        return math.pow(base, exponent)
    if base < 0 and exponent.denominator > 1 and exponent.denominator % 2:  # an odd root of a negative is real
        return power(-base, exponent) * (-1 if exponent.numerator % 2 else 1)
    top, bottom = (whole_root(part, exponent.denominator) for part in base.as_integer_ratio())
    if top is None or bottom is None:
        return math.pow(base, exponent)
    if Fraction(math.log10(max(abs(top), bottom))) * abs(exponent.numerator) <= MAX_DIGITS:
        return Fraction(top, bottom) ** exponent.numerator
    # 1.0001 ** 10000 has too many digits to keep, but an everyday size.
    if abs(Fraction(math.log10(abs(top)) - math.log10(bottom)) * exponent.numerator) < 300:
        return math.pow(base, exponent) if abs(base - 1) > 0.5 else math.exp(math.log1p(base - 1) * exponent)
    raise ToolError(TOO_LARGE)


def whole_root(number: int, degree: int) -> int | None:
    """Return the root if it is a whole number, by Newton's method."""
    if degree == 1 or number in (0, 1):
        return number
    if number < 0 or degree > number.bit_length():
        return None
    root = 1 << -(-number.bit_length() // degree)
    while True:
        better = ((degree - 1) * root + number // root ** (degree - 1)) // degree
        if better >= root:
            return root if root**degree == number else None
        root = better


def whole(value: Number) -> int:
    """Return a value as an integer, and refuse one that has a fraction."""
    if value != int(value):
        raise ToolError(f"A whole number is needed here, not {show(value)}.")
    return int(value)


def counting(function: Callable[..., int]) -> Callable[..., int]:
    """Return a bounded form of a function whose cost grows with the value of an argument."""

    def bounded(*values: Number) -> int:
        numbers = [whole(value) for value in values]
        if function is math.comb and len(numbers) == 2 and numbers[1] <= numbers[0]:
            numbers[1] = min(numbers[1], numbers[0] - numbers[1])
        if numbers and numbers[-1] <= numbers[0] and numbers[-1] * numbers[0].bit_length() > 50 * MAX_DIGITS:
            raise ToolError(TOO_LARGE)
        return function(*numbers)

    return bounded


def round_half_up(value: Number, places: Number = 0) -> Number:
    """Round as is taught in school, where Python's own round gives 2 for 2.5."""
    scale = power(Fraction(10), Fraction(whole(places)))
    sign = -1 if value < 0 else 1
    return sign * math.floor(sign * value * scale + Fraction(1, 2)) / scale


OPERATORS: dict[type, Callable[..., Number]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: power,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
CONSTANTS = {"pi": math.pi, "e": math.e}
_INEXACT = ["exp", "log", "log2", "log10", "sin", "cos", "tan", "asin", "acos", "atan", "degrees", "radians"]
FUNCTIONS: dict[str, Callable[..., Number]] = {
    "sqrt": lambda value: power(value, Fraction(1, 2)),
    "cbrt": lambda value: math.cbrt(value) if isinstance(value, float) else power(value, Fraction(1, 3)),
    "pow": power,
    "abs": abs,
    "round": round_half_up,
    "floor": math.floor,
    "ceil": math.ceil,
    "min": lambda first, *others: min([first, *others]),
    "max": lambda first, *others: max([first, *others]),
    "gcd": lambda first, *others: math.gcd(*map(whole, [first, *others])),
    "lcm": lambda first, second: math.lcm(whole(first), whole(second)),
    "factorial": counting(math.factorial),
    "comb": counting(math.comb),
    "perm": counting(math.perm),
    "ln": math.log,
    **{name: getattr(math, name) for name in _INEXACT},
}


def show(value: Number) -> str:
    """Write a value in digits if they end, and otherwise as a fraction. `≈` marks whatever is rounded."""
    if isinstance(value, float):
        return f"≈ {value:.15g}"
    try:
        return f"{Context(prec=MAX_DIGITS, traps=[Inexact]).divide(*value.as_integer_ratio()):f}"
    except Inexact:
        rounded = f"≈ {Context(prec=15).divide(*value.as_integer_ratio()):g}"
        return f"{value} {rounded}" if len(str(value)) <= 40 else rounded


if __name__ == "__main__":
    serve(mcp)
