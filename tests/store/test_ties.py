import pytest

import farm
from farm.report.text.summary import summary_lines
from farm.store.queries import summarise


@pytest.fixture
def trial(row):
    usual = {"shape": [8], "tile": "[8]", "loop_order": "i", "params": "{}", "time_error": 0.05}
    return lambda *arguments, **columns: row(*arguments, **(usual | columns))


def test_ties_are_other_usable_programs_within_the_error(store, record, trial):
    record(
        trial("best", runtime_us=100),
        trial("best_again", runtime_us=100, program_hash="best"),
        trial("close", runtime_us=104),
        trial("close_again", runtime_us=104, program_hash="close"),
        trial("closer", "unchecked", 101),
        trial("far", runtime_us=106),
        trial("wrong", "failed", 102),
        trial("elsewhere", runtime_us=103, problem_id="q", shape=[16]),
    )
    summary = farm.summary(store=store.path)
    assert summary.problems["ties"].to_pylist() == [2, 0]
    assert summary.ties["trial_id"].to_pylist() == ["closer", "close"]
    page = list(summary_lines(summary, 80))
    assert "  ~ close tile [8], order i, kernel=k (+4.0%)" in page
    assert "error of 5%" in " ".join(page)
    shortened = summarise(store, "latest", ties_shown=(1, 1))
    assert (shortened.problems, shortened.ties) == (summary.problems, summary.ties.slice(0, 1))


def test_results_stored_without_an_error_claim_nothing(store, record, trial):
    record(trial("a", time_error=None), trial("b", time_error=None))
    summary = farm.summary(store=store.path)
    assert summary.problems["ties"].to_pylist() == [None] and not len(summary.ties)
    assert "~" not in "".join(summary_lines(summary, 80))


def test_an_ambiguous_prefix_lists_its_trials(store, record, trial):
    record(trial("ab1"), trial("ab2"))
    with pytest.raises(farm.InputError, match="any of the trials ab1, ab2"):
        farm.explain("ab", store=store.path)
