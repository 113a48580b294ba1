"""Turns bytes into text, as people really save them, and measures text."""

import hashlib
import json
import logging
import re
from bisect import bisect_right
from collections.abc import Sequence
from pathlib import Path

from tooldeck.errors import ConfigError

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_LEGACY_NAMES = {"gb18030": "GBK", "cp1252": "Windows-1252"}
# These are told apart only to be refused. Left out, each would be taken for one of the two above.
_RIVALS: tuple[str, ...] = ("big5hkscs", "cp932", "euc_jis_2004", "cp949", "cp874", "cp850", "mac-roman")
_RIVALS += tuple(f"cp125{last}" for last in "0134567")
_CLEAR_LEAD = 1.1  # how many times likelier a guess must be than any that gives other text
_NULS_IN_UTF_16 = 0.03  # the least share of its bytes, unless it has a byte-order mark
_ASCII_WORD = re.compile(rb"(?<![^\s,;])[!-+\--:<-~\x1b]*+(?:[\s,;]|\Z)")

log = logging.getLogger("tooldeck")


class NotText(ConfigError):
    """The bytes are not text in any encoding."""


def telling_words(data: bytes) -> bytes:
    """Return the words that are not plain ASCII. Among many that are, a few Chinese ones would pass for Western."""
    if data.count(0) < _NULS_IN_UTF_16 * len(data):  # stray ones, among few words, would pass for UTF-16
        data = data.replace(b"\0", b"")
    return _ASCII_WORD.sub(b"", data)


def detect_encoding(data: bytes, others: Sequence[str] = ()) -> str:
    """Return the likeliest of UTF-8, UTF-16, UTF-32, GB18030 and the `others`. It never raises or warns."""
    return next(iter(_likelihoods(telling_words(data), others)))


def readable_encoding(data: bytes, source: str, *, western: bool = True, fix: str = "save it as UTF-8") -> str:
    """Return the encoding if it is Unicode, or plainly GBK or, with `western`, Windows-1252. Else raise ConfigError."""
    words = telling_words(data)
    likelihoods = _likelihoods(words, ("cp1252", *_RIVALS))
    best = next(iter(likelihoods))
    if best in _UNICODE:
        return best
    # Texts are compared, since several encodings spell "Köln" alike.
    close = (name for name, likelihood in likelihoods.items() if likelihood * _CLEAR_LEAD >= likelihoods[best])
    readings = {words.decode(name, "replace") for name in close}
    for encoding in _LEGACY_NAMES if western else ["gb18030"]:
        text = words.decode(encoding, "replace")
        if readings == {text}:
            sample = _sample(text, with_letters=encoding == "cp1252")
            log.warning('%s is read as %s. If "%s" is garbled, %s.', source, _LEGACY_NAMES[encoding], sample, fix)
            return encoding
    sample = _sample(words.decode(best, "replace"), with_letters=western)
    raise ConfigError(
        f'{source} is not UTF-8, and its encoding is uncertain: as {best}, it has "{sample}". To have it read, {fix}.'
    )


def _likelihoods(words: bytes, others: Sequence[str]) -> dict[str, float]:
    """Return the encodings that the words could be in, the likeliest first."""
    if not words:
        return {"utf-8": 1}
    import chardet  # loads its models, which a command that reads no file need not wait for

    guesses = chardet.detect_all(
        words.replace(b"\x1b", b" "),  # colour codes would make a log look binary
        ignore_threshold=True,
        max_bytes=len(words),
        include_encodings=[*_UNICODE, "gb18030", *others],
        no_match_encoding="gb18030",
        compat_names=False,
    )
    return {(guess["encoding"] or "ascii").replace("ascii", "utf-8"): guess["confidence"] for guess in guesses}


def _sample(text: str, *, with_letters: bool) -> str:
    """Return the first characters that are not ASCII. An accent needs its word, but in settings that may be a key."""
    letters = "[A-Za-z]{0,12}" if with_letters else ""
    found = re.search(rf"{letters}[^\x00-\x7f]{{1,8}}{letters}", text)
    return found[0] if found else ""


def decode(data: bytes, source: str, *, western: bool = True, drop_nuls: bool = False) -> str:
    """Return the text, with `\\n` line ends. Raises ConfigError if it is not text. For settings, turn `western` off."""
    refusal = NotText(f"{source} is not text in UTF-8, UTF-16 or GBK. Save it as UTF-8.")
    try:
        text = data.decode(readable_encoding(data, source, western=western))
    except UnicodeDecodeError:
        raise refusal from None
    if drop_nuls:  # text taken from PDFs and fixed-width exports has them
        text = text.replace("\0", "")
    elif "\0" in text:
        raise refusal
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: Path, *, max_bytes: int) -> bytes:
    """Raises ConfigError if the file is missing or too large."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > max_bytes:
        limit = f"{max_bytes // 1024**2} MB" if max_bytes >= 10 * 1024**2 else f"{max_bytes // 1024:,} KB"
        raise ConfigError(f"{path} is over the limit of {limit}. Check that it is the right file.")
    return data


def read_text(path: Path, *, max_bytes: int, western: bool = True, drop_nuls: bool = False) -> str:
    """The file, as `decode` reads it. Raises ConfigError if it is missing, too large or not text."""
    return decode(read_bytes(path, max_bytes=max_bytes), str(path), western=western, drop_nuls=drop_nuls)


def encodable(text: str) -> str:
    """Half of an emoji, as JavaScript's slicing leaves it, cannot be sent or stored."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def shortened(text: str, length: int) -> str:
    """Its first so many characters, and three dots if there are more."""
    return text if len(text) <= length else f"{text[:length]}..."


def digest_of(data: object) -> str:
    """The SHA-256 of its JSON. Users' files and caches hold these, so it must never change."""
    return hashlib.sha256(json.dumps(data, sort_keys=True, default=str).encode()).hexdigest()


def count_tokens(text: str) -> int:
    """An estimate that needs no tokenizer: four ASCII characters, or one Chinese, to a token."""
    wide = 0 if text.isascii() else (len(text.encode(errors="replace")) - len(text)) // 2
    return (len(text) - wide) // 4 + wide


def start_of(text: str, tokens: int) -> str:
    """As much as fits. Found by search, since Chinese and ASCII in one text cost unequally."""
    ends = range(1, min(len(text), 4 * tokens + 3) + 1)
    return text[: bisect_right(ends, tokens, key=lambda end: count_tokens(text[:end]))]
