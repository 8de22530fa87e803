"""A user's own op. Whatever only their functions can say is asked of an isolated process."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from farm.base.errors import InputError
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.sharing import Memory
from farm.ops import OPS
from farm.ops.base import Op
from farm.ops.case import Case, Operand, Shape
from farm.ops.outcome import Outcome
from farm.ops.params import COMMON_GIVENS, Param, by_name, scalar
from farm.ops.problem import Judge, Problem, ProblemData
from farm.user_code.isolation import ask
from farm.user_code.sources import Reference

if TYPE_CHECKING:
    from farm.ops.checks.model_call import ModelCall
    from farm.ops.checks.probe import Probe

_LIKE = {"vector": "add", "cube": "matmul"}  # the built-in op whose tiles an own op borrows
SMALLER_MODEL = "make the sizes in its file smaller"


@dataclass(frozen=True)
class OpFacts:
    """What `farm.define_op` was told, without its functions, or what a Model's file shows."""

    axes: tuple[str, ...]  # the names of a shape's sizes; none if it may have any rank
    params: tuple[tuple[str, Any], ...]  # with their defaults
    tile_kind: str
    has_own_inputs: bool
    has_own_check: bool
    only: tuple[Shape, str] | None = None  # a Model has one shape and one dtype


@dataclass(frozen=True)
class Forms:
    """A problem's operands, which can be found without making its reference."""

    inputs: list[Operand]
    outputs: list[Operand]
    verification_bytes: int
    shared: tuple[Memory, ...]
    model_call: ModelCall | None = None


def output_names(count: int) -> list[str]:
    return [f"out{n}" for n in range(count)] if count > 1 else ["out"]


class OwnOp(Op):
    dtypes = tuple(DTYPES)

    def __init__(self, definition: Reference, facts: OpFacts) -> None:
        self.definition, self.facts = definition, facts
        self.name, self.module = str(definition), __name__
        rank = len(facts.axes)
        self.ranks = range(rank, rank + 1) if rank else OPS[self.tiled_like].ranks
        given = (Param(name, default, scalar, "", True) for name, default in facts.params)
        self.problem_params = by_name(*COMMON_GIVENS, *given)
        self._model_forms: dict[int, Forms] = {}  # by seed
        if facts.only:
            self.only_shape, self.default_dtype = facts.only
            self.smaller_advice = SMALLER_MODEL
            self.check_name = "farm.ops.checks.model:ModelCheck"

    @property
    def tiled_like(self) -> str:
        return _LIKE[self.facts.tile_kind]

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker keeps one object for the op, so that its problem lasts from batch to batch."""
        return own_op, (self.definition, self.facts)

    def shape_axes(self, rank: int) -> tuple[str, ...]:
        return self.facts.axes or OPS[self.tiled_like].shape_axes(rank)

    def validate(self, case: Case) -> None:
        if not self.only_shape:
            return super().validate(case)
        is_own = {
            "shapes": case.shape == self.only_shape,
            "dtypes": case.dtype == self.default_dtype,
            "inputs": case.params["inputs"] == "normal",
        }
        if key := next((key for key in is_own if not is_own[key]), None):
            raise InputError(
                f"{self.name} brings its own inputs, of {list(self.only_shape)} "
                f"{self.default_dtype}; leave `{key}` out, and change get_inputs() for others"
            )

    def forms(self, case: Case, seed: int) -> Forms:
        """A Model's are kept, as each candidate asks for them and only a run can tell them."""
        forms = self._model_forms.get(seed) or ask(self.definition, "op_forms", case, seed)
        if self.only_shape:
            self._model_forms[seed] = forms
        return forms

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
        forms = op.forms(case, seed)
        self.model_call = forms.model_call
        self.inputs, self.outputs, self.shared = forms.inputs, forms.outputs, forms.shared
        self.has_own_check = op.facts.has_own_check
        self.has_hard_inputs = bool(op.only_shape) or not op.facts.has_own_inputs
        self._verification_bytes: int = forms.verification_bytes

    def verification_bytes(self) -> int:
        return self._verification_bytes

    def data_digest(self) -> str | None:
        return self.data.digest

    @cached_property
    def data(self) -> ProblemData:
        from farm.ops.problem_data import empty_outputs, probe_data

        self.check_room()
        probes = ask(self.op.definition, "op_probes", self.case, self.seed, self.outputs)
        room, made = empty_outputs(self.outputs), []
        for probe in probes:
            data = probe_data(self.inputs, self.outputs, room, probe)
            if self.has_own_check:
                # The judge must not refer to this problem: the cycle would keep its arrays alive.
                inputs = None if self.op.facts.has_own_inputs else data.inputs
                question = (self.op.definition, "op_check", self.case, self.seed, self.outputs)
                own_check = partial(ask, *question, inputs)
                data = replace(data, judge=partial(_judged, probe, data.judge, own_check))
            made.append(data)
        return replace(made[0], harder=made[1:].copy, digest=_digest_of(probes))


def _digest_of(probes: Sequence[Probe]) -> str:
    """A hash of the inputs, the expected values and the tolerances."""
    import torch

    from farm.ops.problem_data import as_array

    hasher = hashlib.sha256()
    for probe in probes:
        parts: list[Any] = list(probe.inputs)
        for expected in probe.expected:
            parts.append(expected.values)
            parts += [limit for each in expected.tolerances for limit in (each.rtol, each.atol)]
        for part in parts:
            hasher.update(np.ascontiguousarray(as_array(torch.as_tensor(part))).data)
    return hasher.hexdigest()[:16]


def _judged(
    probe: Probe,
    compare: Judge,
    own_check: Callable[[Sequence[np.ndarray]], str | None],
    outcome: Outcome,
    got: Sequence[np.ndarray],
    *tolerances: float | None,
) -> Outcome:
    from farm.ops.checks.own_op import overruled

    compared = compare(outcome, got, *tolerances)
    reason = overruled(probe, compared.reason, partial(own_check, got))
    outcome = compared if reason or not probe.is_hard else outcome
    return replace(outcome, status="failed" if reason else "passed", reason=reason)
