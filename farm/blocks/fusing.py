"""A 950's vector unit works in registers, so a run of maps and casts needs UB only at its ends."""

from farm.blocks.ir import Op, Region
from farm.blocks.padding import Padding, bits_of
from farm.blocks.rewriting import users_of
from farm.blocks.steps import Step, tiles_of

_BY_LANES = ("map", "cast")
_LONGEST_RUN = 64  # in ops; the results of a longer one would not all find registers


def fuse(region: Region) -> None:
    """Mark, in place, each op whose result is used up within its own run."""
    users = users_of(region)
    for inner in region.with_inner():
        runs: dict[Op, int] = {}
        number = length = 0
        for op in inner.ops:
            if op.kind in _BY_LANES and op.result.shape:
                runs[op], length = number, length + 1
            if op.regions or op.kind in ("reduce", "scan", "sort") or length == _LONGEST_RUN:
                number, length = number + 1, 0
        for op, run in runs.items():
            if all(runs.get(user) == run for user in users[op.result]):
                op.options = op.options | {"is_in_registers": True}


def fused_steps(op: Op, sizes: Padding) -> list[Step]:
    """Every op is one step, with no scratch."""
    tiles, result = tiles_of(op)
    if op.access or op.kind in ("send", "receive"):
        moved = (op.results or op.operands)[0]
        return [Step(result, tiles, copies=moved if moved.shape else None)]
    widens = any(bits_of(x) < bits_of(op.result) for x in tiles if result and x.dtype != "bool")
    return [Step(result, tiles, op.kind in (*_BY_LANES, "insert") and not widens)]
