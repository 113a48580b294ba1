"""The files that are given with a task."""

import base64
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tooldeck import loop
from tooldeck.codes import coded
from tooldeck.errors import ConfigError
from tooldeck.jsontypes import JsonObject
from tooldeck.media.documents import Document, check_length, clean
from tooldeck.media.formats import IMAGES, MAX_FILE_BYTES, format_of, is_word
from tooldeck.secrets import mask
from tooldeck.text import NotText, decode, encodable, read_bytes

File = str | os.PathLike[str] | bytes | tuple[str, bytes]
Files = Iterable[File] | File

MAX_FILES = 20
MAX_CHARACTERS = 2_000_000
NO_TASK = "See the attached files."

_LONGEST_NAME = 100
_KINDS = "Give an image, a PDF, a Word file (.docx) or text."
_REFUSALS = {
    "HEIC": "is a HEIC image, which cannot be read. Save it as JPEG.",
    "old Office": "is an old Office file, or has a password. Save it as .docx, PDF or CSV, without one.",
    "zip": f"is a zip archive, a workbook or slides. {_KINDS} A sheet can be saved as CSV, and slides as PDF.",
}


@dataclass(frozen=True)
class Attached:
    """A file as a model is given it: an image, or text."""

    name: str
    text: str = field(default="", repr=False)
    image: JsonObject | None = field(default=None, repr=False)
    remark: str = ""  # for the model
    warning: str = ""  # for the user


def read_files(files: Files) -> tuple[Attached, ...]:
    """Raises ConfigError, naming the file."""
    return tuple(read_file(name, data) for name, data in _contents_of(files))


def as_uploads(files: Files) -> list[dict[str, str]]:
    """Each `name`, and `data` in base64, for another machine to read. Raises ConfigError."""
    return [{"name": name, "data": base64.b64encode(data).decode()} for name, data in _contents_of(files)]


def from_base64(text: str, source: str) -> bytes:
    """An upload, which may be a data URL. Raises ConfigError."""
    encoded = text.partition(";base64,")[2] if text.startswith("data:") else text
    try:
        return base64.b64decode("".join(encoded.split()) or "?", validate=True)
    except ValueError:
        raise ConfigError(f"{source} must be the file's content in base64. Paths and URLs are never opened.") from None


def read_file(name: str, data: bytes) -> Attached:
    """By its content, whatever its name says. Raises ConfigError."""
    name = encodable(clean(" ".join(name.split()))[:_LONGEST_NAME])
    try:
        return _read(name, data)
    except ConfigError as error:
        if error.meaning:
            error.meaning["subject"] = mask(name)
        raise


def _read(name: str, data: bytes) -> Attached:
    source = f'"{name}"'
    if len(data) > MAX_FILE_BYTES:
        why = f"{source} is over the limit of {MAX_FILE_BYTES // 1024**2} MB. Split it, or scale it down."
        raise ConfigError(coded("file_too_large", why))
    kind = format_of(data)
    if kind in IMAGES:
        return _image(name, data, source)
    if kind == "PDF" or (kind == "zip" and is_word(data)):
        document = _document(kind, data, source)
        file = Attached(name, document.text, remark=document.remark, warning=document.warning(source))
    elif kind is not None:
        raise ConfigError(coded("file_unsupported", f"{source} {_REFUSALS[kind]}"))
    else:
        file = Attached(name, _text(data, source))
    if not file.text.strip():
        raise ConfigError(coded("file_without_text", f"{source} holds no text. Check that it is the right file."))
    check_length(len(file.text), MAX_CHARACTERS, source)
    return file


def _contents_of(files: Files) -> Iterator[tuple[str, bytes]]:
    given = [files] if _is_one(files) or not isinstance(files, Iterable) else list(files)
    if len(given) > MAX_FILES:
        raise ConfigError(f"A task is limited to {MAX_FILES} files, and this one has {len(given)}. Split it.")
    return (_named_bytes(file, number) for number, file in enumerate(given, 1))


def _named_bytes(file: object, number: int) -> tuple[str, bytes]:
    """A file's name and content. One with no name goes by its number. Raises ConfigError."""
    match file:
        case bytes() | bytearray():
            return f"file {number}", bytes(file)
        case (str() as name, bytes() as data):
            return name or f"file {number}", data
        case str() if re.match(r"(https?://|data:)", file):
            raise ConfigError(f"File {number} is a URL, and those are never fetched. Give a path, or the bytes.")
        case str() | os.PathLike() if "\0" not in str(file):
            path = Path(os.path.expanduser(file))  # noqa: PTH111 (Path's raises for a name such as ~$draft.docx)
            return path.name, read_bytes(path, max_bytes=MAX_FILE_BYTES)
    raise ConfigError(f"File {number} is {type(file).__name__}. Give a path, bytes, or a pair of a name and bytes.")


def _is_one(files: Files) -> bool:
    is_pair = isinstance(files, tuple) and [type(part) for part in files] == [str, bytes]
    return is_pair or isinstance(files, str | bytes | bytearray) or hasattr(files, "read")


def _image(name: str, data: bytes, source: str) -> Attached:
    loop.load("tooldeck.media.images")  # Pillow is slow to import
    from tooldeck.media.images import read_image

    picture = read_image(data, source)
    warning = f"{source} has several frames or pages, and only the first is shown." if picture.has_more_frames else ""
    return Attached(name, image=picture.block, remark=picture.remark, warning=warning)


def _document(kind: str, data: bytes, source: str) -> Document:
    """Read a PDF or a Word file. Their libraries are slow to import, and most runs need neither."""
    if kind == "PDF":
        from tooldeck.media.pdf import read_pdf

        return read_pdf(data, source, max_characters=MAX_CHARACTERS, number_pages=True)
    from tooldeck.media.word import read_word

    return read_word(data, source, max_characters=MAX_CHARACTERS)


def _text(data: bytes, source: str) -> str:
    try:
        return decode(data, source).strip("\n").rstrip()
    except NotText:
        why = f"{source} is binary, or text in an unknown encoding. {_KINDS} Save text as UTF-8, with no NULs."
        raise ConfigError(coded("file_unsupported", why)) from None
