"""A sheet's hidden rows and merged cells, which openpyxl does not give when it streams."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO
from xml.parsers import expat

from openpyxl.worksheet.cell_range import CellRange

from tooldeck.tables.rows import Line


class Layout:
    """Holds what a person sees of a sheet that its cells' values do not say."""

    def __init__(self) -> None:
        self.hidden_rows: set[int] = set()
        self.merges = defaultdict[int, dict[int, int]](dict)  # by first row and then column index, the last row

    def with_merged_cells(self, lines: Iterable[Line], spend: Callable[[Sequence[str]], None]) -> Iterator[Line]:
        """Yield the lines, with the value of a cell that spans several rows in each. Only the first stores it."""
        spanning: dict[int, tuple[int, str]] = {}
        for number, cells in lines:
            if any(cells):
                spanning = {column: span for column, span in spanning.items() if span[0] >= number}
                for column, (_, value) in spanning.items():
                    cells += [""] * (column + 1 - len(cells))
                    cells[column] = value
                if spanning:
                    spend(cells)
                for column, last_row in self.merges.get(number, {}).items():
                    if column < len(cells):
                        spanning[column] = last_row, cells[column]
            yield number, cells


def read_layout(sheet: IO[bytes]) -> Layout:
    """Return the layout in a sheet's XML."""
    layout, row = Layout(), 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal row
        name = tag.rpartition(":")[2]
        if name == "row":
            row = int(float(attributes.get("r", row + 1)))
            if attributes.get("hidden") in ("1", "true") or attributes.get("ht") == "0":
                layout.hidden_rows.add(row)
        elif name == "mergeCell":
            merged = CellRange(attributes["ref"])
            if merged.max_row > merged.min_row:
                layout.merges[merged.min_row][merged.min_col - 1] = merged.max_row

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    parser.ParseFile(sheet)
    return layout
