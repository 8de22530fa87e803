"""The simulated time of Triton kernels follows their data, and `explain` says where it went."""

import inspect

import pytest
import torch
import triton
import triton.language as tl

from farm.analysis.explain.launches import explain_launch
from farm.device_sim import load_profile
from farm.device_sim.timing import time_program
from farm.report.text.explanation import explanation_lines

CHIP = load_profile("ascend910b3")
CORES = CHIP.vector_cores


@triton.jit
def copy(x, out, turns, step, TILE: tl.constexpr):
    for turn in range(turns):
        offsets = (tl.program_id(0) * turns + turn) * TILE + tl.arange(0, TILE)
        tl.store(out + offsets, tl.load(x + offsets * step))


@triton.jit
def exponentials(x, out, lengths, skips, TILE: tl.constexpr):
    if tl.load(skips + tl.program_id(0)) == 0:
        for turn in range(tl.load(lengths + tl.program_id(0))):
            offsets = (tl.program_id(0) * 64 + turn) * TILE + tl.arange(0, TILE)
            tl.store(out + offsets, tl.exp(tl.exp(tl.load(x + offsets))))


@triton.jit
def gather_rows(table, indices, out, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, WIDTH)[None, :]
    chosen = tl.load(table + tl.load(indices + rows)[:, None] * WIDTH + columns)
    tl.store(out + rows[:, None] * WIDTH + columns, chosen)


@triton.jit
def gather(x, indices, out, TILE: tl.constexpr):
    offsets = tl.program_id(0) * TILE + tl.arange(0, TILE)
    places = tl.load(indices + offsets)
    values = tl.load(x + places)
    tl.store(out + offsets, values)


@triton.jit
def matmul(a, b, c, depth, SIDE: tl.constexpr, RELU: tl.constexpr):
    rows, columns = tl.arange(0, SIDE)[:, None], tl.arange(0, SIDE)[None, :]
    sums = tl.zeros((SIDE, SIDE), tl.float32)
    for first in range(0, depth, SIDE):
        left = tl.load(a + rows * depth + first + columns)
        sums += tl.dot(left, tl.load(b + (first + rows) * SIDE + columns))
    if RELU:
        sums = tl.maximum(sums, 0.0)
    tl.store(c + (tl.program_id(0) * SIDE + rows) * SIDE + columns, sums)


@pytest.fixture
def last(launches):
    return lambda: launches[-1]


def timing_of(launch, warm=False, chip=CHIP):
    return time_program(launch.compiled.program, chip, warm=warm)


def zeros(*shape, dtype=torch.float32):
    return torch.zeros(*shape, dtype=dtype).npu()


def launch_copy(blocks, turns, tile, step=1, **options):
    size = blocks * turns * tile
    copy[(blocks,)](zeros(size * step), zeros(size), turns, step, tile, **options)


def launch_exponentials(lengths, skips=None, tile=4096, **options):
    size, lengths = len(lengths) * 64 * tile, torch.tensor(lengths).int()
    skips = torch.tensor(skips or [0] * len(lengths)).int()
    exponentials[(len(lengths),)](
        zeros(size), zeros(size), lengths.npu(), skips.npu(), tile, **options
    )


def launch_gather(indices, blocks=1):
    size = len(indices)
    gather[(blocks,)](zeros(1 << 16), indices.int().npu(), zeros(size), size // blocks)


def launch_matmul(blocks, depth, relu=False):
    a, b = zeros(128, depth, dtype=torch.float16), zeros(depth, 128, dtype=torch.float16)
    matmul[(blocks,)](a, b, zeros(blocks * 128, 128), depth, 128, relu)


def line_of(kernel, text):
    lines, first = inspect.getsourcelines(kernel.fn)
    return first + next(number for number, line in enumerate(lines) if text in line)


def page_of(launch):
    return " ".join(" ".join(explanation_lines(explain_launch(launch, "kernel"), 100)).split())


def test_each_turn_of_a_copy_waits_for_the_last_store(last):
    """A tile of 32 KiB loads faster than it is stored, so only the stores' pipe counts."""
    cycles = []
    for turns in (8, 24):
        launch_copy(1, turns, 8192)
        cycles.append(timing_of(last(), warm=True).cycles)
    store_cycles = 32768 / CHIP.ub_store_bytes_per_cycle + CHIP.in_core_cycles.store_latency_cycles
    assert cycles[1] - cycles[0] == pytest.approx(16 * store_cycles)


@pytest.mark.parametrize("clock_mhz", [1500, 1800])
def test_small_programs_start_one_at_a_time_on_the_chips_clock(last, clock_mhz):
    cycles = []
    for blocks in (400, 800):
        launch_copy(blocks, 1, 128)
        cycles.append(timing_of(last(), warm=True, chip=CHIP.replace(clock_mhz=clock_mhz)).cycles)
    assert cycles[1] - cycles[0] == pytest.approx(400 * CHIP.block_launch_us * 1800)


def test_a_loop_runs_as_often_as_a_loaded_bound_says(last):
    times_us = {}
    for lengths in ((8, 8), (16, 16), (32, 32), (32, 0)):
        launch_exponentials(lengths)
        times_us[lengths] = last().outcome.runtime_us
    eight_turns_us = times_us[16, 16] - times_us[8, 8]
    assert eight_turns_us > 8 * 16384 / CHIP.ub_store_bytes_per_cycle / CHIP.clock_mhz
    assert times_us[32, 32] - times_us[16, 16] == pytest.approx(2 * eight_turns_us, rel=0.02)
    assert times_us[32, 0] == pytest.approx(times_us[32, 32], rel=0.02)  # the longest decides


def test_a_branch_that_loaded_data_skips_takes_no_time(last):
    launch_exponentials((4, 64), skips=(0, 1))
    skipped = last().outcome.runtime_us
    launch_exponentials((4, 0))
    assert skipped == pytest.approx(last().outcome.runtime_us, rel=0.01)
    launch_exponentials((4, 64))
    assert last().outcome.runtime_us > 5 * skipped


def test_a_row_that_is_gathered_again_comes_from_l2(last):
    timings = []
    for indices in (torch.zeros(256), torch.arange(256)):
        gather_rows[(1,)](zeros(256, 128), indices.int().npu(), zeros(256, 128), 256, 128)
        timings.append(timing_of(last(), chip=CHIP.replace(hbm_gb_per_s=4)))
    same, distinct = timings
    assert distinct.hbm_bytes - same.hbm_bytes == 255 * 512
    assert distinct.runtime_us > 256 * 512 / 4e3 > 2 * same.runtime_us


def test_a_scalar_gather_waits_for_each_line_that_its_cache_lacks(last):
    per_line, cycles = CHIP.scalar_line_bytes // 4, []
    for indices in (torch.arange(1024), torch.arange(1024) * per_line):
        launch_gather(indices)
        cycles.append(timing_of(last()).cycles)
    assert cycles[1] - cycles[0] == pytest.approx(
        (1024 - 1024 / per_line) * CHIP.hit_latency_cycles
    )
    assert cycles[0] > 1024 * CHIP.scalar_loop_cycles


def test_a_scalar_gather_is_far_slower_than_a_strided_copy_of_the_same_elements(last):
    launch_gather(torch.arange(2048) * 16)
    gathered = last().outcome.runtime_us
    launch_copy(1, 1, 2048, step=16)
    assert gathered > 5 * last().outcome.runtime_us


def test_multibuffering_overlaps_copies_with_arithmetic(last):
    timings = []
    for multibuffer in (True, False):
        launch_exponentials((64,), multibuffer=multibuffer)
        timings.append(timing_of(last()))
    double, single = timings
    assert double.cycles < 0.75 * single.cycles
    assert max(double.pipe_ratios().values()) > 0.9


def test_a_product_reaches_the_vector_cores_through_global_memory(last):
    timings = []
    for relu in (False, True):
        launch_matmul(1, 256, relu)
        timings.append(timing_of(last()))
    direct, mixed = timings
    assert mixed.stored_bytes - direct.stored_bytes == 128 * 128 * 4
    assert mixed.loaded_bytes - direct.loaded_bytes == 128 * 128 * 4
    half_bytes = 128 * 128 * 2  # each vector core loads and stores these, after a signal
    copies = half_bytes / CHIP.ub_load_bytes_per_cycle + half_bytes / CHIP.ub_store_bytes_per_cycle
    later = (mixed.cycles - mixed.launch_cycles) - (direct.cycles - direct.launch_cycles)
    assert later > CHIP.cross_core_cycles + copies


def test_the_same_launch_takes_the_same_time(last):
    indices, times_us = torch.randperm(4096), []
    for given in (indices, indices.sort().values, indices):
        launch_gather(given, blocks=4)
        times_us.append(last().outcome.runtime_us)
    assert times_us[0] == times_us[2] > times_us[1]


def test_nothing_beats_hbm_or_the_cubes_peak(last):
    launch_copy(CORES, 16, 8192)
    timing = timing_of(last(), chip=CHIP.replace(hbm_gb_per_s=200))
    assert 1 < timing.runtime_us / (CORES * 16 * 32768 / 200e3) < 1.1
    launch_matmul(CHIP.cube_cores, 4096)
    quick = CHIP.replace(l1_load_bytes_per_cycle=1e4, line_cycles=0, shared_line_cycles=0)
    timing = timing_of(last(), warm=True, chip=quick)
    peak_cycles = 128 * 128 * 4096 / CHIP.cube_half_macs_per_cycle
    assert 1 < (timing.cycles - timing.launch_cycles) / peak_cycles < 2


def test_explain_names_a_scalar_loop_with_its_line_and_its_cost(last):
    launch_gather(torch.arange(1024) * 16)
    found, line = explain_launch(last(), "gather"), line_of(gather, "x + places")
    (loop,) = found.scalar_loops
    cycles = 1024 * (CHIP.hit_latency_cycles + CHIP.scalar_loop_cycles)
    assert loop["line"] == found.lines[0]["line"] == line
    assert loop["time_us"] == pytest.approx(cycles / CHIP.clock_mhz, rel=0.01)
    assert found.advice.startswith(f"Avoid the scalar loop at line {line}")
    assert found.board_error is None
    page = page_of(last())
    assert "a load whose addresses are not evenly spaced" in page and "aiv_scalar |" in page


def test_explained_lines_and_waits_add_up_to_the_time(last):
    launch_matmul(CHIP.cube_cores, 512, relu=True)
    found = explain_launch(last(), "matmul")
    waits_us = found.waits["launch_us"] + found.waits["idle_us"]
    assert sum(line["time_us"] for line in found.lines) + waits_us == pytest.approx(
        found.runtime_us
    )
    assert [(spill["name"], spill["bytes"]) for spill in found.spills] == [("sums", 128 * 128 * 4)]
    assert "through a workspace" in page_of(last()) and not found.scalar_loops


@pytest.mark.parametrize(
    ("launch", "advice"),
    [
        (lambda: launch_copy(4000, 1, 64), "Launch 40 programs, not 4,000"),
        (lambda: launch_copy(4, 64, 1024), "runs on 4 of 40 vector cores"),
        (lambda: launch_copy(41, 64, 256), "Make the grid a multiple of 40"),
        (lambda: launch_copy(40, 256, 128, multibuffer=False), "multibuffer=True"),
        (lambda: launch_copy(40, 256, 128), "the mean copy moves 512 B"),
    ],
)
def test_advice_speaks_of_what_a_triton_author_can_change(last, launch, advice):
    launch()
    found = explain_launch(last(), "copy")
    assert advice in found.advice and found.board_error


def test_explain_says_that_a_kernel_runs_single_buffered(last):
    with pytest.warns(match="single-buffered"):
        launch_copy(1, 2, 32768)
    assert "It runs single-buffered" in page_of(last())
