"""Sweeps of users' own kernels and ops."""

import json
import os
from pathlib import Path

import pytest

import farm
from farm.jobs.job import load_job

pytestmark = pytest.mark.slow

KERNELS = """\
import os
import pypto
from helpers import plus
open("importers", "a").write(f"{os.getpid()} ")

@pypto.jit
def untouched(a: pypto.Tensor(), b: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(1, 8)
    out[:] = plus(a, b)

def factory(tile, dtype, mood="fine"):
    if mood == "raises":
        raise KeyError("planted")
    @pypto.jit
    def kernel(a: pypto.Tensor([], dtype), b: pypto.Tensor([], dtype), out: pypto.Tensor()):
        pypto.set_vec_tile_shapes(*tile)
        out[:] = a - b if mood == "wrong" else a + b
    return kernel

@pypto.jit
def fused(x: pypto.Tensor(), w: pypto.Tensor(), out: pypto.Tensor(), gain, last=(2, 32)):
    pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
    product = pypto.matmul(x, w, pypto.DT_FP32)
    pypto.set_vec_tile_shapes(*last)
    out[:] = product * gain

import farm
scaled = farm.define_op(
    lambda x, w, gain: x @ w * gain,
    shapes=lambda rows, group, n: [(rows, group), (group, n)],
    params={"gain": 2.0},
    out_dtypes=["float32"],
)
fussy = farm.define_op(lambda a, b: a + b, check=lambda got, expected: got.numel() < 100)

@pypto.jit
def unaligned(a: pypto.Tensor(), b: pypto.Tensor(), out: pypto.Tensor(), first=(8, 32)):
    pypto.set_vec_tile_shapes(*first)
    total = a + b
    pypto.set_vec_tile_shapes(8, 5)
    out[:] = total * 1.0

@pypto.jit
def peeking(a: pypto.Tensor(), b: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(8, 32)
    out[:] = a + b * (a[0, 0] / a[0, 0])
"""
PRO = """\
import pypto_pro.language as pl
T = pl.Tensor[[8, 64], pl.DT_FP32]

def make(locked):
    @pl.jit(auto_mutex=locked)
    def add(x: T, y: T, out: T):
        piece = pl.TileType(shape=[8, 64], dtype=pl.DT_FP32)
        group = pl.make_tile_group(type=piece, addrs=0, mutex_ids=[0, 1])
        with pl.section_vector():
            a, b = group.next(), group.next()
            pl.load(a, x, [0, 0])
            pl.load(b, y, [0, 0])
            pl.add(a, a, b)
            pl.store(out, a, [0, 0])
    return add
"""
JOB = """\
verify: all
sweeps:
  - {name: lone, op: add, kernel: [tiled, mine.py:untouched], shapes: [64, 256],
     tiles: [[8, 256], [8, 3]], params: {dispatch: pypto}}
  - {name: factory, op: add, kernel: mine.py:factory, shapes: [8, 64], dtypes: fp16,
     tiles: [4, 64], params: {mood: [raises, wrong, fine]}}
  - name: slots
    op: mine.py:scaled
    kernel: mine.py:fused
    shapes: {rows: [32, 64], group: 64, n: 64}
    where: rows > 32
    dtypes: fp16
    params: {gain: 3.0}
    search: each
    slots: {line22: {m0: [32, 64], k0: 32, n0: 32}, last: [[8, 64], [16, 64], [32, 64]]}
  - {name: check, op: mine.py:fussy, kernel: mine.py:untouched, shapes: [[2, 8], [20, 8]]}
  - {name: own, op: add, kernel: mine.py:unaligned, shapes: [8, 64],
     slots: {first: [[4, 64], [4, 7]]}}
  - {name: peeking, op: add, kernel: mine.py:peeking, shapes: [8, 64]}
"""


@pytest.fixture
def files(workspace, warm_starts):
    Path("mine.py").write_text(KERNELS)
    Path("helpers.py").write_text("def plus(a, b):\n    return a + b\n")
    Path("job.yaml").write_text(JOB)


def test_a_sweep_of_users_kernels_and_ops(files, command):
    printed = command("submit", "--local", "--all", "job.yaml", status=1).stdout
    rows = farm.query("FROM results").to_pylist()
    by_sweep = {
        name: [r for r in rows if r["sweep"] == name] for name in {r["sweep"] for r in rows}
    }

    lone = {(row["kernel"], row["tile"]): row for row in by_sweep["lone"]}
    tuned, written = lone["mine.py:untouched", "[8,256]"], lone["mine.py:untouched", "[]"]
    assert tuned["status"] == written["status"] == "passed"
    assert (tuned["as_written"], written["as_written"]) == (False, True)
    assert lone["mine.py:untouched", "[8,3]"]["rule"] == "vector_alignment"
    assert len({row["problem_id"] for row in lone.values()}) == 1
    [best] = [row for row in farm.summary().problems.to_pylist() if row["shape"] == [64, 256]]
    assert best["gain"] == written["runtime_us"] / best["runtime_us"] > 1
    assert f"{best['gain']:,.2f}x the speed of the kernel as written" in printed

    moods = {json.loads(row["params"])["mood"]: row for row in by_sweep["factory"]}
    assert [moods[m]["status"] for m in ("raises", "wrong", "fine")] == [
        "error",
        "failed",
        "passed",
    ]
    assert moods["raises"]["reason"] == "mine.py:13: KeyError: 'planted'"

    assert [row["status"] for row in by_sweep["slots"]] == ["passed"] * (1 + 2 + 3)
    assert len({row["program_hash"] for row in by_sweep["slots"]}) == 6
    assert {row["shape"][0]: row["status"] for row in by_sweep["check"]} == {
        2: "passed",
        20: "failed",
    }

    own = {str(json.loads(row["params"])["first"]): row["status"] for row in by_sweep["own"]}
    assert own == {"None": "passed", "[4, 64]": "passed", "[4, 7]": "invalid"}
    assert [row["status"] for row in by_sweep["peeking"]] == ["passed"]

    assert farm.explain(tuned["trial_id"]).runtime_us == tuned["runtime_us"]
    assert "mine.py:fused" in command("explain", by_sweep["slots"][0]["trial_id"]).stdout
    Path("helpers.py").write_text("def plus(a, b):\n    return b + a\n")
    estimate = farm.dry_run("job.yaml")
    assert (estimate.reusable, estimate.refusals) == (2, {"vector_alignment": 3})
    assert str(os.getpid()) not in Path("importers").read_text().split()


def test_a_pro_hazard_fails_on_ray_without_verifying(workspace):
    Path("pro.py").write_text(PRO)
    sweep = "{op: add, kernel: pro.py:make, shapes: [8, 64], params: {locked: [true, false]}}"
    Path("job.yaml").write_text(f"verify: none\nsweeps: {sweep}")
    farm.submit("job.yaml", workers=1)
    racy, locked = farm.query("FROM results ORDER BY params").to_pylist()
    assert (racy["status"], locked["status"]) == ("failed", "unchecked")
    assert "pro.py:13" in racy["reason"]
    assert locked["device"] == "ascend950"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("kernel: mnie.py:fused", "kernel: unknown file 'mnie.py'; did you mean 'mine.py'"),
        ("kernel: mine.py:untuched", "unknown name 'untuched'; did you mean 'untouched'"),
        ("kernel: mine.py:untouched, slots: {line9: [8, 8]}", "did you mean 'line8'"),
        ("kernel: dies.py:kernel", "dies.py exited with status 3"),
    ],
)
def test_a_wrong_name_is_an_error_of_the_job(files, keys, message):
    Path("dies.py").write_text("import os\nos._exit(3)\n")
    Path("job.yaml").write_text(f"sweeps:\n  - {{op: add, shapes: [8, 64], {keys}}}")
    with pytest.raises(farm.InputError, match=rf"job.yaml:2: .*{message}"):
        load_job("job.yaml")


PEEKING = """\
import pypto

def make(guarded):
    @pypto.jit
    def relu(x, out):
        pypto.set_vec_tile_shapes(8, 64)
        first = float(x[0, 0])
        out[:] = pypto.relu(x) * (0.5 if abs(first) > 20 and not guarded else 1.0) + x * 0.0
        pypto.assemble(pypto.full([1, 1], max(first, 0.0), pypto.DT_FP32), [0, 0], out)
    return relu
"""


def test_a_kernel_that_reads_its_inputs_is_traced_for_each_set_of_them(workspace, warm_starts):
    Path("k.py").write_text(PEEKING)
    sweep = "{op: relu, kernel: k.py:make, shapes: [8, 64], params: {guarded: [true, false]}}"
    Path("job.yaml").write_text(f"sweeps: {sweep}")
    farm.submit("job.yaml", local=True)
    wrong, right = farm.query("FROM results ORDER BY params").to_pylist()
    assert (wrong["status"], right["status"]) == ("failed", "passed"), right["reason"]
    assert "on a row of large values" in wrong["reason"]


@pytest.mark.parametrize("name", ["LOOP_ORDER", "DTYPE", "SHAPE", "shape_i", "I"])
def test_a_param_named_like_a_column_of_where_leaves_the_column_alone(files, name):
    Path("named.py").write_text(KERNELS.replace("mood", name))
    Path("job.yaml").write_text(f"""\
sweeps:
  - {{op: add, kernel: named.py:factory, shapes: [8, 64], dtypes: fp16, tiles: [4, 64],
     params: {{{name}: [wrong, right]}}, where: "param_{name} = 'right' AND loop_order = 'ij'
       AND dtype = 'float16' AND shape[2] = 64 AND shape_i = 8 AND i = 4"}}
""")
    cases = [trial.case for trial in load_job("job.yaml").trials() if not trial.as_written]
    assert [(case.loop_order, case.params[name]) for case in cases] == [("ij", "right")]
