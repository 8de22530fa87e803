"""What the kernels share. They run under the farm and under the real PyPTO alike.

A case is a function that gives a kernel and the tensors to launch it on.
"""

import pypto
import torch

BF16, FP16, FP32 = pypto.DT_BF16, pypto.DT_FP16, pypto.DT_FP32
INT8, INT32 = pypto.DT_INT8, pypto.DT_INT32
_TORCH = {
    BF16: torch.bfloat16,
    FP16: torch.float16,
    FP32: torch.float32,
    INT8: torch.int8,
    INT32: torch.int32,
}


def of(dtype):
    """An annotation. PyPTO needs one object for each parameter."""
    return pypto.Tensor([], dtype)


def tensors(dtype, *shapes):
    return [torch.ones(shape, dtype=_TORCH[dtype]) for shape in shapes]


def counting(*shape):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.int32).reshape(shape)


def normed(x, gamma):
    wide = pypto.cast(x, FP32)
    mean = pypto.sum(wide * wide * (1 / x.shape[-1]), -1, keepdim=True)
    return wide / pypto.sqrt(mean + 1e-6) * pypto.cast(gamma, FP32)


def quantised(x):
    scale = pypto.amax(pypto.abs(x), -1, keepdim=True) / 127.0
    whole = pypto.cast(x / scale, INT32, pypto.CastMode.CAST_RINT)
    return pypto.cast(pypto.cast(whole, FP16), INT8, pypto.CastMode.CAST_TRUNC), scale


def silu(x):
    return x / (pypto.exp(x * -1.0) + 1.0)


def rotated(x, cos, sin):
    """Rope, on the halves of the last axis."""
    shape, start = [*x.shape[:-1], x.shape[-1] // 2], [0] * (x.dim - 1)
    low, high = pypto.view(x, shape, [*start, 0]), pypto.view(x, shape, [*start, shape[-1]])
    return x * cos + pypto.concat([high * -1.0, low], -1) * sin
