"""A small workbook or template that would swell is refused first."""

import io
import tracemalloc
import zipfile
from pathlib import Path

import openpyxl
import pytest

from tooldeck import ConfigError
from tooldeck.prompts.template import Template
from tooldeck.tables import read_rows
from tooldeck.tables.delimited import DelimitedText

MAIN = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
STRINGS = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"


def row(number, column="A", string=1):
    return f'<row r="{number}"><c r="{column}{number}" t="s"><v>{string}</v></c></row>'


def workbook(rows, text="x", replacing=None):
    """Its header is `name`, and each of its rows has the text. `replacing` is done in every part."""
    openpyxl.Workbook().save("plain.xlsx")
    with zipfile.ZipFile("plain.xlsx") as plain:
        parts = {name: plain.read(name).decode() for name in plain.namelist()}
    listed = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{STRINGS}"/></Types>'
    parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace("</Types>", listed)
    parts["xl/sharedStrings.xml"] = f"<sst {MAIN}><si><t>name</t></si><si><t>{text}</t></si></sst>"
    parts["xl/worksheets/sheet1.xml"] = f"<worksheet {MAIN}><sheetData>{row(1, string=0)}{rows}</sheetData></worksheet>"
    with zipfile.ZipFile("rows.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            for old, new in (replacing or {}).items():
                content = content.replace(old, new)
            archive.writestr(name, content)
    return Path("rows.xlsx")


SWOLLEN = {
    "a long text": lambda: workbook(row(2), "x" * 40_000_000),
    "many tags": lambda: workbook("<row/>" * 400_000),
    "many attributes": lambda: workbook('<row a="" b="" c="" d="" e="" f=""/>' * 100_000),
    "many ranges": lambda: workbook(
        row(2), replacing={"</sheetData>": f'</sheetData><conditionalFormatting sqref="{"A1 " * 5_000_000}"/>'}
    ),
    "a far row": lambda: workbook(row(2_000_000_000)),
    "far columns": lambda: workbook("".join(row(number, "XFD") for number in range(2, 2000))),
    "a shared text": lambda: workbook("".join(map(row, range(2, 2000))), "x" * 1_000_000),
}


@pytest.mark.parametrize("kind", SWOLLEN)
def test_a_workbook_that_swells(kind):
    with pytest.raises(ConfigError, match="far more"):
        list(read_rows(SWOLLEN[kind](), ["name"]))


def test_sheets_that_share_one_part_are_refused():
    relationships = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    twin = f'<sheet xmlns:r="{relationships}" name="twin" sheetId="2" r:id="rId1"/></sheets>'
    with pytest.raises(ConfigError, match="several sheets are stored as one"):
        list(read_rows(workbook(row(2), replacing={"</sheets>": twin}), ["name"]))


def test_a_number_format_cannot_swell_its_cells():
    book = openpyxl.Workbook()
    book.active.append(["name"])
    book.active.cell(2, 1, 1.5).number_format = "0." + "0" * 100_000
    book.save("rows.xlsx")
    assert [found.cells for found in read_rows(Path("rows.xlsx"), ["name"])] == [{"name": "1.5".ljust(255, "0")}]


def test_a_stray_cell_in_the_last_row_of_a_sheet_is_read():
    assert [found.cells for found in read_rows(workbook(row(1_048_576)), ["name"])] == [{"name": "x"}]


@pytest.mark.parametrize("long_row", ["a" * 11, "a\0" * 8, '"aaaa\naaaa\naaaa"'])
def test_a_long_row_is_refused_and_never_cut_in_two(long_row):
    table = DelimitedText(io.StringIO(f"name\n{long_row}\n"), "rows.csv", longest_row=10)
    with pytest.raises(ConfigError, match=r"rows\.csv, line 2.*limited"):
        list(table.lines(","))


def test_a_template_is_measured_before_it_is_filled():
    values = {"a": "x" * 1_000_000}
    assert len(Template("{a}{a}").fill(values)) == 2_000_000
    tracemalloc.start()
    try:
        with pytest.raises(ConfigError, match="limited to 2,000,000 characters"):
            Template("{a}" * 200).fill(values)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def test_front_matter_is_given_up_as_soon_as_it_is_too_deep():
    Path("deep.md").write_text(f"---\na: {'[' * 30_000} @ no scan gets past this\n---\nHi", encoding="utf-8")
    with pytest.raises(ConfigError, match="deep nesting"):
        Template.read(Path("deep.md"))
