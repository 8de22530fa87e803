"""The public way to write a kernel: declare tensors, lay out buffers, emit instructions."""

import struct
from collections.abc import Sequence
from math import prod

from farm.device_sim import isa
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.program import KernelError
from farm.device_sim.routines import Routine
from farm.device_sim.scalars import Index, Int, at_most, encode, is_constant
from farm.device_sim.structure import Structure, position_of
from farm.device_sim.views import View

_COPY_PIPES = {
    ("gm", "ub"): isa.MTE2,
    ("gm", "l1"): isa.MTE2,
    ("l1", "l0a"): isa.MTE1,
    ("l1", "l0b"): isa.MTE1,
    ("l1", "l0c"): isa.MTE1,
    ("l0c", "ub"): isa.FIXPIPE,
    ("ub", "l1"): isa.MTE3,
    ("l0c", "l1"): isa.FIXPIPE,
    ("l0c", "gm"): isa.FIXPIPE,
    ("ub", "gm"): isa.MTE3,
    ("l1", "gm"): isa.MTE3,
}
_REDUCTIONS = {
    "sum": isa.F_ADD,
    "max": isa.F_MAX,
    "min": isa.F_MIN,
    "mul": isa.F_MUL,
    "and": isa.F_AND,
    "or": isa.F_OR,
    "xor": isa.F_XOR,
    "argmax": isa.F_LARGEST,
    "argmin": isa.F_SMALLEST,
}
_STEPS = {name: isa.F_RECORD + number for number, name in enumerate(isa.STEP_NAMES)} | {
    f"atomic_{name}": isa.F_ATOMIC + isa.VECTOR_FUNCTIONS.index(name)
    for name in ("add", "max", "min", "and", "or", "xor")
}


def _pipe(name: str) -> int:
    return position_of("pipe", name, isa.PIPES)


class Builder(Structure):
    """Builds one Program. Its loops are symbolic: Python runs each body once."""

    # If true, a reduction along rows folds them in half again and again. If false, the slow reduce
    # instruction takes each repeat of a row. Only the time differs.
    folds_reductions = True
    # If true, each lane of the vector unit takes a row of its own, so instructions run down the
    # columns. That suits tiles which are stored by column. Again only the time differs.
    lanes_take_rows = False
    _is_in_routine = False
    _computes_anywhere = False

    # Work

    def copy(
        self,
        to: View,
        source: View,
        *,
        atomic_add: bool = False,
        scale: float | None = None,
        relu: bool = False,
    ) -> None:
        """Move a region. A copy out of L0C can also change the dtype, scale, and apply ReLU."""
        mode = isa.ATOMIC * atomic_add | isa.RELU * relu
        if scale is not None:
            mode |= isa.SCALED | struct.unpack("I", struct.pack("f", scale))[0] << isa.SCALE_SHIFT
        if mode > isa.ATOMIC and source.memory != "l0c":
            raise KernelError("only a copy out of L0C can scale or apply ReLU")
        self._copy(to, source.broadcast_to(to.shape), None, mode)

    def gather(self, to: View, source: View, rows: View) -> None:
        """`to[r] = source[rows[r]]`, with `rows` an int32 tile in UB."""
        self._copy(to, source, rows, 0)

    def scatter(self, to: View, source: View, rows: View, *, atomic_add: bool = False) -> None:
        """`to[rows[r]] = source[r]`, with `rows` an int32 tile in UB."""
        self._copy(to, source, rows, isa.ATOMIC * atomic_add)

    def _copy(self, to: View, source: View, rows: View | None, mode: int) -> None:
        pipe = _COPY_PIPES.get((source.memory, to.memory))
        if pipe is None:
            raise KernelError(f"no pipe copies from {source.memory} to {to.memory}")
        if to.dtype != source.dtype and "l0c" not in (to.memory, source.memory):
            raise KernelError(f"a copy cannot turn {source.dtype} into {to.dtype}: cast it in UB")
        if mode & isa.ATOMIC and to.memory != "gm":
            raise KernelError("only a copy to global memory can add atomically")
        if rows is not None and (
            (len(to.shape), len(source.shape), len(rows.shape)) != (2, 2, 1)
            or (rows.memory, rows.dtype) != ("ub", "int32")
            or "ub" not in (to.memory, source.memory)
        ):
            raise KernelError("an indexed copy moves 2-D UB tiles by a 1-D int32 tile in UB")
        self._has_indexed_copies |= rows is not None
        opcode = isa.LOAD if source.memory == "gm" else isa.STORE
        if "gm" not in (source.memory, to.memory):
            opcode = isa.TRANSFER
        self._emit_copy(opcode, pipe, to, source, rows, mode)

    def _emit_copy(
        self, opcode: int, pipe: int, to: View, source: View, rows: View | None, mode: int
    ) -> None:
        remote = source if opcode == isa.LOAD else to
        if opcode != isa.TRANSFER and rows is None:
            # The engines take the last axis as the one along which bursts run.
            axes = range(len(remote.shape))
            order = sorted(axes, key=lambda axis: is_constant(remote.strides[axis], 1))
            if order != list(axes):
                to, source, remote = (view.permute(order) for view in (to, source, remote))
        if opcode != isa.TRANSFER and remote.tensor not in self._copy_shapes:
            self._copy_shapes[remote.tensor] = (1, 1) if rows else self._copy_shape(remote)
        self._text.emit(opcode, pipe, *map(self._view, (to, source, rows)), mode)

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
        fits = all(
            len(v.shape) == 2 and (v is left or is_constant(v.strides[1], 1)) for v in operands
        )
        if not fits or [view.memory for view in operands] != ["l0c", "l0a", "l0b"]:
            raise KernelError("mmad takes 2-D tiles in L0C, L0A and L0B, row-major but for L0A")
        wide = "float32" if DTYPES[left.dtype].is_float else "int32"
        is_supported = left.dtype in ("float32", "float16", "bfloat16", "int8")
        if not is_supported or (right.dtype, accumulator.dtype) != (left.dtype, wide):
            raise KernelError(
                f"mmad cannot multiply {left.dtype} by {right.dtype} into {accumulator.dtype}"
            )
        self._text.emit(isa.MMAD, 0, *map(self._view, operands), encode(accumulate))

    def vector(self, function: str, to: View, *sources: View | float | Index) -> None:
        """`to = function(*sources)` by element, rounded to `to`'s dtype; `copy` casts or fills.

        Sources are UB tiles, which broadcast, or numbers. `iota` counts along the last axis.
        `narrow_round`, `_floor`, `_ceil`, `_trunc` and `_odd` cast to a 16-bit float in that way.
        """
        if self.lanes_take_rows:
            sources = tuple(
                each.broadcast_to(to.shape).by_columns() if isinstance(each, View) else each
                for each in sources
            )
            to = to.by_columns()
        self._text.emit(*self._mapping(function, to, sources))

    def _mapping(
        self, function: str, to: View, sources: Sequence[View | float | Index]
    ) -> tuple[int, ...]:
        if function.startswith("narrow_"):
            if to.dtype not in ("float16", "bfloat16"):
                raise KernelError(f"{function} gives float16 or bfloat16, not {to.dtype}")
            rounding = position_of("rounding", function.removeprefix("narrow_"), isa.ROUNDINGS)
            code, expected, more = isa.F_NARROW, 1, [rounding]
        elif function in _STEPS and self._is_in_routine:
            code, expected, more = _STEPS[function], len(sources), []
        else:
            code, more = position_of("vector function", function, isa.VECTOR_FUNCTIONS), []
            expected = 1 + (isa.F_ADD <= code < isa.F_ERFC) + (code == isa.F_SELECT)
        if len(sources) != expected:
            raise KernelError(f"{function} takes {expected} sources, not {len(sources)}")
        operands = [self._vector_operand(operand, to) for operand in (to, *sources, *more)]
        return (isa.VECTOR, code, *operands, isa.NO_VIEW, isa.NO_VIEW)

    def rank(self, to: View, values: View, labels: View, *, largest: bool = True) -> None:
        """Fill each row of `to` with the places of the largest or smallest `values`, in order.

        NaN counts as large. Of equal values the earlier wins, unless its label is negative.
        """
        if (at_most(values.shape[-1]) or isa.MOST_SORTED + 1) > isa.MOST_SORTED:
            raise KernelError(f"a row to be ranked has at most {isa.MOST_SORTED} values")
        self._by_rows(isa.F_LARGEST if largest else isa.F_SMALLEST, to, values, labels)

    def pick(self, to: View, source: View, places: View) -> None:
        """`to[r, c] = source[r, places[r, c]]`, all in UB."""
        self._by_rows(isa.F_PICK, to, source, places)

    def _by_rows(self, code: int, to: View, source: View, integers: View) -> None:
        result_dtype = source.dtype if code == isa.F_PICK else "int32"
        views = (to, source, integers)
        if (to.dtype, integers.dtype) != (result_dtype, "int32") or len(to.shape) > 2:
            raise KernelError(f"{isa.FUNCTION_NAMES[code]} takes 2-D tiles, and places as int32")
        operands = [self._vector_operand(view, view) for view in views]
        self._text.emit(isa.VECTOR, code, *operands, isa.NO_VIEW)

    def unpack(self, to: View, packed: View) -> None:
        """Widen 4-bit integers to float16. Each int8 of `packed` holds two, the low bits first."""
        if (to.dtype, packed.dtype) != ("float16", "int8"):
            raise KernelError(f"unpack turns int8 into float16, not {packed.dtype} into {to.dtype}")
        operands = [self._vector_operand(view, view) for view in (to, packed)]
        self._text.emit(isa.VECTOR, isa.F_UNPACK, *operands, isa.NO_VIEW, isa.NO_VIEW)

    def reduce(self, function: str, to: View, source: View, axis: int) -> None:
        """The `sum`, `max` or `min` along one axis, which `to` keeps with size 1.

        There are also `mul`, `and`, `or`, `xor`, and `argmax` and `argmin`, which give int32. In a
        routine, a `to` of the source's shape gets the running results.
        """
        if self.lanes_take_rows:
            to, source, axis = to.by_columns(), source.by_columns(), (axis + 1) % len(source.shape)
        self._text.emit(*self._reduction(function, to, source, axis))

    def _reduction(self, function: str, to: View, source: View, axis: int) -> tuple[int, ...]:
        position_of("reduction", function, list(_REDUCTIONS))
        rank = len(source.shape)
        is_valid = len(to.shape) == rank and -rank <= axis < rank
        if not (is_valid and (self._is_in_routine or is_constant(to.shape[axis], 1))):
            raise KernelError(f"{list(source.shape)} reduced along {axis} is not {list(to.shape)}")
        operands = [self._vector_operand(view, view) for view in (to, source)]
        axis, by_repeats = axis % rank + isa.RANK - rank, int(not self.folds_reductions)
        return (isa.REDUCE, _REDUCTIONS[function], *operands, axis, by_repeats)

    def stand_in(
        self,
        pipe: str,
        writes: View | None = None,
        reads: View | None = None,
        routine: Routine | None = None,
        cycles: int = 0,
        may_be_unwritten: bool = False,
        per_column: bool = False,
    ) -> None:
        """Hold a pipe for so many cycles, count as these accesses, and run the routine.

        With `per_column`, the cycles are for each column of `reads`.
        """
        mode = isa.STANDS_IN | isa.MAY_BE_UNWRITTEN * may_be_unwritten | isa.PER_COLUMN * per_column
        mode |= min(cycles, isa.MOST_CYCLES) << isa.CYCLES_SHIFT
        mode |= (self._listed(routine) if routine else 0) << isa.ROUTINE_SHIFT
        views = [self._view(view) if view else self._immediate(0) for view in (writes, reads)]
        self._text.emit(isa.TRANSFER, _pipe(pipe), *views, isa.NO_VIEW, mode)

    def _listed(self, routine: Routine) -> int:
        """Where a routine starts. Its steps are encoded once, however often it is run."""
        if routine not in self._routine_starts:
            self._routine_starts[routine], self._is_in_routine = len(self._routine_rows), True
            for function, to, sources, axis in routine:
                if axis is None:
                    row = self._mapping(function, to, sources)
                else:
                    row = self._reduction(function, to, *sources, axis)  # type: ignore[arg-type,call-arg]
                self._routine_rows.append(row[: isa.INSTRUCTION_WIDTH])
            self._routine_rows.append(self._routine_rows[0])
            self._is_in_routine = False
        return self._routine_starts[routine]

    def _vector_operand(self, operand: View | float | Index, to: View) -> int:
        if isinstance(operand, View):
            if operand.memory != "ub" and not (self._is_in_routine or self._computes_anywhere):
                raise KernelError(f"the vector unit works in UB, not in {operand.memory}")
            return self._view(operand if operand is to else operand.broadcast_to(to.shape))
        return self._immediate(operand)

    def _immediate(self, operand: float | Index) -> int:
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
        if view.memory != "gm" and is_constant(view.owner, isa.OWN_CORE):
            self._require(isa.VECTOR_KIND if view.memory == "ub" else isa.CUBE_KIND, view.memory)
        return self._views.setdefault(view.encode(), len(self._views))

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

    def lock(self, pipe: str, lock: int) -> None:
        """Hold back a pipe until the lock's earlier users have finished."""
        self._text.emit(isa.LOCK, _pipe(pipe), self._lock(lock))

    def unlock(self, pipe: str, lock: int) -> None:
        self._text.emit(isa.UNLOCK, _pipe(pipe), self._lock(lock))

    def _lock(self, lock: int) -> int:
        if not isa.NO_LOCK < lock < self._next_lock:
            raise KernelError(f"lock {lock} did not come from new_locks in this `cores` block")
        return lock

    def drain(self, pipe: str | None = None) -> None:
        """Let one pipe, or all of the core's, finish before more work starts."""
        self._text.emit(isa.DRAIN, isa.ALL_PIPES if pipe is None else _pipe(pipe))

    def signal(self, pipe: str, flag: int, kind: str, core: Int) -> None:
        """Count up a flag on another core once `pipe` has finished its earlier work."""
        target = position_of("kind of core", kind, isa.KINDS)
        self._text.emit(isa.SIGNAL, _pipe(pipe), self._signal(flag), target, encode(core))

    def wait_signal(self, pipe: str, flag: int) -> None:
        self._text.emit(isa.WAIT_SIGNAL, _pipe(pipe), self._signal(flag))

    def _signal(self, flag: int) -> int:
        if not 0 <= flag < isa.SIGNAL_IDS:
            raise KernelError(f"cross-core flag {flag} is not between 0 and {isa.SIGNAL_IDS - 1}")
        return flag

    def arrive(self, latch: Int, arrivals: Int) -> None:
        """Count towards a latch once this core's work so far has ended. The core does not wait."""
        self._text.emit(isa.ARRIVE, 0, encode(latch), encode(arrivals))

    def await_latch(self, latch: Int) -> None:
        """Wait until a latch has had the number of `arrivals` that `arrive` was given."""
        self._text.emit(isa.AWAIT, 0, encode(latch))

    def barrier(self, count: int | None = None, kind: str | None = None) -> None:
        """Wait until `count` cores have come: by default this block's or, outside one, all.

        With a `kind`, only that kind's cores count.
        """
        if count is not None:
            scope = isa.BOTH_KINDS if kind is None else position_of("kind of core", kind, isa.KINDS)
            self._text.emit(isa.BARRIER, scope, count)
        elif self._kind is None:
            self._barriers_of_all.append(self._text.emit(isa.BARRIER, isa.BOTH_KINDS))
        else:
            self._text.emit(isa.BARRIER, self._kind, len(self._section_cores))
