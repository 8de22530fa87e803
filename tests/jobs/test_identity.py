import json
from dataclasses import replace
from hashlib import blake2b

import pytest

from farm.kernels import kernels_of, tiled_of
from farm.ops import OPS
from farm.ops.outcome import PIPE_RATIO_COLUMNS, Outcome
from farm.ops.params import Param
from farm.store.rows import trial_row
from farm.store.store import Store

SOFTMAX = "op: softmax, shapes: [8, 256], tiles: [8, 256]"


def test_ids_never_change_between_releases(expand):
    [trial] = expand(
        f"{SOFTMAX}, kernel: {next(iter(kernels_of(OPS['softmax'])))}, params: {{cores: 2}}"
    )
    problem = blake2b(b"ascend910b3|softmax|[8,256]|float32|", digest_size=8).hexdigest()
    asked = f"{problem}|{trial.kernel}|[8,256]|ij|cores=2"
    assert trial.problem_id == problem
    assert trial.trial_id == blake2b(asked.encode(), digest_size=8).hexdigest()


def test_other_spellings_name_the_same_trial(expand):
    first = f"{SOFTMAX}, name: first"
    other = (
        "op: Softmax, shapes: {j: 256, i: 8}, tiles: {i: 8, j: 256}, dtypes: [DT_FP32, fp32], "
        "loop_orders: IJ, params: {axis: [1, -1], buffers: auto}"
    )
    [alone], [both] = expand(other, top="devices: Ascend910B3"), expand(first, other)
    assert both == replace(alone, sweep="first")
    cube = "op: matmul, shapes: [64, 64, 64], dtypes: fp16, tiles: "
    spellings = [
        cube + "[[16, 16], [16, 32, 32], [16, 16]], params: {out_dtype: half}",
        cube + "{m0: 16, k0: 16, k1: 32, n0: 16}",
    ]
    assert len(expand(*spellings)) == 1


def test_a_new_param_changes_no_id(expand, monkeypatch):
    [before] = expand(SOFTMAX)
    kernel = tiled_of(OPS["softmax"])
    monkeypatch.setattr(kernel, "params", {**kernel.params, "unroll": Param("unroll", 1, int, "")})
    [after] = expand(SOFTMAX)
    assert after.case.params["unroll"] == 1
    assert after.trial_id == before.trial_id


def test_tiles_that_clip_alike_are_still_different_trials(expand):
    assert len(expand("op: softmax, shapes: [8, 256], tiles: [[8, 256], [16, 512]]")) == 2


@pytest.mark.parametrize(
    ("top", "keys", "same"),
    [
        ("seed: 1", "", False),
        ("", "rtol: 0.1", False),
        ("", "atol: 0", False),
        ("verify: none\nname: other", "timeout: 1, name: other", True),
    ],
)
def test_the_fingerprint_follows_what_can_change_the_answer(expand, top, keys, same):
    [plain], [other] = expand(SOFTMAX), expand(f"{SOFTMAX}, {keys}", top=top)
    assert other.trial_id == plain.trial_id
    assert (other.fingerprint == plain.fingerprint) is same


def test_edited_source_or_profile_changes_the_fingerprint_alone(expand, tmp_path, monkeypatch):
    def trial(clock_mhz):
        (tmp_path / "Mine.yaml").write_text(f"extends: ascend910b3\nclock_mhz: {clock_mhz}")
        return expand(SOFTMAX, top="devices: Mine.yaml")[0]

    trials = [trial(1000), trial(1001)]
    monkeypatch.setattr("farm.kernels.simulation.source_digest", lambda *modules: "edited")
    trials.append(trial(1000))
    assert {t.device for t in trials} == {"Mine"}
    assert len({t.trial_id for t in trials}) == 1
    assert len({t.fingerprint for t in trials}) == 3


def test_trials_that_differ_only_in_inputs_share_a_base(expand):
    normal, large = expand(f"{SOFTMAX}, params: {{inputs: [normal, large], cache: warm}}")
    assert normal.problem_id != large.problem_id
    assert normal.trial_id == normal.base_trial_id == large.base_trial_id


def test_a_whole_outcome_survives_the_store(load, tmp_path):
    job = load("sweeps: {op: add, shapes: 64, tiles: 8, params: {buffers: 2}}")
    [trial] = job.trials()
    ratios = {name: index / 16 for index, name in enumerate(PIPE_RATIO_COLUMNS)}
    outcome = Outcome(status="passed", warnings=("slow",), max_abs_err=0, pipe_ratios=ratios)
    store = Store(tmp_path / "store")
    with store.start_run(job.name, text=job.text, planned=1) as run:
        run.append(trial_row(trial, job.devices[trial.device], outcome, "w0"))
    [row] = store.query("FROM results").to_pylist()
    assert {name: row[name] for name in ratios} == ratios
    assert (row["shape"], row["tile"], row["warnings"]) == ([64], "[8]", ["slow"])
    assert json.loads(row["params"]) == tiled_of(OPS["add"]).case([64], buffers=2).params
