"""The forms of PyPTO's earlier versions, `from_torch`, and the package's modules."""

import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from farm.device_sim import KernelFault, RuleViolation
from farm.frontends import pypto
from farm.frontends.kernel import Call, Unsupported

FP32, BF16 = pypto.DT_FP32, pypto.DT_BF16
ROWS = pypto.frontend.dynamic("rows")
RETURNS = "refuse a kernel that returns its result"


def doubling(x, out):
    for turn in pypto.loop((ROWS + 15) / 16):
        pypto.set_vec_tile_shapes(8, 32)
        valid = [(ROWS - turn * 16).min(16), 32]
        out[turn * 16 :, :] = pypto.view(x, [16, 32], [turn * 16, 0], valid_shape=valid) * 2.0


@pytest.mark.filterwarnings("ignore:.*frontend.dynamic")
def test_a_kernel_returns_tensors_of_the_sizes_that_its_inputs_name():
    @pypto.frontend.jit
    def kernel(
        x: pypto.Tensor((ROWS, 32), FP32), scale
    ) -> (pypto.Tensor((ROWS, 32), FP32), pypto.Tensor((2 * ROWS, 16), BF16)):
        doubling(x, out := pypto.tensor((ROWS, 32), FP32))
        pypto.set_vec_tile_shapes(8, 32)
        return out, (out * scale / ROWS).reshape([2 * ROWS, 16], inplace=True).cast(BF16)

    for rows in (40, 7):
        x = torch.randn(rows, 32)
        with pytest.warns(UserWarning, match=RETURNS):
            doubled, halves = kernel(x, scale=3.0)
        assert_close((doubled, halves), (2 * x, (2 * x * 3 / rows).view(-1, 16).bfloat16()))


def test_a_returned_temporary_costs_no_copy(chip):
    def returning(x: pypto.Tensor((ROWS, 32), FP32)) -> pypto.Tensor((ROWS, 32), FP32):
        doubling(x, out := pypto.tensor((ROWS, 32), FP32))
        return out

    def writing(x: pypto.Tensor((ROWS, 32), FP32), out: pypto.Tensor((ROWS, 32), FP32)):
        doubling(x, out)

    call = Call(profile=chip, tensors=list(torch.ones(2, 40, 32)), outputs=1)
    first, second = (pypto.frontend.jit(f).compile(call).program for f in (returning, writing))
    assert (len(first.tensors), first.code.tolist()) == (len(second.tensors), second.code.tolist())


def test_a_returned_sum_that_is_never_started_is_caught():
    @pypto.frontend.jit
    def kernel(x: pypto.Tensor((8, 32), FP32)) -> pypto.Tensor((8, 32), FP32):
        pypto.set_vec_tile_shapes(8, 32)
        total = pypto.tensor((8, 32), FP32)
        for _ in pypto.loop(2):
            pypto.assemble(total + x, [0, 0], total)
        return total

    with pytest.raises(KernelFault, match=r"never written: total.* it reaches total"):
        kernel(torch.ones(8, 32))


def test_what_a_returning_kernel_lacks_is_named():
    def unannotated(x: pypto.Tensor([], FP32)):
        return x

    def unsized(x: pypto.Tensor([], FP32)) -> pypto.Tensor([], FP32):
        return x

    def unnamed(x: pypto.Tensor([], FP32)) -> pypto.Tensor([ROWS], FP32):
        return x

    for function, says in [
        (unannotated, "versions before 0.2.0 returned results"),
        (unsized, "annotation needs every size"),
        (unnamed, "the size 'rows' has no value"),
    ]:
        with pytest.raises(KernelFault, match=says):
            pypto.frontend.jit(function)(torch.ones(8))


@pytest.mark.filterwarnings("ignore:.*PyPTO 0.2.0")
def test_tensors_from_torch_may_stand_anywhere_among_the_arguments():
    @pypto.jit
    def kernel(scale, inputs, shift, out):
        pypto.set_vec_tile_shapes(8, 32)
        x, bits = inputs
        out[:] = x * scale + shift + bits + x.shape[0].min(3)
        return out

    x, y, out = torch.randn(3, 5, 32)
    inputs = [
        pypto.from_torch(x, "x", dynamic_axis=[0]),
        pypto.from_torch(y.view(torch.int32), dtype=FP32),
    ]
    assert [(t.shape, t.dtype) for t in inputs] == [([5, 32], FP32)] * 2
    for scale in (2.0, 4.0):
        kernel(scale, inputs, 1.0, out=pypto.from_torch(out))
        assert_close(out, x * scale + y + 4)
    with pytest.raises(KernelFault, match="must be passed to the kernel"):
        pypto.jit(lambda result: result.move(inputs[0]))(out)
    with pytest.raises(KernelFault, match="contiguous"):
        pypto.from_torch(x.T)


def test_the_flags_of_the_cube_tile(agrees):
    def product(dtype, *flags):
        def formula(a, b):
            pypto.set_cube_tile_shapes([16, 16], [32, 64], [32, 32], *flags)
            return pypto.matmul(a, b, dtype)

        expected = (x @ y).to(getattr(torch, dtype.value))
        return agrees(formula, expected, x.bfloat16(), y.bfloat16()).program

    x, y = torch.randint(-1, 2, (16, 256)).float(), torch.randint(-1, 2, (256, 32)).float()
    whole, split = product(FP32).digest, product(FP32, True).digest
    assert product(FP32, True, False).digest == whole != split == product(FP32, False, True).digest
    assert any("enable_multi_data_load" in text for text in product(BF16, True, False).warnings)
    with pytest.raises(RuleViolation, match="earlier it meant enable_multi_data_load"):
        product(BF16, True)


def test_the_cube_tile_unpacks_with_its_flag_or_without():
    pypto.set_cube_tile_shapes([16, 16], [32, 64], [48, 48], enable_split_k=True)
    m, k, n = tile = pypto.get_cube_tile_shapes()
    _, _, _, is_split = tile
    assert (m, k, n, is_split) == ([16, 16], [32, 64, 64], [48, 48], True)


def test_an_earlier_keyword_of_jit_is_named_and_ignored(chip):
    with pytest.warns(UserWarning, match="'infer_controlflow_shape'.*it is ignored"):
        kernel = pypto.jit(infer_controlflow_shape=print)(lambda x: None)
    compiled = kernel.compile(Call(profile=chip, tensors=[torch.ones(8)]))
    assert compiled.ignored_options == ("infer_controlflow_shape",)


def test_earlier_spellings_of_operations(agrees):
    x, y = torch.randn(2, 4, 32)
    agrees(lambda a, b: a.where(a > b, b), x.maximum(y), x, y)
    agrees(lambda a: pypto.clip(a, min_=0.0), x.relu(), x)
    agrees(lambda a: pypto.abs(a=a) * pypto.ceil(7, 2), x.abs() * 4, x)
    with pytest.raises(KernelFault, match="cannot take"):
        agrees(lambda a: a.transpose(0, 1), x, x)
    with pytest.raises(Unsupported, match=r"forms.py:\d+: the keyword 'b' of abs"):
        agrees(lambda a: pypto.abs(b=a), x, x)
    compiled = agrees(lambda a: a.reshape([8, 16]) + 1.0, x + 1, x)
    assert any("writes the elements in order" in text for text in compiled.program.warnings)


def test_a_getter_gives_what_this_kernel_has_set(run):
    def body(x):
        seen.append(pypto.get_debug_options()["runtime_debug_mode"])
        pypto.set_options(debug_options={"runtime_debug_mode": 1}, vec_tile_shapes=[16])
        seen.extend([pypto.get_debug_options()["runtime_debug_mode"], pypto.get_vec_tile_shapes()])

    seen = []
    for _ in range(2):
        run(body, torch.ones(8), outputs=0)
    assert seen == [0, 1, [16]] * 2


@pytest.mark.parametrize(
    ("use", "says"),
    [
        (lambda: pypto.set_conv_tile_shapes, "no convolution"),
        (lambda: pypto.op.scaled_mm, "no MX formats"),
        (lambda: pypto.distributed, "one card"),
        (lambda: pypto.function, "@pypto.frontend.jit"),
    ],
)
def test_a_name_that_is_left_out_says_why(use, says):
    with pytest.raises(Unsupported, match=f"py:{use.__code__.co_firstlineno}: .*{says}"):
        use()


IMPORTS = """
import farm
farm.enable()
import pypto.op, pypto.op.math, pypto.frontend.parser
from pypto import *
from pypto.op.matmul import matmul as product
from pypto.operator import softmax as composite
from pypto.tensor import TensorAnnotation
assert (pypto.op.math.add, pypto.op.matmul, product, composite) == (add, matmul, matmul, softmax)
assert TensorAnnotation((8, 64), DT_FP16, "rows").to_tensor().shape == [8, 64]
import pypto.language
"""


def test_the_modules_import_and_the_namesake_is_named():
    ended = subprocess.run([sys.executable, "-c", IMPORTS], capture_output=True, text=True)
    assert ":11: pypto.language is not supported: it belongs to another project" in ended.stderr


def test_a_slice_at_a_loops_index_has_a_fixed_size(chip):
    @pypto.frontend.jit
    def kernel(x: pypto.Tensor([pypto.DYNAMIC, 32], FP32), out: pypto.Tensor([], FP32)):
        for row in pypto.loop(0, x.shape[0], 16):
            pypto.set_vec_tile_shapes(16, 32)
            out[row : row + 16, :] = x[row : row + 16, :] * 2.0

    assert not kernel.compile(
        Call(profile=chip, tensors=list(torch.ones(2, 40, 32)))
    ).program.warnings
