"""One launch of a user's kernel: compile, look for hazards, time, and compute in place."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Any
from weakref import WeakKeyDictionary

import torch

from farm.device_sim import KernelFault, Program
from farm.device_sim.values import run_program
from farm.frontends import capture, session
from farm.frontends.endless_loops import watched
from farm.frontends.kernel import Call, Compiled, JitKernel
from farm.ops.outcome import Outcome, outcome_of
from farm.ops.problem_data import as_array
from farm.ops.simulation import ProgramSimulation

# A Program is checked and timed once per profile, however often it is launched.
_OUTCOMES: WeakKeyDictionary[Program, dict[str, Outcome]] = WeakKeyDictionary()


def launch(kernel: JitKernel, /, *args: Any, **keywords: Any) -> None:
    """The leading tensors, on `npu` or the host, are the kernel's; it writes them in place."""
    given = list(takewhile(lambda argument: isinstance(argument, torch.Tensor), args))
    call = Call(
        profile=session.chosen_profile(kernel.language.default_device),
        tensors=[getattr(tensor, "host", tensor).detach() for tensor in given],
        arguments=args[len(given) :],
        keywords=keywords,
        params={"hazards": session.hazards},
        nz_tensors=tuple(n for n, tensor in enumerate(given) if getattr(tensor, "is_nz", False)),
    )
    if (graph := capture.current) is None:
        _launch(kernel, call)
        return
    # It also runs now, as later work in the graph may need its results for their shapes. Its inputs
    # may only be placeholders yet, so a fault is left for the replay to find.
    program, written = None, []
    with suppress(KernelFault):
        program = watched(kernel.compile, call).program
        written = [call.tensors[n] for n in program.written_tensors if n < len(given)]
    graph.record(partial(_launch, kernel, call), written)
    if program:
        with suppress(KernelFault):
            _run_in_place(program, call.tensors)


def _launch(kernel: JitKernel, call: Call) -> None:
    compiled: Compiled | None = None

    def record(outcome: Outcome) -> None:
        shapes = tuple(tuple(tensor.shape) for tensor in call.tensors)
        dtypes = tuple(str(tensor.dtype).removeprefix("torch.") for tensor in call.tensors)
        for listener in session.listeners:
            listener(session.Launch(kernel, call.profile, shapes, dtypes, compiled, outcome, call))

    try:
        compiled = watched(kernel.compile, call)
        outcome = _examined(kernel, compiled, call)
        _run_in_place(compiled.program, call.tensors)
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
        size_bytes = sum(tensor.nbytes for tensor in call.tensors)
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


def _run_in_place(program: Program, tensors: Sequence[torch.Tensor]) -> None:
    dense = [tensor.contiguous() for tensor in tensors]
    declared = zip(dense, program.tensors, strict=False)
    run_program(program, [as_array(tensor).reshape(its.shape) for tensor, its in declared])
    for number, (tensor, copy) in enumerate(zip(tensors, dense, strict=True)):
        # Only a tensor that the kernel writes is copied back: an expanded input cannot be.
        if copy is not tensor and number in program.written_tensors:
            tensor.copy_(copy)
