"""The GPU's roofs: the best of a few runs of kernels that do one thing only."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from farm.devices.cuda import triton_kernels
from farm.devices.cuda.launches import Launch
from farm.devices.real import Roofs

BLOCK = 1024  # float32 elements
PROGRAMS_PER_CORE = 32
FMA_ROUNDS = 16384
READ_ROUNDS = 256
MATMUL_SIZE = 8192
L1_BLOCKS = 4
RUNS = 10


def probes(gpu: Any, device: str) -> dict[str, dict[str, tuple[int, Callable[[], object]]]]:
    """For each roof, a call and the flops or bytes that it gets through."""
    programs = PROGRAMS_PER_CORE * gpu.multi_processor_count
    x = torch.full((programs * READ_ROUNDS * BLOCK,), 0.5, device=device)
    sums = torch.empty(programs, device=device)

    def reads(blocks: int, cache: str) -> tuple[int, Launch]:
        arguments = (x, sums, BLOCK, blocks, READ_ROUNDS, cache)
        return x.nbytes, Launch(triton_kernels.reads, programs, arguments)

    a = torch.randn(MATMUL_SIZE, MATMUL_SIZE, device=device).half()
    fma = Launch(triton_kernels.multiply_adds, programs, (x, sums, BLOCK, FMA_ROUNDS))
    return {
        "compute": {
            "float32 FMA": (2 * programs * BLOCK * FMA_ROUNDS, fma),
            "float16 matmul": (2 * MATMUL_SIZE**3, partial(torch.mm, a, a)),
        },
        # `.ca` keeps lines in L1; `.cg` goes past it.
        "memory": {
            "L1": reads(L1_BLOCKS, ".ca"),
            "L2": reads(gpu.L2_cache_size // 4 // (BLOCK * x.element_size()), ".cg"),
            "memory": reads(programs * READ_ROUNDS, ".cg"),
        },
    }


def measure(gpu: Any, device: str, time_s: Callable[[Callable[[], object]], float]) -> Roofs:
    return {
        kind: {
            name: work / min(time_s(call) for _ in range(RUNS))
            for name, (work, call) in calls.items()
        }
        for kind, calls in probes(gpu, device).items()
    }
