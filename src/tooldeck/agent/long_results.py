"""Cuts results that are too long for the model, and keeps the whole for it to page through or search."""

import re
import threading
import uuid
from typing import NamedTuple

from tooldeck.errors import ConfigError
from tooldeck.text import count_tokens

TOOL = "read_result"
MAX_KEPT_CHARACTERS = 64 * 1024 * 1024  # in memory, oldest out first
_AROUND = 150
_NOTICE = re.compile(rf"\[Cut: [\d,]+ of [\d,]+ characters remain\. For more, call {TOOL} with .*\]")


class Cut(NamedTuple):
    """A result's first page, with a notice, and the id of the whole."""

    key: str
    page: str


class _Kept(NamedTuple):
    text: str
    page_length: int
    user: str | None
    thread_id: str | None


def not_kept(key: str) -> str:
    """The same words for a result that is gone and for another conversation's."""
    return f'No result "{key}" is kept now. Call the tool that gave it again.'


def without_notice(page: str) -> str:
    """Return a page without its last line if it was cut, which tells the model how to read on."""
    text, _, last_line = page.rpartition("\n")
    return text if _NOTICE.fullmatch(last_line) else page


class LongResults:
    """Keeps the texts that were cut for the model. Each method takes time in proportion to the text."""

    def __init__(self) -> None:
        self._kept: dict[str, _Kept] = {}
        self._lock = threading.Lock()

    def cut(self, text: str, tokens: int, user: str | None, thread_id: str | None) -> Cut | None:
        """Keep a text and return its first page, or return None if it fits as it is."""
        if count_tokens(text) <= tokens:
            return None
        key = uuid.uuid4().hex[:12]
        self.keep(key, text, tokens, user, thread_id)
        return Cut(key, self.read(key))

    def keep(self, key: str, text: str, tokens: int, user: str | None, thread_id: str | None) -> None:
        """Keep a text in pages of about that many tokens. One that is kept already stays as it is."""
        kept = _Kept(text, len(text) * tokens // max(1, count_tokens(text)) * 9 // 10, user, thread_id)
        with self._lock:
            self._kept.setdefault(key, kept)
            while len(self._kept) > 1 and sum(len(kept.text) for kept in self._kept.values()) > MAX_KEPT_CHARACTERS:
                del self._kept[next(iter(self._kept))]

    def is_kept_for(self, user: str | None, key: str) -> bool:
        """Whether it is that user's. Messages that name it prove nothing, since a caller may have written them."""
        kept = self._kept.get(key)
        return kept is not None and kept.user == user

    def whole(self, user: str | None, key: str | None) -> str | None:
        """Return a text, if it is still kept and is that user's."""
        kept = self._kept.get(key or "")
        return kept.text if kept and kept.user == user else None

    def forget(self, user: str | None, thread_id: str) -> None:
        """Drop the results of a thread that was deleted."""
        with self._lock:
            gone = (user, thread_id)
            self._kept = {key: kept for key, kept in self._kept.items() if (kept.user, kept.thread_id) != gone}

    def read(self, key: str, offset: int = 0, search: str = "") -> str:
        """A page, or the places where `search` occurs. Raises ConfigError."""
        kept = self._kept.get(key)
        if kept is None:
            raise ConfigError(not_kept(key))
        text, page = kept.text, kept.page_length
        offset = max(0, offset)
        if search:
            return _search(text, search[:200], offset, most=max(1, min(20, page // (4 * _AROUND))))
        end = offset + page
        if end >= len(text):
            return text[offset:] or f"The result ends at offset {len(text)}."
        return (
            f"{text[offset:end]}\n[Cut: {len(text) - end:,} of {len(text):,} characters remain. "
            f'For more, call {TOOL} with id "{key}" and either offset {end} or a search.]'
        )


def _search(text: str, wanted: str, offset: int, most: int) -> str:
    """`str.find` is linear, which a regular expression that ignores case is not."""
    haystack, needle = _lower(text), _lower(wanted)
    found: list[str] = []
    start = haystack.find(needle, offset)
    while start >= 0 and len(found) < most:
        end = start + len(needle)
        found.append(f"[offset {start}] {text[max(0, start - _AROUND) : end + _AROUND]}")
        start = haystack.find(needle, end)
    return "\n".join(found) or f'"{wanted}" does not occur after offset {offset}.'


def _lower(text: str) -> str:
    return text.replace("İ", "I").lower()  # the one letter that would grow, and shift the offsets
