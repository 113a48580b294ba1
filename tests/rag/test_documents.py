import json
import os
import zipfile

import docx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.media import pdf
from support.rag_projects import write_project

from tooldeck.errors import ConfigError
from tooldeck.media import word
from tooldeck.rag.index.documents import list_files, read_documents
from tooldeck.rag.index.records import csv_records, json_records, record_text
from tooldeck.rag.settings import Project

RECORDS = ["# 省亲\n元春回家, 众人相迎。\nyear: 18", "# Tea\nMiaoyu pours.\nyear: 41"]


def read(tmp_path, name, data, **columns):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_documents(tmp_path / name, **columns)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_text_reads_alike_in_every_encoding(tmp_path, encoding):
    assert read(tmp_path, "a.TXT", "元春省亲\r\n在元宵节。".encode(encoding)) == ["元春省亲\n在元宵节。"]


@pytest.mark.parametrize(
    "text",
    [
        'title,text,year\n省亲,"元春回家, 众人相迎。",18\nTea,Miaoyu pours.,41\n',
        "Title;Text;year\r\n\r\n省亲;元春回家, 众人相迎。;18\r\n;;\r\nTea;Miaoyu pours.;41",
        "sep=|\nyear|text|title\n18|元春回家, 众人相迎。|省亲\n41|Miaoyu pours.|Tea",
        '```csv\ntitle,text,year\n省亲,"元春回家,\xa0众人相迎。",18\nTea,\x1b[1mMiaoyu pours.\x1b[0m,41\n```\n',
        "标题\t内容\tyear\n省亲\t元春回家, 众人相迎。\t18\nTea\tMiaoyu pours.\t41",
    ],
)
def test_each_csv_row_is_a_document(tmp_path, text):
    assert read(tmp_path, "a.csv", text.encode("gb18030")) == RECORDS


def test_a_csv_loses_neither_its_caption_nor_stray_cells(tmp_path):
    text = "Price list\nitem,price\ntea,3\nrice,4,per bag\nsalt,1"
    assert read(tmp_path, "a.csv", text) == [
        "Price list",
        "item: tea\nprice: 3",
        "item: rice\nprice: 4, per bag",
        "item: salt\nprice: 1",
    ]


def test_the_settings_may_name_the_columns(tmp_path):
    assert read(tmp_path, "a.csv", "q,a\nWhy?,Because.", title_column="q", text_column="a") == ["# Why?\nBecause."]


def test_each_json_object_is_a_document(tmp_path):
    rows = [
        {"title": "省亲", "text": "元春回家, 众人相迎。", "year": 18},
        {"title": "Tea", "text": "Miaoyu pours.", "year": 41},
    ]
    lines = "\n".join(map(json.dumps, rows))
    for text in (json.dumps(rows), json.dumps({"data": rows}), lines, f"// export\n{json.dumps(rows)[:-1]},]"):
        assert read(tmp_path, "a.json", text) == RECORDS
    assert read(tmp_path, "a.json", '{"owner": {"pets": ["cat", "dog"]}}') == ["owner.pets: cat\nowner.pets: dog"]


def test_json_that_settings_would_refuse_still_gives_its_words(tmp_path):
    text = '{"text": "one\nsee http://a.example/b", "price": 1, "price": 1.50}'
    assert read(tmp_path, "a.json", text) == ["one\nsee http://a.example/b\nprice: 1.5"]
    assert read(tmp_path, "a.json", r"[{'text': 'it\'s'}]") == ["it's"]


def test_a_document_may_be_longer_than_a_batchs_row(tmp_path):
    assert read(tmp_path, "a.csv", f"text\n{'x' * 2_100_000}\n") == ["x" * 2_100_000]


def test_pdf(tmp_path):
    assert read(tmp_path, "a.pdf", pdf("The Kestrel sails.")) == ["The Kestrel sails."]
    with pytest.raises(ConfigError, match="run OCR"):
        read(tmp_path, "scan.pdf", pdf(None))
    with pytest.raises(ConfigError, match="has a password"):
        read(tmp_path, "locked.pdf", pdf("Secret", password="x"))


def test_what_was_not_read_is_named(tmp_path, caplog):
    assert read(tmp_path, "a.pdf", pdf("Cover", None)) == ["Cover"]
    assert "a.pdf was not read: scans or drawings on page 2" in caplog.text


def test_docx_keeps_headings_and_tables_in_order(tmp_path):
    document = docx.Document()
    document.add_heading("省亲")
    cells = document.add_table(1, 2).rows[0].cells
    cells[0].text, cells[1].text = "元春", "贵妃"
    document.add_paragraph("她回宫了。")
    document.save(tmp_path / "a.docx")
    assert read_documents(tmp_path / "a.docx") == ["# 省亲\n\n元春 | 贵妃\n\n她回宫了。"]


@pytest.mark.parametrize(
    ("name", "data", "reason"),
    [
        ("a.txt", b"\x00\x01\x00\x00\xff\xfe\x00", "is not text"),
        ("a.md", " \n", "holds no text"),
        ("a.json", '[{"a": 1},\n{oops]', "line 2, column 2: expecting property name"),
        ("a.jsonl", "", "the file ends too early"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.csv", 'a,b\n1,"open\n2,3\n', "never closed"),
        ("a.docx", "plain text", "not a readable .docx"),
        ("a.doc", "x", "Save it as one of"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_an_unreadable_file_says_why(tmp_path, name, data, reason):
    with pytest.raises(ConfigError, match=reason):
        read(tmp_path, name, data)


@pytest.mark.parametrize("content", [" " * 40_000_000, "<w:p/>" * 400_000, "a\n" * 900_000, '<!ENTITY a "b">'], ids=len)
def test_a_small_docx_that_swells_is_refused_before_it_is_parsed(tmp_path, content):
    with zipfile.ZipFile(tmp_path / "a.docx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", content)
    with pytest.raises(ConfigError, match="far more than a real file"):
        read_documents(tmp_path / "a.docx")


def test_a_docx_of_many_tables_between_paragraphs(tmp_path):
    document = docx.Document()
    document.add_paragraph("start")
    for tag in ("w:p", "w:tbl") * 80_000:
        document.element.body.append(docx.oxml.OxmlElement(tag))
    document.save(tmp_path / "a.docx")
    assert read_documents(tmp_path / "a.docx") == ["start"]


def test_a_merged_cell_is_read_once_in_each_of_its_rows(tmp_path):
    document = docx.Document()
    table = document.add_table(2, 2)
    table.cell(0, 0).merge(table.cell(1, 0)).text = "group"
    table.cell(0, 1).text, table.cell(1, 1).text = "one", "two"
    table.cell(1, 1)._tc.grid_span = 20_000_000
    document.save(tmp_path / "a.docx")
    assert read_documents(tmp_path / "a.docx") == ["group | one\ngroup | two"]


@pytest.mark.parametrize(("name", "data"), [("a.md", b"Nine\0 sharp."), ("a.csv", b"text\nNine\0 sharp.\0\0\n")])
def test_nuls_are_left_out(tmp_path, name, data):
    assert read(tmp_path, name, data) == ["Nine sharp."]


def test_a_docx_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(word, "MAX_UNPACKED_BYTES", 10_000)
    with zipfile.ZipFile(tmp_path / "a.docx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", " " * 20_000)
    with pytest.raises(ConfigError, match="over the limit"):
        read_documents(tmp_path / "a.docx")


def test_file_pattern_and_names_in_gbk(tmp_path):
    names = ["a.md", "deep/b.txt", os.fsdecode("省亲.txt".encode("gbk"))]
    write_project(tmp_path, dict.fromkeys(names, "x"), r'input: {file_pattern: ".*\\.txt$$"}')
    assert list(list_files(Project.open(tmp_path))) == ["deep/b.txt", "省亲.txt"]


@given(st.text(alphabet='ab省,;"\n\t {}[]:1', max_size=60), st.sampled_from([csv_records, json_records]))
def test_any_text_is_read_or_refused_clearly(text, parse):
    try:
        records = parse(text, "file")
    except ConfigError as error:
        assert str(error).startswith("file")
    else:
        assert all(isinstance(record_text(record, None, None), str) for record in records)
