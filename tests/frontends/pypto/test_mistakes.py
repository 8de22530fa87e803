"""Faulty kernels, each beside its correct twin, and what is not supported."""

import linecache
import re

import pytest
import torch

from farm.device_sim import KernelFault, RuleViolation
from farm.frontends import pypto
from farm.frontends.kernel import Unsupported


def unwritten_temporary(x, out, bug):
    scratch = pypto.tensor([8, 32], pypto.DT_FP32, "scratch")
    scratch[: 7 if bug else 8] = x[: 7 if bug else 8]
    out[:] = scratch + 1  # blamed


def unwritten_output(x, out, bug):
    if not bug:
        out[:] = x
    out[:] = out + x  # blamed


def parallel_loop(x, out, bug):
    for i in pypto.loop(2, parallel=True):
        pypto.assemble(x[:4], [i * (3 if bug else 4), 0], out)  # blamed


def parallel_assembles(x, out, bug):
    pypto.assemble(x[:4], [0, 0], out, parallel=True)  # blamed
    pypto.assemble(x[:4], [3 if bug else 4, 0], out, parallel=True)  # blamed


def write_past_the_end(x, out, bug):
    pypto.assemble(x[:4], [4 + bug, 0], out)  # blamed


def view_past_the_end(x, out, bug):
    out[:4] = pypto.view(x, [4, 32], [6, 0], valid_shape=[2 + bug, 32])  # blamed


def index_past_the_end(x, out, bug):
    out[0] = x[7 + bug]  # blamed


def gather_past_its_axis(x, out, bug):
    index = pypto.full([2, 32], 31 + bug, pypto.DT_INT32)
    out[:2] = pypto.gather(x, 1, index)  # blamed


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (unwritten_temporary, r"never written: scratch\[0:8, 0:32\]"),
        (unwritten_output, "never written"),
        (parallel_loop, "iterations 0 and 1"),
        (parallel_assembles, "two cores write one element"),
        (write_past_the_end, "out of bounds"),
        (view_past_the_end, "out of bounds"),
        (index_past_the_end, "out of bounds"),
        (gather_past_its_axis, "out of bounds"),
    ],
)
def test_a_bug_names_its_lines_and_its_twin_passes(run, kernel, message):
    x, out = torch.randn(2, 8, 32)
    run(lambda a, b: kernel(a, b, False), x, out)
    with pytest.raises(KernelFault, match=message) as caught:
        run(lambda a, b: kernel(a, b, True), x, out)
    lines = re.findall(r"test_mistakes.py:(\d+)", str(caught.value))
    assert lines
    assert all("# blamed" in linecache.getline(__file__, int(line)) for line in lines)


@pytest.mark.parametrize(
    ("formula", "error", "message"),
    [
        (lambda x: pypto.conv(x), Unsupported, "pypto.conv"),
        (lambda x: pypto.experimental.conv(x), Unsupported, "experimental.conv"),
        (lambda x: x.median(0), Unsupported, "Tensor.median"),
        (lambda x: x.cast(pypto.DT_FP8E4M3), Unsupported, "DT_FP8E4M3"),
        (lambda x: x + x.cast(pypto.DT_FP16), KernelFault, "one dtype"),
        (lambda x: x.cast(pypto.DT_INT32) * 0.5, KernelFault, "float 0.5"),
        (lambda x: (x > 0).sum(0), KernelFault, "refuses DT_BOOL"),
        (lambda x: x + x[:3], KernelFault, "do not broadcast"),
        (lambda x: x[:3], KernelFault, r"cannot take a DT_FP32 \[3, 32\]"),
        (lambda x: x @ x, KernelFault, "k is 32 in one and 8"),
        (lambda x: x[::2], KernelFault, "step 1"),
        (lambda x: x.unsqueeze(0) + 1, RuleViolation, "has rank 2"),
        (lambda x: pypto.set_vec_tile_shapes(0, 8), RuleViolation, "positive"),
    ],
)
def test_refusals_name_the_line(agrees, formula, error, message):
    x = torch.randn(8, 32)
    with pytest.raises(error, match=rf"\.py:\d+: .*{message}"):
        agrees(formula, x, x, tile=(4, 32))


def test_an_ops_tiles_must_fit_ub_together(agrees):
    a, b = torch.randn(2, 13, 2048)
    agrees(pypto.add, a + b, a, b, tile=(12, 2048))  # the result takes the place of a
    with pytest.raises(RuleViolation, match="UB needs 212992 B") as caught:
        agrees(pypto.add, a + b, a, b, tile=(13, 2048))
    assert caught.value.rule == "ub_capacity"


def test_an_unaligned_tile_warns_unless_a_sweep_chose_it(agrees):
    x = torch.randn(8, 32)
    (warning,) = agrees(pypto.exp, x.exp(), x, tile=(4, 5)).program.warnings
    assert "multiple of 32 B" in warning
    with pytest.raises(RuleViolation, match="multiple of 32 B"):
        agrees(pypto.exp, x.exp(), x, tile=(4, 5), swept_tiles=((4, 5),))
    assert agrees(pypto.exp, x.exp(), x, tile=(4, 5), swept_tiles=((4, 8),)).program.warnings


@pytest.mark.parametrize(
    ("step", "adds", "warns"), [(4, False, False), (3, False, True), (0, True, False)]
)
def test_an_ordinary_loop_warns_of_a_part_that_it_overwrites_unread(run, step, adds, warns):
    def kernel(x, out):
        for i in pypto.loop(2):
            part = x[4 * i : 4 * i + 4]
            pypto.assemble(part + out[:4] if adds else part, [i * step, 0], out)

    x, out, expected = torch.randn(8, 32), torch.zeros(8, 32), torch.zeros(8, 32)
    expected[:4] = x[:4]
    expected[step : step + 4] = x[4:] + x[:4] * adds
    warnings = run(kernel, x, out, outputs=0).program.warnings
    assert torch.equal(out, expected)
    assert sum("iterations of a loop overlap in t1[3:7, 0:32]" in w for w in warnings) == warns
