"""The CPU's kernels against the ops' float64 references, and the harness against planted bugs."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farm.devices import real_device, timing
from farm.devices.cpu.machine import data_caches
from farm.devices.measured_kernel import Prepared
from farm.devices.roofs import measure_roofs
from farm.devices.workbench import Workbench
from farm.ops import OPS

pytestmark = pytest.mark.slow

CPU = real_device("cpu")
BENCH = Workbench()
seeded = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def measure(op, kernel, shape, tile=(), order=None, dtype=None, repeats=1, cache="warm", **params):
    kernel = CPU.kernels(OPS[op])[kernel]
    case = kernel.case(shape, dtype, tile, order, cache=cache, repeats=repeats, **params)
    return BENCH.run(kernel, case, CPU)


@pytest.mark.parametrize("op", ["fill", "add", "softmax", "transpose"])
@seeded
@given(data=st.data())
def test_loops_are_right_with_any_tile_order_and_layout(op, data):
    rank = data.draw(st.sampled_from(OPS[op].ranks))
    sizes = st.lists(st.integers(1, 70 if rank < 3 else 11), min_size=rank, max_size=rank)
    params = {
        "layout": data.draw(st.sampled_from(["ij", "ji"] if rank == 2 else ["ij"])),
        "inputs": data.draw(st.sampled_from(["normal", "large", "special"])),
        "cores": data.draw(st.sampled_from([1, "all"])),
        "dtype": data.draw(st.sampled_from(CPU.specs[op]["tiled"].dtypes)),
    }
    if op == "softmax":
        params["axis"] = data.draw(st.integers(-rank, rank - 1))
    order = "".join(data.draw(st.permutations("ijkl"[:rank])))
    outcome = measure(
        op, "tiled", data.draw(sizes), data.draw(st.just(()) | sizes), order, **params
    )
    assert outcome.status == "passed", outcome.reason


@pytest.mark.filterwarnings("ignore:invalid value")  # NumPy on infinite inputs
@pytest.mark.parametrize("kernel", CPU.specs["matmul"])
@seeded
@given(
    shape=st.lists(st.integers(1, 150), min_size=3, max_size=3),
    batch=st.sampled_from([[], [2]]),
    tile=st.lists(st.tuples(st.integers(1, 40), st.integers(1, 90)), min_size=3, max_size=3),
    order=st.sampled_from(["".join(order) for order in permutations("mnk")]),
    inputs=st.sampled_from(["normal", "special"]),
)
def test_each_rung_is_right_at_ragged_edges(kernel, shape, batch, tile, order, inputs):
    outcome = measure("matmul", kernel, batch + shape, tile, order, inputs=inputs)
    assert outcome.status == "passed", outcome.reason


def plant(monkeypatch, kernel):
    def prepare(op, name, case, inputs, outputs):
        return Prepared(lambda: kernel(*inputs, *outputs), lambda: outputs)

    monkeypatch.setattr(CPU, "prepare", prepare)


def test_a_skipped_row_cannot_pass_on_an_earlier_trials_values(monkeypatch):
    assert measure("add", "tiled", [4, 8]).status == "passed"
    plant(monkeypatch, lambda x, y, out: np.add(x[:3], y[:3], out=out[:3]))
    assert measure("add", "tiled", [4, 8]).reason.startswith("8 of 32 values are wrong: out[3, 0]")


def test_a_kernel_that_is_right_only_once_fails(monkeypatch):
    plant(monkeypatch, lambda x, y, out: np.copyto(out, np.nan_to_num(out) + x + y))
    assert measure("add", "tiled", [4, 9]).status == "failed"


@pytest.mark.parametrize(("cache", "flushes"), [("cold", 5), ("warm", 0)])
def test_statistics_come_from_the_timed_calls_alone(monkeypatch, cache, flushes):
    plant(monkeypatch, np.add)
    clock, flushed = iter([3e-6, 1e-6, 2e-6, 10e-6, 4e-6]), []
    monkeypatch.setattr(CPU, "time_s", lambda call: next(clock))
    monkeypatch.setattr(CPU, "flush_caches", lambda: flushed.append(1))
    got = measure("add", "tiled", [8], repeats=5, cache=cache)
    figures = got.repeats, got.min_us, got.runtime_us, got.mean_us, got.max_us, got.noise
    assert figures == pytest.approx((5, 1, 3, 4, 10, 2 / 3))
    assert len(flushed) == flushes


@pytest.mark.parametrize(
    ("times", "elapsed_s", "enough"),
    [
        ([1.0] * 10, 0.1, True),
        ([1.0] * 9, 0.1, False),
        ([1.0, 2.0] * 10, 0.9, False),
        ([1.0, 2.0] * 10, 1.1, True),
        ([2.0], 2.0, False),
        ([9.0], 9.0, True),
    ],
)
def test_repeating_ends_when_quiet_or_out_of_time(times, elapsed_s, enough):
    assert timing.is_enough(times, elapsed_s) is enough


def test_more_cores_than_the_machine_has_is_invalid():
    outcome = measure("add", "tiled", [8], cores=CPU.hardware().cores + 1)
    assert (outcome.status, outcome.rule) == ("invalid", "kernel_limits")


def test_every_cache_level_gets_a_roof():
    roofs = measure_roofs("cpu")
    assert list(roofs["compute"]) == ["fp32 FMA"]
    assert list(roofs["memory"]) == [*(level.name for level in data_caches()), "DRAM"]
    # A loop that the compiler had removed would seem to do a petaflop.
    assert all(0 < rate < 1e15 for rates in roofs.values() for rate in rates.values())
