"""Turns a trace into a Program: level by level, with a barrier between two levels."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import prod
from typing import Any

from farm.device_sim import (
    Builder,
    Profile,
    Program,
    RuleViolation,
    TileSpec,
    View,
    clipped,
    limits,
)
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import Int, ceil_div
from farm.device_sim.views import dense_strides
from farm.frontends.kernel import Call
from farm.frontends.pypto.graph import FUSABLE, Op, Storage, Value, place
from farm.frontends.pypto.schedule import live_ops, stages_of
from farm.frontends.pypto.vector_stage import Chain, chains_of, emit_chain
from farm.ops.case import Case
from farm.ops.matmul import MATMUL
from farm.ops.matmul_kernel import tiled_matmul

Work = Chain | list[Op]  # a vector chain, or another op and perhaps the write of its result
_MOVED_BYTES = 32 * 1024  # per task, in ops that take no tile from the user
_MOVED_ROWS = 256


class _DealingBuilder(Builder):
    """Hands out each stage's tasks in turn, starting at the core where the last stage stopped."""

    def __init__(self, profile: Profile, core_limit: int | None) -> None:
        super().__init__(profile, "pypto")
        self.core_limit = core_limit
        self.dealt: Counter[str] = Counter()
        self._block: tuple[str, int, Int] = ("", 1, 0)

    def start_level(self) -> None:
        self.dealt.clear()

    @contextmanager
    def cores(self, kind: str, count: int | None = None, first: int = 0) -> Iterator[Int]:
        limit = self.core_limit or self.core_count(kind)
        if limit > self.core_count(kind) and kind == "cube":
            limit = self.core_count(kind)  # a limit meant for the more numerous vector cores
        wanted = self.dealt[kind] + (count or limit)
        width = limit if limit > self.core_count(kind) else min(limit, wanted)
        with super().cores(kind, width) as core:
            self._block = (kind, width, core)
            yield core

    def tasks(self, count: Int) -> Iterator[Int]:
        kind, width, core = self._block
        turn = self.dealt[kind] % width
        assert isinstance(count, int)
        self.dealt[kind] += count
        if turn == 0:
            yield from super().tasks(count)
            return
        for task in self._text.loop((core + (width - turn)) % width, count, width, count / width):
            for _ in super().tasks(width):  # one turn on each core, to charge for dispatch
                yield task


def lower(
    ops: Sequence[Op], arguments: Mapping[Storage, str], call: Call, warnings: Sequence[str] = ()
) -> Program:
    """`arguments` are the tensors to declare first, with their roles."""
    lowering = _Lowering(live_ops(ops), arguments, call)
    builder = lowering.builder
    builder.warnings += warnings
    for number, level in enumerate(lowering.levels):
        if number:
            builder.barrier()
        builder.start_level()
        for work in level:
            builder.line = line = (work.ops if isinstance(work, Chain) else work)[0].line
            try:
                lowering.emit(work)
            except RuleViolation as violation:
                raise RuleViolation(violation.rule, f"{place(line)}: {violation}") from None
    return limits.short_enough(builder.finish())


class _Lowering:
    def __init__(self, ops: Sequence[Op], arguments: Mapping[Storage, str], call: Call) -> None:
        cores, self.buffers = call.params.get("cores", "all"), call.params.get("buffers", "auto")
        self.builder = _DealingBuilder(call.profile, None if cores == "all" else cores)
        # A task waits for the one before it, so a second slot would have nothing to overlap.
        self.slots = 1 if self.buffers == "auto" else self.buffers
        levels: dict[tuple[int, int], list[Work]] = defaultdict(list)
        self.stored: dict[Op | Storage, None] = {}
        stages, warnings = stages_of(ops)
        self.builder.warnings += warnings
        for stage in stages:
            parts: Sequence[Work] = [stage.ops]
            if stage.ops[0].kind in FUSABLE:
                parts = chains_of(stage.ops, stage.tile, call.profile.ub_bytes, self.slots)
            for number, part in enumerate(parts):
                levels[stage.level, number].append(part)
                members = dict.fromkeys(part.ops if isinstance(part, Chain) else part)
                for op in members:
                    boxes = (*op.values, op.target)
                    self.stored |= {b.base: None for b in boxes if b and b.base not in members}
        self.levels = [levels[key] for key in sorted(levels)]
        self.memory: dict[Op | Storage, View] = {
            storage: self.builder.tensor(storage.name, storage.shape, storage.dtype, role)
            for storage, role in arguments.items()
        }
        self._declare_workspaces()

    def _declare_workspaces(self) -> None:
        """Values of one shape share a tensor, so that a long loop declares only a few."""
        pools = defaultdict(list)
        for base in self.stored:
            if base not in self.memory:
                # The tiler adds up a split product from the start of its tensor.
                alone = isinstance(base, Op) and base.options.get("split_k", 1) > 1
                pools[base.shape, base.dtype, base if alone else None].append(base)
        for number, ((shape, dtype, _), bases) in enumerate(pools.items()):
            pool = self.builder.tensor(f"workspace{number}", (len(bases), *shape), dtype)
            for index, base in enumerate(bases):
                self.memory[base] = pool.window([index, *[0] * len(shape)], shape)

    def locate(self, value: Value) -> View:
        whole, strides = self.memory[value.base], dense_strides(value.frame)
        offset = sum(start * stride for start, stride in zip(value.starts, strides, strict=True))
        own = [0 if axis is None else strides[axis] for axis in value.axes]
        if value.valid[-1] == 1 and 1 not in own:
            own[-1] = 1  # any stride is true of one element, and this one marks the burst's axis
        return whole.restride(value.valid, own, whole.offset + offset)

    def emit(self, work: Work) -> None:
        if isinstance(work, Chain):
            tasks = work.grid.count()
            emit_chain(self.builder, work, tasks, self.slots, self.locate, self.stored.__contains__)
            return
        op = work[0]
        result = self.locate(work[-1].target or Value.of(op))
        emitters: dict[str, Any] = {"matmul": self._matmul, "reinterpret": self._reinterpret}
        emitters.get(op.kind, self._rows)(op, result, *map(self.locate, op.values))

    def _matmul(self, op: Op, out: View, a: View, b: View) -> None:
        *batches, m, n = op.shape
        k = op.values[0].valid[-2 if op.options["a_trans"] else -1]
        params: dict[str, Any] = {name: param.default for name, param in MATMUL.params.items()}
        params |= {**op.options, "buffers": self.buffers, "dispatch": "pypto"}
        a, b = (view.broadcast_to([*batches, *view.shape[-2:]]) for view in (a, b))
        case = Case((*batches, m, k, n), a.dtype, params, op.tile, "mnk")
        tiled_matmul(self.builder, case, a, b, out)

    def _rows(self, op: Op, result: View, source: View, indices: View) -> None:
        """take: result[r] = source[indices[r]]. put: result[indices[r]] = source[r]."""
        builder = self.builder
        (count,), width = op.values[1].valid, op.values[0].valid[1]
        columns = min(width, _MOVED_BYTES // DTYPES[op.dtype].size_bytes)
        row_bytes = columns * DTYPES[op.dtype].size_bytes
        rows = min(count, _MOVED_ROWS, _MOVED_BYTES // row_bytes)
        across = ceil_div(width, columns)
        tasks = ceil_div(count, rows) * across
        specs = [TileSpec("rows", (rows, columns), op.dtype), TileSpec("index", (rows,), "int32")]
        with builder.cores("vector", tasks):
            data, index = builder.buffers("ub", specs, 1)
            for task in builder.tasks(tasks):
                top, side = task // across * rows, task % across * columns
                shape = (clipped(top, rows, count), clipped(side, columns, width))
                tile, chosen = data.next(shape), index.next(shape[:1])
                builder.copy(chosen, indices.window([top], shape[:1]))
                table = source if op.kind == "take" else result
                table = table.window((0, side), (table.shape[0], shape[1]))
                if op.kind == "take":
                    builder.gather(tile, table, chosen)
                    builder.copy(result.window((top, side), shape), tile)
                else:
                    builder.copy(tile, source.window((top, side), shape))
                    builder.scatter(table, tile, chosen, atomic_add=op.function == "add")

    def _reinterpret(self, op: Op, result: View, source: View) -> None:
        """Bytes come into UB as one dtype and leave it as another."""
        builder = self.builder
        total_bytes = prod(op.shape) * DTYPES[op.dtype].size_bytes
        tasks = ceil_div(total_bytes, _MOVED_BYTES)
        with builder.cores("vector", tasks):
            slot = builder.buffer("bytes", "ub", [_MOVED_BYTES], "uint8").current()
            for task in builder.tasks(tasks):
                for tensor in (source, result):
                    size = DTYPES[tensor.dtype].size_bytes
                    step = _MOVED_BYTES // size
                    start = task * step
                    shape = (clipped(start, step, total_bytes // size),)
                    remote = tensor.restride(shape, (1,), tensor.offset + start)
                    tile = replace(slot, dtype=tensor.dtype, shape=shape)
                    builder.copy(*((tile, remote) if tensor is source else (remote, tile)))
