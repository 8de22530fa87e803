"""The check of a Model in KernelBench's form, which brings its own inputs and weights.

Those hide common bugs: `torch.rand` is never negative, and a new norm's weights are ones and zeros.
So one more set of inputs follows. It stays mild, since the file promises nothing about others.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import sqrt
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from farm.ops.checks.base import Check, Tensors
from farm.ops.checks.honest import (
    HonestKernel,
    function_name,
    holds_whole_numbers,
    integer_tolerances,
    relative_errors,
    usual_tolerances,
    widened,
)
from farm.ops.checks.model_runs import Forward, LoadedModel
from farm.ops.checks.probe import (
    Expected,
    Probe,
    Tolerance,
    Usual,
    in_chunks,
    sampled,
    typical_size,
)

# How far hard inputs reach either way, in order of preference, and the largest argument that a
# kernel's exponential must then bear. Both are less in float16, in which exp(2x) overflows at 5.5.
_REACHES, _LARGEST_EXPONENT = (8.0, 2.0, 0.5), 20.0
_HALF_REACHES, _LARGEST_HALF_EXPONENT = (2.0, 0.5), 5.0
_JUMP = 1 / 16  # an honest error above this comes from a step in the function, not from rounding
_LEAST_FILL = 1000.0
_LEAST_STEPS = 512  # a variance taken in one pass, as many kernels take it, loses about so many


class _Run(NamedTuple):
    exact: list[torch.Tensor]  # float64
    as_written: list[torch.Tensor]
    forward: Forward
    is_wide: bool  # else the Model cannot run in float64, and `exact` is what it gives as written


class _OtherGelu(TorchFunctionMode):
    """Answers take GELU's exact form and its tanh form as one, so an honest run swaps them."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if function_name(func) == "gelu":
            kwargs["approximate"] = "none" if kwargs.get("approximate") == "tanh" else "tanh"
        return func(*args, **kwargs)


@dataclass(frozen=True)
class ModelCheck(Check):
    model: Any = None  # a LoadedModel

    def probes(self) -> Iterator[Probe]:
        inputs, title = self.model.tensors, "the Model's own inputs"
        run = self._run(inputs, may_widen=True)
        if any(t.numel() for t in run.exact) and not any(map(_count_finite, run.exact)):
            raise ValueError(
                f"{self.op} gives no finite value on its own inputs, so no kernel can be judged"
            )
        expected = self._expected(inputs, run, title)
        # A Model that looks at its dtypes may compute something else in float64.
        if run.is_wide and any(map(_refuses, expected, run.as_written)):
            run = self._run(inputs, may_widen=False)
            expected = self._expected(inputs, run, title)
        yield Probe(inputs, expected, title)
        run = run._replace(as_written=[])
        for inputs, title in self._hard_inputs(run.forward):
            if harder := self._hard_expected(inputs, title, run, expected):
                yield Probe(inputs, harder, title)
                return

    def _run(self, inputs: Tensors, may_widen: bool) -> _Run:
        as_written, forward = self.model.run([tensor.clone() for tensor in inputs], False)
        if may_widen:
            with suppress(Exception):
                exact = self._reference(True, *widened(inputs))
                if [t.shape for t in exact] == [t.shape for t in as_written]:
                    return _Run([t.double() for t in exact], as_written, forward, True)
        return _Run([tensor.double() for tensor in as_written], as_written, forward, False)

    def _reference(self, is_wide: bool, *wide: torch.Tensor) -> list[torch.Tensor]:
        model: LoadedModel = self.model
        if is_wide:
            return model.run(wide, True)[0]
        narrow = [t.to(own.dtype) for t, own in zip(wide, model.tensors, strict=True)]
        return model.run([tensor.detach() for tensor in narrow], False)[0]

    # Tolerances

    @cached_property
    def _longest(self) -> int:
        return max((size for operand in self.inputs for size in operand.shape), default=1)

    def _expected(self, inputs: Tensors, run: _Run, title: str) -> list[Expected]:
        finest = self.step * max(8, sqrt(self._longest) / 2)
        whole = [n for n, t in enumerate(inputs) if t.numel() and holds_whole_numbers(t)]
        kernel = HonestKernel(partial(self._reference, run.is_wide), finest, whole)
        # Among equal inputs a kernel may pick any, which shows only if all of them move.
        share = 1 / 8 if all(tensor.is_floating_point() for tensor in run.as_written) else 1.0
        with _OtherGelu():
            honest = kernel.furthest(inputs, run.exact, dict.fromkeys(range(len(inputs)), 1), share)
        return [
            Expected(out.name, exact, self._tolerances(exact, rounded, as_written), title)
            for out, exact, rounded, as_written in zip(
                self.outputs, run.exact, honest, run.as_written, strict=True
            )
        ]

    def _tolerances(
        self, exact: torch.Tensor, rounded: torch.Tensor, as_written: torch.Tensor
    ) -> list[Tolerance]:
        """The Model as it is written counts as an honest kernel too, with the casts that it has."""
        honest = rounded.to(as_written.dtype, copy=True)
        for ours, theirs, right in in_chunks([honest, as_written, exact]):
            is_further = (theirs.double() - right).abs() > (ours.double() - right).abs()
            ours.copy_(theirs.where(is_further & theirs.isfinite(), ours))
        if not honest.is_floating_point():
            return integer_tolerances(honest, exact)
        if (fill := _mask_fill(exact)) is not None:  # beside it, any other value would be too small
            honest.masked_fill_(is_filled := exact == fill, 0)
            exact = exact.masked_fill(is_filled, 0)
        epsilons = (self.epsilon(operand.dtype) for operand in (*self.inputs, *self.outputs))
        rounding = max(self.step * max(_LEAST_STEPS, sqrt(self._longest)), *epsilons)
        typical, noise = typical_size(exact), _median_distance(honest, exact)
        is_in_range = noise > torch.finfo(honest.dtype).tiny or honest.dtype != torch.float16
        if (4 * noise > typical and is_in_range) or not exact.any():
            # All is rounding, as in the mean of a norm, whose terms are about 1 and cancel.
            return [Tolerance(4 * rounding, 4 * rounding + 16 * noise)]
        jumps = 0
        for ours, right in in_chunks([honest, exact]):
            is_jump = (
                relative_errors(ours, right, max(typical, torch.finfo(ours.dtype).tiny)) > _JUMP
            )
            jumps += int(is_jump.count_nonzero())
            ours.copy_(right.where(is_jump, ours))
        spared = min(int(2 * jumps + 3 * sqrt(jumps)), int(_JUMP * exact.numel()))
        tolerances = usual_tolerances(honest, exact, rounding)
        return [replace(each, spared=each.spared + spared) for each in tolerances]

    # Hard inputs

    @property
    def _has_float16(self) -> bool:
        return any(operand.dtype == "float16" for operand in (*self.inputs, *self.outputs))

    def _hard_inputs(self, usual: Forward) -> Iterator[tuple[list[torch.Tensor], str]]:
        """Sets of inputs with their titles, from the most telling to the safest."""
        model: LoadedModel = self.model
        weights = self._hard_weights()
        drawn = {} if usual.truncates else model.drawn  # its floats may be indices
        for reach in (*(_HALF_REACHES if self._has_float16 else _REACHES), 0):
            spread = {n: how for n, how in drawn.items() if reach > (3 if how == "randn" else 0)}
            inputs = [weights.get(number, tensor) for number, tensor in enumerate(model.tensors)]
            for number, how in spread.items():
                own = inputs[number]
                inputs[number] = (
                    own.sub(0.5).mul_(2 * reach) if how == "rand" else own * (reach / 3)
                )
            parts = [f"{self._named(spread)} spread from {-reach:g} to {reach:g}"] * bool(spread)
            parts += [f"random values in {self._named(weights)}"] * bool(weights)
            if parts:
                yield inputs, f"the Model's inputs with {', and '.join(parts)}"
            if not spread:
                return

    def _hard_weights(self) -> dict[int, torch.Tensor]:
        """Other values for the parameters that start as ones or zeros, as training gives them."""
        generator, weights = torch.Generator().manual_seed(self.seed), {}
        for weight in self.model.weights:
            own = self.model.tensors[weight.number]
            if (
                weight.is_parameter
                and weight.fill in (0, 1)
                and own.ndim
                and own.is_floating_point()
            ):
                # A matrix of zeros gets terms that add up to about as much as a bias does.
                reach = 0.5 if weight.fill else 0.5 / sqrt(own.numel() / max(own.shape))
                draws = torch.rand(own.shape, generator=generator) * 2 - 1
                weights[weight.number] = (weight.fill + reach * draws).to(own.dtype)
        return weights

    def _named(self, numbers: Any) -> str:
        names = [self.inputs[number].name for number in numbers]
        return ", ".join(names[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)

    def _hard_expected(
        self, inputs: Tensors, title: str, usual: _Run, usual_expected: Sequence[Expected]
    ) -> list[Expected] | None:
        """None if the Model is not defined for these inputs, or a right kernel might overflow."""
        try:
            run = self._run(inputs, usual.is_wide)
        except Exception:
            return None
        limit = _LARGEST_HALF_EXPONENT if self._has_float16 else _LARGEST_EXPONENT
        (least, most), (usual_least, usual_most) = run.forward.exponents, usual.forward.exponents
        if least < min(usual_least, -limit) or most > max(usual_most, limit):
            return None
        for got, old in zip(run.as_written, usual.exact, strict=True):
            if got.shape != old.shape or _count_finite(got) < _count_finite(old):
                return None
        expected = self._expected(inputs, run, title)
        if any(map(_refuses, expected, run.as_written)):
            return None
        return [
            replace(new, usual=Usual(typical_size(old.values), old.tolerances[0].atol))
            for new, old in zip(expected, usual_expected, strict=True)
        ]


def _refuses(expected: Expected, as_written: torch.Tensor) -> bool:
    """Whether the Model would fail its own check, other than by overflowing on the way."""
    has_overflowed = _count_finite(as_written) < _count_finite(expected.values)
    return not has_overflowed and expected.fault(as_written, None, None) is not None


def _mask_fill(exact: torch.Tensor) -> float | None:
    """The value, such as -1e9, that a mask has put in many places, if there is one."""
    sample = sampled(exact)
    values, counts = sample[sample <= -_LEAST_FILL].unique(return_counts=True)
    is_common = len(values) and counts.max() > max(1, len(sample) // 200)
    return float(values[counts.argmax()]) if is_common and len(values) < 3 else None


def _count_finite(tensor: torch.Tensor) -> int:
    return sum(int(chunk.isfinite().count_nonzero()) for (chunk,) in in_chunks([tensor]))


def _median_distance(honest: torch.Tensor, exact: torch.Tensor) -> float:
    distances = (sampled(honest).double() - sampled(exact)).abs().nan_to_num(0, 0, 0)
    return float(distances.median()) if len(distances) else 0.0
