"""What the readers of PDFs and Word files share."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

from tooldeck.codes import coded
from tooldeck.errors import ConfigError, describe

_NOISE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0b\x0e-\x1f\ud800-\udfff]")


@dataclass(frozen=True)
class Document:
    """Holds a file's text, and names what a person would see in it that the text lacks."""

    text: str
    unread: tuple[str, ...] = ()  # such as "2 pictures"

    @property
    def remark(self) -> str:
        """Return a phrase that names what was not read, or "" if everything was."""
        return f"not read: {'; '.join(self.unread)}" if self.unread else ""

    def warning(self, source: str) -> str:
        """Return a sentence that tells the user what was not read, or "" if everything was."""
        fix = "If that matters, run OCR on the file, or give those parts as files of their own."
        return f"Part of {source} was {self.remark}. {fix}" if self.unread else ""


def clean(text: str) -> str:
    """Return the text without colour codes, control characters and spaces at the ends of lines."""
    lines = _NOISE.sub("", text).replace("\xa0", " ").split("\n")
    return "\n".join(line.rstrip() for line in lines).strip()


def check_length(characters: int, limit: int, source: str) -> None:
    """Raise ConfigError if a file's text is over the limit."""
    if characters > limit:
        raise ConfigError(coded("file_too_large", f"{source} is over the limit of {limit:,} characters. Split it."))


@contextlib.contextmanager
def explained(source: str, kind: str) -> Iterator[None]:
    """Turn a library's error into a ConfigError that names the file."""
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:  # both libraries raise all sorts for a damaged file
        why = f"{source} is not a readable {kind} file ({describe(error)}). Save it again."
        raise ConfigError(coded("file_damaged", why)) from None
