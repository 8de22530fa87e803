"""The public way to write a kernel: declare tensors, lay out buffers, emit instructions."""

import struct
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from math import prod
from pathlib import Path

import numpy as np

from farm.device_sim import isa, rules
from farm.device_sim.dtypes import DTYPES, dtype_name
from farm.device_sim.profile import Profile
from farm.device_sim.program import Allocation, KernelError, Program, Tensor
from farm.device_sim.scalars import Index, Int, Rotor, Text, at_most, encode, is_constant, round_up
from farm.device_sim.views import ADDRESS_ALIGNMENT_BYTES, Buffer, TileSpec, View, dense_strides
from farm.errors import unknown_word

DISPATCHES = ("static", "pypto", "blocks")
_PACKAGE_FOLDER = str(Path(__file__).parent)
_COPY_PIPES = {
    ("gm", "ub"): isa.MTE2,
    ("gm", "l1"): isa.MTE2,
    ("l1", "l0a"): isa.MTE1,
    ("l1", "l0b"): isa.MTE1,
    ("l0c", "l1"): isa.FIXPIPE,
    ("l0c", "gm"): isa.FIXPIPE,
    ("ub", "gm"): isa.MTE3,
    ("l1", "gm"): isa.MTE3,
}
_REDUCTIONS = {"sum": isa.F_ADD, "max": isa.F_MAX, "min": isa.F_MIN}


def _position(what: str, word: str, known: Sequence[str]) -> int:
    if word not in known:
        raise KernelError(unknown_word(what, word, known))
    return known.index(word)


def _pipe(name: str) -> int:
    return _position("pipe", name, isa.PIPES)


class Builder:
    """Builds one Program. Its loops are symbolic: Python runs each body once."""

    def __init__(self, profile: Profile, dispatch: str = "static") -> None:
        _position("dispatch", dispatch, DISPATCHES)
        self.profile = profile
        self.dispatch = dispatch
        self.warnings: list[str] = []
        self._text = Text(self.source_line)
        self._views: dict[tuple[int, ...], int] = {}
        self._tensors: list[Tensor] = []
        self._copy_shapes: dict[int, tuple[int, int]] = {}
        self._allocations: list[Allocation] = []
        self._launched = [0, 0]
        self._locks = self._next_lock = 1
        self._sections = 0
        self._kind: int | None = None
        self._section_cores = range(0)
        self._section_allocations: list[Allocation] = []
        self._barriers_of_all: list[list[int]] = []

    def source_line(self) -> tuple[str, int]:
        """The line that an instruction is charged to: the nearest caller outside this package."""
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
            frame = frame.f_back
        return frame.f_code.co_filename, frame.f_lineno

    # Memory

    def tensor(
        self,
        name: str,
        shape: Sequence[int],
        dtype: str,
        role: str = "workspace",
        *,
        bypass_l2: bool = False,
    ) -> View:
        """Declare a row-major `input`, `output` or `workspace` in global memory.

        With `bypass_l2`, what is loaded from it does not stay in L2.
        """
        _position("role", role, ("input", "output", "workspace"))
        tensor = Tensor(name, tuple(shape), dtype_name(dtype), role, bypass_l2)
        self._tensors.append(tensor)
        rules.check_device_memory(self.profile, self._tensors)
        number = len(self._tensors) - 1
        return View("gm", tensor.dtype, tensor.shape, dense_strides(shape), tensor=number)

    def buffers(
        self, memory: str, tiles: Sequence[TileSpec], slots: int | str = "auto", sync: bool = True
    ) -> list[Buffer]:
        """Place tiles in one of each core's buffers, until the end of the `cores` block.

        Streamed tiles get `slots` slots; `auto` means two if they fit. With `sync`, instructions
        that use a slot are ordered by its lock; without, the kernel must set its own flags.
        """
        _position("buffer", memory, isa.MEMORIES[: isa.BUFFER_COUNT])
        self._require(isa.VECTOR_KIND if memory == "ub" else isa.CUBE_KIND, memory.upper())
        placed = [tile for tile in self._section_allocations if tile.memory == memory]
        address = max((tile.address + tile.size_bytes for tile in placed), default=0)
        if isinstance(slots, str):
            doubled = sum(tile.slot_bytes(memory) * (1 + tile.streamed) for tile in tiles)
            slots = 2 if address + doubled <= self.profile.capacity_bytes(memory) else 1
        buffers = []
        for tile in tiles:
            allocation = Allocation(
                tile.name,
                memory,
                tuple(tile.shape),
                tile.dtype,
                slots if tile.streamed else 1,
                tile.slot_bytes(memory),
                round_up(address, ADDRESS_ALIGNMENT_BYTES[memory]),
                self._sections,
            )
            address = allocation.address + allocation.size_bytes
            strides = dense_strides(tile.padded_shape(memory))
            lock = self.new_locks(allocation.slots) if sync else isa.NO_LOCK
            buffers.append(Buffer(allocation, strides, lock, self.rotor(allocation.slots)))
        new = [buffer.allocation for buffer in buffers]
        rules.check_capacity(self.profile, memory, placed + new)
        self._section_allocations += new
        self._allocations += new
        return buffers

    def buffer(
        self, name: str, memory: str, shape: Sequence[int], dtype: str, slots: int = 1
    ) -> Buffer:
        return self.buffers(memory, [TileSpec(name, tuple(shape), dtype_name(dtype))], slots)[0]

    def new_locks(self, count: int) -> int:
        """The first of `count` consecutive locks."""
        self._next_lock += count
        self._locks = max(self._locks, self._next_lock)
        return self._next_lock - count

    # Control flow

    def core_count(self, kind: str) -> int:
        counts = (self.profile.cube_cores, self.profile.vector_cores)
        return counts[_position("kind of core", kind, isa.KINDS)]

    @contextmanager
    def cores(self, kind: str, count: int | None = None, first: int = 0) -> Iterator[Int]:
        """Run a block on `count` cube or vector cores. Gives each its index in the block."""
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
        self._section_allocations = []
        self._next_lock = 1
        self._sections += 1
        outer_registers = text.next_register
        core = Index(text, isa.CORE_REGISTER) - first
        of_kind = Index(text, isa.KIND_REGISTER) == self._kind
        with text.when(of_kind), text.when((core < count) * (core > -1)):
            if self._launched[self._kind] or text.open_blocks:
                text.emit(isa.DRAIN, isa.ALL_PIPES)  # an earlier block's buffers are reused
            yield core if count > 1 else 0
        self._launched[self._kind] = max(self._launched[self._kind], first + count)
        self._kind, text.next_register = None, outer_registers

    def loop(self, start: Int, stop: Int | None = None, step: int = 1) -> Iterator[Int]:
        """Like `range`."""
        return self._text.loop(*((0, start) if stop is None else (start, stop)), step)

    def when(self, condition: Int) -> AbstractContextManager[None]:
        """Run a block only where `condition` is not zero."""
        return self._text.when(condition)

    def rotor(self, length: int) -> Rotor:
        return Rotor(self._text, length)

    def tasks(self, count: Int) -> Iterator[Int]:
        """Deal the numbers below `count` to the block's cores in turn."""
        cores = self._section_cores
        if self._kind is None:
            raise KernelError("`tasks` belongs inside a `cores` block")
        core = Index(self._text, isa.CORE_REGISTER) - cores.start if len(cores) > 1 else 0
        for task in self._text.loop(core, count, len(cores)):
            if self.dispatch == "pypto":
                self._text.emit(isa.TASK, 1)
            elif self.dispatch == "blocks":
                self._text.emit(isa.BLOCK, 0, encode(task))
            yield task

    def subtask(self) -> None:
        """Mark a further tile of a task: PyPTO schedules it too, but it overlaps earlier ones."""
        if self.dispatch == "pypto":
            self._text.emit(isa.TASK, 0)

    # Work

    def copy(self, to: View, source: View, *, atomic_add: bool = False) -> None:
        """Move a region. Only a copy out of L0C can change the dtype."""
        self._copy(to, source.broadcast_to(to.shape), None, atomic_add)

    def gather(self, to: View, source: View, rows: View) -> None:
        """`to[r] = source[rows[r]]`, with `rows` an int32 tile in UB."""
        self._copy(to, source, rows, False)

    def scatter(self, to: View, source: View, rows: View, *, atomic_add: bool = False) -> None:
        """`to[rows[r]] = source[r]`, with `rows` an int32 tile in UB."""
        self._copy(to, source, rows, atomic_add)

    def _copy(self, to: View, source: View, rows: View | None, atomic_add: bool) -> None:
        pipe = _COPY_PIPES.get((source.memory, to.memory))
        if pipe is None:
            raise KernelError(f"no pipe copies from {source.memory} to {to.memory}")
        if to.dtype != source.dtype and pipe != isa.FIXPIPE:
            raise KernelError(f"a copy cannot turn {source.dtype} into {to.dtype}: cast it in UB")
        if atomic_add and to.memory != "gm":
            raise KernelError("only a copy to global memory can add atomically")
        if rows is not None and (
            (len(to.shape), len(source.shape), len(rows.shape)) != (2, 2, 1)
            or (rows.memory, rows.dtype) != ("ub", "int32")
            or "ub" not in (to.memory, source.memory)
        ):
            raise KernelError("an indexed copy moves 2-D UB tiles by a 1-D int32 tile in UB")
        opcode = isa.LOAD if source.memory == "gm" else isa.STORE
        remote = source if opcode == isa.LOAD else to
        if remote.memory != "gm":
            opcode = isa.TRANSFER
        elif rows is None:
            # The engines take the last axis as the one along which bursts run.
            axes = range(len(remote.shape))
            order = sorted(axes, key=lambda axis: is_constant(remote.strides[axis], 1))
            if order != list(axes):
                to, source, remote = (view.permute(order) for view in (to, source, remote))
        if opcode != isa.TRANSFER and remote.tensor not in self._copy_shapes:
            self._copy_shapes[remote.tensor] = (1, 1) if rows else self._copy_shape(remote)
        self._text.emit(opcode, pipe, *map(self._view, (to, source, rows)), atomic_add)

    def _copy_shape(self, view: View) -> tuple[int, int]:
        """The rectangle of its tensor, seen as a matrix, that a view covers in one piece."""
        row_length = max(1, prod(self._tensors[view.tensor].shape[-1:]))
        rows = run = 1
        for extent, stride in zip(view.shape[::-1], view.strides[::-1], strict=True):
            if rows == 1 and is_constant(stride, run):
                run *= at_most(extent) or 1
            elif run <= row_length and is_constant(stride, rows * row_length):
                rows *= at_most(extent) or 1
        return max(rows, run // row_length), min(run, row_length)

    def mmad(self, accumulator: View, left: View, right: View, *, accumulate: Int) -> None:
        """`accumulator = left @ right`, added to its old value where `accumulate` is not zero."""
        operands = (accumulator, left, right)
        if [(view.memory, len(view.shape)) for view in operands] != [
            ("l0c", 2),
            ("l0a", 2),
            ("l0b", 2),
        ] or not all(is_constant(view.strides[1], 1) for view in operands):
            raise KernelError("mmad takes row-major 2-D tiles in L0C, L0A and L0B")
        wide = "float32" if DTYPES[left.dtype].is_float else "int32"
        if left.dtype not in ("float32", "float16", "bfloat16", "int8") or (
            (right.dtype, accumulator.dtype) != (left.dtype, wide)
        ):
            raise KernelError(
                f"mmad cannot multiply {left.dtype} by {right.dtype} into {accumulator.dtype}"
            )
        self._text.emit(isa.MMAD, 0, *map(self._view, operands), encode(accumulate))

    def vector(self, function: str, to: View, *sources: View | float | Index) -> None:
        """`to = function(*sources)` by element, rounded to `to`'s dtype; `copy` casts or fills.

        Sources are UB tiles, which broadcast, or numbers. `iota` counts along the last axis.
        """
        code = _position("vector function", function, isa.VECTOR_FUNCTIONS)
        expected = 1 + (code >= isa.F_ADD) + (code == isa.F_SELECT)
        if len(sources) != expected:
            raise KernelError(f"{function} takes {expected} sources, not {len(sources)}")
        operands = [self._vector_operand(operand, to) for operand in (to, *sources)]
        self._text.emit(isa.VECTOR, code, *operands, isa.NO_VIEW, isa.NO_VIEW)

    def reduce(self, function: str, to: View, source: View, axis: int) -> None:
        """The `sum`, `max` or `min` along one axis, which `to` keeps with size 1."""
        _position("reduction", function, list(_REDUCTIONS))
        rank = len(source.shape)
        if len(to.shape) != rank or not -rank <= axis < rank or not is_constant(to.shape[axis], 1):
            raise KernelError(f"{list(source.shape)} reduced along {axis} is not {list(to.shape)}")
        operands = [self._vector_operand(view, view) for view in (to, source)]
        self._text.emit(isa.REDUCE, _REDUCTIONS[function], *operands, axis % rank + isa.RANK - rank)

    def _vector_operand(self, operand: View | float | Index, to: View) -> int:
        if isinstance(operand, View):
            if operand.memory != "ub":
                raise KernelError(f"the vector unit works in UB, not in {operand.memory}")
            return self._view(operand if operand is to else operand.broadcast_to(to.shape))
        row = [0] * isa.VIEW_WIDTH
        if isinstance(operand, float):
            row[isa.MEMORY] = isa.FLOAT_IMMEDIATE
            (row[isa.BASE],) = struct.unpack("q", struct.pack("d", operand))
        else:
            row[isa.MEMORY], row[isa.OFFSET] = isa.INDEX_IMMEDIATE, encode(operand)
        return self._views.setdefault(tuple(row), len(self._views))

    def _view(self, view: View | None) -> int:
        if view is None:
            return isa.NO_VIEW
        if view.memory != "gm":
            self._require(isa.VECTOR_KIND if view.memory == "ub" else isa.CUBE_KIND, view.memory)
        return self._views.setdefault(view.encode(), len(self._views))

    def _require(self, kind: int, what: str) -> None:
        if self._kind != kind:
            raise KernelError(f'{what} can only be used inside `cores("{isa.KINDS[kind]}")`')

    # Ordering

    def set_flag(self, source: str, target: str, flag: int) -> None:
        """Raise a flag for pipe `target` once pipe `source` has finished its earlier work."""
        self._text.emit(isa.SET_FLAG, _pipe(source), self._flag(source, target, flag))

    def wait_flag(self, source: str, target: str, flag: int) -> None:
        self._text.emit(isa.WAIT_FLAG, _pipe(target), self._flag(source, target, flag))

    def _flag(self, source: str, target: str, flag: int) -> int:
        if not 0 <= flag < isa.FLAG_IDS:
            raise KernelError(f"flag {flag} is not between 0 and {isa.FLAG_IDS - 1}")
        return (_pipe(source) * isa.PIPE_COUNT + _pipe(target)) * isa.FLAG_IDS + flag

    def drain(self, pipe: str | None = None) -> None:
        """Let one pipe, or all of the core's, finish before more work starts."""
        self._text.emit(isa.DRAIN, isa.ALL_PIPES if pipe is None else _pipe(pipe))

    def signal(self, pipe: str, flag: int, kind: str, core: Int) -> None:
        """Count up a flag on another core once `pipe` has finished its earlier work."""
        target = _position("kind of core", kind, isa.KINDS)
        self._text.emit(isa.SIGNAL, _pipe(pipe), self._signal(flag), target, encode(core))

    def wait_signal(self, pipe: str, flag: int) -> None:
        self._text.emit(isa.WAIT_SIGNAL, _pipe(pipe), self._signal(flag))

    def _signal(self, flag: int) -> int:
        if not 0 <= flag < isa.SIGNAL_IDS:
            raise KernelError(f"cross-core flag {flag} is not between 0 and {isa.SIGNAL_IDS - 1}")
        return flag

    def barrier(self) -> None:
        """Wait for the other cores of this `cores` block or, outside one, for all cores."""
        if self._kind is None:
            self._barriers_of_all.append(self._text.emit(isa.BARRIER, isa.BOTH_KINDS))
        else:
            self._text.emit(isa.BARRIER, self._kind, len(self._section_cores))

    def finish(self) -> Program:
        text = self._text
        if text.open_blocks or self._kind is not None:
            raise KernelError("a loop or block is still open: `break` cannot leave a symbolic loop")
        for row in self._barriers_of_all:
            row[2] = sum(self._launched)
        return Program(
            code=np.array([*text.rows, [isa.END] + [0] * (isa.INSTRUCTION_WIDTH - 1)], np.int64),
            views=np.array(list(self._views), np.int64).reshape(-1, isa.VIEW_WIDTH),
            lines=(*text.lines, None),
            tensors=tuple(self._tensors),
            copy_shapes=tuple(self._copy_shapes.get(t, (0, 0)) for t in range(len(self._tensors))),
            allocations=tuple(self._allocations),
            cube_cores=self._launched[isa.CUBE_KIND],
            vector_cores=self._launched[isa.VECTOR_KIND],
            registers=text.registers,
            locks=self._locks,
            dispatch=self.dispatch,
            warnings=tuple(dict.fromkeys(self.warnings)),
        )
