"""Fused attention with an online softmax.

A cube core forms a tile of scores, its two vector cores turn half of the rows each into weights,
and the cube multiplies those by V. Each side works one tile ahead, so neither waits for the other
in the steady state.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from farm.device_sim import Builder, View, minimum
from farm.device_sim.scalars import Int, ceil_div
from farm.device_sim.views import Buffer
from farm.kernels.attention.buffers import l1_specs, passes_directly
from farm.kernels.attention.cube import TileProducts
from farm.kernels.attention.division import Division, Side, Task
from farm.kernels.attention.merge import Partials, merge_splits
from farm.kernels.attention.softmax import OnlineSoftmax
from farm.kernels.attention.workspaces import READY, WEIGHTS_READY, DirectPaths, Workspaces
from farm.kernels.handover import HALVES
from farm.ops.case import Case


def fused_attention(
    builder: Builder, case: Case, *tensors: View, most_scores: int | None = None
) -> None:
    """`Division` explains `most_scores`."""
    division, (*inputs, out) = Division(builder, case, most_scores), tensors
    # On a 910B, the published times show each task filling and emptying its own pipeline.
    builder.overlaps_tasks = builder.fuses_vector_steps = builder.profile.is_950
    is_direct = passes_directly(case, division, builder.profile)
    workspaces = (DirectPaths if is_direct else Workspaces)(builder, case, division)
    partials, sizes = None, division.sizes
    if division.splits > 1:
        all_rows = sizes.batches * sizes.heads * sizes.queries
        partials = Partials.declare(builder, division.splits, all_rows, sizes.v_size)
    runs_on = builder.overlaps_tasks and division.may_run_on
    with builder.cores("cube", division.cores) as core:
        division.walk(core, _Products(builder, case, division, workspaces, core, inputs), runs_on)
    with builder.cores("vector", HALVES * division.cores) as core:
        softmax = OnlineSoftmax(builder, case, division, workspaces, core, partials or out)
        division.walk(core // HALVES, softmax, runs_on)
    if partials:
        builder.barrier()
        merge_splits(builder, partials, out, HALVES * division.cores)


def _load_keys(
    builder: Builder,
    division: Division,
    block_table: View | None,
    tile: View,
    cache: View,
    task: Task,
    start: Int,
) -> None:
    """Fill a tile from K or V, from the key `start` on. Each page that it touches takes a copy."""
    if block_table is None:
        builder.copy(tile, cache.window((task.batch, task.kv_head, start, 0), tile.shape))
        return
    page_size, tile_keys = division.sizes.page_size, division.keys
    (keys, width), first_page = tile.shape, start // page_size
    starts_anywhere = division.sizes.window > 0
    may_start_mid_page = starts_anywhere or tile_keys % page_size
    # The distance from the start of the first page to the start of the tile.
    lead = start % page_size if may_start_mid_page else 0
    is_in_one_page = page_size % tile_keys == 0 and not starts_anywhere
    for number in builder.loop(1 if is_in_one_page else ceil_div(lead + keys, page_size)):
        skipped = lead * (number == 0) if may_start_mid_page else 0
        done = number * page_size + skipped - lead
        count = minimum(minimum(page_size - skipped, keys - done), min(page_size, tile_keys))
        page = builder.read(block_table, (task.batch, first_page + number))
        builder.copy(
            tile.window((done, 0), (count, width)),
            cache.window((page, task.kv_head, skipped, 0), (count, width)),
        )


def _l1_buffers(
    builder: Builder, case: Case, division: Division, workspaces: Workspaces
) -> list[Buffer]:
    """The L1 buffers of Q, K, V and the weights."""
    (q, k, v, weights), slots = l1_specs(case, division), case.params["buffers"]
    placed = workspaces.place_in_l1()
    unplaced = [weights] * (not placed)
    if not division.sizes.has_v_in_k:
        return builder.buffers("l1", [q, k, v, *unplaced], slots) + placed
    # A tile of K stays for one more step, to be read as V. That takes a further slot.
    if isinstance(slots, str):
        doubled = sum(n * spec.slot_bytes("l1") for n, spec in ((1, q), (3, k), (2, weights)))
        slots = 1 + (doubled <= builder.profile.l1_bytes)
    q_tiles, weight_tiles = builder.buffers("l1", [q, *unplaced], slots) + placed
    (k_tiles,) = builder.buffers("l1", [k], slots + 1)
    return [q_tiles, k_tiles, replace(k_tiles, rotor=builder.rotor(slots + 1)), weight_tiles]


class _Products(Side):
    """One cube core. `inputs` are Q, K, V unless K holds it, and the block table of any pages."""

    def __init__(
        self,
        builder: Builder,
        case: Case,
        division: Division,
        workspaces: Workspaces,
        core: Int,
        inputs: Sequence[View],
    ) -> None:
        self._builder, self._division, self._workspaces = builder, division, workspaces
        self._core, self._sizes, (self._q, self._k, *others) = core, division.sizes, inputs
        sizes = division.sizes
        self._v = None if sizes.has_v_in_k else others[0]
        self._load = partial(_load_keys, builder, division, others[-1] if sizes.page_size else None)
        longest = max(division.keys, sizes.head_size, sizes.v_size)
        self._products = TileProducts(builder, case, division.rows, longest)
        self._q_tiles, self._k_tiles, self._v_tiles, self._weight_tiles = _l1_buffers(
            builder, case, division, workspaces
        )

    def begin(self, task: Task) -> None:
        self._query = self._q_tiles.next((task.rows, self._sizes.head_size))
        self._builder.copy(self._query, task.rows_of(self._q, 0, task.rows))

    def score(self, task: Task, step: Int, turn: Int) -> None:
        self._builder.subtask()
        start, keys = self._division.key_range(task, step)
        key = self._k_tiles.next((keys, self._sizes.head_size))
        self._load(key, self._k, task, start)
        self._multiply("scores", turn, self._query, key.transpose())

    def add_product(self, task: Task, step: Int, turn: Int) -> None:
        start, keys = self._division.key_range(task, step)
        value, workspaces = self._v_tiles.next((keys, self._sizes.v_size)), self._workspaces
        if self._v is not None:
            self._load(value, self._v, task, start)
        for half in range(HALVES):
            self._builder.wait_signal(workspaces.cube_pipe, WEIGHTS_READY + half)
        weight = workspaces.receive(self._weight_tiles, self._core, turn, 0, (task.rows, keys))
        self._multiply("product", turn, weight, value)

    def _multiply(self, name: str, turn: Int, a: View, b: View) -> None:
        for side, total in self._products.parts(a, b):
            self._workspaces.send_sums(name, self._core, turn, side, total)
        for half in range(HALVES):
            self._builder.signal("fixpipe", READY[name], "vector", self._core * HALVES + half)
