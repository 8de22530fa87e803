"""How much room a tile takes, which is often more than its elements.

The vector unit starts each row on a 32 B block, and a copy with a stride between its elements gives
each of them a block. Tiles that meet in one instruction must be laid out alike, so both spread.
"""

from math import prod

from farm.blocks import layout
from farm.blocks.groups import Groups
from farm.blocks.ir import Op, Region, Value
from farm.blocks.recipes import element_stride
from farm.blocks.rewriting import carried
from farm.blocks.simplify import is_uniform
from farm.device_sim import isa
from farm.device_sim.scalars import ceil_div, round_up

_BLOCK_BITS = 8 * isa.BLOCK_BYTES


def bits_of(tile: Value) -> int:
    return 1 if tile.dtype == "bool" else 8 * tile.element_bytes


def rows_and_columns(tile: Value) -> tuple[int, int]:
    *outer, columns = layout.squeezed(tile.shape) or (1,)
    return prod(outer), columns


def padded_bytes(tile: Value) -> int:
    """With every row in whole blocks."""
    rows, columns = rows_and_columns(tile)
    return rows * ceil_div(columns * bits_of(tile), _BLOCK_BITS) * isa.BLOCK_BYTES


def dense_bytes(tile: Value) -> int:
    return ceil_div(tile.size * bits_of(tile), _BLOCK_BITS) * isa.BLOCK_BYTES


def fractal_bytes(tile: Value, memory: str) -> int:
    *outer, rows, columns = tile.shape
    width = isa.FRACTAL_ROWS if memory == "l0c" else isa.BLOCK_BYTES // tile.element_bytes
    elements = prod(outer) * round_up(rows, isa.FRACTAL_ROWS) * round_up(columns, width)
    return elements * tile.element_bytes


def moves_pairs(op: Op) -> bool:
    """Whether an access to every other element is made as a dense one of twice the size."""
    assert op.access
    return element_stride(op) == 2 and not (op.access.starts[-1] or op.access.stops[-1])


def wraps_to_bytes(op: Op) -> bool:
    if op.kind != "cast" or op.operands[0].is_float or op.options.get("rounding") == "in_range":
        return False
    return bits_of(op.result) == 8 < bits_of(op.operands[0])


def _has_gaps(op: Op) -> bool:
    """Whether the rows of an access may not follow each other in memory."""
    access = op.access
    assert access
    *outer, last = [axis for axis, size in enumerate(op.shape) if size > 1] or [0]
    is_cut = access.starts[last] or access.stops[last] or access.indices
    return bool(outer and (is_cut or access.strides[outer[-1]].number != op.shape[last]))


class Padding:
    """The room of the tiles in UB."""

    def __init__(self, region: Region) -> None:
        self._alike: Groups[Value] = Groups()
        self._by_rows: list[Value] = []
        self._strided: list[Value] = []
        self._least_bytes: dict[Value, int] = {}
        for op in region.walk():
            self._note(op)
        unaligned = (x for x in self._by_rows if padded_bytes(x) > dense_bytes(x))
        self._padded = {self._alike.root(x) for x in unaligned if x.dtype != "bool"}
        # What is loaded for the cube is rearranged as it is copied, whatever its strides.
        sent = (op.operands[0] for op in region.walk() if op.kind == "send")
        self._spread = set(map(self._alike.root, self._strided)) - set(map(self._alike.root, sent))

    def is_spread(self, tile: Value) -> bool:
        return self._alike.root(tile) in self._spread

    def is_padded(self, tile: Value) -> bool:
        return self._alike.root(tile) in self._padded

    def stretch(self, tile: Value) -> int:
        """How many times longer an instruction takes over it than over a dense tile."""
        return _BLOCK_BITS // max(16, bits_of(tile)) if self.is_spread(tile) else 1

    def room_bytes(self, tile: Value, dtype: str = "") -> int:
        """That of the tile, or of one like it that has another dtype."""
        shaped = Value(dtype, tile.shape) if dtype else tile
        if self.is_spread(tile):
            return tile.size * isa.BLOCK_BYTES
        size_bytes = padded_bytes(shaped) if self.is_padded(tile) else dense_bytes(shaped)
        return max(size_bytes, self._least_bytes.get(shaped, 0))

    def _join(self, values: list[Value]) -> None:
        self._alike.join([x for x in values if not is_uniform(x)])

    def _note(self, op: Op) -> None:
        if op.regions:
            for same, sources in carried(op):
                self._join([*same, *sources])
        elif op.access:
            self._note_access(op)
        elif op.operands and op.results and op.result.shape and "is_address" not in op.options:
            self._note_computing(op, op.operands[0], op.result)

    def _note_access(self, op: Op) -> None:
        assert op.access
        if not op.shape:
            return
        tile, stride = (op.results or op.operands)[0], element_stride(op)
        if stride is None or (stride > 1 and op.kind != "load" and not moves_pairs(op)):
            self._strided.append(tile)
        elif _has_gaps(op):
            self._by_rows.append(tile)

    def _note_computing(self, op: Op, x: Value, result: Value) -> None:
        if op.kind in ("map", "cast", "reshape", "bitcast"):
            self._join([*op.operands, result])
            if op.kind == "map" and any(map(layout.repeated_axes, op.operands)):
                self._by_rows.append(result)
            reduced = x.op.options["axis"] if x.op and x.kind == "reduce" else None
            axes = [axis for axis in range(len(x.shape)) if axis != reduced]
            if wraps_to_bytes(op) and len(axes) > 1 and x.shape[-1] > 1:
                self._in_squares(x, axes[-2], isa.BLOCK_BYTES)
                self._in_squares(result, axes[-2], isa.BLOCK_BYTES)
        elif op.kind == "broadcast":
            if not is_uniform(x) and x.shape[-1] == result.shape[-1] > 1:
                self._join([x, result])
        elif op.kind == "copy":
            last, side = len(x.shape) - 1, isa.BLOCK_BYTES // x.element_bytes
            if x.op and x.kind == "permute" and (order := x.op.options["axes"])[-1] != last:
                self._in_squares(x.op.operands[0], order[-1], side)
                self._in_squares(result, order.index(last), side)
            elif x.kind == "broadcast":
                self._join([x, result])
        elif op.kind in ("slice", "insert"):
            if op.kind == "insert":
                self._join([x, result])
            if not layout.is_pairing(op):
                self._by_rows.append(result)
        elif not op.options.get("has_rows"):
            self._by_rows.append(x)
            if op.kind != "reduce" or op.options["axis"] < len(x.shape) - 1:
                self._join([x, result])

    def _in_squares(self, tile: Value, axis: int, side: int) -> None:
        """A transposition of an axis with the last one moves whole squares.

        A cast that wraps to 8 bits is made of two transpositions.
        """
        *sizes, columns = tile.shape
        sizes[axis] = round_up(sizes[axis], side)
        row_bytes = round_up(columns * tile.element_bytes, isa.BLOCK_BYTES)
        self._least_bytes[layout.holder_of(tile)] = prod(sizes) * row_bytes
