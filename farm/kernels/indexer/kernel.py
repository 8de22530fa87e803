"""The indexer, fused: no query's scores are ever whole in memory.

A cube core forms each head's scores for some queries and a step of keys. Its two vector cores weigh
the heads and add them up, append the results to each query's best so far, and sort when those fill
their room. A key that a query does not see is never appended.
"""

from dataclasses import dataclass

from farm.device_sim import Builder, RuleViolation, TileSpec, View, clipped, isa, minimum
from farm.device_sim.scalars import Int, ceil_div
from farm.kernels.attention.cube import TileProducts
from farm.kernels.handover import HALVES, Ring, ring_workspace, tasks_of_cube
from farm.kernels.indexer.best_keys import Candidates, Lists, merge_lists
from farm.kernels.indexer.plan import Plan
from farm.kernels.vector.tiling import cores_for, unravel
from farm.ops.case import Case


@dataclass(frozen=True, eq=False)
class _Task:
    batch: Int
    query: Int  # its first
    queries: Int
    split: Int
    key_stop: Int  # one past the last key that its last query sees
    steps: Int  # in each of its runs of keys. The last ones may be empty


def indexer(builder: Builder, case: Case, q: View, k: View, weights: View, out: View) -> None:
    plan = Plan.of(case, builder.profile, case.tile[0], case.tile[1], case.params["kv_splits"])
    if plan.keys % isa.FRACTAL_ROWS and plan.keys < case.shape[3]:
        raise RuleViolation(
            "cube_alignment",
            f"a tile of {plan.keys} keys must be a multiple of {isa.FRACTAL_ROWS} or span them all",
        )
    if plan.length > isa.MOST_SORTED:
        raise RuleViolation(
            "tile_form",
            f"a tile's {plan.keys} keys are sorted with the best {case.params['top_k']} so far, "
            f"and a sort takes at most {isa.MOST_SORTED}",
        )
    most_cores = builder.core_count("vector") // HALVES or 1
    cores = cores_for(builder, case, "cube", min(plan.tasks, most_cores))
    slot_shape = (plan.queries * plan.runs * case.shape[1], plan.keys)
    scores = ring_workspace(builder, "scores", cores, slot_shape, "float32")
    lists = Lists.declare(builder, out, plan.splits * plan.runs)
    with builder.cores("cube", cores) as core:
        _score(builder, case, plan, Ring(builder, scores, "cube", core, "fixpipe"), q, k)
    with builder.cores("vector", HALVES * cores) as core:
        ring = Ring(builder, scores, "vector", core, "mte2")
        selection = _Selection(builder, case, plan, ring, weights, lists)
        for number in tasks_of_cube(builder, ring.cube, plan.tasks, cores):
            selection.run(_task(case, plan, number))
    merge_lists(builder, lists, out, HALVES * cores)


def _task(case: Case, plan: Plan, number: Int) -> _Task:
    """Tasks that read the same keys are neighbours. Late queries see most, so they go first."""
    batches, _, all_queries, keys, _ = case.shape
    tiles = ceil_div(all_queries, plan.queries)
    batch, split, tile = unravel(number, (batches, plan.splits, tiles))
    query = (tiles - 1 - tile) * plan.queries
    queries = clipped(query, plan.queries, all_queries)
    key_stop = query + queries + (keys - all_queries) if case.params["causal"] else keys
    steps = ceil_div(key_stop, plan.keys * plan.splits * plan.runs)
    return _Task(batch, query, queries, split, key_stop, steps)


def _first_key(plan: Plan, task: _Task, run: Int) -> Int:
    return (task.split * plan.runs + run) * task.steps * plan.keys


def _score(builder: Builder, case: Case, plan: Plan, ring: Ring, q: View, k: View) -> None:
    """One cube core. A slot of the ring has a row for each head of each query, or of each run."""
    heads, head_size = case.shape[1], case.shape[4]
    products = TileProducts(builder, case, plan.queries * heads, max(plan.loaded_keys, head_size))
    specs = [
        TileSpec("q", (plan.queries * heads, head_size), case.dtype),
        TileSpec("k", (plan.loaded_keys, head_size), case.dtype),
    ]
    q_tiles, k_tiles = builder.buffers("l1", specs, case.params["buffers"])
    for number in builder.tasks(plan.tasks):
        task = _task(case, plan, number)
        query = q_tiles.next((task.queries * heads, head_size))
        start = q.window((task.batch, task.query, 0, 0), ()).offset
        builder.copy(query, q.restride(query.shape, (head_size, 1), start))
        for step in builder.loop(task.steps):
            builder.subtask()
            slot = ring.take((plan.queries * plan.runs * heads, plan.keys))
            for run in builder.loop(plan.runs):
                first = _first_key(plan, task, run) + step * plan.keys
                count = minimum(plan.keys, task.key_stop - first)
                for done in builder.loop(0, count, plan.loaded_keys):
                    key = k_tiles.next((minimum(plan.loaded_keys, count - done), head_size))
                    builder.copy(key, k.window((task.batch, first + done, 0), key.shape))
                    for column, sums in products.parts(query, key.transpose()):
                        to = slot.window((run * heads, done + column), sums.shape)
                        builder.copy(to, sums, relu=True)
            ring.release()


class _Selection:
    """One vector core. It takes half of a task's queries, or one of a single query's two runs."""

    def __init__(
        self, builder: Builder, case: Case, plan: Plan, ring: Ring, weights: View, lists: Lists
    ) -> None:
        self._builder, self._case, self._plan, self._ring = builder, case, plan, ring
        self._weights, self._lists, self._heads = weights, lists, case.shape[1]
        self._run: Int = ring.half if plan.runs > 1 else 0
        self._top: Int = 0 if plan.runs > 1 else ring.half * plan.share
        self._candidates = Candidates(builder, plan.share, plan.length, case.params["top_k"])
        specs = [
            TileSpec("weights", (plan.share, self._heads), case.dtype, streamed=False),
            TileSpec("wide_weights", (plan.share, self._heads), "float32", streamed=False),
            TileSpec("scores", (self._heads, plan.added_keys), "float32"),
        ]
        self._narrow, self._wide, self._scores = builder.buffers(
            "ub", specs, case.params["buffers"]
        )

    def run(self, task: _Task) -> None:
        builder, plan, candidates = self._builder, self._plan, self._candidates
        rows = minimum(plan.share, task.queries - minimum(self._top, task.queries))
        with builder.when(rows > 0):
            narrow = self._narrow.current((rows, self._heads))
            place = (task.batch, task.query + self._top, 0)
            builder.copy(narrow, self._weights.window(place, narrow.shape))
            builder.vector("copy", self._wide.current(narrow.shape), narrow)
        for row in builder.loop(rows):
            candidates.clear(row)
        for first_step in builder.loop(0, task.steps, max(1, plan.sorted_steps)):
            self._add_and_sort(task, rows, first_step)
        for row in builder.loop(rows):
            query = task.batch * self._case.shape[2] + task.query + self._top + row
            candidates.store(row, self._lists, query, task.split * plan.runs + self._run)

    def _add_and_sort(self, task: _Task, rows: Int, first_step: Int) -> None:
        builder, plan, top_k = self._builder, self._plan, self._case.params["top_k"]
        steps = minimum(max(1, plan.sorted_steps), task.steps - first_step)
        # A query that sees any of these keys has seen all of the run's earlier ones.
        held = minimum(top_k, first_step * plan.keys)
        first_key = _first_key(plan, task, self._run) + first_step * plan.keys

        def seen(row: Int) -> Int:
            later_queries = task.queries - 1 - self._top - row
            return task.key_stop - later_queries * self._case.params["causal"] - first_key

        for done in builder.loop(0, steps * plan.keys, plan.keys):
            slot = self._ring.take((plan.queries * plan.runs * self._heads, plan.keys))
            for row in builder.loop(rows):
                self._add_heads(slot, row, minimum(plan.keys, seen(row) - done), held + done)
            self._ring.release()
        for row in builder.loop(rows):
            count = minimum(steps * plan.keys, seen(row))
            with builder.when(count > 0):
                _, keys = self._candidates.scores_and_keys(row, held, count)
                builder.vector("iota", keys, first_key)
                self._candidates.keep_best(row, held + count)

    def _add_heads(self, slot: View, row: Int, keys: Int, place: Int) -> None:
        """Put the scores of a step's first `keys` keys among a query's candidates, at `place`."""
        builder, heads, most = self._builder, self._heads, self._plan.added_keys
        weights = self._wide.current().window((row, 0), (1, heads)).transpose()
        top = (self._ring.half * self._plan.share + row) * heads
        for done in builder.loop(0, keys, most):
            scores = self._scores.next((heads, minimum(most, keys - done)))
            builder.copy(scores, slot.window((top, done), scores.shape))
            builder.vector("mul", scores, scores, weights)
            sums, _ = self._candidates.scores_and_keys(row, place + done, scores.shape[1])
            builder.reduce("sum", sums, scores, 0)
