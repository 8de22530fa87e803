"""How far from float64 an honest kernel comes, which is what sets an unknown op's tolerance.

The op's own reference stands in for that kernel. It runs with every result rounded to the digits
of its dtype, though not to its range: a step that overflows is a bug, and excuses nothing.
"""

from collections.abc import Callable, Sequence
from math import ceil, log2, sqrt
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from farm.ops.checks.probe import Tolerance, sampled, typical_size

PRODUCTS = {
    *("matmul", "mm", "bmm", "mv", "dot", "addmm", "baddbmm", "linear", "einsum", "tensordot"),
    *("conv1d", "conv2d", "conv3d"),
}
# Each limit on a kernel's errors: the share of elements that may be further off, the share of a
# typical value that is added to each one before an error is set against it, and the least limit in
# roundings.
_LEVELS = ((0.0, 1.0, 4.0), (0.01, 1.0, 3.0), (0.5, 1 / 64, 1.1))
MARGIN = 2.5  # a right kernel may be this many times further off than the honest one
_LOOSEST = 0.25  # however ill-conditioned the op is, a kernel must come this close on usual inputs
_FEWEST_SPARED = 64  # fewer elements than this say nothing about how errors are distributed
_NUDGE_PERIOD = 4099  # a prime, so that no two rows are nudged alike


def function_name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", "").strip("_")


def tensors_in(*values: Any) -> list[torch.Tensor]:
    """Those among a function's arguments or results, some of which may be lists."""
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
    """In place. A tensor remembers its spacing, and passes it on to what is computed from it."""
    vars(tensor)["spacing"] = spacing
    whole = {torch.float64: torch.int64, torch.float32: torch.int32}.get(tensor.dtype)
    dropped = round(log2(spacing / torch.finfo(tensor.dtype).eps))
    if whole and dropped > 0:
        tensor.view(whole).add_(1 << dropped - 1).bitwise_and_(-1 << dropped)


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
        for tensor in operands[:1] if name == "setitem" else tensors_in(result):
            if name == "setitem" or tensor._is_view():
                vars(tensor)["spacing"] = spacing
            elif tensor.is_floating_point():
                _round(tensor, spacing)
            elif name in ("to", "type", "char", "short", "int", "long"):
                # No integer stands for NaN, so this shows that any is as right as another.
                tensor.masked_fill_(operands[0].isnan(), 77)
        return result


def honest_results(
    reference: Callable[..., Sequence[torch.Tensor]],
    inputs: Sequence[torch.Tensor],
    nudged_shares: Sequence[Any],
    finest: float,
) -> Sequence[torch.Tensor]:
    """This share of the inputs' elements moves by one rounding first. That stands for the steps
    within a function such as `layer_norm`, which torch takes as one. Rows may differ in share.

    No result is rounded to a spacing below `finest`.
    """
    generator, wide = torch.Generator().manual_seed(0), []
    for tensor, share in zip(inputs, nudged_shares, strict=True):
        wide.append(
            tensor.to(torch.float64 if tensor.is_floating_point() else tensor.dtype, copy=True)
        )
        if tensor.is_floating_point() and not _holds_whole_numbers(tensor):
            spacing, count = max(finest, torch.finfo(tensor.dtype).eps), tensor.numel()
            draws = torch.rand(_NUDGE_PERIOD, generator=generator) * 2 - 1
            draws = draws.repeat(ceil(count / _NUDGE_PERIOD))[:count].view(tensor.shape)
            nudges = draws.sign().mul_(draws.abs_() < share)
            _round(wide[-1].addcmul_(wide[-1], nudges, value=0.75 * spacing), spacing)
    with _Rounding():
        return reference(*wide)


def _holds_whole_numbers(tensor: torch.Tensor) -> bool:
    """Masks and positions are exact, even if their dtype is a floating one."""
    sample = sampled(tensor).float().nan_to_num(0, 0, 0)
    return bool((sample == sample.round()).all() and sample.abs().median() < 2**15)


def relative_errors(honest: torch.Tensor, exact: torch.Tensor, size: Any) -> torch.Tensor:
    return honest.sub(exact).abs_().div_(exact.abs().add_(size)).nan_to_num_(0, 0, 0)


def usual_tolerances(honest: torch.Tensor, exact: torch.Tensor, rounding: float) -> list[Tolerance]:
    """The first bounds the worst error. The others catch one that is small, but everywhere."""
    kind = torch.finfo(honest.dtype)
    typical, tolerances = max(typical_size(exact), kind.tiny), []
    samples = sampled(honest), sampled(exact)
    for share, added, least in _LEVELS:
        spared, size = int(share * exact.numel()), added * typical
        if not share:
            theirs = relative_errors(honest, exact, size).max() if exact.numel() else 0
        elif spared >= _FEWEST_SPARED:
            theirs = relative_errors(*samples, size).quantile(1 - share)
        else:
            continue
        level = min(_LOOSEST, max(MARGIN * float(theirs), least * rounding))
        tolerances.append(Tolerance(level, level * size + kind.tiny * kind.eps, spared))
    return tolerances


def integer_tolerances(honest: torch.Tensor, exact: torch.Tensor) -> list[Tolerance]:
    """Rounding moves some integers by one, and may turn an index into quite another."""
    distances, tolerances = (honest.double() - exact).abs_(), []
    for reach in (1, 0):
        count = int((distances > reach).count_nonzero())
        spared = min(int(1.25 * count + 3 * sqrt(count)), exact.numel() // 3)
        tolerances.append(Tolerance(0, reach if distances.any() else 0, spared))
    return tolerances
