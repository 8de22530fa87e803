"""Moves what is the same on every turn out of its loop, as Triton does.

Such a tile is computed once, but it keeps its buffer for as long as the loop runs.
"""

from farm.blocks import ir
from farm.blocks.ir import Op, Region

# A slice may leave its tile, which must be a fault only if the loop has a turn.
_STAYING = frozenset((*ir.ACCESSES, *ir.CONTROL, *ir.EFFECTS, "slice", "insert", "pick"))


def hoist(region: Region) -> None:
    """This works in place."""
    ops: list[Op] = []
    for op in region.ops:
        for inner in op.regions:
            hoist(inner)
            if op.kind != "if":
                ops += _take_unchanging(inner)
        ops.append(op)
    region.ops = ops


def _take_unchanging(body: Region) -> list[Op]:
    changing, taken, left = set(body.arguments), [], []
    for op in body.ops:
        if op.kind in _STAYING or not changing.isdisjoint(op.inputs):
            changing.update(op.results)
            left.append(op)
        else:
            taken.append(op)
    body.ops = left
    return taken
