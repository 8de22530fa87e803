"""Where a trace's values lie in global memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from farm.device_sim import Builder, View, rules
from farm.device_sim.scalars import ceil_div
from farm.frontends.kernel import Call
from farm.frontends.pypto.graph import Operation, Storage, Value
from farm.frontends.pypto.tasks.dependencies import Work


class Layout:
    def __init__(
        self, builder: Builder, works: Sequence[Work], arguments: Sequence[Storage], call: Call
    ) -> None:
        self.builder = builder
        # Each value that passes through global memory, with the first op that needs it there.
        self.stored: dict[Operation | Storage, Operation] = {}
        for work in works:
            members = dict.fromkeys(work.ops)
            for op in members:
                for box in (*op.values, op.target):
                    if box and box.base not in members:
                        self.stored.setdefault(box.base, op)
        self.fractals: dict[Storage, View] = {}
        self.memory: dict[Operation | Storage, View] = {}
        self._declare_arguments(arguments, call)
        self._declare_workspaces()

    def _declare_arguments(self, storages: Sequence[Storage], call: Call) -> None:
        for memory in call.memories:
            tensor = call.declaration(memory, [storage.name for storage in storages])
            whole = self.builder.tensor(
                tensor.name, tensor.shape or (1,), tensor.dtype, tensor.role
            )
            self.memory.update((storages[number], whole) for number in memory.arguments)
        for extra in storages[len(call.tensors) :]:
            self.memory[extra] = self.builder.tensor(extra.name, extra.shape, extra.dtype, "output")

    def _declare_workspaces(self) -> None:
        """Values of one shape share a tensor, so that a long loop declares only a few."""
        pools = defaultdict(list)
        for base in self.stored:
            if base not in self.memory:
                pools[base.shape, base.dtype].append(base)
        for number, ((shape, dtype), bases) in enumerate(pools.items()):
            pool = self.builder.tensor(f"workspace{number}", (len(bases), *shape), dtype)
            for index, base in enumerate(bases):
                self.memory[base] = pool.window([index, *[0] * len(shape)], shape)

    def locate(self, value: Value) -> View:
        whole, (offset, strides) = self.memory[value.base], value.address
        if whole.dtype != value.dtype:  # arguments of several dtypes share this memory
            whole = replace(whole, dtype=value.dtype)
        own = list(strides)
        if value.valid[-1] == 1 and 1 not in own:
            own[-1] = 1  # one element can have any stride, and 1 marks the axis of bursts
        return whole.restride(value.valid, own, whole.offset + offset)

    def views_of(self, work: Work) -> list[View]:
        """A chain's windows. For other work, its result and then its operands."""
        if work.chain:
            return list(map(self.locate, work.chain.boxes))
        op = work.ops[0]
        result = self.locate(work.ops[-1].target or Value.of(op))
        if op.kind != "matmul":
            return [result, *map(self.locate, op.values)]
        batches = op.shape[op.options["split_k"] > 1 : -2]
        a, b, *bias = op.values
        pages = op.options.get("pages")
        left, right = (
            view.broadcast_to([*batches, *view.shape[-2:]])
            for view in map(self.locate, (a, pages[0] if pages else b))
        )
        right = right if pages else self._in_fractals(b, right) or right
        return [result, left, right, *(self.locate(row.rearranged([1])) for row in bias)]

    def _in_fractals(self, value: Value, rows: View) -> View | None:
        """The same matrices in their weight's NZ copy, if they are whole blocks of its rows."""
        base, block = value.base, rules.block_elements(value.dtype)
        if not (isinstance(base, Storage) and base.is_nz and base.last_write < 0):
            return None
        memory = self.memory[base]
        if (memory.shape, memory.dtype) != (base.shape, base.dtype) or value.is_strided:
            return None  # the weight is only a part of a shared memory
        *batches, height, width = rows.shape
        *batch_strides, row_stride, column_stride = rows.strides
        pitch = base.shape[-1]
        top, side = divmod(rows.offset, pitch)  # type: ignore[operator]
        if (row_stride, column_stride, side % block) != (pitch, 1, 0) or value.frame[-1] != pitch:
            return None
        if base.memory not in self.fractals:
            self.fractals[base.memory] = self.builder.in_fractals(memory)
        whole = self.fractals[base.memory]
        strides = [*(stride // pitch * block for stride in batch_strides), *whole.strides]
        shape = [*batches, ceil_div(width, block), height, block]
        return whole.restride(shape, strides, side // block * whole.strides[0] + top * block)
