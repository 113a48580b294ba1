"""CSV and TSV, with whatever separator the file has."""

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TextIO

from tooldeck.errors import ConfigError
from tooldeck.tables.rows import (
    HEADER_WITHIN,
    MAX_ROW_CHARACTERS,
    Choices,
    Line,
    Row,
    filled,
    header_score,
    rows_of,
    too_long,
)

_NO_SEPARATOR = "\x1f"  # in no text: in a file of one column, a comma is part of the value
_USUAL_SEPARATORS = ",;\t|"
_EXCEL_HINT = re.compile(r'\ufeff?"?sep=(.)"?[,;]*\s*', re.IGNORECASE)
_SAMPLE_LINES = 1000


def read(stream: TextIO, source: str, wanted: Sequence[str], choices: Choices) -> Iterator[Row]:
    """Yield the rows under the header. Raises ConfigError where a value could land in the wrong column."""
    table = DelimitedText(stream, source)
    separator = table.separator(wanted)
    # Such files are often written with no quoting at all.
    unquoted = separator in ("\t", _NO_SEPARATOR) and not table.is_well_quoted(separator)
    lines = table.lines(separator, strict=True, quoted=not unquoted)
    return rows_of(lines, f"{source}, line", wanted, choices, delimited=True)


@dataclass(frozen=True)
class DelimitedText:
    """A stream that can be cut into cells. Each method reads it from its start."""

    stream: TextIO
    source: str
    longest_row: int = MAX_ROW_CHARACTERS

    def separator(self, wanted: Sequence[str] = ()) -> str:
        """Return the declared separator, else the one that gives the `wanted` columns, else the most regular."""
        self.stream.seek(0)
        hint = _EXCEL_HINT.fullmatch(self.stream.readline(200))
        if hint:
            return hint[1]
        fits = {mark: self._fit(mark, wanted) for mark in f"{_NO_SEPARATOR}{_USUAL_SEPARATORS}，"}
        best = max(fits, key=fits.__getitem__)
        names_found, _ = fits[best]
        return best if names_found else max(_USUAL_SEPARATORS, key=self._regularity)

    def is_well_quoted(self, separator: str) -> bool:
        """Return whether every quote that opens a value also closes it."""
        try:
            for _ in self.lines(separator, strict=True):
                pass
        except ConfigError:
            return False
        return True

    def lines(self, separator: str, *, strict: bool = False, quoted: bool = True) -> Iterator[Line]:
        """Yield each line's number and cells. With `strict`, a misplaced quote raises ConfigError."""
        number, length = 1, 0  # of the row being read

        def within_the_limit() -> Iterator[str]:
            nonlocal length
            for line, stored_length in self._text_lines():
                length += stored_length
                if length > self.longest_row:
                    raise too_long(f"{self.source}, line {number}")
                yield line

        # The module's limit is the whole process's, so it is never lowered.
        csv.field_size_limit(max(csv.field_size_limit(), self.longest_row))
        reader = csv.reader(
            within_the_limit(),
            delimiter=separator,
            skipinitialspace=separator != " ",
            strict=strict,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        )
        try:
            for cells in reader:
                yield number, cells
                number, length = reader.line_num + 1, 0
        except csv.Error:
            where = f"{self.source}, line {number}"
            raise ConfigError(
                f'{where}: a quote is not closed where its value ends. Write a quote in a value as "".'
            ) from None

    def _fit(self, separator: str, wanted: Sequence[str]) -> tuple[int, int]:
        return max((header_score(cells, wanted) for cells in self._top(separator, HEADER_WITHIN)), default=(0, 0))

    def _regularity(self, separator: str) -> tuple[float, int]:
        """Return the share of lines that this separator cuts into the usual number of cells, and that number."""
        widths = Counter(map(len, self._top(separator, _SAMPLE_LINES)))
        usual = max(widths, key=lambda width: (widths[width], width), default=1)
        return (widths[usual] / widths.total() if usual > 1 else 0), usual

    def _top(self, separator: str, count: int) -> Iterator[list[str]]:
        with contextlib.suppress(ConfigError):  # a wrong separator can leave a quote open
            for _, cells in itertools.islice(filled(self.lines(separator)), count):
                yield cells

    def _text_lines(self) -> Iterator[tuple[str, int]]:
        """Yield each line without its noise, and its length with it, so that one cut at the limit is too long."""
        self.stream.seek(0)
        fenced = False
        for number, stored in enumerate(iter(lambda: self.stream.readline(self.longest_row + 1), ""), 1):
            # A byte-order mark starts each of the files that were joined into this one.
            line = stored.removeprefix("\ufeff").replace("\0", "")
            fenced = fenced or (number == 1 and line.startswith("```"))
            is_noise = (fenced and line.startswith("```")) or (number == 1 and _EXCEL_HINT.fullmatch(line))
            yield ("\n" if is_noise else line), len(stored)
