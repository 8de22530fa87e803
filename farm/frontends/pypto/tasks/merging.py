"""Merges tasks of one kind that do not need each other, so that the scheduler has fewer.

The nbuffer and L1 reuse settings say how many merge. Where they are silent, the compiler merges by
itself once there are several tasks for each core.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate

import numpy as np

from farm.frontends.pypto.tasks.dependencies import Work
from farm.frontends.pypto.tasks.options import ANY_NEIGHBOURS, EVERY_KIND, Merges, Setting
from farm.frontends.pypto.tasks.overlaps import MOST_PAIRS
from farm.frontends.pypto.tasks.products import shared_operands
from farm.frontends.pypto.tasks.subgraphs import Subgraph

_TASKS_BEFORE_REUSE = 48  # the first kind of product merges a tile for each 48 tasks of a graph


def merged(subgraphs: Sequence[Subgraph], options: Merges) -> list[Subgraph]:
    """One graph's subgraphs after merging, each after those that it needs."""
    depths = _depths(subgraphs)
    # Twins are of one kind, and at one depth, so none of them needs another.
    kinds: dict[Hashable, dict[int, list[Subgraph]]] = defaultdict(lambda: defaultdict(list))
    for subgraph, depth in depths.items():
        kinds[tuple(map(_form, subgraph.works))][depth].append(subgraph)
    places = {subgraph: place for place, subgraph in enumerate(subgraphs)}
    families = [
        [sorted(twins, key=places.__getitem__) for twins in kind.values()]
        for kind in kinds.values()
    ]
    is_cube = [family[0][0].first.kind == "cube" for family in families]

    plans = []  # twins, and for each of their tasks the one that it becomes
    for number, family in enumerate(families):
        if not is_cube[number]:
            own = sum(map(_tasks, family)) // max(1, options.mg_vec_parallel_lb)
            count = _count(options.vec_nbuffer_setting, number, family, own)
            any_tasks = ANY_NEIGHBOURS in dict(options.vec_nbuffer_setting)
            plans += [(twins, _vector_merges(twins, count, any_tasks)) for twins in family]
    products = [family for family, cube in zip(families, is_cube, strict=True) if cube]
    total = sum(_tasks(twins) if new is None else int(new.max()) + 1 for twins, new in plans)
    total += sum(_tasks(twins) for family in products for twins in family)
    total += sum(subgraph.idle_tasks for subgraph in subgraphs)
    for number, family in enumerate(products):
        own = total // _TASKS_BEFORE_REUSE if number == 0 else 1
        sharing = _count(options.cube_l1_reuse_setting, number, family, own)
        count = _count(options.cube_nbuffer_setting, number, family, 1)
        plans += [(twins, _cube_merges(twins, sharing, count)) for twins in family]
    plans.sort(key=lambda plan: (depths[plan[0][0]], places[plan[0][0]]))
    return [subgraph for twins, new in plans for subgraph in _renumbered(twins, new)]


def _depths(subgraphs: Sequence[Subgraph]) -> dict[Subgraph, int]:
    """In the order in which the settings' keys count: from the last result, its operands first."""
    depths: dict[Subgraph, int] = {}
    unvisited = [subgraph for subgraph in subgraphs if not subgraph.consumers]
    while unvisited:
        producers = unvisited[-1].producers
        if missing := [producer for producer in producers if producer not in depths]:
            unvisited += sorted(missing, key=lambda each: -each.first.ops[0].order)
        else:
            depths[unvisited.pop()] = 1 + max(map(depths.__getitem__, producers), default=0)
    return depths


def _form(work: Work) -> Hashable:
    """What the tasks of one kind have in common."""
    op = work.ops[0]
    if work.kind == "cube" and work.grid:
        depth = op.values[0].valid[-2 if op.options["a_trans"] else -1]
        return work.grid.tile[-2:], op.tile[1], depth, op.dtype, op.options["b_trans"]
    return (work.grid.tile, *((op.kind, op.function) for op in work.ops)) if work.grid else work


def _tasks(twins: Iterable[Subgraph]) -> int:
    return sum(subgraph.tasks for subgraph in twins)


def _count(setting: Setting, number: int, family: list[list[Subgraph]], own: int) -> int:
    """How many tasks of a kind merge. `own` is the compiler's choice."""
    counts = dict(setting)
    labels = (op.merges.label for work in family[0][0].works for op in work.ops)
    keys = (*labels, number, EVERY_KIND) if counts else ()
    return max(1, next((counts[key] for key in keys if key in counts), own))


def _can_merge(twins: Sequence[Subgraph], count: int) -> bool:
    return count > 1 and 1 < _tasks(twins) <= MOST_PAIRS and twins[0].first.grid is not None


def _in_runs(keys: np.ndarray, count: int) -> np.ndarray:
    """New numbers for tasks, which merge `count` at a time with others of their key."""
    order, places = keys.argsort(kind="stable"), np.arange(len(keys))
    ordered = keys[order]
    leaders = np.empty_like(order)
    leaders[order] = order[places - (places - ordered.searchsorted(ordered)) % count]
    return np.asarray(np.cumsum(leaders == places)[leaders] - 1)


def _vector_merges(twins: Sequence[Subgraph], count: int, any_tasks: bool) -> np.ndarray | None:
    """Tasks merge if they share a producer or, where there are fewer of those, a consumer."""
    if not _can_merge(twins, count):
        return None
    if any_tasks:
        return np.arange(_tasks(twins)) // count
    sides = [_first_neighbours(twins, is_producer) for is_producer in (True, False)]
    return _in_runs(min(sides, key=lambda side: side[0])[1], count)


def _first_neighbours(twins: Sequence[Subgraph], is_producer: bool) -> tuple[int, np.ndarray]:
    """How many neighbours the tasks have on one side, and a number for the first of each."""
    starts: dict[Subgraph, int] = {}
    firsts, seen, nobody = [], [], np.iinfo(np.int64).max
    for subgraph in twins:
        first = np.full(subgraph.tasks, nobody)
        for other in subgraph.producers if is_producer else subgraph.consumers:
            pairs = subgraph.reads(other) if is_producer else other.reads(subgraph)
            if pairs is not None:
                theirs, own = pairs if is_producer else pairs[::-1]
                seen.append(theirs + starts.setdefault(other, len(starts) * MOST_PAIRS))
                np.minimum.at(first, own, seen[-1])
        firsts.append(first)
    keys = np.concatenate(firsts)
    alone = np.flatnonzero(keys == nobody)
    keys[alone] = -1 - alone
    return len(np.unique(np.concatenate([*seen, keys]))), keys


def _cube_merges(twins: Sequence[Subgraph], sharing: int, count: int) -> np.ndarray | None:
    """First `sharing` tasks that load the same panel merge, and then any `count` of those."""
    if not _can_merge(twins, sharing * count):
        return None
    keys: list[np.ndarray] = []
    firsts: dict[Hashable, int] = {}  # for each operand, the first of the twins that loads it
    for number, subgraph in enumerate(twins):
        work, tiles = subgraph.first, np.arange(subgraph.tasks)
        sides = shared_operands(work.ops[0]) if len(subgraph.works) == 1 else []
        operands = [(side, work.ops[0].values[side]) for side in sides]
        first = next((firsts[operand] for operand in operands if operand in firsts), number)
        firsts.update(dict.fromkeys(operands, first))
        # The matrices of a batch, and the parts of a split k, have no panel in common.
        rows, columns = work.counts[-2:]
        matrix = tiles // (rows * columns)
        if len(sides) == 2:
            tiles = matrix
        elif sides:
            tiles = matrix * columns + tiles % columns if sides == [1] else tiles // columns
        keys.append(first * MOST_PAIRS + tiles)
    return _in_runs(np.concatenate(keys), sharing) // count


def _renumbered(twins: Sequence[Subgraph], numbers: np.ndarray | None) -> list[Subgraph]:
    """Twins that now share a task become one subgraph."""
    if numbers is None:
        return list(twins)
    ends = list(accumulate(subgraph.tasks for subgraph in twins))
    result: list[Subgraph] = []
    # Tasks are numbered by their first tiles, so a twin shares none with those before it if all
    # numbers from it on are new.
    least_from = np.minimum.accumulate(numbers[::-1])[::-1]
    used = first = 0
    for subgraph, start, end in zip(twins, [0, *ends], ends, strict=False):
        if least_from[start] >= used:
            first = used
            result.append(Subgraph({}, 0, 0))
        used = max(used, int(numbers[start:end].max()) + 1)
        subgraph.renumber(numbers[start:end] - first)
        result[-1].works |= subgraph.works
        result[-1].tasks = used - first
    return result
