"""What tracing records: for each core of each block, the builder calls that it stands for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from farm.device_sim import Builder, RuleViolation, View, isa, limits
from farm.device_sim.scalars import round_up
from farm.device_sim.source_lines import Line
from farm.device_sim.views import dense_strides
from farm.frontends.kernel import Call
from farm.frontends.tracing.faults import fault, place
from farm.frontends.tracing.source import user_line
from farm.frontends.tracing.trace import BaseTrace
from farm.frontends.tracing.unrolling import paced

MUTEX_IDS = 32
FIRST_MUTEX_LOCK = 1
BRIDGE_LOCK = FIRST_MUTEX_LOCK + MUTEX_IDS
PHASE_LOCKS = range(BRIDGE_LOCK + 1, BRIDGE_LOCK + 17)
MOST_STEPS = 3_000_000  # in one launch; a step takes about 0.5 kB of host memory
EVERY_PIPE = "all"
SCRATCH_BYTES = 2 << 20  # for routines; each cube core's table of scales follows it
SCALE_TABLE_BYTES = 16 * 1024

# A traced instruction: its pipe, the user's line, a method of Builder and its arguments.
Step = tuple[str, Line, Callable[..., Any], tuple[Any, ...]]


def _too_long(steps: float, line: Line) -> RuleViolation:
    return limits.too_long(steps, MOST_STEPS, "traced instructions", place(line))


class Retrace(BaseException):
    """A section of a new kind turned up, which changes how cores are numbered."""


class Declarations:
    """Tensors and tiles, in order. Builders that are given the same ones agree on their Views."""

    def __init__(self, call: Call) -> None:
        self._profile = call.profile
        self._tensors: list[tuple[Any, ...]] = []
        self._tiles: list[tuple[Any, ...]] = []
        self._scratch = Builder(call.profile)
        self.ub_top = 0  # the end of the highest tile in UB

    def tensor(self, name: str, shape: Iterable[int], dtype: str, role: str) -> View:
        self._tensors.append((name, tuple(shape), dtype, role))
        return self._scratch.tensor(*self._tensors[-1])

    def tile(self, *tile: Any) -> View:
        """`tile` holds the arguments of `Builder.tile_at`."""
        self._tiles.append(tile)
        return self._scratch.tile_at(*tile)

    def reach(self, end: int) -> None:
        """Make UB exist up to this address, for code that runs past the end of a tile."""
        if end > self.ub_top:
            self.ub_top = round_up(end, isa.BLOCK_BYTES)
            self.tile("beyond", "ub", self.ub_top - isa.BLOCK_BYTES, (isa.BLOCK_BYTES,), "uint8")

    def builder(self, as_inputs: bool = False) -> Builder:
        builder = Builder(self._profile)
        for name, shape, dtype, role in self._tensors:
            builder.tensor(name, shape, dtype, "input" if as_inputs and role == "output" else role)
        for tile in self._tiles:
            builder.tile_at(*tile)
        return builder


class Trace(BaseTrace):
    """One launch. The user's function runs once for each of its `cores`."""

    def __init__(
        self,
        call: Call,
        blocks: int,
        kinds: set[str],
        auto_mutex: bool,
        constants: Mapping[str, Any],
    ) -> None:
        super().__init__(call)
        self.blocks, self.kinds, self.auto_mutex = blocks, kinds, auto_mutex
        self.constants = constants  # the launch's tiling keys
        self.declarations = Declarations(call)
        self.cores: list[Core] = []  # the last is the one that is being traced
        self.storages: dict[object, Any] = {}  # shared by all cores
        self.spans: dict[View, range] = {}  # the bytes of a view's whole tile
        self.further_locks: dict[View, tuple[int, ...]] = {}  # of views that have several mutexes
        self.scalar_workspaces: dict[str, View] = {}
        # Where a core reads a scalar from a memory after it has waited for another core.
        self.late_peeks: dict[tuple[Core, int], Line] = {}
        self.given_bytes: dict[int, Any] = {}  # of memories read as scalars
        self.steps_left, self.replayed_steps = MOST_STEPS, 0
        self.waits = False  # whether any pipe is told to wait by hand
        self.writes_remotely = False  # whether any core writes to another's buffer
        self.has_empty_views = False  # whether a tile with an empty valid shape has been used
        self.routines: dict[object, Any] = {}  # of vector functions, by their call
        self.recording: Any = None  # the call of a vector function that is under way
        self.spoiled: dict[object, View] = {}  # the start of each reduction's tmp
        self.restrided: dict[Any, tuple[int, ...]] = {}  # tensors' strides before `set_stride`
        self.printed: list[str] = []
        self._scratch: View | None = None

    def scratch(self, dtype: str, shape: Sequence[int], first_byte: int = 0) -> View:
        """Room for a routine's own values, which lies in none of the chip's memories."""
        if self._scratch is None:
            size_bytes = SCRATCH_BYTES + SCALE_TABLE_BYTES * self.call.profile.cube_cores
            self._scratch = self.declarations.tensor("scratch", (size_bytes,), "uint8", "workspace")
        number = self._scratch.tensor
        return View("gm", dtype, tuple(shape), dense_strides(shape), 0, first_byte, number)

    def paced(self, turns: range, line: Line, blocks_done: float = 1.0) -> Iterator[int]:
        """`blocks_done` is the share of the launch's blocks that these turns finish."""

        def refusal(steps: float) -> RuleViolation:
            return _too_long(steps / blocks_done, line)

        return paced(turns, lambda: MOST_STEPS - self.steps_left, MOST_STEPS, refusal)

    @property
    def is_mixed(self) -> bool:
        return len(self.kinds) == 2

    @property
    def blocks_at_once(self) -> int:
        profile = self.call.profile
        if self.is_mixed:
            return min(profile.cube_cores, profile.vector_cores // 2)
        return profile.cube_cores if "cube" in self.kinds else profile.vector_cores


class Core:
    """One run of the user's function."""

    def __init__(self, trace: Trace, kind: str, block: int, subblock: int) -> None:
        self.trace, self.kind, self.block, self.subblock = trace, kind, block, subblock
        self.subblocks = 2 if trace.is_mixed and kind == "vector" else 1
        self.group = block % trace.blocks_at_once
        self.number = self.group * self.subblocks + subblock  # among the chip's cores of its kind
        self.steps: list[Step] = []
        self.phases: dict[int, Any] = {}  # by address in L0C
        self.biases: dict[int, Any] = {}  # by address in the bias table
        self.scale_tables: set[int] = set()  # the addresses of those that have been filled
        self.snapshots: dict[View, tuple[int, Any]] = {}  # a tile's values, as of which step
        # The memories that it has written, each with the bytes set as scalars since its last store.
        self.stored: dict[int, dict[int, int]] = {}
        self.has_copied: set[int] = set()  # those among them that it has stored a tile to
        self.asked_own_index = False
        self.has_waited = False  # for another core
        self.arrivals: Counter[int] = Counter()  # INTER_BLOCK flags set and not yet waited for
        self.narrowed: dict[object, Line] = {}  # accumulators whose product left rows out
        self.unfenced: set[int] = set()  # tiles that the vector pipe has written since its barrier

    def emit(self, pipe: str, method: Callable[..., Any], *arguments: Any) -> None:
        trace, line = self.trace, user_line()
        trace.steps_left -= 1
        if trace.steps_left < 0:
            raise _too_long(0, line)
        if trace.has_empty_views and any(isinstance(v, View) and 0 in v.shape for v in arguments):
            # The instruction does nothing, but its pipe still takes the tiles' mutexes in turn.
            for view in (v for v in arguments if isinstance(v, View) and v.lock):
                assert isinstance(view.lock, int)
                for lock in (view.lock, *trace.further_locks.get(view, ())):
                    self.pass_through(pipe, lock)
            return
        if not trace.further_locks:
            self.steps.append((pipe, line, method, arguments))
            return
        locks = sorted({n for view in arguments for n in trace.further_locks.get(view, ())})
        self.steps += [(pipe, line, Builder.lock, (pipe, lock)) for lock in locks]
        self.steps.append((pipe, line, method, arguments))
        self.steps += [(pipe, line, Builder.unlock, (pipe, lock)) for lock in locks]

    def pass_through(self, pipe: str, lock: int) -> None:
        self.emit(pipe, Builder.lock, pipe, lock)
        self.emit(pipe, Builder.unlock, pipe, lock)

    def emit_for(self, owner: str, pipe: str, method: Callable[..., Any], *arguments: Any) -> None:
        """Emit work on `pipe` that a board does on the pipe `owner`, and order it with `owner`."""
        self.pass_through(owner, BRIDGE_LOCK)
        self.emit(pipe, Builder.lock, pipe, BRIDGE_LOCK)
        self.emit(pipe, method, *arguments)
        self.emit(pipe, Builder.unlock, pipe, BRIDGE_LOCK)
        self.pass_through(owner, BRIDGE_LOCK)


def current(kind: str | None = None) -> Core:
    """The core being traced, which must be of `kind` if that is given."""
    if (trace := Trace.active()) is None:
        raise fault("this can only be called inside a kernel")
    core = trace.cores[-1]
    if kind is not None and core.kind != kind:
        raise fault(f"this runs on a {kind} core: put it inside `with pl.section_{kind}():`")
    return core
