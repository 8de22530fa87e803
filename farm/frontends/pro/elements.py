"""One element of a tile, as the scalar pipe reads and writes it.

A read needs a value while tracing, so the core's work so far is run on the value engine.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from farm.device_sim import Builder, View
from farm.frontends.pro.assembly import emit_core
from farm.frontends.pro.faults import fault, unsupported, user_line
from farm.frontends.pro.ordering import ordered
from farm.frontends.pro.trace import Core, current

if TYPE_CHECKING:
    from farm.frontends.pro.tiles import Tile

MOST_REPLAYED_STEPS = 2_000_000
_REPLAY_OVERHEAD_STEPS = 100
_CORES_IN_A_BLOCK = 2


def _element(tile: Tile, row: int, column: int) -> View:
    if tile.storage.memory != "ub":
        raise fault(f"only a Vec tile's elements can be read or written, not those of {tile}")
    return tile.part((row, column), (1, 1))


def write(tile: Tile, row: int, column: int, value: float) -> None:
    element = _element(tile, row, column)
    current("vector").emit_for("scalar", "vec", Builder.vector, "copy", element, value)


def read(tile: Tile, row: int, column: int) -> Any:
    core, element, storage = current("vector"), _element(tile, row, column), tile.storage
    trace = core.trace
    whole = storage.window((0, 0), storage.shape)
    taken, values = core.snapshots.get(whole, (0, None))
    if values is None or _written_since(core, taken, storage.span):
        values = _replay(core, whole)
    # Stored to a workspace, so that the read is timed and checked like any other.
    if storage.dtype not in trace.scalar_workspaces:
        trace.scalar_workspaces[storage.dtype] = trace.declarations.tensor(
            "scalars", (trace.blocks, _CORES_IN_A_BLOCK), storage.dtype, "workspace"
        )
    register = trace.scalar_workspaces[storage.dtype].window((core.block, core.subblock), (1, 1))
    core.emit_for("scalar", "mte3", Builder.copy, register, element)
    core.snapshots[whole], trace.read_data = (len(core.steps), values), True
    return values[tile.origin[0] + row, tile.origin[1] + column].item()


def _written_since(core: Core, step: int, span: range) -> bool:
    for _, _, method, arguments in core.steps[step:]:
        if method is Builder.wait_signal:
            return True
        target = next((view for view in arguments if isinstance(view, View)), None)
        if target is not None and target.memory == "ub":
            other = core.trace.spans.get(target, span)
            if other.start < span.stop and span.start < other.stop:
                return True
    return False


def _replay(core: Core, whole: View) -> Any:
    import torch

    from farm.device_sim.values import run_program
    from farm.ops.problem_data import as_array

    trace = core.trace
    if any(step[2] in (Builder.wait_signal, Builder.barrier) for step in core.steps):
        raise unsupported("reading a tile's element after waiting for another core")
    trace.replayed_steps += len(core.steps) + _REPLAY_OVERHEAD_STEPS
    if trace.replayed_steps > MOST_REPLAYED_STEPS:
        raise unsupported("reading elements of freshly written tiles this often")
    trace.call.check_room_for_copies()
    local = [step for step in core.steps if step[2] is not Builder.signal]
    (steps,) = ordered({("vector", 0): local}).values()
    builder = trace.declarations.builder(as_inputs=True)
    probe = builder.tensor("probe", whole.shape, whole.dtype, "output")  # type: ignore[arg-type]
    emit_core(builder, "vector", 0, [*steps, ("mte3", user_line(), Builder.copy, (probe, whole))])
    inputs = [
        as_array((tensor.clone() if number in trace.stored_tensors else tensor).contiguous())
        for number, tensor in enumerate(trace.call.tensors)
    ]
    (values,) = run_program(builder.finish(), inputs)
    return torch.from_numpy(values).view(getattr(torch, whole.dtype))
