"""`pl.system`: synchronisation by hand."""

from typing import Any

from farm.device_sim import Builder, isa
from farm.frontends.pro.faults import fault, unknown_name
from farm.frontends.pro.tiles import mutex_lock_number
from farm.frontends.pro.trace import EVERY_PIPE, Core, current
from farm.frontends.pro.vocabulary import CrossCoreSyncMode, PipeType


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
    current().emit(source, Builder.set_flag, source, target, _event(event_id))


def sync_dst(*, set_pipe: PipeType, wait_pipe: PipeType, event_id: int) -> None:
    source, target = set_pipe._value_, wait_pipe._value_
    _waiting_core().emit(target, Builder.wait_flag, source, target, _event(event_id))


def _drain(pipe: str | None) -> None:
    current().emit(pipe or EVERY_PIPE, Builder.drain, pipe)


def bar_all() -> None:
    _drain(None)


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


def set_cross_core(
    *, pipe: PipeType, event_id: int, sync_mode: CrossCoreSyncMode = CrossCoreSyncMode.INTRA_BLOCK
) -> None:
    """The cube core tells both of its block's vector cores; a vector core tells the cube core."""
    core, name, flag = current(), pipe._value_, _event(event_id)
    if not core.trace.is_mixed:
        return  # the block has no other core to hear it
    if core.kind == "vector":
        flag += core.subblock * isa.FLAG_IDS
        core.emit(name, Builder.signal, name, flag, "cube", core.group)
        return
    for subblock in (0, 1):
        core.emit(name, Builder.signal, name, flag, "vector", 2 * core.group + subblock)


def wait_cross_core(
    *, pipe: PipeType, event_id: int, sync_mode: CrossCoreSyncMode = CrossCoreSyncMode.INTRA_BLOCK
) -> None:
    """The cube core waits for both vector cores."""
    core, name, flag = _waiting_core(), pipe._value_, _event(event_id)
    for sender in range(2 if core.kind == "cube" else 1):
        core.emit(name, Builder.wait_signal, name, flag + sender * isa.FLAG_IDS)


def sync_all() -> None:
    _waiting_core().emit(EVERY_PIPE, Builder.barrier)
