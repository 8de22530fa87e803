"""What a launch's own times say of a problem that it may have computed."""

from dataclasses import dataclass

from farm.device_sim import Profile
from farm.kernels.forecasting import cube_macs_per_cycle
from farm.ops.base import Op
from farm.ops.case import Case

# A product keeps the cube busy for up to this many times what its arithmetic needs, and a board
# may be as much faster than its chip profile.
_SLACK = 1.25
_LEAST_TELLING_ROWS = 128  # fewer are padded to whole fractals, which hides the true arithmetic


@dataclass(frozen=True)
class Evidence:
    profile: Profile
    duration_us: float
    cube_us: float  # aic_mac_time, the mean over the blocks; 0 if the file lacks it
    blocks: int

    def rules_out(self, op: Op, case: Case) -> bool:
        """Whether the chip cannot do the case's arithmetic, or move its bytes, in these times."""
        uncached_bytes = op.minimum_bytes(case) - self.profile.l2_bytes
        memory_us = uncached_bytes / (self.profile.hbm_gb_per_s * 1e3)
        return memory_us > _SLACK * self.duration_us or (
            self._least_cube_us(op, case) > _SLACK * (self.cube_us or self.duration_us)
        )

    def confirms(self, op: Op, case: Case, rows: int) -> bool:
        """Whether the cube was busy for as long as the case needs. Its products have `rows`."""
        is_telling = rows >= _LEAST_TELLING_ROWS and not self.rules_out(op, case)
        return is_telling and 0 < self.cube_us <= _SLACK * self._least_cube_us(op, case)

    def _least_cube_us(self, op: Op, case: Case) -> float:
        chip = self.profile
        dtype = "int8" if case.params.get("scheme") == "w8a8" else case.dtype
        macs_per_cycle = cube_macs_per_cycle(chip, dtype)
        cores = min(self.blocks or chip.cube_cores, chip.cube_cores)
        return op.flops(case) / (2 * macs_per_cycle * cores * chip.clock_mhz)
