"""Says what each tile setter cuts, so that advice can propose tiles that suit it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import prod

from farm.frontends.pypto.graph import Operation
from farm.kernels.anatomy import Tiled, Tiling


def tiled_by_setters(ops: Sequence[Operation]) -> dict[Tiling, Tiled]:
    by_setter: dict[Tiling, list[Operation]] = defaultdict(list)
    for op in ops:
        if op.tiling:
            by_setter[op.tiling].append(op)
    return {
        tiling: _product(own) if tiling.kind == "cube" else _vector_work(own)
        for tiling, own in by_setter.items()
    }


def _product(ops: Sequence[Operation]) -> Tiled:
    def sizes(op: Operation) -> tuple[int, ...]:
        return op.shape[-2], op.values[0].valid[-2 if op.options["a_trans"] else -1], op.shape[-1]

    largest = max(ops, key=lambda op: prod(sizes(op)))
    shape, splits_k = sizes(largest), largest.options["split_k"] > 1
    count = sum(prod(op.shape[op.options["split_k"] > 1 : -2]) for op in ops if sizes(op) == shape)
    params = {name: bool(largest.options[name]) for name in ("a_trans", "b_trans")}
    return Tiled(shape, largest.values[0].dtype, count, params, splits_k=splits_k)


def _vector_work(ops: Sequence[Operation]) -> Tiled:
    largest = max(ops, key=lambda op: prod(op.domain))
    turns = Counter(op.scope for op in ops if op.domain == largest.domain)
    reduces_rows = any(
        op.kind in ("reduce", "partial") and op.axis == len(op.domain) - 1 for op in ops
    )
    return Tiled(largest.domain, largest.dtype, len(turns), reduces_rows=reduces_rows)
