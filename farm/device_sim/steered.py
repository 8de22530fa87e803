"""The builder of a Program that works through pointers, and that loaded values may steer."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from farm.device_sim import isa
from farm.device_sim.builder import Builder
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.device_sim.profile import Profile
from farm.device_sim.program import Program, Report, Steering
from farm.device_sim.routines import Routine
from farm.device_sim.scalars import Index, Int, encode
from farm.device_sim.views import View

# A loop of scalar instructions alone never returns to the host, so its turns are counted.
MAX_WHILE_TURNS = 1 << 24
_LARGEST_IMMEDIATE = 1 << 62
_NOTHING = View("gm", "uint8", (), ())  # the operand of a step that needs none


class SteeredBuilder(Builder):
    warns_of_reserved_ub = False  # the vendor's compiler plans with all of UB
    _computes_anywhere = True  # scalars and masks lie in workspaces, and timing passes them over

    def __init__(self, profile: Profile, dispatch: str = "static") -> None:
        super().__init__(profile, dispatch)
        self._steering = [self._text.new_register() for _ in range(isa.STEERING_REGISTERS)]
        self._reports: dict[int, Report] = {}
        self._may_spin = False
        self.overhang_bytes = 0

    # Scalars

    def immediate(self, number: Int) -> Int:
        """Any int64. An instruction has room for 63 bits, so a larger one is put in a register."""
        if isinstance(number, Index) or abs(number) < _LARGEST_IMMEDIATE:
            return number
        return self._text.compute(isa.MULTIPLY_ADD, number >> 32, 1 << 32, number & 0xFFFFFFFF)

    def apply(self, function: str, dtype: str, a: Int, b: Int, typical: int) -> Index:
        """A vector function on two integers of a dtype, to which the result wraps."""
        code = isa.VECTOR_FUNCTIONS.index(function) << isa.DTYPE_BITS | ELEMENT_TYPES[dtype].code
        result = self._text.compute(isa.APPLY, self.immediate(a), self.immediate(b), code)
        result.typical = typical
        return result

    def recall(self) -> Index:
        """The number that the last routine recorded. A routine records at most one."""
        address, length, cursor, *_ = self._steering
        number = self._text.compute(isa.RECALL, address, cursor, length)
        self._text.emit(isa.ADD, cursor.register, encode(cursor), encode(1))
        return number

    def fetch(self, element: View) -> Index:
        """An integer in any memory, for which the scalar unit waits."""
        routine = Routine()
        routine.vector("record", element, 0)
        self.stand_in("scalar", reads=element, routine=routine, cycles=1)
        return self.recall()

    # Control flow

    def enter_block(self, number: Int) -> None:
        """Say which block the stores from here on belong to."""
        self._text.emit(isa.MOVE, self._steering[isa.CURRENT_BLOCK].register, encode(number))

    def align(self) -> None:
        """For the values alone, wait until the cube's other vector core has come as far."""
        self._may_spin = True
        count, routine = self._steering[isa.ALIGNMENTS], Routine()
        self._text.emit(isa.ADD, count.register, encode(count), encode(1))
        routine.vector("align", _NOTHING, 0)
        self.stand_in("vec", routine=routine)

    def loop_while(self, test: Callable[[], Int]) -> Iterator[None]:
        """`test` emits the condition, which is 0 or 1."""
        self._may_spin = True
        stop = self.variable(MAX_WHILE_TURNS)
        for _ in self._text.loop(0, stop.value, 1, turns=1):
            holds = test()
            stop.set(holds * MAX_WHILE_TURNS)
            with self.when(holds):
                yield
        with self.when(stop.value):
            text = f"this loop has run {MAX_WHILE_TURNS:,} times, and is taken to have no end"
            self.report(Report(text, is_fault=True))

    def report(self, report: Report) -> None:
        routine = Routine()
        routine.vector("pause", _NOTHING, 0)
        self._reports[self.next_address] = report
        self.stand_in("vec", routine=routine)

    # Work

    def copy_by(self, routine: Routine, local: View, remote: View, is_store: bool) -> None:
        """Take the time of a copy to or from global memory, whose values the routine moves."""
        mode = isa.STANDS_IN | self._listed(routine) << isa.ROUTINE_SHIFT
        if is_store:
            pipe = isa.FIXPIPE if local.memory == "l0c" else isa.MTE3
            self._emit_copy(isa.STORE, pipe, remote, local, None, mode)
        else:
            self._emit_copy(isa.LOAD, isa.MTE2, local, remote, None, mode)

    def finish_steered(
        self, grid: tuple[int, ...], has_locks: bool, any_memory: int | None
    ) -> Program:
        line_bytes = max(1, self.profile.scalar_line_bytes)
        steering = Steering(
            register=self._steering[0].register,
            cache_lines=max(1, self.profile.scalar_cache_bytes // line_bytes),
            line_bytes=line_bytes,
            may_spin=self._may_spin,
            has_locks=has_locks,
            grid=grid,
            any_memory=any_memory,
            reports=self._reports,
            overhang_bytes=self.overhang_bytes,
        )
        return replace(self.finish(), steering=steering)
