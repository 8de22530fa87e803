"""Loads, stores and atomics, through pointers, block pointers and tensor descriptors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partialmethod
from typing import Any

from farm.blocks.ir import Access, Shape
from farm.frontends.tracing.unknown_names import named
from farm.frontends.triton.language import dtypes
from farm.frontends.triton.language.block_pointers import (
    BlockPointer,
    Window,
    padding_of,
    per_axis,
    pointee,
    window_fields,
)
from farm.frontends.triton.language.casts import converted
from farm.frontends.triton.language.compilation import error, writer
from farm.frontends.triton.language.dtypes import dtype, int1, int8, int32
from farm.frontends.triton.language.tensors import (
    builtin,
    common_shape,
    listed,
    method,
    reshaped,
    spread,
    tensor,
)

_ATOMICS = {name: name for name in ("add", "max", "min", "and", "or", "xor")} | {"xchg": "exchange"}


@dataclass(frozen=True)
class Lanes:
    """The elements of global memory that one load, store or atomic reaches."""

    access: Access
    shape: Shape
    pointee: dtype

    @property
    def element(self) -> dtype:
        return int8 if self.pointee == int1 else dtypes.usable(self.pointee)

    def fitted(self, x: Any) -> Any:
        if isinstance(x, tensor) and not self.shape and x.numel == 1:
            x = reshaped(x, ())
        return converted(x, self.element, self.shape).handle

    def load(self, other: Any) -> tensor:
        fill = None if other is None else self.fitted(other)
        value = writer().load(self.access, self.element.block_name, self.shape, fill)
        result = tensor(value, self.element)
        result.is_loaded_bool = self.pointee == int1
        return result

    def store(self, x: Any) -> None:
        writer().store(self.access, self.fitted(x))

    def atomic(self, function: str, *operands: Any) -> tensor:
        if function in ("and", "or", "xor") and not self.element.is_int():
            raise error(f"atomic_{function} needs integers, not {self.element}")
        old = writer().atomic(function, self.access, *map(self.fitted, operands))
        return tensor(old, self.element)


def _pointed_at(pointer: Any, mask: Any) -> Lanes:
    element, shape = pointee(pointer), common_shape((pointer, mask))
    if shape and not pointer.shape:
        raise error(f"one pointer takes a scalar mask, not {mask}")
    taking_part = None if mask is None or mask is True else converted(mask, int1, shape).handle
    access = writer().elements(pointer.memory, spread(pointer, shape).handle, taking_part)
    return Lanes(access, shape, element)


def lanes_of(window: Window, checked_axes: Any) -> Lanes:
    return Lanes(window.access(checked_axes), window.block_shape, pointee(window.base))


def _lanes(pointer: Any, mask: Any, boundary_check: Any) -> Lanes:
    if isinstance(pointer, BlockPointer):
        if mask is not None:
            raise error("a block pointer takes boundary_check, not a mask")
        return lanes_of(pointer, boundary_check)
    if boundary_check:
        raise error("boundary_check needs a block pointer; give other pointers a mask")
    return _pointed_at(pointer, mask)


@builtin
def load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    padding_option: str = "",
    cache_modifier: str = "",
    eviction_policy: str = "",
    volatile: bool = False,
    care_padding: bool = True,
) -> tensor:
    if mask is None and other is not None:
        raise error("`other` fills the masked lanes, so it needs a `mask`")
    if padding_option and not isinstance(pointer, BlockPointer):
        raise error("padding_option needs a block pointer; give other pointers `other`")
    lanes = _lanes(pointer, mask, boundary_check)
    if not (lanes.access.mask or lanes.access.is_bounded):
        return lanes.load(None)
    if other is None and (care_padding or padding_option):
        other = padding_of(padding_option, lanes.element)
    return lanes.load(other)


@method
def store(
    pointer: Any,
    value: Any,
    mask: Any = None,
    boundary_check: Any = (),
    cache_modifier: str = "",
    eviction_policy: str = "",
) -> None:
    _lanes(pointer, mask, boundary_check).store(value)


BlockPointer.store = store  # type: ignore[attr-defined]


def _atomic(function: str) -> Callable[..., tensor]:
    def atomic(
        pointer: tensor, val: Any, mask: Any = None, sem: Any = None, scope: Any = None
    ) -> tensor:
        return _pointed_at(pointer, mask).atomic(function, val)

    return atomic


@method
def atomic_cas(pointer: tensor, cmp: Any, val: Any, sem: Any = None, scope: Any = None) -> tensor:
    return _pointed_at(pointer, None).atomic("compare_exchange", val, cmp)


@dataclass(frozen=True, eq=False)
class tensor_descriptor(Window):
    padding: str

    @property
    def dtype(self) -> dtypes.dtype:
        return pointee(self.base)

    def _at(self, offsets: Any) -> Lanes:
        rank = len(self.shape)
        window = replace(self, offsets=per_axis(offsets, int32, "offsets", rank))
        return lanes_of(window, tuple(range(rank)))

    def load(self, offsets: Any) -> tensor:
        return self._at(offsets).load(padding_of(self.padding, self.dtype))

    def store(self, offsets: Any, value: tensor) -> None:
        self._at(offsets).store(value)

    def _update(self, function: str, offsets: Any, value: tensor) -> None:
        self._at(offsets).atomic(function, value)


for _name, _function in _ATOMICS.items():
    method(named(f"atomic_{_name}", _atomic(_function)))
    setattr(
        tensor_descriptor, f"atomic_{_name}", partialmethod(tensor_descriptor._update, _function)
    )


@builtin
def make_tensor_descriptor(
    base: tensor, shape: Any, strides: Any, block_shape: Any, padding_option: str = "zero"
) -> tensor_descriptor:
    origin = (0,) * len(listed(block_shape))
    fields = window_fields(base, shape, strides, origin, block_shape)
    return tensor_descriptor(*fields, padding_option)


@builtin
def load_tensor_descriptor(desc: tensor_descriptor, offsets: Any) -> tensor:
    return desc.load(offsets)


@builtin
def store_tensor_descriptor(desc: tensor_descriptor, offsets: Any, value: tensor) -> None:
    desc.store(offsets, value)
