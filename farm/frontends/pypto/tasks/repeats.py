"""Finds the subgraphs that differ only in some numbers, as the turns of a loop do.

Their code is emitted once, and each task looks its own addresses and latches up in a table. That
changes no task, and spares most of the time that a long loop would take to lower.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from farm.device_sim import View
from farm.device_sim.scalars import Int
from farm.frontends.pypto.tasks.dependencies import Work
from farm.frontends.pypto.tasks.layout import Layout
from farm.frontends.pypto.tasks.lists import ListingBuilder, Tiles
from farm.frontends.pypto.tasks.products import shared_operands
from farm.frontends.pypto.tasks.subgraphs import Subgraph

_LARGEST_LISTED = np.iinfo(np.int32).max


class Placed(NamedTuple):
    """A piece of work, with the numbers that one of its repeats gives it."""

    work: Work
    views: Sequence[View]
    pages: Int  # where the list of a product's pages starts
    latches: Sequence[Int]  # as `Work.latches` gives them

    @property
    def numbers(self) -> list[Int]:
        return [*(view.offset for view in self.views), self.pages, *self.latches]

    def with_numbers(self, numbers: Iterator[Int]) -> Placed:
        views = [view.restride(view.shape, view.strides, next(numbers)) for view in self.views]
        return Placed(self.work, views, next(numbers), [next(numbers) for _ in self.latches])


@dataclass(frozen=True)
class Repeats:
    subgraph: Subgraph  # the first, which stands for them all
    count: int
    idle_tasks: int  # of them all
    placed: Sequence[Placed]
    shares: Sequence[Tiles]  # for each work
    lists: Sequence[int | None]  # for each of the works' numbers that varies, where its list starts

    def placed_at(self, builder: ListingBuilder, repeat: Int) -> Sequence[Placed]:
        if self.count == 1:
            return self.placed
        usual = (number for placed in self.placed for number in placed.numbers)
        numbers = (
            number if start is None else builder.look_up(repeat + start)
            for number, start in zip(usual, self.lists, strict=True)
        )
        return [placed.with_numbers(numbers) for placed in self.placed]


def repeats_among(
    subgraphs: Sequence[Subgraph], layout: Layout, builder: ListingBuilder
) -> Iterator[Repeats]:
    """None of the subgraphs may need another, since their order changes."""
    groups: dict[Hashable, list[tuple[Subgraph, list[Placed]]]] = defaultdict(list)
    for subgraph in subgraphs:
        placed = [_placed(work, layout, builder) for work in subgraph.works]
        shares = (None if tasks is None else tasks.tobytes() for tasks in subgraph.works.values())
        groups[subgraph.tasks, *shares, *map(_form, placed)].append((subgraph, placed))
    for group in groups.values():
        rows = [[number for each in placed for number in each.numbers] for _, placed in group]
        first, placed = group[0]
        yield Repeats(
            subgraph=first,
            count=len(group),
            idle_tasks=sum(subgraph.idle_tasks for subgraph, _ in group),
            placed=placed,
            shares=[
                builder.share(work.tiles, tasks, first.tasks) for work, tasks in first.works.items()
            ],
            lists=[
                builder.listed(column) if len(set(column)) > 1 else None
                for column in zip(*rows, strict=True)
            ],
        )


def _placed(work: Work, layout: Layout, builder: ListingBuilder) -> Placed:
    offsets = [page.address[0] for page in work.ops[0].options.get("pages", ())]
    pages = builder.listed([offset - offsets[0] for offset in offsets]) if offsets else 0
    return Placed(work, layout.views_of(work), pages, work.latches)


def _form(placed: Placed) -> Hashable:
    """All that a work's code depends on, but for its numbers."""
    work, op = placed.work, placed.work.ops[0]
    code: Hashable = work.chain and work.chain.blocks
    if op.kind == "matmul":
        options = [(name, given) for name, given in op.options.items() if name != "pages"]
        names = (op.name, *(value.base.name for value in op.values))
        code = (op.line, op.shape, op.tile, *names, *options, "pages" in op.options)
        code = (code, *shared_operands(op))
    if code is None or any(view.offset > _LARGEST_LISTED for view in placed.views):
        return work
    views = ((view.tensor, view.dtype, view.shape, view.strides) for view in placed.views)
    return code, work.tiling, work.waits, work.is_awaited, *views
