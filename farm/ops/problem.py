"""A problem: the tensors that a kernel is given, and the judge of what it makes of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING
from weakref import WeakSet

from farm.device_sim import limits
from farm.device_sim.sharing import Memory
from farm.ops.case import Case, Operand
from farm.ops.outcome import Outcome

if TYPE_CHECKING:
    import numpy as np

    from farm.ops.base import Op
    from farm.ops.checks.model_call import ModelCall

# Called as judge(outcome, outputs, rtol, atol); gives the outcome with its verdict.
Judge = Callable[..., Outcome]


@dataclass(frozen=True, eq=False)
class ProblemData:
    """Arrays are contiguous and in storage order, and bfloat16 comes as uint16."""

    inputs: Sequence[np.ndarray]
    outputs: Sequence[np.ndarray]  # room for a trial's results
    judge: Judge
    title: str  # of these inputs, to follow "on"
    # Further data of the problem, whose inputs expose the bugs that these may hide.
    harder: Callable[[], Iterable[ProblemData]] = tuple
    digest: str | None = None  # of these data and the harder ones, if a user's code made them


class Problem:
    """All trials of a problem share this object. The data is made when a check first needs it."""

    shared: tuple[Memory, ...] = ()  # a user's own inputs may overlap
    has_hard_inputs = True  # a user's own inputs are the only ones
    has_own_check = False  # a function of the user's gives the verdict
    model_call: ModelCall | None = None  # how to call a kernel, if the op is a Model

    def __init__(self, op: Op, case: Case, seed: int) -> None:
        self.op, self.case, self.seed = op, case, seed
        _PROBLEMS.add(self)

    @cached_property
    def inputs(self) -> list[Operand]:
        return self.op.inputs(self.case)

    @cached_property
    def outputs(self) -> list[Operand]:
        return self.op.outputs(self.case)

    @cached_property
    def flops(self) -> int:
        return self.op.flops(self.case)

    @cached_property
    def size_bytes(self) -> int:
        return sum(operand.size_bytes for operand in self.inputs + self.outputs)

    @cached_property
    def min_bytes(self) -> int:
        return self.size_bytes - self.op.unneeded_bytes(self.case)

    def verification_bytes(self) -> int:
        return self.op.verification_bytes(self.case)

    def data_digest(self) -> str | None:
        """A built-in op needs no digest, since the fingerprint covers all that makes its data."""
        return None

    def check_room(self) -> None:
        """Even with `verify: none`, a kernel that reads its tensors' values needs them made."""
        what = f"making the inputs and reference for {list(self.case.shape)}"
        limits.check_host_memory(what, self.verification_bytes(), self.op.smaller_advice)

    @cached_property
    def data(self) -> ProblemData:
        from farm.ops.problem_data import made_data  # timing alone needs no torch

        self.check_room()
        return made_data(self.op, self.case, self.seed)


_PROBLEMS: WeakSet[Problem] = WeakSet()


def forget_all_data() -> None:
    """For a forked process, which would otherwise keep its parent's arrays alive for good."""
    for problem in _PROBLEMS:
        vars(problem).pop("data", None)
