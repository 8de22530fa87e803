"""Excel workbooks, written here by another library than the one that reads them."""

import re
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
from openpyxl import Workbook

import farm
from farm.board.times import sheet
from farm.board.times.board_file import read_board_file
from farm.kernels import tiled_of
from farm.ops import OPS

pytestmark = pytest.mark.usefixtures("workspace")

HEADER = ["op", "dtype", "shape", "time_us", "cores", "b_trans"]
TIMES = [HEADER, ["add", "fp16", 16384, 1.234, 8]]


def saved(hidden=(), cells=(), **sheets):
    workbook = Workbook()  # its own first sheet stays empty
    for name, rows in sheets.items():
        page = workbook.create_sheet(name)
        page.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            page.append(row)
        for place in cells:
            page[place] = 1
    workbook.save("times.xlsx")
    return Path("times.xlsx")


def test_the_sheet_with_a_header_is_read_with_its_numbers_and_flags():
    rows = [[], ["第二次测量"], *TIMES, ["matmul", "fp16", "64x32x16", "2,5", None, True]]
    found = read_board_file(saved(["old"], notes=[["说明"]], old=TIMES, times=rows))
    assert [(row.place, row.case, row.time_us) for row in found.measurements] == [
        ("times.xlsx:4", tiled_of(OPS["add"]).case([16384], "fp16", cores=8), 1.234),
        ("times.xlsx:5", tiled_of(OPS["matmul"]).case([64, 32, 16], "fp16", b_trans=True), 2.5),
    ]


def test_remarks_beside_the_table_are_passed_over():
    rows = [HEADER, [*TIMES[1], None, "重测"], [*[None] * 7, "see the log"]]
    found = read_board_file(saved(times=rows))
    assert [row.time_us for row in found.measurements] == [1.234] and not found.skipped


def test_a_time_in_a_text_cell_is_refused_if_its_point_may_group_thousands():
    with pytest.raises(farm.InputError, match=r"ambiguous: it may be 1\.234 or 1234"):
        read_board_file(saved(times=[HEADER, ["add", "fp16", 16384, "1.234"]]))


def test_a_profilers_workbook_becomes_a_job():
    header = ["Name", "Type", "Duration(us)", "Input Shapes", "Input Data Types"]
    path = saved(kernels=[header, ["relu", "Relu", 7.125, '"16,128"', "FLOAT"]])
    job = farm.workload(path).text
    assert "shapes: [[2048]]" in job and "board_us: 7.125" in job


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"a": TIMES, "b": TIMES}, "the sheets 'a' and 'b' both have times"),
        ({"a": [HEADER[:3]]}, ":1: the header lacks time_us"),
        ({"a": TIMES, "cells": ["A500001"]}, "reaches row 500,001"),
        ({"a": TIMES, "cells": ["SG1"]}, "column 501"),
        ({"a": TIMES, "cells": ["XFD1048576"]}, "limit"),
    ],
)
def test_a_bad_workbook_is_refused(contents, message):
    with pytest.raises(farm.InputError, match=f"^times.xlsx.*{re.escape(message)}"):
        read_board_file(saved(**contents))


def test_the_limit_on_size_holds_for_what_is_packed():
    with ZipFile(path := saved(a=TIMES), "a", ZIP_DEFLATED) as archive:
        archive.writestr("xl/large.xml", bytes(sheet.MAX_FILE_BYTES))
    with pytest.raises(farm.InputError, match="64 MiB once unpacked"):
        read_board_file(path)


def test_a_workbook_that_was_cut_short_is_named():
    path = saved(a=TIMES)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(farm.InputError, match="cannot read it as an Excel workbook"):
        read_board_file(path)


@pytest.mark.parametrize("read", [farm.validate, farm.workload])
def test_msprofs_database_is_named_with_the_way_to_csv(read):
    with open("msprof_1.db", "wb") as file:
        file.write(b"SQLite format 3\0")
        file.truncate(2 * sheet.MAX_FILE_BYTES)
    with pytest.raises(farm.InputError, match=r"msprof's SQLite database.*--export=on"):
        read("msprof_1.db")
