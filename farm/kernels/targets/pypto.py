"""PyPTO's tensor level: what its compiler refuses. Its front end calls these functions too."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from farm.device_sim import Profile, isa, rules
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.device_sim.scalars import round_up
from farm.kernels.sizes import larger, padded, smaller
from farm.kernels.targets import pypto_room
from farm.kernels.targets.target import WIDENING_SCHEMES, Limit, Sizes, Target
from farm.ops.case import Case, Configurations
from farm.ops.products.matmul_product import Product, accumulator_dtype
from farm.ops.tile_forms import CUBE_TILE
from farm.ops.vector.halves import OPS as GATED
from farm.ops.vector.norms import OPS as NORMS
from farm.ops.vector.pointwise import OPS as POINTWISE
from farm.ops.vector.quantisers import OPS as QUANTISERS
from farm.ops.vector.reductions import OPS as REDUCTIONS
from farm.ops.vector.rope import OPS as ROPES
from farm.ops.vector.rope import rotary_size

if TYPE_CHECKING:
    from farm.kernels.kernel import Kernel
    from farm.ops.base import Op

# These have a source in `farm.source_kernels`.
_OP_NAMES = {
    *(op.name for op in (*POINTWISE, *GATED, *ROPES, *NORMS, *QUANTISERS, *REDUCTIONS)),
    *("softmax", "transpose", "fill", "attention", "qr"),
    *("matmul", "quant_matmul", "grouped_matmul"),
}
MAX_INNER_AXIS = 65535
_SUM_BYTES = 4  # of a sum in L0C, and of a bias whatever its dtype
_MOST_REDUCED_BYTES = 64 * 1024


def spelled(dtype: str) -> str:
    """The dtype as PyPTO names it, such as DT_FP16."""
    return f"DT_{dtype.replace('bfloat', 'bf').replace('float', 'fp').upper()}"


def inner_axis_limit(*lengths: int) -> Limit:
    reason = f"PyPTO's matmul takes a last axis of at most {MAX_INNER_AXIS}"
    return Limit("inner_axis", max(lengths) <= MAX_INNER_AXIS, lambda: reason)


def split_k_limit(is_split: Any, dtype: str, out_dtype: str, has_extras: bool) -> Limit:
    wide = accumulator_dtype(dtype)
    return Limit(
        "split_k",
        np.logical_not(is_split) | (out_dtype == wide and not has_extras),
        lambda: f"PyPTO's split-K needs a {spelled(wide)} result, and no bias, scale or ReLU",
    )


def bias_limits(dtype: str, n0: Any, n: int, chip: Profile) -> Iterator[Limit]:
    yield Limit(
        "dtype",
        dtype != "bfloat16" or chip.is_950,
        lambda: "on a 910B, PyPTO takes no DT_BF16 bias: cast it to DT_FP32",
    )
    size_bytes = _SUM_BYTES * np.minimum(n0, round_up(n, isa.FRACTAL_ROWS))
    yield Limit(
        "bias_capacity",
        size_bytes <= chip.bias_table_bytes,
        lambda: (
            f"a bias takes {size_bytes} B with n0 = {n0}, "
            f"but the bias table holds {chip.bias_table_bytes} B"
        ),
    )


def _cube_bytes(rows: Any, columns: Any, dtype: str, element_bytes: int | None = None) -> Any:
    """Both sides are padded to 16 elements, or to 32 for operands of one byte."""
    own_bytes = ELEMENT_TYPES[dtype].size_bytes
    side = max(isa.FRACTAL_ROWS, isa.BLOCK_BYTES // own_bytes)
    return padded(rows, side) * padded(columns, side) * (element_bytes or own_bytes)


def _capacity_limit(memory: str, size_bytes: Any, sizes: str, chip: Profile) -> Limit:
    room_bytes = chip.capacity_bytes(memory)
    return Limit(
        f"{memory}_capacity",
        size_bytes <= room_bytes,
        lambda: f"{memory.upper()} needs {size_bytes} B but holds {room_bytes} B: lower {sizes}",
    )


def l0_limits(sizes: Sizes, shape: Sequence[int], dtype: str, chip: Profile) -> Iterator[Limit]:
    """`shape` is m, k and n."""
    m, k, n = (smaller(sizes[f"{axis}0"], size) for axis, size in zip("mkn", shape, strict=True))
    yield _capacity_limit("l0a", _cube_bytes(m, k, dtype), "m0 or k0", chip)
    yield _capacity_limit("l0b", _cube_bytes(k, n, dtype), "k0 or n0", chip)
    yield _capacity_limit("l0c", _cube_bytes(m, n, dtype, _SUM_BYTES), "m0 or n0", chip)


def l1_limit(sizes: Sizes, shape: Sequence[int], dtype: str, chip: Profile) -> Limit:
    m, k, n = shape
    a_bytes = _cube_bytes(smaller(sizes["m1"], m), smaller(sizes["k1"], k), dtype)
    b_bytes = _cube_bytes(smaller(sizes["k1b"], k), smaller(sizes["n1"], n), dtype)
    return _capacity_limit("l1", a_bytes + b_bytes, "k1, or the sizes of m and n", chip)


def depths_limit(sizes: Sizes, k: int) -> Limit:
    less, more = smaller(sizes["k1"], sizes["k1b"]), larger(sizes["k1"], sizes["k1b"])
    return Limit(
        "l0_divides_l1",
        (more % less == 0) | (more >= k),
        lambda: f"{more} must be a multiple of {less}, or cover all of k, which is {k}",
    )


def whole_blocks_limit(last_size: Any, dtype: str) -> Limit:
    """PyPTO checks the size as it is set, even where the tensor's rows are shorter."""
    block = rules.block_elements(dtype)
    return Limit(
        "vector_alignment",
        last_size % block == 0,
        lambda: (
            f"the tile's last size, {last_size} x {spelled(dtype)}, must be whole blocks of "
            f"{isa.BLOCK_BYTES} B: try {round_up(last_size, block)}, which may exceed the row"
        ),
    )


def can_be_nz(shape: Sequence[int], dtype: str) -> bool:
    if len(shape) < 2 or dtype == "float32":
        return False
    return not (shape[-1] % rules.block_elements(dtype) or shape[-2] % isa.FRACTAL_ROWS)


def reduction_warnings(tile: Sequence[int], shape: Sequence[int], dtype: str) -> Iterator[str]:
    element_bytes = ELEMENT_TYPES[dtype].size_bytes
    if (size_bytes := prod(map(min, tile, shape)) * element_bytes) > _MOST_REDUCED_BYTES:
        yield f"PyPTO documents a reduction's tile as at most 64 KiB, not {size_bytes} B"


class PyPto(Target):
    name, title, dispatch = "pypto", "PyPTO", "pypto"
    searched: Mapping[str, Collection[Any]] = {
        "split_k": (1, 2),
        "kv_splits": (1, 2),
        "product_rows": ("all",),
    }
    has_own_kernels = chooses_splits = True

    def why_no_kernel(self, op: Op, params: Mapping[str, Any]) -> str | None:
        if op.name not in _OP_NAMES:
            return f"{op.name} has no PyPTO source"
        if params.get("scheme") in WIDENING_SCHEMES and params.get("b_format") == "nz":
            return "in PyPTO only matmul reads an NZ tensor, so NZ weights cannot be widened"
        return None

    def settable(self, kernel: Kernel, rank: int) -> Mapping[str, Collection[Any]]:
        """PyPTO's compiler and scheduler decide all but the tile and the switch for split-K."""
        names = [
            name for name in ("cores", "buffers", "swizzle", "core_grid") if name in kernel.params
        ]
        defaults = {name: (kernel.params[name].default,) for name in names}
        return defaults | {"loop_order": (kernel.loop_axes(rank),)}

    def limits(self, op: Op, case: Case, chip: Profile, sizes: Sizes) -> Iterator[Limit]:
        """What is known without tracing the source, so that a search can skip it."""
        if reason := self.why_no_kernel(op, case.params):
            yield Limit("nz_format" if op.name in _OP_NAMES else "target", False, lambda: reason)
        if op.name == "qr":
            yield Limit(
                "kernel_dtype",
                case.dtype == "float32",
                lambda: f"qr's PyPTO source takes float32 only, not {case.dtype}",
            )
            yield Limit("target", 0 not in case.shape, lambda: "PyPTO has no empty tensors")
        if not op.is_product:
            return
        product = Product.of(case)
        stored_b = (product.n, product.k) if product.b_trans else (product.k, product.n)
        yield inner_axis_limit(product.m if product.a_trans else product.k, stored_b[-1])
        # Only where no vector work follows does the cube add the bias and give the result.
        is_alone = not (product.uses_vector_cores or product.has_bias)
        is_biased = product.has_bias and product.scheme == "none" and not product.batches
        if is_alone or is_biased:
            out_dtype = op.outputs(case)[0].dtype
            yield split_k_limit(sizes["split_k"] > 1, product.dtype, out_dtype, is_biased)
        if is_biased:
            yield from bias_limits(accumulator_dtype(product.dtype), sizes["n0"], product.n, chip)
        yield Limit(
            "nz_format",
            not product.is_nz or can_be_nz(stored_b, product.b_dtype),
            lambda: (
                "PyPTO's NZ weights have rows of whole 32 B blocks, in multiples of 16, "
                "and are never DT_FP32"
            ),
        )

    def within_limits(self, op: Op, case: Case, chip: Profile, each: Configurations) -> np.ndarray:
        """With a quick form of what tracing would refuse, which excludes no tile that fits."""
        holds = super().within_limits(op, case, chip, each)
        if op.is_product:
            sizes = dict(zip(CUBE_TILE.all_axes, each.tiles.T, strict=True))
            product = Product.of(case)
            for limit in l0_limits(sizes, (product.m, product.k, product.n), product.dtype, chip):
                holds &= limit.holds
            return holds & depths_limit(sizes, product.k).holds
        if op.family in ("elementwise", "reducing", "transpose") and op.name != "cast":
            holds &= pypto_room.need_bytes(_least_room(op, case, each.tiles.T)) <= chip.ub_bytes
        return holds


def _least_room(op: Op, case: Case, tiles: np.ndarray) -> list[pypto_room.Instruction]:
    """One of the operations in the source of a vector op."""
    shape, axis = list(case.shape), case.params.get("axis", -1) % len(case.shape)
    if op in GATED or op.name == "swiglu_quant":  # these work on halves of rows
        shape[-1] //= 2
    elif op.name == "rope":
        shape[-1] = rotary_size(case) // 2
    tile = [smaller(sizes, size) for sizes, size in zip(tiles, shape, strict=False)]
    if case.params.get("layout") == "ji":
        tile, shape, axis = tile[::-1], shape[::-1], len(shape) - 1 - axis
    if op.family == "transpose":
        return pypto_room.transpose_room(tile, case.dtype, len(tile) - 2, len(tile) - 1)
    if op.family == "reducing":
        name, dtype = ("amax", case.dtype) if op.name == "reduce_max" else ("sum", "float32")
        return pypto_room.reduction_room(name, tile, dtype, axis, shape[axis])
    if op.name in ("gelu", "silu", "swiglu", "geglu", "rope"):
        return pypto_room.elementwise_room("mul", tile, "float32", tensors=2)
    return pypto_room.elementwise_room(op.name, tile, case.dtype, len(op.inputs(case)))
