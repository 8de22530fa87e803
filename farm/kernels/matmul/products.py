"""The kernels of the matrix products: plain, quantised and grouped."""

from farm.device_sim import Builder, View
from farm.kernels.handover import HALVES
from farm.kernels.matmul.kernel import tiled_matmul
from farm.kernels.matmul.tiles import MatmulKernel
from farm.kernels.vector.library import LIBRARY
from farm.kernels.vector.tiling import cores_for
from farm.ops.case import Case
from farm.ops.grouped_matmul import GROUPED_MATMUL
from farm.ops.matmul import MATMUL
from farm.ops.quant_matmul import QUANT_MATMUL


def _with_vector_cores(builder: Builder, case: Case, *tensors: View) -> None:
    """The vendor's times fit a launch of both kinds of core, even where only the cube has work."""
    tiled_matmul(builder, case, *tensors)
    cubes = cores_for(builder, case, "cube", builder.core_count("cube"))
    with builder.cores("vector", min(HALVES * cubes, builder.core_count("vector"))):
        pass


_GROUPED = MatmulKernel(GROUPED_MATMUL, "tiled", tiled_matmul)
KERNELS = (
    MatmulKernel(MATMUL, "tiled", tiled_matmul),
    MatmulKernel(QUANT_MATMUL, "tiled", tiled_matmul),
    _GROUPED,
    MatmulKernel(GROUPED_MATMUL, LIBRARY, _with_vector_cores, like=_GROUPED),
)
