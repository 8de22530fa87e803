"""One launch of a user's kernel: compile, look for hazards, time, and compute in place."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from farm.device_sim import KernelFault, Program
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.device_sim.sharing import Placement, repeats_elements, shared_memories
from farm.device_sim.values import run_recording
from farm.device_sim.values.in_place import run_in_place
from farm.frontends import capture, session
from farm.frontends.kernel import Call, Compiled, JitKernel
from farm.frontends.tracing.endless_loops import watched
from farm.frontends.tracing.faults import warn
from farm.kernels.simulation import ProgramSimulation
from farm.ops.outcome import Outcome, outcome_of
from farm.ops.problem_data import as_array

# A Program is checked and timed once per chip profile, however often it is launched.
_OUTCOMES: WeakKeyDictionary[Program, dict[tuple[str, bool], Outcome]] = WeakKeyDictionary()
_rehearsed: ContextVar[list[session.Launch] | None] = ContextVar("rehearsed", default=None)
_passed_over: ContextVar[list[Any] | None] = ContextVar("passed_over", default=None)


def launch(kernel: JitKernel, /, *args: Any, **keywords: Any) -> None:
    """The leading tensors, on `npu` or the host, are the kernel's; it writes them in place."""
    if passes_over(kernel):
        return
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
    launch_call(kernel, call)


def launch_call(kernel: JitKernel, call: Call) -> None:
    if (rehearsed := _rehearsed.get()) is not None:
        rehearsed.append(rehearse(kernel, call))
        return
    if (graph := capture.current) is None:
        _launch(kernel, call)
        return
    # It also runs now, as later work in the graph may need its results for their shapes. Its inputs
    # may only be placeholders yet, so a fault is left for the replay to find.
    compiled, written = None, []
    with suppress(KernelFault):
        compiled = watched(kernel.compile, call)
        written = written_tensors(compiled, call)
    graph.record(partial(_launch, kernel, call), written)
    if compiled:
        with suppress(KernelFault):
            _run(compiled, call)


@contextmanager
def rehearsal() -> Iterator[list[session.Launch]]:
    """Launches in this block are only timed, into the list. They leave no other trace."""
    launches: list[session.Launch] = []
    token = _rehearsed.set(launches)
    try:
        yield launches
    finally:
        _rehearsed.reset(token)


def is_rehearsing() -> bool:
    return _rehearsed.get() is not None


@contextmanager
def dry_run(kernels: list[Any]) -> Iterator[None]:
    """Nothing in this block is compiled or launched. Its kernels and autotuners join the list."""
    token = _passed_over.set(kernels)
    try:
        yield
    finally:
        _passed_over.reset(token)


def passes_over(kernel: Any) -> bool:
    """Whether this is a dry run, which then notes the kernel."""
    if (kernels := _passed_over.get()) is not None:
        kernels.append(kernel)
    return kernels is not None


@contextmanager
def undoing_writes(hosts: Iterable[torch.Tensor]) -> Iterator[None]:
    saved = [(stretch, stretch.clone()) for stretch in map(_stretch_of, hosts)]
    try:
        yield
    finally:
        for stretch, before in saved:
            stretch.copy_(before)


def note_failure(kernel: JitKernel, call: Call, error: Exception) -> None:
    """Record a launch that failed before there was anything to compile."""
    if not is_rehearsing():
        _record(session.Launch(kernel, call, None, outcome_of(error)))


def _bytes_of(tensor: torch.Tensor) -> np.ndarray:
    """Empty for an unsupported dtype, which the kernel then refuses under the tensor's name."""
    is_supported = str(tensor.dtype).removeprefix("torch.") in ELEMENT_TYPES
    return as_array(tensor) if is_supported else np.empty(0)


def _stretch_of(host: torch.Tensor) -> torch.Tensor:
    """The bytes from the tensor's first to its last, all of which a pointer to it may write."""
    element_bytes = host.element_size()
    span = Placement(0, tuple(host.shape), host.stride(), element_bytes).span
    start = int(host.storage_offset()) * element_bytes
    stretch = torch.empty(0, dtype=torch.uint8, device="cpu")
    return stretch.set_(host.untyped_storage(), start, (span * element_bytes,), (1,))


def _record(launch: session.Launch) -> None:
    for listener in session.listeners:
        listener(launch)


def _compiled(kernel: JitKernel, call: Call) -> Compiled:
    compiled = watched(kernel.compile, call)
    if not session.computes_values and (compiled.read_data or compiled.program.follows_values):
        raise session.NeedsValues
    return compiled


def _launch(kernel: JitKernel, call: Call) -> None:
    compiled: Compiled | None = None
    try:
        compiled = _compiled(kernel, call)
        warn(*compiled.program.warnings)
        if not session.computes_values:
            outcome = _examined(kernel, compiled, call)
        elif call.spans is None and not compiled.program.follows_values:
            outcome = _examined(kernel, compiled, call)
            _run(compiled, call)
        else:  # the time may depend on the values that the kernel loads
            compiled, cautions = _run(compiled, call)
            warn(*cautions)
            outcome = _examined(kernel, compiled, call)  # a rehearsal may have timed it, uncounted
            outcome = replace(
                outcome, warnings=(*outcome.warnings, *cautions), flops=compiled.flops
            )
    except Exception as error:
        _record(session.Launch(kernel, call, compiled, outcome_of(error)))
        raise
    print(compiled.printed, end="")
    session.elapsed_us += outcome.runtime_us or 0.0
    _record(session.Launch(kernel, call, compiled, outcome))


def rehearse(kernel: JitKernel, call: Call) -> session.Launch:
    """Time a call, and leave its tensors as they were."""
    compiled = _compiled(kernel, call)
    if compiled.program.follows_values:
        with undoing_writes(written_tensors(compiled, call)):
            compiled, _ = _run(compiled, call)
    return session.Launch(kernel, call, compiled, _examined(kernel, compiled, call))


def _examined(kernel: JitKernel, compiled: Compiled, call: Call) -> Outcome:
    program = compiled.program
    known = _OUTCOMES.setdefault(program, {})
    if (key := (call.profile.digest, session.is_cache_warm)) not in known:
        # A memory has gaps if its tensors are strided views.
        size_bytes = sum(
            min(memory.size_bytes, sum(call.tensors[n].nbytes for n in memory.arguments))
            for memory in compiled.memories
        )
        built = Outcome(
            status="unchecked",
            warnings=program.warnings,
            flops=compiled.flops,
            min_bytes=size_bytes,
        )
        known[key] = ProgramSimulation(
            built,
            program,
            call.profile,
            warm=session.is_cache_warm,
            may_have_hazards=kernel.language.may_have_hazards,
            tolerates_hazards=call.tolerates_hazards,
        ).timed()
        if call.spans is not None:  # a pointer need not visit all of its tensor, as in a cache
            moved_bytes = known[key].bytes or 0
            known[key] = replace(known[key], min_bytes=min(size_bytes, moved_bytes))
        warn(*known[key].warnings[len(program.warnings) :])
    return known[key]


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


def written_tensors(compiled: Compiled, call: Call) -> list[torch.Tensor]:
    """Tensors of the host that cover all that the launch may write."""
    program = compiled.program
    if call.spans is None:
        return [call.tensors[number] for number in _written_arguments(program, call)]
    written = []
    for number, (memory, span) in enumerate(zip(compiled.memories, call.spans, strict=True)):
        if number in program.written_tensors:
            storage = call.tensors[memory.arguments[0]].untyped_storage()
            whole = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
            written.append(whole[span.writable_start : span.writable_stop])
    return written


def _run(compiled: Compiled, call: Call) -> tuple[Compiled, tuple[str, ...]]:
    """Returns the kernel as it ran, which is the one to time, and the run's warnings."""
    if call.spans is None:
        return replace(compiled, program=_run_on_copies(compiled.program, call)), ()
    tolerant = call.tolerates_hazards or compiled.may_order_stores
    ran = run_in_place(compiled.program, call.spans, tolerant)
    program = ran.program if compiled.program.needs_values else compiled.program
    return replace(compiled, program=program, printed=ran.printed, flops=ran.flops), ran.warnings


def _run_on_copies(program: Program, call: Call) -> Program:
    """Tensors that are not dense are copied, and the results are copied back."""
    written = _written_arguments(program, call)
    contents = [memory.contents(call.arrays) for memory in call.memories]
    declared = zip(contents, program.tensors, strict=False)
    ran = run_recording(program, [array.reshape(tensor.shape) for array, tensor in declared])
    for memory, array in zip(call.memories, contents, strict=True):
        if memory.arguments[0] in written:
            memory.write_back(array, call.arrays)
    return ran
