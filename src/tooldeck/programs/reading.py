"""What a program's source shows and running it does not: mistakes by which it would seem to end well."""

import ast
import builtins
import functools
import re
from collections.abc import Iterator

from tooldeck.syntax import parse_python

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_PYTHONS_OWN = {*dir(builtins), "__file__"}
_GIVEN = ("row", "today")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_NEVER_CALLED = {"__bool__", "__len__", "__ne__", "__format__", "__setattr__"}  # by the sandbox


@functools.lru_cache(maxsize=64)
def silent_mistake(source: str) -> str | None:
    """Say where the source has something that would be skipped with no error, if it does."""
    module = parsed(source)
    nodes = list(ast.walk(module)) if module else []
    names = {node.name for node in nodes if isinstance(node, ast.AsyncFunctionDef)}
    names -= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    for node in nodes:
        match node:
            case ast.Expr(value=ast.Call(func=ast.Name(id=name)), lineno=line) if name in names:
                return f"Line {line}: {name}() is never awaited, so it would not run."
            case ast.FunctionDef(name=name, lineno=line) if name in _NEVER_CALLED:
                return f"Line {line}: the sandbox would ignore {name}. Use an ordinary method instead."
            case ast.ImportFrom(module="time", lineno=line) if any(it.name == "strptime" for it in node.names):
                return f"Line {line}: strptime would not read dates as Python does. Import time, and use time.strptime."
    return None


@functools.lru_cache(maxsize=64)
def is_ordinary_python(source: str) -> bool:
    """Return whether it ends in a definition, as a module does, or uses none of the names that a program is given."""
    module = parsed(source)
    if module is None:
        return False
    if module.body and isinstance(module.body[-1], _DEFINITIONS):
        return True
    if any(next(_reads_of(name, module), False) for name in _GIVEN):  # it may bind that name too, later on
        return False
    used, own = set(), set(_PYTHONS_OWN)
    for node in ast.walk(module):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            used.add(node.id)
        else:  # nodes keep the name that they bind under one of these
            own.update(getattr(node, field, "") for field in ("id", "name", "asname", "arg"))
    return used <= {name.partition(".")[0] for name in own if isinstance(name, str)}


def _reads_of(name: str, node: ast.AST) -> Iterator[bool]:
    """Yield True for each read of a global name and False for each assignment to it, in the order of running."""
    if isinstance(node, ast.Name) and node.id == name:
        yield isinstance(node.ctx, ast.Load)
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, _SCOPES) and any(binds(name, inner) for inner in ast.walk(node)):
        children = [loop.iter for loop in getattr(node, "generators", [])[:1]]
    first = getattr(node, "iter", None) or getattr(node, "value", None)
    for child in sorted(children, key=lambda child: child is not first):
        yield from _reads_of(name, child)


def binds(name: str, node: ast.AST) -> bool:
    """Return whether a node gives that name a value, as a variable or a parameter."""
    if isinstance(node, ast.Name):
        return node.id == name and isinstance(node.ctx, ast.Store)
    return isinstance(node, ast.arg) and node.arg == name


def parsed(source: str) -> ast.Module | None:
    """Parse a source, or return None if this Python cannot. The sandbox may know a later one."""
    try:
        return parse_python(re.sub(r"\\[ -~]", "__", source))  # Python would warn of an escape such as \d
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
