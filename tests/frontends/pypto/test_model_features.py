"""What models' kernels use: paged gathers, NZ weights, topk, scratch tails and their kin."""

import pytest
import torch

from farm.device_sim import KernelFault, RuleViolation, load_profile
from farm.device_sim.timing import time_program
from farm.frontends import pypto
from farm.frontends.kernel import Call, Unsupported
from farm.frontends.pypto import signatures
from farm.ops.outcome import WrongCall

FP32, BF16 = pypto.DT_FP32, pypto.DT_BF16
NZ = pypto.Tensor([], None, format=pypto.TileOpFormat.TILEOP_NZ)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
@pytest.mark.parametrize("for_cube", [False, True])
def test_a_paged_gather_reaches_past_its_view(run, dtype, for_cube):
    cache, pages = (20 * torch.randn(96, 64)).to(dtype), torch.randperm(12)[None].int()
    tokens, out = torch.randint(96, (1, 40)).int(), torch.zeros(37, 32, dtype=dtype)

    def kernel(cache, tokens, pages, out):
        some = pypto.view(tokens, [1, 40], [0, 0], valid_shape=[1, 37])
        if for_cube:
            rows = pypto.experimental.gather_in_l1(cache[:40, 32:], some, pages, 8, 32, True, False)
        else:
            rows = pypto.experimental.gather_in_ub(cache[:40, 32:], some, pages, 8, -2)
        assert (rows.shape, rows.valid_shape) == ([40, 32], [37, 32])
        pypto.assemble(rows, [0, 0], out)

    run(kernel, cache, tokens, pages, out)
    assert torch.equal(out, cache[pages[0, tokens[0] // 8] * 8 + tokens[0] % 8][:37, 32:])
    tokens[0, 5] = 96
    with pytest.raises(KernelFault, match="out of bounds"):
        run(kernel, cache, tokens, pages, out)


@pytest.mark.parametrize("b_trans", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int8])
def test_an_nz_weight_gives_the_same_values_through_any_view(dtype, b_trans):
    @pypto.jit
    def kernel(a, weights: NZ, out, side):
        pypto.set_cube_tile_shapes([16, 16], [32, 64], [32, 32])
        part = weights[1:, 16:80, side : side + 64]
        out[:] = pypto.matmul(a, part, out.dtype, b_trans=b_trans)

    a, weights = (torch.randint(-9, 9, shape).to(dtype) for shape in ((2, 5, 64), (3, 96, 128)))
    out = torch.empty(2, 5, 64, dtype=torch.int32 if dtype == torch.int8 else torch.float32)
    for side in (32, 7):  # the second cuts the blocks
        kernel(a, weights, out, side)
        part = weights[1:, 16:80, side : side + 64].float()
        assert torch.equal(out.float(), a.float() @ (part.mT if b_trans else part))


def test_an_nz_weight_loads_faster_and_only_into_the_cube(chip):
    def product(a, b, out):
        pypto.set_cube_tile_shapes([16, 16], [128, 512], [64, 64])
        out[:] = pypto.matmul(a, b, BF16)

    tensors = [
        torch.empty(shape, dtype=torch.bfloat16) for shape in ((16, 4096), (4096, 1280), (16, 1280))
    ]
    nd_us, nz_us = (
        time_program(pypto.jit(product).compile(call).program, chip).runtime_us
        for call in (Call(profile=chip, tensors=tensors, nz_tensors=nz) for nz in ((), (1,)))
    )
    launch_us = chip.launch_us(True, False, "pypto", is_cold=True)
    assert nz_us - launch_us < 0.8 * (nd_us - launch_us)

    @pypto.jit
    def doubled(x: NZ, out):
        pypto.set_vec_tile_shapes(16, 16)
        out[:] = x + x

    with pytest.raises(KernelFault, match="only matmul reads an NZ tensor"):
        doubled(*torch.ones(2, 16, 16).half())
    with pytest.raises(WrongCall, match="multiples of 16"):
        doubled(*torch.ones(2, 9, 16).half())


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(
    ("shape", "dim", "k", "dtype"),
    [
        ((2, 20_001), -1, 2048, torch.float32),
        ((1, 9000), -1, 4500, torch.float16),  # more than one round keeps
        ((3, 300, 5), 1, 7, torch.bfloat16),
        ((700, 40), -1, 40, torch.int32),
        ((5, 100), -1, 9, torch.int64),
        ((5, 100), -1, 9, torch.uint8),
    ],
)
def test_topk_is_a_stable_sort_cut_short(run, shape, dim, k, dtype, largest):
    x = (50 * torch.randn(shape)).round().to(dtype)  # with many ties
    if dtype.is_floating_point:
        x[torch.rand(shape) < 0.6] = -torch.inf if largest else torch.inf
    values, indices = (
        part.narrow(dim, 0, k) for part in x.sort(stable=True, dim=dim, descending=largest)
    )
    got = torch.empty(values.shape, dtype=dtype), torch.empty(values.shape, dtype=torch.int32)

    def kernel(x, *outputs):
        for out, found in zip(outputs, pypto.topk(x, k, dim, largest), strict=True):
            out[:] = found

    run(kernel, x, *got, outputs=2)
    assert torch.equal(got[0], values)
    assert torch.equal(got[1], indices.int())


def test_the_time_of_topk_hardly_grows_with_k(run, chip):
    def runtime_us(k):
        tensors = torch.randn(1, 65536), torch.empty(1, k)
        compiled = run(lambda x, out: out.move(pypto.topk(x, k)[0]), *tensors, tile=(1, 8192))
        return time_program(compiled.program, chip).runtime_us

    assert runtime_us(2048) < 4 * runtime_us(8)


def test_the_cube_rounds_once_for_sixteen_products_whatever_the_tile():
    @pypto.jit
    def kernel(a, b, out, depth):
        pypto.set_cube_tile_shapes([16, 16], [depth, depth], [16, 16])
        out[:] = pypto.matmul(a, b, FP32)

    a, b = (torch.randint(1, 2**9, shape).half() for shape in ((16, 2048), (2048, 16)))
    expected = torch.zeros(16, 16)
    for k in range(0, 2048, 16):  # each part is exact in float32
        expected += (a[:, k : k + 16].double() @ b[k : k + 16].double()).float()
    for depth in (16, 48, 512):
        kernel(a, b, out := torch.empty(16, 16), depth)
        assert torch.equal(out, expected)


@pytest.mark.parametrize(
    ("formula", "reference"),
    [
        (lambda x: x.relu().logical_not(), lambda x: x <= 0),
        (lambda x: pypto.fillpad(pypto.view(x, [9, 40], [2, 0]), value=-torch.inf),
         lambda x: torch.nn.functional.pad(x[2:], (0, 8, 0, 3), value=-torch.inf)),
        (lambda x: pypto.pypto_impl.ScalarDivS(x, pypto.pypto_impl.Element(FP32, 3), True),
         lambda x: 3 / x),
        (lambda x: pypto.matmul(x, x, BF16, b_trans=True), lambda x: (x @ x.T).bfloat16()),
        (lambda x: x * pypto.ceildiv(pypto.symbolic_scalar(7), 2), lambda x: x * 4),
    ],
)  # fmt: skip
def test_smaller_operations(agrees, formula, reference):
    x = torch.randn(8, 32)
    agrees(formula, reference(x), x)


def test_transposed_batchmatmul(agrees):
    a, b = torch.randn(5, 3, 40).half(), torch.randn(3, 40, 24).half()
    expected = torch.einsum("mbk,bkn->mbn", a.float(), b.float())
    agrees(lambda a, b: pypto.experimental.transposed_batchmatmul(a, b, FP32), expected, a, b)


def test_atomic_adds_may_overlap_in_a_parallel_loop(run):
    def kernel(x, out):
        for i in pypto.loop(3, parallel=True):
            pypto.atomic_add(x, [2 * i, 0], out)

    x, out = torch.randn(4, 32), torch.ones(8, 32)
    (warning,) = run(kernel, x, out, outputs=0).program.warnings
    assert "0.2.0 refuses `atomic_add`" in warning
    padded = (torch.nn.functional.pad(x, (0, 0, 2 * i, 4 - 2 * i)) for i in range(3))
    torch.testing.assert_close(out, 1 + sum(padded))


def test_a_cache_takes_back_its_own_flat_name(run):
    def kernel(cache, slots, rows):
        flat = pypto.reshape(cache, [-1, 32], inplace=True)
        cache.move(pypto.scatter_update(flat, -2, slots, rows))

    cache, rows = torch.zeros(4, 8, 1, 32), torch.randn(2, 32)
    run(kernel, cache, torch.tensor([[3], [17]]), rows, outputs=0)
    assert torch.equal(cache.view(32, 32)[[3, 17]], rows)
    assert cache.count_nonzero() == 64


def test_a_reshape_moves_padding_only_if_it_must(agrees):
    x = torch.randn(16, 4)
    agrees(
        lambda x: (pypto.view(x, [16, 8], [0, 0]).reshape([128, 1]) * 2).reshape([16, 8])[:, :4],
        2 * x,
        x,
        audited=False,  # The padding is copied along, though it never reaches the output.
    )
    compiled = agrees(
        lambda x: pypto.view(x, [20, 4], [0, 0]).reshape([10, 8])[:8] * 2, 2 * x.view(8, 8), x
    )
    assert compiled.anatomy.spills == ()


@pytest.mark.parametrize(
    ("use", "leaks"),
    [
        (lambda s, w: pypto.matmul(w, s, FP32)[:, :24], False),
        (lambda s, w: pypto.matmul(w, s, FP32)[:, 1:25], True),
        (lambda s, w: pypto.matmul(s, s, FP32, a_trans=True)[:16, :24], False),
        (lambda s, w: s[:, :24] + s.sum(0, True)[:, :24], False),
        (lambda s, w: s[:, :24] + s.sum(1, True), True),
        (lambda s, w: pypto.where(pypto.arange(32).unsqueeze(0) < 24, s, 0.0)[:, 8:], False),
        (lambda s, w: (s * 2).reshape([32, 16]).reshape([16, 32])[:, :24], False),
        (lambda s, w: pypto.topk((s * 2)[:, :24], 24)[0], False),
        (lambda s, w: pypto.topk(s * 2, 24)[0], True),
        (lambda s, w: pypto.gather(w, 1, s.cast(pypto.DT_INT32)[:, 8:] * 0), True),
    ],
)
def test_an_unwritten_tail_is_a_fault_only_if_it_reaches_a_result(use, leaks):
    @pypto.jit
    def kernel(x, w, out):
        pypto.set_vec_tile_shapes(8, 16)
        pypto.set_cube_tile_shapes([16, 16], [16, 16], [16, 16])
        scratch = pypto.tensor([16, 32], FP32)
        pypto.assemble(x, [0, 0], scratch)
        out[:] = use(scratch, w)

    tensors = torch.rand(16, 24), torch.rand(16, 16), torch.empty(16, 24)
    if not leaks:
        kernel(*tensors)
        assert tensors[-1].isfinite().all()
        return
    with pytest.raises(KernelFault, match=r"scratch\[.* is only partly written .* it reaches"):
        kernel(*tensors)
    call = Call(profile=load_profile("ascend910b3"), tensors=tensors, params={"hazards": "warn"})
    assert any("it reaches" in warning for warning in kernel.compile(call).program.warnings)


def rewrites_a_clone(x, out):
    copy = pypto.clone(x)
    for j in pypto.loop(3):
        copy[j * 8 : j * 8 + 8] = x[:8] * 2
    out[:] = copy


def feeds_itself(x, out):
    gains = x + 1
    gains[8:] = gains[:56] * 3
    out[:] = gains


def reduces(*tile):
    return lambda x, out: (
        pypto.set_vec_tile_shapes(*tile),
        out.move(x - x[:, : tile[1]].amax(1, True)),
    )


@pytest.mark.parametrize(
    ("kernel", "warning"),
    [
        (rewrites_a_clone, None),
        (feeds_itself, "that the same graph has read"),
        (lambda x, out: x * 2, "writes none of its tensors"),
        (reduces(40, 512), "at most 64 KiB"),
        (reduces(8, 12), "whole blocks of 32 B: try 16"),
        (lambda x, out: pypto.set_vec_tile_shapes(1, 1, 1, 2, 8), "at most 4 sizes"),
        (lambda x, out: out.move(pypto.rsqrt(x)), "less exact than 1e-4"),
        (
            lambda x, out: out.move(pypto.rsqrt(x, pypto.PrecisionType.HIGH_PRECISION)),
            "precision_type",
        ),
    ],
)
def test_warnings(run, kernel, warning):
    found = run(kernel, *torch.rand(2, 64, 512), outputs=0).program.warnings
    assert warning in found[0] if warning else not found


def test_an_output_that_is_only_renamed_is_named():
    @pypto.jit
    def kernel(x, first, second):
        pypto.set_vec_tile_shapes(8)
        first[:] = x * 2
        second = x * 3  # noqa: F841

    with pytest.warns(UserWarning, match=r"second is never written.*`second\[:\] = \.\.\.`"):
        kernel(*torch.ones(3, 8))


@pytest.mark.parametrize(
    ("formula", "dtype"),
    [
        (lambda x: x + x, torch.int8),
        (lambda x: pypto.matmul(x, x, BF16, extend_params={"bias_tensor": x[:1]}), torch.bfloat16),
    ],
)
def test_dtypes_that_only_a_950_has(formula, dtype):
    @pypto.jit
    def kernel(x, out, architecture):
        assert pypto.platform.npuarch == architecture
        pypto.set_vec_tile_shapes(32, 32)
        pypto.set_cube_tile_shapes([32, 32], [32, 32], [32, 32])
        out[:] = formula(x)

    def compile_for(device, architecture):
        tensors = list(torch.ones(2, 32, 32, dtype=dtype))
        call = Call(profile=load_profile(device), tensors=tensors, arguments=[architecture])
        try:
            return " ".join(kernel.compile(call).program.warnings)
        except RuleViolation as refusal:
            return str(refusal)

    assert "on a 910B" not in compile_for("ascend950", "DAV_3510")
    assert "on a 910B" in compile_for("ascend910b1", "DAV_2201")


def test_a_program_that_asks_for_pyptos_errors_gets_them(monkeypatch):
    monkeypatch.setattr(signatures, "expects_errors", False)

    @pypto.frontend.function
    def helper(x: pypto.Tensor([8], FP32)):
        return x + 1

    @pypto.jit
    def kernel(x: pypto.Tensor([pypto.STATIC]), out: pypto.Tensor([8])):
        pypto.set_vec_tile_shapes(8)
        out[:] = helper(x)

    error, ones = pypto.error.FeError, torch.ones
    kernel(ones(8), ones(8))
    for tensors, says in [
        ((ones(8), ones(9)), "out is .* does not match the shape"),
        ((ones(9), ones(8)), "x of helper is .* does not match the shape"),
        ((ones(8).half(), ones(8)), "does not match the dtype"),
        ((ones(8),), "missing a required argument"),
    ]:
        with pytest.raises(error, match=says):
            kernel(*tensors)


@pytest.mark.parametrize(
    ("use", "name"),
    [
        (lambda x: pypto.max(1, 2).as_constant(), "SymbolicScalar.as_constant"),
        (lambda x: pypto.CastMode.CAST_HYBRID, "CastMode.CAST_HYBRID"),
        (lambda x: pypto.runtime.nothing, "pypto.runtime.nothing"),
        (lambda x: pypto.sum(x, 0, dtype=FP32), "the keyword 'dtype' of sum"),
        (lambda x: x.exp(fast=True), "the keyword 'fast' of exp"),
        (lambda x: x & x, "& of a tensor"),
    ],
)
def test_whatever_is_lacking_is_unsupported_at_its_line(run, use, name):
    with pytest.raises(
        Unsupported, match=f"py:{use.__code__.co_firstlineno}: {name} is not supported"
    ):
        run(use, torch.ones(8), outputs=0)


def test_hints_and_unknown_loop_keywords_are_accepted(run):
    def kernel(x):
        pypto.set_verify_golden_data(goldens=[])
        pypto.set_host_options(compile_stage=pypto.CompStage.TILE_GRAPH)
        for index, _ in pypto.loop_unroll(1, idx="i"):
            assert index.max(1).as_variable() is None
            x[:] = pypto.operation.op_wrapper(pypto.neg)(x)

    run(kernel, x := torch.ones(8), outputs=0)
    assert x.tolist() == [-1] * 8


def test_topk_of_a_short_valid_row_gives_what_there_is(run):
    def body(x, out):
        values, _ = pypto.topk(pypto.view(x, [1, 512], [0, 0], valid_shape=[1, 20]), 64)
        pypto.assemble(values, [0, 0], out)

    run(body, x := torch.randn(1, 512), out := torch.empty(1, 20))
    assert torch.equal(out, x[:, :20].sort(descending=True).values)


def test_a_cache_reshaped_in_place_moves_to_a_second_argument(run):
    def body(cache, slots, new, out):
        out.move(pypto.scatter_update(pypto.reshape(cache, [8, 32], inplace=True), -2, slots, new))

    cache, new, out = torch.zeros(2, 4, 32), torch.ones(1, 32), torch.empty(2, 4, 32)
    run(body, cache, torch.tensor([[5]]), new, out, audited=False)
    assert out.sum(-1).flatten().tolist() == [0, 0, 0, 0, 0, 32, 0, 0]
