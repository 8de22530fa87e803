"""`verify: N`: which timed trials to check next, so that each problem's fastest N pass.

Each candidate of a batch also needs a verdict of its own, so its fastest trial is checked too.
"""

from farm.store.queries import FAULTS
from farm.store.schema import HAS_VALUES
from farm.store.standings import ORDER
from farm.store.store import Store

# Each round checks only as many trials as are still needed. Beyond this many failures a problem's
# rounds grow, because a broken kernel would otherwise take one round for every N trials.
EXACT_UP_TO_FAILURES = 32

_PLACE = f"""1 - eligible::INT + sum(eligible::INT)
    OVER (PARTITION BY {{}} ORDER BY {ORDER} ROWS UNBOUNDED PRECEDING)"""

# Only eligible trials take a place. One that failed in an earlier run is checked again if it would
# be ahead, so that this run reports the failure too, or clears it. All candidates advance in each
# round, and each failure of one widens its next round by a trial.
_NEXT = f"""
WITH faults AS (
    SELECT problem_id, kernel, count(*) FILTER (status IN {FAULTS}) AS own_faults,
           sum(own_faults) OVER (PARTITION BY problem_id) AS faults
    FROM history GROUP BY problem_id, kernel
), placed AS (
    SELECT problem_id, kernel, trial_id, stored_status, as_written,
           {_PLACE.format("problem_id")} AS place
    FROM standings
    WHERE (eligible OR as_written OR trial_id IN (SELECT failed_trial_id FROM failures))
      AND {HAS_VALUES}
), of_candidates AS (
    SELECT problem_id, kernel, trial_id, stored_status, {_PLACE.format("problem_id, kernel")} place
    FROM standings
    WHERE is_candidate AND (eligible OR trial_id IN (SELECT failed_trial_id FROM failures))
)
SELECT trial_id FROM placed JOIN faults USING (problem_id, kernel)
WHERE stored_status = 'unchecked'
QUALIFY as_written OR min(place) OVER (PARTITION BY problem_id) <= $wanted
    AND place <= $wanted + greatest(0, faults - {EXACT_UP_TO_FAILURES}) // 2
UNION
SELECT trial_id FROM of_candidates JOIN faults USING (problem_id, kernel)
WHERE stored_status = 'unchecked'
QUALIFY min(place) OVER (PARTITION BY problem_id, kernel) = 1 AND place <= 1 + own_faults
"""


def next_checks(store: Store, run_id: str, wanted: int) -> set[str]:
    """The ids of the trials to check next; none once the run's flushed rows satisfy `wanted`."""
    found = store.standings(run_id, lambda ask: ask(_NEXT, {"wanted": wanted}))
    return set(found["trial_id"].to_pylist())
