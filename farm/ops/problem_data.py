"""Makes a built-in op's inputs, and the judge that holds results against its reference."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from farm.device_sim.dtypes import DTYPES
from farm.ops.base import Op
from farm.ops.case import Case, Operand
from farm.ops.check import compared
from farm.ops.problem import ProblemData


def made_data(op: Op, case: Case, seed: int) -> ProblemData:
    operands, results = op.inputs(case), op.outputs(case)
    room = empty_outputs(results)
    if own := op.own_problem(case, seed):
        return ProblemData(own[0], room, judge=own[1])
    generator = torch.Generator().manual_seed(seed)
    known = op.known_inputs(case)
    inputs = [
        torch.tensor(known[its.name], dtype=torch.int32)
        if its.name in known
        else random_input(op, case, its, generator)
        for its in operands
    ]
    op.make_telling(case, seed, *inputs)
    exact = op.exact_inputs(inputs)
    expected = list(map(_stored, op.reference(case, *exact), results))
    judge = partial(compared, results, expected, op.tolerance(case, *exact))
    return ProblemData(list(map(_stored, inputs, operands)), room, judge)


def empty_outputs(operands: Sequence[Operand]) -> list[np.ndarray]:
    return [_stored(torch.empty(o.shape, dtype=getattr(torch, o.dtype)), o) for o in operands]


def random_input(op: Op, case: Case, operand: Operand, generator: torch.Generator) -> torch.Tensor:
    kind, dtype = case.params["inputs"], getattr(torch, operand.dtype)
    if not DTYPES[operand.dtype].is_float:
        tensor = torch.randint(-128, 128, operand.shape, generator=generator, dtype=torch.int8)
        return (tensor.mul_(tensor % 4 != 0) if kind == "special" else tensor).to(dtype)
    tensor = torch.randn(operand.shape, generator=generator, dtype=torch.float32)
    if kind == "large":
        tensor *= op.large_scale(case)
    elif kind == "special":
        values = torch.tensor(op.special_values())
        chosen = torch.rand(operand.shape, generator=generator) < op.special_share(case)
        tensor[chosen] = values[
            torch.randint(len(values), (int(chosen.sum()),), generator=generator)
        ]
    return tensor.to(dtype)


def _stored(tensor: torch.Tensor, operand: Operand) -> np.ndarray:
    return as_array((tensor.T if operand.column_major else tensor).contiguous())


def as_array(tensor: torch.Tensor) -> np.ndarray:
    """The same memory, as the value engine takes it."""
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


def as_tensor(array: np.ndarray, operand: Operand) -> torch.Tensor:
    """The same memory, as torch takes it."""
    return torch.from_numpy(array).view(getattr(torch, operand.dtype))


def zeros(operand: Operand) -> torch.Tensor:
    """The operand as it is stored. One element stands for all, until they are made contiguous."""
    shape = operand.shape[::-1] if operand.column_major else operand.shape
    return torch.zeros((), dtype=getattr(torch, operand.dtype)).expand(shape)
