"""A job with counts, from its submission to every page that shows its step."""

import csv
import html
from pathlib import Path

import pytest

import farm
from farm.report.text.comparison import comparison_lines
from farm.report.text.summary import summary_lines

pytestmark = pytest.mark.usefixtures("workspace", "warm_starts")

JOB = """
verify: none
left_out: [the host]
sweeps:
  - {{name: "<b>up</b>", op: relu, count: {ups}, shapes: [[64, 256]], tiles: [[8, 256], [1, 8]]}}
  - {{name: gate, op: relu, count: 2, shapes: [[64, 256]], tiles: [[1, 8]]}}
  - {{name: down, op: add, count: 3, shapes: [[512, 512]], tiles: [{tile}]}}
"""


def submit(ups=10, tile=(8, 512)):
    Path("job.yaml").write_text(JOB.format(ups=ups, tile=list(tile)))
    run_id = farm.submit("job.yaml", local=True).run_id
    rows = farm.query("FROM history WHERE run_id = ?", [run_id]).to_pylist()
    return {row["tile"]: row["runtime_us"] for row in rows}


def test_the_summary_and_the_report_lead_with_the_step():
    times_us = submit()
    total_us = 10 * times_us["[8,256]"] + 2 * times_us["[1,8]"] + 3 * times_us["[8,512]"]
    text = "\n".join(summary_lines(farm.summary(), 100))
    page = farm.write_report(output="run.html").read_text()
    assert "<b>up" not in page
    page = html.unescape(page)
    for step in (text, page[: page.index('<h2 id="section1">')]):
        for part in ("<b>up</b>", "gate", f"{total_us:,.2f}", "simulated", "Left out: the host."):
            assert part in step
    assert "<b>up</b>, gate: relu 64x256" in page


def test_every_export_names_the_sweeps(command):
    submit()
    found = farm.export(top=1)
    assert found.trials["sweeps"].to_pylist() == [["down"], ["<b>up</b>", "gate"]]
    assert "# <b>up</b>, gate: relu 64x256" in found.pypto()
    assert 'name: "down"' in found.job()
    rows = csv.DictReader(command("export", "--top", "1", "--format", "csv").stdout.splitlines())
    assert [row["sweep"] for row in rows] == ["down", "<b>up</b>"]


def test_compare_gives_the_change_in_a_complete_total():
    times_us = submit()
    submit(ups=20)
    [change] = (found := farm.compare("latest~1")).totals
    assert change.b.total_us - change.a.total_us == pytest.approx(10 * times_us["[8,256]"])
    up, *others = change.sweeps.to_pylist()
    assert (up["b_us"], [row["sweep"] for row in others]) == (2 * up["a_us"], ["gate", "down"])
    assert f"simulated, {change.ratio - 1:+.1%}" in " ".join(comparison_lines(found, 200))
    assert "Sum of the kernels' times on " in " ".join(comparison_lines(found, 200))
    assert found.ok and "counts differ" in found.notes[-1]

    submit(tile=(512, 512))  # which UB cannot hold
    [change] = (found := farm.compare("latest~1")).totals
    assert (change.ratio, change.sweeps["b_us"][2].as_py()) == (None, None)
    assert "us (incomplete) simulated" in " ".join(comparison_lines(found, 200))


def test_the_winners_exported_as_a_job_are_the_same_step():
    submit(tile=(512, 512))
    Path("top.yaml").write_text(farm.export(top=1).job())
    farm.submit("top.yaml", local=True)
    found = farm.summary()
    assert found.steps[0].rows.select(["sweep", "count"]).to_pydict() == {
        "sweep": ["<b>up</b>", "gate"],
        "count": [10, 2],
    }
    assert found.left_out == ("the host", "down 512x512, which had nothing to export")


def test_compare_says_when_a_total_has_been_disproved():
    sweep = "op: gelu, count: 2, shapes: [[8, 64]], tiles: [[8, 64]]"
    for verify, more in (("none", ""), ("all", ", rtol: 0, atol: 0")):
        Path("job.yaml").write_text(f"verify: {verify}\nsweeps: [{{{sweep}{more}}}]")
        farm.submit("job.yaml", local=True)
    text = " ".join(comparison_lines(farm.compare("latest~1"), 200))
    assert "counts 1 winner now known to be wrong" in text
    assert "-> no time (incomplete)" in text
