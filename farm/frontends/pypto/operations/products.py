"""The matrix product."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from typing import Any

from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.device_sim.scalars import ceil_div
from farm.frontends.pypto.enums import DataType, ReLuType, TransMode
from farm.frontends.pypto.graph import Storage, Value
from farm.frontends.pypto.operations.patterns import thinned
from farm.frontends.pypto.operations.primitives import Steps, broadcast, is_float
from farm.frontends.pypto.operations.shaping import reinterpreted
from farm.frontends.pypto.refusals.products import accepted_tile, check_bias, check_operands
from farm.frontends.pypto.tasks.vector_stage import halved
from farm.frontends.pypto.tensors import Tensor, dtype_of, value_of
from farm.frontends.pypto.tracing import current, own_tile
from farm.frontends.tracing.faults import fault, unsupported
from farm.kernels.targets import pypto
from farm.kernels.targets.pypto import spelled
from farm.ops.products.matmul_product import accumulator_dtype


def matmul(
    input: Tensor,
    mat2: Tensor,
    out_dtype: Any,
    *,
    a_trans: bool = False,
    b_trans: bool = False,
    c_matrix_nz: bool = False,
    extend_params: Mapping[str, Any] | None = None,
) -> Tensor:
    a, b, dtype = value_of(input), value_of(mat2), dtype_of(out_dtype)
    extras = {k: v for k, v in (extend_params or {}).items() if v is not None}
    if extras.get("relu_type") is ReLuType.NO_RELU:
        del extras["relu_type"]
    if extras.pop("trans_mode", TransMode.CAST_NONE) is not TransMode.CAST_NONE:
        current().warn("trans_mode is ignored: the product is computed and timed in DT_FP32")
    for key in extras.keys() - {"bias_tensor", "scale", "scale_tensor", "relu_type"}:
        raise unsupported(f"matmul's extend_params[{key!r}]")
    if c_matrix_nz:
        raise fault("PyPTO refuses c_matrix_nz=True")
    check_operands(a, b, dtype, extras)
    if "bias_tensor" in extras:
        check_bias(value_of(extras["bias_tensor"]), a.dtype)
    wide = accumulator_dtype(a.dtype)
    bias = None
    if "bias_tensor" in extras and _cube_adds(value_of(extras["bias_tensor"]), a, b, b_trans):
        bias = value_of(extras.pop("bias_tensor"))
    product = _product(a, b, bias, wide if extras else dtype, bool(a_trans), bool(b_trans))
    return Tensor._of(_finished(product, extras, dtype) if extras else product)


def matmul_operator(a: Tensor, b: Tensor) -> Tensor:
    return matmul(a, b, DataType("int32") if value_of(a).dtype == "int8" else a.dtype)


def transposed_batchmatmul(tensor_a: Tensor, tensor_b: Tensor, out_dtype: Any) -> Tensor:
    """The batch is the middle axis of `a` and of the result, and the first axis of `b`."""
    a, b = tensor_a, tensor_b
    if (value_of(a).rank, value_of(b).rank) != (3, 3):
        raise fault(f"transposed_batchmatmul takes [M, B, K] and [B, K, N], not {a} and {b}")
    batch_first = Tensor._of(value_of(a).rearranged([1, 0, 2]))
    return Tensor._of(value_of(matmul(batch_first, b, out_dtype)).rearranged([1, 0, 2]))


def _cube_adds(bias: Value, a: Value, b: Value, b_trans: bool) -> bool:
    """Whether the sums can start from the bias, which then needs room in L1 beside the panels."""
    trace, columns = current(), b.valid[-2 if b_trans else -1]
    tiles = trace.settings.tiles
    if a.is_empty or b.is_empty or bias.valid != (1, columns) or tiles.split_k or not tiles.cube:
        return False
    (m0, _), (_, *depths), (n0, _) = tiles.cube
    panels_bytes = (m0 * depths[0] + n0 * depths[-1]) * ELEMENT_TYPES[a.dtype].size_bytes
    return panels_bytes + trace.call.profile.bias_table_bytes <= trace.call.profile.l1_bytes


def _product(
    a: Value, b: Value, bias: Value | None, dtype: str, a_trans: bool, b_trans: bool
) -> Value:
    trace = current()
    if a.rank != b.rank or not 2 <= a.rank <= 4:
        raise fault(f"matmul needs equal ranks of 2 to 4, not {list(a.shape)} and {list(b.shape)}")
    (a_m, a_k), (b_k, b_n) = (-1, -2) if a_trans else (-2, -1), (-1, -2) if b_trans else (-2, -1)
    if a.shape[a_k] != b.shape[b_k]:
        raise fault(
            f"matmul of {list(a.shape)} and {list(b.shape)}: k is {a.shape[a_k]} in one "
            f"and {b.shape[b_k]} in the other"
        )
    if not (limit := pypto.inner_axis_limit(a.shape[-1], b.shape[-1])).holds:
        raise fault(limit.reason())
    tiles = trace.settings.tiles
    tile = accepted_tile(a.shape[a_m], a.shape[a_k], b.shape[b_n], a.dtype, a_trans)
    batches, valid_batches = broadcast([v.rearranged(range(v.rank - 2)) for v in (a, b)])
    shape = (*batches, a.shape[a_m], b.shape[b_n])
    m, k, n = a.valid[a_m], min(a.valid[a_k], b.valid[b_k]), b.valid[b_n]
    valid = (*valid_batches, m, n)
    if k == 0 or 0 in valid:
        return Steps(own_tile(valid)).generate("copy", [0], shape, valid, dtype)
    a = a.cropped((*valid_batches, *((k, m) if a_trans else (m, k))))
    b = b.cropped((*valid_batches, *((n, k) if b_trans else (k, n))))
    trace.flops += 2 * k * prod(valid)
    (k0, k1, *_), splits = tile[1], 1
    if tiles.split_k:  # each k1 is a task's share, as far as whole steps of k0 allow
        splits = ceil_div(k, k0 * ceil_div(ceil_div(k, k0), ceil_div(k, k1)))
    options: dict[str, Any] = {"a_trans": a_trans, "b_trans": b_trans, "split_k": splits}
    if splits > 1:
        op = trace.record("matmul", (a, b), (splits, *valid), dtype, tile=tile, options=options)
        return _added_up(Value.of(op, (splits, *shape)), tile[0][0], tile[2][0])
    if pages := _pages_of(b, tile[2][0] if b_trans else tile[1][-1]):
        b, options["pages"] = trace.read(Value.of(pages[0].base)), pages
    op = trace.record(
        "matmul", (a, b, bias) if bias else (a, b), valid, dtype, tile=tile, options=options
    )
    return Value.of(op, shape)


def _added_up(parts: Value, height: int, width: int) -> Value:
    """The vector cores add the parts of a split k on the cube's tiles, cut to what UB can hold."""
    corner, axes = [0] * (parts.rank - 1), range(1, parts.rank)
    valid, shape = (1, *parts.valid[1:]), (1, *parts.shape[1:])
    total, *others = (
        parts.window([part, *corner], valid, shape).rearranged(axes)
        for part in range(parts.valid[0])
    )
    trace = current()
    while (
        2 * height * width * ELEMENT_TYPES[total.dtype].size_bytes
        > trace.call.profile.safe_ub_bytes
    ):
        height, width = halved((height, width)) or (0, 0)
    do = Steps((*[1] * (total.rank - 2), height, width))
    flops = trace.flops
    for part in others:
        total = do("add", total, part)
    trace.flops = flops  # the product's own count has these additions
    return total


def _pages_of(b: Value, panel_rows: int) -> tuple[Value, ...]:
    """The parts of an input that were copied one below the other to make B, if it was made so.

    PyPTO then loads each panel from its page, and copies nothing.
    """
    joined = b.base
    if not isinstance(joined, Storage) or joined.is_shared or joined.last_write >= b.time:
        return ()
    if not joined.writes or (b.frame, b.starts, b.axes) != (joined.shape, (0, 0), (0, 1)):
        return ()
    pages = []
    for copy in joined.writes:
        is_plain = copy.kind == "write" and not copy.function and copy.graph is current().graph
        if not (is_plain and copy.target and copy.target.frame == joined.shape):
            return ()
        pages.append(page := copy.values[0])
        height, width = pages[0].valid
        is_unchanged = (
            isinstance(page.base, Storage)
            and page.base.starts_written
            and page.base.is_shared
            and page.base.last_write < 0
            and not page.base.refuses_vector_ops
        )
        follows = copy.target.starts == ((len(pages) - 1) * height, 0) and page.valid == (
            height,
            width,
        )
        is_alike = page.base is pages[0].base and page.address[1] == pages[0].address[1]
        if not (is_unchanged and follows and is_alike):
            return ()
    covers = b.valid[0] <= len(pages) * height and b.valid[1] <= width
    if not covers or height % panel_rows or prod(pages[0].base.shape) >= 2**31:
        return ()
    joined.is_bypassed = True
    return tuple(pages)


def _finished(product: Value, extras: Mapping[str, Any], dtype: str) -> Value:
    """Apply the bias, scale and ReLU to the product's 32-bit sums."""
    do = Steps(own_tile(product.valid))
    if "bias_tensor" in extras:
        product = do("add", product, value_of(extras["bias_tensor"]), dtype=product.dtype)
    if "scale" in extras:
        product = do("mul", product, float(extras["scale"]), dtype="float32")
    if "scale_tensor" in extras:
        scales = value_of(extras["scale_tensor"])
        if scales.dtype in ("int64", "uint64"):  # the low half of each holds a float32
            scales = thinned(reinterpreted(scales, "float32"), 0, 2, own_tile(scales.valid))
        elif not is_float(scales.dtype):
            raise unsupported(f"a scale_tensor of {spelled(scales.dtype)}")
        product = do("mul", product, scales, dtype="float32")
    return do.cast(do("relu", product) if "relu_type" in extras else product, dtype)
