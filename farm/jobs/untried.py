"""Tells the user of `tiles: auto` which axes it leaves alone, as their winner may lie there."""

from collections.abc import Sequence

from farm.jobs.block import Block

_MOST_NAMED = 3  # sweeps in one note


def untried_axes(blocks: Sequence[Block]) -> tuple[str, ...]:
    """A note for each set of axes that some sweeps with automatic tiles did not vary."""
    labels: dict[str, dict[str, None]] = {}
    for block in blocks:
        if block.tiles is None and not block.guidance and (axes := _untried(block)):
            labels.setdefault(", ".join(axes), {})[block.label] = None
    return tuple(
        f"Not varied in {_listed([*sweeps])}: {axes}. `tiles: auto` varies only the tile; "
        "`search: guided` varies them all."
        for axes, sweeps in labels.items()
    )


def _untried(block: Block) -> list[str]:
    kernel, chip = block.like, next(iter(block.devices.values())).chip
    has_orders = kernel.takes_order and len(block.natural_order) > 1
    return ["loop order"] * (has_orders and len(block.loop_orders) == 1) + [
        name
        for name in kernel.choices
        if kernel.takes_param(name)
        and len(kernel.free_values(name, chip)) > 1
        and len({setting.params[name] for setting in block.settings if setting.swept}) == 1
    ]


def _listed(labels: list[str]) -> str:
    more = len(labels) - _MOST_NAMED
    return ", ".join(labels[:_MOST_NAMED]) + f" and {more:,} more" * (more > 0)
