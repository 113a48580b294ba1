"""The names that tooldeck reads from the environment, a config and a template.

Any word in the source's strings might be a key. It is one if giving it a value changes what is read.
"""

import ast
import contextlib
import functools
import json
import os
import re
import tempfile
from pathlib import Path
from unittest import mock

import tooldeck as package
from support import ROOT
from support.command import tooldeck
from support.servers import write_config
from tooldeck.programs.limits import Limits
from tooldeck.prompts.template import Template

_SOURCE = Path(package.__file__).parent
_SETTING = re.compile(r"TOOLDECK_\w+|MODEL|[A-Z_]+_(KEY|TOKEN|URL|ENDPOINT|DEPLOYMENT|DEPLOYMENT_NAME|API_VERSION)")
_MISFIT = [[]]  # a value that no key takes


@contextlib.contextmanager
def empty_project():
    """A folder to work in, with none of the developer's settings."""
    kept = {name: value for name, value in os.environ.items() if not _SETTING.fullmatch(name)}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        ours = {"TOOLDECK_HOME": str(Path(folder, "home")), "TOOLDECK_TOOL_SEARCH": "keywords"}
        with mock.patch.dict(os.environ, kept | ours, clear=True):
            yield


def printed_json(*args):
    done = tooldeck(*args, "--json")
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


@functools.cache
def _strings(folder):
    nodes = (node for path in folder.rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes())))
    return {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def settings():
    """A name counts where it is a whole string, as it is where it is read, and not where a message mentions it."""
    names = _strings(_SOURCE) | _strings(ROOT / "servers")
    names = (names - {"TOOLDECK_PROGRAM_"}) | {f"TOOLDECK_PROGRAM_{name.upper()}" for name in vars(Limits())}
    yield from (f"setting {name}" for name in names if _SETTING.fullmatch(name))
    names = re.findall(r"\$\{(\w+)", (ROOT / "servers_config.json").read_text(encoding="utf-8"))
    yield from (f"bundled config reads {name}" for name in names if _SETTING.fullmatch(name))


def config_keys():
    """`tooldeck servers` starts nothing and connects to nothing."""
    words = sorted({word for text in _strings(_SOURCE / "config") for word in re.findall(r"\w+", text)})
    remote = {"url": "http://notes.invalid/mcp"}
    places = {
        "local server key": lambda keys: {"command": "python", **keys},
        "remote server key": lambda keys: remote | keys,
        "oauth key": lambda keys: remote | {"oauth": keys},
    }

    def problems(value):
        write_config(**{f"{place} {word}": entry({word: value}) for place, entry in places.items() for word in words})
        return {server["name"]: server["problem"] for server in printed_json("servers")}

    with empty_project():
        unset, given = problems(None), problems(_MISFIT)
    return [name for name in unset if unset[name] != given[name]]


def template_keys():
    words = [text for text in _strings(_SOURCE) if re.fullmatch(r"[a-z][a-z_]*", text)]

    def read(word, value):
        Path("key.md").write_text(f"---\n{word}: {json.dumps(value)}\n---\nHi", encoding="utf-8")
        try:
            return Template.read(Path("key.md"))
        except package.ConfigError as error:
            return str(error)

    values = ("system", True, 7, _MISFIT, {"zh": "text"})
    with empty_project():
        keys = [word for word in words if any(read(word, value) != read(word, "") for value in values)]
    return [f"template key {key}" for key in keys]
