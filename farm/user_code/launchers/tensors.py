"""A problem's arrays as a launcher's tensors, and its results as arrays again."""

from collections.abc import Sequence

import numpy as np
import torch

from farm.device_sim.sharing import Memory
from farm.ops.case import Operand
from farm.ops.problem_data import as_array, as_tensor
from farm.user_code.launchers.calling import LauncherCall

Operands = tuple[Sequence[Operand], Sequence[Operand], Sequence[Memory]]  # as a Problem has them

# Bytes that make a NaN of any floating type, and an integer that is far from any index.
_FLOAT_POISON, _INTEGER_POISON = 0xFF, 0x80


def poison(tensor: torch.Tensor) -> None:
    """A board's new memory holds anything, so a kernel must not get away with relying on zeros."""
    is_real = tensor.is_floating_point() or tensor.is_complex()
    fill = 1 if tensor.dtype == torch.bool else _FLOAT_POISON if is_real else _INTEGER_POISON
    tensor.untyped_storage().fill_(fill)  # type: ignore[attr-defined]


def input_tensors(
    arrays: Sequence[np.ndarray], operands: Operands, device: str, copy: bool
) -> list[torch.Tensor]:
    inputs, _, shared = operands
    tensors = [tensor.to(device, copy=copy) for tensor in map(as_tensor, arrays, inputs)]
    for memory in shared:  # such inputs are views of one memory, as the op made them
        whole = torch.from_numpy(memory.contents(arrays).reshape(-1).view(np.uint8).copy())
        whole = whole.to(device)
        for placed in memory.placements:
            view = torch.empty(0, dtype=tensors[placed.argument].dtype, device=device)
            start = placed.offset_bytes // placed.element_bytes
            view.set_(whole.untyped_storage(), start, placed.shape, placed.strides)
            tensors[placed.argument] = view
    return list(map(_turned, tensors, inputs))


def output_tensors(
    call: LauncherCall, outputs: Sequence[Operand], device: str
) -> list[torch.Tensor]:
    """The host gives these memory only once they are touched, which few launchers do."""
    tensors = []
    for operand in outputs:
        shape = operand.shape[::-1] if operand.column_major else operand.shape
        tensors.append(torch.empty(shape, dtype=getattr(torch, operand.dtype), device=device))
        if call.output_names:
            poison(tensors[-1])
    return list(map(_turned, tensors, outputs))


def as_stored(hosts: Sequence[torch.Tensor], outputs: Sequence[Operand]) -> list[np.ndarray]:
    """These are copies, since a launcher may give the same tensor again at its next call."""
    stored = (_turned(host.detach(), out) for host, out in zip(hosts, outputs, strict=True))
    return [as_array(each.clone(memory_format=torch.contiguous_format)) for each in stored]


def _turned(tensor: torch.Tensor, operand: Operand) -> torch.Tensor:
    return tensor.T if operand.column_major else tensor
