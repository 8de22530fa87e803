"""Cuts a graph into tasks, by the rules that PyPTO's compiler was seen to follow.

Every tile starts as a task. A producer's tasks and its consumer's are then joined wherever one
reads another, so a task never waits for another task of its own subgraph.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from math import prod

import numpy as np

from farm.device_sim import isa
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.device_sim.scalars import ceil_div
from farm.frontends.pypto.graph import FUSABLE, Operation, Storage, Value
from farm.frontends.pypto.tasks.dependencies import Work
from farm.frontends.pypto.tasks.options import NO_SCOPE, Merges
from farm.frontends.pypto.tasks.overlaps import Pairs, pairs_of

# The compiler's own estimate of an op on one tile. It steers merging, and is no time of ours.
_OP_CYCLES, _BYTES_PER_CYCLE = 9, 256
_MOST_SEARCHED = 256  # subgraphs, for a path that a merge would close into a cycle


@dataclass(eq=False)
class Subgraph:
    """Pieces of work whose tiles are shared out among the same tasks."""

    # In order, each with the task of each of its tiles. None gives each tile a task of its own.
    works: dict[Work, np.ndarray | None]
    tasks: int
    cycles: int  # the compiler's estimate, for all the tasks together
    producers: dict[Subgraph, None] = field(default_factory=dict)
    consumers: dict[Subgraph, None] = field(default_factory=dict)

    @property
    def first(self) -> Work:
        return next(iter(self.works))

    @property
    def scope(self) -> int:
        return self.first.ops[0].merges.sg_set_scope

    @property
    def idle_tasks(self) -> int:
        """Those that PyPTO schedules, but that have nothing to do here.

        It cuts a whole view into tasks, past its valid part, and copies what the farm need not.
        """
        invalid = round(self.tasks * (min(map(_tiles_per_valid_one, self.works)) - 1))
        return invalid + sum(work.copying_tasks for work in self.works)

    def has_several_tiles_of(self, work: Work) -> bool:
        tasks = self.works[work]
        return tasks is not None and len(tasks) > tasks.max() - tasks.min() + 1

    def tasks_of(self, work: Work, tiles: np.ndarray) -> np.ndarray:
        tasks = self.works[work]
        return tiles if tasks is None else tasks[tiles]

    def renumber(self, numbers: np.ndarray) -> None:
        """Give each task a new number. Tasks that get the same one become one task."""
        self.works = {
            work: numbers if tasks is None else numbers[tasks] for work, tasks in self.works.items()
        }

    def reads(self, producer: Subgraph) -> Pairs | None:
        """The producer's tasks, and those of this one that need them. None if it is not known."""
        found = []
        for work in self.works:
            for source, needs in work.needs.items():
                for op, number, earlier in needs if source in producer.works else ():
                    if number is None or not (work.grid and source.grid):
                        return None
                    is_result = op.values[number].base is earlier
                    box = earlier.target if earlier.target and not is_result else Value.of(earlier)
                    tiles = pairs_of(source.writing(earlier, box), work.reading(op, number))
                    if tiles is None:
                        return None
                    found.append(
                        (producer.tasks_of(source, tiles[0]), self.tasks_of(work, tiles[1]))
                    )
        sources, readers = zip(*found, strict=True)
        return np.concatenate(sources), np.concatenate(readers)


def cut(works: Sequence[Work], options: Merges) -> list[Subgraph]:
    """`works` are one graph's, each after those that it needs."""
    cutter = _Cutter(works, options)
    for rule in (cutter.forced, cutter.only_neighbours, cutter.one_to_one):
        while cutter.apply(rule):
            pass
    places = {work: place for place, work in enumerate(works)}
    for subgraph in cutter.subgraphs:
        subgraph.works = dict(sorted(subgraph.works.items(), key=lambda pair: places[pair[0]]))
    return list(cutter.subgraphs)


def _tiles_per_valid_one(work: Work) -> float:
    op = work.ops[0]
    values = op.values
    if not (op.tiling and work.grid) or all(value.shape == value.valid for value in values):
        return 1
    if op.kind == "matmul":
        sizes = (
            values[0].shape[-1 if op.options["a_trans"] else -2],
            values[1].shape[-2 if op.options["b_trans"] else -1],
        )
        tile = (op.tile[0][0], op.tile[2][0])
        if "pages" in op.options:
            sizes = (sizes[0], op.shape[-1])
        return float(prod(map(ceil_div, sizes, tile)) / prod(work.counts[-2:]))
    if not work.chain:
        return 1
    whole = map(max, zip(*(value.shape for value in values), strict=True))
    return float(max(1, prod(map(ceil_div, whole, op.tiling.tile)) / work.tiles))


def _cycles(work: Work) -> int:
    """A reduction over several tiles folds them together in the task that ends it."""
    total = 0
    for op in work.ops if work.grid and work.kind == "vector" else ():
        source = op.values[0].base if op.values else None
        if op.kind == "reduce" and isinstance(source, Operation) and source.kind == "partial":
            total += source.shape[source.axis] * _op_cycles(source)
        elif op.kind in ("map", "reduce", "sort"):
            total += _op_cycles(op)
        if op.kind in FUSABLE:
            copies = sum(isinstance(box.base, Storage) for box in (*op.values, op.target) if box)
            total += copies and copies * _op_cycles(op)
    return total * work.tiles


def _op_cycles(op: Operation) -> int:
    element_bytes = max(
        ELEMENT_TYPES[t].size_bytes for t in (op.dtype, *(v.dtype for v in op.values))
    )
    return _OP_CYCLES + prod(op.tile) * element_bytes // _BYTES_PER_CYCLE


def _components(pairs: Pairs, producers: int, consumers: int) -> np.ndarray:
    """For the producer's tasks and then the consumer's: which of them hang together."""
    left, right = pairs[0], pairs[1] + producers
    least = np.arange(producers + consumers)
    while not np.array_equal(least[left], least[right]):
        np.minimum.at(least, least[right], least[left])
        np.minimum.at(least, least[left], least[right])
        while not np.array_equal(least, shorter := least[least]):
            least = shorter
    return np.asarray(np.cumsum(least == np.arange(len(least)))[least] - 1)


class _Cutter:
    """Each rule looks at one subgraph, and says whether it has merged it with a neighbour."""

    def __init__(self, works: Sequence[Work], options: Merges) -> None:
        self._options = options
        own = {work: Subgraph({work: None}, work.tiles, _cycles(work)) for work in works}
        for work, subgraph in own.items():
            for producer in filter(None, map(own.get, work.needs)):
                subgraph.producers[producer] = producer.consumers[subgraph] = None
        self.subgraphs = dict.fromkeys(own.values())

    def apply(self, rule: Callable[[Subgraph], bool]) -> bool:
        merged = [rule(each) for each in list(self.subgraphs) if each in self.subgraphs]
        return any(merged)

    def forced(self, consumer: Subgraph) -> bool:
        """Neighbours in one `sg_set_scope` merge, and so does a product that can stay in L1."""
        for producer in consumer.producers:
            is_scoped = producer.scope == consumer.scope != NO_SCOPE
            kinds = {producer.first.kind, consumer.first.kind}
            wanted = is_scoped if kinds == {"vector"} else _stays_in_l1(producer, consumer)
            if wanted and self._merge(producer, consumer):
                return True
        return False

    def one_to_one(self, consumer: Subgraph) -> bool:
        return any(
            producer.tasks == consumer.tasks
            and self._may_merge(producer, consumer)
            and self._merge(producer, consumer, consumer.tasks)
            for producer in consumer.producers
        )

    def only_neighbours(self, subgraph: Subgraph) -> bool:
        """Fewer tasks take in more, if that leaves enough for the cores or either kind is short."""
        edges = [(producer, subgraph) for producer in _only(subgraph.producers)]
        edges += [(subgraph, consumer) for consumer in _only(subgraph.consumers)]
        for edge in edges:
            fewest, most = sorted(side.tasks for side in edge)
            shortest = min(side.cycles / side.tasks for side in edge)
            is_worth_it = (
                fewest == most
                or fewest >= self._options.pg_parallel_lower_bound
                or (fewest > 1 and shortest <= self._options.pg_lower_bound)
            )
            if is_worth_it and self._may_merge(*edge) and self._merge(*edge, fewest):
                return True
        return False

    def _may_merge(self, *sides: Subgraph) -> bool:
        cycles = sum(side.cycles for side in sides) / min(side.tasks for side in sides)
        return cycles <= self._options.pg_upper_bound and all(
            side.first.kind == "vector"
            and side.scope == NO_SCOPE
            and side.first.ops[0].kind != "put"
            for side in sides
        )

    def _merge(self, producer: Subgraph, consumer: Subgraph, fewest: int = 1) -> bool:
        """Unless that would close a cycle, or leave fewer than `fewest` tasks."""
        if not (producer.first.grid and consumer.first.grid) or _has_detour(producer, consumer):
            return False
        if max(producer.tasks, consumer.tasks) > 1:
            if (pairs := consumer.reads(producer)) is None:
                return False
            numbers = _components(pairs, producer.tasks, consumer.tasks)
            if (tasks := int(numbers.max()) + 1) < fewest:
                return False
            consumer.renumber(numbers[producer.tasks :])
            producer.renumber(numbers[: producer.tasks])
            consumer.tasks = tasks
        consumer.works = producer.works | consumer.works
        consumer.cycles += producer.cycles
        del self.subgraphs[producer], consumer.producers[producer], producer.consumers[consumer]
        for earlier in producer.producers:
            del earlier.consumers[producer]
            earlier.consumers[consumer] = consumer.producers[earlier] = None
        for later in producer.consumers:
            del later.producers[producer]
            later.producers[consumer] = consumer.consumers[later] = None
        return True


def _only(neighbours: dict[Subgraph, None]) -> Iterable[Subgraph]:
    return neighbours if len(neighbours) == 1 else ()


def _has_detour(producer: Subgraph, consumer: Subgraph) -> bool:
    """Whether a path leads from one to the other by way of a third, or may do so."""
    if len(producer.consumers) == 1:
        return False
    seen = {each for each in consumer.producers if each is not producer}
    unvisited = list(seen)
    while unvisited and producer not in seen and len(seen) < _MOST_SEARCHED:
        earlier = unvisited.pop().producers.keys() - seen
        seen |= earlier
        unvisited += earlier
    return bool(unvisited) or producer in seen


def _stays_in_l1(producer: Subgraph, consumer: Subgraph) -> bool:
    """A 16-bit product of whole fractals goes from L0C to the next product without leaving."""
    results = {work.ops[0] for work in producer.works if work.kind == "cube"}
    return len(producer.consumers) == 1 and any(
        value.base in results
        and (value.valid, value.frame) == (value.base.shape,) * 2
        and value.rank == 2
        and ELEMENT_TYPES[value.dtype].size_bytes == 2
        and not any(size % isa.FRACTAL_ROWS for size in value.valid)
        for work in consumer.works
        if work.kind == "cube"
        for value in work.ops[0].values
    )
