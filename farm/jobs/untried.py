"""Tells the user of `tiles: auto` which axes it leaves alone, as their winner may lie there."""

from collections.abc import Iterable, Sequence
from itertools import permutations
from typing import Any

from farm.base.text import first_few
from farm.jobs.block import Block
from farm.ops.case import Case

_MOST_NAMED = 3  # sweeps in one note


def untried_axes(blocks: Sequence[Block]) -> tuple[str, ...]:
    """A note for each set of axes that some sweeps with automatic tiles did not vary."""
    labels: dict[str, dict[str, None]] = {}
    for block in blocks:
        if block.tiles is None and not block.guidance and (axes := _untried(block)):
            # A real device has other axes, so its sweep may get a second note.
            real = [name for name, device in block.devices.items() if device.is_measured]
            labels.setdefault(", ".join(axes), {})[" on ".join([block.label, *real])] = None
    return tuple(
        f"Not varied in {first_few([*sweeps], _MOST_NAMED)}: {axes}. "
        "`tiles: auto` varies only the tile; `search: guided` varies them all."
        for axes, sweeps in labels.items()
    )


def _untried(block: Block) -> list[str]:
    kernel, chip = block.like, next(iter(block.devices.values())).chip
    target = kernel.target(Case((), "", block.settings[0].params))

    def has_others(name: str, values: Iterable[Any]) -> bool:
        return len(target.worth_trying(kernel, block.rank, name, values)) > 1

    orders = map("".join, permutations(block.natural_order))
    has_orders = kernel.takes_order and has_others("loop_order", orders)
    return ["loop order"] * (has_orders and len(block.loop_orders) == 1) + [
        name
        for name in kernel.choices
        if kernel.takes_param(name)
        and has_others(name, kernel.free_values(name, chip))
        and len({setting.params[name] for setting in block.settings if setting.swept}) == 1
    ]
