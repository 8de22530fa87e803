"""Deals a launch's blocks to the chip's cores, and builds the Program."""

from collections import Counter, defaultdict

from farm.device_sim import Builder, Program, isa
from farm.device_sim.source_lines import Line
from farm.frontends.pro.ordering import CoreId, ordered
from farm.frontends.pro.trace import EVERY_PIPE, PHASE_LOCKS, Core, Step, Trace
from farm.frontends.tracing.faults import fault

_STARTED = isa.SIGNAL_IDS - 1  # above every flag that a kernel can name


def emit_core(builder: Builder, kind: str, number: int, steps: list[Step]) -> None:
    with builder.cores(kind, 1, first=number):
        builder.new_locks(PHASE_LOCKS[-1])
        for _, builder.line, method, arguments in steps:
            method(builder, *arguments)


def _start(core: Core, line: Line) -> list[Step]:
    trace = core.trace
    steps: list[Step] = [(EVERY_PIPE, line, Builder.block, (core.block,))]
    if trace.is_mixed and (trace.writes_remotely or core.block >= trace.blocks_at_once):
        # A block's three cores start together, once all have left the block before.
        peers = [("cube", core.group)]
        if core.kind == "cube":
            peers = [("vector", 2 * core.group), ("vector", 2 * core.group + 1)]
        for peer in peers:
            flag = _STARTED - core.subblock
            steps.append(("scalar", line, Builder.signal, ("scalar", flag, *peer)))
        for flag in range(_STARTED, _STARTED - len(peers), -1):
            steps.append(("scalar", line, Builder.wait_signal, ("scalar", flag)))
    return steps


def _count_barriers(trace: Trace) -> None:
    """A barrier joins every core of its kind. One with no kind joins all kinds that call it."""
    barriers = [
        (core, index, step[3][0])
        for core in trace.cores
        for index, step in enumerate(core.steps)
        if step[2] is Builder.barrier
    ]
    kinds = {core.kind for core, _, kind in barriers if kind is None}
    cores = Counter(core.kind for core in trace.cores)
    for core, index, kind in barriers:
        line = core.steps[index][1]
        if trace.blocks > trace.blocks_at_once:
            raise fault(
                f"a wait that never ends: sync_all needs all {trace.blocks} blocks to run at "
                f"once, but the device runs {trace.blocks_at_once}",
                line,
            )
        count = cores[kind] if kind else sum(cores[calling_kind] for calling_kind in kinds)
        core.steps[index] = EVERY_PIPE, line, Builder.barrier, (count, kind)


def assemble(trace: Trace, line: Line) -> Program:
    """Turn a trace into a Program. `line` is where the kernel's definition starts."""
    if trace.waits:
        _count_barriers(trace)
    cores: dict[CoreId, list[Step]] = defaultdict(list)
    for core in trace.cores:
        cores[core.kind, core.number] += _start(core, line) + core.steps
    builder = trace.declarations.builder()
    builder.warnings += trace.warnings
    for (kind, number), steps in (ordered(cores) if trace.waits else cores).items():
        emit_core(builder, kind, number, steps)
    return builder.finish()
