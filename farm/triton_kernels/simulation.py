"""Runs a source's Program on an op's arrays. It works through pointers, so it does so in place."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from farm.device_sim import Program, limits
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.program import Tensor
from farm.device_sim.sharing import Memory, rows_holding
from farm.kernels.simulation import ProgramSimulation
from farm.ops.case import Operand
from farm.ops.problem import ProblemData


@dataclass(frozen=True)
class TritonSimulation(ProgramSimulation):
    def results(self, data: ProblemData) -> Sequence[np.ndarray]:
        from farm.device_sim.values.poison import POISON

        for output in data.outputs:
            as_bytes = output.reshape(-1).view(np.uint8)
            as_bytes[1::2], as_bytes[::2] = divmod(POISON, 256)
        _run(self.program, [*data.inputs, *data.outputs])
        return data.outputs


def declaration(operand: Operand) -> Tensor:
    """As the front end declares a script's tensor, so that both take the same time."""
    memory = Memory.dense([0], operand.stored_shape, DTYPES[operand.dtype].size_bytes)
    shape = rows_holding(memory.placements, operand.size_bytes)
    return Tensor(operand.name, shape, operand.dtype, "input")


def steered(
    program: Program, operands: Sequence[Operand], known: Mapping[str, np.ndarray]
) -> Program:
    """The Program with what it loads from the op's known inputs. No other value steers it."""
    size_bytes = sum(operand.size_bytes for operand in operands)
    limits.check_host_memory("following the block table", size_bytes, "use a smaller shape")
    arrays = [
        known[each.name] if each.name in known else np.zeros(each.size_bytes, np.uint8)
        for each in operands
    ]
    return _run(program, arrays)


def _run(program: Program, arrays: Sequence[np.ndarray]) -> Program:
    from farm.device_sim.values.in_place import Span, Window, run_in_place

    spans = [Span(array.ctypes.data, array.nbytes, (Window(0, array.nbytes),)) for array in arrays]
    return run_in_place(program, spans).program
