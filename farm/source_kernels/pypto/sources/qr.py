"""Blocked Householder QR in PyPTO, in float32.

It works on the transposes, so that each column is a row. The vector cores factor a panel one column
at a time, and the cube then applies the whole panel's reflections. A view's shape is fixed, so
masks stand in for the shrinking corner of the matrix.
"""

from types import SimpleNamespace

import pypto

VECTOR_ELEMENTS = 8192


def vector_tile(rows, length):
    columns = min(-(-length // 8) * 8, VECTOR_ELEMENTS)
    return [1, min(rows, VECTOR_ELEMENTS // columns), columns]


def temporary(shape, name):
    """It keeps its value from one loop to the next. Each step on it is a loop, if of one turn."""
    return pypto.tensor(shape, pypto.DT_FP32, name)


def counting(shape):
    """0, 1, 2 and so on, along the one axis of the shape that is longer than 1."""
    pypto.set_vec_tile_shapes(VECTOR_ELEMENTS)
    return pypto.reshape(pypto.arange(0.0, float(max(shape)), 1.0), shape)


def is_from(offsets):
    """1 for the whole numbers from 0 on, and 0 for those below."""
    return pypto.maximum(pypto.minimum(offsets + 1.0, 1.0), 0.0)


def is_zero(offsets):
    return pypto.maximum(pypto.abs(offsets) * -1.0 + 1.0, 0.0)


def row_sums(x):
    return pypto.sum(x, -1, keepdim=True)


def outer(column, row):
    return pypto.expand_clone(column, [row.shape[0], column.shape[1], row.shape[2]]) * row


def reflector(column, offsets):
    """The v for which I - v v' clears the column below the place where `offsets` is 0."""
    rest, at = column * is_from(offsets), is_zero(offsets)
    # Squares of the entries themselves could overflow or vanish.
    x = rest / pypto.maximum(pypto.amax(pypto.abs(rest), -1, keepdim=True), 1e-37)
    length = pypto.copysign(pypto.sqrt(row_sums(x * x)), row_sums(x * at))
    v = x + pypto.expand_clone(length, x.shape) * at
    return v / pypto.sqrt(pypto.maximum(row_sums(v * v) * 0.5, 1e-30))


def factor_panel(work, first, width, places, ys, zs):
    """Puts Y and Z in `ys` and `zs`. The panel's reflections turn a row r into r - r Z' Y."""
    batches, m = work.shape[0], work.shape[2]
    panel, y, z = [temporary([batches, width, m], name) for name in ("panel", "y", "z")]
    for _ in pypto.loop(1):
        panel[:] = pypto.view(work, [batches, width, m], [0, first, 0]) * 1.0
        y[:] = pypto.full([batches, width, m], 0.0, pypto.DT_FP32)
        z[:] = pypto.full([batches, width, m], 0.0, pypto.DT_FP32)
    for j in pypto.loop(width):
        place = pypto.view(places.down, [1, 1, 1], [0, first + j, 0])
        v = reflector(pypto.view(panel, [batches, 1, m], [0, j, 0]), places.across - place)
        own = is_zero(pypto.view(places.down, [1, width, 1], [0, first, 0]) - place)
        own_row = pypto.expand_clone(own, [batches, width, 1])
        earlier = pypto.sum(z * row_sums(y * v), 1, keepdim=True)
        panel[:] = panel - outer(row_sums(panel * v), v)
        y[:] = y + outer(own_row, v)
        z[:] = z + outer(own_row, v - earlier)
    for _ in pypto.loop(1):
        pypto.assemble(y * 1.0, [0, first, 0], ys)
        pypto.assemble(z * 1.0, [0, first, 0], zs)


def reflect(rows, lefts, rights, first, width):
    shape, corner = [rows.shape[0], width, rows.shape[2]], [0, first, 0]
    for _ in pypto.loop(1):
        weights = pypto.matmul(rows, pypto.view(lefts, shape, corner), pypto.DT_FP32, b_trans=True)
        rows[:] = rows - pypto.matmul(weights, pypto.view(rights, shape, corner), pypto.DT_FP32)


def transposed(x):
    pypto.set_vec_tile_shapes(1, 64, 64)
    return pypto.transpose(x, 1, 2)


def differences(places, height, width):
    """Each row's number less each column's."""
    down = pypto.expand_clone(
        pypto.view(places.down, [1, height, 1], [0, 0, 0]), [1, height, width]
    )
    return down - pypto.view(places.across, [1, 1, width], [0, 0, 0])


def factor(a, q, r, tile):
    (batches, m, n), inner, k = a.shape, q.shape[2], min(a.shape[1:])
    width = min(tile[0], k)
    places = SimpleNamespace(down=counting([1, max(m, n), 1]), across=counting([1, 1, m]))
    rows, columns = [-(-size // 16) * 16 for size in tile[1:]]
    work, basis = temporary([batches, n, m], "work"), temporary([batches, inner, m], "basis")
    ys, zs = temporary([batches, k, m], "ys"), temporary([batches, k, m], "zs")
    for _ in pypto.loop(1):
        work[:] = transposed(a)
    pypto.set_vec_tile_shapes(*vector_tile(max(n, inner), m))
    pypto.set_cube_tile_shapes([columns, columns], [32, 128], [rows, rows])
    for _ in pypto.loop(1):
        basis[:] = pypto.expand_clone(is_zero(differences(places, inner, m)), basis.shape)

    whole = k - k % width
    spans = [(0, whole, width)] + [(whole, k, k - whole)] * (whole < k)
    for start, end, size in spans:
        for first in pypto.loop(start, end, size):
            factor_panel(work, first, size, places, ys, zs)
            reflect(work, zs, ys, first, size)
    for start, end, size in spans[::-1]:
        for done in pypto.loop(size, end - start + 1, size):
            reflect(basis, ys, zs, end - done, size)
    for _ in pypto.loop(1):
        lower = pypto.view(work, [batches, n, inner], [0, 0, 0])
        triangle = lower * is_from(differences(places, n, inner))
        q[:] = transposed(basis)
        r[:] = transposed(triangle)


@pypto.frontend.jit
def qr_kernel(a: pypto.Tensor(), q: pypto.Tensor(), r: pypto.Tensor(), tile):
    factor(a, q, r, tile)


def qr(a, q, r, *, tile):
    """`tile` has a panel's width, and then the rows and columns of a tile of the cube's update."""
    qr_kernel(*(x.view(-1, *x.shape[-2:]) for x in (a, q, r)), tile)
