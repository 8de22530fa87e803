"""Matrix products."""

from typing import Any

from farm.frontends.triton.language.arithmetic import add, mul
from farm.frontends.triton.language.casts import cast
from farm.frontends.triton.language.compilation import error, lacking, writer
from farm.frontends.triton.language.dtypes import bfloat16, dtype, float16, float32, int8, int32
from farm.frontends.triton.language.shapes import broadcast_to, expand_dims, reshape, trans
from farm.frontends.triton.language.tensors import builtin, checked_shape, tensor, wrapped

_PRECISIONS = ("ieee", "hf32", "tf32", "tf32x3")


@builtin
def dot(
    input: tensor,
    other: tensor,
    acc: tensor | None = None,
    input_precision: str | None = None,
    allow_tf32: bool | None = None,
    max_num_imprecise_acc: int | None = None,
    out_dtype: dtype = float32,
) -> tensor:
    a, b = input, other
    if a.dtype != b.dtype or a.dtype not in (int8, float16, bfloat16, float32):
        raise error(
            f"dot needs operands of the same dtype, which is int8, fp16, bf16 or fp32, "
            f"not {a.dtype} and {b.dtype}; cast with .to()"
        )
    if len(a.shape) not in (2, 3) or len(b.shape) != len(a.shape):
        raise error(f"dot needs operands that both have rank 2, or both rank 3, not {a} and {b}")
    if a.shape[:-2] != b.shape[:-2] or a.shape[-1] != b.shape[-2]:
        raise error(f"dot cannot multiply {list(a.shape)} by {list(b.shape)}")
    if input_precision is not None and input_precision.lower() not in _PRECISIONS:
        raise error(f"input_precision is one of {_PRECISIONS}, not {input_precision!r}")
    if out_dtype == bfloat16 and a.dtype != int8:
        raise error("dot has no out_dtype of bfloat16; cast its result with .to(tl.bfloat16)")
    shape = checked_shape((*a.shape[:-1], b.shape[-1]))
    summed_in = int32 if a.dtype == int8 else float32
    result = float16 if a.dtype == out_dtype == float16 else summed_in
    if acc is not None and (acc.shape != shape or acc.dtype != result):
        raise error(f"this dot needs an accumulator that is {result}{list(shape)}, not {acc}")
    addend = None if acc is None else cast(acc, summed_in).handle
    return cast(wrapped(writer().dot(a.handle, b.handle, addend)), result)


def _scaled(x: tensor, scales: tensor | None, format: str, by_columns: bool) -> tensor:
    """Each scale is the exponent for a run of elements along K. A uint8 one has float32's bias."""
    if format not in ("fp16", "bf16"):
        raise lacking(f"dot_scaled of the format {format!r}")
    if scales is None:
        return x
    exponents = add(cast(scales, int32), float32.exponent_bias * scales.dtype.is_int_signed())
    factors = cast(cast(exponents << float32.fp_mantissa_width, float32, bitcast=True), x.dtype)
    (rows, runs), depth = scales.shape, x.shape[0 if by_columns else 1]
    factors = broadcast_to(expand_dims(factors, -1), rows, runs, depth // runs)
    factors = reshape(factors, rows, depth)
    return mul(x, trans(factors) if by_columns else factors)


@builtin
def dot_scaled(
    lhs: tensor,
    lhs_scale: tensor | None,
    lhs_format: str,
    rhs: tensor,
    rhs_scale: tensor | None,
    rhs_format: str,
    acc: tensor | None = None,
    fast_math: Any = False,
    lhs_k_pack: bool = True,
    rhs_k_pack: bool = True,
    out_dtype: dtype = float32,
) -> tensor:
    if not (lhs_k_pack and rhs_k_pack) or len(lhs.shape) != 2:
        raise lacking("dot_scaled of a batch, or of operands that are not packed along K,")
    a = _scaled(lhs, lhs_scale, lhs_format, by_columns=False)
    b = _scaled(rhs, rhs_scale, rhs_format, by_columns=True)
    return dot(a, b, acc, out_dtype=out_dtype)
