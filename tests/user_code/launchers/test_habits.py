"""Launchers as people write them: for a GPU, with tests beside them, and with their own names."""

import pytest

import farm

pytestmark = pytest.mark.slow

FOR_A_GPU = """
from triton.language.extra.cuda import libdevice

@triton.jit
def rounding_kernel(x_ptr, out_ptr):
    tl.store(out_ptr, libdevice.round(tl.load(x_ptr)))

def guarded(x, y):
    if x.device.type != "cuda" or y.device.type not in ("cuda", "xpu"):
        raise ValueError("needs a GPU")
    assert torch.zeros(1).device.type != "cuda"
    assert torch.cuda.get_device_capability() >= (8, 0)
    rounding_kernel[(1,)](x, torch.empty(1, device="cuda"))
    return add(x, y)

def by_occupancy(x, y):
    gpu = triton.runtime.driver.active.utils.get_device_properties(0)
    out = torch.empty_like(x)
    kernel = add_kernel.warmup(x, y, out, x.numel(), BLOCK=2048, grid=(1,))
    occupancy = gpu["max_num_regs"] // (kernel.n_regs * gpu["warpSize"] * 8)
    occupancy = min(occupancy, gpu["max_shared_mem"] // kernel.metadata.shared)
    assert gpu["multiprocessor_count"] * occupancy == 40
    with torch.cuda.device_of(x), torch.cuda.nvtx.range("add"):
        kernel[(40,)](x, y, out, x.numel(), 2048)
    return out

def wrapped(x, y):
    out = torch.empty_like(x)
    torch.library.wrap_triton(add_kernel)[blocks(x)](x, y, out, x.numel(), 1024)
    return out

library = torch.library.Library("mine", "DEF")
for name, key in (("on_cuda", "CUDA"), ("anywhere", "CompositeExplicitAutograd")):
    library.define(f"{name}(Tensor x, Tensor y) -> Tensor")
    library.impl(name, wrapped, key)

def on_cuda(x, y):
    return torch.ops.mine.on_cuda(x, y)

def anywhere(x, y):
    return torch.ops.mine.anywhere(x, y)

@torch.compile(mode="max-autotune")
def compiled(x, y):
    return add(x, y)

@triton.testing.perf_report(triton.testing.Benchmark(["n"], [1], "line", [1], ["line"], "plot"))
def benchmark(n, line):
    raise AssertionError("a job has no use for this")

benchmark.run(print_data=True, return_df=True)
"""
NAMES = """
def summed(x, dim):
    assert dim == 0
    return add(*x)

def numbered(x, dim=-2):
    assert dim == -2
    return add(*x)

def norm(x, gamma, eps):
    raise ValueError(eps)

def attention(q, k, v, sm_scale, is_causal=False):
    raise ValueError(sm_scale, is_causal)
"""


def test_a_file_for_a_gpu_runs_without_its_benchmark(swept):
    names = ["guarded", "by_occupancy", "on_cuda", "anywhere", "compiled"]
    rows = swept(names, FOR_A_GPU)
    assert [(row.name, row.status, row.reason) for row in rows] == [
        (name, "passed", None) for name in names
    ]


def test_a_launch_that_fails_on_import_says_so(swept):
    code = "x = torch.ones(8, device='npu')\nadd_kernel[(1,)](x, x, x, 8, 1 << 18)\n"
    for row in swept(["add", "copied"], code):
        assert "UB overflows" in row.reason
        assert "as it was imported" in row.reason


def test_an_ops_axis_epsilon_and_scale_reach_their_usual_names(swept):
    sums = swept(
        ["summed", "numbered"], NAMES, op="reduce_sum", shapes=[[2, 64]], params={"axis": 0}
    )
    assert [row.reason for row in sums] == [None, None]
    [norm] = swept("norm", NAMES, op="rms_norm")
    assert norm.reason.endswith("ValueError: 1e-06")
    sweep = {"op": "attention", "shapes": [[1, 1, 16, 16, 64]], "params": {"causal": True}}
    [attention] = swept("attention", NAMES, **sweep)
    assert attention.reason.endswith("ValueError: (0.125, True)")


def test_a_view_is_no_transpose(swept):
    [row] = swept("view", "def view(x):\n    return copied(x).T\n", op="transpose")
    assert (row.status, "a view with the strides (1, 1000)" in row.reason) == ("failed", True)


def test_an_assertion_is_charged_but_is_not_the_work(swept):
    code = "def careful(x, y):\n    assert not x.isnan().any()\n    return add(x, y)\n"
    plain, careful = swept(["add", "careful"], code)
    assert (careful.status, careful.runtime_us > plain.runtime_us + 3) == ("passed", True)


def test_a_launcher_that_exits_is_one_row(swept):
    rows = swept(["leaving", "add"], "def leaving(x, y):\n    raise SystemExit('no GPU')\n")
    assert [row.status for row in rows] == ["error", "passed"]
    assert rows[0].reason.endswith("SystemExit: no GPU")


def test_out_dtype_arrives_as_torchs(swept):
    code = """
def cast(x, out_dtype=torch.int8):
    out = torch.empty_like(x, dtype=out_dtype)
    copy_kernel[blocks(x)](x, out, x.numel(), 1024)
    return out
"""
    rows = swept("cast", code, op="cast", params={"out_dtype": ["auto", "bfloat16"]})
    assert [row.status for row in rows] == ["passed", "passed"]


def test_a_launcher_whose_values_come_with_its_time_can_be_explained(swept, workspace, warm_starts):
    swept("add")  # this writes the job
    assert farm.submit("job.yaml", local=True).ok
    [trial_id] = farm.query("FROM best")["trial_id"].to_pylist()
    assert [launch["kernel"] for launch in farm.explain(trial_id).launches] == ["body"]
