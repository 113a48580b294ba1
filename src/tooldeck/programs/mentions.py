"""What a program's source says about its tools' results: which texts it names, and which fields it compares."""

import ast
import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from tooldeck.programs import reading

_QUOTED = re.compile(r"""(?=(["'])(.*?)\1)""")
_MATCHING = (ast.Eq, ast.NotEq, ast.In, ast.NotIn)
_MATCHING_METHODS = {"startswith", "endswith", "match", "fullmatch", "search", "index", "count"}


@dataclass(frozen=True)
class Mentions:
    """The words of one program."""

    texts: frozenset[str]  # its string literals, among which are the names of the fields that it reads
    compared: frozenset[str]  # the fields and literals that it matches with something, or looks something up by
    walks_objects: bool  # whether it takes the keys or values of an object without naming them
    numbers: frozenset[float] = frozenset()  # its numeric literals


@functools.lru_cache(maxsize=64)
def mentions_in(source: str) -> Mentions:
    """Read a program. If this Python cannot parse it, every quoted text counts as a field that it compares."""
    walks_objects = re.search(r"\.(items|keys|values)\(", source) is not None
    module = reading.parsed(source)
    if module is None:
        code = re.sub(r"(?m)^#.*", "", source)  # without its header
        quoted = frozenset(text for _, text in _QUOTED.findall(code))
        return Mentions(quoted, quoted, walks_objects)
    nodes = list(ast.walk(_without_variables(module)))
    literals = [node.value for node in nodes if isinstance(node, ast.Constant)]
    texts = frozenset(literal for literal in literals if isinstance(literal, str))
    # A pattern names the fields of text that prints like data.
    texts |= {name for text in texts for name in re.findall(r"""['"](\w+)['"]""", text)}
    numbers = frozenset(literal for literal in literals if isinstance(literal, int | float))
    return Mentions(texts, frozenset(_compared_in(nodes)), walks_objects, numbers)


def _without_variables(module: ast.Module) -> ast.Module:
    """Blank the names of the template's variables, which a result's fields may happen to share."""
    nodes = list(ast.walk(module))
    bound = {name for name, _ in _bindings_in(nodes)} | {node.arg for node in nodes if isinstance(node, ast.arg)}
    if "row" not in bound:  # the program may have a `row` of its own
        for node in nodes:
            match node:
                case ast.Subscript(value=ast.Name(id="row"), slice=ast.Constant() as variable):
                    variable.value = None
    return module


def _compared_in(nodes: list[ast.AST]) -> Iterator[str]:
    """Follow each compared expression back through names to the fields in it, whatever their scope or order."""
    sources: defaultdict[str, list[ast.AST]] = defaultdict(list)
    for name, value in _bindings_in(nodes):
        sources[name].append(value)
    waiting: list[ast.AST] = [operand for node in nodes for operand in _matched_by(node)]
    while waiting:
        match node := waiting.pop():
            case ast.Call(func=ast.Name(id="len")):
                pass
            case ast.Subscript(slice=ast.Constant(value=str(field))) | ast.Constant(value=str(field)):
                yield field
            case ast.Call(func=ast.Attribute(attr="get"), args=[ast.Constant(value=str(field)), *_]):
                yield field
            case ast.Name(id=name):
                waiting += sources.pop(name, [])
            case _:
                waiting += ast.iter_child_nodes(node)


def _matched_by(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.Compare(left=left, ops=operators, comparators=others):
            return [left, *others] if any(isinstance(operator, _MATCHING) for operator in operators) else []
        case ast.Match(subject=key) | ast.Subscript(slice=key, ctx=ast.Load()):
            return [] if isinstance(key, ast.Constant) else [key]
        case ast.Call(func=ast.Attribute(attr="get"), args=[key, *_]):
            return [] if isinstance(key, ast.Constant) else [key]
        case ast.Call(func=ast.Attribute(attr=method, value=text), args=arguments) if method in _MATCHING_METHODS:
            return [text, *arguments]
    return []


def _bindings_in(nodes: list[ast.AST]) -> Iterator[tuple[str, ast.AST]]:
    """Yield each name with an expression that it may stand for. A function's name stands for what it returns."""
    functions = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    for name, function in functions.items():
        yield from ((name, node) for node in ast.walk(function) if isinstance(node, ast.Return))
    for node in nodes:
        match node:
            case ast.Assign(targets=[target, *_], value=value) | ast.NamedExpr(target=target, value=value):
                yield from _bound(target, value)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                yield from _bound(target, value)
            case ast.For(target=target, iter=value) | ast.comprehension(target=target, iter=value):
                yield from _bound(target, value)
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=keywords) if name in functions:
                yield from zip((parameter.arg for parameter in functions[name].args.args), arguments, strict=False)
                yield from ((keyword.arg or "", keyword.value) for keyword in keywords)


def _bound(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.AST]]:
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        for one, its_value in zip(target.elts, value.elts, strict=False):
            yield from _bound(one, its_value)
    else:
        yield from ((node.id, value) for node in ast.walk(target) if isinstance(node, ast.Name))
