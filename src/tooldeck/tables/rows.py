"""Rows, and how lines of cells become them: the header is found, and lines that may not be data are pointed out."""

import itertools
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from tooldeck.errors import ConfigError
from tooldeck.jsontypes import JsonObject

Line = tuple[int, list[str]]  # its number in the file, and its cells

T = TypeVar("T")

HEADER_WITHIN = 50
MAX_ROW_CHARACTERS = 2_000_000
_NO_BREAK_SPACE = re.compile(r"(?<!\d)\u00a0|\u00a0(?!\d)")  # between digits, it keeps a number whole
_DECOMPOSED = re.compile(r".?[\u0300-\u036f\u1100-\u11ff\u3099\u309a]+")
_TOTAL = re.compile(r"((grand |sub-?)?totals?|sum|summe|gesamt|[合总總小共]\s*[计計]|汇总)\s*[:：]?", re.IGNORECASE)
_UNIT = re.compile(r"[(\[（].{1,12}[)\]）]|[^\d\s]{1,4}")

log = logging.getLogger("tooldeck")


class Row(NamedTuple):
    """One row's values by column: text from a table, or any JSON value."""

    where: str  # such as "orders.csv, line 7"
    cells: JsonObject


def fold(name: object) -> str:
    """Names match whatever their case, width and spacing: `Order ID` is `order_id`."""
    return re.sub(r"[\s_\-\u200b\ufeff]+", "", unicodedata.normalize("NFKC", str(name))).casefold()


def tidy(value: T) -> T | str:
    """Drop what a person cannot see but a tool would trip on: outer and no-break spaces, and decomposed accents."""
    if not isinstance(value, str):
        return value
    # Not NFC throughout, which would replace some of the Chinese characters used in names.
    text = _DECOMPOSED.sub(lambda found: unicodedata.normalize("NFC", found[0]), value)
    text = _NO_BREAK_SPACE.sub(" ", text)
    return text if "\n" in text else text.strip()


def too_long(where: str) -> ConfigError:
    """The error for a row over the limit."""
    return ConfigError(
        f"{where}: a row is limited to {MAX_ROW_CHARACTERS:,} characters. Check for a quote that is never closed."
    )


def filled(lines: Iterable[Line]) -> Iterator[Line]:
    """The lines that are not blank."""
    return (line for line in lines if any(cell.strip() for cell in line[1]))


def header_score(cells: list[str], wanted: Sequence[str]) -> tuple[int, int]:
    """How many of the wanted names a line has, and then how wide it is."""
    names = {fold(cell) for cell in cells if cell.strip()}
    return sum(fold(name) in names for name in wanted), len(names)


def rows_of(lines: Iterable[Line], place: str, wanted: Sequence[str], *, delimited: bool) -> Iterator[Row]:
    """`place` is followed by a line's number. In delimited text, a line of another length has lost its columns."""
    lines = filled(lines)
    top = list(itertools.islice(lines, HEADER_WITHIN))
    if not top:
        return
    at = _header_position(top, wanted)
    number, header = top[at]
    if at:
        log.warning("%s %s is taken as the header, and what is above it is left out.", place, number)
    names = _names(header, f"{place} {number}", wanted)
    if len(top) > at + 2 and _looks_like_units(top[at + 1][1], top[at + 2][1]):
        log.warning(
            "%s %s looks like a row of units. It is run like any other: delete it if so.", place, top[at + 1][0]
        )
    warned_of_short = False
    cells = header
    for number, cells in itertools.chain(top[at + 1 :], lines):
        if cells == header and sum(map(bool, names)) > 1:
            log.warning("%s %s repeats the header, and is left out.", place, number)
            continue
        if delimited and any(cell.strip() for cell in cells[len(names) :]):
            raise ConfigError(
                f"{place} {number} has {len(cells)} values for {len(names)} columns. "
                "Put a value that has the separator in double quotes."
            )
        if delimited and not warned_of_short and any(names[len(cells) :]):
            warned_of_short = True
            log.warning("%s %s has fewer values than columns. The last are taken as empty.", place, number)
        pairs = enumerate(itertools.zip_longest(names, cells, fillvalue=""), 1)
        named = {name or f"column {position}": cell for position, (name, cell) in pairs if name or cell.strip()}
        yield Row(f"{place} {number}", named)
    if cells is not header and _TOTAL.fullmatch(next(cell for cell in cells if cell.strip()).strip()):
        log.warning("%s %s looks like a row of totals. It is run like any other: delete it if so.", place, number)


def _header_position(top: list[Line], wanted: Sequence[str]) -> int:
    scores = [header_score(cells, wanted) for _, cells in top]
    if max(scores)[0]:
        return scores.index(max(scores))
    widest = max(width for _, width in scores)
    return next(position for position, (_, width) in enumerate(scores) if width > widest / 2)


def _names(header: list[str], where: str, wanted: Sequence[str]) -> list[str]:
    names, seen = [], Counter[str]()
    for name in (" ".join(cell.split()) for cell in header):
        seen[name] += 1
        if name and seen[name] > 1 and fold(name) in map(fold, wanted):
            raise ConfigError(f'{where} has the column "{name}" twice. Rename one.')
        names.append(f"{name} ({seen[name]})" if name and seen[name] > 1 else name)
    return names


def _looks_like_units(first: list[str], second: list[str]) -> bool:
    pairs = [(above.strip(), below) for above, below in zip(first, second, strict=False) if above.strip()]
    return bool(pairs) and all(_UNIT.fullmatch(above) and re.match(r"\s*-?\d", below) for above, below in pairs)
