"""From the tensors of a matrix product's launch to our case."""

from itertools import product, takewhile
from math import prod
from typing import Any

from farm.board.profiler.launch import Launch, Tensor
from farm.board.times.cases import Inexpressible, vendor_case
from farm.device_sim import isa
from farm.device_sim.scalars import ceil_div
from farm.ops.base import Op
from farm.ops.case import Case, Shape
from farm.ops.vector.vector_op import FLOATS

_WEIGHTS_PER_INT32 = 8  # torch has no 4-bit dtype, so such weights often come packed like this
_LEAST_ROWS_PER_GROUP = 8  # with fewer, the number of empty groups decides the time


def _sizes(a: Shape, b: Tensor, out: Shape) -> tuple[int, int, int, dict[str, Any]]:
    """m, k, n and the params. Transposes are not recorded, so they are found from the shapes.

    A square matrix is taken to be plain, as its transpose changes neither the shape nor the work.
    """
    matrices = b.as_weights()
    if min(len(a), len(matrices)) < 2:
        raise Inexpressible("matmul without two matrices")
    rows, columns = matrices[-2], matrices[-1] * (_WEIGHTS_PER_INT32 if b.dtype == "int32" else 1)
    padding = 2 * isa.BLOCK_BYTES if b.is_nz else 1

    readings: dict[tuple[int, int, int], dict[str, Any]] = {}
    for a_trans, b_trans in product((False, True), repeat=2):
        m, k = (a[-1], a[-2]) if a_trans else a[-2:]
        b_k, b_n = (columns, rows) if b_trans else (rows, columns)
        n = out[-1] if out else b_n
        if 0 <= b_k - k < padding and 0 <= b_n - n < padding and out[-2:-1] in ((), (m,)):
            params = {"b_trans": b_trans, "b_format": "nz" if b.is_nz else "nd"}
            readings.setdefault((m, k, n), params | ({"a_trans": True} if a_trans else {}))
    if not readings:
        raise Inexpressible("matmul whose shapes do not fit together")
    if len(readings) > 1:
        raise Inexpressible("ambiguous matmul: no output's shape shows what is transposed")
    [(sizes, params)] = readings.items()
    return *sizes, params


def _batched(launch: Launch) -> tuple[Shape, dict[str, Any]]:
    a, b = launch.input(0).in_rows(), launch.input(1)
    m, k, n, params = _sizes(a, b, launch.output.in_rows())
    batches, b_batches = prod(a[:-2]), prod(b.as_weights()[:-2])
    if b_batches == 1 and (batches == 1 or "a_trans" not in params):
        return (batches * m, k, n), params  # batches that share B are one tall matrix
    if batches != b_batches:
        raise Inexpressible("matmul that broadcasts over batches")
    return (batches, m, k, n), params


def _scheme(a: Tensor, b: Tensor) -> str:
    if a.dtype == b.dtype:
        return "w8a8" if a.dtype == "int8" else "none"
    if a.dtype in FLOATS and b.dtype in ("int8", "int4", "int32"):
        return "w8a16" if b.dtype == "int8" else "w4a16"
    raise Inexpressible(f"a product of {a.dtype} and {b.dtype} is not modelled")


def _float_dtype(launch: Launch) -> str:
    """Integer results are written as fast as floats of their width, or of the nearest."""
    wide = "float32" if launch.output.dtype == "int32" else "float16"
    return next(
        (tensor.dtype for tensor in (launch.input(0), launch.output) if tensor.dtype in FLOATS),
        wide,
    )


def matmul(op: Op, launch: Launch) -> Case:
    a, b = launch.input(0), launch.input(1)
    # A user's kernel also lists its workspace and its tiling, which are bytes.
    if any(tensor.shape and tensor.dtype not in ("", "uint8") for tensor in launch.inputs[3:]):
        raise Inexpressible("matmul with an extra input")
    if a.dtype != b.dtype:
        raise Inexpressible("the inputs differ in dtype")
    shape, params = _batched(launch)
    third = launch.input(2)  # it may also be the output of a user's kernel
    has_bias = third.shape[-1:] == shape[-1:] and third.shape[-2:-1] in ((), (1,))
    params |= {"out_dtype": launch.output.dtype or "auto", "bias": has_bias}
    return vendor_case(op, shape, a.dtype, params)


def quantised(op: Op, launch: Launch) -> Case:
    """Scales, offsets and a bias follow in an order that varies, so no bias is read."""
    if (scheme := _scheme(launch.input(0), launch.input(1))) == "none":
        raise Inexpressible(f"a quantised product of {launch.input(0).dtype} is not modelled")
    shape, params = _batched(launch)
    params |= {"scheme": scheme} | (_scale_groups(launch, *shape[-2:]) if scheme == "w4a16" else {})
    return vendor_case(op, shape, _float_dtype(launch), params)


def _scale_groups(launch: Launch, k: int, n: int) -> dict[str, int]:
    """The scales follow the weights, with one row of n for each group."""
    scales = launch.input(2)
    return {"group_size": ceil_div(k, scales.size // n)} if n in scales.shape else {}


def grouped(op: Op, launch: Launch) -> Case:
    """The weights are one tensor, or a run of equal ones. No file says how the rows are shared."""
    a, b = launch.input(0), launch.input(1)
    if len(a.shape) != 2 or len(launch.output.shape) > 2:
        raise Inexpressible("a grouped matmul whose groups divide k, where ours divide m")
    out = launch.output.shape
    try:
        m, k, n, params = _sizes(a.in_rows(), b, out)
    except Inexpressible:  # after SwiGLU, the output is half as wide as the weights
        m, k, n, params = _sizes(a.in_rows(), b, (*out[:-1], *(2 * width for width in out[-1:])))
        params["swiglu"] = True
    groups = prod(b.as_weights()[:-2]) * len([*takewhile(b.__eq__, launch.inputs[1:])])
    params |= {"scheme": _scheme(a, b), "group_sizes": "random"}
    case = vendor_case(op, (groups, m, k, n), _float_dtype(launch), params)
    if groups > 1 and m < groups * _LEAST_ROWS_PER_GROUP:
        raise Inexpressible("a grouped matmul of few rows, whose empty groups are not recorded")
    if launch.evidence.rules_out(op, case):
        raise Inexpressible("a grouped matmul that is too fast to have used all rows and groups")
    return case
