"""Faulty kernels fail, next to twins that pass. A fault is planted by editing builder calls."""

import copy
from dataclasses import replace

import pytest

from farm.device_sim.scalars import is_constant
from farm.kernels import tiled_of
from farm.ops import OPS

CUBE = [[64, 64], [64, 128], [64, 64]]


def planted(op_name, **overrides):
    """The op's kernel, with builder methods replaced by `override(real_method, *arguments)`."""
    faulty = copy.copy(tiled_of(OPS[op_name]))
    real_kernel = faulty.emit

    def kernel(builder, *arguments):
        for name, override in overrides.items():
            real = getattr(builder, name)
            setattr(builder, name, lambda *a, _f=override, _r=real, **k: _f(_r, *a, **k))
        real_kernel(builder, *arguments)

    faulty.emit = kernel
    return faulty


def test_softmax_without_max_subtraction_fails_only_on_large_inputs(trial):
    def no_subtraction(vector, function, to, *sources):
        return (
            vector("copy", to, sources[0]) if function == "sub" else vector(function, to, *sources)
        )

    naive = planted("softmax", vector=no_subtraction)
    assert trial(naive, [8, 256], [8, 256]).status == "passed"
    assert trial(naive, [8, 256], [8, 256], inputs="large").status == "failed"
    assert trial("softmax", [8, 256], [8, 256], inputs="large").status == "passed"


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_skipped_tail_fails_even_after_a_correct_trial_filled_the_output(trial, dtype):
    op = planted("add", tasks=lambda tasks, count: tasks(count - skipped))
    skipped = 0
    assert trial(op, [100], [32], dtype).status == "passed"
    skipped = 1
    outcome = trial(op, [100], [32], dtype)
    assert outcome.status == "failed"
    assert outcome.reason.startswith("4 of 100 values are wrong: out[96] is nan")
    assert outcome.max_abs_err == float("inf")


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_an_accumulator_that_is_never_cleared_fails(trial, dtype):
    op = planted("matmul", mmad=lambda mmad, *tiles, accumulate: mmad(*tiles, accumulate=1))
    assert trial(op, [64, 128, 64], CUBE, dtype).status == "failed"
    assert trial("matmul", [64, 128, 64], CUBE, dtype).status == "passed"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_one_dropped_k_tile_of_a_thousand_fails(trial, dtype):
    shape, tile = [32, 16384, 32], [[32, 32], [16, 256], [32, 32]]

    def drop_one(mmad, *tiles, accumulate):
        with mmad.__self__.when(accumulate != 4096):
            mmad(*tiles, accumulate=accumulate)

    assert trial("matmul", shape, tile, dtype).status == "passed"
    assert trial(planted("matmul", mmad=drop_one), shape, tile, dtype).status == "failed"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("order", ["ij", "ji"])
def test_an_all_zero_softmax_of_long_rows_fails(trial, dtype, order):
    def zeros(vector, function, to, *sources):
        return vector("copy", to, 0.0) if function == "div" else vector(function, to, *sources)

    asked = ([3, 70001], [1, 4096], dtype)
    assert trial("softmax", *asked, loop_order=order).status == "passed"
    assert trial(planted("softmax", vector=zeros), *asked, loop_order=order).status == "failed"


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    ("op", "shape", "tile", "params", "dropped"),
    [
        ("attention", [1, 1, 64, 2048, 64], [64, 128], {}, "sub"),  # no rescaling
        ("attention", [1, 1, 256, 256, 64], [64, 128], {"causal": True}, "select"),  # no mask
        ("attention", [1, 1, 256, 256, 64], [64, 128], {"window": 100}, "select"),
        ("indexer", [1, 8, 4, 900, 32], [2, 256], {"top_k": 64}, "mul"),  # no weights
        ("layer_norm", [4, 4096], [1, 4096], {}, "sub"),  # the mean stays in
        ("rms_norm", [4, 4096], [1, 1024], {}, "rsqrt"),
        ("reduce_sum", [4, 70001], [1, 4096], {}, "add"),  # only the first piece
        ("gelu", [1000], [512], {}, "erf"),
        ("swiglu", [4, 600], [2, 128], {}, "neg"),
        ("rope", [5, 3, 64], [2, 3, 32], {}, "sub"),  # one half is not turned
        ("rope", [5, 3, 64], [2, 3, 64], {"rotary_size": 16}, "copy"),  # the rest is not kept
        ("qk_norm_rope", [5, 3, 64], [2, 2, 64], {"kv_heads": 1}, "rsqrt"),
        ("geglu", [4, 600], [2, 128], {}, "add"),
        ("rms_norm_quant", [4, 4096], [1, 1024], {}, "rsqrt"),
        ("grouped_matmul", [3, 40, 256, 160], CUBE, {"swiglu": True}, "neg"),
        ("add_rms_norm", [4, 4096], [1, 4096], {}, "add"),  # no residual
        ("dynamic_quant", [4, 4096], [1, 1024], {}, "abs"),
    ],
)
def test_a_dropped_step_fails(trial, op, shape, tile, params, dropped, dtype):
    def without(vector, function, to, *sources):
        if function != dropped:
            vector(function, to, *sources)

    assert trial(op, shape, tile, dtype, **params).status == "passed"
    assert trial(planted(op, vector=without), shape, tile, dtype, **params).status == "failed"


def _table_ignored(read, table, index):
    return index[0] * table.shape[1] + index[1]


def _first_requests_pages(read, table, index):
    return read(table, (0, index[1]))


def _one_wrong_page(read, table, index):
    return read(table, (index[0], index[1] - (index[1] == 5)))


def _one_kv_head_for_all(copy, to, source):
    if source.memory == "gm" and source.tensor in (1, 2):  # K and V
        head = source.offset // (PAGE * source.shape[1]) % 2
        source = replace(source, offset=source.offset - head * PAGE * source.shape[1])
    copy(to, source)


def _splits_not_rescaled(vector, function, to, *sources):
    is_merging = function == "exp" and is_constant(to.shape[0], SPLITS)
    return vector("copy", to, 1.0) if is_merging else vector(function, to, *sources)


def _last_split_dropped(reduce, function, to, source, axis):
    kept = (SPLITS - 1, *source.shape[1:]) if axis == 0 else source.shape
    reduce(function, to, replace(source, shape=kept), axis)


def _rows_masked_as_one_head(vector, function, to, *sources):
    if function != "mod":
        vector(function, to, *sources)


PAGE, SPLITS = 48, 3


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    ("method", "fault"),
    [
        ("read", _table_ignored),
        ("read", _first_requests_pages),
        ("read", _one_wrong_page),
        ("copy", _one_kv_head_for_all),
        ("vector", _splits_not_rescaled),
        ("reduce", _last_split_dropped),
        ("vector", _rows_masked_as_one_head),
    ],
)
def test_a_fault_in_paged_grouped_split_attention_fails(trial, method, fault, dtype):
    asked = ([2, 8, 4, 500, 32], [16, 64], dtype)
    params = {"kv_heads": 2, "page_size": PAGE, "kv_splits": SPLITS, "causal": True}
    assert trial("attention", *asked, **params).status == "passed"
    outcome = trial(planted("attention", **{method: fault}), *asked, **params)
    assert outcome.status == "failed" and "values are wrong" in outcome.reason


def test_a_sweep_can_set_its_own_tolerances(trial):
    assert trial("softmax", [8, 256], [8, 256], rtol=1e-4, atol=1e-5).status == "passed"
    assert trial("softmax", [8, 256], [8, 256], "float16", rtol=1e-6, atol=0).status == "failed"


def test_a_fault_names_the_kernel_line(trial):
    outcome = trial(
        planted("add", tasks=lambda tasks, count: tasks(count + 1)), [128], [32], cores=1
    )
    assert outcome.status == "failed"
    assert ".py:" in outcome.reason and "out of bounds, on vector core 0" in outcome.reason
