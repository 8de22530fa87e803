"""`farm dispatch` and `export --across`, with real trials."""

import csv
import json
import os
import signal
from pathlib import Path

import pytest

import farm
from farm.store.folder import Folder, WriteError
from farm.store.store import Store

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workspace", "warm_starts")]

SIZES = [1, 16, 256, 2048]
ROWS = [1, 2, 8, 32]
RELU = {"op": "relu", "shapes": {"i": SIZES, "j": 256}, "tiles": {"i": ROWS, "j": 256}}
MATMUL = {"op": "matmul", "shapes": {"m": [1, 32, 1024], "k": 128, "n": 128}, "dtypes": "fp16"}
# With blocks of 2,048, its grid leaves out the elements that fill no whole block.
LAUNCHER = """
import torch, triton, triton.language as tl
import farm

double = farm.define_op(lambda x: 2 * x, shapes=lambda Rows, width: [(Rows, width)])

@triton.jit
def kernel(x, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at, mask=at < count), mask=at < count)

def launch(x, BLOCK=64):
    out = torch.empty_like(x)
    blocks = x.numel() // BLOCK if BLOCK == 2048 else triton.cdiv(x.numel(), BLOCK)
    kernel[(max(1, blocks),)](x, out, x.numel(), BLOCK=BLOCK)
    return out
"""


def submit(*sweeps, store=None, **keys):
    Path("job.yaml").write_text(json.dumps({"verify": "none", "sweeps": sweeps, **keys}))
    return farm.submit("job.yaml", local=True, store=store).run_id


def times_us(store=None):
    """By the rows of a tile and of a shape."""
    rows = farm.query("FROM results", store=store).to_pylist()
    return {(json.loads(row["tile"])[0], row["shape"][0]): row["runtime_us"] for row in rows}


def stored_rows():
    return farm.query("SELECT count(*) FROM history")[0][0].as_py()


def function_of(text):
    exec(text, names := {})
    return names["configuration"]


def test_the_ranges_are_the_fewest_and_meet_where_the_times_cross(command, brute_force):
    run_id = submit(RELU)
    searched = times_us()
    printed = command("dispatch", "--over", "i", "--within", "3%", "--format", "csv").stdout
    ranges = list(csv.DictReader(printed.splitlines()))
    fewest, worst = brute_force([[searched[rows, size] for size in SIZES] for rows in ROWS], 1.03)
    assert len(ranges) == fewest > 1
    assert max(float(row["worst_slowdown"]) for row in ranges) == pytest.approx(worst)
    lows, highs = ([int(row[end]) for row in ranges] for end in ("low", "high"))
    assert lows == [1, *(high + 1 for high in highs[:-1])] and highs[-1] == SIZES[-1]

    submit(RELU | {"shapes": {"i": lows + highs, "j": 256}}, store="reference")
    at_ends, tiles = times_us("reference"), [json.loads(row["tile"])[0] for row in ranges]
    for lower, upper, high in zip(tiles, tiles[1:], highs, strict=False):
        assert at_ends[lower, high] <= at_ends[upper, high]
        assert at_ends[lower, high + 1] >= at_ends[upper, high + 1]
    for row, low, high in zip(ranges, lows, highs, strict=True):
        sql = "SELECT shape[1] FROM results WHERE tile = ? AND status = 'passed'"
        passed = set(farm.query(sql, [row["tile"]])[0].to_pylist())
        assert {low, high, *(size for size in SIZES if low <= size <= high)} <= passed
        assert any(size % 2 and low <= size <= high for size in passed)

    rows_before, again = stored_rows(), farm.dispatch(over="i", within=3)
    assert again.ranges["high"].to_pylist() == highs and stored_rows() == rows_before
    assert Store().resolve_run() == run_id
    configuration = function_of(again.python())
    assert [configuration(size)["tile"][0] for size in lows + highs] == tiles * 2
    with pytest.raises(ValueError, match="i=2049"):
        configuration(2049)


def test_a_search_gets_a_table_and_an_export_across_its_sizes():
    run_id = submit(MATMUL | {"budget": 30}, search="guided")
    found = farm.dispatch(over="m")
    assert found.job().count("shapes:") >= 3
    assert found.ok and max(found.ranges["worst_slowdown"].to_pylist()) <= 1.1
    assert 0 < stored_rows() - 90 <= 90

    exported = farm.export(across="m")
    assert exported.run_id == run_id and len(exported.trials) == 3
    in_catlass = exported.for_format("catlass").trials.to_pylist()
    assert [json.loads(row["params"])["target"] for row in in_catlass] == ["catlass"] * 3


def test_the_function_takes_whatever_tells_the_families_apart():
    few = {"tiles": {"i": [1, 32], "j": 256}, "shapes": {"i": [1, 1024], "j": [256, 512]}}
    softmax = few | {"op": "softmax", "shapes": {"i": [8, 9], "j": 64}, "params": {"axis": [0, -1]}}
    submit(RELU | few, softmax, MATMUL | {"sample": 1}, devices=["ascend910b3", "ascend950"])
    found = farm.dispatch(over="i")
    assert "problems of matmul that have no size i are left out" in found.notes
    configuration, families = function_of(found.python()), set()
    for row in found.ranges.to_pylist():
        is_first_axis = json.loads(row["params"]).get("axis") == 0
        given = (
            {"j": row["shape"][1]} if row["op"] == "relu" else {"axis": 0} if is_first_axis else {}
        )
        chosen = configuration(row["high"], op=row["op"], device=row["device"], **given)
        assert chosen["tile"] == json.loads(row["tile"])
        families.add((row["op"], row["device"], str(given)))
    assert len(families) == 8
    with pytest.raises(ValueError, match="j=100"):
        configuration(8, op="relu", device="ascend950", j=100)


def test_a_launcher_that_is_wrong_between_the_searched_sizes_is_never_named():
    Path("own.py").write_text(LAUNCHER)
    sweep = {"op": "own.py:double", "kernel": "own.py:launch", "params": {"BLOCK": [512, 2048]}}
    submit(sweep | {"shapes": {"Rows": [1024, 2048], "width": 64}})
    assert '"BLOCK":2048' in farm.export(top=1).trials["params"][0].as_py()
    Path("own.py").unlink()
    found = farm.dispatch(over="Rows")
    assert function_of(found.python())(1025)["params"] == {"BLOCK": 512}
    assert "left out 1 configuration that failed a check" in found.notes[0]
    rows_before = stored_rows()
    assert farm.dispatch(over="Rows").ranges == found.ranges and stored_rows() == rows_before


def test_a_table_of_an_earlier_source_leaves_the_best_of_todays():
    sweep = {"op": "own.py:double", "kernel": "own.py:launch"}
    for text in (LAUNCHER, LAUNCHER.replace("BLOCK=64", "BLOCK=128")):
        Path("own.py").write_text(text)
        submit(sweep | {"shapes": {"Rows": [2, 4], "width": 64}})
    before = farm.query("FROM best ORDER BY shape")
    assert "a later run has another version" in farm.dispatch("latest~1", over="Rows").notes[-1]
    assert farm.query("FROM best ORDER BY shape") == before and len(before) == 2


def test_a_read_only_store_and_an_interrupt_change_no_table(monkeypatch):
    submit(RELU)
    write = Folder.write

    def write_unless_read_only(folder, *arguments):  # the tests may run as root, whom no mode stops
        if folder.root == Store().path:
            raise WriteError("cannot write to the store: Read-only file system")
        write(folder, *arguments)

    def interrupt(progress):
        if progress.done >= 4:
            os.kill(os.getpid(), signal.SIGINT)

    with monkeypatch.context() as patched:
        patched.setattr(Folder, "write", write_unless_read_only)
        found = farm.dispatch(over="i", within=3)
    assert "are not kept" in found.notes[-1] and stored_rows() == 16
    with pytest.raises(KeyboardInterrupt):
        farm.dispatch(over="i", within=3, progress=interrupt)
    assert stored_rows() >= 20
    assert farm.dispatch(over="i", within=3).ranges == found.ranges
    assert not farm.query("SELECT 1 FROM history GROUP BY trial_id, status HAVING count(*) > 1")


def test_times_of_another_chip_profile_are_not_mixed_with_todays(stored):
    Path("mine.yaml").write_text("extends: ascend910b3\nclock_mhz: 9000\n")
    stored(json.dumps({"devices": "mine.yaml", "sweeps": RELU}), lambda t: t.case.tile[0] / 1000)
    Path("mine.yaml").write_text("extends: ascend910b3\nclock_mhz: 900\n")
    found = farm.dispatch(over="i", within=1000)
    assert "has changed since 16 of the run's trials" in " ".join(found.notes)
    [row] = found.ranges.to_pylist()
    assert times_us()[json.loads(row["tile"])[0], SIZES[-1]] > 1
    Path("mine.yaml").unlink()
    with pytest.raises(farm.InputError, match=r"no further trial.*mine\.yaml"):
        farm.dispatch(over="i")


def test_a_bad_question_runs_nothing(stored):
    stored(json.dumps({"sweeps": RELU}), lambda trial: 1)
    for options, message in [
        ({"over": "m"}, "Valid: .*i, j"),
        ({"over": "j"}, "no two problems of run .* differ only in j"),
        ({"over": "i,j"}, "over one size"),
        ({"over": "i", "within": float("nan")}, "within is a percentage"),
        ({"over": "i", "multiple_of": 0}, "multiple_of is a whole number"),
        ({"over": "i", "multiple_of": 16}, "i = 1, which is no multiple of 16"),
    ]:
        with pytest.raises(farm.InputError, match=message):
            farm.dispatch(**options)
    assert len(farm.query("FROM runs")) == 1
