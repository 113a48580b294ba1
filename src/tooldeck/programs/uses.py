"""Finds the calls whose source shows beyond doubt that the program takes their result for text, data or a list.

Nothing is guessed: a result is followed only into one variable, and any use that is not known here leaves it open.
"""

import ast
import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from tooldeck.programs.reading import binds, parsed


@dataclass(frozen=True)
class Items:
    """The use of a result as a list, by an item's position or by a loop that reads its items' fields."""

    fields: frozenset[str]  # those that the program expects of an item
    allows_none: bool  # it is also compared with None


Passed = tuple[str, str]  # a function's name, and that of the parameter which the result is given as
Use = Literal["text", "data", "truth", "answer", "wrapped", "open"] | Passed | Items

_ONLY_OF_TEXT = set(dir(str)) - set(dir(list))
_ONLY_OF_OBJECTS = set(dir(dict)) - set(dir(list))
_TAKING_TEXT = {"str", "float", "int", "Decimal", "loads", "b64decode"}
_OF_PATTERNS = {"search", "match", "fullmatch", "findall", "finditer", "sub"}
_OF_NUMBERS = ("d", "f", "%", ",")  # how a format for numbers ends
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
        is_alone = True
        match parents[places[0]]:
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)) if name not in added_to:
                places = [read for read in reads if read.id == name]
                # One use as a list decides for all the others, so it must be a use of this tool's result.
                is_alone = all(_keeps_result(parents[node], name, call) for node in parents if binds(name, node))
        as_a_list = _uses_as_a_list(places, parents) if is_alone else []
        return frozenset(filter(None, [*map(use_at, places), *as_a_list]))

    def use_at(place: ast.expr) -> Use | None:
        use, receiver = _use_in_parent(place, parents), _receiver_of(place, parents)
        if isinstance(receiver, ast.Expr) and receiver is module.body[-1]:
            return "answer" if use == "open" else use
        return None if isinstance(receiver, ast.Expr) or _name_called_by(receiver) in _ONLY_SHOWING else use

    calls = [node for node in parents if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)]
    return {starts[call.lineno - 1] + call.col_offset: uses_of(call) for call in calls if not call.args}


def _keeps_result(statement: ast.AST, name: str, call: ast.Call) -> bool:
    """Return whether a statement assigns a result of the same tool, or only makes a list of the variable."""
    match statement:
        case ast.Assign(value=ast.Await(other)) | ast.AnnAssign(value=ast.Await(other)):
            return _name_called_by(other) == _name_called_by(call)
    return ast.unparse(statement) in (f"{name} = []", f"{name} = [{name}]", f"{name} = {name} or []")


def _uses_as_a_list(places: list[ast.expr], parents: Mapping[ast.AST, ast.AST]) -> list[Use]:
    """Return the use of a value as a list, or "wrapped" if the program tests its form and makes a list of it."""
    around = [parents[place] for place in places]
    if any(map(_tests_form, around)):
        if not any(isinstance(it, ast.List) and len(it.elts) == 1 for it in around):
            return []
        return ["wrapped", "truth"] if any(isinstance(it, ast.BoolOp) for it in around) else ["wrapped"]
    found = [fields for place in places if (fields := _fields_of_items(place, parents)) is not None]
    allows_none = any(isinstance(it, ast.Compare) and ast.unparse(it.comparators[0]) == "None" for it in around)
    return [Items(frozenset().union(*found), allows_none)] if found else []


def _tests_form(node: ast.AST) -> bool:
    """Return whether this may be how the program tells a lone record from a list."""
    match node:
        case ast.Compare(ast.Constant(str()), [ast.In() | ast.NotIn()]):
            return True
    return _name_called_by(node) in ("isinstance", "type", "hasattr")


def _fields_of_items(node: ast.AST, parents: Mapping[ast.AST, ast.AST]) -> set[str] | None:
    """Return the fields that are read of a value's items, or None if this use would suit an object too."""
    parent = parents[node]
    match parent:
        case ast.Subscript(slice=ast.Constant(int()) | ast.UnaryOp(operand=ast.Constant(int())), ctx=ast.Load()):
            return _fields_read(_places_of(parent, parents), parents)
        case ast.For(item, looped) | ast.comprehension(item, looped) if node is looped:
            if isinstance(item, ast.Tuple) and item.elts and _name_called_by(looped) == "enumerate":
                item = item.elts[-1]
            loop = parent if isinstance(parent, ast.For) else parents[parent]
            reads = _reads_if_bound_once(item.id, list(ast.walk(loop))) if isinstance(item, ast.Name) else []
            return _fields_read(reads, parents) or None
        case (
            ast.BoolOp(ast.Or(), [_, ast.List([])])
            | ast.Subscript(slice=ast.Slice())
            | ast.Call(ast.Name("sorted" | "reversed" | "enumerate"))
        ):
            onward = _places_of(parent, parents)
            return {field for place in onward for field in _fields_of_items(place, parents) or ()} or None
    return None


def _fields_read(places: Iterable[ast.AST], parents: Mapping[ast.AST, ast.AST]) -> set[str]:
    """Return the keys that are looked up in a value. Those given to `get` count only if there are no others."""
    needed, optional = set(), set()
    for parent in (parents[place] for place in places):
        match parent, parents[parent]:
            case ast.Subscript(slice=ast.Constant(str(key)), ctx=ast.Load()), _:
                needed.add(key)
            case ast.Attribute(attr="get"), ast.Call(args=[ast.Constant(str(key)), *_]):
                optional.add(key)
    return needed or optional


def _places_of(node: ast.AST, parents: Mapping[ast.AST, ast.AST]) -> list[ast.AST]:
    match parents[node]:
        case ast.Assign([ast.Name(name)]):
            return _reads_if_bound_once(name, list(parents))
    return [node]


def _reads_if_bound_once(name: str, nodes: list[ast.AST]) -> list[ast.AST]:
    bindings = [node for node in nodes if binds(name, node)]
    named = [node for node in nodes if isinstance(node, ast.Name) and node.id == name]
    return [node for node in named if node not in bindings] if len(bindings) == 1 else []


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
        case ast.BinOp(ast.Constant(int() | float())) | ast.BinOp(op=ast.Sub() | ast.Div()):
            return "data"
        case ast.FormattedValue(format_spec=ast.JoinedStr([ast.Constant(str(spec))])) if spec.endswith(_OF_NUMBERS):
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
