"""A call of a vector function, as a routine with its registers, its cycles and its accesses."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import update_wrapper
from types import FunctionType, ModuleType
from typing import Any

from farm.device_sim import Builder, View, isa
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.device_sim.routines import Routine
from farm.frontends.pro.rewrite import rewritten
from farm.frontends.pro.tiles import Address, Storage, Tile
from farm.frontends.pro.trace import SCRATCH_BYTES, Core, Trace, current
from farm.frontends.pro.vocabulary import Word
from farm.frontends.tracing.faults import fault, unsupported

REGISTER_BYTES = 256
_MOST_STEPS = 2_000_000  # in one call


class Recording:
    def __init__(self, core: Core) -> None:
        self.trace, self.routine = core.trace, Routine()
        self.profile = core.trace.call.profile
        self.free_slots: list[int] = []
        self._slots = self._steps = 0
        self._views: dict[tuple[int, str, int, int, int], View] = {}
        self.arithmetic_cycles = self.memory_cycles = self.waiting_cycles = 0.0
        # How far `post_update` has moved each pointer. An entry keeps its pointer, and so its id.
        self.advanced_bytes: dict[tuple[int, int], tuple[object, int]] = {}
        self.unfenced = bytearray(self.profile.ub_bytes)  # 1 where stored since the last `mem_bar`
        self._reach: dict[tuple[Storage, bool], tuple[int, int]] = {}  # by tile and by writing

    def new_slot(self) -> int:
        if self.free_slots:
            return self.free_slots.pop()
        self._slots += 1
        if self._slots * REGISTER_BYTES > SCRATCH_BYTES:
            raise unsupported(f"keeping {self._slots:,} registers at once")
        return self._slots - 1

    def lanes(self, slot: int, dtype: str, first: int, count: int, step: int) -> View:
        key = slot, dtype, first, count, step
        if key not in self._views:
            whole = self.trace.scratch(dtype, (count,), slot * REGISTER_BYTES)
            self._views[key] = whole.restride((count,), (step,), first)
        return self._views[key]

    def do(self, function: str, to: View, *sources: View | float) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise unsupported(f"a vector function of more than {_MOST_STEPS:,} steps")
        self.routine.vector(function, to, *sources)

    def touch(self, storage: Storage, start: int, stop: int, writes: bool) -> None:
        """Note an access to these bytes of UB, through this tile."""
        if start < 0 or stop > self.profile.ub_bytes:
            raise fault(
                f"an access out of bounds: bytes {start} to {stop} of UB, by {storage.name}"
            )
        storage.declared()
        self.trace.declarations.reach(stop)
        if not writes:  # a load takes a whole register, even where only its first lanes are used
            start, stop = max(start, storage.span.start), min(stop, storage.span.stop)
        if start < stop:
            first, last = self._reach.get((storage, writes), (start, stop))
            self._reach[storage, writes] = min(first, start), max(last, stop)

    def stand_ins(self) -> list[tuple[Any, ...]]:
        """The arguments of each `Builder.stand_in` that a call amounts to."""
        accesses: list[Any] = []
        for (storage, writes), (start, stop) in sorted(
            self._reach.items(), key=lambda entry: entry[0][1]
        ):
            size = ELEMENT_TYPES[storage.dtype].size_bytes
            first, last = (start - storage.address) // size, (stop - storage.address - 1) // size
            view = storage.guarded(storage.declared().restride((last - first + 1,), (1,), first))
            accesses.append(("vec", *((view, None) if writes else (None, view)), None, 0, True))
        # Loads and stores have a unit of their own, which works beside the arithmetic.
        cycles = max(self.arithmetic_cycles, self.memory_cycles) + self.waiting_cycles
        run = ("vec", None, None, self.routine, max(1, round(cycles)))
        # A mutex is taken before the work, and must not be free again until that has ended.
        return [
            *accesses,
            run,
            *(access for access in accesses if (access[1] or access[2]).lock != isa.NO_LOCK),
        ]


def recording() -> Recording:
    if not ((trace := Trace.active()) and trace.recording):
        raise fault("`vf` works only inside a function marked with @pl.vector_function")
    return trace.recording


class VectorFunction:
    """A call is recorded once for each set of arguments, and then serves every core, unless it
    asks which core it is on."""

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)
        self._function = function

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        core = current("vector")
        if core.trace.recording:
            return rewritten(self._function)(*arguments, **keywords)
        cells = [cell.cell_contents for cell in self._function.__closure__ or ()]
        given = (*arguments, *keywords, *keywords.values(), *cells)
        key = (self._function.__code__, _frozen((*given, self._function.__defaults__)))
        own_key, routines = (key, core.block, core.subblock), core.trace.routines
        if (known := routines.get(key) or routines.get(own_key)) is None:
            steps_before, core.asked_own_index = len(core.steps), False
            known = self._recorded(core, arguments, keywords)
            if len(core.steps) == steps_before:  # otherwise it has read an element
                routines[own_key if core.asked_own_index else key] = known
        for stand_in in known[0]:
            core.emit("vec", Builder.stand_in, *stand_in)
        core.trace.flops += known[1]
        return None

    def _recorded(self, core: Core, arguments: Any, keywords: Any) -> tuple[list[Any], int]:
        """Record one call. Returns its stand-ins and its number of arithmetic operations."""
        if not core.trace.call.profile.is_950:
            core.trace.warn("only a 950 runs vector functions, so this will not compile for a 910B")
        flops_before = core.trace.flops
        core.trace.recording = recorded = Recording(core)
        try:
            rewritten(self._function)(*arguments, **keywords)
        finally:
            core.trace.recording = None
        flops, core.trace.flops = core.trace.flops - flops_before, flops_before
        return recorded.stand_ins(), flops


def _frozen(value: Any) -> Hashable:
    if type(value) is Tile:
        return value.storage, value.origin, value.shape, value.valid_shape
    if isinstance(value, Address):
        return _frozen(value.tile), value.offset
    if isinstance(value, tuple | list):
        return tuple(map(_frozen, value))
    if isinstance(value, int | float):
        return repr(value)
    if isinstance(value, str | Word | FunctionType | ModuleType | VectorFunction | None):
        return value
    return object()  # its contents are unknown, so it equals nothing


def vector_function(function: Callable[..., Any] | None = None) -> Any:
    return vector_function if function is None else VectorFunction(function)
