"""Fused attention with an online softmax.

A cube core forms a tile of scores, its two vector cores turn half of the rows each into weights,
and the cube multiplies those by V. They meet in small workspaces, which stay in L2. Each side
works one tile ahead, so neither waits for the other in the steady state.
"""

from dataclasses import dataclass
from math import sqrt

from farm.device_sim import Builder, TileSpec, View, isa, minimum
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import Int, ceil_div, round_up
from farm.ops.attention_division import Division, Task
from farm.ops.attention_merge import Partials, merge_splits
from farm.ops.case import Case
from farm.ops.handover import HALVES
from farm.ops.softmax import LOWEST

SLOTS = 2  # in each workspace
SCORES_READY, PRODUCT_READY, WEIGHTS_READY = range(3)  # the last has one flag for each half


@dataclass(frozen=True)
class _Plan:
    case: Case
    division: Division
    block_table: View | None
    scores: View
    weights: View
    products: View
    partials: Partials | None


def fused_attention(builder: Builder, case: Case, q: View, k: View, v: View, *others: View) -> None:
    """The others are the block table, if there are pages, and the output."""
    division, out = Division(builder, case), others[-1]
    sizes, cores, splits = division.sizes, division.cores, division.splits
    by_row, all_rows = (cores, SLOTS, division.rows), sizes.batches * sizes.heads * sizes.queries
    plan = _Plan(
        case,
        division,
        others[0] if sizes.page_size else None,
        builder.tensor("scores", (*by_row, division.keys), "float32"),
        builder.tensor("weights", (*by_row, division.keys), case.dtype),
        builder.tensor("products", (*by_row, sizes.v_size), "float32"),
        Partials.declare(builder, splits, all_rows, sizes.v_size) if splits > 1 else None,
    )
    with builder.cores("cube", cores) as core:
        _cube_side(builder, plan, core, q, k, v)
    with builder.cores("vector", HALVES * cores) as core:
        _vector_side(builder, plan, core // HALVES, core % HALVES, out)
    if plan.partials:
        builder.barrier()
        merge_splits(builder, plan.partials, out, HALVES * cores)


def _rows_of(tensor: View, task: Task, skipped: Int, rows: Int) -> View:
    """Of Q or the output. One head's rows follow another's, so a tile may hold several heads."""
    first = tensor.window((task.batch, task.head, task.query + skipped, 0), ())
    return tensor.restride((rows, tensor.shape[-1]), tensor.strides[-2:], first.offset)


def _load_keys(
    builder: Builder, plan: _Plan, tile: View, cache: View, task: Task, start: Int
) -> None:
    """Fill a tile from K or V, from the key `start` on. Each page that it touches takes a copy."""
    if plan.block_table is None:
        builder.copy(tile, cache.window((task.batch, task.kv_head, start, 0), tile.shape))
        return
    page_size, tile_keys = plan.division.sizes.page_size, plan.division.keys
    (keys, width), first_page = tile.shape, start // page_size
    # The distance from the start of the first page to the start of the tile.
    lead = start % page_size if tile_keys % page_size else 0
    is_in_one_page = page_size % tile_keys == 0
    for number in builder.loop(1 if is_in_one_page else ceil_div(lead + keys, page_size)):
        skipped = lead * (number == 0) if tile_keys % page_size else 0
        done = number * page_size + skipped - lead
        count = minimum(minimum(page_size - skipped, keys - done), min(page_size, tile_keys))
        page = builder.read(plan.block_table, (task.batch, first_page + number))
        builder.copy(
            tile.window((done, 0), (count, width)),
            cache.window((page, task.kv_head, skipped, 0), (count, width)),
        )


def _cube_side(builder: Builder, plan: _Plan, core: Int, q: View, k: View, v: View) -> None:
    dtype, slots, division = plan.case.dtype, plan.case.params["buffers"], plan.division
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
    specs = [
        TileSpec("q", (division.rows, head_size), dtype, streamed=False),
        TileSpec("k", (division.keys, head_size), dtype),
        TileSpec("v", (division.keys, v_size), dtype),
        TileSpec("weights", (division.rows, division.keys), dtype),
    ]
    q_tiles, k_tiles, v_tiles, weight_tiles = builder.buffers("l1", specs, slots)

    def multiply(workspace: View, step: Int, a: View, b: View, flag: int) -> None:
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
            builder.copy(workspace.window((core, step % SLOTS, 0, side), total.shape), total)
        for half in range(HALVES):
            builder.signal("fixpipe", flag, "vector", core * HALVES + half)

    for task in division.tasks(core):
        rows, steps = task.rows, task.steps
        query = q_tiles.next((rows, head_size))
        builder.copy(query, _rows_of(q, task, 0, rows))
        for step in builder.loop(steps + 1):
            with builder.when(step < steps):
                builder.subtask()
                start, keys = division.key_range(task, step)
                key = k_tiles.next((keys, head_size))
                _load_keys(builder, plan, key, k, task, start)
                multiply(plan.scores, step, query, key.transpose(), SCORES_READY)
            with builder.when(step > 0):
                start, keys = division.key_range(task, step - 1)
                value, weight = v_tiles.next((keys, v_size)), weight_tiles.next((rows, keys))
                _load_keys(builder, plan, value, v, task, start)
                for half in range(HALVES):
                    builder.wait_signal("mte2", WEIGHTS_READY + half)
                builder.copy(
                    weight, plan.weights.window((core, (step - 1) % SLOTS, 0, 0), weight.shape)
                )
                multiply(plan.products, step - 1, weight, value, PRODUCT_READY)


def _vector_side(builder: Builder, plan: _Plan, cube: Int, half: Int, out: View) -> None:
    case, division, sizes = plan.case, plan.division, plan.division.sizes
    share = ceil_div(division.rows, HALVES)
    by_key, by_head, one = (share, division.keys), (share, sizes.v_size), (share, 1)
    specs = [
        TileSpec("scores", by_key, "float32"),
        TileSpec("weights", by_key, case.dtype),
        TileSpec("product", by_head, "float32", streamed=False),
        TileSpec("total", by_head, "float32", streamed=False),
        TileSpec("out", by_head, case.dtype, streamed=False),
        *(TileSpec(n, one, "float32", False, True) for n in ("max", "sum", "piece", "old", "new")),
    ]
    if sizes.is_causal:
        specs += [
            TileSpec("mask", by_key, "bool", False),
            TileSpec("key", by_key[1:], "float32", False),
        ]
    buffers = {b.allocation.name: b for b in builder.buffers("ub", specs, case.params["buffers"])}
    vector, top = builder.vector, half * share

    def mask_later_keys(task: Task, start: Int, scores: View, limits: View) -> None:
        is_one_head = division.heads == 1
        earliest_query = task.query + top if is_one_head else 0
        last_seen, keys = earliest_query + sizes.keys - sizes.queries - start, scores.shape[1]
        with builder.when(last_seen < keys - 1):
            mask, key = buffers["mask"].current(scores.shape), buffers["key"].current([keys])
            by_row = limits.transpose()
            vector("iota", key, 0)
            vector("iota", by_row, last_seen if is_one_head else top)
            if not is_one_head:  # the queries start again with each head
                vector("mod", by_row, by_row, float(sizes.queries))
                vector("add", by_row, by_row, last_seen)
            vector("le", mask, key, limits)
            vector("select", scores, mask, scores, float("-inf"))

    for task in division.tasks(cube):
        rows, steps = minimum(share, task.rows - minimum(top, task.rows)), task.steps
        row_max, row_sum, piece, old_scale, new_scale = (
            buffers[name].current((rows, 1)) for name in ("max", "sum", "piece", "old", "new")
        )
        product, total, result = (
            buffers[name].current((rows, sizes.v_size)) for name in ("product", "total", "out")
        )
        for tile, number in ((row_max, LOWEST), (row_sum, 0.0), (total, 0.0), (new_scale, 0.0)):
            vector("copy", tile, number)
        for step in builder.loop(steps + 1):
            vector("copy", old_scale, new_scale)
            with builder.when(step < steps):
                start, keys = division.key_range(task, step)
                scores, weights = (buffers[n].next((rows, keys)) for n in ("scores", "weights"))
                place = (cube, step % SLOTS, top, 0)
                builder.wait_signal("mte2", SCORES_READY)
                builder.copy(scores, plan.scores.window(place, scores.shape))
                vector("mul", scores, scores, 1 / sqrt(sizes.head_size))
                if sizes.is_causal:
                    mask_later_keys(task, start, scores, piece)
                builder.reduce("max", piece, scores, -1)
                vector("max", piece, piece, row_max)
                vector("sub", new_scale, row_max, piece)
                vector("exp", new_scale, new_scale)
                vector("copy", row_max, piece)
                vector("sub", scores, scores, row_max)
                vector("exp", scores, scores)
                vector("copy", weights, scores)
                builder.copy(plan.weights.window(place, weights.shape), weights)
                for which in range(HALVES):
                    with builder.when(half == which):
                        builder.signal("mte3", WEIGHTS_READY + which, "cube", cube)
                builder.reduce("sum", piece, scores, -1)
                vector("mul", row_sum, row_sum, new_scale)
                vector("add", row_sum, row_sum, piece)
            with builder.when(step > 0):
                builder.wait_signal("mte2", PRODUCT_READY)
                place = (cube, (step - 1) % SLOTS, top, 0)
                builder.copy(product, plan.products.window(place, product.shape))
                vector("mul", total, total, old_scale)
                vector("add", total, total, product)
        if plan.partials:
            row = (task.batch * sizes.heads + task.head) * sizes.queries + task.query + top
            plan.partials.store(builder, task.split, row, row_max, row_sum, total)
        else:
            vector("div", total, total, row_sum)
            vector("copy", result, total)
            builder.copy(_rows_of(out, task, top, rows), result)
