import csv
import io
import json
import linecache
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import farm
from farm.analysis.explain import timeline as explanation_timeline
from farm.analysis.explain import trace as explanation_trace
from farm.report.text.explanation import explanation_lines
from farm.report.text.swimlane import busy_shares

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workspace", "warm_starts")]

MATMUL = {
    "op": "matmul",
    "shape": [1024, 2048, 1024],
    "dtype": "float16",
    "tile": [[128, 128], [64, 256], [256, 256]],
}
JOB = """
devices: [ascend910b3, boards/mine.yaml]
verify: none
sweeps:
  - {op: softmax, shapes: [[512, 1024]], tiles: [[1, 1024], [4, 1024], [512, 1024]]}
"""


@pytest.fixture
def stored(workspace):
    """The rows of a job on a built-in profile and a profile file, fastest first."""
    Path("boards").mkdir()
    Path("boards/mine.yaml").write_text("extends: ascend910b3\nclock_mhz: 900\ntime_error: 9\n")
    Path("job.yaml").write_text(JOB)
    farm.submit("job.yaml", local=True)
    return farm.query("FROM results ORDER BY runtime_us").to_pylist()


def slices(path):
    return [e for e in json.loads(Path(path).read_text())["traceEvents"] if "source" in e["args"]]


def test_stored_trials_are_explained_as_they_were_stored(stored, command):
    Path("job.yaml").unlink()
    for row in stored:
        found = farm.explain(row["trial_id"][:8].upper()).to_dict()
        same = ("device", "runtime_us", "bound", "bytes", "hbm_bytes", "l2_hit_ratio", "rule")
        assert [found[name] for name in same] == [row[name] for name in same]
        assert found["notes"] == () and found["legal"] == (row["status"] != "invalid")
        assert row["time_error"] == 9 or row["device"] != "mine"
    hint = command("summary").stdout.split("goes: farm ")[1].split()[:2]
    assert "Simulated time" in command(*hint).stdout


def test_changes_since_a_trial_was_stored_are_named(stored, monkeypatch):
    row = next(row for row in stored if row["device"] == "mine")
    Path("boards/mine.yaml").write_text("extends: ascend910b3\nclock_mhz: 450\n")
    slower = farm.explain(row["trial_id"])
    [note] = slower.notes
    assert "profile has changed" in note and f"{row['runtime_us']:.2f} us" in note
    assert slower.runtime_us > row["runtime_us"]

    Path("boards/mine.yaml").rename("mine.yaml")
    with pytest.raises(farm.InputError, match=r"mine\.yaml.*--device"):
        farm.explain(row["trial_id"])
    assert farm.explain(row["trial_id"], device="mine.yaml") == slower

    monkeypatch.setattr("farm.kernels.simulation.source_digest", lambda *_: "other")
    builtin = next(row for row in stored if row["device"] != "mine")
    [note] = farm.explain(builtin["trial_id"]).notes
    assert "simulator or kernel has changed" in note


def test_figures_match_a_count_by_hand():
    found = farm.explain(**MATMUL)
    assert found.min_bytes == 2 * (2 * 1024 * 2048 + 1024 * 1024)
    assert found.bytes == 2 * (8 * 4 * (128 + 256) * 2048 + 1024 * 1024)
    assert found.buffers["l1"]["used_bytes"] == 2 * 2 * 256 * (128 + 256)
    # 32 output tiles on 20 cores: some cores have two, and the rest one.
    assert found.cores["cube"]["used"] == 20 and 1.1 < found.cores["cube"]["imbalance"] < 1.4
    assert found.bound in found.bottleneck


@pytest.mark.parametrize("text", ["64x256", "64,256", "[64, 256]", " 64 X 256 ", "(64, 256)"])
def test_sizes_may_be_spelt_in_several_ways(text):
    found = farm.explain(op="Add", shape=text, tile=text.replace("64", "8"))
    assert (found.shape, found.tile) == ((64, 256), (8, 256))


def test_no_tile_means_the_winner_of_an_automatic_sweep():
    Path("job.yaml").write_text("verify: none\nsweeps: [{op: add, shapes: [[300, 2000]]}]")
    farm.submit("job.yaml", local=True)
    [best] = farm.query("FROM best").to_pylist()
    assert farm.explain(op="add", shape="300x2000").runtime_us == best["runtime_us"]


def test_an_invalid_trial_has_its_rule_and_a_legal_tile():
    found = farm.explain(op="add", shape="512x1024", tile="512x1024", trace="trace.json")
    assert (found.legal, found.rule, found.runtime_us) == (False, "ub_capacity", None)
    assert farm.explain(op="add", shape="512x1024", tile=found.nearest_legal_tile).legal
    assert "nearest legal tile" in "\n".join(explanation_lines(found, 80))
    assert not Path("trace.json").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "give a trial's id"),
        ({"trial": "abc"}, "no trial's id starts with"),
        ({"trial": "abc", "tile": "8"}, "has its own tile"),
        ({"op": "matmull", "shape": "8"}, "did you mean 'matmul'"),
        ({"op": "add", "shape": "8xx8"}, "cannot read the shape"),
        ({"op": "add", "shape": "8x0"}, "whole number"),
        ({"op": "add", "shape": "[[8],[8]]"}, "one list"),
        ({"op": "add", "shape": "[" * 5000}, "longer than"),
        ({"op": "add", "shape": "8", "tile": ""}, "empty"),
        ({"op": "add", "shape": "8", "params": {"tile": "8"}}, "unknown add param"),
        ({"op": "add", "shape": "8", "params": {"buffers": "x"}}, "param buffers"),
        ({"op": "add", "shape": "8", "trace": "no/trace.json"}, "there is no folder no"),
        ({"op": "add", "shape": "2000000000", "tile": "8"}, "the limit is"),
        ({"op": "matmul", "shape": "8x8x8", "tile": "8x8x8"}, "not a cube tile"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(farm.InputError, match=message):
        farm.explain(**arguments)


def test_the_trace_adds_up_to_the_figures_and_points_at_the_kernel():
    found = farm.explain(**MATMUL, trace="trace.json")
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    lanes, busy_us = defaultdict(list), defaultdict(float)
    for event in slices("trace.json"):
        lanes[event["tid"]].append(event)
        busy_us[names[event["tid"]]] += event["dur"] / 20
    expected = {name: pipe["busy_us"] for name, pipe in found.pipes.items() if name != "aic_scalar"}
    assert busy_us == pytest.approx(expected, rel=0.01) and len(lanes) == 20 * len(expected)
    for lane in lanes.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in pairwise(lane))
    file, line = next(e for e in events if e["name"] == "mmad")["args"]["source"].rsplit(":", 1)
    assert "mmad" in linecache.getline(file, int(line))


@pytest.mark.parametrize(
    ("module", "limit"), [(explanation_trace, "MAX_SLICES"), (explanation_timeline, "MAX_EVENTS")]
)
def test_a_cut_trace_says_so_and_is_whole_up_to_the_cut(monkeypatch, module, limit):
    farm.explain(**MATMUL, trace="whole.json")
    monkeypatch.setattr(module, limit, 1000)
    found = farm.explain(**MATMUL, trace="cut.json")
    trace = json.loads(Path("cut.json").read_text())
    assert "cut at" in found.notes[-1] and trace["otherData"]["cut"]
    assert 300 < len(slices("cut.json")) <= 1000
    cut_us = trace["traceEvents"][-1]["ts"]
    whole, cut = ([e for e in slices(f) if e["ts"] < cut_us] for f in ("whole.json", "cut.json"))
    assert whole == cut


def test_a_swimlane_column_holds_its_busy_share():
    events = np.array([(1, 3), (3, 4), (9, 10)], [("start", "f8"), ("end", "f8")])
    assert busy_shares(events, np.arange(0, 13, 2)).tolist() == [0.5, 1, 0, 0, 0.5, 0]


def test_the_command_fits_80_columns_and_its_formats_agree(command):
    flags = ["explain", "--op", "matmul", "--shape", "1024x2048x1024", "--dtype", "fp16"]
    flags += ["--tile", json.dumps(MATMUL["tile"]), "--param", "swizzle=2", "--loop-order", "nmk"]
    done = command(*flags, python=["-X", "importtime"])
    assert max(map(len, done.stdout.splitlines())) <= 80 and done.stdout.isascii()
    assert "swizzle=2" in done.stdout and "aic_mac     |" in done.stdout
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert "numba" in imported and not imported & {"ray", "torch"}
    [record] = json.loads(command(*flags, "--format", "json").stdout)
    [row] = csv.DictReader(io.StringIO(command(*flags, "--format", "csv").stdout))
    assert float(row["aic_mac_busy_us"]) == record["pipes"]["aic_mac"]["busy_us"]
    assert f"{record['runtime_us']:.2f} us" in done.stdout
