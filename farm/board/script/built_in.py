"""Each built-in op that PyPTO's tensor level can express, as the text of a kernel.

The text keeps to what PyPTO 0.2.0 parses. It has no `erf`, no bias on a batched product, no
broadcast along two axes at once, and no unpacking in a `for`.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from math import prod

from farm.board.exports.pypto import setter_text
from farm.kernels.targets.pypto import spelled
from farm.ops import OPS
from farm.ops.case import Case, Operand
from farm.ops.matmul_product import Product

_SCALING_TILE = (64, 256)  # for the vector work beside a product, which a trial does not choose

# In these lines, `x32` is the input `x` as float32.
_RMS = "{0} / pypto.sqrt(pypto.sum({0} * {0}, -1, keepdim=True) * {{share}} + {1})".format
_SWIGLU = (
    "gate = pypto.cast(x[{first}], pypto.DT_FP32)",
    "y = gate / (pypto.exp(gate * -1.0) + 1.0) * pypto.cast(x[{second}], pypto.DT_FP32)",
)
_ADD_NORM = ("total = x32 + residual32", f"y = {_RMS('total', 1e-6)} * gamma32")
_QUANTISE = (
    "step = pypto.amax(pypto.abs(y), -1, keepdim=True) * (1 / 127)",
    "divisor = pypto.maximum(step, 1e-30)",  # a row of zeros must not become NaN
    "whole = pypto.cast(y / divisor, pypto.DT_INT32, pypto.CastMode.CAST_RINT)",
    "out = pypto.cast(whole, pypto.DT_FP16)",
    "scale = step",
)
# Without `erf`, the normal distribution's tail comes from Abramowitz and Stegun's formula 7.1.26.
_GELU = (
    "def gelu(x):",
    '    if hasattr(pypto, "erf"):',
    "        return (pypto.erf(x * 0.5**0.5) + 1.0) * 0.5 * x",
    "    size = pypto.abs(x)",
    "    divisor = size * (0.3275911 * 0.5**0.5) + 1.0",
    "    series = pypto.exp(x * x * -0.5) * size / divisor",
    "    result = pypto.relu(x)",
    "    for weight in (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429):",
    "        result = result - series * (weight / 2)",
    "        series = series / divisor",
    "    return result",
    "",
)
# An op's lines end by giving each output's name a value, which is then cast and written.
_VECTOR_LINES: dict[str, Sequence[str]] = {
    **{name: [f"out = pypto.{name}(a, b)"] for name in ("add", "sub", "mul", "div", "maximum")},
    **{name: [f"out = pypto.{name}(x)"] for name in ("relu", "exp", "sigmoid")},
    "cast": ["out = x"],
    "gelu": ["out = gelu(x32)"],
    "silu": ["out = x32 / (pypto.exp(x32 * -1.0) + 1.0)"],
    "swiglu": [*_SWIGLU, "out = y"],
    "rope": [
        *(
            f"{name}_{half} = pypto.cast({name}[{{{half}}}], pypto.DT_FP32)"
            for name in ("x", "cos", "sin")
            for half in ("first", "second")
        ),
        "out[{first}] = x_first * cos_first - x_second * sin_first",
        "out[{second}] = x_second * cos_second + x_first * sin_second",
    ],
    "softmax": ["out = pypto.softmax(x, {axis})"],
    "reduce_sum": ["out = pypto.sum(x32, {axis}, keepdim=True)"],
    "reduce_max": ["out = pypto.amax(x, {axis}, keepdim=True)"],
    "rms_norm": [f"out = {_RMS('x32', 1e-6)} * gamma32"],
    "layer_norm": [
        "centred = x32 - pypto.sum(x32, -1, keepdim=True) * {share}",
        f"out = {_RMS('centred', 1e-5)} * gamma32 + beta32",
    ],
    "add_rms_norm": [*_ADD_NORM, "out = y", "sum = total"],
    "dynamic_quant": ["y = x32", *_QUANTISE],
    "swiglu_quant": [*_SWIGLU, *_QUANTISE],
    "add_rms_norm_quant": [*_ADD_NORM, *_QUANTISE, "sum = total"],
    "transpose": ["out = pypto.transpose(x, {last} - 1, {last})"],
}


def why_not_in_pypto(op: str, case: Case) -> str | None:
    if op not in _VECTOR_LINES and not OPS[op].is_product:
        return f"no PyPTO kernel is on hand for the built-in {op}"
    if case.params.get("layout") == "ji":
        return "PyPTO's tensors have no layout ji"
    if case.params.get("scheme") == "w4a16":
        return "no PyPTO kernel is on hand for 4-bit weights"
    return None


def in_rows(case: Case) -> Case:
    """PyPTO is given weights in rows, which torch_npu then casts to NZ."""
    return replace(case, params={**case.params, "b_format": "nd"}) if _is_nz(case) else case


def _is_nz(case: Case) -> bool:
    return case.params.get("b_format") == "nz"


def operands(op: str, case: Case) -> tuple[list[Operand], list[Operand]]:
    """The op's inputs and outputs, with sizes of 1 added to give the ranks that PyPTO needs."""
    inputs, outputs = OPS[op].inputs(in_rows(case)), OPS[op].outputs(case)
    rank = len(inputs[0].shape)

    def shaped(operand: Operand) -> Operand:
        shape = list(operand.shape)
        if operand.name in ("scale", "a_scale"):
            shape = [*outputs[0].shape[:-1], 1]
        elif operand.name == "b_scale":
            shape.insert(-1, 1)
        elif operand.name == "bias" and op == "matmul":  # the cube takes one row, with batches too
            shape = [1, shape[-1]]
        elif operand.name == "out" and op == "matmul" and case.params["bias"]:
            shape = [prod(shape[:-1]), shape[-1]]  # PyPTO assembles into no reshaped output
        elif op.startswith("reduce_") and operand.name == "out":
            shape = list(case.shape)
            shape[case.params["axis"]] = 1
        elif operand.name != "group_ends":
            shape = [1] * (rank - len(shape)) + shape
        return replace(operand, shape=tuple(shape))

    return list(map(shaped, inputs)), list(map(shaped, outputs))


def kernel_lines(op: str, case: Case) -> Iterator[str]:
    """The body of a function that returns the jit kernel."""
    inputs, outputs = operands(op, case)
    yield from _GELU if op == "gelu" else ()
    yield from ("@pypto.frontend.jit", "def kernel(")
    for operand in inputs + outputs:
        nz = ", format=pypto.TileOpFormat.TILEOP_NZ" * (operand.name == "b" and _is_nz(case))
        yield f"    {operand.name}: pypto.Tensor([], pypto.{spelled(operand.dtype)}{nz}),"
    yield "):"
    is_split = case.params.get("split_k", 1) > 1
    yield f"    {setter_text(case.tile, ', enable_split_k=True' * is_split)}"
    body: Callable[..., Iterator[str]] = _product_lines if OPS[op].is_product else _vector_lines
    yield from (f"    {line}" for line in body(op, case, inputs, outputs))
    yield from ("", "return kernel")


def _cast(value: str, dtype: str, wanted: str) -> str:
    return value if dtype == wanted else f"pypto.cast({value}, pypto.{spelled(wanted)})"


def _spread(value: str, shape: Sequence[int], wanted: Sequence[int]) -> str:
    """The value, repeated along all but one of the axes over which it is to be broadcast."""
    sizes = list(shape)
    axes = [axis for axis, size in enumerate(shape) if size == 1 < wanted[axis]]
    for axis in sorted(axes, key=wanted.__getitem__)[:-1]:
        sizes[axis] = wanted[axis]
        value = f"pypto.expand_clone({value}, {sizes})"
    return value


def _vector_lines(
    op: str, case: Case, inputs: Sequence[Operand], outputs: Sequence[Operand]
) -> Iterator[str]:
    last, length = len(case.shape) - 1, case.shape[-1]
    halves = {
        "first": f"{':, ' * last}0:{length // 2}",
        "second": f"{':, ' * last}{length // 2}:{length}",
    }
    fields = {"axis": case.params.get("axis"), "last": last, "share": f"(1 / {length})", **halves}
    text = "\n".join(_VECTOR_LINES[op]).format(**fields)
    if len({operand.dtype for operand in inputs}) > 1:  # PyPTO promotes nothing
        text = text.replace("(a, b)", "(a32, b32)")
    lines = [
        f"{operand.name}32 = {_cast(operand.name, operand.dtype, 'float32')}"
        for operand in inputs
        if f"{operand.name}32" in text
    ]
    work_dtype = "float32" if lines or "DT_FP32" in text else case.dtype
    for operand in inputs:
        name = f"{operand.name}32" if f"{operand.name}32" in text else operand.name
        if (value := _spread(name, operand.shape, case.shape)) != name:
            lines.append(f"{name}_spread = {value}")
            text = re.sub(rf"\b{name}\b", f"{name}_spread", text)
    results = {operand.name: operand.dtype for operand in outputs}
    for line in [*lines, *text.split("\n")]:
        place, _, value = line.partition(" = ")
        if dtype := results.get(place.partition("[")[0]):
            # Whole numbers reach int8 by way of float16.
            value = _cast(value, "float16" if dtype == "int8" != case.dtype else work_dtype, dtype)
            line = f"{place}{'[:]' * ('[' not in place)} = {value}"
        yield line


def _product_lines(
    op: str, case: Case, inputs: Sequence[Operand], outputs: Sequence[Operand]
) -> Iterator[str]:
    product, (out,) = Product.of(case), outputs
    if product.scheme != "none" or product.group_rows:
        leading = (1,) * (len(inputs[1].shape) - 2)
        yield setter_text((*leading[: len(product.batches)], *_SCALING_TILE))
    if product.batches and product.scheme == "none" and product.has_bias:
        yield setter_text(_SCALING_TILE)
        yield from _batch_by_batch(product, case, inputs, out)
        return
    if not product.group_rows:
        yield from _one_product(product, case, out.dtype, "a", "b", "a_scale", "b_scale")
        yield "out[:] = result"
        return
    # The groups' sizes are fixed, as the problem has them, so `group_ends` is not read.
    height, width = inputs[1].shape[1:]
    ends = list(accumulate(product.group_rows))
    spans = [
        (n, end - rows, end)
        for n, (rows, end) in enumerate(zip(product.group_rows, ends, strict=True))
        if rows
    ]
    yield f"weights = pypto.reshape(b, [{len(ends) * height}, {width}], inplace=True)"
    if product.scheme != "none":
        yield f"scales = pypto.reshape(b_scale, [{len(ends)}, {product.n}], inplace=True)"
    yield from (f"for span in {spans}:", "    group, start, end = span")
    parts = (
        *("a[start:end, :]", f"weights[group * {height} : (group + 1) * {height}, :]"),
        *("a_scale[start:end, :]", "scales[group : group + 1, :]"),
    )
    yield from (f"    {line}" for line in _one_product(product, case, out.dtype, *parts))
    yield "    pypto.assemble(result, [start, 0], out)"


def _batch_by_batch(
    product: Product, case: Case, inputs: Sequence[Operand], out: Operand
) -> Iterator[str]:
    """Each batch is a product of its own, to which the cube can add the bias."""
    batches, parts = prod(product.batches), []
    for operand in inputs[:2]:
        name, (height, width) = operand.name, operand.shape[-2:]
        yield f"{name}_rows = pypto.reshape({name}, [{batches * height}, {width}], inplace=True)"
        parts.append(f"{name}_rows[batch * {height} : (batch + 1) * {height}, :]")
    yield f"for batch in range({batches}):"
    lines = _one_product(product, case, out.dtype, parts[0], parts[1], a_scale="", b_scale="")
    yield from (f"    {line}" for line in lines)
    yield f"    pypto.assemble(result, [batch * {product.m}, 0], out)"


def _one_product(
    product: Product, case: Case, out_dtype: str, a: str, b: str, a_scale: str, b_scale: str
) -> Iterator[str]:
    """Lines that leave the product in `result`."""
    options = ", a_trans=True" * product.a_trans + ", b_trans=True" * product.b_trans
    if product.scheme == "none":
        options += ', extend_params={"bias_tensor": bias}' * product.has_bias
        yield f"result = pypto.matmul({a}, {b}, pypto.{spelled(out_dtype)}{options})"
        return
    if product.scales_sums:
        yield f"sums = pypto.matmul({a}, {b}, pypto.DT_INT32{options})"
        yield f"result = pypto.cast(sums, pypto.DT_FP32) * {a_scale} * {b_scale}"
    else:
        yield f"wide = {_cast(_cast(b, 'int8', 'float16'), 'float16', case.dtype)}"
        yield f"sums = pypto.matmul({a}, wide, pypto.DT_FP32{options})"
        yield f"result = sums * {_cast(b_scale, case.dtype, 'float32')}"
    if product.has_bias:
        shape = (*product.batches, product.m, product.n)
        row = (*[1] * (len(shape) - 1), product.n)
        yield f"result = result + {_spread(_cast('bias', case.dtype, 'float32'), row, shape)}"
    if out_dtype != "float32":
        yield f"result = {_cast('result', 'float32', out_dtype)}"
