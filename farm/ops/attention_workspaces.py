"""Where attention's cube and vector cores meet, and the signals that they send each other."""

from dataclasses import dataclass

from farm.device_sim import Builder, View
from farm.ops.attention_division import Division
from farm.ops.attention_merge import Partials

SLOTS = 2  # for each cube core, in each workspace
SCORES_READY, PRODUCT_READY, WEIGHTS_READY = range(3)  # the last has one flag for each half


@dataclass(frozen=True)
class Workspaces:
    scores: View
    weights: View
    products: View
    partials: Partials | None  # if the keys are split

    @classmethod
    def declare(cls, builder: Builder, division: Division, dtype: str) -> "Workspaces":
        sizes, splits, by_row = (
            division.sizes,
            division.splits,
            (division.cores, SLOTS, division.rows),
        )
        all_rows = sizes.batches * sizes.heads * sizes.queries
        return cls(
            builder.tensor("scores", (*by_row, division.keys), "float32"),
            builder.tensor("weights", (*by_row, division.keys), dtype),
            builder.tensor("products", (*by_row, sizes.v_size), "float32"),
            Partials.declare(builder, splits, all_rows, sizes.v_size) if splits > 1 else None,
        )
