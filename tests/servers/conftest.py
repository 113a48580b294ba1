"""Runs the bundled servers as real subprocesses, and calls them with the MCP SDK's clients."""

import contextlib
import functools
import importlib
import re
import subprocess
import sys

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import ClientSession, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.stdio import get_default_environment, stdio_client
from mcp.client.streamable_http import streamable_http_client
from support.either_sdk import as_sent

from tooldeck.config.locations import bundled

SERVERS = bundled() / "servers"


class Client:
    def __init__(self, portal, session, log):
        self.portal, self.session, self.log = portal, session, log

    def tools(self):
        return {tool.name: tool for tool in self.portal.call(self.session.list_tools).tools}

    def call(self, tool, **arguments):
        return self.portal.call(self.session.call_tool, tool, arguments)

    def text(self, tool, **arguments):
        result = self.call(tool, **arguments)
        assert not as_sent(result)["isError"], result.content
        return "".join(block.text for block in result.content)

    def error(self, tool, **arguments):
        result = self.call(tool, **arguments)
        assert as_sent(result)["isError"], result.content
        return result.content[0].text

    def stderr(self):
        return self.log.read_text(encoding="utf-8")


@contextlib.contextmanager
def _listening(command, environment):
    """Yields the URL that the server announces, and checks that it says nothing else."""
    environment = get_default_environment() | environment
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, encoding="utf-8") as server:
        try:
            yield re.search(r"http://\S+", server.stderr.readline())[0]
        finally:
            server.terminate()
        assert server.stderr.read() == ""


@contextlib.asynccontextmanager
async def _session(connection):
    async with connection as (read, write, *_), ClientSession(read, write) as session:
        await session.initialize()
        yield session


@contextlib.contextmanager
def _connect(folders, name, environment=None, transport="stdio"):
    script, log = str(SERVERS / f"{name}_server.py"), folders.mktemp("log") / "stderr"
    with contextlib.ExitStack() as stack:
        if transport == "stdio":
            parameters = StdioServerParameters(command=sys.executable, args=[script], env=environment)
            connection = stdio_client(parameters, stack.enter_context(log.open("w", encoding="utf-8")))
        else:
            command = [sys.executable, script, "--transport", transport, "--port", "0"]
            url = stack.enter_context(_listening(command, environment or {}))
            connection = sse_client(url) if transport == "sse" else streamable_http_client(url)
        portal = stack.enter_context(start_blocking_portal())
        yield Client(portal, stack.enter_context(portal.wrap_async_context_manager(_session(connection))), log)


@pytest.fixture(scope="session")
def connect(tmp_path_factory):
    """`with connect("weather", environment, transport) as client`."""
    return functools.partial(_connect, tmp_path_factory)


@pytest.fixture(scope="session")
def import_server():
    """For property tests, which make too many calls for a subprocess."""

    def load(name):
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(SERVERS)
            patch.setattr("logging.basicConfig", lambda **options: None)  # FastMCP would set up this process's log
            return importlib.import_module(f"{name}_server")

    return load
