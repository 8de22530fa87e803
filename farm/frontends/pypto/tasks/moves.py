"""Vector work that shares no task with other ops: moves by index, sorts, and changed dtypes."""

from __future__ import annotations

from dataclasses import replace
from math import prod

from farm.device_sim import Buffer, Builder, TileSpec, View, clipped, minimum
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.device_sim.scalars import ceil_div
from farm.frontends.pypto.graph import Operation
from farm.kernels.vector.tiling import Grid

_MOVED_BYTES = 32 * 1024  # per task, in ops that take no tile from the user
_MOVED_ROWS = 256


def grid_of(op: Operation) -> Grid | None:
    """The tiles of a take, a put or a sort."""
    if op.kind == "sort":
        return Grid(op.values[0].valid, op.tile, (0, 1), (0, 1))
    if op.kind not in ("take", "put"):
        return None
    (count,), width = op.values[1].valid, op.values[0].valid[1]
    columns = min(width, _MOVED_BYTES // ELEMENT_TYPES[op.dtype].size_bytes)
    rows = min(count, _MOVED_ROWS, _MOVED_BYTES // (columns * ELEMENT_TYPES[op.dtype].size_bytes))
    return Grid((count, width), (min(rows, *op.tile[:1], count), columns), (0, 1), (0, 1))


def move_rows(
    builder: Builder,
    op: Operation,
    result: View,
    source: View,
    indices: View,
    pages: View | None = None,
) -> None:
    """take: result[r] = source[indices[r]]. put: result[indices[r]] = source[r].

    With `pages`, an index counts the rows of those pages in turn.
    """
    grid = grid_of(op)
    assert grid
    (count, width), (rows, columns) = grid.shape, grid.tile
    across = ceil_div(width, columns)
    tasks = ceil_div(count, rows) * across
    specs = [TileSpec(op.name, (rows, columns), op.dtype)]
    specs += [TileSpec(op.values[1].base.name, (rows,), "int32")]
    if pages:
        specs += [TileSpec("page", (rows,), "int32")]
        specs += [TileSpec(op.values[2].base.name, op.values[2].valid, "int32")]
    with builder.cores("vector", tasks):
        data, index, *for_pages = builder.buffers("ub", specs, 1)
        for task in builder.tasks(tasks):
            top, side = task // across * rows, task % across * columns
            shape = (clipped(top, rows, count), clipped(side, columns, width))
            tile, chosen = data.next(shape), index.next(shape[:1])
            builder.copy(chosen, indices.window([top], shape[:1]))
            if pages:
                page, page_table = for_pages[0].next(shape[:1]), for_pages[1].next()
                builder.copy(page_table, pages)
                _through_pages(builder, chosen, page, page_table, op.options["block_size"])
            table = source if op.kind == "take" else result
            table = table.window((0, side), (table.shape[0], shape[1]))
            if op.kind == "take":
                builder.gather(tile, table, chosen)
                builder.copy(result.window((top, side), shape), tile)
            else:
                builder.copy(tile, source.window((top, side), shape))
                builder.scatter(table, tile, chosen, atomic_add=op.function == "add")


def _through_pages(builder: Builder, rows: View, page: View, table: View, page_rows: int) -> None:
    builder.vector("div", page, rows, page_rows)
    builder.pick(page, table, page)
    builder.vector("mul", page, page, page_rows)
    builder.vector("mod", rows, rows, page_rows)
    builder.vector("add", rows, rows, page)


def sort_pieces(
    builder: Builder, op: Operation, to: View, indices_to: View | None, values: View, *indices: View
) -> None:
    """Store the k best values of each tile's rows, and their indices if those are wanted."""
    (rows, size), (height, width), k = op.values[0].valid, op.tile, op.options["k"]
    across = ceil_div(size, width)
    tasks = ceil_div(rows, height) * across
    specs = [
        TileSpec(op.values[0].base.name, op.tile, values.dtype),
        TileSpec("indices", op.tile, "int32"),
        TileSpec("best", (height, k), values.dtype),
        TileSpec("places", (height, k), "int32"),
    ]
    with builder.cores("vector", tasks):
        buffers = builder.buffers("ub", specs, 1)
        for task in builder.tasks(tasks):
            top, piece = task // across * height, task % across
            shape = (clipped(top, height, rows), clipped(piece * width, width, size))
            kept = (shape[0], minimum(k, shape[1]))
            tile, labels, best, places = map(Buffer.next, buffers, (shape, shape, kept, kept))
            builder.copy(tile, values.window((top, piece * width), shape))
            if indices:
                builder.copy(labels, indices[0].window((top, piece * width), shape))
            else:
                builder.vector("iota", labels, piece * width)
            builder.rank(places, tile, labels, largest=op.options["largest"])
            builder.pick(best, tile, places)
            builder.copy(to.window((top, piece * k), kept), best)
            if indices_to:
                builder.pick(places, labels, places)
                builder.copy(indices_to.window((top, piece * k), kept), places)


def reinterpret(builder: Builder, op: Operation, result: View, source: View) -> None:
    """Bytes come into UB as one dtype and leave it as another."""
    total_bytes = prod(op.shape) * ELEMENT_TYPES[op.dtype].size_bytes
    tasks = ceil_div(total_bytes, _MOVED_BYTES)
    with builder.cores("vector", tasks):
        slot = builder.buffer("bytes", "ub", [_MOVED_BYTES], "uint8").current()
        for task in builder.tasks(tasks):
            for tensor in (source, result):
                size = ELEMENT_TYPES[tensor.dtype].size_bytes
                step = _MOVED_BYTES // size
                start = task * step
                shape = (clipped(start, step, total_bytes // size),)
                remote = tensor.restride(shape, (1,), tensor.offset + start)
                tile = replace(slot, dtype=tensor.dtype, shape=shape)
                builder.copy(*((tile, remote) if tensor is source else (remote, tile)))
