"""A float16 matrix product in PyPTO Pro: global memory to L1, to L0, through the cube, and back.

farm run pro_matmul.py
"""

import os

import pypto_pro.language as pl
import torch

Matrix = pl.Tensor[[pl.DYNAMIC, pl.DYNAMIC], pl.DT_FP16]


def two_slots(space, shape, first_mutex, address=0, dtype=pl.DT_FP16):
    # With `compact`, a tile at the matrix's edge is laid out by its valid shape.
    piece = pl.TileType(shape, dtype, space, valid_shape=[-1, -1], compact=1)
    return pl.make_tile_group(type=piece, addrs=address, mutex_ids=[first_mutex, first_mutex + 1])


def take(group, rows, columns):
    tile = group.next()
    pl.set_validshape(tile, [rows, columns])
    return tile


def make_matmul(tile=((128, 128), (64, 256), (256, 256)), cores=28):
    """`tile` gives an L0 and an L1 size along m, k and n. Only k is larger in L1 here."""
    m0, k0, n0 = (sizes[0] for sizes in tile)
    k1 = tile[1][1]

    @pl.jit
    def matmul(a: Matrix, b: Matrix, out: Matrix):
        a_panels = two_slots(pl.MemorySpace.Mat, [m0, k1], 0)
        b_panels = two_slots(pl.MemorySpace.Mat, [k1, n0], 2, address=2 * m0 * k1 * 2)
        lefts = two_slots(pl.MemorySpace.Left, [m0, k0], 4)
        rights = two_slots(pl.MemorySpace.Right, [k0, n0], 6)
        sums = two_slots(pl.MemorySpace.Acc, [m0, n0], 8, dtype=pl.DT_FP32)
        (height, depth), width = a.shape, b.shape[1]
        down, across = (height + m0 - 1) // m0, (width + n0 - 1) // n0

        with pl.section_cube():
            for task in pl.range(pl.get_block_idx(), down * across, pl.get_block_num()):
                top, side = task // across * m0, task % across * n0
                m, n = pl.min(m0, height - top), pl.min(n0, width - side)
                total = take(sums, m, n)
                for start in pl.range(0, depth, k1):
                    panel = pl.min(k1, depth - start)
                    a_panel, b_panel = take(a_panels, m, panel), take(b_panels, panel, n)
                    pl.load(a_panel, a, [top, start])
                    pl.load(b_panel, b, [start, side])
                    for step in pl.range(0, panel, k0):
                        k = pl.min(k0, panel - step)
                        left, right = take(lefts, m, k), take(rights, k, n)
                        pl.move(left, a_panel, [0, step])
                        pl.move(right, b_panel, [step, 0])
                        if start + step == 0:
                            pl.matmul(total, left, right)
                        else:
                            pl.matmul_acc(total, total, left, right)
                pl.store(out, total, [top, side])

    return matmul[cores]


if __name__ == "__main__":
    device = f"npu:{os.environ.get('TILE_FWK_DEVICE_ID', 0)}"
    a = torch.randn(1000, 600, dtype=torch.float16, device=device)
    b = torch.randn(600, 900, dtype=torch.float16, device=device)
    out = torch.empty(1000, 900, dtype=torch.float16, device=device)
    make_matmul()(a, b, out)
    torch.testing.assert_close(out, (a.float() @ b.float()).half(), rtol=2e-3, atol=2e-3)
    print("matmul matches torch")
