"""Fuses ops into stages, and sorts the stages into levels that depend only on earlier levels."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from farm.device_sim import KernelFault
from farm.device_sim.source_lines import Line
from farm.frontends.pypto.graph import FUSABLE, Operation, Shape, Storage, Value
from farm.frontends.pypto.tasks.footprints import NOBODY, Footprints
from farm.frontends.pypto.tasks.unwritten import first_leak
from farm.frontends.tracing.faults import place


@dataclass(eq=False)
class Stage:
    """Ops that run together on each tile of `domain`, or one op of another kind."""

    level: int
    ops: list[Operation]
    domain: Shape
    tile: Shape
    in_place: bool = False  # it overwrites what it reads, so its domain may not grow

    def parts(self) -> list[list[Operation]]:
        """A value that many tiles share is computed first, and by tasks of its own."""
        cut = [axis for axis, size in enumerate(self.domain) if size > self.tile[axis]]
        parts: dict[tuple[bool, ...], list[Operation]] = defaultdict(list)
        for op in self.ops:
            domain = op.domain
            parts[tuple([domain[axis] > 1 for axis in cut])].append(op)
        return [parts[axes] for axes in sorted(parts, key=sum)]


def live_ops(ops: Sequence[Operation]) -> list[Operation]:
    """The ops that write to memory, and those whose results they need, in order."""
    needed: set[Operation | Storage] = set()
    live = []
    for op in sorted(ops, key=lambda op: op.order)[::-1]:
        written = op.target.base if op.target else op
        is_seen = isinstance(written, Storage) and (written.is_shared or not written.is_bypassed)
        if op in needed or written in needed or is_seen:
            live.append(op)
            needed.update(value.base for value in op.values)
    return live[::-1]


def stages_of(
    ops: Sequence[Operation], arguments: Collection[Storage], tolerant: bool
) -> tuple[list[Stage], dict[Operation, list[Operation] | None], list[str]]:
    """The stages, the ops that each op follows in memory, and warnings.

    A hazard raises KernelFault, or if `tolerant` is a warning too.
    """
    scheduler = _Scheduler(ops)
    for number, op in enumerate(ops):
        scheduler.add(number, op)
    leak = first_leak(ops, arguments) if scheduler.reads_unwritten else None
    hazards = [*filter(None, (scheduler.race, leak))]
    if hazards and not tolerant:
        raise KernelFault(hazards[0])
    stages = list(dict.fromkeys(scheduler.stage_of.values()))
    for stage in stages:
        stage.ops.sort(key=lambda op: op.order)
    return stages, scheduler.after, [*scheduler.warnings.values(), *hazards]


def _common_grid(stages: Sequence[Stage]) -> tuple[Shape, Shape] | None:
    """A domain and tile that suit every stage, if each broadcasts to the same ones."""
    cuts = []
    for axis in range(len(stages[0].domain)):
        found = {(s.domain[axis], s.tile[axis]) for s in stages if s.domain[axis] > 1}
        if len(found) > 1:
            return None
        cuts.append(found.pop() if found else (1, 1))
    domain, tile = zip(*cuts, strict=True)
    return None if any(s.in_place and s.domain != domain for s in stages) else (domain, tile)


class _Scheduler:
    def __init__(self, ops: Sequence[Operation]) -> None:
        self.ops = ops
        self.stage_of: dict[Operation, Stage] = {}
        self.after: dict[Operation, list[Operation] | None] = {}
        self.warnings: dict[Line, str] = {}
        self.race: str | None = None
        self.reads_unwritten = False
        self.uses = Counter(value.base for op in ops for value in op.values)
        boxes = defaultdict(list)
        for op in ops:
            for box in (*op.values, op.target):
                if box and isinstance(box.base, Storage):
                    boxes[box.base.memory].append(box)
        self.footprints: dict[Operation | Storage, Footprints] = {}
        for memory, boxes_within in boxes.items():
            if memory.last_write >= 0 or not memory.starts_written:
                footprints = Footprints(boxes_within)
                self.footprints.update(dict.fromkeys(memory.sharers or [memory], footprints))

    def add(self, number: int, op: Operation) -> None:
        level, partners = 0, []
        for value in op.values:
            if isinstance(value.base, Storage):
                level = max(level, self._written_at(value) + 1)
            elif self._fuses(op, value, value.base):
                partners.append(self.stage_of[value.base])
                level = max(level, partners[-1].level)
            else:
                level = max(level, self.stage_of[value.base].level + 1)
        if op.target:
            level = self._writable_at(op, op.target, level, partners)
        stage = self._join(op, level, [s for s in dict.fromkeys(partners) if s.level == level])
        self._note_order(op)
        for value in op.values:
            if value.base in self.footprints:
                self.footprints[value.base].note_read(value, stage.level, number)
        if op.target:
            self.footprints[op.target.base].note_write(op.target, stage.level, number)

    def _note_order(self, op: Operation) -> None:
        boxes = [(value, False) for value in op.values if value.base in self.footprints]
        boxes += [(op.target, True)] if op.target else []
        found = [self.footprints[box.base].users(box, writes) for box, writes in boxes]
        if None in found:
            self.after[op] = None
        elif found:
            self.after[op] = [self.ops[n] for numbers in found for n in sorted(numbers or ())]

    def _fuses(self, op: Operation, value: Value, producer: Operation) -> bool:
        if op.kind not in FUSABLE or value.valid != producer.shape or not value.is_whole:
            return False
        if op.graph is not producer.graph:
            return False
        if producer.kind in ("matmul", "scan", "thin"):  # it can store straight into a target
            is_plain_write = op.kind == "write" and op.function != "add"
            return is_plain_write and self.uses[producer] == 1
        in_reach = op.kind == "write" or op.merges.sg_set_scope == producer.merges.sg_set_scope
        return producer.kind in ("map", "reduce") and in_reach

    def _join(self, op: Operation, level: int, partners: list[Stage]) -> Stage:
        stage = Stage(level, [op], op.domain, op.tile)
        if partners and op.kind == "write":
            stage = partners[0]
            stage.ops.append(op)
        elif partners and (grid := _common_grid([stage, *partners])):
            stage, *others = sorted([*partners, stage], key=lambda s: -len(s.ops))
            stage.domain, stage.tile = grid
            for other in others:
                stage.ops += other.ops
                stage.in_place |= other.in_place
                self.stage_of.update(dict.fromkeys(other.ops, stage))
        elif partners:
            stage.level += 1
        self.stage_of[op] = stage
        return stage

    def _written_at(self, value: Value) -> int:
        storage = value.base
        assert isinstance(storage, Storage)
        if (footprints := self.footprints.get(storage)) is None:
            return NOBODY
        levels = footprints.write_level[footprints.cells[value]]
        self.reads_unwritten |= not storage.starts_written and levels.min() == NOBODY
        return int(levels.max())

    def _writable_at(self, op: Operation, target: Value, level: int, partners: list[Stage]) -> int:
        footprints = self.footprints[target.base]
        cells = footprints.cells[target]
        written, read = footprints.write_level[cells].max(), footprints.read_level[cells].max()
        if op.function == "add":
            self._written_at(target)
        elif op.kind == "write" and written != NOBODY:
            for writer in np.unique(footprints.writer[cells]):
                if writer != NOBODY:
                    self.race = self.race or _race(self.ops[writer], op, target, read > written)
                    if read <= written:
                        self._note_lost_write(self.ops[writer], op, target)
        level = max(level, int(written) + 1)
        if read == level and op.function != "add" and partners and partners[0].level == level:
            readers = np.unique(footprints.reader[cells])
            if len(readers) == 1 and readers[0] >= 0:
                stage, reader = partners[0], self.ops[readers[0]]
                reads = (value for value in reader.values if value.memory is target.memory)
                same = all(value == target or value.is_alias_of(target) for value in reads)
                same &= reader.kind in FUSABLE and stage.domain == target.valid
                if same and self.stage_of[reader] is stage:
                    stage.in_place = True
                    return level
        return max(level, int(read) + 1)

    def _note_lost_write(self, earlier: Operation, later: Operation, target: Value) -> None:
        """An ordinary loop keeps its order, so this is no race; it is usually a wrong offset."""
        repeats = earlier.line == later.line and earlier.scope != later.scope
        repeats &= earlier.function != "initial"
        if repeats and not target.is_whole and later.line not in self.warnings:
            self.warnings[later.line] = (
                f"{place(later.line)}: two iterations of a loop overlap in {target.region}, "
                "with no read between them; the later one is kept"
            )


def _race(earlier: Operation, later: Operation, target: Value, was_read: bool) -> str | None:
    indices = dict(earlier.iterations)
    clashes = [(indices[loop], i) for loop, i in later.iterations if indices.get(loop, i) != i]
    if earlier.kind != "write":
        return None
    if clashes:
        who = "iterations {} and {} of a parallel loop".format(*clashes[0])
    elif earlier.parallel and later.parallel and not was_read:
        who = "two parallel assembles"
    else:
        return None
    return (
        f"{place(later.line)}: two cores write one element: {who} overlap in {target.region}; "
        f"the other write is at {place(earlier.line)}"
    )
