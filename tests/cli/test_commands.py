import csv
import io
import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CONFIGS = ROOT / "configs"

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workspace")]


@pytest.fixture(scope="module")
def sweep(command, tmp_path_factory):
    """The shipped softmax sweep, run on Ray: its store and what it printed."""
    store = tmp_path_factory.mktemp("store")
    done = command("submit", CONFIGS / "softmax_sweep.yaml", "--workers", 2, "--store", store)
    return store, done


@pytest.fixture
def records(command, sweep, warm_starts):
    return lambda *arguments, **options: json.loads(
        command(*arguments, "--store", sweep[0], "--format", "json", **options).stdout
    )


def test_the_shipped_sweep_verifies_500_trials(records, sweep):
    [run] = records("runs")
    assert run["finished"] and run["passed"] >= 500
    assert run["passed"] + run["invalid"] == run["planned"]
    assert f"{run['planned']}/{run['planned']}" in sweep[1].stderr


def test_the_summary_agrees_with_the_views_and_fits_80_columns(command, records, sweep):
    store, submitted = sweep
    page = command("summary", "--store", store).stdout
    assert page == submitted.stdout
    assert max(map(len, page.splitlines())) <= 80 and "simulated" in page
    sql = """SELECT trial_id, tile, runtime_us, (
        SELECT max(slowdown) FROM speedups s WHERE s.problem_id = best.problem_id) AS spread
        FROM best ORDER BY trial_id"""
    best = records("query", sql)
    problems = sorted(records("summary"), key=lambda row: row["trial_id"])
    assert [{name: row[name] for name in best[0]} for row in problems] == best
    assert all(row["tile"] in page and f"{row['runtime_us']:.2f}" in page for row in best)


def test_sql_comes_from_an_argument_a_file_or_stdin(records):
    sql = "-- how many?\r\nSELECT count(*) AS n FROM runs;\r\n"
    Path("my query.sql").write_bytes(sql.encode("utf-8-sig"))
    for arguments in ([sql], ["my query.sql"], ["--file", "my query.sql"], ["-"], []):
        assert records("query", *arguments, stdin=sql) == [{"n": 1}]


def test_an_empty_store_has_empty_views_and_is_not_created(command, workspace):
    done = command("query", "FROM best", "--format", "json")
    assert json.loads(done.stdout) == [] and "no runs yet" in done.stderr
    assert not list(workspace.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["submit", "missing.yaml"], "missing.yaml"),
        (["submit", CONFIGS / "pypto_tiling.yaml", "--workers", 0], "from 1 to"),
        (["submit", CONFIGS / "pypto_tiling.yaml", "--workers", 2, "--local"], "one worker"),
        (["query", "SELECT * FROM reslts"], "did you mean 'results'"),
        (["query", "missing.sql"], "cannot read missing.sql"),
        (["query"], "empty"),
        (["summary"], "no runs yet"),
    ],
)
def test_bad_input_exits_2_with_a_message(command, workspace, warm_starts, arguments, message):
    done = command(*arguments, status=2)
    assert message in done.stderr and not done.stdout
    assert not list(workspace.iterdir())


@pytest.mark.parametrize(
    "arguments",
    [["--help"], ["query", "FROM best"], ["submit", CONFIGS / "pypto_tiling.yaml", "--dry-run"]],
)
def test_light_commands_import_no_heavy_library(command, arguments):
    log = command(*arguments, python=["-X", "importtime"]).stderr
    imported = set(re.findall(r"\| +(\w+)", log))
    assert "typer" in imported and not imported & {"ray", "torch", "numba"}
    assert arguments != ["--help"] or "numpy" not in imported  # every command pays for these


@pytest.mark.parametrize(("name", "first"), [("ops", "add"), ("devices", "ascend910b1")])
def test_catalogues_in_every_format(command, warm_starts, name, first):
    page = command(name).stdout
    assert first in page and max(map(len, page.splitlines())) <= 80
    rows = list(csv.DictReader(io.StringIO(command(name, "--format", "csv").stdout)))
    objects = json.loads(command(name, "--format", "json").stdout)
    assert rows[0][name[:-1]] == objects[0][name[:-1]] == first


def test_version(command):
    assert re.fullmatch(r"farm \d+\.\d+\S*\n", command("--version").stdout)


def test_init_writes_the_examples_and_overwrites_nothing(command):
    mine = Path("configs/softmax_sweep.yaml")
    mine.parent.mkdir()
    mine.write_text("mine")
    assert f"kept  {mine}" in command("init").stdout
    shipped = {path.name: path.read_text() for path in CONFIGS.glob("*.yaml")}
    written = {path.name: path.read_text() for path in mine.parent.iterdir()}
    assert written == shipped | {mine.name: "mine"}
    kernels = {path.name for path in ROOT.glob("examples/*.*")}
    assert {path.name for path in Path("examples").iterdir()} == kernels


def test_a_wheel_holds_every_module_profile_and_example():
    ignore = shutil.ignore_patterns("__pycache__")
    for folder in ("farm", "configs", "examples"):
        shutil.copytree(ROOT / folder, Path("source", folder), symlinks=True, ignore=ignore)
    for file in [ROOT / "pyproject.toml", *ROOT.glob("*.md")]:
        shutil.copy(file, "source")
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", "source"]
    subprocess.run(build, check=True)
    [wheel] = Path("dist").glob("*.whl")
    sources = [*ROOT.glob("farm/**/*.py"), *ROOT.glob("farm/device_sim/profiles/*.yaml")]
    expected = {str(path.relative_to(ROOT)) for path in sources}
    expected |= {f"farm/example_jobs/{path.name}" for path in CONFIGS.glob("*.yaml")}
    expected |= {f"farm/example_kernels/{path.name}" for path in ROOT.glob("examples/*.*")}
    with zipfile.ZipFile(wheel) as archive:
        assert expected <= set(archive.namelist())


@pytest.mark.parametrize(("name", "words"), [("ops", "matmul triton"), ("devices", "NVIDIA")])
def test_catalogues_list_real_devices_without_loading_a_compiler(command, name, words):
    done = command(name, python=("-X", "importtime"))
    assert words in done.stdout
    assert not re.search(r"\| +(torch|numba|triton)$", done.stderr, re.MULTILINE)
