"""Turns the rows of a CSV file, or the objects of a JSON file, into one small document each."""

import io
from collections import Counter
from collections.abc import Iterator

from tooldeck.config.syntax import parse_json
from tooldeck.errors import ConfigError
from tooldeck.tables.delimited import DelimitedText
from tooldeck.tables.rows import filled

_TEXT_COLUMNS = ("text", "content", "body", "正文", "内容")
_TITLE_COLUMNS = ("title", "name", "标题", "名称")


def csv_records(text: str, source: str) -> list[dict[str, str]]:
    """Return the rows under the header, which is the first row of over half the usual width.

    Lines above it count too.
    """
    table = DelimitedText(io.StringIO(text), source, longest_row=len(text))
    rows = [[cell.strip() for cell in cells] for _, cells in filled(table.lines(table.separator()))]
    if not rows:
        return []
    if text.count('"') % 2 and "\n" in rows[-1][-1]:
        raise ConfigError(f"{source} has a quotation mark that is never closed. Close it, or write it twice.")
    widths = [sum(map(bool, row)) for row in rows]
    usual = Counter(widths).most_common(1)[0][0]
    # A table saved with its row numbers has no name for the first column.
    start = next(place for place, width in enumerate(widths) if width + (not rows[place][0]) > usual / 2)
    header = rows[start]
    above = rows[:start] if rows[start + 1 :] else rows
    records = [{"": " ".join(filter(None, row))} for row in above]
    for row in rows[start + 1 :]:
        record: dict[str, str] = {}
        for place, cell in enumerate(row):
            name = header[min(place, len(header) - 1)]
            record[name] = ", ".join(filter(None, (record.get(name), cell)))
        if row != header:
            records.append(record)
    return records


def json_records(text: str, source: str) -> list[object]:
    """Return the items of a list, of an object's lists of objects, or of JSON Lines; else the one value."""
    data = parse_json(text, source, document=True)
    if not isinstance(data, dict):
        return data if isinstance(data, list) else [data]
    lists = [key for key, value in data.items() if isinstance(value, list) and value and isinstance(value[0], dict)]
    if any(key.casefold() in _TEXT_COLUMNS for key in data):
        return [data]
    return [{key: data[key] for key in data if key not in lists}, *(item for key in lists for item in data[key])]


def record_text(record: object, text_column: str | None, title_column: str | None) -> str:
    """Return the title, the text, and then every other field as "name: value"."""
    fields = list(_fields(record))

    def take(names: tuple[str, ...]) -> str:
        places = (place for name in names for place, field in enumerate(fields) if field[0].casefold() == name)
        place = next(places, None)
        return "" if place is None else fields.pop(place)[1]

    text = take((str(text_column).casefold(),) if text_column else _TEXT_COLUMNS)
    title = take((str(title_column).casefold(),) if title_column else _TITLE_COLUMNS)
    lines = [" ".join(title.split()), text, *(f"{name}: {value}" if name else value for name, value in fields)]
    body = "\n".join(filter(None, lines))
    return f"# {body}" if title and "\n" in body else body


def _fields(record: object) -> Iterator[tuple[str, str]]:
    pending: list[tuple[str, object]] = [("", record)]
    while pending:
        name, value = pending.pop()
        if isinstance(value, dict):
            pending += [(f"{name}.{key}" if name else key.strip(), item) for key, item in reversed(value.items())]
        elif isinstance(value, list):
            pending += [(name, item) for item in reversed(value)]
        elif value is not None and str(value).strip():
            yield name, str(value).strip()
