"""With no settings, every kernel with a bug fails and every right one passes, on a board too."""

import csv
import json
import shutil
from pathlib import Path

import pytest

import farm

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workspace", "warm_starts")]

ALL, HALVES = "float32 float16 bfloat16", "float16 bfloat16"
ROWS, LONG_ROW = [24, 1000], [1, 65536]
NORM_BUGS = "no_norm no_root no_epsilon other_epsilon epsilon_outside padded_length"
# Each row: an op, a kernel, a shape, dtypes, the right ways to write it, and the bugs.
TENSOR_LEVEL = [
    ("softmax", "softmax", ROWS, ALL, "plain log_sum_exp library half_steps",
     "no_max clamps max_starts_at_zero max_of_first_tile mean_for_max loses_the_tail "
     "pads_with_zeros"),
    ("softmax", "softmax", [1, 151936], "bfloat16", "plain", "loses_a_tile repeats_a_tile"),
    ("rms_norm", "rms_norm", ROWS, ALL, "plain reciprocal rounds_before_gamma",
     f"{NORM_BUGS} float16_squares subtracts_the_mean"),
    ("rms_norm", "rms_norm", LONG_ROW, "bfloat16", "plain", "loses_a_tile"),
    ("layer_norm", "layer_norm", ROWS, HALVES, "plain one_pass",
     "no_mean no_epsilon other_epsilon uncentred_variance"),
    ("layer_norm", "layer_norm", ROWS, "float32", "plain reciprocal", "one_pass"),
    ("add_rms_norm", "add_rms_norm", ROWS, HALVES, "plain rounds_the_sum",
     "no_epsilon float16_squares"),
    ("dynamic_quant", "dynamic_quant", [1, 1024], HALVES, "plain adds_a_guard",
     "no_abs last_tile_only coarse_guard truncates"),
    ("reduce_max", "reduce_max", [1, 1024], ALL, "plain", "starts_at_zero last_tile_only"),
    ("relu", "pointwise", ROWS, "bfloat16", "relu relu_by_abs", "relu6 relu_in_float16"),
    ("sigmoid", "pointwise", ROWS, HALVES, "sigmoid", "sigmoid_overflows"),
    ("sigmoid", "pointwise", ROWS, "bfloat16", "sigmoid_by_tanh", ""),
    ("silu", "pointwise", ROWS, ALL, "silu silu_clips_its_gate", "silu_clips_its_input"),
    ("matmul", "matmul", [32, 512, 64], "bfloat16", "plain two_halves",
     "loses_the_tail float16_operands float16_sums"),
    ("attention", "attention", [1, 1, 16, 256, 64], HALVES, "plain divides_first half_scores",
     "no_max max_starts_at_zero counts_padding no_scale"),
]  # fmt: skip
OWN_OPS = [
    ("rms_norm", "rms_norm", ROWS, ALL, "plain reciprocal rounds_before_gamma",
     f"{NORM_BUGS} float16_squares subtracts_the_mean"),
    ("rms_norm", "rms_norm", LONG_ROW, "bfloat16", "plain", "loses_a_tile"),
    ("layer_norm", "layer_norm", ROWS, HALVES, "plain", "no_mean no_epsilon uncentred_variance"),
    ("layer_norm", "layer_norm", ROWS, "float32", "plain", "one_pass"),
    ("softmax", "softmax", ROWS, HALVES, "plain half_steps", "no_max max_starts_at_zero"),
    ("softmax", "softmax", [1, 151936], "bfloat16", "plain", "loses_a_tile"),
    ("row_max", "reduce_max", [1, 1024], "float16", "plain", "starts_at_zero last_tile_only"),
    ("softplus", "pointwise", ROWS, ALL, "softplus", "softplus_overflows"),
    ("soft_cap", "pointwise", ROWS, HALVES, "soft_cap soft_cap_by_sigmoid", "no_cap hard_cap"),
    ("optimiser_step", "optimiser_step", ROWS, ALL, "plain", "no_update ascends no_root"),
    ("feed_forward", "feed_forward", [32, 512, 1024], HALVES, "plain half_steps",
     "no_residual residual_twice no_bias relu_for_silu gelu_for_silu"),
    ("attention_block", "attention_block", [16, 1024, 64], "bfloat16",
     "plain divides_first half_scores", "no_attention no_max no_scale"),
]  # fmt: skip
PRO = [
    ("softmax", "softmax", [16, 2048], ALL, "online two_passes",
     "no_max max_starts_at_zero max_of_first_tile max_of_last_tile no_rescale"),
    ("softmax", "softmax", [8, 65536], "bfloat16", "online", "loses_a_tile"),
    ("silu", "pointwise", [16, 512], ALL, "plain", "overflows clips"),
    ("own_ops.py:unit_rms", "unit_rms", [16, 4096], HALVES, "plain multiplies",
     "no_norm no_epsilon first_tile_only keeps_the_last_sum"),
    ("own_ops.py:unit_rms", "unit_rms", [8, 65536], "bfloat16", "plain", "loses_a_tile"),
    ("own_ops.py:update", "update", [16, 512], HALVES, "plain",
     "no_update subtracts first_rows_only"),
]  # fmt: skip
SUITES = {
    "built-in ops": ("tensor_level.py", TENSOR_LEVEL),
    "own ops": ("tensor_level.py", [(f"own_ops.py:{op}", *rest) for op, *rest in OWN_OPS]),
    "Pro": ("pro.py", PRO),
}


def submit(suite, most_dtypes=3, **keys):
    """Gives the rows, each with whether its kernel is right."""
    for path in Path(__file__).parent.glob("*.py"):
        shutil.copy(path, ".")
    file, table = SUITES[suite]
    sweeps = [
        {
            "name": str(number),
            "op": op,
            "kernel": f"{file}:{kernel}",
            "shapes": [shape],
            "dtypes": dtypes.split()[-most_dtypes:],
            "params": {"way": f"{rights} {bugs}".split()},
        }
        for number, (op, kernel, shape, dtypes, rights, bugs) in enumerate(table)
    ]
    Path("job.yaml").write_text(json.dumps({"sweeps": sweeps, **keys}))
    farm.submit("job.yaml", local=True)
    rows = farm.query("SELECT *, params ->> 'way' AS way FROM results").to_pylist()
    return [row | {"is_right": row["way"] in table[int(row["sweep"])][4].split()} for row in rows]


def named(row):
    return f"{row['op']} {row['shape']} {row['dtype']} {row['way']}: {row['reason']}"


@pytest.mark.parametrize("suite", SUITES)
def test_only_right_kernels_pass(suite):
    rows = submit(suite)
    misjudged = [row for row in rows if row["status"] != ("failed", "passed")[row["is_right"]]]
    assert list(map(named, misjudged)) == []
    failures = (row["reason"] for row in rows if not row["is_right"])
    assert all("values are wrong" in reason and "), on " in reason for reason in failures)


@pytest.mark.parametrize("suite", SUITES)
def test_the_board_script_times_only_right_kernels(suite, command):
    rows = submit(suite, most_dtypes=1, verify="none")
    found = farm.export(top=20).for_format("script")
    exported = set(found.trials["trial_id"].to_pylist())
    Path("board.py").write_text(found.script())
    page = command("run", "--device", rows[0]["device"], "board.py", "times.csv", "--repeats", "1")
    with open("times.csv") as file:
        timed = {row["trial_id"] for row in csv.DictReader(file)}
    rows = [row for row in rows if row["trial_id"] in exported]
    assert [named(row) for row in rows if (row["trial_id"] in timed) != row["is_right"]] == []
    assert page.stdout.count("failed: wrong values") == len(rows) - len(timed) > len(timed)
