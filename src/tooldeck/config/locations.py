"""Where tooldeck finds its own files and keeps its state."""

import functools
import os
from pathlib import Path

import platformdirs

from tooldeck.files import make_private

RAG_SETTINGS_FILES = ("settings.yaml", "settings.yml", "settings.json")  # GraphRAG's, in the order that they are tried
_PACKAGE = Path(__file__).resolve().parent.parent


@functools.cache
def bundled() -> Path:
    """Return the default project: agent.py, servers_config.json, servers/, prompts/ and ragroot/."""
    packaged = _PACKAGE / "_bundled"
    return packaged if packaged.is_dir() else _PACKAGE.parent.parent


def home(*parts: str) -> Path:
    """Return a state folder under TOOLDECK_HOME, which only its owner can enter.

    TOOLDECK_HOME itself may be a folder with other uses, so it keeps its mode if it exists.
    """
    folder = in_home()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for part in parts:
        folder /= part
        folder.mkdir(mode=0o700, exist_ok=True)
        make_private(folder)
    return folder


def in_home(*parts: str) -> Path:
    """Return a path under TOOLDECK_HOME, to read from. It creates nothing, so it may be used on a loop."""
    chosen = os.environ.get("TOOLDECK_HOME")
    root = Path(chosen).expanduser().absolute() if chosen else platformdirs.user_data_path("tooldeck", appauthor=False)
    return root.joinpath(*parts)
