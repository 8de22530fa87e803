"""Each PyPTO source against its op's reference, in each of its branches."""

import pytest

from farm.board.compilers.asking import Judges
from farm.board.compilers.requests import request_for
from farm.devices.simulated import built_in_device
from farm.kernels import tiled_of
from farm.kernels.targets import PYPTO
from farm.ops import OPS
from farm.source_kernels import kernel_for
from farm.source_kernels.calls import Source
from farm.source_kernels.pypto import calls, recording

CUBE = [[32, 32], [32, 64], [32, 64]]
PAGED = {"page_size": 32, "kv_heads": 2}
W4 = {"scheme": "w4a16", "group_size": 32}
ON_ROWS = (
    *("rms_norm", "layer_norm", "add_rms_norm", "swiglu", "geglu"),
    *("dynamic_quant", "swiglu_quant", "rms_norm_quant", "add_rms_norm_quant"),
)
CASES = [
    ("add", [1], "float32", [64], {}),
    ("add", [1000], "bfloat16", [96], {"inputs": "special"}),
    ("add", [37, 21], "float16", [16, 8], {"layout": "ji", "b_shape": "21"}),
    ("sub", [37, 21], "float16", [8, 21], {"b_shape": "37x1", "b_dtype": "float32"}),
    ("mul", [3, 5, 7, 9], "float32", [1, 2, 2, 8], {"b_shape": "5x1x9"}),
    ("div", [9, 50], "float32", [4, 50], {"b_shape": "1"}),
    ("div", [9, 50], "float16", [4, 32], {"b_shape": "1"}),
    ("maximum", [7, 2, 64], "int32", [1, 1, 32], {"b_shape": "7x1x1"}),
    ("maximum", [9, 50], "int8", [4, 32], {}),
    ("maximum", [9, 50], "bfloat16", [4, 32], {}),
    *[
        (op, [9, 50], dtype, [4, 32], {"inputs": inputs})
        for op in ("relu", "exp", "gelu", "sigmoid", "silu", "cast")
        for dtype, inputs in (("float32", "large"), ("float16", "special"), ("bfloat16", "normal"))
    ],
    ("gelu", [64, 512], "float32", [8, 512], {}),
    ("cast", [9, 50], "float16", [4, 32], {"out_dtype": "bfloat16"}),
    ("cast", [9, 50], "bfloat16", [4, 32], {"out_dtype": "float16"}),
    ("cast", [9, 50], "float16", [4, 32], {"out_dtype": "float16"}),
    ("rope", [7, 5, 40], "bfloat16", [2, 3, 16], {}),
    ("rope", [1, 4, 64], "float32", [1, 4, 32], {}),
    ("rope", [7, 5, 40], "float16", [2, 3, 16], {"rotary_size": 16}),
    ("qk_norm_rope", [7, 5, 64], "bfloat16", [2, 3, 64], {"kv_heads": 1}),
    ("qk_norm_rope", [1, 4, 40], "float32", [1, 4, 40], {"rotary_size": 16}),
    *[
        (op, *rest)
        for op in ("softmax", "reduce_sum", "reduce_max")
        for rest in (
            ([9, 50], "float32", [4, 50], {"inputs": "large"}),
            ([300], "bfloat16", [64], {}),
            ([9, 50], "float16", [16, 16], {"layout": "ji"}),
            ([3, 19, 5, 2], "float32", [1, 8, 2, 2], {"axis": 1}),
        )
    ],
    *[
        (op, shape, dtype, tile, {})
        for op in ON_ROWS
        for shape, dtype, tile in (
            ([2, 5, 100], "float32", [1, 4, 100]),
            ([9, 200], "float16", [4, 64]),
            ([96], "bfloat16", [96]),
        )
    ],
    ("transpose", [37, 50], "float16", [16, 32], {}),
    ("transpose", [37, 50], "float32", [16, 32], {"layout": "ji"}),
    ("transpose", [2, 37, 50], "bfloat16", [1, 16, 32], {}),
    ("transpose", [2, 3, 17, 20], "int32", [1, 2, 16, 16], {}),
    ("transpose", [37, 50], "int64", [16, 32], {}),
    ("fill", [37, 50], "int32", [8, 16], {}),
    ("fill", [37, 50], "int32", [], {"layout": "ji"}),
    ("fill", [1, 1], "int32", [], {}),
    ("matmul", [1, 1, 1], "float32", CUBE, {}),
    ("matmul", [70, 37, 40], "float32", CUBE, {"a_trans": True, "bias": True}),
    ("matmul", [20, 37, 70], "float16", CUBE, {"b_trans": True, "bias": True}),
    ("matmul", [20, 64, 96], "bfloat16", CUBE, {"bias": True, "b_format": "nz"}),
    ("matmul", [2, 20, 64, 96], "float16", CUBE, {"b_trans": True, "b_format": "nz"}),
    ("matmul", [2, 3, 17, 100, 9], "bfloat16", CUBE, {"bias": True}),
    ("matmul", [17, 200, 40], "float16", CUBE, {"out_dtype": "float32", "split_k": 2}),
    ("matmul", [2, 17, 200, 40], "float32", CUBE, {"split_k": 2}),
    ("matmul", [33, 100, 40], "int8", CUBE, {"bias": True}),
    ("matmul", [2, 33, 100, 40], "int8", CUBE, {"bias": True}),
    ("quant_matmul", [2, 20, 128, 96], "float32", CUBE, W4 | {"split_k": 2}),
    ("quant_matmul", [2, 20, 128, 96], "float16", CUBE, {"split_k": 2, "b_format": "nz"}),
    ("quant_matmul", [20, 128, 96], "float16", CUBE, {"b_format": "nz", "split_k": 2}),
    ("quant_matmul", [2, 20, 100, 70], "bfloat16", CUBE, {"bias": True, "a_trans": True}),
    ("quant_matmul", [20, 100, 70], "bfloat16", CUBE, {"scheme": "w8a16"}),
    ("quant_matmul", [2, 20, 100, 70], "float32", CUBE, {"scheme": "w8a16", "bias": True}),
    ("quant_matmul", [20, 128, 64], "float16", CUBE, W4),
    ("quant_matmul", [20, 128, 64], "bfloat16", CUBE, W4 | {"b_trans": True}),
    ("quant_matmul", [20, 100, 71], "bfloat16", CUBE, W4 | {"bias": True}),
    ("quant_matmul", [2, 20, 101, 70], "float32", CUBE, W4 | {"b_trans": True, "a_trans": True}),
    ("grouped_matmul", [3, 100, 64, 96], "bfloat16", CUBE, {"group_sizes": "90 0 10"}),
    ("grouped_matmul", [3, 50, 64, 96], "float16", CUBE, {"b_format": "nz", "b_trans": True}),
    ("grouped_matmul", [3, 50, 64, 96], "bfloat16", CUBE, {"swiglu": True}),
    ("grouped_matmul", [4, 3, 64, 96], "float16", CUBE, {"swiglu": True, "scheme": "w8a8"}),
    ("grouped_matmul", [3, 50, 128, 64], "float16", CUBE, W4 | {"swiglu": True}),
    ("grouped_matmul", [1, 50, 200, 40], "float32", CUBE, {"split_k": 2}),
    ("grouped_matmul", [4, 9, 64, 96], "float16", CUBE, {"scheme": "w8a8", "b_format": "nz"}),
    ("grouped_matmul", [3, 50, 70, 90], "bfloat16", CUBE, {"scheme": "w8a16"}),
    ("grouped_matmul", [3, 50, 128, 64], "float16", CUBE, W4 | {"group_sizes": "skewed"}),
    ("grouped_matmul", [3, 50, 70, 90], "float16", CUBE, W4 | {"b_trans": True}),
    ("qr", [12, 8], "float32", [4, 16, 16], {}),
    ("qr", [2, 3, 7, 10], "float32", [3, 16, 32], {"inputs": "rank_deficient"}),
    ("qr", [20, 6], "float32", [8, 20, 6], {"some": False, "inputs": "scaled"}),
    ("qr", [1, 1], "float32", [1, 1, 1], {"inputs": "zero"}),
    ("attention", [2, 2, 40, 64, 32], "float16", [16, 32], {}),
    ("attention", [1, 4, 40, 70, 24], "float32", [32, 32], {"kv_heads": 2, "kv_splits": 2}),
    ("attention", [1, 4, 70, 70, 32], "bfloat16", [32, 16], {"causal": True, "kv_heads": 2}),
    ("attention", [1, 6, 7, 90, 32], "float16", [16, 32], {"causal": True, "kv_heads": 2}),
    ("attention", [1, 2, 33, 33, 16], "float16", [16, 64], {"causal": True, "inputs": "large"}),
    ("attention", [1, 2, 9, 33, 48], "float16", [16, 64], {"v_size": 32, "v_in_k": True}),
    ("attention", [3, 4, 1, 100, 32], "bfloat16", [16, 16], PAGED | {"product_rows": 1}),
    ("attention", [2, 4, 20, 100, 32], "float16", [16, 32], PAGED | {"causal": True}),
    ("attention", [2, 4, 1, 70, 48], "float16", [16, 64], PAGED | {"v_size": 32, "v_in_k": True}),
    ("attention", [3, 4, 1, 100, 32], "bfloat16", [16, 16], PAGED | {"window": 30}),
    ("attention", [1, 2, 70, 75, 32], "float16", [16, 16], {"causal": True, "window": 21}),
    ("attention", [1, 4, 40, 90, 32], "float16", [16, 32], PAGED | {"window": 9}),
]


def case_of(op, shape, dtype, tile, params):
    return tiled_of(OPS[op]).case(shape, dtype, tile, target="pypto", **params)


def outcome_of(op, *rest, chip="ascend910b3"):
    case = case_of(op, *rest)
    device, problem = built_in_device(chip), OPS[op].problem(case, seed=0)
    built = kernel_for(tiled_of(OPS[op]), case).build(case, device.chip, problem)
    return device.run_built(built, problem, lambda so_far, data, out: data.judge(so_far, out))


def test_every_op_has_a_case():
    assert {case[0] for case in CASES} == {
        name for name, op in OPS.items() if not PYPTO.why_no_kernel(op, {})
    }


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_source_passes_the_hard_inputs(case):
    outcome = outcome_of(*case)
    assert (outcome.status, outcome.warnings) == ("passed", ()), outcome.reason


def test_a_950_takes_the_maximum_of_int64():
    assert outcome_of("maximum", [9, 50], "int64", [4, 32], {}, chip="ascend950").status == "passed"


def test_attention_passes_in_many_turns(monkeypatch):
    monkeypatch.setitem(recording._loaded(calls.source_of("attention")), "TURN_ELEMENTS", 8192)
    for params in (PAGED, PAGED | {"causal": True}):
        outcome = outcome_of("attention", [2, 4, 150, 170, 16], "float16", [16, 32], params)
        assert outcome.status == "passed", outcome.reason


@pytest.mark.parametrize(
    "op, shape, params",
    [
        ("matmul", [100, 70, 150], {"a_trans": True, "bias": True}),
        ("matmul", [70, 64, 160], {"b_trans": True, "b_format": "nz"}),
        ("quant_matmul", [70, 64, 150], {"split_k": 2}),
        ("quant_matmul", [20, 64, 200], W4),
    ],
)
def test_a_product_passes_in_many_turns(monkeypatch, op, shape, params):
    for name in ("TURN_STEPS", "LEAST_TURN_TILES"):
        monkeypatch.setitem(recording._loaded(calls.source_of(op)), name, 4)
    outcome = outcome_of(op, shape, "bfloat16", CUBE, params)
    assert (outcome.status, outcome.warnings) == ("passed", ()), outcome.reason


def test_a_bug_in_the_text_of_a_source_fails(monkeypatch):
    planted = Source("pypto", "reductions with no maximum")
    right = "wide - pypto.amax(wide, axis, keepdim=True)"
    vars(planted)["text"] = calls.source_of("softmax").text.replace(right, "wide")
    monkeypatch.setitem(calls._SOURCES, "reductions", planted)
    assert outcome_of("softmax", [9, 50], "float32", [4, 64], {}).status == "failed"


def launching_script(op, *rest):
    case = case_of(op, *rest)
    call, operands = calls.call_of(op, case), OPS[op].inputs(calls.in_rows(case))
    tensors = (
        f"torch.empty({each.stored_shape}, dtype=torch.{each.dtype})"
        for each in operands + OPS[op].outputs(case)
    )
    launch = f"{call.launcher}({', '.join(tensors)}, **{call.keywords})"
    return f"{call.source.text}\nimport torch\n{launch}\n"


@pytest.mark.slow
def test_the_real_compiler_builds_every_op_and_scheme(real_compiler):
    chip = built_in_device("ascend910b3").chip
    cases = {(x[0], x[-1].get("scheme"), "page_size" in x[-1]): x for x in CASES}.values()
    with Judges(real_compiler("pypto"), workers=1) as judges:
        answers = judges.answers([request_for(chip, script=launching_script(*x)) for x in cases])
    assert not [pair for pair in zip(cases, answers, strict=True) if not pair[1].compiled]
