import shutil
from pathlib import Path

import pytest

import farm
from farm.jobs.job import load_job
from farm.report.text.shortlist import shortlist_lines

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[3] / "examples"


def in_pypto(sweep):
    """An export for PyPTO keeps the times that a test gives to this job's trials."""
    return f"sweeps: {{{sweep}, params: {{target: pypto}}}}"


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
    job = in_pypto("op: add, shapes: [[64, 256]], tiles: {i: {from: 1, to: 5}, j: 256}")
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


def test_settings_for_a_boards_times_name_what_is_lost(stored):
    job = """sweeps:
      op: matmul
      shapes: [[512, 512, 512]]
      tiles: [[[16, 16], [48, 96], [64, 64]]]
      loop_orders: nmk
      params: {swizzle: 3, split_k: 2, cores: 8}"""
    stored(job, scattered)
    Path("times.csv").write_text(f"trial_id,time_us\n{farm.export().trials['trial_id'][0]},5")
    found = farm.export(times="times.csv")
    catlass, pypto = found.catlass(), found.pypto()
    assert "L1TileShape = GemmShape<16, 64, 96>;" in catlass
    assert "L0TileShape = GemmShape<16, 64, 48>;" in catlass
    assert "Swizzle<3, 1>" in catlass
    assert "cannot set cores=8." in catlass
    assert "shapes([16, 16], [48, 96], [64, 64], enable_split_k=True)" in pypto
    assert "cannot set cores=8, split_k=2, swizzle=3, loop_order=nmk," in pypto


def test_the_job_names_the_same_trials_from_any_folder(stored, workspace):
    (workspace / "mine.yaml").write_text("extends: ascend910b3\nclock_mhz: 1000\n")
    job = """
    devices: [ascend910b1, mine.yaml]
    name: "a: [b] # \\x7f\\x85"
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
    assert load_job(workspace / "elsewhere/top.yaml").name == "a: [b] # \x7f\x85_top"
    ids = found.trials["trial_id"].to_pylist()
    known = farm.query("FROM results WHERE list_contains(?, trial_id)", [ids])
    assert sorted(t.fingerprint for t in trials) == sorted(known["fingerprint"].to_pylist())


def test_equal_times_are_ranked_as_the_best_view_ranks_them(stored):
    job = "sweeps: {op: add, shapes: {i: [64, 65, 66], j: 256}, tiles: {i: [1, 2, 3, 4], j: 256}}"
    stored(job, lambda trial: {"runtime_us": 1.0, "program_hash": trial.trial_id[::-1]})
    best = farm.query("FROM best ORDER BY shape")["trial_id"]
    assert farm.export(top=1).trials["trial_id"].to_pylist() == best.to_pylist()


def test_across_names_the_worst_shape_and_has_passed_only_if_all_have(stored):
    results = {(64, 1): {"runtime_us": 1.0, "status": "unchecked"}, (128, 1): 3, (128, 2): 2}
    job = in_pypto("op: add, shapes: {i: [64, 128], j: 256}, tiles: {i: [1, 2], j: 256}")
    stored(job, lambda trial: results.get((trial.case.shape[0], trial.case.tile[0]), 9))
    found = farm.export(across="i", device="Ascend910B3")
    assert "1.50x the fastest, unchecked, worst on 128x256" in found.pypto().replace("\n#", "")
    lines = list(shortlist_lines(found._rows.to_pylist(), 80))
    assert " ".join(" ".join(lines).split()).endswith("worst on 128x256, unchecked")
    assert "some problems of add have no other j to span" in farm.export(across="j").notes


OWN_KERNEL = """
import pypto

@pypto.jit
def a_product_with_a_name_that_is_too_long_for_its_column(
    a: pypto.Tensor(), b: pypto.Tensor(), out: pypto.Tensor(), swizzle=4
):
    pypto.set_cube_tile_shapes([16 * swizzle] * 2, [16, 16], [16, 16])
    out[:] = pypto.matmul(a, b, pypto.DT_FP32)
"""
OWN_SWEEPS = """
  - op: matmul
    kernel: own.py:a_product_with_a_name_that_is_too_long_for_its_column
    shapes: [[64, 64, 64]]
    params: {swizzle: 1}  # the op's default, but not the kernel's
  - {op: add, kernel: pro_add.py:make_add, shapes: [[64, 512]], params: {buffers: 1}}
"""


def test_users_kernels_keep_their_slots_and_params(stored, workspace, warm_starts):
    for name in ("ffn.py", "ffn_op.py", "pro_add.py"):
        shutil.copy(EXAMPLES / name, workspace)
    (workspace / "own.py").write_text(OWN_KERNEL)
    job = (EXAMPLES / "ffn.yaml").read_text().replace("guided", "each") + OWN_SWEEPS
    stored(job, lambda t: 1e9 if t.as_written else scattered(t))
    found = farm.export(top=2)
    text, pypto = found.job(), found.pypto()  # the job's trial ids are checked as it is made
    assert text.count("slots: ") == pypto.count(" = [") == 2
    assert '"swizzle": 1' in text
    assert "\nswizzle = 1\n" in pypto and "\nbuffers = 1\n" in pypto
    lines = list(shortlist_lines(found._rows.to_pylist(), 80))
    assert max(map(len, lines)) <= 80 and "swizzle=1" in "".join(lines)


def test_a_param_that_is_text_stays_text(stored, workspace, warm_starts):
    (workspace / "own.py").write_text(OWN_KERNEL.replace("swizzle=4", "swizzle=4, mode='a'"))
    sweep = OWN_SWEEPS.partition("    params:")[0] + '    params: {mode: ["1", "true", 1]}'
    stored(f"sweeps:{sweep}", lambda trial: 1e9 if trial.as_written else scattered(trial))
    trials = rerun(farm.export(), workspace / "top.yaml")
    assert {trial.case.params["mode"] for trial in trials if not trial.as_written} == {
        "1",
        "true",
        1,
    }
