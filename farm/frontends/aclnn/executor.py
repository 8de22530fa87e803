"""What the two phases of every op share: checks, the workspace, and the queued task."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from weakref import WeakSet

import numpy as np

from farm.device_sim.sharing import overlap
from farm.frontends.aclnn import codes, runtime, tensors
from farm.frontends.aclnn.codes import ACL_SUCCESS, require
from farm.frontends.aclnn.codes import ACLNN_ERR_PARAM_INVALID as INVALID
from farm.frontends.aclnn.codes import ACLNN_ERR_PARAM_NULLPTR as NULL
from farm.frontends.aclnn.memory import UNWRITTEN
from farm.frontends.aclnn.runtime import aclrtStream
from farm.frontends.aclnn.tensors import aclFormat, aclTensor

MAX_RANK = 8

# From the inputs' values to the outputs' values and the simulated microseconds.
Work = Callable[..., tuple[Sequence[np.ndarray], float]]


@dataclass(frozen=True, eq=False)
class aclOpExecutor:
    """What an op's first phase prepares. It can be used once, in the op's second phase."""

    op: str
    inputs: Mapping[str, aclTensor]
    outputs: Mapping[str, aclTensor]
    work: Work
    workspace_bytes: int
    fault_code: int


Planned = tuple[int, aclOpExecutor, int]  # workspace size, executor, status
first_phase = codes.on_refusal(lambda code: (0, None, code))
_unused: WeakSet[aclOpExecutor] = WeakSet()


def check_operands(
    dtypes: Sequence[str], ranks: range, casts: bool = False, /, **operands: aclTensor
) -> None:
    """Unless the op `casts` its results, all operands have one dtype."""
    tensors.check_alive(aclTensor, **operands)
    runtime.device(codes.ACLNN_ERR_RUNTIME_ERROR)
    first_name, first = next(iter(operands.items()))
    for name, tensor in operands.items():
        dtype, rank = tensor.dtype, len(tensor.shape)
        require(dtype in dtypes, INVALID, f"{name} is {dtype}, not one of {', '.join(dtypes)}")
        message = f"{name} is {dtype}, but {first_name} is {first.dtype}"
        require(casts or dtype == first.dtype, INVALID, message)
        message = f"{name} is {tensor.format.name}, not ACL_FORMAT_ND"
        require(tensor.format is aclFormat.ACL_FORMAT_ND, INVALID, message)
        require(rank in ranks, INVALID, f"{name} has rank {rank}, not {ranks[0]} to {ranks[-1]}")
        tensors.check_memory(name, tensor, INVALID)


def check_output(name: str, tensor: aclTensor, shape: Sequence[int]) -> None:
    message = f"{name} has shape {list(tensor.shape)}, not {list(shape)}"
    require(tensor.shape == tuple(shape), INVALID, message)
    repeats = any(size > 1 and not step for size, step in zip(shape, tensor.strides, strict=True))
    require(0 in shape or not repeats, INVALID, f"{name} is an output, but has a stride of 0")


def planned(
    op: str,
    inputs: Mapping[str, aclTensor],
    outputs: Mapping[str, aclTensor],
    work: Work,
    scratch_bytes: int,
    fault_code: int = codes.ACL_ERROR_RT_AICORE_EXCEPTION,
) -> Planned:
    """The workspace is the op's scratch, and a dense copy of each operand that is not dense."""
    for pair in combinations(outputs, 2):
        meet = overlap(*(tensors.elements(name, outputs[name], INVALID) for name in pair))
        require(not meet, INVALID, "the outputs {} and {} share memory".format(*pair))
    strided = (t for t in (*inputs.values(), *outputs.values()) if not tensors.is_contiguous(t))
    size_bytes = scratch_bytes + sum(map(tensors.size_bytes, strided))
    executor = aclOpExecutor(op, inputs, outputs, work, size_bytes, fault_code)
    _unused.add(executor)
    return size_bytes, executor, ACL_SUCCESS


def second_phase(op: str) -> Callable[..., int]:
    """The call that queues an op's work, such as `aclnnAdd`. It has one signature for all ops."""

    def call(
        workspace: int, workspaceSize: int, executor: aclOpExecutor, stream: aclrtStream | None
    ) -> int:
        return _launch(op, workspace, workspaceSize, executor, stream)

    call.__name__ = call.__qualname__ = f"aclnn{op}"
    return codes.gives_status(call)


def _launch(
    op: str, workspace: int, size: int, executor: aclOpExecutor, stream: aclrtStream | None
) -> int:
    require(executor is not None, NULL, "executor is null")
    suits = isinstance(executor, aclOpExecutor) and executor.op == op
    require(suits, INVALID, f"executor did not come from aclnn{op}GetWorkspaceSize")
    require(executor in _unused, INVALID, "executor was used before; each call needs a new one")
    runtime.device(codes.ACLNN_ERR_RUNTIME_ERROR)
    queue, needed = runtime.queue_of(stream, INVALID), executor.workspace_bytes
    message = f"the workspace needs {needed} B, but workspaceSize is {size!r}"
    require(runtime.is_count(size) and size >= needed, INVALID, message)
    if needed:
        require(workspace, NULL, f"workspace is null, but needs {needed} B")
        runtime.memory.check("the workspace", workspace, size, INVALID)
    for name, tensor in {**executor.inputs, **executor.outputs}.items():
        tensors.check_alive(aclTensor, **{name: tensor})
        tensors.check_memory(name, tensor, INVALID)
    _unused.remove(executor)
    queue.append(lambda: _run(executor, workspace))
    return ACL_SUCCESS


def _run(executor: aclOpExecutor, workspace: int) -> float:
    """Memory is looked up again, as it may have been freed while the task was queued."""
    code, owner = executor.fault_code, f"aclnn{executor.op}'s"
    inputs, outputs = (
        [tensors.elements(f"{owner} {name}", tensor, code) for name, tensor in operands.items()]
        for operands in (executor.inputs, executor.outputs)
    )
    if size_bytes := executor.workspace_bytes:
        # Whatever the caller kept there is lost, as it would be on a device.
        runtime.memory.bytes_at(f"{owner} workspace", workspace, size_bytes, code)[:] = UNWRITTEN
    results, time_us = executor.work(*inputs)
    for output, result in zip(outputs, results, strict=True):
        output[...] = result.reshape(output.shape)
    return time_us
