"""Cuts a batch of products that goes straight out into parts that L0C can hold."""

from collections.abc import Sequence
from dataclasses import replace

from farm.blocks.ir import Op, Region, Value
from farm.blocks.padding import fractal_bytes
from farm.blocks.rewriting import Rewriter, users_of


def in_batches(cube: Region, l0c_bytes: int) -> Region:
    users = users_of(cube)
    counts = {
        op: count
        for op in cube.walk()
        if op.kind == "dot" and len(op.operands) == 2 and len(op.result.shape) == 3
        if [user.kind for user in users[op.result]] == ["store"]
        if (count := l0c_bytes * op.result.shape[0] // fractal_bytes(op.result, "l0c"))
        if count < op.result.shape[0]
    }
    return _Batching(counts).run(cube) if counts else cube


class _Batching(Rewriter):
    def __init__(self, counts: dict[Op, int]) -> None:
        """`counts` says how many of each product's matrices fit."""
        super().__init__()
        self._counts = counts

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op in self._counts:
            return op.results  # its store makes the parts, and nothing else reads it
        dot = op.operands[0].op if op.kind == "store" else None
        if not dot or dot not in self._counts:
            return self.keep(op)
        batch, count = dot.result.shape[0], self._counts[dot]
        for first in range(0, batch, count):
            self._store_part(op.mapped(self.new.__getitem__), dot, first, min(count, batch - first))
        return []

    def _store_part(self, store: Op, dot: Op, first: int, count: int) -> None:
        assert store.access
        starts = [self.constant(start, "int64") for start in (first, 0, 0)]
        a, b = (
            self.slice(self.new[x], starts, (count, *x.shape[1:]), (1, 1, 1)) for x in dot.operands
        )
        access = self.skipping(store.access, 0, starts[0])
        self.add(replace(store, operands=[self.dot(a, b)], access=access))
