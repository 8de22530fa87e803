"""A case as a call on the GPU: a launch of one of our Triton kernels, or torch's own op."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, TypeVar

import torch

from farm.device_sim.scalars import ceil_div
from farm.devices.cuda import triton_kernels
from farm.frontends.upstream import upstream_triton
from farm.ops.case import Case

WARP_THREADS = 32
UNTILED_WARPS = 4

T = TypeVar("T")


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


def triton_call(op: str, case: Case, tensors: Sequence[torch.Tensor]) -> Launch:
    """`tensors` are the inputs, then the output."""
    if op == "matmul":
        return _matmul(case, *tensors)
    if not case.tile:
        return _untiled_fill(case, *tensors)
    shape, tile = _four_axes(case, case.shape, 1), _four_axes(case, case.tile, 1)
    letters = _four_axes(case, sorted(case.loop_order), "")
    counts = list(map(ceil_div, shape, tile))
    reduced = letters.index(sorted(case.loop_order)[case.params["axis"]]) if op == "softmax" else -1
    steps, programs = [1] * 4, 1
    for axis in map(letters.index, reversed(case.loop_order)):
        if axis != reduced:
            steps[axis], programs = programs, programs * counts[axis]
    reduction: tuple[int, ...] = ()
    if op == "softmax":
        steps[reduced] = programs  # so that every program starts at the first piece of its rows
        reduction = (reduced, prod(shape[reduced + 1 :]))
    arguments = (*tensors, shape, tile, tuple(steps), *reduction)
    warps = min(16, max(1, prod(tile) // (8 * WARP_THREADS)))
    return Launch(getattr(triton_kernels, op), programs, arguments, warps)


def _four_axes(case: Case, per_axis: Sequence[T], padding: T) -> tuple[T, ...]:
    stored = per_axis[::-1] if case.params["layout"] == "ji" else per_axis
    return (*[padding] * (4 - len(stored)), *stored)


def _untiled_fill(case: Case, out: torch.Tensor) -> Launch:
    logical = out.T if case.params["layout"] == "ji" else out
    loops = logical.T if case.loop_order == "ji" else logical
    threads = UNTILED_WARPS * WARP_THREADS
    arguments = (out, *loops.shape, *loops.stride(), threads)
    return Launch(
        triton_kernels.fill_untiled, ceil_div(len(loops), threads), arguments, UNTILED_WARPS
    )


def _matmul(case: Case, a: torch.Tensor, b: torch.Tensor, *rest: torch.Tensor) -> Launch:
    *batches, m, k, n = case.shape
    (block_m, _), (block_k, depth), (block_n, _) = case.tile
    blocks_m, blocks_n = ceil_div(m, block_m), ceil_div(n, block_n)
    m_outer = case.loop_order == "mnk"
    group = min(case.params["swizzle"], blocks_m if m_outer else blocks_n)
    arguments = (
        *(a, b, rest[0] if case.params["bias"] else None, rest[-1]),
        *(m, k, n, block_m, block_k, block_n),
        *(case.params["a_trans"], case.params["b_trans"], m_outer, group),
    )
    programs = prod(batches) * blocks_m * blocks_n
    warps = 8 if block_m * block_n >= 128 * 128 else 4
    return Launch(triton_kernels.matmul, programs, arguments, warps, depth // block_k)


def torch_call(op: str, case: Case, tensors: Sequence[torch.Tensor]) -> Callable[[], object]:
    *inputs, out = tensors
    if op == "fill":
        i, j = (torch.arange(size, device=out.device).to(out.dtype) for size in out.shape)
        return partial(torch.add, i[:, None], j, out=out)
    if op == "add":
        return partial(torch.add, *inputs, out=out)
    if op == "softmax":
        axis = case.params["axis"] % out.dim()
        stored_axis = 1 - axis if case.params["layout"] == "ji" else axis
        return partial(torch.softmax, inputs[0], stored_axis, out=out)
    # Partial sums stay in float32, as they do in our kernel.
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    a, b, out = (x.view(-1, *x.shape[-2:]) for x in (*inputs[:2], out))
    a, b = a.mT if case.params["a_trans"] else a, b.mT if case.params["b_trans"] else b
    if case.params["bias"]:
        return partial(torch.baddbmm, inputs[2], a, b, out=out)
    return partial(torch.bmm, a, b, out=out)
