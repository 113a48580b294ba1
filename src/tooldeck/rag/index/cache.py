"""Keeps model replies and vectors, so that no text is paid for twice."""

import json
import sqlite3
import threading
from collections.abc import Collection, Mapping
from pathlib import Path

from tooldeck.errors import ConfigError
from tooldeck.text import digest_of

FORMAT = 1
_SOURCES = "sources"  # the key under which are the digests of the files that the other entries were made from


def fingerprint(*parts: object) -> str:
    """Return a digest of the parts. It is stored in caches and indexes, so it must never change."""
    return digest_of(parts)


class Cache:
    """Stores values by key. Each `put` is committed at once, so a killed run loses only the calls under way."""

    def __init__(self, folder: Path) -> None:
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
        """Return the digests of the files whose text may be in it."""
        return set(json.loads(self.get(_SOURCES) or b"[]"))

    def set_sources(self, digests: Collection[str]) -> None:
        """Note which files' text may be in it."""
        self.put({_SOURCES: json.dumps(sorted(digests)).encode()})

    def erase_unused(self) -> None:
        """Erase from the disk every entry that was neither read nor stored since the cache was opened."""
        with self._lock:
            unused = [row for row in self._database.execute("SELECT key FROM entries") if row[0] not in self._used]
            with self._database:
                self._database.executemany("DELETE FROM entries WHERE key = ?", unused)
            self._database.execute("VACUUM")  # or their text would stay in the file's free pages

    def close(self) -> None:
        """Close the database."""
        self._database.close()
