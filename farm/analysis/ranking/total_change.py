"""How the total of a step differs between two runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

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
    threshold: float  # percent
    sweeps: pa.Table  # `sweep`, `a_us`, `b_us`; NULL where that side lacks it, or a winner of it

    @property
    def complete(self) -> bool:
        return self.a.complete and self.b.complete

    @property
    def timed_ratio(self) -> float | None:
        """B's total over A's, whatever either lacks."""
        return self.b.total_us / self.a.total_us if self.a.total_us and self.b.total_us else None

    @property
    def ratio(self) -> float | None:
        """B's total over A's, if both are complete."""
        return self.timed_ratio if self.complete else None

    @property
    def has_same_problems(self) -> bool:
        a_ids, b_ids = (set(step.rows["problem_id"].to_pylist()) for step in (self.a, self.b))
        return a_ids == b_ids

    @property
    def newly_unsolved(self) -> list[str]:
        """The sweeps in which more problems lack a winner in B than in A."""
        return list(self.b.unsolved - self.a.unsolved)

    @property
    def verdict(self) -> str:
        """What only one total lacks could explain a difference in its favour."""
        a, b = self.a, self.b
        if b.disproved:
            return "failing"
        if self.newly_unsolved:
            return "missing"
        if (ratio := self.timed_ratio) is None:
            return "inconclusive"
        a_lacks_more = bool(a.unsolved - b.unsolved or set(a.untimed) - set(b.untimed))
        b_lacks_more = bool(set(b.untimed) - set(a.untimed))
        # Rounding keeps a change of exactly the threshold from counting as more.
        if round(100 * (ratio - 1), 9) > self.threshold:
            return "inconclusive" if a_lacks_more else "slower"
        if round(100 * (1 / ratio - 1), 9) > self.threshold:
            return "inconclusive" if b_lacks_more else "faster"
        return "inconclusive" if a_lacks_more or b_lacks_more else "same"


def total_changes(
    a_steps: Sequence[Step], b_steps: Sequence[Step], threshold: float
) -> tuple[TotalChange, ...]:
    """A change for each device in both runs. If they share none, each meets each of the other's."""
    pairs = [(a, b) for a, b in product(a_steps, b_steps) if a.timing == b.timing]
    return tuple(
        TotalChange(a=a, b=b, threshold=threshold, sweeps=select(_BY_SWEEP, a=a.rows, b=b.rows))
        for a, b in [(a, b) for a, b in pairs if a.device == b.device] or pairs
    )
