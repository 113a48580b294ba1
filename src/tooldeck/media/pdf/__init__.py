"""Reads a PDF as a person sees it: each page's text, its form fields and its comments."""

import io
from collections import defaultdict

import pypdf

from tooldeck.codes import coded
from tooldeck.errors import ConfigError
from tooldeck.media.documents import Document, check_length, clean, explained
from tooldeck.media.pdf.annotations import annotation_lines, entry
from tooldeck.media.pdf.page import PageContent

# What the pages of any PDF may unpack to, and how much more for each byte of it. Many pages can share one stream.
_FREE_BYTES, _BYTES_PER_BYTE = 4 * 1024**2, 30
_MOST_PAGES_NAMED = 20


def read_pdf(data: bytes, source: str, *, max_characters: int, number_pages: bool) -> Document:
    """Return the text of the pages. Raises ConfigError if the file is locked, damaged, too long or has no text."""
    allowance = _FREE_BYTES + _BYTES_PER_BYTE * len(data)

    def spend(size: int) -> None:
        nonlocal allowance
        allowance -= size
        if allowance < 0:
            why = f"{source} unpacks to far more than a real file of its size. Print it to a new PDF."
            raise ConfigError(coded("file_damaged", why))

    texts, length, has_words = [], 0, False
    unread_pages = defaultdict[str, list[int]](list)
    with explained(source, ".pdf"):
        reader = pypdf.PdfReader(io.BytesIO(data))
        if reader.is_encrypted and not reader.decrypt(""):
            raise ConfigError(coded("file_locked", f"{source} has a password. Save a copy without one."))
        if entry(reader.root_object, "/NeedsRendering") == pypdf.generic.BooleanObject(True):
            why = f"{source} is an XFA form, which only Adobe Reader shows. Print it to a new PDF there."
            raise ConfigError(coded("file_unsupported", why))
        for number, page in enumerate(reader.pages, 1):
            content = PageContent(page, spend)
            text = clean("\n".join([content.text, *annotation_lines(page, content, spend)]))
            spend(len(text))
            length += len(text)
            check_length(length, max_characters, source)
            has_words = has_words or bool(text.strip("\ufffd \n"))
            if text:
                texts.append(f"[Page {number}]\n{text}" if number_pages else text)
            for kind in sorted(content.unread):
                unread_pages[kind].append(number)
        unread = [f"{kind} on {_pages_in_words(numbers)}" for kind, numbers in unread_pages.items()]
        if next(iter(reader.attachment_list), None) is not None:
            unread.append("the files that are attached to it")
    if not has_words:
        why = f"{source} holds no text that can be read. If it is a scan, run OCR on it."
        raise ConfigError(coded("file_without_text", why))
    return Document("\n\n".join(texts), tuple(unread))


def _pages_in_words(numbers: list[int]) -> str:
    named = ", ".join(map(str, numbers[:_MOST_PAGES_NAMED])) + (", ..." if len(numbers) > _MOST_PAGES_NAMED else "")
    return f"page {named}" if len(numbers) == 1 else f"pages {named}"
