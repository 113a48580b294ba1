"""Where tooldeck finds its own files and keeps its state."""

import os
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).resolve().parent.parent


def bundled() -> Path:
    """Return the default project: agent.py, servers_config.json, servers/, prompts/ and ragroot/."""
    packaged = _PACKAGE / "_bundled"
    return packaged if packaged.is_dir() else _PACKAGE.parent.parent


def home(*parts: str) -> Path:
    """Return a state folder under TOOLDECK_HOME, created for its owner alone."""
    for folder in (in_home(), in_home(*parts)):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def in_home(*parts: str) -> Path:
    """Return a path under TOOLDECK_HOME, to read from. It creates nothing, so it may be used on a loop."""
    chosen = os.environ.get("TOOLDECK_HOME")
    root = Path(chosen).expanduser().absolute() if chosen else platformdirs.user_data_path("tooldeck", appauthor=False)
    return root.joinpath(*parts)
