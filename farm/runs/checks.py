"""`verify: N`: which timed trials to check next, so that each problem's fastest N pass."""

from farm.store import Store

# Checks go in rounds of just as many as are still needed. Where a problem has more failures than
# this, its rounds grow, or a broken kernel would take a round for every N trials.
EXACT_UP_TO_FAILURES = 32

_NEXT = f"""
WITH run AS MATERIALIZED (
    SELECT problem_id, trial_id, status, runtime_us, as_written
    FROM history
), failures AS (
    SELECT problem_id, count(*) FILTER (status IN ('failed', 'error', 'timeout')) AS failures
    FROM run GROUP BY problem_id
), ranked AS (
    SELECT *, row_number() OVER (
        PARTITION BY problem_id ORDER BY runtime_us, status <> 'passed', trial_id) AS place
    FROM run WHERE status IN ('passed', 'unchecked')
)
SELECT trial_id FROM ranked JOIN failures USING (problem_id)
WHERE status = 'unchecked'
QUALIFY as_written OR min(place) OVER (PARTITION BY problem_id) <= $wanted
    AND place <= $wanted + greatest(0, failures - {EXACT_UP_TO_FAILURES}) // 2
"""


def next_checks(store: Store, run_id: str, wanted: int) -> set[str]:
    """The ids of the trials to check next; none once the run's flushed rows satisfy `wanted`."""
    found = store.examine(run_id, lambda ask: ask(_NEXT, {"wanted": wanted}))
    return set(found["trial_id"].to_pylist())
