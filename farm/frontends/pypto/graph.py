"""What a trace records: operations, and the regions of memory and of results that they use."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

from farm.device_sim.sharing import Placement
from farm.device_sim.source_lines import Line
from farm.device_sim.views import dense_strides
from farm.frontends.pypto.tasks.options import NO_MERGES, Merges
from farm.kernels.anatomy import Tiling

Shape = tuple[int, ...]

# Kinds of op that run tile by tile on the vector cores, and so can share a stage.
FUSABLE = ("map", "reduce", "partial", "write")


def squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def _strides_when_reshaped(placement: Placement, frame: Shape) -> Shape | None:
    """None if an axis of the frame would join axes that have a gap between them."""
    axes = [axis for axis in zip(placement.shape, placement.strides, strict=True) if axis[0] > 1]
    strides, run, stride = [], 1, 1  # `run` elements are left that lie `stride` apart
    for size in reversed(frame):
        while run % size:
            outer_size, outer_stride = axes.pop()
            if run == 1:
                stride = outer_stride
            elif outer_stride != run * stride:
                return None
            run *= outer_size
        strides.append(stride)
        run, stride = run // size, stride * size
    return tuple(strides[::-1])


@dataclass(frozen=True, eq=False)
class Graph:
    """Ops that PyPTO compiles together: a loop's body, or the code between two loops."""

    number: int  # it grows as the kernel goes on
    turns: int = 1  # of its loop, which `unroll_list` has put into one graph
    submits: int = 0  # how many loops with `submit_before_loop` have begun


@dataclass(eq=False)
class Storage:
    """Global memory that ops write into: a kernel's argument, or a temporary."""

    name: str
    shape: Shape
    dtype: str
    starts_written: bool
    last_write: int = -1  # the number of the latest op that wrote to its memory
    is_shared: bool = False  # seen by the caller, or through more than one tensor
    is_nz: bool = False  # a weight in the cube's own layout
    refuses_vector_ops: bool = False  # it is annotated as NZ
    # For an argument that overlaps others: all the arguments in that memory, and where it lies.
    sharers: Sequence[Storage] = field(default=(), repr=False)
    placement: Placement | None = None
    writes: list[Operation] = field(default_factory=list, repr=False)
    is_bypassed: bool = False  # a product reads what was copied into it from where that came

    @property
    def memory(self) -> Storage:
        """The storage that stands for its memory: of arguments that overlap, the first."""
        return self.sharers[0] if self.sharers else self

    @property
    def memory_name(self) -> str:
        return "/".join(storage.name for storage in self.sharers or [self])


@dataclass(frozen=True, eq=False, kw_only=True)
class Operation:
    """One operation. It computes valid elements only, so `shape` is its result's valid shape.

    map: a vector function; an iota counts along a negative `axis`, or else the last.
    reduce: along `axis`, which a tile spans. partial: likewise, but with one result per tile.
    write: into `target`. take, put: rows by index. matmul. reinterpret.
    A matmul may have a bias as its third operand.
    One with the option `pages` reads B from those parts of its second operand, in turn.
    sort: its result is the indices of each piece's best values, which go to `target`.
    scan: running results along axis 1. thin: one of every few elements of a row.
    """

    kind: str
    operands: tuple[Value | float, ...]
    shape: Shape
    dtype: str
    line: Line
    variable: str | None
    tiling: Tiling | None
    order: float
    scope: int  # the run of a loop's body that it belongs to
    graph: Graph
    iterations: tuple[tuple[int, int], ...] = ()  # loop and index, for each parallel loop around it
    function: str = ""
    tile: Any = ()
    axis: int = 0
    target: Value | None = None
    parallel: bool = False
    merges: Merges = NO_MERGES
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The user's variable that the op helps to compute, or else the op's function or kind."""
        return self.variable or self.function or self.kind

    @property
    def values(self) -> list[Value]:
        return [operand for operand in self.operands if isinstance(operand, Value)]

    @property
    def domain(self) -> Shape:
        """The shape that its tiles cover."""
        return self.values[0].valid if self.kind in ("reduce", "partial") else self.shape


@dataclass(frozen=True)
class Value:
    """A box within `base`, whose elements are taken to be arranged as `frame`."""

    base: Operation | Storage
    frame: Shape
    starts: Shape  # along the frame's axes
    axes: tuple[int | None, ...]  # the frame's axis behind each of ours; None for an added one
    valid: Shape
    shape: Shape = field(compare=False)  # as the kernel sees it, with any overhang
    time: int = field(default=0, compare=False)  # ops recorded before it was read from a Storage

    @classmethod
    def of(cls, base: Operation | Storage, shape: Shape | None = None, time: int = 0) -> Value:
        rank = len(base.shape)
        axes = tuple(range(rank))
        return cls(base, base.shape, (0,) * rank, axes, base.shape, shape or base.shape, time)

    @property
    def dtype(self) -> str:
        return self.base.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_empty(self) -> bool:
        return 0 in self.valid

    @property
    def extents(self) -> Shape:
        """The box's size along the frame's axes."""
        sizes = dict(zip(self.axes, self.valid, strict=True))
        return tuple(sizes.get(axis, 1) for axis in range(len(self.frame)))

    @property
    def is_in_order(self) -> bool:
        axes = [axis or 0 for axis, size in zip(self.axes, self.valid, strict=True) if size > 1]
        return axes == sorted(axes)

    @property
    def is_whole(self) -> bool:
        return prod(self.valid) == prod(self.frame) and self.is_in_order

    @property
    def memory(self) -> Operation | Storage:
        return self.base.memory if isinstance(self.base, Storage) else self.base

    @property
    def placement(self) -> Placement | None:
        return self.base.placement if isinstance(self.base, Storage) else None

    @property
    def is_strided(self) -> bool:
        """Whether its base is an argument that is not dense in its memory."""
        return self.placement is not None and not self.placement.is_dense

    @property
    def address(self) -> tuple[int, Shape]:
        """Its first element's offset in its memory, and the stride of each of its axes."""
        offset, strides = 0, dense_strides(self.frame)
        if placement := self.placement:
            offset, strides = placement.offset, _strides_when_reshaped(placement, self.frame) or ()
        offset += sum(start * stride for start, stride in zip(self.starts, strides, strict=True))
        return offset, tuple(0 if axis is None else strides[axis] for axis in self.axes)

    def is_alias_of(self, other: Value) -> bool:
        """Whether another argument gives the same bytes, element for element."""
        return (
            self.base is not other.base
            and self.memory is other.memory
            and self._walk_bytes() == other._walk_bytes()
        )

    def _walk_bytes(self) -> tuple[int, int, list[tuple[int, int]]]:
        assert self.placement
        (offset, strides), size_bytes = self.address, self.placement.element_bytes
        axes = [
            (size, stride) for size, stride in zip(self.valid, strides, strict=True) if size > 1
        ]
        return size_bytes, offset, axes

    @property
    def region(self) -> str:
        """The box in words, for a message."""
        spans = (f"{s}:{s + n}" for s, n in zip(self.starts, self.extents, strict=True))
        words = f"{self.base.name}[{', '.join(spans)}]"
        if self.frame != self.base.shape:
            words = f"a reshaped part of {self.base.name}"
        if isinstance(self.base, Storage) and self.base.sharers:
            words += f" (in the shared memory {self.base.memory_name})"
        return words

    def window(self, offsets: Sequence[int], valid: Sequence[int], shape: Sequence[int]) -> Value:
        starts = list(self.starts)
        for axis, offset in zip(self.axes, offsets, strict=True):
            if axis is not None:
                starts[axis] += offset
        return replace(self, starts=tuple(starts), valid=tuple(valid), shape=tuple(shape))

    def cropped(self, valid: Sequence[int]) -> Value:
        smaller = tuple(map(min, self.valid, valid))
        return self if smaller == self.valid else replace(self, valid=smaller)

    def without_overhang(self) -> Value:
        return replace(self, shape=self.valid)

    def rearranged(self, order: Sequence[int | None]) -> Value:
        """The axes in this order. None adds an axis of size 1. Only such axes may be left out."""
        spare = 0 if self.is_empty else 1
        return replace(
            self,
            axes=tuple(None if axis is None else self.axes[axis] for axis in order),
            valid=tuple(spare if axis is None else self.valid[axis] * spare for axis in order),
            shape=tuple(1 if axis is None else self.shape[axis] for axis in order),
        )

    def with_rank(self, rank: int) -> Value:
        added = rank - self.rank
        return self.rearranged([*[None] * added, *range(self.rank)]) if added else self

    def reshaped(self, shape: Shape) -> Value | None:
        """The same elements in another shape, or None if they would have to move."""
        if squeezed(shape) == squeezed(self.shape):
            kept = (axis for axis, size in enumerate(self.shape) if size != 1)
            return self.rearranged([None if size == 1 else next(kept) for size in shape])
        count, first, last = prod(shape), 0, 0
        for start, extent, size in zip(self.starts, self.extents, self.frame, strict=True):
            first, last = first * size + start, last * size + start + extent - 1
        dense = self.valid == self.shape and self.is_in_order and last - first + 1 == count
        if not dense or first % count or prod(self.frame) % count:
            return None
        frame = (prod(self.frame) // count, *shape)
        if self.placement and _strides_when_reshaped(self.placement, frame) is None:
            return None
        starts = (first // count, *[0] * len(shape))
        return Value(self.base, frame, starts, tuple(range(1, len(frame))), shape, shape, self.time)
