"""Tool names that every provider accepts."""

import hashlib
import re

_LEGAL = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


def alias(server: str, tool: str) -> str:
    """Return `server__tool`. It depends on nothing else, so stored threads and provider caches stay valid."""
    name = f"{server}__{tool}"
    if _LEGAL.fullmatch(name) and name.index("__") == len(server):
        return name
    digest = hashlib.sha256(repr((server, tool)).encode()).hexdigest()[:8]
    return f"{_prefix(server)}_{digest}__{_slug(tool)[:38] or 'tool'}"


def may_be_alias_in(server: str, name: str) -> bool:
    """Return whether a name has the form that this server's tools get when `server__tool` will not do."""
    return bool(re.match(rf"{_prefix(server)}_[\da-f]{{8}}__", name))


def _prefix(server: str) -> str:
    prefix = _slug(server)[:14] or "mcp"
    return prefix if prefix[0].isalpha() else f"_{prefix}"


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
