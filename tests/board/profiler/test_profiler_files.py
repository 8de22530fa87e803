"""The vendor's profiler files: each kind of kernel, the chip, and the job for the headroom."""

import csv
import re
from pathlib import Path

import pytest

import farm
from farm.board.agreement.board_profile import worse_ranking
from farm.board.agreement.scores import Score
from farm.board.times.board_file import read_board_file
from farm.kernels import tiled_of
from farm.ops import OPS

pytestmark = pytest.mark.usefixtures("workspace")

COLUMNS = {
    "Name": "kernel",
    "Type": "",
    "Accelerator Core": "AI_VECTOR_CORE",
    "Duration(us)": 10,
    "Block Num": 0,
    "Input Shapes": "N/A",
    "Input Data Types": "DT_BF16;DT_BF16",
    "Input Formats": "ND",
    "Output Shapes": "",
    "Output Data Types": "",
    "aic_mac_time(us)": 0,
    "aiv_time(us)": 0,
    "aiv_total_cycles": 0,
}
BF16 = "DT_BF16;DT_BF16;DT_BF16"


def launch(op_type, shapes, out="", dtypes=BF16, formats="ND", out_dtype="", **others):
    cells = {"Type": op_type, "Input Shapes": f'"{shapes}"', "Output Shapes": f'"{out}"'}
    cells |= {"Input Data Types": dtypes, "Input Formats": formats, "Output Data Types": out_dtype}
    return cells | others


def saved(*launches):
    with open("kernel_details.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS)
        writer.writeheader()
        writer.writerows(COLUMNS | cells for cells in launches)
    return Path("kernel_details.csv")


MASK = ";;;;2048,2048"
SERVING = "FusedInferAttentionScore"


def took(row, duration_us, cube_us=0):
    return row | {"Duration(us)": duration_us, "aic_mac_time(us)": cube_us}


def attention(q, kv=None, rest="", out="", dtypes="", out_dtype=""):
    shapes = f"{q};{kv or q};{kv or q}{rest}"
    return took(launch(SERVING, shapes, out, f"{BF16};{dtypes}", out_dtype=out_dtype), 5000)


# The default chip does 20 cores x 4096 x 2 x 1800 MHz = 295 million operations in a microsecond.
# Four causal requests of 1024 tokens need 4 x 16 x 1024 x 1025 x 256 of them, which is 58 us.
PACKED = attention("4096,16,128", "4096,2,128", ";4;2048,2048", dtypes="INT64;BOOL")
# This needs 2 x 16 x 2048 x 2048 x 256, which is 117 us, or half of that if it is causal.
AS_LONG_AS_THE_MASK = attention("1,16,2048,128", rest=";2048,2048", dtypes="BOOL")
# All these rows need 2 x 8192 x 2048 x 1024, which is 117 us too.
EXPERTS = launch("GroupedMatmul", "8192,2048;16,2048,1024;;;16", "8192,1024")


@pytest.mark.parametrize(
    ("row", "op", "shape", "params"),
    [
        (launch("Relu", "32,256,13,13", formats="NC1HWC0:1"), "relu", [1384448], {}),
        (launch("Mul", "4,8,16,64;16,64"), "mul", [32, 1024], {"b_shape": "1024"}),
        (launch("RealDiv", "32,1;32,100"), "div", [32, 100], {"b_shape": "32x1"}),
        (launch("Muls", "4,64", dtypes="DT_BF16"), "mul", [256], {"b_shape": "1"}),
        (
            launch("Add", "8,64;8,64", dtypes="FLOAT;DT_BF16", out_dtype="DT_BF16"),
            *("add", [512], {"b_dtype": "float32"}),
        ),
        (launch("ReduceSumD", "4,8,16,64", "4,1,1,64"), "reduce_sum", [4, 128, 64], {"axis": 1}),
        (launch("ReduceMax", "8,9;1", "8"), "reduce_max", [8, 9], {}),
        (launch("ReduceMax", "8,8,5;1", "8,8"), "reduce_max", [64, 5], {}),
        (launch("Transpose", "3,64,64;3", "3,64,64"), "transpose", [3, 64, 64], {}),
        (launch("Transpose", "2,3,5,7;4", "2,5,7,3"), "transpose", [2, 3, 35], {}),
        (launch("SwiGlu", "4,1,512"), "swiglu", [4, 512], {}),
        (launch("InplaceAddRmsNorm", "4,2,64;4,2,64;64"), "add_rms_norm", [8, 64], {}),
        (launch("RotaryPositionEmbedding", "9,1,8,64;9,1,1,64;9,1,1,64"), "rope", [9, 8, 64], {}),
        (
            launch("MatMulV2", "8,60;4,3,16,16", "8,40", formats="ND;FRACTAL_NZ"),
            *("matmul", [8, 60, 40], {"b_format": "nz", "b_trans": True}),
        ),
        (
            launch(
                "QuantBatchMatmulV3",
                "8,64;4,4,16,32;128",
                "8,128",
                "INT8;INT8;FLOAT",
                "ND;FRACTAL_NZ",
                "DT_BF16",
            ),
            *("quant_matmul", [8, 64, 128], {"b_format": "nz"}),
        ),
        (
            launch("WeightQuantBatchMatmulV2", "8,256;256,16", "8,128", "DT_BF16;INT32"),
            *("quant_matmul", [8, 256, 128], {"scheme": "w4a16"}),
        ),
        (
            launch("GroupedMatmul", "50,64;4,64,32;;;4", "50,32"),
            *("grouped_matmul", [4, 50, 64, 32], {"group_sizes": "random"}),
        ),
        (
            launch("GroupedMatmulSwigluQuant", "50,64;4,64,128", "50,64;50"),
            *("grouped_matmul", [4, 50, 64, 128], {"group_sizes": "random", "swiglu": True}),
        ),
        (launch("GeGluV2", "3,5,128", "3,5,64;3,5,64"), "geglu", [15, 128], {}),
        (launch("RmsNormQuant", "3,5,128;128;128;1;1", "3,5,128"), "rms_norm_quant", [15, 128], {}),
        (
            launch(
                "FlashAttentionScore",
                f"512,2,1024;512,2,256;512,2,256{MASK}",
                "2,8,512,8;;;",
                out_dtype="FLOAT",
            ),
            *("attention", [2, 8, 512, 512, 128], {"kv_heads": 2, "causal": True}),
        ),
        (
            launch(
                "FlashAttentionScore",
                "512,2,320;512,2,320;512,2,320;1,1,512,512",
                "40960;40960;;",
                out_dtype="FLOAT",
            ),
            *("attention", [2, 5, 512, 512, 64], {}),
        ),
        (
            launch("IncreFlashAttention", "4,32,1,128;4,8,900,128;4,8,900,128"),
            *("attention", [4, 32, 1, 900, 128], {"kv_heads": 8}),
        ),
        (
            launch("PromptFlashAttention", "2,256,32,128;2,256,8,128;2,256,8,64"),
            *("attention", [2, 32, 256, 256, 128], {"kv_heads": 8, "v_size": 64}),
        ),
        (
            took(PACKED, 200, cube_us=65),
            *("attention", [4, 16, 1024, 1024, 128], {"kv_heads": 2, "causal": True}),
        ),
        (
            attention("600,16,128", "600,2,128", ";1;2048,2048", dtypes="INT64;BOOL"),
            *("attention", [1, 16, 600, 600, 128], {"kv_heads": 2, "causal": True}),
        ),
        (
            attention("4,4096,1024", out="4,4096,1024;4,16,4096,1", out_dtype="DT_BF16;FLOAT"),
            *("attention", [4, 16, 4096, 4096, 64], {}),
        ),
        (
            attention("8,4,64,128", out="8,4,64,128;8,4,64,1", out_dtype="DT_BF16;FLOAT"),
            *("attention", [8, 4, 64, 64, 128], {}),
        ),
        (
            took(AS_LONG_AS_THE_MASK, 250, cube_us=75),
            *("attention", [1, 16, 2048, 2048, 128], {"causal": True}),
        ),
        (
            attention("4,16,1,512", "4,1,900,512", ";4,16,1,64;4,1,900,64", dtypes=BF16),
            *("attention", [4, 16, 1, 900, 576], {"kv_heads": 1, "v_size": 512, "v_in_k": True}),
        ),
        (
            took(EXPERTS, 170, cube_us=125),
            *("grouped_matmul", [16, 8192, 2048, 1024], {"group_sizes": "random"}),
        ),
        (
            launch("LayerNormV4", "4,8,768;1;768;768", dtypes="DT_BF16;INT32;DT_BF16;DT_BF16"),
            *("layer_norm", [32, 768], {}),
        ),
        (launch("ReduceSum", "64,64;1", "1,64"), "reduce_sum", [64, 64], {"axis": 0}),
        (launch("ReduceSum", "64,2,64;2", "1,1,64"), "reduce_sum", [128, 64], {"axis": 0}),
        (launch("MatMulV3", "8,64;64,32;32", "8,32"), "matmul", [8, 64, 32], {"bias": True}),
        (launch("MatMulV3", "8,64;64,32;8,32"), "matmul", [8, 64, 32], {}),
        (
            launch("WeightQuantBatchMatmulV2", "8,256;256,16;8,128", "8,128", "DT_BF16;INT32"),
            *("quant_matmul", [8, 256, 128], {"scheme": "w4a16", "group_size": 32}),
        ),
    ],
)
def test_a_launch_is_read_as_its_problem(row, op, shape, params):
    found = read_board_file(saved(row))
    assert found.skipped == []
    assert [(row.op.name, row.case) for row in found.measurements] == [
        (op, tiled_of(OPS[op]).case(shape, "bf16", **params))
    ]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (attention("8,4,64,128"), "its layout"),  # 4 heads of 64 tokens, or 64 of 4
        (attention("4,4096,1024"), "its head size"),  # 16 heads of 64, or 8 of 128
        (attention("4,16,128", "99,128,256", ";4;4,8", dtypes="INT64;INT32"), "paged"),
        (attention("4,32,1,128", "4,8,900,128", ";4", dtypes="INT64"), "lengths are not recorded"),
        (PACKED, "lengths are not recorded"),
        (took(PACKED, 400, cube_us=150), "lengths are not recorded"),  # one request is long
        (AS_LONG_AS_THE_MASK, "its mask's mode"),
        (took(attention("1,16,8192,128", rest=MASK), 600), "too fast"),  # a sliding window
        (launch("GroupedMatmul", "128,64;256,64,32;;;256", "128,32"), "empty groups"),
        (took(EXPERTS, 70), "too fast"),  # most rows are padding
        (took(EXPERTS, 170, cube_us=30), "too fast"),
        (  # 940 MB of weights, where 200 us are enough for 280 and L2 holds 200
            took(launch("GroupedMatmul", "256,7168;16,7168,4096;;;16", "256,4096"), 200),
            "too fast",
        ),
        (launch("DequantSwigluQuant", "1024,512;16", dtypes="INT32;INT64"), "groups of rows"),
        (launch("ReduceMax", "8,8;1", "8"), "ambiguous reduce_max"),
        (launch("ReduceSum", "2,3,5,3;3", "3"), "ambiguous reduce_sum"),
        (launch("ReduceSum", "8,64;1"), "ambiguous reduce_sum"),
        (launch("ReduceSum", "2,3,5;2", "3"), "not neighbours"),
        (launch("Transpose", "8,8,8;3", "8,8,8"), "ambiguous transpose"),
        (launch("Transpose", "4,9,9,64;4", "4,64,9,9"), "ambiguous transpose"),
        (launch("SwiGlu", "8,64", "4,64"), "another axis"),
        (launch("MatMulV2", "64,32;64,32"), "ambiguous matmul"),
    ],
)
def test_a_guess_is_skipped_with_its_reason_and_keeps_its_time(row, reason):
    found = read_board_file(saved(row))
    [skipped] = found.skipped
    assert not found.measurements and reason in skipped.reason and skipped.total_us


def test_launches_of_equal_tensors_are_settled_one_by_one():
    found = read_board_file(saved(took(PACKED, 200, 65), took(PACKED, 400, 150)))
    assert [(row.time_us, row.launches) for row in found.measurements] == [(200, 1)]


@pytest.mark.parametrize(("cube_us", "modes"), [(0, []), (65, [True]), (125, [False])])
def test_only_its_times_show_whether_a_users_attention_is_causal(cube_us, modes):
    path = saved(took(attention("1,16,2048,128"), 300, cube_us) | {"Type": "mine"})
    found = read_board_file(path, op="mine=attention")
    assert [row.case.params["causal"] for row in found.measurements] == modes


@pytest.mark.parametrize(
    ("op_type", "share"),
    [
        ("MoeDistributeDispatchV2", 1),
        ("MoeDistributeCombineAddRmsNorm", 1),
        ("CamMoeDispatchNormal", 1),
        ("DispatchFFNCombine", 1),
        ("MatmulAllReduce", 1),
        ("AlltoAllvGroupedMatMul", 1),
        ("moe_distribute_dispatch_kernel", 1),
        ("matmul_reduce_scatter", 1),
        ("SmallReduce", 0.1),  # its letters spell "allreduce" by chance
        ("MoeInitRouting", 0.1),  # it sorts tokens on its own card
    ],
)
def test_waiting_for_other_cards_is_no_compute_time(op_type, share):
    found = farm.validate(saved(launch("Relu", "64"), took(launch(op_type, "16,2048"), 90)))
    assert found.overall["time_share"] == share


def test_what_is_skipped_is_listed_by_its_share_of_the_compute_time():
    found = farm.validate(
        saved(
            *[launch("Cos", "64", **{"Duration(us)": 1})] * 5,
            launch("Conv2D", "64", **{"Duration(us)": 35}),
            launch("Relu", "64", **{"Duration(us)": 50}),
            launch("Relu", "DT_BF16;FLOAT"),  # its cells have slipped
            {"Name": "allreduceAicpuKernel", "Accelerator Core": "AI_CPU", "Duration(us)": 900},
            {"Name": "Total", "Duration(us)": 1900},
            {"Name": "hcom_allReduce", "Accelerator Core": "HCCL", "Duration(us)": 900},
        )
    )
    assert found.overall["time_share"] == 0.5
    assert [(record["rows"], record["time_share"]) for record in found.skipped] == [
        (1, 0.35),
        (1, 0.1),
        (5, 0.05),
        (2, 0),
    ]


def ran(blocks, clock_mhz, op_type="Relu"):
    cycles = {"Block Num": blocks, "aiv_time(us)": 8, "aiv_total_cycles": 8 * blocks * clock_mhz}
    return launch(op_type, "8192,64", **cycles)


@pytest.mark.parametrize(
    ("launches", "device"),
    [
        ([ran(48, 1850), ran(8, 1850)], "ascend910b1"),
        ([ran(48, 1801)], "ascend910b2"),
        ([ran(40, 1650)], "ascend910b4@1650"),
        ([ran(56, 1650)], "ascend950"),
        ([ran(4, 1500)], "ascend910b4"),
        ([ran(40, 1800), ran(64, 900)], "ascend910b3"),  # 64 blocks took two turns on 40 cores
        ([ran(4800, 18.5)], "ascend910b1"),  # and these took a hundred on 48
        ([ran(0, 0)], "ascend910b3"),
    ],
)
def test_the_chip_is_worked_out_from_the_file(launches, device):
    found = farm.validate(saved(*launches))
    assert found.rows[0]["device"] == device and device in found.notes[0]
    assert not farm.validate("kernel_details.csv", device=device).notes


@pytest.mark.parametrize("device", ["ascend910b4", "ascend910b2"])
def test_a_device_that_contradicts_the_file_is_warned_of(device):
    [note] = farm.validate(saved(ran(40, 1800)), device=device).notes
    assert note.startswith("warning: the file shows 40 vector cores at 1800 MHz")


def test_a_file_with_no_shapes_says_how_to_get_them():
    Path("l0.csv").write_text("Name,Type,Duration(us)\nConv2D1,N/A,3.5\n")
    with pytest.raises(farm.InputError, match="Collect it at level 1"):
        farm.validate("l0.csv")
    Path("OpBasicInfo.csv").write_text(
        "Op Name,Op Type,Task Duration(us),Block Dim,Current Freq,Rated Freq,\n"
        "mm_mix_aic,mix,9.5,24,1800,1800,\n"
    )
    with pytest.raises(farm.InputError, match="--op mm_mix_aic=matmul:"):
        farm.validate("OpBasicInfo.csv")
    [row] = farm.validate("OpBasicInfo.csv", op="mm=matmul:64x128x32:fp16").rows
    assert (row["device"], row["shape"], row["time_us"]) == ("ascend910b2", (64, 128, 32), 9.5)


def test_op_maps_a_users_kernel_and_its_blocks_give_its_tile():
    path = saved(ran(40, 1800, "Cos"), ran(2048, 35, "my_softmax"))
    [row] = farm.validate(path, op={"my_softmax": "softmax"}).rows
    assert (row["op"], row["tile"], row["params"]["dispatch"]) == ("softmax", (4, 64), "blocks")
    for given, message in (
        ("my_sofmax=softmax", "did you mean 'my_softmax'"),
        ("softmax", "write NAME=OP"),
    ):
        with pytest.raises(farm.InputError, match=message):
            farm.validate(path, op=given)


def test_op_never_pools_different_kernels_or_shapes():
    path = saved(
        launch("soft_0_mix_aiv", "8,64"), launch("soft", "16,64"), launch("soft_backward", "4,64")
    )
    found = farm.validate(path, op="soft=softmax")
    assert [row["shape"] for row in found.rows] == [(8, 64), (16, 64)]
    with pytest.raises(farm.InputError, match="soft has launches of several shapes"):
        farm.validate(path, op="soft=softmax:8x64:bf16")


def test_more_blocks_than_its_rated_chips_have_cores_name_no_larger_chip():
    Path("OpBasicInfo.csv").write_text(
        "Op Name,Op Type,Task Duration(us),Block Dim,Current Freq,Rated Freq\n"
        "k,vector,9.5,64,1800,1800\n"
    )
    [row] = farm.validate("OpBasicInfo.csv", op="k=softmax:64x1024:fp32").rows
    assert row["device"] == "ascend910b3"


@pytest.mark.parametrize(
    ("extra", "dtype", "is_claimed"),
    [
        ("2048,2048", "BOOL", True),
        ("1,1,256,256", "BOOL", False),
        ("512,512", "BOOL", False),
        ("65536", "UINT8", False),
    ],
)
def test_no_saving_is_claimed_for_attention_with_its_own_mask_or_dropout(extra, dtype, is_claimed):
    shapes = ";".join(["1,8,256,128"] * 3 + [extra])
    path = saved(launch(SERVING, shapes, dtypes=f"{BF16};{dtype}"), took(launch("Relu", "64"), 3))
    validation = farm.validate(path)
    assert validation.overall["rows"] == 2
    assert any("dropout" in note for note in validation.notes) != is_claimed
    found = farm.workload(path)
    assert ("board_us: 10" in found.text) == is_claimed != ("no saving" in found.remarks[-1])
    assert not found.notes


def test_a_fit_that_ranks_worse_says_so():
    def score(pairs_right, spearman, regret):
        return Score(12, 0.1, 0.2, spearman, 50, pairs_right, {1: regret}, ())

    start = score(0.9, 0.9, 0.0)
    assert worse_ranking("b3", start, start, score(0.95, 0.9, 0.0)) == []
    [note] = worse_ranking("b3", start, start, score(0.8, 0.9, 0.1))
    assert "worse than b3" in note and "90.0% -> 80.0%" in note and "0.0% -> 10.0%" in note
    assert "left out" in worse_ranking("b3", start, score(0.9, 0.7, 0.0), start)[0]


@pytest.mark.slow
@pytest.mark.usefixtures("warm_starts")
def test_the_headroom_comes_by_saving_and_lies_beyond_the_range(command):
    tuned_us = farm.validate(saved(launch("Relu", "4000000"))).rows[0]["simulated_us"]
    saved(
        *[launch("Relu", "4000000", **{"Duration(us)": 1.05 * tuned_us})] * 100,
        *[launch("Exp", "4096", **{"Duration(us)": 50})] * 2,
        *[launch("Sigmoid", "4096", **{"Duration(us)": 30})] * 9,
        launch("Conv2D", "64"),
    )
    command("workload", "kernel_details.csv", "-o", "job.yaml")
    page = command("submit", "job.yaml", "--local").stdout
    assert re.findall(r"^(\w+)\.1 ", page, re.M) == ["Sigmoid", "Exp", "Relu"]
    assert "no op stands for Conv2D" in page and max(map(len, page.splitlines())) <= 80
    relu, sigmoid, _ = farm.query("FROM totals").to_pylist()
    assert (relu["count"], relu["saving_us"], sigmoid["board_us"]) == (100, 0, 30)
    assert sigmoid["saving_us"] == pytest.approx(
        9 * (30 - sigmoid["runtime_us"] * sigmoid["board_high"])
    )


def test_a_boards_time_belongs_to_one_problem():
    Path("job.yaml").write_text("sweeps:\n- op: relu\n  shapes: [[64], [128]]\n  board_us: 3\n")
    with pytest.raises(farm.InputError, match=r"job.yaml:4.*one problem"):
        farm.dry_run("job.yaml")
