"""Small blocks are listed in Python, and must give the trials that their queries give."""

import random

import pytest

from farm.base.errors import InputError
from farm.jobs import expansion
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
    try:
        job = load_job(path, any_hardware)
    except InputError as error:
        return str(error)
    trials = [(its.fingerprint, its.sweep, its.as_written) for its in job.trials()]
    assert job.count() == len(trials)
    return trials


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
def test_listing_and_querying_give_the_same_trials(devices, choices, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(KERNEL)
    path, chance = tmp_path / "job.yaml", random.Random(0)
    monkeypatch.setattr(expansion, "_MOST_RECENT_KEYS", 20)
    lines = [f"devices: {devices}", "seed: 7", "sweeps:"]
    for number in range(4):
        chosen = {key: chance.choice(values) for key, values in choices.items()}
        entries = [f"{key}: {value}" for key, value in chosen.items() if value]
        lines += [f"- name: s{number}", *(f"  {entry}" for entry in entries)]
    path.write_text("\n".join(lines))
    found = []
    for small_points in (0, 30, 10**6):
        monkeypatch.setattr(expansion, "SMALL_POINTS", small_points)
        found.append(expanded(path))
    assert isinstance(found[0], list), found[0]
    assert found[0] == found[1] == found[2]
