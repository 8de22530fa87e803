"""An export for a toolchain ranks by the time under it, and runs the trials that this needs.

The reference is always a job that names the target itself, submitted to a store of its own.
"""

import json
import shutil
from pathlib import Path

import pytest

import farm
from farm.store.folder import Folder, WriteError
from farm.store.store import Store

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workspace", "warm_starts")]

PRODUCT = {"op": "matmul", "shapes": [[16, 512, 8192]], "dtypes": "fp16"}
RELU = {"op": "relu", "shapes": [[256, 512]], "tiles": {"i": [1, 4, 32], "j": 512}}
KERNEL = """
import pypto

@pypto.jit
def relu(x, out):
    pypto.set_vec_tile_shapes(8, 512)
    out[:] = pypto.relu(x)

@pypto.jit
def banded(x, out, buffers=2):
    pypto.set_vec_tile_shapes(8 * buffers, 512)
    out[:] = pypto.relu(x)
"""


def submit(*sweeps, store=None, path="job.yaml", **keys):
    Path(path).write_text(json.dumps({"verify": "none", "sweeps": sweeps, **keys}))
    return farm.submit(path, local=True, store=store).run_id


def ranking(found):
    return found.trials.select(["trial_id", "rank", "runtime_us", "status"]).to_pylist()


def run_ids():
    return farm.query("FROM runs")["run_id"].to_pylist()


@pytest.mark.parametrize(
    ("form", "params"),
    [
        ("pypto", {"target": "pypto"}),
        ("script", {"target": "pypto"}),
        ("catlass", {"target": "catlass"}),
        ("mstuner", {"target": "catlass", "split_k": 1}),
    ],
)
def test_a_search_is_repeated_under_the_toolchain(form, params):
    keys = {"search": "guided", "seed": 5, "verify": 2}
    submit(PRODUCT | {"budget": 30, "params": {"dispatch": "blocks"}}, **keys)
    submit(PRODUCT | {"budget": 30, "params": params}, store="reference", **keys)
    found = farm.export(top=4).for_format(form)
    assert ranking(found) == ranking(farm.export(top=4, store="reference").for_format(form))
    assert found.trials["status"][0].as_py() == "passed"
    if form != "mstuner":  # its file has no times
        assert f"{found.trials['runtime_us'][0].as_py():.2f} us" in getattr(found, form)()
    assert len(farm.query("FROM runs", store="reference")) == 1


def test_a_sweep_keeps_its_tiles_and_loses_what_the_toolchain_cannot_set():
    unsettable = {"params": {"cores": [2, 4], "buffers": 1}, "loop_orders": "ji"}
    sweep = RELU | {"shapes": {"i": [256, 2048], "j": 512}}
    devices = ["ascend910b3", "ascend950"]
    submit(sweep | unsettable | {"where": "i > 1 AND cores * i < 100"}, devices=devices)
    in_pypto = sweep | {"where": "i > 1", "params": {"target": "pypto"}}
    submit(in_pypto, devices=devices, store="reference")
    for options in ({"device": "ascend950"}, {"across": "i"}, {}):
        found = farm.export(**options).for_format("pypto")
        assert ranking(found) == ranking(farm.export(store="reference", **options))
    assert len(run_ids()) == 3  # the job's, and one for each device


def test_the_new_trials_are_stored_and_latest_stays_the_users_run(command):
    widened = {"op": "quant_matmul", "shapes": [[16, 64, 64]], "sample": 1, "count": 2}
    widened["params"] = {"scheme": "w8a16", "b_format": "nz"}
    run_id = submit(RELU | {"count": 3}, PRODUCT, widened)
    summary = command("summary").stdout
    shutil.copytree("farm-results", "before")
    Path("job.yaml").unlink()

    first, second = (command("export", "--top", 2, "--format", "script") for _ in range(2))
    assert first.stdout == second.stdout and first.stdout.startswith("# Checks and times")
    assert "running" in first.stderr and "running" not in second.stderr
    assert len(run_ids()) == 2 and Store().resolve_run() == run_id
    assert command("summary").stdout == summary
    assert farm.compare("farm-results", "before").ok
    assert "quant_matmul" not in farm.export().pypto().partition("# 1.")[2]
    assert "relu" not in farm.export().catlass()

    exported = farm.export(top=2).for_format("script").trials.to_pylist()
    lines = (f"{row['trial_id']},{1e4 / row['runtime_us']}\n" for row in exported)
    Path("times.csv").write_text("trial_id,time_us\n" + "".join(lines))
    assert not farm.validate("times.csv").skipped
    assert exported[0]["trial_id"][:10] in command("explain", exported[0]["trial_id"]).stdout
    by_board = farm.export(times="times.csv", top=1)
    seconds = [row["trial_id"] for row in exported if row["rank"] == 2]
    assert by_board.run_id == run_id and by_board.trials["trial_id"].to_pylist() == seconds
    assert "it has no time for 1 problem: left out" in by_board.notes
    assert "us board" in by_board.pypto() and "count: 3" in by_board.job()


def test_cores_and_buffers_that_the_farm_imposed_on_a_kernel_are_dropped(command):
    Path("own.py").write_text(KERNEL)
    own = RELU | {"kernel": "own.py:relu"}
    banded = {"op": "relu", "kernel": "own.py:banded", "shapes": [[128, 512]]}
    banded |= {"params": {"buffers": [1, 3]}}
    submit(own | {"kernel": ["tiled", "own.py:relu"], "params": {"cores": [1, 2]}}, banded)
    submit(own, banded, RELU | {"params": {"target": "pypto"}}, store="reference")
    found = farm.export().for_format("script")
    assert ranking(found) == ranking(farm.export(store="reference").for_format("script"))
    assert "\nbuffers = 3\n" in found.pypto() and "cannot set" not in found.pypto()

    Path("board.py").write_text(found.script())
    command("run", "board.py", "times.csv", "--repeats", "1")
    by_board = farm.export(times="times.csv").trials.to_pylist()
    times_us = {row["trial_id"]: row["runtime_us"] for row in found.trials.to_pylist()}
    assert {row["trial_id"]: row["runtime_us"] for row in by_board} == pytest.approx(
        times_us, rel=0.03
    )

    Path("own.py").unlink()
    assert ranking(farm.export(found.run_id).for_format("pypto")) == ranking(found)
    shutil.rmtree(Store().path / "sources")  # as in a store of an earlier release
    found = farm.export(found.run_id).for_format("pypto")
    assert "cannot be timed under PyPTO" in " ".join(found.notes)
    assert "cores" not in found.pypto() and "tiled" in found.trials["kernel"].to_pylist()


def test_the_librarys_kernel_is_left_out_and_its_problem_is_not():
    submit(
        {"op": "softmax", "kernel": ["tiled", "library"], "shapes": [[16, 64]], "tiles": [[8, 64]]}
    )
    found = farm.export().for_format("pypto")
    assert found.trials["kernel"].to_pylist() == ["tiled"]
    assert "no settings for the kernel library" in found.notes[0]
    assert "no usable trial" not in " ".join(found.notes)


def test_a_configuration_that_failed_does_not_come_back_unchecked(stored):
    job = json.dumps({"verify": "none", "sweeps": [RELU]})
    stored(job, lambda trial: "failed" if trial.case.tile[0] == 32 else 1)
    assert sorted(farm.export().for_format("pypto").trials["tile"].to_pylist()) == [
        "[1,512]",
        "[4,512]",
    ]


def test_a_device_whose_file_is_gone_is_not_exported_with_another_time():
    Path("mine.yaml").write_text("extends: ascend910b3\nclock_mhz: 1000\n")
    submit(RELU, devices="mine.yaml")
    Path("mine.yaml").unlink()
    with pytest.raises(farm.InputError, match=r"cannot be timed under PyPTO.*mine\.yaml"):
        farm.export().pypto()


def test_a_read_only_store_is_exported_all_the_same(monkeypatch):
    submit(RELU)
    submit(RELU | {"params": {"target": "pypto"}}, store="reference")
    write = Folder.write

    def write_unless_read_only(folder, *arguments):  # the tests may run as root, whom no mode stops
        if folder.root == Store().path:
            raise WriteError("cannot write to the store: Read-only file system")
        write(folder, *arguments)

    monkeypatch.setattr(Folder, "write", write_unless_read_only)
    found = farm.export().for_format("script")
    assert ranking(found) == ranking(farm.export(store="reference").for_format("script"))
    assert any("are not kept" in note for note in found.notes) and len(run_ids()) == 1
