"""One launch of a user's kernel: compile, look for hazards, time, and compute in place."""

import warnings
from collections.abc import Sequence
from itertools import takewhile
from typing import Any
from weakref import WeakKeyDictionary

import torch

from farm.device_sim import Program
from farm.device_sim.values import run_program
from farm.frontends import session
from farm.frontends.endless_loops import watched
from farm.frontends.kernel import Call, Compiled, JitKernel
from farm.ops.outcome import Outcome, outcome_of
from farm.ops.problem_data import as_array
from farm.ops.simulation import ProgramSimulation

# A Program is checked and timed once per profile, however often it is launched.
_OUTCOMES: WeakKeyDictionary[Program, dict[str, Outcome]] = WeakKeyDictionary()


def launch(kernel: JitKernel, /, *args: Any, **keywords: Any) -> None:
    """The leading tensors, on `npu` or the host, are the kernel's; it writes them in place."""
    given = takewhile(lambda argument: isinstance(argument, torch.Tensor), args)
    tensors = [getattr(tensor, "host", tensor).detach() for tensor in given]
    profile = session.chosen_profile(kernel.language.default_device)
    call = Call(profile=profile, tensors=tensors, arguments=args[len(tensors) :], keywords=keywords)
    compiled: Compiled | None = None

    def record(outcome: Outcome) -> None:
        shapes = tuple(tuple(tensor.shape) for tensor in tensors)
        dtypes = tuple(str(tensor.dtype).removeprefix("torch.") for tensor in tensors)
        for listener in session.listeners:
            listener(session.Launch(kernel, profile, shapes, dtypes, compiled, outcome))

    try:
        compiled = watched(kernel.compile, call)
        outcome = _examined(kernel, compiled, call)
        _run_in_place(compiled.program, tensors)
    except Exception as error:
        record(outcome_of(error))
        raise
    record(outcome)


def _examined(kernel: JitKernel, compiled: Compiled, call: Call) -> Outcome:
    program = compiled.program
    for message in program.warnings:
        warnings.warn(message, stacklevel=4)  # the line that launched it
    known = _OUTCOMES.setdefault(program, {})
    if (digest := call.profile.digest) not in known:
        size_bytes = sum(tensor.nbytes for tensor in call.tensors)
        built = Outcome(
            status="unchecked",
            warnings=program.warnings,
            flops=compiled.flops,
            min_bytes=size_bytes,
        )
        hazards = kernel.language.may_have_hazards
        known[digest] = ProgramSimulation(
            built, program, call.profile, may_have_hazards=hazards
        ).timed()
        for message in known[digest].warnings[len(program.warnings) :]:
            warnings.warn(message, stacklevel=4)
    return known[digest]


def _run_in_place(program: Program, tensors: Sequence[torch.Tensor]) -> None:
    dense = [tensor.contiguous() for tensor in tensors]
    declared = zip(dense, program.tensors, strict=False)
    run_program(program, [as_array(tensor).reshape(its.shape) for tensor, its in declared])
    for tensor, copy in zip(tensors, dense, strict=True):
        # Only a tensor that the kernel changed is written back: an expanded input cannot be.
        if copy is not tensor and as_array(copy).tobytes() != as_array(tensor).tobytes():
            tensor.copy_(copy)
