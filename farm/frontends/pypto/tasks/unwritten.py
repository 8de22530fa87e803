"""Follows memory that was never written through a kernel, to see whether any of it matters.

Kernels compute on the unwritten tail of a scratch tensor and then leave that part out. So a read
is a fault only if what it gives reaches an argument or an index.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import reduce
from math import prod

import numpy as np

from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.frontends.pypto.graph import Operation, Storage, Value
from farm.frontends.tracing.faults import place

_CLEAN, _SPOILED, _UNWRITTEN = range(3)  # what is known of an element


def first_leak(ops: Sequence[Operation], arguments: Collection[Storage]) -> str | None:
    """The message for a read that matters, if there is one."""
    flow = _Flow()
    for op in ops:
        if leak := flow.follow(op):
            return leak
    for storage in arguments:
        if storage in flow.causes and (flow.states[storage] == _SPOILED).any():
            return f"{flow.causes[storage]}, and it reaches {storage.memory_name}"
    return None


class _Flow:
    def __init__(self) -> None:
        # Both are kept by memory. A memory that is wholly clean has no state.
        self.states: dict[Operation | Storage, np.ndarray] = {}
        self.causes: dict[Operation | Storage, str] = {}

    def _box(self, value: Value, to_write: bool = False) -> np.ndarray | None:
        """The states of a value's elements. In a shared memory, a last axis has one per byte."""
        memory = value.memory
        if memory not in self.states:
            is_clean = not isinstance(memory, Storage) or memory.starts_written
            if is_clean and not to_write:
                return None
            state = _CLEAN if is_clean else _UNWRITTEN
            self.states[memory] = np.full(_state_count(memory), state, np.uint8)
        offset, strides = value.address
        width = value.placement.element_bytes if value.placement else 1
        steps = [*(stride * width for stride in strides), 1]
        return np.ndarray(
            (*value.valid, width), np.uint8, self.states[memory], offset * width, steps
        )

    def follow(self, op: Operation) -> str | None:
        masks, cause = [], ""
        reads = [
            *op.operands,
            *([op.target] if op.kind == "write" and op.function == "add" else []),
        ]
        for number, operand in enumerate(reads):
            box = self._box(operand) if isinstance(operand, Value) else None
            # Which rows of its table a `take` reads is not known yet.
            is_table = op.kind == "take" and number == 0
            if "pages" in op.options and number == 1:  # they lie in an input that is unchanged
                box = None
            if box is None or not (box.all() if is_table else box.any()):
                masks.append(np.zeros((1,) * len(op.shape), bool))
                continue
            assert isinstance(operand, Value)
            operand_cause = self._cause(op, operand, box)
            if op.kind in ("take", "put") and number > 0:
                return f"{operand_cause}, and it reaches an index"
            masks.append((box != _CLEAN).any(-1))
            cause = cause or operand_cause
        spoiled = np.broadcast_to(_spread(op, masks), op.shape) if cause else np.zeros((), bool)
        if op.target and (box := self._box(op.target, to_write=bool(cause))) is not None:
            box[...] = spoiled[..., None]
        if spoiled.any():
            self.states[op] = spoiled.astype(np.uint8, order="C")
            self.causes[op] = self.causes[op.target.memory if op.target else op] = cause
        return None

    def _cause(self, op: Operation, value: Value, box: np.ndarray) -> str:
        if not (is_unwritten := box == _UNWRITTEN).any():
            return self.causes[value.memory]
        share = "was never" if is_unwritten.all() else "is only partly"
        what = f"{value.region} {share} written before this"
        return f"{place(op.line)}: a read of memory never written: {what}"


def _state_count(memory: Operation | Storage) -> int:
    sharers = memory.sharers if isinstance(memory, Storage) else ()
    placements = [storage.placement for storage in sharers if storage.placement]
    return max((placement.end_bytes for placement in placements), default=prod(memory.shape))


def _spread(op: Operation, masks: Sequence[np.ndarray]) -> np.ndarray:
    """The elements of the result that depend on the marked ones of the operands."""
    first = masks[0]
    if op.function == "select":  # kernels mask a tail this way, so one clean choice is enough
        return np.asarray(first | masks[1] & masks[2])
    if op.kind in ("map", "write"):
        return reduce(np.logical_or, masks)
    if op.kind in ("reduce", "partial"):
        starts = np.arange(0, first.shape[op.axis], op.tile[op.axis])
        return np.logical_or.reduceat(first, starts, op.axis)
    if op.kind == "matmul":
        rows = np.asarray(first.any(-2 if op.options["a_trans"] else -1))
        columns = np.asarray(masks[1].any(-1 if op.options["b_trans"] else -2))
        return reduce(np.logical_or, masks[2:], rows[..., None] | columns[..., None, :])
    if op.kind == "scan":
        return np.logical_or.accumulate(first, 1)
    if op.kind == "thin":
        return first[:, op.options["first"] :: op.options["step"]][:, : op.shape[1]]
    if op.kind == "reinterpret":
        marked_bytes = first.repeat(ELEMENT_TYPES[op.values[0].dtype].size_bytes)
        return np.asarray(marked_bytes.reshape(*op.shape, -1).any(-1))
    return np.asarray(first.any(-1, keepdims=True) if op.kind == "sort" else first.any())
