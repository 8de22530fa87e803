"""A user's own op. Whatever only their functions can say is asked of an isolated process."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from farm.device_sim.dtypes import DTYPES
from farm.device_sim.sharing import Memory
from farm.ops import OPS
from farm.ops.base import Op
from farm.ops.case import Case, Operand
from farm.ops.outcome import Outcome
from farm.ops.params import COMMON_CHOICES, COMMON_GIVENS, Param, by_name, scalar
from farm.ops.problem import Judge, Problem, ProblemData
from farm.user_code.isolation import ask
from farm.user_code.sources import Reference

_LIKE = {"vector": "add", "cube": "matmul"}  # the built-in op whose tiles an own op borrows


@dataclass(frozen=True)
class OpFacts:
    """What `farm.define_op` was told, without its functions."""

    axes: tuple[str, ...]  # the names of a shape's sizes; none if it may have any rank
    params: tuple[tuple[str, Any], ...]  # with their defaults
    tile_kind: str
    has_own_inputs: bool
    has_own_check: bool


@dataclass(frozen=True)
class Forms:
    """A problem's operands, which can be found without making its reference."""

    inputs: list[Operand]
    outputs: list[Operand]
    verification_bytes: int
    shared: tuple[Memory, ...]


class OwnOp(Op):
    dtypes = tuple(DTYPES)

    def __init__(self, definition: Reference, facts: OpFacts) -> None:
        self.definition, self.facts = definition, facts
        self.name, self.kernels, self.module = str(definition), {}, __name__
        self.tiled = OPS[_LIKE[facts.tile_kind]].tiled
        rank = len(facts.axes)
        self.ranks = range(rank, rank + 1) if rank else self.tiled.op.ranks
        given = (Param(name, default, scalar, "", True) for name, default in facts.params)
        self.problem_params = by_name(*COMMON_GIVENS, *given)
        self.params = by_name(*self.problem_params.values(), *COMMON_CHOICES)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker keeps one object for the op, so that its problem lasts from batch to batch."""
        return own_op, (self.definition, self.facts)

    def shape_axes(self, rank: int) -> tuple[str, ...]:
        return self.facts.axes or self.tiled.op.shape_axes(rank)

    def problem(self, case: Case, seed: int) -> OwnProblem:
        return OwnProblem(self, case, seed)

    def inputs(self, case: Case) -> list[Operand]:
        return self.problem(case, seed=0).inputs

    def outputs(self, case: Case) -> list[Operand]:
        return self.problem(case, seed=0).outputs

    def flops(self, case: Case) -> int:
        return 0  # a definition does not count them, so its trials report their kernels' counts

    def verification_bytes(self, case: Case) -> int:
        return self.problem(case, seed=0).verification_bytes()


@cache
def own_op(definition: Reference, facts: OpFacts) -> OwnOp:
    return OwnOp(definition, facts)


class OwnProblem(Problem):
    op: OwnOp

    def __init__(self, op: OwnOp, case: Case, seed: int) -> None:
        super().__init__(op, case, seed)
        forms, self.unshipped = ask(op.definition, "op_forms", case, seed)
        self.inputs, self.outputs, self.shared = forms.inputs, forms.outputs, forms.shared
        self._verification_bytes: int = forms.verification_bytes

    def verification_bytes(self) -> int:
        return self._verification_bytes

    @cached_property
    def data(self) -> ProblemData:
        from farm.ops.problem_data import empty_outputs
        from farm.user_code.own_problem import comparing_judge

        self.check_room()
        (inputs, expected), unshipped = ask(self.op.definition, "op_data", self.case, self.seed)
        compare = comparing_judge(self.inputs, self.outputs, expected)
        # The judge does not refer to this problem, or its arrays would wait for the collector.
        judge = partial(_judged, self.op, self.case, self.seed, self.outputs, compare)
        return ProblemData(inputs, empty_outputs(self.outputs), judge, unshipped)


def _judged(
    op: OwnOp,
    case: Case,
    seed: int,
    operands: Sequence[Operand],
    compare: Judge,
    outcome: Outcome,
    got: Sequence[np.ndarray],
    *tolerances: float | None,
) -> Outcome:
    outcome = compare(outcome, got, *tolerances)
    if op.facts.has_own_check:
        reason, unshipped = ask(op.definition, "op_check", case, seed, operands, got)
        status, unshipped = "failed" if reason else "passed", {**outcome.unshipped, **unshipped}
        return replace(outcome, status=status, reason=reason, unshipped=unshipped)
    return outcome
