import errno
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from farm.base.errors import FarmError, InputError
from farm.store import reuse, writer
from farm.store.schema import RESULT_SCHEMA
from farm.store.store import Store
from farm.store.views import VIEWS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "name", ['it\'s a "store"', "s[1]", "s*", "s?", "op=x", "结果 {a,b}", "s\\1"]
)
def test_any_folder_name_works(tmp_path, record, row, name, statuses):
    record(row("neighbour"), into=Store(tmp_path / "s1"))
    store = Store(tmp_path / name)
    record(row("a"), into=store)
    with store.start_run("again", text="", planned=1) as run:
        assert statuses(run.reuse_rows({"a": "sweep"}, verify=True)) == {"a": "passed"}
    rows = store.query("SELECT trial_id, op FROM history").to_pylist()
    assert rows == [{"trial_id": "a", "op": "add"}] * 2


def test_the_default_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FARM_STORE", "chosen")
    assert Store().path == tmp_path / "chosen"
    monkeypatch.delenv("FARM_STORE")
    assert Store().path == tmp_path / "farm-results"


def test_parts_are_plain_parquet_with_the_schema(store, record, row):
    record(row("a"))
    assert pq.read_table(store.path / "results").schema.equals(RESULT_SCHEMA)


def test_parts_with_fewer_or_more_columns_still_open(store, record, row, ask):
    record(row("a", cycles=5))
    [part] = (store.path / "results").iterdir()
    pq.write_table(pq.read_table(part).drop(["cycles"]).append_column("later", [[1]]), part)
    assert ask("SELECT cycles FROM results") == [(None,)]
    record(row("b", cycles=7))
    assert ask("SELECT cycles FROM best UNION SELECT max(cycles) FROM results ORDER BY 1") == [
        (7,),
        (None,),
    ]
    assert store.query("FROM results").column_names == RESULT_SCHEMA.names


def test_a_newer_format_is_refused(store, record, row):
    record(row("a"))
    (store.path / "store.json").write_text('{"format": 2}')
    for use in (lambda: Store(store.path), lambda: store.query("FROM runs"), record):
        with pytest.raises(InputError, match=r"has format 2.*upgrade"):
            use()


def test_a_file_is_not_a_store(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is not a folder"):
        Store(tmp_path / "file")


def test_a_failed_write_leaves_the_store_whole_and_loses_no_row(store, row, ask, monkeypatch):
    def fill_the_disk(table, file, **options):
        file.write(b"PAR1")
        file.flush()
        assert ask("SELECT count(*) FROM history") == [(0,)]
        raise OSError(errno.ENOSPC, "No space left on device")

    with store.start_run("job", text="", planned=1) as run, monkeypatch.context() as patch:
        run.append(row("a"))
        patch.setattr(pq, "write_table", fill_the_disk)
        with pytest.raises(FarmError, match=r"cannot write to the store .* No space left"):
            run.flush()
        assert list((store.path / "results").iterdir()) == []
    assert ask("SELECT trial_id FROM history") == [("a",)]


def test_an_interrupted_run_keeps_its_rows_and_is_not_finished(store, record, row, ask):
    record(row("a"))
    with pytest.raises(KeyboardInterrupt), store.start_run("job", text="", planned=2) as run:
        run.append(row("b"))
        raise KeyboardInterrupt
    assert ask("SELECT finished, finished_at > started_at, planned, trials FROM runs") == [
        (True, True, 1, 1),
        (False, None, 2, 1),
    ]


def test_rows_appear_while_two_runs_are_open(store, row, ask, monkeypatch):
    monkeypatch.setattr(writer, "FLUSH_INTERVAL_S", 0)
    first, second = (store.start_run(name, text="", planned=1) for name in "ab")
    second.append(row("x", "failed"))
    first.append(row("x"))
    assert ask("SELECT job, status FROM history ORDER BY 1") == [("a", "passed"), ("b", "failed")]
    assert ask("SELECT job FROM results") == [("a",)]


def test_a_clock_set_back_does_not_reorder_runs(store, record, row, ask, monkeypatch):
    record(row("a"))
    monkeypatch.setattr(writer.time, "time_ns", lambda: 1)
    later = record(row("a", "failed"))
    assert ask("SELECT status FROM results") == [("failed",)]
    assert store.resolve_run("latest") == later


def test_a_column_outside_the_schema_is_not_dropped_silently(record, row):
    with pytest.raises(ValueError, match="runtime_ms"):
        record(row("a", runtime_ms=1))


def test_run_names(store, record, monkeypatch):
    with pytest.raises(InputError, match="has no runs"):
        store.resolve_run("latest")
    token_hex, ids = writer.secrets.token_hex, iter(["ab2", "ab1"])
    monkeypatch.setattr(
        writer.secrets, "token_hex", lambda n: next(ids) if n == 5 else token_hex(n)
    )
    record(), record()
    names = ["latest", "latest~0", "latest~1", "ab2"]
    assert [store.resolve_run(name) for name in names] == ["ab1", "ab1", "ab2", "ab2"]
    for name, message in [
        ("ab", "any of the runs ab1, ab2"),
        ("latest~2", "the oldest is latest~1"),
        ("lastest", "did you mean 'latest'"),
        ("", "unknown run"),
    ]:
        with pytest.raises(InputError, match=message):
            store.resolve_run(name)


def test_latest_passes_over_the_runs_that_exports_made(store, record):
    first, second = record(), record()
    with store.start_run("job_pypto", text="", planned=0, export_of=second) as exported:
        exported.finish()
    assert [store.resolve_run(name) for name in ("latest", "latest~1")] == [second, first]
    assert store.resolve_run(exported.run_id) == exported.run_id
    assert store.query("FROM runs")["export_of"].to_pylist() == [None, None, second]


def test_what_is_reused(store, record, row, statuses):
    stories = {
        "passed": ["passed"],
        "failed": ["unchecked", "failed"],
        "invalid": ["invalid"],
        "timed": ["error", "unchecked"],
        "timed again": ["failed", "unchecked"],
        "error": ["passed", "error"],
        "timeout": ["unchecked", "timeout"],
    }
    for step in (0, -1):
        record(*(row(name, story[step]) for name, story in stories.items()))
    record(row("measured", timing="measured"), row("not asked for"))
    wanted = [*stories, "measured", "new"]
    verdicts = {
        "passed": "passed",
        "failed": "failed",
        "invalid": "invalid",
        "timed again": "failed",
    }
    assert statuses(store.reusable_rows(wanted, verify=True)) == verdicts
    assert statuses(store.reusable_rows(wanted, verify=False)) == verdicts | {"timed": "unchecked"}
    assert statuses(store.reusable_rows([], verify=False)) == {}


def test_a_reused_row_is_a_copy_under_the_new_runs_names(store, record, row, ask, statuses):
    record(row("a", "unchecked", shape=[8, 2], warnings=["w"]), row("b", "error"))
    with store.start_run("it's new", text="", planned=2) as run:
        assert statuses(run.reuse_rows({"a": "rows", "b": "rows"}, verify=False)) == {
            "a": "unchecked"
        }
        run.flush()
        old, new = store.query("FROM history WHERE trial_id = 'a' ORDER BY recorded_ns").to_pylist()
        run.append(row("a", "failed"))
    renamed = {"run_id": run.run_id, "job": "it's new", "sweep": "rows", "reused": True}
    assert new == old | renamed | {"recorded_ns": new["recorded_ns"]}
    assert ask("SELECT status, reused FROM results WHERE trial_id = 'a'") == [("failed", False)]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT * FROM result", "unknown view 'result'; did you mean 'results'"),
        ("SELECT runtime FROM results", "runtime_us"),
        ("SELEC 1", "syntax error"),
        ("SELECT 'x'::INT FROM range(1)", "Could not convert"),
        ("SELECT ?", "parameter"),
        ("DELETE FROM results", "the query failed"),
        (" -- nothing\n;", "the query is empty"),
    ],
)
def test_bad_sql_gets_a_plain_message(store, sql, message):
    with pytest.raises(InputError, match=message):
        store.query(sql)


def test_queries_take_values_and_several_statements(store):
    assert store.query("SELECT ? AS a", ["it's"]).to_pylist() == [{"a": "it's"}]
    assert store.query("SELECT $a AS a", {"a": 1}).to_pylist() == [{"a": 1}]
    table = store.query("CREATE TABLE t AS FROM range(4); SELECT sum(range) AS a FROM t;")
    assert table.equals(pa.table({"a": [6]}))
    assert len(store.query("SET threads = 1")) == 0


@pytest.mark.parametrize("sql", ["SHOW TABLES", "SELECT table_name FROM information_schema.tables"])
def test_the_catalog_lists_every_view(store, sql):
    assert set(store.query(sql).column(0).to_pylist()) == set(VIEWS)


def test_the_store_loads_no_simulator():
    code = (
        "import sys, farm.store; print(*{'numba', 'torch', 'ray', 'farm.ops'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_reuse_reads_only_the_parts_that_hold_a_wanted_row(
    store, record, row, monkeypatch, statuses
):
    runs = [record(*(row(f"{letter}{n}") for n in range(50))) for letter in "abca"]
    assert statuses(store.reusable_rows(["b7"], verify=True)) == {"b7": "passed"}
    runs.append(record(row("late")))
    read, scan = set(), reuse.scan

    def noting(files, *arguments, **options):
        read.update(file.name[:10] for file in files if file.parent.name == "results")
        return scan(files, *arguments, **options)

    monkeypatch.setattr(reuse, "scan", noting)
    wanted = ["a0", "a49", "late", "new"]
    assert statuses(store.reusable_rows(wanted, verify=True)) == dict.fromkeys(wanted[:3], "passed")
    assert read == {runs[0], runs[3], runs[4]}
