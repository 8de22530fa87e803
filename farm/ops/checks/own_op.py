"""The check of a user's own op, of which only a reference in torch is known."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import inf, sqrt
from typing import Any, NamedTuple

import torch

from farm.ops.checks.base import USUAL_TITLES, Check, Tensors
from farm.ops.checks.hard_rows import (
    TINY_SCALE,
    HardRows,
    RowKind,
    hard_rows,
)
from farm.ops.checks.honest import (
    MARGIN,
    WIDE_MARGIN,
    HonestKernel,
    holds_whole_numbers,
    integer_tolerances,
    relative_errors,
    usual_tolerances,
    widened,
)
from farm.ops.checks.own_rows import ORDINARY_ROW, Pool, row_groups
from farm.ops.checks.probe import (
    Expected,
    Probe,
    Tolerance,
    Usual,
    in_chunks,
    sampled,
    typical_size,
)
from farm.ops.checks.survey import Survey

_USUAL_NUDGED_SHARE = 1 / 8  # this is as much error as rounding every element would give
_MOST_TO_REPEAT = 1 << 15  # among fewer elements, one honest run may be lucky
_ELEMENTS_PER_CALL = 1 << 10  # a call of torch costs as much as so many
_MARKED_ROUNDINGS = 2.5  # such a row is well conditioned, so a lost mark can be held to little


class _Suited(NamedTuple):
    survey: Survey
    inputs: list[torch.Tensor]
    positive: Sequence[int]  # the inputs that lie between 0 and 1, as a logarithm may need
    results: Tensors | None  # of the survey, if they are exact for these inputs


@dataclass(frozen=True)
class OwnOpCheck(Check):
    function: Callable[..., Tensors] = list  # the reference, with its params filled in
    own_inputs: Tensors = ()  # the user's, which stay as they are and are the only ones
    own_check: Callable[[Any, Any], Any] | None = None

    def exact_inputs(self, inputs: Tensors) -> list[torch.Tensor]:
        return widened(inputs)

    def reference(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        return list(self.function(*inputs))

    def fault(
        self, probe: Probe, outputs: Tensors, rtol: float | None, atol: float | None
    ) -> str | None:
        fault = super().fault(probe, outputs, rtol, atol)
        if not self.own_check:
            return fault
        return overruled(probe, fault, partial(self.own_fault, probe.inputs, outputs))

    def own_fault(self, inputs: Tensors, got: Tensors) -> str | None:
        """Why the op's own check fails these outputs, or None if it passes them."""
        assert self.own_check
        # The reference runs again, since the check may use what it has saved.
        expected = self.reference(*self.exact_inputs(inputs))
        rounded = [right.to(ours.dtype) for right, ours in zip(expected, got, strict=True)]
        try:
            verdict = self.own_check(*((list(got), rounded) if got[1:] else (got[0], rounded[0])))
        except AssertionError as error:
            return f"the op's check failed: {error}"
        return None if verdict is None or verdict else "the op's check returned False"

    @cached_property
    def _longest(self) -> int:
        """No sum is likely to have more terms than this."""
        return max((size for operand in self.inputs for size in operand.shape), default=1)

    @cached_property
    def _rounding(self) -> float:
        """The unit of the least tolerances. A float32 kernel adds in another order than torch
        does, and may have a short series for erf or tanh."""
        epsilons = (self.epsilon(operand.dtype) for operand in (*self.inputs, *self.outputs))
        return max(self.step * max(128, sqrt(self._longest)), *epsilons)

    # The usual inputs

    @cached_property
    def _suited(self) -> _Suited:
        """Ordinary inputs, for which the reference is defined and all its terms matter."""
        drawn = self.with_ordinary_inputs().drawn_inputs()
        floating = [number for number, tensor in enumerate(drawn) if tensor.is_floating_point()]
        choices = [[], *([number] for number in floating), floating]
        for positive in choices:
            with suppress(Exception):  # it may refuse values that are out of its range
                suited, is_defined = self._surveyed(drawn, positive)
                if is_defined:
                    return suited
        return self._surveyed(drawn, [])[0]

    def _surveyed(self, drawn: Tensors, positive: Sequence[int]) -> tuple[_Suited, bool]:
        exact = self.exact_inputs(_suited_inputs(drawn, positive, [1.0] * len(drawn)))
        with Survey(exact) as survey:
            results = self.reference(*exact)
        is_exact = not survey.has_products and not survey.has_scaled
        inputs = _suited_inputs(drawn, positive, survey.scales)
        is_defined = not any(tensor.isnan().any() for tensor in results)
        return _Suited(survey, inputs, positive, results if is_exact else None), is_defined

    def usual_probe(self) -> Probe:
        inputs, results, title = self.own_inputs, None, "the op's own inputs"
        if not inputs:
            survey, inputs, positive, results = self._suited
            title = USUAL_TITLES[self.params["inputs"]]
            if self.params["inputs"] != "normal":
                inputs, results = _suited_inputs(self.drawn_inputs(), positive, survey.scales), None
        exact = [t.double() for t in results or self.reference(*self.exact_inputs(inputs))]
        is_ours = not self.own_inputs and self.params["inputs"] == "normal"
        if is_ours and exact[0].numel() and not any(sampled(t).isfinite().any() for t in exact):
            raise ValueError(
                "the reference gives no finite value on random inputs, so any kernel would pass; "
                "give define_op the `inputs` that it needs"
            )
        honest: Tensors = exact
        if not (self.own_inputs and self.own_check):  # that check is then the only judge
            honest = self._honest_on_usual(inputs, exact)
        expected = [
            Expected(out.name, values, self._usual_tolerances(out, theirs, values), title)
            for out, theirs, values in zip(self.outputs, honest, exact, strict=True)
        ]
        return Probe(inputs, expected, title)

    @cached_property
    def _honest(self) -> HonestKernel:
        may_multiply = self.own_inputs or self._suited.survey.has_products
        # In float32, the order of a sum's terms matters more than the rounding of its result.
        finest = self.step * max(8, sqrt(self._longest) / (2 if may_multiply else 8))
        exact = [n for n, tensor in enumerate(self.own_inputs) if holds_whole_numbers(tensor)]
        return HonestKernel(self.function, finest, exact)

    def _honest_on_usual(self, inputs: Tensors, exact: Tensors) -> Tensors:
        survey = None if self.own_inputs else self._suited.survey
        nudged = {n: 1 for n in range(len(inputs)) if not (survey and n in survey.weights)}
        # Among equal inputs a kernel may pick any, which shows only if all of them move.
        share = 1.0 if survey and survey.chooses else _USUAL_NUDGED_SHARE
        return self._honest.furthest(inputs, exact, nudged, share)

    def _usual_tolerances(
        self, out: Any, honest: torch.Tensor, exact: torch.Tensor
    ) -> list[Tolerance]:
        if not (dtype := getattr(torch, out.dtype)).is_floating_point:
            return integer_tolerances(honest, exact)
        return usual_tolerances(honest.to(dtype), exact, self._rounding)

    # Hard inputs

    @property
    def work_elements(self) -> int:
        """A reference that loops in Python is slow, however small its tensors are."""
        return max(super().work_elements, _ELEMENTS_PER_CALL * self._suited.survey.calls)

    @property
    def _marked_rtol(self) -> float:
        return _MARKED_ROUNDINGS * self._rounding + self.drift(self._longest)

    def _hard_inputs(self, usual: Tensors) -> Iterator[tuple[HardRows, Sequence[int], Tensors]]:
        """For each set: its kinds of rows, the numbers of the inputs with them, and all inputs."""
        survey, _, positive, _ = self._suited
        shapes = [
            [tuple(operand.shape) for operand in side] for side in (self.inputs, self.outputs)
        ]
        groups = list(row_groups(survey, *shapes))
        grouped = {number for group in groups for number in group.numbers}
        # Small terms are enlarged only here, since a sweep's own `atol` expects the usual sizes.
        boosts = [1 if n in grouped else max(1, scale) for n, scale in enumerate(survey.scales)]
        if survey.normalises:
            for number in survey.added_early - grouped - survey.weights:
                boosts[number] = TINY_SCALE  # beside such a bias, no row would be tiny at the norm
        boosted = _scaled(usual, boosts)
        for group in groups:
            kinds = group.kinds(survey, self.dtype, self._marked_rtol)
            for rows in hard_rows(kinds, group.rows_shape, group.length, self.work_elements):
                inputs = group.hardened(rows, boosted, survey, group.numbers[0] in positive)
                yield rows, group.numbers, inputs
        factors = survey.weights or set(range(len(usual))) - grouped
        if survey.bends_after_norm and factors and not (survey.chooses and survey.saturates):
            scale = 16 if self.dtype == "float16" and len(factors) > 1 else 64
            rows = HardRows([RowKind(f"weights {scale} times as large")], (), 0)
            scales = [scale if number in factors else 1 for number in range(len(usual))]
            yield rows, sorted(grouped), _scaled(usual, scales)

    def hard_probes(self, usual: Probe) -> Iterator[Probe]:
        if self.own_inputs or not self.epsilon():
            return
        if self.params["inputs"] != "normal":
            yield from self.with_ordinary_inputs().probes()
            return
        sizes = [typical_size(expected.values) for expected in usual.expected]
        runs = 3 if self.work_elements <= _MOST_TO_REPEAT else 1
        # Sets that differ only in the places of their marks share their tolerances.
        known: dict[Any, list[Expected]] = {}
        for rows, numbers, inputs in self._hard_inputs(usual.inputs):
            try:
                results = zip(self.reference(*widened(inputs)), self.outputs, strict=True)
                exact = [values.double().view(out.shape) for values, out in results]
            except Exception:  # the op is not defined for such inputs
                continue
            if (key := (rows.kinds, *numbers)) not in known:
                # Marks must stay equal, or their softmax would be too uncertain to show a lost one.
                unmarked = rows.each(lambda kind: not kind.marks and kind != ORDINARY_ROW).float()
                nudged = dict.fromkeys(numbers, unmarked)
                honest = self._honest.furthest(inputs, exact, nudged, 1, runs)
                outputs = zip(self.outputs, usual.expected, sizes, honest, exact, strict=True)
                known[key] = [self._hard_expected(rows, *each) for each in outputs]
            expected = [
                replace(old, values=new) for old, new in zip(known[key], exact, strict=True)
            ]
            yield Probe(inputs, expected, rows.title)

    def _hard_expected(
        self,
        rows: HardRows,
        out: Any,
        usual: Expected,
        usual_size: float,
        honest: torch.Tensor,
        exact: torch.Tensor,
    ) -> Expected:
        pool, old, survey = Pool(rows, exact.shape), usual.tolerances[0], self._suited.survey
        if getattr(torch, out.dtype).is_floating_point:
            # A right formula may add something to 1, and so lose what is tiny beside that.
            least_size = min(usual_size, 1)
            sizes = pool.of(room := exact.abs().nan_to_num_(0, 0, 0), "mean").clamp_(min=least_size)
            is_marked = pool.each(lambda kind: kind.marks) > 1
            sizes.masked_fill_(is_marked & survey.takes_log_of_sum, least_size)
            for errors, *chunk in in_chunks(torch.broadcast_tensors(room, honest, exact, sizes)):
                errors.copy_(relative_errors(*chunk))
            worst = pool.of(room, "amax")
            level = torch.where(
                is_marked, MARGIN * worst, (WIDE_MARGIN * worst).clamp_(min=old.rtol)
            )
            level.clamp_(min=self._marked_rtol)
            tolerance = Tolerance(level, level * sizes + self.smallest(out.dtype))
        else:
            is_arbitrary = pool.of((honest.double() - exact).abs_(), "amax") > 1
            # In a kernel, the exponentials of a row with large values underflow to equal zeros.
            is_arbitrary |= survey.chooses and survey.has_exponentials
            tolerance = Tolerance(0, torch.where(is_arbitrary, inf, 1.0))
        return Expected(
            out.name, exact, [tolerance], rows.cause(out.shape), Usual(usual_size, old.atol)
        )


def _suited_inputs(
    drawn: Tensors, positive: Sequence[int], scales: Sequence[float]
) -> list[torch.Tensor]:
    inputs = [t.sigmoid() if number in positive else t for number, t in enumerate(drawn)]
    return _scaled(inputs, [min(1, scale) for scale in scales])


def _scaled(inputs: Tensors, scales: Sequence[float]) -> list[torch.Tensor]:
    return [t if scale == 1 else t * scale for t, scale in zip(inputs, scales, strict=True)]


def overruled(probe: Probe, fault: str | None, own_fault: Callable[[], str | None]) -> str | None:
    """The verdict of an op that has a check of its own, given the comparison's `fault`.

    That check was written for the usual inputs, so on hard ones it can only acquit a kernel.
    """
    if probe.is_hard:
        return fault and own_fault() and fault
    return (fault := own_fault()) and f"{fault}, on {probe.title}"
