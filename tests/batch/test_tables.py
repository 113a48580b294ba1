import csv
import json
from pathlib import Path

import openpyxl
import pytest
from support.batches import write_rows
from support.command import tooldeck
from support.model import call, script

from tooldeck.batch.tables import WRITERS

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", "  =1", "＝1", '=HYPERLINK("x")']


def read(path):
    if path.endswith(".xlsx"):
        return [[cell.value for cell in row] for row in openpyxl.load_workbook(path).active]
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter="\t" if path.endswith(".tsv") else ","))


@pytest.mark.parametrize("out", ["out.csv", "out.xlsx"])
def test_structured_output_becomes_columns(model, out):
    schema = {"type": "object", "properties": {"status": {}, "place": {}, "tags": {}}}
    Path("schema.json").write_text(json.dumps(schema), encoding="utf-8")
    answers = [{"status": "新", "place": {"lat": -1.5}, "tags": ["a"]}, {"status": "old", "place": None, "tags": []}]
    texts = [*(script([call("final_answer", **it)]) for it in answers), "bad"]
    write_rows({"id": f"00{n}", "text": text} for n, text in enumerate(texts))
    model.failing = {"bad"}
    tooldeck("batch", "{text}", "rows.csv", "-o", out, "--schema", "schema.json", "--id-column", "id")
    header, first, _, failed = read(out)
    assert header == [
        "id",
        "text",
        "status",
        "output.status",
        "place.lat",
        "tags",
        "error",
        "thread_id",
        "tools",
        "tokens",
        "model_cost",
        "tool_marks",
    ]
    assert first[:6] == ["000", texts[0], "ok", "新", -1.5 if "xlsx" in out else "-1.5", '["a"]']
    assert (failed[2], "refused on purpose" in failed[6]) == ("error", True)
    assert not first[-2]  # the model has no price


def test_what_a_row_cost_is_in_its_line_and_in_the_total(model, monkeypatch):
    monkeypatch.setenv("TOOLDECK_PRICES", '{"scripted": {"input": 0, "output": 1000}}')
    write_rows({"text": text, "cost": "12"} for text in "ab")
    done = tooldeck("batch", "{text}", "rows.csv", "-o", "out.csv")
    header, *rows = read("out.csv")
    assert [(row[header.index("cost")], row[header.index("model_cost")]) for row in rows] == [("12", "0.007")] * 2
    assert "($0.0140)" in done.stderr


@pytest.mark.parametrize("suffix", [".csv", ".tsv"])
def test_no_text_in_a_csv_starts_a_formula(suffix):
    WRITERS[suffix](Path(f"t{suffix}"), [FORMULAS, ["-5", -1e-07, "a=b", 'say "x",\n=y']])
    assert read(f"t{suffix}") == [[f"'{it}" for it in FORMULAS], ["-5", "-1e-07", "a=b", 'say "x",\n=y']]


def test_text_in_a_workbook_stays_text():
    WRITERS[".xlsx"](Path("t.xlsx"), [[*FORMULAS, "#N/A", "007"], [12345678901234567890, "bell\a", "😀" * 20_000, 3]])
    first, second = openpyxl.load_workbook("t.xlsx").active.iter_rows()
    assert {cell.data_type for cell in first} == {"s"}
    assert (first[0].value, first[0].quotePrefix, first[-1].value) == ("=1+1", True, "007")
    number, bell, long, three = (cell.value for cell in second[:4])
    assert (number, bell, three) == ("12345678901234567890", "bell\ufffd", 3)
    assert long.endswith("the rest]")
    assert len(long.encode("utf-16-le")) // 2 <= 32_767
