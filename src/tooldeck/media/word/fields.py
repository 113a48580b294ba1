"""Follows a Word paragraph's fields. Each has a code, which is not shown, and usually a stored result, which is."""

from tooldeck.media.word.styles import Element, attribute, name_of

# Word works these out as it draws the page, and stores no result.
_UNSTORED = {
    **dict.fromkeys(("AUTONUM", "AUTONUMLGL", "AUTONUMOUT", "LISTNUM"), "automatic number"),
    "EQ": "equation",
    "SYMBOL": "symbol",
    "MACROBUTTON": "button",
}


def unstored_kind(code: str) -> str | None:
    """Return what a field with that code shows, if the file does not store it."""
    return _UNSTORED.get(code.strip().partition(" ")[0].upper())


class OpenFields:
    """Tracks the fields that are open. It must be shown the parts of each run in order."""

    def __init__(self) -> None:
        self._codes: list[str | None] = []  # the innermost last, and None once its result has begun

    @property
    def is_in_code(self) -> bool:
        """Whether text here is unseen, as is the result of a field within another's condition."""
        return any(code is not None for code in self._codes)

    def follow(self, part: Element) -> str | None:
        """Take in a part of a run. If it ends a field with no stored result, return what that field shows."""
        step = attribute(part, "fldCharType")
        if step == "begin":
            self._codes.append("")
        elif not self._codes:
            return None
        elif step == "separate":
            self._codes[-1] = None
        elif step == "end":
            return unstored_kind(self._codes.pop() or "")
        elif name_of(part) == "instrText" and self._codes[-1] is not None:
            self._codes[-1] += part.text or ""
        return None
