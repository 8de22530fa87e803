"""A sweep is narrowed in chunks, whose size changes no trial."""

import random

import pytest

from farm.base.errors import InputError
from farm.jobs import cross_product, expansion
from farm.jobs.job import any_hardware, load_job

pytestmark = pytest.mark.slow

KERNEL = """
import pypto

def factory(tile=(8, 64), loop_order="ij", depth=1):
    @pypto.jit
    def kernel(a: pypto.Tensor(), b: pypto.Tensor(), out: pypto.Tensor()):
        pypto.set_vec_tile_shapes(*tile)
        out[:] = a + b
    return kernel
"""
ADD = {
    "op": ["add"],
    "shapes": ["[[8, 64], [4, 64]]", "{i: [4, 2], j: 64}", "[[64], [8, 64]]"],
    "dtypes": [None, "[fp16, fp32]"],
    "tiles": ["auto", "[[2, 64], [1, 64], [1, 1, 1, 1, 8]]", "{i: [4, 1, 2], j: [64, 32]}"],
    "loop_orders": [None, "[ji, ij]"],
    "params": [None, "{buffers: [1, auto], inputs: [normal, large]}"],
    "where": [None, None, "i < shape_i OR i = 1", "dtype = 'float32' AND shape[-1] = 64 AND i > 1"],
    "sample": [None, None, 3],
}
MATMUL = {
    "op": ["matmul"],
    "shapes": ["[[64, 64, 64], [2, 64, 64, 64]]"],
    "tiles": [
        "{m0: [16, 32], k0: 32, k1: 64, k1b: [64, 128], n0: 16}",
        "[[32,32],[32,64],[16,16]]",
    ],
    "params": [None, "{swizzle: [1, 3], b_trans: [false, true]}"],
    "where": [None, "m0 > 16 AND k1b = 64", "device = 'ascend910b1' AND NOT b_trans"],
    "sample": [None, 2],
}
OWN = ADD | {
    "kernel": ["mine.py:factory", "[mine.py:factory, tiled]"],
    "shapes": ADD["shapes"][:2],
    "tiles": ADD["tiles"][1:],
    "params": [None, "{depth: [1, 2], inputs: [normal, large]}"],
}
QR = {
    "op": ["qr"],
    "kernel": ["[aicpu, blocked]"],
    "tiles": ["[[16, 32, 16], [16, 16, 16]]"],
    "shapes": ["[[64, 32], [32, 32]]"],
    "where": [None, "m = 64"],
    "sample": [None, 2],
}
CPU = {
    "op": ["matmul"],
    "kernel": ["[blocked, blas]"],
    "shapes": ["[[64, 64, 64]]"],
    "tiles": ["{m0: [16, 32], k0: 32, n0: [16, 32]}"],
    "where": [None, "m0 > 16"],
    "sample": [None, 2],
}


def expanded(path):
    job = load_job(path, any_hardware)
    trials = [(trial.fingerprint, trial.sweep, trial.as_written) for trial in job.trials()]
    assert job.count() == len(trials) == len({fingerprint for fingerprint, _, _ in trials})
    return trials, list(job.plan.rows()), list(job.plan.members())


@pytest.mark.parametrize(
    ("devices", "choices"),
    [
        ("[ascend910b3]", ADD),
        ("[ascend910b3, ascend910b1]", MATMUL),
        ("[ascend910b3]", QR),
        ("[cpu]", CPU),
        ("[ascend910b3]", OWN),
    ],
)
@pytest.mark.usefixtures("warm_starts")
def test_chunks_of_any_size_give_the_same_trials(devices, choices, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(KERNEL)
    path, chance = tmp_path / "job.yaml", random.Random(0)
    lines = [f"devices: {devices}", "seed: 7", "sweeps:"]
    for number in range(4):
        chosen = {key: chance.choice(values) for key, values in choices.items()}
        entries = [f"{key}: {value}" for key, value in chosen.items() if value]
        lines += [f"- name: s{number}", *(f"  {entry}" for entry in entries)]
    lines += ["- name: again", *(f"  {entry}" for entry in entries)]  # it repeats every trial
    path.write_text("\n".join(lines))
    found = []
    for chunk_points in (7, 100, 10**6):
        monkeypatch.setattr(cross_product, "_CHUNK_POINTS", chunk_points)
        found.append(expanded(path))
    assert found[0] == found[1] == found[2]


def job_of_adds(tmp_path, *sweeps):
    path = tmp_path / "job.yaml"
    path.write_text("sweeps:\n" + "".join(f"- {{op: add, {sweep}}}\n" for sweep in sweeps))
    return load_job(path)


def test_overlapping_sweeps_keep_their_own_values_and_order(tmp_path):
    job = job_of_adds(
        tmp_path,
        "name: a, shapes: [[8, 64]], tiles: {i: [4, 2], j: [64, 32]}",
        "name: b, shapes: [[8, 64]], tiles: [[1, 64], [2, 64]]",
        "name: c, shapes: [[4, 64], [8, 64]], tiles: {i: [1, 8, 4], j: [64]}",
    )
    assert [(t.sweep, t.case.shape[0], t.case.tile) for t in job.trials()] == [
        *[("a", 8, tile) for tile in ((4, 64), (4, 32), (2, 64), (2, 32))],
        ("b", 8, (1, 64)),
        *[("c", 4, tile) for tile in ((1, 64), (8, 64), (4, 64))],
        ("c", 8, (8, 64)),
    ]


def test_a_condition_that_fails_on_one_sweeps_values_is_blamed_on_that_sweep(tmp_path):
    sweep = "shapes: [[8, 64]], tiles: [[%d, 64]], where: 'i::TINYINT > 0'"
    with pytest.raises(InputError, match=r"sweeps\[2\].where: cannot evaluate"):
        job_of_adds(tmp_path, *(sweep % size for size in (1, 2, 256, 4, 512)))


def test_trials_that_sweeps_repeat_count_once_towards_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(expansion, "MAX_TRIALS", 10)
    sweep = "shapes: [[64, 64]], tiles: {i: {from: %d, to: %d}, j: 64}"
    assert job_of_adds(tmp_path, sweep % (1, 8), sweep % (1, 8), sweep % (3, 10)).count() == 10
    with pytest.raises(InputError, match=r"sweeps\[2\]: this brings the job to at least 12 trials"):
        job_of_adds(tmp_path, sweep % (1, 8), sweep % (1, 8), sweep % (3, 12), sweep % (1, 2))


def test_shapes_that_differ_only_by_a_leading_zero_are_two_problems(tmp_path):
    (tmp_path / "job.yaml").write_text(
        "sweeps: {op: qr, kernel: aicpu, shapes: [[4, 4], [0, 4, 4]]}"
    )
    assert [trial.case.shape for trial in load_job(tmp_path / "job.yaml").trials()] == [
        (4, 4),
        (0, 4, 4),
    ]
