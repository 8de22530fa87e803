"""The processor that this program runs on, as a device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING

from farm.devices.cpu.machine import this_machine
from farm.devices.measured_kernel import KernelSpec, Prepared
from farm.devices.real import Hardware, RealDevice, Roofs
from farm.kernels import tiled_of
from farm.ops.base import Op
from farm.ops.case import Case
from farm.ops.tile_forms import Tile

if TYPE_CHECKING:
    import numpy as np


def _core_refusal(case: Case) -> str | None:
    asked, cores = case.params["cores"], this_machine().cores
    if asked != "all" and asked > cores:
        return f"{asked} cores are asked for, but this machine lets a process use {cores}"
    return None


def _loop_refusal(case: Case) -> str | None:
    if 0 < len(case.tile) < len(case.shape):
        return f"the tile {list(case.tile)} needs a size for each axis of {list(case.shape)}"
    return _core_refusal(case)


def _loop_tiles(case: Case) -> list[Tile]:
    """Untiled, then squares and strips of the last two axes."""
    rank = len(case.shape)
    pairs = [(16, 16), (64, 64), (256, 256), (8, 1024), (1024, 8)] if rank > 1 else [(1, 16384)]
    return [(), *(tuple(map(min, (1, 1, *pair)[-rank:], case.shape)) for pair in pairs)]


def _matmul_tiles(*sizes: Sequence[int], case: Case) -> list[Tile]:
    clipped = (map(min, tile, case.shape[-3:]) for tile in product(*sizes))
    return [tuple((size, size) for size in tile) for tile in clipped]


def _loops(summary: str, dtypes: tuple[str, ...], *params: str) -> KernelSpec:
    return KernelSpec(
        summary=summary,
        dtypes=dtypes,
        params=("cores", "layout", *params),
        takes_order=True,
        auto_tiles=_loop_tiles,
        refusal=_loop_refusal,
    )


_FLOAT = ("float32",)
_rung = partial(KernelSpec, dtypes=_FLOAT, params=("cores",), refusal=_core_refusal)
_FILL = _loops("the outer loop in parallel, untiled by default", ("int32",))
_KERNELS = {
    "fill": {"tiled": replace(_FILL, auto_tiles=lambda case: [()])},
    "add": {"tiled": _loops("tiles in parallel", _FLOAT)},
    "softmax": {"tiled": _loops("tiles of whole rows in parallel", _FLOAT, "axis")},
    "transpose": {"tiled": _loops("tiles in parallel", (*_FLOAT, "int32"))},
    "matmul": {
        "simd": _rung(
            summary="packed panels and a register-blocked FMA micro-kernel",
            auto_tiles=lambda case: _matmul_tiles((72, 144, 288), (256, 512), (4096,), case=case),
        ),
        "parallel": _rung(summary="three plain loops in any order", takes_order=True),
        "transpose_b": _rung(summary="B transposed first, so that each sum reads two rows"),
        "blocked": _rung(
            summary="transpose_b in blocks that stay in cache",
            auto_tiles=lambda case: _matmul_tiles((64, 256), (512, 1024), (16, 64), case=case),
        ),
        "blas": _rung(summary="the library behind NumPy"),
    },
}


class Cpu(RealDevice):
    name = "cpu"
    summary = "this machine's processor"
    specs = _KERNELS

    def hardware(self) -> Hardware:
        return this_machine()

    def prepare(
        self,
        op: Op,
        kernel: str,
        case: Case,
        inputs: Sequence[np.ndarray],
        outputs: Sequence[np.ndarray],
    ) -> Prepared:
        import numba
        from threadpoolctl import threadpool_limits

        from farm.devices.cpu.loops import loop_nest
        from farm.devices.cpu.matmul import multiplier
        from farm.devices.cpu.probes import all_threads

        threads = all_threads() if case.params["cores"] == "all" else case.params["cores"]
        numba.set_num_threads(threads)
        if op.name != "matmul":
            *sources, out = (
                x.T if case.params["layout"] == "ji" else x for x in (*inputs, *outputs)
            )
            return Prepared(loop_nest(op.name, case, threads, sources, out), lambda: outputs)
        if kernel == "blas":
            threadpool_limits(threads, "blas")
        multiply = multiplier(kernel, case, threads)
        matrices = (x.reshape(-1, *x.shape[-2:]) for x in (*inputs, *outputs))
        batch = list(zip(*matrices, strict=True))
        return Prepared(lambda: [multiply(*each) for each in batch], lambda: outputs)

    def compile(self, op: Op, kernel: str, case: Case) -> None:
        """The machine code depends on no size, so the smallest case compiles it."""
        import numpy as np

        tile = ((1, 1),) * 3 if op.name == "matmul" else ()
        small = tiled_of(op).case([1] * len(case.shape), case.dtype, tile)
        inputs, outputs = (
            [np.zeros(operand.shape, operand.dtype) for operand in operands]
            for operands in (op.inputs(small), op.outputs(small))
        )
        self.prepare(op, kernel, small, inputs, outputs).call()
        self.flush_caches()

    def flush_caches(self) -> None:
        from farm.devices.cpu.probes import flush

        flush()

    def roofs(self) -> Roofs:
        from farm.devices.cpu.probes import roofs

        return roofs()
