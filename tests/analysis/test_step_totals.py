"""A step's total: its summary, what it lacks, and how two are compared. Times are planted."""

import html
import json

import pyarrow as pa
import pytest

import farm
from farm.analysis.ranking.total_change import total_changes
from farm.report.step import lacking_texts, total_text
from farm.report.text.comparison import comparison_lines
from farm.report.text.step import steps_lines, totals_lines
from farm.report.text.summary import summary_lines
from farm.report.text.total_change import verdict_text
from farm.store.schema import TOTAL_SCHEMA
from farm.store.step import Step


def step(*times_us, device="b3", untimed=(), failed_run_id=None, talk_us=40):
    """Sweep `sN` has the Nth time, where None means no winner."""
    named = {f"s{n}": time_us for n, time_us in enumerate(times_us, 1)} | {"talk": talk_us}
    total_us = sum(filter(None, named.values()))
    rows = [
        {"sweep": name, "op": "all_reduce" if name == "talk" else "relu", "count": 1}
        | {"position": at, "sweep_index": at, "shape": [8, 8], "dtype": "float16", "params": "{}"}
        | {"device": device, "timing": "simulated", "problem_id": f"{name} {device}"}
        | (
            {"runtime_us": time_us, "total_us": time_us, "share": time_us / total_us}
            | {"trial_id": name, "status": "unchecked", "failed_run_id": failed_run_id}
            if time_us
            else {"no_winner": "refused"}
        )
        for at, (name, time_us) in enumerate(named.items())
    ]
    table = pa.Table.from_pylist(rows, TOTAL_SCHEMA.append(pa.field("failed_run_id", pa.string())))
    facts = {"total_us": total_us, "missing": times_us.count(None), "untimed": untimed}
    return Step(device=device, timing="simulated", rows=table, **facts)


def words(lines):
    lines = list(lines)
    assert max(map(len, lines)) <= 80
    return " ".join(" ".join(lines).split())


def test_a_step_is_short_sorted_by_cost_and_ends_on_its_total():
    steps = [step(None, *range(20, 610, 10))]
    lines = list(steps_lines(steps, 80, everything=False))
    assert len(lines) < 35
    assert [line.split()[0] for line in lines[3:19]] == [
        *(f"s{n}" for n in range(60, 45, -1)),
        "s1",
    ]
    assert "45 other rows 10,380.00 56.6% total 18,330.00" in words(lines)
    assert "communication 40.00 0.2%" in words(lines)
    assert "for want of a winner: s1." in words(lines)
    assert "The values of 59 winners are unchecked" in words(lines)
    assert lines[-1].endswith("18,330.00 us simulated, incomplete")
    everything = words(steps_lines(steps, 80, everything=True))
    assert " s2 20.00 1 20.00 " in everything and "other rows" not in everything


def test_devices_stand_side_by_side_and_one_that_lacks_a_winner_is_not_the_fastest():
    steps = [step(10, None, device="gap"), step(40, 80, device="b4"), step(10, 50)]
    assert words(totals_lines(steps, 80)).endswith(
        "b3 100.00 1.00x ? 40.0% b4 160.00 1.60x ? 25.0% gap 50.00 - ? 80.0% incomplete"
    )
    lines = list(steps_lines(steps, 80, everything=False))
    assert "sweep b3 b4 gap s2 50.00 80.00 refused talk 40.00 40.00 40.00 s1" in words(lines)
    assert "On gap: The total is incomplete." in words(lines)
    assert lines[-1] == "Fastest device: b3, with 100.00 us simulated"
    assert lacking_texts(steps) == [
        "The total on gap is incomplete. It lacks 1 of 3 problems, for want of a winner: s2."
    ]
    many = [step(n, device=f"ascend950dt_{n}") for n in range(1, 9)]
    assert "on 3 of 8 devices" in words(steps_lines(many, 80, everything=False))


def test_a_lead_that_assumed_links_could_undo_is_called_so():
    def answer(rival):
        return words(steps_lines([rival, step(60)], 80, everything=False)).split("100.00 us")[-1]

    close = answer(step(60, device="b4", talk_us=43))
    assert close == " simulated. Its lead of 3.0% over b4 rests on assumed links."
    assert answer(step(63, device="b4")) == " simulated"
    assert answer(step(160, device="b4", talk_us=43)) == " simulated"


MAMBA = ("mamba",)


@pytest.mark.parametrize(
    ("a", "b", "verdict", "text"),
    [
        (step(60), step(30), "faster", "30.0% lower"),
        (step(60), step(65), "same", "5.0% higher"),
        (step(60), step(66, device="b4"), "slower", "6.0% higher"),
        (step(60), step(30, failed_run_id="later"), "failing", "known to be wrong"),
        (step(30, 30), step(30, None), "missing", "lacks a winner of s2"),
        (step(30, None), step(30, 30), "inconclusive", "incomplete in different ways"),
        (step(60, None), step(30, None), "faster", "30.0% lower, but incomplete"),
        (step(60), step(30, untimed=MAMBA), "inconclusive", "incomplete in different ways"),
        (step(60), step(90, untimed=MAMBA), "slower", "30.0% higher, but incomplete"),
        (step(60, untimed=MAMBA), step(30), "faster", "30.0% lower, but incomplete"),
        (step(60, untimed=MAMBA), step(90), "inconclusive", "incomplete in different ways"),
    ],
)
def test_what_a_total_lacks_is_never_taken_for_a_gain(a, b, verdict, text):
    [change] = total_changes([a], [b], threshold=5)
    assert change.verdict == verdict
    assert text in verdict_text(change, with_devices=False)


def job(name, dtype="float16", head=""):
    sweeps = [
        {"name": f"s{n}", "op": "relu", "count": 10, "shapes": [[n, 64]], "dtypes": dtype}
        | {"tiles": [[1, 64], [2, 64]]}
        for n in (1, 2, 3)
    ]
    return f"name: {name}\n{head}\nsweeps: {json.dumps(sweeps)}"


def times(factor, planted=None):
    """Sweep N takes N us times the factor, but one trial may have a `planted` result."""

    def result(trial):
        is_planted = planted and (trial.sweep, trial.case.tile) == ("s1", (1, 64))
        return planted if is_planted else factor * trial.case.shape[0]

    return result


def test_untimed_layers_are_named_wherever_a_total_is(stored):
    run_id = stored(job("hybrid", head="untimed: [30 <mamba> layers]"), times(1))
    [found] = (summary := farm.summary()).steps
    assert (found.total_us, found.complete, found.untimed) == (60, False, ("30 <mamba> layers",))
    assert farm.query("SELECT DISTINCT complete, untimed FROM totals").to_pylist() == [
        {"complete": False, "untimed": ["30 <mamba> layers"]}
    ]
    page, text = farm.write_report(output="run.html").read_text(), words(summary_lines(summary, 80))
    assert "<mamba>" not in page and f"farm summary {run_id} --all" in text
    for shown in (text, total_text(found, with_reason=True), html.unescape(page)):
        assert "incomplete. Not timed: 30 <mamba> layers." in shown


@pytest.mark.slow
def test_totals_judge_only_steps_whose_problems_differ_and_hide_no_wrong_kernel(stored):
    def compared(dtype, result):
        stored(job("new", dtype), result)
        found = farm.compare("old", "latest")
        return found.ok, words(comparison_lines(found, 80))

    stored(job("plain"), times(1), "old")
    ok, text = compared("bfloat16", times(0.7))
    assert ok and text.startswith("A: plain, store old B: new, run ")
    assert "ascend910b3 60.00 42.00 -30.0%" in text
    assert "moved us s3 30.00 21.00 -30.0% -9.00 s2" in text
    assert text.endswith("ok: B's total is 30.0% lower") and "Missing" not in text

    ok, text = compared("float32", times(0.7, "failed"))
    assert not ok and text.endswith("FAILED: 1 trial newly failing; B's total is 30.0% lower")

    ok, text = compared("float16", times(0.7, 9))
    assert not ok and text.endswith("FAILED: 1 regression at a threshold of 5%")
