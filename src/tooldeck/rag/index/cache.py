"""Keeps model replies and vectors, so that no text is paid for twice."""

import json
import sqlite3
import threading
from collections.abc import Collection, Mapping
from pathlib import Path

from tooldeck.errors import ConfigError
from tooldeck.text import digest_of

FORMAT = 1
# Each of these, followed by an owner's name, is the key of a list.
_SOURCES = "sources"  # the digests of the files that the owner's entries were made from
_NEEDED = "needed"  # the keys that the owner's index used


def fingerprint(*parts: object) -> str:
    """Return a digest of the parts. It is stored in caches and indexes, so it must never change."""
    return digest_of(parts)


class Cache:
    """Stores values by key. Each `put` is committed at once, so a killed run loses only the calls under way.

    Several projects may share a cache, so each names itself as an `owner`.
    """

    def __init__(self, folder: Path, owner: str = "") -> None:
        self._sources_key, self._needed_key = _SOURCES + owner, _NEEDED + owner
        path = folder / "tooldeck.sqlite"
        self._lock = threading.Lock()
        self._used: set[str] = set()
        self._database = sqlite3.connect(path, timeout=30, check_same_thread=False)
        try:
            version = self._database.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT:
                raise ConfigError(f"{path} was made by a newer tooldeck. Upgrade this copy.")
            self._database.executescript(
                f"PRAGMA user_version = {FORMAT}; CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB)"
            )
        except sqlite3.DatabaseError as error:
            self.close()
            raise ConfigError(f"The cache {path} cannot be used: {error}. If it is damaged, delete it.") from None
        except ConfigError:
            self.close()
            raise

    def get(self, key: str) -> bytes | None:
        """Return the value, or None."""
        with self._lock:
            self._used.add(key)
            row = self._database.execute("SELECT value FROM entries WHERE key = ?", (key,)).fetchone()
        return bytes(row[0]) if row else None

    def put(self, entries: Mapping[str, bytes]) -> None:
        """Store the entries, all or none."""
        with self._lock, self._database:
            self._database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", entries.items())
            self._used.update(entries)

    def sources(self) -> set[str]:
        """Return the digests of the owner's files whose text may be in the cache."""
        return set(json.loads(self.get(self._sources_key) or b"[]"))

    def set_sources(self, digests: Collection[str]) -> None:
        """Note which of the owner's files may have text in the cache."""
        self.put({self._sources_key: json.dumps(sorted(digests)).encode()})

    def note_needed(self) -> None:
        """Note that the owner's index needs the entries that were read or stored since the cache was opened."""
        self.put({self._needed_key: json.dumps(sorted(self._used)).encode()})

    def erase_unneeded(self) -> None:
        """Erase from the disk every entry that no owner has noted as needed."""
        with self._lock:
            lists = self._database.execute("SELECT value FROM entries WHERE key GLOB ?", [f"{_NEEDED}*"])
            needed = {key for (keys,) in lists for key in json.loads(keys)}
            stored = self._database.execute("SELECT key FROM entries")
            unused = [(key,) for (key,) in stored if key not in needed and not key.startswith((_SOURCES, _NEEDED))]
            with self._database:
                self._database.executemany("DELETE FROM entries WHERE key = ?", unused)
            self._database.execute("VACUUM")  # or their text would stay in the file's free pages

    def close(self) -> None:
        """Close the database."""
        self._database.close()
