"""Runs a source's Programs on an op's arrays. They work through pointers, and so in place."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from farm.base.source import digest
from farm.device_sim import Program, isa
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.program import Tensor
from farm.device_sim.scalars import encode
from farm.device_sim.sharing import Memory, rows_holding
from farm.kernels.launches import Launches, in_sequence
from farm.kernels.simulation import ProgramSimulation
from farm.ops.case import Operand
from farm.ops.problem import ProblemData
from farm.source_kernels.calls import Source

_WORK_OPCODES = range(isa.FIRST_DEVICE_OPCODE, isa.LAST_WORK_OPCODE + 1)
_FLOAT_CODES = [dtype.code for dtype in DTYPES.values() if dtype.is_float]


@dataclass(frozen=True)
class TritonSimulation(ProgramSimulation):
    def results(self, data: ProblemData) -> Sequence[np.ndarray]:
        return _results([self.program], (), data)


@dataclass(frozen=True)
class TritonLaunches(Launches):
    programs: Sequence[Program]
    scratch: Sequence[Operand]  # the tensors that pass from one launch to the next

    def results(self, data: ProblemData) -> Sequence[np.ndarray]:
        return _results(self.programs, self.scratch, data)


def one_after_another(
    by_kernel: Mapping[str, TritonSimulation], source: Source, scratch: Sequence[Operand]
) -> TritonLaunches:
    """As with a user's launcher, each launch is timed alone."""
    simulations = list(by_kernel.values())
    outcomes = [each.timed() for each in simulations]
    common = {"place": source.file, "language": source.package, "count": 1}
    listed = [
        {"kernel": name, **common, "runtime_us": outcome.runtime_us}
        for name, outcome in zip(by_kernel, outcomes, strict=True)
    ]
    known = replace(
        in_sequence(outcomes),
        warnings=tuple(dict.fromkeys(text for each in outcomes for text in each.warnings)),
        flops=outcomes[0].flops,
        min_bytes=outcomes[0].min_bytes,
        program_hash=digest(repr([each.program_hash for each in outcomes])),
        launches=json.dumps(listed, separators=(",", ":")),
    )
    longest = simulations[int(np.argmax([each.runtime_us or 0 for each in outcomes]))]
    return TritonLaunches(known, longest, [each.program for each in simulations], scratch)


def _results(
    programs: Sequence[Program], scratch: Sequence[Operand], data: ProblemData
) -> Sequence[np.ndarray]:
    from farm.device_sim.values.poison import POISON

    written = [*data.outputs, *(np.empty(each.size_bytes, np.uint8) for each in scratch)]
    for array in written:
        as_bytes = array.reshape(-1).view(np.uint8)
        as_bytes[1::2], as_bytes[::2] = divmod(POISON, 256)
    for program in programs:
        _run(program, [*data.inputs, *written])
    return data.outputs


def declaration(operand: Operand) -> Tensor:
    """As the front end declares a script's tensor, so that both take the same time."""
    memory = Memory.dense([0], operand.stored_shape, DTYPES[operand.dtype].size_bytes)
    shape = rows_holding(memory.placements, operand.size_bytes)
    return Tensor(operand.name, shape, operand.dtype, "input")


def steered(
    program: Program, operands: Sequence[Operand], known: Mapping[str, np.ndarray]
) -> Program:
    """The Program with what it loads from the op's known inputs, such as a block table.

    No float steers it, so the run that finds this out skips them, and needs no other tensor.
    """
    code = program.code.copy()
    [work] = np.nonzero(np.isin(code[:, isa.OPCODE], _WORK_OPCODES))
    written = program.views[code[work, isa.DESTINATION]]
    makes_floats = np.isin(written[:, isa.DTYPE], _FLOAT_CODES) & (written[:, isa.MEMORY] <= isa.GM)
    skipped = work[makes_floats]
    code[skipped, isa.OPCODE], code[skipped, isa.A] = isa.SKIP_UNLESS, encode(1)
    arrays = [known.get(operand.name, np.empty(0)) for operand in operands]
    return replace(program, steering=_run(replace(program, code=code), arrays).steering)


def _run(program: Program, arrays: Sequence[np.ndarray]) -> Program:
    from farm.device_sim.values.in_place import Span, Window, run_in_place

    spans = [Span(array.ctypes.data, array.nbytes, (Window(0, array.nbytes),)) for array in arrays]
    return run_in_place(program, spans).program
