"""Turns bytes into text, as people really save them, and measures text."""

import hashlib
import json
import logging
import re
from bisect import bisect_right
from pathlib import Path

from tooldeck.errors import ConfigError

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_LEGACY_NAMES = {"gb18030": "GBK", "cp1252": "Windows-1252"}
# An accent means little without its word. Settings, which are never read as Western, may hold a password there.
_SAMPLES = {"gb18030": r"[^\x00-\x7f]{1,8}", "cp1252": r"[A-Za-z]{0,12}[^\x00-\x7f]{1,8}[A-Za-z]{0,12}"}

log = logging.getLogger("tooldeck")


def detect_encoding(data: bytes, *, western: bool = False) -> str:
    """The likeliest of UTF-8, UTF-16, UTF-32, GB18030 and, if `western`, Windows-1252. Never raises or warns.

    Settings leave Windows-1252 out, since a few Chinese words among much ASCII would be taken for it.
    """
    import chardet  # loads its models, which a command that reads no file need not wait for

    found = chardet.detect(
        data.replace(b"\x1b", b" "),  # colour codes would make a log look binary
        max_bytes=len(data) or 1,
        include_encodings=[*_UNICODE, "gb18030", "cp1252"] if western else [*_UNICODE, "gb18030"],
        no_match_encoding="gb18030",
        compat_names=False,
    )["encoding"]
    return "utf-8" if found is None or found == "ascii" else found


def warn_unless_unicode(text: str, encoding: str, source: str, fix: str = "save it as UTF-8") -> None:
    """Show a sample of text whose encoding was a guess, so that a wrong guess is seen."""
    sample = re.search(_SAMPLES[encoding], text) if encoding in _SAMPLES else None
    if sample:
        log.warning('%s is read as %s. If "%s" is garbled, %s.', source, _LEGACY_NAMES[encoding], sample[0], fix)


def decode(data: bytes, source: str, *, western: bool = True, drop_nuls: bool = False) -> str:
    """The text, with `\\n` line ends. Raises ConfigError if it is not text. For settings, turn `western` off."""
    encoding = detect_encoding(data, western=western)
    refusal = ConfigError(f"{source} is not text in UTF-8, UTF-16 or GBK. Save it as UTF-8.")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        raise refusal from None
    if drop_nuls:  # text taken from PDFs and fixed-width exports has them
        text = text.replace("\0", "")
    elif "\0" in text:
        raise refusal
    warn_unless_unicode(text, encoding, source)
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
