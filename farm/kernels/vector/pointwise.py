"""The arithmetic of the elementwise ops, one tile at a time."""

from collections.abc import Callable
from functools import partial
from math import pi, sqrt

from farm.device_sim import Builder, Profile, View
from farm.kernels.vector.elementwise import ElementwiseKernel
from farm.ops.case import Case
from farm.ops.vector.pointwise import OPS


def _instruction(function: str) -> Callable[..., None]:
    return lambda builder, *tiles: builder.vector(function, *tiles)


def logistic(builder: Builder, out: View, x: View, *, times_x: bool) -> None:
    builder.vector("neg", out, x)
    builder.vector("exp", out, out)
    builder.vector("add", out, out, 1.0)
    builder.vector("div", out, x if times_x else 1.0, out)


def swiglu(builder: Builder, out: View, gate: View, up: View) -> None:
    logistic(builder, out, gate, times_x=True)
    builder.vector("mul", out, out, up)


def geglu(builder: Builder, out: View, gate: View, up: View) -> None:
    """(1 + tanh(y)) / 2 is 1 / (1 + exp(-2y)), which takes fewer steps and does not cancel."""
    factor = -2 * sqrt(2 / pi)
    builder.vector("mul", out, gate, gate)
    builder.vector("mul", out, out, factor * 0.044715)
    builder.vector("add", out, out, factor)
    builder.vector("mul", out, out, gate)
    builder.vector("exp", out, out)
    builder.vector("add", out, out, 1.0)
    builder.vector("div", out, gate, out)
    builder.vector("mul", out, out, up)


def _gelu(builder: Builder, out: View, x: View) -> None:
    builder.vector("mul", out, x, 1 / sqrt(2))
    builder.vector("erf", out, out)
    builder.vector("add", out, out, 1.0)
    builder.vector("mul", out, out, 0.5)
    builder.vector("mul", out, out, x)


class _PointwiseKernel(ElementwiseKernel):
    def fuses_steps(self, case: Case, chip: Profile) -> bool:
        """A 950 runs a tile's whole chain of steps in its registers."""
        return chip.is_950 and case.params["dispatch"] == "static"


class _CastKernel(_PointwiseKernel):
    def works_in_float32(self, case: Case) -> bool:
        return False


_COMPUTES: dict[str, Callable[..., None]] = {
    **{name: _instruction(name) for name in ("add", "sub", "mul", "div", "relu", "exp")},
    "maximum": _instruction("max"),
    "cast": _instruction("copy"),
    "gelu": _gelu,
    "sigmoid": partial(logistic, times_x=False),
    "silu": partial(logistic, times_x=True),
}
KERNELS = tuple(
    (_CastKernel if op.name == "cast" else _PointwiseKernel)(op, _COMPUTES[op.name]) for op in OPS
)
