"""The value engine, through the public builder, against NumPy and torch."""

import numpy as np
import pytest
import torch

from farm.device_sim import Builder, KernelError, KernelFault, TileSpec, load_profile
from farm.device_sim.timing import time_program
from farm.device_sim.values import run_program
from farm.device_sim.values.compare import compare

CHIP = load_profile("ascend910b3")
RANDOM = np.random.default_rng(0)


def on_one_core(work, inputs, shape, dtype):
    """Load the inputs, call `work(builder, result, *tiles)`, and store the result."""
    builder = Builder(CHIP)
    sources = [
        builder.tensor(f"x{i}", x.shape, x.dtype.name, "input") for i, x in enumerate(inputs)
    ]
    out = builder.tensor("out", shape, dtype, "output")
    with builder.cores("vector", 1):
        *tiles, result = (
            builder.buffer("t", "ub", v.shape, v.dtype).current() for v in [*sources, out]
        )
        for tile, source in zip(tiles, sources, strict=True):
            builder.copy(tile, source)
        work(builder, result, *tiles)
        builder.copy(out, result)
    return run_program(builder.finish(), inputs)[0]


def vector(function, *inputs, dtype=None):
    shape = np.broadcast_shapes(*(x.shape for x in inputs))
    dtype = dtype or inputs[-1].dtype.name
    return on_one_core(lambda b, *tiles: b.vector(function, *tiles), inputs, shape, dtype)


EDGES = np.array([0, -0.0, 0.5, 1.5, 2.5, -2.5, np.inf, -np.inf, np.nan, 88.7, 89, -87, -100, -200])
SAMPLES = np.concatenate([EDGES, RANDOM.normal(size=2000) * 20]).astype("float32")
UNARY = {
    "abs": np.abs,
    "neg": np.negative,
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "tanh": np.tanh,
    "erf": lambda x: torch.from_numpy(x).erf().numpy(),
    "relu": lambda x: np.maximum(x, 0),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    **{
        f: getattr(np, f)
        for f in ("exp", "log", "sqrt", "reciprocal", "floor", "ceil", "trunc", "rint")
    },
}
BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
}


@pytest.mark.parametrize("function", UNARY)
def test_unary_functions(function):
    with np.errstate(all="ignore"):
        expected = UNARY[function](SAMPLES.astype("float64")).astype("float32")
    np.testing.assert_allclose(vector(function, SAMPLES), expected, rtol=2.5e-7, atol=3e-45)


@pytest.mark.parametrize("function", BINARY)
@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "int8"])
def test_binary_functions_broadcast_and_round_to_the_dtype(function, dtype):
    a, b = ((RANDOM.normal(size=shape) * 30).astype(dtype) for shape in ((3, 1, 37), (5, 1)))
    np.testing.assert_array_equal(vector(function, a, b), BINARY[function](a, b).astype(dtype))


def test_casts_round_as_torch_does():
    exact = torch.from_numpy(SAMPLES[~np.isnan(SAMPLES)] * 1000)
    assert (vector("copy", exact.numpy(), dtype="float16") == exact.half().numpy()).all()
    bits = exact.bfloat16().view(torch.uint16).numpy()
    assert (vector("copy", exact.numpy(), dtype="bfloat16") == bits).all()
    assert vector("copy", np.float32([1.9, -1.9]), dtype="int32").tolist() == [1, -1]


@pytest.mark.parametrize("count", [1, 2, 3, 9, 40])
@pytest.mark.parametrize("repeated", [False, True])
def test_every_cast_holds_for_short_and_broadcast_rows(count, repeated):
    names = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32"]
    for source in names:
        x = np.arange(3, 3 + (1 if repeated else count)).astype(source)
        for dtype in names:
            got = on_one_core(lambda b, *tiles: b.vector("copy", *tiles), [x], (count,), dtype)
            assert (got == x.astype(dtype)).all(), (source, dtype)


def test_select_and_iota():
    picked = vector("select", np.array([True, False]), np.float32([1, 2]), np.float32([3, 4]))
    assert picked.tolist() == [1, 4]
    counted = on_one_core(lambda b, out: b.vector("iota", out, 5), [], (2, 1500), "int32")
    assert (counted == np.arange(5, 1505)).all()


@pytest.mark.parametrize("function", ["sum", "max", "min"])
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_reductions_keep_nan(function, axis, dtype):
    x = RANDOM.integers(-99, 99, (3, 2, 1100)).astype(dtype)
    if dtype == "float32":
        x[1, 1, 40] = np.nan
    expected = getattr(x, function)(axis, keepdims=True)
    got = on_one_core(
        lambda b, out, t: b.reduce(function, out, t, axis), [x], expected.shape, dtype
    )
    np.testing.assert_array_equal(got, expected)


def test_buffers_start_poisoned():
    assert np.isnan(on_one_core(lambda *_: None, [], (8,), "float16")).all()


def test_cores_add_atomically_and_meet_at_a_barrier():
    builder = Builder(CHIP)
    out = builder.tensor("out", [8], "float32", "output")
    with builder.cores("vector", 5) as core:
        tile = builder.buffer("t", "ub", [8], "float32").current()
        builder.vector("copy", tile, core + 10)
        with builder.when(core == 4):
            builder.copy(out, tile)
        builder.barrier()
        builder.copy(out, tile, atomic_add=True)
    assert (run_program(builder.finish(), [])[0] == 14 + 10 + 11 + 12 + 13 + 14).all()


def test_a_signal_passes_a_workspace_between_cores():
    builder = Builder(CHIP)
    middle, out = (
        builder.tensor("w", [8], "float32"),
        builder.tensor("out", [8], "float32", "output"),
    )
    with builder.cores("vector", 1):
        tile = builder.buffer("t", "ub", [8], "float32").current()
        builder.wait_signal("mte2", 0)
        builder.copy(tile, middle)
        builder.copy(out, tile)
    with builder.cores("vector", 1, first=1):
        tile = builder.buffer("t", "ub", [8], "float32").current()
        builder.vector("copy", tile, 7.0)
        builder.copy(middle, tile)
        builder.signal("mte3", 0, "vector", 0)
    assert (run_program(builder.finish(), [])[0] == 7).all()


def test_gather_and_scatter_follow_an_index_tile():
    builder = Builder(CHIP)
    x = builder.tensor("x", [4, 3], "float32", "input")
    rows = builder.tensor("rows", [2, 2], "int32", "input")
    out = builder.tensor("out", [2, 3], "float32", "output")
    with builder.cores("vector", 1):
        specs = [TileSpec("t", (2, 3), "float32"), TileSpec("rows", (2, 2), "int32")]
        tile, index = (buffer.current() for buffer in builder.buffers("ub", specs, 1))
        builder.copy(index, rows)
        builder.gather(tile, x, index.window([0, 0], [2]))
        builder.scatter(out, tile, index.window([1, 0], [2]))
    program, data = builder.finish(), np.arange(12, dtype="float32").reshape(4, 3)
    assert (run_program(program, [data, np.int32([[3, 1], [1, 0]])])[0] == data[[1, 3]]).all()
    with pytest.raises(KernelFault, match="out of bounds"):
        run_program(program, [data, np.int32([[4, 1], [1, 0]])])


def test_a_program_is_as_long_as_its_text_not_its_loops():
    def build(steps):
        builder = Builder(CHIP)
        with builder.cores("vector", 1):
            tile = builder.buffer("t", "ub", [8], "float32").current()
            for step in builder.loop(steps):
                builder.vector("copy", tile, step)
        return builder.finish()

    assert len(build(10).code) == len(build(10**9).code)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda b, out, x: b.vector("epx", out, x), "did you mean 'exp'"),
        (lambda b, out, x: b.copy(out, x), "no pipe copies from ub to ub"),
        (lambda b, out, x: x.window([4], [8]), r"the window \[8\] at \[4\] is outside \[8\]"),
        (lambda b, out, x: [1 for i in b.loop(4) if i], "builder.when"),
        (lambda b, out, x: next(b.loop(4)), "still open"),
        (lambda b, out, x: b.buffer("a", "l1", [16, 16], "float16"), "cube"),
    ],
)
def test_misuse_of_the_builder_is_explained(misuse, message):
    with pytest.raises(KernelError, match=message):
        on_one_core(misuse, [np.zeros(8, "float32")], (8,), "float32")


@pytest.mark.parametrize(
    ("got", "expected", "wrong"),
    [
        (1.0, 1.0009, 0),
        (1.0, 1.002, 1),
        (np.nan, 1.0, 1),
        (1.0, np.nan, 1),
        (np.nan, np.nan, 0),
        (np.inf, np.inf, 0),
        (-np.inf, np.inf, 1),
        (1.0, np.inf, 1),
        (np.inf, 1.0, 1),
        (np.inf, 70000.0, 0),  # float16 overflows
    ],
)
def test_compare(got, expected, wrong):
    outputs, reference = np.ones(3000, "float16"), np.ones(3000)
    outputs[2050], reference[2050] = got, expected
    difference = compare(outputs, "float16", reference, rtol=1e-3, atol=0)
    assert (difference.wrong, difference.first_wrong) == (wrong, 2050 if wrong else -1)
    if np.isfinite([got, expected]).all():
        assert difference.max_abs_err == pytest.approx(abs(got - expected))
        assert difference.max_rel_err == pytest.approx(abs(got - expected) / expected)


def test_a_biased_product_is_scaled_into_a_vector_core():
    builder = Builder(CHIP)
    a, bias = (builder.tensor("x", shape, "float16", "input") for shape in ([16, 16], [1, 16]))
    out = builder.tensor("out", [16, 16], "float32", "output")
    with builder.cores("vector", 1):
        landing = builder.tile_at("landing", "ub", 64, [16, 16], "float32")
        builder.wait_signal("mte3", 0)
        builder.copy(out, landing)
    with builder.cores("cube", 1):
        l1, row, left, right = (
            builder.buffer("t", memory, [rows, 16], "float16").current()
            for memory, rows in (("l1", 16), ("l1", 1), ("l0a", 16), ("l0b", 16))
        )
        total = builder.buffer("c", "l0c", [16, 16], "float32").current()
        for to, source in ((l1, a), (row, bias), (left, l1), (right, l1), (total, row)):
            builder.copy(to, source)
        builder.mmad(total, left, right, accumulate=1)
        builder.copy(landing.on_core(0), total, scale=0.5, relu=True)
        builder.signal("fixpipe", 0, "vector", 0)
    x, y = (RANDOM.integers(-4, 4, shape).astype("float16") for shape in ((16, 16), (1, 16)))
    assert (run_program(builder.finish(), [x, y])[0] == np.maximum(x @ x + y, 0) / 2).all()


@pytest.mark.parametrize("length", [1, 31, 32, 33, 1030])
def test_work_in_place_stops_at_the_end_of_its_row(length):
    def work(builder, result, x):
        builder.vector("copy", result, x)
        part = result.window([0], [length])
        builder.vector("mul", part, part, 2.0)

    x = np.arange(1, 1101, dtype="float32")
    expected = np.concatenate([2 * x[:length], x[length:]])
    np.testing.assert_array_equal(on_one_core(work, [x], x.shape, "float32"), expected)


def test_an_instruction_follows_its_shape_from_one_run_to_the_next():
    def work(builder, result):
        builder.vector("copy", result, 0.0)
        for size in builder.loop(1, 9):
            corner = result.window([0, 0], [size, size])
            builder.vector("add", corner, corner, 1.0)

    expected = 8 - np.maximum.outer(np.arange(8), np.arange(8))
    np.testing.assert_array_equal(on_one_core(work, [], [8, 8], "float32"), expected)


def test_an_output_is_poisoned_wherever_it_is_not_written():
    builder = Builder(CHIP)
    out = builder.tensor("out", [9001], "float32", "output")
    with builder.cores("vector", 1):
        tile = builder.buffer("t", "ub", [8], "float32").current()
        builder.vector("copy", tile, 1.0)
        for start in (1020, 1040):  # the first of these straddles two pages
            builder.copy(out.window([start], [8]), tile)
        builder.copy(out.window([5000], [8]), tile, atomic_add=True)
    (result,) = run_program(builder.finish(), [], [np.zeros(9001, "float32")])
    assert np.flatnonzero(~np.isnan(result)).tolist() == [*range(1020, 1028), *range(1040, 1048)]


@pytest.mark.parametrize("place", [0, 31, 1024, 1087, 1099])
@pytest.mark.parametrize("wrong", [1.01, np.nan, np.inf])
def test_compare_finds_one_wrong_element_anywhere_in_a_long_row(place, wrong):
    got = np.ones(1100, "float32")
    got[place] = wrong
    difference = compare(got, "float32", np.ones(1100), rtol=1e-3, atol=0)
    assert (difference.wrong, difference.first_wrong) == (1, place)


def test_four_bit_integers_are_unpacked_low_bits_first():
    packed = np.array([[0x21, 0x8F, 0x07]], "uint8").view("int8")
    numbers = on_one_core(Builder.unpack, [packed], (1, 5), "float16")
    assert numbers.tolist() == [[1, 2, -1, -8, 7]]


@pytest.mark.parametrize("role", ["input", "workspace"])
def test_a_table_steers_values_and_time(role):
    lengths = np.array([2, 0, 5], "int32")
    builder = Builder(CHIP)
    table = builder.tensor("lengths", [3], "int32", role, contents=lengths)
    out = builder.tensor("out", [7], "int32", "output")
    with builder.cores("vector", 1):
        tile, written = builder.buffer("run", "ub", [8], "int32"), builder.variable(0)
        for number in builder.loop(3):
            run = tile.current([builder.read(table, [number])])
            builder.vector("copy", run, number)
            builder.copy(out.window([written.value], run.shape), run)
            written.set(written.value + run.shape[0])
    program = builder.finish()
    (result,) = run_program(program, [lengths] * (role == "input"))
    assert result.tolist() == [0, 0, 2, 2, 2, 2, 2]
    assert time_program(program, CHIP).stored_bytes == 7 * 4
