"""A product's tiles on the cube. Each is one L0 tile of the result, whatever the L1 sizes are."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from farm.device_sim import Buffer, Builder, View
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.device_sim.scalars import Int, multiply_add, round_up
from farm.frontends.pypto.graph import Operation
from farm.kernels import params_of
from farm.kernels.matmul.cube import Cube
from farm.kernels.matmul.plan import Panels, Plan, Span
from farm.kernels.vector.tiling import Grid
from farm.ops.case import Case
from farm.ops.products.matmul import MATMUL
from farm.ops.products.matmul_product import Product

_PANEL_ALIGNMENT = 32  # elements; no panel in L1 is padded further


def grid_of(op: Operation) -> Grid:
    """With a split k, the result's first axis counts the parts."""
    *leading, m, n = op.shape
    axes = tuple(range(len(op.shape)))
    tile = (*[1] * len(leading), min(m, op.tile[0][0]), min(n, op.tile[2][0]))
    return Grid(op.shape, tile, axes, axes)


def shared_operands(op: Operation) -> list[int]:
    """Of A and B, those whose panels tiles can share.

    A result of its own graph reaches each tile separately, unless it is reshaped or batched.
    """
    return [
        side
        for side, value in enumerate(op.values[: 1 if "pages" in op.options else 2])
        if not (isinstance(value.base, Operation) and value.base.graph is op.graph)
        or value.rank > 2
        or value.frame != value.base.shape
    ]


@dataclass(frozen=True)
class Paged:
    """A matrix whose rows lie in pages. It stands for a View, of which no window leaves a page."""

    first_page: View
    distance: Callable[[Int], Int]  # from the first page to each, in elements

    def window(self, starts: Sequence[Int], shape: Sequence[Int]) -> View:
        page, (top, side) = self.first_page, starts
        offset = self.distance(top // page.shape[0]) + page.offset
        for start, stride in zip((top % page.shape[0], side), page.strides, strict=True):
            offset = multiply_add(start, stride, offset)
        return page.restride(shape, page.strides, offset)


def emit(
    builder: Builder,
    op: Operation,
    views: tuple[View, View, View | Paged],
    bias: View | None,
    buffers: int | str,
    shares_panels: bool,
) -> None:
    """`views` are the result, A and B. With `shares_panels`, a task has several tiles."""
    (out, a, b), splits = views, op.options["split_k"]
    *batches, m, n = op.shape[splits > 1 :]
    k = op.values[0].valid[-2 if op.options["a_trans"] else -1]
    params: dict[str, Any] = {name: param.default for name, param in params_of(MATMUL).items()}
    params |= {**op.options, "buffers": buffers}
    if isinstance(b, View) and len(b.shape) > len(a.shape):  # it has an axis for its 32 B blocks
        params["b_format"] = "nz"
    (m0, _), (k0, *depths), (n0, _) = op.tile
    depths = [depths[0], depths[-1]]
    # Tiles in a row share A. Those that go down a column share B.
    kept = int(n <= n0 or shared_operands(op) == [1])
    if shares_panels:
        whole = list(depths)
        whole[kept] = round_up(k, k0) if splits == 1 else depths[kept]
        widths = (round_up(min(pair), _PANEL_ALIGNMENT) for pair in ((m, m0), (n, n0)))
        slot_elements = sum(width * depth for width, depth in zip(widths, whole, strict=True))
        slots = 2 if isinstance(buffers, str) else buffers
        fits = slots * slot_elements * ELEMENT_TYPES[a.dtype].size_bytes <= builder.profile.l1_bytes
        if fits and not (kept and isinstance(b, Paged)):
            depths = whole
    case = Case((*batches, m, k, n), a.dtype, params, ((m0, m0), (k0, *depths), (n0, n0)), "mnk")
    with builder.cores("cube"):
        plan = Plan(builder, case, Product.of(case), out.dtype, None)
        sums = out if splits > 1 else out.broadcast_to((1, *out.shape))
        # The bias gets its room first, so that the panels take a second slot only if one is left.
        row = builder.buffer("bias", "l1", (1, plan.n.l0), bias.dtype) if bias else None
        cube = _Cube(builder, plan, a, cast(View, b), None, sums)
        if bias and row:
            cube.start_from(bias, row)
        if shares_panels and (panels := (plan.a, plan.b)[kept]).is_resident:
            cube.keep(panels)
        cube.run()


class _Cube(Cube):
    _kept: Panels | None = None

    def start_from(self, bias: View, row: Buffer) -> None:
        self._bias, self._bias_row = bias, row

    def keep(self, panels: Panels) -> None:
        """Load such a panel only if the task's last tile had another."""
        self._kept, self._held = panels, self.builder.variable(-1)

    def tasks(self, count: int) -> Iterator[Int]:
        """The grid has the part of k as its first axis, and the walk has it as its last."""
        splits = self.plan.splits
        for tile in super().tasks(count):
            yield (
                tile
                if splits == 1
                else tile % (count // splits) * splits + tile // (count // splits)
            )

    def load(self, panels: Panels, matrix: Sequence[Int], span: Span, k: Int, depth: Int) -> None:
        if panels is not self._kept:
            super().load(panels, matrix, span, k, depth)
            return
        product = self.plan.product
        which: Int = 0
        sizes = (*product.batches, max(product.m, product.n), product.k)
        for index, size in zip((*matrix, span.start, k), sizes, strict=True):
            which = multiply_add(which, size, index)
        with self.builder.when(self._held.value != which):
            super().load(panels, matrix, span, k, depth)
            self._held.set(which)
