"""Each op's two phases. QR runs on the AI CPU, the others as Programs with an automatic tile."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from farm.device_sim import Program, RuleViolation, isa
from farm.device_sim.timing import time_program
from farm.device_sim.values import run_program
from farm.frontends.aclnn import codes, runtime
from farm.frontends.aclnn.codes import ACLNN_ERR_PARAM_INVALID as INVALID
from farm.frontends.aclnn.codes import Refusal, require
from farm.frontends.aclnn.executor import (
    MAX_RANK,
    Planned,
    check_operands,
    check_output,
    first_phase,
    planned,
    second_phase,
)
from farm.frontends.aclnn.tensors import (
    aclScalar,
    aclTensor,
    check_alive,
    elements,
    size_bytes,
    storage_dtype,
)
from farm.kernels import tiled_of
from farm.kernels.ai_cpu import ai_cpu_time_us
from farm.kernels.qr.householder import householder_qr
from farm.ops import OPS
from farm.ops.vector.vector_op import FLOATS

Results = tuple[list[np.ndarray], float]
_ANY_RANK = range(MAX_RANK + 1)


class _Kernel:
    """A built-in op on one shape. An empty shape launches nothing, and gives zeros."""

    def __init__(self, name: str, shape: Sequence[int], out: aclTensor, **params: int) -> None:
        self._out, self._profile, self._program = out, runtime.device(), None
        self.scratch_bytes = 0
        if prod(shape):
            op = OPS[name]
            case = tiled_of(op).case(shape, out.dtype, (), None, **params)
            case = replace(case, tile=tiled_of(op).auto_tiles(case, self._profile)[0])
            try:
                self._program = tiled_of(op).program(case, self._profile)
            except RuleViolation as violation:
                raise Refusal(codes.ACLNN_ERR_INNER_TILING_ERROR, str(violation)) from None
            scratch = (t for t in self._program.tensors if t.role == "workspace")
            self.scratch_bytes = sum(tensor.size_bytes for tensor in scratch)

    def __call__(self, *inputs: np.ndarray, to_workspace: bool = False) -> Results:
        if self._program is None:
            return [np.zeros(self._out.shape, storage_dtype(self._out))], 0.0
        pairs = zip(inputs, self._program.tensors, strict=False)
        dense = [np.array(array, order="C").reshape(tensor.shape) for array, tensor in pairs]
        outputs = [] if to_workspace else [elements("out", self._out, INVALID)]
        timed = _with_repeats_merged(self._program, [*inputs, *outputs])
        return run_program(self._program, dense), time_program(timed, self._profile).runtime_us


def _with_repeats_merged(program: Program, operands: Sequence[np.ndarray]) -> Program:
    """L2 holds a dense tensor once, however often it is passed. A strided one is copied first."""
    views = program.views.copy()
    first_at: dict[tuple[int, int], int] = {}  # by address and size
    for number, array in enumerate(operands):
        if array.flags.c_contiguous:
            is_operand = (views[:, isa.MEMORY] == isa.GM) & (views[:, isa.TENSOR] == number)
            first = first_at.setdefault((array.ctypes.data, array.nbytes), number)
            views[is_operand, isa.TENSOR] = first
    return replace(program, views=views)


def _broadcast(what: str, a: Sequence[int], b: Sequence[int]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(tuple(a), tuple(b))
    except ValueError:
        raise Refusal(INVALID, f"the {what} {list(a)} and {list(b)} do not broadcast") from None


@first_phase
def aclnnQrGetWorkspaceSize(self: aclTensor, some: bool, Q: aclTensor, R: aclTensor) -> Planned:
    op = OPS["qr"]
    check_operands(op.dtypes, op.ranks, True, self=self, Q=Q, R=R)
    case = tiled_of(op).case(self.shape, self.dtype, some=bool(some))
    outputs = {"Q": Q, "R": R}
    for (name, tensor), wanted in zip(outputs.items(), op.outputs(case), strict=True):
        check_output(name, tensor, wanted.shape)
    time_us = ai_cpu_time_us(op.flops(case), runtime.device())

    def work(a: np.ndarray) -> Results:
        factors = [np.empty(tensor.shape, a.dtype) for tensor in (Q, R)]
        householder_qr(a, *factors)
        return list(map(_cast, factors, (Q.dtype, R.dtype))), time_us

    working_copy_bytes = prod(self.shape) * np.promote_types(self.dtype, np.float32).itemsize
    fault = codes.ACL_ERROR_RT_AICPU_EXCEPTION
    return planned("Qr", {"self": self}, outputs, work, working_copy_bytes, fault)


def _cast(values: np.ndarray, dtype: str) -> np.ndarray:
    """A real dtype keeps the real part of a complex value."""
    with np.errstate(over="ignore"):
        return (values if np.dtype(dtype).kind == "c" else values.real).astype(dtype)


@first_phase
def aclnnAddGetWorkspaceSize(
    self: aclTensor, other: aclTensor, alpha: aclScalar, out: aclTensor
) -> Planned:
    """out = self + alpha * other, with broadcasting."""
    check_alive(aclScalar, alpha=alpha)
    check_operands(FLOATS, _ANY_RANK, self=self, other=other, out=out)
    check_output("out", out, _broadcast("shapes", self.shape, other.shape))
    add = _Kernel("add", [prod(out.shape)], out)
    scale = _Kernel("mul", [prod(out.shape)], out) if alpha.value != 1 else None

    def work(a: np.ndarray, b: np.ndarray) -> Results:
        a, b, scale_us = np.broadcast_to(a, out.shape), np.broadcast_to(b, out.shape), 0.0
        if scale:
            factors = np.broadcast_to(_stored(alpha.value, out.dtype), out.shape)
            [b], scale_us = scale(b, factors, to_workspace=True)
        results, add_us = add(a, b)
        return results, scale_us + add_us

    expanded = (self.shape != out.shape) + (other.shape != out.shape) + bool(scale)
    inputs = {"self": self, "other": other}
    return planned("Add", inputs, {"out": out}, work, expanded * size_bytes(out))


def _stored(value: float, dtype: str) -> np.ndarray:
    if dtype != "bfloat16":
        return np.array(value, dtype)
    bits = int(np.float32(value).view(np.uint32))
    return np.array((bits + 0x7FFF + (bits >> 16 & 1)) >> 16, np.uint16)  # to nearest, ties to even


@first_phase
def aclnnSoftmaxGetWorkspaceSize(self: aclTensor, dim: int, out: aclTensor) -> Planned:
    check_operands(FLOATS, _ANY_RANK, self=self, out=out)
    check_output("out", out, self.shape)
    shape = self.shape or (1,)
    valid = isinstance(dim, int | np.integer) and -len(shape) <= dim < len(shape)
    require(valid, INVALID, f"dim {dim!r} is not an axis of {list(self.shape)}")
    axis = dim % len(shape)
    outer, inner = prod(shape[:axis]), prod(shape[axis + 1 :])
    kernel = _Kernel("softmax", [outer, shape[axis], *[inner] * (inner != 1)], out, axis=1)
    return planned("Softmax", {"self": self}, {"out": out}, kernel, kernel.scratch_bytes)


@first_phase
def aclnnMatmulGetWorkspaceSize(
    self: aclTensor, mat2: aclTensor, out: aclTensor, cubeMathType: int
) -> Planned:
    """Shapes combine as in NumPy's matmul."""
    check_operands(FLOATS, _ANY_RANK, self=self, mat2=mat2, out=out)
    message = f"cubeMathType is {cubeMathType!r}; 0 and 1 are offered, and keep the dtype"
    require(cubeMathType in (0, 1), INVALID, message)
    require(self.shape and mat2.shape, INVALID, "self and mat2 need at least one axis")
    left = self.shape if len(self.shape) > 1 else (1, *self.shape)
    right = mat2.shape if len(mat2.shape) > 1 else (*mat2.shape, 1)
    (m, k), n = left[-2:], right[-1]
    require(k == right[-2], INVALID, f"self has {k} columns, but mat2 has {right[-2]} rows")
    batch = _broadcast("batch axes", left[:-2], right[:-2])
    check_output("out", out, [*batch, *[m] * (left == self.shape), *[n] * (right == mat2.shape)])
    kernel = _Kernel("matmul", [prod(batch), m, k, n], out)

    def work(a: np.ndarray, b: np.ndarray) -> Results:
        return kernel(
            np.broadcast_to(a.reshape(left), (*batch, m, k)),
            np.broadcast_to(b.reshape(right), (*batch, k, n)),
        )

    inputs = {"self": self, "mat2": mat2}
    return planned("Matmul", inputs, {"out": out}, work, kernel.scratch_bytes)


aclnnQr, aclnnAdd = second_phase("Qr"), second_phase("Add")
aclnnSoftmax, aclnnMatmul = second_phase("Softmax"), second_phase("Matmul")
