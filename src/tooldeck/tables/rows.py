"""Rows, and how lines of cells become them: the header is found, and lines that may not be data stop the reading."""

import itertools
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

from tooldeck.errors import ConfigError
from tooldeck.jsontypes import JsonObject
from tooldeck.tables.odd_rows import OddRows

Line = tuple[int, list[str]]  # its number in the file, and its cells
Treatment = Literal["skip", "run"]

T = TypeVar("T")

HEADER_WITHIN = 50
MAX_ROW_CHARACTERS = 2_000_000
_NO_BREAK_SPACE = re.compile(r"(?<!\d)\u00a0|\u00a0(?!\d)")  # between digits, it keeps a number whole
_DECOMPOSED = re.compile(r".?[\u0300-\u036f\u1100-\u11ff\u3099\u309a]+")
_MOST_NAMED = 10

log = logging.getLogger("tooldeck")


class Row(NamedTuple):
    """One row's values by column: text from a table, or any JSON value."""

    where: str  # such as "orders.csv, line 7"
    cells: JsonObject


class TableRow(Row):
    """A row of a sheet or of delimited text, where people also keep columns for their own use."""


@dataclass(frozen=True)
class Choices:
    """Holds what the user has decided about a table. Where one is needed and missing, the table is refused."""

    sheet: str | None = None
    hidden_rows: Treatment | None = None
    odd_rows: Treatment | None = None
    has_figures: bool = True  # if not, no row is taken for one of totals or units, or for a heading


def fold(name: object) -> str:
    """Return a name in the form in which it matches whatever its case, width and spacing: `Order ID` is `order_id`."""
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
    """Return the error for a row over the limit."""
    return ConfigError(
        f"{where}: a row is limited to {MAX_ROW_CHARACTERS:,} characters. Check for a quote that is never closed."
    )


def filled(lines: Iterable[Line]) -> Iterator[Line]:
    """Yield the lines that are not blank."""
    return (line for line in lines if any(cell.strip() for cell in line[1]))


def header_score(cells: list[str], wanted: Sequence[str]) -> tuple[int, int]:
    """Return how many of the wanted names a line has, and then how wide it is."""
    names = {fold(cell) for cell in cells if cell.strip()}
    return sum(fold(name) in names for name in wanted), len(names)


def rows_of(
    lines: Iterable[Line],
    place: str,
    wanted: Sequence[str],
    choices: Choices,
    *,
    delimited: bool,
    hidden: Mapping[int, str] | None = None,
) -> Iterator[Row]:
    """Yield the rows under the header. In messages, `place` is followed by a line's number.

    In delimited text, a line of another length has lost its columns. `hidden` says, by number, which of a sheet's rows
    are hidden or struck through. It may be filled as the lines are read.
    """
    after_blank: set[int] = set()
    lines = _filled_noting_gaps(lines, after_blank)
    top = list(itertools.islice(lines, HEADER_WITHIN))
    if not top:
        return
    at = _header_position(top, wanted)
    number, header = top[at]
    if at:
        log.warning("%s %s is taken as the header, and what is above it is left out.", place, number)
    names = _names(header, f"{place} {number}", wanted)
    used = [position for position, name in enumerate(names) if fold(name) in map(fold, wanted)]
    odd_rows = OddRows(
        names, used, [cells for _, cells in top[at + 1 :]], delimited=delimited, has_figures=choices.has_figures
    )
    if_hidden = _Doubt("--hidden-rows", choices.hidden_rows, place)
    if_odd = _Doubt("--odd-rows", choices.odd_rows, place)
    for number, cells in itertools.chain(top[at + 1 :], lines):
        follows_blank = number in after_blank
        after_blank.discard(number)
        if sum(map(bool, names)) > 1 and _repeats(cells, header):
            log.warning("%s %s repeats the header, and is left out.", place, number)
            continue
        if delimited and any(cell.strip() for cell in cells[len(names) :]):
            raise ConfigError(
                f"{place} {number} has {len(cells)} values for {len(names)} columns. "
                "Put a value that has the separator in double quotes."
            )
        oddity = odd_rows.judge(cells, follows_blank=follows_blank)
        if hidden and number in hidden and if_hidden.skips(number, hidden[number]):
            continue
        if oddity and if_odd.skips(number, oddity):
            continue
        pairs = enumerate(itertools.zip_longest(names, cells, fillvalue=""), 1)
        named = {name or f"column {position}": cell for position, (name, cell) in pairs if name or cell.strip()}
        yield TableRow(f"{place} {number}", named)
    if_hidden.report()
    if_odd.report()


class _Doubt:
    """Applies the user's choice to one kind of row that may not be meant to run."""

    def __init__(self, flag: str, treatment: Treatment | None, place: str) -> None:
        self._flag, self._treatment, self._place = flag, treatment, place
        self._skipped = 0
        self._first_skipped: list[str] = []

    def skips(self, number: int, reason: str) -> bool:
        """Return whether to leave the row out. Raises ConfigError if the user has not said."""
        if self._treatment is None:
            raise ConfigError(
                f"{self._place} {number} {reason}. "
                f"Add {self._flag} skip to leave such rows out, or {self._flag} run to run them like any other."
            )
        if self._treatment == "run":
            return False
        self._skipped += 1
        if self._skipped <= _MOST_NAMED:
            self._first_skipped.append(str(number))
        return True

    def report(self) -> None:
        """Say which rows were left out."""
        if self._skipped:
            more = f" and {self._skipped - _MOST_NAMED:,} more" if self._skipped > _MOST_NAMED else ""
            log.warning("%s skip leaves out %s %s%s.", self._flag, self._place, ", ".join(self._first_skipped), more)


def _filled_noting_gaps(lines: Iterable[Line], after_blank: set[int]) -> Iterator[Line]:
    """Yield the lines that are not blank, and add to `after_blank` the numbers of those that follow a blank one."""
    follows_blank = False
    for number, cells in lines:
        is_blank = not any(cell.strip() for cell in cells)
        if not is_blank:
            if follows_blank:
                after_blank.add(number)
            yield number, cells
        follows_blank = is_blank


def _repeats(cells: list[str], header: list[str]) -> bool:
    return all(fold(cell) == fold(name) for cell, name in itertools.zip_longest(cells, header, fillvalue=""))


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
