"""Joins the results of cores that each took one split of a query's keys."""

from dataclasses import dataclass

from farm.device_sim import Builder, TileSpec, View, clipped
from farm.device_sim.scalars import Int, ceil_div

# UB holds two slots of the partial totals, and the rest takes less than three more.
_UB_SHARES = 5


@dataclass(frozen=True)
class Partials:
    """For each split and row of the output, the state of its online softmax at the split's end."""

    shape: tuple[int, int, int]  # splits, rows, and V's head size
    maxima: View
    sums: View
    totals: View  # not yet divided by the sums

    @classmethod
    def declare(cls, builder: Builder, splits: int, rows: int, v_size: int) -> "Partials":
        return cls(
            (splits, rows, v_size),
            builder.tensor("partial_maxima", (splits, rows), "float32"),
            builder.tensor("partial_sums", (splits, rows), "float32"),
            builder.tensor("partial_totals", (splits, rows, v_size), "float32"),
        )

    def store(
        self, builder: Builder, split: Int, row: Int, row_max: View, row_sum: View, total: View
    ) -> None:
        for workspace, column in ((self.maxima, row_max), (self.sums, row_sum)):
            builder.copy(workspace.window((split, row), (1, total.shape[0])), column.transpose())
        builder.copy(self.totals.window((split, row, 0), total.shape), total)


def merge_splits(builder: Builder, partials: Partials, out: View, most_cores: int) -> None:
    """Each split was scaled by its own maximum, so all are first brought to the greatest."""
    splits, all_rows, v_size = partials.shape
    out = out.restride((all_rows, v_size), (v_size, 1), 0)
    row_bytes = TileSpec("row", (splits, v_size), "float32").slot_bytes("ub")
    fitting = max(1, builder.profile.ub_bytes // _UB_SHARES // row_bytes)
    height = min(fitting, ceil_div(all_rows, most_cores))
    tasks = ceil_div(all_rows, height)
    specs = [
        TileSpec("partial_maxima", (splits, height), "float32"),
        TileSpec("partial_sums", (splits, height), "float32"),
        TileSpec("partial_totals", (splits, height, v_size), "float32"),
        TileSpec("overall", (1, height), "float32", streamed=False),
        TileSpec("total", (1, height, v_size), "float32", streamed=False),
        TileSpec("out", (1, height, v_size), out.dtype, streamed=False),
    ]
    vector = builder.vector
    with builder.cores("vector", min(tasks, most_cores)):
        buffers = builder.buffers("ub", specs)
        for task in builder.tasks(tasks):
            first = task * height
            rows = clipped(first, height, all_rows)
            scales, sums, totals, overall, total, result = (
                buffer.next((spec.shape[0], rows, *spec.shape[2:]))
                for buffer, spec in zip(buffers, specs, strict=True)
            )
            builder.copy(scales, partials.maxima.window((0, first), scales.shape))
            builder.copy(sums, partials.sums.window((0, first), sums.shape))
            builder.copy(totals, partials.totals.window((0, first, 0), totals.shape))
            builder.reduce("max", overall, scales, 0)
            vector("sub", scales, scales, overall)
            vector("exp", scales, scales)
            vector("mul", sums, sums, scales)
            builder.reduce("sum", overall, sums, 0)
            vector("div", scales, scales, overall)
            by_row = scales.restride((splits, rows, 1), (*scales.strides, 1), scales.offset)
            vector("mul", totals, totals, by_row)
            builder.reduce("sum", total, totals, 0)
            vector("copy", result, total)
            result = result.window((0, 0, 0), (rows, v_size))
            builder.copy(out.window((first, 0), result.shape), result)
