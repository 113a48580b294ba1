"""The revisions of MCP, and which of them an entry may be spoken to in."""

from tooldeck.config.entry import ServerEntry
from tooldeck.errors import ConfigError
from tooldeck.extras import has_extra, install_command
from tooldeck.jsontypes import JsonObject

HANDSHAKE = "2025-11-25"  # the last that begins with `initialize`, at which a server may choose an earlier one
MODERN = "2026-07-28"  # it has no sessions, and a server sends no requests of its own

DISCOVER = "server/discover"
TASKS = "io.modelcontextprotocol/tasks"


def check(entry: ServerEntry) -> None:
    """Raise ConfigError if the entry's "protocol" cannot be spoken."""
    if entry.protocol not in ("", HANDSHAKE, MODERN):
        raise ConfigError(f'its "protocol" must be "{HANDSHAKE}" or "{MODERN}", not "{entry.protocol}".')
    if entry.protocol == MODERN and not has_extra("mcp2"):
        raise ConfigError(f'its "protocol" is {MODERN}. {how_to_get_modern()}')
    if entry.protocol == MODERN and entry.transport == "sse":
        raise ConfigError(f'MCP revision {MODERN} has no SSE transport. Use its /mcp address, or remove "protocol".')


def may_switch(entry: ServerEntry) -> bool:
    """Return whether the new revision may be tried where the earlier ones fall short."""
    return not entry.protocol and entry.transport != "sse" and has_extra("mcp2")


def requires_tasks(tool: JsonObject) -> bool:
    """Return whether a listed tool can be called only as a task."""
    execution = tool.get("execution")
    return isinstance(execution, dict) and execution.get("taskSupport") == "required"


def how_to_get_modern() -> str:
    """Return the fix for whatever needs the new revision and does not have it."""
    if has_extra("mcp2"):
        return f'If the server speaks revision {MODERN}, set "protocol": "{MODERN}" in its entry.'
    return f'tooldeck speaks that revision only with the "mcp2" extra. Run: {install_command("mcp2")}'
