import csv
import re
from pathlib import Path

import pytest

from farm import InputError
from farm.board.times import sheet
from farm.board.times.board_file import read_board_file
from farm.kernels import tiled_of
from farm.ops import OPS
from farm.report.text.tables import Format, print_records

pytestmark = pytest.mark.usefixtures("workspace")

HEADER = "op,dtype,shape,tile,time_us"
TUNER_HEADER = "case_id,task_duration(us),device_id,operation,description,m,n,k,A,B,C"


def read(*lines, device=None):
    Path("times.csv").write_text("\n".join(lines), encoding="utf-8", newline="")
    return read_board_file(Path("times.csv"), device)


@pytest.mark.parametrize(
    "text",
    [
        'op,dtype,shape,tile,params,time_us\nadd,fp16,"[64,512]","[8,512]","{""cores"":8}",1234.5',
        "\ufeffBoard 2;;\r\n\r\n Op ;DTYPE;Shape;Tile;Cores;Time (µs)\r\n;;;\r\n"
        "Add;half;64x512;8×512;8,0;1.234,5\r\n",
        'time us\top\tdtype\tshape\ttile\tcores\n"1,234.5"\tadd\tfloat16\t(64, 512)\t8, 512\t8',
        'op, dtype, shape, tile, cores, time_us,,\nadd, fp16, "64, 512", 8x512, 8, "1234,5 us",,',
        "op;dtype;shape;tile;cores;time_us;notes, if any\nadd;fp16;64, 512;8, 512;8;1234,5;warm, B",
        'op,dtype,shape,tile,cores,"Time\n(us)",a; b\nadd,fp16,64x512,8x512,8,1234.5,c; d',
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(text):
    [row] = read(text).measurements
    assert row.case == tiled_of(OPS["add"]).case([64, 512], "float16", [8, 512], cores=8)
    assert row.time_us == 1234.5


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (["1,234", "2,5"], 1.234),
        (["21,220", "1\u00a0112,500"], 21.22),
        (["\uff12\uff0c\uff15"], 2.5),
        (["1,234", "2.5"], 1234),
        (["1.234", "0,125"], 1234),
    ],
)
def test_other_times_settle_the_decimal_mark(times, expected):
    found = read("op;dtype;shape;time_us", *(f"add;fp16;64;{time}" for time in times))
    assert found.measurements[0].time_us == expected


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["op;dtype;shape;time_us", "add;fp16;64;1.234"], ":2: time_us '1.234': ambiguous"),
        ([HEADER, 'add,fp16,64,,"1,234"'], ":2: time_us '1,234': ambiguous"),
        ([HEADER, 'add,fp16,"16,384",,1'], ":2: shape '16,384': ambiguous"),
        ([HEADER, "", "add,fp16,64,,-3"], ":3: time_us '-3'"),
        ([HEADER, "add,fp16,64,,3 ms"], ":2: time_us '3 ms'"),
        ([HEADER, "add,fp16,64,,1e999"], ":2: time_us '1e999'"),
        ([HEADER, "add,fp16,64x0,,3"], ":2: shape '64x0'"),
        ([HEADER, "matmul,fp16,64x64x64,16x16x16,3"], ":2: tile '16x16x16'"),
        ([HEADER, "matmul,fp16,64x64,,3"], ":2: matmul takes shapes of 3"),
        ([HEADER, "add,fp16,64,,3,5"], ":2: 6 cells under a header of 5"),
        ([HEADER, 'add,fp16,"64,,3', "add,fp16,64,,3"], ":2: broken quotes"),
        ([HEADER, f"add,fp16,{'[' * 999},,3"], ":2: shape"),
        ([HEADER + ",swizle"], ":1: unknown column 'swizle'; did you mean 'swizzle'"),
        ([HEADER + ",Time (us)", "add,fp16,64,,3,4"], ":1: 2 columns are named time_us"),
        ([HEADER + ",cores", "add,fp16,64,,3,2.5"], ":2: cores '2.5'"),
        ([HEADER + ",cores,params", 'add,fp16,64,,3,2,{"cores":4}'], "params column says 4"),
        ([HEADER + ",params", 'add,fp16,64,,3,{"tile":4}'], "unknown param of add 'tile'"),
        ([HEADER + ",device", "add,fp16,64,,3,ascend911"], ":2: device 'ascend911'"),
        (["op,dtype,shape,time_ms"], ":1: the header lacks time_us"),
        ([""], "no header"),
    ],
)
def test_bad_input_is_named_with_its_place(lines, message):
    with pytest.raises(InputError, match=f"^times.csv.*{re.escape(message)}"):
        read(*lines)


def test_a_columns_own_decimal_mark_comes_first():
    rows = ["add;fp16;64;1,234;0.5", "add;fp16;64;2,5;1.234"]
    first, second = read("op;dtype;shape;time_us;aiv_vec_time_us", *rows).measurements
    assert first.time_us == second.pipe_us["aiv_vec"] == 1.234


def test_a_file_over_the_limit_is_refused():
    with open("big.csv", "wb") as file:
        file.truncate(sheet.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="limit of 64 MiB"):
        read_board_file(Path("big.csv"))


def test_rows_that_cannot_be_expressed_keep_their_reason():
    found = read(HEADER, "conv,fp16,64,,3", "add,fp8,64,,3", "add,fp16,64,,N/A", "add,fp16,64,,3")
    assert [row.place for row in found.measurements] == ["times.csv:5"]
    for row, word in zip(found.skipped, ["conv", "fp8", "no time"], strict=True):
        assert word in row.reason


def test_a_device_replaces_one_in_the_file_but_not_several():
    lines = [HEADER + ",device", "add,fp16,64,,3,Ascend910B4", "add,fp16,64,,3,ascend910b1"]
    assert [row.profile.name[-2:] for row in read(*lines).measurements] == ["b4", "b1"]
    assert read(*lines[:2], device="ascend910b2").measurements[0].profile.name == "ascend910b2"
    with pytest.raises(InputError, match="one device cannot stand for"):
        read(*lines, device="ascend910b2")


def test_mstuner_rows_are_turned_into_our_axes():
    name = "catlass_gemm_00_basic_matmul_fp16xRowMajor_fp16xColumnMajor_fp16xRowMajor"
    rest = "256,512,1024,fp16:row,fp16:column,fp16:row"
    found = read(
        TUNER_HEADER,
        f"1,21.220,0,Gemm,{name}_64x256x128_32x128x64_swizzle3x1,{rest}",
        f"2,19.500,0,Gemm,{name}_64x256x128_32x128x64_swizzle1x0,{rest}",
        f"3,19.500,0,Gemm,{name.replace('00_basic', '06_optimized')}_1x1x1_1x1x1_swizzle1x0,{rest}",
    )
    banded, plain = found.measurements
    tile = [[32, 64], [64, 128], [128, 256]]
    expected = tiled_of(OPS["matmul"]).case(
        [256, 1024, 512], "fp16", tile, "nmk", swizzle=3, b_trans=True, target="catlass"
    )
    assert (banded.case, banded.time_us) == (expected, 21.22)
    assert (plain.case.loop_order, plain.case.params["swizzle"]) == ("mnk", 1)
    assert [row.place for row in found.skipped] == ["times.csv:4"]


def test_mstuners_quantised_and_grouped_kernels_are_read():
    tiles = "128x256x512_128x256x96_swizzle3x0,256,512,1024"
    found = read(
        f"{TUNER_HEADER},group_count",
        f"1,9,0,QuantMatmul,catlass_gemm_12_quant_matmul_int8xRowMajor_{tiles},int8:row,int8:column,fp16:row",
        f"2,9,0,Gemm,catlass_gemm_02_grouped_matmul_slice_m_fp16xRowMajor_{tiles},fp16:row,fp16:zN,fp16:row,8",
    )
    quantised, grouped = (row.case for row in found.measurements)
    assert (quantised.dtype, quantised.params["scheme"], quantised.tile[1]) == (
        "float16",
        "w8a8",
        (96, 512),
    )
    assert (grouped.shape, grouped.params["b_format"]) == ((8, 256, 1024, 512), "nz")
    assert not found.notes


def test_a_grouped_kernel_whose_groups_are_not_counted_is_skipped():
    name = "catlass_gemm_08_grouped_matmul_fp16xRowMajor_128x256x256_128x256x64_swizzle3x0"
    found = read(TUNER_HEADER, f"1,9,0,Gemm,{name},256,512,1024,fp16:row,fp16:row,fp16:row")
    assert not found.measurements and "add a column group_count" in found.skipped[0].reason


def test_msprof_launches_become_medians_of_our_problems():
    halves = "FLOAT16;FLOAT16"
    launches = [
        ("MatMulV2", 90, "128,512;256,512", halves, "ND;ND", "128,256", 8),
        ("MatMulV3", 10, "128,512;256,512;", halves, "ND;ND", "128,256", "N/A"),
        ("MatMul", 12, "128,512;256,512", halves, "ND;ND", "128,256", 4),
        ("BatchMatMulV2", 7, "4,64,32;4,64,16", halves, "ND;ND", "4,32,16", 0),
        ("SoftmaxV2", 5, "2,2,4,8,64", "DT_BF16", "ND", "2,2,4,8,64", "N/A"),
        ("Add", 3, "8,64;64", halves, "ND;ND", "8,64", 0),
        ("MatMulV2", 3, "8,64;64,32;32", halves, "ND;ND;ND", "8,32", 0),
        ("MatMulV2", 3, "8,64;2,4,16,16", halves, "ND;FRACTAL_NZ", "8,32", 0),
        ("Add", 3, "N/A", "N/A", "N/A", "N/A", "N/A"),
        ("RmsNorm", 4, "2,3,64;64", halves, "ND;ND", "2,3,64;2,3,1", 0),
        ("Conv2D", 3, "8,64", "FLOAT", "ND", "8,64", 0),
    ]
    with open("op_summary.csv", "w", newline="") as file:
        file.write("OP Type,Task Duration(us),Input Shapes,Input Data Types,Input Formats,")
        file.write("Output Shapes,aic_mac_time(us)\n")
        csv.writer(file).writerows(
            (*row[:2], row[2] if row[2] == "N/A" else f'"{row[2]}"', *row[3:]) for row in launches
        )
    found = read_board_file(Path("op_summary.csv"))
    assert [(row.case, row.time_us, row.pipe_us) for row in found.measurements] == [
        (tiled_of(OPS["matmul"]).case([128, 512, 256], "fp16", b_trans=True), 12, {"aic_mac": 6}),
        (tiled_of(OPS["matmul"]).case([4, 32, 64, 16], "fp16", a_trans=True), 7, {}),
        (tiled_of(OPS["softmax"]).case([128, 64], "bf16"), 5, {}),
        (tiled_of(OPS["add"]).case([8, 64], "fp16", b_shape="64"), 3, {}),
        (tiled_of(OPS["matmul"]).case([8, 64, 32], "fp16", bias=True), 3, {}),
        (tiled_of(OPS["matmul"]).case([8, 64, 32], "fp16", b_format="nz"), 3, {}),
        (tiled_of(OPS["rms_norm"]).case([6, 64], "fp16"), 4, {}),
    ]
    words = ["no input shapes", "Conv2D"]
    for row, word in zip(found.skipped, words, strict=True):
        assert word in row.reason


def test_text_that_was_guarded_against_spreadsheets_reads_back(tmp_path, capsys):
    row = {"series": "=1+1", "source": "-", "op": "softmax", "dtype": "float32", "shape": [8, 64]}
    print_records([row | {"axis": -2, "time_us": 3.0}], Format.CSV)
    (tmp_path / "times.csv").write_text(capsys.readouterr().out)
    [found] = read_board_file(tmp_path / "times.csv").measurements
    assert (found.series, found.source, found.case.params["axis"] % 2) == ("=1+1", "-", 0)
