import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import farm
from farm.cli import app
from farm.device_sim import Builder, load_profile
from farm.device_sim.hazards import check_hazards
from farm.device_sim.values import run_program
from farm.devices.simulated import SimulatedDevice
from farm.devices.workbench import Workbench
from farm.jobs.job import load_job
from farm.kernels import kernels_of, tiled_of
from farm.kernels.ai_cpu import AiCpuKernel
from farm.kernels.qr.householder import householder_qr
from farm.ops import OPS
from farm.ops.qr.judging import matrices

QR, CHIP = OPS["qr"], load_profile("ascend910b3")
KINDS = ("normal", "large", "special", "zero", "rank_deficient", "scaled")
SHAPES = [(70, 37), (21, 50), (1, 1), (9, 1), (1, 9), (2, 1, 2, 1, 1, 3, 18, 18)]
EMPTY = [(0, 4), (4, 0), (0, 0), (0, 3, 3), (2, 40, 0)]


def run(kernel, shape, dtype="float32", tile=(8, 16, 16), **params):
    case = tiled_of(QR).case(shape, dtype, tile if kernel == "blocked" else (), **params)
    return Workbench().run(kernels_of(QR)[kernel], case, SimulatedDevice(CHIP), verify=True)


def factors(kernel, case, a):
    if kernel == "blocked":
        return run_program(tiled_of(QR).program(case, CHIP), [a])
    results = [np.empty(operand.shape, a.dtype) for operand in QR.outputs(case)]
    householder_qr(a, *results)
    return results


EVERY = [("blocked", "float32"), *(("aicpu", dtype) for dtype in QR.dtypes)]


@pytest.mark.parametrize(("kernel", "dtype"), EVERY)
@pytest.mark.parametrize("some", [True, False])
def test_every_kind_of_matrix_passes(kernel, dtype, some):
    for shape, kind in [(s, k) for s in SHAPES for k in KINDS] + [(s, "scaled") for s in EMPTY]:
        outcome = run(kernel, shape, dtype, some=some, inputs=kind)
        assert outcome.status == "passed", (shape, kind, outcome.reason)
        assert outcome.runtime_us > 0


@pytest.mark.parametrize(("kernel", "dtype"), EVERY)
@pytest.mark.parametrize("shape", [(3, 20, 12), (12, 20), (7, 7), (3, 0)])
def test_the_factors_are_lapacks_with_their_signs(kernel, dtype, shape):
    case = tiled_of(QR).case(shape, dtype, (8, 16, 16), some=False)
    a = matrices(case, 1)
    expected = np.linalg.qr(a.astype(np.promote_types(dtype, "float64")), mode="complete")
    for got, wanted in zip(factors(kernel, case, a), expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=100 * np.finfo(dtype).eps, rtol=0)


def test_random_tiles_pass_and_have_no_hazards():
    random = np.random.default_rng(0)
    for _ in range(25):
        shape = random.integers(1, [4, 120, 120]).tolist()
        tile = [int(random.choice([1, 3, 8, 16, 40])), *(16 * random.integers(1, 5, 2)).tolist()]
        params = {
            "some": bool(random.integers(2)),
            "cores": int(random.choice([1, 3, 20])),
            "buffers": int(random.integers(1, 3)),
            "dispatch": str(random.choice(["static", "pypto", "blocks"])),
        }
        outcome = run("blocked", shape, tile=tile, **params)
        assert outcome.status == "passed", (shape, tile, params, outcome.reason)
        check_hazards(tiled_of(QR).program(tiled_of(QR).case(shape, tile=tile, **params), CHIP))


def test_a_panel_too_tall_for_ub_is_refused_with_a_tile_that_works():
    outcome = run("blocked", (9000, 20), tile=(16, 128, 32))
    assert (outcome.status, outcome.rule) == ("invalid", "ub_capacity")
    nearest = json.loads(outcome.reason.rpartition(" ")[2])
    assert nearest[0] == 4
    assert run("blocked", (9000, 20), tile=nearest, inputs="scaled").status == "passed"


@pytest.mark.parametrize("shape", [(1024, 1024), (30000, 8), (3, 500), (1, 1), (0, 5)])
def test_automatic_tiles_are_legal(shape):
    case = tiled_of(QR).case(shape)
    for tile in tiled_of(QR).auto_tiles(case, CHIP):
        assert tiled_of(QR).refusal(replace(case, tile=tile), CHIP) is None


def test_refusals_name_their_rule():
    assert run("blocked", (8, 8), "double").rule == "kernel_dtype"
    assert run("blocked", (64, 64), tile=(8, 24, 16)).rule == "cube_alignment"
    assert run("aicpu", (10**6, 10**6)).rule == "memory_capacity"


def test_aicpu_is_timed_from_the_assumed_rate():
    chip = CHIP.replace(ai_cpu_gflop_per_s=2, ai_cpu_launch_us=7)
    outcome = Workbench().run(
        kernels_of(QR)["aicpu"], tiled_of(QR).case([300, 300]), SimulatedDevice(chip), verify=False
    )
    assert outcome.runtime_us == pytest.approx(7 + 8 / 3 * 300**3 / 2e3)
    assert "assumed" in outcome.warnings[0]
    assert CHIP.basis["ai_cpu_gflop_per_s"] == "assumed"


def drop_smallest_column(a, q, r):
    r[:, np.abs(a).max(axis=0).argmin()] = 0


def stretch_q(a, q, r):
    q *= 1.001
    r /= 1.001


def swap_columns_of_q(a, q, r):
    q[:, [0, 1]], r[[0, 1]] = q[:, [1, 0]], r[[1, 0]]


def leave_nan(a, q, r):
    q[-1, -1] = np.nan


def flip_signs(a, q, r):
    q[:, 2] *= -1
    r[2] *= -1


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (drop_smallest_column, "QR is not A"),
        (stretch_q, "Q is not orthogonal"),
        (swap_columns_of_q, "R is not triangular"),
        (leave_nan, "q[29, 19] is nan"),
        (flip_signs, None),
    ],
)
def test_each_property_is_checked_and_signs_are_free(change, reason):
    def kernel(*arrays):
        householder_qr(*arrays)
        change(*arrays)

    changed = AiCpuKernel("aicpu", kernel, like=tiled_of(QR))
    outcome = Workbench().run(
        changed, changed.case((30, 20), inputs="scaled"), SimulatedDevice(CHIP)
    )
    assert outcome.status == ("failed" if reason else "passed")
    assert reason is None or (outcome.reason.startswith(reason) and ";" not in outcome.reason)


def test_a_blocked_kernel_that_forgets_to_accumulate_fails(monkeypatch):
    mmad = Builder.mmad
    monkeypatch.setattr(Builder, "mmad", lambda *args, accumulate: mmad(*args, accumulate=0))
    assert run("blocked", (70, 37)).status == "failed"


def test_a_blocked_kernel_without_barriers_has_a_hazard(monkeypatch):
    monkeypatch.setattr(Builder, "barrier", lambda self: None)
    with pytest.raises(farm.FarmError, match=r"never written|race"):
        check_hazards(tiled_of(QR).program(tiled_of(QR).case((70, 37), tile=(8, 16, 16)), CHIP))


def test_the_shipped_sweep_has_aicpu_once_per_problem():
    trials = list(load_job(Path(__file__).parents[2] / "configs" / "qr_sweep.yaml").trials())
    on_cpu = [trial for trial in trials if trial.kernel == "aicpu"]
    assert sorted(t.problem_id for t in on_cpu) == sorted({t.problem_id for t in trials})
    assert {trial.case.tile for trial in on_cpu} == {()}


@pytest.mark.slow
def test_the_commands_take_both_kernels(tmp_path, warm_starts):
    job, store = tmp_path / "job.yaml", tmp_path / "store"
    job.write_text(
        """sweeps:
  - op: qr
    kernel: [aicpu, blocked]
    shapes: {m: [0, 40], n: 24}
    dtypes: [fp32, double]
    tiles: {panel: [4, 8, 16], i: 16, j: 16}
    where: panel > 4
    params: {buffers: [1, 2]}
"""
    )
    assert farm.dry_run(job, store=store).refusals == {"kernel_dtype": 8}
    counts = farm.submit(job, store=store, local=True, workers=1).counts
    assert (counts["passed"], counts["invalid"], sum(counts.values())) == (12, 8, 20)
    rows = farm.query("FROM results", store=store).to_pylist()
    assert sum("assumed" in " ".join(row["warnings"] or ()) for row in rows) == 4

    def output(*words):
        result = CliRunner().invoke(app, [*words, "--store", str(store)])
        assert result.exit_code == 0, result.output
        return " ".join(result.output.split())

    assert "kernel=aicpu, timed from an assumed rate" in output("summary")
    for row in rows:
        time = f"{row['runtime_us']:,.2f} us" if row["runtime_us"] else "kernel_dtype"
        assert time in output("explain", row["trial_id"])
