import re
from collections import Counter
from itertools import groupby, islice, product
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farm.device_sim import load_profile
from farm.jobs.job import load_job
from farm.kernels import tiled_of
from farm.ops import OPS

ADD = "op: add, shapes: [8, 64]"


def tiles(trials):
    return [trial.case.tile for trial in trials]


def test_the_documented_job_has_the_documented_trials(load):
    page = (Path(__file__).parents[2] / "docs/jobs.md").read_text()
    job = load(re.search(r"```yaml\n(.*?)```", page, re.S)[1])
    assert Counter(trial.sweep for trial in job.trials()) == {"rows": 32, "matmul": 20}
    assert (job.name, job.verify, job.count()) == ("example", "all", 52)


def test_defaults(load):
    job = load("sweeps: {op: softmax, shapes: [8, 256], tiles: [8, 256], params: }")
    [trial] = job.trials()
    assert (job.name, job.seed, job.verify, list(job.devices)) == ("job", 0, 10, ["ascend910b3"])
    assert trial.case == tiled_of(OPS["softmax"]).case((8, 256), tile=(8, 256))
    assert (trial.sweep, trial.timeout_s, trial.rtol, trial.atol) == ("softmax", 300, None, None)


def test_a_sweep_sets_its_own_label_timeout_and_tolerances(expand):
    first, second = expand(
        f"{ADD}, tiles: [1, 8], name: 1.10, timeout: 2, rtol: 1e-4, atol: 0",
        f"{ADD}, tiles: [2, 8]",
        top="timeout: 7",
    )
    assert (first.sweep, first.timeout_s, first.rtol, first.atol) == ("1.10", 2, 1e-4, 0)
    assert second.timeout_s == 7


@pytest.mark.parametrize(
    ("typed", "meant"), [("None", "none"), (0, "none"), ("true", "all"), ("'3'", 3), (1, 1)]
)
def test_verify_spellings(load, typed, meant):
    assert load(f"verify: {typed}\nsweeps: {{{ADD}, tiles: [1, 8]}}").verify == meant


@pytest.mark.parametrize(
    ("axis", "values"),
    [
        ("{from: 16, to: 64, step: 16}", [16, 32, 48, 64]),
        ("{from: 16, to: 100, times: 2}", [16, 32, 64]),
        ("[3, {from: 1, to: 4}, '7', 8.0]", [3, 1, 2, 4, 7, 8]),
    ],
)
def test_ranges_stand_for_integers_in_shapes_tiles_and_params(expand, axis, values):
    assert tiles(expand(f"{ADD}, tiles: {{i: {axis}, j: 8}}")) == [(v, 8) for v in values]
    trials = expand(f"op: add, shapes: {{i: {axis}}}, tiles: 8")
    assert [trial.case.shape for trial in trials] == [(v,) for v in values]
    trials = expand(f"{ADD}, tiles: [1, 8], params: {{cores: {axis}}}")
    assert [trial.case.params["cores"] for trial in trials] == values


def test_a_cube_grid_fills_in_the_depths_left_out(expand):
    grid = "{m0: 16, k0: 32, k1: 64, k1b: [64, 128], n0: 48}"
    assert tiles(expand(f"op: matmul, shapes: {{n: 3, k: 2, m: 1}}, tiles: {grid}")) == [
        ((16, 16), (32, 64), (48, 48)),
        ((16, 16), (32, 64, 128), (48, 48)),
    ]


def test_mixed_ranks_keep_every_tile_and_take_their_own_orders(expand):
    trials = expand("op: add, shapes: [[64], [8, 64]], tiles: [[8], [1,1,1,1,8]], loop_orders: ji")
    assert [(t.case.shape, t.case.tile, t.case.loop_order) for t in trials] == [
        ((64,), (8,), "i"),
        ((64,), (1, 1, 1, 1, 8), "i"),
        ((8, 64), (8,), "ji"),
        ((8, 64), (1, 1, 1, 1, 8), "ji"),
    ]


def test_auto_tiles_are_the_ops_proposals_for_each_problem(expand):
    op, profile = OPS["softmax"], load_profile("ascend910b3")
    trials = expand("op: softmax, shapes: {i: [8, 64], j: 512}, dtypes: [fp32, fp16], where: i > 1")
    assert [(t.case.shape, t.case.dtype, t.case.tile) for t in trials] == [
        (shape, dtype, tile)
        for shape, dtype in product([(8, 512), (64, 512)], ["float32", "float16"])
        for tile in tiled_of(op).auto_tiles(tiled_of(op).case(shape, dtype), profile)
        if tile[0] > 1
    ]


def test_the_trials_of_a_problem_are_adjacent(expand):
    params = "{buffers: [1, 2], cache: [cold, warm], cores: [1, 2], inputs: [normal, large]}"
    trials = expand(f"{ADD}, tiles: [[1, 8], [2, 8]], dtypes: [fp16, fp32], params: {params}")
    assert [len(list(group)) for _, group in groupby(t.problem_id for t in trials)] == [8] * 8


@pytest.mark.parametrize(
    ("condition", "kept"),
    [
        ("shape_i // i = 4 AND shape[-1] = 64", [(2, 1), (2, "auto")]),
        ("I = 1 and buffers = 1 -- a remark", [(1, 1)]),
        (
            "buffers IS NULL AND dtype = 'float16' AND loop_order = 'ij';",
            [(1, "auto"), (2, "auto")],
        ),
        ("least(i, j) = 2 AND k IS NULL AND buffers < 2 AND cache = 'cold'", [(2, 1)]),
    ],
)
def test_where_sees_the_tile_the_shape_and_the_params(expand, condition, kept):
    axes = "dtypes: half, tiles: {i: [1, 2], j: 16}, params: {buffers: [1, auto]}"
    trials = expand(f'{ADD}, {axes}, where: "{condition}"')
    assert [(t.case.tile[0], t.case.params["buffers"]) for t in trials] == kept


def test_a_sample_is_per_problem_seeded_and_nested(expand):
    def sample(count, seed=0, rows="{from: 1, to: 99}"):
        axes = f"dtypes: [fp16, fp32], tiles: {{i: {rows}, j: 16}}, where: i % 2 = 1"
        trials = expand(f"{ADD}, {axes}, sample: {count}", top=f"seed: {seed}")
        assert tiles(trials[:count]) == tiles(trials[count:])
        return set(tiles(trials))

    assert len(sample(5)) == 5
    assert sample(5) < sample(9)
    assert sample(5) != sample(5, seed=1)
    assert sample(5) == sample(5, rows=list(range(99, 0, -1)))


SIZES = st.lists(st.integers(1, 4), min_size=1, max_size=3)


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(SIZES, SIZES, SIZES, st.booleans()), min_size=1, max_size=3))
def test_overlapping_sweeps_match_nested_loops(tmp_path_factory, sweeps):
    lines, expected = ["sweeps:"], {}
    for index, (lengths, rows, cores, as_grid) in enumerate(sweeps):
        typed = f"{{i: {rows}, j: 8}}" if as_grid else [[row, 8] for row in rows]
        shapes = [[length, 8] for length in lengths] if as_grid else f"{{i: {lengths}, j: 8}}"
        lines.append(
            f"- {{op: add, name: s{index}, shapes: {shapes}, tiles: {typed}, "
            f"params: {{cores: {cores}}}, where: i <= shape_i or i = {rows[0]}}}"
        )
        for length, count, row in product(lengths, cores, rows):
            if row <= length or row == rows[0]:
                expected.setdefault((length, count, row), f"s{index}")
    path = tmp_path_factory.mktemp("job") / "job.yaml"
    path.write_text("\n".join(lines))
    job = load_job(path)
    found = [
        ((t.case.shape[0], t.case.params["cores"], t.case.tile[0]), t.sweep) for t in job.trials()
    ]
    assert found == list(expected.items())
    assert job.count() == len(expected)


def test_a_million_point_grid_is_counted_and_streamed(load):
    thousand = "{from: 1, to: 1000}"
    job = load(f"sweeps: {{{ADD}, tiles: {{i: {thousand}, j: {thousand}}}, where: i < j}}")
    assert job.count() == 1000 * 999 // 2
    assert tiles(islice(job.trials(), 2)) == [(1, 2), (1, 3)]
