"""The kernels of the matrix products: plain, quantised and grouped."""

from collections.abc import Iterator

from farm.device_sim import Builder, Profile, View, isa
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import ceil_div
from farm.kernels.handover import HALVES
from farm.kernels.matmul.division import ACCUMULATOR_BYTES
from farm.kernels.matmul.kernel import tiled_matmul
from farm.kernels.matmul.tiles import MatmulKernel
from farm.kernels.vector.library import LIBRARY
from farm.kernels.vector.tiling import cores_for
from farm.ops.case import Case
from farm.ops.products.grouped_matmul import GROUPED_MATMUL
from farm.ops.products.matmul import MATMUL
from farm.ops.products.matmul_product import Product
from farm.ops.products.quant_matmul import QUANT_MATMUL
from farm.ops.tile_forms import Tile

_LIBRARY_TILE_WIDTH = 256
_LEAST_BUSY_SHARE = 1 / 8


def _with_vector_cores(builder: Builder, case: Case, *tensors: View) -> None:
    """The vendor's times fit a launch of both kinds of core, even where only the cube has work."""
    tiled_matmul(builder, case, *tensors)
    cubes = cores_for(builder, case, "cube", builder.core_count("cube"))
    with builder.cores("vector", min(HALVES * cubes, builder.core_count("vector"))):
        pass


class _GroupedLibraryKernel(MatmulKernel):
    """The groups' sizes reach the vendor's kernel on the device, after its host has chosen a tile.

    So it takes the same one whatever they are: as many rows as L0C holds, a fixed width, and the
    deepest panels that leave room for two. Only a product that would leave most cores idle, or a
    chip that refuses that tile, gets the likeliest of the usual ones.
    """

    max_auto_tiles = 1

    def candidate_tiles(self, case: Case, profile: Profile) -> Iterator[Tile]:
        element_bytes, width = DTYPES[Product.of(case).dtype].size_bytes, _LIBRARY_TILE_WIDTH
        height = max(isa.FRACTAL_ROWS, profile.l0c_bytes // (ACCUMULATOR_BYTES * width))
        k0 = max(isa.BLOCK_BYTES, profile.l0b_bytes // (2 * width)) // element_bytes
        steps = profile.l1_bytes // (2 * (height + width) * k0 * element_bytes)
        groups, m, _, n = case.shape
        tiles = max(groups, ceil_div(m, height)) * ceil_div(n, width)
        if tiles >= _LEAST_BUSY_SHARE * profile.cube_cores:
            for doublings in reversed(range(steps.bit_length())):
                yield (height, height), (k0, k0 << doublings), (width, width)
        yield from super().candidate_tiles(case, profile)


_GROUPED = MatmulKernel(GROUPED_MATMUL, "tiled", tiled_matmul)
KERNELS = (
    MatmulKernel(MATMUL, "tiled", tiled_matmul),
    MatmulKernel(QUANT_MATMUL, "tiled", tiled_matmul),
    _GROUPED,
    _GroupedLibraryKernel(GROUPED_MATMUL, LIBRARY, _with_vector_cores, like=_GROUPED),
)
