"""What a program's source shows and running it does not: mistakes by which it would end well, having done nothing."""

import ast
import builtins
import functools
import re

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_PYTHONS_OWN = {*dir(builtins), "__file__"}


@functools.lru_cache(maxsize=64)
def forgotten_await(source: str) -> str | None:
    """Says where it calls an async function of its own and drops the call, which therefore never runs."""
    module = parsed(source)
    nodes = list(ast.walk(module)) if module else []
    names = {node.name for node in nodes if isinstance(node, ast.AsyncFunctionDef)}
    names -= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    for node in nodes:
        match node:
            case ast.Expr(value=ast.Call(func=ast.Name(id=name)), lineno=line) if name in names:
                return f"Line {line}: {name}() is never awaited, so it would not run."
    return None


@functools.lru_cache(maxsize=64)
def is_ordinary_python(source: str) -> bool:
    """It ends in a definition, as a module does, or it uses none of the names that only a program is given."""
    module = parsed(source)
    if module is None:
        return False
    if module.body and isinstance(module.body[-1], _DEFINITIONS):
        return True
    used, own = set(), set(_PYTHONS_OWN)
    for node in ast.walk(module):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            used.add(node.id)
        else:  # nodes keep the name that they bind under one of these
            own.update(getattr(node, field, "") for field in ("id", "name", "asname", "arg"))
    return used <= {name.partition(".")[0] for name in own if isinstance(name, str)}


def parsed(source: str) -> ast.Module | None:
    """None if this Python cannot read it. The sandbox may know a later one, or else will say what is wrong."""
    try:
        return ast.parse(re.sub(r"\\[^\r\n]", "__", source))  # Python would print a warning for an escape such as \d
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
