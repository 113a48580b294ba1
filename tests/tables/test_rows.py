import csv
import datetime
import io
import json
import tempfile
import tracemalloc
import zipfile
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tooldeck import ConfigError
from tooldeck.tables import Choices, objects, read_rows

CLEAN = 'id,city\n007,"北京, 中国"\n1.50,Oslo\n'
ROWS = [{"id": "007", "city": "北京, 中国"}, {"id": "1.50", "city": "Oslo"}]
FIRST, SECOND = '{"id": "007", "city": "北京, 中国"}', '{"id": 1.50, "city": "Oslo"}'


def read(content, name="rows.csv", wanted=("city",), encoding=None, **choices):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return [row.cells for row in read_rows(path, wanted, encoding, Choices(**choices))]


def workbook(*sheets, formats=(), hidden=(), merged=(), struck=()):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        for position, style in enumerate(formats):
            sheet.cell(position + 2, 1).number_format = style or sheet.cell(position + 2, 1).number_format
        for number in hidden:
            sheet.row_dimensions[number].hidden = True
        for cells in merged:
            sheet.merge_cells(cells)
        for cell in struck:
            sheet[cell].font = openpyxl.styles.Font(strike=True)
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(it) for it in ("utf-8", "utf-8-sig", "gbk", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        *(CLEAN.replace("\n", it) for it in ("\r\n", "\r", ",\n", "\n \n", "\n,\n")),
        *(f'id{it}city\n007{it}"北京, 中国"\n1.50{it}Oslo' for it in (";", "\t", "|", ", ", "，")),
        "sep=;\nid;city\n007;北京, 中国\n1.50;Oslo\n",
        f"```csv\n{CLEAN}```\n",
        f"City\n\n# Exported: today, by me\n{CLEAN}",
        CLEAN.replace("Oslo", "Oslo\0"),
        CLEAN.replace("1.50", "\ufeffid,city\n1.50"),
        f"[{FIRST}, {SECOND}]",
        f"{FIRST}\r\n\r\n{SECOND}".encode("utf-16"),
        f"```json\n// all\n[{FIRST[:-1]}, /* }} */ }},\n{SECOND},]\n```",
        f"{FIRST}\n{{'id': 1.50, city: 'Oslo'}}",
        f'{{"count": 2, "data": [{FIRST}, {SECOND}]}}',
        workbook([["Notes"]], [["Title"], [], [None, "id", "city"], *([None, *it.values()] for it in ROWS)]),
    ],
    ids=lambda content: repr(content[:40]) if content[:2] != b"PK" else "xlsx",
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(content):
    assert read(content) == ROWS


@pytest.mark.parametrize(("encoding", "city"), [("utf-8", "上海"), ("cp1252", "São Paulo"), ("utf-16-le", "上海")])
def test_the_encoding_is_judged_where_the_ascii_ends(encoding, city):
    assert read(("city\n" + "Oslo\n" * 50_000 + f"{city}\n").encode(encoding))[-1] == {"city": city}


def test_a_stray_nul_beside_an_accent_is_not_taken_for_utf16():
    assert read("id,city,amount\n1,José Müller\0,1200.50\n2,Zoë Köln,30.25\n")[0]["city"] == "José Müller"


def test_a_character_across_the_end_of_the_sample_does_not_mislead(caplog):
    assert read("city\n" + "x" * (64 * 1024 - 7) + "\né\n")[-1] == {"city": "é"}
    assert not caplog.text


@pytest.mark.parametrize(("encoding", "city"), [("gbk", "上海"), ("big5", "臺北"), ("cp1251", "Москва")])
def test_a_named_encoding_is_used_without_a_warning(encoding, city, caplog):
    assert read(("city\n" + "Oslo\n" * 500 + f"{city}\n").encode(encoding), encoding=encoding)[-1] == {"city": city}
    assert not caplog.text


@pytest.mark.parametrize("encoding", ["klingon", "hex"])
def test_an_unknown_encoding_is_refused(encoding):
    with pytest.raises(ConfigError, match=f'no encoding "{encoding}"'):
        read(CLEAN, encoding=encoding)


def test_one_column_keeps_its_commas_and_plain_tsv_its_quotes():
    assert read('city\nOslo, Norway\n"Two\nlines"\n') == [{"city": "Oslo, Norway"}, {"city": "Two\nlines"}]
    assert read('city\tnote\n"Big" Apple\t5" wide\n') == [{"city": '"Big" Apple', "note": '5" wide'}]


def test_an_empty_cell_with_a_format_is_just_empty():
    assert read(workbook([["id", "city"], [None, "Oslo"]], formats=["0.00"])) == [{"id": "", "city": "Oslo"}]


def test_cells_of_a_workbook_read_as_they_show_but_unrounded():
    cells = [
        (7, "000", "007"),
        (1234567, "000\\-0000", "123-4567"),
        (13800138000, "", "13800138000"),
        (0.1 + 0.2, "", "0.3"),
        (12.5, '"$"#,##0.00', "12.50"),
        (1.239, "0.00", "1.239"),
        (0.175, "0%", "17.5%"),
        (1e-7, "", "0.0000001"),
        (True, "", "TRUE"),
        ("a_x000D_\nb", "", "a\nb"),
        (datetime.datetime(2024, 2, 1), "", "2024-02-01"),
        (datetime.datetime(2024, 2, 1, 9, 30), "", "2024-02-01 09:30:00"),
        (datetime.timedelta(hours=26), "", "26:00:00"),
    ]
    content = workbook([["city"], *([value] for value, _, _ in cells)], formats=[style for _, style, _ in cells])
    assert [row["city"] for row in read(content)] == [text for _, _, text in cells]


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (f"Sales\n{CLEAN}", "line 2 is taken as the header"),
        (CLEAN.encode("gbk"), 'read as GBK. If "北京" is garbled'),
        ("city\nSão Paulo\n".encode("cp1252"), 'Windows-1252. If "São" is garbled'),
    ],
    ids=lambda it: it if isinstance(it, str) else "bytes",
)
def test_what_may_be_misread_is_said(content, warning, caplog):
    assert read(content)
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,city\n1,Oslo, Norway\n", "line 2 has 3 values for 2 columns"),
        ("a.csv", 'id,city\n1,"Oslo\n2,Rome\n', "line 2: a quote is not closed"),
        ("a.csv", "city,city\na,b\n", 'the column "city" twice'),
        ("a.csv", ("city\n" + "北京\n" * 50_000).encode() + "上海\n".encode("gbk"), "not text in utf-8 throughout"),
        ("a.csv", "city\n" + "x" * 2_000_001, "limited to 2,000,000"),
        ("a.csv", bytes(range(128, 256)) * 9, "encoding is uncertain"),
        ("a.csv", "city\n臺北\n高雄\n".encode("big5"), "name its encoding with --encoding"),
        ("a.xlsx", workbook([["city"], ["a"]], [["city"], ["b"]]), '"Sheet1", "Sheet2". Choose one with --sheet'),
        ("a.xlsx", workbook([["city"], [5], [5]], formats=['"$"0', "0 [$€-407]"]), 'A3 is shown in "€"'),
        ("a.xls", b"\xd0\xcf\x11\xe0", "old .xls"),
        ("a.xlsx", workbook([["city"]])[:-99], "not a whole .xlsx"),
        ("a.xlsx", workbook([["id", "city"], [1, "=A2"]]), "the formula in B2 has no value"),
        ("a.json", f"[{FIRST},", "ends before its list is closed"),
        ("a.json", '["Oslo"]', "must be a JSON object"),
        ("a.jsonl", f'{FIRST}\n{{"city": "Os', "line 2: this row is never closed"),
        ("a.jsonl", f'{FIRST}\n{{"city":\n1 2}}', "line 3: expecting ','"),
        ("a.jsonl", f'{FIRST}\n{{"city": "C:\\Users"}}', "line 2: a single backslash"),
        ("a.jsonl", '{"city": 1, "city": 2}', 'the key "city" twice'),
        ("a.jsonl", '{"city": ' + "[" * 9999, "nested more than"),
        ("a.jsonl", '{"city": "' + "x" * 2_000_001, "limited to 2,000,000"),
    ],
    ids=lambda it: it[:30] if isinstance(it, str) else "bytes",
)
def test_a_broken_file_is_refused_with_the_place_and_cause(name, content, message):
    with pytest.raises(ConfigError) as raised:
        read(content, name)
    assert message in str(raised.value)


SALES = "city,units,note\nOslo,5,a\nRome,7,b\n"


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        *((f"{SALES}{label},99,\n", "line 4 looks like a row of totals") for label in ("合计", "TOTAL:", "West total")),
        (f"{SALES},12,\n", "line 4 looks like a row of totals"),
        (SALES.replace("Rome", "Subtotal,5,\nRome"), "line 3 looks like a row of totals"),
        (SALES.replace("Oslo", ",kg,\nOslo"), "line 2 looks like a row of units"),
        (SALES.replace("Oslo", "-,mmol/L,(text)\nOslo"), "line 2 looks like a row of units"),
        (SALES.replace("Oslo", "---,---,---\nOslo"), "line 2 looks like a note"),
        (f"{SALES},,\nAsk Ann about these,,\n", "line 5 looks like a note"),
        (f"{SALES}Paris,1\n", "line 4 has fewer values"),
        (f"{SALES}#N/A,1,c\n", 'line 4 has the error #N/A in "city"'),
        (workbook([["city", "n"], ["Oslo", 5], ["Rome", 7], [], ["By Ann"]]), "row 5 looks like a note"),
    ],
    ids=lambda it: it[-30:] if isinstance(it, str) else "xlsx",
)
def test_a_row_that_is_not_plainly_data_needs_a_choice(content, reason):
    with pytest.raises(ConfigError, match=f"{reason}.*--odd-rows skip"):
        read(content)
    assert [row["city"] for row in read(content, odd_rows="skip")] == ["Oslo", "Rome"]
    assert len(read(content, odd_rows="run")) == 3


@pytest.mark.parametrize("line", ["Totalville,1,", "Total Oil,1,c", "Paris,12,c", "Paris,,", "Paris,1,#N/A", "\nA,1,"])
def test_a_row_that_only_resembles_an_odd_one_is_data(line):
    assert len(read(f"{SALES}{line}\n")) == 3


def test_hidden_rows_need_a_choice(caplog):
    content = workbook([["city"], ["Oslo"], ["Rome"], ["Bern"]], hidden=[3, 4])
    with pytest.raises(ConfigError, match=r"row 3 is hidden.*--hidden-rows skip"):
        read(content)
    assert read(content, hidden_rows="skip") == [{"city": "Oslo"}]
    assert "row 3, 4." in caplog.text
    assert len(read(content, hidden_rows="run")) == 3


def test_rows_that_are_struck_through_need_the_same_choice():
    rows = [["id", "city", "was"], [1, "Oslo", "a"], [2, "Rome", "b"], [3, "Bern", "c"], [4, "Riga", "d"], [5, "Graz"]]
    content = workbook(rows, struck=["C2", "A3", "B3", "C3", "A4", "B5", "C6"])
    with pytest.raises(ConfigError, match=r"row 3 is struck through.*--hidden-rows skip"):
        read(content)
    assert [row["city"] for row in read(content, hidden_rows="skip")] == ["Oslo", "Graz"]
    assert len(read(content, hidden_rows="run")) == 5


def test_a_workbook_that_lists_no_fonts_is_read():
    styles = b'<styleSheet><cellXfs><xf fontId="1"/></cellXfs></styleSheet>'
    whole, bare = zipfile.ZipFile(io.BytesIO(workbook([["city"], ["Oslo"]]))), io.BytesIO()
    with whole, zipfile.ZipFile(bare, "w") as archive:
        for name in whole.namelist():
            archive.writestr(name, styles if name == "xl/styles.xml" else whole.read(name))
    assert read(bare.getvalue()) == [{"city": "Oslo"}]


def test_a_merged_cell_that_is_struck_through_counts_for_all_its_rows():
    rows = [["id", "city", "was"], [1, "Oslo", "a"], [None, "Rome"], [2, "Bern", "b"], [3, "Riga"]]
    content = workbook(rows, merged=["A2:A3", "C4:C5"], struck=["A2", "C4"])
    assert [row["city"] for row in read(content, hidden_rows="skip")] == ["Bern", "Riga"]


def test_a_sheet_can_be_chosen():
    content = workbook([["city"], ["a"]], [["city"], ["b"]])
    assert read(content, sheet="Sheet2") == [{"city": "b"}]
    with pytest.raises(ConfigError, match=r'no sheet "x".*Sheet2'):
        read(content, sheet="x")


def test_a_merged_cell_is_in_each_of_its_rows():
    content = workbook([["id", "city"], [0, "Oslo"], [False], [3]], merged=["B2:B3"])
    assert [(row["id"], row["city"]) for row in read(content)] == [("0", "Oslo"), ("FALSE", "Oslo"), ("3", "")]


@pytest.mark.parametrize("name", ["rows.csv", "rows.json"])
def test_rows_stream(name):
    row = {"city": "x" * 1000}
    text = "city\n" + f"{row['city']}\n" * 5000 if name.endswith("csv") else json.dumps([row] * 5000)
    Path(name).write_text(text, encoding="utf-8")
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_rows(Path(name), ["city"])) == 5000
        assert tracemalloc.get_traced_memory()[1] < len(text) / 4
    finally:
        tracemalloc.stop()


cell = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\r\ufeff")).map(lambda it: f"x{it}")


@given(st.lists(st.tuples(cell, cell), min_size=1), st.sampled_from(",;\t|"))
def test_what_a_csv_writer_wrote_is_read_back(rows, separator):
    csv.writer(file := io.StringIO(), delimiter=separator).writerows([("id", "city"), *rows])
    assert read(file.getvalue()) == [{"id": first, "city": second} for first, second in rows]


value = st.recursive(st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(), st.lists)


@given(st.lists(st.dictionaries(st.text(), value, max_size=3), max_size=4), st.integers(1, 9), st.booleans())
def test_json_is_read_back_wherever_its_chunks_end(rows, chunk, as_lines):
    texts = [json.dumps(row, ensure_ascii=False, indent=None if as_lines else 1) for row in rows]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(objects, "_CHUNK", chunk)
        assert read(" // note\n".join(texts) if as_lines else f"[{'/* , */,'.join(texts)}]", "rows.json") == rows


@given(st.binary() | st.text('{}[]",;\t\n\\/*:1a '), st.sampled_from(["a.csv", "a.json"]))
def test_any_file_is_read_or_refused_in_words(content, name):
    try:
        assert all(isinstance(row, dict) for row in read(content, name))
    except ConfigError as error:
        assert name in str(error)


@pytest.mark.parametrize("name", ["郑霞", "谢伟", "芒什省"])
def test_gbk_that_is_also_valid_utf8_is_refused(name):
    with pytest.raises(ConfigError, match=f'"{name}" if it is GBK'):
        read(f"city\n{name}\n".encode("gbk"))


@pytest.mark.parametrize("name", ["Köln", "Łódź", "Москва", "Αθήνα", "القاهرة", "5 µΩ", "20 °С"])
def test_utf8_that_is_also_valid_gbk_is_read(name):
    assert read(f"city\n{name}\n") == [{"city": name}]


ORDERS = "id,city,amount\n1,Oslo,10\n2,Rome,25\n3,Bern,7\n"


@pytest.mark.parametrize(
    "content",
    [
        *(ORDERS.replace("1,Oslo", f"{line}\n1,Oslo") for line in ("编号,城市,金额", "int,string,float", "North,,")),
        *(ORDERS + line for line in ("Total for March,all,42", "(3 rows),,", "sku,qty,price", "...,...,...")),
        f"{ORDERS}4,#####,1",
    ],
)
def test_headings_and_summaries_in_any_words_need_a_choice(content):
    with pytest.raises(ConfigError, match="--odd-rows skip"):
        read(content)
    assert [row["city"] for row in read(content, odd_rows="skip")] == ["Oslo", "Rome", "Bern"]


@pytest.mark.parametrize("line", ["4,Graz,n/a", "A4,Graz,", ",Graz,", "ID,City,Amount\n4,Graz,1"])
def test_a_missing_number_or_a_header_in_another_case_stops_nothing(line):
    assert [row["city"] for row in read(ORDERS + line)] == ["Oslo", "Rome", "Bern", "Graz"]
