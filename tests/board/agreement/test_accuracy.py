"""A few dozen published board timings, so that no change loses accuracy unnoticed.

Each row of published/times.csv names its source. Most were in the fit, so these bounds guard
against a change and are no claim: docs/accuracy.md has the figures from rows that were left out. A
fit is judged as a whole, so no bound here is on a single row or series.
"""

from pathlib import Path
from statistics import median

import pytest

import farm


@pytest.fixture(scope="module")
def validation():
    return farm.validate(Path(__file__).with_name("published") / "times.csv")


def test_the_rows_stay_close_as_a_whole(validation):
    assert not validation.skipped
    assert validation.overall["median_error"] < 0.10
    assert validation.overall["p90_error"] < 0.30
    assert median(series["median_error"] for series in validation.series) < 0.12


def test_the_sweeps_keep_their_order_as_a_whole(validation):
    assert validation.overall["pair_accuracy"] >= 0.90
    assert median(problem["regret_top1"] for problem in validation.problems) < 0.05
