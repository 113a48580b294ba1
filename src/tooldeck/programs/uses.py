"""Finds the calls whose source shows beyond doubt that the program takes their result for one value.

Nothing is guessed: a result is followed only into one variable, and any use that is not known here leaves it open.
"""

import ast
import functools
from collections.abc import Mapping
from itertools import accumulate
from typing import Literal

from tooldeck.programs.reading import parsed

Passed = tuple[str, str]  # a function's name, and that of the parameter which the result is given as
Use = Literal["text", "data", "truth", "answer", "open"] | Passed

_ONLY_OF_TEXT = set(dir(str)) - set(dir(list))
_ONLY_OF_OBJECTS = set(dir(dict)) - set(dir(list))
_TAKING_TEXT = {"str", "float", "int", "Decimal", "loads", "b64decode"}
_OF_PATTERNS = {"search", "match", "fullmatch", "findall", "finditer", "sub"}
_ONLY_SHOWING = {"print", "hand_over"}


@functools.lru_cache(maxsize=64)
def by_call(source: str) -> Mapping[int, frozenset[Use]]:
    """Return the uses of each call's result, by the offset in UTF-8 at which the call starts.

    A result that is only dropped or printed has none.
    """
    module = parsed(source)
    if module is None:
        return {}
    parents = {child: node for node in ast.walk(module) for child in ast.iter_child_nodes(node)}
    reads = [node for node in parents if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]
    added_to = {
        node.target.id for node in parents if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name)
    }
    starts = [0, *accumulate(map(len, source.encode().splitlines(keepends=True)))]

    def uses_of(call: ast.Call) -> frozenset[Use]:
        awaited = parents[call]
        places: list[ast.expr] = [awaited if isinstance(awaited, ast.Await) else call]
        match parents[places[0]]:
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)) if name not in added_to:
                places = [read for read in reads if read.id == name]
        return frozenset(filter(None, map(use_at, places)))

    def use_at(place: ast.expr) -> Use | None:
        use, receiver = _use_in_parent(place, parents), _receiver_of(place, parents)
        if isinstance(receiver, ast.Expr) and receiver is module.body[-1]:
            return "answer" if use == "open" else use
        return None if isinstance(receiver, ast.Expr) or _name_called_by(receiver) in _ONLY_SHOWING else use

    calls = [node for node in parents if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)]
    return {starts[call.lineno - 1] + call.col_offset: uses_of(call) for call in calls if not call.args}


def _receiver_of(node: ast.AST, parents: Mapping[ast.AST, ast.AST]) -> ast.AST:
    """Return the statement or expression that gets a value, past any that only carry it along."""
    parent = parents[node]
    match parent:
        case ast.Await() | ast.Starred() | ast.List() | ast.Tuple() | ast.FormattedValue() | ast.JoinedStr():
            return _receiver_of(parent, parents)
        case ast.ListComp(elt=item) | ast.GeneratorExp(elt=item) if node is item:
            return _receiver_of(parent, parents)
    return _receiver_of(parent, parents) if _name_called_by(parent) == "gather" else parent


def _use_in_parent(node: ast.expr, parents: Mapping[ast.AST, ast.AST]) -> Use:
    parent = parents[node]
    match parent:
        case ast.keyword(arg=str(parameter)):
            return _name_called_by(parents[parent]), parameter
        case ast.Attribute(attr=method) if method in _ONLY_OF_TEXT:
            return "text"
        case ast.Call() if _name_called_by(parent) in _TAKING_TEXT:
            return "text"
        case ast.Call(ast.Attribute(attr=method)) if method in _OF_PATTERNS:
            return "text"
        case ast.FormattedValue(format_spec=None):
            return "text"
        case ast.BinOp(ast.Constant(str()), ast.Add()) | ast.BinOp(_, ast.Add(), ast.Constant(str())):
            return "text"
        case ast.Attribute(attr=method) if method in _ONLY_OF_OBJECTS:
            return "data"
        case ast.Subscript(slice=ast.Constant(str())):
            return "data"
        case ast.BinOp(right=ast.Constant(int() | float())) | ast.Compare(comparators=[ast.Constant(int() | float())]):
            return "data"
        case ast.UnaryOp(ast.Not()) | ast.If() | ast.While() | ast.Compare(comparators=[ast.Constant(None)]):
            return "truth"
        case ast.IfExp(test=test) if node is test:
            return "truth"
    return "open"


def _name_called_by(node: ast.AST) -> str:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return name
    return ""
