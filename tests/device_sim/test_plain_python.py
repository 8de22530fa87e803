"""With NUMBA_DISABLE_JIT=1, the engines run as plain Python and give the same results."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from farm.device_sim import KernelFault, isa, load_profile
from farm.device_sim.hazards import check_hazards
from farm.device_sim.timing import time_program
from farm.device_sim.values import empty_array, run_program
from farm.device_sim.values.compare import compare
from farm.kernels import tiled_of

CHIP = load_profile("ascend910b3")
CUBE = [[16, 16], [32, 32], [32, 32]]
TRIALS = [
    ("softmax", [3, 70], "float32", [2, 48], {}),
    ("gelu", [3, 20], "bfloat16", [2, 16], {"dispatch": "pypto"}),
    ("reduce_max", [5, 40], "float16", [2, 16], {"axis": 0}),
    ("transpose", [3, 20], "int32", [8, 8], {"dispatch": "blocks"}),
    ("matmul", [5, 40, 20], "bfloat16", CUBE, {"split_k": 2}),
    ("matmul", [5, 40, 20], "int8", CUBE, {}),
    ("attention", [1, 1, 5, 20, 16], "float16", [16, 16], {}),
]


def as_floats(array):
    is_bfloat16 = array.dtype == np.uint16
    return (array.astype("u4") << 16).view("f4") if is_bfloat16 else array.astype("f4")


def random_input(tensor):
    numbers = np.random.default_rng(0).integers(-3, 4, tensor.shape).astype("f4")
    bits = numbers.view("u4") >> 16
    return (bits if tensor.dtype == "bfloat16" else numbers).astype(empty_array(tensor).dtype)


def results(program):
    """What each engine makes of a program, and the hazard that it has without its locks."""
    cycles = time_program(program, CHIP, warm=True).cycles
    inputs = [random_input(tensor) for tensor in program.tensors if tensor.role == "input"]
    (output,) = run_program(program, inputs)
    (dtype,) = (tensor.dtype for tensor in program.tensors if tensor.role == "output")
    reference = as_floats(output)
    reference.flat[7] += 100
    difference = compare(output, dtype, reference, rtol=0, atol=1)
    assert (difference.wrong, difference.first_wrong) == (1, 7)
    check_hazards(program)
    program.views[:, isa.LOCK_ID] = isa.NO_LOCK
    with pytest.raises(KernelFault) as fault:
        check_hazards(program)
    return cycles, as_floats(output), str(fault.value)


def test_every_engine_runs_uncompiled_and_agrees(tmp_path):
    from farm.ops import OPS  # the child does without it, and starts sooner

    programs = [
        tiled_of(OPS[op]).program(
            tiled_of(OPS[op]).case(shape, dtype, tile, cores=2, **params), CHIP
        )
        for op, shape, dtype, tile, params in TRIALS
    ]
    child = subprocess.run(
        [sys.executable, "-W", "error", __file__],
        input=pickle.dumps(programs),
        stdout=subprocess.PIPE,
        env=os.environ | {"NUMBA_DISABLE_JIT": "1", "FARM_CACHE": str(tmp_path)},
        check=True,
    )
    assert list(tmp_path.iterdir()) == []  # nothing was compiled
    for program, plain in zip(programs, pickle.loads(child.stdout), strict=True):
        cycles, output, hazard = results(program)
        assert plain[0] == pytest.approx(cycles, rel=1e-12)
        np.testing.assert_allclose(plain[1], output, rtol=1e-5, equal_nan=False)
        assert plain[2] == hazard


if __name__ == "__main__":
    pickle.dump([results(program) for program in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
