"""Swaps the last two axes, in PyPTO."""

import pypto


@pypto.frontend.jit
def transpose_kernel(x: pypto.Tensor(), out: pypto.Tensor(), tile):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = pypto.transpose(x, x.dim - 2, x.dim - 1)


def transpose(x, out, *, tile):
    transpose_kernel(x, out, tile)
