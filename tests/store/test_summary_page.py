"""A summary fits a screen or two, and what it leaves out is never a failure or a warning."""

import pytest

import farm
from farm.report.rates import rate_text
from farm.report.text.summary import summary_lines


@pytest.fixture
def trial(row):
    def trial(size, status="passed", time_us=None, device="d", **columns):
        own = {"problem_id": f"{size}{device}", "shape": [size], "tile": "[8]", "loop_order": "i"}
        own |= {"params": "{}", "kernel": "tiled", "device": device}
        return row(f"t{size}{device}{status[0]}", status, time_us or size, **own | columns)

    return trial


def page(store, width=80, everything=False):
    lines = list(summary_lines(farm.summary(store=store.path), width, everything))
    assert max(map(len, lines)) <= width
    return lines


def test_each_problem_has_a_row_and_the_table_ends_the_page(store, record, trial):
    record(*(trial(size, time_us=us) for size, us in ((8, 3), (16, 40), (24, 1), (32, 7))))
    assert page(store)[-5:] == [
        "shape  dtype    time us  spread    abs err  trial  configuration",
        "16     float32    40.00    1.0x  unchecked  t16dp  [8] i",
        "32     float32     7.00    1.0x  unchecked  t32dp  [8] i",
        "8      float32     3.00    1.0x  unchecked  t8dp   [8] i",
        "24     float32     1.00    1.0x  unchecked  t24dp  [8] i",
    ]


def test_hundreds_of_problems_hide_no_failure_or_warning(store, record, trial):
    rows = [trial(size) for size in range(2, 302)]
    rows += [trial(n, "failed", reason=f"{n} of 999 values are wrong") for n in range(400, 440)]
    rows += [trial(500, "error", reason="k.py:3: NameError"), trial(1, warnings=["a race"])]
    run_id = record(*rows)
    lines = page(store)
    text = "\n".join(lines)
    assert len(lines) <= 60 and f"farm summary {run_id} --all" in text
    for part in ("and 39 more like it", "NameError", "warning: a race (of add 1 float32)"):
        assert part in text
    assert "No winner for 41 of 342 problems." in lines and "28 of 342 problems" in text
    assert "(40 failed, 1 error)" in lines[-1]
    solved = [int(line.split()[0]) for line in lines if line.endswith("[8] i")]
    assert solved == list(range(301, 278, -1))
    whole = "\n".join(page(store, everything=True))
    assert all(f" {row['trial_id']}" in whole for row in rows)


def test_a_run_with_no_winner_shows_its_causes_and_no_table(store, record, trial):
    record(
        *(trial(size, "invalid", rule="ub_capacity", reason="too large") for size in range(1, 51))
    )
    lines = page(store)
    assert len(lines) < 12 and "  ub_capacity: 50 trials, such as" in lines


def test_a_long_configuration_goes_under_its_row_unless_the_page_is_wide(store, record, trial):
    tile = "[[128,128],[1024,1024],[256,256],[1024,1024],[64,64]]"
    record(*(trial(size, tile=tile) for size in (8, 16, 24, 32)))
    assert page(store)[-1] == f"  * t8dp tile {tile}, order i"
    assert page(store, 120)[-1].startswith("8  ") and page(store, 120)[-1].endswith(f"{tile} i")


def test_devices_are_summed_over_the_problems_that_all_have_solved(store, record, trial):
    slow = [trial(8, time_us=10, device="a"), trial(16, time_us=20, device="a")]
    fast = [trial(8, time_us=5, device="b"), trial(16, time_us=7, device="b")]
    record(*slow, *fast, trial(24, time_us=99, device="b"))
    lines = page(store)
    assert lines[-2:] == ["  b  12.00 us  1.00x", "  a  30.00 us  2.50x"]
    sizes = [line.split()[0] for line in lines if line.endswith("[8] i")]
    assert sizes == ["24", "16", "16", "8", "8"]


def test_a_small_share_is_not_rounded_to_nothing():
    row = {"flop_per_s": None, "bytes_per_s": 3e9, "roof": "HBM"}
    assert rate_text(row | {"roof_share": 0.002}) == "3 GB/s, <1% of the HBM roof"
    assert rate_text(row | {"roof_share": 0.25}) == "3 GB/s, 25% of the HBM roof"


def test_failures_are_alike_only_in_one_place_and_wording(store, record, trial):
    file = "kernels/attention_variants/fused_add_v2.py"
    reasons = [f"{file}:6: element {n} is off by {by}" for n, by in ((7, "1e-05"), (8, "nan"))]
    reasons += [f"{file}:11: element 7 is off by 2", f"{file}:11: two programs write element 7"]
    record(*(trial(size, "failed", reason=reason) for size, reason in enumerate(reasons, 1)))
    lines = [line.strip() for line in page(store)]
    assert [reason in lines for reason in reasons] == [True, False, True, True]
    assert [line for line in lines if "like it" in line] == ["... and 1 more like it"]


def test_a_warning_and_a_refusal_name_their_device_among_several(store, record, trial):
    refused = trial(8, "invalid", device="b", rule="ub_capacity", reason="too large")
    record(*(trial(size) for size in range(2, 9)), trial(1, warnings=["a race"]), refused)
    lines = page(store)
    assert "  ub_capacity: 1 trial, such as this on b" in lines
    assert "  warning: a race (of add 1 float32 on d)" in lines
