"""`serve` and `mcp`: the agent as a server."""

import contextlib
import gc
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tooldeck.cli import options
from tooldeck.cli.options import AgentFlags, with_agent_flags
from tooldeck.cli.terminal.display import tell
from tooldeck.errors import ConfigError
from tooldeck.extras import require_extra

if TYPE_CHECKING:
    from mcp.server.lowlevel import Server

    from tooldeck.serve.access import Access
    from tooldeck.serve.server import WebServer


@with_agent_flags(without=["no_stream"])
def serve(
    *,
    host: Annotated[str, typer.Option(help="Beyond loopback, a key or JWTs must be set up.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    max_runs: options.MaxRuns = options.MAX_RUNS,
    config: options.Config = None,
    flags: AgentFlags,
    verbose: options.Verbose = False,
) -> None:
    """Serve the web page, the HTTP API and an OpenAI-compatible endpoint."""
    from tooldeck import loop
    from tooldeck.config.dotenv import LoadedDotenv

    require_extra("web", "tooldeck serve")
    access, dotenv = _access(host), LoadedDotenv(Path(".env"))
    with flags.make_agent(config) as agent:
        loop.load("tooldeck.serve.server")
        from tooldeck.serve.hosting import address, listen
        from tooldeck.serve.server import WebServer

        with listen(host, port) as listener:
            agent.store.open()  # a wrong database is a mistake to report now, not at the first request
            server = WebServer(agent, listener, access=access, max_runs=max_runs, dotenv=dotenv)
            # The collector stalls every run at once, so it skips the imported modules.
            gc.freeze()
            with contextlib.suppress(KeyboardInterrupt, SystemExit):  # SIGTERM raises the second
                tell(f"Serving on {address(listener)} (Ctrl-C stops it)")
                loop.wait(server.serving)
            _stop(server)


def _access(host: str) -> "Access":
    from tooldeck import loop
    from tooldeck.serve.access import access_for

    access = access_for(host)
    if access.issuer:  # so that a wrong address is warned of now, and not at the first request
        loop.submit(access.issuer.keys.latest())
    return access


def _stop(server: "WebServer") -> None:
    from tooldeck import loop

    try:
        running = len(server.service.runs)
        if running:
            tell(f"Runs still going: {running}. Waiting for them; Ctrl-C stops them now.")
        loop.wait(loop.submit(server.stop()))
    except (KeyboardInterrupt, SystemExit):
        loop.wait(loop.submit(server.stop(0)))


@with_agent_flags(without=["temperature", "top_p", "max_tokens", "no_stream"])
def mcp(
    *,
    http: Annotated[bool, typer.Option("--http", help="Serve streamable HTTP instead of stdio.")] = False,
    host: Annotated[str | None, typer.Option(help="Default: 127.0.0.1. Others need a key or JWTs.")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="Default: 8000. 0 takes any free port.")] = None,
    user: options.User = None,
    credential: options.Credentials = None,
    max_runs: options.MaxRuns = options.MAX_RUNS,
    config: options.Config = None,
    flags: AgentFlags,
    verbose: options.Verbose = False,
) -> None:
    """Serve the agent over MCP, for other agents to delegate to. --host and --port imply --http."""
    from tooldeck import loop
    from tooldeck.cli.terminal.turns import how_to_resume

    _refuse_to_start_itself()
    from tooldeck.serve.mcp_server import AgentServer
    from tooldeck.serve.mcp_transports import StdioFront

    if not verbose:  # they log a traceback when a client merely leaves
        for name in ("mcp.server", "uvicorn"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
    is_http = http or host or port is not None
    stdio = None if is_http else StdioFront()
    host, access = host or "127.0.0.1", None
    if is_http:
        require_extra("web", "tooldeck mcp --http")
        if user is not None or credential:
            raise ConfigError("--user and --credential are for stdio. Over HTTP, each request says whom it is for.")
        access = _access(host)

    def commands_for(thread_id: str | None, owner: str | None) -> list[str]:
        return how_to_resume(thread_id, flags.model, options.OnBehalf(owner, credential))

    behalf, agent = options.OnBehalf(user, credential), flags.make_agent(config)
    with agent, contextlib.suppress(KeyboardInterrupt, SystemExit):  # SIGTERM raises the second
        server = AgentServer(agent, commands_for, max_runs, behalf.options if stdio else None).mcp
        if access:
            _serve_http(server, host, 8000 if port is None else port, access)
            return
        assert stdio
        if sys.stdin.isatty():
            tell("Waiting for an MCP client on stdin. To listen on a port instead, add --http.")
        loop.run(stdio.serve(server))


def _serve_http(server: "Server", host: str, port: int, access: "Access") -> None:
    from tooldeck import loop
    from tooldeck.serve.hosting import address, listen
    from tooldeck.serve.mcp_transports import PATH, HttpFront

    with listen(host, port) as listener:
        transport = HttpFront(server, access)
        serving = loop.submit(transport.serve(listener))
        try:
            tell(f"Serving MCP on {address(listener)}{PATH} (Ctrl-C stops it)")
            loop.wait(serving)
        finally:
            loop.run(transport.stop())
            serving.result()


def _refuse_to_start_itself() -> None:
    """A config that lists `tooldeck mcp` and is also the one that it serves would start copies without end."""
    import psutil

    def identity(process: psutil.Process) -> object:
        with contextlib.suppress(psutil.Error):
            return process.exe(), process.cmdline(), process.cwd()
        return process.pid

    me = psutil.Process()
    for twin in (parent for parent in me.parents() if identity(parent) == identity(me)):
        if twin.environ().get("TOOLDECK_CONFIG") == me.environ().get("TOOLDECK_CONFIG"):
            raise ConfigError("The config starts `tooldeck mcp` on itself. Give that entry another: --config FILE.")
