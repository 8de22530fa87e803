"""A teammate who has only the store reads, explains and exports what each row ran."""

import re
import shutil
from pathlib import Path

import pytest

import farm
from farm.runs.stored_sources import write_files
from farm.user_code.sources import Module

KERNEL = """
import os
import pypto
from rows import ROWS

if log := os.environ.get("IMPORT_LOG"):
    open(log, "a").write(__name__)

@pypto.jit
def kernel(x: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(ROWS, 64)
    out[:] = pypto.relu(x)
"""
OP = "import farm\nop = farm.define_op(lambda x: x.relu())\n"
JOB = """
sweeps: {op: ./op.py:op, kernel: [a.py:kernel, b.py:kernel], shapes: [[32, 64]], params: {cores: 2}}
"""


@pytest.mark.slow
def test_the_store_is_enough(workspace, warm_starts, command, monkeypatch):
    files = {"a.py": KERNEL, "b.py": KERNEL, "rows.py": "ROWS = 1\n", "op.py": OP, "job.yaml": JOB}
    Path("mine").mkdir()
    for name, text in files.items():
        Path("mine", name).write_text(text)
    first = farm.submit("mine/job.yaml", local=True).run_id
    Path("mine/rows.py").write_text("ROWS = 16\n")
    farm.submit("mine/job.yaml", local=True)
    sql = "FROM history WHERE kernel = 'a.py:kernel' AND as_written ORDER BY recorded_ns"
    old, new = farm.query(sql).to_pylist()
    trial = old["trial_id"]

    monkeypatch.setenv("IMPORT_LOG", str(Path("imported").absolute()))
    explained = farm.explain(trial, run=first)
    assert explained.runtime_us == old["runtime_us"] != new["runtime_us"]
    assert "Changed or gone since: rows.py." in explained.notes[0]
    assert set(Path("imported").read_text()) == {"a"}

    shutil.rmtree("mine")
    shutil.move("farm-results", "copy")
    monkeypatch.setenv("FARM_STORE", "copy")
    assert farm.explain(trial).runtime_us == new["runtime_us"]
    assert "# ==> rows.py <==\nROWS = 16\n" in command("source", trial).stdout
    command("source", trial, "--run", first, "-o", "theirs")
    written = {path.name: path.read_text() for path in Path("theirs").iterdir()}
    assert written == {name: files[name] for name in ("a.py", "rows.py", "op.py")}
    exported = farm.export(first)
    assert re.findall(r"ROWS = (\d+)", exported.script()) == ["1"]
    assert "Changed or gone since the run" in exported.job()

    shutil.rmtree("copy/sources")  # as in a store of an earlier release
    assert "the store lacks the source" in command("source", trial, status=2).stderr


@pytest.mark.parametrize("name", ["../lib/k.py", "../" * 40 + "k.py", "/tmp/k.py", "//k.py"])
def test_a_stored_name_stays_in_the_folder(tmp_path, name):
    modules = [Module("", "a.py", b"a"), Module("", name, b"k")]
    write_files(modules, tmp_path / "job", tmp_path / "out")
    assert {path.read_bytes() for path in (tmp_path / "out").rglob("*.py")} == {b"a", b"k"}


def test_no_file_is_replaced_and_no_link_is_followed(tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "a.py").write_text("mine")
    (out / "lib").symlink_to(tmp_path)
    for name, message in [("a.py", "exists and differs"), ("lib/b.py", "a link leads")]:
        with pytest.raises(farm.InputError, match=message):
            write_files([Module("", name, b"theirs")], tmp_path / "job", out)
    assert (out / "a.py").read_text() == "mine" and not (tmp_path / "b.py").exists()
