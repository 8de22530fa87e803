"""What the farm does with a compiler's answers. The compiler here is made up, and does as told."""

import json
import re
from pathlib import Path

import psutil
import pytest

import farm
from farm.analysis.ranking import compiling
from farm.report.text.summary import headlines
from farm.store.store import Store

pytestmark = pytest.mark.slow

KERNEL = """
import pypto, torch_npu

def add(tile, unused=0):
    @pypto.frontend.jit
    def kernel(a: pypto.Tensor(), b: pypto.Tensor(), out: pypto.Tensor()):
        pypto.set_vec_tile_shapes(*tile)
        out[:] = a + b
    return kernel
"""
ROWS = [16, 4, 2, 1]  # of the tiles, the fastest first. The judge's own test kernel has 8


def submit(rows=ROWS, shapes=((64, 512),), **keys):
    Path("k.py").write_text(KERNEL)
    sweep = {"op": "add", "kernel": "k.py:add", "dtypes": "fp32", "shapes": shapes, **keys}
    sweep["tiles"] = [[count, 512] for count in rows]
    Path("job.yaml").write_text(json.dumps({"sweeps": [sweep]}))
    return farm.submit("job.yaml", local=True)


def rows_of(table):
    return [json.loads(tile)[0] for tile in table["tile"].to_pylist()]


def winners():
    in_totals = farm.query("SELECT tile FROM totals JOIN results USING (trial_id) LIMIT 1")
    tables = (
        farm.query("FROM best"),
        farm.summary().problems,
        farm.export(top=1).trials,
        in_totals,
    )
    return {count for table in tables for count in rows_of(table)}


def test_a_refused_trial_wins_nowhere_until_a_later_release_builds_it(made_up):
    run = submit()
    made_up.becomes("1.0", {"16": "refuse"})
    found = farm.compile(top=2)
    assert rows_of(found.trials) == [16, 4]
    assert found.trials.select(["compiled", "compiler", "reason"]).to_pydict() == {
        "compiled": [False, True],
        "compiler": ["pypto 1.0"] * 2,
        "reason": ["k.py:7: [bold]16[/bold] rows do not fit", None],
    }
    assert found.ok
    assert winners() == {4}
    assert "1 trial left out. For the fastest, pypto 1.0 refuses it" in farm.summary().notes[-1]
    passed = farm.summary().run.counts["passed"] - 1
    assert headlines(farm.summary())[1] == f"{passed} passed, 1 refused by the vendor's compiler"
    assert farm.query("SELECT DISTINCT status FROM results")["status"].to_pylist() == ["passed"]

    seen = made_up.compiles
    assert len({process for _, process in seen}) == len(seen)
    assert farm.compile(top=2).trials == found.trials
    assert made_up.compiles == seen
    assert len(farm.query("FROM compilations")) == 2

    again = submit()
    assert winners() == {4}
    Store().remove_run(again.run_id)
    made_up.becomes("2.0", {})
    assert rows_of(farm.export(top=1).for_format("pypto").trials) == [16]
    assert winners() == {16}
    Store().remove_run(run.run_id)
    assert not len(farm.query("FROM compilations"))


def test_a_verdict_holds_only_for_the_source_that_earned_it(made_up, monkeypatch):
    submit()
    made_up.becomes("1.0", {"16": "refuse"})
    farm.compile(top=1)
    monkeypatch.setitem(globals(), "KERNEL", KERNEL + "# mended\n")
    submit()
    assert rows_of(farm.summary().problems) == [16]


def test_an_export_fills_its_shortlist_with_trials_that_build(made_up):
    submit()
    made_up.becomes("1.0", {"16": "refuse", "2": "SIGSEGV"})
    export = farm.export(top=2)
    assert rows_of(export.trials) == [16, 4]
    script = export.for_format("script")
    assert rows_of(script.trials) == [4, 1]
    assert "pypto 1.0 compiled 2 trials" in script.notes
    assert any(note.startswith("2 trials left out") for note in script.notes)
    assert re.findall(r"tile_shapes\((\d+)", farm.export(top=2).pypto()) == ["4", "1"]
    reasons = farm.query("SELECT reason FROM compilations WHERE NOT compiled")["reason"]
    assert "the compiler crashed (Segmentation fault)" in reasons.to_pylist()


def test_the_twins_of_a_refused_trial_do_not_take_its_place(made_up):
    submit(rows=[16, 4], params={"unused": [0, 1, 2]})
    made_up.becomes("1.0", {"16": "refuse"})
    found = farm.compile(top=1)
    assert found.trials["compiled"].to_pylist() == [False] * 3
    assert not found.ok
    assert winners() == {4}


def test_each_candidate_gets_its_own_verdict_though_their_programs_are_equal(made_up):
    Path("same.py").write_text(KERNEL)
    submit(rows=[16], kernel=["k.py:add", "same.py:add"])
    assert sorted(farm.compile(top=1).trials["kernel"].to_pylist()) == ["k.py:add", "same.py:add"]


def test_an_export_gives_up_on_a_kernel_that_never_builds(made_up, monkeypatch):
    monkeypatch.setattr(compiling, "MOST_REFUSALS", 2)
    submit(rows=[16, 14, 12, 10, 6, 4, 2, 1])
    made_up.becomes("1.0", {"all": "refuse", "8": "build"})
    with pytest.raises(farm.InputError, match=r"no more trials were compiled.*rows do not fit"):
        farm.export(top=1).script()
    assert len({rows for rows, _ in made_up.compiles} - {8}) == 3


def test_exports_over_sizes_leave_out_a_refused_configuration(made_up):
    submit(rows=[16, 4], shapes=[[64, 512], [128, 512]])
    made_up.becomes("1.0", {"16": "refuse"})
    assert set(rows_of(farm.dispatch(over="i", local=True).for_format("pypto").ranges)) == {4}
    made_up.becomes("2.0", {"16": "refuse"})
    assert rows_of(farm.export(across="i").for_format("pypto").trials) == [4, 4]


def test_a_compile_that_hangs_or_is_killed_is_no_verdict(made_up):
    submit()
    made_up.becomes("1.0", {"16": "hang", "4": "SIGKILL"})
    found = farm.compile(top=3, limit_s=3)
    assert rows_of(found.trials) == [2]
    for why in ("took more than 3 s", "ended with status -9"):
        assert re.search(rf"trial \w+ could not be compiled: the compiler {why}", str(found.notes))
    assert winners() == {16}
    hung = [psutil.Process(pid) for _, pid in made_up.compiles if psutil.pid_exists(pid)]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in hung)


def test_a_compiler_that_refuses_everything_is_broken_and_not_believed(made_up):
    submit()
    made_up.becomes("1.0", {"all": "refuse"})
    with pytest.raises(farm.FarmError, match=r"nothing was compiled: pypto 1\.0 builds nothing"):
        farm.compile(top=1)
    assert winners() == {16}


def test_with_no_compiler_an_export_says_so_and_compile_refuses(workspace, warm_starts, command):
    submit(rows=[16])
    exported = command("export", "--format", "pypto")
    for text in (exported.stdout, exported.stderr):
        assert "nothing was compiled: PyPTO is not installed" in text
    assert "farm compilers install pypto" in " ".join(command("compile", status=2).stderr.split())
    listed = json.loads(command("compilers", "--format", "json").stdout)
    assert [(row["name"], row["installed"]) for row in listed] == [
        ("pypto", False),
        ("triton", False),
    ]
    assert "CANN Open Software License 2.0" in listed[0]["licence"]


def test_the_commands_show_verdicts_and_reasons_as_text(made_up, command):
    submit(rows=[16, 4])
    made_up.becomes("1.0", {"16": "refuse"})
    assert "pypto 1.0" in command("compilers").stdout
    skipped = command("export", "--format", "pypto", "--no-compile")
    assert "nothing was compiled" in skipped.stderr
    assert not made_up.compiles
    table = command("compile", "--top", "1", status=1).stdout
    assert re.search(r"refused +tile \[16,512\].*\n +k.py:7: \[bold\]16\[/bold\] rows do", table)
    rows = json.loads(command("compile", "--format", "json").stdout)
    assert [row["compiled"] for row in rows] == [False, True]


@pytest.mark.parametrize(
    ("python", "cause"),
    [
        ("/no/such/python", "there is no such program"),
        ("true", "it does not answer as a Python does"),
        ("false", "it exited with status 1"),
        ("python3", "it lacks the package pypto"),
    ],
)
def test_a_variable_that_names_no_compiler_is_an_error(python, cause, monkeypatch):
    from farm.board.compilers import PYPTO, environments

    monkeypatch.setenv("FARM_PYPTO_PYTHON", python)
    with pytest.raises(farm.InputError, match=f"FARM_PYPTO_PYTHON is '{python}': {cause}"):
        environments.find(PYPTO)
