"""Moves whole pairs where a kernel loads or stores every other element, as rotary embeddings do.

A strided tile would take 32 B for each element. So a load brings the neighbours too, and drops
them, and two stores that fill each other's gaps become one.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from farm.blocks.ir import ANY_MEMORY, Access, Op, Region, Shape, Value
from farm.blocks.simplify import Simplifier, is_uniform

_PAIR = 2


def interleaved(region: Region) -> Region:
    if not any(map(_skips_one, region.walk())):
        return region
    partners: dict[Op, Op] = {}
    for inner in region.with_inner():
        partners |= _partners(inner)
    return _Interleaving(partners).run(region)


def _skips_one(op: Op) -> bool:
    access = op.access
    if not access or op.kind == "atomic" or access.indices or access.mask or not op.shape:
        return False
    return access.strides[-1].number == _PAIR and op.shape[-1] > 1


def _terms(offset: Value) -> tuple[Counter[Value], int]:
    """What a sum adds up: the values that only a launch knows, and a constant."""
    values: Counter[Value] = Counter()
    number, terms = 0, [offset]
    for term in terms:  # the list grows as sums are found
        if term.number is not None:
            number += term.number
        elif term.op and term.kind == "map" and term.op.function == "add":
            terms += term.op.operands
        else:
            values[term] += 1
    return values, number


def _distance(first: Op, second: Op) -> int | None:
    """In elements, if the two stores differ in nothing else."""
    a, b, (x, y) = first.access, second.access, (first.operands[0], second.operands[0])
    assert a and b
    (a_values, a_number), (b_values, b_number) = _terms(a.offset), _terms(b.offset)
    is_alike = replace(a, offset=b.offset) == b and (x.dtype, x.shape) == (y.dtype, y.shape)
    return b_number - a_number if is_alike and a_values == b_values else None


def _partners(region: Region) -> dict[Op, Op]:
    """For the later store of each pair, the earlier. Nothing between them can see its memory."""
    partners: dict[Op, Op] = {}
    waiting: dict[int, Op] = {}  # by memory
    for op in region.ops:
        if op.regions or (op.access and (op.access.memory == ANY_MEMORY or op.kind == "atomic")):
            waiting.clear()
        elif op.access:
            earlier = waiting.pop(op.access.memory, None)
            if op.kind == "store" and _skips_one(op):
                if earlier and _distance(earlier, op) in (1, -1):
                    partners[op] = earlier
                else:
                    waiting[op.access.memory] = op
    return partners


class _Interleaving(Simplifier):
    def __init__(self, partners: dict[Op, Op]) -> None:
        super().__init__()
        self._partners, self._put_off = partners, set(partners.values())

    def rewrite_rest(self, op: Op) -> Sequence[Value]:
        if op in self._put_off:
            return []
        if op in self._partners:
            pair = (self._partners[op], op)
            self._store(*(pair if _distance(*pair) == 1 else pair[::-1]))
            return []
        if op.kind == "load" and _skips_one(op) and all(map(is_uniform, op.operands)):
            return [self._load(op)]
        return self.keep(op)

    def _of_pairs(self, op: Op, side: int) -> Access:
        """The access to whole pairs, of which the op's own elements are this side."""
        assert op.access
        access = op.access.mapped(self.new.__getitem__)

        def doubled(limits: tuple[Value | None, ...]) -> tuple[Value | None, ...]:
            last = limits[-1] and self.cast(limits[-1], "int64")
            return *limits[:-1], last and self.map("add", last, last)

        return replace(
            access,
            offset=self.map("sub", access.offset, self.constant(side, access.offset.dtype)),
            strides=(*access.strides[:-1], self.constant(1, "int64")),
            starts=doubled(access.starts),
            stops=doubled(access.stops),
        )

    def _side(self, shape: Shape, side: int) -> tuple[list[Value], Shape]:
        """The starts and the steps of one side of the pairs."""
        starts = [self.constant(start, "int32") for start in (*[0] * len(shape), side)]
        return starts, (1,) * len(starts)

    def _load(self, op: Op) -> Value:
        assert op.access
        shape, side = op.shape, _terms(op.access.offset)[1] % _PAIR
        wide = (*shape[:-1], _PAIR * shape[-1])
        other = [self.broadcast(self.scalar_of(self.new[x]), wide) for x in op.operands]
        pairs = self.load(self._of_pairs(op, side), op.result.dtype, wide, *other)
        starts, steps = self._side(shape, side)
        own = self.slice(self.reshape(pairs, (*shape, _PAIR)), starts, (*shape, 1), steps)
        return self.reshape(own, shape)

    def _store(self, even: Op, odd: Op) -> None:
        shape = even.shape
        pairs = self.constant(0, even.operands[0].dtype, (*shape, _PAIR))
        for side, op in enumerate((even, odd)):
            part = self.reshape(self.new[op.operands[0]], (*shape, 1))
            pairs = self.insert(pairs, part, *self._side(shape, side))
        self.store(self._of_pairs(even, 0), self.reshape(pairs, (*shape[:-1], _PAIR * shape[-1])))
