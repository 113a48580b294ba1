"""Optional dependencies."""

import functools
import json
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from tooldeck.errors import ConfigError
from tooldeck.jsontypes import JsonObject

_PROOF = {
    "anthropic": "langchain_anthropic",
    "bedrock": "langchain_aws",
    "code": "pydantic_monty",
    "embeddings": "fastembed",
    "gemini": "langchain_google_genai",
    "llamaindex": "llama_index",
    "local": "xllamacpp",
    "postgres": "procrastinate",
    "rag": "graphrag",
    "web": "fastapi",
}


def has_extra(name: str) -> bool:
    """Return whether an extra is installed, without importing it."""
    if name == "mcp2":
        return _mcp_major() >= 2
    return find_spec(_PROOF[name]) is not None


@functools.cache
def _mcp_major() -> int:
    return int(metadata.version("mcp").partition(".")[0])


def require_extra(name: str, purpose: str) -> None:
    """Raise ConfigError, with the way to install it, unless an extra is installed."""
    if has_extra(name):
        return
    if name == "rag" and sys.version_info >= (3, 14):
        raise ConfigError(f'{purpose} needs the "rag" extra, but GraphRAG excludes this Python. Use 3.11 to 3.13.')
    raise ConfigError(f'{purpose} needs the "{name}" extra. Run: {install_command(name)}')


def install_command(extra: str) -> str:
    """Return the command that installs an extra.

    It uses the installer and the source of this copy, since the bare name may be someone else's in an index.
    """
    copy = _distribution()
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    is_uv = copy is not None and (copy.read_text("INSTALLER") or "").strip() == "uv"
    command = f"uv pip install --python {python}" if is_uv else f"{python} -m pip install"
    source = installed_from()
    if isinstance(source, str):
        if not is_uv and sys.platform != "win32":  # there, git takes a host for a network share
            source = source.replace("+file:///", "+file://localhost/")  # Python 3.11's pip refuses a URL with no host
        return f'{command} "tooldeck[{extra}] @ {source}"'
    if source is None:
        return f'{command} ".[{extra}]" (in a clone of tooldeck)'
    if _origin().get("dir_info", {}).get("editable"):
        command += " --editable"
    return f'{command} "{source}[{extra}]"'


def installed_from() -> str | Path | None:
    """Return this copy's URL, or its folder or file if that is still there."""
    origin = _origin()
    url: str = origin.get("url", "")
    if "vcs_info" in origin:
        url = f"{origin['vcs_info']['vcs']}+{url}@{origin['vcs_info']['commit_id']}"
    if url and not url.startswith("file:"):
        return url
    from urllib.request import url2pathname  # brings an HTTP client with it

    path = url2pathname(urlsplit(url).path)
    return Path(path) if path and Path(path).exists() else None


def _distribution() -> metadata.Distribution | None:
    return next(iter(metadata.distributions(name="tooldeck")), None)


def _origin() -> JsonObject:
    copy = _distribution()
    origin: JsonObject = json.loads((copy and copy.read_text("direct_url.json")) or "{}")
    return origin
