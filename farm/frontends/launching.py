"""One launch of a user's kernel: compile, look for hazards, time, and compute in place."""

import warnings
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from farm.device_sim import KernelFault, Program
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.sharing import repeats_elements, shared_memories
from farm.device_sim.values import run_program
from farm.frontends import capture, session
from farm.frontends.kernel import Call, Compiled, JitKernel
from farm.frontends.tracing.endless_loops import watched
from farm.kernels.simulation import ProgramSimulation
from farm.ops.outcome import Outcome, outcome_of
from farm.ops.problem_data import as_array

# A Program is checked and timed once per chip profile, however often it is launched.
_OUTCOMES: WeakKeyDictionary[Program, dict[str, Outcome]] = WeakKeyDictionary()


def launch(kernel: JitKernel, /, *args: Any, **keywords: Any) -> None:
    """The leading tensors, on `npu` or the host, are the kernel's; it writes them in place."""
    given = list(takewhile(lambda argument: isinstance(argument, torch.Tensor), args))
    tensors = [getattr(tensor, "host", tensor).detach() for tensor in given]
    call = Call(
        profile=session.chosen_profile(kernel.language.default_device),
        tensors=tensors,
        arguments=args[len(given) :],
        keywords=keywords,
        params={"hazards": session.hazards},
        nz_tensors=tuple(n for n, tensor in enumerate(given) if getattr(tensor, "is_nz", False)),
        shared=shared_memories(list(map(_bytes_of, tensors))),
    )
    if (graph := capture.current) is None:
        _launch(kernel, call)
        return
    # It also runs now, as later work in the graph may need its results for their shapes. Its inputs
    # may only be placeholders yet, so a fault is left for the replay to find.
    program, written = None, []
    with suppress(KernelFault):
        program = watched(kernel.compile, call).program
        written = [call.tensors[number] for number in _written_arguments(program, call)]
    graph.record(partial(_launch, kernel, call), written)
    if program:
        with suppress(KernelFault):
            _run_in_place(program, call)


def _bytes_of(tensor: torch.Tensor) -> np.ndarray:
    """Empty for an unsupported dtype, which the kernel then refuses under the tensor's name."""
    is_supported = str(tensor.dtype).removeprefix("torch.") in DTYPES
    return as_array(tensor) if is_supported else np.empty(0)


def _launch(kernel: JitKernel, call: Call) -> None:
    compiled: Compiled | None = None

    def record(outcome: Outcome) -> None:
        for listener in session.listeners:
            listener(session.Launch(kernel, call, compiled, outcome))

    try:
        compiled = watched(kernel.compile, call)
        outcome = _examined(kernel, compiled, call)
        _run_in_place(compiled.program, call)
    except Exception as error:
        record(outcome_of(error))
        raise
    print(compiled.printed, end="")
    session.elapsed_us += outcome.runtime_us or 0.0
    record(outcome)


def _examined(kernel: JitKernel, compiled: Compiled, call: Call) -> Outcome:
    program = compiled.program
    for message in program.warnings:
        warnings.warn(message, stacklevel=5)  # the line that launched it
    known = _OUTCOMES.setdefault(program, {})
    if (digest := call.profile.digest) not in known:
        # A memory has gaps if its tensors are strided views.
        size_bytes = sum(
            min(memory.size_bytes, sum(call.tensors[n].nbytes for n in memory.arguments))
            for memory in call.memories
        )
        built = Outcome(
            status="unchecked",
            warnings=program.warnings,
            flops=compiled.flops,
            min_bytes=size_bytes,
        )
        known[digest] = ProgramSimulation(
            built,
            program,
            call.profile,
            may_have_hazards=kernel.language.may_have_hazards,
            tolerates_hazards=call.tolerates_hazards,
        ).timed()
        for message in known[digest].warnings[len(program.warnings) :]:
            warnings.warn(message, stacklevel=5)
    return known[digest]


def _written_arguments(program: Program, call: Call) -> list[int]:
    """The tensors that lie in a memory which the kernel writes."""
    written = []
    for number, memory in enumerate(call.memories):
        if number not in program.written_tensors:
            continue
        if any(repeats_elements(call.arrays[argument]) for argument in memory.arguments):
            raise KernelFault(
                f"the kernel writes {program.tensors[number].name}, but is given a view of it in "
                "which several elements are one, as `expand` makes: pass a `contiguous()` copy"
            )
        written += memory.arguments
    return written


def _run_in_place(program: Program, call: Call) -> None:
    written = _written_arguments(program, call)
    contents = [memory.contents(call.arrays) for memory in call.memories]
    declared = zip(contents, program.tensors, strict=False)
    run_program(program, [array.reshape(tensor.shape) for array, tensor in declared])
    for memory, array in zip(call.memories, contents, strict=True):
        if memory.arguments[0] in written:
            memory.write_back(array, call.arrays)
