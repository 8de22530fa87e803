"""CATLASS: what its matrix products assert as they are compiled, and how they run."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from farm.device_sim import Profile, isa
from farm.device_sim.dtypes import DTYPES
from farm.kernels.targets.target import WIDENING_SCHEMES, Limit, Sizes, Target
from farm.ops.case import Case
from farm.ops.products.matmul_product import Product, accumulator_dtype

if TYPE_CHECKING:
    from farm.kernels.kernel import Kernel
    from farm.ops.base import Op

SWIZZLE_DIRECTIONS = {"mnk": 0, "nmk": 1}  # by loop order


class Catlass(Target):
    name, title = "catlass", "CATLASS"
    # CATLASS's examples and its tuner launch on all cores.
    searched: Mapping[str, Collection[Any]] = {"cores": ("all",), "split_k": (1, 2)}
    has_own_tile_form = snakes_plain_order = chooses_splits = True
    may_be_pypto = False
    slots, most_accumulator_sets = 2, 1

    def why_no_kernel(self, op: Op, params: Mapping[str, Any]) -> str | None:
        if params.get("swiglu"):
            return "the target catlass has no product that ends in SwiGLU"
        if op.is_product and params.get("scheme") not in WIDENING_SCHEMES:
            return None
        return "the target catlass is for products of floats, or of two int8 operands"

    def settable(self, kernel: Kernel, rank: int) -> Mapping[str, Collection[Any]]:
        if not kernel.op.is_product:
            return {}
        return {"loop_order": SWIZZLE_DIRECTIONS, "buffers": ("auto", 2), "core_grid": ("none",)}

    def limits(self, op: Op, case: Case, chip: Profile, sizes: Sizes) -> Iterator[Limit]:
        if reason := self.why_no_kernel(op, case.params):
            yield Limit("target", False, lambda: reason)
            return
        dispatch = case.params["dispatch"]
        yield Limit("target", dispatch == "static", lambda: f"CATLASS has no dispatch {dispatch}")
        yield Limit(
            "split_k",
            (sizes["split_k"] == 1) | (op.name == "matmul"),
            lambda: "CATLASS splits k only in a plain matmul, with its kernel SplitkMatmul",
        )
        yield from _tile_limits(Product.of(case).dtype, chip, sizes)


def _tile_limits(dtype: str, chip: Profile, sizes: Sizes) -> Iterator[Limit]:
    """CATLASS applies these to the tile as it is written, however small the matrices are."""
    m, n, k0, k1 = (sizes[axis] for axis in ("m0", "n0", "k0", "k1"))
    element_bytes = DTYPES[dtype].size_bytes
    yield Limit(
        "tile_form",
        (sizes["m1"] == m) & (sizes["n1"] == n),
        lambda: "CATLASS needs L1 and L0 tiles that are equal along m and n",
    )
    yield Limit(
        "tile_form",
        (sizes["k1b"] == k1) & (k0 <= k1),
        lambda: "CATLASS needs one k1 for A and B, which is at least k0",
    )
    block = isa.BLOCK_BYTES // element_bytes
    for axis in ("m0", "n0", "k0", "k1"):
        reason = "CATLASS needs {} = {} to be a multiple of {} for {} (32 B)".format
        yield Limit(
            "cube_alignment",
            sizes[axis] % block == 0,
            partial(reason, axis, sizes[axis], block, dtype),
        )
    needs = {
        "l1": ("two panels each of A and B", 2 * (m + n) * k1 * element_bytes),
        "l0a": ("two tiles of A", 2 * m * k0 * element_bytes),
        "l0b": ("two tiles of B", 2 * n * k0 * element_bytes),
        "l0c": ("its accumulator", m * n * DTYPES[accumulator_dtype(dtype)].size_bytes),
    }
    for memory, (what, size_bytes) in needs.items():
        room_bytes = chip.capacity_bytes(memory)
        reason = "CATLASS keeps {} in {}, which takes {} B, but that holds {} B".format
        yield Limit(
            f"{memory}_capacity",
            size_bytes <= room_bytes,
            partial(reason, what, memory.upper(), size_bytes, room_bytes),
        )
