"""Products on the cube, and what passes between it and its vector cores."""

from farm.blocks.emitting.core import Core
from farm.blocks.emitting.places import Place, by_instruction, shifted
from farm.blocks.ir import Op, Value
from farm.device_sim import View, isa
from farm.device_sim.program import Allocation
from farm.device_sim.scalars import Int, clipped
from farm.device_sim.steered import SteeredBuilder

_SLOTS = 2  # of L0A and L0B
_LONGEST_SIDE = 256  # of the part of a product that one instruction makes
# Each of a block's vector cores has its own flag of each kind.
_TO_VECTOR_FULL, _TO_VECTOR_FREE, _TO_CUBE_FULL, _TO_CUBE_FREE, _ARRIVED, _RELEASED = range(
    0, 12, 2
)


class Products:
    """Cuts each product for L0A and L0B, whose halves take turns."""

    def __init__(self, core: Core) -> None:
        builder, self._core = core.builder, core
        self._rotor, self._halves = builder.rotor(_SLOTS), {}
        for memory in ("l0a", "l0b"):
            half_bytes = builder.profile.capacity_bytes(memory) // _SLOTS
            builder.allocate(
                Allocation("operand", memory, (half_bytes,), "uint8", _SLOTS, half_bytes)
            )
            self._halves[memory] = half_bytes, builder.new_locks(_SLOTS)

    def emit(self, op: Op) -> View:
        core, builder = self._core, self._core.builder
        result = core.places.tile(op.result, "mac")
        (m, k), n = op.operands[0].shape[-2:], op.result.shape[-1]
        element_bytes = op.operands[0].element_bytes
        m0, n0 = min(m, _LONGEST_SIDE), min(n, _LONGEST_SIDE)
        depth = min(self._halves["l0a"][0] // m0, self._halves["l0b"][0] // n0) // element_bytes
        k0 = min(k, max(1, depth // isa.FRACTAL_ROWS * isa.FRACTAL_ROWS or depth))
        views = [result, core.view(op.operands[0]), core.view(op.operands[1])]
        for (c, a, b), _ in by_instruction(builder, views, len(op.result.shape) - 2, rank=2):
            for top in builder.loop(0, m, m0):
                for side in builder.loop(0, n, n0):
                    rows, columns = clipped(top, m0, m), clipped(side, n0, n)
                    for first in builder.loop(0, k, k0):
                        deep, slot = clipped(first, k0, k), self._rotor.next()
                        left = self._staged("l0a", slot, k0, a.window([top, first], [rows, deep]))
                        right = self._staged(
                            "l0b", slot, n0, b.window([first, side], [deep, columns])
                        )
                        sums = c.window([top, side], [rows, columns])
                        builder.mmad(sums, left, right, accumulate=1 if op.operands[2:] else first)
        return result

    def _staged(self, memory: str, slot: Int, pitch: int, source: View) -> View:
        half_bytes, lock = self._halves[memory]
        offset = slot * (half_bytes // Value(source.dtype).element_bytes)
        staged = View(memory, source.dtype, source.shape, (pitch, 1), offset, lock=slot + lock)
        self._core.builder.copy(staged, source)
        return staged


class Link:
    """One core's end of the way between a cube and its vector cores.

    Both sides meet the channels in the same order, so one count of full slots, and one of free
    ones, serves all channels of a direction.
    """

    def __init__(
        self, core: Core, ops: list[Op], workspaces: dict[int, View], is_cube: bool, cube: Int,
        half: Int, halves: int, slots: int,
    ) -> None:  # fmt: skip
        """`cube` numbers the block's cube core, and `half` a vector core among its `halves`."""
        self._core, self._workspaces, self._is_cube = core, workspaces, is_cube
        self._cube, self._half, self._halves = cube, half, halves
        channels = [op.options["channel"] for op in ops if op.kind in ("send", "receive")]
        self._rotors = {channel: core.builder.rotor(slots) for channel in channels}
        for _ in range(slots):
            self._signal("scalar", _TO_CUBE_FREE if is_cube else _TO_VECTOR_FREE)

    @staticmethod
    def declare(
        builder: SteeredBuilder, cube_ops: list[Op], cubes: int, slots: int
    ) -> dict[int, View]:
        """A workspace for each channel, with slots for each cube."""
        return {
            op.options["channel"]: builder.tensor(
                x.name or "workspace", (cubes, slots, *x.shape), x.dtype
            )
            for op in cube_ops
            if op.kind in ("send", "receive")
            for x in (*op.operands, *op.results)
        }

    def _signal(self, pipe: str, flag: int) -> None:
        builder = self._core.builder
        for half in range(self._halves):
            if self._is_cube:
                builder.signal(pipe, flag, "vector", self._cube * self._halves + half)
            else:
                with builder.when(self._half == half):
                    builder.signal(pipe, flag + half, "cube", self._cube)

    def _wait(self, pipe: str, flag: int) -> None:
        for half in range(self._halves if self._is_cube else 1):
            self._core.builder.wait_signal(pipe, flag + half)

    def _slot(self, op: Op, tile: Value) -> View:
        whole, axis = self._workspaces[op.options["channel"]], op.options.get("cut_axis")
        rows = [self._half * size if a == axis else 0 for a, size in enumerate(tile.shape)]
        slot = shifted(
            whole, [self._cube, self._rotors[op.options["channel"]].next(), *rows], whole.shape
        )
        return slot.restride(tile.shape, whole.strides[2:], slot.offset)

    def _copy(self, to: View, source: View) -> None:
        if not to.shape or to.memory == source.memory:
            self._core.by_routine("scalar", 1, "copy", to, source)
            return
        for (part, source_part), _ in by_instruction(self._core.builder, [to, source]):
            self._core.builder.copy(part, source_part)

    def send(self, op: Op) -> None:
        tile = op.operands[0]
        pipe = "fixpipe" if self._is_cube else "mte3" if tile.shape else "scalar"
        self._wait(pipe, _TO_VECTOR_FREE if self._is_cube else _TO_CUBE_FREE)
        slot, source = self._slot(op, tile), self._core.view(tile)
        is_own = self._is_cube or op.options.get("cut_axis") is not None
        with self._core.builder.when(1 if is_own else self._half == 0):
            self._copy(slot, source)
        self._signal(pipe, _TO_VECTOR_FULL if self._is_cube else _TO_CUBE_FULL)

    def receive(self, op: Op) -> Place:
        core, tile = self._core, op.result
        pipe = "mte2" if tile.shape else "scalar"
        self._wait(pipe, _TO_CUBE_FULL if self._is_cube else _TO_VECTOR_FULL)
        slot = self._slot(op, tile)
        if tile.shape:
            self._copy(place := core.places.tile(tile, pipe), slot)
        else:
            place = core.scalar(slot)
        self._signal(pipe, _TO_CUBE_FREE if self._is_cube else _TO_VECTOR_FREE)
        return place

    def meet(self) -> None:
        self._core.builder.drain()
        if self._is_cube:
            self._wait("scalar", _ARRIVED)
            self._signal("scalar", _RELEASED)
        else:
            self._signal("scalar", _ARRIVED)
            self._wait("scalar", _RELEASED)
