"""Which tools a run may use. A scope can be narrowed, and never widened."""

from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Self

from tooldeck.errors import ConfigError, did_you_mean
from tooldeck.jsontypes import JsonObject
from tooldeck.toolbox import names, policy
from tooldeck.toolbox.effects import assessment_of

Only = str | Sequence[str] | Set[str]

_EXACTLY = "tool:"
_MOST_PATTERNS = 500
_LONGEST_PATTERN = 200


@dataclass(frozen=True)
class Scope:
    """The tools that a run may use.

    A pattern is a server's name, or a glob over `server__tool`, or over the name of the user's own tool.
    """

    only: tuple[tuple[str, ...], ...] = ()  # a tool must match a pattern of every list
    read_only: bool = False

    def narrowed(self, only: Only | None = None, read_only: bool | None = None) -> Self:
        """Return this scope with further limits. Raises ConfigError."""
        if not isinstance(read_only, bool | None):
            raise ConfigError("read_only must be true or false.")
        lists = self.only if only is None else (*self.only, patterns_in(only))
        return type(self)(tuple(dict.fromkeys(lists)), self.read_only or bool(read_only))

    def within(self, stored: JsonObject) -> Self:
        """Return this scope narrowed by another, which was stored as JSON."""
        scope = self.narrowed(read_only=stored.get("read_only"))
        for patterns in stored.get("only", ()):
            scope = scope.narrowed(patterns)
        return scope

    def reaches(self, server: str) -> bool:
        """Return whether any tool of that server could be in scope, whatever it turns out to offer."""
        return all(any(_may_match(pattern, server) for pattern in patterns) for patterns in self.only)

    def covers(self, server: str) -> bool:
        """Return whether the scope names the whole server. Only then are its resources and prompts in scope."""
        return all(any(_names_all_of(pattern, server) for pattern in patterns) for patterns in self.only)

    def allows(self, tool: object) -> bool:
        """Return whether the tool may be offered and called."""
        if self.read_only and not assessment_of(tool).is_marked_read:
            return False
        return all(any(_matches(pattern, tool) for pattern in patterns) for patterns in self.only)

    def mistakes(self, tools: Sequence[object], listed: Collection[str], unlisted: Collection[str]) -> Iterator[str]:
        """Yield a warning for each pattern that matches nothing. `tools` are the user's and the `listed` servers'."""
        for pattern in dict.fromkeys(pattern for patterns in self.only for pattern in patterns):
            is_possible = pattern in listed or any(_may_match(pattern, server) for server in unlisted)
            if not is_possible and not any(_matches(pattern, tool) for tool in tools):
                hint = self._hint_for(pattern, [*listed, *unlisted], tools)
                advice = hint or ' Give a server\'s name, or a glob such as "files__read_*".'
                yield f'"{pattern}" in only matches no server or tool.{advice}'
        if self.read_only and tools and not any(map(self.allows, tools)):
            yield 'No tool in scope is marked readOnlyHint, so read_only leaves none. Name the reads in "effects".'

    def _hint_for(self, pattern: str, servers: Sequence[str], tools: Sequence[object]) -> str:
        """Suggest a name, but only one that the rest of the scope would let in."""
        rest = replace(self, only=tuple(patterns for patterns in self.only if pattern not in patterns))
        return did_you_mean(pattern, [*filter(rest.reaches, servers), *map(name_of, filter(rest.allows, tools))])


def patterns_in(only: object) -> tuple[str, ...]:
    """Return the patterns that `only` gives. Raises ConfigError."""
    patterns = [only] if isinstance(only, str) else only
    if not isinstance(patterns, Sequence | Set) or not all(isinstance(pattern, str) for pattern in patterns):
        raise ConfigError('only must list servers\' names or globs, such as ["db", "files__read_*"].')
    if len(patterns) > _MOST_PATTERNS or any(len(pattern) > _LONGEST_PATTERN for pattern in patterns):
        raise ConfigError(f"only is limited to {_MOST_PATTERNS} patterns of {_LONGEST_PATTERN} characters. Use globs.")
    return tuple(pattern.strip() for pattern in patterns)


def name_of(tool: object) -> str:
    """Return the name of a LangChain tool, a function, or a provider's own tool, which is a dict."""
    if isinstance(tool, Mapping):
        return str(tool.get("function", tool).get("name") or tool.get("type"))
    return str(getattr(tool, "name", None) or getattr(tool, "__name__", ""))


def pattern_for(tool: object) -> str:
    """Return a pattern that matches this tool and no server, as a bare name might."""
    return _EXACTLY + name_of(tool)


def matches_named(pattern: str, server: str, tool: str) -> bool:
    """Return whether a pattern matches a server's tool, given by that server's name for it."""
    return _names_all_of(pattern, server) or policy.matches(pattern, server, tool, as_only=True)


def _metadata_of(tool: object) -> JsonObject:
    return getattr(tool, "metadata", None) or {}


def _matches(pattern: str, tool: object) -> bool:
    if pattern == pattern_for(tool):
        return True
    known, name = _metadata_of(tool), name_of(tool)
    if "server" in known and "tool" in known and matches_named(pattern, known["server"], known["tool"]):
        return True
    return pattern == name or fnmatchcase(name, pattern)


def _names_all_of(pattern: str, server: str) -> bool:
    is_open_ended = pattern.endswith("*") and fnmatchcase(f"{server}__", pattern)
    return is_open_ended or pattern in (server, f"{server}__*")


def _may_match(pattern: str, server: str) -> bool:
    """Return whether some beginning of the pattern matches the beginning that all the server's tools have."""
    if _names_all_of(pattern, server) or pattern.startswith(f"{server}__"):
        return True
    if names.may_be_alias_in(server, pattern):
        return True
    return any(fnmatchcase(f"{server}__", pattern[:end]) for end in range(1, len(pattern) + 1))
