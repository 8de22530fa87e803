"""The step of a job with counts: its totals on each device, for every page that shows them."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from farm.store import totals
from farm.store.store import Ask, Store

# A run's totals stay as they are, so a failure that they do not know of is shown beside them.
_ROWS = """
SELECT found.*, failed_run_id FROM ({totals}) found LEFT JOIN (
    SELECT trial_id, min(disproved.failed_run_id) AS failed_run_id
    FROM standings JOIN disproved USING (recorded_ns) GROUP BY trial_id
) USING (trial_id) ORDER BY position
"""


@dataclass(frozen=True, kw_only=True)
class Step:
    """One step of a workload on one device."""

    device: str
    timing: str  # simulated or measured
    rows: pa.Table  # its rows of `totals`, with the `failed_run_id` that disproves a winner
    total_us: float | None  # of the rows that have a winner; None if none has
    missing: int  # rows that the total lacks
    untimed: tuple[str, ...]  # the layers that it lacks, as the job names them

    @property
    def complete(self) -> bool:
        return not (self.missing or self.untimed)

    @property
    def job(self) -> str:
        return self.rows["job"][0].as_py()

    @cached_property
    def unsolved(self) -> Counter[str]:
        """The rows that have no winner, counted by sweep."""
        return Counter(self.rows.filter(pc.field("total_us").is_null())["sweep"].to_pylist())

    @property
    def disproved(self) -> int:
        """How many of its winners a later run has shown to be wrong."""
        return len(self.rows) - self.rows["failed_run_id"].null_count

    @cached_property
    def communication(self) -> pa.Table:
        from farm.ops import COMMUNICATION_OPS  # few queries need the ops, which load slowly

        return self.rows.filter(pc.field("op").isin(COMMUNICATION_OPS))

    @property
    def communication_us(self) -> float | None:
        """The part of the total that is communication."""
        return pc.sum(self.communication["total_us"]).as_py()

    @property
    def has_board_times(self) -> bool:
        return self.rows["board_us"].null_count < len(self.rows)


def read_steps(ask: Ask) -> tuple[Step, ...]:
    """From one run's standings. There are none unless its job has counts."""
    if not len(ask("SELECT run_id FROM stored.runs WHERE has_counts")):
        return ()
    rows = ask(_ROWS.replace("{totals}", totals.query()))
    devices = rows["device"].unique().to_pylist()
    return tuple(_step(rows.filter(pc.field("device") == device)) for device in devices)


def steps_of(store: Store, run_id: str) -> tuple[Step, ...]:
    """Ranking a large run takes seconds, so one without counts is spared that."""
    counted = store.query("FROM stored.runs WHERE has_counts AND run_id = ?", [run_id])
    return store.standings(run_id, read_steps) if len(counted) else ()


def _step(rows: pa.Table) -> Step:
    return Step(
        device=rows["device"][0].as_py(),
        timing=rows["timing"][0].as_py(),
        rows=rows,
        total_us=pc.sum(rows["total_us"]).as_py(),
        missing=rows["total_us"].null_count,
        untimed=tuple(rows["untimed"][0].as_py()),
    )
