"""Flash attention in PyPTO Pro, on a cube core and its two vector cores.

The cube forms a tile of scores and gives each vector core half of its rows. Those turn them into
weights in their registers, and put the weights into L1, where the cube multiplies them by V. The
cube works one tile ahead, so that both kinds of core are busy. Sizes are multiples of the tile's.

farm run --explain examples/pro_attention.py    check it at a 7B model's sizes, and see its time
farm submit examples/pro_attention.yaml         tune its tile
"""

import os

import pypto_pro.language as pl
import torch
from pypto_pro.language import vf

Heads = pl.Tensor[[pl.DYNAMIC, pl.DYNAMIC, pl.DYNAMIC, pl.STATIC], pl.DT_FP16]
Pipe, Space = pl.PipeType, pl.MemorySpace
LANES, STRIP = 64, 16  # float32 values in a register, and float16 ones across a strip of NZ
SCORES_READY, WEIGHTS_READY, PRODUCT_READY, PRODUCT_TAKEN = range(4)  # flags between the cores
FIRST, REPEATED = {"dist": pl.StoreDist.FIRST_ELEMENT}, {"dist": pl.LoadDist.BRC_B32}


@pl.vector_function
def weigh(weights, scores, peaks, sums, fades, factor, is_first):
    """A step of the online softmax. `fades` gets the factor by which each row's past shrinks."""
    (rows, keys), strip_rows = scores.shape, weights.shape[0]
    every, halves = vf.create_mask(dtype=pl.DT_FP32), vf.create_mask(dtype=pl.DT_FP16)
    for row in pl.range(rows):
        parts = [
            vf.muls(vf.load_align(scores, row * keys + start), factor, every)
            for start in pl.range(0, keys, LANES)
        ]
        old = (
            vf.full(-1e30, every, pl.DT_FP32) if is_first else vf.load_align(peaks, row, **REPEATED)
        )
        peak = old
        for part in parts:
            peak = vf.max(peak, part, every)
        peak = vf.full(vf.reduce_max(peak, every), every)
        parts = [vf.exp_sub(part, peak, every) for part in parts]
        total, fade = parts[0], vf.exp_sub(old, peak, every)
        for part in parts[1:]:
            total = vf.add(total, part, every)
        total = vf.reduce_sum(total, every)
        if not is_first:
            total = vf.add(total, vf.mul(vf.load_align(sums, row, **REPEATED), fade, every), every)
        for tile, figure in ((peaks, peak), (sums, total), (fades, fade)):
            vf.store_align(tile + row, figure, every, **FIRST)
        for pair in pl.range(0, len(parts), 2):
            narrow = [vf.astype(part, every, dtype=pl.DT_FP16) for part in parts[pair : pair + 2]]
            vf.store_align(
                weights + pair * LANES * strip_rows + row * STRIP,
                vf.de_interleave(*narrow)[0],
                halves,
                data_copy_mode=pl.DataCopyMode.DATA_BLOCK_COPY,
                block_stride=strip_rows,
            )


def allocator():
    """A function that makes groups of tiles one after another, each slot with its own mutex."""
    free, mutexes = dict.fromkeys(Space, 0), iter(range(32))

    def group(space, shape, dtype, slots=1, **layout):
        kind = pl.TileType(shape, dtype, space, **layout)
        ids = [next(mutexes) for _ in range(slots)]
        tiles = pl.make_tile_group(type=kind, addrs=free[space], mutex_ids=ids)
        free[space] += slots * shape[0] * shape[1] * (4 if dtype == pl.DT_FP32 else 2)
        return tiles

    return group


def make_attention(block=(128, 128), cores=28):
    """`block` has the queries and the keys of a tile of scores. The keys are a multiple of 128."""
    rows, keys = block
    half = rows // 2

    def cube_side(q, k, v, tasks, group, shared):
        size, steps = q.shape[3], k.shape[2] // keys
        query = group(Space.Mat, [rows, size], pl.DT_FP16).next()
        k_tiles = group(Space.Mat, [size, keys], pl.DT_FP16, 2, layout=pl.ZN)
        v_tiles = group(Space.Mat, [keys, size], pl.DT_FP16, 2)
        lefts = group(Space.Left, [rows, size], pl.DT_FP16, 2)
        rights = group(Space.Right, [size, size], pl.DT_FP16, 2)
        totals = group(Space.Acc, [rows, size], pl.DT_FP32, 2)

        def to_vector_cores(tile):
            pl.move(tile, totals.current(), acc_to_vec_mode=pl.AccToVecMode.DualModeSplitM)

        for batch, head, top in tasks:
            pl.load(query, q, [batch, head, top, 0])
            for step in pl.range(steps + 1):
                if step < steps:
                    pl.load(k_tiles.next(), k, [batch, head, step * keys, 0], order=[3, 2])
                    scores = shared.scores.next()
                    for side in pl.range(0, keys, size):
                        pl.move(lefts.next(), query)
                        pl.move(rights.next(), k_tiles.current(), [0, side])
                        pl.matmul(totals.next(), lefts.current(), rights.current())
                        to_vector_cores(scores[:, side : side + size])
                    pl.system.set_cross_core(pipe=Pipe.FIX, event_id=SCORES_READY)
                if step > 0:
                    pl.load(v_tiles.next(), v, [batch, head, (step - 1) * keys, 0])
                    pl.system.wait_cross_core(pipe=Pipe.MTE1, event_id=WEIGHTS_READY)
                    weights, total = shared.weights.next(), totals.next()
                    for done in pl.range(0, keys, size):
                        pl.move(lefts.next(), weights, [0, done])
                        pl.move(rights.next(), v_tiles.current(), [done, 0])
                        if done:
                            pl.matmul_acc(total, total, lefts.current(), rights.current())
                        else:
                            pl.matmul(total, lefts.current(), rights.current())
                    pl.system.wait_cross_core(pipe=Pipe.FIX, event_id=PRODUCT_TAKEN)
                    to_vector_cores(shared.product)
                    pl.system.set_cross_core(pipe=Pipe.FIX, event_id=PRODUCT_READY)

    def vector_side(out, steps, tasks, group, shared):
        size, own_top = out.shape[3], pl.get_subblock_idx() * half
        # The spare row keeps the strips of the weights in different banks.
        spare = {"layout": pl.NZ, "valid_shape": [half, keys]}
        weights = group(Space.Vec, [half + 1, keys], pl.DT_FP16, **spare).next()
        mixed = group(Space.Vec, [half, size], pl.DT_FP32).next()
        result = group(Space.Vec, [half, size], pl.DT_FP16).next()
        peaks, sums = (group(Space.Vec, [half, 1], pl.DT_FP32).next() for _ in range(2))
        fades = group(Space.Vec, [half, 1], pl.DT_FP32, 2)

        pl.system.set_cross_core(pipe=Pipe.V, event_id=PRODUCT_TAKEN)
        for batch, head, top in tasks:
            for step in pl.range(steps + 1):
                if step < steps:
                    pl.system.wait_cross_core(pipe=Pipe.V, event_id=SCORES_READY)
                    figures = peaks, sums, fades[step % 2]
                    weigh(weights, shared.scores.next(), *figures, size**-0.5, step == 0)
                    pl.insert(shared.weights.next(), weights, [own_top, 0])
                    pl.system.set_cross_core(pipe=Pipe.MTE3, event_id=WEIGHTS_READY)
                if step > 0:
                    pl.system.wait_cross_core(pipe=Pipe.V, event_id=PRODUCT_READY)
                    if step == 1:
                        pl.move(mixed, shared.product)
                    else:
                        pl.expand_mul(mixed, mixed, fades[(step - 1) % 2])
                        pl.add(mixed, mixed, shared.product)
                    pl.system.set_cross_core(pipe=Pipe.V, event_id=PRODUCT_TAKEN)
            pl.expand_div(mixed, mixed, sums)
            pl.cast(result, mixed)
            pl.store(out, result, [batch, head, top + own_top, 0])

    @pl.jit
    def attention(q: Heads, k: Heads, v: Heads, out: Heads):
        batches, heads, queries, size = q.shape
        group = allocator()
        shared = pl.make_tuple(
            scores=group(Space.Vec, [half, keys], pl.DT_FP32, 2),
            product=group(Space.Vec, [half, size], pl.DT_FP32).next(),
            weights=group(Space.Mat, [rows, keys], pl.DT_FP16, 2),
        )
        down, block_index = queries // rows, pl.get_block_idx() // pl.get_subblock_num()
        tasks = [
            (task // (heads * down), task // down % heads, task % down * rows)
            for task in pl.range(block_index, batches * heads * down, pl.get_block_num())
        ]
        with pl.section_cube():
            cube_side(q, k, v, tasks, group, shared)
        with pl.section_vector():
            vector_side(out, k.shape[2] // keys, tasks, group, shared)

    return attention[cores]


if __name__ == "__main__":
    device = f"npu:{os.environ.get('TILE_FWK_DEVICE_ID', 0)}"
    inputs = torch.randn(3, 1, 32, 512, 128).half()
    result = torch.empty(1, 32, 512, 128, dtype=torch.float16, device=device)
    make_attention()(*inputs.to(device), result)
    expected = torch.nn.functional.scaled_dot_product_attention(*inputs.float())
    torch.testing.assert_close(result.cpu().float(), expected, rtol=2e-3, atol=1e-3)
    print("attention agrees with torch")
