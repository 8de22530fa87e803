"""The gated delta rule and its convolution: their references, their sources, and their checks."""

import csv
import json
from dataclasses import replace
from inspect import unwrap
from pathlib import Path

import pytest
import torch

import farm
from farm.devices.simulated import built_in_device
from farm.devices.workbench import Workbench
from farm.kernels import tiled_of
from farm.ops import OPS
from farm.source_kernels import kernel_for
from farm.source_kernels.triton import calls

DEVICE = built_in_device("ascend910b3")
DELTA, CONV = "gated_delta_rule", "causal_conv"
DECODING = (DELTA, [3, 4, 1, 32, 40], "bfloat16", [1, 16], {"key_heads": 2})
PREFILL = (DELTA, [1, 6, 100, 32, 24], "bfloat16", [32, 16], {"key_heads": 3})
CONVOLVING = (CONV, [2, 21, 100], "bfloat16", [8, 64], {})


def chosen(op, shape, dtype, tile, params):
    case = tiled_of(OPS[op]).case(shape, dtype, tile, **params)
    return kernel_for(tiled_of(OPS[op]), case), case


def judged(*trial):
    """On the hard inputs too, as a user's kernel is."""
    kernel, case = chosen(*trial)
    problem = kernel.op.problem(case, seed=0)
    built = kernel.build(case, DEVICE.chip, problem)
    return DEVICE.run_built(built, problem, lambda so_far, data, out: data.judge(so_far, out))


def timed(*trial):
    return Workbench().run(*chosen(*trial), DEVICE, verify=False)


def probes_and_check(*trial):
    kernel, case = chosen(*trial)
    check = kernel.op.check(case, seed=0)
    return list(check.probes()), check


@pytest.fixture(scope="module")
def qwen():
    return pytest.importorskip("transformers.models.qwen3_next.modeling_qwen3_next")


@pytest.mark.slow
@pytest.mark.parametrize("form", ["recurrent", "chunk"])
@pytest.mark.parametrize("trial", [DECODING, PREFILL], ids=["decoding", "prefill"])
def test_transformers_agrees_with_the_reference_in_float32(qwen, form, trial):
    function = unwrap(getattr(qwen, f"torch_{form}_gated_delta_rule"))
    probes, check = probes_and_check(*trial[:2], "float32", *trial[3:])
    for probe in probes:
        *by_token, state = probe.inputs
        options = {"output_final_state": True, "use_qk_l2norm_in_kernel": True}
        outputs = function(*by_token, initial_state=state, **options)
        assert check.fault(probe, outputs, None, None) is None


@pytest.mark.slow
@pytest.mark.parametrize("tokens", [1, 9])
def test_transformers_agrees_with_the_convolution(qwen, tokens):
    [probe, *_], check = probes_and_check(CONV, [2, tokens, 50], "float32", (), {})
    x, weight, state = (tensor.mT.clone() for tensor in probe.inputs)
    out = unwrap(qwen.causal_conv1d_update)(x, state, weight, activation="silu")
    assert check.fault(probe, [out.mT, state.mT], None, None) is None


@pytest.mark.parametrize(
    "trial",
    [
        DECODING,
        PREFILL,
        (DELTA, [2, 3, 5, 24, 8], "float32", [1, 8], {"inputs": "special"}),
        (DELTA, [1, 6, 130, 128, 128], "float16", [64, 128], {"inputs": "large"}),
        (DELTA, [2, 3, 50, 5, 3], "float32", [48, 16], {}),
        CONVOLVING,
        (CONV, [3, 2, 100], "float32", [1, 128], {"width": 5}),
    ],
    ids=str,
)
def test_the_sources_pass_the_hard_inputs(trial):
    outcome = judged(*trial)
    assert (outcome.status, outcome.warnings) == ("passed", ()), outcome.reason


@pytest.mark.parametrize(
    "trial, right, wrong, words",
    [
        (DECODING, "state *= tl.exp(tl.load(g_ptr + one))[None, :]", "pass", "ordinary"),
        (DECODING, "v - tl.sum(state * k[:, None], 0)", "v", "ordinary"),
        (DECODING, " * tl.load(beta_ptr + one).to(tl.float32)", "", "ordinary"),
        (
            DECODING,
            "tl.store(new_state_ptr + in_state, state, column[None, :] < V)",
            "pass",
            "new_",
        ),
        (DECODING, " + epsilon)", ")", "tiny or zero"),
        (PREFILL, "tl.exp(whole))", "tl.exp(whole * 0))", "ordinary"),
        (PREFILL, "erases.to(dtype)", "(erases * 0).to(dtype)", "ordinary"),
        (PREFILL, "state += _dot(", "state = _dot(", "ordinary"),
        (PREFILL, "place < tokens - first", "place < tokens - first - 1", "ordinary"),
        (PREFILL, "static_range(LEVELS)", "static_range(LEVELS - 1)", "ordinary"),
        (PREFILL, "tl.exp(whole - since)", "(tl.exp(whole) * tl.exp(-since))", "forgets within"),
        (CONVOLVING, "if first + tap < KEPT:", "if first + tap < KEPT - 1:", "out["),
        (CONVOLVING, "range(KEPT):", "range(KEPT - 1):", "new_state["),
    ],
)
def test_a_planted_bug_fails(monkeypatch, trial, right, wrong, words):
    source, *rest = calls._LAUNCHERS[trial[0]]
    planted = calls.Source("triton", f"{right} as {wrong}")
    vars(planted)["text"] = source.text.replace(right, wrong)
    monkeypatch.setitem(calls._LAUNCHERS, trial[0], (planted, *rest))
    outcome = judged(*trial)
    assert outcome.status == "failed"
    assert words in outcome.reason


def test_a_kernel_that_rounds_every_step_to_the_dtype_passes():
    """It rounds more than any server does: all but the state that it carries."""
    probes, check = probes_and_check(DELTA, [1, 5, 200, 64, 64], "bfloat16", (), {})

    def rounded(x):
        return x.bfloat16().float()

    for probe in probes:
        q, k, v, g, beta, state = (tensor[0].float() for tensor in probe.inputs)
        q, k = (rounded(x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt()) for x in (q, k))
        out = torch.empty_like(v)
        for token in range(len(v)):
            state = state * g[token].exp()[:, None, None]
            missed = rounded(v[token] - rounded(k[token, :, None] @ rounded(state))[:, 0])
            state = state + k[token, :, :, None] * rounded(missed * beta[token, :, None])[:, None]
            out[token] = (q[token, :, None] @ rounded(state))[:, 0] / 8
        assert check.fault(probe, [out[None].bfloat16(), state[None]], None, None) is None


def test_decoding_moves_the_state_once_each_way_and_nearly_as_fast_as_memory_allows():
    outcome = timed(DELTA, [128, 32, 1, 128, 128], "bfloat16", [1, 64], {"key_heads": 16})
    state_bytes = 128 * 32 * 128 * 128 * 4
    assert 2 * state_bytes < outcome.min_bytes <= outcome.bytes < 2.05 * state_bytes
    assert outcome.hbm_bytes / outcome.runtime_us > 0.7 * DEVICE.chip.hbm_gb_per_s * 1e3


def test_prefill_in_chunks_is_two_launches_and_beats_a_loop_over_tokens():
    shape = [1, 32, 512, 128, 128]
    chunked, looped = (timed(DELTA, shape, "bfloat16", tile, {}) for tile in ([64, 128], [1, 64]))
    launches = json.loads(chunked.launches)
    assert [launch["kernel"] for launch in launches] == ["chunks_kernel", "states_kernel"]
    assert chunked.runtime_us == sum(launch["runtime_us"] for launch in launches)
    assert chunked.runtime_us < looped.runtime_us / 4
    found = farm.explain(op=DELTA, shape=shape, dtype="bfloat16", tile=[64, 128])
    assert (found.runtime_us, list(found.launches)) == (chunked.runtime_us, launches)


@pytest.mark.parametrize("trial", [DECODING, CONVOLVING], ids=str)
def test_no_target_means_triton_and_other_targets_have_no_kernel(trial):
    *problem, params = trial
    assert chosen(*trial) == chosen(*problem, params | {"target": "triton"})
    for target in ("pypto", "catlass"):
        outcome = timed(*problem, params | {"target": target})
        assert (outcome.status, outcome.rule) == ("invalid", "target")


@pytest.mark.parametrize("shape", [[1, 1, 1, 1, 1], [2, 4, 20, 96, 192], [1, 2, 99, 256, 256]])
def test_any_heads_get_legal_tiles(shape):
    kernel, case = chosen(DELTA, shape, "bfloat16", (), {})
    tiles = kernel.auto_tiles(case, DEVICE.chip)
    assert all(kernel.preview(replace(case, tile=tile), DEVICE.chip) for tile in tiles)


def test_key_heads_must_divide_the_value_heads():
    with pytest.raises(farm.FarmError, match="key_heads 3 does not divide the 4 value heads"):
        chosen(*DECODING[:-1], {"key_heads": 3})


@pytest.mark.slow
def test_a_boards_script_checks_both_and_takes_the_times_of_their_trials(
    workspace, warm_starts, command
):
    sweeps = [
        {"op": op, "shapes": [shape], "dtypes": dtype, "tiles": [tile], "params": params}
        for op, shape, dtype, tile, params in (PREFILL, CONVOLVING)
    ]
    Path("job.yaml").write_text(json.dumps({"verify": "none", "sweeps": sweeps}))
    farm.submit("job.yaml", local=True)
    Path("board.py").write_text((found := farm.export().for_format("script")).script())
    assert "failed" not in command("run", "board.py", "times.csv", "--repeats", "1").stdout
    with open("times.csv") as file:
        times_us = sorted(float(row["time_us"]) for row in csv.DictReader(file))
    assert times_us == pytest.approx(sorted(found.trials["runtime_us"].to_pylist()), rel=0.01)
