"""What a server offers, cached on disk so that it need not start until it is called."""

import contextlib
import functools
import json
import os
import shutil
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from tooldeck import files
from tooldeck.config.entry import ServerEntry
from tooldeck.config.locations import home
from tooldeck.extras import has_extra
from tooldeck.jsontypes import JsonObject
from tooldeck.secrets import Secrets
from tooldeck.text import digest_of

_FORMAT = 2
_MAX_AGE = 24 * 3600
_MAX_AGE_OF_HANG = 3600


@dataclass(frozen=True)
class Catalogue:
    """A server's tools and prompts, as it listed them."""

    tools: list[JsonObject] = field(default_factory=list)
    prompts: list[JsonObject] = field(default_factory=list)
    instructions: str = ""
    has_resources: bool = False
    hides_a_secret: bool = False

    def without(self, secrets: Secrets) -> "Catalogue":
        """Return a copy with the secrets hidden in its descriptions and defaults."""
        written = json.dumps(vars(self))
        if secrets.hide(written) == written:
            return self
        tools, prompts = secrets.hide_in_schema([self.tools, self.prompts])
        shown = replace(self, tools=tools, prompts=prompts, instructions=secrets.hide(self.instructions))
        return self if shown == self else replace(shown, hides_a_secret=True)


@dataclass(frozen=True)
class Hang:
    """A start that never ended, which later runs need not wait for again."""

    problem: str
    seconds: float  # the startupTimeout that it had


def has_name(item: object) -> bool:
    """Return whether a listed tool, prompt or resource can be used at all."""
    return isinstance(item, dict) and isinstance(item.get("name"), str)


class CatalogueCache:
    """Keeps a catalogue on disk. A file that is missing, damaged or unwritable costs only one server start."""

    def __init__(self, entry: ServerEntry) -> None:
        self._entry = entry
        may_differ_by_user = entry.user_variables or (entry.is_personal and entry.url)
        self._is_shareable = not (entry.connection or entry.server or may_differ_by_user)
        self._stamps_of_args = [_stamp(entry.cwd / word) for word in entry.args]  # as they were before it started

    def load(self) -> Catalogue | Hang | None:
        """Return what is stored, if it is fresh and whole. Damage may leave valid JSON, hence the digest."""
        if not self._is_shareable:
            return None
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
            path = self._path()
            stored, age = json.loads(path.read_bytes()), time.time() - path.stat().st_mtime
            if stored.pop("stamps") != self._stamps or stored.pop("digest") != digest_of(stored):
                return None
            if "problem" in stored:
                return Hang(**stored) if age < _MAX_AGE_OF_HANG else None
            return Catalogue(**stored) if age < _MAX_AGE else None
        return None

    def save(self, known: Catalogue | Hang) -> None:
        """Store what is known, unless the server showed it behind a user's own auth, and so for them alone."""
        if not self._is_shareable:
            return
        with contextlib.suppress(OSError), files.replacing(self._path()) as draft:
            stored = {"stamps": self._stamps, "digest": digest_of(vars(known)), **vars(known)}
            draft.write_text(json.dumps(stored), encoding="utf-8")

    def forget(self) -> None:
        """Delete what is stored, so that the next process tries the server itself."""
        with contextlib.suppress(OSError):
            self._path().unlink()

    @functools.cached_property
    def _program(self) -> str:
        """The program's full path. It is looked for late, since a cache is made on a loop."""
        return shutil.which(self._entry.command) or self._entry.command

    @functools.cached_property
    def _stamps(self) -> list[list[int] | None]:
        return [_stamp(self._entry.cwd / self._program), *self._stamps_of_args]

    def _path(self) -> Path:
        entry = self._entry
        identity = [_FORMAT, [self._program, *entry.args], entry.env, str(entry.cwd), entry.url, entry.headers]
        identity += [entry.protocol, has_extra("mcp2")]  # a server may offer other tools in another revision
        return home("cache", "catalogues") / f"{digest_of(identity)[:32]}.json"


def _stamp(path: Path) -> list[int] | None:
    """Return a file's time and size, since an edited script or an upgraded program may offer other tools."""
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on an argument too long to be a name
        return None
    status = path.stat()
    return [status.st_mtime_ns, status.st_size]
