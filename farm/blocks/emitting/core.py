"""One core's state while its part is emitted, and the steps that every kind of op is made of."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import prod

from farm.blocks import numbers
from farm.blocks.emitting.places import Place, Places, by_instruction, spread
from farm.blocks.ir import Op, Value
from farm.blocks.recipes import Recipe
from farm.device_sim import View
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.device_sim.program import Report
from farm.device_sim.routines import Routine
from farm.device_sim.scalars import Index, Int, ceil_div, typical
from farm.device_sim.steered import SteeredBuilder

_INTEGER_FUNCTIONS = {"div": "quotient", "fmax": "max", "fmin": "min"}
_MIRRORED = {"gt": "lt", "ge": "le"}


def instruction_for(function: str, dtype: str, sources: Sequence[Place]) -> tuple[str, list[Place]]:
    """The vector function, and its sources, that compute one of the blocks' functions."""
    if function in _MIRRORED:
        return _MIRRORED[function], list(sources[::-1])
    if function == "not":
        return "xor", [*sources, 1 if dtype == "bool" else -1]
    is_float = ELEMENT_TYPES[dtype].is_float
    return function if is_float else _INTEGER_FUNCTIONS.get(function, function), list(sources)


@dataclass
class Core:
    builder: SteeredBuilder
    places: Places
    memories: Mapping[int, View]  # or the windows, which loads and stores with no access name
    at: dict[Value, Place] = field(default_factory=dict)
    _store_locks: dict[int, int] = field(default_factory=dict)  # by tensor

    def recipe_of(self, op: Op) -> Recipe:
        return self.places.placement.recipe_of(op)

    def integer(self, function: str, dtype: str, *operands: Int) -> Int:
        """A function of integer scalars. A register holds a uint64 as the int64 of its bits."""
        known = [numbers.wrapped(typical(operand), dtype) for operand in operands]
        result = numbers.wrapped(numbers.folded(function, dtype, *known), "int64")
        if not any(isinstance(operand, Index) for operand in operands):
            return self.builder.immediate(result)
        name, sources = instruction_for(function, dtype, operands)
        return self.builder.apply(name, dtype, sources[0], sources[-1], result)

    def view(self, value: Value) -> View:
        """A value as a view, even if it is only a number."""
        place = self.at[value]
        if not isinstance(place, View):
            place = self.places.cell(value.dtype)
            self.unseen("copy", place, self.at[value])
        return place.broadcast_to(self.places.computed(value.shape))

    def scalar(self, element: View) -> Place:
        """The scalar unit reads one element, and keeps it."""
        if not ELEMENT_TYPES[element.dtype].is_float:
            return self.builder.fetch(element)
        cell = self.places.cell(element.dtype)
        self.by_routine("scalar", 1, "copy", cell, element)
        return cell

    def unseen(self, function: str, to: View, *sources: Place) -> None:
        """A step that the values need, and that takes the chip no time."""
        self.by_routine("vec", 0, function, to, *sources)

    def by_routine(
        self, pipe: str, cycles: float, function: str, to: View, *sources: Place
    ) -> None:
        """A vector function that holds a pipe for so many cycles."""
        self.hold(pipe, cycles, to, sources)
        for (part, *parts), _ in by_instruction(
            self.builder, [to, *(spread(x, to.shape) for x in sources)]
        ):
            routine = Routine()
            routine.vector(function, part, *parts)
            self.builder.stand_in("vec", routine=routine)

    def hold(
        self, pipe: str, cycles: float, writes: View | None, reads: Sequence[Place] = ()
    ) -> None:
        """Keep a pipe busy, once the tiles that it works on are ready."""
        tiles = [lock_of(x) for x in reads if isinstance(x, View) and _is_locked(x)]
        for tile in tiles[1:]:
            self.builder.stand_in(pipe, reads=tile)
        written = lock_of(writes) if writes and _is_locked(writes) else None
        if cycles or tiles or written:
            self.builder.stand_in(pipe, written, next(iter(tiles), None), cycles=round(cycles))

    def hold_scalar(self, cycles_each: float, count: Int, writes: View | None = None) -> None:
        """Keep the scalar unit busy, for a count that may be known only as the core runs."""
        counted = View("gm", "uint8", (count,), (0,))
        written = writes and lock_of(writes)
        self.builder.stand_in(
            "scalar", written, counted, cycles=round(cycles_each), per_column=True
        )

    @contextmanager
    def after_earlier_stores(self, remote: View, pipe: str) -> Iterator[None]:
        """The compiler takes any two stores to one tensor to overlap, so it keeps them in order."""
        if remote.tensor not in self._store_locks:
            self._store_locks[remote.tensor] = self.builder.new_locks(1)
        self.builder.lock(pipe, lock := self._store_locks[remote.tensor])
        yield
        self.builder.unlock(pipe, lock)

    def pass_cycles(self, tile: Value) -> float:
        """The time of one simple vector instruction over a tile, which the next has to wait for."""
        profile = self.builder.profile
        size_bytes = (
            ceil_div(tile.size, 8) if tile.dtype == "bool" else tile.size * tile.element_bytes
        )
        repeats = ceil_div(size_bytes, profile.repeat_bytes)
        return float(repeats * profile.vector_repeat_cycles + profile.vector_start_cycles)

    def fault_if(self, condition: Int, text: str) -> None:
        self.report_if(condition, Report(text, is_fault=True))

    def report_if(self, condition: Int, report: Report) -> None:
        if isinstance(condition, Index) or condition:
            with self.builder.when(condition):
                self.builder.report(report)


def _is_locked(view: View) -> bool:
    return isinstance(view.lock, Index) or view.lock != 0


def lock_of(view: View) -> View:
    """A view that stands for a tile only where its lock matters."""
    return view.restride((), (), view.offset)


def count_of(shape: Sequence[Int]) -> Int:
    return prod(shape)  # type: ignore[return-value,arg-type]
