"""What is printed on a PDF's page: its text, where that stands, and what cannot be read."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pypdf import PageObject, mult
from pypdf.generic import ArrayObject, DictionaryObject, NameObject

_BYTES_PER_OPERATOR = 4
_SMALLEST_PICTURE = 0.03  # of the page's area; less is a logo or an ornament
_CHINESE_LINE_END = re.compile(r"(?<=[^\n]{19}[\u3400-\u9fff，、])\n(?=[\u3400-\u9fff，。])")  # it wraps in mid-word
_GLYPH_FORMS = re.compile(r"[\ufb00-\ufb06\u2f00-\u2fd5]")  # ligatures, and radicals that stand for characters
_NO_LETTER = re.compile(r"[\x00-\x08\x0e-\x1f\ufffd]")
_SMALL_TYPE, _LEAST_RISE = 0.85, 0.15  # of the size of the text before
_UNKNOWN = "\ufffd"


class Piece(NamedTuple):
    """A stretch of text, and the point where it begins."""

    text: str
    x: float
    y: float


class PageContent:
    """Reads one page. `spend` is told the size of what is unpacked, and may raise."""

    def __init__(self, page: PageObject, spend: Callable[[int], None]) -> None:
        self.pieces: list[Piece] = []
        self.unread: set[str] = set()
        self._spend = spend
        self._texts: list[str] = []
        self._picture_area, self._has_curves = 0.0, False
        self._has_drawn_since_do = False
        self._rise, self._baseline = 0.0, 0.0
        self._last_baseline, self._last_size = 0.0, 0.0
        contents = page.get_contents()
        spend(0 if contents is None else len(contents.get_data()))
        page.extract_text(
            visitor_operand_before=self._before_operator,
            visitor_operand_after=self._after_operator,
            visitor_text=self._note_text,
        )
        text = _GLYPH_FORMS.sub(lambda found: unicodedata.normalize("NFKC", found[0]), "".join(self._texts))
        self.text = _CHINESE_LINE_END.sub("", text)
        if not text.strip() and (self._picture_area or self._has_curves):
            self.unread.add("scans or drawings")
        elif self._picture_area > _SMALLEST_PICTURE * abs(page.mediabox.width * page.mediabox.height):
            self.unread.add("pictures")

    def _before_operator(
        self, operator: bytes, operands: Sequence[object], matrix: list[float], text_matrix: list[float]
    ) -> None:
        self._spend(_BYTES_PER_OPERATOR)
        if operator == b"Ts" and operands and isinstance(operands[0], int | float):
            self._rise = operands[0]
        elif operator in (b"Tj", b"TJ"):
            placed = mult(text_matrix, matrix)
            self._baseline = placed[5] + self._rise * placed[3]
        self._has_curves |= operator == b"c"
        self._has_drawn_since_do = operator != b"Do"

    def _after_operator(self, operator: bytes, _operands: object, matrix: Sequence[float], _text: object) -> None:
        # `Do` draws an image or a group of further operators. An image fills the unit square of its matrix.
        if operator == b"INLINE IMAGE" or (operator == b"Do" and not self._has_drawn_since_do):
            self._picture_area += abs(matrix[0] * matrix[3] - matrix[1] * matrix[2])
        self._has_drawn_since_do = True

    def _note_text(
        self, text: str, matrix: list[float], text_matrix: list[float], font: DictionaryObject | None, size: float
    ) -> None:
        if text.strip() and font and _names_no_letters(font, text):
            text = re.sub(r"[^\n]+", _UNKNOWN, text)
        text, unknown = _NO_LETTER.subn(_UNKNOWN, text)
        if unknown:
            self.unread.add("text in a font that does not name its letters")
        if text.strip():
            _, _, slant, height, x, y = mult(text_matrix, matrix)
            self.pieces.append(Piece(" ".join(text.split()), x, y))
            text = self._marked_if_raised(text, size * math.hypot(slant, height))
        self._texts.append(text)

    def _marked_if_raised(self, text: str, size: float) -> str:
        """Mark an exponent or a footnote's number, which would otherwise join the number before it."""
        rise, last_size = self._baseline - self._last_baseline, self._last_size
        self._last_baseline, self._last_size = self._baseline, size
        if size < _SMALL_TYPE * last_size and _LEAST_RISE * last_size < rise < last_size:
            return re.sub(r"\A( ?)([-−+]?\d+)", r"\1<sup>\2</sup>", text)
        return text


def _names_no_letters(font: DictionaryObject, text: str) -> bool:
    """Return whether a font knows its letters only as shapes. pypdf then gives their codes, or the shapes' names."""
    if "/ToUnicode" in font or "/Encoding" not in font:
        return False
    encoding = font["/Encoding"]
    if not isinstance(encoding, DictionaryObject):
        return str(encoding) in ("/Identity-H", "/Identity-V")
    names = encoding["/Differences"] if "/" in text and "/Differences" in encoding else None
    return isinstance(names, ArrayObject) and any(
        isinstance(name, NameObject) and len(name) > 2 and name[-1].isdigit() and name in text for name in names
    )
