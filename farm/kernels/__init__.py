"""The built-in kernels: how each op is computed on a simulated device."""

from collections.abc import Mapping
from importlib import import_module

from farm.kernels.ai_cpu import AiCpuKernel
from farm.kernels.kernel import Kernel
from farm.kernels.simulation import SimulatedKernel
from farm.kernels.tiled import TiledKernel
from farm.ops.base import Op
from farm.ops.params import COMMON_CHOICES, Param, by_name

# Each of these modules lists the kernels that it defines in its own `KERNELS`.
_MODULES = (
    "farm.kernels.vector.pointwise",
    "farm.kernels.vector.halves",
    "farm.kernels.vector.rope",
    "farm.kernels.vector.softmax",
    "farm.kernels.vector.reductions",
    "farm.kernels.vector.norms",
    "farm.kernels.vector.dynamic_quant",
    "farm.kernels.vector.fused_quant",
    "farm.kernels.vector.transpose",
    "farm.kernels.vector.fill",
    "farm.kernels.matmul.products",
    "farm.kernels.attention.tiles",
    "farm.kernels.attention.library",
    "farm.kernels.indexer.tiles",
    "farm.kernels.attention.recurrent",
    "farm.kernels.qr.tiles",
    "farm.kernels.links",
)

_BY_OP: dict[str, dict[str, SimulatedKernel]] = {}
for _module in _MODULES:
    for _kernel in import_module(_module).KERNELS:
        _kernel.module = _module
        _BY_OP.setdefault(_kernel.op.name, {})[_kernel.name] = _kernel


def kernels_of(op: Op) -> Mapping[str, SimulatedKernel]:
    """The op's built-in kernels by name, with the default first. A user's own op has none."""
    return _BY_OP.get(op.name, {})


def tiled_of(op: Op) -> TiledKernel:
    """The first kernel for the AI cores. All kernels of the op spell tiles as it does."""
    return next(each for each in _BY_OP[op.tiled_like].values() if isinstance(each, TiledKernel))


def swept_of(op: Op) -> Kernel:
    """The kernel whose axes a sweep of this built-in op has, even if the op has no tiles."""
    return next(iter(kernels_of(op).values())).swept_like


def params_of(op: Op) -> Mapping[str, Param]:
    """All that a sweep of this op may set: the problem's params, and its kernels' choices."""
    if kernels_of(op):
        return swept_of(op).params
    return by_name(*op.problem_params.values(), *COMMON_CHOICES)


def ai_cpu_kernels_of(op: Op) -> list[str]:
    return [name for name, kernel in kernels_of(op).items() if isinstance(kernel, AiCpuKernel)]
