"""A Toolbox's tools for LlamaIndex agents."""

from typing import TYPE_CHECKING, cast

from tooldeck.agent.options import Approve
from tooldeck.errors import ConfigError
from tooldeck.extras import require_extra
from tooldeck.toolbox.toolbox import Toolbox

if TYPE_CHECKING:
    from llama_index.core.tools import FunctionTool

    from tooldeck.toolbox.tool import McpTool

__all__ = ["as_tools"]


def as_tools(toolbox: Toolbox, *, approve: Approve | None = None) -> "list[FunctionTool]":
    """Return a Toolbox's tools as they are now, over its own sessions. They work while it is open.

    `approve` decides the calls that need approval: True, False, or a function of a PendingCall. Without it they are
    refused, since a LlamaIndex agent has no tooldeck thread to pause in.
    """
    require_extra("llamaindex", "as_tools")
    if not isinstance(toolbox, Toolbox):
        raise ConfigError(f"as_tools takes a Toolbox, not {type(toolbox).__name__}: as_tools(Toolbox(config)).")
    from tooldeck.llamaindex.tool import McpFunctionTool

    tools = cast("list[McpTool]", toolbox.tools())
    view = toolbox.view()
    return [McpFunctionTool(tool, view, approve) for tool in tools]
