"""Compares texts by their words, however those were written."""

import re
import unicodedata

_INVISIBLE = re.compile(r"[\u00ad\u200b-\u200f\u2060\ufeff]")
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")  # Chinese has no spaces, so each character counts as one


def words_in(text: str) -> list[str]:
    """Split a text into words, without differences of case or of width."""
    return _WORD.findall(folded(text))


def folded(text: str) -> str:
    """Return the text without differences of case or of width, and without invisible characters."""
    return (text if text.isascii() else _INVISIBLE.sub("", unicodedata.normalize("NFKC", text))).casefold()
