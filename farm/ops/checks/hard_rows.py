"""Rows that expose bugs: large, tiny, shifted and empty ones, and ones with marked places.

A tensor with many rows has room for every kind at once. One with few takes several sets of inputs.

Among a million random terms, one tile weighs less than the rounding of the result. So a row may
have *marks*: a few evenly spaced places that hold nearly all of its weight. Each marked row puts
them between those of the rows before it, until every tile has had one.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil, log2, prod

import torch

# Models' activations reach these sizes. Each is a power of two, so that it scales exactly.
LARGE_SCALE = 128.0  # exp of such values overflows float32, and their squares overflow float16
HUGE_SCALE = 2.0**17  # past the range of float16, which is why bfloat16 is used
TINY_SCALE = 2.0**-10  # the square is about a norm's epsilon

_FEWEST_SETS, _MOST_SETS = 2, 32
# A small problem gets more sets of inputs while they cost about as much as tracing its kernel,
# until its marks are as close as the shortest tiles.
_SPARE_ELEMENTS, _SHORTEST_TILE = 5 << 19, 128
# A few long rows get more than that, until a tile of the usual size cannot fall between marks.
_LONG_ROW, _USUAL_TILE, _MOST_TILES, _MOST_ELEMENTS = 8192, 1024, 256, 1 << 24


@dataclass(frozen=True)
class RowKind:
    """Such a row holds its usual values times `scale`, plus `shift`."""

    name: str  # to follow "on"
    scale: float = 1.0
    shift: float = 0.0
    marks: int = 0
    only: int | None = None  # the one input that it applies to, if not all that have rows

    @property
    def reach(self) -> float:
        """How many times larger than usual its values are, or 1 if they are smaller."""
        return max(1.0, self.scale + abs(self.shift))


ZERO_ROW = RowKind("a row of zeros", scale=0.0)


def large_row(scale: float = LARGE_SCALE, marks: int = 0) -> RowKind:
    return RowKind(f"a row of large values (about {scale:,.0f})", scale, marks=marks)


def tiny_row(scale: float = TINY_SCALE, marks: int = 0) -> RowKind:
    return RowKind(f"a row of tiny values (about {scale:.1g})", scale, marks=marks)


def shifted_row(shift: float, marks: int = 0) -> RowKind:
    return RowKind(f"a row of values shifted by {shift:+g}", shift=shift, marks=marks)


def marked_row(marks: int) -> RowKind:
    name = "a row with one high peak" if marks == 1 else "a row whose weight lies in a few places"
    return RowKind(name, marks=marks)


def marks_for(length: int, least_share: float) -> int:
    """How many marks can each hold this share of a row. Zero if every tile holds that anyway."""
    return max(2, int(1 / least_share)) if length * least_share > 4 else 0


@dataclass(frozen=True, eq=False)
class HardRows:
    """The kind of each row in one set of inputs. Rows take the kinds in `cycle` by turns."""

    cycle: Sequence[RowKind]
    shape: Sequence[int]  # broadcasts to the tensors, with 1 along a row
    earlier_rows: int  # in the sets before this one

    @cached_property
    def turns(self) -> torch.Tensor:
        return torch.arange(self.earlier_rows, self.earlier_rows + prod(self.shape))

    @cached_property
    def _labels(self) -> torch.Tensor:
        """Each row's place in `kinds`."""
        return (torch.arange(prod(self.shape)) % len(self.cycle)).view(tuple(self.shape))

    @cached_property
    def kinds(self) -> tuple[RowKind, ...]:
        """The kinds of the first rows, up to where the cycle repeats."""
        turns = self.turns[: len(self.cycle)].tolist()
        return tuple(self.cycle[turn % len(self.cycle)] for turn in turns)

    @property
    def title(self) -> str:
        return ", or ".join(dict.fromkeys(kind.name for kind in self.kinds))

    def each(self, value: Callable[[RowKind], float]) -> torch.Tensor:
        """A number for each row, from its kind."""
        return torch.tensor(list(map(value, self.kinds)), dtype=torch.float64)[self._labels]

    def cause(self, output: Sequence[int]) -> str | Callable[[Sequence[int]], str]:
        """A function that names the kind of row behind an element of such an output, or a title."""
        shape = rows_in(self.shape, output)
        return self.title if shape is None else partial(self._kind_at, shape)

    def _kind_at(self, shape: tuple[int, ...], index: Sequence[int]) -> str:
        row = tuple(place % size for place, size in zip(index, shape, strict=True))
        return self.kinds[int(self._labels.view(shape)[row])].name

    def applied(self, tensor: torch.Tensor, beside_marks: float = 1.0) -> torch.Tensor:
        """A copy with each row scaled and shifted. Rows that get marks shrink by `beside_marks`."""
        wide = torch.float32 if tensor.is_floating_point() else torch.float64
        scales = self.each(lambda kind: kind.scale * (beside_marks if kind.marks else 1)).to(wide)
        shifts = self.each(lambda kind: kind.shift).to(wide)
        return tensor.to(wide, copy=True).mul_(scales).add_(shifts).to(tensor.dtype)

    def marked_places(self, length: int) -> Iterator[tuple[int, torch.Tensor, torch.Tensor]]:
        """For each number of marks: the rows that have so many, and a row of places for each."""
        counts = torch.tensor([kind.marks for kind in self.cycle])
        for count in {kind.marks for kind in self.kinds} - {0}:
            has_them, labels = counts == count, self.turns % len(self.cycle)
            (rows,) = has_them[labels].nonzero().T
            earlier = self.turns[rows] // len(self.cycle) * has_them.sum()
            earlier += has_them.cumsum(0)[labels[rows]] - 1
            if count == 1:  # both ends come first
                shares = torch.where(earlier == 1, 1, _between((earlier - 1).clamp(min=0)))[:, None]
            else:
                shares = (torch.arange(count) + _between(earlier)[:, None]) / count
            yield count, rows, (length - 1 - shares * length).clamp(min=0).long()

    def mark(
        self, tensor: torch.Tensor, axis: int, size: Callable[[int], float], signed: bool = False
    ) -> None:
        """Write the marks, whose `size` follows from their number, into what `applied` gave."""
        lines = tensor.movedim(axis, -1)
        scales = self.each(lambda kind: kind.scale).view(-1, 1)
        shifts = self.each(lambda kind: kind.shift).view(-1, 1)
        for count, rows, places in self.marked_places(lines.shape[-1]):
            signs = 1 - 2 * ((self.turns[rows, None] + torch.arange(count)) % 2) if signed else 1
            values = signs * size(count) * scales[rows] + shifts[rows]
            if tensor.is_floating_point():
                limit = torch.finfo(tensor.dtype).max / 4
                values = values.clamp(-limit, limit)
            lines[(*unravelled(rows[:, None], lines.shape[:-1]), places)] = values.to(tensor.dtype)


def hard_rows(
    kinds: Sequence[RowKind], shape: Sequence[int], length: int, elements: int
) -> Iterator[HardRows]:
    """Sets of rows that hold each of `kinds`, and as many more of the last as its marks need.

    `length` is that of a row, and `elements` measures what one set costs.
    """
    rows, marks = prod(shape), kinds[-1].marks if kinds else 0

    def rows_for(tiles: float) -> int:
        if not marks:
            return len(kinds)
        # Each doubling of the marked rows halves the widest gap between marks.
        marked = 2 ** max(0, ceil(log2(tiles / marks))) + (marks == 1)
        return len(kinds) + max(0, marked - sum(kind.marks == marks for kind in kinds))

    needed_sets = ceil(rows_for(min(_MOST_TILES, length / _USUAL_TILE)) / rows)
    needed_sets = min(needed_sets, _MOST_ELEMENTS // elements) if length > _LONG_ROW else 0
    most_sets = min(_MOST_SETS, max(_FEWEST_SETS, _SPARE_ELEMENTS // elements, needed_sets))
    count = max(len(kinds), min(rows_for(length / _SHORTEST_TILE), most_sets * rows))
    cycle = [*kinds, *list(kinds[-1:]) * (count - len(kinds))]
    for number in range(min(most_sets, ceil(count / rows))):
        yield HardRows(cycle, shape, number * rows)


def row_shape(shape: Sequence[int], axis: int) -> tuple[int, ...]:
    return tuple(1 if place == axis % len(shape) else size for place, size in enumerate(shape))


def rows_in(rows: Sequence[int], output: Sequence[int]) -> tuple[int, ...] | None:
    """The shape in which rows broadcast to an output, which may lack their own axis."""
    without_an_axis = ((*rows[:n], *rows[n + 1 :]) for n, size in enumerate(rows) if size == 1)
    leading = (*rows, *[1] * len(output))[: len(output)]
    for shape in (tuple(rows), *reversed(list(without_an_axis)), leading):
        pairs = zip(shape, output, strict=False)
        is_alike = len(shape) == len(output) and all(own in (1, whole) for own, whole in pairs)
        if is_alike and prod(shape) == prod(rows):
            return shape
    return None


def unravelled(flat: torch.Tensor, shape: Sequence[int]) -> list[torch.Tensor]:
    return [flat // prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape)]


def _between(numbers: torch.Tensor) -> torch.Tensor:
    """0, 1/2, 1/4, 3/4, 1/8 and so on for 0, 1, 2 and so on: each halves one of the widest gaps."""
    bits = torch.arange(24)
    return ((numbers[:, None] >> bits & 1) * 0.5 ** (bits + 1).double()).sum(-1)
