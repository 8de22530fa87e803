"""Global memory: the annotations of a kernel's parameters, and what the kernel is handed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from farm.device_sim import View, isa
from farm.device_sim.scalars import encode
from farm.device_sim.source_lines import Line
from farm.device_sim.views import dense_strides
from farm.frontends.kernel import not_dense
from farm.frontends.pro import elements
from farm.frontends.pro.trace import current
from farm.frontends.pro.vocabulary import DataType, Size, TensorLayout
from farm.frontends.tracing.faults import fault
from farm.frontends.tracing.unknown_names import unknown_name


@dataclass(frozen=True)
class Tensor:
    """The annotation `pl.Tensor[[sizes], dtype]`."""

    sizes: Sequence[Any] = (...,)
    dtype: DataType | None = None
    layout: TensorLayout | None = None

    def __class_getitem__(cls, parts: Any) -> Tensor:
        return cls(*parts) if isinstance(parts, tuple) else cls(parts)

    def admits(self, shape: Sequence[int]) -> bool:
        sizes = list(self.sizes)
        if sizes[-1:] == [...]:
            sizes[-1:] = [Size.STATIC] * (len(shape) - len(sizes) + 1)
        return len(sizes) == len(shape) and all(
            isinstance(size, Size) or size == given
            for size, given in zip(sizes, shape, strict=True)
        )


@dataclass(frozen=True)
class Ptr:
    """The annotation `pl.Ptr[dtype]`."""

    dtype: DataType | None = None

    def __class_getitem__(cls, dtype: DataType) -> Ptr:
        return cls(dtype)


@dataclass(frozen=True)
class Pointer:
    name: str
    whole: View  # its offset is the argument's, in a memory that others may share
    elements: int
    memory_name: str
    is_dense: bool
    offset: int = 0

    def require_dense(self, action: str, line: Line | None = None) -> None:
        if not self.is_dense:
            raise fault(not_dense(self.name, self.memory_name, action), line)

    def __add__(self, count: int) -> Pointer:
        return replace(self, offset=self.offset + count)


class _Window(View):
    """A kernel copies one rectangle from many places, so only the offset is encoded anew."""

    __slots__ = ("around",)
    around: tuple[tuple[int, ...], tuple[int, ...]]

    def encode(self) -> tuple[int, ...]:
        before, after = self.around
        return (*before, encode(self.offset), *after)


class GlobalTensor:
    def __init__(self, start: Pointer, shape: Sequence[int], strides: Sequence[int]) -> None:
        self.start, self.name = start, start.name
        self.shape, self.strides = tuple(shape), tuple(strides)
        self.dtype = DataType(start.whole.dtype)
        self._rectangles: dict[object, tuple[View, int, Any]] = {}

    def window(self, offsets: Sequence[int], axes: Sequence[int], sizes: Sequence[int]) -> View:
        """The rectangle of `sizes` along `axes`. An axis of -1 is one that the tensor lacks."""
        shape, strides, start = self.shape, self.strides, self.start
        if len(offsets) != len(shape):
            raise fault(f"{self.name} has {len(shape)} axes, but the offsets are {list(offsets)}")
        down, across = axes
        rows, columns = sizes
        if not (rows and columns):  # nothing is accessed, so the offsets may lie anywhere
            return start.whole.restride(sizes, (0, 0), 0)
        first = start.offset
        for axis, offset in enumerate(offsets):
            end = offset + (rows if axis == down else columns if axis == across else 1)
            if offset < 0 or end > shape[axis]:
                raise fault(
                    f"an access out of bounds: [{offset}:{end}] along axis {axis} of {self.name}, "
                    f"whose shape is {list(shape)}, in block {current().block}"
                )
            first += offset * strides[axis]
        key = down, across, rows, columns
        if key not in self._rectangles:
            self._rectangles[key] = self._rectangle(*key)
        like, reach, around = self._rectangles[key]
        if type(first) is float:
            raise fault(f"offsets are integers, not {list(offsets)}")
        if first < 0 or first + reach >= start.elements:
            raise fault(
                f"an access out of bounds: elements {first} to {first + reach} of {self.name}, "
                f"which has {start.elements}"
            )
        in_memory = start.whole.offset + first
        view = _Window("gm", like.dtype, like.shape, like.strides, in_memory, tensor=like.tensor)
        view.around = around
        return view

    def _rectangle(self, down: int, across: int, rows: int, columns: int) -> tuple[View, int, Any]:
        """A rectangle's view at offset 0, its last element's offset, and its other columns."""
        steps = [self.strides[axis] if axis >= 0 else 0 for axis in (down, across)]
        view = self.start.whole.restride((rows, columns), steps, 0)
        row, reach = view.encode(), (rows - 1) * steps[0] + (columns - 1) * steps[1]
        return view, reach, (row[: isa.OFFSET], row[isa.OFFSET + 1 :])

    def restride(self, strides: Sequence[int]) -> None:
        self.strides, self._rectangles = tuple(strides), {}

    def _element(self, index: Any) -> View:
        offsets = index if isinstance(index, tuple) else (index,)
        if any(isinstance(offset, slice) for offset in offsets):
            raise fault(f"tensors cannot be sliced: give pl.load the offsets into {self.name}")
        return self.window(offsets, (-1, -1), (1, 1))

    def __getitem__(self, index: Any) -> Any:
        return elements.read_from_tensor(self._element(index), self.name)

    def __setitem__(self, index: Any, value: Any) -> None:
        elements.write_to_tensor(self._element(index), value)

    def __getattr__(self, name: str) -> Any:
        raise unknown_name("pl.Tensor", name)


def addptr(pointer: Pointer, offset: int) -> Pointer:
    return pointer + offset


def make_tensor(
    pointer: Pointer | GlobalTensor, shape: Sequence[int], stride: Sequence[int] | None = None
) -> GlobalTensor:
    start = pointer.start if isinstance(pointer, GlobalTensor) else pointer
    start.require_dense("given another shape")
    strides = stride or dense_strides(shape)
    if len(strides) != len(shape):
        raise fault(f"shape {list(shape)} and strides {list(strides)} differ in length")
    return GlobalTensor(start, shape, strides)


def set_stride(tensor: GlobalTensor, stride: Sequence[int]) -> None:
    """Set the strides of the tensor's last axes, in elements, for the rest of this core's work."""
    if not 1 <= len(stride) <= len(tensor.shape):
        raise fault(f"strides {list(stride)} do not suit {tensor.name}, {list(tensor.shape)}")
    tensor.start.require_dense("given other strides")
    current().trace.restrided.setdefault(tensor, tensor.strides)
    tensor.restride((*tensor.strides[: -len(stride)], *stride))
