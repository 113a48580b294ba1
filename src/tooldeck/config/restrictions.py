"""Reads what a config forbids, in every client's words. What cannot be enforced is kept, to be warned of."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TypeVar, cast

from tooldeck.config.entry import STATED_EFFECTS, STRICTEST_FIRST, Approval, EffectRule, Restrictions, Rule, ServerEntry
from tooldeck.config.fields import Fields, dig
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import Json

Choice = TypeVar("Choice", bound=str)

_SOUNDS_RESTRICTIVE = re.compile(
    r"allow|deny|denied|block|forbid|restrict|permission|sandbox|(white|black)list|approval|confirm|read.?only"
    r"|tools?.?filter|(only|hidden|selected|include|exclude).*tools",
    re.IGNORECASE,
)
_CURSOR_TOOL = re.compile(r"^Mcp\(([^:()]+):([^()]+)\)$")
_WITH_ARGUMENTS = re.compile(r"(mcp__[^()]+)\(.*\)")
_APPROVALS: dict[str, Approval] = {
    "allow": "allow",
    "true": "allow",
    "deny": "never",
    "reject": "never",
    "false": "never",
}
_GOOSE_MODES: dict[str, Approval] = {"approve": "ask", "chat": "never"}
_SERVERS_ALLOWED = (["mcp", "allowed"], ["allowMCPServers"])
_SERVERS_EXCLUDED = (
    ["mcp", "excluded"],
    ["excludeMCPServers"],
    ["disabledServers"],
    ["disabledMcpServers"],
    ["disabledMcpjsonServers"],
)
_UNENFORCED = (["mcpSettings", "allowedDomains"], ["allowedMcpServers"], ["deniedMcpServers"])
_ONLY_IN_AN_ENTRY = ("approval", "effects", "readOnly", "includeTools", "disabledTools")


def of_entry(name: str, fields: Fields) -> Restrictions:
    """Return the restrictions in one server's entry. Raises ConfigError."""
    allow_lists, excluded = fields.lists("includeTools"), fields.texts("excludeTools")
    unenforced = [key for key in fields.unknown_keys() if _SOUNDS_RESTRICTIVE.search(key) and fields.raw[key]]
    tools = fields.get("tools")
    if isinstance(tools, Mapping):
        lists = Fields(tools)
        if tools.get("include"):
            allow_lists.append(lists.texts("include"))
        off = [tool for tool, value in tools.items() if value is False or dig(value, "enabled") is False]
        excluded += [*lists.texts("exclude"), *off]
        understood = {"include", "exclude", *off}
        unenforced += [f"tools.{tool}" for tool, value in tools.items() if tool not in understood and value is not True]
    elif isinstance(tools, list) and any(isinstance(tool, Mapping) for tool in tools):
        allow_lists.append([str(dig(tool, "name") or tool) for tool in tools])
    else:
        allow_lists += fields.lists("tools")
    if fields.get("available_tools"):  # to Goose, an empty list means all
        allow_lists.append(fields.texts("available_tools"))
    return Restrictions(
        allow_lists=tuple(map(tuple, allow_lists)),
        excluded=tuple(excluded),
        approval=_approval(name, fields),
        effects=tuple(EffectRule(*pair) for pair in _by_glob(name, fields, "effects", STATED_EFFECTS)),
        read_only=fields.flag("readOnly", False),
        unenforced=tuple(unenforced),
    )


def client_rules(data: Mapping[str, Json]) -> tuple[tuple[Rule, ...], ...]:
    """Return the lists that a file sets for all its servers, over names such as `mcp__git__push`."""
    return tuple(tuple(rules) for rules in _client_rules(data) if rules)


def under_name(server: str, lists: Sequence[Sequence[Rule]]) -> tuple[tuple[Rule, ...], ...]:
    """Return the rules with a server's own name where Claude Code has `my_db` for `my.db` or `my db`."""
    respelled = re.compile(f"^mcp__{re.sub(r'[^A-Za-z0-9_-]', '_', server)}(?=__|$)")
    return tuple(
        tuple(Rule(respelled.sub(lambda _: f"mcp__{server}", glob), approval) for glob, approval in rules)
        for rules in lists
    )


def unenforced_in(data: Mapping[str, Json]) -> list[str]:
    """Return the keys outside the entries that restrict servers in ways that tooldeck does not."""
    keys = [".".join(path) for path in _UNENFORCED if dig(data, *path)]
    if str(data.get("GOOSE_MODE") or "auto") not in ("auto", *_GOOSE_MODES):  # in smart_approve, a model judges
        keys.append("GOOSE_MODE")
    if _hooks_a_server(data):
        keys.append("hooks.PreToolUse")
    misplaced = [key for key in _ONLY_IN_AN_ENTRY if data.get(key)]
    keys += [key for key in misplaced if not dig(data, key, "command") and not dig(data, key, "url")]  # not a server
    # As lists, these are an agent's own settings in Kiro and in OpenCode 2.
    return keys + [key for key in ("tools", "permissions") if isinstance(data.get(key), list) and data[key] != ["*"]]


def permits(data: Mapping[str, Json], entry: ServerEntry) -> bool:
    """Return whether the file's lists of servers let this one run."""
    if any(entry.name in _texts(data, *path) for path in _SERVERS_EXCLUDED):
        return False
    if any(_texts(data, *path) and entry.name not in _texts(data, *path) for path in _SERVERS_ALLOWED):
        return False
    arguments = " ".join(entry.args)
    local = {"command": [entry.command, f"{entry.command} {arguments}"], "args": [arguments]}
    facts = {"url": [entry.url]} if entry.url else local
    for rule in _objects(data, "amp.mcpPermissions"):
        patterns = Fields(rule).mapping("matches").items()
        if all(any(fnmatchcase(fact, glob) for fact in facts.get(key, ())) for key, glob in patterns):
            return rule.get("action") == "allow"
    return True


def _by_glob(name: str, fields: Fields, key: str, strictest_first: Sequence[Choice]) -> list[tuple[str, Choice]]:
    """Read a key that gives one choice for all tools, or one for each glob. The pair that decides comes first."""
    given = fields.get(key)
    written = {"*": given} if isinstance(given, str) else fields.mapping(key)
    for glob, choice in written.items():
        if choice not in strictest_first:
            choices = '"{2}", "{1}" or "{0}"'.format(*strictest_first)
            raise ConfigError(f'"{key}" for "{glob}" is "{choice}". Use {choices}.')

    def precedence(pair: tuple[str, Choice]) -> tuple[bool, int, int]:
        """Rank the most specific glob first, wherever it is written, and between equals the strictest."""
        glob, choice = pair
        length = len(glob.removeprefix("mcp__").removeprefix(f"{name}__")) if "*" in glob else 0
        return "*" in glob, -length, strictest_first.index(choice)

    return sorted(((glob, cast("Choice", choice)) for glob, choice in written.items()), key=precedence)


def _approval(name: str, fields: Fields) -> tuple[Rule, ...]:
    rules = [Rule(*pair) for pair in _by_glob(name, fields, "approval", STRICTEST_FIRST)]
    rules += [Rule(tool, "ask") for tool in fields.texts("disabledAutoApproveTools")]
    listed = fields.get("autoApprove")
    trusted = fields.texts("autoApprove") if listed else []
    if listed is True or fields.flag("trust", False):
        trusted = ["*"]
    return (*rules, *(Rule(tool, "allow") for tool in trusted))


def _client_rules(data: Mapping[str, Json]) -> Iterator[list[Rule]]:
    for path in (["permissions", "deny"], ["options", "disabled_tools"]):  # Claude Code, Cursor; Crush
        rules = [_permission(glob, "never") for glob in _texts(data, *path)]
        yield sorted(rules, key=lambda rule: STRICTEST_FIRST.index(rule.approval))
    for path in (["amp.tools.disable"], ["excludeTools"], ["tools", "exclude"]):  # Amp and Gemini take a bare name too
        yield [Rule(prefix + glob, "never") for glob in _texts(data, *path) for prefix in ("", "mcp__*__")]
    yield [_permission(glob, "ask") for glob in _texts(data, "permissions", "ask")]
    amp = _objects(data, "amp.permissions")
    yield [Rule(str(rule.get("tool")), _approval_in(rule.get("action"))) for rule in amp if not rule.get("matches")]
    # These depend on the call's arguments, so a person must judge.
    yield [Rule(str(rule.get("tool")), "ask") for rule in amp if rule.get("matches") and rule.get("action") != "allow"]
    permission, tools = data.get("permission"), data.get("tools")  # OpenCode, where the last match decides
    if isinstance(permission, str):
        yield [Rule("*", _approval_in(permission))]
    if isinstance(permission, Mapping):
        yield [Rule(glob, _approval_in(word)) for glob, word in permission.items()][::-1]
    if isinstance(tools, Mapping):
        yield [Rule(glob, _approval_in(on)) for glob, on in tools.items() if isinstance(on, bool)][::-1]
    if str(data.get("GOOSE_MODE")) in _GOOSE_MODES:
        yield [Rule("*", _GOOSE_MODES[data["GOOSE_MODE"]])]


def _permission(written: str, approval: Approval) -> Rule:
    """Return the rule for one of a client's permissions. If it depends on a call's arguments, a person must judge."""
    conditional = _WITH_ARGUMENTS.fullmatch(written)
    return Rule(conditional[1], "ask") if conditional else Rule(_CURSOR_TOOL.sub(r"mcp__\1__\2", written), approval)


def _hooks_a_server(data: Mapping[str, Json]) -> bool:
    """Return whether Claude Code runs a hook before the calls of some server, which may block them."""
    hooks = dig(data, "hooks", "PreToolUse")
    return isinstance(hooks, list) and any("mcp__" in str(dig(hook, "matcher")) for hook in hooks)


def _approval_in(word: Json) -> Approval:
    if isinstance(word, Mapping):  # by the call's arguments
        approvals = {_approval_in(inner) for inner in word.values()}
        return approvals.pop() if len(approvals) == 1 else "ask"
    return _APPROVALS.get(str(word).lower(), "ask")


def _texts(data: Mapping[str, Json], *path: str) -> list[str]:
    name = ".".join(path)
    return Fields({name: dig(data, *path)}).texts(name)


def _objects(data: Mapping[str, Json], key: str) -> list[Mapping[str, Json]]:
    value = data.get(key) or []
    if not isinstance(value, list) or not all(isinstance(item, Mapping) for item in value):
        raise ConfigError(f'"{key}" must be a list of objects.')
    return value
