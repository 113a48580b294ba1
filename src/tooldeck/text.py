"""Turns bytes into text, as people really save them, and measures text."""

import hashlib
import json
import logging
import re
from bisect import bisect_right
from pathlib import Path

from tooldeck.errors import ConfigError

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_LEGACY = {"GBK": "gb18030", "gb18030": "gb18030", "windows-1252": "cp1252"}  # by the detector's name, Python's
_LEGACY_NAMES = {"gb18030": "GBK", "cp1252": "Windows-1252"}
# Firefox's detector takes a lone Chinese word for one of these. Settings often have just one, and take no --encoding.
_ALPHABETS = ("cp874", "cp1251", "cp1253", "cp1255", "cp1256", "koi8-u", *(f"iso-8859-{part}" for part in "5678"))
# An accent within a word, a price or a quotation. Text in a Mac or DOS code page has none when read as Windows-1252.
_WESTERN = re.compile(r"[A-Za-z][ß-öø-ÿ]|[£€]\d|\d ?€|\B“\w")
_WESTERN_RIVALS = ("cp1250", "mac-roman", "cp850")
_NULS_IN_UTF_16 = 0.03  # the least share of its bytes, unless it has a byte-order mark
_ASCII_WORD = re.compile(rb"(?<![^\s,;])[!-+\--:<-~\x1b]*+(?:[\s,;]|\Z)")

log = logging.getLogger("tooldeck")


class NotText(ConfigError):
    """The bytes are not text in any encoding."""


def telling_words(data: bytes) -> bytes:
    """Return the words that are not plain ASCII. Among many that are, a few Chinese ones would pass for Western."""
    if data.count(0) >= _NULS_IN_UTF_16 * len(data):  # cutting bytes out would shift its pairs
        return data
    return _ASCII_WORD.sub(b"", data.replace(b"\0", b""))  # stray NULs, among few words, would pass for UTF-16


def detect_encoding(data: bytes) -> str:
    """Return the form of Unicode that the bytes are in, or else GB18030. It never raises or warns."""
    words = telling_words(data)
    return _likeliest(words, *_UNICODE, "gb18030") if words else "utf-8"


def readable_encoding(data: bytes, source: str, *, western: bool = True, fix: str = "save it as UTF-8") -> str:
    """Return the encoding if it is Unicode, or plainly GBK or, with `western`, Windows-1252. Else raise ConfigError."""
    if (encoding := detect_encoding(data)) in _UNICODE:
        return encoding
    import rs_chardet  # which most commands never need

    words = telling_words(data)
    guess = rs_chardet.detect_rs_enc_name(words)  # Firefox's detector. chardet takes short Big5 or Korean for GBK.
    encoding = _LEGACY.get(guess, guess.replace("windows-", "cp").lower())
    if not western and encoding in _ALPHABETS:
        encoding = _likeliest(words, "gb18030", encoding)
    text = words.decode(encoding, "replace")
    if encoding == "gb18030" or (encoding == "cp1252" and western and _is_plainly_western(words, text)):
        sample = _sample(text, with_letters=encoding == "cp1252")
        log.warning('%s is read as %s. If "%s" is garbled, %s.', source, _LEGACY_NAMES[encoding], sample, fix)
        return encoding
    sample = _sample(text, with_letters=western)
    raise ConfigError(
        f'{source} is not UTF-8, and its encoding is uncertain: as {encoding}, it has "{sample}". '
        f"To have it read, {fix}."
    )


def _is_plainly_western(words: bytes, text: str) -> bool:
    """Return whether to believe a guess of Windows-1252, which is also what Firefox's detector says when in doubt."""
    return bool(_WESTERN.search(text)) and text == words.decode(
        _likeliest(words, *_WESTERN_RIVALS, "cp1252"), "replace"
    )


def _likeliest(words: bytes, *encodings: str) -> str:
    """Return chardet's choice among the encodings, or the last if none fits."""
    import chardet  # loads its models, which a command that reads no file need not wait for

    found = chardet.detect(
        words.replace(b"\x1b", b" "),  # colour codes would make a log look binary
        max_bytes=len(words),
        include_encodings=encodings,
        no_match_encoding=encodings[-1],
        compat_names=False,
    )
    return (found["encoding"] or "ascii").replace("ascii", "utf-8")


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
    """Return a file's bytes. Raises ConfigError if it is missing or too large."""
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
    """Return a file's text, as `decode` reads it. Raises ConfigError if it is missing, too large or not text."""
    return decode(read_bytes(path, max_bytes=max_bytes), str(path), western=western, drop_nuls=drop_nuls)


def encodable(text: str) -> str:
    """Return the text in a form that can be sent and stored, unlike half of an emoji that JavaScript has sliced."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def shortened(text: str, length: int) -> str:
    """Return the text's first `length` characters, and three dots if there are more."""
    return text if len(text) <= length else f"{text[:length]}..."


def in_quotes(text: str, length: int) -> str:
    """Return the text shortened, as a JSON string, so that it stays on one line and its end is plain."""
    return json.dumps(shortened(text, length), ensure_ascii=False)


def digest_of(data: object) -> str:
    """Return the SHA-256 of the data's JSON. Users' files and caches hold these, so it must never change."""
    return hashlib.sha256(json.dumps(data, sort_keys=True, default=str).encode()).hexdigest()


def count_tokens(text: str) -> int:
    """Estimate a text's tokens with no tokenizer: four ASCII characters, or one Chinese, make a token."""
    wide = 0 if text.isascii() else (len(text.encode(errors="replace")) - len(text)) // 2
    return (len(text) - wide) // 4 + wide


def start_of(text: str, tokens: int) -> str:
    """Return as much of a text as fits in so many tokens. It takes a search, since Chinese and ASCII cost unequally."""
    ends = range(1, min(len(text), 4 * tokens + 3) + 1)
    return text[: bisect_right(ends, tokens, key=lambda end: count_tokens(text[:end]))]


def counted(number: int, noun: str) -> str:
    """Return the number with its noun, such as "1 tool" or "2 tools"."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"
