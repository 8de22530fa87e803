"""Turns a trace into a Program. Each task waits for those whose results it needs."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from farm.device_sim import Program, RuleViolation, limits
from farm.frontends.kernel import Call
from farm.frontends.pypto.graph import FUSABLE, Operation, Storage, Value
from farm.frontends.pypto.tasks import moves, products, strips
from farm.frontends.pypto.tasks.dealing import DealingBuilder
from farm.frontends.pypto.tasks.dependencies import Work, link, provide_latches
from farm.frontends.pypto.tasks.layout import Layout
from farm.frontends.pypto.tasks.options import Stitching
from farm.frontends.pypto.tasks.ordering import phases_of
from farm.frontends.pypto.tasks.repeats import Placed, Repeats, repeats_among
from farm.frontends.pypto.tasks.schedule import Stage, live_ops, stages_of
from farm.frontends.pypto.tasks.spills import spills_of
from farm.frontends.pypto.tasks.tiled import tiled_by_setters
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
    cores, buffers = call.params.get("cores", "all"), call.params.get("buffers", "auto")
    builder, ops = DealingBuilder(call.profile, None if cores == "all" else cores), live_ops(ops)
    stages, after, hazards = stages_of(ops, arguments, call.tolerates_hazards)
    builder.warnings += [*hazards, *warnings]
    works = _works_of(stages, after, Chains(ops, call.profile, buffers))
    link(list(works), after)
    layout = Layout(builder, list(works), list(arguments), call)
    planned = {}
    for phase, depths in phases_of(works, stitching).items():
        provide_latches([subgraph.works for depth in depths for subgraph in depth], builder)
        planned[phase] = [
            each for depth in depths for each in repeats_among(depth, layout, builder)
        ]
    builder.close_lists()

    emitter, last_batch = _Emitter(builder, layout, buffers), None
    for (batch, _), all_repeats in planned.items():
        if last_batch is not None:
            builder.end_phase(stitches=batch != last_batch)
        for repeats in all_repeats:
            emitter.deal(repeats)
        last_batch = batch
    spills = spills_of(layout.stored, arguments)
    anatomy = Anatomy(tuple(emitter.stretches), spills, tiled=tiled_by_setters(ops))
    return limits.short_enough(builder.finish()), anatomy


def _works_of(
    stages: Sequence[Stage], after: Mapping[Operation, Sequence[Operation] | None], chains: Chains
) -> dict[Work, int]:
    """In order, each with the count of barriers before it.

    Work comes after a barrier if it follows too many ops to await them one by one.
    """
    levels: dict[tuple[int, int], list[Work]] = defaultdict(list)
    for stage in stages:
        first = stage.ops[0]
        if first.kind in FUSABLE:
            found = (chain for part in stage.parts() for chain in chains.of(part, stage.tile))
            works = [Work(chain.ops, chain.blocks.grid, chain) for chain in found]
        else:
            grid_of = products.grid_of if first.kind == "matmul" else moves.grid_of
            works = [Work(stage.ops, grid_of(first))]
        for number, work in enumerate(works):
            levels[stage.level, number].append(work)
    crowded = sorted(
        level
        for level, works in levels.items()
        if any(after.get(op, ()) is None for work in works for op in work.ops)
    )
    return {
        work: bisect_right(crowded, level) for level in sorted(levels) for work in levels[level]
    }


class _Emitter:
    def __init__(self, builder: DealingBuilder, layout: Layout, buffers: int | str) -> None:
        self.builder, self.layout, self.buffers = builder, layout, buffers
        self.stretches: list[Stretch] = []

    def deal(self, repeats: Repeats) -> None:
        """The tasks count towards the first tile setter that has a part in them."""
        builder, address, subgraph = self.builder, self.builder.next_address, repeats.subgraph
        stretches: list[Stretch] = []

        def emit(placed: Placed) -> None:
            builder.line = line = placed.work.ops[0].line
            start = builder.next_address if stretches else address
            stretches.append(Stretch(start, placed.work.tiling, 0))
            try:
                self._emit(placed, subgraph.has_several_tiles_of(placed.work))
            except RuleViolation as violation:
                raise RuleViolation(violation.rule, f"{place(line)}: {violation}") from None

        builder.line, before = subgraph.first.ops[0].line, builder.dealt.total()
        builder.deal(repeats, emit)
        owner = next((n for n, stretch in enumerate(stretches) if stretch.tiling), 0)
        stretches[owner] = replace(stretches[owner], tasks=builder.dealt.total() - before)
        self.stretches += stretches

    def _emit(self, placed: Placed, has_several_tiles: bool) -> None:
        builder, views, op = self.builder, placed.views, placed.work.ops[0]
        if chain := placed.work.chain:
            chain.emit(builder, views, has_several_tiles and self.buffers == "auto")
        elif op.kind == "matmul":
            out, a, b, *bias = views
            paged = products.Paged(b, lambda page: builder.look_up(page + placed.pages))
            names = (*(value.base.name for value in op.values[:2]), op.name)
            builder.tile_names = dict(zip("abc", names, strict=True))
            operands = (out, a, paged if "pages" in op.options else b)
            products.emit(
                builder, op, operands, next(iter(bias), None), self.buffers, has_several_tiles
            )
            builder.tile_names = {}
        elif op.kind == "sort":
            indices = self.layout.locate(Value.of(op)) if op in self.layout.stored else None
            moves.sort_pieces(builder, op, views[0], indices, *views[1:])
        elif op.kind in strips.EMITTERS:
            strips.EMITTERS[op.kind](builder, op, *views)
        elif op.kind == "reinterpret":
            moves.reinterpret(builder, op, *views)
        else:
            moves.move_rows(builder, op, *views)
