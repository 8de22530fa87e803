"""What PyPTO demands of a matrix product, its extras and the cube's tile."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from farm.device_sim import RuleViolation, rules
from farm.frontends.pypto.graph import Value
from farm.frontends.pypto.refusals.tiles import note_unless
from farm.frontends.pypto.refusals.versions import Refusers, note
from farm.frontends.pypto.tracing import Tiles, current, require
from farm.frontends.tracing.faults import fault, place, violation
from farm.kernels.targets import pypto
from farm.kernels.targets.pypto import spelled
from farm.kernels.targets.target import Limit
from farm.ops.products.matmul_product import accumulator_dtype
from farm.ops.tile_forms import CUBE_TILE, Tile

_FLOATS = ("float32", "float16", "bfloat16")
_DOCUMENTED_RESULTS = {
    "float32": ("float32", "bfloat16"),
    "float16": ("float16", "float32"),
    "bfloat16": ("bfloat16", "float32"),
    "int8": ("int32",),
}


def check_operands(a: Value, b: Value, dtype: str, extras: Mapping[str, Any]) -> None:
    """`extras` are the `extend_params`."""
    is_scaled = "scale" in extras or "scale_tensor" in extras
    documented = (
        ("float16",) if is_scaled and a.dtype == "int8" else _DOCUMENTED_RESULTS.get(a.dtype)
    )
    product = f"{spelled(a.dtype)} by {spelled(b.dtype)} into {spelled(dtype)}"
    if a.dtype != b.dtype or dtype not in (_FLOATS if a.dtype in _FLOATS else documented or ()):
        raise fault(f"matmul cannot multiply {product}")
    if documented and dtype not in documented:
        note(Refusers.AFTER_0_2_0, f"a product of {product}", "ask for DT_FP32, and cast that")
    tiles = current().settings.tiles
    _check_split(pypto.split_k_limit(tiles.split_k, a.dtype, dtype, bool(extras)), tiles)
    if a.rank > 2 and tiles.split_k:
        note(Refusers.AT_LEAST_0_2_0, "split-K in a batched product", "loop over the batch")
    if a.rank > 2 and extras:
        refusers = Refusers.ONLY_0_2_0 if "bias_tensor" in extras else Refusers.AT_LEAST_0_2_0
        what = "a bias or other extend_params on a batched product"
        note(refusers, what, "apply them with vector operations")
    if is_scaled and a.dtype != "int8":
        note(Refusers.AT_LEAST_0_2_0, "a scale on a product of floats", "multiply its result")
    elif "scale_tensor" in extras and extras["scale_tensor"].dtype.value in _FLOATS:
        note(Refusers.AT_LEAST_0_2_0, "a scale_tensor of floats", "multiply the result by it")


def _check_split(limit: Limit, tiles: Tiles) -> None:
    if tiles.has_lone_flag and not limit.holds:
        raise violation(
            limit.rule,
            f"{limit.reason()}. The True at {place(tiles.cube_line)} asks for split-K, but in "
            "PyPTO 0.1.1 and earlier it meant enable_multi_data_load: if you meant that, drop it",
        )
    require(limit)


def check_bias(bias: Value, dtype: str) -> None:
    """`dtype` is that of the product's operands."""
    tiles, chip = current().settings.tiles, current().call.profile
    if tiles.cube:
        require(*pypto.bias_limits(bias.dtype, tiles.cube[2][0], bias.shape[-1], chip))
    if bias.dtype != (wide := accumulator_dtype(dtype)) and not bias.dtype == dtype == "float16":
        what = f"a {spelled(bias.dtype)} bias on a product of {spelled(dtype)}"
        note(Refusers.AT_LEAST_0_2_0, what, f"cast it to {spelled(wide)}")
    if bias.rank == 1:
        note(Refusers.AT_LEAST_0_2_0, "a bias of one axis", "reshape it to [1, n]")


def accepted_tile(m: int, k: int, n: int, dtype: str, a_trans: bool) -> Tile:
    """The cube's tile in force, once PyPTO's rules accept it for a product of these sizes."""
    trace = current()
    tile, chip = trace.settings.tiles.cube, trace.call.profile
    if not tile:
        raise violation("tile_rank", "matmul needs a tile: call set_cube_tile_shapes before it")
    try:
        rules.check_cube_tile(tile, dtype, a_trans)
    except RuleViolation as refusal:
        raise violation(refusal.rule, refusal) from None
    sizes = CUBE_TILE.sizes(tile)
    require(*pypto.l0_limits(sizes, (m, k, n), dtype, chip))
    note_unless(pypto.depths_limit(sizes, k), "these L1 sizes of k")
    # PyPTO 0.2.0 takes the L0 sizes of m and n for L1 too. If even those panels do not fit
    # together it builds a kernel that loads them again at every step, which the farm cannot time.
    require(pypto.l1_limit(sizes | {"m1": sizes["m0"], "n1": sizes["n0"]}, (m, k, n), dtype, chip))
    if not (documented := pypto.l1_limit(sizes, (m, k, n), dtype, chip)).holds:
        trace.warn(f"by PyPTO's manual, {documented.reason()}. Its version 0.2.0 ignores m1 and n1")
    return tile
