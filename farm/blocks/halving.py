"""Shares the vector work of a kernel that multiplies between the cube's two vector cores.

Each takes half the rows of every product, and of all that is computed lane by lane with them. If
some op needs all of those rows at once, one core does everything.
"""

from collections.abc import Sequence

from farm.blocks.groups import Groups
from farm.blocks.ir import Op, Region, Value
from farm.blocks.recipes import element_stride
from farm.blocks.rewriting import Rewriter, carried
from farm.blocks.simplify import is_uniform

HALVES = 2
_OF_COMMON = ("iota", "load", "map", "cast", "broadcast")
_Axis = tuple[Value, int]


def halved(region: Region) -> Region | None:
    ops = list(region.walk())
    for_cube: set[Value] = set()  # what is sent, and the tiles that it is made of lane by lane
    for op in ops[::-1]:
        if op.kind == "send" or (op.kind in ("map", "cast") and op.result in for_cube):
            for_cube.update(op.operands)
    if any(_needs_one_core(op, for_cube) for op in ops):
        return None
    axes = _Axes(ops)
    handed = [op.result for op in ops if op.kind == "receive"]
    handed += [op.operands[0] for op in ops if op.kind == "send" and op.operands[0].number is None]
    pinned = set(map(axes.root, axes.pinned))
    chosen: set[_Axis] = set()
    for x in (x for x in handed if len(x.shape) > 1):
        free = [axes.root((x, axis)) for axis in range(len(x.shape)) if x.shape[axis] > 1]
        free = [root for root in free if root not in pinned]
        if not free:
            return None
        if chosen.isdisjoint(free):
            chosen.add(free[0])
    cut: dict[Value, int] = {}
    for value, axis in list(axes.parents):
        if axes.root((value, axis)) in chosen:
            if value in cut or value.shape[axis] % HALVES:
                return None
            cut[value] = axis
    return _Halving(cut, axes.common).run(region) if cut else None


def _needs_one_core(op: Op, for_cube: set[Value]) -> bool:
    """An atomic may run only once, and the compiler cuts only plain accesses."""
    if not op.access:
        return False
    if op.kind == "load":
        return bool(op.access.indices or (op.result in for_cube and element_stride(op) != 1))
    return bool(op.access.indices or (op.access.mask and op.shape) or op.results)


class _Axes(Groups[_Axis]):
    """Groups the axes that must be cut alike, and notes those that cannot be cut."""

    def __init__(self, ops: list[Op]) -> None:
        super().__init__()
        self.pinned: list[_Axis] = []
        # Both cores make these rows whole, since one may serve as a row and as a column.
        self.common: set[Value] = set()
        for op in ops:
            is_row = op.kind in _OF_COMMON and len(op.result.shape) == 1
            if is_row and all(is_uniform(x) or x in self.common for x in op.inputs):
                self.common.add(op.result)
        for op in ops:  # a loop comes before the rows that it yields, so all are found first
            if self.common.isdisjoint(op.results):
                self._link(op)

    def _is_cut_anew(self, value: Value) -> bool:
        return value.number is not None or value in self.common

    def _join(self, a: Value, a_axis: int, b: Value, b_axis: int) -> None:
        if not any(map(self._is_cut_anew, (a, b))) and a.shape[a_axis] == b.shape[b_axis] > 1:
            self.join([(a, a_axis), (b, b_axis)])

    def _join_all(self, values: Sequence[Value], but: int | None = None) -> None:
        tiles = [value for value in values if value.shape and not self._is_cut_anew(value)]
        for axis in range(len(tiles[0].shape) if tiles else 0):
            long = [tile for tile in tiles if tile.shape[axis] > 1]
            if axis == but:
                self.pinned += [(tile, axis) for tile in long]
            for tile in long[1:] if axis != but else ():
                self._join(long[0], axis, tile, axis)

    def _link(self, op: Op) -> None:
        values = [*op.inputs, *op.results]
        if op.regions:
            for same, sources in carried(op):
                self._join_all([*same, *sources])
        elif op.kind == "permute":
            for axis, old_axis in enumerate(op.options["axes"]):
                self._join(op.result, axis, op.operands[0], old_axis)
        elif op.kind == "reshape":
            old, new = ([(x, a) for a, size in enumerate(x.shape) if size > 1] for x in values)
            while old and new and old[0][0].shape[old[0][1]] == new[0][0].shape[new[0][1]]:
                self._join(*old.pop(0), *new.pop(0))
            self.pinned += old + new
        elif op.kind in ("slice", "insert", "print"):
            self.pinned += [(x, axis) for x in values for axis in range(len(x.shape))]
        else:
            self._join_all(values, op.options.get("axis"))


class _Halving(Rewriter):
    def __init__(self, cut: dict[Value, int], common: set[Value]) -> None:
        super().__init__()
        self._cut, self._common = cut, common
        self._half = self.make("half", "int64", ())  # which of the two cores this is

    def renewed(self, value: Value) -> Value:
        axis = self._cut.get(value)
        shape = tuple(size // HALVES if a == axis else size for a, size in enumerate(value.shape))
        return Value(value.dtype, shape, value.name)

    def _first_row(self, value: Value) -> Value:
        rows = self.constant(value.shape[self._cut[value]] // HALVES, "int64")
        return self.map("mul", self._half, rows)

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op.regions:
            return self._control(op)
        lead = next((x for x in (*op.results, *op.inputs) if x in self._cut), None)
        copy = op.mapped(lambda x: self._shaped_for(x, lead))
        if lead and copy.access:
            copy.access = self.skipping(copy.access, self._cut[lead], self._first_row(lead))
        if op.kind in ("send", "receive"):
            copy.options = op.options | {"cut_axis": self._cut[lead] if lead else None}
        copy.results = list(map(self.renewed, op.results))
        if op.kind in ("store", "atomic", "print"):
            copy.options = op.options | {"halves": "both" if lead else "first"}
        return self.add(copy).results

    def _shaped_for(self, value: Value, lead: Value | None) -> Value:
        """A constant or a common row may serve both cut and whole tiles, so each use cuts it."""
        if lead and value in self._common and value.size > 1:
            half = (value.size // HALVES,)
            return self.slice(self.new[value], [self._first_row(lead)], half, (1,))
        if lead is None or value.number is None or not value.shape:
            return self.new[value]
        axis = self._cut[lead]
        shape = tuple(
            max(1, size // HALVES) if a == axis else size for a, size in enumerate(value.shape)
        )
        return self.constant(value.number, value.dtype, shape)

    def _control(self, op: Op) -> Sequence[Value]:
        copy = self.copied(op, self.new.__getitem__)
        for number, result in enumerate(op.results):
            if result not in self._cut:
                continue
            pairs = zip(op.regions, copy.regions, strict=True)
            for old, new in list(pairs)[op.kind == "while" :]:
                with self.inside(new):
                    new.yields[number] = self._shaped_for(old.yields[number], result)
            if op.kind != "if":
                place = number - len(op.results)
                copy.operands[place] = self._shaped_for(op.operands[place], result)
        return self.add(copy).results
