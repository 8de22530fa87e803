"""What a torch op on `npu` tensors costs: one more launch, as of a built-in kernel."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch

from farm.frontends.tracing.torch_calls import TorchCall
from farm.user_code.launchers.steps import StandIn, TorchStep

# Launching takes longer than any op on so few elements, so it does not matter which op it is.
FEW_ELEMENTS = 4096
MOST_TRANSFER_BYTES = 64 << 10  # the link to the host is not modelled, so more than this is refused

_FREE = {
    *("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"),
    *("_unsafe_view", "lift_fresh", "resize", "set", "is_same_size", "is_set_to", "is_pinned"),
    *("record_stream", "_has_compatible_shallow_copy_type", "result_type"),
}
# These write their result, and read nothing.
_FILLS = {
    *("zeros", "ones", "full", "fill", "zero", "arange", "eye", "linspace", "scalar_tensor"),
    *("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"),
    "_efficientzerotensor",
}
_COPIES = {"copy", "clone", "_to_copy", "_copy_from"}
_MOVES = {
    *("cat", "stack", "constant_pad_nd", "repeat", "repeat_interleave", "flip", "roll"),
    *("tril", "triu", "index_select", "embedding"),
}
_ROW_OPS = {"_softmax": "softmax", "_log_softmax": "softmax", "native_layer_norm": "layer_norm"}
_FLOPS_OF_A_ROW_OP = 5  # for each element
_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm"}
_TIMED_DTYPES = ("float32", "float16", "bfloat16")


def name_of(call: TorchCall) -> str:
    """The op's name, which is the same whether or not it works in place."""
    return call.name.removesuffix("_")


def is_allocation(call: TorchCall) -> bool:
    return "empty" in call.name and name_of(call) in _FREE


def torch_step(call: TorchCall, place: str) -> TorchStep | None:
    """None for an op that starts no work on the device."""
    name, read, written = name_of(call), call.read, call.written
    if call.is_view or name in _FREE or not any(tensor.numel() for tensor in (*read, *written)):
        return None
    read = [] if name in _FILLS else read[-1:] if name == "copy" else read
    size = max(map(_elements, (*read, *written)))
    stand_in, why, flops, moved = _streamed([*read, *written]), "", 0, 0
    if call.crosses_to:
        size_bytes = max(_elements(each) * each.element_size() for each in (*read, *written))
        # What goes to the host may be computed on there, unseen.
        flops = size * (call.crosses_to == "host")
        if size_bytes > MOST_TRANSFER_BYTES:
            why = (
                f"copies {size_bytes:,} B to the {call.crosses_to}, and the farm times such a copy "
                f"only up to {MOST_TRANSFER_BYTES:,} B"
            )
    elif name in _COPIES:
        [source], [target] = read[-1:], written[:1]
        is_turned = _fastest_axis(source) != _fastest_axis(target) and source.shape == target.shape
        stand_in = _transposed(source, target) if is_turned else stand_in
        moved = size * (is_turned or source.dtype != target.dtype)
    elif name in _MOVES:
        moved = written[0].numel()
        if name in ("index_select", "embedding"):  # they read only the rows that they write
            stand_in = _streamed(2 * written)
    elif name in _PRODUCTS:
        a, b = (read[:3] if "add" in name else read[:2])[-2:]
        shape = (prod(a.shape[:-2]), *a.shape[-2:], b.shape[-1])
        stand_in, flops = (
            StandIn("matmul", tuple(max(1, n) for n in shape), _dtype(a)),
            2 * prod(shape),
        )
    elif name in _ROW_OPS:
        rows = read[0]
        length = read[0].shape[call.numbers[0]] if "softmax" in name and rows.ndim else None
        length = length or (prod(call.numbers[0]) if name == "native_layer_norm" else 1)
        stand_in = StandIn(_ROW_OPS[name], (rows.numel() // length, length), _dtype(rows))
        flops = _FLOPS_OF_A_ROW_OP * size
    elif name not in _FILLS:
        flops = size
        if not call.is_elementwise_or_reduction and size > FEW_ELEMENTS:
            why = "is an op that the farm has no time for"
    return TorchStep(
        name=name.lstrip("_"),
        place=place,
        stand_in=None if why else stand_in,
        why_untimed=why,
        flops=flops,
        moved_elements=moved,
    )


def _elements(tensor: torch.Tensor) -> int:
    """An axis that is broadcast is read once."""
    return prod(size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)


def _streamed(tensors: Sequence[torch.Tensor]) -> StandIn:
    """An elementwise op that moves as many bytes: it reads half of them, and writes half."""
    size_bytes = sum(_elements(tensor) * tensor.element_size() for tensor in tensors)
    return StandIn("relu", (max(1, size_bytes // 8),))


def _fastest_axis(tensor: torch.Tensor) -> int | None:
    axes = [axis for axis, size in enumerate(tensor.shape) if size > 1 and tensor.stride(axis)]
    return min(axes, key=tensor.stride, default=None)


def _transposed(source: torch.Tensor, target: torch.Tensor) -> StandIn:
    rows, columns = _fastest_axis(target), _fastest_axis(source)
    if rows is None or columns is None or 0 in source.stride():
        return _streamed([source, target])
    plane = (source.shape[rows], source.shape[columns])
    dtype = "float32" if source.element_size() >= 4 else "float16"
    return StandIn("transpose", (source.numel() // prod(plane), *plane), dtype)


def _dtype(tensor: Any) -> str:
    name = str(tensor.dtype).removeprefix("torch.")
    return name if name in _TIMED_DTYPES else "float32"
