"""What the report says, read from its HTML and its figures' JSON. No browser is needed."""

import json
import re
from html import unescape
from pathlib import Path

import pytest

import farm
from farm.report.charts.tile_axes import grid
from farm.store.store import Store

pytestmark = pytest.mark.usefixtures("workspace")

SIZES = """
verify: none
sweeps:
  - {op: rms_norm, dtypes: bf16, shapes: {i: [1, 8, 2048], j: 1024}, tiles: {i: [1, 8], j: 1024}}
"""


def report():
    """The page's text by section, of which the opening is "", and its figures."""
    html = farm.write_report(output="page").read_text(encoding="utf-8")
    _, *parts = re.split("<h2[^>]*>(.*?)</h2>", f"<h2></h2>{html[html.index('</nav>') :]}")
    plain = [unescape(re.sub("(<[^>]*>|\n)+", "|", part.split("<script")[0])) for part in parts]
    figures = json.loads(re.search('type="application/json">(.*?)</script>', html)[1])
    return dict(zip(plain[::2], plain[1::2], strict=True)), figures


def submit(text):
    Path("job.yaml").write_text(text)
    return farm.submit("job.yaml", local=True)


def stored_files():
    return {file: file.read_bytes() for file in Store().path.rglob("*.parquet")}


def test_it_opens_with_the_winners_from_the_longest(record):
    rows = [
        ("a", [8, 8], "[2,8]", 3.0),
        ("b", [64, 8], "[4,8]", 20.0),
        ("b", [64, 8], "[8,8]", 9.0),
    ]
    record([dict(zip(("problem_id", "shape", "tile", "runtime_us"), r, strict=True)) for r in rows])
    opening = report()[0][""]
    assert "2 problems of add, simulated on ascend910b3." in opening
    assert "add 64x8 float32|tile [8,8], order ij|9.00 us simulated|add 8x8 float32" in opening


@pytest.mark.parametrize(
    ("op", "rank", "tiles", "choices", "names"),
    [
        ("softmax", 2, [[1, 64], [2, 128]], [{}, {}], ("rows (i)", "columns (j)")),
        ("add", 1, [[64], [128]], [{}, {}], ("", "elements (i)")),
        ("rope", 3, [[1, 2, 64], [2, 4, 64]], [{}, {}], ("tokens (i)", "heads (j)")),
        ("attention", 5, [[16, 64], [32, 128]], [{}, {}], ("queries (i)", "keys (j)")),
        (
            *("matmul", 3, [[[16, 16], [64, k], [n, n]] for k, n in ((64, 16), (128, 32))]),
            *([{}, {}], ("k in L1 (k1)", "n in L0 (n0)")),
        ),
        ("k.py:op", 2, [[], []], [{"M": 1, "N": 8, "K": 4}, {"M": 2, "N": 4, "K": 4}], ("M", "N")),
    ],
)
def test_a_maps_axes_are_named_by_what_they_cut(op, rank, tiles, choices, names):
    texts = {"tiles": [*map(json.dumps, tiles)], "choices": [*map(json.dumps, choices)]}
    down, across, cells = grid({"op": op, "rank": rank, "ids": ["a", "b"], **texts})
    assert (down[0], across[0]) == names and sorted(cells.values()) == ["a", "b"]


def test_a_guided_search_is_drawn_as_its_spread_and_not_as_a_map():
    submit("verify: none\nsweeps: [{op: add, shapes: [512, 512], search: guided, budget: 12}]")
    sections, (_, spread, _) = report()
    sql = "SELECT min(runtime_us) AS us FROM results GROUP BY program_hash ORDER BY us"
    times_us = farm.query(sql)["us"].to_pylist()
    assert sorted(spread["data"][0]["x"]) == pytest.approx([us / times_us[0] for us in times_us])
    assert f"|{times_us[1]:.2f}|" in sections["Searches"]
    assert not sections.keys() & {"Tiles", "Loop orders"}


def test_the_dispatch_table_is_the_commands_and_the_report_stores_nothing():
    run_id = submit(SIZES).run_id
    before = stored_files()
    sketch = report()[0]["Dispatch"]
    assert stored_files() == before
    assert "|1|8|1.00x|tile [1,1024]" in sketch and "|2048|2048|1.00x|tile [8,1024]" in sketch
    for within in (1000, 10):  # the later table replaces the earlier
        ranges = farm.dispatch(over="i", within=within, local=True).ranges.to_pylist()
    before = stored_files()
    table = report()[0]["Dispatch"]
    assert stored_files() == before and len(ranges) == 2 and table.count("--within") == 1
    assert all(f"|{r['low']}|{r['high']}|{r['worst_slowdown']:.2f}x|" in table for r in ranges)
    Store().remove_run(run_id)
    assert not any(file.parent.name == "dispatches" for file in stored_files())


def test_the_leaderboard_ranks_candidates_and_gives_the_others_cause(record):
    usual = {"is_candidate": True, "problem_params": [], "tile": "[]", "built_in_us": 4.0}
    wrong = {"status": "failed", "reason": "3 values are wrong", "runtime_us": 1.0}
    rows = [{"kernel": "slow.py:k", "runtime_us": 8.0}, {"kernel": "fast.py:k", "runtime_us": 2.0}]
    record([usual | row for row in (*rows, wrong | {"kernel": "wrong.py:k"})])
    sections, (roofline, *_) = report()
    assert "fast.py:k|2.00 us|the built-in kernel|4.00 us|slow.py:k|8.00 us" in sections[""]
    assert "|1|trial001|passed|2.00|2.00x|fast.py:k|2|trial000|" in sections["Leaderboard"]
    assert "|wrong.py:k|failed|wrong values|3 values are wrong|" in sections["Leaderboard"]
    assert [name["plain"] for name in roofline["names"]] == ["fast.py:k", "slow.py:k"]


def test_a_step_opens_with_each_devices_total_and_its_costliest_rows():
    sweeps = [
        {"op": "add", "name": name, "count": count, "shapes": [8, 64], "tiles": [[rows, 64]]}
        for name, count, rows in (("rare", 1, 8), ("common", 30, 4))
    ]
    devices = ["ascend910b3", "ascend910b1"]
    submit(
        json.dumps({"verify": "none", "devices": devices, "sweeps": sweeps, "untimed": ["a scan"]})
    )
    opening = report()[0][""]
    totals = farm.query("SELECT device, sum(total_us) AS us FROM totals GROUP BY ALL").to_pylist()
    assert all(
        f"|{row['device']}|{row['us']:,.2f} us simulated, incomplete|" in opening for row in totals
    )
    assert "a scan" in opening
    assert len(totals) == 2 and opening.index("|common|") < opening.index("|rare|")


def test_a_short_kernel_opens_with_the_launch_that_explain_names():
    submit("verify: none\nsweeps: [{op: add, shapes: [8, 256], tiles: [[1, 256]]}]")
    found = farm.explain(farm.query("FROM best")["trial_id"][0].as_py())
    opening, share = report()[0][""], found.launch_us / found.runtime_us
    assert found.bound == "launch" and "aiv_mte2" not in opening
    assert f"|launching|{found.launch_us:.2f} us, {share:.0%}|" in opening


def test_a_steps_counts_add_up_and_its_total_is_never_folded():
    sweeps = [{"name": f"s{n}", "op": "add", "tiles": [[8, 64]]} for n in range(31)]
    sweeps = [sweep | {"shapes": [8, 64 << n % 2], "count": 2} for n, sweep in enumerate(sweeps)]
    sweeps.append({"op": "all_reduce", "shapes": [8, 64], "params": {"cards": 2}, "count": 1})
    submit(json.dumps({"verify": "none", "sweeps": sweeps}))
    text = "".join(report()[0].values())
    assert "The 32 rows are 3 problems" in text and "Communication (1 problem)" in text
    assert "The values of 2 winners" in text and "|board x| times" in text and "`" not in text
    html = Path("page.html").read_text(encoding="utf-8")
    assert html.count("<tr class=more>") == 2 and "<tr><td>total<" in html


def test_each_kernel_of_a_roofline_has_its_own_colour(record):
    record([{"kernel": f"k{n}", "runtime_us": n + 1.0} for n in range(14)])
    marks = [trace["marker"] for trace in report()[1][0]["data"] if "marker" in trace]
    assert len({mark["color"] for mark in marks}) == len(marks) == 13
