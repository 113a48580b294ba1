"""A server on mcp 2. Arguments: `both`, `modern` (no `initialize`) or `stateless`, then `http` or nothing."""

import asyncio
import socket
import sys
from pathlib import Path
from typing import Annotated

import uvicorn
from mcp import MCPError
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.types import ToolAnnotations
from pydantic import BaseModel, Field


async def refuse_handshake(ctx, call_next):
    if ctx.method == "initialize":
        raise MCPError(-32022, "Unsupported protocol version", {"supported": ["2026-07-28"], "requested": "earlier"})
    return await call_next(ctx)


mcp = MCPServer("modern", log_level="CRITICAL", middleware=[refuse_handshake] if sys.argv[1] == "modern" else None)


class Name(BaseModel):
    name: str


async def ask_name(topic: str) -> Name | Elicit[Name]:
    return Elicit(topic, Name)


@mcp.tool()
def revision(ctx: Context) -> str:
    return ctx.request_context.protocol_version


@mcp.tool()
def greet(topic: str, who: Annotated[Name, Resolve(ask_name)]) -> str:
    return f"Hello {who.name}"


@mcp.tool()
def locate(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    return region


@mcp.tool()
async def grow(ctx: Context) -> str:
    mcp.add_tool(lambda: "new", name="grown")
    await ctx.notify_tools_changed()
    return "grew"


@mcp.tool()
async def sleep(log: str) -> str:
    Path(log).write_text("started", encoding="utf-8")
    try:
        await asyncio.sleep(600)
    finally:
        Path(log).write_text("cancelled", encoding="utf-8")
    return "slept"


@mcp.tool(annotations=ToolAnnotations(destructiveHint=True))
def erase(log: str) -> str:
    with Path(log).open("a", encoding="utf-8") as file:
        file.write("erased\n")
    return "erased"


if sys.argv[2:] == ["http"]:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    app = mcp.streamable_http_app(stateless_http=sys.argv[1] == "stateless")
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
else:
    mcp.run()
