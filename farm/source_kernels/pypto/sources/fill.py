"""`out[i, j] = i + j`, in PyPTO."""

import pypto


@pypto.frontend.jit
def fill_kernel(out: pypto.Tensor(), tile):
    height, width = out.shape
    pypto.set_vec_tile_shapes(min(tile[0] * tile[1], 8192))
    rows = pypto.reshape(pypto.arange(height), [height, 1])
    columns = pypto.reshape(pypto.arange(width), [1, width])
    pypto.set_vec_tile_shapes(*tile)
    out[:] = pypto.expand_clone(rows, [height, width]) + columns


def fill(out, *, tile):
    fill_kernel(out, tile)
