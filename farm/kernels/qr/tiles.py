"""The tiles of the blocked QR kernel."""

from collections.abc import Iterator
from itertools import product
from math import log2, prod

from farm.device_sim import Profile, Program, RuleViolation, isa
from farm.device_sim.scalars import ceil_div
from farm.kernels.ai_cpu import AiCpuKernel
from farm.kernels.qr.householder import householder_qr
from farm.kernels.qr.kernel import blocked_qr
from farm.kernels.tiled import TiledKernel
from farm.ops.case import Case
from farm.ops.qr.factorisation import QR, q_columns
from farm.ops.tile_forms import NamedTileForm, Tile


class BlockedQr(TiledKernel):
    tile_form = NamedTileForm(
        ("panel", "i", "j"),
        "for blocked: panel width, then an update's rows (i), columns (j): [16, 64, 64]",
        "not a qr tile: give [panel, rows, columns]",
        cuts=("panel", "rows", "columns"),
    )
    max_auto_tiles = 24

    def loop_axes(self, rank: int) -> str:
        return "j"  # each panel needs the one before, which leaves no order to choose

    def program(self, case: Case, profile: Profile) -> Program:
        if case.dtype != "float32":
            raise RuleViolation(
                "kernel_dtype", f"the blocked kernel takes float32 only; {case.dtype} needs aicpu"
            )
        return super().program(case, profile)

    def tile_count(self, case: Case) -> int:
        *batch, m, n = case.shape
        panel, rows, columns = case.tile
        k, strips = min(m, n), ceil_div(n, columns) + ceil_div(q_columns(case), columns)
        updates = ceil_div(k, panel) * strips * (2 + ceil_div(m, rows))
        copies = ceil_div(m, 32) * ceil_div(n + q_columns(case), 128)
        return int(prod(batch) * (updates + copies + k * (8 + m * min(panel, k) // 8192)))

    def repairs(self, case: Case) -> Iterator[Tile]:
        """For each panel width, ever smaller update tiles."""
        if case.dtype != "float32":
            return
        unit = isa.FRACTAL_ROWS
        panel, *update = _clipped(case, case.tile)
        while panel:
            rows, columns = (max(unit, size // unit * unit) for size in update)
            yield panel, rows, columns
            while max(rows, columns) > unit:
                if rows > columns:
                    rows = max(unit, rows // 2 // unit * unit)
                else:
                    columns = max(unit, columns // 2 // unit * unit)
                yield panel, rows, columns
            panel //= 2

    def candidate_tiles(self, case: Case, profile: Profile) -> Iterator[Tile]:
        """The widest panels that suit UB, with strips narrow enough to occupy the cube cores."""
        *batch, m, n = case.shape
        fitting = [1 << power for power in range(7) if 4 * m << power < profile.ub_bytes]
        tiles = product(fitting[-4:] or [1], (32, 64, 128, 256), (16, 32, 64, 128))
        strip = min(128, max(16, prod(batch) * n / profile.cube_cores))

        def cost(tile: Tile) -> tuple[float, Tile]:
            return sum(abs(log2(a / b)) for a, b in zip(tile, (16, 128, strip), strict=True)), tile

        return iter(sorted({_clipped(case, tile) for tile in tiles}, key=cost))


def _clipped(case: Case, tile: Tile) -> Tile:
    m, n = case.shape[-2:]
    wholes = (min(m, n), m, max(n, q_columns(case)))
    return tuple(max(1, min(size, whole)) for size, whole in zip(tile, wholes, strict=True))


_BLOCKED = BlockedQr(QR, "blocked", blocked_qr)
KERNELS = (AiCpuKernel("aicpu", householder_qr, like=_BLOCKED), _BLOCKED)
