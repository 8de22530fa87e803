"""Where the rows of an unknown op lie, and which kinds of hard rows suit it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from math import prod, sqrt

import torch

from farm.ops.checks.hard_rows import (
    HUGE_SCALE,
    LARGE_SCALE,
    ZERO_ROW,
    HardRows,
    RowKind,
    large_row,
    marked_row,
    marks_for,
    rows_in,
    shifted_row,
    tiny_row,
)
from farm.ops.checks.survey import Survey

Shapes = Sequence[tuple[int, ...]]
ORDINARY_ROW = RowKind("ordinary rows, with the op's small terms made larger")
# Equal marks of this height outweigh the rest of a row, in its sum, its squares and its softmax.
_MARK_HEIGHT, _BESIDE_MARKS = 16.0, 2.0**-8
# A product of larger values would pass the range of a float16 hidden layer.
_LARGE_BEFORE_PRODUCTS = 32.0


@dataclass(frozen=True)
class RowGroup:
    """Inputs that have the same rows, such as a tensor and its residual."""

    numbers: Sequence[int]  # the first one gets the marks
    shape: tuple[int, ...]  # of the first one, with the axes that a row spans joined into `axis`
    axis: int
    rows_shape: tuple[int, ...]

    def kinds(self, survey: Survey, dtype: str, marked_rtol: float) -> list[RowKind]:
        """Those that expose most bugs come first. A marked row gets at least `marked_rtol`."""
        has_softmax = survey.has_exponentials and survey.reductions  # its weights stay below 1
        multiplies = survey.has_products or (survey.multiplies_rows and not has_softmax)
        large = _LARGE_BEFORE_PRODUCTS if multiplies and dtype == "float16" else LARGE_SCALE
        if survey.chooses:  # most kinds would leave it many equal values to choose from
            kinds = [tiny_row()] if survey.saturates else [large_row(large), tiny_row()]
            return kinds + [marked_row(1)] * 2 * abs(survey.peak_sign)
        mean = 4 * large if dtype == "float32" and survey.normalises else large
        kinds = [large_row(large), tiny_row(), shifted_row(-mean), ZERO_ROW]
        if any(scale > 1 for scale in survey.scales):
            kinds.append(ORDINARY_ROW)
        if self.numbers[1:]:  # a term that is small beside the others then shows
            name = "a row in which only input{} is large".format
            kinds += [RowKind(name(number), large, only=number) for number in self.numbers]
        kinds += [shifted_row(4), large_row(8)]
        if dtype == "bfloat16" and not (survey.has_products or has_softmax):
            kinds.append(large_row(HUGE_SCALE))
        kinds += [marked_row(1)] * 2 * abs(survey.peak_sign)
        # A norm's root halves what the loss of a mark does, and a logarithm shrinks it further.
        margin = 7 if survey.takes_log_of_sum else 1.4 if survey.has_exponentials else 2.8
        marks = min(marks_for(self.length, margin * marked_rtol), self.length // 16)
        if marks > 1 and not survey.needs_only_peaks:
            # With the marks at 0 such a logarithm is small, and so is its rounding.
            kinds.append(replace(marked_row(marks), shift=-_MARK_HEIGHT * survey.takes_log_of_sum))
        return kinds

    @property
    def length(self) -> int:
        return self.shape[self.axis]

    def hardened(
        self, rows: HardRows, inputs: Sequence[torch.Tensor], survey: Survey, is_positive: bool
    ) -> list[torch.Tensor]:
        edited = list(inputs)
        for number in self.numbers:
            cycle = [kind if kind.only in (None, number) else ORDINARY_ROW for kind in rows.cycle]
            if number != self.numbers[0]:
                cycle = [replace(kind, shift=0) if kind.marks else kind for kind in cycle]
            edited[number] = replace(rows, cycle=cycle).applied(inputs[number], _BESIDE_MARKS)

        def height(marks: int) -> float:
            if is_positive:
                return 0.5
            if marks == 1 or survey.takes_log_of_sum:
                return _MARK_HEIGHT * (survey.peak_sign if marks == 1 else 1)
            return max(_MARK_HEIGHT, sqrt(self.length / marks))  # the mean square stays 1

        rows.mark(edited[self.numbers[0]].view(self.shape), self.axis, height)
        return edited


class Pool:
    """Joins an output's elements by their kind of row.

    Rows of one kind share a tolerance, so that no row's depends on the luck of its roundings.
    """

    def __init__(self, rows: HardRows, output: Sequence[int]) -> None:
        self._rows, self._rank, self._shape = rows, len(output), rows_in(rows.shape, output)

    def each(self, value: Callable[[RowKind], float]) -> torch.Tensor:
        """A number for each row of the output, or one zero if the output mixes the rows."""
        if self._shape is None:
            return torch.zeros([1] * self._rank)
        return self._rows.each(value).view(self._shape)

    def of(self, values: torch.Tensor, how: str) -> torch.Tensor:
        """For each row, the `mean` or `amax` of these values over all rows of its kind."""
        kinds = self.each(self._rows.kinds.index).long()
        along = [axis for axis, size in enumerate(kinds.shape) if size == 1]
        per_row = getattr(values, how)(along) if along else values
        pooled = per_row.new_zeros(len(self._rows.kinds))
        pooled.scatter_reduce_(0, kinds.flatten(), per_row.flatten(), how, include_self=False)
        return pooled[kinds]


def row_groups(survey: Survey, inputs: Shapes, outputs: Shapes) -> Iterator[RowGroup]:
    """A group for each input that the op reduces or bends, then one for the largest other input.

    Weights and a norm's gamma stay as they are.
    """
    free = [
        n for n, shape in enumerate(inputs) if n not in survey.weights and shape and 0 not in shape
    ]
    free.sort(key=lambda number: -prod(inputs[number]))
    telling = survey.bent_shapes | {reduced.shape for reduced in survey.reductions}
    taken: set[int] = set()
    subjects = [number for number in free if number not in survey.right_hand] or free
    for number in [*(n for n in free if inputs[n] in telling), *subjects[:1]]:
        if number not in taken:
            group = _group_of(number, [n for n in free if n not in taken], survey, inputs, outputs)
            taken.update(group.numbers)
            yield group


def _group_of(
    first: int, free: Sequence[int], survey: Survey, inputs: Shapes, outputs: Shapes
) -> RowGroup:
    shape = inputs[first]
    axes = _axes_of_a_row(shape, survey)

    def rows_of(sizes: Sequence[int]) -> tuple[int, ...]:
        return tuple(1 if axis in axes else size for axis, size in enumerate(sizes))

    others = [n for n in free if n != first and rows_of(inputs[n]) == rows_of(shape)]
    if all(rows_in(rows_of(shape), output) is None for output in outputs):
        axes = range(len(shape))  # no output keeps the rows apart, as in a loss
    joined = (*shape[: axes[0]], prod(shape[axis] for axis in axes), *shape[axes[-1] + 1 :])
    return RowGroup([first, *others], joined, axes[0], rows_of(shape))


def _axes_of_a_row(shape: tuple[int, ...], survey: Survey) -> range:
    """Neighbouring axes that hold all that the op's first reduction of such a tensor takes."""
    for reduced in sorted(survey.reductions, key=lambda reduced: reduced.shape != shape):
        if reduced.shape == shape and len(reduced.axes) == 1:
            return range(reduced.axes[0], reduced.axes[0] + 1)
        if prod(reduced.shape) == prod(shape):  # a view, as in a group norm
            pairs = zip(shape[:-1], reduced.shape[: min(reduced.axes)], strict=False)
            return range(len(list(takewhile(lambda pair: pair[0] == pair[1], pairs))), len(shape))
    return range(len(shape) - 1, len(shape))
