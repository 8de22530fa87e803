"""How long a batch is, and how often a busy worker reports.

Each report costs the relay to Ray about a millisecond and a half, however many results it holds.
"""

from farm.workers.messages import REPORT_INTERVAL_S

# Long enough that a batch's round trip of a few milliseconds is lost in it, and short enough that
# the workers finish together.
BATCH_COST_S = 0.25
LONGEST_BATCH_S = 2.0
BATCHES_LEFT = 4  # per worker: a batch is longer only while there is work for as many more
REPORTS_PER_S = 400  # from all the workers together
LONGEST_REPORT_INTERVAL_S = 2.5


def batch_cost_s(work_left_s: float, workers: int) -> float:
    """Batches are long while there is plenty of work, and shrink towards its end."""
    return min(max(work_left_s / (workers * BATCHES_LEFT), BATCH_COST_S), LONGEST_BATCH_S)


def report_interval_s(workers: int) -> float:
    return min(max(workers / REPORTS_PER_S, REPORT_INTERVAL_S), LONGEST_REPORT_INTERVAL_S)
