"""What the kernels of all languages have in common, as scripts and sweeps see them."""

from __future__ import annotations

import inspect
import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property, partial, update_wrapper
from numbers import Real
from typing import TYPE_CHECKING, Any

from farm.base.errors import FarmError
from farm.device_sim import KernelFault, Profile, Program
from farm.device_sim.program import Tensor
from farm.device_sim.sharing import Memory
from farm.device_sim.source_lines import Line
from farm.frontends.languages import Language
from farm.kernels.anatomy import Anatomy
from farm.ops.tile_forms import Tile

if TYPE_CHECKING:
    import numpy as np
    import torch

    from farm.device_sim.values.in_place import Span


class Unsupported(FarmError, NotImplementedError):
    """The vendor's language has this and the farm does not. It is never a wrong result."""


def not_dense(name: str, memory_name: str, action: str) -> str:
    """The message for a strided tensor that cannot be made dense, as other arguments overlap it."""
    return (
        f"{name} is a strided view of the shared memory {memory_name}, so it cannot be {action}: "
        f"pass `{name}.contiguous()`, or the tensor that it is a view of"
    )


@dataclass(frozen=True, kw_only=True)
class Call:
    """One call of a kernel."""

    profile: Profile
    tensors: Sequence[torch.Tensor]  # on the host; only their shapes count unless data is read
    arguments: Sequence[Any] = ()  # the rest, by position
    keywords: Mapping[str, Any] = field(default_factory=dict)
    outputs: int = 0  # how many of the last tensors start unwritten; a script does not say
    # Tiles that replace what the kernel sets: by the setter's line, or by "vector" or "cube".
    tiles: Mapping[int | str, Tile] = field(default_factory=dict)
    params: Mapping[str, Any] = field(default_factory=dict)  # a sweep's cores, buffers, ...
    # The tiles that a sweep chose. These are refused if unaligned; the kernel's own only warn.
    swept_tiles: tuple[Tile, ...] = ()
    needs_every_version: bool = False  # what any version of its compiler refuses is then refused
    nz_tensors: tuple[int, ...] = ()  # those that the script has cast to the NZ format
    shared: tuple[Memory, ...] = ()  # the memories in which several of the tensors lie
    outputs_may_be_inputs: bool = False  # the front end may give an output an input's memory
    # Where each memory lies on the host, if the kernel takes pointers and so must work in place.
    spans: tuple[Span, ...] | None = None
    # What a script chose for this launch, such as its grid and constants. Its row keeps these.
    settings: Mapping[str, int | float | str] = field(default_factory=dict)
    tuned: tuple[str, ...] = ()  # those of the settings that an autotuner chose

    @cached_property
    def memories(self) -> list[Memory]:
        """Every memory, shared or not, in the order of their first tensors."""
        placed = {number for memory in self.shared for number in memory.arguments}
        own = [
            Memory.dense([number], tensor.shape, tensor.element_size())
            for number, tensor in enumerate(self.tensors)
            if number not in placed
        ]
        return sorted([*self.shared, *own], key=lambda memory: memory.arguments[0])

    @cached_property
    def arrays(self) -> list[np.ndarray]:
        """The tensors themselves, as NumPy sees them."""
        from farm.ops.problem_data import as_array

        return [as_array(tensor.detach()) for tensor in self.tensors]

    @cached_property
    def dtypes(self) -> tuple[str, ...]:
        """The tensors' dtypes, by the names that the simulator gives to those that it has."""
        return tuple(str(tensor.dtype).removeprefix("torch.") for tensor in self.tensors)

    @cached_property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(tensor.shape) for tensor in self.tensors)

    def memory_of(self, argument: int) -> Memory:
        return next(memory for memory in self.memories if argument in memory.arguments)

    def passing_again(self, argument: int, later_argument: int) -> Call:
        """The same call, with one tensor also passed in the place of a later one."""
        memory = self.memory_of(argument)
        again = replace(memory.placement_of(argument), argument=later_argument)
        joined = replace(memory, placements=(*memory.placements, again))
        return replace(self, shared=(*(other for other in self.shared if other != memory), joined))

    def role_of(self, memory: Memory) -> str:
        """A memory starts unwritten only if every tensor in it is an output."""
        return "input" if memory.arguments[0] < len(self.tensors) - self.outputs else "output"

    def declaration(self, memory: Memory, names: Sequence[str]) -> Tensor:
        """How a Program declares a memory. `names` are those of all the call's tensors."""
        members = [names[number] for number in memory.arguments]
        if any(placed.offset_bytes % placed.element_bytes for placed in memory.placements):
            raise KernelFault(
                f"{' and '.join(members)} share memory, but do not start a whole number of "
                "elements apart: pass a clone of one"
            )
        dtype = self.dtypes[memory.narrowest.argument]
        return Tensor("/".join(members), memory.shape, dtype, self.role_of(memory))

    @property
    def tolerates_hazards(self) -> bool:
        return self.params.get("hazards") == "warn"


@dataclass(frozen=True)
class Setter:
    """A call of set_vec_tile_shapes or set_cube_tile_shapes."""

    kind: str  # vector or cube
    line: int
    tile: Tile  # as written


@dataclass(frozen=True, kw_only=True)
class Compiled:
    """The Program declares the `memories` first and in order, then its workspaces.

    Each has the role that `Call.role_of` gives it. An `input` may be written in place.
    """

    program: Program
    memories: Sequence[Memory]  # the call's, unless an output was given an input's
    flops: int = 0
    setters: tuple[Setter, ...] = ()
    nz_inputs: tuple[int, ...] = ()  # the tensors that the kernel's annotations ask for in NZ
    ignored_options: tuple[str, ...] = ()  # tuning hints that the model has no use for
    read_data: bool = False  # tracing read the tensors, so the Program holds only for their values
    anatomy: Anatomy = field(default_factory=Anatomy)
    printed: str = ""  # what the kernel prints at each launch
    may_order_stores: bool = False  # it reads what its atomics return, so a race may not be one

    @property
    def is_single_buffered(self) -> bool:
        return bool(self.anatomy.blocking and self.anatomy.blocking.is_single_buffered)

    @property
    def is_like_board_rows(self) -> bool:
        """Published Triton kernels use only vector cores, and no loaded value steers them."""
        program, blocking = self.program, self.anatomy.blocking
        return bool(
            blocking and not (blocking.scalar_loops or program.cube_cores or program.needs_values)
        )

    @property
    def notes(self) -> tuple[tuple[Line, str], ...]:
        """The lines that fall back to scalar loops, and why."""
        loops = self.anatomy.blocking.scalar_loops if self.anatomy.blocking else ()
        return tuple((loop.line, loop.why) for loop in loops)


class JitKernel(ABC):
    """A user's kernel. Calling it launches it, through `farm.frontends.launching.launch`."""

    language: Language
    remembered_calls: int  # how many of its latest calls a kernel keeps the Programs of
    returned_tensors = 0  # the last of a call's tensors, which are results and not parameters

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)  # type: ignore[arg-type]
        self.function = function  # the user's
        self.line = function.__code__.co_filename, function.__code__.co_firstlineno
        self._remembered: dict[Hashable, Compiled] = {}  # the most recently used comes last

    def blocks_to_name(self, params: Mapping[str, Any]) -> int | None:
        """The n of `kernel[n]`, where a sweep's params decide it and the user's code does not."""
        return None

    @abstractmethod
    def names_tensor(self, parameter: inspect.Parameter) -> bool:
        """Whether the annotation of one of the function's parameters says that it is a tensor."""

    @abstractmethod
    def compile(self, call: Call) -> Compiled:
        """Trace and lower, or recall an equal call's result.

        Raises KernelFault for a bug in the kernel, RuleViolation for a tile that the device
        refuses, and Unsupported; each names the user's file and line.
        """

    def _recalled(self, call: Call, trace: Callable[[Call], Compiled], context: Any) -> Compiled:
        """`trace(call)`, or the result of an equal call. `context` is all else that it reads."""
        try:
            given = frozen([call.arguments, call.keywords, call.tiles, call.params, context])
        except (TypeError, AttributeError, RecursionError, pickle.PicklingError):
            return trace(call)  # an argument's contents are unknown, so no call equals this one
        tensors = (call.shapes, call.dtypes, call.outputs, call.nz_tensors, call.shared)
        key = (given, tensors, call.profile.digest, call.swept_tiles, call.outputs_may_be_inputs)
        return self._recalled_by(key, partial(trace, call))

    def _recalled_by(self, key: Hashable, make: Callable[[], Compiled]) -> Compiled:
        compiled = self._remembered.pop(key, None) or make()
        if not compiled.read_data:
            self._remembered[key] = compiled
            for oldest in list(self._remembered)[: -self.remembered_calls]:
                self._remembered.pop(oldest, None)  # another thread may have dropped it
        return compiled


def frozen(value: Any) -> Any:
    """A key that changes when the value's contents do."""
    if isinstance(value, list | tuple):
        return type(value), *map(frozen, value)
    if isinstance(value, Mapping):
        return dict, *map(frozen, value.items())
    if value is None or isinstance(value, str | bytes | Enum) or inspect.isroutine(value):
        return type(value), value
    if isinstance(value, Real):
        return type(value), repr(value)  # this tells -0.0 from 0.0
    if isinstance(value, type):  # a class of settings may hold the values itself
        held = [item for base in value.__mro__ for item in vars(base).items() if _is_data(*item)]
        return value, frozen(held)
    # All that pickling would keep of the object. That includes what is not in its `__dict__`.
    parts = value.__reduce_ex__(4)
    listed = [list(part) if isinstance(part, Iterator) else part for part in parts]
    return frozen([type(value), parts if isinstance(parts, str) else listed])


def _is_data(name: str, value: Any) -> bool:
    return not name.startswith(("__", "_abc_")) and not hasattr(type(value), "__get__")
