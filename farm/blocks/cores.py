"""Splits blocks that multiply matrices into the cube core's part and its vector cores' part.

Both parts follow the same loops and branches. What one computes and the other needs passes through
global memory, from a `send` to the `receive` that has its channel. At a `meet`, each core waits for
the others, which keeps their accesses to one memory in order.
"""

from collections.abc import Sequence
from dataclasses import replace

from farm.blocks.ir import ANY_MEMORY, Op, Region, Value
from farm.blocks.recipes import element_stride
from farm.blocks.rewriting import Rewriter, carried, prune, users_of
from farm.blocks.writer import like


def split(region: Region) -> tuple[Region | None, Region | None]:
    """The cube's part and the vector cores'. A part with nothing to do is None."""
    if not any(op.kind == "dot" for op in region.walk()):
        return None, region
    prune(region := _Fusing(region).run(region))
    prune(region := _Unfusing(_Roles(region)).run(region))
    # Once an addition leaves the cube, so must those that add to its result.
    while any(map((roles := _Roles(region)).adds_elsewhere, region.walk())):
        prune(region := _Unfusing(roles).run(region))
    cube, vector = _CubePart(roles).run(region), _VectorPart(roles).run(region)
    prune(cube, vector)
    if any(op.kind in ("store", "atomic", "check", "print", "send") for op in vector.walk()):
        return cube, vector
    for inner in cube.with_inner():
        inner.ops = [op for op in inner.ops if op.kind != "meet"]
    return cube, None


def _homes(region: Region) -> dict[Op | Value, Region]:
    """The region that each op, each result and each argument belongs to."""
    homes: dict[Op | Value, Region] = {}
    for inner in region.with_inner():
        results = [result for op in inner.ops for result in op.results]
        homes |= dict.fromkeys([*inner.arguments, *results], inner) | dict.fromkeys(
            inner.ops, inner
        )
    return homes


class _Fusing(Rewriter):
    """Writes `x + dot(a, b)` as `dot(a, b, x)`, so that a sum can stay in L0C."""

    def __init__(self, region: Region) -> None:
        super().__init__()
        self._users, self._homes = users_of(region), _homes(region)

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op.kind == "dot" and op.operands[2:] and op.operands[2].number == 0:
            return [self.dot(*(self.new[operand] for operand in op.operands[:2]))]
        if op.kind == "map" and op.function == "add":
            for addend, product in (op.operands, op.operands[::-1]):
                dot = self.new[product].op
                is_own = len(self._users[product]) == 1 and self._homes[product] is self._homes[op]
                if dot and dot.kind == "dot" and len(dot.operands) == 2 and is_own:
                    self.line = dot.line
                    return [self.dot(dot.operands[0], dot.operands[1], self.new[addend])]
        return self.keep(op)


class _Roles:
    """Which values lie in the cube's buffers, and which accesses the cube makes itself."""

    def __init__(self, region: Region) -> None:
        self._users, self._homes = users_of(region), _homes(region)
        self.sums: set[Value] = set()  # in L0C
        ops = list(region.walk())
        for op in ops:
            if op.kind == "dot":
                self.sums.add(op.result)
            for same, (initial, _) in carried(op) if op.kind == "for" else ():
                starts_there = initial.number == 0 or self.is_added_to(initial, op)
                if starts_there and self._only_accumulates(op, same[0]):
                    self.sums.update(same)
        self.loads = {
            load
            for op in ops
            for operand in op.operands[: 2 * (op.kind == "dot")]
            if (load := _unturned(operand).op)
            and load.kind == "load"
            and _is_plain(load)
            and element_stride(load) == 1
            and all(other.number == 0 for other in load.operands)
        }
        self.stores = {op for op in ops if self._is_straight_out(op)}
        self.shared = self._shared_memories(ops)
        self.channels: dict[Value, int] = {}

    def is_added_to(self, value: Value, op: Op) -> bool:
        """Whether the op can add to a sum where it lies, as nothing else needs the old one."""
        is_own = self._users[value] == [op] and self._homes[value] is self._homes[op]
        return value in self.sums and is_own

    def adds_elsewhere(self, op: Op) -> bool:
        """Whether it is a product whose addend cannot be added to in L0C."""
        has_addend = op.kind == "dot" and len(op.operands) > 2
        return has_addend and not self.is_added_to(op.operands[2], op)

    def _only_accumulates(self, loop: Op, result: Value) -> bool:
        """Whether all that a loop does with a carried value is to add products to it."""
        (_, first), (_, last) = carried(loop)[loop.results.index(result)]
        value = first
        while len(users := self._users[value]) == 1 and value is not last:
            user = users[0]
            if self._homes.get(user) is not loop.regions[0]:
                return False
            if user.kind == "dot" and value in user.operands[2:]:
                value = user.result
            elif user.kind == "for" and value in user.operands[3:]:
                value = user.results[user.operands[3:].index(value)]
                if not self._only_accumulates(user, value):
                    return False
            else:
                return False
        return value is last and value is not first and len(users) == 1

    def _is_straight_out(self, op: Op) -> bool:
        is_sum = op.kind == "atomic" and op.function == "add" and not op.results
        return (op.kind == "store" or is_sum) and _is_plain(op) and _uncast(op) in self.sums

    def _shared_memories(self, ops: Sequence[Op]) -> set[int]:
        """Those in which one core may have to see, or overwrite, what another has written."""

        def memories(chosen: Sequence[Op]) -> set[int]:
            return {op.access.memory for op in chosen if op.access}

        writes = [op for op in ops if op.kind in ("store", "atomic")]
        by_cube = memories([op for op in writes if op in self.stores])
        by_vector = memories([op for op in writes if op not in self.stores])
        read = memories([op for op in ops if op.kind == "load"])
        written = by_cube | by_vector
        if written and ANY_MEMORY in written | read:  # it may be any of the others
            return written | read
        return by_cube & by_vector | written & read

    def channel(self, value: Value) -> int:
        return self.channels.setdefault(value, len(self.channels))


def _is_plain(op: Op) -> bool:
    return bool(op.access and not op.access.indices and not op.access.mask)


def _unturned(value: Value) -> Value:
    """The cube transposes a matrix on its way into L0."""
    while value.op and value.op.kind == "permute":
        value = value.op.operands[0]
    return value


def _uncast(store: Op) -> Value:
    """The cube narrows a float32 on its way out of L0C."""
    cast = (value := store.operands[0]).op
    if cast and cast.kind == "cast" and value.is_float and not cast.options["rounding"]:
        return cast.operands[0] if cast.operands[0].dtype == "float32" else value
    return value


class _Unfusing(Rewriter):
    """Leaves to the vector cores each addition whose other term does not lie in L0C.

    They also hand back a product that is multiplied again, as no pipe leads from L0C to L0A.
    """

    def __init__(self, roles: _Roles) -> None:
        super().__init__()
        self._roles = roles

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op.kind != "dot":
            return self.keep(op)
        a, b = (
            self.copy(self.new[x]) if x in self._roles.sums else self.new[x]
            for x in op.operands[:2]
        )
        addends = [self.new[x] for x in op.operands[2:]]
        if self._roles.adds_elsewhere(op):
            return [self.map("add", *addends, self.dot(a, b))]
        return [self.dot(a, b, *addends)]


class _Part(Rewriter):
    """Every value is offered to the other part. Pruning keeps only those that are taken up."""

    def __init__(self, roles: _Roles) -> None:
        super().__init__()
        self.roles = roles

    def is_own(self, value: Value) -> bool:
        raise NotImplementedError

    def is_common(self, value: Value) -> bool:
        """Whether both parts make it: a scalar that needs no tile, or an operand in memory."""
        op = value.op
        if value.shape:
            is_turned = value.kind == "permute" and _unturned(value) not in self.roles.sums
            return op in self.roles.loads or is_turned
        is_from_tile = op and not op.regions and any(x.shape for x in op.inputs)
        return not is_from_tile and value.kind != "atomic"

    def exchanged(self, old: Value, new: Value | None) -> Value:
        if new and self.is_common(old):
            return new
        options = {"channel": self.roles.channel(old)}
        if new and self.is_own(old):
            self.add(Op("send", [new], [], self.line, options))
            return new
        return self.add(Op("receive", [], [like(old)], self.line, options)).result

    def rewrite_ops(self, region: Region) -> list[Value]:
        for argument in region.arguments:
            self.new[argument] = self.exchanged(argument, self.new[argument])
        return super().rewrite_ops(region)

    def rewrite(self, op: Op) -> Sequence[Value]:
        if op.access and op.access.memory in self.roles.shared:
            self.add(Op("meet", [], [], op.line))
        made: Sequence[Value | None] = [None] * len(op.results)
        if op.regions or self.does(op):
            made = self.made(op)
        self.line = op.line
        return list(map(self.exchanged, op.results, made))

    def made(self, op: Op) -> Sequence[Value]:
        return self.keep(op)

    def does(self, op: Op) -> bool:
        if op.results:
            return self.is_common(op.result) or self.is_own(op.result)
        return (op in self.roles.stores) == isinstance(self, _CubePart)


class _VectorPart(_Part):
    def is_own(self, value: Value) -> bool:
        return value not in self.roles.sums


class _CubePart(_Part):
    def is_own(self, value: Value) -> bool:
        return value in self.roles.sums

    def made(self, op: Op) -> Sequence[Value]:
        if op in self.roles.stores:
            options = op.options | {"dtype": op.operands[0].dtype}
            store = replace(op, operands=[_uncast(op)], options=options)
            return self.add(store.mapped(self.new.__getitem__)).results
        if op.kind not in ("for", "load"):
            return self.keep(op)
        # A sum's first zeros, and those that pad a load, are the cube's own.
        zeros = {x for x in op.operands if x.shape and x.number == 0}
        copy = self.copied(
            op, lambda x: self.constant(0, x.dtype, x.shape) if x in zeros else self.new[x]
        )
        return self.add(copy).results
