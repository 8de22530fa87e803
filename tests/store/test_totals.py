"""The view `totals`, from rows whose times are given."""

import shutil
from pathlib import Path

import pytest

import farm
from farm.store.schema import Planned
from farm.store.store import Store

FIGURES = "SELECT sweep, count, trial_id, runtime_us, total_us, share, no_winner FROM totals"


def planned(index, sweep, count, problem="p", device="d"):
    return Planned(index, sweep, count, problem, device, "simulated", "add", "float32", [8], "{}")


@pytest.fixture
def step(store):
    """Stores a run with this plan, as a submission would, and returns its id."""

    def step(plan, rows, members=(), is_killed=False):
        with store.start_run("job", text="", planned=len(rows), has_counts=True) as run:
            run.write_plan(plan)
            for member in members:
                run.add_member(*member)
                run.flush()
            for row in rows:
                run.append({"shape": [8], "params": "{}"} | row)
                run.flush()
            if not is_killed:
                store.settle(run)
                run.finish()
        return run.run_id

    return step


@pytest.mark.parametrize("is_first", [True, False])
def test_each_sweep_counts_the_winner_of_its_own_trials(step, record, row, ask, is_first):
    if not is_first:  # then the totals are settled, and not worked out by the view
        record(row("other", problem_id="other"))
    plan = [planned(0, "up", 10), planned(1, "up", 4), planned(2, "gate", 1)]
    plan += [planned(3, name, 7, name) for name in ("illegal", "wrong", "unreached")]
    plan += [planned(0, "up", 10, "elsewhere", device="e")]
    rows = [
        *(row("a", runtime_us=2.0), row("b", runtime_us=5.0), row("c", runtime_us=10.0)),
        *(row("fast", "unchecked", 0.5), row("fast", "failed", 0.5), row("u", "unchecked", 1.0)),
        row("i", "invalid", None, problem_id="illegal"),
        row("w", "unchecked", 1.0, problem_id="wrong"),
        row("w", "timeout", None, problem_id="wrong"),
        row("e", runtime_us=3.0, problem_id="elsewhere"),
    ]
    members = [(0, "a"), (0, "b"), (0, "u"), (1, "b"), (1, "b"), (1, "fast"), (2, "c")]
    run_id = step(plan, rows, members)
    assert ask(f"{FIGURES} WHERE run_id = '{run_id}'") == [
        ("up", 10, "a", 2.0, 20.0, 0.4, None),
        ("up", 4, "b", 5.0, 20.0, 0.4, None),
        ("gate", 1, "c", 10.0, 10.0, 0.2, None),
        ("illegal", 7, None, None, None, None, "refused"),
        ("wrong", 7, None, None, None, None, "failed"),
        ("unreached", 7, None, None, None, None, "not run"),
        ("up", 10, "e", 3.0, 30.0, 1.0, None),
    ]


def test_other_runs_and_upkeep_change_no_total(step, record, row, store, ask):
    plan, members = [planned(0, "s", 3), planned(1, "t", 1)], [(0, "a"), (0, "b"), (0, "c")]
    rows = [row(name, "unchecked", time) for name, time in zip("abc", (1.0, 2.0, 4.0), strict=True)]
    first = step(plan, rows, members)
    failing = record(row("a", "failed"))
    second, killed = step(plan, rows, members), step(plan, rows, members, is_killed=True)
    sql = "SELECT run_id, trial_id, total_us FROM totals WHERE sweep = 's'"
    expected = [(first, "a", 3.0), (second, "b", 6.0), (killed, "a", 3.0)]
    assert ask(sql) == expected
    later = record(row("b", "failed"), row("c", runtime_us=0.1), row("z", runtime_us=0.01))
    assert ask(sql) == expected
    [found] = farm.summary(second, store=store.path).steps
    assert (found.total_us, found.rows["failed_run_id"].to_pylist()) == (6.0, [later, None])
    store.compact()
    assert len(list(store.path.glob("members/*"))) == 3
    store.remove_run(failing)
    store.remove_run(first)
    assert ask(sql) == expected[1:]
    store.remove_run(second)
    assert [*store.path.glob(f"*/{first}*"), *store.path.glob(f"*/{second}*")] == []


def test_a_lost_plan_leaves_the_total_incomplete(step, row, store, ask, caplog):
    run_id = step([planned(0, "s", 3)], [row("a", sweep="s")])
    (store.path / "plans" / f"{run_id}.parquet").write_bytes(b"cut short")
    assert ask(FIGURES) == [("s", None, "a", 1.0, None, None, None)]
    assert "is damaged" in caplog.text
    assert not farm.summary(store=store.path).steps[0].complete


def test_a_run_of_the_first_format_counts_each_problem_once(tmp_path):
    store = Store(shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "old"))
    found = store.query(
        """SELECT totals.sweep, count, total_us = best.runtime_us AS is_best, round(share, 2),
                  totals.params ->> 'cache' AS given, totals.params ->> 'buffers' AS chosen
        FROM totals JOIN best USING (trial_id) ORDER BY position"""
    )
    assert [tuple(row.values()) for row in found.to_pylist()] == [
        ("add", 1, True, 0.12, "cold", None),  # 2.67 of 2.67 + 9.30 + 9.50 us
        ("matmul", 1, True, 0.43, "cold", None),
        ("matmul", 1, True, 0.44, "cold", None),
    ]
    assert farm.summary(store=store.path).steps == ()
