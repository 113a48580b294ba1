"""Reads the files in input/ as text."""

import hashlib
import logging
import re
from pathlib import Path

from tooldeck.errors import ConfigError
from tooldeck.media.documents import clean
from tooldeck.media.pdf import read_pdf
from tooldeck.media.word import read_word
from tooldeck.rag.index.records import csv_records, json_records, record_text
from tooldeck.rag.settings import Project
from tooldeck.text import read_bytes, read_text

MAX_BYTES = 50 * 1024 * 1024
MAX_PACKED_BYTES = 200 * 1024 * 1024
MAX_CHARACTERS = 50_000_000
FORMATS = "txt, md, csv, json, pdf and docx"
_LITTER = ("thumbs.db", "desktop.ini", "__macosx")

log = logging.getLogger("tooldeck")


def list_files(project: Project) -> dict[str, Path]:
    """Return the input files by their names under input/, without hidden files and editors' leftovers."""
    try:
        pattern = re.compile(str(project.get("input.file_pattern", "")))
    except re.error as error:
        raise ConfigError(f"{project.file}: input.file_pattern is not a regular expression: {error}.") from None
    files = {}
    for path in sorted(project.input.rglob("*")):
        name = path.relative_to(project.input)
        litter = any(part.startswith((".", "~$")) or part.lower() in _LITTER for part in name.parts)
        if not litter and not path.is_dir() and pattern.search(path.as_posix()):
            files[_printable(name.as_posix())] = path
    return files


def digest(path: Path) -> str:
    """Return a digest that changes when the file does."""
    try:
        if not path.is_file() or path.stat().st_size > MAX_PACKED_BYTES:
            return "unread"
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unread"


def read_documents(path: Path, *, text_column: str | None = None, title_column: str | None = None) -> list[str]:
    """Return a file's text, or for a table that of each record. Raises ConfigError, saying why, if it is unreadable."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise ConfigError(f"{path} is a broken link, or not an ordinary file.")
    if suffix in (".txt", ".md", ".markdown"):
        texts = [read_text(path, max_bytes=MAX_BYTES, drop_nuls=True)]
    elif suffix in (".csv", ".tsv", ".json", ".jsonl"):
        parse = json_records if suffix.startswith(".json") else csv_records
        text = read_text(path, max_bytes=MAX_BYTES, drop_nuls=True)
        fenced = re.fullmatch(r"```\w*(\n.*)```", text.strip(), re.DOTALL)  # as copied from a chat
        records = parse(fenced[1] if fenced else text, str(path))
        texts = [record_text(record, text_column, title_column) for record in records]
    elif suffix in (".pdf", ".docx"):
        texts = [_unpack(path)]
    else:
        raise ConfigError(f"{path} is not of a kind that can be read. Save it as one of {FORMATS}.")
    texts = list(filter(None, map(clean, texts)))
    if not texts:
        raise ConfigError(f"{path} holds no text.")
    return texts


def _printable(name: str) -> str:
    """Return a name that can be printed. One from Chinese Windows is in GBK, which Python gives as surrogates."""
    try:
        name.encode()
    except UnicodeEncodeError:
        return name.encode(errors="surrogateescape").decode("gb18030", errors="replace")
    return name


def _unpack(path: Path) -> str:
    data = read_bytes(path, max_bytes=MAX_PACKED_BYTES)
    if path.suffix.lower() == ".pdf":
        document = read_pdf(data, str(path), max_characters=MAX_CHARACTERS, number_pages=False)
    else:
        document = read_word(data, str(path), max_characters=MAX_CHARACTERS)
    if document.unread:
        log.warning("%s", document.warning(str(path)))
    return document.text
