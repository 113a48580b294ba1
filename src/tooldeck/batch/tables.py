"""Writes a batch's records as CSV or xlsx, in which no text can become a formula."""

import csv
import functools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from tooldeck.batch.journal import Journal
from tooldeck.batch.marks import marks_of
from tooldeck.batch.plan import Plan
from tooldeck.programs.values import as_text
from tooldeck.tables import fold

MAX_SHEET_ROWS = 1_048_575
_MAX_CELL = 32_767
_MAX_SPREAD_COLUMNS = 1_000  # a schema with free keys could make one for every row
_CUT = " [cut: the .jsonl file has the rest]"
_FORMULA = re.compile(r"[\t\r]|[\s\0]*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_LIKE_AN_ESCAPE = re.compile(r"_(?=x[0-9A-Fa-f]{4}_)")

Lines = Iterable[list[object]]


def lines(journal: Journal, plan: Plan) -> Iterator[list[object]]:
    """Yield the header, then a line for each record."""
    inputs: dict[str, None] = {}
    outputs: dict[str, None] = {}
    for _, record in journal.in_order():
        inputs |= dict.fromkeys(record["input"])
        if len(outputs) < _MAX_SPREAD_COLUMNS:
            outputs |= dict.fromkeys(_spread(record.get("output")))
    if plan.id_column and fold(plan.id_column) == "id":
        inputs = {name: None for name in inputs if fold(name) != "id"}
    # A null where other rows have an object is not a column of its own.
    fields = [name for name in outputs if not any(other.startswith(f"{name}.") for other in outputs)]
    fields = list(outputs) if _has_value_in(journal, outputs.keys() - fields) else fields
    after = ["error", "thread_id", "tools", "tokens", "model_cost", "tool_marks"]
    taken = {"id", "status", "answer", *after}
    yield [
        "id",
        *_apart(inputs, "input", taken),
        "status",
        *(_apart(fields, "output", taken) or ["answer"]),
        *after,
    ]
    for _, record in journal.in_order():
        output, usage = _spread(record.get("output")), record["usage"]
        yield [
            record["id"],
            *map(record["input"].get, inputs),
            record["status"],
            *(map(output.get, fields) if fields else [record["answer"]]),
            record["error"],
            record["thread_id"],
            ", ".join(call["tool"] for call in record["tool_calls"]),
            usage["input_tokens"] + usage["output_tokens"],
            usage.get("cost"),  # which 0.1 did not record
            ", ".join(marks_of(record)),
        ]


def _has_value_in(journal: Journal, names: set[str]) -> bool:
    records = journal.in_order() if names else ()
    return any(_spread(record.get("output")).get(name) is not None for _, record in records for name in names)


def _spread(value: object, name: str = "") -> dict[str, object]:
    """Flatten a value into columns: `{"a": {"b": 1}}` is the column `a.b`."""
    if not isinstance(value, dict):
        return {name or "output": value} if name or value is not None else {}
    parts = (_spread(item, f"{name}.{key}" if name else key) for key, item in value.items())
    return {column: item for part in parts for column, item in part.items()}


def _apart(names: Iterable[str], prefix: str, taken: set[str]) -> list[str]:
    chosen = []
    for name in names:
        while name.casefold() in taken:
            name = f"{prefix}.{name}"
        taken.add(name.casefold())
        chosen.append(name)
    return chosen


def _write_text(path: Path, table: Lines, separator: str) -> None:
    def guarded(value: object) -> str:
        text = as_text(value)
        is_safe = isinstance(value, int | float) or _NUMBER.fullmatch(text) or not _FORMULA.match(text)
        return text if is_safe else f"'{text}"

    # Excel needs the mark to read UTF-8.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL)
        writer.writerows(map(guarded, line) for line in table)


def _write_workbook(path: Path, table: Lines) -> None:
    from openpyxl import Workbook  # slow to import
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet("Results")
    sheet.freeze_panes = "A2"

    def cell(value: object) -> object:
        if value is None or (isinstance(value, int | float) and abs(value) < 1e15):  # a longer number loses digits
            return value
        text = _LIKE_AN_ESCAPE.sub("_x005F_", _NOT_IN_XML.sub("\ufffd", as_text(value)))
        units = text.encode("utf-16-le")
        if len(units) > 2 * _MAX_CELL:
            text = units[: 2 * (_MAX_CELL - len(_CUT))].decode("utf-16-le", "ignore") + _CUT
        made = WriteOnlyCell(sheet, text)
        made.data_type = "s"
        if _FORMULA.match(text):
            made.quotePrefix = True  # so that it stays text when someone edits it
        return made

    for line in table:
        sheet.append([*map(cell, line)])
    book.save(path)


WRITERS: dict[str, Callable[[Path, Lines], None]] = {
    ".csv": functools.partial(_write_text, separator=","),
    ".tsv": functools.partial(_write_text, separator="\t"),
    ".xlsx": _write_workbook,
}
