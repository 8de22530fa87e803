"""Each file is stored once, and lasts as long as some run needs it."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from farm.store.folder import Folder, WriteError
from farm.store.schema import CONTENT_SCHEMA
from farm.store.sources import SourceFile

SHARED = b"import triton\n"


@pytest.fixture
def run_of(store, row):
    """Stores a run of one kernel, which imports a file that every kernel shares."""

    def run_of(name):
        files = [(f"{name}.py", name.encode()), ("shared.py", SHARED)]
        with store.start_run("job", text="", planned=1) as run:
            run.write_sources(
                SourceFile(name, "kernel", position, file, file[:-3], content)
                for position, (file, content) in enumerate(files)
            )
            run.append(row(name, source_digest=name))
        return run.run_id

    return run_of


def on_disk(store):
    tables = map(pq.read_table, store.path.glob("contents/*.parquet"))
    return sorted(content for table in tables for content in table["content"].to_pylist())


def test_runs_share_contents_and_rm_takes_only_what_no_other_needs(store, run_of, ask):
    first, again, other = run_of("a"), run_of("a"), run_of("b")
    assert on_disk(store) == [b"a", b"b", SHARED]
    joined = "SELECT trial_id, file, text FROM results JOIN sources USING (source_digest)"
    of_b = [("b", "b.py", "b"), ("b", "shared.py", SHARED.decode())]
    assert len(ask(joined)) == 4
    store.remove_run(first)
    store.compact()
    assert on_disk(store) == [b"a", b"b", SHARED]
    store.remove_run(again)
    assert on_disk(store) == [b"b", SHARED] and sorted(ask(joined)) == of_b
    store.remove_run(other)
    assert on_disk(store) == []


@pytest.mark.parametrize("damage", ["cut short", "other bytes"])
def test_damaged_contents_are_missing_until_a_run_has_them_again(store, run_of, ask, damage):
    run_of("a")
    [path] = store.path.glob("contents/*.parquet")
    if damage == "cut short":
        path.write_bytes(path.read_bytes()[:100])
    else:
        digests = pq.read_table(path)["content_digest"]
        pq.write_table(pa.table([digests, [b"x", b"y"]], schema=CONTENT_SCHEMA), path)
    assert ask("SELECT file, text FROM sources") == [("a.py", None), ("shared.py", None)]
    run_of("a")
    assert ask("SELECT text FROM sources") == [("a",), (SHARED.decode(),)]


def test_contents_outlast_a_damaged_list_and_a_full_disk(store, run_of, ask, monkeypatch):
    first, second = run_of("a"), run_of("b")
    listed = store.path / f"sources/{second}.parquet"
    whole = listed.read_bytes()
    listed.write_bytes(whole[:100])
    store.compact()
    listed.write_bytes(whole)

    def full(*_):
        raise WriteError("no space")

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "write", full)
        store.remove_run(first)
    assert ask("SELECT text FROM sources") == [("b",), (SHARED.decode(),)]
    store.compact()
    assert on_disk(store) == [b"b", SHARED]
