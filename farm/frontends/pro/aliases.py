"""Refuses a read of the cube's buffers through a tile whose shape would rearrange the data.

A board stores these tiles in strips 32 B wide, and the farm as rows or as columns. The two agree
for a tile that is read as it was written, and for L0 tiles that lie end to end along k.
"""

from collections.abc import Iterable

import numpy as np

from farm.device_sim import Program, isa
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.frontends.pro.tiles import Storage
from farm.frontends.tracing.faults import unsupported


def check_aliases(program: Program, storages: Iterable[Storage]) -> None:
    numbered = {
        storage.number: storage
        for storage in storages
        if storage.memory != "ub" and storage.number is not None
    }
    opcodes = program.code[:, isa.OPCODE]
    addresses = np.flatnonzero((opcodes >= isa.LOAD) & (opcodes <= isa.MMAD))

    def first_uses(column: int) -> dict[int, int]:
        """For each tile that stands in this column, the address of such an instruction."""
        operands = program.code[addresses, column]
        views = program.views[operands]
        is_tile = (operands != isa.NO_VIEW) & (views[:, isa.MEMORY] < isa.GM)
        numbers, places = np.unique(views[is_tile, isa.TENSOR], return_index=True)
        uses = zip(numbers.tolist(), addresses[is_tile][places].tolist(), strict=True)
        return {number: address for number, address in uses if number in numbered}

    written = first_uses(isa.DESTINATION)
    for number, address in (first_uses(isa.SECOND_SOURCE) | first_uses(isa.SOURCE)).items():
        alias = numbered[number]
        beneath = [numbered[other] for other in written if numbered[other].overlaps(alias)]
        if beneath and not any(_agree(alias, storage) for storage in beneath):
            raise unsupported(
                f"reading {alias.name}, {list(alias.shape)}, where {beneath[0].name} was written "
                f"as {list(beneath[0].shape)}, which the farm does not keep in strips,",
                program.lines[address],
            )


def _agree(a: Storage, b: Storage) -> bool:
    def row_bytes(storage: Storage) -> int:
        return storage.shape[not storage.is_by_column] * ELEMENT_TYPES[storage.dtype].size_bytes

    if a.memory in ("l0a", "l0b"):
        return a.is_by_column == b.is_by_column and row_bytes(a) == row_bytes(b)
    if all(storage.is_plain or row_bytes(storage) == isa.BLOCK_BYTES for storage in (a, b)):
        return True
    is_compact = bool(a.type.compact or b.type.compact)  # then the valid rows decide
    return row_bytes(a) == row_bytes(b) and (a.span == b.span or is_compact)
