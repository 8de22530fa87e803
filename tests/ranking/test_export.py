import shutil
from pathlib import Path

import pytest

import farm
from farm.jobs import load_job

EXAMPLES = Path(__file__).parents[2] / "examples"


def scattered(trial):
    return 1 + int(trial.trial_id[:6], 16)


def rerun(found, path):
    path.write_text(found.job())
    return list(load_job(path).trials())


def test_identical_programs_count_once_and_failures_never(stored):
    results = {
        1: {"runtime_us": 1.0, "status": "failed"},
        2: {"runtime_us": 2.0, "program_hash": "x", "status": "unchecked"},
        3: {"runtime_us": 2.0, "program_hash": "x"},
        4: 3,
        5: 4,
    }
    job = "sweeps: {op: add, shapes: [[64, 256]], tiles: {i: {from: 1, to: 5}, j: 256}}"
    stored(job, lambda trial: results[trial.case.tile[0]])
    found = farm.export(top=2)
    assert found.trials["tile"].to_pylist() == ["[3,256]", "[4,256]"]
    assert "pypto.set_vec_tile_shapes(3, 256)\n" in found.pypto()
    with pytest.raises(farm.InputError, match="built-in simulated matmul"):
        found.catlass()


def test_across_takes_the_best_worst_case_of_those_usable_everywhere(stored):
    times = {16: (1, "invalid"), 32: (1.1, 90), 48: (2, 20), 64: (2.5, 10)}
    job = """sweeps:
      op: matmul
      shapes: {m: [64, 128], k: 64, n: [64, 128]}
      tiles: {m0: [16, 32, 48, 64], k0: 16, n0: 16}"""
    stored(job, lambda t: times[t.case.tile[0][0]][t.case.shape[0] == 128])
    rows = farm.export(across="m").trials.to_pylist()
    assert len(rows) == 4
    assert {(row["tile"][:4], row["worst_slowdown"]) for row in rows} == {("[[48", 2)}
    assert set(farm.export(across="n").trials["slowdown"].to_pylist()) == {1}
    with pytest.raises(farm.InputError, match="Valid: shape, m, k, n"):
        farm.export(across="j")


def test_settings_are_in_each_targets_order_and_name_what_is_lost(stored):
    job = """sweeps:
      op: matmul
      shapes: [[512, 512, 512]]
      tiles: [[[16, 32], [48, 96, 192], [64, 128]]]
      loop_orders: nmk
      params: {swizzle: 3, split_k: 2}"""
    stored(job, scattered)
    catlass, pypto = farm.export().catlass(), farm.export().pypto()
    assert "L1TileShape = GemmShape<32, 128, 96>;" in catlass
    assert "L0TileShape = GemmShape<16, 64, 48>;" in catlass
    assert "Swizzle<3, 1>" in catlass
    assert "cannot set split_k=2, k1b=192." in catlass
    assert "shapes([16, 32], [48, 96, 192], [64, 128], enable_split_k=True)" in pypto
    assert "cannot set split_k=2, swizzle=3, loop_order=nmk, dispatch=static." in pypto


def test_the_job_names_the_same_trials_from_any_folder(stored, workspace):
    (workspace / "mine.yaml").write_text("extends: ascend910b3\nclock_mhz: 1000\n")
    job = """
    devices: [ascend910b1, mine.yaml]
    seed: 7
    sweeps:
      - {op: softmax, shapes: [[64, 256]], tiles: {i: [1, 2, 4], j: 256}, loop_orders: [ij, ji],
         params: {buffers: [1, 2], axis: 0}, rtol: 0.00001}
      - {op: fill, shapes: [[64, 64]]}
    """
    stored(job, scattered)
    found = farm.export(top=2)
    (workspace / "elsewhere").mkdir()
    trials = rerun(found, workspace / "elsewhere/top.yaml")
    ids = found.trials["trial_id"].to_pylist()
    known = farm.query("FROM results WHERE list_contains(?, trial_id)", [ids])
    assert sorted(t.fingerprint for t in trials) == sorted(known["fingerprint"].to_pylist())


def test_the_job_of_a_users_kernel_keeps_its_slots(stored, workspace):
    for name in ("ffn.py", "ffn_op.py"):
        shutil.copy(EXAMPLES / name, workspace)
    stored((EXAMPLES / "ffn.yaml").read_text(), lambda t: 1e9 if t.as_written else scattered(t))
    found = farm.export(top=2)
    assert found.job().count("slots: ") == 2
    assert found.pypto().count(" = [") == 2
