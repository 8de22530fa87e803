"""The built-in kernels of the toolchains whose language the farm runs.

Each is one plain source file, which the farm simulates and a board's script holds. They lie above
the front ends, which load only when a case needs one.
"""

from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from farm.kernels import kernels_of, tiled_of
from farm.kernels.kernel import Kernel
from farm.kernels.targets import PYPTO, TRITON, Target
from farm.ops.base import Op
from farm.ops.case import Case

if TYPE_CHECKING:
    from farm.source_kernels.kernel import SourceKernel

_CLASSES: dict[Target, str] = {
    PYPTO: "farm.source_kernels.pypto.kernel:PyptoKernel",
    TRITON: "farm.source_kernels.triton.kernel:TritonKernel",
}


@cache
def source_kernel(target: Target, op: Op) -> "SourceKernel":
    return resolve_name(_CLASSES[target])(op)


def kernel_for(kernel: Kernel, case: Case) -> Kernel:
    """The kernel that runs the case in this one's name. If the op has no source, it refuses."""
    target, op = kernel.target(case), kernel.op
    if target not in _CLASSES or target.why_no_kernel(op, {}):
        return kernel
    return source_kernel(target, op) if kernels_of(op) and kernel is tiled_of(op) else kernel
