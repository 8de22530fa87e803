import csv
import io
import json

import pyarrow as pa

from farm.base.text import from_spreadsheet_cell
from farm.report.text.tables import Format, print_table, table_lines

AWKWARD = '[bold]a, "b"\n\x1b[2J'


def test_a_table_aligns_numbers_right_and_shows_markup_as_text():
    assert table_lines(["name", "us"], [[AWKWARD, 1.5], ["矩阵", 1234567.8], [None, 2]], None) == [
        "name                        us",
        '[bold]a, "b"\\n\\x1b[2J      1.5',
        "矩阵                   1234568",
        "-                            2",
    ]


def test_a_table_too_wide_becomes_blocks_and_loses_nothing():
    tile = "[[128,128],[64,512,256],[256,256]]"
    lines = table_lines(["trial_id", "tile"], [["0123456789abcdef", tile]] * 2, width=50)
    block = ["trial_id  0123456789abcdef", f"tile      {tile}"]
    assert lines == [*block, "", *block]


def test_csv_reads_back(capsys):
    print_table(pa.table({"text": [AWKWARD], "shape": [[8, 256]], "us": [0.1 + 0.2]}), Format.CSV)
    rows = list(csv.reader(io.StringIO(capsys.readouterr().out)))
    assert rows == [["text", "shape", "us"], [AWKWARD, "[8,256]", "0.30000000000000004"]]


def test_json_is_strict_and_keeps_repeated_columns(capsys):
    print_table(pa.table([[float("nan")], [float("inf")], [None]], ["e", "e", "f"]), Format.JSON)
    assert json.loads(capsys.readouterr().out) == [{"e": "NaN", "e_": "Infinity", "f": None}]


def test_csv_keeps_formulas_as_text_and_numbers_as_numbers(capsys):
    texts = ["=1+1", "+a", "-1+1", "@SUM(A1)", "\t=1", "'=1"]
    plain = ["-1", "-2.5e-3", "a=b", "'quoted'", "a\r=1"]
    cells = texts + plain
    print_table(pa.table({"=name": cells, "us": [-0.5] * len(cells)}), Format.CSV)
    header, *rows = csv.reader(io.StringIO(capsys.readouterr().out, newline=""))
    assert header == ["'=name", "us"]
    assert rows == [[cell, "-0.5"] for cell in [f"'{text}" for text in texts] + plain]
    assert [from_spreadsheet_cell(cell) for cell, _ in rows] == cells
