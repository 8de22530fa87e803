"""From the tensors of a vector op's launch to our case. No file records an axis."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from math import factorial, prod

from farm.board.profiler.launch import Launch, Tensor
from farm.board.times.cases import Inexpressible, dtype_of, vendor_case
from farm.kernels import params_of
from farm.ops.base import Op
from farm.ops.case import Case, Shape
from farm.ops.vector.halves import OPS as GATED


def _rows(shape: Shape) -> Shape:
    return (prod(shape[:-1]), *shape[-1:])


def _keeps_dtype(op: Op, launch: Launch, dtype: str) -> None:
    if launch.output.dtype not in ("", dtype):
        raise Inexpressible(f"{op.name} that changes the dtype")


def flat(op: Op, launch: Launch) -> Case:
    """The vendor takes an elementwise op's tensor as one long row, whatever its format."""
    x = launch.input(0)
    if "out_dtype" in params_of(op):
        return vendor_case(op, (x.size,), x.dtype, {"out_dtype": launch.output.dtype or "auto"})
    _keeps_dtype(op, launch, x.dtype)
    return vendor_case(op, (x.size,), x.dtype)


def binary(op: Op, launch: Launch) -> Case:
    """Neighbouring axes are joined wherever the smaller input has both, or repeats along both."""
    a, b = launch.input(0), launch.input(1)
    b = b if b.dtype else Tensor((), a.dtype)  # a number that is an attribute, as in Muls
    if (b.size, b.dtype == launch.output.dtype) > (a.size, a.dtype == launch.output.dtype):
        a, b = b, a  # the order of the operands changes no time
    _keeps_dtype(op, launch, a.dtype)
    rank = max(len(a.shape), len(b.shape))
    sizes = list(
        zip(*((1,) * (rank - len(tensor.shape)) + tensor.shape for tensor in (a, b)), strict=True)
    )
    if any(own not in (1, whole) for whole, own in sizes):
        raise Inexpressible(f"{op.name} in which both inputs are broadcast")
    runs = groupby(((whole, own) for whole, own in sizes if whole > 1), lambda pair: pair[1] == 1)
    joined = [(prod(whole for whole, _ in run), repeats) for repeats, run in runs] or [(1, False)]
    params = {"b_dtype": dtype_of(op, b.dtype)} if b.size > 1 and b.dtype != a.dtype else {}
    if b.size < a.size:
        params["b_shape"] = "x".join(str(1 if repeats else size) for size, repeats in joined)
    return vendor_case(op, [size for size, _ in joined], a.dtype, params)


def along_rows(op: Op, launch: Launch) -> Case:
    """The axis is taken to be the last. Another would leave a softmax's work the same.

    Integer sums are taken as floats of their width.
    """
    x, out = launch.input(0), launch.output.shape
    if op in GATED and len(out) == len(x.shape) and out[:-1] != x.shape[:-1]:
        raise Inexpressible(f"{op.name} that halves another axis than the last")
    if op.name.endswith("quant") and any(
        tensor.shape and tensor.dtype == "int64" for tensor in launch.inputs[1:]
    ):
        raise Inexpressible(f"{op.name} of groups of rows, whose sizes are not recorded")
    return vendor_case(op, _rows(x.in_rows()), "float32" if x.dtype == "int32" else x.dtype)


def norm(op: Op, launch: Launch) -> Case:
    """The axes that gamma has are normalised together."""
    x, place = launch.input(0), 2 if op.name.startswith("add_") else 1
    # LayerNormV4 has the sizes of those axes, which are integers, before gamma.
    gamma = launch.input(place + launch.input(place).dtype.startswith("int"))
    if not gamma.shape or x.size % gamma.size:
        raise Inexpressible(f"{op.name} without a gamma that suits its input")
    return vendor_case(op, (prod(x.in_rows()) // gamma.size, gamma.size), x.dtype)


def reduction(op: Op, launch: Launch) -> Case:
    """The reduced axes are those whose loss gives the output's shape."""
    x, out = launch.input(0), launch.output
    shape, kept = _without_ones(x.in_rows()), _without_ones(out.shape)
    if len(x.shape) == len(out.shape):  # the reduced axes were kept, as sizes of 1
        after = [new for old, new in zip(x.shape, out.shape, strict=True) if old > 1]
        lost = [axis for axis, size in enumerate(after) if size == 1]
    else:
        lost = _lost_axes(shape, kept)
        from_the_end = [len(shape) - 1 - axis for axis in _lost_axes(shape[::-1], kept[::-1])]
        if lost != from_the_end[::-1] or (len(shape) > 1 and not (out.shape or out.dtype)):
            raise Inexpressible(f"ambiguous {op.name}: its shapes do not show the reduced axes")
    if not lost or (*shape[: lost[0]], *shape[lost[-1] + 1 :]) != kept:
        raise Inexpressible(f"{op.name} over no axis, or over axes that are not neighbours")
    outer, inner = prod(shape[: lost[0]]), prod(shape[lost[-1] + 1 :])
    sizes = _without_ones((outer, x.size // (outer * inner), inner))
    return vendor_case(op, sizes, x.dtype, {"axis": int(outer > 1)})


def _lost_axes(shape: Shape, kept: Shape) -> list[int]:
    """The axes that are left over if each kept size is matched as early as it can be."""
    lost = list[int]()
    for axis, size in enumerate(shape):
        if kept[axis - len(lost) :][:1] != (size,):
            lost.append(axis)
    return lost


def transpose(op: Op, launch: Launch) -> Case:
    """The farm's transpose swaps two runs of axes at the end. Any other order is skipped."""
    x = launch.input(0)
    shape, wanted = _without_ones(x.in_rows()), _without_ones(launch.output.shape)
    # Equal axes can change places unseen. Only the order that moves nothing is never launched.
    if prod(map(factorial, Counter(shape).values())) - (shape == wanted) > 1:
        raise Inexpressible("ambiguous transpose: equal axes hide which of them moved")
    for first in reversed(range(len(shape) - 1)):
        for second in range(first + 1, len(shape)):
            if (*shape[:first], *shape[second:], *shape[first:second]) == wanted:
                sizes = map(prod, (shape[:first], shape[first:second], shape[second:]))
                return vendor_case(op, _without_ones(tuple(sizes)), x.dtype)
    raise Inexpressible("a transpose that does not swap its last axes")


def rope(op: Op, launch: Launch) -> Case:
    """A launch turns one tensor, or Q and K. Cos and sin are its last two inputs with shapes."""
    given = [tensor for tensor in launch.inputs if len(tensor.shape) > 1]
    turned, cos = given[:-2], given[-1] if given else launch.input(0)
    if not turned or any(tensor.size % cos.size for tensor in turned):
        raise Inexpressible("rope without a cos and a sin that suit its input")
    heads = sum(tensor.size for tensor in turned) // cos.size
    return vendor_case(op, (prod(cos.shape[:-1]), heads, cos.shape[-1]), turned[0].dtype)


def _without_ones(shape: Sequence[int]) -> Shape:
    return tuple(size for size in shape if size > 1)
