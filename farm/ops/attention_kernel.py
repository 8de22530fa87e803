"""Fused attention with an online softmax.

A cube core forms a tile of scores, its two vector cores turn half of the rows each into weights,
and the cube multiplies those by V. They meet in small workspaces, which stay in L2. Each side
works one tile ahead, so neither waits for the other in the steady state.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import sqrt

from farm.device_sim import Builder, RuleViolation, TileSpec, View, clipped, isa, minimum, rules
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import Int, ceil_div, round_up
from farm.ops.case import Case
from farm.ops.softmax import LOWEST
from farm.ops.vector_tiling import cores_for, unravel

HALVES = 2  # vector cores to a cube core
SLOTS = 2  # in each workspace
SCORES_READY, PRODUCT_READY, WEIGHTS_READY = range(3)  # the last has one flag for each half


@dataclass(frozen=True)
class _Plan:
    case: Case
    queries: int  # in a tile
    keys: int
    cores: int
    scores: View
    weights: View
    products: View

    @property
    def counts(self) -> tuple[int, int, int]:
        batches, heads, query_length = self.case.shape[:3]
        return batches, heads, ceil_div(query_length, self.queries)

    def tasks(self, builder: Builder, core: Int) -> Iterator[tuple[list[Int], Int, Int, Int]]:
        """A task's batch and head, its first query, its queries, and its tiles of keys."""
        batches, heads, tiles = self.counts
        _, _, query_length, key_length, _ = self.case.shape
        for task in builder.loop(core, batches * heads * tiles, self.cores):
            builder.task(task)
            if self.case.loop_order == "hq":
                batch, head, tile = unravel(task, (batches, heads, tiles))
            else:
                tile, batch, head = unravel(task, (tiles, batches, heads))
            first = tile * self.queries
            rows = clipped(first, self.queries, query_length)
            seen = (
                first + rows + key_length - query_length
                if self.case.params["causal"]
                else key_length
            )
            yield [batch, head], first, rows, ceil_div(seen, self.keys)

    def key_range(self, step: Int) -> tuple[Int, Int]:
        first = step * self.keys
        return first, clipped(first, self.keys, self.case.shape[3])


def fused_attention(builder: Builder, case: Case, q: View, k: View, v: View, out: View) -> None:
    batches, heads, query_length, key_length, head_size = case.shape
    queries, keys = min(case.tile[0], query_length), min(case.tile[1], key_length)
    if keys % isa.FRACTAL_ROWS and keys < key_length:
        raise RuleViolation(
            "cube_alignment",
            f"a tile of {keys} keys must be a multiple of {isa.FRACTAL_ROWS} or span them all",
        )
    builder.warnings += rules.tile_count_warnings(case.shape[:4], (1, 1, queries, keys), inputs=3)
    tasks = batches * heads * ceil_div(query_length, queries)
    cores = cores_for(
        builder, case, "cube", min(tasks, builder.core_count("vector") // HALVES or 1)
    )
    plan = _Plan(
        case,
        queries,
        keys,
        cores,
        builder.tensor("scores", (cores, SLOTS, queries, keys), "float32"),
        builder.tensor("weights", (cores, SLOTS, queries, keys), case.dtype),
        builder.tensor("products", (cores, SLOTS, queries, head_size), "float32"),
    )
    with builder.cores("cube", cores) as core:
        _cube_side(builder, plan, core, q, k, v)
    with builder.cores("vector", HALVES * cores) as core:
        _vector_side(builder, plan, core // HALVES, core % HALVES, out)


def _cube_side(builder: Builder, plan: _Plan, core: Int, q: View, k: View, v: View) -> None:
    dtype, slots, head_size = plan.case.dtype, plan.case.params["buffers"], plan.case.shape[4]
    profile, unit = builder.profile, isa.FRACTAL_ROWS
    # L0 tiles as large as leave room for two of each.
    height, longest = round_up(plan.queries, unit), round_up(max(plan.keys, head_size), unit)
    width = min(longest, 16 * unit, max(unit, profile.l0c_bytes // (8 * height) // unit * unit))
    room = min(profile.l0a_bytes // height, profile.l0b_bytes // width) // DTYPES[dtype].size_bytes
    depth = min(longest, max(unit, room // max(2, 2 if slots == "auto" else slots) // unit * unit))
    (lefts,) = builder.buffers("l0a", [TileSpec("left", (plan.queries, depth), dtype)], slots)
    (rights,) = builder.buffers("l0b", [TileSpec("right", (depth, width), dtype)], slots)
    (sums,) = builder.buffers("l0c", [TileSpec("sums", (plan.queries, width), "float32")])
    specs = [
        TileSpec("q", (plan.queries, head_size), dtype, streamed=False),
        TileSpec("k", (plan.keys, head_size), dtype),
        TileSpec("v", (plan.keys, head_size), dtype),
        TileSpec("weights", (plan.queries, plan.keys), dtype),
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

    for head, first, rows, steps in plan.tasks(builder, core):
        query = q_tiles.next((rows, head_size))
        builder.copy(query, q.window((*head, first, 0), query.shape))
        for step in builder.loop(steps + 1):
            with builder.when(step < steps):
                builder.subtask()
                start, keys = plan.key_range(step)
                key = k_tiles.next((keys, head_size))
                builder.copy(key, k.window((*head, start, 0), key.shape))
                multiply(plan.scores, step, query, key.transpose(), SCORES_READY)
            with builder.when(step > 0):
                start, keys = plan.key_range(step - 1)
                value, weight = v_tiles.next((keys, head_size)), weight_tiles.next((rows, keys))
                builder.copy(value, v.window((*head, start, 0), value.shape))
                for half in range(HALVES):
                    builder.wait_signal("mte2", WEIGHTS_READY + half)
                builder.copy(
                    weight, plan.weights.window((core, (step - 1) % SLOTS, 0, 0), weight.shape)
                )
                multiply(plan.products, step - 1, weight, value, PRODUCT_READY)


def _vector_side(builder: Builder, plan: _Plan, cube: Int, half: Int, out: View) -> None:
    case, share = plan.case, ceil_div(plan.queries, HALVES)
    _, _, query_length, key_length, head_size = case.shape
    by_key, by_head, one = (share, plan.keys), (share, head_size), (share, 1)
    specs = [
        TileSpec("scores", by_key, "float32"),
        TileSpec("weights", by_key, case.dtype),
        TileSpec("product", by_head, "float32", streamed=False),
        TileSpec("total", by_head, "float32", streamed=False),
        TileSpec("out", by_head, case.dtype, streamed=False),
        *(TileSpec(n, one, "float32", False, True) for n in ("max", "sum", "piece", "old", "new")),
    ]
    if case.params["causal"]:
        specs += [
            TileSpec("mask", by_key, "bool", False),
            TileSpec("key", by_key[1:], "float32", False),
        ]
    buffers = {b.allocation.name: b for b in builder.buffers("ub", specs, case.params["buffers"])}
    vector, top = builder.vector, half * share

    for head, first, all_rows, steps in plan.tasks(builder, cube):
        rows = minimum(share, all_rows - minimum(top, all_rows))
        row_max, row_sum, piece, old_scale, new_scale = (
            buffers[name].current((rows, 1)) for name in ("max", "sum", "piece", "old", "new")
        )
        product, total, result = (
            buffers[name].current((rows, head_size)) for name in ("product", "total", "out")
        )
        for tile, number in ((row_max, LOWEST), (row_sum, 0.0), (total, 0.0), (new_scale, 0.0)):
            vector("copy", tile, number)
        for step in builder.loop(steps + 1):
            vector("copy", old_scale, new_scale)
            with builder.when(step < steps):
                start, keys = plan.key_range(step)
                scores, weights = (buffers[n].next((rows, keys)) for n in ("scores", "weights"))
                place = (cube, step % SLOTS, top, 0)
                builder.wait_signal("mte2", SCORES_READY)
                builder.copy(scores, plan.scores.window(place, scores.shape))
                vector("mul", scores, scores, 1 / sqrt(head_size))
                if case.params["causal"]:
                    last_seen = first + top + key_length - query_length - start  # by the first row
                    with builder.when(last_seen < keys - 1):
                        mask, key = (
                            buffers["mask"].current(scores.shape),
                            buffers["key"].current([keys]),
                        )
                        vector("iota", key, 0)
                        vector("iota", piece.transpose(), last_seen)
                        vector("le", mask, key, piece)
                        vector("select", scores, mask, scores, float("-inf"))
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
        vector("div", total, total, row_sum)
        vector("copy", result, total)
        builder.copy(out.window((*head, first + top, 0), result.shape), result)
