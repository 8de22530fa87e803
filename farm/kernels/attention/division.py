"""How attention is cut into tasks: a tile's rows of scores, over one split of the keys."""

from dataclasses import dataclass

from farm.device_sim import Builder, RuleViolation, View, clipped, isa, minimum, rules
from farm.device_sim.scalars import Int, ceil_div, maximum
from farm.kernels.handover import HALVES, tasks_of_cube
from farm.kernels.vector.tiling import cores_for, unravel
from farm.ops.attention.sizes import Sizes
from farm.ops.case import Case


@dataclass(frozen=True, eq=False)
class Task:
    batch: Int
    kv_head: Int
    head: Int  # of its first row. Later rows may run on into the group's next heads
    query: Int  # of its first row
    rows: Int
    split: Int
    head_tile: Int  # among those of its group
    first_key: Int  # the first that any of its rows sees. Tiles of keys are counted from there
    key_stop: Int  # one past the last that any of its rows sees
    first_key_tile: Int
    steps: Int  # its tiles of keys, which may be none

    def rows_of(self, tensor: View, skipped: Int, count: Int) -> View:
        """Some of the task's rows of Q or of the output, where one head's follow another's."""
        first = tensor.window((self.batch, self.head, self.query + skipped, 0), ())
        return tensor.restride((count, tensor.shape[-1]), tensor.strides[-2:], first.offset)


class Side:
    """What one kind of core does on its walk. A step's `turn` chooses the slots that it uses."""

    def begin(self, task: Task) -> None:
        """The last task may still lack its last product."""

    def score(self, task: Task, step: Int, turn: Int) -> None:
        """Form a tile of scores, or turn it into weights."""

    def add_product(self, task: Task, step: Int, turn: Int) -> None:
        """Multiply a step's weights by V, or add the result to the total."""

    def end_step(self, task: Task) -> None:
        """All earlier tasks are finished by now."""

    def finish(self, task: Task) -> None:
        """The total has all of the task's products."""


class Division:
    def __init__(self, builder: Builder, case: Case, most_scores: int | None = None) -> None:
        """With `most_scores`, UB holds only about so many scores at a time, as a band of rows."""
        self._builder, self._loop_order = builder, case.loop_order
        self.sizes = sizes = Sizes.of(case)
        self.heads, self.queries = sizes.heads_and_queries(case.tile[0])
        span = sizes.span(self.queries)
        self.rows, self.keys = self.heads * self.queries, min(case.tile[1], span)
        if self.keys % isa.FRACTAL_ROWS and self.keys < span:
            raise RuleViolation(
                "cube_alignment",
                f"a tile of {self.keys} keys must be a multiple of {isa.FRACTAL_ROWS} "
                "or span them all",
            )
        # Each vector core takes a share of the rows, and of a product it holds a band at a time.
        self.share, asked = ceil_div(self.rows, HALVES), case.params["product_rows"]
        self.band = self.share if asked == "all" else min(self.share, asked)
        self.score_band = self.share
        if most_scores:
            self.score_band = min(self.share, max(1, most_scores // self.keys))
            self.band = min(self.band, self.score_band)
        self.splits = min(case.params["kv_splits"], ceil_div(span, self.keys))
        self._head_tiles = ceil_div(sizes.group, self.heads)
        self._query_tiles = ceil_div(sizes.queries, self.queries)
        head_tiles = sizes.batches * sizes.kv_heads * self._head_tiles
        builder.warnings += rules.tile_count_warnings(
            (head_tiles, sizes.queries, span), (1, self.queries, self.keys), inputs=3
        )
        self._count = head_tiles * self._query_tiles * self.splits
        most_cores = builder.core_count("vector") // HALVES or 1
        self.cores = cores_for(builder, case, "cube", min(self._count, most_cores))
        # A split may have no steps, and other dispatches start a task only once the last has ended.
        is_static = builder.dispatch == "static"
        self.may_run_on = is_static and self.splits == 1 and self._count > self.cores

    def walk(self, cube: Int, side: Side, runs_on: bool) -> None:
        """Go through the tasks of one cube core, as it and its vector cores both do.

        Scores are a step ahead of products. With `runs_on`, they stay so from one task to the next.
        """
        builder = self._builder
        taken = builder.variable(0) if runs_on else None
        for number in tasks_of_cube(builder, cube, self._count, self.cores):
            task, first_turn = self._task(number), taken.value if taken else 0
            ends_itself = number + self.cores >= self._count if runs_on else 1
            side.begin(task)
            for step in builder.loop(task.steps + ends_itself):
                turn = first_turn + step
                with builder.when(step < task.steps):
                    side.score(task, step, turn)
                with builder.when(step > 0):
                    side.add_product(task, step - 1, turn - 1)
                if runs_on:
                    with builder.when((step == 0) * (number >= self.cores)):
                        last = self._task(number - self.cores)
                        side.add_product(last, last.steps - 1, turn - 1)
                        side.finish(last)
                with builder.when(step < task.steps):
                    side.end_step(task)
            with builder.when(ends_itself):
                side.finish(task)
            if taken:
                taken.set(first_turn + task.steps)

    def _task(self, number: Int) -> Task:
        sizes = self.sizes
        if (sizes.is_causal or sizes.window) and self._query_tiles > 1:
            # Some queries see more keys. Every other wave is dealt backwards to even that out.
            wave, seat = number // self.cores, number % self.cores
            seats = clipped(wave * self.cores, self.cores, self._count)
            number += wave % 2 * (seats - 1 - 2 * seat)
        # Tasks that read the same keys are neighbours, so that they run together and share L2.
        outer = (sizes.batches, sizes.kv_heads, self.splits, self._head_tiles)
        if self._loop_order == "hq":
            *place, query_tile = unravel(number, (*outer, self._query_tiles))
        else:
            query_tile, *place = unravel(number, (self._query_tiles, *outer))
        batch, kv_head, split, head_tile = place
        query, member = query_tile * self.queries, head_tile * self.heads
        queries = clipped(query, self.queries, sizes.queries)
        rows = queries * clipped(member, self.heads, sizes.group)
        key_stop = query + queries + sizes.keys - sizes.queries if sizes.is_causal else sizes.keys
        first_key: Int = 0
        if sizes.window:
            first_key = maximum(0, query + (sizes.keys - sizes.queries - sizes.window))
        key_tiles = ceil_div(key_stop - first_key, self.keys)
        first, stop = (key_tiles * edge // self.splits for edge in (split, split + 1))
        head = kv_head * sizes.group + member
        keys = (first_key, key_stop, first, stop - first)
        return Task(batch, kv_head, head, query, rows, split, head_tile, *keys)

    def key_range(self, task: Task, step: Int) -> tuple[Int, Int]:
        """The first key of one of a task's steps, and how many it has."""
        if self._query_tiles == 1 and (readers := self._head_tiles) > 1:
            # Cores that read the same keys in step would all wait for HBM. Out of step, each
            # fetches its own share of the tiles, and finds the rest in L2.
            done = step - step % readers
            step = done + (step + task.head_tile) % minimum(readers, task.steps - done)
        first = (task.first_key_tile + step) * self.keys + task.first_key
        if self.sizes.window:
            return first, minimum(self.keys, task.key_stop - first)
        return first, clipped(first, self.keys, self.sizes.keys)
