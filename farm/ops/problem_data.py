"""A problem's inputs and reference, made once and kept across its trials."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from farm.device_sim.dtypes import DTYPES
from farm.ops.base import Case, Judge, Op, Operand, Tolerance


@dataclass(frozen=True, eq=False)
class ProblemData:
    """Arrays are in storage order."""

    inputs: Sequence[np.ndarray]
    expected: Sequence[np.ndarray]
    outputs: Sequence[np.ndarray]  # room for a trial's results
    tolerance: Tolerance
    judge: Judge | None = None  # takes the place of `expected` and `tolerance`

    @classmethod
    def make(cls, op: Op, case: Case, seed: int) -> "ProblemData":
        if own := op.own_problem(case, seed):
            room = [np.empty(result.shape, result.dtype) for result in op.outputs(case)]
            return cls(own[0], (), room, Tolerance(0, 0), judge=own[1])
        generator = torch.Generator().manual_seed(seed)
        operands, results = op.inputs(case), op.outputs(case)
        inputs = [random_input(op, case, operand, generator) for operand in operands]
        exact = [tensor.double() for tensor in inputs]
        return cls(
            inputs=list(map(_stored, inputs, operands)),
            expected=list(map(_stored, op.reference(case, *exact), results)),
            outputs=[
                _stored(torch.empty(r.shape, dtype=getattr(torch, r.dtype)), r) for r in results
            ],
            tolerance=op.tolerance(case, *exact),
        )


def random_input(op: Op, case: Case, operand: Operand, generator: torch.Generator) -> torch.Tensor:
    kind, dtype = case.params["inputs"], getattr(torch, operand.dtype)
    if not DTYPES[operand.dtype].is_float:
        tensor = torch.randint(-128, 128, operand.shape, generator=generator)
        return (tensor * (tensor % 4 != 0) if kind == "special" else tensor).to(dtype)
    tensor = torch.randn(operand.shape, generator=generator)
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
