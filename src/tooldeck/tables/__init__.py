"""Reads a file of rows, one row at a time, whatever it is called and however it was saved."""

import contextlib
import io
import re
import shutil
import tempfile
import unicodedata
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import IO, TextIO

from tooldeck.errors import ConfigError
from tooldeck.tables import delimited, objects
from tooldeck.tables.rows import Choices, Row, TableRow, fold, tidy
from tooldeck.text import readable_encoding, telling_words

__all__ = ["Choices", "Row", "TableRow", "fold", "read_rows", "tidy"]

_WORKBOOK = b"PK\x03\x04"
_OLD_OR_LOCKED_WORKBOOK = b"\xd0\xcf\x11\xe0"
_SAMPLE_BYTES = 64 * 1024


def read_rows(
    path: Path, wanted: Sequence[str], encoding: str | None = None, choices: Choices | None = None
) -> Generator[Row, None, None]:
    """Yield the rows. `wanted` names columns that should be there, which tells the header from a title above it."""
    choices = choices or Choices()
    with _opened(path) as file:
        mark = file.read(4)
        file.seek(0)
        if mark == _OLD_OR_LOCKED_WORKBOOK:
            raise ConfigError(f"{path} is an old .xls file or has a password. Save it as .xlsx or CSV, without one.")
        if mark == _WORKBOOK:
            from tooldeck.tables import workbook  # openpyxl is slow to import

            yield from workbook.read(file, str(path), wanted, choices)
            return
        with _decoded(file, str(path), encoding or _detected_encoding(file, str(path))) as stream:
            if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or objects.is_json(stream):
                yield from objects.read(stream, str(path), wanted)
            else:
                yield from delimited.read(stream, str(path), wanted, choices)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    with contextlib.ExitStack() as stack:
        try:
            file: IO[bytes] = stack.enter_context(path.open("rb"))
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        if not file.seekable():  # a pipe
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
            file.seek(0)
        yield file


def _detected_encoding(file: IO[bytes], source: str) -> str:
    """Return the encoding of the words that are not plain ASCII, which may be far from the file's start."""
    sample = b""
    while len(sample) < _SAMPLE_BYTES and (block := file.read(_SAMPLE_BYTES) + file.readline(_SAMPLE_BYTES)):
        sample += telling_words(block)
    encoding = readable_encoding(sample, source, fix="save it as UTF-8, or name its encoding with --encoding")
    if encoding == "utf-8":
        _refuse_gbk_that_is_valid_utf8(sample, source)
    return encoding


def _refuse_gbk_that_is_valid_utf8(sample: bytes, source: str) -> None:
    """Raise ConfigError for the few Chinese words whose bytes also spell, in UTF-8, a jumble of alphabets."""
    text = sample.decode(errors="replace")
    if max(text, default="") > "\u07ff":  # a GBK character passes only for a character of two bytes
        return
    for word in re.findall(r"[\xc0-\u02ff\u0370-\u07ff]{2,}", text):
        alphabets = {unicodedata.name(letter, "unassigned").split()[0] for letter in word}
        if len(alphabets) > 1 and "\ufffd" not in sample.decode("gb2312", "replace"):
            raise ConfigError(
                f'{source} has "{word}" if it is UTF-8, and "{word.encode().decode("gbk")}" if it is GBK. '
                "Name its encoding with --encoding utf-8 or --encoding gbk."
            )


@contextlib.contextmanager
def _decoded(file: IO[bytes], source: str, encoding: str) -> Iterator[TextIO]:
    file.seek(0)
    try:
        stream = io.TextIOWrapper(file, encoding)
    except LookupError:
        raise ConfigError(f'There is no encoding "{encoding}". Name one such as utf-8, gbk, big5 or cp1252.') from None
    try:
        with stream:
            yield stream
    except UnicodeError:
        raise ConfigError(
            f"{source} is not text in {encoding} throughout. Save it as UTF-8, or name its encoding with --encoding."
        ) from None
