"""Keeps model replies and vectors, so that no text is paid for twice."""

import sqlite3
import threading
from collections.abc import Mapping
from pathlib import Path

from tooldeck.errors import ConfigError
from tooldeck.text import digest_of

FORMAT = 1


def fingerprint(*parts: object) -> str:
    """Stored in caches and indexes, so it must never change."""
    return digest_of(parts)


class Cache:
    """Each `put` is committed at once, so a killed run loses only the calls that were under way."""

    def __init__(self, folder: Path) -> None:
        path = folder / "tooldeck.sqlite"
        self._lock = threading.Lock()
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
        """The value, or None."""
        with self._lock:
            row = self._database.execute("SELECT value FROM entries WHERE key = ?", (key,)).fetchone()
        return bytes(row[0]) if row else None

    def put(self, entries: Mapping[str, bytes]) -> None:
        """Store the entries, all or none."""
        with self._lock, self._database:
            self._database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", entries.items())

    def close(self) -> None:
        """Close the database."""
        self._database.close()
