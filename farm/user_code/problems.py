"""The tensors of a problem that a user's kernel is given, and the verdict on its results."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from farm.base.errors import FarmError, InputError
from farm.device_sim import limits
from farm.device_sim.dtypes import DTYPES, dtype_name
from farm.ops import OPS
from farm.ops.base import Case, Op, Operand, Tolerance
from farm.ops.outcome import Outcome
from farm.ops.problem_data import ProblemData, as_array, random_input
from farm.ops.workbench import compared
from farm.user_code.definition import OpDefinition
from farm.user_code.loading import loaded
from farm.user_code.reference_memory import PeakMemory
from farm.user_code.user_op import OwnOp

# A fused kernel rounds several times, and sums in another order than its reference.
_ROUNDINGS = 5
_LEAST_RTOL = 1e-4


class Problem:
    """A built-in op's. Data is made when it is first needed."""

    def __init__(self, op: Op, case: Case, seed: int) -> None:
        self.op, self.case, self.seed = op, case, seed
        self.inputs, self.outputs = op.inputs(case), op.outputs(case)
        self.flops: int | None = op.flops(case)

    @property
    def size_bytes(self) -> int:
        return sum(operand.size_bytes for operand in self.inputs + self.outputs)

    def verification_bytes(self) -> int:
        return self.op.verification_bytes(self.case)

    def _check_room(self) -> None:
        """Even with `verify: none`, a kernel that reads its tensors' values needs them made."""
        what = f"making the inputs and reference for {list(self.case.shape)}"
        limits.check_host_memory(what, self.verification_bytes(), "use a smaller shape")

    @cached_property
    def data(self) -> ProblemData:
        self._check_room()
        return ProblemData.make(self.op, self.case, self.seed)

    def tensors(self, with_data: bool = False) -> list[torch.Tensor]:
        """The kernel's inputs and outputs, as they are stored."""
        given = list(map(_tensor, self.data.inputs, self.inputs)) if with_data else []
        return [*given, *map(_zeros, (self.inputs + self.outputs)[len(given) :])]

    def judged(
        self, outcome: Outcome, got: Sequence[np.ndarray], rtol: float | None, atol: float | None
    ) -> Outcome:
        return compared(outcome, self.outputs, got, self.data, rtol, atol)


class OwnProblem(Problem):
    def __init__(self, op: OwnOp, case: Case, seed: int) -> None:
        self._op, self.case, self.seed, self.flops = op, case, seed, None
        with loaded(op.reference) as definition:
            self._definition: OpDefinition = definition
            self._own = self._own_inputs()
            self.inputs = [
                Operand(f"input{n}", shape, dtype) for n, (shape, dtype) in enumerate(self._forms())
            ]
        results, empty = None, [_zeros(operand).to("meta") for operand in self.inputs]
        self.outputs = []
        # Shapes without arithmetic, if the reference allows it.
        with suppress(Exception), PeakMemory() as self._memory:
            results = self._reference(empty)
        self.outputs = self._outputs(results or self._expected)

    def verification_bytes(self) -> int:
        inputs = sum(operand.float64_bytes for operand in self.inputs)
        # The expected values, and two temporaries for their typical size.
        results = 3 * sum(operand.float64_bytes for operand in self.outputs)
        return self.size_bytes + max(inputs, self._memory.peak_bytes, results)

    def tensors(self, with_data: bool = False) -> list[torch.Tensor]:
        given = self._values if with_data or self._own else [*map(_zeros, self.inputs)]
        return [*given, *map(_zeros, self.outputs)]

    @cached_property
    def data(self) -> ProblemData:
        expected = [tensor.double().contiguous() for tensor in self._expected]
        coarsest = max(DTYPES[operand.dtype].epsilon for operand in self.inputs + self.outputs)
        rtol = max(_LEAST_RTOL, _ROUNDINGS * coarsest)
        floats = (t for t, its in zip(expected, self.outputs, strict=True) if _is_float(its.dtype))
        sizes = [float(t.nan_to_num(0, 0, 0).square().mean().sqrt()) for t in floats]
        return ProblemData(
            inputs=list(map(as_array, self._values)),
            expected=list(map(as_array, expected)),
            outputs=[as_array(_zeros(operand).contiguous()) for operand in self.outputs],
            tolerance=Tolerance(rtol, rtol * min(sizes, default=0.0)),
        )

    def judged(
        self, outcome: Outcome, got: Sequence[np.ndarray], rtol: float | None, atol: float | None
    ) -> Outcome:
        outcome = super().judged(outcome, got, rtol, atol)
        if self._definition.check is None:
            return outcome
        ours = list(map(_tensor, got, self.outputs))
        theirs = [e.to(t.dtype, copy=True) for e, t in zip(self._expected, ours, strict=True)]
        pair = (ours, theirs) if len(ours) > 1 else (ours[0], theirs[0])
        with loaded(self._op.reference):
            try:
                verdict = self._definition.check(*pair)
            except AssertionError as error:
                return replace(outcome, status="failed", reason=f"the op's check failed: {error}")
        if verdict is None or verdict:
            return replace(outcome, status="passed", reason=None)
        return replace(outcome, status="failed", reason="the op's check returned False")

    @cached_property
    def _values(self) -> list[torch.Tensor]:
        if not self._own:
            self._check_room()
        generator = torch.Generator().manual_seed(self.seed)
        return self._own or [random_input(OPS["add"], self.case, o, generator) for o in self.inputs]

    @cached_property
    def _expected(self) -> list[torch.Tensor]:
        self._check_room()
        return self._reference(self._values)

    def _own_inputs(self) -> list[torch.Tensor]:
        if self._definition.inputs is None:
            return []
        torch.manual_seed(self.seed)
        return self._listed("inputs", self._of_sizes(self._definition.inputs))

    def _forms(self) -> list[tuple[tuple[int, ...], str]]:
        definition, case = self._definition, self.case
        if self._own:
            return [(tuple(tensor.shape), dtype_name(str(tensor.dtype))) for tensor in self._own]
        if definition.shapes is None:
            try:
                count = max(1, len(definition.required(definition.reference)))
            except ValueError:  # torch's own functions have no signature
                count = 1
            return [(case.shape, case.dtype)] * count
        shapes = self._of_sizes(definition.shapes)
        if not shapes or not all(isinstance(shape, list | tuple) for shape in shapes):
            raise FarmError(f"{self._op.reference}: shapes gave {shapes!r}, not a list of shapes")
        return [(tuple(shape), case.dtype) for shape in shapes]

    def _outputs(self, results: list[torch.Tensor]) -> list[Operand]:
        floating = self.case.dtype if _is_float(self.case.dtype) else "float32"
        dtypes = self._definition.out_dtypes or [
            floating if tensor.is_floating_point() else dtype_name(str(tensor.dtype))
            for tensor in results
        ]
        if len(dtypes) != len(results):
            raise InputError(f"{len(dtypes)} out_dtypes, but the reference gives {len(results)}")
        names = [f"out{n}" for n in range(len(results))] if len(results) > 1 else ["out"]
        return list(map(Operand, names, (tuple(tensor.shape) for tensor in results), dtypes))

    def _reference(self, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        exact = [tensor.double() if tensor.is_floating_point() else tensor for tensor in inputs]
        with loaded(self._op.reference):
            return self._listed("reference", self._called(self._definition.reference, *exact))

    def _of_sizes(self, function: Callable[..., Any]) -> Any:
        if self._op.axes:
            return self._called(function, **dict(zip(self._op.axes, self.case.shape, strict=True)))
        parameters = inspect.signature(function).parameters.values()
        starred = any(its.kind is its.VAR_POSITIONAL for its in parameters)
        return self._called(function, *(self.case.shape if starred else ()))

    def _called(self, function: Callable[..., Any], /, *args: Any, **sizes: int) -> Any:
        offered = {name: self.case.params[name] for name, _ in self._op.params}
        offered |= {"shape": self.case.shape, "dtype": getattr(torch, self.case.dtype)}
        taken: Any = ()
        with suppress(ValueError):
            taken = inspect.signature(function).parameters
        return function(*args, **sizes, **{n: v for n, v in offered.items() if n in taken})

    def _listed(self, what: str, given: Any) -> list[torch.Tensor]:
        tensors = list(given) if isinstance(given, list | tuple) else [given]
        if not tensors or not all(isinstance(tensor, torch.Tensor) for tensor in tensors):
            raise FarmError(f"{self._op.reference}: {what} must give a tensor or a list of them")
        return [getattr(tensor, "host", tensor).detach().contiguous() for tensor in tensors]


def make_problem(op: str | OwnOp, case: Case, seed: int) -> Problem:
    return Problem(OPS[op], case, seed) if isinstance(op, str) else OwnProblem(op, case, seed)


def _is_float(dtype: str) -> bool:
    return DTYPES[dtype].is_float


def _zeros(operand: Operand) -> torch.Tensor:
    """One element stands for them all, until they are made contiguous."""
    shape = operand.shape[::-1] if operand.column_major else operand.shape
    return torch.zeros((), dtype=getattr(torch, operand.dtype)).expand(shape)


def _tensor(array: np.ndarray, operand: Operand) -> torch.Tensor:
    return torch.from_numpy(array).view(getattr(torch, operand.dtype))
