"""One set of inputs, with the outputs that they should give and how close a kernel must come."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any, NamedTuple

import torch

_CHUNK_ELEMENTS = 1 << 16  # compared at a time, so that the temporaries stay in the cache
_SAMPLE_ELEMENTS = 1 << 13


class Ties(NamedTuple):
    """Places in an integer output whose exact value is so near a half that it may go either way."""

    places: torch.Tensor  # flat
    lower: torch.Tensor  # the smaller of the two right answers at each


@dataclass(frozen=True, eq=False)
class Tolerance:
    """An element passes if |got - expected| <= atol + rtol * |expected|.

    `rtol` and `atol` are numbers, or tensors that broadcast to the output.
    """

    rtol: Any
    atol: Any
    spared: int = 0  # how many elements may be further off
    ties: Ties | None = None  # an integer output must be exact everywhere else
    # The last two change no verdict. They tell which failures half-precision steps would explain.
    # `cancelled` is the size of the values that cancel on the way to a result, whose rounding
    # leaves an absolute error. It is a number, or an array that broadcasts to the output.
    cancelled: Any = 0.0
    allows_half_steps: bool = False  # it has room for them already, so they explain no failure


class Usual(NamedTuple):
    """An output on the usual inputs, which are the ones that a sweep's own tolerances describe."""

    size: float  # of a typical value
    atol: float


@dataclass(frozen=True, eq=False)
class Expected:
    """What one output should hold."""

    name: str
    values: torch.Tensor  # float64
    tolerances: Sequence[Tolerance]  # all must be met; the first is the widest
    # The inputs behind it, to follow "on", or a function that gives them for an element's index.
    cause: str | Callable[[Sequence[int]], str]
    usual: Usual | None = None  # only for hard inputs

    def allowed(self, rtol: float | None, atol: float | None) -> Sequence[Tolerance]:
        """A sweep's tolerances replace ours. On hard inputs they only widen ours, and the
        absolute one grows with the values."""
        ours = self.tolerances[0]
        if rtol is None and atol is None:
            return self.tolerances
        if self.usual is None:
            rtol, atol = ours.rtol if rtol is None else rtol, ours.atol if atol is None else atol
            return [replace(ours, rtol=rtol, atol=atol)]
        rtol, atol = rtol or 0.0, atol or 0.0
        growth = torch.as_tensor(ours.atol / (self.usual.atol or inf)).clamp(min=1)
        rtol += ours.rtol + atol / (self.usual.size or inf)
        return [replace(ours, rtol=rtol, atol=ours.atol + atol * growth)]

    def settled(self, got: torch.Tensor) -> torch.Tensor:
        """`got`, in which either right answer at a tie has become the reference's."""
        if (ties := self.tolerances[0].ties) is None:
            return got
        flat = got.flatten().clone()
        above_lower = flat[ties.places] - ties.lower
        right = ties.places[(above_lower == 0) | (above_lower == 1)]
        flat[right] = self.values.flatten()[right].to(got.dtype)
        return flat.view(got.shape)

    def fault(self, got: torch.Tensor, rtol: float | None, atol: float | None) -> str | None:
        """What is wrong with a kernel's output, if anything is."""
        got = self.settled(got)
        for tolerance in self.allowed(rtol, atol):
            limits = (
                torch.as_tensor(t, dtype=torch.float64) for t in (tolerance.rtol, tolerance.atol)
            )
            tensors = torch.broadcast_tensors(got, self.values, *limits)
            is_wrong = torch.empty(got.shape, dtype=torch.bool)
            for marks, *chunk in in_chunks([is_wrong, *tensors]):
                marks.copy_(self._is_wrong(*chunk))
            if (count := int(is_wrong.count_nonzero())) <= tolerance.spared:
                continue
            first = int(is_wrong.view(-1).view(torch.uint8).argmax())
            index = tuple(first // step % size for step, size in _steps_and_sizes(is_wrong))
            value, right, used_rtol, used_atol = (tensor[index].item() for tensor in tensors)
            by_chance = f", which rounding explains for {tolerance.spared} at most"
            cause = self.cause if isinstance(self.cause, str) else self.cause(index)
            return (
                f"{count} of {got.numel()} values are wrong: {self.name}{list(index) or ''} is "
                f"{_contrasted(value, right)} (rtol {used_rtol:.2g}, atol {used_atol:.2g}"
                f"{by_chance * bool(tolerance.spared)}), on {cause}"
            )
        return None

    def _is_wrong(
        self, got: torch.Tensor, right: torch.Tensor, rtol: torch.Tensor, atol: torch.Tensor
    ) -> torch.Tensor:
        size, wide = right.abs(), got.to(torch.float64, copy=True)
        margin = torch.addcmul(atol, size, rtol).sub_(wide.sub_(right).abs_())
        is_close = margin >= 0
        if margin.sum().isfinite() and is_close.all():
            return ~is_close
        largest = torch.finfo(got.dtype).max if got.is_floating_point() else inf
        if self.usual is not None:  # hard inputs may lead to where no answer is right
            return ~is_close & (size < largest / 2)
        overflows = (size > largest) & (got == right * inf)
        is_alike = (got == right) | overflows | (got.isnan() & right.isnan())
        return ~(is_alike | (is_close & right.isfinite()))


@dataclass(frozen=True, eq=False)
class Probe:
    inputs: Sequence[torch.Tensor]
    expected: Sequence[Expected]
    title: str  # of its inputs as a whole, to follow "on"

    @property
    def is_hard(self) -> bool:
        return self.expected[0].usual is not None


def sampled(tensor: torch.Tensor) -> torch.Tensor:
    """All of a small tensor, or elements from all over a large one."""
    if tensor.numel() <= _SAMPLE_ELEMENTS:
        return tensor.flatten()
    generator = torch.Generator().manual_seed(0)
    return tensor.take(torch.randint(tensor.numel(), [_SAMPLE_ELEMENTS], generator=generator))


def typical_size(tensor: torch.Tensor) -> float:
    """The mean magnitude of the values that are not zero, without the pull of a few huge ones."""
    sizes = sampled(tensor).double().abs().nan_to_num_(0, 0, 0)
    sizes = sizes[sizes > 0]
    return float(sizes.clamp(max=sizes.quantile(0.99)).mean()) if len(sizes) else 0.0


def in_chunks(tensors: Sequence[torch.Tensor]) -> Iterator[Sequence[torch.Tensor]]:
    """Matching parts of tensors that have one shape."""
    shape, count = tensors[0].shape, tensors[0].numel()
    if count <= _CHUNK_ELEMENTS:
        yield tensors
        return
    axis = next(axis for axis, size in enumerate(shape) if size > 1)
    step = max(1, _CHUNK_ELEMENTS * shape[axis] // count)
    for parts in zip(*(tensor.split(step, axis) for tensor in tensors), strict=True):
        yield from in_chunks(parts)


def _steps_and_sizes(tensor: torch.Tensor) -> Iterator[tuple[int, int]]:
    return zip(tensor.stride(), tensor.shape, strict=True)


def _contrasted(got: float, expected: float) -> str:
    """Integers in full, and other numbers with as many digits as it takes to differ."""
    if isinstance(got, int) and expected.is_integer():
        return f"{got}, not {int(expected)}"
    digits = next((n for n in range(7, 17) if f"{got:.{n}g}" != f"{expected:.{n}g}"), 17)
    return f"{got:.{digits}g}, not {expected:.{digits}g}"
