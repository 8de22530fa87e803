"""The check of a user's own op, of which only a reference in torch is known."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import inf, prod, sqrt
from typing import Any, NamedTuple

import torch

from farm.ops.checks.base import USUAL_TITLES, Check, Tensors
from farm.ops.checks.hard_rows import (
    HUGE_SCALE,
    LARGE_SCALE,
    ZERO_ROW,
    HardRows,
    RowKind,
    large_row,
    marked_row,
    marks_for,
    row_shape,
    rows_in,
    shifted_row,
    tiny_row,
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
# Equal marks of this height outweigh the rest of a row, in its sum, its squares and its softmax.
_MARK_HEIGHT, _BESIDE_MARKS = 16.0, 2.0**-8
_MARKED_ROUNDINGS = 2.5  # such a row is well conditioned, so a lost mark can be held to little
# Two products in a row would take larger values past the range of a float16 hidden layer.
_LARGE_BEFORE_PRODUCTS = 32.0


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
        attempts = (self._surveyed(drawn, positive) for positive in choices)
        defined = (suited for suited, is_defined in attempts if is_defined)
        return next(defined, None) or self._surveyed(drawn, [])[0]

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
            weights = () if self.own_inputs else self._suited.survey.weights
            nudged = {number: 1 for number in range(len(inputs)) if number not in weights}
            honest = self._honest.furthest(inputs, exact, nudged, _USUAL_NUDGED_SHARE)
        expected = [
            Expected(out.name, values, self._usual_tolerances(out, theirs, values), title)
            for out, theirs, values in zip(self.outputs, honest, exact, strict=True)
        ]
        return Probe(inputs, expected, title)

    @cached_property
    def _honest(self) -> HonestKernel:
        finest = self.step * max(8, sqrt(self._longest) / 8)  # for the order of a sum's terms
        exact = [n for n, tensor in enumerate(self.own_inputs) if holds_whole_numbers(tensor)]
        return HonestKernel(self.function, finest, exact)

    def _usual_tolerances(
        self, out: Any, honest: torch.Tensor, exact: torch.Tensor
    ) -> list[Tolerance]:
        if not (dtype := getattr(torch, out.dtype)).is_floating_point:
            return integer_tolerances(honest, exact)
        return usual_tolerances(honest.to(dtype), exact, self._rounding)

    # Hard inputs

    @cached_property
    def _main(self) -> int:
        """The input whose rows are made hard: the largest that is no weight."""
        numbers = (n for n in range(len(self.inputs)) if n not in self._suited.survey.weights)
        return max(numbers, key=lambda number: prod(self.inputs[number].shape))

    @property
    def _main_shape(self) -> tuple[int, ...]:
        return tuple(self.inputs[self._main].shape)

    @property
    def axis(self) -> int:
        return self._suited.survey.axes.get(self._main_shape, -1)

    @cached_property
    def _keeps_rows(self) -> bool:
        """If no output keeps the rows apart, as in a loss, a whole tensor counts as one row."""
        rows = row_shape(self._main_shape, self.axis)
        return any(rows_in(rows, out.shape) is not None for out in self.outputs)

    @property
    def row_length(self) -> int:
        return self._main_shape[self.axis] if self._keeps_rows else prod(self._main_shape)

    @property
    def rows_shape(self) -> Sequence[int]:
        shape = self._main_shape
        return row_shape(shape, self.axis) if self._keeps_rows else (1,) * len(shape)

    @cached_property
    def _activations(self) -> list[int]:
        """The inputs with the main one's rows. Weights and a norm's gamma stay as they are."""
        rows, weights = row_shape(self._main_shape, self.axis), self._suited.survey.weights
        return [
            number
            for number, operand in enumerate(self.inputs)
            if number not in weights
            and len(operand.shape) == len(rows)
            and row_shape(operand.shape, self.axis) == rows
        ]

    @property
    def work_elements(self) -> int:
        """A reference that loops in Python is slow, however small its tensors are."""
        return max(super().work_elements, _ELEMENTS_PER_CALL * self._suited.survey.calls)

    def row_kinds(self) -> Sequence[RowKind]:
        survey = self._suited.survey
        is_narrow = survey.has_products and self.dtype == "float16"
        large = _LARGE_BEFORE_PRODUCTS if is_narrow else LARGE_SCALE
        mean = 4 * large if self.dtype == "float32" else large
        kinds = [large_row(large), tiny_row()]
        if not survey.chooses:  # these leave many values equal
            kinds += [shifted_row(-mean), ZERO_ROW, shifted_row(4)]
        kinds.append(large_row(8))
        if self.dtype == "bfloat16" and not survey.has_products:
            kinds.append(large_row(HUGE_SCALE))
        if self._activations[1:]:  # a term that is small beside the others then shows
            kinds += [
                RowKind(f"a row in which only input{number} is large", large, only=number)
                for number in self._activations
            ]
        kinds += [marked_row(1)] * 2 * abs(survey.peak_sign)
        # A norm takes the root of its sum, which halves the share of a mark.
        least_share = (1.4 if survey.has_exponentials else 2.8) * self._marked_rtol
        marks = min(marks_for(self.row_length, least_share), self.row_length // 16)
        if marks > 1 and not (survey.chooses or survey.needs_only_peaks):
            kinds.append(marked_row(marks))
        return kinds

    @property
    def _marked_rtol(self) -> float:
        return _MARKED_ROUNDINGS * self._rounding + self.drift(self._longest)

    def hardened(self, rows: HardRows, *inputs: torch.Tensor) -> list[torch.Tensor]:
        edited = list(inputs)
        for number in self._activations:
            cycle = [kind if kind.only in (None, number) else RowKind("") for kind in rows.cycle]
            edited[number] = replace(rows, cycle=cycle).applied(inputs[number], _BESIDE_MARKS)

        def height(marks: int) -> float:
            if self._main in self._suited.positive:
                return 0.5
            if marks == 1:
                return _MARK_HEIGHT * self._suited.survey.peak_sign
            return max(_MARK_HEIGHT, sqrt(self.row_length / marks))  # the mean square stays 1

        main = edited[self._main]
        marked, axis = (main, self.axis) if self._keeps_rows else (main.view(-1), 0)
        rows.mark(marked, axis, height)
        return edited

    def hard_probes(self, usual: Probe) -> Iterator[Probe]:
        if self.own_inputs or not self.epsilon() or prod(self._main_shape or [0]) == 0:
            return
        if self.params["inputs"] != "normal":
            yield from self.with_ordinary_inputs().probes()
            return
        sizes = [typical_size(expected.values) for expected in usual.expected]
        scales = [
            Usual(size, old.tolerances[0].atol)
            for size, old in zip(sizes, usual.expected, strict=True)
        ]
        runs = 3 if self.work_elements <= _MOST_TO_REPEAT else 1
        # Sets that differ only in the places of their marks share their tolerances.
        known: dict[tuple[RowKind, ...], list[Tolerance]] = {}
        for rows in self.sets_of_rows(self.row_kinds()):
            inputs = self.hardened(rows, *usual.inputs)
            try:
                results = zip(self.reference(*widened(inputs)), self.outputs, strict=True)
                exact = [values.double().view(out.shape) for values, out in results]
            except Exception:  # the op is not defined for such inputs
                continue
            if rows.kinds not in known:
                # Marks must stay equal, or their softmax would be too uncertain to show a lost one.
                unmarked = rows.each(lambda kind: not kind.marks).float()
                nudged = dict.fromkeys(self._activations, unmarked)
                honest = self._honest.furthest(inputs, exact, nudged, 1, runs)
                outputs = zip(self.outputs, usual.expected, sizes, honest, exact, strict=True)
                known[rows.kinds] = [self._pooled_tolerance(rows, *each) for each in outputs]
            expected = [
                Expected(out.name, values, [tolerance], rows.cause(out.shape), scale)
                for out, values, tolerance, scale in zip(
                    self.outputs, exact, known[rows.kinds], scales, strict=True
                )
            ]
            yield Probe(inputs, expected, rows.title)

    def _pooled_tolerance(
        self,
        rows: HardRows,
        out: Any,
        usual: Expected,
        usual_size: float,
        honest: torch.Tensor,
        exact: torch.Tensor,
    ) -> Tolerance:
        """Rows of one kind share it, so that no row's depends on the luck of its roundings."""
        shape = rows_in(rows.shape, out.shape)

        def in_output(per_row: torch.Tensor) -> torch.Tensor:
            return per_row.new_zeros([1] * exact.ndim) if shape is None else per_row.view(shape)

        kinds = in_output(rows.each(rows.kinds.index).long())
        along = [axis for axis, size in enumerate(kinds.shape) if size == 1]

        def by_kind(values: torch.Tensor, how: str) -> torch.Tensor:
            per_row = getattr(values, how)(along) if along else values
            pooled = per_row.new_zeros(len(rows.kinds))
            pooled.scatter_reduce_(0, kinds.flatten(), per_row.flatten(), how, include_self=False)
            return pooled[kinds]

        if not getattr(torch, out.dtype).is_floating_point:
            is_arbitrary = by_kind((honest.double() - exact).abs_(), "amax") > 1
            return Tolerance(0, torch.where(is_arbitrary, inf, 1.0))
        # A right formula may add something to 1, and so lose what is tiny beside that.
        room = exact.abs().nan_to_num_(0, 0, 0)
        sizes = by_kind(room, "mean").clamp_(min=min(usual_size, 1))
        for errors, *chunk in in_chunks(torch.broadcast_tensors(room, honest, exact, sizes)):
            errors.copy_(relative_errors(*chunk))
        worst = by_kind(room, "amax")
        level = torch.where(
            in_output(rows.each(lambda kind: kind.marks)) > 1,
            MARGIN * worst,
            (WIDE_MARGIN * worst).clamp_(min=usual.tolerances[0].rtol),
        ).clamp_(min=self._marked_rtol)
        return Tolerance(level, level * sizes + self.smallest(out.dtype))


def _suited_inputs(
    drawn: Tensors, positive: Sequence[int], scales: Sequence[float]
) -> list[torch.Tensor]:
    inputs = [t.sigmoid() if number in positive else t for number, t in enumerate(drawn)]
    return [t if scale == 1 else t * scale for t, scale in zip(inputs, scales, strict=True)]


def overruled(probe: Probe, fault: str | None, own_fault: Callable[[], str | None]) -> str | None:
    """The verdict of an op that has a check of its own, given the comparison's `fault`.

    That check was written for the usual inputs, so on hard ones it can only acquit a kernel.
    """
    if probe.is_hard:
        return fault and own_fault() and fault
    return (fault := own_fault()) and f"{fault}, on {probe.title}"
