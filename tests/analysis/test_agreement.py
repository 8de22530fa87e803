"""Every command names the same winner, which is the one that the rules give in plain Python."""

import random
import re
from itertools import product

import pytest
from typer.testing import CliRunner

import farm
from farm.cli import app
from farm.runs.checks import next_checks
from farm.store import writer
from farm.store.store import Store

pytestmark = pytest.mark.slow

USABLE = ("passed", "unchecked")
KERNELS, TILES, RUNS = 60, 3, 4


def random_run(chance):
    """Each kernel has two problems, which differ only in their inputs."""
    timings, checks = [], []
    for kernel, inputs in product(range(KERNELS), ("normal", "large")):
        if inputs == "normal":
            source, seed = chance.choices("12", (8, 1))[0], chance.choices((0, 1), (4, 1))[0]
        rtol = chance.choices((None, 0.1), (4, 1))[0]
        for tile in range(TILES):
            program = random.Random(f"{kernel} {tile} {source}").randrange(4)
            row = {
                "trial_id": f"t{kernel}.{tile}{inputs}",
                "base_trial_id": f"t{kernel}.{tile}normal",
                "problem_id": f"{kernel}{inputs}",
                "program_hash": str(program),
                "runtime_us": 1.0 + program % 3,
                "kernel": f"k{kernel}",
                "shape": [kernel + 1],
                "tile": f"[{tile + 1}]",
                "params": f'{{"inputs":"{inputs}"}}',
                "source_digest": source,
                "unshipped_digest": chance.choices((None, "x"), (9, 1))[0],
                "seed": seed,
                "rtol": rtol,
                **{"device": "ascend910b3", "op": "add", "dtype": "float32", "loop_order": "i"},
                **{"timing": "simulated", "profile_digest": "1", "status": "unchecked"},
            }
            status = chance.choices(["unchecked", "passed", "failed", "error"], (10, 6, 1, 1))[0]
            if status == "unchecked" or chance.random() < 0.5:
                timings.append(row)
            if status != "unchecked":
                checks.append(row | {"status": status})
    return timings + checks


def same(a, b, *columns):
    return all(a[name] == b[name] for name in ("source_digest", "unshipped_digest", *columns))


def expected_order(runs, number):
    """For each problem of one run, its eligible trials with the winner first."""
    latest_checks = {
        (
            row["trial_id"],
            row["source_digest"],
            row["unshipped_digest"],
            row["seed"],
            row["rtol"],
        ): row
        for run in runs
        for row in run
        if row["status"] in ("passed", "failed")
    }
    failures = [row for row in latest_checks.values() if row["status"] == "failed"]
    passes = [row for row in latest_checks.values() if row["status"] == "passed"]
    earlier = [row for run in runs[:number] for row in run if row["status"] == "passed"]

    def disproves(failure, row):
        if failure["base_trial_id"] != row["base_trial_id"] or not same(failure, row):
            return False
        met = [each["rtol"] for each in passes if same(each, failure, "trial_id")]
        return row["rtol"] == failure["rtol"] or row["rtol"] not in met

    def has_passed(row):
        before = (each for each in earlier if each["trial_id"] == row["trial_id"])
        return row["status"] == "passed" or any(same(each, row, "rtol") for each in before)

    problems = {}
    for row in {row["trial_id"]: row for row in runs[number]}.values():
        if row["status"] in USABLE and not any(disproves(each, row) for each in failures):
            place = (row["runtime_us"], row["program_hash"], not has_passed(row), row["trial_id"])
            problems.setdefault(row["problem_id"], []).append(place)
    order = {}
    for problem, places in problems.items():
        winner = min([place for place in places if not place[2]] or places)
        order[problem] = [winner, *sorted(set(places) - {winner})]
    return order


def ids(table, column="trial_id"):
    return sorted(filter(None, table[column].to_pylist()))


def winner_ids(order):
    return sorted(places[0][-1] for places in order.values())


def record(rows):
    with Store().start_run("job", text="sweeps: []", planned=len(rows)) as run:
        for row in rows:
            run.append(row)
        run.finish()
    return run.run_id


def test_every_command_names_the_same_winners(workspace):
    chance, runs, run_ids = random.Random(0), [], []
    for number in range(RUNS):
        runs.append(random_run(chance))
        run_ids.append(record(runs[-1]))
        order = expected_order(runs, number)
        assert ids(farm.query("FROM best")) == winner_ids(order)
        assert ids(farm.summary().problems) == winner_ids(order)
    assert 0 < len(order) < 2 * KERNELS

    ranks = {
        place[-1]: sorted({other[:2] for other in places}).index(place[:2]) + 1
        for places in order.values()
        for place in places
    }
    assert {r["trial_id"]: r["rank"] for r in farm.query("FROM speedups").to_pylist()} == ranks
    pairs = farm.compare("farm-results", best=True).trials.to_pylist()
    for side in "ab":
        named = sorted(row[f"{side}_trial_id"] for row in pairs if row["b_us"])
        assert named == winner_ids(order)

    # An older run is judged with all that the store has learnt since.
    for number in (1, RUNS - 1):
        run, order = run_ids[number], expected_order(runs, number)
        assert ids(farm.summary(run).problems) == winner_ids(order)
        exported = {}
        for row in farm.export(run).trials.to_pylist():
            exported.setdefault(row["problem_id"], []).append(row["trial_id"])
        for problem, places in order.items():
            programs = [place[1] for place in places]
            distinct = [place[-1] for n, place in enumerate(places) if place[1] not in programs[:n]]
            assert exported.pop(problem) == distinct
        assert not exported
        page = farm.write_report(run, output="page").read_text(encoding="utf-8")
        table = page.partition(">Winners</h2>")[2].partition("</table>")[0]
        assert sorted(re.findall(r"<td>(t\d[\w.]+)</td>", table)) == winner_ids(order)
        [chart] = farm.roofline(run).charts
        assert sorted(point.trial_id for point in chart.points) == winner_ids(order)


def drifted(rows, chance):
    """Some of a run's rows, in parts of any size, at other times and perhaps with new code."""
    simulator, speed = chance.choices("12", (5, 1))[0], chance.choice((0.5, 1, 1, 2))
    kept = [row for row in rows if chance.random() < 0.8 and int(row["shape"][0]) <= 12]
    for row in kept:
        runtime_us = None if row["status"] == "error" else row["runtime_us"] * speed
        yield row | {"runtime_us": runtime_us, "simulator_digest": simulator}


def test_best_follows_speedups_as_a_store_changes(workspace, monkeypatch):
    chance, store = random.Random(1), Store()

    def agree():
        best = store.query("FROM best ORDER BY problem_id")
        assert best == store.query(
            """FROM speedups QUALIFY row_number() OVER (
                PARTITION BY problem_id ORDER BY status <> 'passed', rank, trial_id) = 1
            ORDER BY problem_id"""
        )
        return len(best)

    assert not agree()
    for _ in range(RUNS):
        monkeypatch.setattr(writer, "FLUSH_ROWS", chance.choice((7, 12, 40)))
        record(list(drifted(random_run(chance), chance)))
        assert agree()
    store.remove_run("latest")
    assert agree()
    chance.choice(sorted(store.path.glob("results/*.parquet"))).write_text("damaged")
    store.query("FROM best")
    assert store.damaged and agree()
    store.compact()
    assert agree()


JOB = """
sweeps: {op: add, shapes: [[64, 256]], tiles: {i: [1, 2, 3], j: 256}, params: {inputs: %s}, %s}
"""


def timed(statuses):
    """Tile n takes n us. A trial that `statuses` does not name is unchecked."""

    def result(trial):
        tile, inputs = trial.case.tile[0], trial.case.params["inputs"]
        return {"runtime_us": float(tile), "status": statuses.get((tile, inputs), "unchecked")}

    return result


def tiles_to_check(run):
    wanted = list(next_checks(Store(), run, 1))
    sql = "SELECT DISTINCT tile FROM results WHERE list_contains(?, trial_id) ORDER BY tile"
    return farm.query(sql, [wanted])["tile"].to_pylist()


def test_checks_pass_over_a_wrong_configuration_but_retry_the_failure_itself(stored):
    stored(JOB % ("large", ""), timed({(1, "large"): "failed"}))
    assert tiles_to_check(stored(JOB % ("normal", ""), timed({}))) == ["[2,256]"]
    assert tiles_to_check(stored(JOB % ("large", ""), timed({}))) == ["[1,256]", "[2,256]"]


def test_a_failure_spares_the_tolerances_that_its_trial_has_met(stored):
    both = "[normal, large]"
    strict = stored(JOB % (both, ""), timed({(1, "normal"): "failed", (1, "large"): "failed"}))
    assert "[1,256]" in tiles_to_check(stored(JOB % (both, "rtol: 0.1"), timed({})))
    stored(JOB % (both, "rtol: 0.1"), timed({(1, "normal"): "passed", (1, "large"): "passed"}))
    assert farm.summary().problems["tile"].to_pylist() == ["[1,256]"] * 2
    assert farm.summary(strict).problems["tile"].to_pylist() == ["[2,256]"] * 2


def test_the_run_that_disproves_the_only_winners_fails_the_gate(stored):
    baseline = stored(JOB % ("normal", ""), timed({(1, "normal"): "passed"}))
    stored(JOB % ("[normal, large]", ""), timed({(n, "large"): "failed" for n in (1, 2, 3)}))
    assert farm.compare(baseline, best=True).counts["failing"] == 1


def printed(*arguments):
    return CliRunner().invoke(app, arguments).stdout


def test_a_winners_warnings_and_a_faster_wrong_trial_are_shown(stored):
    job = JOB.replace("inputs:", "target: pypto, inputs:")  # so an export keeps these rows
    failed = stored(job % ("large", ""), timed({(1, "large"): "failed"}))
    warnings = {2: ["<b>too many\ntiles"], 3: ["the loser's"]}
    result = timed({})
    stored(job % ("normal", ""), lambda t: result(t) | {"warnings": warnings.get(t.case.tile[0])})
    summary = printed("summary")
    assert "warning: <b>too many\\ntiles" in summary and "loser" not in summary
    assert re.search(rf"left out as wrong: 1 faster trial; \w+ failed in run {failed}", summary)
    page = farm.write_report(output="page").read_text(encoding="utf-8")
    assert "warning: &lt;b&gt;too many\ntiles" in page and "1 faster trial" in page
    found = farm.export(top=1)
    assert found.trials["warnings"].to_pylist() == [warnings[2]]
    for text in (found.pypto(), found.job(), printed("export", "--top=1")):
        assert "warning: <b>too many\\ntiles" in text


def users_row(name, program, runtime_us, status="unchecked", params="{}", **columns):
    return {
        **{"trial_id": name, "base_trial_id": name, "problem_id": params, "params": params},
        **{"program_hash": program, "runtime_us": runtime_us, "status": status, "shape": [8]},
        **{"op": "softmax", "kernel": "k.py:k", "source_digest": "1", "timing": "simulated"},
        "problem_params": ["axis", "cache", "inputs"],
        **columns,
    }


def test_a_failure_disproves_its_program_for_its_problem_alone(workspace):
    record([users_row("written", "p", 1.0, "failed", '{"inputs":"large"}')])
    record(
        [
            users_row("same_program", "p", 1.0, "passed", '{"cache":"warm"}'),
            users_row("other_program", "q", 2.0, "passed", '{"cache":"warm"}'),
            users_row("other_axis", "p", 1.0, "passed", '{"axis":0}'),
        ]
    )
    for winners in (farm.query("FROM best"), farm.summary().problems):
        assert ids(winners) == ["other_axis", "other_program"]


def test_a_wrong_baseline_is_not_replaced_by_another_kernels(workspace):
    wrong = users_row("wrong", "p", 3.0, "failed", as_written=True)
    other = users_row("other", "q", 4.0, "passed", as_written=True, kernel="k.py:other")
    record([wrong, other, users_row("tuned", "r", 1.0, "passed")])
    [problem] = farm.summary().problems.to_pylist()
    assert (problem["trial_id"], problem["baseline_us"], problem["left_out"]) == ("tuned", None, 0)


def test_an_edit_to_an_unshipped_file_makes_earlier_rows_stale(workspace):
    record([users_row("before", "p", 1.0, "passed", unshipped_digest="1")])
    record([users_row("after", "q", 2.0, "passed", unshipped_digest="2")])
    assert ids(farm.query("FROM best")) == ["after"]
