import pkgutil
import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from farm.base.errors import InputError
from farm.device_sim import Builder, RuleViolation, limits, load_profile
from farm.device_sim.hazards import blind_spots, check_hazards
from farm.device_sim.timing import time_program
from farm.devices.simulated import SimulatedDevice
from farm.devices.workbench import Workbench
from farm.frontends import pro as pl
from farm.frontends import pypto
from farm.frontends.kernel import Call
from farm.frontends.tracing.unrolling import paced
from farm.jobs.job import load_job
from farm.kernels import tiled_of
from farm.ops import OPS
from farm.user_code.reference_memory import PeakMemory

ROOT = Path(__file__).parents[1]
CHIP = load_profile("ascend910b3")
UNITS = {"MiB": 2**20, "GiB": 2**30}
DOCUMENTED = {
    "File size": "base.yaml_file:MAX_FILE_BYTES",
    "Nesting": "base.yaml_file:MAX_DEPTH",
    "Values, with": "base.yaml_file:MAX_VALUES",
    "Chip profiles that": "device_sim.profile:MAX_EXTENDS_DEPTH",
    "Your Python": "user_code.sources:MAX_SOURCE_BYTES",
    "Loading": "user_code.inspector:ANSWER_LIMIT_S",
    "Files that": "jobs.user_files:MAX_MATCHES",
    "One copy": "user_code.launchers.torch_ops:MOST_TRANSFER_BYTES",
    "Distinct entries": "user_code.launchers.simulation:MAX_LISTED_LAUNCHES",
    "One text": "jobs.model:MAX_REMARK_CHARACTERS",
    "A model's": "jobs.workloads.config_file:MAX_FILE_BYTES",
    "Its layers": "jobs.workloads.reading.settings:MAX_LAYERS",
    "Its heads": "jobs.workloads.reading.settings:MAX_COUNTED",
    "`count`": "jobs.model:MAX_COUNT",
    "One size": "jobs.values:MAX_SIZE",
    "Groups": "ops.products.group_sizes:MAX_GROUPS",
    "Pages": "ops.attention.dot_product:MAX_PAGES",
    "Values on": "jobs.values:MAX_AXIS_VALUES",
    "Entries": "jobs.grids:MAX_LISTED",
    "Tiles in a slot": "jobs.grids:MAX_SLOT_TILES",
    "Combinations of dtypes": "jobs.settings:MAX_SETTINGS",
    "Those, times": "jobs.settings:MAX_CHECKS",
    "Combinations of device": "jobs.cross_product:MAX_AUTO_SEARCHES",
    "Length of `where`": "jobs.where:MAX_LENGTH",
    "Points": "jobs.cross_product:MAX_POINTS",
    "Problems that a job searches": "jobs.searches:MAX_SEARCHES",
    "Tiles in the grid": "jobs.searches:MAX_TILES",
    "`budget`": "jobs.searches:MAX_BUDGET",
    "Trials in a job": "jobs.cross_product:MAX_TRIALS",
    "Host memory": "device_sim.limits:MAX_HOST_BYTES",
    "Instructions over": "device_sim.limits:MAX_INSTRUCTIONS",
    "Tiles of rows": "kernels.matmul.plan:MAX_ROW_TILES",
    "Operations": "frontends.pypto.tracing:MAX_OPS",
    "Instructions in a Pro": "frontends.pro.trace:MOST_STEPS",
    "Blocks": "device_sim.rules:MAX_BLOCKS",
    "Statements": "frontends.triton.parsing.progress:MAX_UNROLLED_STATEMENTS",
    "Depth": "frontends.triton.parsing.progress:MAX_CALL_DEPTH",
    "Elements of one": "frontends.triton.language.tensors:MAX_TILE_ELEMENTS",
    "Elements that it sorts": "device_sim.isa:MOST_SORTED",
    "Turns": "device_sim.steered:MAX_WHILE_TURNS",
    "Characters that": "device_sim.values.in_place:MAX_PRINTED_CHARACTERS",
    "Instructions replayed": "frontends.pro.elements:MOST_REPLAYED_STEPS",
    "Instructions given": "device_sim.hazards:MAX_INSTRUCTIONS",
    "Memory to follow": "device_sim.hazards.state:MAX_SHADOW_BYTES",
    "A kernel's workspaces": "device_sim.limits:MAX_HOST_BYTES",
    "Elements of a tensor": "kernels.targets.triton:MAX_ELEMENTS",
    "Keys of an": "kernels.targets.triton:MAX_KEYS",
    "Elements of a block": "devices.cuda.tiles:MAX_BLOCK_ELEMENTS",
    "Workers": "workers.placement:MAX_WORKERS",
    "Board file size": "board.times.sheet:MAX_FILE_BYTES",
    "Rows": "board.times.sheet:MAX_ROWS",
    "Columns": "board.times.sheet:MAX_COLUMNS",
    "Title rows": "board.times.sheet:MAX_TITLE_ROWS",
    "Length of a value": "board.times.sheet:MAX_VALUE_CHARACTERS",
    "Measurements in `farm validate`": "board.times.board_file:MAX_MEASUREMENTS",
    "Measurements in `farm calibrate`": "board.agreement.board_profile:MAX_ROWS",
    "Trials whose rules": "runs.estimate:MAX_EXAMINED",
    "The same, with": "runs.estimate:MAX_TRACED",
    "Searched problems": "runs.search_preview:MAX_REPLAYED",
    "Length of `--shape`": "analysis.explain.subject:MAX_SIZES_CHARACTERS",
    "Instructions in a timeline": "analysis.explain.timeline:MAX_EVENTS",
    "Instructions in a `--trace`": "analysis.explain.trace:MAX_SLICES",
}


@pytest.fixture(autouse=True)
def _default_limit(monkeypatch):
    monkeypatch.delenv("FARM_TRIAL_MEMORY_GIB", raising=False)


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "job.yaml").write_text(text)
        return load_job(tmp_path / "job.yaml")

    return load


def test_each_figure_on_the_page_is_the_constant_in_force():
    page = (ROOT / "docs/limits.md").read_text()
    rows = re.findall(r"^- (.+): ([\d,]+) ?(\w*)$", page, re.MULTILINE)
    assert len(rows) == len(DOCUMENTED)
    for start, constant in DOCUMENTED.items():
        [(label, number, unit)] = [row for row in rows if row[0].startswith(start)]
        stated = int(number.replace(",", "")) * UNITS.get(unit, 1)
        assert stated == pkgutil.resolve_name(f"farm.{constant}"), label


CUBE = [[16, 32], [16, 64], [16, 16]]


@pytest.mark.parametrize(
    ("name", "shape", "tile", "order", "params"),
    [
        ("add", [300, 1000], [1, 16], "ij", {}),
        ("softmax", [300, 1000], [1, 16], "ji", {"dispatch": "pypto"}),
        ("reduce_sum", [1, 100_000], [1, 16], "ij", {}),
        ("layer_norm", [3, 100_000], [1, 16], "ij", {}),
        ("matmul", [16, 50_000, 16], CUBE, "mnk", {}),
        ("matmul", [300, 900, 200], CUBE, "kmn", {"split_k": 8, "swizzle": 3}),
        ("matmul", [300, 900, 200], CUBE, "nkm", {"core_grid": "4x5"}),
        ("attention", [1, 4, 1024, 1024, 32], [16, 16], "hq", {"causal": True}),
        ("attention", [2, 1, 276, 276, 32], [16, 16], "hq", {"causal": True}),
        ("qr", [400, 300], [4, 16, 16], "j", {}),
    ],
)
def test_the_estimate_is_near_what_the_engine_runs(name, shape, tile, order, params):
    program = tiled_of(OPS[name]).program(
        tiled_of(OPS[name]).case(shape, None, tile, order, **params), CHIP
    )
    assert 1 / 3 < program.estimated_instructions / time_program(program, CHIP).instructions < 3


@pytest.mark.parametrize(
    ("name", "shape", "tile"),
    [
        ("add", [40_000, 40_000], [1, 8]),
        ("matmul", [32_768] * 3, CUBE),
        ("attention", [1, 32, 32_768, 32_768, 128], [16, 16]),
        ("qr", [8000, 8000], [1, 16, 16]),
        ("fill", [2**31 - 1, 1], []),
    ],
)
def test_a_tiny_tile_is_refused_and_auto_proposes_none(name, shape, tile):
    op = OPS[name]
    case = tiled_of(op).case(shape, None, tile)
    with pytest.raises(RuleViolation, match="limit is 500,000,000; use a larger tile") as caught:
        tiled_of(op).program(case, CHIP)
    assert caught.value.rule == "instruction_limit"
    for proposed in tiled_of(op).auto_tiles(case, CHIP):
        program = tiled_of(op).program(replace(case, tile=proposed), CHIP)
        assert program.estimated_instructions <= limits.MAX_INSTRUCTIONS


def test_where_every_tile_is_too_long_auto_gives_one_that_says_so():
    op = OPS["attention"]
    case = tiled_of(op).case([1, 32, 2**18, 2**18, 128], "float16")
    [tile] = tiled_of(op).auto_tiles(case, CHIP)
    with pytest.raises(RuleViolation, match=r"instructions.*smaller shape"):
        tiled_of(op).program(replace(case, tile=tile), CHIP)


def _compile(kernel, shape, device="ascend910b3"):
    tensor = torch.zeros(()).expand(shape)
    return kernel.compile(Call(profile=load_profile(device), tensors=[tensor, tensor], outputs=1))


@pypto.frontend.jit
def _by_tiles(x, out):
    pypto.set_vec_tile_shapes(1, 8)
    out[:] = pypto.exp(x)


@pypto.frontend.jit
def _by_rows(x, out):
    pypto.set_vec_tile_shapes(1, 8)
    for row in pypto.loop(x.shape[0]):
        out[row : row + 1, :] = pypto.exp(x[row : row + 1, :])


@pl.jit
def _pro_by_rows(x: pl.Tensor[[pl.DYNAMIC, 8], pl.DT_FP32], out: pl.Ptr[pl.DT_FP32]):
    tile = pl.make_tile(pl.TileType(shape=[1, 8], dtype=pl.DT_FP32), addr=0, size=32)
    with pl.section_vector():
        for row in pl.range(x.shape[0]):
            pl.load(tile, x, [row, 0])


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (_by_tiles, r"about [\d,]{13} instructions"),
        (_by_rows, r"test_limits.py:\d+: the kernel would run about 800,000,000 operations"),
        (_pro_by_rows, r"test_limits.py:\d+: the kernel would run about 400,000,000 traced"),
    ],
)
def test_a_users_kernel_is_refused_with_its_whole_length_foreseen(kernel, message):
    with pytest.raises(RuleViolation, match=message):
        _compile(kernel, (400_000_000, 8))


@pytest.mark.parametrize("costs", [[900] + [0] * 99, [0, 0, 900] + [0] * 97, [*range(44, 0, -1)]])
def test_an_uneven_loop_within_the_limit_runs_to_its_end(costs):
    spent = []
    for cost in paced(costs, lambda: sum(spent), 1000, lambda _: RuleViolation("", "")):
        spent.append(cost)
    assert spent == costs


def test_the_hazard_check_names_a_tensor_too_large_to_follow():
    builder = Builder(CHIP)
    small = builder.tensor("small", [8], "float32", "output")
    large = builder.tensor("large", [2**33], "float32", "output")
    with builder.cores("vector", 1):
        tile = builder.buffer("tile", "ub", [8], "float32").current()
        builder.vector("copy", tile, 0.0)
        builder.copy(small, tile)
        builder.copy(large.window([0], [8]), tile)
    program = builder.finish()
    check_hazards(program)
    assert [warning.split()[0] for warning in blind_spots(program)] == ["large"]


HUGE = "sweeps:\n- op: add\n  tiles: [8, 256]\n  shapes:\n  - [8, 8]\n  - [32768, 32768]\n"
GRID = "sweeps: {op: add, tiles: [8, 256], shapes: {i: [8, 16384, 32768], j: [8, 16384]}"


def test_a_check_that_needs_too_much_memory_is_refused_at_its_line(load):
    # Three float32 tensors of 2**30 elements, and each in float64.
    message = r"job.yaml:6: .* needs about 36.00 GiB .* limit is 8 GiB; set `verify: none`"
    with pytest.raises(InputError, match=message):
        load(HUGE)
    assert load(HUGE + "verify: none").count() == 2


def test_the_limit_can_be_raised(load, monkeypatch):
    monkeypatch.setenv("FARM_TRIAL_MEMORY_GIB", "36")
    assert load(HUGE).count() == 2


def test_real_devices_check_whatever_the_job_says(load):
    with pytest.raises(InputError, match="cpu are always checked, so use a smaller shape"):
        load(HUGE + "verify: none\ndevices: cpu")


def test_only_shapes_that_would_be_checked_count(load):
    with pytest.raises(InputError, match=r"checking add \[16384, 16384\]"):
        load(GRID + "}")
    assert load(GRID + ", where: shape_i = 8 or shape_j = 8}").count() == 4
    assert load(HUGE.replace("32768", "1000000")).count() == 2  # the device's rules refuse it


def test_workspaces_that_do_not_fit_cost_the_check_alone(monkeypatch):
    monkeypatch.setenv("FARM_TRIAL_MEMORY_GIB", "0.0065")
    case = tiled_of(OPS["matmul"]).case([256, 512, 256], None, CUBE, split_k=32)
    timed, checked = (
        Workbench().run(tiled_of(OPS["matmul"]), case, SimulatedDevice(CHIP), verify=verify)
        for verify in (0, 1)
    )
    assert (timed.status, checked.status) == ("unchecked", "error")
    assert "`verify: none`" in checked.reason


def test_a_references_temporaries_count_only_while_they_live():
    q = torch.empty(1000, 1, device="meta")
    with PeakMemory() as memory:
        for _ in range(5):
            (q @ q.mT).softmax(-1)
    assert 2 <= memory.peak_bytes / (1000 * 1000 * 4) < 2.01
