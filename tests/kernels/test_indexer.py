"""The indexer of sparse attention: its check, against torch and planted bugs, and its kernel."""

import pytest
import torch

from farm.base.errors import InputError
from farm.device_sim import load_profile
from farm.device_sim.hazards import hazard_warnings
from farm.devices.simulated import built_in_device
from farm.kernels import tiled_of
from farm.ops import OPS

INDEXER, CHIP = OPS["indexer"], load_profile("ascend910b3")
FUSED = tiled_of(INDEXER)
TOP_K = 64


def by_torch(q, k, weights, top_k=TOP_K, diagonal=0, scores_of=torch.relu):
    """Every step is rounded to the inputs' dtype, and the best key comes last."""
    scores = (scores_of(q @ k[:, None].mT) * weights[..., None]).sum(2)
    queries, keys = scores.shape[1:]
    seen = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries + diagonal)
    scores = torch.nn.functional.pad(
        scores.masked_fill(~seen, -torch.inf), (0, top_k), value=-torch.inf
    )
    best, places = scores.topk(top_k)
    return places.masked_fill(best == -torch.inf, -1).flip(-1).int()


def faults(shape, dtype, kernel):
    check = INDEXER.check(FUSED.case(shape, dtype, top_k=TOP_K, causal=True), 0)
    found = (check.fault(probe, [kernel(*probe.inputs)], 0.5, 5) for probe in check.probes())
    return list(filter(None, found))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("shape", [[2, 32, 3, 3000, 64], [1, 1, 100, 100, 16], [2, 4, 1, 9, 8]])
def test_the_check_allows_any_order_rounding_and_ties(shape, dtype):
    assert faults(shape, dtype, by_torch) == []


def _with_last(number):
    return lambda *inputs: by_torch(*inputs).index_fill(-1, torch.tensor(0), number)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda *inputs: by_torch(*inputs, diagonal=1), "which the query does not see"),
        (lambda *inputs: by_torch(*inputs, diagonal=-1), "lacks key 2997, which is among the best"),
        (lambda *inputs: by_torch(*inputs, scores_of=torch.clone), "among the best"),
        (lambda q, k, weights: by_torch(q, k, weights.abs()), "among the best"),
        (lambda q, k, weights: by_torch(q[:, :, 1:], k, weights[..., 1:]), "key"),
        (lambda q, k, weights: by_torch(q, k[[0, 0]], weights), "indices[1, 0] lacks"),
        (lambda q, k, weights: by_torch(q, k[:, 1:], weights) + 1, "indices[0, 2] lacks key 0"),
        (_with_last(-1), "holds 63 keys, not 64"),
        (_with_last(2997), "holds key 2997 more than once"),
        (_with_last(3000), "holds 3000, which is no key"),
    ],
)
def test_the_check_names_a_planted_bug(kernel, message):
    assert message in faults([2, 32, 3, 3000, 64], "bfloat16", kernel)[0]


@pytest.mark.parametrize(("tile", "parts"), [(4096, 2), (1024, 8), (256, 2), (1, 2)])
def test_the_check_fails_parts_whose_best_keys_are_not_merged(tile, parts):
    """The parts take tiles of keys in turn."""
    check = INDEXER.check(FUSED.case([1, 64, 1, 8192, 32], "bfloat16", top_k=2048), 0)
    places = torch.arange(8192).view(-1, parts, tile).transpose(0, 1).flatten(1)

    def unmerged(q, k, weights):
        best = [own[by_torch(q, k[:, own], weights, 2048 // parts)] for own in places]
        return torch.cat(best, -1).int()

    probes = list(check.probes())
    assert not any(check.fault(p, [by_torch(*p.inputs, 2048)], None, None) for p in probes)
    assert any(check.fault(p, [unmerged(*p.inputs)], None, None) for p in probes)


def test_the_work_is_that_of_the_keys_that_are_seen():
    case = FUSED.case([2, 4, 3, 10, 8], "float16", top_k=5, causal=True)
    assert INDEXER.flops(case) == 2 * (8 + 9 + 10) * 4 * 8 * 2
    assert INDEXER.minimum_bytes(case) == 2 * (2 * (3 * 4 * 8 + 10 * 8 + 3 * 4) + 4 * 3 * 5)


@pytest.mark.parametrize(
    ("shape", "params", "message"),
    [
        ([1, 4, 9, 8, 16], {"causal": True}, "at least as many keys as queries"),
        ([1, 4, 1, 8, 16], {"top_k": 4097}, "not a whole number from 1 to 4096"),
    ],
)
def test_a_bad_problem_is_named(shape, params, message):
    with pytest.raises(InputError, match=message):
        FUSED.case(shape, **params)


@pytest.mark.parametrize(
    ("shape", "tile", "params", "chip"),
    [
        ([1, 4, 1, 30000, 16], [1, 1024], {"top_k": 2048}, "ascend910b3"),  # several sorts
        ([2, 4, 1, 9000, 16], [1, 256], {"kv_splits": 5}, "ascend910b3"),  # two rounds of merging
        ([2, 64, 1, 100, 128], [1, 256], {"top_k": 512}, "ascend910b3"),  # fewer keys than top_k
        ([1, 3, 70, 75, 24], [3, 16], {"top_k": 21, "causal": True, "cores": 2}, "ascend910b3"),
        ([1, 32, 5, 900, 128], [4, 768], {"top_k": 7, "causal": True, "kv_splits": 2}, "ascend950"),
    ],
)
def test_the_kernel_passes_the_hard_inputs_without_a_race(shape, tile, params, chip):
    case, device = FUSED.case(shape, "float16", tile, **params), built_in_device(chip)
    problem = INDEXER.problem(case, seed=0)
    built = FUSED.build(case, device.chip, problem)
    outcome = device.run_built(built, problem, lambda so_far, data, out: data.judge(so_far, out))
    assert (outcome.status, outcome.warnings) == ("passed", ()), outcome.reason
    assert not hazard_warnings(built.program, tolerant=True)


def test_decoding_comes_close_to_the_time_of_its_keys(trial):
    outcome = trial("indexer", [40, 64, 1, 65536, 128], [1, 1024], "bfloat16", verify=False)
    assert 1 < outcome.runtime_us / (outcome.min_bytes / CHIP.hbm_gb_per_s / 1e3) < 1.4


def test_a_step_that_no_sort_can_take_is_refused_with_a_tile_that_fits(trial):
    outcome = trial("indexer", [1, 8, 1, 20000, 64], [1, 8192], verify=False)
    assert outcome.status == "invalid" and "a sort takes at most 8192" in outcome.reason
    case = FUSED.case([1, 8, 1, 20000, 64], tile=[1, 8192])
    assert FUSED.nearest_legal_tile(case, CHIP) == (1, 4096)
