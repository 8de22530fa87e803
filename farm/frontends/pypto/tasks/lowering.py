"""Turns a trace into a Program. Each task waits for those whose results it needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from farm.device_sim import Program, RuleViolation, View, limits, rules
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import ceil_div, round_up
from farm.frontends.kernel import Call
from farm.frontends.pypto.graph import FUSABLE, Operation, Storage, Value
from farm.frontends.pypto.tasks import moves, strips
from farm.frontends.pypto.tasks.dealing import DealingBuilder
from farm.frontends.pypto.tasks.dependencies import TaskGroup, link
from farm.frontends.pypto.tasks.schedule import live_ops, stages_of
from farm.frontends.pypto.tasks.spills import spills_of
from farm.frontends.pypto.tasks.vector_stage import Chain, Chains
from farm.frontends.tracing.faults import place
from farm.kernels import params_of
from farm.kernels.anatomy import Anatomy, Stretch
from farm.kernels.matmul.division import Axis
from farm.kernels.matmul.kernel import tiled_matmul
from farm.kernels.vector.tiling import Grid
from farm.ops.case import Case
from farm.ops.matmul import MATMUL
from farm.ops.tile_forms import Tile

Work = Chain | list[Operation]  # a vector chain, or another op and perhaps the write of its result


def lower(
    ops: Sequence[Operation],
    arguments: Mapping[Storage, str],
    call: Call,
    warnings: Sequence[str] = (),
) -> tuple[Program, Anatomy]:
    """`arguments` are the call's tensors and then any further outputs, with their roles."""
    lowering = _Lowering(live_ops(ops), arguments, call)
    builder, stretches = lowering.builder, []
    builder.warnings += warnings
    groups = [[lowering.group_of(work) for work in level] for level in lowering.levels]
    barriers = link(groups, lowering.after)
    for group in (group for level in groups for group in level):
        group.provide_latches(builder)
    for number, level in enumerate(lowering.levels):
        if number in barriers:
            builder.group = TaskGroup((), None)
            builder.barrier()
        for work, group in zip(level, groups[number], strict=True):
            builder.group, builder.merged, builder.line = group, 1, group.ops[0].line
            address, tasks_before = builder.next_address, builder.dealt.total()
            try:
                lowering.emit(work)
            except RuleViolation as violation:
                message = f"{place(group.ops[0].line)}: {violation}"
                raise RuleViolation(violation.rule, message) from None
            tiling = next((op.tiling for op in group.ops if op.tiling), None)
            stretches.append(Stretch(address, tiling, builder.dealt.total() - tasks_before))
    anatomy = Anatomy(tuple(stretches), spills_of(lowering.stored, arguments))
    return limits.short_enough(builder.finish()), anatomy


class _Lowering:
    def __init__(
        self, ops: Sequence[Operation], arguments: Mapping[Storage, str], call: Call
    ) -> None:
        cores, self.buffers = call.params.get("cores", "all"), call.params.get("buffers", "auto")
        self.builder = DealingBuilder(call.profile, None if cores == "all" else cores)
        levels: dict[tuple[int, int], list[Work]] = defaultdict(list)
        # Each value that passes through global memory, with the first op that needs it there.
        self.stored: dict[Operation | Storage, Operation] = {}
        self.fractals: dict[Storage, View] = {}
        stages, self.after, warnings = stages_of(ops, arguments, call.tolerates_hazards)
        self.builder.warnings += warnings
        chains = Chains(ops, call.profile, self.buffers)
        for stage in stages:
            parts: Sequence[Work] = [stage.ops]
            if stage.ops[0].kind in FUSABLE:
                parts = chains.of(stage.ops, stage.tile)
            for number, part in enumerate(parts):
                levels[stage.level, number].append(part)
                members = dict.fromkeys(part.ops if isinstance(part, Chain) else part)
                for op in members:
                    for box in (*op.values, op.target):
                        if box and box.base not in members:
                            self.stored.setdefault(box.base, op)
        self.levels = [levels[key] for key in sorted(levels)]
        self.memory: dict[Operation | Storage, View] = {}
        self._declare_arguments(list(arguments), call)
        self._declare_workspaces()

    def _declare_arguments(self, storages: Sequence[Storage], call: Call) -> None:
        for memory in call.memories:
            tensor = call.declaration(memory, [storage.name for storage in storages])
            whole = self.builder.tensor(
                tensor.name, tensor.shape or (1,), tensor.dtype, tensor.role
            )
            self.memory.update((storages[number], whole) for number in memory.arguments)
        for extra in storages[len(call.tensors) :]:
            self.memory[extra] = self.builder.tensor(extra.name, extra.shape, extra.dtype, "output")

    def _declare_workspaces(self) -> None:
        """Values of one shape share a tensor, so that a long loop declares only a few."""
        pools = defaultdict(list)
        for base in self.stored:
            if base not in self.memory:
                # The tiler adds up a split product from the start of its tensor.
                alone = isinstance(base, Operation) and base.options.get("split_k", 1) > 1
                pools[base.shape, base.dtype, base if alone else None].append(base)
        for number, ((shape, dtype, _), bases) in enumerate(pools.items()):
            pool = self.builder.tensor(f"workspace{number}", (len(bases), *shape), dtype)
            for index, base in enumerate(bases):
                self.memory[base] = pool.window([index, *[0] * len(shape)], shape)

    def locate(self, value: Value) -> View:
        whole, (offset, strides) = self.memory[value.base], value.address
        if whole.dtype != value.dtype:  # arguments of several dtypes share this memory
            whole = replace(whole, dtype=value.dtype)
        own = list(strides)
        if value.valid[-1] == 1 and 1 not in own:
            own[-1] = 1  # one element can have any stride, and 1 marks the axis of bursts
        return whole.restride(value.valid, own, whole.offset + offset)

    def group_of(self, work: Work) -> TaskGroup:
        if isinstance(work, Chain):
            return TaskGroup(work.ops, work.blocks.grid)
        op = work[0]
        if op.kind != "matmul":
            return TaskGroup(work, None)
        if op.options["split_k"] > 1:  # the tasks that add its parts up wait for this latch
            return TaskGroup(work, None, latch=self.builder.new_latches(1))
        return TaskGroup(work, self._product_grid(op, self._tile_keeping_a(op) is not None))

    def _product_grid(self, op: Operation, shares_a: bool) -> Grid:
        *batches, m, n = op.shape
        rows, columns = Axis(m, *op.tile[0]), Axis(n, *op.tile[2])
        width = ceil_div(
            columns.tiles, ceil_div(columns.tiles, op.merges.sharing_a if shares_a else 1)
        )
        axes = tuple(range(len(op.shape)))
        return Grid(op.shape, (*[1] * len(batches), rows.l1, width * columns.l1), axes, axes)

    def _tile_keeping_a(self, op: Operation) -> Tile | None:
        """With L1 reuse, a task keeps all of its rows of A in L1, if two sets of panels fit."""
        if op.merges.sharing_a == 1 or op.options["split_k"] > 1:
            return None
        (_, m1), (k0, *_, b_depth), (_, n1) = op.tile
        a, (*_, m, n) = op.values[0], op.shape
        depth = round_up(a.valid[-2 if op.options["a_trans"] else -1], k0)
        rows, columns = (round_up(min(pair), 32) for pair in ((m, m1), (n, n1)))
        slots = 2 if self.buffers == "auto" else self.buffers
        size_bytes = slots * (rows * depth + columns * b_depth) * DTYPES[a.dtype].size_bytes
        fits = size_bytes <= self.builder.profile.l1_bytes
        return (op.tile[0], (k0, depth, b_depth), op.tile[2]) if fits else None

    def emit(self, work: Work) -> None:
        if isinstance(work, Chain):
            self.builder.merged = work.ops[0].merges.vector
            work.emit(self.builder, self.locate)
            return
        op = work[0]
        result = self.locate(work[-1].target or Value.of(op))
        operands = list(map(self.locate, op.values))
        if op.kind == "matmul":
            self._matmul(op, result, *operands)
        elif op.kind == "sort":
            indices = self.locate(Value.of(op)) if op in self.stored else None
            moves.sort_pieces(self.builder, op, result, indices, *operands)
        elif op.kind in strips.EMITTERS:
            strips.EMITTERS[op.kind](self.builder, op, result, *operands)
        elif op.kind == "reinterpret":
            moves.reinterpret(self.builder, op, result, *operands)
        else:
            moves.move_rows(self.builder, op, result, *operands)

    def _matmul(self, op: Operation, out: View, a: View, b: View) -> None:
        *batches, m, n = op.shape
        k = op.values[0].valid[-2 if op.options["a_trans"] else -1]
        params: dict[str, Any] = {name: param.default for name, param in params_of(MATMUL).items()}
        params |= {**op.options, "buffers": self.buffers, "dispatch": "pypto"}
        a, b = (view.broadcast_to([*batches, *view.shape[-2:]]) for view in (a, b))
        if fractals := self._in_fractals(op.values[1], b):
            b, params["b_format"] = fractals, "nz"
        tile, order = op.tile, "mnk"
        self.builder.merged = op.merges.cube * op.merges.sharing_a
        if keeping_a := self._tile_keeping_a(op):
            params["core_grid"] = "{}x{}".format(*self._product_grid(op, True).counts[-2:])
            tile, order, self.builder.merged = keeping_a, "mkn", op.merges.cube
        case = Case((*batches, m, k, n), a.dtype, params, tile, order)
        names = (*(value.base.name for value in op.values), op.name)
        self.builder.tile_names = dict(zip("abc", names, strict=True))
        tiled_matmul(self.builder, case, a, b, out)
        self.builder.tile_names = {}

    def _in_fractals(self, value: Value, rows: View) -> View | None:
        """The same matrices in their weight's NZ copy, if they are whole blocks of its rows."""
        base, block = value.base, rules.block_elements(value.dtype)
        if not (isinstance(base, Storage) and base.is_nz and base.last_write < 0):
            return None
        memory = self.memory[base]
        if (memory.shape, memory.dtype) != (base.shape, base.dtype) or value.is_strided:
            return None  # the weight is only a part of a shared memory
        *batches, height, width = rows.shape
        *batch_strides, row_stride, column_stride = rows.strides
        pitch = base.shape[-1]
        top, side = divmod(rows.offset, pitch)  # type: ignore[operator]
        if (row_stride, column_stride, side % block) != (pitch, 1, 0) or value.frame[-1] != pitch:
            return None
        if base.memory not in self.fractals:
            self.fractals[base.memory] = self.builder.in_fractals(memory)
        whole = self.fractals[base.memory]
        strides = [*(stride // pitch * block for stride in batch_strides), *whole.strides]
        shape = [*batches, ceil_div(width, block), height, block]
        return whole.restride(shape, strides, side // block * whole.strides[0] + top * block)
