"""The `npu` device's ops, `torch_npu`'s functions, graph capture, and the vendor's imports."""

import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

import farm
from farm.device_sim import KernelFault
from farm.frontends import pypto, session
from farm.frontends.kernel import Unsupported


@pytest.fixture(autouse=True)
def torch_npu():
    farm.enable()
    torch.manual_seed(0)
    yield __import__("torch_npu")
    farm.enable()


@pypto.jit
def add_product(x, w, total):
    pypto.set_vec_tile_shapes(16, 64)
    pypto.set_cube_tile_shapes([16, 16], [32, 64], [32, 32])
    total[:] = total + pypto.matmul(x, w, total.dtype)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_torchs_products_round_as_a_kernels_do(mode):
    x, w = torch.randn(40, 3000).bfloat16().npu(), torch.randn(3000, 70).bfloat16().npu()
    add_product(x, w, total := torch.zeros(40, 70).npu())
    with mode():
        assert torch.equal(x.float() @ w.float(), total)
        assert torch.equal(torch.matmul(x[None], w[None])[0], total.bfloat16())
        linear = torch.nn.functional.linear(x, w.T, w[0])
        assert torch.equal(linear, (total + w[0]).bfloat16())
    assert_close(total.cpu(), x.cpu().float() @ w.cpu().float(), rtol=1e-4, atol=1e-3)


def test_topk_is_in_order_and_integers_can_be_allocated_at_random():
    x = torch.tensor([[1.0, 5, 5, 0, 7, 5]]).npu()
    assert x.topk(4, sorted=False).indices.tolist() == [[4, 1, 2, 5]]
    assert torch.rand((2, 3), dtype=torch.int32, device="npu:0").dtype == torch.int32


def test_ops_take_the_dtypes_that_a_board_takes():
    index, rows = torch.tensor([2, 0, 2], dtype=torch.int32).npu(), torch.eye(3).npu()
    assert torch.histc(index, 3, 0, 2).tolist() == [1, 0, 2]
    assert (index > 0).abs().tolist() == [True, False, True]
    assert rows.index_fill(0, index, 5).sum(1).tolist() == [15, 1, 15]
    assert rows.clone().index_copy_(0, index[:1], rows[:1]).argmax(1).tolist() == [0, 1, 0]
    assert_close(rows.half() @ (rows * 0.1), rows * 0.1)


def test_an_empty_tensor_does_not_hold_what_the_host_freed():
    like = torch.ones(1000).npu()
    for make in (like.new_empty, lambda size: torch.empty(size, device="npu")):
        for _ in range(20):
            torch.full((1000,), torch.nan)
            assert not make(1000).any() and not torch.empty_like(like).any()


def test_other_names_for_the_same_functions(torch_npu):
    assert torch.ops.npu.npu_rms_norm is torch_npu.npu_rms_norm
    torch.accelerator.empty_cache()
    assert torch.accelerator.get_memory_info() == torch.npu.memory.mem_get_info()
    assert torch.npu.memory_stats()["allocated_bytes.all.peak"] == 0
    torch.npu.random.manual_seed(5)
    assert torch.initial_seed() == 5


def test_a_format_stays_with_its_tensor(torch_npu):
    plain = torch.randn(16, 32).half().npu()
    cast = torch_npu.npu_format_cast(plain, torch_npu.Format.FRACTAL_NZ)
    kept = [cast, cast.to("npu:0"), cast.contiguous(), cast.detach(), torch.nn.Parameter(cast).data]
    assert {torch_npu.get_npu_format(tensor) for tensor in kept} == {29}
    assert {
        torch_npu.get_npu_format(tensor) for tensor in (plain, torch_npu.npu_format_cast(cast, 2))
    } == {2}
    assert torch.equal(cast, plain)


def test_the_quantising_functions(torch_npu):
    x = torch.tensor([[1.0, -2.54, 0.25, 0], [0, 0, 0, 0]]).npu()
    q, scale = torch_npu.npu_dynamic_quant(x)
    assert (q.tolist()[0][:2], q.tolist()[1], q.dtype) == ([50, -127], [0] * 4, torch.int8)
    assert_close(scale.cpu(), torch.tensor([0.02, 0]))
    scales = torch.tensor([10.0, 100, 1, 1]).npu()
    assert torch_npu.npu_quantize(x, scales, scales / 10, torch.qint8, -1, False)[
        0, :2
    ].tolist() == [11, -128]
    assert_close(torch_npu.npu_swiglu(x)[0, 0].item(), 0.25 / (1 + torch.e**-1), rtol=1e-6, atol=0)

    a, w = (torch.randint(-128, 128, shape).char() for shape in ((5, 900), (900, 3)))
    columns, rows, bias = torch.rand(3), torch.rand(5), torch.tensor([7, -9, 10**5]).int()
    more = {"pertoken_scale": rows.npu(), "bias": bias.npu(), "output_dtype": torch.bfloat16}
    got = torch_npu.npu_quant_matmul(a.npu(), w.npu(), columns.npu(), **more)
    assert_close(got.cpu(), ((a.double() @ w.double() + bias) * columns * rows[:, None]).bfloat16())
    with pytest.raises(Unsupported, match=r"test_torch_npu.py:\d+: the keyword 'smooth_scales'"):
        torch_npu.npu_dynamic_quant(x, smooth_scales=scales)


def test_a_graph_runs_at_each_replay_and_not_at_its_capture(monkeypatch):
    monkeypatch.setattr(session, "listeners", [(launches := []).append])
    x, w, total = torch.ones(16, 32).npu(), torch.eye(32).npu(), torch.zeros(16, 32).npu()
    graph, stream = torch.npu.NPUGraph(), torch.npu.Stream()
    stream.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(stream), torch.npu.graph(graph):
        assert torch.npu.is_current_stream_capturing()
        add_product(2 * x, w, total)
        total[0].add_(1)
        result = total.sum(1)
    assert (total.count_nonzero().item(), launches) == (0, [])
    graph.replay()
    x.fill_(10)
    graph.replay()
    assert (result[:2].tolist(), len(launches)) == ([32 * 24, 32 * 22], 2)
    graph.reset()
    with pytest.raises(RuntimeError, match="only after its capture"):
        graph.replay()


def test_a_script_can_register_an_op_for_the_npu():
    library = torch.library.Library("farm_test", "FRAGMENT")
    library.define("squared(Tensor x) -> Tensor")

    @torch.library.impl(library, "squared", "NPU")
    def squared(x):
        add_product(x, x, total := torch.zeros_like(x))
        return total

    assert torch.ops.farm_test.squared(torch.ones(32, 32).npu())[0, 0].item() == 32


@pytest.mark.parametrize(
    ("statement", "name"),
    [
        ("from pypto import conv", "pypto.conv"),
        ("from pypto.experimental import conv", "pypto.experimental.conv"),
        ("import pypto.distributed", "pypto.distributed"),
        ("from pypto_pro.runtime import jit", "pypto_pro.runtime.jit"),
        ("from pypto_pro.language import sort32", "pl.sort32"),
        ("from torch_npu import npu_roi_align", "torch_npu.npu_roi_align"),
    ],
)
def test_an_import_of_what_is_lacking_is_unsupported(statement, name):
    with pytest.raises(Unsupported, match=f"^script.py:1: {name} is not supported") as caught:
        exec(compile(statement, "script.py", "exec"), {})
    assert isinstance(caught.value, ImportError)


def test_the_smaller_modules_can_be_imported():
    exec(
        """
import pypto.runtime, pypto.pypto_impl
from pypto import pypto_impl
from pypto.operation import op_wrapper
from pypto.experimental import gather_in_ub
from pypto_pro.runtime.tilingkey import TilingKeyField
pypto.runtime._device_synchronize()
""",
        found := {},
    )
    assert found["gather_in_ub"] is pypto.experimental.gather_in_ub


@pytest.mark.parametrize(
    ("device", "imports_pro", "expected"),
    [
        (None, False, ("Ascend910B3", "DAV_2201", "ascend910b3")),
        (None, True, ("Ascend950", "DAV_3510", "ascend950")),
        ("ascend910b1", True, ("Ascend910B1", "DAV_2201", "ascend910b1")),
    ],
)
def test_one_chip_answers_every_question(monkeypatch, device, imports_pro, expected):
    monkeypatch.setattr(session, "listeners", [(launches := []).append])
    farm.enable(device)
    __import__("pypto_pro")
    if not imports_pro:
        monkeypatch.delitem(sys.modules, "pypto_pro")
    add_product(*torch.ones(3, 32, 32))
    assert (
        torch.npu.get_device_name(),
        pypto.platform.npuarch,
        launches[0].call.profile.name,
    ) == expected


def test_a_capture_does_not_fault_on_a_placeholder():
    @pypto.jit
    def update(cache, slot, new):
        pypto.set_vec_tile_shapes(1, 8)
        pypto.scatter_update(cache, -2, slot, new)

    cache, slot = torch.zeros(4, 8).npu(), torch.full((1, 1), -1).npu()
    with torch.npu.graph(graph := torch.npu.NPUGraph()):
        update(cache, slot, torch.ones(1, 8).npu())
    with pytest.raises(KernelFault, match="out of bounds"):
        graph.replay()
    slot.fill_(3)
    graph.replay()
    assert cache.sum(1).tolist() == [0, 0, 0, 8]


def test_events_read_the_simulated_time_of_the_launches_between_them(monkeypatch):
    launches = []
    monkeypatch.setattr(session, "listeners", [launches.append])
    x, total = torch.ones(16, 16, device="npu"), torch.zeros(16, 16, device="npu")
    start, end = torch.npu.Event(enable_timing=True), torch.npu.Event(enable_timing=True)
    add_product(x, x, total)
    with pytest.raises(RuntimeError, match="must be recorded"):
        start.elapsed_time(end)
    start.record()
    add_product(x, x, total)
    add_product(x, x, total)
    end.record()
    assert start.elapsed_time(end) == pytest.approx(2 * launches[0].outcome.runtime_us / 1000)


def test_views_on_the_device_share_its_memory_and_copies_do_not():
    @pypto.jit
    def set_then_read(target, bits, out):
        pypto.set_vec_tile_shapes(1, 8)
        target[:] = pypto.ones(1, 8)
        out[:] = bits + 0

    host, out = torch.zeros(2, 8), torch.empty(1, 8, dtype=torch.int32).npu()
    rows = host.npu()
    set_then_read(rows[1:], host.npu().view(torch.int32)[1:], out)
    assert not out.any() and not host.any()
    set_then_read(rows[:1], rows.view(torch.int32).reshape(1, 16)[:, 4:12], out)
    assert out.unique().tolist() == [0x3F800000]


def test_the_vendors_test_case_allows_only_small_errors():
    from torch_npu.testing.testcase import TestCase

    case, x = TestCase(), torch.tensor([1.0, 1000.0, torch.inf, torch.nan])
    case.assertRtolEqual(x.npu(), (x * 1.00005).numpy())
    case.assertEqual(x.npu(), x)
    for wrong in (x * 1.001, x.half(), x[:2], x.nan_to_num(torch.nan)):
        with pytest.raises(AssertionError):
            case.assertRtolEqual(x.npu(), wrong)


TRANSFERRED = """
import farm, torch
farm.enable()
import torch_npu._inductor
assert not hasattr(torch_npu.contrib, "other") and not torch.ones(1).npu().is_cuda
from torch_npu.contrib import transfer_to_npu
x = torch.ones(2, device="cuda")
layer = torch.nn.Linear(2, 2).to(torch.device("cuda:0"))
made = [x, layer(x), x.cpu().cuda(), x.cpu().to("cuda"), torch.nn.Linear(2, 2).cuda().weight]
assert all(each.is_npu and each.is_cuda for each in made) and not x.cpu().is_cuda
assert torch.cuda.get_device_name().startswith("Ascend")
"""


@pytest.mark.slow
def test_transfer_to_npu_sends_what_names_cuda_to_the_npu():
    done = subprocess.run([sys.executable, "-c", TRANSFERRED], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
