"""Refuses a zipped document or workbook that would cost far more to read than its size suggests."""

import re
import zipfile
from pathlib import Path
from typing import IO

from tooldeck.errors import ConfigError

# What any file may unpack to, and how much more for each packed byte. Office's own files stay several times below.
_FREE_BYTES, _BYTES_PER_BYTE = 32 * 1024**2, 100
_FREE_TAGS, _TAGS_PER_BYTE = 200_000, 5
_COSTLY_MARKS = (b"<", b"=", b"\n")  # a reader spends on each tag, attribute and line, however short
_END_OF_RANGE = re.compile(rb"\d[\s,&]")  # and on each range of cells, of which one attribute can list millions
_CHUNK = 1024**2


def check_packed(file: Path | IO[bytes], source: str, *, max_bytes: int, fix: str) -> None:
    """Raise ConfigError, or zipfile's errors, for a file that would unpack to too much.

    No part can unpack to more than the size that it declares.
    """
    swollen = ConfigError(f"{source} unpacks to far more than a real file of its size. {fix}")
    with zipfile.ZipFile(file) as archive:
        parts = archive.infolist()
        if sum(part.file_size for part in parts) > max_bytes:
            raise ConfigError(f"{source} is over the limit of {max_bytes // 1024**2:,} MB when unpacked. {fix}")
        if sum(max(0, part.file_size - _BYTES_PER_BYTE * part.compress_size) for part in parts) > _FREE_BYTES:
            raise swollen
        spare = _FREE_TAGS
        for part in parts:
            allowed = spare + _TAGS_PER_BYTE * part.compress_size
            with archive.open(part) as content:
                while chunk := content.read(_CHUNK):
                    chunk = chunk.replace(b"\0", b"")  # XML may be in UTF-16
                    allowed -= max(*map(chunk.count, _COSTLY_MARKS), len(_END_OF_RANGE.findall(chunk)))
                    if allowed < 0 or (b"<!ENTITY" in chunk and part.filename.endswith(".xml")):
                        raise swollen
            spare = min(spare, allowed)
