"""The record that timing follows: a row of numbers for each core, which grows as the cores run."""

from dataclasses import replace

import numpy as np

from farm.device_sim import isa, limits
from farm.device_sim.program import Program

_FIRST_LENGTH = 256


def new_record(program: Program, registers: np.ndarray, full: np.ndarray | None) -> np.ndarray:
    """Point the cores at an empty record, or at a longer copy of the one that is `full`."""
    if full is None:
        record = np.zeros((len(registers), _FIRST_LENGTH), np.int64)
    else:
        what = "the record of what steers the kernel"
        limits.check_host_memory(what, 2 * full.nbytes, "use a smaller shape")
        record = np.zeros((len(full), 2 * full.shape[1]), np.int64)
        for core, cursor in enumerate(_cursors(program, registers)):
            record[core, :cursor] = full[core, :cursor]
    program.point_at_record(registers, record)
    return record


def with_record(program: Program, registers: np.ndarray, record: np.ndarray) -> Program:
    """The Program as it has run."""
    used = record[:, : _cursors(program, registers).max()]  # the rest has never taken any pages
    return replace(program, steering=replace(program.steering, record=used))


def _cursors(program: Program, registers: np.ndarray) -> np.ndarray:
    return registers[:, program.steering.register + isa.RECORD_CURSOR]
