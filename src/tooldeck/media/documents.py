"""The text of a PDF or a Word file."""

import contextlib
import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tooldeck.errors import ConfigError, describe
from tooldeck.tables.packed import check_packed

if TYPE_CHECKING:
    from docx.oxml.table import CT_Tbl
    from docx.oxml.xmlchemy import BaseOxmlElement

MAX_UNPACKED_BYTES = 200 * 1024 * 1024
# What the pages of any PDF may unpack to, and how much more for each byte of it. Many pages can share one stream.
_FREE_BYTES, _BYTES_PER_BYTE = 4 * 1024**2, 30
_BYTES_PER_OPERATOR = 4
_LONGEST_REPEATED = 200  # characters of a merged cell
_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_WRAPPERS = {_WORD + tag for tag in ("hyperlink", "ins", "moveTo", "sdt", "sdtContent", "fldSimple", "smartTag")}
_NOISE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0b\x0e-\x1f\ud800-\udfff]")


@dataclass(frozen=True)
class Pdf:
    """What could be read of one."""

    pages: list[str] = field(default_factory=list)
    scanned: list[int] = field(default_factory=list)  # the numbers of the pages that are only images


def read_pdf(data: bytes, source: str) -> Pdf:
    """Raises ConfigError if it is locked, damaged or has no text."""
    import pypdf  # this and docx are slow to import, and most runs need neither

    allowance = _FREE_BYTES + _BYTES_PER_BYTE * len(data)

    def spend(size: int) -> None:
        nonlocal allowance
        allowance -= size
        if allowance < 0:
            raise ConfigError(f"{source} unpacks to far more than a real file of its size. Print it to a new PDF.")

    pdf = Pdf()
    with _explained(source, ".pdf"):
        reader = pypdf.PdfReader(io.BytesIO(data))
        if reader.is_encrypted and not reader.decrypt(""):
            raise ConfigError(f"{source} has a password. Save a copy without one.")
        for number, page in enumerate(reader.pages, 1):
            contents = page.get_contents()
            spend(0 if contents is None else len(contents.get_data()))
            text = page.extract_text(visitor_operand_before=lambda *_: spend(_BYTES_PER_OPERATOR))
            spend(len(text))
            # A Chinese line wraps in mid-word.
            pdf.pages.append(clean(re.sub(r"(?<=[^\n]{19}[\u3400-\u9fff，、])\n(?=[\u3400-\u9fff，。])", "", text)))
            if not pdf.pages[-1] and "/XObject" in page.get("/Resources", {}):
                pdf.scanned.append(number)
    if not any(pdf.pages):
        raise ConfigError(f"{source} holds no text. If it is a scan, run OCR on it.")
    return pdf


def is_word(data: bytes) -> bool:
    """Whether a zip file is a Word document, or is too damaged to tell."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return any(name.startswith("word/") for name in archive.namelist())
    except Exception:  # reading it will say what is wrong
        return True


def read_word(data: bytes, source: str) -> str:
    """Its paragraphs and tables, in order. Raises ConfigError."""
    import docx

    with _explained(source, ".docx"):
        check_packed(io.BytesIO(data), source, max_bytes=MAX_UNPACKED_BYTES, fix="Split it, or save it as text.")
        document = docx.Document(io.BytesIO(data))
        styles = (style for style in document.styles if (style.name or "").startswith(("Heading", "Title")))
        return clean("\n\n".join(_blocks(document.element.body, {style.style_id for style in styles})))


def clean(text: str) -> str:
    """Without colour codes, control characters and spaces at the ends of lines."""
    lines = _NOISE.sub("", text).replace("\xa0", " ").split("\n")
    return "\n".join(line.rstrip() for line in lines).strip()


@contextlib.contextmanager
def _explained(source: str, kind: str) -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:  # both libraries raise all sorts for a damaged file
        raise ConfigError(f"{source} is not a readable {kind} file ({describe(error)}). Save it again.") from None


def _blocks(container: "BaseOxmlElement", headings: set[str]) -> Iterator[str]:
    """python-docx's own walk is quadratic where tables and paragraphs alternate, and searches the styles for each."""
    from docx.oxml.table import CT_Tbl
    from docx.oxml.text.paragraph import CT_P

    for block in container:
        if isinstance(block, CT_Tbl):
            yield "\n".join(_table_lines(block, headings))
        elif isinstance(block, CT_P):
            text = "".join(_runs(block))
            if text.strip():
                yield ("# " if block.style in headings else "") + text
        elif block.tag in _WRAPPERS:
            yield from _blocks(block, headings)


def _runs(container: "BaseOxmlElement") -> Iterator[str]:
    """python-docx's own text leaves out tracked insertions and the content of form fields."""
    for part in container:
        if part.tag == f"{_WORD}r":
            yield part.text
        elif part.tag in _WRAPPERS:
            yield from _runs(part)


def _table_lines(table: "CT_Tbl", headings: set[str]) -> Iterator[str]:
    """Each stored cell is read once. python-docx's `cells` would repeat one for every column that it claims."""
    above: dict[int, str] = {}
    for row in table.tr_lst:
        column, texts = row.grid_before, {}
        for cell in row.tc_lst:
            if cell.vMerge == "continue":  # such as a group's name, which each of its rows needs
                texts[column] = above.get(column, "")[:_LONGEST_REPEATED]
            else:
                texts[column] = " ".join(_blocks(cell, headings))
            column += max(1, cell.grid_span)
        above = texts
        yield " | ".join(texts.values())
