"""Reads from a program's source what it does with the result of each call.

A result does not always say what it is: `1.10` may be a version or a number, and Python's MCP SDK sends a list of one
item exactly as it sends that item. The program's own use of the result settles that.
"""

import ast
import enum
import functools
from collections.abc import Mapping
from itertools import accumulate

from tooldeck.programs.flow import Flow, name_called_by
from tooldeck.programs.reading import parsed


class Use(enum.Flag):
    """The things that a program does with one value."""

    TEXT = enum.auto()  # what only text allows, such as `.splitlines()` or `json.loads`
    QUOTED = enum.auto()  # puts it into a text
    SENT = enum.auto()  # gives it to a tool's parameter that takes text
    COMPARED = enum.auto()  # with a text
    DATA = enum.auto()  # reads a field of it, or calculates with it
    ITEMS = enum.auto()  # what only a list allows, such as `.append` or `sum`
    RECORDS = enum.auto()  # reads fields of its members, which neither a text's characters nor an object's keys have
    INDEXED = enum.auto()  # by position
    KEYED = enum.auto()  # by a variable, which may hold a position or a key
    ADDED = enum.auto()  # to something whose type the source does not show
    LOOPED = enum.auto()
    CHARACTERS = enum.auto()  # loops over it, and tests each member as if that were a character
    COUNTED = enum.auto()
    ONE = enum.auto()  # asks whether its length is exactly 1
    TESTED = enum.auto()  # for its truth
    OPTIONAL = enum.auto()  # compares it with None
    INSPECTED = enum.auto()  # for its type, so the program tells the cases apart itself
    OTHER = enum.auto()


Passed = tuple[str, str]  # a function's name, and that of the parameter which it is given as
Uses = frozenset[Use | Passed]

_METHODS = {
    **dict.fromkeys(dir(str), Use.TEXT),
    **dict.fromkeys(dir(list), Use.ITEMS),
    **dict.fromkeys(dir(dict), Use.DATA),
    **dict.fromkeys(["count", "index", "copy", "pop"], Use.OTHER),
}
_FUNCTIONS = {
    **dict.fromkeys(["loads", "search", "match", "fullmatch", "findall", "finditer", "sub", "split"], Use.TEXT),
    **dict.fromkeys(["str", "print", "hand_over", "ask", "format", "Decimal"], Use.QUOTED),
    **dict.fromkeys(["sorted", "reversed", "enumerate", "list", "tuple", "set", "join", "extend"], Use.LOOPED),
    **dict.fromkeys(["min", "max", "zip", "Counter"], Use.LOOPED),
    **dict.fromkeys(["round", "abs", "range", "dict"], Use.DATA),
    **dict.fromkeys(["isinstance", "type"], Use.INSPECTED),
    "sum": Use.ITEMS,
    "len": Use.COUNTED,
    "bool": Use.TESTED,
}
_OF_CHARACTERS = {"isdigit", "isdecimal", "isnumeric", "isalpha", "isalnum", "isspace", "isupper", "islower"}


@functools.lru_cache(maxsize=64)
def by_call(source: str) -> Mapping[int, Uses]:
    """Return the uses of each call's result, by the offset in UTF-8 at which the call starts."""
    module = parsed(source)
    if module is None:
        return {}
    flow, starts = Flow(module), [0, *accumulate(map(len, source.encode().splitlines(keepends=True)))]
    calls = [it for it in flow.parents if isinstance(it, ast.Call) and isinstance(it.func, ast.Name) and not it.args]
    try:
        return {
            starts[call.lineno - 1] + call.col_offset: frozenset(_use_at(place, flow) for place in flow.places_of(call))
            for call in calls
        }
    except RecursionError:
        return {}


def _use_at(node: ast.AST, flow: Flow) -> Use | Passed:
    parent = flow.parents[node]
    if isinstance(parent, ast.keyword) and parent.arg:
        return name_called_by(flow.parents[parent]), parent.arg
    use, member = _use_in(parent, node, flow), _key_parameter_of(parent) or flow.member_of(node)
    if member is None or use not in (Use.LOOPED, Use.INDEXED):
        return use
    for place in flow.places_of(member):
        match flow.parents[place]:
            case ast.Subscript(slice=ast.Constant(str())) | ast.Attribute(attr="get" | "items" | "keys" | "values"):
                return Use.RECORDS
            case ast.Attribute(attr=method) if use is Use.LOOPED and method in _OF_CHARACTERS:
                return Use.CHARACTERS
            case ast.Compare(left, [operator], [ast.Constant(str(text))]) if use is Use.LOOPED and left is place:
                if len(text) == 1 or isinstance(operator, ast.In | ast.NotIn):
                    return Use.CHARACTERS
    return use


def _key_parameter_of(call: ast.AST) -> ast.arg | None:
    match call:
        case ast.Call(keywords=[ast.keyword("key", ast.Lambda(ast.arguments(args=[parameter]))), *_]):
            return parameter
    return None


def _use_in(parent: ast.AST, node: ast.AST, flow: Flow) -> Use:
    match parent:
        case ast.Call():
            return _use_in_call(parent, node, flow)
        case ast.Attribute(attr=method):
            return _METHODS.get(method, Use.OTHER)
        case ast.Subscript(slice=index) if node is parent.value:
            return _use_by_index(index)
        case ast.FormattedValue(format_spec=ast.JoinedStr([*_, ast.Constant(str(spec))])) if spec[-1:] in "defg%,":
            return Use.DATA
        case ast.FormattedValue():
            return Use.QUOTED
        case ast.BinOp(left, ast.Add(), right) | ast.AugAssign(left, ast.Add(), right):
            return _use_beside(right if node is left else left, flow) or Use.ADDED
        case ast.BinOp(left, ast.Mod()) if _use_beside(left, flow) is Use.TEXT:
            return Use.QUOTED
        case ast.UnaryOp(ast.Not()) | ast.If() | ast.IfExp() | ast.While() | ast.Assert() | ast.BoolOp():
            return Use.TESTED
        case ast.BinOp() | ast.UnaryOp() | ast.AugAssign():
            return Use.DATA
        case ast.Compare(ops=[ast.Is() | ast.IsNot() | ast.Eq() | ast.NotEq()], comparators=[ast.Constant(None)]):
            return Use.OPTIONAL
        case ast.Compare(left, [operator], [right]) if not isinstance(operator, ast.In | ast.NotIn):
            use = _use_beside(right if node is left else left, flow)
            return Use.COMPARED if use is Use.TEXT else use or Use.OTHER
        case ast.Starred() | ast.For() | ast.comprehension():
            return Use.TESTED if node in getattr(parent, "ifs", ()) else Use.LOOPED
    return Use.OTHER


def _use_in_call(call: ast.Call, node: ast.AST, flow: Flow) -> Use:
    name = name_called_by(call)
    use = _FUNCTIONS.get(name, Use.OTHER)
    is_one_of_several = len(call.args) > 1 and (name in ("min", "max") or node is not call.args[0])
    if use in Use.LOOPED | Use.ITEMS and is_one_of_several and name != "zip":
        return Use.OTHER
    match flow.parents[call]:
        case ast.Compare(ops=[ast.Eq() | ast.NotEq()], comparators=[ast.Constant(1)]) if use is Use.COUNTED:
            return Use.COUNTED | Use.ONE
    return use


def _use_by_index(index: ast.expr) -> Use:
    match index:
        case ast.Slice():
            return Use.OTHER  # a part of a list is not the same part of its text
        case ast.Constant(int()) | ast.UnaryOp():
            return Use.INDEXED
    return Use.DATA if isinstance(index, ast.Constant | ast.JoinedStr) else Use.KEYED


def _use_beside(other: ast.AST, flow: Flow | None) -> Use | None:
    """Return what it takes to be added to an expression or compared with it, if the source shows that one's type."""
    match other:
        case ast.JoinedStr() | ast.Constant(str()):
            return Use.TEXT
        case ast.Constant(int() | float()) | ast.Dict():
            return Use.DATA
        case ast.List() | ast.ListComp():
            return Use.ITEMS
        case ast.BinOp(left, ast.Add(), right):
            return _use_beside(left, flow) or _use_beside(right, flow)
        case ast.Name(name) if flow:
            found = {_use_beside(value, None) for value in flow.assigned_to(name)} - {None}
            return found.pop() if len(found) == 1 else None
    return None
