"""Attention in which a query sees only a window of the keys before it."""

from dataclasses import replace
from itertools import product

import pytest
import torch

from farm.device_sim import load_profile
from farm.device_sim.hazards import hazard_warnings
from farm.devices.simulated import built_in_device
from farm.devices.workbench import Workbench
from farm.kernels import kernels_of, tiled_of
from farm.ops import OPS

ATTENTION = OPS["attention"]
FUSED = tiled_of(ATTENTION)


def seen_by(queries, keys, window, causal):
    band = torch.ones(queries, keys, dtype=torch.bool).triu(keys - queries - window)
    return band.tril(keys - queries) if causal else band


def by_torch(inputs, mask):
    """With no third input, K is also V."""
    q, k, v = (inputs[place].float() for place in (0, 1, -1))
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)


def test_the_work_is_that_of_the_keys_that_are_seen():
    for queries, keys, window, causal in product((1, 3, 7, 9), (7, 12), range(1, 13), (0, 1)):
        if not causal or queries <= keys:
            case = FUSED.case([2, 3, queries, keys, 8], "float16", window=window, causal=causal)
            seen = seen_by(queries, keys, window, causal)
            assert ATTENTION.flops(case) == 2 * 3 * 4 * 8 * seen.sum()
            assert ATTENTION.minimum_bytes(case) == 2 * 3 * 4 * 8 * (queries + seen.any(0).sum())


@pytest.mark.parametrize(
    ("queries", "keys", "window", "causal"),
    [
        (1, 9000, 4096, False),
        (3, 9000, 4096, True),
        (1, 4100, 4095, True),
        (1, 4096, 4095, True),
        (1025, 1025, 1023, True),
        (300, 300, 127, True),
        (300, 300, 20, False),
        (200, 150, 1, False),
    ],
)
@pytest.mark.parametrize("v_in_k", [False, True])
def test_the_check_passes_torch_and_fails_an_edge_that_is_one_key_off(
    queries, keys, window, causal, v_in_k
):
    params = {"window": window, "causal": causal, "kv_heads": 1, "v_in_k": v_in_k}
    check = ATTENTION.check(FUSED.case([1, 2, queries, keys, 64], "bfloat16", **params), 0)

    def fault(probe, mask):
        return check.fault(probe, [by_torch(probe.inputs, mask).bfloat16()], None, None)

    usual, *hard = check.probes()
    right = seen_by(queries, keys, window, causal)
    assert not any(fault(probe, right) for probe in (usual, *hard))
    for other, row in product((window - 1, window + 1, keys), (0, -1)):
        wrong = right.clone()
        wrong[row] = seen_by(queries, keys, other, causal)[row]
        assert wrong.equal(right) or fault(usual, wrong)


@pytest.mark.parametrize("chip", ["ascend910b3", "ascend950"])
@pytest.mark.parametrize(
    ("shape", "tile", "params"),
    [
        ([3, 4, 1, 300, 32], [4, 32], {"window": 70, "page_size": 16, "kv_splits": 2}),
        ([2, 6, 3, 200, 32], [9, 64], {"window": 40, "causal": True, "page_size": 128}),
        ([1, 2, 150, 170, 32], [48, 16], {"window": 5, "causal": True, "cores": 2}),
        ([1, 2, 100, 100, 32], [32, 32], {"window": 33, "causal": True, "kv_splits": 3}),
        ([1, 2, 90, 70, 48], [32, 32], {"window": 9, "v_size": 32, "v_in_k": True}),
    ],
)
def test_the_kernel_masks_what_lies_outside(shape, tile, params, chip):
    device, case = built_in_device(chip), FUSED.case(shape, "float16", tile, kv_heads=2, **params)
    outcome = Workbench().run(FUSED, case, device, verify=True, rtol=None, atol=None)
    assert outcome.status == "passed", outcome.reason
    assert not hazard_warnings(FUSED.program(case, device.chip), tolerant=True)


def test_the_library_masks_each_band_of_rows(trial):
    params = {"window": 200, "causal": True}
    outcome = trial(kernels_of(ATTENTION)["library"], [1, 1, 400, 500, 32], [128, 512], **params)
    assert outcome.status == "passed", outcome.reason


@pytest.mark.parametrize("params", [{}, {"page_size": 128}, {"kv_splits": 4}, {"target": "triton"}])
def test_decoding_costs_what_the_keys_in_its_window_do(trial, params):
    long, short = (
        trial("attention", [8, 8, 1, keys, 64], [8, 64], "bfloat16", verify=False, **params, **more)
        for keys, more in ((32768, {"kv_heads": 1, "window": 128}), (129, {"kv_heads": 1}))
    )
    assert (long.bytes, long.min_bytes, long.flops) == (short.bytes, short.min_bytes, short.flops)
    assert long.runtime_us == pytest.approx(short.runtime_us, rel=0.1)


def test_a_window_that_hides_no_key_changes_nothing():
    case, chip = FUSED.case([1, 2, 96, 96, 16], tile=[32, 32]), load_profile("ascend910b3")
    none, whole, less = (
        FUSED.program(replace(case, params={**case.params, "window": window}), chip).digest
        for window in (0, 95, 94)
    )
    assert none == whole != less
