"""A new op, kernel or export format is its own file and one line in a registry.

The test adds one of each to a copy of the farm, edits nothing else, and runs the commands.
"""

import csv
import json
import shutil
from pathlib import Path

import pytest

import farm

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("warm_starts")]

OP = """
from math import prod

from farm.ops.vector.vector_op import VectorOp


class Triple(VectorOp):
    name = "triple"
    summary = "out = 3 * x"
    family = "elementwise"
    vendor_types = ("Triple",)
    profiler_reader = "flat"

    @staticmethod
    def reference(params, x):
        return [3 * x]

    def flops(self, case):
        return prod(case.shape)


OPS = (Triple(),)
"""
KERNEL = """
from farm.device_sim import TileSpec
from farm.kernels.vector.tiling import Grid, VectorKernel, cores_for
from farm.ops.triple import OPS


def emit(builder, case, x, out):
    grid = Grid.of(builder, case, inputs=1)
    with builder.cores("vector", cores_for(builder, case, "vector", grid.count())):
        [tiles] = builder.buffers("ub", [TileSpec("x", grid.tile, case.dtype)])
        for task in builder.tasks(grid.count()):
            starts, extents = grid.region(grid.position(task))
            builder.copy(tile := tiles.next(extents), x.window(starts, extents))
            builder.vector("mul", tile, tile, 3.0)
            builder.copy(out.window(starts, extents), tile)


KERNELS = (VectorKernel(OPS[0], "tiled", emit),)
"""
FORMAT = """
from farm.board.exports.format import Format
from farm.kernels.targets import ANY


class Tiles(Format):
    title, target = "The list", ANY

    def why_left_out(self, row):
        return None

    def text(self, shortlist):
        return "".join(f"{row['op']} {row['tile']}\\n" for row in shortlist.rows)
"""
# Each new file and its text; then its registry, the line that opens the list, and the new line.
ADDITIONS = [
    ("ops/triple.py", OP, "ops", "_MODULES = (", '"farm.ops.triple",'),
    ("kernels/triple.py", KERNEL, "kernels", "_MODULES = (", '"farm.kernels.triple",'),
    (
        "board/exports/tiles.py",
        FORMAT,
        "board/exports",
        "FORMATS = {",
        '"tiles": "farm.board.exports.tiles:Tiles",',
    ),
]

USERS_KERNEL = """
import pypto


def scaled(factor):
    @pypto.frontend.jit
    def kernel(x: pypto.Tensor([], pypto.DT_FP32), out: pypto.Tensor([], pypto.DT_FP32)):
        pypto.set_vec_tile_shapes(8, 64)
        out[:] = x * float(factor)

    return kernel
"""
JOB = """
verify: all
sweeps:
  - {op: triple, shapes: [[64, 64]], tiles: [[8, 64]]}
  - {op: triple, kernel: "mine.py:scaled", shapes: [[32, 64]], params: {factor: [3, 4]}}
"""
PROFILER_FILE = """\
Op Name,OP Type,Task Type,Task Duration(us),Input Shapes,Input Data Types
first,TripleV2,AI_VECTOR_CORE,4.5,"64,64",FLOAT
"""


def test_an_op_a_kernel_and_a_format_need_no_other_edit(workspace, monkeypatch, command):
    copy = workspace / "source" / "farm"
    shutil.copytree(Path(farm.__file__).parent, copy)
    for file, text, package, opening, line in ADDITIONS:
        (copy / file).write_text(text)
        registry = copy / package / "__init__.py"
        registry.write_text(registry.read_text().replace(opening, f"{opening}\n    {line}"))
    monkeypatch.setenv("PYTHONPATH", str(copy.parent))
    Path("mine.py").write_text(USERS_KERNEL)
    Path("job.yaml").write_text(JOB)
    Path("op_summary.csv").write_text(PROFILER_FILE)

    assert "triple: out = 3 * x" in command("ops").stdout
    command("submit", "--local", "job.yaml", status=1)
    sql = "SELECT params ->> 'factor' AS factor, status, board_error FROM results ORDER BY 1"
    right, wrong, built_in = farm.query(sql).to_pylist()
    assert [row["status"] for row in (right, wrong, built_in)] == ["passed", "failed", "passed"]
    assert built_in["board_error"] > 0

    explained = command("explain", "--op", "triple", "--shape", "64x64", "--format", "json")
    assert json.loads(explained.stdout)[0]["flops"] == 64 * 64
    [series] = json.loads(command("validate", "op_summary.csv", "--format", "json").stdout)
    assert (series["series"], series["rows"]) == ("triple", 1)

    assert "triple [8,64]" in command("export", "--format", "tiles").stdout.splitlines()
    script = command("export", "--format", "script")
    assert "triple has no PyPTO source" in " ".join(script.stderr.split())
    Path("board.py").write_text(script.stdout)
    command("run", "board.py", "times.csv")
    assert len(list(csv.DictReader(Path("times.csv").read_text().splitlines()))) == 1
