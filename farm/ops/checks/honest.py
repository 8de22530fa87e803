"""How far from float64 an honest kernel comes, which is what sets an unknown op's tolerance.

The op's own reference stands in for that kernel. It runs with every result rounded to the digits
of its dtype, though not to its range: a step that overflows is a bug, and excuses nothing.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import ceil, log2, sqrt
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from farm.ops.checks.probe import Tolerance, in_chunks, sampled, typical_size

PRODUCTS = {
    *("matmul", "mm", "bmm", "mv", "dot", "addmm", "baddbmm", "linear", "einsum", "tensordot"),
    *("conv1d", "conv2d", "conv3d"),
}
MARGIN = 2.5  # a right kernel may be this many times further off than the honest one
WIDE_MARGIN = 4.0  # for its very worst elements, which are more a matter of luck
_LOOSEST = 0.25  # however ill-conditioned the op is, a kernel must come this close on usual inputs
_FEWEST_ELEMENTS = 128  # fewer than this say nothing about how errors are distributed
_NUDGE_PERIOD = 4099  # a prime, so that no two rows are nudged alike


def function_name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", "").strip("_")


def tensors_in(*values: Any) -> list[torch.Tensor]:
    """The tensors among a function's arguments or results, some of which may be lists."""
    items = (item for value in values for item in (value if _is_listed(value) else [value]))
    return [item for item in items if isinstance(item, torch.Tensor)]


def _is_listed(value: Any) -> bool:
    return isinstance(value, list | tuple)


def in_float32(function: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
    """Calls a product as a cube computes it, which also takes half the time of float64."""
    tensors = tensors_in(*args, *kwargs.values())
    if kwargs or any(map(_is_listed, args)) or {t.dtype for t in tensors} != {torch.float64}:
        return function(*args, **kwargs)
    return function(*(a.float() if isinstance(a, torch.Tensor) else a for a in args)).double()


def _round(tensor: torch.Tensor, spacing: float) -> None:
    """Rounds in place. The tensor keeps its spacing, and passes it on to later results."""
    vars(tensor)["spacing"] = spacing
    whole = {torch.float64: torch.int64, torch.float32: torch.int32}.get(tensor.dtype)
    dropped = round(log2(spacing / torch.finfo(tensor.dtype).eps))
    if whole and dropped > 0:
        # Through `data`, autograd does not see the change, and a reference may still use it.
        tensor.data.view(whole).add_(1 << dropped - 1).bitwise_and_(-1 << dropped)


class _Rounding(TorchFunctionMode):
    """Each result is as coarse as its coarsest operand, so a table of constants stays exact."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, function_name(func)
        result = in_float32(func, args, kwargs) if name in PRODUCTS else func(*args, **kwargs)
        operands = tensors_in(*args, *kwargs.values())
        if not (spacing := max((vars(t).get("spacing", 0) for t in operands), default=0)):
            return result
        # A kernel keeps a running sum in float32, so only the first of several additions rounds.
        is_sum = name in ("add", "iadd", "radd")
        adds_on = is_sum and any(vars(tensor).get("is_sum") for tensor in operands)
        for tensor in operands[:1] if name == "setitem" else tensors_in(result):
            vars(tensor)["is_sum"] = is_sum
            if name == "setitem" or adds_on or tensor._is_view():
                vars(tensor)["spacing"] = spacing
            elif tensor.is_floating_point():
                _round(tensor, spacing)
            elif name in ("to", "type", "char", "short", "int", "long"):
                # No integer stands for NaN, so this shows that any is as right as another.
                tensor.masked_fill_(operands[0].isnan(), 77)
        return result


@dataclass(frozen=True)
class HonestKernel:
    reference: Callable[..., Sequence[torch.Tensor]]
    finest: float  # no result is rounded to a spacing below this
    exact_inputs: Collection[int]  # what is computed from these alone is not rounded

    def furthest(
        self,
        inputs: Sequence[torch.Tensor],
        exact: Sequence[torch.Tensor],
        nudged: Mapping[int, Any],
        nudged_share: float,
        runs: int = 1,
    ) -> Sequence[torch.Tensor]:
        """The honest results, each from the run that left it furthest from the exact one.

        In each run, a share of some inputs' elements first moves by one rounding. That stands for
        the steps within a function such as `layer_norm`, which torch takes as one. `nudged` has
        those inputs' numbers, each with 1, or with a tensor that holds 1 for the rows to move.
        """
        results = exact
        # A reference may refuse rounded values, or give results whose sizes depend on them.
        with suppress(Exception):
            for run in range(runs):
                outputs = self._run(inputs, nudged, nudged_share, run)
                new = [ours.view(right.shape) for ours, right in zip(outputs, exact, strict=True)]
                results = list(map(_further, exact, results, new)) if run else new
        return results

    def _run(
        self, inputs: Sequence[torch.Tensor], nudged: Mapping[int, Any], share: float, seed: int
    ) -> Sequence[torch.Tensor]:
        draws = torch.rand(_NUDGE_PERIOD, generator=torch.Generator().manual_seed(seed)) * 2 - 1
        pattern, operands = draws.sign() * (draws.abs() < share), widened(inputs)
        for number, (tensor, wide) in enumerate(zip(inputs, operands, strict=True)):
            if not tensor.is_floating_point() or number in self.exact_inputs:
                continue
            vars(wide)["spacing"] = spacing = max(self.finest, torch.finfo(tensor.dtype).eps)
            if number in nudged:
                nudges = pattern.roll(number).repeat(ceil(wide.numel() / _NUDGE_PERIOD))
                nudges = nudges[: wide.numel()].view(wide.shape)
                nudges.mul_(nudged[number] * 0.75 * spacing).mul_(tensor).nan_to_num_(0, 0, 0)
                _round(wide.add_(nudges), spacing)
        with _Rounding():
            return self.reference(*operands)


def _further(exact: torch.Tensor, one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return torch.where((one.double() - exact).abs() > (other.double() - exact).abs(), one, other)


def widened(inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Floats become float64. All are copied, since a reference may update them in place."""
    return [tensor.double() if tensor.is_floating_point() else tensor.clone() for tensor in inputs]


def holds_whole_numbers(tensor: torch.Tensor) -> bool:
    """Masks and positions are exact, even if their dtype is a floating one."""
    sample = sampled(tensor).float().nan_to_num(0, 0, 0)
    return bool((sample == sample.round()).all() and sample.abs().median() < 2**15)


def relative_errors(honest: torch.Tensor, exact: torch.Tensor, size: Any) -> torch.Tensor:
    return honest.sub(exact).abs_().div_(exact.abs().add_(size)).nan_to_num_(0, 0, 0)


def usual_tolerances(honest: torch.Tensor, exact: torch.Tensor, rounding: float) -> list[Tolerance]:
    """The first bounds the worst error. The others catch smaller ones that are widespread."""
    kind, count = torch.finfo(honest.dtype), exact.numel()
    typical, samples = max(typical_size(exact), kind.tiny), (sampled(honest), sampled(exact))

    def limit(error: Any, least_roundings: float, size: float, spared: int) -> Tolerance:
        level = min(_LOOSEST, max(float(error), least_roundings * rounding))
        return Tolerance(level, level * size + kind.tiny * kind.eps, spared)

    chunks = in_chunks([honest, exact]) if count else ()
    worst = max((float(relative_errors(a, b, typical).max()) for a, b in chunks), default=0.0)
    tolerances = [limit(WIDE_MARGIN * worst, 4, typical, spared=0)]
    if count >= _FEWEST_ELEMENTS:
        tolerances.append(limit(MARGIN * worst, 4, typical, 1 + count // 4096))
        # With next to no absolute part, this one shows a scale that is off by under two roundings.
        median = relative_errors(*samples, typical / 64).median()
        tolerances.append(limit(MARGIN * median, 1.1, typical / 64, count // 2))
    if count >= 64 * _FEWEST_ELEMENTS:  # one that a few ill-conditioned elements cannot loosen
        high = relative_errors(*samples, typical).quantile(0.99)
        tolerances.append(limit(MARGIN * high, 3, typical, count // 100))
    return tolerances


def integer_tolerances(honest: torch.Tensor, exact: torch.Tensor) -> list[Tolerance]:
    """Rounding moves some integers by one, and may turn an index into quite another."""
    distances, tolerances = (honest.double() - exact).abs_(), []
    for reach in (1, 0):
        count = int((distances > reach).count_nonzero())
        spared = min(int(1.25 * count + 3 * sqrt(count)), exact.numel() // 3)
        tolerances.append(Tolerance(0, reach if distances.any() else 0, spared))
    return tolerances
