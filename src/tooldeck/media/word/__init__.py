"""Reads a Word file as a person sees it, with its tracked changes accepted.

python-docx opens the file. Its own text, and that of the converters that we tried, loses or changes clause numbers,
check boxes and raised digits without a word. So the walk is ours, and it enters every element that it does not know.
"""

import io
from collections import Counter
from collections.abc import Iterator

import docx
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.oxml import parse_xml
from docx.parts.document import DocumentPart

from tooldeck.media.documents import Document, check_length, clean, explained
from tooldeck.media.word.equations import equation_text
from tooldeck.media.word.fields import OpenFields, unstored_kind
from tooldeck.media.word.numbering import Numbering
from tooldeck.media.word.styles import Element, Styles, attribute, child, children, is_on, name_of, number_in
from tooldeck.media.word.symbols import UNKNOWN, in_font
from tooldeck.tables.packed import check_packed

MAX_UNPACKED_BYTES = 200 * 1024 * 1024
_LONGEST_REPEATED = 200  # characters of a merged cell
_MOST_COLUMNS = 63  # as in Word
_UNSEEN = {"del", "moveFrom", "pPr", "rPr", "sdtPr", "sectPr", "rt"}  # `rt` is a pronunciation above its word
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_UNREADABLE = {
    "blip": "picture",
    "imagedata": "picture",
    "chart": "chart",
    "relIds": "diagram",
    "contentPart": "drawing",
    "object": "embedded object",
    "altChunk": "embedded document",
    "subDoc": "embedded document",
}
_NOTES = {
    "footnote": RELATIONSHIP_TYPE.FOOTNOTES,
    "endnote": RELATIONSHIP_TYPE.ENDNOTES,
    "comment": RELATIONSHIP_TYPE.COMMENTS,
}
_SHIFTS = {"superscript": "sup", "subscript": "sub"}
_RELATIONSHIP_ID = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"


def read_word(data: bytes, source: str, *, max_characters: int) -> Document:
    """Return the text of the headers, the body and the footers. Raises ConfigError."""
    with explained(source, ".docx"):
        check_packed(io.BytesIO(data), source, max_bytes=MAX_UNPACKED_BYTES, fix="Split it, or save it as text.")
        reader = _Reader(docx.Document(io.BytesIO(data)).part)
        blocks, length = [], 0
        for block in reader.document():
            length += len(block)
            check_length(length, max_characters, source)
            blocks.append(block)
    unread = (f"{count} {kind}{'s' if count > 1 else ''}" for kind, count in reader.unread.items())
    return Document(clean("\n\n".join(blocks)), tuple(unread))


class _Reader:
    """Walks one document in reading order, which its automatic numbers depend on."""

    def __init__(self, part: DocumentPart) -> None:
        self.unread = Counter[str]()
        self._part = part
        self._styles = Styles(self._related(RELATIONSHIP_TYPE.STYLES))
        self._numbering = Numbering(self._related(RELATIONSHIP_TYPE.NUMBERING), self._styles)
        self._fields = OpenFields()
        self._notes_read = Counter[str]()
        self._notes = {
            (kind, attribute(note, "id")): note
            for kind, relationship in _NOTES.items()
            for note in children(self._related(relationship), kind)
        }

    def document(self) -> Iterator[str]:
        yield from self._margins("header")
        yield from self._blocks(self._part.element)
        yield from self._margins("footer")
        # A reply to a comment may have no mark of its own in the text.
        yield from filter(None, (self._note(*key) for key in list(self._notes) if key[0] == "comment"))

    def _related(self, kind: str) -> Element | None:
        parts = (related.target_part for related in self._part.rels.values() if related.reltype == kind)
        return next((parse_xml(part.blob) for part in parts), None)

    def _margins(self, kind: str) -> Iterator[str]:
        """Yield each different header, or footer, that some page shows."""
        sections = self._part.element.sectPr_lst
        is_shown = {
            "first": any(is_on(child(section, "titlePg")) for section in sections),
            "even": is_on(child(self._related(RELATIONSHIP_TYPE.SETTINGS), "evenAndOddHeaders")),
        }
        parts = dict.fromkeys(
            self._part.related_parts[reference.get(_RELATIONSHIP_ID)]
            for section in sections
            for reference in children(section, f"{kind}Reference")
            if is_shown.get(attribute(reference, "type"), True)
        )
        texts = (self._aside(kind.title(), parse_xml(part.blob)) for part in parts)
        return filter(None, dict.fromkeys(texts))

    def _aside(self, title: str, container: Element) -> str:
        text = "\n".join(self._blocks(container)).strip()
        return f"[{title}: {text}]" if text else ""

    def _blocks(self, container: Element, *, is_in_cell: bool = False) -> Iterator[str]:
        for block in _parts(container, "p", "tbl", "altChunk", "oMathPara"):
            if name_of(block) == "tbl":
                rows = list(self._rows(block))
                text = f"[Table: {'; '.join(rows)}]" if is_in_cell else "\n".join(rows)
            else:
                text = self._paragraph(block) if name_of(block) == "p" else self._text(block, "")
            if text.strip():
                yield text

    def _paragraph(self, paragraph: Element) -> str:
        properties = child(paragraph, "pPr")
        style, mark = attribute(child(properties, "pStyle")), child(properties, "rPr")
        is_gone = any(is_on(child(mark, name)) for name in ("del", "moveFrom", "vanish"))
        number = "" if is_gone else self._numbering.next_label(child(properties, "numPr"), style)
        outer, self._fields = (
            self._fields,
            OpenFields(),
        )  # so that a field that is never closed hides no later paragraph
        text = self._inner_text(paragraph, style)
        self._fields = outer
        for seam in ("~~~~", "</sup><sup>", "</sub><sub>"):  # Word splits text into runs anywhere
            text = text.replace(seam, "")
        text = f"{number} {text}" if number else text
        return f"# {text}" if text.strip() and self._styles.is_heading(style) else text

    def _inner_text(self, element: Element, style: str) -> str:
        return "".join(self._text(part, style) for part in element)

    def _text(self, element: Element, style: str) -> str:
        """Return the text of anything within a paragraph of that style."""
        match name := name_of(element):
            case "r":
                return self._run(element, style)
            case "fldSimple":
                return self._inner_text(element, style) or self._not_read(unstored_kind(attribute(element, "instr")))
            case "sym":
                return self._in_font(chr(int(attribute(element, "char") or "20", 16)), attribute(element, "font"))
            case "oMath":
                return equation_text(element)
            case "txbxContent":
                return self._aside("Text box", element)
            case "textpath":  # a watermark, or WordArt
                return f"[Text art: {element.get('string')}]" if element.get("string") else ""
            case "footnoteReference" | "endnoteReference" | "commentReference":
                return self._note(name.removesuffix("Reference"), attribute(element, "id"))
            case "checkBox":
                state = child(element, "checked")
                return "☒" if is_on(child(element, "default") if state is None else state) else "☐"
            case "ddList":
                entries = dict(enumerate(map(attribute, children(element, "listEntry"))))
                return entries.get(number_in(child(element, "result"), number_in(child(element, "default"), 0)), "")
            case "AlternateContent":  # the same thing, for newer and for older programs
                return next(filter(None, (self._inner_text(branch, style) for branch in element)), "")
        if name in _UNREADABLE:
            return self._not_read(_UNREADABLE[name])
        return "" if name in _UNSEEN else _CHARACTERS.get(name) or self._inner_text(element, style)

    def _not_read(self, kind: str | None) -> str:
        """Count something that cannot be read, and return the mark that stands for it."""
        if kind is None:
            return ""
        self.unread[kind] += 1
        return f"[{kind.capitalize()}, not read]"

    def _run(self, run: Element, style: str) -> str:
        look = self._styles.look_of(run, style)
        shift = _SHIFTS.get(attribute(look.get("vertAlign")))
        texts = []
        for part in run:
            unstored = self._fields.follow(part)
            if is_on(look.get("vanish")):
                continue
            texts.append(self._not_read(unstored))
            if name_of(part) != "t":
                texts.append(self._text(part, style))
                continue
            if self._fields.is_in_code:
                continue
            text = self._in_font(part.text or "", attribute(look.get("rFonts"), "ascii"))
            if shift and text.strip():
                text = f"<{shift}>{text}</{shift}>"
            if text and (is_on(look.get("strike")) or is_on(look.get("dstrike"))):
                text = f"~~{text}~~"
            texts.append(text)
        return "".join(texts)

    def _in_font(self, text: str, font: str) -> str:
        shown = in_font(text, font)
        if unknown := shown.count(UNKNOWN):
            self.unread["symbol"] += unknown
        return shown

    def _note(self, kind: str, key: str) -> str:
        """Return a footnote, endnote or comment, the first time that it is referred to."""
        note = self._notes.pop((kind, key), None)
        if note is None:
            return ""
        self._notes_read[kind] += 1
        author = attribute(note, "author")
        return self._aside(
            f"{kind.title()} by {author}" if author else f"{kind.title()} {self._notes_read[kind]}", note
        )

    def _rows(self, table: Element) -> Iterator[str]:
        """Yield a line for each row. A cell is read once, and keeps its column."""
        above: dict[int, str] = {}
        for row in _parts(table, "tr"):
            if child(row, "trPr", "del") is not None:
                continue
            texts: dict[int, str] = {}
            column = min(number_in(child(row, "trPr", "gridBefore"), 0), _MOST_COLUMNS)
            for cell in _parts(row, "tc"):
                merge = child(cell, "tcPr", "vMerge")
                if merge is not None and attribute(merge) != "restart":  # such as a group's name, which each row needs
                    texts[column] = above.get(column, "")[:_LONGEST_REPEATED]
                else:
                    texts[column] = " ".join(self._blocks(cell, is_in_cell=True)).replace("\n", " ")
                column += max(1, min(number_in(child(cell, "tcPr", "gridSpan"), 1), _MOST_COLUMNS - column))
            above = texts
            yield " | ".join(texts.get(place, "") for place in range(max(texts, default=-1) + 1))


def _parts(container: Element, *names: str) -> Iterator[Element]:
    """Yield the outermost elements with those names, through content controls and any other wrapper."""
    for part in container[:1] if name_of(container) == "AlternateContent" else container:
        if name_of(part) in names:
            yield part
        elif name_of(part) not in _UNSEEN:
            yield from _parts(part, *names)
