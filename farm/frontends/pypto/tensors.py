"""The tensor that kernels handle, which is also what annotates their parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from numbers import Integral, Real
from typing import Any

from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.frontends.pypto.control import ignore
from farm.frontends.pypto.enums import DataType, TileOpFormat
from farm.frontends.pypto.graph import Shape, Storage, Value, squeezed
from farm.frontends.pypto.operations import primitives
from farm.frontends.pypto.refusals.versions import Refusers, note
from farm.frontends.pypto.scalars import SymbolicScalar, integers, is_unknown, resolved, unknown
from farm.frontends.pypto.tracing import current
from farm.frontends.tracing.faults import fault, place, unsupported
from farm.frontends.tracing.source import user_frame
from farm.frontends.tracing.unknown_names import unknown_name
from farm.frontends.tracing.variables import variable_at
from farm.kernels.targets.pypto import spelled


@dataclass(frozen=True)
class Element:
    """A scalar with a dtype."""

    dtype: Any
    value: float


def dtype_of(dtype: Any) -> str:
    """The simulator's name for one of PyPTO's dtypes."""
    if not isinstance(dtype, DataType):
        raise fault(f"{dtype!r} is not a dtype such as pypto.DT_FP32")
    if dtype.value not in ELEMENT_TYPES:
        raise unsupported(f"dtype {dtype.name}")
    return str(dtype.value)


def bytes_of(dtype: Any) -> int:
    return ELEMENT_TYPES[dtype_of(dtype)].size_bytes


def sizes_of(shape: Any) -> Shape:
    sizes = integers("sizes", shape)
    if not sizes or min(sizes) < 1:
        raise fault(f"shape {list(sizes)} needs sizes that are positive")
    return sizes


def plain_number(scalar: Any) -> Any:
    return resolved(scalar.value if isinstance(scalar, Element) else scalar)


def number_for(dtype: str, scalar: Any) -> float:
    """A scalar as an operand beside tensors of `dtype`."""
    scalar = plain_number(scalar)
    if not isinstance(scalar, Real):
        raise fault(f"expected a PyPTO tensor or a number, not {type(scalar)}")
    if primitives.is_float(dtype):
        return float(scalar)
    if not isinstance(scalar, Integral):
        if not float(scalar).is_integer():
            raise fault(f"the float {scalar} cannot be combined with a {spelled(dtype)} tensor")
        note(Refusers.AFTER_0_2_0, f"the float {scalar} beside a {spelled(dtype)} tensor")
        scalar = int(float(scalar))
    if not -(2**62) <= int(scalar) < 2**62:
        raise unsupported(f"the scalar {scalar}, which needs more than 63 bits,")
    return int(scalar)


def value_of(tensor: Any) -> Value:
    if not isinstance(tensor, Tensor):
        raise fault(f"expected a PyPTO tensor, not {type(tensor)}")
    return tensor._read()


def _is_regrouped(shape: Shape, other: Shape) -> bool:
    """The same sizes in another order are far more likely to be a missing transpose."""
    return prod(shape) == prod(other) and sorted(squeezed(shape)) != sorted(squeezed(other))


class _AlsoModule(type):
    """`pypto.tensor` is a module too, so an import may ask the class for a name."""

    def __getattr__(cls, name: str) -> Any:
        raise unknown_name("pypto.tensor", name)


class Tensor(metaclass=_AlsoModule):
    """A name for a value. A tensor that was passed in, or assembled into, names a storage.

    Its operators and most of its methods are the package's functions; see `methods.py`.
    """

    def __init__(
        self,
        shape: Sequence[Any] | None = None,
        dtype: Any = None,
        name: str = "",
        format: Any = None,
    ) -> None:
        self.name, self.format = name, format or TileOpFormat.TILEOP_ND
        self._declared_shape, self._declared_dtype = list(shape or ()), dtype
        frame = user_frame()
        self._site, self._line = (frame.f_code, frame.f_lasti), frame.f_lineno
        self._value: Value | None = None
        self._names_storage = False
        self._dynamic_axes: Sequence[int] = [a for a, n in enumerate(shape or ()) if is_unknown(n)]
        # The last scopes in which it was read or set, and in which its value was moved away.
        self._used_in: int | None = None
        self._moved_in: int | None = None
        self._is_template = False  # as an annotation, it can serve several parameters

    def __class_getitem__(cls, parts: Any) -> Tensor:
        """The parts may come in any order, or by name in a dict."""
        kinds = {"shape": list | tuple, "dtype": DataType, "name": str, "format": TileOpFormat}
        given: dict[str, Any] = {"dtype": DataType("float32")}
        for part in parts if isinstance(parts, tuple) else (parts,):
            by_kind = {key: part for key, kind in kinds.items() if isinstance(part, kind)}
            given |= part if isinstance(part, dict) else by_kind
        annotation = cls(**given)
        annotation._is_template = True
        return annotation

    @classmethod
    def _of(cls, value: Value, *, names_storage: bool = False) -> Tensor:
        tensor = cls()
        tensor._value, tensor._names_storage = value, names_storage
        return tensor

    @property
    def _title(self) -> str:
        made_at = place((self._site[0].co_filename, self._line))
        return self.name or variable_at(self._site) or f"the tensor made at {made_at}"

    def _bound(self) -> Value:
        """A temporary gets its storage when it is first used."""
        if self._value is None:
            dtype = dtype_of(self._declared_dtype or DataType("float32"))
            self._value = primitives.temporary(self._title, sizes_of(self._declared_shape), dtype)
            self._names_storage = True
        return self._value

    def _read(self) -> Value:
        value = self._bound()
        return current().read(value) if self._names_storage else value

    def _storage(self) -> Value:
        """Where writes go. A computed value moves into a storage of its own first."""
        value = self._bound()
        if not self._names_storage:
            self._value = primitives.temporary(self._title, value.shape, value.dtype)
            primitives.write(self._value, [0] * value.rank, value, function="initial")
            self._value, self._names_storage = self._value.cropped(value.valid), True
        return self._bound()

    @property
    def shape(self) -> list[Any]:
        if self._value is None:
            return list(self._declared_shape)
        sizes = enumerate(self._value.shape)
        return [unknown(n) if axis in self._dynamic_axes else n for axis, n in sizes]

    @property
    def valid_shape(self) -> list[SymbolicScalar]:
        return [SymbolicScalar(size) for size in self._bound().valid]

    @property
    def dtype(self) -> Any:
        return self._declared_dtype if self._value is None else DataType(self._value.dtype)

    @property
    def dim(self) -> int:
        return len(self.shape)

    def move(self, other: Tensor) -> None:
        """Take another tensor's value. An argument of the kernel is overwritten with it."""
        source, own = value_of(other), self._value
        self._moved_in, self._dynamic_axes = None, ()
        if not other._names_storage and other is not self:
            self._used_in = other._moved_in = current().scope
        if not (own and self._names_storage and getattr(own.base, "is_shared", False)):
            self._value, self._names_storage = source, False
            return
        assert isinstance(own.base, Storage)
        is_itself = source == own or (source.base is own.base and source.is_whole and own.is_whole)
        if is_itself and source.time > own.base.last_write:
            return
        if squeezed(source.shape) != squeezed(own.shape):
            source = source.without_overhang()
        fitted = (
            source.reshaped(own.shape) if squeezed(source.shape) == squeezed(own.shape) else None
        )
        if fitted is None and isinstance(source.base, Storage) and source.base.is_shared:
            # A cache that was reshaped in place goes to the argument that stands for its result.
            fitted = source.reshaped(own.shape) if prod(source.shape) == prod(own.shape) else None
        elif fitted is None and _is_regrouped(source.shape, own.shape):
            fitted = primitives.dense(source, own.shape)
            current().warn(
                f"{own.base.name} is {list(own.shape)}, but its result is {list(source.shape)}: "
                "PyPTO does not compare the two, and the farm writes the elements in order"
            )
        if fitted is None or source.dtype != own.dtype:
            raise fault(
                f"{own.base.name} is {spelled(own.dtype)} {list(own.shape)}, so it cannot "
                f"take a {spelled(source.dtype)} {list(other.shape)} result"
            )
        primitives.write(own, [0] * own.rank, fitted)

    def set_cache_policy(self, *arguments: Any, **keywords: Any) -> None:
        ignore("set_cache_policy")

    def get_cache_policy(self, policy: Any) -> bool:
        return False

    def base(self) -> Tensor:
        """PyPTO's tensor wraps one of `pypto_impl`'s. Here they are the same."""
        return self

    from_base = base

    def to_tensor(self, name: str = "") -> Tensor:
        self.name = name or self.name
        return self

    @property
    def id(self) -> int:
        return id(self)

    def __bool__(self) -> bool:
        raise fault("a tensor has no truth value: use pypto.where, or read one element")

    def __iter__(self) -> Any:
        raise unsupported("iterating over a tensor")

    def __getattr__(self, name: str) -> Any:
        raise unknown_name("Tensor", name)

    def __repr__(self) -> str:
        return f"Tensor({self.shape}, {getattr(self.dtype, 'name', None)})"
