import json

import pytest

import farm
from farm.report.text.comparison import comparison_lines

pytestmark = pytest.mark.slow

JOB = "sweeps: {op: add, shapes: [[64, 256]], tiles: {i: {from: 1, to: 12}, j: 256}}"


def listed(*results):
    return lambda trial: dict(enumerate(results, 1)).get(trial.case.tile[0])


def page(found):
    lines = list(comparison_lines(found, 80))
    assert max(map(len, lines)) <= 80
    return " ".join(" ".join(lines).split())


def measured(time_us, noise):
    return {"runtime_us": float(time_us), "noise": noise, "timing": "measured"}


def test_each_verdict_and_a_mean_for_each_kind_of_time(stored, command, warm_starts):
    a, b, verdicts = zip(
        (10, 40, "slower"),
        (10, 5, "faster"),
        (10, 10.5, "same"),
        (10, "failed", "failing"),
        (10, "invalid", "failing"),
        (10, None, "missing"),
        (None, 10, "new"),
        ("error", 10, "fixed"),
        ("invalid", "invalid", "untimed"),
        ("failed", {"status": "unchecked", "fingerprint": "edited"}, "inconclusive"),
        (measured(10, 0.01), measured(12, 0.3), "inconclusive"),
        (measured(10, 0.01), measured(12, 0.1), "slower"),
        strict=True,
    )
    stored(JOB, listed(*a))
    stored(JOB, listed(*b))
    found = farm.compare("latest~1")
    by_tile = {json.loads(row["tile"])[0]: row["verdict"] for row in found.trials.to_pylist()}
    assert by_tile == dict(enumerate(verdicts, 1))
    means = {row["timing"]: row["geometric_mean"] for row in found.means.to_pylist()}
    assert means == pytest.approx({"simulated": 2.1 ** (1 / 3), "measured": 1.2})
    printed = command("compare", "latest~1", "latest", status=1).stdout
    assert "+300.0%: 10.00 us -> 40.00 us simulated" in printed
    assert "2.000x as fast: 10.00 us -> 5.00 us" in printed
    assert max(map(len, printed.splitlines())) <= 80


def test_stores_the_threshold_and_winners_alone(stored):
    stored(JOB, listed(10, 20, 30), "old")
    stored(JOB, listed(50, 11))
    assert not farm.compare("old", "farm-results", threshold=1000).ok
    winners = farm.compare("old:latest", best=True)
    assert not winners.ok and not winners.notes
    assert f"another trial, {winners.trials['a_trial_id'][0].as_py()[:10]}" in page(winners)
    assert farm.compare("old", best=True, threshold=10).ok
    assert farm.compare("latest", "old", best=True, threshold=0).ok
    stored(JOB, listed("failed", "invalid"))
    assert farm.compare("old", best=True).counts["failing"] == 1


def test_a_gate_that_could_prove_nothing_is_refused(stored, workspace):
    simulated = stored(JOB, listed(10))
    stored(JOB, listed(measured(10, 0.1)))
    with pytest.raises(farm.InputError, match="never compared"):
        farm.compare(simulated)
    with pytest.raises(farm.InputError, match="no baseline"):
        farm.compare(stored(JOB, listed("failed")))
    with pytest.raises(farm.InputError, match="Nor is 'basline' a folder"):
        farm.compare("basline")
    with pytest.raises(farm.InputError, match="percentage"):
        farm.compare(simulated, threshold=float("nan"))
    (workspace / f"farm-results/results/{simulated}-000000.parquet").write_text("")
    with pytest.raises(farm.InputError, match="is damaged"):
        farm.compare(simulated)


def test_by_an_axis_holds_the_rest_equal_or_takes_winners(stored):
    job = """
    devices: [ascend910b1, ascend910b3]
    sweeps: {op: add, shapes: [[64, 256]], tiles: [[1, 256], [2, 256]], loop_orders: [ij, ji]}
    """
    times = {(1, "ij"): 1, (1, "ji"): 16, (2, "ij"): 8, (2, "ji"): 2}
    stored(job, lambda t: times[t.case.tile[0], t.case.loop_order] * int(t.device[-1]))

    def means(by, best=False):
        found = farm.compare(by=by, best=best)
        assert found.ok
        return {row[by]: round(row["geometric_mean"], 9) for row in found.means.to_pylist()}

    assert means("loop_order") == {"ij": 2, "ji": 4}
    assert means("loop_order", best=True) == {"ij": 1, "ji": 2}
    assert means("device") == means("device", best=True) == {"ascend910b1": 1, "ascend910b3": 3}
    with pytest.raises(farm.InputError, match="differ in kernel: it has only 'tiled'"):
        means("kernel")


def test_by_an_axis_keeps_layouts_apart_and_fits_long_names(stored, workspace):
    name = "a_profile_whose_name_is_far_too_long_for_a_column"
    (workspace / "mine.yaml").write_text(f"extends: ascend910b3\nname: {name}")
    job = """
    devices: [ascend910b1, mine.yaml]
    sweeps: {op: fill, shapes: [[64, 64]], loop_orders: [ij, ji], params: {layout: [ij, ji]}}
    """
    stored(job, lambda t: 1 if t.case.loop_order == t.case.params["layout"] else 9)
    text = page(farm.compare(by="loop_order"))
    head = "(simulated time) loop_order geometric mean worst compared slower"
    assert f"ascend910b1 {head} ij 1.000 1.000 1 0 ji 9.000 9.000 1 1" in text
    assert f"ascend910b1, layout=ji {head} ji 1.000 1.000 1 0 ij 9.000 9.000 1 1" in text
    assert f"{name} 1.000 1.000 2 0" in page(farm.compare(by="device"))


def test_an_unchecked_trial_hides_no_earlier_failure(stored):
    unchecked = listed({"status": "unchecked", "runtime_us": 1.0}, 2)
    first = stored(JOB, unchecked)
    failed = stored(JOB, listed({"status": "failed", "reason": "planted"}, 2))
    assert farm.compare(first, failed).counts["failing"] == 1
    stored(JOB, unchecked)
    assert "1.00 us -> failed: planted" in page(farm.compare(first))
    exported = farm.export(first)
    assert exported.trials["tile"].to_pylist() == ["[2,256]"]
    assert exported.notes == ("1 unchecked trial failed in another run: left out",)


def test_notes_say_what_the_verdicts_do_not_cover(stored):
    once, elsewhere = measured(10, None), measured(10, 0.1) | {"profile_digest": "another"}
    partial = stored(JOB, listed(10, once, measured(10, 0.1), 10), finished=False)
    assert farm.compare("latest").notes[0].startswith("A and B are the same")
    stored(JOB, listed({"status": "unchecked", "runtime_us": 10.0}, once, elsewhere, None, "error"))
    text = page(farm.compare(partial))
    interrupted = f"run {partial} is unfinished, with 4 of 12 trials"
    for note in (
        interrupted,
        "B did not check the values of 1 trial",
        "1 trial that A lacks failed in B",
        "the noise of 1 trial is unknown",
        "B measured 1 trial with other hardware",
        "B lacks 1 trial of problems where it has new ones",
    ):
        assert f"note: {note}" in text
    assert interrupted in farm.export(partial).notes
