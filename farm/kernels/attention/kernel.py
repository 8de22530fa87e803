"""Fused attention with an online softmax.

A cube core forms a tile of scores, its two vector cores turn half of the rows each into weights,
and the cube multiplies those by V. Each side works one tile ahead, so neither waits for the other
in the steady state.
"""

from dataclasses import replace
from functools import partial

from farm.device_sim import Builder, TileSpec, View, isa, minimum
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import Int, ceil_div, round_up
from farm.device_sim.views import Buffer
from farm.kernels.attention.buffers import l1_specs, passes_directly
from farm.kernels.attention.division import Division, Task
from farm.kernels.attention.merge import Partials, merge_splits
from farm.kernels.attention.softmax import OnlineSoftmax
from farm.kernels.attention.workspaces import READY, WEIGHTS_READY, DirectPaths, Workspaces
from farm.kernels.handover import HALVES
from farm.ops.case import Case


def fused_attention(builder: Builder, case: Case, q: View, k: View, *others: View) -> None:
    """`others` are V unless K holds it, the block table if there are pages, and the output."""
    division, out = Division(builder, case), others[-1]
    is_direct = passes_directly(case, division, builder.profile)
    workspaces = (DirectPaths if is_direct else Workspaces)(builder, case, division)
    partials, sizes = None, division.sizes
    if division.splits > 1:
        all_rows = sizes.batches * sizes.heads * sizes.queries
        partials = Partials.declare(builder, division.splits, all_rows, sizes.v_size)
    v = None if division.sizes.has_v_in_k else others[0]
    block_table = others[-2] if division.sizes.page_size else None
    with builder.cores("cube", division.cores) as core:
        _cube_side(builder, case, division, workspaces, core, q, k, v, block_table)
    with builder.cores("vector", HALVES * division.cores) as core:
        OnlineSoftmax(builder, case, division, workspaces, core).run(out, partials)
    if partials:
        builder.barrier()
        merge_splits(builder, partials, out, HALVES * division.cores)


def _load_keys(
    builder: Builder,
    division: Division,
    block_table: View | None,
    tile: View,
    cache: View,
    task: Task,
    start: Int,
) -> None:
    """Fill a tile from K or V, from the key `start` on. Each page that it touches takes a copy."""
    if block_table is None:
        builder.copy(tile, cache.window((task.batch, task.kv_head, start, 0), tile.shape))
        return
    page_size, tile_keys = division.sizes.page_size, division.keys
    (keys, width), first_page = tile.shape, start // page_size
    # The distance from the start of the first page to the start of the tile.
    lead = start % page_size if tile_keys % page_size else 0
    is_in_one_page = page_size % tile_keys == 0
    for number in builder.loop(1 if is_in_one_page else ceil_div(lead + keys, page_size)):
        skipped = lead * (number == 0) if tile_keys % page_size else 0
        done = number * page_size + skipped - lead
        count = minimum(minimum(page_size - skipped, keys - done), min(page_size, tile_keys))
        page = builder.read(block_table, (task.batch, first_page + number))
        builder.copy(
            tile.window((done, 0), (count, width)),
            cache.window((page, task.kv_head, skipped, 0), (count, width)),
        )


def _l1_buffers(
    builder: Builder, case: Case, division: Division, workspaces: Workspaces
) -> list[Buffer]:
    """The L1 buffers of Q, K, V and the weights."""
    (q, k, v, weights), slots = l1_specs(case, division), case.params["buffers"]
    placed = workspaces.place_in_l1()
    unplaced = [weights] * (not placed)
    if not division.sizes.has_v_in_k:
        return builder.buffers("l1", [q, k, v, *unplaced], slots) + placed
    # A tile of K stays for one more step, to be read as V. That takes a further slot.
    if isinstance(slots, str):
        doubled = sum(n * spec.slot_bytes("l1") for n, spec in ((1, q), (3, k), (2, weights)))
        slots = 1 + (doubled <= builder.profile.l1_bytes)
    q_tiles, weight_tiles = builder.buffers("l1", [q, *unplaced], slots) + placed
    (k_tiles,) = builder.buffers("l1", [k], slots + 1)
    return [q_tiles, k_tiles, replace(k_tiles, rotor=builder.rotor(slots + 1)), weight_tiles]


def _cube_side(
    builder: Builder,
    case: Case,
    division: Division,
    workspaces: Workspaces,
    core: Int,
    q: View,
    k: View,
    v: View | None,
    block_table: View | None,
) -> None:
    dtype, slots = case.dtype, case.params["buffers"]
    load = partial(_load_keys, builder, division, block_table)
    head_size, v_size = division.sizes.head_size, division.sizes.v_size
    profile, unit = builder.profile, isa.FRACTAL_ROWS
    # L0 tiles as large as leave room for two of each.
    height = round_up(division.rows, unit)
    longest = round_up(max(division.keys, head_size, v_size), unit)
    width = min(longest, 16 * unit, max(unit, profile.l0c_bytes // (8 * height) // unit * unit))
    room = min(profile.l0a_bytes // height, profile.l0b_bytes // width) // DTYPES[dtype].size_bytes
    depth = min(longest, max(unit, room // max(2, 2 if slots == "auto" else slots) // unit * unit))
    (lefts,) = builder.buffers("l0a", [TileSpec("left", (division.rows, depth), dtype)], slots)
    (rights,) = builder.buffers("l0b", [TileSpec("right", (depth, width), dtype)], slots)
    (sums,) = builder.buffers("l0c", [TileSpec("sums", (division.rows, width), "float32")])
    q_tiles, k_tiles, v_tiles, weight_tiles = _l1_buffers(builder, case, division, workspaces)

    def multiply(name: str, step: Int, a: View, b: View) -> None:
        rows, inner, columns = *a.shape, b.shape[1]
        for side in builder.loop(0, columns, width):
            across = minimum(width, columns - side)
            total = sums.next((rows, across))
            for done in builder.loop(0, inner, depth):
                deep = minimum(depth, inner - done)
                left, right = lefts.next((rows, deep)), rights.next((deep, across))
                builder.copy(left, a.window((0, done), left.shape))
                builder.copy(right, b.window((done, side), right.shape))
                builder.mmad(total, left, right, accumulate=done)
            workspaces.send_sums(name, core, step, side, total)
        for half in range(HALVES):
            builder.signal("fixpipe", READY[name], "vector", core * HALVES + half)

    for task in division.tasks(core):
        rows, steps = task.rows, task.steps
        query = q_tiles.next((rows, head_size))
        builder.copy(query, task.rows_of(q, 0, rows))
        for step in builder.loop(steps + 1):
            with builder.when(step < steps):
                builder.subtask()
                start, keys = division.key_range(task, step)
                key = k_tiles.next((keys, head_size))
                load(key, k, task, start)
                multiply("scores", step, query, key.transpose())
            with builder.when(step > 0):
                start, keys = division.key_range(task, step - 1)
                value = v_tiles.next((keys, v_size))
                if v is not None:
                    load(value, v, task, start)
                for half in range(HALVES):
                    builder.wait_signal(workspaces.cube_pipe, WEIGHTS_READY + half)
                weight = workspaces.receive(weight_tiles, core, step - 1, 0, (rows, keys))
                multiply("product", step - 1, weight, value)
