"""Applies an entry's restrictions to its server's tools: which are offered, and which ask."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import chain

from tooldeck.config.entry import STRICTEST_FIRST, Approval, ServerEntry
from tooldeck.errors import did_you_mean
from tooldeck.jsontypes import JsonObject
from tooldeck.toolbox import names
from tooldeck.toolbox.effects import Assessment, assess


def assessment_for(entry: ServerEntry, definition: JsonObject) -> Assessment:
    """Return what a server's tool does, with the approval that the config gives it."""
    limits, tool = entry.restrictions, definition["name"]

    def applies(glob: str, *, permits: bool) -> bool:
        return matches(glob, entry.name, tool) if permits else restricts(glob, entry.name, tool)

    stated = next((effect for glob, effect in limits.effects if applies(glob, permits=effect == "read")), None)
    assessment = assess(definition, stated)
    is_listed = all(any(applies(glob, permits=True) for glob in globs) for globs in limits.allow_lists)
    is_excluded = any(applies(glob, permits=False) for glob in limits.excluded)
    if not is_listed or is_excluded or (limits.read_only and not assessment.is_marked_read):
        return replace(assessment, approval="never")
    approvals = [approval for glob, approval in limits.approval if applies(glob, permits=approval == "allow")][:1]
    for rules in limits.client_rules:
        first = next((rule for rule in rules if _matches_in_full(rule.glob, entry.name, tool)), None)
        if first and first.approval != "allow":  # rules from outside the entry only ever narrow
            approvals.append(first.approval)
    return replace(assessment, approval=min(approvals, key=STRICTEST_FIRST.index, default=None))


def approval_for(entry: ServerEntry, definition: JsonObject) -> Approval:
    """Return the approval of a tool as a whole. A tool that any restriction keeps out is `never`."""
    return assessment_for(entry, definition).approval_of()


def idle_restrictions(entry: ServerEntry, definitions: Sequence[JsonObject]) -> Iterator[str]:
    """Yield a warning for each restriction that matches none of the server's tools, and so may be misspelt."""
    limits, server = entry.restrictions, entry.name
    tools = [definition["name"] for definition in definitions]
    tests: list[tuple[str, Callable[[str, str, str], bool]]] = [(glob, matches) for glob in chain(*limits.allow_lists)]
    tests += [(glob, restricts) for glob in limits.excluded]
    tests += [(glob, restricts) for glob, approval in limits.approval if approval != "allow"]
    tests += [(glob, matches if effect == "read" else restricts) for glob, effect in limits.effects]
    idle = [glob for glob, test in tests if glob != "*" and not any(test(glob, server, tool) for tool in tools)]
    for glob, approval in chain(*limits.client_rules):
        # The others are about the client's own tools, or another server's.
        is_meant = approval != "allow" and glob.startswith((f"{server}_", f"mcp_{server}_", f"mcp__{server}__"))
        if is_meant and not any(_matches_in_full(glob, server, tool) for tool in tools):
            idle.append(glob)
    for glob in dict.fromkeys(idle):
        advice = did_you_mean(glob.rpartition("__")[2], tools) or " Correct it or remove it."
        yield f'Server "{server}": the restriction "{glob}" matches none of its tools.{advice}'
    if () in limits.allow_lists and tools:
        yield f'Server "{server}": its list of allowed tools is empty, so none is offered. List some, or disable it.'
    if limits.read_only and tools and not any(assessment_for(entry, tool).is_marked_read for tool in definitions):
        yield f'Server "{server}" is "readOnly" but marks no tool so, and none is offered. Name the reads in "effects".'


def matches(glob: str, server: str, tool: str, *, as_only: bool = False) -> bool:
    """Return whether a glob matches a tool.

    A glob with no `__` is about the tool's own name, or `git*` would match every tool of the server `git`.
    With `as_only`, it is read as in `only`, where a pattern begins with a server's name.
    """
    spellings = [] if as_only else [tool]
    if as_only or "__" in glob:
        spellings += [names.alias(server, tool), f"{server}__{tool}"]
    # Claude's name has a third part, whose server `*__write*` must not take for the tool.
    if not as_only and (glob.startswith("mcp") or glob.count("__") > 1):
        spellings.append(f"mcp__{server}__{tool}")
    return any(name == glob or fnmatchcase(name, glob) for name in spellings)


def restricts(glob: str, server: str, tool: str) -> bool:
    """Return whether a glob that holds tools back matches this one.

    It errs on the safe side: any glob with `__` is tried on Claude's name too, whichever part it may have meant.
    """
    return matches(glob, server, tool) or ("__" in glob and fnmatchcase(f"mcp__{server}__{tool}", glob))


def _matches_in_full(glob: str, server: str, tool: str) -> bool:
    """Match a tool by the names that other clients give it. `mcp__git` alone means the whole server."""
    prefixes = (f"{server}_", f"{server}__", f"mcp_{server}_", f"mcp__{server}__")
    return glob == f"mcp__{server}" or any(fnmatchcase(prefix + tool, glob) for prefix in prefixes)
