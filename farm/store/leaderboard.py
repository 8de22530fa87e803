"""How the candidates of a batch did: the views `candidates` and `leaderboard`, and the summary's.

On one problem a candidate is as good as its best configuration, since that is the one to ship.
Over several problems it is as bad as its worst, so one that is wrong anywhere has no rank.
"""

from farm.store.sql import literal
from farm.store.standings import USABLE, of_every_run

_BEST_FIRST = ["passed", "unchecked", "failed", "error", "timeout", "invalid"]
_WORST_FIRST = ["failed", "error", "timeout", "invalid", "unchecked", "passed"]

_CAUSES_BY_RULE = {
    "no_launch": "no launch",
    "torch_work": "torch's work",
    "compiler": "refused by the compiler",
    "instruction_limit": "too many instructions",
    "memory_capacity": "device memory overflow",
}
# The first of these expressions that a reason matches names its cause.
_CAUSES_BY_REASON = {
    "syntax error": "SyntaxError|IndentationError|TabError|is not UTF-8 text",
    "missing import": "ModuleNotFoundError|ImportError",
    "out of memory": "held more than .* of memory|MemoryError",
    "crash": "was ended by signal|exited with status|SystemExit|its worker was lost",
    "no such name in the file": "^in .*, unknown name ",
    "wrong parameters": "^nothing gives |required positional argument|positional arguments? but",
    "undefined name": "NameError|UnboundLocalError|` is not defined",
    "out of bounds": "out of bounds",
    "race": "a race|two (programs|cores) write one element",
    "unwritten memory": "never written",
    "deadlock": "a wait that never ends",
    "not supported": "is not supported|are not supported",
    "wrong values": "values? (are|is) wrong",
    "wrong outputs": "a launcher must return |, but must be |its result is a view",
}
_BY_RULE = " ".join(f"WHEN {literal(r)} THEN {literal(c)}" for r, c in _CAUSES_BY_RULE.items())
_BY_REASON = " ".join(
    f"WHEN regexp_matches(why, {literal(words)}) THEN {literal(cause)}"
    for cause, words in _CAUSES_BY_REASON.items()
)
# A cause has no file, line or number in it, so that the same mistake is one group everywhere.
_CAUSE = rf"""CASE
WHEN verdict IN {USABLE} THEN NULL
WHEN verdict = 'timeout' THEN 'timeout'
WHEN verdict = 'invalid' THEN CASE rule {_BY_RULE} ELSE if(ends_with(rule, '_capacity'),
    upper(replace(rule, '_capacity', '')) || ' overflow', replace(rule, '_', ' ')) END
{_BY_REASON}
WHEN verdict = 'failed' THEN if(runtime_us IS NULL, 'fault in the kernel', 'wrong values')
ELSE coalesce(nullif(regexp_extract(why, '\b[A-Z]\w*(Error|Exception)\b'), ''), 'other error') END
"""

# A kernel's language sets these params, and candidates of all languages share a leaderboard.
_IS_OF_LANGUAGE = "given = 'dispatch' OR (given = 'target' AND NOT contains(op, '.py:'))"
_PROBLEM = f"""hash(device, op, shape, dtype, [
    given || (params -> given)::VARCHAR FOR given IN list_sort(problem_params)
    IF NOT ({_IS_OF_LANGUAGE})])"""


def _trials(standings: str) -> str:
    """The candidates' trials. One that another trial has disproved counts as failed."""
    return f"""(
SELECT run_id, job, sweep, device, op, kernel, shape, dtype, trial_id, tile, loop_order, params,
       problem_params, as_written, timing, program, runtime_us, built_in_us, rule,
       {_PROBLEM} AS problem, if(failed_ns IS NULL, status, 'failed') AS verdict,
       coalesce(failed_reason, reason) AS why
FROM {standings} WHERE is_candidate)"""


def _candidates(standings: str) -> str:
    """A row for each candidate and problem, with the trial that speaks for it there."""
    return f"""(
SELECT run_id, job, sweep, device, op, shape, dtype, kernel, verdict, {_CAUSE} AS cause,
       why AS reason, if(verdict IN {USABLE}, runtime_us, NULL) AS best_us, timing, built_in_us,
       built_in_us / best_us AS speedup, trials, usable, trial_id, tile, loop_order, params,
       as_written, problem_params, program, problem
FROM (
    SELECT * REPLACE (max(built_in_us) OVER (PARTITION BY run_id, problem) AS built_in_us),
           count(*) OVER own AS trials, count(*) FILTER (verdict IN {USABLE}) OVER own AS usable
    FROM {_trials(standings)} WINDOW own AS (PARTITION BY run_id, problem, kernel)
    QUALIFY row_number() OVER (own ORDER BY list_position({_BEST_FIRST}, verdict),
        if(verdict IN {USABLE}, runtime_us, NULL), NOT as_written, trial_id) = 1))"""


def _geometric_mean(column: str) -> str:
    """The order of a sum changes its last bits, and equal candidates must tie."""
    logarithms = f"list(ln({column}) ORDER BY problem)"
    return f"""CASE WHEN count({column}) < count(*) THEN NULL WHEN count(*) = 1 THEN min({column})
                    ELSE exp(list_avg({logarithms})) END"""


def leaderboard(standings: str = "standings") -> str:
    """A row for each candidate. Times compare only within a `batch`, whose problems are equal."""
    return f"""
WITH by_problem AS MATERIALIZED {_candidates(standings)},
totals AS (
    SELECT run_id, device, op, kernel, count(*) AS problems, count(best_us) AS solved,
           sum(trials)::BIGINT AS trials, sum(usable)::BIGINT AS usable,
           hash(list(problem ORDER BY problem)) AS problem_set,
           hash(list(program ORDER BY problem)) AS programs,
           {_geometric_mean("best_us")} AS runtime_us,
           {_geometric_mean("built_in_us")} AS built_in_us
    FROM by_problem GROUP BY run_id, device, op, kernel
), worst AS (
    SELECT * EXCLUDE (trials, usable, built_in_us) FROM by_problem
    QUALIFY row_number() OVER (PARTITION BY run_id, device, op, kernel
        ORDER BY list_position({_WORST_FIRST}, verdict), list_product(shape) DESC, problem) = 1
)
SELECT run_id, job,
       dense_rank() OVER (PARTITION BY run_id ORDER BY op, device, -problems, problem_set) AS batch,
       if(runtime_us IS NULL, NULL, rank() OVER (PARTITION BY run_id, problem_set
           ORDER BY runtime_us IS NULL, verdict <> 'passed', runtime_us)) AS rank,
       kernel, verdict, runtime_us, timing, built_in_us, built_in_us / runtime_us AS speedup,
       cause, reason, problems, solved, trials, usable,
       if(runtime_us IS NULL, NULL, nullif(min(kernel) OVER twins, kernel)) AS same_as,
       trial_id, sweep, device, op, shape, dtype, tile, loop_order, params, as_written,
       problem_params
FROM totals JOIN worst USING (run_id, device, op, kernel)
WINDOW twins AS (PARTITION BY run_id, problem_set, verdict, programs)
ORDER BY run_id, batch, rank, cause, kernel
"""


# Every failure of a candidate's trial, even where another of its configurations is usable.
CAUSES = f"""
SELECT cause, count(DISTINCT kernel) AS candidates, count(*) AS trials,
       first(COLUMNS(['trial_id', 'kernel']) ORDER BY kernel, trial_id),
       first(why ORDER BY kernel, trial_id) AS reason
FROM (SELECT *, {_CAUSE} AS cause FROM {_trials("standings")} WHERE verdict NOT IN {USABLE})
GROUP BY cause ORDER BY candidates DESC, cause
"""

_OF_EVERY_RUN = of_every_run("(FROM history WHERE is_candidate)")
VIEW = leaderboard(_OF_EVERY_RUN)
BY_PROBLEM_VIEW = f"""
SELECT * EXCLUDE (program, problem) RENAME (best_us AS runtime_us) FROM {_candidates(_OF_EVERY_RUN)}
ORDER BY run_id, op, device, list_product(shape), problem, runtime_us, kernel
"""
