"""Each result says how far times of its kind have been from a board's, if any was like it."""

import json
from importlib import import_module
from math import exp
from pathlib import Path

import numpy as np
import pytest

import farm
from farm.device_sim import load_profile
from farm.kernels import tiled_of
from farm.kernels.likeness import Likeness
from farm.kernels.trust import family_of, trust_in, trust_in_trial, trust_text
from farm.ops import OPS

JOB = """
verify: none
sweeps:
  - {name: sum, op: maximum, shapes: [[64, 64]], tiles: [8, 64], dtypes: [fp16, int64], count: 3}
  - {name: index, op: fill, shapes: [[64, 64]], tiles: [8, 64], count: 1}
"""


def test_only_ops_with_no_published_timings_lack_a_family():
    assert {name for name in OPS if family_of(name) == "other"} == {"fill", "qr"}


def test_an_owners_time_error_replaces_that_of_a_kind(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: ascend910b3\ntime_error: 0.5")
    assert trust_in(load_profile(tmp_path / "mine.yaml"), "matmul", "static").time_error == 0.5
    assert trust_in(load_profile("ascend910b3"), "matmul", "static").time_error < 0.1


@pytest.mark.parametrize(
    ("op", "shape", "dtype", "params", "is_alike"),
    [
        ("softmax", [4096, 1024], "float32", {"cores": 8, "buffers": 3}, True),
        ("softmax", [1_000_000, 2], "float32", {}, False),  # no row on a 910B is that short
        ("softmax", [64, 150_000], "float32", {}, False),
        ("softmax", [4096, 1024], "float32", {"layout": "ji"}, False),
        ("softmax", [4096, 1024], "float32", {"dispatch": "pypto"}, False),
        ("silu", [3, 5], "float16", {}, True),  # every tiny problem is just a launch
        ("rope", [4096, 16, 128], "bfloat16", {}, True),
        ("rope", [4, 16, 128], "bfloat16", {}, False),
        ("matmul", [4096] * 3, "float16", {}, True),
        ("matmul", [4096] * 3, "float32", {}, False),
        ("matmul", [4096, 1 << 20, 4096], "float16", {}, False),
        ("attention", [8, 8, 1, 4096, 128], "float16", {}, True),
        ("attention", [1, 1, 1, 1 << 20, 128], "float16", {}, False),  # as many bytes as some rows
        ("matmul", [4096] * 3, "float16", {"bias": True}, False),
        ("matmul", [4096] * 3, "float16", {"loop_order": "kmn"}, False),
    ],
)
def test_only_a_problem_like_a_published_row_gets_a_range(op, shape, dtype, params, is_alike):
    case, chip = tiled_of(OPS[op]).case(shape, dtype, **params), load_profile("ascend910b3")
    trust = trust_in_trial(chip, op, case.params["dispatch"], case, OPS[op].minimum_bytes(case))
    assert [figure is not None for figure in trust.on_board.values()] == [is_alike] * 3


def test_the_words_for_a_range_and_for_an_earlier_releases_row():
    row = {"board_low": 0.8, "board_high": 1.4, "board_error": 0.2}
    assert trust_text(row, 50).endswith(
        "between 0.80 and 1.40 times the simulated time, here 40.0 to 70.0 us"
    )
    assert "median error of 20%" in trust_text(row | {"board_low": None, "board_high": None})


@pytest.fixture
def ranges(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return import_module("published.trust")


@pytest.mark.parametrize("sources", [1, 2, 6])
def test_a_range_holds_eight_in_ten_rows_of_a_source_that_it_never_saw(ranges, sources):
    """Each made-up source has an offset as large as its rows' scatter, and boards are slower."""
    chance, alike = np.random.default_rng(0), Likeness("plain", (20,), frozenset())

    def rows(kind, source):
        ratios = chance.normal(chance.normal(0.3, 0.1), 0.1, 20)
        return [ranges.Point(str(kind), str(source), ratio, alike) for ratio in ratios]

    seen = [row for kind in range(200) for source in range(sources) for row in rows(kind, source)]
    seen += [row for source in range(60) for row in rows("well known", source)]
    found = ranges.ranges_of(seen)
    held = [found[str(kind)].holds(row) for kind in range(200) for row in rows(kind, "new")]
    assert np.mean(held) == pytest.approx(0.8, abs=0.05)
    assert found["well known"].low == pytest.approx(exp(0.3 - 1.28 * 0.1 * 2**0.5), abs=0.05)


def test_a_row_that_is_far_off_vouches_for_no_problem(ranges):
    near, far = (
        ranges.Point("kind", "source", ratio, Likeness("plain", (place,), frozenset()))
        for ratio, place in ((0.1, 20), (1.0, 29))
    )
    known = ranges.ranges_of([near, near, far])["kind"]
    assert known.covers(near) and not known.covers(far)


@pytest.mark.slow
def test_the_range_of_its_kind_reaches_every_page(workspace, warm_starts, command):
    Path("job.yaml").write_text(JOB)
    page = " ".join(command("submit", "--local", "--all", "job.yaml").stdout.split())
    known = trust_in(load_profile("ascend910b3"), "maximum", "static").on_board
    for view in ("results", "totals"):
        found = farm.query(f"SELECT {', '.join(known)} FROM {view} ORDER BY op DESC, dtype")
        assert found.to_pylist() == [known, *[dict.fromkeys(known)] * 2]
    assert f"{trust_text(known)}; no board data is on record for 64x64 int64." in page
    assert "? means no" in page and "of the total that has board data comes to" in page
    summary = json.loads(command("summary", "--format", "json").stdout)
    assert known in [{name: row[name] for name in known} for row in summary]
    explained = farm.explain(op="maximum", shape=[64, 64], dtype="float16", tile=[8, 64])
    assert known.items() <= explained.to_dict().items()
    command("report", "-o", "report.html")
    low_us, high_us = (explained.runtime_us * known[end] for end in ("board_low", "board_high"))
    assert f"{low_us:.1f} to {high_us:.1f}" in Path("report.html").read_text()
    assert "no board data" in command("explain", "--op", "fill", "--shape", "64x64").stdout
