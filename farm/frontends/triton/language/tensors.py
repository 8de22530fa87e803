"""`tl.tensor`, a scalar or a tile of numbers or pointers, and how one is made and broadcast."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import isfinite, prod
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, TypeVar

from farm.blocks.ir import ANY_MEMORY, Shape, Value
from farm.frontends.triton.language import dtypes
from farm.frontends.triton.language.compilation import error, writer
from farm.frontends.triton.language.constants import unwrapped

MAX_TILE_ELEMENTS = 1 << 20
NAMES: dict[str, Any] = {}  # all that `tl` offers

F = TypeVar("F", bound=Callable[..., Any])


class tensor:
    """Its operators and methods are added by the modules that define them, through `method`."""

    def __init__(self, value: Value, dtype: dtypes.dtype, memory: int = ANY_MEMORY) -> None:
        self.handle = value  # of pointers: their offsets from the start of `memory`, in elements
        self.dtype = dtype
        self.memory = memory
        self.is_loaded_bool = False  # Ascend loads bools as int8, but still inverts them as bools

    @property
    def shape(self) -> Shape:
        return self.handle.shape

    @property
    def numel(self) -> int:
        return self.handle.size

    @property
    def type(self) -> dtypes.dtype:
        return dtypes.block_type(self.dtype, self.shape) if self.shape else self.dtype

    def holding(self, value: Value) -> tensor:
        """A tensor of the same kind of elements."""
        result = tensor(value, self.dtype, self.memory)
        result.is_loaded_bool = self.is_loaded_bool
        return result

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape) or ''}"

    def __bool__(self) -> bool:
        raise error(f"a constant is needed here, but this {self} is known only at run time")

    def __index__(self) -> int:
        return constant_int(self, "this integer")

    def __iter__(self) -> Any:
        raise error(f"a tensor, here {self}, cannot be unpacked or iterated over")

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def builtin(function: F) -> F:
    """Offer a function as `tl.<name>`. A name that Python has too is written with a final `_`."""
    function.__name__ = function.__qualname__ = function.__name__.removesuffix("_")
    NAMES[function.__name__] = function
    return function


def method(function: F) -> F:
    """Offer a function both as `tl.<name>` and as a method of tensors."""
    setattr(tensor, builtin(function).__name__, function)
    return function


def described(x: Any) -> str:
    return f"a run-time {x}" if isinstance(x, tensor) else repr(x)


def constant_int(x: Any, what: str) -> int:
    if isinstance(x, Integral):
        return int(x)
    advice = "; declare it as `name: tl.constexpr`" * isinstance(x, tensor)
    raise error(f"{what} must be a constexpr integer, not {described(x)}{advice}")


def listed(items: Any) -> tuple[Any, ...]:
    """The items of `f(a, b)`, `f((a, b))` or `f([a, b])`, or a lone one."""
    if not isinstance(items, tuple | list):
        return (items,)
    return listed(items[0]) if len(items) == 1 else tuple(items)


def checked_shape(sizes: Any) -> Shape:
    shape = tuple(constant_int(size, "a tile's size") for size in listed(sizes))
    if any(size < 1 for size in shape):
        raise error(f"a tile's sizes must be positive, not {list(shape)}")
    if prod(shape) > MAX_TILE_ELEMENTS:
        raise error(
            f"a tile of {list(shape)} has {prod(shape):,} elements, and Triton's maximum numel is "
            f"{MAX_TILE_ELEMENTS:,}; loop over smaller tiles"
        )
    return shape


def checked_axis(axis: Any, rank: int) -> int:
    axis = constant_int(axis, "an axis")
    if not -rank <= axis < rank:
        raise error(f"a tile of rank {rank} has no axis {axis}")
    return int(axis % rank)


def as_number(x: Any) -> float:
    """A bool, an int or a float of Python's own."""
    if type(x) in (int, float, bool):
        return x
    if isinstance(x := unwrapped(x), Real):
        return x if isinstance(x, bool) else int(x) if isinstance(x, Integral) else float(x)
    raise error(f"a number or a tensor is needed here, not {x!r}")


def filled(number: float, dtype: dtypes.dtype, shape: Shape = ()) -> tensor:
    if dtype.is_floating():
        number = float(number)
    elif dtype.is_bool():
        number = int(number != 0)
    elif isfinite(number):
        number = int(number)
    else:
        number = dtype.get_int_max_value() if number > 0 else dtype.get_int_min_value()
    return tensor(writer().constant(number, dtype.block_name, shape), dtype)


@builtin
def to_tensor(x: Any) -> Any:
    if isinstance(x, tensor):
        return x
    number = as_number(x)
    return filled(number, dtypes.dtype_of_number(number))


def wrapped(value: Value) -> tensor:
    return tensor(value, dtypes.dtype_named(value.dtype))


def common_shape(operands: Sequence[Any]) -> Shape:
    """The shape that these tensors and numbers broadcast to."""
    shapes = [x.shape for x in operands if isinstance(x, tensor) and x.shape]
    if len(set(shapes)) < 2:
        return shapes[0] if shapes else ()
    rank = max(map(len, shapes))
    axes = list(zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True))
    if any(len({*sizes, 1}) > 2 for sizes in axes):
        raise error(f"the shapes {' and '.join(str(list(s)) for s in shapes)} do not broadcast")
    return checked_shape([max(sizes) for sizes in axes])


def spread(x: tensor, shape: Shape) -> tensor:
    """`x` broadcast to a shape."""
    if x.shape == shape:
        return x
    padded = (1,) * (len(shape) - len(x.shape)) + x.shape
    if len(padded) > len(shape) or any(a not in (1, b) for a, b in zip(padded, shape, strict=True)):
        raise error(f"a tile of {list(x.shape)} cannot be broadcast to {list(shape)}")
    out, value = writer(), x.handle
    if value.number is not None:
        return x.holding(out.constant(value.number, value.dtype, shape))
    return x.holding(out.broadcast(out.reshape(value, padded) if x.shape else value, shape))


def reshaped(x: tensor, shape: Shape) -> tensor:
    return x.holding(writer().reshape(x.handle, shape))
