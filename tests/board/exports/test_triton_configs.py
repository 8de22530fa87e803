"""The format `triton`: its text is run, and its configs are pasted back into a kernel."""

import json
import runpy
import warnings

import pytest
import torch

import farm
from farm.board.exports.triton_configs import Passing, launcher_lists
from farm.device_sim import load_profile
from farm.frontends import session

pytestmark = pytest.mark.slow

LABEL = 'a\nraise SystemExit("""\') #'


def lists_in(text):
    farm.enable()
    exec(text, names := {})
    return {name: value for name, value in names.items() if "_configs" in name}


def remarks_in(text):
    return " ".join(text.replace("#", " ").split())


def test_pasted_configs_give_their_trials_times_and_no_warning(submit_launchers, monkeypatch):
    twice = {"block": [2048, 16384], "copy_kernel.BLOCK": 4096, "label": LABEL}
    submit_launchers(
        {"kernel": "k.py:add", "params": {"BLOCK": [4096, 16384]}},
        {"kernel": "k.py:tuned", "shapes": [[65, 1024]]},
        {"kernel": "k.py:twice", "shapes": [[66, 1024]], "params": twice},
        {"kernel": "k.py:add", "shapes": [[67, 1024]]},
        {"op": "softmax", "shapes": [[64, 4096]], "tiles": [[2, 4096], [5, 4096]]},
    )
    found = farm.export().for_format("triton")
    lists, remarks = lists_in(found.triton()), remarks_in(found.triton())
    single = {"BLOCK": 16384, "multibuffer": False}

    def constants(name):
        return sorted((config.kwargs for config in lists[name]), key=lambda each: [*each.values()])

    # The trial as written has a config too, since the launch will no longer pass its own.
    assert constants("add_kernel_configs") == [{"BLOCK": 1024}, {"BLOCK": 4096}, single]
    assert constants("add_kernel_configs_2") == [{"BLOCK": 2048}, single]
    assert sorted(config.num_warps for config in lists["add_kernel_configs_2"]) == [4, 8]
    assert constants("add_kernel_configs_3") == [{"BLOCK": 1024}, {"BLOCK": 2048}, single]
    assert constants("copy_kernel_configs") == [{"BLOCK": 512}, {"BLOCK": 4096}]
    assert constants("softmax_configs") == [
        {"BLOCK_ROWS": 2, "BLOCK_LENGTH": 4096},
        {"BLOCK_ROWS": 5, "BLOCK_LENGTH": 4096, "multibuffer": False},
    ]
    assert "the launch at k.py:26 must not pass BLOCK itself" in remarks
    assert constants("add_kernel_configs_4") == [{}]
    assert "The launch itself passes BLOCK=1024." in remarks
    assert "k.py:32" not in remarks  # that launch passes nothing
    assert "twice is called with block=2048, label=" in remarks

    import triton

    # Another test's import of Pro would have made the default chip a 950.
    monkeypatch.setattr(session, "_chosen", load_profile("ascend910b3"))
    body, x = runpy.run_path("k.py")["add_kernel"], torch.ones(64, 1024).npu()
    rows = [row for row in found.trials.to_pylist() if row["shape"] == [64, 1024]]
    for row, config in zip(rows, lists["add_kernel_configs"], strict=True):
        kernel, started_us = triton.autotune([config], ["n"])(triton.jit(body)), session.elapsed_us
        with warnings.catch_warnings(action="error"):
            kernel[(2,)](x, x, torch.empty_like(x), x.numel())
        assert session.elapsed_us - started_us == pytest.approx(row["runtime_us"])


def test_what_a_launcher_or_its_autotuner_decides_is_left_to_it(submit_launchers):
    submit_launchers(
        {"kernel": "k.py:sized", "shapes": [[16, 1024], [32, 1024]], "params": {"BLOCK": 512}},
        {"kernel": "k.py:tuned", "dtypes": "float16", "params": {"BLOCK": 64}},
    )
    text = farm.export(across="shape", top=2).triton()
    assert [config.kwargs for config in lists_in(text)["add_kernel_configs"]] == [{"BLOCK": 512}]
    assert "It has no one value of BLOCK" in text
    found = farm.export(top=1)
    # Without this param, the job would try each of the autotuner's configs.
    assert 'params: {"BLOCK": [null]}' in found.job()
    with pytest.raises(farm.InputError, match="use the format triton"):
        found.pypto()


def test_a_constant_that_follows_a_launchers_parameter_is_in_the_config():
    def row(block, rank):
        settings = {"BLOCK": block, "STEPS": 4096 // block, "WIDTH": 64, "grid": "8x1x1"}
        launch = {"kernel": "body", "language": "triton", "place": "k.py:9", "config": {}}
        launch |= {"settings": settings, "autotuned": [], "single_buffered": False}
        named = {"op": "add", "kernel": "k.py:add", "problem_id": "p", "problem_params": ["cache"]}
        chosen = {"params": json.dumps({"block": block}), "tile": "[]", "varied": ["block"]}
        return named | chosen | {"rank": rank, "launches": json.dumps([launch])}

    rows, passing = [row(512, 1), row(1024, 2)], Passing()
    for each in rows:
        passing.note(each)
    [found] = launcher_lists([rows[:1]], passing)
    assert found.entries[0].values == {"BLOCK": 512, "STEPS": 8}
