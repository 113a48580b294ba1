"""What lies over a PDF's page: form fields, comments, stamps and marks."""

from collections.abc import Callable, Iterator

from pypdf import PageObject
from pypdf.generic import (
    ArrayObject,
    DictionaryObject,
    NameObject,
    NullObject,
    PdfObject,
    RectangleObject,
    StreamObject,
    create_string_object,
)

from tooldeck.media.pdf.page import PageContent, Piece
from tooldeck.text import shortened

_HIDDEN = 2 | 32  # an annotation's flags Hidden and NoView
_PASSWORD, _RADIO_BUTTON, _PUSH_BUTTON = 1 << 13, 1 << 15, 1 << 16  # a field's flags
_DEEPEST_FIELD = 20
_LONGEST_LABEL = 100
_FARTHEST_LABEL = 25  # points above a field
_COMPARISONS_PER_BYTE = 10
_NAMES = {
    "/Text": "Comment",
    "/FreeText": "Text box",
    "/Caret": "Insertion",
    "/StrikeOut": "Strike-out",
    "/Redact": "Mark for redaction",
    "/Ink": "Handwriting",
    "/FileAttachment": "Attached file",
}
_UNREAD = {"/Ink": "handwriting", "/FileAttachment": "attached files"}
_NOT_CONTENT = ("/Link", "/Popup")


def annotation_lines(page: PageObject, content: PageContent, spend: Callable[[int], None]) -> Iterator[str]:
    """Yield a line for each visible annotation, and add those that cannot be read to `content.unread`."""
    for annotation in _items(entry(page, "/Annots")):
        kind = str(entry(annotation, "/Subtype"))
        if not isinstance(annotation, DictionaryObject) or kind in _NOT_CONTENT:
            continue
        if _flags(entry(annotation, "/F")) & _HIDDEN:
            continue
        if kind == "/Widget":
            title, value = _field(annotation) or ("", "")
        else:
            title, value = _NAMES.get(kind, kind.lstrip("/")), _text(entry(annotation, "/Contents"))
            if author := _text(entry(annotation, "/T")):
                title += f" by {author}"
        if not title:
            continue
        value = value or _drawn_text(page, annotation, spend)
        if kind == "/Stamp":
            value = value or _text(entry(annotation, "/Name"))
        if kind in _UNREAD or (kind == "/Stamp" and not value):
            content.unread.add(_UNREAD.get(kind, "stamps"))
        if kind == "/Widget":
            value = value or "(empty)"
        is_button = str(_inherited(annotation, "/FT")) == "/Btn"
        spend(len(title) + len(value) + len(content.pieces) // _COMPARISONS_PER_BYTE)
        label = _label(annotation, content.pieces, is_label_after=is_button)
        place = f', near "{shortened(label, _LONGEST_LABEL)}"' if label else ""
        yield f"[{title}{place}: {value}]" if value else f"[{title}{place}]"


def entry(dictionary: PdfObject | None, key: str) -> PdfObject | None:
    """Return a dictionary's value, or None if it has none or is no dictionary."""
    value = dictionary[key] if isinstance(dictionary, DictionaryObject) and key in dictionary else None
    return None if isinstance(value, NullObject) else value


def _field(widget: DictionaryObject) -> tuple[str, str] | None:
    """Return a form field's title and value, or None for a button that only acts."""
    kind, value, flags = str(_inherited(widget, "/FT")), _inherited(widget, "/V"), _flags(_inherited(widget, "/Ff"))
    name = _text(_inherited(widget, "/TU")) or _text(_inherited(widget, "/T"))
    if kind == "/Sig":
        return (
            f'Signature "{name}"',
            "not signed" if value is None else f"signed {_text(entry(value, '/Name'))}".strip(),
        )
    if kind == "/Btn":
        return None if flags & _PUSH_BUTTON else _button(widget, name, value, is_radio=bool(flags & _RADIO_BUTTON))
    if kind == "/Tx" and flags & _PASSWORD and _text(value):
        return f'Field "{name}"', "(hidden)"
    # A list may store a code for the words that it shows.
    options = (_items(option) for option in _items(_inherited(widget, "/Opt")))
    shown = {_text(option[0]): _text(option[-1]) for option in options if option}
    return f'Field "{name}"', ", ".join(shown.get(_text(item), _text(item)) for item in _items(value))


def _button(widget: DictionaryObject, name: str, value: PdfObject | None, *, is_radio: bool) -> tuple[str, str]:
    looks = entry(entry(widget, "/AP"), "/N")
    states = list(looks) if isinstance(looks, DictionaryObject) and not isinstance(looks, StreamObject) else []
    own_state = next((_text(state) for state in states if state != "/Off"), "")
    state = _text(entry(widget, "/AS")) or _text(value)
    is_on = state == own_state if own_state else state not in ("", "Off")
    if not is_radio:
        return f'Check box "{name}"', "checked" if is_on else "not checked"
    options = dict(enumerate(_items(_inherited(widget, "/Opt"))))  # if there are any, a state is a place among them
    option = own_state or state
    if option.isdecimal() and int(option) in options:
        option = _text(options[int(option)])
    return f'Radio button "{name}", option "{option}"', "selected" if is_on else "not selected"


def _drawn_text(page: PageObject, annotation: DictionaryObject, spend: Callable[[int], None]) -> str:
    """Return the text in an annotation's own drawing, which is all that some programs store."""
    drawing = entry(entry(annotation, "/AP"), "/N")
    if not isinstance(drawing, StreamObject):
        return ""
    spend(len(drawing.get_data()))
    sheet = PageObject.create_blank_page(page.pdf, page.mediabox.width, page.mediabox.height)
    sheet[NameObject("/Contents")] = drawing
    sheet[NameObject("/Resources")] = entry(drawing, "/Resources") or DictionaryObject()
    return " ".join(PageContent(sheet, spend).text.split())


def _label(annotation: DictionaryObject, pieces: list[Piece], *, is_label_after: bool) -> str:
    """Return the nearest printed text on an annotation's line, or just above it. A field's name often says little."""
    corners = _items(entry(annotation, "/Rect"))
    if len(corners) != 4:
        return ""
    box = RectangleObject(ArrayObject(corners))
    left, (bottom, top) = min(box.left, box.right), sorted((box.bottom, box.top))
    beside = [piece for piece in pieces if bottom - 3 <= piece.y <= top]
    before = [piece for piece in beside if piece.x <= left + 3]
    after = [piece for piece in beside if piece.x > left + 3 and is_label_after]
    above = [piece for piece in pieces if top < piece.y <= top + _FARTHEST_LABEL]
    nearest = min(before + after or above, key=lambda piece: abs(piece.x - left), default=None)
    return nearest.text if nearest else ""


def _inherited(field: PdfObject | None, key: str) -> PdfObject | None:
    for _ in range(_DEEPEST_FIELD):
        value = entry(field, key)
        if value is not None or field is None:
            return value
        field = entry(field, "/Parent")
    return None


def _items(value: PdfObject | None) -> list[PdfObject | None]:
    if isinstance(value, ArrayObject):
        return [item.get_object() for item in value]
    return [] if value is None else [value]


def _flags(value: PdfObject | None) -> int:
    return value if isinstance(value, int) else 0


def _text(value: PdfObject | None) -> str:
    if isinstance(value, StreamObject):
        value = create_string_object(value.get_data())
    if isinstance(value, NameObject):
        return value[1:]
    return "\n".join(str(value).splitlines()).strip() if isinstance(value, str | int | float) else ""
