"""The value engine: what a Program computes, moved tile by tile through the modelled buffers."""

from collections.abc import Sequence

import numpy as np

from farm.device_sim import isa, limits
from farm.device_sim.program import KernelError, Program, Tensor
from farm.device_sim.regions import REGION
from farm.device_sim.scalars import ceil_div, round_up
from farm.device_sim.values import cube, engine, pointers, poison, sorting, tiles
from farm.device_sim.values.elements import HOST_LINE_BYTES
from farm.device_sim.values.engine import Machine, execute
from farm.device_sim.values.records import new_record, with_record

__all__ = ["STORAGE_DTYPES", "empty_array", "run_program", "run_recording"]

# NumPy has no bfloat16, so its bits travel as uint16.
STORAGE_DTYPES = {"bfloat16": "uint16"}
_BLOCK = f"V{isa.BLOCK_BYTES}"  # as one element, which NumPy moves quickly


def empty_array(tensor: Tensor) -> np.ndarray:
    return np.empty(tensor.shape, STORAGE_DTYPES.get(tensor.dtype, tensor.dtype))


def run_program(
    program: Program, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray] | None = None
) -> list[np.ndarray]:
    """Run on contiguous arrays, in the order in which the tensors were declared.

    Outputs, whether given or made here, start out poisoned, as are workspaces and buffers.
    """
    if outputs is None:
        outputs = [empty_array(tensor) for tensor in program.tensors if tensor.role == "output"]
    _run(program, inputs, outputs, records=False)
    return list(outputs)


def run_recording(
    program: Program, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray] = ()
) -> Program:
    """As `run_program`. Returns the Program with the rows that it gathered and scattered."""
    return _run(program, inputs, outputs, records=program.follows_values)


def _run(
    program: Program, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray], records: bool
) -> Program:
    limits.check_host_memory(
        "holding the kernel's workspaces",
        sum(tensor.size_bytes for tensor in program.tensors if tensor.role == "workspace"),
        "use a smaller shape, set `verify: none` in a job",
    )
    given = {"input": list(inputs), "output": list(outputs)}
    for role, arrays in given.items():
        if len(arrays) != (wanted := sum(tensor.role == role for tensor in program.tensors)):
            raise KernelError(f"the program takes {wanted} {role}s, not {len(arrays)}")
    arrays = [given[t.role].pop(0) if t.role in given else empty_array(t) for t in program.tensors]
    for table in program.tables:
        if program.tensors[table.tensor].role == "workspace":
            arrays[table.tensor][...] = table.contents
    for tensor, array in zip(program.tensors, arrays, strict=True):
        if tensor.copy_of is not None:
            blocks = arrays[tensor.copy_of].reshape(tensor.shape[1], -1).view(_BLOCK)
            array.view(_BLOCK)[..., 0] = blocks.T
        dtype = STORAGE_DTYPES.get(tensor.dtype, tensor.dtype)
        if (array.shape, array.dtype) != (tensor.shape, dtype) or not array.flags.c_contiguous:
            raise KernelError(f"{tensor.name} must be a contiguous {dtype} array of {tensor.shape}")
    machine, _arena = start_machine(program, _tensor_table(program, arrays), arrays)
    record = new_record(program, machine.registers, None) if records else None
    fault, core = execute(machine, program.code, program.views)
    while fault == isa.RECORD_FULL:
        record, machine.watch["core"] = new_record(program, machine.registers, record), core
        fault, core = execute(machine, program.code, program.views)
    if fault != isa.FINISHED:
        raise program.fault(fault, core, int(machine.addresses[core]))
    return program if record is None else with_record(program, machine.registers, record)


def _tensor_table(program: Program, arrays: Sequence[np.ndarray]) -> np.ndarray:
    table, first_page = [], 0
    filled = {table.tensor for table in program.tables}
    for number, (tensor, array) in enumerate(zip(program.tensors, arrays, strict=True)):
        has_values = tensor.role == "input" or number in filled or tensor.copy_of is not None
        pages = 0 if has_values else ceil_div(array.nbytes, poison.PAGE_BYTES)
        table.append((array.ctypes.data, array.nbytes, first_page, pages, *[0] * 7))
        first_page += pages
    return np.array(table, poison.TENSOR)


def start_machine(
    program: Program, tensors: np.ndarray, arrays: Sequence[np.ndarray] = ()
) -> tuple[Machine, np.ndarray]:
    """The chip at launch, and the memory of its buffers, which the caller must keep alive."""
    steering = program.steering
    count = program.cube_cores + program.vector_cores
    sizes = np.zeros((count, isa.BUFFER_COUNT), np.int64)
    for memory in range(isa.BUFFER_COUNT):
        owners = slice(program.cube_cores, None) if memory == isa.UB else slice(program.cube_cores)
        size_bytes = program.buffer_bytes(isa.MEMORIES[memory])
        size_bytes += steering.overhang_bytes * (memory == isa.UB)
        sizes[owners, memory] = round_up(size_bytes, HOST_LINE_BYTES)
    # Cores that never wait for each other run one by one, and can use the same host memory.
    private = program.uses(isa.BARRIER, isa.WAIT_SIGNAL, isa.AWAIT) or steering.may_spin
    starts = sizes.cumsum(axis=None if private else 1).reshape(sizes.shape) - sizes
    scratch_bytes = cube.SCRATCH_BYTES * bool(program.cube_cores) + tiles.SCRATCH_BYTES
    scratch_bytes = round_up(max(scratch_bytes, sorting.SCRATCH_BYTES), HOST_LINE_BYTES)
    arena = np.zeros(scratch_bytes + (starts + sizes).max(initial=0) + HOST_LINE_BYTES, np.uint8)
    scratch = round_up(arena.ctypes.data, HOST_LINE_BYTES)
    machine = Machine(
        registers=program.start_registers(arrays),
        addresses=np.zeros(count, np.int64),
        poisoned=np.zeros(count, bool),
        buffers=np.stack([scratch + scratch_bytes + starts, sizes], axis=-1),
        tensors=tensors,
        waiting_pages=np.ones(tensors["waiting_pages"].sum(), bool),
        signals=np.zeros((count, isa.SIGNAL_IDS), np.int64),
        latches=np.zeros(program.latches, np.int64),
        barriers=np.zeros((count, isa.BOTH_KINDS + 1), np.int64),
        operands=np.zeros((engine.REMEMBERED_SHAPES, engine.OPERANDS_PER_ROW), REGION),
        shapes=np.zeros(engine.REMEMBERED_SHAPES, engine.SHAPES),
        routines=program.routines,
        watch=np.zeros(1, pointers.WATCH),
        findings=np.zeros(
            pointers.OVERRUNS + len(program.code) * bool(steering.register), pointers.FINDING
        ),
        scalar_caches=np.zeros((count, steering.cache_lines), np.int64),
        steering_register=steering.register,
        scratch=scratch,
        cube_cores=program.cube_cores,
        buffers_are_private=private,
    )
    return machine, arena
