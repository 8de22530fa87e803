"""Turns a trace into a Program. Each task waits for those whose results it needs."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from farm.device_sim import Program, RuleViolation, View, limits, rules
from farm.device_sim.scalars import Int, ceil_div
from farm.frontends.kernel import Call
from farm.frontends.pypto.graph import FUSABLE, Operation, Storage, Value
from farm.frontends.pypto.tasks import moves, products, strips
from farm.frontends.pypto.tasks.dealing import DealingBuilder
from farm.frontends.pypto.tasks.dependencies import Work, link
from farm.frontends.pypto.tasks.options import Stitching
from farm.frontends.pypto.tasks.ordering import phases_of
from farm.frontends.pypto.tasks.schedule import live_ops, stages_of
from farm.frontends.pypto.tasks.spills import spills_of
from farm.frontends.pypto.tasks.subgraphs import Subgraph
from farm.frontends.pypto.tasks.vector_stage import Chains
from farm.frontends.tracing.faults import place
from farm.kernels.anatomy import Anatomy, Stretch


def lower(
    ops: Sequence[Operation],
    arguments: Mapping[Storage, str],
    call: Call,
    stitching: Stitching,
    warnings: Sequence[str] = (),
) -> tuple[Program, Anatomy]:
    """`arguments` are the call's tensors and then any further outputs, with their roles."""
    lowering = _Lowering(live_ops(ops), arguments, call)
    builder, phases = lowering.builder, phases_of(lowering.works, stitching)
    builder.warnings += warnings
    for subgraphs in phases.values():
        running = {work: subgraph for subgraph in subgraphs for work in subgraph.works}
        for work, subgraph in running.items():
            for producer in work.needs:
                if running.get(producer, subgraph) is not subgraph:
                    work.await_results_of(producer, builder)
        for subgraph in subgraphs:
            builder.share_out(subgraph)
    builder.close_lists()
    last_batch = None
    for (batch, _), subgraphs in phases.items():
        if last_batch is not None:
            builder.end_phase(stitches=batch != last_batch)
        for subgraph in subgraphs:
            lowering.deal(subgraph)
        last_batch = batch
    anatomy = Anatomy(tuple(lowering.stretches), spills_of(lowering.stored, arguments))
    return limits.short_enough(builder.finish()), anatomy


class _Lowering:
    def __init__(
        self, ops: Sequence[Operation], arguments: Mapping[Storage, str], call: Call
    ) -> None:
        cores, self.buffers = call.params.get("cores", "all"), call.params.get("buffers", "auto")
        self.builder = DealingBuilder(call.profile, None if cores == "all" else cores)
        levels: dict[tuple[int, int], list[Work]] = defaultdict(list)
        self.stretches: list[Stretch] = []
        # Each value that passes through global memory, with the first op that needs it there.
        self.stored: dict[Operation | Storage, Operation] = {}
        self.fractals: dict[Storage, View] = {}
        self.page_distances: dict[Operation, Callable[[Int], Int]] = {}
        stages, after, warnings = stages_of(ops, arguments, call.tolerates_hazards)
        self.builder.warnings += warnings
        chains = Chains(ops, call.profile, self.buffers)
        for stage in stages:
            first = stage.ops[0]
            if first.kind in FUSABLE:
                found = (chain for part in stage.parts() for chain in chains.of(part, stage.tile))
                works = [Work(chain.ops, chain.blocks.grid, chain) for chain in found]
            else:
                works = [
                    Work(stage.ops, (products if first.kind == "matmul" else moves).grid_of(first))
                ]
            for number, work in enumerate(works):
                levels[stage.level, number].append(work)
                self._note_memory(work)
        # Work that follows too many ops to await them one by one comes after a barrier.
        crowded = sorted(
            key
            for key, works in levels.items()
            if any(after.get(op, ()) is None for work in works for op in work.ops)
        )
        self.works = [
            (work, bisect_right(crowded, key)) for key in sorted(levels) for work in levels[key]
        ]
        link([work for work, _ in self.works], after)
        self.memory: dict[Operation | Storage, View] = {}
        self._declare_arguments(list(arguments), call)
        self._declare_workspaces()

    def _note_memory(self, work: Work) -> None:
        members = dict.fromkeys(work.ops)
        for op in members:
            for box in (*op.values, op.target):
                if box and box.base not in members:
                    self.stored.setdefault(box.base, op)
            if pages := op.options.get("pages"):
                offsets = [page.address[0] for page in pages]
                self.page_distances[op] = self.builder.listed([at - offsets[0] for at in offsets])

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
                pools[base.shape, base.dtype].append(base)
        for number, ((shape, dtype), bases) in enumerate(pools.items()):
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

    def deal(self, subgraph: Subgraph) -> None:
        """The subgraph's tasks count towards the first tile setter that has a part in it."""
        builder, address = self.builder, self.builder.next_address
        stretches: list[Stretch] = []

        def emit(work: Work) -> None:
            builder.line = work.ops[0].line
            tiling = next((op.tiling for op in work.ops if op.tiling), None)
            stretches.append(Stretch(builder.next_address if stretches else address, tiling, 0))
            try:
                self._emit(work, subgraph.has_several_tiles_of(work))
            except RuleViolation as violation:
                message = f"{place(work.ops[0].line)}: {violation}"
                raise RuleViolation(violation.rule, message) from None

        builder.line, before = subgraph.first.ops[0].line, builder.dealt.total()
        builder.deal(subgraph, emit)
        owner = next((n for n, stretch in enumerate(stretches) if stretch.tiling), 0)
        stretches[owner] = replace(stretches[owner], tasks=builder.dealt.total() - before)
        self.stretches += stretches

    def _emit(self, work: Work, has_several_tiles: bool) -> None:
        if work.chain:
            work.chain.emit(self.builder, self.locate, has_several_tiles and self.buffers == "auto")
            return
        op = work.ops[0]
        result = self.locate(work.ops[-1].target or Value.of(op))
        operands = list(map(self.locate, op.values))
        if op.kind == "matmul":
            self._matmul(op, result, operands, has_several_tiles)
        elif op.kind == "sort":
            indices = self.locate(Value.of(op)) if op in self.stored else None
            moves.sort_pieces(self.builder, op, result, indices, *operands)
        elif op.kind in strips.EMITTERS:
            strips.EMITTERS[op.kind](self.builder, op, result, *operands)
        elif op.kind == "reinterpret":
            moves.reinterpret(self.builder, op, result, *operands)
        else:
            moves.move_rows(self.builder, op, result, *operands)

    def _matmul(
        self, op: Operation, out: View, operands: Sequence[View], shares_panels: bool
    ) -> None:
        batches = op.shape[op.options["split_k"] > 1 : -2]
        choices: dict[str, Any] = {"buffers": self.buffers}
        a = operands[0].broadcast_to([*batches, *operands[0].shape[-2:]])
        b: View | products.Paged
        if pages := op.options.get("pages"):
            b = products.Paged(self.locate(pages[0]), self.page_distances[op])
        else:
            b = operands[1].broadcast_to([*batches, *operands[1].shape[-2:]])
            if fractals := self._in_fractals(op.values[1], b):
                b, choices["b_format"] = fractals, "nz"
        names = (*(value.base.name for value in op.values), op.name)
        self.builder.tile_names = dict(zip("abc", names, strict=True))
        products.emit(self.builder, op, (out, a, b), choices, shares_panels)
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
