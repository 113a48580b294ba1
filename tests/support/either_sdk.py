"""The names that the tests' servers and clients need, from whichever major of the MCP SDK is installed."""

from importlib import metadata

from mcp import types
from mcp.server.lowlevel import Server

IS_MCP2 = not metadata.version("mcp").startswith("1.")

if IS_MCP2:
    from mcp.server.mcpserver import Context, Image
    from mcp.server.mcpserver import MCPServer as FastMCP
    from mcp.server.mcpserver.exceptions import ToolError
else:
    from mcp.server.fastmcp import Context, FastMCP, Image
    from mcp.server.fastmcp.exceptions import ToolError

__all__ = ["IS_MCP2", "Context", "FastMCP", "Image", "ToolError", "as_sent", "plain_server"]


def as_sent(model):
    """One of the SDK's models as JSON, whose keys are the same under both majors."""
    return model.model_dump(mode="json", by_alias=True)


def plain_server(name, list_tools, call_tool):
    """A low-level server. `call_tool` returns content blocks, or raises ValueError for an error result."""
    if not IS_MCP2:
        server = Server(name)
        server.list_tools()(list_tools)
        server.call_tool()(call_tool)
        return server

    async def on_list(context, params):
        return types.ListToolsResult(tools=await list_tools())

    async def on_call(context, params):
        try:
            return types.CallToolResult(content=await call_tool(params.name, params.arguments or {}))
        except ValueError as error:
            return types.CallToolResult(content=[types.TextContent(type="text", text=str(error))], isError=True)

    return Server(name, on_list_tools=on_list, on_call_tool=on_call)
