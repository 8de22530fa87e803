"""Each result says how far times of its kind have been from a board's."""

from pathlib import Path

import pytest

import farm
from farm.device_sim import load_profile
from farm.kernels.trust import family_of, trust_in
from farm.ops import OPS

JOB = """
verify: none
sweeps:
  - {name: sum, op: add, shapes: [[64, 64]], tiles: [8, 64], params: {dispatch: [static, pypto]},
     count: 3}
  - {name: index, op: fill, shapes: [[64, 64]], tiles: [8, 64], count: 1}
"""


def test_only_ops_with_no_published_timings_lack_a_family():
    assert {name for name in OPS if family_of(name) == "other"} == {"fill", "qr"}


def test_an_owners_time_error_replaces_that_of_a_kind(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: ascend910b3\ntime_error: 0.5")
    assert trust_in(load_profile(tmp_path / "mine.yaml"), "matmul", "static").time_error == 0.5
    assert trust_in(load_profile("ascend910b3"), "matmul", "static").time_error < 0.1


@pytest.mark.slow
def test_the_error_of_its_kind_reaches_every_page(workspace, warm_starts, command):
    Path("job.yaml").write_text(JOB)
    page = command("submit", "--local", "job.yaml").stdout
    chip = load_profile("ascend910b3")
    errors = [trust_in(chip, "add", dispatch).board_error for dispatch in ("static", "pypto")]
    assert errors[0] != errors[1]
    for view in ("results", "totals"):
        found = farm.query(f"SELECT board_error FROM {view} ORDER BY op, runtime_us")
        assert found["board_error"].to_pylist() == [*errors, None]
    assert all(f"typically {error:.0%} from a board's" in page for error in errors)
    assert "no board data is on record" in page and "? means no" in " ".join(page.split())
    assert farm.explain(op="add", shape=[64, 64]).board_error == errors[0]
    assert "no board data" in command("explain", "--op", "fill", "--shape", "64x64").stdout
