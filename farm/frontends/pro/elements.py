"""One element of a tile or a tensor, as the scalar pipe reads and writes it.

A read needs a value while tracing, so the core's work so far is run on the value engine.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from farm.device_sim import Builder, View, isa
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.device_sim.routines import Routine
from farm.frontends.pro.assembly import emit_core
from farm.frontends.pro.ordering import ordered
from farm.frontends.pro.trace import Core, Step, current
from farm.frontends.pro.vocabulary import number_for
from farm.frontends.tracing.faults import fault, unsupported
from farm.frontends.tracing.source import user_line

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
    value = number_for(element.dtype, value)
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
    core.snapshots[whole] = len(core.steps), values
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


def write_to_tensor(element: View, value: float) -> None:
    import torch

    core, routine = current(), Routine()
    number = number_for(element.dtype, value)
    routine.vector("copy", element, number)
    core.emit("scalar", Builder.stand_in, "scalar", element, None, routine, 1)
    wide = torch.tensor(number, dtype=torch.float64 if isinstance(number, float) else torch.int64)
    as_stored = wide.to(getattr(torch, element.dtype)).reshape(1).view(torch.uint8).tolist()
    stored = core.stored.setdefault(element.tensor, {})
    stored.update(zip(_addresses(element), as_stored, strict=True))


def _addresses(element: View) -> range:
    """Scalars are followed by their bytes, since tensors of several dtypes may share a memory."""
    size_bytes, offset = ELEMENT_TYPES[element.dtype].size_bytes, cast(int, element.offset)
    return range(offset * size_bytes, (offset + 1) * size_bytes)


def read_from_tensor(element: View, name: str) -> Any:
    import torch

    core, number, addresses = current(), element.tensor, _addresses(element)
    trace, call = core.trace, core.trace.call
    trace.read_data = True
    core.emit("scalar", Builder.stand_in, "scalar", None, element)  # for the hazard checker
    if core.has_waited:
        trace.late_peeks.setdefault((core, number), user_line())
    stored, memory = core.stored.get(number, {}), call.memories[number]
    if not all(address in stored for address in addresses):
        if number in core.has_copied:
            return _replay(core, element).item()
        if call.role_of(memory) == "output":
            raise fault(f"a read of memory never written: an element of the output {name}")
        if number not in trace.given_bytes:
            trace.given_bytes[number] = memory.contents(call.arrays).reshape(-1).view("uint8")
    found = bytearray(
        stored[address] if address in stored else trace.given_bytes[number][address]
        for address in addresses
    )
    return torch.frombuffer(found, dtype=getattr(torch, element.dtype)).item()


def values_of(view: View) -> Any:
    """What a part of UB, or of a tensor, holds at this point of the core's work."""
    return _replay(current(), view)


def _replay(core: Core, whole: View) -> Any:
    import torch

    trace = core.trace
    if core.has_waited:
        raise unsupported("reading a computed element after waiting for another core")
    trace.replayed_steps += len(core.steps) + _REPLAY_OVERHEAD_STEPS
    if trace.replayed_steps > MOST_REPLAYED_STEPS:
        raise unsupported("reading elements of freshly written tiles this often")
    local = [step for step in core.steps if step[2] is not Builder.signal and not _is_remote(step)]
    (steps,) = ordered({(core.kind, 0): local}).values()
    builder, copy = trace.declarations.builder(as_inputs=True), Routine()
    copy.vector("copy", builder.tensor("probe", whole.shape, whole.dtype, "output"), whole)  # type: ignore[arg-type]
    probing = ("scalar", user_line(), Builder.stand_in, ("scalar", None, None, copy))
    emit_core(builder, core.kind, 0, [*steps, probing])
    return torch.from_numpy(trace.replay(builder.finish())).view(getattr(torch, whole.dtype))


def _is_remote(step: Step) -> bool:
    return any(
        isinstance(argument, View) and argument.owner != isa.OWN_CORE for argument in step[3]
    )
