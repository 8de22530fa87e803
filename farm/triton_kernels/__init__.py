"""The built-in kernels under `target: triton`. Each is one file of `sources/`.

They lie above the front ends, whose parser they use. That loads only when a case needs it.
"""

from farm.kernels import kernels_of
from farm.kernels.kernel import Kernel
from farm.kernels.targets import TRITON
from farm.ops.case import Case


def kernel_for(kernel: Kernel, case: Case) -> Kernel:
    """The kernel that runs the case in this one's name. If the op has no source, it refuses."""
    if kernel.target(case) is not TRITON or TRITON.why_no_kernel(kernel.op, case.params):
        return kernel
    if kernel is not next(iter(kernels_of(kernel.op).values()), None):
        return kernel
    from farm.triton_kernels.kernel import triton_kernel

    return triton_kernel(kernel.op)
