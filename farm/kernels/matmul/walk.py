"""The order in which a cube core goes through its share of a matmul."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

from farm.device_sim import Builder, clipped, minimum
from farm.device_sim.scalars import Int
from farm.kernels.matmul.division import Axis
from farm.kernels.matmul.plan import Panels, Plan, Span
from farm.kernels.vector.tiling import unravel


def swizzled(
    number: Int, outer: int, inner: int, width: int, always_snakes: bool = False
) -> tuple[Int, Int]:
    """Tile `number` of a walk in snaking bands, `width` tiles wide along the outer axis."""
    width = min(width, outer)
    if (width == 1 and not always_snakes) or inner == 1:
        row, column = unravel(number, (outer, inner))
        return row, column
    band, within = number // (width * inner), number % (width * inner)
    band_width = clipped(band * width, width, outer)
    step = within // band_width
    return band * width + within % band_width, step + band % 2 * (inner - 1 - 2 * step)


@dataclass(frozen=True)
class Visit:
    """A range of k that a task sums before it stores."""

    batch: Sequence[Int]
    split: Int
    done: Int  # how much of its share of k the task has stored already
    k_start: Int
    k_stop: Int


class Walk:
    """The loops alone. Subclasses do the work, in `load`, `multiply` and `finish`.

    Vector cores that serve a cube core take the same walk, so the two agree on which tile is next.
    """

    def __init__(self, builder: Builder, plan: Plan) -> None:
        self.builder, self.plan = builder, plan

    def load(self, panels: Panels, matrix: Sequence[Int], span: Span, k: Int, depth: Int) -> None:
        """The cube needs its next panel of A or of B."""

    def multiply(
        self,
        rows: Span,
        columns: Span,
        places: Sequence[tuple[Int, Int]],
        k: Int,
        done: Int,
        depth: Int,
    ) -> None:
        """One L0 depth of a block. `places` says where it starts in the panels of A and of B."""

    def finish(self, visit: Visit, rows: Span, columns: Span) -> None:
        """A block of accumulators holds its sums."""

    def tasks(self, count: int) -> Iterator[Int]:
        return self.builder.tasks(count)

    def run(self) -> None:
        plan = self.plan
        patches = (plan.outer_patches, plan.inner_patches)
        counts = (*plan.product.batches, prod(patches), plan.splits)
        sides = [(plan.m, plan.m_patch), (plan.n, plan.n_patch)]
        outer_side, inner_side = sides if plan.m_is_outer else reversed(sides)
        passed = plan.share if plan.k_place == 0 else 1
        for pass_start in self.builder.loop(0, passed, plan.chunk):
            for task in self.tasks(plan.tasks):
                *batch, number, split = unravel(task, counts)
                snakes = plan.target.snakes_plain_order
                place = swizzled(number, *patches, plan.swizzle, snakes)
                for outer in self._tiles_of_patch(*outer_side, place[0]):
                    for visit in self._visits(batch, split, pass_start):
                        if plan.kept:
                            self._load_from(plan.kept, visit, outer, outer, visit.k_start)
                        for inner in self._tiles_of_patch(*inner_side, place[1]):
                            spans = (outer, inner) if plan.m_is_outer else (inner, outer)
                            self._tile(visit, *spans)

    def _tiles_of_patch(self, axis: Axis, size: int, patch: Int) -> Iterator[Span]:
        first = patch * size
        for offset in self.builder.loop(clipped(first, size, axis.tiles)):
            yield self.plan.span(axis, first + offset)

    def _visits(self, batch: Sequence[Int], split: Int, pass_start: Int) -> Iterator[Visit]:
        share, chunk = self.plan.share, self.plan.chunk
        share_stop = minimum(split * share + share, self.plan.k.total)
        for step in self.builder.loop(0, share if self.plan.keeps_panel else 1, chunk):
            done = pass_start + step
            k = split * share + done
            with self.builder.when(k < share_stop if chunk < share else 1):
                stop = minimum(k + chunk, share_stop) if chunk < share else share_stop
                yield Visit(batch, split, done, k, stop)

    def _load_from(self, panels: Panels, visit: Visit, rows: Span, columns: Span, k: Int) -> None:
        depth = minimum(panels.depth, visit.k_stop - k)
        if panels is self.plan.a:
            self.load(panels, visit.batch, rows, k, depth)
        else:
            self.load(panels, [*visit.batch, *rows.group], columns, k, depth)

    def _tile(self, visit: Visit, all_rows: Span, all_columns: Span) -> None:
        plan = self.plan
        for panels in (plan.a, plan.b):
            if panels.is_resident and panels is not plan.kept:
                self._load_from(panels, visit, all_rows, all_columns, visit.k_start)
        for rows, columns in self.blocks(all_rows, all_columns):
            self.sum_block(visit, rows, columns)

    def sum_block(self, visit: Visit, rows: Span, columns: Span) -> None:
        """If the halves of n are paired, these columns of each half are summed in turn."""
        for half_start in self.builder.loop(0, self.plan.product.n, self.plan.n.total):
            own_columns = replace(columns, start=columns.start + half_start)
            self.accumulate(visit, rows, own_columns)
            self.finish(visit, rows, own_columns)

    def blocks(self, rows: Span, columns: Span) -> Iterator[tuple[Span, Span]]:
        """The parts of an L1 tile that L0C holds at a time."""
        height, width = self.plan.block_shape
        for some_rows in self._cut(self.plan.m, rows, height):
            for some_columns in self._cut(self.plan.n, columns, width):
                yield some_rows, some_columns

    def _cut(self, axis: Axis, tile: Span, size: int) -> Iterator[Span]:
        for inside in self.builder.loop(0, tile.extent if size < axis.l1 else 1, size):
            is_whole = self.plan.is_whole_in(axis, size)
            extent = size if is_whole else minimum(size, tile.extent - inside)
            yield Span(tile.start + inside, extent, inside, tile.group)

    def accumulate(self, visit: Visit, rows: Span, columns: Span) -> None:
        builder, plan, k0 = self.builder, self.plan, self.plan.k.l0
        for done, room in self._depths(visit.k_stop - visit.k_start):
            k, places = visit.k_start + done, []
            for panels, span in ((plan.a, rows), (plan.b, columns)):
                if panels.is_resident:
                    places.append((span.inside, done))
                    continue
                inside = done % panels.depth if panels.depth > k0 else 0
                with builder.when(inside == 0):
                    self._load_from(panels, visit, rows, columns, k)
                places.append((0, inside))
            depth = clipped(k, k0, plan.k.total) if room is None else minimum(k0, room)
            self.multiply(rows, columns, places, k, done, depth)

    def _depths(self, length: Int) -> Iterator[tuple[Int, Int | None]]:
        """Where each L0 depth starts and, if k0 does not divide a panel, the panel's rest."""
        builder, k = self.builder, self.plan.k
        if k.l1 % k.l0 == 0:
            yield from ((done, None) for done in builder.loop(0, length, k.l0))
            return
        for start in builder.loop(0, length, k.l1):
            depth = minimum(k.l1, length - start)
            for inside in builder.loop(0, depth, k.l0):
                yield start + inside, depth - inside
