"""Says which values pass through global memory, and why they cannot stay in a core."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from math import prod

from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.device_sim.source_lines import Line
from farm.frontends.pypto.graph import FUSABLE, Operation, Storage
from farm.kernels.anatomy import Spill


def spills_of(
    stored: Mapping[Operation | Storage, Operation], arguments: Collection[Storage]
) -> tuple[Spill, ...]:
    """`stored` has what lies in memory, each with an op that needs it there."""
    sizes_bytes: Counter[tuple[Line, str, str]] = Counter()
    for base, user in stored.items():
        if base not in arguments:
            line = base.line if isinstance(base, Operation) else user.line
            size_bytes = prod(base.shape) * ELEMENT_TYPES[base.dtype].size_bytes
            sizes_bytes[line, base.name, _why(base, user)] += size_bytes
    return tuple(
        Spill(line, name, size, why) for (line, name, why), size in sizes_bytes.most_common()
    )


def _why(base: Operation | Storage, user: Operation) -> str:
    if isinstance(base, Storage):
        return "it is put together from parts"
    reader = f"line {user.line[1]}"
    if base.kind == "matmul" or user.kind == "matmul":
        cores = ("the cube" if op.kind == "matmul" else "the vector cores" for op in (base, user))
        return "it passes from {} to {} at {}".format(*cores, reader)
    if base.kind == "partial":
        return "the tile does not span the reduced axis"
    if base.kind not in FUSABLE or user.kind not in FUSABLE:
        return "gathers, scatters and sorts run on their own"
    if base.graph is not user.graph:
        return f"{reader} reads it in another turn of a loop"
    if base.merges.sg_set_scope != user.merges.sg_set_scope:
        return f"{reader} reads it in another sg_set_scope"
    if base.tiling and user.tiling and base.tiling.tile != user.tiling.tile:
        return f"{reader} reads it with another tile"
    return f"{reader} reads it in another shape, or after a value that spills"
