"""A cube core's work in a matmul: panels into L1, tiles into L0, products, and stores."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from farm.device_sim import Builder, TileSpec, View, minimum, rules
from farm.device_sim.scalars import Int, ceil_div, is_constant
from farm.kernels.handover import Ring
from farm.kernels.matmul.division import Axis
from farm.kernels.matmul.plan import Panels, Plan, Span
from farm.kernels.matmul.walk import Visit, Walk
from farm.ops.products.matmul_product import accumulator_dtype


def _with_room_to_stream(specs: list[TileSpec], plan: Plan, l1_bytes: int) -> list[TileSpec]:
    """If L1 cannot hold two of each panel, the one that is loaded once gives up its second slot."""
    if 2 * sum(spec.slot_bytes("l1") for spec in specs) <= l1_bytes or plan.product.cube_adds_bias:
        return specs
    both = zip(specs, (plan.a, plan.b), strict=True)
    return [replace(spec, streamed=not panels.is_resident) for spec, panels in both]


class Cube(Walk):
    """B comes from a ring if the vector cores widen it, and sums go to one if they finish them.

    Otherwise `sums` has an axis for the splits of k, and then those of the output.
    """

    def __init__(
        self,
        builder: Builder,
        plan: Plan,
        a: View,
        b: View | Ring,
        bias: View | None,
        sums: View | Ring,
    ) -> None:
        super().__init__(builder, plan)
        self._sources, self._bias, self._sums = {plan.a: a, plan.b: b}, bias, sums
        m0, k0, n0, dtype = plan.m.l0, plan.k.l0, plan.n.l0, plan.product.dtype
        slots = plan.slots or "auto"
        (self._left,) = builder.buffers("l0a", [TileSpec("a", (m0, k0), dtype)], slots)
        (self._right,) = builder.buffers("l0b", [TileSpec("b", (k0, n0), dtype)], slots)
        accumulator = TileSpec("c", (m0, n0), accumulator_dtype(dtype))
        count = plan.m_block * plan.n_block * plan.accumulator_sets
        (self._accumulators,) = builder.buffers("l0c", [accumulator], count)
        self._set = builder.rotor(plan.accumulator_sets)
        specs = [TileSpec("a", plan.a.shape, dtype), TileSpec("b", plan.b.shape, dtype)]
        if slots == "auto" and plan.a.is_resident != plan.b.is_resident:
            specs = _with_room_to_stream(specs, plan, builder.profile.l1_bytes)
        a_panels, b_panels = builder.buffers("l1", specs, slots)
        if a_panels.allocation.slots == b_panels.allocation.slots == 1:
            # They are one stage, which is filled and then emptied as a whole.
            b_panels = replace(b_panels, first_lock=a_panels.first_lock)
        self._panels = {plan.a: a_panels, plan.b: b_panels}
        if bias:
            spec = TileSpec("bias", (1, n0), bias.dtype, streamed=False)
            (self._bias_row,) = builder.buffers("l1", [spec])

    def tasks(self, count: int) -> Iterator[Int]:
        """Each task fills its own pipeline, so its loads wait until the last one has left L1.

        Grouped products have many short tasks, and their published kernels do load ahead.
        """
        is_static = self.builder.dispatch == "static"  # any other has waited for all pipes
        for task in super().tasks(count):
            if is_static and not self.plan.product.group_rows:
                self.builder.set_flag("mte1", "mte2", 0)
                self.builder.wait_flag("mte1", "mte2", 0)
            yield task

    def load(self, panels: Panels, matrix: Sequence[Int], span: Span, k: Int, depth: Int) -> None:
        builder, source, is_a = self.builder, self._sources[panels], panels is self.plan.a
        if is_a and not panels.is_resident:
            builder.subtask()
        (top, side), shape = panels.oriented(span.start, k), panels.oriented(span.extent, depth)
        panel = self._panels[panels].next(shape)
        if isinstance(source, Ring):
            builder.copy(panel, source.take(shape))
            source.release()
        elif self.plan.product.is_nz and not is_a:
            # It is stored as columns of 32 B blocks, so the load need not convert it.
            block = rules.block_elements(panel.dtype)
            blocks = (ceil_div(shape[1], block), shape[0], block)
            panel = panel.restride(blocks, (block, *panel.strides), panel.offset)
            builder.copy(panel, source.window([*matrix, side // block, top, 0], blocks))
        else:
            builder.copy(panel, source.window([*matrix, top, side], shape))

    def _piece(self, panels: Panels, start: Int, width: Int, k: Int, depth: Int) -> View:
        """Part of the current panel, with k as its last axis."""
        panel = self._panels[panels].current()
        piece = panel.window(panels.oriented(start, k), panels.oriented(width, depth))
        return piece if panels.k_is_last else piece.transpose()

    def _l0_tiles(self, axis: Axis, span: Span, most: int) -> Iterator[tuple[Int, Int, Int]]:
        """The number, offset and extent of each L0 tile along one side of a block."""
        l0, is_whole = axis.l0, self.plan.is_whole_in(axis, axis.l0)
        for number in self.builder.loop(ceil_div(span.extent, l0) if most > 1 else 1):
            offset = number * l0
            yield number, offset, l0 if is_whole else minimum(l0, span.extent - offset)

    def accumulate(self, visit: Visit, rows: Span, columns: Span) -> None:
        self._first_slot = self._set.next() * (self.plan.m_block * self.plan.n_block)
        super().accumulate(visit, rows, columns)

    def _accumulator(self, i: Int, j: Int, shape: Sequence[Int]) -> View:
        return self._accumulators.slot(self._first_slot + i * self.plan.n_block + j, shape)

    def multiply(
        self,
        rows: Span,
        columns: Span,
        places: Sequence[tuple[Int, Int]],
        k: Int,
        done: Int,
        depth: Int,
    ) -> None:
        builder, plan = self.builder, self.plan
        down, across = plan.m_block, plan.n_block
        (a_start, a_k), (b_start, b_k) = places
        for i, top, height in self._l0_tiles(plan.m, rows, down):
            left = self._left.next((height, depth))
            builder.copy(left, self._piece(plan.a, a_start + top, height, a_k, depth))
            for j, side, width in self._l0_tiles(plan.n, columns, across):
                with builder.when(i == 0 if across == 1 else 1):
                    piece = self._piece(plan.b, b_start + side, width, b_k, depth)
                    builder.copy(self._right.next((depth, width)), piece.transpose())
                result, adds = self._accumulator(i, j, (height, width)), done
                if self._bias:
                    with builder.when(k == 0):
                        row = self._bias_row.current((1, width))
                        builder.copy(row, self._bias.window([columns.start + side], [width]))
                        builder.copy(result, row)
                    adds = done + (k == 0)
                builder.mmad(result, left, self._right.current((depth, width)), accumulate=adds)

    def finish(self, visit: Visit, rows: Span, columns: Span) -> None:
        shape = (rows.extent, columns.extent)
        if isinstance(self._sums, Ring):
            self._store(self._sums.take(shape), rows, columns, adds=0)
            self._sums.release()
        else:
            corner = (visit.split, *visit.batch, rows.start, columns.start)
            self._store(self._sums.window(corner, shape), rows, columns, adds=visit.done)

    def _store(self, to: View, rows: Span, columns: Span, adds: Int) -> None:
        builder, plan = self.builder, self.plan
        for i, top, height in self._l0_tiles(plan.m, rows, plan.m_block):
            for j, side, width in self._l0_tiles(plan.n, columns, plan.n_block):
                result = self._accumulator(i, j, (height, width))
                window = to.window((top, side), (height, width))
                with builder.when(adds == 0):
                    builder.copy(window, result)
                if not is_constant(adds, 0):
                    with builder.when(adds):
                        builder.copy(window, result, atomic_add=True)
