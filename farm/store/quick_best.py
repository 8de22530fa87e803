"""The view `best`, found by ranking only the trials that may win.

One pass over a few narrow columns guesses each problem's winning time, and shows which parts can
matter. The usual standings are then worked out for the trials that were ever that fast. Where they
do not bear the guess out, as when the fastest trial is stale or wrong, the whole problem is ranked.
"""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
from duckdb import DuckDBPyConnection as Connection

from farm.store.folder import span
from farm.store.footers import Footers
from farm.store.schema import RESULT_SCHEMA
from farm.store.sql import scan
from farm.store.standings import IS_VERDICT, USABLE, VERSION_KEYS, versions_in
from farm.store.views import leaders_of, results_of, whole_rows

# With a greater share of the rows as fast as their winners, picking them out saves nothing.
MOST_CONTENDERS = 0.7

_MINIMA = f"""
SELECT file_index, problem_id, max(recorded_ns) AS newest_ns,
       min(runtime_us) FILTER (status IN {USABLE}) AS usable_us,
       min(runtime_us) FILTER (status = 'passed') AS passed_us, bool_or({IS_VERDICT}) AS has_verdict
FROM {{rows}} GROUP BY ALL
"""

# An older run may be stale, so the guess comes from the newest that has a time.
_GUESSES = """
SELECT problem_id, coalesce(arg_max(passed_us, ns), arg_max(usable_us, ns)) AS guess_us,
       count(passed_us) > 0 AS has_passed
FROM (SELECT problem_id, run, min(passed_us) AS passed_us, min(usable_us) AS usable_us,
             max(newest_ns) AS ns
      FROM quick.minima JOIN quick_parts USING (file_index) GROUP BY ALL)
GROUP BY problem_id HAVING guess_us IS NOT NULL
"""
_MINIMA_WITHIN_GUESS = (
    "quick.minima JOIN quick.guesses USING (problem_id) WHERE usable_us <= guess_us"
)

_CONTENDERS = f"""
SELECT problem_id, hash(trial_id) AS trial_hash, max(recorded_ns) AS fast_ns
FROM {{rows}} JOIN quick.guesses USING (problem_id)
WHERE status IN {USABLE} AND runtime_us <= guess_us GROUP BY ALL
"""

# Only its newest row can speak for a trial, or else a verdict, if that row is unchecked.
_MINIMA_THAT_MAY_SPEAK = """quick.minima
JOIN (SELECT problem_id, min(fast_ns) AS fast_ns FROM quick.contenders GROUP BY ALL)
USING (problem_id) WHERE has_verdict OR newest_ns >= fast_ns
"""
_MAY_SPEAK = """
SELECT file_index, trial_id, recorded_ns, status, rtol, atol, run_id, COLUMNS('_digest$')
FROM {rows} WHERE (hash(trial_id) IN (SELECT trial_hash FROM quick.contenders)) IS TRUE
"""
_SPEAKING = f"""
SELECT file_index, hash(trial_id, recorded_ns) AS row_hash FROM ({results_of("quick.may_speak")})
"""
_SPEAKS = "(hash(trial_id, recorded_ns) IN (SELECT row_hash FROM quick.speaking)) IS TRUE"

_BEARS_THE_GUESS_OUT = "runtime_us <= guess_us AND (status = 'passed' OR NOT has_passed)"
_MINIMA_IN_DOUBT = "quick.minima SEMI JOIN quick.in_doubt USING (problem_id)"
_MINIMA_OF_LEADERS = """quick.minima SEMI JOIN quick.leaders
ON minima.problem_id = leaders.problem_id AND usable_us <= runtime_us AND newest_ns >= recorded_ns
"""


def define_best(connection: Connection, parts: Sequence[Path]) -> None:
    """`parts` are those of `stored.results`."""

    def create(name: str, sql: str, **rows: str) -> int:
        created = connection.execute(f"CREATE TABLE quick.{name} AS {sql.format(**rows)}")
        return int(created.fetchall()[0][0])

    def parts_in(relation: str, scanned: Sequence[Path] = parts) -> list[Path]:
        found = connection.execute(f"SELECT DISTINCT file_index FROM {relation} ORDER BY ALL")
        return [scanned[index] for (index,) in found.fetchall()]

    def rows_of(its: Sequence[Path]) -> str:
        return scan(its, RESULT_SCHEMA, with_file_index=True)

    runs = pa.array([span(part).run_id for part in parts], pa.string())
    indices = pa.array(range(len(parts)), pa.uint64())
    connection.register("quick_parts", pa.table({"file_index": indices, "run": runs}))
    connection.execute("CREATE SCHEMA quick")
    footers = Footers(connection, parts)
    create(
        "versions",
        "FROM {rows}",
        rows=versions_in(footers.rows_to_group("by_version", VERSION_KEYS)),
    )
    create("minima", _MINIMA, rows=footers.rows_to_group("by_problem", ["problem_id", "status"]))
    create("guesses", _GUESSES)
    contenders = create("contenders", _CONTENDERS, rows=rows_of(parts_in(_MINIMA_WITHIN_GUESS)))
    if contenders > MOST_CONTENDERS * footers.rows:
        leaders = leaders_of(versions="quick.versions")
        connection.execute(f"CREATE VIEW best AS {whole_rows('stored.results', leaders)}")
        return

    searched = parts_in(_MINIMA_THAT_MAY_SPEAK)
    create("may_speak", _MAY_SPEAK, rows=rows_of(searched))
    create("speaking", _SPEAKING)
    speaking = f"(FROM {rows_of(parts_in('quick.speaking', searched))} WHERE {_SPEAKS})"
    connection.execute(
        f"""CREATE TABLE quick.leaders AS
        SELECT found.* FROM {leaders_of(speaking, speaking, "quick.versions")} found
        JOIN quick.guesses USING (problem_id) WHERE {_BEARS_THE_GUESS_OUT}"""
    )
    if create("in_doubt", "FROM quick.guesses ANTI JOIN quick.leaders USING (problem_id)"):
        rows = rows_of(parts_in(_MINIMA_IN_DOUBT))
        whole = f"(FROM {rows} SEMI JOIN quick.in_doubt USING (problem_id))"
        leaders = leaders_of(f"({results_of(whole)})", whole, "quick.versions")
        connection.execute(f"INSERT INTO quick.leaders FROM {leaders}")
    rows = scan(parts_in(_MINIMA_OF_LEADERS), RESULT_SCHEMA)
    connection.execute(f"CREATE VIEW best AS {whole_rows(rows, 'quick.leaders')}")
