"""Reads from a program's source what it does with the result of each call.

A result does not always say what it is: `1.10` may be a version or a number, and Python's MCP SDK sends a list of one
item exactly as it sends that item. The program's own use of the result settles that.
"""

import ast
import enum
import functools
from collections.abc import Iterator, Mapping
from itertools import accumulate

from tooldeck.programs.reading import parsed


class Use(enum.Flag):
    """The things that a program does with one value."""

    TEXT = enum.auto()  # what only text allows, such as `.splitlines()` or `json.loads`
    QUOTED = enum.auto()  # puts it into a text
    SENT = enum.auto()  # gives it to a tool's parameter that takes text
    COMPARED = enum.auto()  # with a text
    DATA = enum.auto()  # reads a field of it, or calculates with it
    ITEMS = enum.auto()  # what only a list allows, such as `.append` or a loop over records
    INDEXED = enum.auto()  # by position
    LOOPED = enum.auto()
    CHARACTERS = enum.auto()  # loops over it, and tests each member as if that were a character
    COUNTED = enum.auto()
    TESTED = enum.auto()  # for its truth
    OPTIONAL = enum.auto()  # compares it with None
    INSPECTED = enum.auto()  # for its type, so the program tells the cases apart itself
    OTHER = enum.auto()


Passed = tuple[str, str]  # a function's name, and that of the parameter which it is given as
Uses = frozenset[Use | Passed]

_SCOPES = (ast.Module, ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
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
    **dict.fromkeys(["sum", "min", "max", "zip", "Counter"], Use.LOOPED),
    **dict.fromkeys(["round", "abs", "range", "dict"], Use.DATA),
    **dict.fromkeys(["isinstance", "type"], Use.INSPECTED),
    "len": Use.COUNTED,
    "bool": Use.TESTED,
}
_OF_CHARACTERS = {"isdigit", "isdecimal", "isnumeric", "isalpha", "isalnum", "isspace", "isupper", "islower"}


@functools.lru_cache(maxsize=64)
def by_call(source: str) -> Mapping[int, Uses]:
    """Return the uses of each awaited call's result, by the offset in UTF-8 at which the call starts."""
    module = parsed(source)
    if module is None:
        return {}
    reader, starts = _Reader(module), [0, *accumulate(map(len, source.encode().splitlines(keepends=True)))]
    try:
        return {starts[call.lineno - 1] + call.col_offset: frozenset(uses) for call, uses in reader.calls()}
    except RecursionError:
        return {}


class _Reader:
    """Follows a value through names within one function, but not into other functions or containers."""

    def __init__(self, module: ast.Module) -> None:
        self._parents = {child: node for node in ast.walk(module) for child in ast.iter_child_nodes(node)}
        self._names: dict[str, list[ast.Name]] = {}
        for node in self._parents:
            if isinstance(node, ast.Name):
                self._names.setdefault(node.id, []).append(node)
        self._followed: set[ast.Name] = set()

    def calls(self) -> Iterator[tuple[ast.Call, Iterator[Use | Passed]]]:
        for node, parent in self._parents.items():
            self._followed = set()
            if isinstance(node, ast.Call) and isinstance(parent, ast.Await):
                yield node, self._uses(parent)
            match node:
                case ast.Assign([ast.Tuple(targets)], ast.Await(ast.Call(func, calls))) if _name_of(func) == "gather":
                    for target, call in zip(targets, calls, strict=False):
                        if isinstance(call, ast.Call) and len(targets) == len(calls):
                            yield call, self._uses_of_name(target, node)

    def _uses(self, node: ast.AST) -> Iterator[Use | Passed]:
        parent = self._parents[node]
        match parent:
            case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
                yield from self._uses_of_name(target, parent)
            case ast.NamedExpr(target=target):
                yield from self._uses_of_name(target, parent)
                yield from self._uses(parent)
            case ast.BoolOp():
                yield Use.TESTED
                yield from self._uses(parent)
            case ast.Subscript(slice=ast.Slice()) if node is parent.value:
                yield Use.OTHER  # a part of a list is not the same part of its text
                yield from self._uses(parent)
            case ast.keyword(arg=str(parameter)) if isinstance(call := self._parents[parent], ast.Call):
                yield _name_of(call.func), parameter
            case ast.For() | ast.comprehension() if node is parent.iter:
                yield self._use_by_loop(parent)
            case ast.Call(func=function):
                use = _FUNCTIONS.get(_name_of(function), Use.OTHER)
                loop = self._parents[parent]
                is_looped_over = isinstance(loop, ast.For | ast.comprehension) and _name_of(function) != "zip"
                yield self._use_by_loop(loop) if use is Use.LOOPED and is_looped_over else use
            case _:
                yield _use_in(parent, node)

    def _uses_of_name(self, target: ast.AST, assignment: ast.stmt | ast.expr) -> Iterator[Use | Passed]:
        """Yield the uses of a name from its assignment to the next one in the same block."""
        if not isinstance(target, ast.Name):
            yield Use.OTHER
            return
        scope, block = self._scope_of(target), self._block_of(assignment)
        start = _end_of(assignment)
        again = (self._parents[name] for name in self._names[target.id] if isinstance(name.ctx, ast.Store))
        ends = [_end_of(node) for node in again if isinstance(node, ast.Assign) and node in block]
        end = min((position for position in ends if position > start), default=None)
        for name in self._names[target.id]:
            if name in self._followed or not isinstance(name.ctx, ast.Load):
                continue
            if self._scope_of(name) is not scope:
                if scope in self._around(name) and not self._binds(self._scope_of(name), name.id):
                    self._followed.add(name)
                    yield from self._uses(name)
            elif start < _end_of(name) and (end is None or _end_of(name) <= end):
                self._followed.add(name)
                yield from self._uses(name)

    def _use_by_loop(self, loop: ast.AST) -> Use:
        assert isinstance(loop, ast.For | ast.comprehension)
        targets = {node.id for node in ast.walk(loop.target) if isinstance(node, ast.Name)}
        for node in ast.walk(loop if isinstance(loop, ast.For) else self._parents[loop]):
            match node:
                case ast.Subscript(ast.Name(name), ast.Constant(str())) | ast.Attribute(ast.Name(name), "get"):
                    if name in targets:
                        return Use.ITEMS
                case ast.Attribute(ast.Name(name), method) if name in targets and method in _OF_CHARACTERS:
                    return Use.CHARACTERS
                case ast.Compare(ast.Name(name), [operator], [ast.Constant(str(text))]) if name in targets:
                    if len(text) == 1 or isinstance(operator, ast.In | ast.NotIn):
                        return Use.CHARACTERS
        return Use.LOOPED

    def _around(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self._parents:
            node = self._parents[node]
            yield node

    def _scope_of(self, node: ast.AST) -> ast.AST:
        return next(outer for outer in self._around(node) if isinstance(outer, _SCOPES))

    def _binds(self, scope: ast.AST, name: str) -> bool:
        stores = (node for node in self._names[name] if isinstance(node.ctx, ast.Store))
        is_parameter = any(isinstance(node, ast.arg) and node.arg == name for node in ast.walk(scope))
        return is_parameter or any(self._scope_of(node) is scope for node in stores)

    def _block_of(self, statement: ast.AST) -> list[ast.AST]:
        fields = (value for _, value in ast.iter_fields(self._parents[statement]))
        return next((value for value in fields if isinstance(value, list) and statement in value), [])


def _use_in(parent: ast.AST, node: ast.AST) -> Use:
    match parent:
        case ast.Attribute(attr=method):
            return _METHODS.get(method, Use.OTHER)
        case ast.Subscript(slice=ast.Constant(int()) | ast.UnaryOp()) if node is parent.value:
            return Use.INDEXED
        case ast.Subscript() if node is parent.value:
            return Use.DATA
        case ast.FormattedValue(format_spec=spec):
            return Use.DATA if spec else Use.QUOTED
        case ast.BinOp(left, ast.Add(), right) | ast.AugAssign(left, ast.Add(), right):
            other = right if node is left else left
            return Use.TEXT if _is_text(other) else Use.ITEMS if isinstance(other, ast.List) else Use.DATA
        case ast.BinOp(left, ast.Mod()) if _is_text(left):
            return Use.QUOTED
        case ast.UnaryOp(ast.Not()) | ast.If() | ast.While() | ast.Assert():
            return Use.TESTED
        case ast.IfExp(test=test) if node is test:
            return Use.TESTED
        case ast.BinOp() | ast.UnaryOp() | ast.AugAssign():
            return Use.DATA
        case ast.Compare(ops=[ast.In() | ast.NotIn()]):
            return Use.OTHER
        case ast.Compare(left, _, [right]):
            return _use_in_comparison(right if node is left else left)
        case ast.Starred():
            return Use.LOOPED
    return Use.OTHER


def _use_in_comparison(other: ast.AST) -> Use:
    match other:
        case ast.Constant(None):
            return Use.OPTIONAL
        case ast.Constant(int() | float()) | ast.Dict():
            return Use.DATA
        case ast.List():
            return Use.ITEMS
    return Use.COMPARED if _is_text(other) else Use.OTHER


def _is_text(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return _is_text(node.left) or _is_text(node.right)
    return isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and isinstance(node.value, str))


def _name_of(function: ast.AST) -> str:
    return function.attr if isinstance(function, ast.Attribute) else getattr(function, "id", "")


def _end_of(node: ast.stmt | ast.expr) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0
