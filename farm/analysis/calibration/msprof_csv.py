"""msprof's op_summary CSV: the vendor's own kernels, whose tiling is not recorded."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from statistics import median

from farm.analysis.calibration.cases import Inexpressible, pipe_times, time_us, vendor_case
from farm.analysis.calibration.measurement import Measurement
from farm.analysis.calibration.scores import problem_key
from farm.analysis.calibration.sheet import Row
from farm.base.errors import InputError
from farm.device_sim import Profile
from farm.ops import OPS, Case, Op
from farm.ops.case import Shape

REQUIRED = ("OP Type", "Task Duration(us)", "Input Shapes", "Input Data Types")

_PLAIN_FORMATS = {
    "",
    "ND",
    "NCHW",
    "NHWC",
    "NCL",
    "NCDHW",
    "NDHWC",
    "UNDEFINED",
    "NULL",
    "RESERVED",
}


@dataclass(frozen=True)
class _Launch:
    inputs: Sequence[Shape]  # () for a scalar, or for an optional input that was left out
    output: Shape
    dtype: str
    out_dtype: str


def _same_shapes(op: Op, launch: _Launch) -> Case:
    """An op on rows. The file does not record an axis, so it is taken to be the last."""
    shape = launch.inputs[0]
    if not all(launch.inputs) or len(set(launch.inputs)) > 1:
        raise Inexpressible(f"{op.name} of scalars, or with broadcasting")
    if len(shape) > op.ranks[-1]:
        shape = (prod(shape[:-1]), shape[-1])
    case = vendor_case(op, shape, launch.dtype)
    if len(launch.inputs) != len(op.inputs(case)):
        raise Inexpressible(f"{op.name} with {len(launch.inputs)} inputs")
    if launch.out_dtype not in ("", launch.dtype):
        raise Inexpressible(f"{op.name} that changes the dtype")
    return case


def _norm(op: Op, launch: _Launch) -> Case:
    """The axes that gamma has are normalised together."""
    x, gamma = (*launch.inputs, ())[:2]
    if not gamma or prod(x) % prod(gamma):
        raise Inexpressible(f"{op.name} without a gamma that suits its input")
    return vendor_case(op, (prod(x) // prod(gamma), prod(gamma)), launch.dtype)


def _cast(op: Op, launch: _Launch) -> Case:
    params = {"out_dtype": launch.out_dtype or "auto"}
    return vendor_case(op, (prod(launch.inputs[0]),), launch.dtype, params)


def _matmul(op: Op, launch: _Launch) -> Case:
    """Transposes are not recorded: take the fewest that the shapes allow, B's before A's."""
    if any(launch.inputs[3:]):
        raise Inexpressible("matmul with an extra input")
    if len(launch.inputs) < 2 or min(map(len, launch.inputs[:2])) < 2:
        raise Inexpressible("matmul without two matrices")
    a, b = launch.inputs[:2]
    if a[:-2] != b[:-2] and len(b) > 2:
        raise Inexpressible("matmul that broadcasts over batches")
    for a_trans, b_trans in product((False, True), repeat=2):
        m, k = (a[-1], a[-2]) if a_trans else a[-2:]
        b_k, n = (b[-1], b[-2]) if b_trans else b[-2:]
        if k != b_k or launch.output[-2:] not in ((), (m, n)):
            continue
        if len(a) == len(b):
            shape = (*a[:-2], m, k, n)
        elif a_trans:
            raise Inexpressible("matmul that broadcasts over batches")
        else:  # batches that share B are one tall matrix
            shape = (prod(a[:-1]), k, n)
        params = {"a_trans": a_trans, "b_trans": b_trans, "out_dtype": launch.out_dtype or "auto"}
        return vendor_case(op, shape, launch.dtype, params | {"bias": any(launch.inputs[2:])})
    raise Inexpressible("matmul whose shapes do not fit together")


# The vendor's OP Type, in lower case and less its version suffix: our op, and how to read a launch.
OP_TYPES: dict[str, tuple[str, Callable[[Op, _Launch], Case]]] = {
    **{
        name: (name, _same_shapes)
        for name in ("add", "mul", "maximum", "relu", "gelu", "sigmoid", "silu", "softmax")
    },
    "swish": ("silu", _same_shapes),
    "cast": ("cast", _cast),
    "rmsnorm": ("rms_norm", _norm),
    "layernorm": ("layer_norm", _norm),
    "matmul": ("matmul", _matmul),
    "batchmatmul": ("matmul", _matmul),
}


def measurement(row: Row, profile: Profile) -> Measurement:
    op_type = row.text("OP Type")
    if not (known := OP_TYPES.get(re.sub(r"v\d+$", "", op_type.lower()))):
        raise Inexpressible(f"no op stands for {op_type or 'an empty OP Type'}")
    if row.text("Task Type").upper() == "AI_CPU":
        raise Inexpressible("ran on the AI CPU")
    if row.text("HF32 Eligible").upper() == "YES":
        raise Inexpressible("HF32 arithmetic is not modelled")
    time = time_us(row, "Task Duration(us)")
    name, read_case = known
    return Measurement(
        place=row.place,
        series=name,
        source=row.sheet.path.name,
        profile=profile,
        op=OPS[name],
        case=read_case(OPS[name], _launch(row)),
        time_us=time,
        pipe_us=pipe_times(row),
    )


def medians(launches: Iterable[Measurement]) -> list[Measurement]:
    """One measurement per problem, in the place of its first launch."""
    problems = defaultdict(list)
    for launch in launches:
        problems[problem_key(launch)].append(launch)
    return [
        replace(
            rows[0],
            time_us=median(row.time_us for row in rows),
            pipe_us={
                pipe: median(row.pipe_us[pipe] for row in rows if pipe in row.pipe_us)
                for pipe in sorted({pipe for row in rows for pipe in row.pipe_us})
            },
        )
        for rows in problems.values()
    ]


def _launch(row: Row) -> _Launch:
    inputs, outputs = (row.value(f"{side} Shapes", _shapes) for side in ("Input", "Output"))
    dtypes, out_dtypes = (_entries(row.text(f"{side} Data Types")) for side in ("Input", "Output"))
    if not any(inputs) or not dtypes[0]:
        raise Inexpressible("no input shapes or dtypes were recorded")
    formats = _entries(row.text("Input Formats")) + _entries(row.text("Output Formats"))
    if special := sorted({name.removeprefix("FORMAT_") for name in formats} - _PLAIN_FORMATS):
        raise Inexpressible(f"format {special[0]} is not modelled")
    if len(set(dtypes[:2])) > 1:
        raise Inexpressible("the inputs differ in dtype")
    return _Launch(inputs, outputs[0], dtypes[0], out_dtypes[0])


def _entries(text: str) -> list[str]:
    """One per tensor. msprof puts a second pair of quotes around shapes."""
    return [entry.strip().upper() for entry in text.strip('"').split(";")]


def _shapes(text: str) -> list[Shape]:
    try:
        shapes = [tuple(map(int, entry.split(","))) if entry else () for entry in _entries(text)]
    except ValueError:
        raise InputError("expected shapes like 128,512;512,256") from None
    if any(size < 1 for shape in shapes for size in shape):
        raise Inexpressible("a tensor is empty, or its shape is dynamic")
    return shapes
