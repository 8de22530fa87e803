"""The half of the builder that declares a kernel's tensors, buffers, cores and loops."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from itertools import chain
from math import prod

import numpy as np

from farm.base.errors import unknown_word
from farm.device_sim import isa, rules
from farm.device_sim.dtypes import ELEMENT_TYPES, dtype_name
from farm.device_sim.profile import Profile
from farm.device_sim.program import Allocation, KernelError, Program, Steering, Table, Tensor
from farm.device_sim.scalars import Index, Int, Rotor, Text, Variable, encode, round_up, typical
from farm.device_sim.source_lines import Line, caller_outside, line_of
from farm.device_sim.views import Buffer, TileSpec, View, dense_strides

DISPATCHES = ("static", "pypto", "blocks")
_END = [isa.END] + [0] * (isa.INSTRUCTION_WIDTH - 1)


def position_of(what: str, word: str, known: Sequence[str]) -> int:
    if word not in known:
        raise KernelError(unknown_word(what, word, known))
    return known.index(word)


def _table(rows: Iterable[Sequence[int]], width: int) -> np.ndarray:
    return np.fromiter(chain.from_iterable(rows), np.int64).reshape(-1, width)


class Structure:
    """Collects a Program. Builder adds the instructions."""

    # Under static dispatch: if false, each task waits until the core's last task has ended.
    overlaps_tasks = True
    # If true, the vector steps are written as a 950's fused functions, which keep their values in
    # registers. Only the time differs.
    fuses_vector_steps = False
    warns_of_reserved_ub = True
    # If true, the kernel stands for a library's, which learns its shape and tiling as it starts.
    is_general = False

    def __init__(self, profile: Profile, dispatch: str = "static") -> None:
        position_of("dispatch", dispatch, DISPATCHES)
        self.profile = profile
        self.dispatch = dispatch
        self.warnings: list[str] = []
        self.line: Line | None = None  # if set, it replaces the caller's source line
        self._text = Text(self.source_line)
        self._views: dict[tuple[int, ...], int] = {}
        self._tensors: list[Tensor] = []
        self._tables: dict[int, Table] = {}
        self._copy_shapes: dict[int, tuple[int, int]] = {}
        self.allocations: list[Allocation] = []
        self._launched = [0, 0]
        self._locks = self._next_lock = 1
        self._sections = self._latches = 0
        self._kind: int | None = None
        self._section_cores = range(0)
        self._section_allocations: list[Allocation] = []
        self._barriers_of_all: list[list[int]] = []
        self._routine_rows: list[Sequence[int]] = [_END]  # the first routine is an empty one
        self._routine_starts: dict[object, int] = {}
        self._has_indexed_copies = False

    def source_line(self) -> Line:
        """The line that errors give for an instruction: the nearest caller outside this package."""
        return self.line or line_of(caller_outside(("farm.device_sim",)))

    @property
    def next_address(self) -> int:
        """The place in the Program's code of the next instruction."""
        return len(self._text.rows)

    # Memory

    def tensor(
        self,
        name: str,
        shape: Sequence[int],
        dtype: str,
        role: str = "workspace",
        *,
        bypass_l2: bool = False,
        contents: np.ndarray | None = None,
    ) -> View:
        """Declare a row-major `input`, `output` or `workspace` in global memory.

        With `bypass_l2`, what is loaded from it does not stay in L2. An int32 tensor whose
        `contents` are given can be `read`; as a workspace, it is one that the host has filled.
        """
        position_of("role", role, ("input", "output", "workspace"))
        tensor = Tensor(
            name,
            tuple(shape),
            dtype if dtype in ELEMENT_TYPES else dtype_name(dtype),
            role,
            bypass_l2,
        )
        self._tensors.append(tensor)
        rules.check_device_memory(self.profile, self._tensors)
        number = len(self._tensors) - 1
        if contents is not None:
            if (tensor.dtype, tensor.shape) != ("int32", contents.shape) or self._kind is not None:
                raise KernelError("`contents` suit an int32 tensor of their shape, outside `cores`")
            register = self._text.new_register().register
            self._tables[number] = Table(number, register, np.array(contents, np.int32, order="C"))
        return View("gm", tensor.dtype, tensor.shape, dense_strides(shape), tensor=number)

    def in_fractals(self, tensor: View) -> View:
        """A copy of an input in the NZ layout, which the host makes before the launch.

        It sees the input as a matrix. Its axes are the columns of blocks, the rows, and a block.
        """
        original = self._tensors[tensor.tensor]
        block = rules.block_elements(original.dtype)
        if original.role != "input" or original.shape[-1] % block:
            raise KernelError("only an input whose rows are whole 32 B blocks can be NZ")
        shape = (original.shape[-1] // block, prod(original.shape[:-1]), block)
        self._tensors.append(
            replace(original, shape=shape, role="workspace", copy_of=tensor.tensor)
        )
        return View(
            "gm", original.dtype, shape, dense_strides(shape), tensor=len(self._tensors) - 1
        )

    def set_rows_apart(self, tensor: View) -> None:
        """Time a tensor as if other data lay between its rows, so that each opens a DRAM page."""
        self._tensors[tensor.tensor] = replace(self._tensors[tensor.tensor], has_rows_apart=True)

    def read(self, tensor: View, index: Sequence[Int]) -> Int:
        """One element of a tensor that has `contents`, for addresses and loops. Outside it, -1."""
        table = self._tables.get(tensor.tensor) if tensor.memory == "gm" else None
        if table is None:
            raise KernelError("only a tensor that was declared with `contents` can be read")
        place, contents = tensor.window(index, ()).offset, table.contents
        address = Index(self._text, table.register)
        element = self._text.compute(isa.LOOKUP, address, place, contents.size)
        element.typical = int(contents.take(typical(place), mode="clip"))
        return element

    def buffers(
        self, memory: str, tiles: Sequence[TileSpec], slots: int | str = "auto", sync: bool = True
    ) -> list[Buffer]:
        """Place tiles in one of each core's buffers, until the end of the `cores` block.

        Streamed tiles get `slots` slots; `auto` means two if they fit. With `sync`, instructions
        that use a slot are ordered by its lock; without, the kernel must set its own flags.
        """
        position_of("buffer", memory, isa.MEMORIES[: isa.BUFFER_COUNT])
        self._require(isa.VECTOR_KIND if memory == "ub" else isa.CUBE_KIND, memory.upper())
        placed = [tile for tile in self._section_allocations if tile.memory == memory]
        address = max((tile.address + tile.size_bytes for tile in placed), default=0)
        if isinstance(slots, str):
            doubled = sum(tile.slot_bytes(memory) * (1 + tile.streamed) for tile in tiles)
            slots = 2 if address + doubled <= self.profile.capacity_bytes(memory) else 1
        buffers: list[Buffer] = []
        for tile in tiles:
            layout = (tile.name, memory, tuple(tile.shape), tile.dtype)
            count, slot_bytes = slots if tile.streamed else 1, tile.slot_bytes(memory)
            address = round_up(address, isa.ADDRESS_ALIGNMENT_BYTES[memory])
            allocation = Allocation(*layout, count, slot_bytes, address, self._sections)
            address += allocation.size_bytes
            strides = dense_strides(tile.padded_shape(memory))
            lock = self.new_locks(allocation.slots) if sync else isa.NO_LOCK
            number = len(self.allocations) + len(buffers)
            buffers.append(Buffer(allocation, number, strides, lock, self.rotor(allocation.slots)))
        new = [buffer.allocation for buffer in buffers]
        rules.check_capacity(self.profile, memory, placed + new)
        self._section_allocations += new
        self.allocations += new
        return buffers

    def buffer(
        self, name: str, memory: str, shape: Sequence[int], dtype: str, slots: int = 1
    ) -> Buffer:
        return self.buffers(memory, [TileSpec(name, tuple(shape), dtype_name(dtype))], slots)[0]

    def tile_at(
        self,
        name: str,
        memory: str,
        address: int,
        shape: Sequence[int],
        dtype: str,
        strides: Sequence[int] | None = None,
        lock: int = isa.NO_LOCK,
    ) -> View:
        """A tile at a byte address of the kernel's choice. It may overlap others."""
        position_of("buffer", memory, isa.MEMORIES[: isa.BUFFER_COUNT])
        strides = dense_strides(shape) if strides is None else tuple(strides)
        last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        size_bytes = (last + 1) * ELEMENT_TYPES[dtype].size_bytes
        tile = Allocation(name, memory, tuple(shape), dtype, 1, size_bytes, address)
        return View(memory, dtype, tile.shape, strides, 0, address, self.allocate(tile), lock)

    def allocate(self, tile: Allocation) -> int:
        """Note room that the kernel has placed itself, and return its number."""
        rules.check_placement(self.profile, tile)
        self._section_allocations.append(tile := replace(tile, section=self._sections))
        self.allocations.append(tile)
        return len(self.allocations) - 1

    def new_locks(self, count: int) -> int:
        """The first of `count` consecutive locks."""
        self._next_lock += count
        self._locks = max(self._locks, self._next_lock)
        return self._next_lock - count

    def new_latches(self, count: int) -> int:
        """The first of `count` consecutive latches, which all cores share."""
        self._latches += count
        return self._latches - count

    # Control flow

    def core_count(self, kind: str) -> int:
        counts = (self.profile.cube_cores, self.profile.vector_cores)
        return counts[position_of("kind of core", kind, isa.KINDS)]

    @contextmanager
    def cores(self, kind: str, count: int | None = None, first: int = 0) -> Iterator[Int]:
        """Run a block on `count` cube or vector cores. Yields a core's index among them."""
        available = self.core_count(kind)
        count = available - first if count is None else count
        if self._kind is not None:
            raise KernelError("`cores` blocks cannot be nested")
        if count < 1 or first + count > available:
            raise rules.RuleViolation(
                "core_count",
                f"{first + count} {kind} cores are asked for, but the device has {available}",
            )
        text, self._kind = self._text, isa.KINDS.index(kind)
        self._section_cores = range(first, first + count)
        outer_registers = text.next_register
        core = self._core_in_section()
        of_kind = Index(text, isa.KIND_REGISTER) == self._kind
        outer_repeats, text.repeats = text.repeats, text.repeats * count
        with text.when(of_kind), text.when((core < count) * (core > -1)), self.own_buffers():
            if self._launched[self._kind] or text.open_blocks:
                text.emit(isa.DRAIN, isa.ALL_PIPES)  # an earlier block's buffers are reused
            yield core if count > 1 else 0
        self._launched[self._kind] = max(self._launched[self._kind], first + count)
        self._kind, text.next_register, text.repeats = None, outer_registers, outer_repeats

    @contextmanager
    def own_buffers(self) -> Iterator[None]:
        """Run a block that places its tiles afresh. The core's earlier work must have ended."""
        self._section_allocations = []
        self._next_lock = 1
        self._sections += 1
        outer_registers = self._text.next_register
        yield
        self._text.next_register = outer_registers

    def _core_in_section(self) -> Int:
        cores, number = self._section_cores, Index(self._text, isa.CORE_REGISTER)
        number.typical = cores[(len(cores) - 1) // 2]
        return number - cores.start

    def loop(self, start: Int, stop: Int | None = None, step: int = 1) -> Iterator[Int]:
        """Like `range`."""
        return self._text.loop(*((0, start) if stop is None else (start, stop)), step)

    def when(self, condition: Int) -> AbstractContextManager[None]:
        """Run a block only where `condition` is not zero."""
        return self._text.when(condition)

    def rotor(self, length: int) -> Rotor:
        return Rotor(self._text, length)

    def variable(self, start: Int) -> Variable:
        return Variable(self._text, start)

    def tasks(self, count: Int) -> Iterator[Int]:
        """Deal the numbers below `count` to the block's cores in turn."""
        cores = self._section_cores
        if self._kind is None:
            raise KernelError("`tasks` belongs inside a `cores` block")
        core = self._core_in_section() if len(cores) > 1 else 0
        self.expect_tasks(count)
        for task in self._text.loop(core, count, len(cores), max(1, typical(count)) / len(cores)):
            self.task(task)
            yield task

    def expect_tasks(self, count: Int) -> None:
        """Refuse more tasks than the dispatch can start."""
        if self.dispatch == "blocks":
            rules.check_block_count(typical(count))

    def task(self, number: Int, follows: bool = False) -> None:
        """Charge the dispatch's cost of starting a task. `tasks` calls this for each one.

        A task `follows` if it is not ready at the start, but is released by the end of another.
        """
        if self.dispatch == "pypto":
            self._text.emit(isa.TASK, 1, int(follows))
        elif self.dispatch == "blocks":
            self.block(number)
        elif not self.overlaps_tasks:
            self._text.emit(isa.DRAIN, isa.ALL_PIPES)

    def block(self, number: Int) -> None:
        """Start one of the launch's blocks on this core, once the launcher has reached it."""
        self._text.emit(isa.BLOCK, 0, encode(number))

    def subtask(self) -> None:
        """Mark a further tile of a task: PyPTO schedules it too, but it overlaps earlier ones."""
        if self.dispatch == "pypto":
            self._text.emit(isa.TASK, 0)

    def _require(self, kind: int, what: str) -> None:
        if self._kind != kind:
            raise KernelError(f'{what} can only be used inside `cores("{isa.KINDS[kind]}")`')

    def finish(self) -> Program:
        text = self._text
        if text.open_blocks or self._kind is not None:
            raise KernelError("a loop or block is still open: `break` cannot leave a symbolic loop")
        for row in self._barriers_of_all:
            row[isa.PARTICIPANTS] = sum(self._launched)
        if self.warns_of_reserved_ub:
            self.warnings += rules.reserved_ub_warnings(self.profile, self.allocations)
        # An indexed copy keeps its place in the record in registers that no instruction names.
        steering = Steering(register=text.registers * self._has_indexed_copies)
        return Program(
            code=_table([*text.rows, _END], isa.INSTRUCTION_WIDTH),
            views=_table(self._views, isa.VIEW_WIDTH),
            lines=(*text.lines, None),
            tensors=tuple(self._tensors),
            copy_shapes=tuple(self._copy_shapes.get(t, (0, 0)) for t in range(len(self._tensors))),
            allocations=tuple(self.allocations),
            cube_cores=self._launched[isa.CUBE_KIND],
            vector_cores=self._launched[isa.VECTOR_KIND],
            registers=text.registers + isa.STEERING_REGISTERS * self._has_indexed_copies,
            locks=self._locks,
            dispatch=self.dispatch,
            warnings=tuple(dict.fromkeys(self.warnings)),
            estimated_instructions=round(text.instructions),
            latches=self._latches,
            tables=tuple(self._tables.values()),
            routines=_table(self._routine_rows, isa.INSTRUCTION_WIDTH),
            steering=steering,
            is_general=self.is_general,
            fuses_vector_steps=self.fuses_vector_steps,
        )
