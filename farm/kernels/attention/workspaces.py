"""Where attention's cube and vector cores meet, and the signals that they send each other.

Scores and products go from the cube to the vector cores, and weights come back. The tiles of a
step use slot `turn % SLOTS`. By the time that one is written again, the signals show it to be free.
"""

from collections.abc import Sequence
from math import sqrt

from farm.device_sim import Builder, View, minimum
from farm.device_sim.scalars import Int, ceil_div
from farm.device_sim.views import Buffer
from farm.kernels.attention.buffers import SLOTS, l1_specs, ub_specs
from farm.kernels.attention.division import Division
from farm.kernels.handover import HALVES
from farm.ops.case import Case

READY = {"scores": 0, "product": 1}
WEIGHTS_READY = 2  # this flag and the next, one for each half


class Workspaces:
    """Tiles pass through small tensors in global memory, which stay in L2."""

    is_direct = False
    cube_pipe = vector_pipe = "mte2"  # the pipes that wait for the other side's signal

    def __init__(self, builder: Builder, case: Case, division: Division) -> None:
        self.builder, self.case, self.division = builder, case, division
        self.scale = 1 / sqrt(division.sizes.head_size)
        by_row = (division.cores, SLOTS, division.rows)
        tensors = {
            "scores": (division.keys, "float32"),
            "weights": (division.keys, case.dtype),
            "product": (division.sizes.v_size, "float32"),
        }
        self._tensors = {
            name: builder.tensor(name, (*by_row, width), dtype)
            for name, (width, dtype) in tensors.items()
            if not self.is_direct
        }

    def place_in_l1(self) -> list[Buffer]:
        """Place the L1 buffers that the vector cores write into directly, if there are any."""
        return []

    def place_in_ub(self) -> list[Buffer]:
        """Place the UB buffers that the cube writes into directly, if there are any."""
        return []

    def send_sums(self, name: str, cube: Int, turn: Int, column: Int, sums: View) -> None:
        self.builder.copy(
            self._tensors[name].window((cube, turn % SLOTS, 0, column), sums.shape), sums
        )

    def send_weights(self, cube: Int, turn: Int, row: Int, weights: View) -> None:
        place = self._tensors["weights"].window((cube, turn % SLOTS, row, 0), weights.shape)
        self.builder.copy(place, weights)

    def receive(self, buffer: Buffer, cube: Int, turn: Int, row: Int, shape: Sequence[Int]) -> View:
        """The rows from `row` on of the tile that has the buffer's name."""
        tile, tensor = buffer.next(shape), self._tensors[buffer.allocation.name]
        self.builder.copy(tile, tensor.window((cube, turn % SLOTS, row, 0), shape))
        return tile


class DirectPaths(Workspaces):
    """The cube writes into its vector cores' UB, scaling scores as they go. They write to L1."""

    is_direct = True
    cube_pipe, vector_pipe = "mte1", "vec"
    _in_ub: dict[str, View]

    def place_in_l1(self) -> list[Buffer]:
        # The vector cores have yet to place their tiles, and will put these first in UB.
        address, self._in_ub = 0, {}
        for spec in ub_specs(self.case, self.division):
            if spec.name in READY:
                shape = (SLOTS, *spec.padded_shape("ub"))
                tile = self.builder.tile_at(spec.name, "ub", address, shape, spec.dtype)
                self._in_ub[spec.name] = tile
                address += SLOTS * spec.slot_bytes("ub")
        (self._weights,) = self.builder.buffers(
            "l1", l1_specs(self.case, self.division)[-1:], SLOTS
        )
        return [self._weights]

    def place_in_ub(self) -> list[Buffer]:
        specs = [spec for spec in ub_specs(self.case, self.division) if spec.name in READY]
        return [
            self.builder.buffer(spec.name, "ub", spec.shape, spec.dtype, SLOTS) for spec in specs
        ]

    def send_sums(self, name: str, cube: Int, turn: Int, column: Int, sums: View) -> None:
        (rows, columns), share = sums.shape, self.division.share
        for half in self.builder.loop(ceil_div(rows, share)):
            shape = (minimum(share, rows - half * share), columns)
            to = self._in_ub[name].window((turn % SLOTS, 0, column), shape)
            self.builder.copy(
                to.on_core(cube * HALVES + half),
                sums.window((half * share, 0), shape),
                scale=self.scale if name == "scores" else None,
            )

    def send_weights(self, cube: Int, turn: Int, row: Int, weights: View) -> None:
        with self.builder.when(weights.shape[0] > 0):
            to = self._weights.slot(turn % SLOTS).window((row, 0), weights.shape)
            self.builder.copy(to.on_core(cube), weights)

    def receive(self, buffer: Buffer, cube: Int, turn: Int, row: Int, shape: Sequence[Int]) -> View:
        return buffer.slot(turn % SLOTS, shape)
