"""Adds two matrices in PyPTO Pro, loading the next tile while the last is summed and stored.

farm run pro_add.py
"""

import os

import pypto_pro.language as pl
import torch

ELEMENT_BYTES = {pl.DT_FP32: 4, pl.DT_FP16: 2}


def make_add(tile=(16, 512), dtype=pl.DT_FP32, buffers=2, cores=56):
    rows, columns = tile
    group_bytes = buffers * rows * columns * ELEMENT_BYTES[dtype]
    matrix = pl.Tensor[[pl.DYNAMIC, pl.DYNAMIC], dtype]

    @pl.jit
    def add(x: matrix, y: matrix, out: matrix):
        piece = pl.TileType(shape=[rows, columns], dtype=dtype, valid_shape=[-1, -1])
        # A mutex per slot lets one slot be loaded while another is in use.
        ids = list(range(3 * buffers))
        xs = pl.make_tile_group(type=piece, addrs=0, mutex_ids=ids[0::3])
        ys = pl.make_tile_group(type=piece, addrs=group_bytes, mutex_ids=ids[1::3])
        sums = pl.make_tile_group(type=piece, addrs=2 * group_bytes, mutex_ids=ids[2::3])
        height, width = x.shape
        down, across = (height + rows - 1) // rows, (width + columns - 1) // columns

        with pl.section_vector():
            for task in pl.range(pl.get_block_idx(), down * across, pl.get_block_num()):
                top, left = task // across * rows, task % across * columns
                valid = [pl.min(rows, height - top), pl.min(columns, width - left)]
                a, b, total = xs.next(), ys.next(), sums.next()
                pl.set_validshape(a, valid)
                pl.set_validshape(b, valid)
                pl.set_validshape(total, valid)
                pl.load(a, x, [top, left])
                pl.load(b, y, [top, left])
                pl.add(total, a, b)
                pl.store(out, total, [top, left])

    return add[cores]


if __name__ == "__main__":
    device = f"npu:{os.environ.get('TILE_FWK_DEVICE_ID', 0)}"
    x, y = torch.randn(2, 2000, 1000, device=device)
    out = torch.empty_like(x)
    make_add()(x, y, out)
    torch.testing.assert_close(out, x + y)
    print("add matches torch")
