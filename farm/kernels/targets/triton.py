"""Triton-Ascend: which problems have a source in `farm.source_kernels`, and what they can set."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from itertools import permutations
from math import prod
from typing import TYPE_CHECKING, Any

from farm.device_sim import Profile
from farm.kernels.targets.target import Limit, Sizes, Target
from farm.ops.case import Case, Operand
from farm.ops.vector.halves import OPS as GATED
from farm.ops.vector.norms import OPS as NORMS
from farm.ops.vector.pointwise import OPS as POINTWISE

if TYPE_CHECKING:
    from farm.kernels.kernel import Kernel
    from farm.ops.base import Op

_OP_NAMES = {
    "matmul",
    "softmax",
    "rope",
    "attention",
    "gated_delta_rule",
    "causal_conv",
    *(op.name for op in (*POINTWISE, *GATED, *NORMS)),
}
# Offsets have 32 bits, and those of a last block may lie past the tensor's end.
MAX_ELEMENTS = 2**31 - 2**20
MAX_KEYS = 2**22  # attention masks its scores by positions in float32


def offsets_limit(tensors: Collection[Operand]) -> Limit:
    largest = max(tensors, key=lambda each: prod(each.shape))
    return Limit(
        "target",
        prod(largest.shape) <= MAX_ELEMENTS,
        lambda: (
            f"{largest.name} has {prod(largest.shape):,} elements, and the Triton source's "
            f"32-bit offsets reach {MAX_ELEMENTS:,}"
        ),
    )


class Triton(Target):
    name, title, dispatch = "triton", "Triton", "blocks"
    # A launch has no more programs than blocks, so a larger tile already stands for fewer cores.
    searched: Mapping[str, Collection[Any]] = {
        "cores": ("all",),
        "buffers": ("auto", 1),
        "swizzle": (1, 4, 8),
    }
    has_own_tile_form = has_own_kernels = True

    def why_no_kernel(self, op: Op, params: Mapping[str, Any]) -> str | None:
        if op.name not in _OP_NAMES:
            return (
                f"{op.name} has no Triton source; the target triton is for matmul, softmax, "
                "the norms, the elementwise ops, attention, gated_delta_rule and causal_conv"
            )
        if params.get("rotary_size"):
            return "rope's Triton source turns whole heads, so it takes no rotary_size"
        if params.get("b_format") == "nz":
            return "Triton loads only row-major blocks for the cube, so b_format must be nd"
        return None

    def settable(self, kernel: Kernel, rank: int) -> Mapping[str, Collection[Any]]:
        """`buffers` is the launch option `multibuffer`."""
        fixed = ("split_k", "core_grid", "kv_splits", "product_rows")
        defaults = {name: (kernel.params[name].default,) for name in fixed if name in kernel.params}
        natural = kernel.loop_axes(rank)
        orders = [natural]
        if kernel.op.is_product:
            orders.append("nmk")
        elif kernel.op.family == "attention" or (kernel.op in POINTWISE and rank == 2):
            orders = [*map("".join, permutations(natural))]
        return defaults | {"buffers": ("auto", 1, 2), "loop_order": orders}

    def limits(self, op: Op, case: Case, chip: Profile, sizes: Sizes) -> Iterator[Limit]:
        if reason := self.why_no_kernel(op, case.params):
            yield Limit("target", False, lambda: reason)
            return
        yield offsets_limit(op.inputs(case) + op.outputs(case))
        yield Limit(
            "target",
            op.family != "attention" or case.shape[3] <= MAX_KEYS,
            lambda: f"the Triton source takes at most {MAX_KEYS:,} keys",
        )
        if op.is_product:
            yield Limit(
                "tile_form",
                sizes["k1b"] == sizes["k1"],
                lambda: "Triton needs one k1 for A and B, which is its BLOCK_K",
            )
