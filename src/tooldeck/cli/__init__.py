"""The command line. Commands import what they need when they run, so that `--help` stays quick."""

import atexit
import gc
import io
import logging
import signal
import sys
from typing import Annotated

import typer

from tooldeck.cli import add, batch, compiling, evaluation, project, rag, serve, servers, tasks, threads, tools
from tooldeck.cli.terminal.display import tell
from tooldeck.cli.trust import CheckedCommand, WorkingFolder
from tooldeck.errors import ConfigError, describe
from tooldeck.version import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)

app.command()(tasks.run)
app.command()(tasks.chat)
app.command()(tasks.approve)
app.command()(tasks.deny)
app.command()(servers.servers)
app.command()(add.add)
app.command()(servers.doctor)
app.command()(tools.tools)
app.command()(tools.call)
app.command()(tools.resources)
app.command()(servers.login)
app.command()(project.init)
app.command()(project.prompts)
app.add_typer(threads.app, name="threads")
app.command()(serve.serve)
app.command()(serve.mcp)
app.command()(batch.batch)
app.command()(batch.worker)
app.command("compile")(compiling.compile_template)
app.command("eval")(evaluation.evaluate)
app.add_typer(rag.app, name="rag")
for command in (*app.registered_commands, *threads.app.registered_commands, *rag.app.registered_commands):
    command.cls = CheckedCommand


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tooldeck {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    """Do tasks in plain words through MCP servers."""
    from tooldeck import secrets

    context.obj = WorkingFolder.load()
    secrets.remember_named()


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = getattr(record, "label", "warning")
        tell(f"{label}: {record.getMessage()}" if record.levelno >= logging.WARNING else record.getMessage())


def main() -> None:
    """Run a command. The process is ours here, so this is where its settings are changed."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows pipes default to a code page that may lack Chinese
            stream.reconfigure(encoding="utf-8", errors="replace")
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]  # its own command line, which imports rich
    log = logging.getLogger("tooldeck")
    log.addHandler(_ToStderr())
    log.propagate = False
    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # it remarks on every flaw that it reads past
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwinds, so that servers are closed
    gc.set_threshold(50_000)  # at its usual rate, the collector takes a fifth of the time that imports take
    atexit.register(gc.freeze)  # commands close what they open, and collecting the modules takes up to a second
    try:
        app(prog_name="tooldeck")
    except (ConfigError, OSError) as error:
        tell(f"error: {describe(error)}")
        sys.exit(2)
