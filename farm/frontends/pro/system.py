"""`pl.system`: synchronisation by hand."""

from typing import Any

from farm.device_sim import Builder, isa
from farm.frontends.pro.tiles import mutex_lock_number
from farm.frontends.pro.trace import EVERY_PIPE, Core, current
from farm.frontends.pro.vocabulary import CrossCoreSyncMode, PipeType, SyncCoreType
from farm.frontends.tracing.faults import fault
from farm.frontends.tracing.unknown_names import unknown_name

_SUBBLOCK_FLAGS = 2 * isa.FLAG_IDS  # the first; those below are INTRA_BLOCK


def __getattr__(name: str) -> Any:
    raise unknown_name("pl.system", name)


def _event(event_id: int) -> int:
    if not 0 <= event_id < isa.FLAG_IDS:
        raise fault(f"event id {event_id} is not between 0 and {isa.FLAG_IDS - 1}")
    return event_id


def _waiting_core() -> Core:
    core = current()
    core.trace.waits = True
    return core


def sync_src(*, set_pipe: PipeType, wait_pipe: PipeType, event_id: int) -> None:
    source, target = set_pipe._value_, wait_pipe._value_
    if source == "vec":
        current().unfenced.clear()
    current().emit(source, Builder.set_flag, source, target, _event(event_id))


def sync_dst(*, set_pipe: PipeType, wait_pipe: PipeType, event_id: int) -> None:
    source, target = set_pipe._value_, wait_pipe._value_
    _waiting_core().emit(target, Builder.wait_flag, source, target, _event(event_id))


def _drain(pipe: str | None) -> None:
    if pipe in (None, "vec"):
        current().unfenced.clear()
    current().emit(pipe or EVERY_PIPE, Builder.drain, pipe)


def bar_all() -> None:
    _drain(None)


def bar_v() -> None:
    _drain("vec")


def bar_m() -> None:
    _drain("mac")


def bar_mte1() -> None:
    _drain("mte1")


def bar_mte2() -> None:
    _drain("mte2")


def bar_mte3() -> None:
    _drain("mte3")


def bar_fix() -> None:
    _drain("fixpipe")


def mutex_lock(*, pipe: PipeType, mutex_id: int) -> None:
    _waiting_core().emit(pipe._value_, Builder.lock, pipe._value_, mutex_lock_number(mutex_id))


def mutex_unlock(*, pipe: PipeType, mutex_id: int) -> None:
    current().emit(pipe._value_, Builder.unlock, pipe._value_, mutex_lock_number(mutex_id))


def set_mm_layout_transform(*, enabled: bool) -> None:
    """It chooses the order in which the fixpipe drains an accumulator, which changes no value."""


def set_cross_core(
    *, pipe: PipeType, event_id: int, sync_mode: CrossCoreSyncMode = CrossCoreSyncMode.INTRA_BLOCK
) -> None:
    """The cube core tells both of its block's vector cores; a vector core tells the cube core."""
    core, name, flag = current(), pipe._value_, _event(event_id)
    if sync_mode is CrossCoreSyncMode.INTER_BLOCK:  # all cores of the kind meet here already
        core.arrivals[flag] += 1
        _barrier(core.kind)
    elif sync_mode is CrossCoreSyncMode.INTER_SUBBLOCK:
        for peer in range(current("vector").subblocks):
            target = core.number - core.subblock + peer
            core.emit(name, Builder.signal, name, _SUBBLOCK_FLAGS + flag, "vector", target)
    elif core.trace.is_mixed and core.kind == "vector":
        core.emit(
            name, Builder.signal, name, flag + core.subblock * isa.FLAG_IDS, "cube", core.group
        )
    elif core.trace.is_mixed:  # otherwise the block has no other core to hear it
        for subblock in (0, 1):
            core.emit(name, Builder.signal, name, flag, "vector", 2 * core.group + subblock)


def wait_cross_core(
    *, pipe: PipeType, event_id: int, sync_mode: CrossCoreSyncMode = CrossCoreSyncMode.INTRA_BLOCK
) -> None:
    """The cube core waits for both vector cores."""
    core, name, flag = _waiting_core(), pipe._value_, _event(event_id)
    core.has_waited = True
    if sync_mode is CrossCoreSyncMode.INTER_BLOCK:
        if not core.arrivals[flag]:
            raise fault(f"a wait that never ends: this core has not set event {flag} itself")
        core.arrivals[flag] -= 1
        return
    flags = [flag, flag + isa.FLAG_IDS] if core.kind == "cube" else [flag]
    if sync_mode is CrossCoreSyncMode.INTER_SUBBLOCK:
        flags = [_SUBBLOCK_FLAGS + flag] * current("vector").subblocks
    for signal in flags:
        core.emit(name, Builder.wait_signal, name, signal)


def sync_all(*, core_type: SyncCoreType = SyncCoreType.MIX) -> None:
    if core_type.value in (None, current().kind):
        _barrier(core_type.value)


def _barrier(kind: str | None) -> None:
    core = _waiting_core()
    core.has_waited = True
    core.emit(EVERY_PIPE, Builder.barrier, kind)
