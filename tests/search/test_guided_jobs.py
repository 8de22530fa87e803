"""`search: guided` as a job file spells it."""

import pytest

from farm.base.errors import InputError

MATMUL = {"op": "matmul", "shapes": [[768, 1024, 1280]], "dtypes": "float16"}
GRID = {"m0": [32, 64, 128], "k0": 64, "k1": [64, 256], "n0": [64, 128, 256]}
PINNED = {"cores": "all", "buffers": "auto", "core_grid": "none"}


def times_us(found):
    by_program = {outcome.program_hash: outcome.runtime_us for _, outcome in found}
    return sorted(filter(None, by_program.values()))


def test_it_finds_the_sweeps_best_among_the_sweeps_own_trials(job, results):
    params = {"swizzle": [1, 2, 4], "split_k": [1, 2], **PINNED}
    sweep = MATMUL | {"tiles": GRID, "loop_orders": ["mnk", "nmk", "mkn"], "params": params}
    every, guided = results(job(sweep, search="product")), results(job(sweep))
    assert {trial.fingerprint for trial, _ in guided} < {trial.fingerprint for trial, _ in every}
    assert len(guided) <= len(every) / 5
    assert times_us(guided)[0] <= 1.01 * times_us(every)[0]
    assert times_us(guided)[7] <= 1.03 * times_us(every)[9]


@pytest.mark.parametrize(
    "sweep",
    [
        MATMUL | {"shapes": [[16, 6144, 128]]},
        MATMUL | {"shapes": [[512, 512, 512]], "params": {"buffers": 4}},
        MATMUL | {"shapes": [[672, 512, 672]], "params": {"buffers": 1, "cores": 7}},
        {"op": "softmax", "shapes": [[333, 1001]]},
        {"op": "attention", "shapes": [[1, 12, 256, 256, 64]], "dtypes": "float16"},
    ],
    ids=lambda sweep: sweep["op"],
)
def test_free_axes_match_or_beat_automatic_tiles_with_no_refused_trial(job, results, sweep):
    guided = results(job(sweep))
    assert {outcome.status for _, outcome in guided} == {"unchecked"}
    assert len(times_us(guided)) >= 10
    assert times_us(guided)[0] <= times_us(results(job(sweep, search="product")))[0]


def test_a_listed_axis_stays_within_its_list_and_the_others_vary(job, results):
    found = results(job(MATMUL | {"params": {"split_k": [2, 3]}, "budget": 40}))
    cases = [trial.case for trial, _ in found]
    assert len(cases) == 40 and {case.params["split_k"] for case in cases} <= {2, 3}
    assert len({case.tile for case in cases}) > 1 and len({case.loop_order for case in cases}) > 1


def test_where_holds_for_free_axes_and_drops_problems(job, results):
    where = "swizzle = 3 AND m0 <= 64 AND loop_order <> 'mnk' AND m > 100"
    sweep = MATMUL | {"shapes": [[16, 256, 256], [512, 256, 512]], "where": where, "budget": 15}
    cases = [trial.case for trial, _ in results(job(sweep))]
    assert len(cases) == 15
    for case in cases:
        assert (case.shape[0], case.params["swizzle"]) == (512, 3)
        assert case.tile[0][0] <= 64 and case.loop_order != "mnk"


def test_where_sees_a_word_that_the_sweep_did_not_list_as_a_plain_sweep_does(job, results):
    found = results(job(MATMUL | {"where": "cores = 'all'", "budget": 5}))
    assert [trial.case.params["cores"] for trial, _ in found] == ["all"] * 5


def test_a_param_that_changes_nothing_keeps_its_default(job, results):
    sweep = MATMUL | {"shapes": [[64, 128, 64]], "tiles": [[[64, 64], [128, 128], [64, 64]]]}
    for trial, _ in results(job(sweep)):
        assert [trial.case.params[name] for name in ("split_k", "swizzle")] == [1, 1]


def test_kernels_share_their_problems_budget(job, results):
    sweep = {"op": "qr", "kernel": ["aicpu", "blocked"], "shapes": [[64, 48]], "budget": 6}
    kernels = [trial.kernel for trial, _ in results(job(sweep))]
    assert kernels == ["aicpu"] + ["blocked"] * 5


def test_with_nothing_legal_one_trial_gives_the_reason(job, results):
    [(_, outcome)] = results(job({"op": "relu", "shapes": [[512, 1024]], "tiles": [[512, 1024]]}))
    assert outcome.rule == "ub_capacity"


def test_a_sweep_may_differ_from_its_job_and_auto_names_what_it_left_alone(job):
    plain = job(MATMUL | {"search": "product", "params": {"swizzle": [1, 2]}})
    assert not plain.searches
    [note] = plain.notes
    assert "matmul: loop order, cores, buffers, split_k, core_grid." in note
    guided = job(MATMUL | {"search": "guided"}, search="product")
    assert (len(guided.searches), guided.count(), guided.notes) == (1, 0, ())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sample": 5}, "sample: a guided search takes no sample"),
        ({"search": "product", "budget": 5}, "budget: only `search: guided`"),
        ({"budget": 0}, "budget: expected a whole number"),
        ({"search": "guidde"}, "did you mean 'guided'"),
        ({"params": {"swizle": 2}}, "did you mean 'swizzle'"),
        ({"params": {"swizzle": 0}}, "swizzle: 0 is not a whole number"),
        ({"where": "m0 < 0"}, "true for no trial"),
        ({"where": "m9 < 0"}, "unknown name 'm9'"),
        ({"tiles": {a: {"from": 1, "to": 200} for a in ("m0", "k0", "n0")}}, "at most 1,000,000"),
        ({"shapes": {a: {"from": 1, "to": 30} for a in "mkn"}}, "at most 10,000 problems"),
    ],
)
def test_a_wrong_search_is_refused_with_its_place(job, keys, message):
    with pytest.raises(InputError, match=message):
        job(MATMUL | keys)
