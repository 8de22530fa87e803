"""The cuda device without a GPU: its memory is the host's, and Triton interprets its kernels."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

from farm.base.errors import InputError
from farm.device_sim import RuleViolation
from farm.devices.cuda import Cuda
from farm.devices.real import Hardware
from farm.devices.workbench import Workbench
from farm.frontends.upstream import upstream_triton
from farm.jobs.job import load_job
from farm.kernels import tiled_of
from farm.ops import OPS
from farm.ops.outcome import Outcome
from farm.store.rows import trial_row

pytestmark = pytest.mark.slow

# Triton chooses between compiling and interpreting as each kernel is defined.
with mock.patch.dict(os.environ, TRITON_INTERPRET="1"), upstream_triton():
    triton = pytest.importorskip("triton")
    from farm.devices.cuda import launches as cuda_launches
    from farm.devices.cuda import roofs as cuda_roofs

GPU = SimpleNamespace(
    name="Some GPU",
    multi_processor_count=1,
    major=9,
    minor=0,
    L2_cache_size=1 << 20,
    total_memory=1 << 30,
)
BLOCKS = [[16, 16], [16, 32], [32, 32]]


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: GPU)
    monkeypatch.setattr(Cuda, "torch_device", "cpu")
    return Cuda()


def check(device, op, kernel, case):
    assert device.specs[op.name][kernel].refusal(case) is None
    data = op.problem(case, seed=0).data
    for output in data.outputs:
        output.view(np.uint8).fill(0xFF)
    prepared = device.prepare(op, kernel, case, data.inputs, data.outputs)
    with np.errstate(all="ignore"):  # lanes outside the shape divide zero by zero
        prepared.call()
    results = [np.ascontiguousarray(result) for result in prepared.results()]
    outcome = data.judge(Outcome(status="unchecked"), results, None, None)
    assert outcome.status == "passed", outcome.reason


CASES = [
    *[
        ("fill", [131, 9], "int32", tile, order, {"layout": layout})
        for tile in ([], [32, 4])
        for order in ("ij", "ji")
        for layout in ("ij", "ji")
    ],
    ("add", [1], "float32", [64], None, {}),
    ("add", [37, 21], "float16", [8, 16], "ji", {"layout": "ji", "inputs": "special"}),
    ("add", [3, 5, 3, 9], "float32", [2, 4, 1, 8], "kilj", {}),
    ("add", [9, 21], "bfloat16", [4, 32], None, {}),
    ("mul", [3, 5, 7, 9], "float32", [1, 1, 4, 8], None, {"b_shape": "3x1x7x1"}),
    ("div", [9, 21], "float16", [4, 32], None, {"b_shape": "21"}),
    ("softmax", [9, 50], "float32", [4, 64], None, {"inputs": "large"}),
    ("softmax", [5, 333], "float32", [2, 32], "ji", {"inputs": "large"}),
    ("softmax", [16, 21], "float32", [8, 1], None, {"inputs": "special"}),
    ("softmax", [9, 50], "float16", [4, 16], None, {"layout": "ji"}),
    ("softmax", [9, 50], "bfloat16", [4, 16], None, {"layout": "ji", "axis": 0}),
    ("softmax", [3, 19, 5], "float32", [2, 8, 4], "kji", {"axis": 1}),
    ("matmul", [1, 1, 1], "float32", BLOCKS, None, {}),
    ("matmul", [70, 37, 40], "float32", BLOCKS, None, {"swizzle": 3, "a_trans": True}),
    ("matmul", [20, 37, 70], "float16", BLOCKS, "nmk", {"swizzle": 2, "b_trans": True}),
    ("matmul", [2, 2, 17, 20, 9], "float32", BLOCKS, None, {"bias": True}),
]


@pytest.mark.parametrize("kernel", ["triton", "torch"])
@pytest.mark.parametrize("name, shape, dtype, tile, order, params", CASES, ids=str)
def test_values_match_the_reference(device, kernel, name, shape, dtype, tile, order, params):
    op = OPS[name]
    check(device, op, kernel, tiled_of(op).case(shape, dtype, tile, order, **params))


PAGED = {"page_size": 24, "kv_heads": 2}
FURTHER_CASES = [
    *[
        (name, [9, 50], "float16", [4, 16], {})
        for name in ("relu", "exp", "gelu", "sigmoid", "silu", "cast", "swiglu")
    ],
    ("rope", [5, 3, 24], "float32", [2, 2, 8], {}),
    *[
        (name, [5, 50], "float32", [2, columns], {})
        for name in ("rms_norm", "layer_norm", "add_rms_norm")
        for columns in (16, 64)
    ],
    ("attention", [1, 2, 20, 32, 16], "float32", [16, 16], {}),
    ("attention", [1, 2, 40, 50, 16], "float16", [16, 16], {"causal": True}),
    ("attention", [2, 4, 3, 50, 16], "float16", [16, 16], PAGED | {"causal": True}),
    ("attention", [1, 4, 1, 50, 32], "float16", [16, 16], PAGED | {"v_size": 16, "v_in_k": True}),
]


@pytest.mark.parametrize("name, shape, dtype, tile, params", FURTHER_CASES, ids=str)
def test_the_shared_sources_are_right_in_upstreams_triton(device, name, shape, dtype, tile, params):
    check(device, OPS[name], "triton", tiled_of(OPS[name]).case(shape, dtype, tile, **params))


def test_the_documented_job_is_planned_checked_and_timed(device, monkeypatch, tmp_path):
    hardware = Hardware(name="cuda", description=GPU.name, cores=1, details="")
    monkeypatch.setattr(Cuda, "hardware", lambda self: hardware)
    monkeypatch.setattr(Cuda, "time_s", lambda self, call: 2e-6)
    manual = (Path(__file__).parents[2] / "docs/real-devices.md").read_text()
    text = manual.split("```yaml")[-1].split("```")[0].replace("4096", "16")
    (tmp_path / "job.yaml").write_text(text)
    job = load_job(tmp_path / "job.yaml")
    trials = list(job.trials())
    assert {trial.kernel for trial in trials} == {"triton", "torch"}
    for trial in trials:
        outcome = Workbench().run_trial(trial, job.devices["cuda"], verify=True)
        row = trial_row(trial, job.devices[trial.device], outcome, None)
        assert (row["status"], row["timing"], row["runtime_us"]) == ("passed", "measured", 2)


def test_half_matmul_can_keep_its_float32_sums(device):
    op = OPS["matmul"]
    check(
        device, op, "triton", tiled_of(op).case([20, 50, 9], "float16", BLOCKS, out_dtype="float32")
    )


class Stores:
    """Stands in for an output, to record which elements each store reaches."""

    def __init__(self, monkeypatch, out):
        self.offsets = []
        store = triton.runtime.interpreter.InterpreterBuilder.create_masked_store

        def record(builder, pointers, value, mask, *rest):
            addresses = pointers.data[mask.data.astype(bool)] - out.data_ptr()
            self.offsets.append((addresses // out.element_size()).tolist())
            return store(builder, pointers, value, mask, *rest)

        monkeypatch.setattr(
            triton.runtime.interpreter.InterpreterBuilder, "create_masked_store", record
        )


@pytest.mark.parametrize(
    "layout, order, first_store",
    [("ij", "ij", [0, 3]), ("ij", "ji", [0, 1, 2]), ("ji", "ij", [0, 1]), ("ji", "ji", [0, 2, 4])],
)
def test_threads_write_neighbours_when_the_outer_loop_is_the_contiguous_axis(
    device, monkeypatch, layout, order, first_store
):
    out = torch.empty((2, 3) if layout == "ij" else (3, 2), dtype=torch.int32)
    stores = Stores(monkeypatch, out)
    case = tiled_of(OPS["fill"]).case([2, 3], "int32", (), order, layout=layout)
    cuda_launches.triton_call("fill", case, [out])()
    assert stores.offsets[0] == first_store


@pytest.mark.parametrize(
    "order, swizzle, blocks",
    [
        ("mnk", 1, "00 01 10 11 20 21"),
        ("nmk", 1, "00 10 20 01 11 21"),
        ("mnk", 2, "00 10 01 11 20 21"),
    ],
)
def test_order_and_swizzle_number_the_blocks(device, monkeypatch, order, swizzle, blocks):
    tensors = [torch.zeros(shape) for shape in ((48, 16), (16, 32), (48, 32))]
    stores = Stores(monkeypatch, tensors[-1])
    case = tiled_of(OPS["matmul"]).case(
        [48, 16, 32], "float32", [[16, 16]] * 3, order, swizzle=swizzle
    )
    cuda_launches.triton_call("matmul", case, tensors)()
    corners = [divmod(offsets[0], 32) for offsets in stores.offsets]
    assert [f"{m // 16}{n // 16}" for m, n in corners] == blocks.split()


@pytest.mark.parametrize(
    "name, shape, tile, order, words",
    [
        ("add", [64, 64], [8, 48], None, "48 is not: try 32 or 64"),
        ("add", [64, 64], [8], None, "each of 2 axes"),
        ("add", [64, 64], [512, 512], None, "262,144 elements"),
        ("add", [1 << 16, 1 << 15], [8, 8], None, "2,147,483,648 elements"),
        ("matmul", [64] * 3, BLOCKS, "kmn", "mnk or nmk"),
        ("matmul", [64] * 3, [[8, 8], [16, 16], [16, 16]], None, "at least 16"),
        ("matmul", [64] * 3, [[16, 32], [16, 16], [16, 16]], None, "try [16, 16]"),
        ("matmul", [64] * 3, [[16, 16], [16, 24], [16, 16]], None, "stages"),
        ("attention", [1, 1, 64, 64, 96], [16, 16], None, "power of two, not 96"),
        ("attention", [1, 1, 64, 64, 64], [8, 16], None, "at least 16"),
    ],
)
def test_illegal_tiles_are_refused_before_compiling(name, shape, tile, order, words):
    case = tiled_of(OPS[name]).case(shape, "float32", tile, order)
    assert words in Cuda.specs[name]["triton"].refusal(case)


@pytest.mark.parametrize("name", Cuda.specs)
@pytest.mark.parametrize("size", [1, 100, 20_000])
def test_automatic_tiles_are_legal(name, size):
    op, kernel = OPS[name], Cuda.specs[name]["triton"]
    shapes = {"matmul": [size] * 3, "attention": [1, 2, size, size, 64], "rope": [size, 4, 96]}
    shape = shapes.get(name, [size, 2 * size])
    tiles = kernel.auto_tiles(tiled_of(op).case(shape, kernel.dtypes[0]))
    assert {kernel.refusal(tiled_of(op).case(shape, kernel.dtypes[0], tile)) for tile in tiles} == {
        None
    }


def test_a_block_too_large_for_the_gpu_is_refused(device, monkeypatch):
    error = triton.runtime.errors.OutOfResources(300_000, 232_448, "shared memory")
    monkeypatch.setattr(cuda_launches.SourceLaunch, "__call__", mock.Mock(side_effect=error))
    op = OPS["matmul"]
    with pytest.raises(RuleViolation, match=r"300,000 of shared memory.*232,448"):
        check(device, op, "triton", tiled_of(op).case([16] * 3, "float32", BLOCKS))


def test_hardware_says_what_is_missing(device, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(InputError, match="has no CUDA"):
        device.hardware()
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="finds none"):
        device.hardware()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.raises(InputError, match="unset TRITON_INTERPRET"):
        device.hardware()
    monkeypatch.delenv("TRITON_INTERPRET")
    before = device.hardware().digest
    monkeypatch.setattr(torch.version, "cuda", "13.1")
    assert device.hardware().digest != before


def test_only_the_call_lies_between_the_events(device, monkeypatch):
    gpu = mock.Mock()
    gpu.start.elapsed_time.return_value = 2.0  # milliseconds
    monkeypatch.setattr(torch.cuda, "Event", mock.Mock(side_effect=[gpu.start, gpu.end]))
    monkeypatch.setattr(torch.cuda, "_sleep", gpu.spin)
    device.flush_caches()
    assert device.time_s(gpu.kernel) == 0.002
    steps = ["spin", "start.record", "kernel", "end.record", "end.synchronize"]
    assert [call[0] for call in gpu.mock_calls[:5]] == steps


def test_roof_kernels_do_the_work_that_they_are_credited_with(device, monkeypatch):
    small = {"PROGRAMS_PER_CORE": 2, "FMA_ROUNDS": 3, "READ_ROUNDS": 40, "MATMUL_SIZE": 8}
    for name, value in small.items():
        monkeypatch.setattr(cuda_roofs, name, value)
    probes = cuda_roofs.probes(GPU, "cpu")
    for size_bytes, launch in probes["memory"].values():
        launch()
        assert launch.arguments[1].sum() == 0.5 * size_bytes / 4
    flops, launch = probes["compute"]["float32 FMA"]
    launch()
    assert launch.arguments[1].sum() == 0.9375 * flops / (2 * 3)  # 0.5, 0.75, 0.875, 0.9375
    monkeypatch.setattr(device, "time_s", lambda call: 0.5)
    assert device.roofs()["compute"]["float32 FMA"] == 2 * flops


def test_kernels_compile_for_hopper(tmp_path):
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("compile_for_hopper.py")],
        env={**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
