"""How the total of a step differs between two runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from farm.runs.stored_rows import select
from farm.store.step import Step

# Sweeps are matched by name, so that a step still compares after its shapes or ops have changed.
_BY_SWEEP = """
WITH sides AS (
    SELECT is_b, sweep, min(position) AS position,
           if(count(total_us) = count(*), sum(total_us), NULL) AS total_us
    FROM (SELECT false AS is_b, * FROM a UNION ALL SELECT true, * FROM b) GROUP BY ALL)
SELECT sweep, min(total_us) FILTER (NOT is_b) AS a_us, min(total_us) FILTER (is_b) AS b_us
FROM sides GROUP BY sweep ORDER BY min((is_b, position))
"""


@dataclass(frozen=True, kw_only=True)
class TotalChange:
    a: Step
    b: Step
    sweeps: pa.Table  # `sweep`, `a_us`, `b_us`; NULL where that side lacks it, or a winner of it

    @property
    def ratio(self) -> float | None:
        """B's total over A's, if both are complete."""
        if self.a.complete and self.b.complete and self.a.total_us and self.b.total_us:
            return self.b.total_us / self.a.total_us
        return None


def total_changes(a_steps: Sequence[Step], b_steps: Sequence[Step]) -> tuple[TotalChange, ...]:
    """A change for each device in both runs. Two runs of one device each are always paired."""
    is_only_pair = len(a_steps) == len(b_steps) == 1
    return tuple(
        TotalChange(a=a, b=b, sweeps=select(_BY_SWEEP, a=a.rows, b=b.rows))
        for a in a_steps
        for b in b_steps
        if a.timing == b.timing and (is_only_pair or a.device == b.device)
    )
