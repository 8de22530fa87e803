"""A step's total: its summary, what it lacks, and how two are compared. Times are planted."""

import html
import json

import pytest

import farm
from farm.report.text.comparison import comparison_lines, conclusion_lines
from farm.report.text.summary import summary_lines


def job(name="model", dtype="float16", sweeps=3, head=""):
    listed = [
        {"name": f"s{n}", "op": "relu", "count": 10, "shapes": [[n, 64]], "dtypes": dtype}
        | {"tiles": [[1, 64], [2, 64]]}
        for n in range(1, sweeps + 1)
    ]
    listed.append({"name": "talk", "op": "all_reduce", "count": 10, "shapes": [[4, 64]]})
    return f"name: {name}\n{head}\nsweeps: {json.dumps(listed)}"


def times(factor=1.0, **by_sweep):
    """Sweep n takes n us, and communication 4. `by_sweep` gives a sweep's first tile a result."""

    def result(trial):
        if trial.sweep == "talk":
            return {"status": "unchecked", "runtime_us": 4.0}
        planted = by_sweep.get(trial.sweep)
        if planted == "invalid" or (planted and trial.case.tile == (1, 64)):
            return planted
        return factor * trial.case.shape[0] * (2 if trial.device == "ascend910b4" else 1)

    return result


def words(lines):
    lines = list(lines)
    assert max(map(len, lines)) <= 80
    return " ".join(" ".join(lines).split())


def test_a_summary_is_short_sorted_by_cost_and_ends_on_the_total(stored):
    run_id = stored(job(sweeps=60), times(s60="invalid"))
    lines = list(summary_lines(farm.summary(), 80))
    assert len(lines) < 50 and f"farm summary {run_id} --all" in words(lines)
    first = lines.index("Step on ascend910b3 (simulated time)") + 2
    names = [line.split()[0] for line in lines[first : first + 16]]
    assert names == [*(f"s{n}" for n in range(59, 44, -1)), "s60"]
    assert "45 other rows 9,940.00 56.0% total 17,740.00" in words(lines)
    assert "communication 40.00 0.2%" in words(lines)
    assert lines[-1].endswith("17,740.00 us simulated, incomplete")
    everything = words(summary_lines(farm.summary(), 80, everything=True))
    assert " s1 1.00 10 10.00 " in everything and "other rows" not in everything


def test_several_devices_lead_with_their_totals(stored):
    stored(job(head="devices: [ascend910b4, ascend910b3]"), times())
    lines = list(summary_lines(farm.summary(), 80))
    assert words(lines[5:7]) == "ascend910b3 100.00 1.00x ? 40.0% ascend910b4 160.00 1.60x ? 25.0%"
    assert "talk 40.00 40.00 s3 30.00 60.00" in words(lines)
    assert lines[-1] == "Fastest device: ascend910b3, with 100.00 us simulated"


def test_a_device_that_lacks_a_winner_is_not_the_fastest(stored):
    job_text, usual = job(head="devices: [ascend910b4, ascend910b3]"), times()
    stored(job_text, lambda t: None if (t.device, t.sweep) == ("ascend910b3", "s3") else usual(t))
    assert [*summary_lines(farm.summary(), 80)][-1].startswith("Fastest device: ascend910b4")


def test_untimed_layers_are_named_wherever_a_total_is(stored, command):
    stored(job(), times())
    run_id = stored(job(head="untimed: [30 <mamba> layers]"), times())
    [step] = farm.summary().steps
    assert (step.total_us, step.complete, step.untimed) == (100, False, ("30 <mamba> layers",))
    rows = farm.query("SELECT DISTINCT run_id = ? b, complete, untimed FROM totals", [run_id])
    assert rows.sort_by("b").to_pydict() == {
        "b": [False, True],
        "complete": [True, False],
        "untimed": [[], ["30 <mamba> layers"]],
    }
    page = farm.write_report(output="run.html").read_text()
    assert "<mamba>" not in page
    for text in (
        words(summary_lines(farm.summary(), 80)),
        command("summary", "--format", "json").stderr,
        words(conclusion_lines(farm.compare("latest~1"), 80)),
        html.unescape(page),
    ):
        assert "incomplete. Not timed: 30 <mamba> layers." in text


def test_steps_whose_problems_differ_are_judged_by_their_totals(stored):
    stored(job("plain"), times(), "old")
    stored(job("quantised", "bfloat16"), times(0.5))
    found = farm.compare("old", "latest")
    assert found.ok and found.by_totals and found.counts["missing"]
    text = words(comparison_lines(found, 80))
    assert text.startswith("A: plain, store old B: quantised, run ")
    assert "ascend910b3 100.00 70.00 -30.0% communication 40.00 40.00" in text
    assert "moved us s3 30.00 15.00 -50.0% -15.00 s2" in text
    assert text.endswith("ok: B's total is 30.0% lower") and "Missing" not in text
    back = farm.compare("latest", "old:latest")
    assert not back.ok and words(comparison_lines(back, 80)).endswith("is 42.9% higher")
    assert farm.compare("latest", "old", threshold=43).ok


UNTIMED, OTHER = "untimed: [mamba]", "untimed: [lightning]"


@pytest.mark.parametrize(
    ("a_head", "a", "b_head", "b", "ok", "ending"),
    [
        ("", times(), "", times(0.5, s1="failed"), False, "failing; B's total is 30.0% lower"),
        ("", times(), "", times(0.5, s2="invalid"), False, "lacks a winner of s2"),
        ("", times(), UNTIMED, times(0.5), True, "incomplete in different ways"),
        ("", times(), UNTIMED, times(2), False, "60.0% higher, but incomplete"),
        (OTHER, times(), UNTIMED, times(2), True, "incomplete in different ways"),
        (UNTIMED, times(), UNTIMED, times(0.5), True, "30.0% lower, but incomplete"),
        ("", times(s3="invalid"), "", times(), True, "incomplete in different ways"),
        ("", times(), "devices: [ascend910b4]", times(), False, "60.0% higher"),
    ],
)
def test_a_lower_total_hides_no_wrong_kernel_and_no_gap(stored, a_head, a, b_head, b, ok, ending):
    stored(job(head=a_head), a)
    stored(job(dtype="bfloat16", head=b_head), b)
    found = farm.compare("latest~1")
    assert found.ok == ok
    assert ending in words(conclusion_lines(found, 80)).rpartition("ok:" if ok else "FAILED:")[2]


def test_steps_with_the_same_problems_are_judged_trial_by_trial(stored):
    stored(job(), times())
    stored(job("renamed"), times(0.5, s1=9))
    found = farm.compare("latest~1")
    assert found.totals[0].ratio == pytest.approx(0.7)
    assert (found.by_totals, found.ok, found.counts["slower"]) == (False, False, 1)
