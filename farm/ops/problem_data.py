"""Makes an op's inputs as a device takes them, and the judge of what a kernel makes of them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch

from farm.base.allowance import usable_memory_bytes
from farm.device_sim import limits
from farm.ops.base import Op
from farm.ops.case import Case, Operand
from farm.ops.checks.base import stored
from farm.ops.checks.probe import Probe
from farm.ops.judging import judged
from farm.ops.problem import ProblemData

_MOST_LARGE_SETS = 4  # more sets of inputs than this take under a gigabyte together


def made_data(op: Op, case: Case, seed: int) -> ProblemData:
    room = empty_outputs(op.outputs(case))
    if own := op.own_problem(case, seed):
        harder = partial(_own_hard_data, op, case, seed, room)
        return ProblemData(own[0], room, own[1], f"`inputs: {case.params['inputs']}`", harder)
    check = op.check(case, seed)
    usual, as_data = check.usual_probe(), partial(probe_data, check.inputs, check.outputs, room)

    def hard_data() -> Iterable[ProblemData]:
        return map(as_data, check.hard_probes(usual))

    room_bytes = min(limits.host_limit_bytes(), usable_memory_bytes() // 2)
    has_room = _MOST_LARGE_SETS * op.verification_bytes(case) <= room_bytes
    return replace(as_data(usual), harder=_kept(hard_data) if has_room else hard_data)


def _kept(make: Callable[[], Iterable[ProblemData]]) -> Callable[[], Iterable[ProblemData]]:
    return cache(lambda: list(make()))


def _own_hard_data(op: Op, case: Case, seed: int, room: list[np.ndarray]) -> Iterator[ProblemData]:
    for kind in op.hard_inputs:
        if own := op.own_problem(replace(case, params={**case.params, "inputs": kind}), seed):
            yield ProblemData(own[0], room, own[1], f"`inputs: {kind}`")


def probe_data(
    inputs: Sequence[Operand], outputs: Sequence[Operand], room: list[np.ndarray], probe: Probe
) -> ProblemData:
    arrays = [as_array(stored(*pair)) for pair in zip(inputs, probe.inputs, strict=True)]
    return ProblemData(arrays, room, partial(judged, outputs, probe), probe.title)


def empty_outputs(operands: Sequence[Operand]) -> list[np.ndarray]:
    empty = (torch.empty(zeros(out).shape, dtype=getattr(torch, out.dtype)) for out in operands)
    return list(map(as_array, empty))


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """The same memory, as the value engine takes it."""
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def as_tensor(array: np.ndarray, operand: Operand) -> torch.Tensor:
    """The same memory, as torch takes it."""
    return _typed(array, getattr(torch, operand.dtype))


def as_plain_array(tensor: torch.Tensor) -> tuple[Callable[..., torch.Tensor], tuple[object, ...]]:
    """How to pickle a tensor by value, without torch's own copies."""
    return _typed, (as_array(tensor), tensor.dtype)


def _typed(array: np.ndarray, dtype: torch.dtype) -> torch.Tensor:
    return torch.from_numpy(array).view(dtype)


def zeros(operand: Operand) -> torch.Tensor:
    """The operand as it is stored. One element stands for all, until they are made contiguous."""
    return torch.zeros((), dtype=getattr(torch, operand.dtype)).expand(operand.stored_shape)
