import shutil
import threading
from pathlib import Path

import pytest

import farm
from farm.store import upkeep
from farm.store.folder import Folder
from farm.store.store import Store
from farm.store.views import VIEWS

pytestmark = pytest.mark.slow

# Written by the first release. Never regenerate it: a new format gets a folder of its own.
FORMAT_1 = Path(__file__).parent / "format_1"


def test_a_store_of_the_first_format_opens_and_takes_new_runs(tmp_path, record, row, statuses):
    store = Store(shutil.copytree(FORMAT_1, tmp_path / "old"))
    sizes = {view: len(store.query(f"FROM {view}")) for view in VIEWS}
    assert (sizes["results"], sizes["best"], sizes["matmuls"], sizes["runs"]) == (16, 3, 8, 1)
    [winner] = store.query("FROM best WHERE op = 'add'").to_pylist()
    assert (winner["tile"], round(winner["runtime_us"], 2)) == ("[8,256]", 2.67)
    assert farm.summary(store=store.path).run.counts["invalid"] == 2
    assert statuses(store.reusable_rows([winner["fingerprint"]], verify=True)) == {
        winner["fingerprint"]: "passed"
    }
    record(row("a"), into=store)
    assert len(store.query("FROM results")) == 17


@pytest.fixture
def in_parts(store, row):
    with store.start_run("job", text="", planned=5) as run:
        for name in "abcde":
            run.append(row(name))
            run.flush()
    return sorted((store.path / "results").iterdir())


@pytest.mark.parametrize(
    "harm",
    [lambda data: b"", lambda data: data[:-9], lambda data: data[:4] + b"\xff" * 900 + data[904:]],
    ids=["empty", "cut short", "footer intact"],
)
@pytest.mark.parametrize("first", ["query", "run"])
def test_a_damaged_part_is_named_once_and_the_rest_works(
    store, in_parts, caplog, harm, first, statuses
):
    whole = in_parts[1].read_bytes()
    in_parts[1].write_bytes(harm(whole))
    if first == "query":
        assert sorted(store.query("FROM results")["trial_id"].to_pylist()) == list("acde")
    with store.start_run("job", text="", planned=2) as run:
        assert statuses(run.reuse_rows({"a": "s", "b": "s"}, verify=True)) == {"a": "passed"}
    assert caplog.text.count(f"{in_parts[1]} is damaged") == 1
    assert store.compact() == (6, 6)
    in_parts[1].write_bytes(whole)
    assert len(store.query("FROM results")) == 5


def test_rm_removes_one_run_and_keeps_what_others_reused(store, record, row, ask):
    first = record(row("a"), row("b"))
    with store.start_run("job", text="", planned=1) as run:
        run.reuse_rows({"a": "s"}, verify=True)
        for refused in (store.compact, lambda: store.remove_run(first)):
            with pytest.raises(farm.FarmError, match="try again when it ends"):
                refused()
    assert store.remove_run("latest~1") == first
    assert ask("SELECT run_id, trial_id FROM history") == [(run.run_id, "a")]
    assert not list(store.path.rglob(f"{first}*"))


@pytest.mark.parametrize("deleted", [0, 2])
def test_compaction_cut_short_changes_no_row_and_resumes(store, in_parts, monkeypatch, deleted):
    def crash(self, files):
        if not files:
            return
        for file in files[:deleted]:
            file.unlink()
        raise KeyboardInterrupt

    before = store.query("FROM history ORDER BY trial_id")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(upkeep, "MERGED_ROWS", 3)
        patch.setattr(Folder, "delete", crash)
        store.compact()
    assert store.query("FROM history ORDER BY trial_id") == before
    assert store.compact() == (6 - deleted, 1)
    assert store.query("FROM history ORDER BY trial_id") == before


def test_compaction_deletes_nothing_under_a_query(store, in_parts):
    compacting = threading.Thread(target=store.compact)

    def slow_query():
        compacting.start()
        compacting.join(0.3)
        return all(part.exists() for part in in_parts)

    assert Folder(store.path).reading(slow_query)
    compacting.join()
    assert not any(part.exists() for part in in_parts)
