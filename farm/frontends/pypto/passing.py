"""How a call's tensors reach the kernel's parameters, and `from_torch`, which describes one.

Today's kernels take torch's tensors first. Earlier ones took `from_torch` tensors at any place.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from farm.frontends.kernel import Call
from farm.frontends.pypto.enums import DataType, TileOpFormat
from farm.frontends.pypto.graph import Value
from farm.frontends.pypto.scalars import SymbolicScalar, integers
from farm.frontends.pypto.tensors import Tensor, dtype_of
from farm.frontends.tracing.faults import fault, unsupported

if TYPE_CHECKING:
    import torch


class HostTensor(Tensor):
    """What `from_torch` gives. It has a value only as a kernel's argument."""

    def __init__(
        self, tensor: torch.Tensor, name: str, dynamic_axes: Sequence[int], format: Any
    ) -> None:
        self.torch_tensor, self.ori_shape, self.device = tensor, list(tensor.shape), tensor.device
        sizes = enumerate(tensor.shape or (1,))
        shape = [SymbolicScalar(size) if axis in dynamic_axes else size for axis, size in sizes]
        super().__init__(shape, DataType(str(tensor.dtype).removeprefix("torch.")), name, format)
        self._dynamic_axes = dynamic_axes

    def _bound(self) -> Value:
        raise fault("a tensor from `from_torch` must be passed to the kernel that uses it")


def from_torch(
    tensor: torch.Tensor,
    name: str = "",
    dynamic_axis: Sequence[int] | None = None,
    tensor_format: Any = None,
    dtype: Any = None,
) -> HostTensor:
    """A `dtype` reads the tensor's bits as that type."""
    import torch

    if not isinstance(tensor, torch.Tensor):
        raise fault(f"from_torch takes a tensor of torch, not {type(tensor)}")
    if not tensor.is_contiguous():
        raise fault("from_torch takes a contiguous tensor: pass `.contiguous()`")
    if str(tensor.dtype).removeprefix("torch.") not in (known.value for known in DataType):
        raise unsupported(f"a tensor of {tensor.dtype}")
    rank, axes = max(1, tensor.dim()), integers("dynamic_axis", dynamic_axis or ())
    if not all(-rank <= axis < rank for axis in axes):
        raise fault(f"shape {list(tensor.shape)} lacks some of the axes {list(axes)}")
    if dtype is not None and (wanted := getattr(torch, dtype_of(dtype))) != tensor.dtype:
        if wanted.itemsize != tensor.element_size():
            raise unsupported(f"from_torch of {tensor.dtype} as {dtype.name}, of another size,")
        tensor = tensor.view(wanted)
    if tensor_format is None and getattr(tensor, "is_nz", False):
        tensor_format = TileOpFormat.TILEOP_NZ
    return HostTensor(tensor, name, [axis % rank for axis in axes], tensor_format)


@dataclass(frozen=True)
class Passed:
    """Stands for one of the call's tensors among the arguments."""

    number: int
    dynamic_axes: tuple[int, ...] = ()
    is_nz: bool = False


@dataclass(frozen=True)
class Arguments:
    """All of a call's arguments, with `Passed` in the place of each tensor."""

    positional: Sequence[Any]
    keywords: Mapping[str, Any]

    @classmethod
    def of(cls, call: Call, tensors: int) -> Arguments:
        """The kernel's parameters take the first so many of the call's tensors."""
        if call.arguments and isinstance(call.arguments[0], cls):
            return call.arguments[0]
        return cls([*map(Passed, range(tensors)), *call.arguments], call.keywords)

    def replaced(self, kind: Any, function: Callable[[Any], Any]) -> Arguments:
        return Arguments(
            [_replaced(given, kind, function) for given in self.positional],
            {name: _replaced(given, kind, function) for name, given in self.keywords.items()},
        )


def _replaced(given: Any, kind: Any, function: Callable[[Any], Any]) -> Any:
    if type(given) in (list, tuple) and found_in(given, kind):
        return type(given)(_replaced(part, kind, function) for part in given)
    return function(given) if isinstance(given, kind) else given


def found_in(given: Any, kind: Any) -> list[Any]:
    """The objects of this kind in an argument, which may be a list of them."""
    if type(given) in (list, tuple):
        return [found for part in given for found in found_in(part, kind)]
    return [given] if isinstance(given, kind) else []


def without_tensors(arguments: Arguments) -> tuple[list[torch.Tensor], Arguments]:
    """Takes the tensors out of the arguments, in order."""
    import torch

    tensors: list[torch.Tensor] = []

    def passed(given: HostTensor | torch.Tensor) -> Passed:
        number = len(tensors)
        if isinstance(given, torch.Tensor):
            tensors.append(given)
            return Passed(number)
        tensors.append(given.torch_tensor)
        return Passed(number, tuple(given._dynamic_axes), given.format is TileOpFormat.TILEOP_NZ)

    return tensors, arguments.replaced(HostTensor | torch.Tensor, passed)
