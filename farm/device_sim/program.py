"""A Program: the one description of a kernel that both engines run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod

import numpy as np

from farm.base import source
from farm.base.errors import FarmError
from farm.device_sim import isa
from farm.device_sim.dtypes import ELEMENT_TYPES


class KernelError(FarmError):
    """A kernel misuses the builder."""


class KernelFault(FarmError):
    """A kernel did something at run time that would corrupt memory or hang a board."""


@dataclass(frozen=True)
class Tensor:
    """An array in global memory. `shape` is in storage order."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    role: str  # input, output or workspace
    bypass_l2: bool = False
    copy_of: int | None = None  # the input that it holds in the NZ layout
    has_rows_apart: bool = False  # for timing only: see Structure.set_rows_apart

    @property
    def size_bytes(self) -> int:
        return prod(self.shape) * ELEMENT_TYPES[self.dtype].size_bytes


@dataclass(frozen=True)
class Allocation:
    """The slots of one tile in a core's buffer."""

    name: str
    memory: str
    shape: tuple[int, ...]
    dtype: str
    slots: int
    slot_bytes: int
    address: int = 0
    section: int = 0

    @property
    def size_bytes(self) -> int:
        return self.slots * self.slot_bytes


@dataclass(frozen=True, eq=False)
class Table:
    """An int32 tensor whose values steer the kernel, so that timing has to know them."""

    tensor: int
    register: int  # holds its host address from the start
    contents: np.ndarray


@dataclass(frozen=True)
class Report:
    """What a `pause` tells the host: a fault, a warning, or a line to print, maybe with a tile."""

    text: str
    is_fault: bool = False
    tensor: int | None = None  # the workspace that then starts with the tile
    dtype: str = ""
    shape: tuple[int, ...] = ()
    as_hex: bool = False
    is_warning: bool = False


@dataclass(frozen=True, eq=False)
class Steering:
    """The parts of a Program that loaded values may steer, or that works through pointers.

    The value engine records those values, core by core, and the timing engine follows the record.
    """

    register: int = 0  # the first of its registers, which isa.py lists; 0 in any other Program
    cache_lines: int = 0  # of the scalar unit's cache
    line_bytes: int = 0
    may_spin: bool = False  # a core may wait for another, other than at a signal or a barrier
    has_locks: bool = False  # atomics order its stores, so two blocks may write one element
    grid: tuple[int, ...] = ()  # its last axis varies fastest
    any_memory: int | None = None  # the tensor that stands for whichever an address leads into
    reports: Mapping[int, Report] = field(default_factory=dict)  # by the instruction's address
    overhang_bytes: int = 0  # how far a read may run past the last buffer of UB
    record: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Program:
    code: np.ndarray  # one row per instruction; every core runs it from the top
    views: np.ndarray
    lines: tuple[tuple[str, int] | None, ...]  # source file and line of each device instruction
    tensors: tuple[Tensor, ...]
    copy_shapes: tuple[tuple[int, int], ...]  # per tensor: rows and columns of a typical copy
    allocations: tuple[Allocation, ...]
    cube_cores: int
    vector_cores: int
    registers: int
    locks: int
    dispatch: str
    warnings: tuple[str, ...]
    estimated_instructions: int = 0  # summed over the cores, as if every `when` held
    tables: tuple[Table, ...] = ()
    latches: int = 0
    # The steps of routines, each up to an END.
    routines: np.ndarray = field(
        default_factory=lambda: np.full((1, isa.INSTRUCTION_WIDTH), isa.END)
    )
    steering: Steering = field(default_factory=Steering)
    is_general: bool = False  # its code serves any shape, so each launch starts by setting it up
    fuses_vector_steps: bool = False  # see Structure

    @cached_property
    def digest(self) -> str:
        """Equal for Programs that do the same thing, wherever their source lines are."""
        rest = (self.tensors, self.cube_cores, self.vector_cores, self.dispatch, self.is_general)
        content = b"".join(map(np.ndarray.tobytes, (self.code, self.views, self.routines)))
        content += repr(rest).encode() + b"fused" * self.fuses_vector_steps
        if self.steering.record is not None and self.needs_values:
            content += "".join(
                source.digest(row.tobytes()) for row in self.steering.record
            ).encode()
        return source.digest(content + b"".join(table.contents.tobytes() for table in self.tables))

    @cached_property
    def _opcodes(self) -> set[int]:
        return set(self.code[:, isa.OPCODE].tolist())

    def uses(self, *opcodes: int) -> bool:
        return not self._opcodes.isdisjoint(opcodes)

    @property
    def needs_values(self) -> bool:
        """Whether it can be timed only once the value engine has run it."""
        return self.uses(isa.RECALL)

    @cached_property
    def follows_values(self) -> bool:
        """Whether a run's record affects its time. A gather can also be timed without one."""
        copies = self.code[np.isin(self.code[:, isa.OPCODE], (isa.LOAD, isa.STORE))]
        return self.needs_values or bool((copies[:, isa.ROW_INDICES] != isa.NO_VIEW).any())

    def steps_from(self, first_function: int) -> np.ndarray:
        """The routines' steps whose function is this one, or a later one."""
        steps = self.routines[self.routines[:, isa.OPCODE] == isa.VECTOR]
        return steps[steps[:, isa.FUNCTION] >= first_function]

    @cached_property
    def written_tensors(self) -> frozenset[int]:
        copies = self.code[np.isin(self.code[:, isa.OPCODE], (isa.STORE, isa.TRANSFER))]
        through_pointers = self.steps_from(isa.F_STORE)[:, isa.SOURCE]
        targets = self.views[np.append(copies[:, isa.DESTINATION], through_pointers)]
        if self.steering.any_memory in targets[:, isa.TENSOR].tolist():
            return frozenset(range(len(self.tensors)))
        return frozenset(targets[targets[:, isa.MEMORY] == isa.GM, isa.TENSOR].tolist())

    def buffer_bytes(self, memory: str) -> int:
        """The highest address that any core uses in one of its buffers."""
        ends = (a.address + a.size_bytes for a in self.allocations if a.memory == memory)
        return max(ends, default=0)

    def core_name(self, core: int) -> str:
        """The engines number the cube cores first."""
        if core < self.cube_cores:
            return f"cube core {core}"
        return f"vector core {core - self.cube_cores}"

    def place(self, address: int) -> str:
        line = self.lines[address]
        return f"{line[0]}:{line[1]}" if line else "the end of the kernel"

    @property
    def zero_register(self) -> int:
        """A further register, which no instruction sets."""
        return self.registers

    def start_registers(self, arrays: Sequence[np.ndarray] = ()) -> np.ndarray:
        """Each core's registers at launch. A run on `arrays` takes no values from the Program."""
        shape = (self.cube_cores + self.vector_cores, self.zero_register + 1)
        registers = np.zeros(shape, np.int64)
        registers[:, isa.CORE_REGISTER] = [*range(self.cube_cores), *range(self.vector_cores)]
        registers[self.cube_cores :, isa.KIND_REGISTER] = isa.VECTOR_KIND
        for table in self.tables:
            array = arrays[table.tensor] if arrays else table.contents
            registers[:, table.register] = array.ctypes.data
        if self.steering.record is not None and not arrays:
            self.point_at_record(registers, self.steering.record)
        return registers

    def point_at_record(self, registers: np.ndarray, record: np.ndarray) -> None:
        first, rows = self.steering.register, np.arange(len(record))
        registers[:, first + isa.RECORD_ADDRESS] = record.ctypes.data + rows * record.strides[0]
        registers[:, first + isa.RECORD_LENGTH] = record.shape[1]

    def fault(self, fault: int, core: int, address: int) -> KernelFault:
        """The exception for a fault that an engine returned."""
        what = {
            isa.OUT_OF_BOUNDS: "an access out of bounds",
            isa.DEADLOCK: "a wait that never ends",
            isa.SIGNAL_OVERFLOW: "too many sets of a cross-core flag with no wait",
            isa.SHAPE_MISMATCH: "operands whose shapes differ",
        }[fault]
        return KernelFault(f"{self.place(address)}: {what}, on {self.core_name(core)}")
