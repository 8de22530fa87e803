import json

import pytest

import farm
from farm.device_sim import load_profile
from farm.devices import real_device
from farm.report.charts import run_charts

pytestmark = pytest.mark.slow

# 2 x 10 cores x 1000 MACs x 1 GHz = 20 TFLOP/s; L2 2 TB/s; HBM 0.1 TB/s; float32 1.28 TFLOP/s.
ROUND_PROFILE = """
extends: ascend910b3
cube_cores: 10
vector_cores: 20
clock_mhz: 1000
cube_half_macs_per_cycle: 1000
cube_float_macs_per_cycle: 250
l2_bytes_per_cycle: 1000
hbm_gb_per_s: 100
"""
CUBE = {"dtype": "float16", "aic_mac_ratio": 0.9}


@pytest.fixture
def on_round_profile(workspace, record):
    (workspace / "round.yaml").write_text(ROUND_PROFILE)
    usual = {"device": "round", "profile_digest": load_profile("round.yaml").digest}
    return lambda *rows: record([usual | row for row in rows], devices="[round.yaml]")


@pytest.mark.parametrize(
    ("row", "roof", "share", "kind", "intensity"),
    [
        (
            CUBE | {"flops": 10**8, "bytes": 10**6, "hbm_bytes": 10**5},
            "cube 16-bit",
            0.5,
            "hbm",
            1e3,
        ),
        (CUBE | {"flops": 10**7, "bytes": 10**6, "hbm_bytes": 8 * 10**5}, "HBM", 0.8, "hbm", 12.5),
        (CUBE | {"flops": 10**7, "bytes": 10**7, "hbm_bytes": 0}, "L2", 0.5, "l2", 1),
        ({"flops": 64 * 10**5, "bytes": 10**6, "hbm_bytes": 0}, "vector 32-bit", 0.5, "l2", 6.4),
        ({"flops": 0, "bytes": 10**6, "hbm_bytes": 5 * 10**5}, "HBM", 0.5, "hbm", None),
        ({"flops": 20_000, "bound": "ai_cpu"}, "AI CPU", 0.5, "minimum", 5),
        (  # float32 tensors, multiplied as float16
            {"kernel": "k.py:f", "aic_mac_ratio": 0.5, "flops": 10**8, "bytes": 10**6},
            *("cube 16-bit", 0.5, "l2", 100),
        ),
    ],
)
def test_the_limiting_roof_of_ten_microseconds(on_round_profile, row, roof, share, kind, intensity):
    on_round_profile(row)
    [chart] = farm.roofline().charts
    [point] = chart.points
    assert (point.roof, point.bytes_kind, chart.notes) == (roof, kind, ())
    assert (point.share, point.flop_per_byte) == pytest.approx((share, intensity))


def test_simulated_trials_come_near_their_roofs_and_stay_below(record, simulate):
    profile, cube_tile = load_profile("ascend910b3"), [[128, 128], [32, 128], [128, 128]]
    rows = [
        simulate(*trial, profile, cache=cache)
        for cache in ("cold", "warm")
        for trial in [
            *(("matmul", [2048] * 3, dtype, cube_tile) for dtype in ("int8", "float16", "float32")),
            ("add", [4096, 4096], "float16", [8, 1024]),
            ("add", [8192, 8192], "float32", [4, 1024]),
            ("softmax", [4096, 1024], "float32", [8, 1024]),
        ]
    ]
    record(rows)
    [chart] = farm.roofline().charts
    assert len(chart.points) == len(rows)
    assert all(0.1 < point.share <= 1 for point in chart.points)
    assert max(point.share for point in chart.points) > 0.7
    assert {"cube float32", "HBM", "L2"} <= {point.roof for point in chart.points}


def test_each_kernel_shows_its_best_checked_trial(record):
    record(
        [
            {"runtime_us": 9.0},
            {"runtime_us": 5.0},
            {"runtime_us": 1.0, "status": "failed"},
            {"runtime_us": 2.0, "status": "unchecked"},
            {"runtime_us": 7.0, "kernel": "other"},
        ]
    )
    assert [point.trial_id for point in farm.roofline().charts[0].points] == [
        "trial004",
        "trial001",
    ]


def test_a_profile_that_changed_or_moved_is_said(workspace, on_round_profile):
    on_round_profile({})
    (workspace / "moved").mkdir()
    moved = (workspace / "round.yaml").rename(workspace / "moved" / "round.yaml")
    [chart] = farm.roofline(output="lost").charts
    assert chart.points[0].roof is None and "--device" in chart.notes[0]
    assert farm.roofline(device=moved).charts[0].notes == ()
    moved.write_text(ROUND_PROFILE.replace("hbm_gb_per_s: 100", "hbm_gb_per_s: 50"))
    assert "has changed" in farm.roofline(device=moved).charts[0].notes[0]


def test_measured_points_use_the_minimum_and_name_other_hardware(record, monkeypatch):
    roofs = {"compute": {"FMA": 1e10}, "memory": {"L2": 1e10, "DRAM": 2e8}}
    monkeypatch.setattr(run_charts, "measure_roofs", lambda device: roofs)
    cpu = {"device": "cpu", "timing": "measured"}
    here = cpu | {"profile_digest": real_device("cpu").hardware().digest}
    record(
        [
            here | {"params": '{"cache":"warm"}'},
            here | {"kernel": "z", "params": '{"cache":"cold"}'},
        ]
    )
    [chart] = farm.roofline().charts
    found = [(point.bytes_kind, point.roof, round(point.share, 3)) for point in chart.points]
    assert found == [("minimum", "L2", 0.04), ("minimum", "DRAM", 2.0)]
    assert "other hardware" not in str(chart.notes)
    record([cpu])
    assert "other hardware" in str(farm.roofline().charts[0].notes)


def test_the_command_prints_and_writes_the_same_points(
    workspace, on_round_profile, command, warm_starts
):
    on_round_profile(CUBE | {"flops": 10**7, "bytes": 10**6, "hbm_bytes": 8 * 10**5})
    printed = command("roofline", "-o", "v1.2.html").stdout
    assert "10.00 12.5 hbm 1 TFLOP/s HBM 80.0%" in " ".join(printed.split())
    assert "simulated" in printed and "counted traffic" in printed
    assert json.loads((workspace / "v1.2.json").read_text()) == json.loads(
        json.dumps(farm.roofline().to_dict())
    )
    assert (workspace / "v1.2.html").exists()


def test_bad_input_is_named(record):
    record([{"status": "invalid", "runtime_us": None}])
    for arguments, message in [
        ({"output": "nowhere/x"}, "no folder"),
        ({"output": "."}, "is a folder"),
        ({"run": "zzz"}, "unknown run"),
        ({"script": "absent.py"}, "no file"),
        ({}, "no usable trial"),
    ]:
        with pytest.raises(farm.FarmError, match=message):
            farm.roofline(**arguments)
