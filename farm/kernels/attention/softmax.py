"""The vector cores' side of attention: scores become weights, and products are added up."""

from collections.abc import Iterator

from farm.device_sim import Builder, View, minimum
from farm.device_sim.scalars import Int
from farm.kernels.attention.buffers import COLUMNS, ub_specs
from farm.kernels.attention.division import Division, Side, Task
from farm.kernels.attention.merge import Partials
from farm.kernels.attention.workspaces import READY, WEIGHTS_READY, Workspaces
from farm.kernels.handover import HALVES
from farm.kernels.vector.softmax import LOWEST
from farm.ops.case import Case


class OnlineSoftmax(Side):
    """One vector core, which takes half of the rows of its cube core's tiles."""

    def __init__(
        self,
        builder: Builder,
        case: Case,
        division: Division,
        workspaces: Workspaces,
        core: Int,
        result: View | Partials,
    ) -> None:
        self._builder, self._division, self._workspaces = builder, division, workspaces
        self._cube, self._half, self._sizes = core // HALVES, core % HALVES, division.sizes
        self._share, self._band = division.share, division.band
        specs, placed = ub_specs(case, division), workspaces.place_in_ub()
        if self._band < self._share:  # bands are short and follow closely, so they get two slots
            placed = builder.buffers("ub", [spec for spec in specs if spec.name == "product"], 2)
        taken = [buffer.allocation.name for buffer in placed]
        rest = [spec for spec in specs if spec.name not in taken]
        placed += builder.buffers("ub", rest, case.params["buffers"])
        self._buffers = {buffer.allocation.name: buffer for buffer in placed}
        self._top = self._half * self._share
        self._result, self._total = result, self._buffers["total"].current()
        self._columns = {name: self._buffers[name].current() for name in COLUMNS}
        for tile in (self._total, self._columns["sum"]):
            builder.vector("copy", tile, 0.0)

    def _rows(self, task: Task) -> Int:
        return minimum(self._share, task.rows - minimum(self._top, task.rows))

    def _column(self, name: str, rows: Int, first: Int = 0) -> View:
        return self._columns[name].window((first, 0), (rows, 1))

    def begin(self, task: Task) -> None:
        self._builder.vector("copy", self._columns["max"], LOWEST)

    def score(self, task: Task, step: Int, turn: Int) -> None:
        builder, workspaces = self._builder, self._workspaces
        start, keys = self._division.key_range(task, step)
        builder.wait_signal(workspaces.vector_pipe, READY["scores"])
        for first, rows in self._bands(self._rows(task), self._division.score_band):
            top, buffer = self._top + first, self._buffers["scores"]
            scores = workspaces.receive(buffer, self._cube, turn, top, (rows, keys))
            if not workspaces.is_direct:
                builder.vector("mul", scores, scores, workspaces.scale)
            if "mask" in self._buffers:
                self._mask(task, top, start, scores, self._column("piece", rows, first))
            self._weigh(turn, first, scores)
        for half in range(HALVES):
            with builder.when(self._half == half):
                builder.signal("mte3", WEIGHTS_READY + half, "cube", self._cube)

    def _weigh(self, turn: Int, first: Int, scores: View) -> None:
        """Send the cube a band's weights, and leave their sums in the column `piece`."""
        builder, vector, workspaces = self._builder, self._builder.vector, self._workspaces
        row_max, piece, new_scale = (
            self._column(name, scores.shape[0], first) for name in ("max", "piece", "new")
        )
        weights = self._buffers["weights"].next(scores.shape)
        builder.reduce("max", piece, scores, -1)
        vector("max", piece, piece, row_max)
        vector("sub", new_scale, row_max, piece)
        vector("exp", new_scale, new_scale)
        vector("copy", row_max, piece)
        vector("sub", scores, scores, row_max)
        vector("exp", scores, scores)
        if workspaces.is_direct:  # the weights' signal also lets the cube overwrite these scores
            builder.reduce("sum", piece, scores, -1)
        vector("copy", weights, scores)
        workspaces.send_weights(self._cube, turn, self._top + first, weights)
        if not workspaces.is_direct:
            builder.reduce("sum", piece, scores, -1)

    def _mask(self, task: Task, top: Int, start: Int, scores: View, limits: View) -> None:
        """Only a tile that an edge of the mask runs through costs any instructions."""
        sizes, vector, (rows, keys) = self._sizes, self._builder.vector, scores.shape
        is_one_head = self._division.heads == 1
        earliest_query = task.query + top if is_one_head else 0
        own_key = earliest_query + sizes.keys - sizes.queries - start  # counted in this tile

        def hide_beyond(edge: Int, is_last: bool) -> None:
            """`edge` is the last key that the earliest query sees, or else the first."""
            mask = self._buffers["mask"].current(scores.shape)
            key, by_row = self._buffers["key"].current([keys]), limits.transpose()
            vector("iota", key, 0)
            vector("iota", by_row, edge if is_one_head else top)
            if not is_one_head:  # the queries start again with each head
                vector("mod", by_row, by_row, float(sizes.queries))
                vector("add", by_row, by_row, edge)
            vector("le", mask, *((key, limits) if is_last else (limits, key)))
            vector("select", scores, mask, scores, float("-inf"))

        if sizes.is_causal:
            with self._builder.when(own_key < keys - 1):
                hide_beyond(own_key, is_last=True)
        if sizes.window and sizes.queries > 1:
            first_seen = own_key - sizes.window
            with self._builder.when(first_seen + (rows if is_one_head else sizes.queries) > 1):
                hide_beyond(first_seen, is_last=False)

    def add_product(self, task: Task, step: Int, turn: Int) -> None:
        builder, workspaces, buffer = self._builder, self._workspaces, self._buffers["product"]
        builder.wait_signal(workspaces.vector_pipe, READY["product"])
        for first, part in self._parts(task):
            product = workspaces.receive(buffer, self._cube, turn, self._top + first, part.shape)
            builder.vector("mul", part, part, self._column("old", part.shape[0], first))
            builder.vector("add", part, part, product)

    def end_step(self, task: Task) -> None:
        row_sum, piece, old_scale, new_scale = (
            self._column(name, self._rows(task)) for name in ("sum", "piece", "old", "new")
        )
        self._builder.vector("mul", row_sum, row_sum, new_scale)
        self._builder.vector("add", row_sum, row_sum, piece)
        self._builder.vector("copy", old_scale, new_scale)

    def finish(self, task: Task) -> None:
        builder, rows, sizes = self._builder, self._rows(task), self._sizes
        total, row_sum = self._total.window((0, 0), (rows, sizes.v_size)), self._column("sum", rows)
        if isinstance(self._result, Partials):
            row = (task.batch * sizes.heads + task.head) * sizes.queries + task.query + self._top
            self._result.store(builder, task.split, row, self._column("max", rows), row_sum, total)
        else:
            builder.vector("div", total, total, row_sum)
            for first, part in self._parts(task):
                rounded = self._buffers["out"].current(part.shape)
                builder.vector("copy", rounded, part)
                builder.copy(task.rows_of(self._result, self._top + first, part.shape[0]), rounded)
        for tile in (total, row_sum):
            builder.vector("copy", tile, 0.0)

    def _bands(self, rows: Int, band: int) -> Iterator[tuple[Int, Int]]:
        """Each band's first row, and its height."""
        if band == self._share:
            yield 0, rows
            return
        for first in self._builder.loop(0, rows, band):
            yield first, minimum(band, rows - first)

    def _parts(self, task: Task) -> Iterator[tuple[Int, View]]:
        """Each band's first row, and its part of the total."""
        for first, rows in self._bands(self._rows(task), self._band):
            yield first, self._total.window((first, 0), (rows, self._sizes.v_size))
