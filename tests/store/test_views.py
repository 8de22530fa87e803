from itertools import product

import pytest

from farm.store.schema import STATUSES
from farm.store.views import VIEWS


def test_an_empty_store_has_empty_views_and_is_not_created(store):
    assert [len(store.query(f"FROM {view}")) for view in VIEWS] == [0] * len(VIEWS)
    assert not store.path.exists()


def test_a_check_supersedes_the_timing_in_its_run(record, row, ask):
    first = record(row("a", "unchecked"), row("b", "unchecked"), row("a", "failed"))
    second = record(row("b", "unchecked"), row("b", "timeout"))
    assert ask("SELECT run_id, trial_id, status FROM history ORDER BY recorded_ns") == [
        (first, "b", "unchecked"),
        (first, "a", "failed"),
        (second, "b", "timeout"),
    ]
    assert ask("SELECT run_id, trials, unchecked, failed, timeout, passed FROM runs") == [
        (first, 2, 1, 1, 0, 0),
        (second, 1, 0, 0, 1, 0),
    ]


def test_every_three_run_story_ends_in_the_right_result(store, record, row, ask):
    events = list(product(["passed", "failed", "unchecked", "error"], "12"))
    stories = {str(story): story for story in product(events, repeat=3)}
    for step in range(3):
        record(*(row(n, s[step][0], step, source_digest=s[step][1]) for n, s in stories.items()))

    def standing(story):
        status, source = story[-1]
        verdicts = [n for n, e in enumerate(story) if e in [("passed", source), ("failed", source)]]
        return verdicts[-1] if status == "unchecked" and verdicts else 2

    expected = [(name, standing(story)) for name, story in stories.items()]
    assert sorted(ask("SELECT trial_id, runtime_us FROM results")) == sorted(expected)


def test_identical_programs_share_a_rank(record, row, ask):
    record(
        row("a", runtime_us=2, program_hash="x"),
        row("b", "unchecked", 2, program_hash="x"),
        row("c", runtime_us=3),
        row("d", runtime_us=3),
        row("e", runtime_us=9, problem_id="other", program_hash="x"),
        *(row(status, status, 1) for status in ("failed", "invalid", "error", "timeout")),
    )
    assert ask("SELECT trial_id, rank, slowdown, equivalents FROM speedups ORDER BY 1") == [
        ("a", 1, 1, 2),
        ("b", 1, 1, 2),
        ("c", 2, 1.5, 1),
        ("d", 3, 1.5, 1),
        ("e", 1, 1, 1),
    ]


def test_best_prefers_a_passed_trial_to_a_faster_unchecked_one(record, row, ask):
    record(
        row("a", "unchecked", 1),
        row("b", "unchecked", 2, program_hash="c"),
        row("c", "passed", 2),
        row("d", "passed", 3),
        row("e", "unchecked", 5, problem_id="q"),
        row("f", "unchecked", 4, problem_id="q"),
        row("g", "failed", 1, problem_id="r"),
    )
    assert ask("SELECT trial_id, rank, slowdown, equivalents FROM best ORDER BY 1") == [
        ("c", 2, 2, 2),
        ("f", 1, 1, 1),
    ]
    assert ask("FROM best EXCEPT FROM speedups") == []


@pytest.mark.parametrize(
    ("digest", "kept"),
    [
        ("simulator_digest", ["new"]),
        ("source_digest", ["new", "other kernel"]),
        ("profile_digest", ["new", "other device"]),
    ],
)
def test_stale_rows_are_not_ranked_until_their_version_is_back(record, row, ask, digest, kept):
    record(row("old"), row("other kernel", kernel="k2"), row("other device", device="d2"))
    record(row("new", runtime_us=5, **{digest: "2"}))
    assert ask("SELECT trial_id FROM speedups ORDER BY 1") == [(name,) for name in kept]
    assert ask("SELECT count(*) FROM results") == [(4,)]
    record(row("old"))
    assert ask("SELECT trial_id FROM speedups ORDER BY 1") == [
        ("old",),
        ("other device",),
        ("other kernel",),
    ]


def test_a_configuration_that_failed_on_other_inputs_is_not_ranked(record, row, ask):
    large = row("a large", "failed", problem_id="large", base_trial_id="a")
    record(row("a"), row("b", runtime_us=2), large)
    assert ask("SELECT trial_id, rank FROM speedups") == [("b", 1)]
    record(row("a", source_digest="fixed"))
    assert ask("SELECT trial_id FROM best") == [("a",)]


def test_matmuls_have_typed_axes(record, row, ask):
    params = '{"b_trans":true,"buffers":"auto","cores":4,"swizzle":3}'
    record(
        row("a", op="matmul", shape=[4, 1, 2, 3], tile="[[5,6],[7,8,9],[10,11]]", params=params),
        row("b", op="matmul", shape=[1, 2, 3], tile="[[5,6],[7,8],[10,11]]", params=params),
        row("c", shape=[8], tile="[8]", params="{}"),
    )
    assert ask("SELECT batch, m, k, n, m0, m1, k0, k1, k1b, n0, n1 FROM matmuls ORDER BY 1") == [
        (4, 1, 2, 3, 5, 6, 7, 8, 9, 10, 11),
        (None, 1, 2, 3, 5, 6, 7, 8, 8, 10, 11),
    ]
    assert ask("SELECT DISTINCT b_trans, buffers, cores, swizzle FROM matmuls") == [
        (True, None, 4, 3)
    ]


def test_correctness_counts_each_status_and_keeps_the_worst_error(record, row, store):
    record(row("first", max_abs_err=0), row("again", "failed", max_abs_err=9))
    record(row("again", max_abs_err=0.4), *(row(status, status) for status in STATUSES))
    [found] = store.query("FROM correctness").to_pylist()
    assert [found[status] for status in STATUSES] == [3, 1, 1, 1, 1, 1]
    assert (found["trials"], found["max_abs_err"]) == (8, 0.4)


def test_a_verdict_carries_over_only_to_the_same_unshipped_files(record, row, ask):
    record(*(row(name, "failed", unshipped_digest="x") for name in "abc"), row("d"))
    later = {"a": "x", "b": "y", "c": None}
    record(*(row(name, "unchecked", unshipped_digest=its) for name, its in later.items()))
    assert ask("SELECT trial_id FROM speedups ORDER BY 1") == [("b",), ("c",), ("d",)]


def traced(row, name, trace, status="passed", **columns):
    return row(name, status, trace_digest=trace, program_hash=trace, **columns)


def test_an_edit_that_two_jobs_find_outdates_only_the_rows_before_it(record, row, ask):
    def ranked():
        return "".join(name for (name,) in ask("SELECT trial_id FROM speedups ORDER BY 1"))

    record(traced(row, "a", "1"), traced(row, "z", "1", kernel="other"))
    record(traced(row, "b", "2"))
    assert ranked() == "abz"
    record(traced(row, "c", "3"), traced(row, "a", "4"))
    assert ranked() == "acz"
    record(traced(row, "b", "5"))
    assert ranked() == "abcz"
    record(traced(row, "a", "6"))
    assert ranked() == "az"


@pytest.mark.parametrize(("reads_data", "eligible"), [(False, [("a",)]), (True, [])])
def test_another_trace_escapes_a_failure_unless_its_inputs_explain_it(
    record, row, ask, reads_data, eligible
):
    record(traced(row, "large", "1", "failed", problem_id="q", base_trial_id="a"))
    record(traced(row, "a", "2", reads_data=reads_data))
    assert ask("SELECT trial_id FROM speedups") == eligible
