"""How a launch's grid, arguments and options reach a Triton kernel."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from torch.testing import assert_close

import farm
from farm.device_sim import KernelFault, RuleViolation
from farm.frontends.triton import kernel as kernel_module

SCALE = tl.constexpr(2)


@triton.jit
def scale(x, out, n, factor, BLOCK: tl.constexpr = 8):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < n) * factor, mask=at < n)


@triton.jit
def put(out, number):
    tl.store(out, number)


def ramp(size):
    return torch.arange(size, dtype=torch.float32, device="npu")


def test_a_grid_function_sees_the_arguments_and_their_defaults():
    x, out = ramp(20), torch.zeros(20).npu()
    scale[lambda meta: [triton.cdiv(meta["n"], meta["BLOCK"])]](x, out, np.int64(20), factor=0.5)
    assert_close(out, x / 2)


def test_a_view_is_a_pointer_into_its_storage(launches):
    x = ramp(32)
    scale[(1,)](x[8::2], x[24:], 8, -1.0)  # the kernel ignores the stride, and so reads the gaps
    assert x[24:].tolist() == [-8, -9, -10, -11, -12, -13, -14, -15]
    assert launches[0].compiled.program.tensors[0].name == "x/out"


def test_a_store_beside_a_view_is_out_of_bounds():
    with pytest.raises(KernelFault, match=r"test_host_launches.py:\d+: a store out of bounds"):
        scale[(1,)](ramp(8), ramp(32)[:4], 8, 2.0)


@pytest.mark.parametrize(
    ("number", "dtype"),
    [
        (-(2**31), torch.int32),
        (2**40 + 1, torch.int64),
        (2**63 + 5, torch.uint64),
        (0.1, torch.float32),
        (True, torch.bool),
        (65535, torch.uint16),
    ],
)
def test_a_number_keeps_its_value(number, dtype):
    put[(1,)](out := torch.zeros(1, dtype=dtype).npu(), number)
    assert out.item() == torch.tensor(number, dtype=dtype).item()


def test_one_is_a_constant_unless_the_kernel_says_otherwise():
    def asserts_one(out, n):
        tl.static_assert(n == 1)
        tl.store(out, n)

    out = torch.zeros(1, dtype=torch.int32).npu()
    triton.jit(asserts_one)[(1,)](out, 1)
    assert out.item() == 1
    with pytest.raises(triton.CompilationError):
        triton.jit(do_not_specialize=["n"])(asserts_one)[(1,)](out, 1)


def test_tuples_none_and_reinterpreted_tensors():
    @triton.jit
    def first_bits(pair, bias):
        bits = tl.load(pair[0])
        if bias is not None:
            bits += bias
        tl.store(pair[1], bits)

    out = torch.zeros(1, dtype=torch.int32).npu()
    first_bits[(1,)]((triton.reinterpret(ramp(2)[1:], tl.int32), out), None)
    assert out.item() == 0x3F800000


def test_a_table_of_addresses_reaches_tensors_that_were_not_passed():
    @triton.jit
    def copy_between(table):
        source = tl.load(table).to(tl.pointer_type(tl.float32))
        target = tl.load(table + 1).to(tl.pointer_type(tl.float32))
        tl.store(target + tl.arange(0, 4), tl.load(source + tl.arange(0, 4)))

    for source, target in [(ramp(8) + n, torch.zeros(4).npu()) for n in range(2)]:
        copy_between[(1,)](torch.tensor([source[2:].data_ptr(), target.data_ptr()]).npu())
        assert_close(target, source[2:6])


def test_only_pinned_memory_of_the_host_can_be_passed():
    with pytest.raises(ValueError, match=r"argument out cannot be accessed.* cpu tensor"):
        put[(1,)](torch.zeros(1), 3.0)
    put[(1,)](pinned := torch.zeros(1).pin_memory(), 3.0)
    assert pinned.item() == 3


@pytest.mark.parametrize(
    ("grid", "keywords", "kind", "words"),
    [
        (4, {}, TypeError, "a grid is a tuple"),
        ((1.0,), {}, TypeError, "a grid is a tuple"),
        ((1, 1, 1, 1), {}, TypeError, "1 to 3 integers"),
        ((1,), {"multibufer": True}, KeyError, "did you mean 'multibuffer'"),
        ((1,), {"number": 2}, TypeError, "multiple values"),
        ((256, 256), {}, RuntimeError, "65,535"),
    ],
)
def test_a_wrong_launch_names_its_line(grid, keywords, kind, words):
    with pytest.raises(kind, match=rf"test_host_launches.py:\d+: .*{words}"):
        put[grid](ramp(1), 3.0, **keywords)


def test_a_kernel_cannot_be_called_without_a_grid():
    with pytest.raises(RuntimeError, match=r"launch it as put\[grid\]"):
        put(ramp(1), 3.0)


def test_more_blocks_run_when_the_cores_loop_over_them(monkeypatch):
    monkeypatch.setenv("TRITON_ALL_BLOCKS_PARALLEL", "1")
    scale[(70_000,)](x := ramp(70_000), out := torch.zeros(70_000).npu(), 70_000, 2.0, 1)
    assert_close(out, 2 * x)


def test_asserts_are_checked_only_when_debugging(monkeypatch):
    @triton.jit
    def demands(x):
        tl.device_assert(tl.load(x) > 0, "positive")

    demands[(1,)](ramp(1))
    monkeypatch.setenv("TRITON_DEBUG", "1")
    with pytest.raises(KernelFault, match="positive"):
        demands[(1,)](ramp(1))


def test_an_empty_grid_launches_nothing(launches):
    scale[(0,)](ramp(0), ramp(0), 0, 2.0)
    assert launches == []


def test_a_kernel_is_parsed_once_and_lowered_once_for_equal_calls(launches, monkeypatch):
    parsed, parse = [], kernel_module.parse
    monkeypatch.setattr(kernel_module, "parse", lambda *a, **k: parsed.append(a) or parse(*a, **k))
    kernel, out = triton.jit(scale.fn), torch.zeros(8).npu()
    for factor in (2.0, 2.0, 3.0):
        kernel[(1,)](ramp(8), out, 8, factor)
        assert_close(out, ramp(8) * factor)
    first, second, third = (launch.compiled.program for launch in launches)
    assert len(parsed) == 1 and first is second is not third


def test_a_changed_global_is_seen(monkeypatch):
    @triton.jit
    def put_scale(out):
        tl.store(out, SCALE)

    put_scale[(1,)](out := ramp(1))
    monkeypatch.setitem(globals(), "SCALE", tl.constexpr(5))
    put_scale[(1,)](out)
    assert out.item() == 5


def test_a_warm_up_launches_nothing_and_returns_what_can_be_launched(launches):
    compiled = scale.warmup(torch.float32, torch.float32, 16, 2.0, BLOCK=16, grid=(1,), num_warps=8)
    compiled._init_handles()
    assert launches == []
    compiled[(1, 1, 1)](ramp(16), out := torch.zeros(16).npu(), 16, 3.0)
    assert_close(out, 3 * ramp(16))
    assert launches[0].compiled.ignored_options == ("num_warps",)


def test_an_overflow_is_the_vendors_error_and_the_farms(launches):
    with pytest.raises(triton.compiler.errors.MLIRCompilationError) as caught:
        scale[(1,)](ramp(8), ramp(8), 8, 2.0, 1 << 17)
    assert isinstance(caught.value, RuleViolation)
    assert [launch.outcome.status for launch in launches] == ["invalid"]


def test_a_graph_launches_at_each_replay_and_not_at_its_capture(launches):
    x, graph = ramp(8), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        scale[(1,)](x, x, 8, 2.0)
    assert (x[1].item(), launches) == (1, [])
    graph.replay()
    graph.replay()
    assert (x[1].item(), len(launches)) == (4, 2)


def test_a_backward_pass_launches_kernels():
    class Triple(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="npu")
        def forward(context, x):
            scale[(1,)](x.contiguous(), out := torch.empty(8).npu(), 8, 3.0)
            return out

        @staticmethod
        @torch.amp.custom_bwd(device_type="npu")
        def backward(context, gradient):
            return Triple.apply(gradient)

    x = ramp(8).requires_grad_()
    Triple.apply(x).square().sum().backward()
    assert_close(x.grad, 18 * ramp(8))


def test_the_driver_describes_the_chosen_chip():
    import triton.runtime.driver as driver
    from tbe.common.platform import get_soc_spec

    for chip, cubes, arch in (
        ("ascend910b3", 20, "Ascend910B3"),
        ("ascend910b1", 24, "Ascend910B1"),
    ):
        farm.enable(chip)
        found = driver.active.utils.get_device_properties("npu")
        assert (found["num_aicore"], found["num_vectorcore"]) == (cubes, 2 * cubes)
        assert driver.active.get_current_target().arch == arch
    assert get_soc_spec("UB_SIZE") == 192 * 1024


def test_benchmarks_give_simulated_time(launches, capsys):
    sizes = triton.testing.Benchmark(["n"], [8], "by", ["kernel"], ["Triton"], "scaling")

    @triton.testing.perf_report(sizes)
    def benchmark(n, by):
        return triton.testing.do_bench(lambda: put[(1,)](ramp(n), 2.0), quantiles=[0.5, 0.2, 0.8])

    benchmark.run(print_data=True)
    title, _, row = capsys.readouterr().out.splitlines()
    assert "simulated" in title
    assert row.split() == ["8", f"{launches[0].outcome.runtime_us / 1000:.6f}"]
    with pytest.warns(UserWarning, match="launches no kernel"):
        assert np.isnan(triton.testing.do_bench(lambda: ramp(8) + 1))


@triton.jit
def _product_and_square(x, wide, out):
    offsets = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    product = tl.dot(tl.load(x + offsets), tl.load(x + offsets))
    tl.store(out + offsets, product * product)
    tl.store(x + 256, tl.load(wide).to(tl.float32))


def test_a_launch_counts_the_arithmetic_that_it_ran(launches):
    x, wide = torch.ones(257, device="npu"), torch.tensor([2**64 - 1], dtype=torch.uint64).npu()
    _product_and_square[(1,)](x, wide, torch.empty(256, device="npu"))
    assert launches[0].outcome.flops == 2 * 16**3 + 16**2
    assert x[256].item() == 2.0**64
