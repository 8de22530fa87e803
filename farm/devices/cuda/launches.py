"""A case as a call on the GPU: a launch of one of our Triton kernels, or torch's own op."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import torch

from farm.device_sim.scalars import ceil_div
from farm.devices.cuda import triton_kernels
from farm.frontends.upstream import upstream_triton
from farm.ops.case import Case
from farm.source_kernels.calls import Call, stored, stored_axis
from farm.source_kernels.triton.calls import call_of

with upstream_triton():
    from farm.source_kernels.triton.sources import (
        attention,
        elementwise,
        halves,
        matmul,
        norms,
        softmax,
    )

WARP_THREADS = 32
UNTILED_WARPS = 4
ATTENTION_STAGES = 2
MOST_PROGRAMS = 1 << 20  # they loop over any further blocks, whose numbers so stay within 32 bits

_SOURCES = {
    each.__name__: each for each in (attention, elementwise, halves, matmul, norms, softmax)
}


@dataclass(frozen=True, eq=False)
class Launch:
    kernel: Any
    programs: int
    arguments: tuple[Any, ...]
    warps: int = 4
    stages: int = 1

    @upstream_triton()
    def __call__(self) -> None:
        self.kernel[(self.programs,)](*self.arguments, num_warps=self.warps, num_stages=self.stages)


@dataclass(frozen=True, eq=False)
class SourceLaunch:
    """A call of one of the launchers that the simulator and a board also run."""

    call: Call
    tensors: Sequence[torch.Tensor]
    warps: int
    stages: int = 1

    @upstream_triton()
    def __call__(self) -> None:
        launcher = getattr(_SOURCES[self.call.source.module], self.call.launcher)
        options = {"num_warps": self.warps, "num_stages": self.stages}
        launcher(*self.tensors, **self.call.keywords, programs=MOST_PROGRAMS, **options)


def triton_call(op: str, case: Case, tensors: Sequence[torch.Tensor]) -> Launch | SourceLaunch:
    """`tensors` are the inputs, then the outputs."""
    if op == "matmul":
        m, (k, depth), n = case.tile
        call = call_of(op, replace(case, tile=(m, (k, k), n)))
        return SourceLaunch(call, tensors, _product_warps(m[0], n[0]), depth // k)
    if op == "attention":
        warps = _product_warps(case.tile[0], tensors[-1].shape[-1])
        return SourceLaunch(call_of(op, case), tensors, warps, ATTENTION_STAGES)
    if not case.tile:
        return _untiled_fill(case, *tensors)
    warps = min(16, max(1, prod(case.tile) // (8 * WARP_THREADS)))
    if op != "fill":
        return SourceLaunch(call_of(op, case), tensors, warps)
    shape, tile = stored(case, case.shape), stored(case, case.tile)
    arguments = (*tensors, *shape, *tile, case.loop_order == case.params["layout"])
    return Launch(triton_kernels.fill, prod(map(ceil_div, shape, tile)), arguments, warps)


def _product_warps(rows: int, columns: int) -> int:
    return 8 if rows * columns >= 128 * 128 else 4


def _untiled_fill(case: Case, out: torch.Tensor) -> Launch:
    logical = out.T if case.params["layout"] == "ji" else out
    loops = logical.T if case.loop_order == "ji" else logical
    threads = UNTILED_WARPS * WARP_THREADS
    arguments = (out, *loops.shape, *loops.stride(), threads)
    return Launch(
        triton_kernels.fill_untiled, ceil_div(len(loops), threads), arguments, UNTILED_WARPS
    )


def torch_call(op: str, case: Case, tensors: Sequence[torch.Tensor]) -> Callable[[], object]:
    *inputs, out = tensors
    if op == "fill":
        i, j = (torch.arange(size, device=out.device).to(out.dtype) for size in out.shape)
        return partial(torch.add, i[:, None], j, out=out)
    if op == "softmax":
        return partial(torch.softmax, inputs[0], stored_axis(case), out=out)
    if op != "matmul":
        return partial(getattr(torch, op), *inputs, out=out)
    # Partial sums stay in float32, as they do in our kernel.
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    a, b, out = (x.view(-1, *x.shape[-2:]) for x in (*inputs[:2], out))
    a, b = a.mT if case.params["a_trans"] else a, b.mT if case.params["b_trans"] else b
    if case.params["bias"]:
        return partial(torch.baddbmm, inputs[2], a, b, out=out)
    return partial(torch.bmm, a, b, out=out)
