"""Blocked Householder QR on the AI cores.

A vector core factors a panel of columns into reflectors V and a triangle T, whose product is
I + V T V'. The cube cores apply that to strips of the trailing matrix, and a barrier separates the
two. Last, they apply every panel to strips of the identity, which gives Q.
"""

from dataclasses import dataclass
from math import prod
from typing import cast

from farm.device_sim import Buffer, Builder, RuleViolation, TileSpec, View, clipped, isa, minimum
from farm.device_sim.scalars import Int, ceil_div
from farm.device_sim.views import dense_strides
from farm.kernels.qr.panel import factor_panel
from farm.kernels.vector.tiling import cores_for, unravel
from farm.ops.case import Case

_COPY_TILE = (32, 128)  # for the passes that set up the matrices and extract R


@dataclass(frozen=True)
class _Plan:
    case: Case
    panel: int
    rows: int  # of an update tile
    columns: int
    reflectors: View  # V, transposed: batch, reflector, row
    triangles: View  # T: batch, reflector, reflector within its panel


def blocked_qr(builder: Builder, case: Case, a: View, q: View, r: View) -> None:
    *batch, m, n = case.shape
    batches, k = prod(batch), min(m, n)
    a, q, r = (_as_stack(tensor, batches) for tensor in (a, q, r))
    q_columns = _sizes(q)[2]
    if not batches * k:
        _pass(builder, case, q, None, "eq")
        return
    widest = max(n, q_columns)
    panel, rows, columns = map(min, case.tile, (k, m, widest))
    for name, size, whole in (("rows", rows, m), ("columns", columns, widest)):
        if size % isa.FRACTAL_ROWS and size < whole:
            raise RuleViolation(
                "cube_alignment",
                f"an update tile of {size} {name} must be a multiple of {isa.FRACTAL_ROWS} "
                "or span them all",
            )
    work = builder.tensor("work", (batches, m, n), "float32")
    reflectors = builder.tensor("reflectors", (batches, k, m), "float32")
    triangles = builder.tensor("triangles", (batches, k, panel), "float32")
    plan = _Plan(case, panel, rows, columns, reflectors, triangles)

    _pass(builder, case, work, a, None)
    _pass(builder, case, q, None, "eq")
    builder.barrier()
    for first in builder.loop(0, k, panel):
        width = clipped(first, panel, k)
        with builder.cores("vector", cores_for(builder, case, "vector", batches)):
            factor_panel(builder, work, reflectors, triangles, first, width)
        builder.barrier()
        if n > panel:
            _update_trailing(builder, plan, work, first, width)
            builder.barrier()
    _pass(builder, case, r, work, "le")
    _form_q(builder, plan, q, q_columns)


def _sizes(tensor: View) -> tuple[int, ...]:
    return cast(tuple[int, ...], tensor.shape)


def _as_stack(tensor: View, batches: int) -> View:
    shape = (batches, *_sizes(tensor)[-2:])
    return tensor.restride(shape, dense_strides(shape), 0)


def _pass(builder: Builder, case: Case, to: View, source: View | None, keep: str | None) -> None:
    """Copy `source`, or else ones, with zeros wherever `keep(row, column)` is false."""
    batches, m, n = _sizes(to)
    counts = (batches, *map(ceil_div, (m, n), _COPY_TILE))
    tile_shape = height, width = _COPY_TILE
    with builder.cores("vector", _cores(builder, case, "vector", prod(counts))):
        specs = [
            TileSpec("copied", tile_shape, "float32"),
            TileSpec("kept", tile_shape, "bool", False),
            TileSpec("row", (1, height), "float32", False),
            TileSpec("column", (1, width), "float32", False),
        ]
        tiles, masks, row_numbers, column_numbers = builder.buffers(
            "ub", specs, case.params["buffers"]
        )
        for task in builder.tasks(prod(counts)):
            matrix, down, across = unravel(task, counts)
            place = (matrix, top := down * height, left := across * width)
            tile = tiles.next((clipped(top, height, m), clipped(left, width, n)))
            if source is not None:
                builder.copy(tile, source.window(place, tile.shape))
            if keep:
                mask = masks.current(tile.shape)
                row = row_numbers.current((1, tile.shape[0]))
                column = column_numbers.current((1, tile.shape[1]))
                # Counted from the tile's corner, since float32 holds only small integers exactly.
                builder.vector("iota", row, top - left)
                builder.vector("iota", column, 0)
                builder.vector(keep, mask, row.transpose(), column)
                builder.vector("select", tile, mask, 1.0 if source is None else tile, 0.0)
            builder.copy(to.window(place, tile.shape), tile)


def _cores(builder: Builder, case: Case, kind: str, tasks: int) -> int:
    return cores_for(builder, case, kind, max(1, tasks))


def _update_trailing(builder: Builder, plan: _Plan, work: View, first: Int, width: Int) -> None:
    *batch, _, n = plan.case.shape
    batches, start = prod(batch), first + width
    most = batches * ceil_div(n - plan.panel, plan.columns)
    with builder.cores("cube", _cores(builder, plan.case, "cube", most)):
        cube = _Reflection(builder, plan)
        for task in builder.tasks(ceil_div(n - start, plan.columns) * batches):
            left = task // batches * plan.columns + start
            across = minimum(plan.columns, n - left)
            cube.apply(work, task % batches, first, width, left, across, transposed=True)


def _form_q(builder: Builder, plan: _Plan, q: View, q_columns: int) -> None:
    batches, k = prod(plan.case.shape[:-2]), min(plan.case.shape[-2:])
    strips = ceil_div(q_columns, plan.columns)
    with builder.cores("cube", _cores(builder, plan.case, "cube", batches * strips)):
        cube = _Reflection(builder, plan)
        for task in builder.tasks(batches * strips):
            left = (strips - 1 - task // batches) * plan.columns  # the longest tasks go first
            across = clipped(left, plan.columns, q_columns)
            # Later panels meet only zeros in this strip.
            panels = ceil_div(minimum(k, left + across), plan.panel)
            for done in builder.loop(panels):
                first = (panels - 1 - done) * plan.panel
                width = clipped(first, plan.panel, k)
                cube.apply(q, task % batches, first, width, left, across, transposed=False)
                builder.drain()  # the next panel reads what this one added


class _Reflection:
    """A cube core's buffers, and the three products that apply a panel to a strip."""

    def __init__(self, builder: Builder, plan: _Plan) -> None:
        self._builder, self._plan = builder, plan
        panel, rows, columns = plan.panel, plan.rows, plan.columns
        shapes = {
            "strip": (rows, columns),
            "v": (rows, panel),
            "vt": (panel, rows),
            "t": (panel, panel),
            "weights": (panel, columns),
        }
        self._buffers: dict[tuple[str, str], Buffer] = {}
        for memory, names in (
            ("l0a", ("v", "vt", "t")),
            ("l0b", ("strip", "weights")),
            ("l0c", ("strip", "weights")),
            ("l1", ("strip", "vt", "t", "weights")),
        ):
            specs = [TileSpec(n, shapes[n], "float32", n not in ("t", "weights")) for n in names]
            placed = builder.buffers(memory, specs, plan.case.params["buffers"])
            self._buffers |= {(memory, b.allocation.name): b for b in placed}

    def _moved(self, memory: str, name: str, source: View) -> View:
        tile = self._buffers[memory, name].next(source.shape)
        self._builder.copy(tile, source)
        return tile

    def apply(
        self,
        target: View,
        matrix: Int,
        first: Int,
        width: Int,
        left: Int,
        across: Int,
        *,
        transposed: bool,
    ) -> None:
        """strip += V T V' strip, or with T transposed, over the rows from `first` down."""
        builder, plan, moved = self._builder, self._plan, self._moved
        m = plan.case.shape[-2]

        def tiles_at(top: Int) -> tuple[View, View]:
            down = minimum(plan.rows, m - top)
            vt = moved("l1", "vt", plan.reflectors.window((matrix, first, top), (width, down)))
            return vt, target.window((matrix, top, left), (down, across))

        sums = self._buffers["l0c", "weights"].current((width, across))
        for top in builder.loop(first, m, plan.rows):
            vt, strip = tiles_at(top)
            right = moved("l0b", "strip", moved("l1", "strip", strip))
            builder.mmad(sums, moved("l0a", "vt", vt), right, accumulate=top - first)
        t = moved("l1", "t", plan.triangles.window((matrix, first, 0), (width, width)))
        t = moved("l0a", "t", t.transpose() if transposed else t)
        builder.mmad(sums, t, moved("l0b", "weights", moved("l1", "weights", sums)), accumulate=0)
        weights = moved("l0b", "weights", moved("l1", "weights", sums))
        for top in builder.loop(first, m, plan.rows):
            vt, strip = tiles_at(top)
            change = self._buffers["l0c", "strip"].next(strip.shape)
            builder.mmad(change, moved("l0a", "v", vt.transpose()), weights, accumulate=0)
            builder.copy(strip, change, atomic_add=True)
