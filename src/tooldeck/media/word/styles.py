"""Looks up the properties of a Word file's elements, and those that their styles give them."""

from collections.abc import Iterator
from typing import TypeAlias

from docx.oxml.xmlchemy import BaseOxmlElement

Element: TypeAlias = BaseOxmlElement

_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_DEEPEST_STYLE = 20


def name_of(element: Element) -> str:
    """Return an element's name without its namespace."""
    return str(element.tag).rpartition("}")[2]


def children(element: Element | None, name: str) -> Iterator[Element]:
    """Yield the children with that name."""
    return iter(()) if element is None else element.iterchildren(_WORD + name)


def child(element: Element | None, *path: str) -> Element | None:
    """Return the element at the end of a path of names, if there is one."""
    for name in path:
        element = next(children(element, name), None)
    return element


def attribute(element: Element | None, name: str = "val") -> str:
    """Return an attribute, or "" if it or the element is missing."""
    return "" if element is None else str(element.get(_WORD + name, ""))


def number_in(element: Element | None, default: int) -> int:
    """Return an element's value as a whole number."""
    return int(attribute(element)) if attribute(element).isdecimal() else default


def is_on(switch: Element | None) -> bool:
    """Return whether a property such as `vanish` is present and not turned off."""
    return switch is not None and attribute(switch) not in ("0", "false", "off")


class Styles:
    """Holds a document's styles, each with what it inherits."""

    def __init__(self, root: Element | None) -> None:
        self._by_id = {attribute(style, "styleId"): style for style in children(root, "style")}
        self._properties: dict[tuple[str, ...], dict[str, Element]] = {}

    def lineage(self, style: str) -> Iterator[str]:
        """Yield a style's id, and then the ids of those that it is based on."""
        for _ in range(_DEEPEST_STYLE):
            if style not in self._by_id:
                return
            yield style
            style = attribute(child(self._by_id[style], "basedOn"))

    def properties(self, style: str, *path: str) -> dict[str, Element]:
        """Return by name the properties that a style has or inherits under a path, such as "rPr"."""
        key = (style, *path)
        if key not in self._properties:
            self._properties[key] = {}
            for ancestor in self.lineage(style):
                self._properties[key] = by_name(child(self._by_id[ancestor], *path)) | self._properties[key]
        return self._properties[key]

    def look_of(self, run: Element, paragraph_style: str) -> dict[str, Element]:
        """Return by name the properties that a run of text ends up with."""
        own = by_name(child(run, "rPr"))
        return self.properties(paragraph_style, "rPr") | self.properties(attribute(own.get("rStyle")), "rPr") | own

    def is_heading(self, style: str) -> bool:
        """Return whether a style is that of a heading or a title."""
        return attribute(child(self._by_id.get(style), "name")).lower().startswith(("heading", "title"))


def by_name(properties: Element | None) -> dict[str, Element]:
    """Return an element's children by their names."""
    return {} if properties is None else {name_of(part): part for part in properties}
