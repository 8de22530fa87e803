"""A few dozen published board timings, so that no change loses accuracy unnoticed.

Each row of published/times.csv names its source. The rows were in the fit, so these bounds guard
against a change and are no claim: docs/accuracy.md has the figures from rows that were left out.
"""

from pathlib import Path

import pytest

import farm

BOUNDS = {
    "cat-b3-basic": 0.08,
    "bw-pypto-add": 0.07,
    "bw-pypto-mul": 0.07,
    "cat950-basic": 0.06,
    "catold-gemm-rm": 0.45,
    "bw-mul-ascendc": 0.09,
    "cb-softmax": 0.15,
    "cb-rms_norm": 0.16,
    "cb950-rms_norm": 0.20,
    "cb-gelu": 0.14,
    "cb-w8a16": 0.14,
    "ptoisa-fa-long": 0.12,
}


@pytest.fixture(scope="module")
def validation():
    return farm.validate(Path(__file__).with_name("published") / "times.csv")


def test_each_series_stays_as_close_as_it_was(validation):
    errors = {record["series"]: record["median_error"] for record in validation.series}
    assert errors.keys() == BOUNDS.keys() and not validation.skipped
    assert {name: error for name, error in errors.items() if error > BOUNDS[name]} == {}


def test_the_tile_sweep_keeps_its_order(validation):
    assert validation.overall["spearman"] >= 0.95
    assert validation.overall["regret_top1"] == 0


@pytest.mark.parametrize("series", ["bw-pypto-add", "bw-pypto-mul"])
def test_each_pypto_task_adds_what_it_does_on_the_board(validation, series):
    first, *_, last = (row for row in validation.rows if row["series"] == series)
    ours_us, board_us = (last[time] - first[time] for time in ("simulated_us", "time_us"))
    assert ours_us == pytest.approx(board_us, rel=0.25)
