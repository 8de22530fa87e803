"""Each Triton source against its op's reference, on the usual inputs and on the hard ones."""

import pytest

from farm.devices.simulated import built_in_device
from farm.kernels import tiled_of
from farm.ops import OPS
from farm.source_kernels import kernel_for
from farm.source_kernels.triton import calls


def blocks(m, k, n):
    return [[m, m], [k, k], [n, n]]


PAGED = {"page_size": 32, "kv_heads": 2}
CASES = [
    ("add", [1], "float32", [64], {}),
    ("add", [1000], "bfloat16", [96], {"inputs": "special"}),
    ("add", [70_000], "float16", [1], {}),  # more blocks than a launch may have
    ("add", [37, 21], "float16", [8, 16], {"layout": "ji", "loop_order": "ji"}),
    ("add", [37, 21], "float16", [8, 16], {"layout": "ji", "b_shape": "21"}),
    ("sub", [37, 21], "float16", [8, 21], {"b_shape": "37x1", "b_dtype": "float32"}),
    ("mul", [3, 5, 7, 9], "float32", [1, 2, 2, 8], {"b_shape": "5x1x9"}),
    ("mul", [3, 5, 7, 9], "float32", [1, 1, 4, 9], {"b_shape": "3x1x7x1"}),
    ("mul", [3, 5, 7, 9], "bfloat16", [1, 1, 4, 9], {"b_shape": "3x1x1x9"}),
    ("div", [9, 50], "float16", [4, 32], {"b_shape": "1"}),
    ("maximum", [7, 2, 64], "int32", [1, 1, 32], {"b_shape": "7x1x1"}),
    *[("maximum", [9, 50], dtype, [4, 32], {}) for dtype in OPS["maximum"].dtypes],
    *[
        (op, [9, 50], dtype, [4, 32], {"inputs": inputs})
        for op in ("relu", "exp", "gelu", "sigmoid", "silu", "cast", "swiglu", "geglu")
        for dtype, inputs in (("float32", "large"), ("float16", "special"), ("bfloat16", "normal"))
    ],
    ("cast", [9, 50], "float16", [4, 32], {"out_dtype": "bfloat16"}),
    ("rope", [7, 5, 40], "bfloat16", [2, 3, 16], {}),
    ("rope", [1, 4, 64], "float32", [1, 4, 32], {}),
    ("softmax", [9, 50], "float32", [4, 64], {"inputs": "large"}),
    ("softmax", [16, 21], "float32", [8, 1], {"inputs": "special"}),
    ("softmax", [7, 100_000], "bfloat16", [1, 8192], {}),  # a row is longer than UB
    ("softmax", [9, 50], "float16", [4, 16], {"layout": "ji"}),
    ("softmax", [9, 50], "float16", [16, 16], {"layout": "ji", "axis": 0}),
    ("softmax", [3, 19, 5], "float32", [1, 32, 4], {"axis": 1}),
    ("softmax", [3, 19, 5, 2], "float32", [1, 8, 2, 2], {"axis": 1}),
    *[
        (op, shape, dtype, tile, {})
        for op in ("rms_norm", "layer_norm", "add_rms_norm")
        for shape, dtype, tile in (
            ([2, 5, 100], "float32", [1, 4, 128]),
            ([9, 100], "float16", [4, 48]),
            ([1, 96], "bfloat16", [1, 96]),
        )
    ],
    ("matmul", [1, 1, 1], "float32", blocks(16, 16, 16), {}),
    ("matmul", [70, 37, 40], "float32", blocks(16, 32, 16), {"swizzle": 3, "a_trans": True}),
    ("matmul", [20, 37, 70], "float16", blocks(16, 16, 48), {"loop_order": "nmk", "b_trans": True}),
    ("matmul", [2, 3, 17, 200, 9], "bfloat16", blocks(32, 64, 16), {"bias": True}),
    ("matmul", [17, 200, 40], "float16", blocks(7, 50, 24), {"out_dtype": "float32"}),
    ("matmul", [33, 100, 40], "int8", blocks(32, 64, 32), {"bias": True}),
    ("attention", [2, 2, 40, 64, 32], "float16", [16, 32], {}),
    ("attention", [1, 4, 40, 70, 24], "float32", [32, 32], {"kv_heads": 2, "loop_order": "qh"}),
    ("attention", [1, 4, 70, 70, 32], "bfloat16", [32, 16], {"causal": True, "kv_heads": 2}),
    ("attention", [1, 6, 7, 90, 32], "float16", [16, 32], {"causal": True, "kv_heads": 2}),
    ("attention", [1, 2, 33, 33, 16], "float16", [16, 64], {"causal": True, "inputs": "large"}),
    ("attention", [3, 4, 1, 100, 32], "bfloat16", [16, 16], PAGED),
    ("attention", [2, 4, 20, 100, 32], "float16", [16, 24], PAGED | {"causal": True}),
    ("attention", [2, 4, 1, 70, 48], "float16", [16, 64], PAGED | {"v_size": 32, "v_in_k": True}),
    ("attention", [3, 4, 1, 100, 32], "bfloat16", [16, 16], PAGED | {"window": 30}),
    ("attention", [1, 2, 70, 90, 32], "float16", [32, 16], {"causal": True, "window": 5}),
    ("attention", [1, 4, 7, 90, 32], "float16", [16, 24], PAGED | {"window": 41}),
]


def outcome_of(op, shape, dtype, tile, params, chip="ascend910b3"):
    case = tiled_of(OPS[op]).case(shape, dtype, tile, target="triton", **params)
    device, problem = built_in_device(chip), OPS[op].problem(case, seed=0)
    built = kernel_for(tiled_of(OPS[op]), case).build(case, device.chip, problem)
    return device.run_built(built, problem, lambda so_far, data, out: data.judge(so_far, out))


@pytest.mark.parametrize("op, shape, dtype, tile, params", CASES, ids=str)
def test_a_source_passes_the_hard_inputs(op, shape, dtype, tile, params):
    outcome = outcome_of(op, shape, dtype, tile, params)
    assert (outcome.status, outcome.warnings) == ("passed", ()), outcome.reason


@pytest.mark.parametrize("case", {case[0]: case for case in CASES}.values(), ids=str)
def test_a_source_passes_on_a_950(case):
    outcome = outcome_of(*case, chip="ascend950")
    assert outcome.status == "passed", outcome.reason


@pytest.mark.parametrize(
    "right, wrong",
    [("tl.exp(x - highest)\n", "tl.exp(x)\n"), ("planes * per_plane,", "planes * per_plane - 1,")],
)
def test_a_bug_in_the_text_of_a_source_fails(monkeypatch, right, wrong):
    source, *rest = calls._LAUNCHERS["softmax"]
    planted = calls.Source("triton", f"softmax with {wrong}")
    vars(planted)["text"] = source.text.replace(right, wrong)
    monkeypatch.setitem(calls._LAUNCHERS, "softmax", (planted, *rest))
    assert outcome_of("softmax", [9, 50], "float32", [4, 64], {}).status == "failed"
