import pytest

from farm.base.errors import InputError

GOOD = {"op": "softmax", "shapes": "[[8, 256]]", "tiles": "[[8, 256]]"}
CUBE = {"op": "matmul", "shapes": "[64, 64, 64]", "tiles": "{m0: 16, k0: 16, n0: 16}"}
ADD, SWIGLU = GOOD | {"op": "add"}, GOOD | {"op": "swiglu"}
MANY = "{from: 1, to: 4000}"

WRONG_SWEEPS = [
    (GOOD, "op", "sofmax", "unknown op 'sofmax'; did you mean 'softmax'"),
    (GOOD, "op", "mine.py:gelu", "no file 'mine.py'"),
    (GOOD, "op", "[add, softmax]", "expected a word"),
    (GOOD, "kernel", "mine.py:fast", "no file 'mine.py'"),
    (GOOD, "dtype", "fp16", "unknown key 'dtype'; did you mean 'dtypes'"),
    (GOOD, "dtypes", "[fp32, flaot16]", "'flaot16'; did you mean 'float16'"),
    (GOOD, "dtypes", "int8", "softmax does not take 'int8'"),
    (GOOD, "dtypes", "fp16, fp32", "put several in brackets"),
    (GOOD, "loop_orders", "[ij, jii]", "'jii'; did you mean 'ji'"),
    (GOOD, "shapes", "[[8, 0]]", "whole number from 1 to 2147483647, got 0"),
    (GOOD, "shapes", "[[8, 2.5]]", "got 2.5"),
    (GOOD, "shapes", "[[8, true]]", "got True"),
    (GOOD, "shapes", "[8x256]", "got '8x256'"),
    (GOOD, "shapes", "[[8, 256], 8]", "a shape is a list of sizes"),
    (GOOD, "shapes", "[]", "is empty"),
    (GOOD, "shapes", "[1, 1, 1, 1, 8]", "has 5"),
    (GOOD, "shapes", "{i: 8, k: 8}", "has i, k but needs i, j, k"),
    (GOOD, "tiles", "atuo", "did you mean 'auto'"),
    (GOOD, "tiles", "{j: 8}", "lacks the axis 'i'"),
    (GOOD, "tiles", "{i: 8, k: 8}", "lacks the axis 'j'"),
    (GOOD, "tiles", "{i: [8, -1], j: 8}", "got -1"),
    (GOOD, "tiles", "{i: {from: 8, to: 1}}", "from 8 to 1 is empty"),
    (GOOD, "tiles", "{i: {from: 0, to: 8}}", "got 0"),
    (GOOD, "tiles", "{i: {from: 1, to: 8, times: 1}}", "from 2 to"),
    (GOOD, "tiles", "{i: {from: 1, to: 8, stpe: 1}}", "did you mean 'step'"),
    (GOOD, "tiles", "{i: {from: 1, to: 8, step: 1, times: 2}}", "either step or times"),
    (GOOD, "tiles", "{i: {from: 1, to: 2000000000}}", "limit of 1,000,000 values"),
    (GOOD, "tiles", f"{{i: {MANY}, j: {MANY}, k: {MANY}}}", "limit is 100,000,000"),
    (GOOD, "tiles", f"[{{i: {MANY}, j: {MANY}}}]", "at most 100,000 entries"),
    (CUBE, "tiles", "{m0: 16, n0: 16}", "lacks the axis 'k0'"),
    (CUBE, "tiles", "{m0: 16, k0: 16, n00: 16}", "did you mean 'n0'"),
    (CUBE, "tiles", "[[16, 16, 16]]", "is not a cube tile"),
    (GOOD, "params", "{bufers: 2}", "did you mean 'buffers'"),
    (GOOD, "params", "{cache: [cold, wram]}", "did you mean 'warm'"),
    (GOOD, "params", "{buffers: []}", "is empty"),
    (ADD, "params", "{b_shape: [8, 1]}", 'For one shape write "8x1"'),
    (ADD, "params", "{b_shape: 8x}", "positive sizes such as 256 or 4096x1"),
    (SWIGLU, "shapes", "{i: 8, j: [14, 15, 16]}", "must be even, but in [8, 15] it is 15"),
    (ADD | {"params": "{b_shape: 256}"}, "shapes", "[[256, 8]]", "does not broadcast to [256, 8]"),
    (GOOD, "sample", "0", "got 0"),
    (GOOD, "count", "0", "whole number from 1 to 1000000000, got 0"),
    (GOOD, "count", "2.5", "got 2.5"),
    (GOOD, "count", "[1, 2]", "expected a whole number"),
    (GOOD, "rtol", ".nan", "got nan"),
    (GOOD, "timeout", "5 min", "got '5 min'"),
    (CUBE, "where", "mo > 8", "unknown name 'mo'; did you mean 'm"),
    (GOOD, "where", "_tile_at = 0", "unknown name"),
    (GOOD, "where", "dtype <> 'fp16'", "spell 'fp16' as 'float16'"),
    (GOOD, "where", "i >", "not a SQL condition"),
    (GOOD, "where", "i * j", "not true or false"),
    (GOOD, "where", "i > 8", "true for no trial"),
    (GOOD, "where", "dtype = 3", "cannot evaluate"),
    (GOOD, "where", "sum(i) > 0", "cannot contain aggregates"),
    (GOOD, "where", "unnest(shape) > 8", "UNNEST not supported"),
    (GOOD, "where", "random() < 2", "differs from run to run"),
    (GOOD, "where", "true) OR (true", "not a SQL condition"),
    (GOOD, "where", "true; SELECT 1", "not a SQL condition"),
    (GOOD, "where", "EXISTS (FROM 'job.yaml')", "more than a condition"),
]


@pytest.mark.parametrize(("sweep", "key", "value", "message"), WRONG_SWEEPS)
def test_a_wrong_sweep_names_the_file_line_and_cause(load, sweep, key, value, message):
    lines = [f"{k}: {v}" for k, v in sweep.items() if k != key] + [f"{key}: {value}"]
    with pytest.raises(InputError) as caught:
        load("sweeps:\n  - " + "\n    ".join(lines))
    assert f"job.yaml:{len(lines) + 1}: sweeps[0].{key}" in str(caught.value)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("device: ascend910b3", "did you mean 'devices'"),
        ("devices: [ascend910b33]", "did you mean 'ascend910b3'"),
        ("devices: cpu:0", "is not a device: write cpu"),
        ("devices: gone.yaml", "gone.yaml: cannot read"),
        ("devices: ascend910b3.yaml", "the name of a built-in device"),
        ("devices: [mine.yaml, twin.yaml]", "two different devices are named"),
        ("devices: ~nobody-at-all/x.yaml", "x.yaml: cannot read"),
        ("verify: al", "did you mean 'all'"),
        ("verify: -1", "unknown value -1"),
        ("seed: 1.5", "got 1.5"),
        ("timeout: 0", "greater than 0"),
    ],
)
def test_a_wrong_job_key_names_the_file_line_and_cause(load, tmp_path, line, message):
    (tmp_path / "ascend910b3.yaml").write_text("extends: ascend910b3\nclock_mhz: 1")
    (tmp_path / "mine.yaml").write_text("extends: ascend910b3")
    (tmp_path / "twin.yaml").write_text("extends: ascend910b4\nname: mine")
    with pytest.raises(InputError, match=rf"job\.yaml:2: .*{message}"):
        load(f"sweeps: {{op: add, shapes: 8}}\n{line}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: x", "the key 'sweeps' is missing"),
        ("sweeps: []", "sweeps: is empty"),
        ("sweeps: [add]", "expected `key: value` pairs, got 'add'"),
        ("sweeps: [{op: add}]", "the key 'shapes' is missing"),
        ("sweeps: [{op: softmax, shapes: [8, 8], params: {axis: 2}}]", "has no axis 2"),
        (f"sweeps: [{{op: add, shapes: {{i: {MANY}, j: {MANY}}}}}]", "limit is 10,000, so list"),
        (
            f"sweeps: [{{op: add, shapes: {{i: {MANY}}}, tiles: {{i: {MANY}}}}}]",
            "trials; the limit is 10,000,000",
        ),
    ],
)
def test_a_job_that_is_wrong_as_a_whole(load, text, message):
    with pytest.raises(InputError, match=rf"job\.yaml:1: .*{message}"):
        load(text)
