"""A LangGraph ReAct agent over many MCP servers."""

import importlib
from typing import TYPE_CHECKING

from tooldeck.version import __version__ as __version__

if TYPE_CHECKING:
    from tooldeck.agent.agent import Agent
    from tooldeck.agent.one_shot import arun, run
    from tooldeck.agent.result import Event, PendingCall, Result, RunError, ToolCall
    from tooldeck.config.dotenv import load_dotenv
    from tooldeck.errors import ConfigError
    from tooldeck.threads.store import NoSuchThread, ThreadBusy
    from tooldeck.toolbox.listener import Question
    from tooldeck.toolbox.toolbox import Toolbox

__all__ = [
    "Agent",
    "ConfigError",
    "Event",
    "NoSuchThread",
    "PendingCall",
    "Question",
    "Result",
    "RunError",
    "ThreadBusy",
    "ToolCall",
    "Toolbox",
    "arun",
    "load_dotenv",
    "run",
]

# Imported on first use, so that `tooldeck --help` pays for none of them.
_HOMES = {
    "agent.agent": ("Agent",),
    "agent.one_shot": ("run", "arun"),
    "agent.result": ("Event", "PendingCall", "Result", "RunError", "ToolCall"),
    "config.dotenv": ("load_dotenv",),
    "errors": ("ConfigError",),
    "threads.store": ("NoSuchThread", "ThreadBusy"),
    "toolbox.listener": ("Question",),
    "toolbox.toolbox": ("Toolbox",),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"tooldeck.{module}"), name)
    raise AttributeError(f"module 'tooldeck' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
