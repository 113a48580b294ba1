"""Parses Python source for every part of tooldeck."""

import ast
import os
import threading

_parsing = threading.RLock()  # on Python 3.11, two threads that parse at once can raise SystemError


def parse_python(source: str) -> ast.Module:
    """Parse a source as `ast.parse` does, on one thread at a time."""
    with _parsing:
        return ast.parse(source)


def _replace_lock() -> None:
    global _parsing
    _parsing = threading.RLock()


if hasattr(os, "register_at_fork"):  # the thread that holds the lock does not exist in a child
    os.register_at_fork(after_in_child=_replace_lock)
