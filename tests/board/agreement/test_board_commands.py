import json
import re
from pathlib import Path

import pytest

import farm
from farm.board.agreement import board_profile
from farm.board.agreement.predict import predict
from farm.board.times.board_file import read_board_file
from farm.device_sim import load_profile
from farm.jobs.job import load_job

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workspace", "warm_starts")]

START = load_profile("ascend910b4")
PLANTED = {"vector_launch_us": 1.6, "cube_launch_us": 0.6}  # factors


@pytest.fixture
def times(workspace):
    """Times from a board that differs from its profile in the planted constants."""
    planted = "".join(f"{name}: {getattr(START, name) * by}\n" for name, by in PLANTED.items())
    Path("truth.yaml").write_text(f"extends: ascend910b4\n{planted}")
    rows = [f"add;fp32;{n}x512;{t}x512;" for n in (2, 8, 64, 1024) for t in (1, 2)]
    rows += [
        f"matmul;fp16;{n}x{n}x{n};[[{t},{t}],[32,32],[{t},{t}]];"
        for n in (32, 64, 128, 256)
        for t in (16, 32)
    ]
    path = Path("times.csv")
    header = "op;dtype;shape;tile;time_us\n"
    path.write_text(header + "".join(f"{row}1\n" for row in rows))
    truth = map(predict, read_board_file(path, "truth.yaml").measurements)
    timed = (f"{row}{each.time_us:.6f}\n" for row, each in zip(rows, truth, strict=True))
    path.write_text(header + "".join(timed))
    return path


def test_calibrate_recovers_planted_constants(command, times):
    # Only the planted constants are free, which keeps the five fits quick.
    fixed = START.constants()
    free = {name: fixed.pop(name) for name in PLANTED}
    Path("start.yaml").write_text(json.dumps({"fitted": free, "assumed": fixed}))
    Path("boards").mkdir()
    page = command("calibrate", times, "-o", "boards/mine.yaml", "--device", "start.yaml").stdout
    assert max(map(len, page.splitlines())) <= 80
    before, after = map(float, re.findall(r"^(?:before|after) +16 +([\d.]+)%", page, re.M))
    assert after < 3 and after < before / 4
    Path("job.yaml").write_text(
        "devices: boards/mine.yaml\nsweeps: [{op: add, shapes: [[64]], tiles: [[64]]}]"
    )
    fitted = load_job("job.yaml").devices["mine"].chip
    for name, factor in PLANTED.items():
        assert getattr(fitted, name) == pytest.approx(getattr(START, name) * factor, rel=0.15)
    assert fitted.clock_mhz == START.clock_mhz


@pytest.fixture
def quick_fit(monkeypatch):
    monkeypatch.setattr(board_profile.Fit, "factors", lambda self: {})
    monkeypatch.setattr(board_profile, "constants_of", lambda *_: {"cube_launch_us": 7.5})
    monkeypatch.setattr(board_profile, "held_out", lambda rows, by: list(map(predict, rows)))


def test_a_profile_can_replace_the_one_that_it_started_from(times, quick_fit):
    Path("base.yaml").write_text("extends: ascend910b4\nhbm_gb_per_s: 1234.5678\n")
    Path("mine.yaml").write_text(
        "extends: base.yaml\nspecified: {cube_cores: 7}\nfitted: {issue_cycles: 9}"
    )
    start = load_profile("mine.yaml")
    farm.calibrate(times, "mine.yaml", device="mine.yaml")
    Path("base.yaml").unlink()
    written = load_profile("mine.yaml")
    assert written.constants() == start.constants() | {"cube_launch_us": 7.5}
    assert written.basis == start.basis | {"cube_launch_us": "fitted"}


def test_a_failed_calibration_keeps_the_old_profile(times, quick_fit, monkeypatch):
    Path("mine.yaml").write_text("old")
    Path("truth.yaml").write_text("fitted: {cube_launch_us: 2}\nextends: ascend910b4")
    monkeypatch.setattr(board_profile, "constants_of", lambda *_: {"cube_launch_us": -1})
    with pytest.raises(farm.InputError, match="cube_launch_us"):
        farm.calibrate(times, "mine.yaml", device="truth.yaml")
    with pytest.raises(farm.InputError, match=r"a built-in device has that name; try my-cpu"):
        farm.calibrate(times, "cpu.yaml")
    with pytest.raises(farm.InputError, match=r"ends in \.yaml"):
        farm.calibrate(times, times)
    header, *rows = times.read_text().splitlines()
    times.write_text("\n".join([header, *rows[:3] * 5]))
    with pytest.raises(farm.InputError, match=r"too few rows.* 3 different"):
        farm.calibrate(times, "mine.yaml")
    assert Path("mine.yaml").read_text() == "old"
    assert len(list(Path().iterdir())) == 3


def test_a_rows_repeats_are_left_out_with_it(times):
    rows = read_board_file(times).measurements[:5]
    folds = [row.source for row in board_profile._in_folds(rows * 2)]
    assert folds[:5] == folds[5:] and len(set(folds)) == 4


def test_validate_names_the_miss_and_the_skipped_rows(command, times):
    with times.open("a") as file:
        file.write("add;fp32;64x512;4x512;0.01\nconv;fp16;8;;1\nadd;fp32;512x512;512x512;1\n")
    page = command("validate", times, "--device", "truth.yaml").stdout
    assert max(map(len, page.splitlines())) <= 80
    assert "line 18" in page.partition("Worst misses\n")[2].splitlines()[0]
    assert "Skipped 2 rows" in page and "'conv'" in page and "refused" in page
    done = command("validate", times, "--device", "truth.yaml", "--format", "json")
    [series] = json.loads(done.stdout)
    assert series["rows"] == 17 and series["median_error"] < 1e-5
    assert "Skipped 2 rows" in done.stderr


def test_exported_results_read_back_with_no_error(command):
    Path("job.yaml").write_text(
        "devices: ascend910b4\nverify: false\nsweeps:\n- op: softmax\n  shapes: [[64, 512]]\n"
        "  tiles: [[1, 512], [8, 256]]\n  params: {cores: [2, 8]}\n"
    )
    farm.submit("job.yaml", local=True)
    sql = "SELECT *, runtime_us AS time_us FROM results"
    Path("times.csv").write_text(command("query", sql, "--format", "csv").stdout)
    found = farm.validate("times.csv")
    assert [row["error"] for row in found.rows] == pytest.approx([0] * 4, abs=1e-3)
    assert [row["rank"] for row in found.problems] == [1]


def test_the_documented_file_is_read_in_full():
    manual = (Path(__file__).parents[3] / "docs/board.md").read_text(encoding="utf-8")
    Path("times.csv").write_text(re.search(r"```csv\n(.*?)```", manual, re.S)[1])
    found = farm.validate("times.csv")
    assert [(row["series"], row["rows"]) for row in found.series] == [("gemm", 2), ("rows", 1)]
