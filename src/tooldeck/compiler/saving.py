"""A compiled program's file, which is told from a person's work by a checksum."""

import hashlib
from pathlib import Path

from tooldeck.files import replacing
from tooldeck.programs.program import Header
from tooldeck.prompts.template import MAX_BYTES
from tooldeck.text import read_text


def as_file(header: Header, source: str) -> str:
    """The whole text."""
    rest = f"{header}\n{source}"
    return f"{_first_line_for(rest)}\n{rest}"


def is_someones_work(path: Path) -> bool:
    """Whether there is a program that was written by hand, or edited since it was compiled."""
    if not path.exists():
        return False
    first_line, _, rest = read_text(path, max_bytes=MAX_BYTES).partition("\n")
    return bool(first_line or rest) and first_line != _first_line_for(rest)


def save(path: Path, text: str) -> None:
    """A batch that starts meanwhile finds the old program or the new."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def _first_line_for(rest: str) -> str:
    checksum = hashlib.sha256(rest.encode()).hexdigest()[:8]
    return f"# Written by a model, through `tooldeck compile` ({checksum}). You may edit it."
