"""Excel workbooks. A cell becomes text: with the zeros that its format shows, but never rounded."""

import contextlib
import datetime
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import IO, cast

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.worksheet._read_only import ReadOnlyWorksheet

from tooldeck.errors import ConfigError, describe
from tooldeck.tables.layout import Layout, read_layout
from tooldeck.tables.packed import check_packed
from tooldeck.tables.rows import (
    HEADER_WITHIN,
    MAX_ROW_CHARACTERS,
    Choices,
    Line,
    Row,
    filled,
    fold,
    header_score,
    rows_of,
)

MAX_UNPACKED_BYTES = 1024**3
_LONGEST_FORMAT = 255  # as in Excel; a format can pad every number to its own length
_LITERALS = re.compile(r'"[^"]*"|\[[^\]]*\]|[_*\\].')
_UNIT_IN_FORMAT = re.compile(r'\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|"([^"]*)"|[_*].|([$€£¥￥₹₩])')
_CONTROL = re.compile(r"_x00([01][0-9A-F])_")  # how Excel stores a carriage return and the like
_DIGIT_MASK = re.compile(r"0[0 -]*0")  # as for postcodes and phone numbers


class _Budget:
    """Counts what is read as it comes, since a few bytes can name a cell that is far away, or repeat a long text."""

    def __init__(self, source: str, size: int) -> None:
        self._source = source
        self._cells, self._characters = 1.2e6 + 5 * size, 20_000_000 + 500 * size

    def spend(self, values: Sequence[object]) -> None:
        characters = sum(len(value) for value in values if isinstance(value, str))
        self._cells -= len(values) or 0.5  # a sheet with a stray cell in its very last row may be read twice
        self._characters -= characters
        if characters > MAX_ROW_CHARACTERS:
            raise ConfigError(f"{self._source}: a row is limited to {MAX_ROW_CHARACTERS:,} characters. Shorten it.")
        if self._cells < 0 or self._characters < 0:
            raise ConfigError(
                f"{self._source} holds far more cells or text than a real file of its size. "
                "Delete the rows and columns beyond its table, or save it as CSV."
            )


class _Units:
    """Allows a needed column only one currency or unit, since a number is read without the one in its format."""

    def __init__(self, wanted: Sequence[str]) -> None:
        self._wanted = set(map(fold, wanted))
        self._units: dict[int, str] = {}  # by the position of each needed column

    @property
    def positions(self) -> Collection[int]:
        """The positions of the needed columns, once the header has been seen."""
        return self._units.keys()

    def check(self, cells: Sequence[ReadOnlyCell], where: str) -> None:
        """Raise ConfigError if a number in this row has another unit than those above it."""
        for position, first in self._units.items():
            cell = cells[position] if position < len(cells) else None
            if cell is None or not isinstance(cell.value, int | float):
                continue
            style = (cell.number_format or "")[:_LONGEST_FORMAT].split(";")[0]
            unit = "".join(map("".join, _UNIT_IN_FORMAT.findall(style))).strip()
            if unit and first and unit != first:
                raise ConfigError(
                    f'{where}: {cell.coordinate} is shown in "{unit}", and a number above it in "{first}". '
                    "Put the unit in a column of its own, or save the sheet as CSV."
                )
            self._units[position] = first or unit
        for position, cell in enumerate(() if self._units else cells):
            if isinstance(cell.value, str) and fold(cell.value) in self._wanted:
                self._units[position] = ""


class _Reader(ExcelReader):
    """A part's size is checked once, so it must not be read for sheet after sheet."""

    def read_worksheets(self) -> None:
        parts = [relation.target for _, relation in self.parser.find_sheets()]
        if len(set(parts)) < len(parts):
            raise zipfile.BadZipFile("several sheets are stored as one")
        super().read_worksheets()

    def sheets(self) -> dict[str, ReadOnlyWorksheet]:
        return {sheet.title: cast(ReadOnlyWorksheet, sheet) for sheet in self.wb.worksheets}

    def layout_of(self, title: str) -> Layout:
        part = next(relation.target for sheet, relation in self.parser.find_sheets() if sheet.name == title)
        with self.archive.open(part) as content:
            return read_layout(content)


def read(file: IO[bytes], source: str, wanted: Sequence[str], choices: Choices) -> Iterator[Row]:
    """Yield the rows of the chosen sheet, or else of the visible one that has most of the `wanted` columns."""
    try:
        with contextlib.ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", module="openpyxl")  # of styles and extensions, which hold no values
            check_packed(file, source, max_bytes=MAX_UNPACKED_BYTES, fix="Save it as CSV.")
            budget = _Budget(source, file.seek(0, io.SEEK_END))

            def load(*, data_only: bool) -> _Reader:
                reader = _Reader(file, read_only=True, data_only=data_only, keep_links=False)
                stack.callback(reader.archive.close)
                reader.read()
                return reader

            book = load(data_only=True)
            if choices.sheet is None:
                sheet = _choose(book.sheets().values(), source, wanted, budget)
            else:
                sheet = _named(book.sheets(), choices.sheet, source)
            place, layout = f'{source}, sheet "{sheet.title}", row', book.layout_of(sheet.title)
            hidden = dict.fromkeys(layout.hidden_rows, "is hidden, by a filter or by hand")
            lines = _checked(
                sheet, lambda: load(data_only=False).sheets()[sheet.title], place, budget, wanted, layout, hidden
            )
            lines = layout.with_merged_cells(lines, budget.spend)
            yield from rows_of(lines, place, wanted, choices, delimited=False, hidden=hidden)
    except ConfigError:
        raise
    except Exception as error:  # openpyxl lets through whatever a damaged part raises
        raise ConfigError(f"{source} is not a whole .xlsx file ({describe(error)}). Save it as .xlsx or CSV.") from None


def _choose(
    sheets: Iterable[ReadOnlyWorksheet], source: str, wanted: Sequence[str], budget: _Budget
) -> ReadOnlyWorksheet:
    def names_found(sheet: ReadOnlyWorksheet) -> int:
        lines = filled((number, [*map(_as_text, cells)]) for number, cells in _cells(sheet, budget))
        return max((header_score(cells, wanted)[0] for _, cells in itertools.islice(lines, HEADER_WITHIN)), default=-1)

    scores = {sheet: names_found(sheet) for sheet in sheets if sheet.sheet_state == "visible"}
    best = max(scores.values())
    first, *others = (sheet for sheet, score in scores.items() if score == best)
    if others and scores[first] > 0:
        titles = ", ".join(f'"{sheet.title}"' for sheet in (first, *others))
        raise ConfigError(f"{source} has such columns in several sheets: {titles}. Choose one with --sheet.")
    return first


def _named(sheets: dict[str, ReadOnlyWorksheet], title: str, source: str) -> ReadOnlyWorksheet:
    if title not in sheets:
        raise ConfigError(f'{source} has no sheet "{title}". Give --sheet one of these: {", ".join(sheets)}.')
    return sheets[title]


def _cells(sheet: ReadOnlyWorksheet, budget: _Budget | None = None) -> Iterator[tuple[int, Sequence[ReadOnlyCell]]]:
    sheet.reset_dimensions()  # some programs state a wrong size, which would cut the table
    for number, cells in enumerate(cast(Iterator[Sequence[ReadOnlyCell]], sheet.rows), 1):
        if budget:
            budget.spend([cell.value for cell in cells])
        if cells:
            yield number, cells


def _checked(
    sheet: ReadOnlyWorksheet,
    with_formulas: Callable[[], ReadOnlyWorksheet],
    place: str,
    budget: _Budget,
    wanted: Sequence[str],
    layout: Layout,
    hidden: dict[int, str],
) -> Iterator[Line]:
    """Yield the sheet's lines, and add to `hidden` those that are struck through.

    A formula that was never calculated reads as an empty cell, so those are looked up among the formulas.
    """
    formulas, previous, last_struck, units = None, 0, 0, _Units(wanted)
    for number, cells in _cells(sheet, budget):
        if number > previous + 1:
            yield number - 1, []  # a blank line sets a note apart from the table
        previous = number
        stored = ((i, cell) for i, cell in enumerate(cells) if isinstance(cell, ReadOnlyCell))
        blank = [i for i, cell in stored if cell.value is None and cell.data_type == "n"]
        if blank:
            formulas = formulas or _cells(with_formulas())
            as_written = next(row for at, row in formulas if at == number)
            uncalculated = [as_written[i].coordinate for i in blank if as_written[i].data_type == "f"]
            if uncalculated:
                raise ConfigError(
                    f"{place} {number}: the formula in {uncalculated[0]} has no value yet. "
                    "Open the file in a spreadsheet program and save it."
                )
        for position in _struck_through(cells, units.positions):  # a merged cell is struck for all its rows
            last_struck = max(last_struck, layout.merges.get(number, {}).get(position, number))
        if number <= last_struck:
            hidden.setdefault(number, "is struck through")
        units.check(cells, f"{place} {number}")
        yield number, [*map(_as_text, cells)]


def _struck_through(cells: Sequence[ReadOnlyCell], needed: Collection[int]) -> list[int]:
    """Return the positions that are struck through, among the row's first value and those that the task needs.

    People often strike only a row's name, and leave plain the remark that says why. An old price beside it is no sign.
    """
    values = [position for position, cell in enumerate(cells) if cell.value is not None]
    try:
        return [at for at in values if (at == values[0] or at in needed) and cells[at].font.strike]
    except IndexError:  # a program that writes the least it can may list no fonts
        return []


def _as_text(cell: ReadOnlyCell) -> str:
    match cell.value:
        case None:
            return ""
        case bool(truth):
            return str(truth).upper()
        case int(number) | float(number):
            return _number(number, (cell.number_format or "")[:_LONGEST_FORMAT])
        case datetime.datetime() as moment if moment.time() == datetime.time():
            return moment.date().isoformat()
        case datetime.timedelta() as span:
            minutes, seconds = divmod(round(abs(span).total_seconds()), 60)
            sign = "-" if span.days < 0 else ""
            return f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        case other:
            return _CONTROL.sub(lambda found: chr(int(found[1], 16)), str(other)).replace("\r\n", "\n")


def _number(value: float, style: str) -> str:
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")  # a spreadsheet keeps 15 digits
    style = _LITERALS.sub("", re.sub(r"\\([ -])", r"\1", style)).split(";")[0].strip()
    plain = f"{number:f}"
    if _DIGIT_MASK.fullmatch(style) and plain.isdecimal() and len(plain) <= style.count("0"):
        digits = iter(plain.zfill(style.count("0")))
        return "".join(next(digits) if mark == "0" else mark for mark in style)
    percent = "%" if "%" in style else ""
    whole, _, fraction = f"{number.scaleb(2 if percent else 0):f}".partition(".")
    places = re.search(r"\.(0+)(?![0E])", style)
    fraction = fraction.ljust(len(places[1]) if places else 0, "0")
    return f"{whole}.{fraction}".removesuffix(".") + percent
