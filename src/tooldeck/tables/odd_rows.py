"""Tells the lines of a table that are not plainly data: totals, units, notes, short lines and spreadsheets' errors."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from tooldeck.text import shortened

_TOTAL_WORD = (
    r"(grand |sub[- ]?)?total(s|e|es|t)?|totaal|sum|summe|gesamt(summe)?|zwischensumme|average|overall|итого"
    r"|[合总總小共累]\s*[计計]|汇总|总和|平均值?"
)
_TOTAL = re.compile(rf"\W*({_TOTAL_WORD})\s*([(（].*[)）])?\W*", re.IGNORECASE)
_TOTAL_OF = re.compile(rf"({_TOTAL_WORD})\b.{{1,30}}|.{{1,30}}(?<![a-z])({_TOTAL_WORD})\W*", re.IGNORECASE)
_IN_BRACKETS = r"[(\[（].{1,12}[)\]）]"
_UNIT = re.compile(rf"{_IN_BRACKETS}|(in )?[^\d\s]{{1,5}}[23]?(/\w{{1,6}})?")
_BESIDE_UNITS = re.compile(rf"{_IN_BRACKETS}|[-–—/]|units?:?|text|单位", re.IGNORECASE)
_NOTE = re.compile(r"[#*]\s|(notes?|source|exported|generated|printed)\b|(注|备注|说明|制表人?|数据来源)[:：]", re.I)
_RULE = re.compile(r"[-=_+:]{3,}")
_ERROR = re.compile(r"#(N/A|(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC)!|NAME\?|#{3,})")
_ROW_COUNT = re.compile(r"\(\d+ rows?( affected)?\)")  # as SQL shells end a result
_NUMBER = re.compile(r"[$€£¥￥]?\s?(-?\d[\d,]{0,20}(\.\d{1,20})?)")
_STARTS_AS_NUMBER = re.compile(r"\s*[$€£¥￥]?-?\d")
_LONGEST_LABEL = 60


class OddRows:
    """Judges each line under a header. It must be shown them in order."""

    def __init__(
        self, names: list[str], used: Sequence[int], top: list[list[str]], *, delimited: bool, has_figures: bool
    ) -> None:
        """Prepare to judge a table.

        `used` has the positions of the columns that the task needs, and `top` the first lines under the header.
        """
        self._names, self._used, self._delimited = names, used, delimited
        self._has_figures = has_figures
        self._has_columns = sum(map(bool, names)) > 1
        self._units = top[0] if self._has_columns and len(top) > 1 and _are_units(top[0], top[1]) else None
        self._sums = defaultdict[int, float](float)
        self._rows, self._fewest_values, self._fewest_numbers = 0, len(names), len(names)
        counts = Counter(at for cells in top for at, cell in enumerate(cells) if _STARTS_AS_NUMBER.match(cell))
        self._number_columns = [at for at, count in counts.items() if count > max(1, len(top) / 2)]

    def judge(self, cells: list[str], *, follows_blank: bool) -> str | None:
        """Return what is odd about a line, as the rest of a sentence, or None if it is plainly data."""
        values = [cell.strip() for cell in cells if cell.strip()]
        first = shortened(values[0], _LONGEST_LABEL)
        if self._has_figures and cells is self._units:
            return f'looks like a row of units ("{first}")'
        if self._has_figures and (_is_labelled_total(values) or self._adds_up(cells, values)):
            return f'looks like a row of totals ("{first}")'
        is_note = len(values) == 1 and self._has_columns and (follows_blank or _NOTE.match(first))
        if is_note or _ROW_COUNT.fullmatch(first) or all(map(_RULE.fullmatch, values)):
            return f'looks like a note or a divider ("{first}")'
        if self._delimited and any(self._names[len(cells) :]):
            return "has fewer values than there are columns"
        for position in self._used:
            if position < len(cells) and _ERROR.fullmatch(cells[position].strip()):
                return f'has the error {cells[position].strip()} in "{self._names[position]}"'
        if self._has_figures and self._is_heading(cells, values):
            return f'has words where other rows have numbers, like a heading ("{first}")'
        numbers = _numbers(cells)
        self._rows, self._fewest_values = self._rows + 1, min(self._fewest_values, len(values))
        self._fewest_numbers = min(self._fewest_numbers, len(numbers))
        for position, number in numbers.items():
            self._sums[position] += number
        return None

    def _is_heading(self, cells: list[str], values: list[str]) -> bool:
        """Return whether a line has no digit in several columns of numbers, and words in one. One "n/a" is data."""
        text = "".join(cells[at] for at in self._number_columns if at < len(cells)).strip()
        is_telling = len(self._number_columns) > 1 or (self._has_columns and len(values) == 1)
        return is_telling and bool(text) and not re.search(r"\d", text)

    def _adds_up(self, cells: list[str], values: list[str]) -> bool:
        """Return whether a line has fewer values or numbers than all above it and holds a column's sum."""
        numbers = _numbers(cells)
        if self._rows < 2 or (len(values) >= self._fewest_values and len(numbers) >= self._fewest_numbers):
            return False
        numbers.pop(0, None)  # the third row's id is the sum of the first two
        return any(number and math.isclose(number, self._sums[position]) for position, number in numbers.items())


def _numbers(cells: list[str]) -> dict[int, float]:
    found = ((position, _NUMBER.fullmatch(cell.strip())) for position, cell in enumerate(cells))
    return {position: float(number[1].replace(",", "")) for position, number in found if number}


def _is_labelled_total(values: list[str]) -> bool:
    """Return whether a line begins with "Total", or has such a label as "North total" and otherwise only numbers."""
    if len(values[0]) <= _LONGEST_LABEL and _TOTAL.fullmatch(values[0]):
        return True
    labels = [value for value in values if not _STARTS_AS_NUMBER.match(value)]
    if len(labels) != 1 or len(values) == 1 or len(labels[0]) > _LONGEST_LABEL:
        return False
    return bool(_TOTAL.fullmatch(labels[0]) or _TOTAL_OF.fullmatch(labels[0]))


def _are_units(first: list[str], second: list[str]) -> bool:
    pairs = [(above.strip(), below) for above, below in zip(first, second, strict=False) if above.strip()]
    others = [above for above, below in pairs if not (_UNIT.fullmatch(above) and _STARTS_AS_NUMBER.match(below))]
    return len(others) < len(pairs) and all(map(_BESIDE_UNITS.fullmatch, others))
