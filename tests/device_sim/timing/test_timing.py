"""Cycle counts worked out by hand, on a chip with round numbers."""

from itertools import product

import pytest

from farm.device_sim import Builder, KernelFault, TileSpec, isa, load_profile
from farm.device_sim.profile import Constants
from farm.device_sim.timing import time_program
from farm.kernels import tiled_of
from farm.ops import OPS

B3 = load_profile("ascend910b3")
# Every cost is zero and every shared rate is huge, but for these.
CHIP = B3.replace(
    **{n: 0 for n in Constants.model_fields if B3.basis[n] != "specified" and "ai_cpu" not in n}
    | {
        "clock_mhz": 1000,
        "hbm_gb_per_s": 1e9,
        "l2_bytes_per_cycle": 1e9,
        "l2_usable_share": 1,
        "hbm_write_cost": 1,
        "dram_page_bytes": 2048,
        "ub_load_bytes_per_cycle": 128,
        "l1_load_bytes_per_cycle": 128,
        "ub_store_bytes_per_cycle": 64,
        "l0c_store_bytes_per_cycle": 64,
        "bank_conflict_cycles": 2,
        "l1_unaligned_bytes_per_cycle": 1e9,
        "l0c_unaligned_bytes_per_cycle": 1e9,
        "auto_tile_bytes_per_cycle": 1,
        "refetch_share": 1,
        "scheduler_threads": 1,
        "fixed_miss_share": 1,
        "fused_step_share": 0.5,
    }
)
TILE = [16, 256]  # in float16, 8 KiB or 16 lines; a load that hits takes 64 cycles


def timed(kernel, dispatch="static", warm=False, **constants):
    chip = CHIP.replace(**constants)
    builder = Builder(chip, dispatch)
    kernel(builder)
    return time_program(builder.finish(), chip, warm=warm)


def cycles(kernel, **options):
    return pytest.approx(timed(kernel, **options).cycles, abs=0.05)


def streaming(slots, tiles=4, cores=1):
    """Per tile of 8 KiB: load 64 cycles, exp 32 repeats x 2, store 128."""

    def kernel(builder):
        x, y = (builder.tensor(name, [tiles, 2048], "float32") for name in "xy")
        with builder.cores("vector", cores):
            source, result = (builder.buffer(n, "ub", [2048], "float32", slots) for n in "xy")
            for row in builder.tasks(tiles):
                builder.copy(source.next(), x.window([row, 0], [2048]))
                builder.vector("exp", result.next(), source.current())
                builder.copy(y.window([row, 0], [2048]), result.current())

    return kernel


def loading(shape, tile, rows=(0,), columns=(0,), cores=1, memory="ub", bypass_l2=False):
    def kernel(builder):
        x = builder.tensor("x", shape, "float16", bypass_l2=bypass_l2)
        with builder.cores("vector" if memory == "ub" else "cube", cores):
            buffer = builder.buffer("x", memory, tile, "float16")
            for start in product(rows, columns):
                builder.copy(buffer.next(), x.window(start, tile))

    return kernel


def finish_times(kernel, **options):
    return pytest.approx(timed(kernel, **options).cores["finished"].tolist(), abs=0.05)


def hbm_cycles(kernel, **options):
    """At 32 B a cycle, so a TILE takes 256."""
    return timed(kernel, hbm_gb_per_s=32, **options).hbm_busy_cycles


def test_one_slot_serialises_exp_and_store_but_two_slots_leave_only_the_store():
    assert cycles(streaming(slots=1)) == 64 + 4 * (64 + 128)
    assert cycles(streaming(slots=2)) == 64 + 64 + 4 * 128


def test_busy_time_is_counted_per_pipe():
    ratios = timed(streaming(slots=2)).pipe_ratios()
    assert ratios == pytest.approx(
        {"aiv_scalar": 0, "aiv_mte2": 0.4, "aiv_vec": 0.4, "aiv_mte3": 0.8}, abs=1e-3
    )


def test_latency_is_paid_once_by_a_pipeline():
    latencies = {"miss_latency_cycles": 10, "vector_start_cycles": 5, "store_latency_cycles": 7}
    assert cycles(streaming(slots=4), **latencies) == 640 + 10 + 5 + 7


def test_launch_grows_with_the_cores():
    launch = {"vector_launch_us": 2, "block_launch_us": 0.05}
    assert cycles(streaming(1, cores=4), **launch) == 2000 + 3 * 50 + 256


def test_pypto_tasks_pay_for_scheduling_and_do_not_overlap():
    costs = {"task_stitch_cycles": 1000, "task_dispatch_cycles": 30, "task_resolve_cycles": 20}
    assert cycles(streaming(slots=2), dispatch="pypto", **costs) == 1000 + 4 * (50 + 256)


def test_one_scheduler_hands_out_every_task_however_many_cores_are_free():
    costs = {"runtime_start_us": 2, "task_schedule_us": 0.5, "block_launch_us": 9}
    for cores in (4, 8):
        timing = timed(streaming(1, tiles=8, cores=cores), dispatch="pypto", **costs)
        assert (timing.cycles, timing.bound()) == (2000 + 8 * 500 + 256, "dispatch")


def test_the_schedulers_threads_share_the_tasks_that_follow_others():
    def kernel(builder):
        with builder.cores("vector", 7) as core:
            builder.task(core, follows=True)

    costs = {"task_schedule_us": 0.6, "scheduler_threads": 3}
    assert cycles(kernel, dispatch="pypto", **costs) == pytest.approx(6 * 200 + 600)


def test_a_latch_opens_for_its_last_arrival_and_holds_up_only_its_waiters():
    def kernel(builder):
        x, latch = builder.tensor("x", [2, 2048], "float32"), builder.new_latches(1)
        with builder.cores("vector", 4) as core:
            tile = builder.buffer("x", "ub", [2048], "float32").current()
            with builder.when(core == 2):
                builder.await_latch(latch)
            for _ in builder.loop(core + 1):
                builder.copy(tile, x.window([0, 0], [2048]))
            with builder.when(core < 2):
                builder.arrive(latch, 2)

    finished = timed(kernel, cross_core_cycles=10).cores["finished"]
    assert finished.tolist() == pytest.approx([64, 128, 128 + 10 + 192, 256], abs=0.05)


def test_pypto_asks_for_each_row_and_short_stores_share_one_queue():
    def kernel(builder):
        x = builder.tensor("x", [2, 128, 32], "float16")
        with builder.cores("vector", 2) as core:
            tile = builder.buffer("x", "ub", [128, 32], "float16").current()
            builder.copy(x.window([core, 0, 0], [128, 32]), tile)

    assert cycles(kernel, short_store_cycles=3) == 8192 / 64
    assert cycles(kernel, dispatch="pypto", short_store_cycles=3) == 2 * 128 * 3


def test_a_miss_pays_partly_by_line_and_partly_by_byte():
    short = loading([64, 1024], [64, 64])  # a quarter of each of 64 lines
    assert cycles(short, miss_line_cycles=8, fixed_miss_share=0.5) == 8 * (16 + 48 / 2)


def test_l2_spends_a_least_time_on_each_request():
    assert cycles(loading([64, 1024], [64, 16], cores=4), l2_request_cycles=2) == 4 * 64 * 2


def test_a_load_into_l1_holds_its_pipe_and_is_slow_from_misaligned_rows():
    assert cycles(loading([16, 256], TILE, memory="l1"), l1_start_cycles=50) == 64 + 50
    odd = loading([16, 257], TILE, memory="l1")
    assert cycles(odd, l1_unaligned_bytes_per_cycle=16) == 8192 / 16


def test_l2_has_no_cliff_when_its_sets_are_unequally_loaded():
    def hits(l2_bytes, imbalance):
        kernel = streaming(2, tiles=4096, cores=8)  # it touches 64 MiB
        return timed(kernel, warm=True, l2_bytes=l2_bytes, l2_imbalance=imbalance).l2_hit_ratio

    assert (hits(63 << 20, 0), hits(65 << 20, 0)) == (0, 1)
    assert [hits(size << 20, 0.4) for size in (40, 63, 65, 120)] == pytest.approx(
        [0, 0.5, 0.5, 1], abs=0.02
    )


def test_cores_share_hbm():
    assert cycles(streaming(1, cores=4), hbm_gb_per_s=32) == 4 * 8192 / 32 + 64 + 128


def test_cores_share_l2_and_fetch_a_line_only_once():
    timing = timed(loading([16, 256], [16, 256], cores=4), l2_bytes_per_cycle=64)
    assert (timing.cycles, timing.hbm_bytes) == (4 * 8192 / 64, 8192)


def test_short_and_misaligned_bursts_pay_by_the_line():
    assert cycles(loading([64, 1024], [64, 16]), line_cycles=3) == 64 * 3
    # Rows start at every even offset in a line; one start in 256 keeps a burst within one line.
    lines = 64 * (1 + 255 / 256)
    assert cycles(loading([64, 1023], [64, 256]), line_cycles=5) == lines * 5
    costs = {"line_cycles": 5, "unaligned_burst_cycles": 2}
    assert cycles(loading([64, 1023], [64, 256]), **costs) == lines * 5 + 64 * 2


def test_l2_drops_what_was_used_longest_ago():
    def hbm_tiles(rows):
        return timed(loading([64, 256], [16, 256], rows), l2_bytes=2 * 8192).hbm_bytes / 8192

    assert hbm_tiles([0, 16, 0, 16]) == 2
    assert hbm_tiles([0, 16, 32, 0]) == 4
    assert hbm_tiles([0, 16, 0, 32, 0]) == 3


def test_only_evicted_stores_reach_hbm():
    assert timed(streaming(1)).hbm_bytes == 4 * 8192
    assert timed(streaming(1), l2_bytes=2 * 8192).hbm_bytes == (4 + 3) * 8192


def test_a_write_back_costs_more_than_a_read():
    busy = hbm_cycles(streaming(1), l2_bytes=2 * 8192, hbm_write_cost=1.5)
    assert busy == 4 * 256 + 3 * 256 * 1.5


def test_only_a_share_of_l2_holds_data():
    kernel = loading([32, 256], TILE, rows=[0, 16, 0])
    assert hbm_cycles(kernel, l2_bytes=2 * 8192) == 2 * 256
    assert hbm_cycles(kernel, l2_bytes=2 * 8192, l2_usable_share=0.9) == 3 * 256


def test_a_tensor_that_bypasses_l2_is_fetched_each_time():
    assert hbm_cycles(loading(TILE, TILE, rows=[0, 0], bypass_l2=True)) == 2 * 256


def test_a_miss_pays_more_for_each_line_than_a_hit():
    assert cycles(loading(TILE, TILE, rows=[0, 0]), miss_line_cycles=10) == 16 * 10 + 64


@pytest.mark.parametrize(("tile", "line_cycles"), [(TILE, 12), ([256, 16], 10)])
def test_a_miss_into_l1_pays_for_conversion_unless_the_data_is_in_fractals(tile, line_cycles):
    costs = {"miss_line_cycles": 10, "converted_miss_line_cycles": 12}
    assert cycles(loading(tile, tile, memory="l1"), **costs) == 16 * line_cycles


def test_a_line_that_another_core_is_fetching_comes_no_sooner_than_for_that_core():
    costs = {"miss_line_cycles": 10, "miss_latency_cycles": 50, "in_flight_share": 0.25}
    assert finish_times(loading(TILE, TILE, cores=2), **costs) == [160 + 50] * 2
    # A core that starts 100 cycles later still pays its share of a miss.
    late = finish_times(loading(TILE, TILE, cores=2), block_launch_us=0.1, **costs)
    assert late == [160 + 50, 100 + 64 + 0.25 * (160 - 64) + 50]


def test_a_warm_launch_hits_and_skips_the_cold_start():
    costs = {"hit_latency_cycles": 7, "miss_latency_cycles": 50, "vector_cold_start_us": 1}
    assert cycles(loading(TILE, TILE), **costs) == 1000 + 64 + 50
    assert cycles(loading(TILE, TILE), warm=True, **costs) == 64 + 7


def test_a_line_serves_its_readers_one_at_a_time():
    times = finish_times(loading(TILE, TILE, cores=4), shared_line_cycles=3)
    assert times == [64, 16 * 2 * 3, 16 * 3 * 3, 16 * 4 * 3]


def test_cores_that_read_in_step_stay_in_step():
    # The first core is alone on the second tile, but pays for the one that is about to follow.
    kernel = loading([32, 256], TILE, rows=[0, 16], cores=2)
    assert finish_times(kernel, shared_line_cycles=10) == [160 + 320, 320 + 320]


@pytest.mark.parametrize(
    ("row_length", "columns", "tiles_that_pay"),
    [
        (256, [0], 0),  # whole rows
        (2048, [0], 1),
        (2048, [0, 256], 1),  # the second tile finds its pages open
        (2048, [0, 512], 2),
        (2048, [0, 1024, 1536, 256], 4),  # by the last tile, the first one's pages are closed
    ],
)
def test_short_rows_pay_for_opening_dram_pages(row_length, columns, tiles_that_pay):
    kernel = loading([16, row_length], TILE, columns=columns)
    page_cycles = 16 * (1 - 512 / 2048) * 64 / 32
    busy = hbm_cycles(kernel, page_open_bytes=64, miss_latency_cycles=100)
    assert busy == len(columns) * 256 + tiles_that_pay * page_cycles


def test_a_line_that_two_bursts_straddle_is_fetched_for_each():
    # Rows start 768 B apart, so every other burst of 512 B touches two lines.
    assert timed(loading([16, 384], TILE)).hbm_bytes == 1.5 * 8192


def test_stores_have_their_own_queue_on_l2():
    # Only the loads hold up the last core: in one queue, three stores would do so too.
    timing = timed(streaming(1, cores=4), l2_bytes_per_cycle=32)
    assert timing.l2_busy_cycles == 4 * 256
    assert timing.cycles == pytest.approx(4 * 256 + 64 + 128, abs=0.05)


def test_elements_that_are_not_neighbours_are_a_burst_each():
    def kernel(builder):
        x = builder.tensor("x", [64, 16], "float32")
        with builder.cores("vector", 1):
            tile = builder.buffer("x", "ub", [64], "float32").current()
            builder.copy(tile, x.restride([64], [16], 0))

    assert cycles(kernel, line_cycles=3) == 64 * 3


def test_a_copy_of_many_bursts_is_split():
    # Its first piece starts once it is issued, and the copy lasts until its last piece is.
    assert cycles(loading([65, 1024], [65, 16]), max_bursts=16, issue_cycles=100) == 5 * 100


def test_a_gather_issues_each_row_and_spreads_them_over_the_tensor():
    def kernel(builder):
        x = builder.tensor("x", [7, 128], "float32")
        with builder.cores("vector", 1):
            tile = builder.buffer("x", "ub", [14, 128], "float32").current()
            builder.gather(tile, x, builder.buffer("rows", "ub", [14], "int32").current())

    timing = timed(kernel, issue_cycles=100)
    assert (timing.cycles, timing.hbm_bytes) == (14 * 100, 7 * 512)


@pytest.mark.parametrize(
    ("work", "constants", "expected"),
    [
        (lambda b, x: b.vector("abs", x, x), {"vector_repeat_cycles": 3}, 16 * 3),
        (lambda b, x: b.vector("div", x, x, 2.0), {"vector_divide_cycles": 5}, 16 * 5),
        (lambda b, x: b.vector("exp", x, x), {"vector_lane_bytes": 8}, 16 * 2 * 8 / 2),
        (lambda b, x: b.vector("tanh", x, x), {"vector_composite_cycles": 3}, 16 * (2 + 4 + 3)),
        (
            lambda b, x: b.vector("add", x, x, x.restride([128], [1], 256)),
            {"bank_conflict_cycles": 3},
            16 * 3,
        ),
        (
            lambda b, x: b.vector("copy", x, x.window([0, 0], [16, 1])),
            {"broadcast_rows_per_repeat": 4},
            16 + 16 / 4,
        ),
        (
            lambda b, x: b.vector("copy", x, x.restride([16, 128], [1, 16], 0)),
            {"gather_block_cycles": 2},
            16 + 16 * 8 * 2,
        ),
        (  # 16 packed rows of 40 B: a repeat takes a block of 8 rows, and each row is 2 blocks
            lambda b, x: b.vector(
                "abs", x.window([0, 0], [16, 20]), x.restride([16, 20], [20, 1], 0)
            ),
            {"gather_block_cycles": 3},
            2 * 2 + 16 * 2 * 3,
        ),
        (
            lambda b, x: b.reduce("sum", x.window([0, 0], [16, 1]), x, 1),
            {"vector_reduce_cycles": 5},
            16 * 5,
        ),
    ],
)
def test_vector_costs_come_from_the_profile(work, constants, expected):
    def kernel(builder):
        with builder.cores("vector", 1):
            work(builder, builder.buffer("x", "ub", [16, 128], "float16").current())  # 16 repeats

    assert cycles(kernel, **constants) == expected


@pytest.mark.parametrize(
    ("dtype", "size", "mmad"), [("float16", 2, 64), ("float32", 4, 256), ("int8", 1, 32)]
)
def test_the_cube_pipes_in_a_row(dtype, size, mmad):
    wide = "int32" if dtype == "int8" else "float32"

    def kernel(builder):
        x, y = builder.tensor("x", [64, 64], dtype), builder.tensor("y", [64, 64], wide)
        with builder.cores("cube", 1):
            l1, left, right = (
                builder.buffer("x", memory, [64, 64], dtype).current()
                for memory in ("l1", "l0a", "l0b")
            )
            total = builder.buffer("y", "l0c", [64, 64], wide).current()
            builder.copy(l1, x)
            builder.copy(left, l1)
            builder.copy(right, l1)
            builder.mmad(total, left, right, accumulate=0)
            builder.mmad(total, left, right, accumulate=1)
            builder.copy(y, total)

    tile = 4096 * size
    expected = tile / 128 + tile / 256 + tile / 128 + 2 * mmad + 20 + 16384 / 64
    assert cycles(kernel, mmad_start_cycles=20) == expected


@pytest.mark.parametrize(("elements", "expected"), [(1024, 2 * 16), (1024 + 64, 17)])
def test_sources_in_the_same_banks_halve_the_vector_rate(elements, expected):
    def kernel(builder):
        with builder.cores("vector", 1):
            a, b = (builder.buffer(name, "ub", [elements], "float32").current() for name in "ab")
            builder.vector("add", a, a, b)

    assert cycles(kernel) == expected


def test_a_long_vector_instruction_is_split_not_refused():
    def kernel(builder):
        with builder.cores("vector", 1):
            builder.vector("copy", builder.buffer("a", "ub", [600 * 64], "float32").current(), 0.0)

    assert timed(kernel, issue_cycles=10).cores["busy"][0, 0] == 3 * 10


@pytest.mark.parametrize(("flagged", "expected"), [(False, 64), (True, 128)])
def test_without_locks_only_flags_order_the_pipes(flagged, expected):
    def kernel(builder):
        x = builder.tensor("x", [2048], "float32")
        with builder.cores("vector", 1):
            (buffer,) = builder.buffers("ub", [TileSpec("x", (2048,), "float32")], 1, sync=False)
            builder.copy(buffer.current(), x)
            if flagged:
                builder.set_flag("mte2", "vec", 0)
                builder.wait_flag("mte2", "vec", 0)
            builder.vector("exp", buffer.current(), buffer.current())

    assert cycles(kernel) == expected


@pytest.mark.parametrize("wait", ["flag", "signal", "barrier"])
def test_a_wait_that_never_ends_is_reported_with_its_line(wait):
    def kernel(builder):
        with builder.cores("vector", 2) as core, builder.when(core == 1):
            if wait == "flag":
                builder.wait_flag("mte2", "vec", 0)
            elif wait == "signal":
                builder.wait_signal("vec", 0)
            else:
                builder.barrier()

    with pytest.raises(
        KernelFault, match=r"test_timing.py:\d+: a wait that never ends, on vector core 1"
    ):
        timed(kernel)


def test_a_signal_holds_back_another_core():
    def kernel(builder):
        x = builder.tensor("x", [2, 2048], "float32")
        with builder.cores("vector", 2) as core:
            with builder.when(core == 0):
                builder.wait_signal("mte2", 3)
            tile = builder.buffer("x", "ub", [2048], "float32").current()
            builder.copy(tile, x.window([core, 0], [2048]))
            with builder.when(core == 1):
                builder.signal("mte2", 3, "vector", 0)

    assert cycles(kernel, cross_core_cycles=100) == 64 + 100 + 64


def test_short_rows_are_one_burst_and_are_reduced_across_the_lanes():
    """128 rows of 2 floats are 1 KiB, or 4 repeats, or 32 blocks."""
    kernel = tiled_of(OPS["reduce_sum"])
    chip = CHIP.replace(gather_block_cycles=1, line_cycles=3, unaligned_burst_cycles=100)
    program = kernel.program(kernel.case([128, 2], "float32", [128, 2]), chip)
    load, turn, add, copy, store = 1024 / 128, 4 + 32, 4, 2, 512 / 64
    assert time_program(program, chip).cycles == pytest.approx(
        load + turn + add + copy + store, abs=0.05
    )


def test_lines_cost_a_slower_core_fewer_cycles():
    short, costs = loading([64, 1024], [64, 16]), {"line_cycles": 4, "hit_latency_cycles": 100}
    assert cycles(short, warm=True, memory_clock_mhz=2000, **costs) == (64 * 4 + 100) / 2
    assert cycles(loading(TILE, TILE), memory_clock_mhz=2000, l2_bytes_per_cycle=16) == 8192 / 16


def test_cores_that_read_two_tensors_in_turn_wait_less_for_a_shared_line():
    def kernel(builder):
        x, y = (builder.tensor(name, TILE, "float16") for name in "xy")
        with builder.cores("vector", 2):
            tile = builder.buffer("x", "ub", TILE, "float16").current()
            for tensor in (x, y):
                builder.copy(tile, tensor)

    # The second core is the second reader of each of the 16 lines, in x and then in y.
    for share in (1, 0.5):
        assert cycles(kernel, shared_line_cycles=10, out_of_step_share=share) == 320 + 320 * share


@pytest.mark.parametrize(("width", "split_rows"), [(64, 0), (80, 16)])
def test_emptying_l0c_pays_for_rows_that_end_within_a_sector(width, split_rows):
    def kernel(builder):
        out = builder.tensor("out", [16, 320], "float32")
        with builder.cores("cube", 1):
            sums = builder.buffer("sums", "l0c", [16, width], "float32").current()
            builder.copy(out.window([0, 0], [16, width]), sums)

    assert cycles(kernel, split_sector_cycles=3) == 16 * width * 4 / 64 + split_rows * 3


def test_whole_rows_that_lie_apart_each_open_a_dram_page():
    def kernel(builder):
        x = builder.tensor("x", TILE, "float16")
        builder.set_rows_apart(x)
        with builder.cores("vector", 1):
            builder.copy(builder.buffer("x", "ub", TILE, "float16").current(), x)

    assert hbm_cycles(kernel, page_open_bytes=64) == 256 + 16 * (1 - 512 / 2048) * 64 / 32


@pytest.mark.parametrize(("fuses", "expected"), [(False, 10 + 3 * (64 + 24)), (True, 10 + 3 * 32)])
def test_fused_vector_steps_run_two_at_once_and_need_no_start(fuses, expected):
    def kernel(builder):
        builder.fuses_vector_steps = fuses
        with builder.cores("vector", 1):
            tile = builder.buffer("x", "ub", [2048], "float32").current()
            for _ in range(3):
                builder.vector("exp", tile, tile)

    assert cycles(kernel, vector_start_cycles=24, issue_cycles=10) == expected


def built_in(op, shape, tile, constants, **params):
    kernel, chip = tiled_of(OPS[op]), CHIP.replace(**constants)
    return time_program(kernel.program(kernel.case(shape, "float16", tile, **params), chip), chip)


def test_a_products_task_loads_once_the_last_has_left_l1():
    # A and B take 16 cycles each to load, B 16 more to reach L0, the product 4 and its store 8.
    timing = built_in("matmul", [16, 64, 32], [[16, 16], [64, 64], [16, 16]], {}, cores=1)
    assert timing.cycles == pytest.approx(2 * (16 + 16 + 16) + 4 + 8, abs=0.05)


def test_a_panel_that_is_loaded_once_leaves_the_other_two_slots():
    # All of A takes 64 cycles. B's four panels then keep up with L0, which takes 8 + 16 for each.
    tile, room = [[16, 16], [64, 256, 64], [16, 16]], {"l1_bytes": 8192 + 2 * 2048}
    timing = built_in("matmul", [16, 256, 16], tile, room)
    assert timing.cycles == pytest.approx(64 + 16 + 16 + 3 * 24 + 4 + 8, abs=0.05)


@pytest.mark.parametrize(("architecture", "signals"), [(2201, 4 * 2 + 1), (3510, 2 * 2 + 1)])
def test_attentions_tasks_overlap_only_on_a_950(architecture, signals):
    # Each of four tasks sends scores and awaits weights, and the last product is one more signal.
    constants = {"architecture": architecture, "cross_core_cycles": 1e6}
    timing = built_in("attention", [1, 4, 16, 16, 16], [16, 16], constants, cores=1)
    assert timing.cycles == pytest.approx(signals * 1e6, rel=1e-3)


def test_causal_tasks_are_dealt_evenly():
    # The tiles have 1, 2, 3 and 4 steps, and each step has two products of one cycle.
    timing = built_in("attention", [1, 1, 64, 64, 16], [16, 16], {}, cores=2, causal=True)
    assert timing.cores_of(isa.CUBE_KIND)["busy"][:, isa.MAC].tolist() == pytest.approx([10, 10])
