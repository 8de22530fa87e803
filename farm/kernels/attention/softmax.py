"""The vector cores' side of attention: scores become weights, and products are added up."""

from collections.abc import Iterator

from farm.device_sim import Builder, View, minimum
from farm.device_sim.scalars import Int
from farm.kernels.attention.buffers import COLUMNS, ub_specs
from farm.kernels.attention.division import Division, Task
from farm.kernels.attention.merge import Partials
from farm.kernels.attention.workspaces import READY, WEIGHTS_READY, Workspaces
from farm.kernels.handover import HALVES
from farm.kernels.vector.softmax import LOWEST
from farm.ops.case import Case


class OnlineSoftmax:
    """One vector core, which takes half of the rows of its cube core's tiles."""

    def __init__(
        self, builder: Builder, case: Case, division: Division, workspaces: Workspaces, core: Int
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

    def run(self, out: View, partials: Partials | None) -> None:
        builder, vector = self._builder, self._builder.vector
        for task in self._division.tasks(self._cube):
            rows = minimum(self._share, task.rows - minimum(self._top, task.rows))
            row_max, row_sum, _, old_scale, new_scale = self._columns(rows)
            total = self._buffers["total"].current((rows, self._sizes.v_size))
            for tile, number in ((row_max, LOWEST), (row_sum, 0.0), (total, 0.0), (new_scale, 0.0)):
                vector("copy", tile, number)
            for step in builder.loop(task.steps + 1):
                vector("copy", old_scale, new_scale)
                with builder.when(step < task.steps):
                    self._weigh(task, step, rows)
                with builder.when(step > 0):
                    self._add_product(step, total, old_scale)
            if partials:
                head = task.batch * self._sizes.heads + task.head
                row = head * self._sizes.queries + task.query + self._top
                partials.store(builder, task.split, row, row_max, row_sum, total)
                continue
            vector("div", total, total, row_sum)
            for first, part in self._bands(total):
                result = self._buffers["out"].current(part.shape)
                vector("copy", result, part)
                builder.copy(task.rows_of(out, self._top + first, part.shape[0]), result)

    def _columns(self, rows: Int) -> list[View]:
        return [self._buffers[name].current((rows, 1)) for name in COLUMNS]

    def _weigh(self, task: Task, step: Int, rows: Int) -> None:
        builder, vector = self._builder, self._builder.vector
        row_max, row_sum, piece, _, new_scale = self._columns(rows)
        start, keys = self._division.key_range(task, step)
        workspaces = self._workspaces
        builder.wait_signal(workspaces.vector_pipe, READY["scores"])
        scores = workspaces.receive(
            self._buffers["scores"], self._cube, step, self._top, (rows, keys)
        )
        weights = self._buffers["weights"].next((rows, keys))
        if not workspaces.is_direct:
            vector("mul", scores, scores, workspaces.scale)
        if self._sizes.is_causal:
            self._mask_later_keys(task, start, scores, piece)
        builder.reduce("max", piece, scores, -1)
        vector("max", piece, piece, row_max)
        vector("sub", new_scale, row_max, piece)
        vector("exp", new_scale, new_scale)
        vector("copy", row_max, piece)
        vector("sub", scores, scores, row_max)
        vector("exp", scores, scores)
        if workspaces.is_direct:  # the signal below also lets the cube overwrite these scores
            builder.reduce("sum", piece, scores, -1)
        vector("copy", weights, scores)
        workspaces.send_weights(self._cube, step, self._top, weights)
        for half in range(HALVES):
            with builder.when(self._half == half):
                builder.signal("mte3", WEIGHTS_READY + half, "cube", self._cube)
        if not workspaces.is_direct:
            builder.reduce("sum", piece, scores, -1)
        vector("mul", row_sum, row_sum, new_scale)
        vector("add", row_sum, row_sum, piece)

    def _mask_later_keys(self, task: Task, start: Int, scores: View, limits: View) -> None:
        sizes, vector, keys = self._sizes, self._builder.vector, scores.shape[1]
        is_one_head = self._division.heads == 1
        earliest_query = task.query + self._top if is_one_head else 0
        last_seen = earliest_query + sizes.keys - sizes.queries - start
        with self._builder.when(last_seen < keys - 1):
            mask = self._buffers["mask"].current(scores.shape)
            key, by_row = self._buffers["key"].current([keys]), limits.transpose()
            vector("iota", key, 0)
            vector("iota", by_row, last_seen if is_one_head else self._top)
            if not is_one_head:  # the queries start again with each head
                vector("mod", by_row, by_row, float(sizes.queries))
                vector("add", by_row, by_row, last_seen)
            vector("le", mask, key, limits)
            vector("select", scores, mask, scores, float("-inf"))

    def _add_product(self, step: Int, total: View, scale: View) -> None:
        """Rescale the total, and add the product of the step before this one."""
        builder, workspaces, buffer = self._builder, self._workspaces, self._buffers["product"]
        builder.wait_signal(workspaces.vector_pipe, READY["product"])
        for first, part in self._bands(total):
            product = workspaces.receive(
                buffer, self._cube, step - 1, self._top + first, part.shape
            )
            builder.vector("mul", part, part, scale.window((first, 0), (part.shape[0], 1)))
            builder.vector("add", part, part, product)

    def _bands(self, total: View) -> Iterator[tuple[Int, View]]:
        """Each band's first row, and its part of the total."""
        if self._band == self._share:
            yield 0, total
            return
        rows, columns = total.shape
        for first in self._builder.loop(0, rows, self._band):
            yield first, total.window((first, 0), (minimum(self._band, rows - first), columns))
