"""Verdicts, ranks and causes of candidates, on rows whose outcome is known by hand."""

import json

import pytest

import farm
from farm.report.text.summary import summary_lines
from farm.runs.checks import next_checks


@pytest.fixture
def entry(row):
    """A trial of the candidate `name`.py on a problem of this size."""

    def entry(name, status="passed", time_us=1.0, size=8, block=None, dispatch="static", **columns):
        params = json.dumps({"BLOCK": block, "dispatch": dispatch})
        own = {"kernel": f"{name}.py:f", "source_digest": name, "is_candidate": True}
        own |= {"shape": [size], "problem_id": f"{size} {dispatch}", "problem_params": ["dispatch"]}
        own |= {"params": params, "tile": "[]", "loop_order": "i", "as_written": block is None}
        return row(f"{name}-{size}-{block}", status, time_us, **own | columns)

    return entry


def test_a_candidate_is_as_good_as_its_best_configuration_on_its_worst_problem(
    store, record, entry, ask
):
    record(entry("earlier"))
    run_id = record(
        entry("tuned", time_us=4, built_in_us=1.0),
        entry("tuned", time_us=2, block=64, program_hash="small"),
        entry("tuned", "failed", 0.1, block=32, reason="3 of 8 values are wrong"),
        entry("tuned", time_us=8, size=16, built_in_us=4.0, program_hash="large"),
        entry("twin", time_us=2, program_hash="small"),
        entry("twin", time_us=8, size=16, program_hash="large"),
        entry("pypto", time_us=5, dispatch="pypto"),
        entry("pypto", time_us=20, size=16, dispatch="pypto"),
        entry("unsure", "unchecked", 1),
        entry("unsure", time_us=1, size=16),
        entry("half", time_us=0.5),
        entry("half", "failed", 0.5, size=16, reason="half.py:9: a load out of bounds"),
        entry("apart", time_us=3, size=32),
        entry("tiled", time_us=0.7, kernel="tiled", is_candidate=None),
    )
    columns = "batch, rank, kernel, verdict, round(runtime_us, 9), round(speedup, 9), same_as"
    assert ask(f"SELECT {columns} FROM leaderboard WHERE run_id = '{run_id}'") == [
        (1, 1, "tuned.py:f", "passed", 4, 0.5, None),
        (1, 1, "twin.py:f", "passed", 4, 0.5, "tuned.py:f"),
        (1, 3, "pypto.py:f", "passed", 10, 0.2, None),
        (1, 4, "unsure.py:f", "unchecked", 1, 2, None),
        (1, None, "half.py:f", "failed", None, None, None),
        (2, 1, "apart.py:f", "passed", 3, None, None),
    ]
    assert ask("SELECT runtime_us, usable FROM candidates WHERE kernel = 'tuned.py:f'") == [
        (2, 2),
        (8, 1),
    ]
    summary = farm.summary(store=store.path)
    assert summary.leaderboard == store.query("FROM leaderboard WHERE run_id = ?", [run_id])
    text = " ".join(" ".join(summary_lines(summary, 80)).split())
    assert "out of bounds: 1 candidate failed half-16-No half.py:f on 16 float32" in text
    assert "wrong values: 1 trial of 1 candidate" in text
    assert "this candidate has no rank, for out of bounds on 16 float32" in text


def test_a_failure_in_an_earlier_run_takes_the_rank_of_an_unchecked_candidate(record, entry, ask):
    record(entry("a", "failed", reason="8 of 8 values are wrong"))
    record(entry("a", "unchecked"))
    assert (
        ask("SELECT rank, verdict, cause FROM leaderboard")
        == [(None, "failed", "wrong values")] * 2
    )


def test_every_one_of_500_has_its_line_within_the_width(store, record, entry):
    rows = [entry(f"candidates/k{n}", time_us=n + 1, built_in_us=2.0) for n in range(400)]
    for n in range(400, 500):
        reason = f"candidates/k{n}.py:{n}: ModuleNotFoundError: No module named 'm{n}'"
        rows.append(entry(f"candidates/k{n}", "error", None, reason=reason))
    record(*rows)
    summary = farm.summary(store=store.path)
    short = list(summary_lines(summary, 80))
    assert len(short) < 35 and "  missing import: 100 candidates, such as" in short
    assert "... and 388 more" in short and "First is candidates/k0.py:f" in " ".join(short[-2:])
    lines = list(summary_lines(summary, 80, everything=True))
    assert {row["kernel"] for row in rows} <= {word for line in lines for word in line.split()}
    assert "  missing import: 100 candidates" in lines
    assert max(map(len, lines)) <= 80 and len(lines) < 540


def test_many_leaderboards_show_their_leaders(store, record, entry):
    rows = [entry(f"k{n}", time_us=n, size=n) for n in range(1, 41)]
    record(*rows, entry("wrong", "failed", size=99, reason="8 of 8 values are wrong"))
    lines = list(summary_lines(farm.summary(store=store.path), 120))
    first = lines.index("Leaders of the leaderboards") + 2
    assert [line.split()[:2] for line in lines[first : first + 2]] == [
        ["0/1", "-"],
        ["1/1", "40.00"],
    ]
    assert len(lines) < 35 and "... and 29 more" in lines


def test_each_candidates_fastest_is_checked_in_one_round_and_failures_widen_it(
    store, record, entry
):
    rows = [
        entry(f"k{n}", "unchecked", 10 * n + block, block=block)
        for n in range(50)
        for block in range(1, 8)
    ]
    checks = next_checks(store, record(*rows), wanted=2)
    assert checks == {f"k{n}-8-1" for n in range(50)} | {"k0-8-2"}
    verdicts = [entry(f"k{n}", time_us=10 * n + 1, block=1) for n in range(49)]
    verdicts += [entry("k0", time_us=2, block=2), entry("k49", "failed", 491, block=1)]
    assert next_checks(store, record(*rows, *verdicts), wanted=2) == {"k49-8-2", "k49-8-3"}
