"""Cuts a loop in which a cube and its vector cores take turns into stages, as the compiler does.

A stage runs several turns before the next stage starts on them. So a core has other work while the
answer to its `send` is on the way. A stage ends where a `receive` follows a `send`.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from farm.blocks import ir
from farm.blocks.ir import Op, Region, Value
from farm.blocks.layout import holder_of, is_view
from farm.blocks.rewriting import carried
from farm.device_sim import isa

TURNS = 4  # that each stage runs at a time
_TRANSFERS = ("send", "receive")


class Stage(NamedTuple):
    ops: list[Op]
    carried: list[int]  # which of the loop's carried values it reads and renews
    needs: list[Value]  # those that it reads, and that earlier stages make


def stage_loops(cube: Region, vector: Region) -> dict[Op, list[Stage]]:
    """The stages of each loop that has some. The loops' ops are put in their stages' order."""
    staged: dict[Op, list[Stage]] = {}
    in_vector = {channels: loop for loop, channels in _alternating_loops(vector)}
    for loop, channels in _alternating_loops(cube):
        if channels not in in_vector or slots_for(loop) > isa.SIGNAL_DEPTH:
            continue
        both = {each: _stages(each) for each in (loop, in_vector[channels])}
        if all(both.values()) and any(len(stages) > 1 for stages in both.values()):
            staged |= both
    for loop, stages in staged.items():
        loop.regions[0].ops = [op for stage in stages for op in stage.ops]
    return staged


def slots_for(loop: Op) -> int:
    """The most values that a stage sends before the other side takes any."""
    kinds = (op.kind for op in loop.regions[0].ops if op.kind in _TRANSFERS)
    return TURNS * max(len(list(run)) for _, run in groupby(kinds))


def _alternating_loops(region: Region) -> Iterator[tuple[Op, tuple[int, ...]]]:
    """Those that pass values on every turn, and in no other way wait for the other side."""
    for loop in region.walk():
        if loop.kind == "for":
            body = loop.regions[0]
            own = [op for op in body.ops if op.kind in _TRANSFERS]
            if own and len(own) == sum(op.kind in (*_TRANSFERS, "meet") for op in body.walk()):
                yield loop, tuple(op.options["channel"] for op in own)


def _reads(op: Op) -> list[Value]:
    ops = list(Region(ops=[op]).walk())
    yields = [x for each in ops for inner in each.regions for x in inner.yields]
    return [*(x for each in ops for x in each.inputs), *yields]


def _is_in_register(value: Value) -> bool:
    return not (value.shape or value.is_float)


def _earliest_stages(body: Region) -> dict[Op, int]:
    """An op runs no earlier than where it is written, unless it is arithmetic on integers."""
    earliest, number, has_sent = {}, 0, False
    for op in body.ops:
        number += op.kind == "receive" and has_sent
        has_sent = op.kind == "send" or (has_sent and op.kind != "receive")
        is_free = op.kind in ("constant", "map", "cast") and all(
            map(_is_in_register, (*op.inputs, *op.results))
        )
        earliest[op] = 0 if is_free else number
    return earliest


def _stages(loop: Op) -> list[Stage]:
    """There are none if what a turn sends depends on an answer that the last turn received."""
    body = loop.regions[0]
    earliest, reads = _earliest_stages(body), {op: _reads(op) for op in body.ops}
    renewals = [(same[1], sources[1]) for same, sources in carried(loop)]
    of_op, of_value = dict(earliest), {argument: 0 for argument, _ in renewals}
    # A carried tile is in one place, so the one stage that renews it must do all its reading.
    tied = {argument for argument, _ in renewals if not _is_in_register(argument)}

    def stage_after(values: list[Value], least: int) -> int:
        number = max([least, *(of_value.get(x, 0) for x in values)])
        for argument in tied.intersection(map(holder_of, values)):
            of_value[argument] = max(of_value[argument], number)
        return number

    before = None
    while before != of_value:
        before = dict(of_value)
        for op in body.ops:
            of_op[op] = stage_after(reads[op], of_op[op])
            of_value.update(dict.fromkeys(op.results, of_op[op]))
        for argument, source in renewals:
            of_value[argument] = stage_after([source], of_value[argument])

    def has_effects(op: Op) -> bool:
        return any(each.kind in ir.EFFECTS for each in Region(ops=[op]).walk())

    is_late = any(of_op[op] > earliest[op] for op in body.ops if op.kind == "send")
    if is_late or len({of_op[op] for op in body.ops if has_effects(op)}) > 1:
        return []
    stages = []
    for number in range(max(of_op.values()) + 1):
        ops = [op for op in body.ops if of_op[op] == number]
        own = [n for n, (argument, _) in enumerate(renewals) if of_value[argument] == number]
        read = [*(x for op in ops for x in reads[op]), *(renewals[n][1] for n in own)]
        needs = [x for x in dict.fromkeys(read) if of_value.get(x, number) < number]
        if any(map(_is_sliced, needs)):
            return []
        holders = dict.fromkeys(map(holder_of, needs))
        stages.append(Stage(ops, own, [x for x in holders if x in of_value]))
    return stages


def _is_sliced(value: Value) -> bool:
    """Where such a view starts may change from turn to turn."""
    while value.op and is_view(value):
        if value.kind == "slice":
            return True
        value = value.op.operands[0]
    return False
