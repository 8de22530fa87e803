"""A family: the problems that differ only in some named sizes."""

from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from farm.analysis.ranking.ranked_run import RankedRun
from farm.base.errors import InputError, unknown_word
from farm.ops import OPS
from farm.runs.naming import Row
from farm.runs.stored_rows import with_family

WHOLE_SHAPE = "shape"  # it stands for all of a shape's sizes


def plain_name(axis: str) -> str:
    """Sizes are matched in any case, and also as `where` spells them."""
    return axis.strip().lower().removeprefix("shape_")


def size_names(run: RankedRun, row: Row) -> Sequence[str]:
    """The names of the sizes in the row's shape. They are empty where nothing tells them."""
    rank, op = len(row["shape"]), OPS.get(row["op"])
    if ".py:" in row["op"]:
        with suppress(InputError):  # an earlier release stored no source, and the file is gone
            blocks = run.loaded_job(row["run_id"]).blocks
            op = next((block.op for block in blocks if block.op.name == row["op"]), None)
    names = op.shape_axes(rank) if op else ()
    return names if len(names) == rank else [""] * rank


def with_families(run: RankedRun, rows: pa.Table, axes: Sequence[str]) -> pa.Table:
    """Adds the column `family`, which is equal for problems that differ only on these axes."""
    free, known = list(map(plain_name, axes)), {WHOLE_SHAPE: None}

    def place(row: Row) -> object:
        if set(free) == {WHOLE_SHAPE}:
            return row["device"], len(row["shape"])
        names = list(map(plain_name, size_names(run, row)))
        known.update(dict.fromkeys(filter(None, names)))
        sizes = zip(names, row["shape"], strict=True)
        return row["device"], [None if {name, WHOLE_SHAPE} & {*free} else n for name, n in sizes]

    rows = with_family(rows, place)
    for name in free:
        if name not in known:
            if any(".py:" in op for op in rows["op"].unique().to_pylist()):
                run.loaded_job(run.run_id)  # if this raises, that is why the sizes have no names
            raise InputError(unknown_word("axis of this run's shapes", name, known))
    return rows
