"""The exported script, run on the simulator: from a run to times by trial, and back."""

import csv
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import farm
from farm.board.script import loading, runner
from farm.kernels import tiled_of
from farm.ops import OPS

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workspace", "warm_starts")]

EXAMPLES = Path(__file__).parents[3] / "examples"
CUBE = [[32, 32], [32, 64], [32, 32]]
VECTOR_OPS = [
    name
    for name, op in OPS.items()
    if not op.is_communication
    and tiled_of(op).core_kind == "vector"
    and name not in ("fill", "rope", "qk_norm_rope", "qr", "causal_conv")
]
PRODUCTS = [
    ("matmul", [40, 96, 48], {"a_trans": True, "bias": True}),
    ("matmul", [2, 40, 96, 48], {"b_trans": True, "b_format": "nz"}),
    ("matmul", [2, 40, 96, 48], {"bias": True}),
    ("matmul", [32, 512, 32], {"split_k": 2, "out_dtype": "float32"}),
    ("quant_matmul", [40, 96, 64], {"bias": True, "b_format": "nz"}),
    ("quant_matmul", [2, 40, 96, 48], {"scheme": "w8a16"}),
    ("quant_matmul", [2, 40, 96, 64], {"bias": True}),
    ("grouped_matmul", [3, 40, 96, 48], {"group_sizes": "30 0 10"}),
    ("grouped_matmul", [3, 40, 96, 64], {"scheme": "w8a8", "b_trans": True}),
    ("grouped_matmul", [3, 40, 96, 64], {"swiglu": True}),
]


def submit(*sweeps, **keys):
    Path("job.yaml").write_text(json.dumps({"verify": "none", "sweeps": sweeps, **keys}))
    return farm.submit("job.yaml", local=True)


def sweep(op, shape, tile, dtype="float16", **params):
    return {"op": op, "shapes": [shape], "tiles": [tile], "dtypes": dtype, "params": params}


def times(path="times.csv"):
    with open(path) as file:
        return {row["trial_id"]: float(row["time_us"]) for row in csv.DictReader(file)}


def simulated(found):
    return dict(
        zip(*found.trials.select(["trial_id", "runtime_us"]).to_pydict().values(), strict=True)
    )


def run(command, found, *options):
    Path("board.py").write_text(found.script())
    return command("run", *options, "board.py", "times.csv", "--repeats", "1").stdout


def test_every_built_in_op_takes_the_script_the_time_of_its_trial(command):
    sweeps = [
        sweep(op, [20, 128], [8, 128], dtype, target="pypto")
        for op in VECTOR_OPS
        for dtype in ("bfloat16", "float32")
    ]
    sweeps += [sweep(op, shape, CUBE, target="pypto", **params) for op, shape, params in PRODUCTS]
    sweeps += [
        sweep("rope", [4, 2, 64], [2, 2, 32], target="pypto"),
        sweep("qk_norm_rope", [4, 3, 64], [2, 2, 64], target="pypto", kv_heads=1),
        sweep("mul", [20, 128], [8, 128], target="pypto", b_shape="128", b_dtype="float32"),
        sweep("mul", [2, 3, 20, 128], [1, 1, 8, 128], target="pypto", b_shape="128"),
        sweep("layer_norm", [4, 20, 128], [1, 8, 128], target="pypto"),
        sweep("maximum", [20, 128], [8, 128], "int8", target="pypto"),
        sweep("reduce_sum", [20, 128], [20, 32], target="pypto", axis=0, cache="warm"),
    ]
    sweeps += [sweep("dynamic_quant", [256, 4096], [2, 4096], target="pypto") | {"atol": 1e-3}]
    sweeps += [
        sweep("fill", [20, 128], [8, 128], "int32", target="pypto", layout="ji"),
        sweep("quant_matmul", [40, 96, 64], CUBE, target="pypto", scheme="w4a16", group_size=32),
        sweep("attention", [1, 2, 32, 48, 64], [16, 16], target="pypto", causal=True),
        sweep("attention", [1, 2, 32, 48, 64], [16, 16], target="pypto", causal=True, window=9),
        sweep("qr", [8, 4], [2, 16, 16], "float32", target="pypto") | {"kernel": "blocked"},
    ]
    submit(*sweeps)
    found = farm.export().for_format("script")
    page = run(command, found)
    assert "failed" not in page and len(times()) == len(sweeps)
    assert "minutes" in page.splitlines()[0]
    assert times() == pytest.approx(simulated(found), abs=1e-3)


def test_users_kernels_come_back_with_their_own_times(command):
    for name in ("softmax.py", "ffn.py", "ffn_op.py"):
        shutil.copy(EXAMPLES / name, ".")
    own_op = {
        "op": "ffn_op.py:ffn",
        "kernel": "ffn.py:ffn",
        "shapes": [[64, 64, 128]],
        "dtypes": "fp16",
    }
    submit(
        {
            "op": "softmax",
            "kernel": "softmax.py:softmax",
            "shapes": [[64, 1024]],
            "tiles": {"i": [1, 8], "j": 1024},
        },
        own_op | {"slots": {"activate": [[2, 128]], "line31": [[[16, 16], [32, 32], [32, 32]]]}},
    )
    found = farm.export()
    Path("elsewhere").mkdir()
    Path("elsewhere/board.py").write_text(found.script())
    command("run", "elsewhere/board.py", "times.csv", "--repeats", "1")
    assert times() == pytest.approx(simulated(found), abs=1e-3) and len(set(times().values())) == 5

    with pytest.raises(farm.InputError, match=r"`farm run` made run .* such as latest~1"):
        farm.export().script()
    assert "launch=" in command("export").stdout  # a script's own launches can be listed
    validation = farm.validate("times.csv")
    assert validation.overall["p90_error"] < 1e-4 and not validation.skipped
    assert [row["rank"] for row in validation.problems] == [1, 1] and not validation.notes
    original = Path("softmax.py").read_text()
    Path("softmax.py").write_text(original + "EDITED = True\n")
    [note] = farm.validate("times.csv").notes
    assert "softmax.py:softmax or the farm has changed" in note
    Path("softmax.py").write_text(original)

    # On this board the order is the reverse, and the times are in the farm's own export.
    header, *rows = csv.reader(
        command("export", found.run_id, "--format", "csv").stdout.splitlines()
    )
    with open("reversed.csv", "w") as file:
        ours = header.index("runtime_us")
        csv.writer(file).writerows(
            [[*header, "time_us"], *([*row, 1e4 / float(row[ours])] for row in rows)]
        )
    winners = farm.export(top=1, times="reversed.csv").trials["trial_id"].to_pylist()
    slowest = {row["op"]: row["trial_id"] for row in found.trials.to_pylist()}
    assert winners == list(slowest.values())
    page = command("validate", "reversed.csv").stdout
    assert all(
        f"trial {winner[:10]}" in page.partition("Worst")[0].replace("\n   ", "")
        for winner in winners
    )


FILES = {
    "kernel.py": """
import importlib, pypto
import at_import

def relu(rows=8):
    if rows == 4:
        from package import when_traced
        importlib.import_module("by" + "_name")
    if rows == 2:
        import secret_of_another_trial

    @pypto.jit
    def kernel(x, out):
        pypto.set_vec_tile_shapes(rows, 64)
        out[:] = pypto.relu(x)
    return kernel

if __name__ == "__main__":
    import secret_of_main
""",
    "op.py": """
import farm

def reference(x):
    import for_reference
    return x.relu()

def check(got, expected):
    import for_check
    return got.equal(expected)

def unused():
    import secret_of_op

relu = farm.define_op(reference, check=check)
""",
}


def test_the_script_holds_and_lists_only_the_files_that_ran(command):
    helpers = ["at_import", "by_name", "for_check", "for_reference", "package/when_traced"]
    secrets = ["secret_of_another_trial", "secret_of_main", "secret_of_op"]
    files = FILES | {f"{name}.py": "" for name in helpers}
    Path("package").mkdir()
    for name, text in (files | {f"{name}.py": "KEY = 'private'" for name in secrets}).items():
        Path(name).write_text(text)
    kernel = {"op": "op.py:relu", "kernel": "kernel.py:relu", "shapes": [[64, 64]]}
    submit(kernel | {"params": {"rows": [8, 4]}})
    exported = command("export", "--format", "script")
    listing = f"the script holds 7 files of yours: {', '.join(sorted(files))}"
    assert listing in " ".join(exported.stderr.split())
    assert listing in " ".join(exported.stdout.partition("import ")[0].replace("#", "").split())
    assert "private" not in exported.stdout

    for name in files:
        Path(name).unlink()
    Path("board.py").write_text(exported.stdout)
    command("run", "board.py", "times.csv", "--repeats", "1")
    assert len(times()) == 2


def test_a_pro_kernel_is_launched_on_its_blocks(command):
    shutil.copy(EXAMPLES / "pro_add.py", ".")
    Path("unplaced.py").write_text(Path("pro_add.py").read_text().replace("add[cores]", "add"))
    kernels = {"kernel": ["pro_add.py:make_add", "unplaced.py:make_add"]}
    submit(sweep("add", [64, 512], [4, 512], cores=[2, 8]) | kernels)
    found = farm.export()
    run(command, found)
    assert times() == pytest.approx(simulated(found), abs=1e-3) and len(times()) > 2


NZ_PRODUCT = """
import pypto

@pypto.jit
def kernel(a, b: pypto.Tensor([], pypto.DT_FP16, format=pypto.TileOpFormat.TILEOP_NZ), out):
    pypto.set_cube_tile_shapes([32, 32], [32, 32], [32, 32])
    out[:] = pypto.matmul(a, b, pypto.DT_FP16)
"""


def test_weights_that_a_kernel_annotates_as_nz_are_cast_to_it():
    Path("nz.py").write_text(NZ_PRODUCT)
    submit(sweep("matmul", [32, 64, 32], CUBE) | {"kernel": ["nz.py:kernel", "tiled"]})
    farm.enable()
    Path("board.py").write_text(farm.export().script())
    trials = [problem.trials[0] for problem in runpy.run_path("board.py")["PROBLEMS"]]
    assert sorted(list(trial.nz_inputs) for trial in trials) == [[], [1]]
    # PyPTO reads annotations as objects, so they must not be left as text.
    assert "__future__" not in Path("board.py").read_text()


MOODY = """
import os, time
import pypto

def relu(mood="calm"):
    on_board = "ON_BOARD" in os.environ
    if on_board:
        with open("processes.txt", "a") as file:
            print(os.getpid(), file=file)
    if on_board and mood == "raises":
        raise ValueError("no such tile")
    if on_board and mood == "crashes":
        os._exit(3)
    if on_board and mood == "hangs":
        time.sleep(100)

    @pypto.jit
    def kernel(x, out):
        pypto.set_vec_tile_shapes(len(mood) + 8 * mood.startswith("c"), 64)
        out[:] = pypto.relu(x) + float(on_board and mood == "errs")
    return kernel
"""
# Stands for the real package, so that the script starts as it does on a board.
TORCH_NPU = "import sys, farm\ndel sys.modules['torch_npu']\nfarm.enable()\nimport torch_npu\n"


def test_each_trial_has_its_own_process_and_the_script_outlives_every_failure(warm_python):
    Path("moody.py").write_text(MOODY)
    moods = ["calm", "raises", "errs", "crashes", "hangs", "ok"]
    submit(
        {"op": "relu", "kernel": "moody.py:relu", "shapes": [[64, 64]], "params": {"mood": moods}}
    )
    found = farm.export()
    Path("board.py").write_text(found.script())
    Path("torch_npu.py").write_text(TORCH_NPU)

    def on_board(*arguments):
        command = [os.path.join(sys.prefix, "bin", "python"), "board.py", *arguments]
        return subprocess.run(
            command, env=os.environ | {"ON_BOARD": "1"}, capture_output=True, text=True
        )

    done = on_board("times.csv", "--limit-s", "15", "--repeats", "1")
    mood_of = {
        row["trial_id"]: json.loads(row["params"])["mood"] for row in found.trials.to_pylist()
    }
    assert (
        sorted(mood_of[trial_id] for trial_id in times()) == ["calm", "ok"] and done.returncode == 0
    )
    assert done.stdout.count("crashed, or took too long") == 2
    assert len(set(Path("processes.txt").read_text().split())) == len(moods)
    assert "wrong values" in done.stdout and "ValueError: no such tile" in done.stdout


def test_times_are_only_ever_added_to_a_file_of_times():
    Path("job.yaml").write_text("sweeps: []")
    with pytest.raises(SystemExit, match="does not start with trial_id,time_us"):
        runner.start_file(Path("job.yaml"))
    Path("times.csv").write_text("trial_id,time_us\nabc,1.5")
    runner.start_file(Path("times.csv"))
    assert Path("times.csv").read_text() == "trial_id,time_us\nabc,1.5\n"
    assert Path("job.yaml").read_text() == "sweeps: []"


def test_l2_is_cleared_before_each_timed_launch_and_the_median_is_taken(monkeypatch):
    farm.enable()
    from farm.frontends import session

    calls, durations_us = [], iter([900, 800, 5, 70, 9])

    def launch():
        calls.append("launch")
        monkeypatch.setattr(session, "elapsed_us", session.elapsed_us + next(durations_us))

    assert runner.median_us(launch, lambda: calls.append("clear"), 3) == pytest.approx(9)
    assert calls == ["launch"] * 2 + ["clear", "launch"] * 3


def test_an_op_is_defined_on_a_host_without_the_farm(monkeypatch):
    monkeypatch.delitem(sys.modules, "farm")
    files = {"ops.py": ["import farm, helper", "op = farm.define_op(helper.twice, tile='cube')"]}
    files["helper.py"] = ["twice = lambda x: 2 * x"]
    with loading.imported(loading.Source("ops", files, ["."])) as module:
        assert module.op.reference(4) == 8 and not hasattr(module.farm, "submit")
    assert "helper" not in sys.modules


def test_a_users_text_stays_text_in_the_script():
    submit(sweep("relu", [8, 64], [8, 64]) | {"name": 'a\nraise SystemExit(\'"""\') #'})
    farm.enable()
    Path("board.py").write_text(farm.export().script())
    [problem] = runpy.run_path("board.py")["PROBLEMS"]
    assert "raise SystemExit" in problem.title
