"""What a tensor-level kernel's trial costs the host, against the built-in op's.

Run with `python benchmarks/tensor_level.py`. Exits 1 if a target is missed. Each trial traces its
kernel afresh, as a sweep does for each tile.
"""

import sys
from copy import copy
from functools import partial

from simulator import DEVICE, ratio, report

from farm.devices.workbench import Workbench
from farm.frontends import pypto
from farm.frontends.kernel import Call
from farm.kernels import tiled_of
from farm.ops import OPS


def add(a, b, out, tile):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = a + b


def softmax(x, out, tile):
    pypto.set_vec_tile_shapes(*tile)
    exponentials = pypto.exp(x - x.amax(-1, True))
    out[:] = exponentials / exponentials.sum(-1, True)


def matmul(a, b, out, tile):
    pypto.set_cube_tile_shapes(*tile)
    out[:] = a @ b


def traced_kernel(function):
    """The built-in kernel of the op of that name, with its Program from the tracer."""
    import torch

    op = OPS[function.__name__]
    kernel = copy(tiled_of(op))

    def program(case, profile):
        tensors = [
            torch.empty(operand.shape, dtype=getattr(torch, operand.dtype), device="meta")
            for operand in op.inputs(case) + op.outputs(case)
        ]
        call = Call(profile=profile, tensors=tensors, arguments=[case.tile], outputs=1)
        return pypto.jit(function).compile(call).program

    kernel.program = program
    return kernel


def trial(bench, kernel, case):
    outcome = bench.run(kernel, case, DEVICE, verify=True)
    assert outcome.status == "passed", outcome.reason


def main() -> int:
    met = []
    for function, shape, tile in (
        (add, [4, 32, 64, 256], [2, 4, 8, 256]),
        (add, [1024, 1024], [4, 128]),
        (softmax, [4096, 1024], [8, 1024]),
        (softmax, [4096, 1024], [8, 256]),
        (softmax, [4096, 1024], [2, 256]),
        (matmul, [1024] * 3, [[128, 128], [64, 128], [256, 256]]),
        (matmul, [512] * 3, [[32, 32], [16, 32], [64, 64]]),
    ):
        built_in = OPS[function.__name__]
        case = tiled_of(built_in).case(shape, tile=tile, dispatch="pypto")
        sides = [
            partial(trial, Workbench(), kernel, case)
            for kernel in (traced_kernel(function), tiled_of(built_in))
        ]
        ms, times = ratio(*sides)
        met.append(report(f"verified {built_in.name} {tile}, {ms:.0f} ms", times, 1.5, "×"))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
