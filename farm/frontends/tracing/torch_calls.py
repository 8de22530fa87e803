"""One of torch's ops on a device, as those who listen to the device are told of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

_SHOWING_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


@dataclass(frozen=True)
class TorchCall:
    """One of torch's ops on the device. For an NPU, its tensors are the host's."""

    name: str
    read: list[torch.Tensor]  # its arguments, but for `out`
    written: list[torch.Tensor]
    numbers: tuple[Any, ...] = ()  # its other arguments
    crosses_to: str = ""  # host or device, if it copies between them
    is_view: bool = False
    shows_values: bool = False  # in a number that it returns, or in its result's shape
    is_elementwise_or_reduction: bool = False


def described(func: Any, args: Any, keywords: Any, result: Any, crosses_to: str) -> TorchCall:
    given = (*args, *(value for name, value in keywords.items() if name != "out"))
    name, tags = func.overloadpacket.__name__, func.tags
    # An index from the host travels along with the op, whose other tensors are on the device.
    is_copy = (
        func.overloadpacket in (torch.ops.aten.copy_, torch.ops.aten._to_copy)
        or crosses_to == "host"
    )
    returns_a_number = not tensors_of(result) and name != "_local_scalar_dense"
    return TorchCall(
        name,
        read=tensors_of(given),
        written=tensors_of(result),
        numbers=tuple(value for value in given if not tensors_of(value)),
        crosses_to=crosses_to if is_copy and not returns_a_number else "",
        shows_values=bool(_SHOWING_VALUES & set(tags)),
        is_view=func.is_view or torch.Tag.inplace_view in tags,
        is_elementwise_or_reduction=bool({torch.Tag.pointwise, torch.Tag.reduction} & set(tags)),
    )


def tensors_of(tree: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    mapped(found.append, tree)
    return found


def mapped(function: Callable[[torch.Tensor], Any], tree: Any) -> Any:
    """torch's own `tree_map` would take most of the time of a small op."""
    if isinstance(tree, list | tuple):
        items = [mapped(function, item) for item in tree]
        return items if isinstance(tree, list) else tuple(items)
    return function(tree) if isinstance(tree, torch.Tensor) else tree
