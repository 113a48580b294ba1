"""Excel workbooks. A cell becomes text: with the zeros that its format shows, but never rounded."""

import contextlib
import datetime
import io
import itertools
import logging
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import IO, cast

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.worksheet._read_only import ReadOnlyWorksheet

from tooldeck.errors import ConfigError, describe
from tooldeck.tables.packed import check_packed
from tooldeck.tables.rows import HEADER_WITHIN, MAX_ROW_CHARACTERS, Line, Row, filled, header_score, rows_of

MAX_UNPACKED_BYTES = 1024**3
_LONGEST_FORMAT = 255  # as in Excel; a format can pad every number to its own length
_LITERALS = re.compile(r'"[^"]*"|\[[^\]]*\]|[_*\\].')
_CONTROL = re.compile(r"_x00([01][0-9A-F])_")  # how Excel stores a carriage return and the like
_DIGIT_MASK = re.compile(r"0[0 -]*0")  # as for postcodes and phone numbers

log = logging.getLogger("tooldeck")


class _Budget:
    """A few bytes can name a cell that is far away, or repeat a long text. So what is read is counted as it comes."""

    def __init__(self, source: str, size: int) -> None:
        self._source = source
        self._cells, self._characters = 1.2e6 + 5 * size, 20_000_000 + 500 * size

    def spend(self, cells: Sequence[ReadOnlyCell]) -> None:
        characters = sum(len(cell.value) for cell in cells if isinstance(cell.value, str))
        self._cells -= len(cells) or 0.5  # a sheet with a stray cell in its very last row may be read twice
        self._characters -= characters
        if characters > MAX_ROW_CHARACTERS:
            raise ConfigError(f"{self._source}: a row is limited to {MAX_ROW_CHARACTERS:,} characters. Shorten it.")
        if self._cells < 0 or self._characters < 0:
            raise ConfigError(
                f"{self._source} holds far more cells or text than a real file of its size. "
                "Delete the rows and columns beyond its table, or save it as CSV."
            )


class _Reader(ExcelReader):
    """A part's size is checked once, so it must not be read for sheet after sheet."""

    def read_worksheets(self) -> None:
        parts = [relation.target for _, relation in self.parser.find_sheets()]
        if len(set(parts)) < len(parts):
            raise zipfile.BadZipFile("several sheets are stored as one")
        super().read_worksheets()


def read(file: IO[bytes], source: str, wanted: Sequence[str]) -> Iterator[Row]:
    """The rows of the visible sheet that has most of the `wanted` columns."""
    try:
        with contextlib.ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", module="openpyxl")  # of styles and extensions, which hold no values
            check_packed(file, source, max_bytes=MAX_UNPACKED_BYTES, fix="Save it as CSV.")
            budget = _Budget(source, file.seek(0, io.SEEK_END))

            def load(*, data_only: bool) -> dict[str, ReadOnlyWorksheet]:
                reader = _Reader(file, read_only=True, data_only=data_only, keep_links=False)
                stack.callback(reader.archive.close)
                reader.read()
                return {sheet.title: cast(ReadOnlyWorksheet, sheet) for sheet in reader.wb.worksheets}

            sheet = _choose(load(data_only=True).values(), source, wanted, budget)
            place = f'{source}, sheet "{sheet.title}", row'
            lines = _checked(sheet, lambda: load(data_only=False)[sheet.title], place, budget)
            yield from rows_of(lines, place, wanted, delimited=False)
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
        titles = ", ".join(f'"{sheet.title}"' for sheet in others)
        log.warning('%s: only the sheet "%s" is read. %s has such columns too.', source, first.title, titles)
    return first


def _cells(sheet: ReadOnlyWorksheet, budget: _Budget | None = None) -> Iterator[tuple[int, Sequence[ReadOnlyCell]]]:
    sheet.reset_dimensions()  # some programs state a wrong size, which would cut the table
    for number, cells in enumerate(cast(Iterator[Sequence[ReadOnlyCell]], sheet.rows), 1):
        if budget:
            budget.spend(cells)
        if cells:
            yield number, cells


def _checked(
    sheet: ReadOnlyWorksheet, with_formulas: Callable[[], ReadOnlyWorksheet], place: str, budget: _Budget
) -> Iterator[Line]:
    """A formula that was never calculated reads as an empty cell, so those are looked up among the formulas."""
    formulas, warned = None, False
    for number, cells in _cells(sheet, budget):
        stored = ((i, cell) for i, cell in enumerate(cells) if isinstance(cell, ReadOnlyCell))
        blank = [i for i, cell in stored if cell.value is None and cell.data_type == "n"]
        if blank:
            formulas = formulas or _cells(with_formulas())
            twins = next(row for at, row in formulas if at == number)
            uncalculated = [twins[i].coordinate for i in blank if twins[i].data_type == "f"]
            if uncalculated:
                raise ConfigError(
                    f"{place} {number}: the formula in {uncalculated[0]} has no value yet. "
                    "Open the file in a spreadsheet program and save it."
                )
        broken = next((cell for cell in cells if cell.data_type == "e"), None)
        if broken and not warned:
            warned = True
            log.warning("%s %s has the error %s, which is passed on as text.", place, number, broken.value)
        yield number, [*map(_as_text, cells)]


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
