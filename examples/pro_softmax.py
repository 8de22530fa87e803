"""Softmax along rows in PyPTO Pro. A tile holds whole rows.

farm run pro_softmax.py
"""

import os

import pypto_pro.language as pl
import torch

Matrix = pl.Tensor[[pl.DYNAMIC, pl.DYNAMIC], pl.DT_FP32]


def make_softmax(tile=(8, 1024), cores=56):
    rows, columns = tile
    tile_bytes = rows * columns * 4

    @pl.jit
    def softmax(x: Matrix, out: Matrix):
        band = pl.TileType(shape=[rows, columns], dtype=pl.DT_FP32, valid_shape=[-1, -1])
        per_row = pl.TileType(shape=[rows, 1], dtype=pl.DT_FP32, layout=pl.DN)
        bands = pl.make_tile_group(type=band, addrs=0, mutex_ids=[0, 1])
        results = pl.make_tile_group(type=band, addrs=2 * tile_bytes, mutex_ids=[2, 3])
        # Only the vector pipe touches these two, so they need no mutex.
        scratch = pl.make_tile(band, addr=4 * tile_bytes)
        figure = pl.make_tile(per_row, addr=5 * tile_bytes)
        height, width = x.shape

        with pl.section_vector():
            for top in pl.range(pl.get_block_idx() * rows, height, pl.get_block_num() * rows):
                values, result = bands.next(), results.next()
                pl.set_validshape(values, [pl.min(rows, height - top), width])
                pl.set_validshape(result, [pl.min(rows, height - top), width])
                pl.load(values, x, [top, 0])
                pl.maximum(figure, values, scratch, dim=0)  # dim=0: one value per row
                pl.expand_sub(result, values, figure, dim=0)
                pl.exp(result, result)
                pl.sum(figure, result, scratch, dim=0)
                pl.expand_div(result, result, figure, dim=0)
                pl.store(out, result, [top, 0])

    return softmax[cores]


if __name__ == "__main__":
    device = f"npu:{os.environ.get('TILE_FWK_DEVICE_ID', 0)}"
    x = torch.randn(1003, 1000, device=device)
    out = torch.empty_like(x)
    make_softmax()(x, out)
    torch.testing.assert_close(out, x.softmax(-1))
    print("softmax matches torch")
