"""What the passes share: copying blocks op by op, and dropping what no result depends on."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from farm.blocks import ir
from farm.blocks.ir import Access, Op, Region, Value
from farm.blocks.writer import Writer, like

_PURE_EXCEPTIONS = frozenset((*ir.ACCESSES, *ir.CONTROL, *ir.EFFECTS, "send", "receive"))


class Rewriter(Writer):
    """A pass overrides `rewrite`. The blocks that it reads stay as they are."""

    def __init__(self) -> None:
        super().__init__()
        self.new: dict[Value, Value] = {}

    def run(self, region: Region) -> Region:
        self.rewrite_ops(region)
        return self.region

    def rewrite_ops(self, region: Region) -> list[Value]:
        """Add what a region's ops become to the current one, and return what it yields."""
        for op in region.ops:
            self.line = op.line
            for old, new in zip(op.results, self.rewrite(op), strict=True):
                new.name = new.name or old.name
                self.new[old] = new
        return [self.new[value] for value in region.yields]

    def rewrite(self, op: Op) -> Sequence[Value]:
        """Add what the op becomes, and return the values that stand for its results."""
        return self.keep(op)

    def keep(self, op: Op) -> Sequence[Value]:
        if op.kind not in _PURE_EXCEPTIONS:
            operands = [self.new[operand] for operand in op.operands]
            return [self.make(op.kind, op.result.dtype, op.result.shape, *operands, **op.options)]
        return self.add(self.copied(op, self.new.__getitem__)).results

    def copied(self, op: Op, new_input: Callable[[Value], Value]) -> Op:
        """A copy that is not yet added. It has results of its own, and its regions rewritten."""
        copy = op.mapped(new_input)
        copy.results = list(map(self.renewed, op.results))
        copy.regions = list(map(self.rewritten, op.regions))
        return copy

    def skipping(self, access: Access, axis: int, count: Value) -> Access:
        """The same access, from its lane `count` along an axis on. `count` is an int64."""

        def moved(limits: tuple[Value | None, ...]) -> tuple[Value | None, ...]:
            return tuple(
                self.map("sub", self.cast(x, "int64"), count) if x and a == axis else x
                for a, x in enumerate(limits)
            )

        skipped = self.map("mul", count, self.cast(access.strides[axis], "int64"))
        offset = self.map("add", self.cast(access.offset, "int64"), skipped)
        return replace(
            access, offset=offset, starts=moved(access.starts), stops=moved(access.stops)
        )

    def renewed(self, value: Value) -> Value:
        return like(value)

    def rewritten(self, region: Region) -> Region:
        with self.inside(Region(list(map(self.renewed, region.arguments)))) as copy:
            self.new.update(zip(region.arguments, copy.arguments, strict=True))
            copy.yields = self.rewrite_ops(region)
        return copy


def users_of(region: Region) -> dict[Value, list[Op]]:
    """The ops that read each value, once for each time. A yield counts for its region's op."""
    users = defaultdict(list)
    for op in region.walk():
        for value in (*op.inputs, *(value for inner in op.regions for value in inner.yields)):
            users[value].append(op)
    return users


def carried(op: Op) -> list[tuple[list[Value], list[Value]]]:
    """For each result of an `if` or a loop: the values that are it, and those that flow into it.

    The first list is the result and then a loop's arguments. The second starts with a loop's
    initial value, and ends with the yields.
    """
    count = len(op.results)
    if op.kind == "if":
        return [([r], [inner.yields[n] for inner in op.regions]) for n, r in enumerate(op.results)]
    return [
        (
            [result, *(inner.arguments[n - count] for inner in op.regions)],
            [op.operands[n - count], op.regions[-1].yields[n]],
        )
        for n, result in enumerate(op.results)
    ]


def prune(*regions: Region) -> None:
    """Drop, in place, all that no effect depends on. A `send` lives if its `receive` does."""
    needs: dict[Op | Value, list[Op | Value]] = defaultdict(list)
    ops = [op for region in regions for op in region.walk()]
    sends = {op.options["channel"]: op for op in ops if op.kind == "send"}
    for op in ops:
        for inner in op.regions:
            for child in inner.ops:
                needs[child].append(op)
        if op.regions:
            needs[op] += (
                op.regions[0].yields
                if op.kind == "while"
                else op.operands[: 3 if op.kind == "for" else 1]
            )
            for same, sources in carried(op):
                for value in same:
                    needs[value] += [op, *same, *sources]
            continue
        needs[op] += op.inputs
        if op.kind == "receive":
            needs[op].append(sends[op.options["channel"]])
        for result in op.results:
            needs[result].append(op)
    waiting: list[Op | Value] = [op for op in ops if op.kind in ir.EFFECTS]
    live = set(waiting)
    while waiting:
        for needed in needs.get(waiting.pop(), ()):
            if needed not in live:
                live.add(needed)
                waiting.append(needed)
    for region in (*regions, *(inner for op in ops for inner in op.regions)):
        region.ops = [op for op in region.ops if op in live]
    for op in ops:
        if op in live and not live.issuperset(op.results):
            _drop_results(op, [result in live for result in op.results])


def _drop_results(op: Op, is_kept: list[bool]) -> None:
    def kept(values: list[Value]) -> list[Value]:
        others = len(values) - len(is_kept)
        return values[:others] + [
            v for v, keeps in zip(values[others:], is_kept, strict=True) if keeps
        ]

    op.results = kept(op.results)
    if op.kind in ("for", "while"):
        op.operands = kept(op.operands)
        op.regions = [replace(inner, arguments=kept(inner.arguments)) for inner in op.regions]
    for inner in op.regions[op.kind == "while" :]:
        inner.yields = kept(inner.yields)
