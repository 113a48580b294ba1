"""An ordinary FastMCP server with a tool for each behaviour under test. Arguments: [TRANSPORT [PORT]]."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import uvicorn
from either_sdk import Context, FastMCP, ToolError
from mcp.types import SamplingMessage, TextContent, ToolAnnotations
from pydantic import BaseModel

mcp = FastMCP("lab", instructions="Lab numbers are exact.", log_level="ERROR")
calls = 0


def note(path, text):
    if path:
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(f"{text}\n")


@mcp.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@mcp.tool()
def echo(text: str, times: int = 1) -> str:
    """Repeat a text."""
    return text * times


@mcp.tool()
def count() -> int:
    """Count the calls in this process."""
    global calls
    calls += 1
    return calls


@mcp.tool()
def pid() -> int:
    """This process's id."""
    return os.getpid()


@mcp.tool()
def environment(name: str) -> str:
    """Read a variable."""
    return os.environ.get(name, "(unset)")


@mcp.tool()
def fail() -> str:
    """Raise an error."""
    raise ToolError("it broke")


@mcp.tool()
def crash(log: str = "") -> str:
    """Exit in the middle of the call."""
    note(log, "crashed")
    os._exit(3)


@mcp.tool()
async def sleep(seconds: float, log: str = "") -> str:
    """Wait, noting in a file when it starts and if it is cancelled."""
    note(log, "started")
    try:
        await asyncio.sleep(seconds)
    except asyncio.CancelledError:
        note(log, "cancelled")
        raise
    return "slept"


@mcp.tool()
async def block(seconds: float) -> str:
    """Hold up the whole server."""
    time.sleep(seconds)  # on its loop, since mcp 2 would give a plain function a thread
    return "blocked"


@mcp.tool()
def spawn() -> int:
    """Start a grandchild that ignores its parent's end."""
    return subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], stdin=subprocess.DEVNULL).pid


@mcp.tool()
def record(log: str, text: str) -> str:
    """Append a line to a file."""
    note(log, text)
    return f"recorded {text}"


@mcp.tool(annotations=ToolAnnotations(destructiveHint=True))
def erase(log: str, text: str = "erased") -> str:
    """Like record, but marked destructive."""
    note(log, text)
    return text


@mcp.tool()
async def grow(ctx: Context) -> str:
    """Add the tool `grown`."""
    mcp.add_tool(lambda: "new", name="grown", description="A late tool.")
    await ctx.session.send_tool_list_changed()
    return "grew"


@mcp.tool()
async def report(ctx: Context) -> str:
    """Send progress and a log message."""
    await ctx.report_progress(1, 2, "half way")
    await ctx.info("working")
    return "reported"


class Person(BaseModel):
    name: str
    age: int = 30


@mcp.tool()
async def interview(ctx: Context, insist: bool = False) -> str:
    """Ask the user a question."""
    answer = await ctx.elicit("Who are you?", Person)
    if insist and answer.action != "accept":
        raise ToolError("nobody answered")
    return f"{answer.data.name}, {answer.data.age}" if answer.action == "accept" else answer.action


@mcp.tool()
async def consult(question: str, ctx: Context) -> str:
    """Ask the client's model."""
    message = SamplingMessage(role="user", content=TextContent(type="text", text=question))
    return (await ctx.session.create_message([message], max_tokens=50)).content.text


if __name__ == "__main__":
    note(os.environ.get("LAB_STARTS"), os.getpid())
    if len(sys.argv) == 1:
        mcp.run()
    else:
        listener = socket.create_server(("127.0.0.1", int(sys.argv[2]) if len(sys.argv) > 2 else 0))
        print(listener.getsockname()[1], flush=True)
        app = mcp.sse_app() if sys.argv[1] == "sse" else mcp.streamable_http_app()
        uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
