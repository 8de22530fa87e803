"""The questions about a launcher on a GPU, for a process that has imported its file."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import triton
from triton.compiler.errors import CompilationError

from farm.base.errors import FarmError
from farm.device_sim import RuleViolation
from farm.devices.cuda import Cuda, ascend_names, refusal_of
from farm.devices.cuda.users_kernel import ASCEND_OPTIONS
from farm.devices.cuda.watching import GpuWatcher
from farm.devices.timing import times_s
from farm.frontends import inductor
from farm.ops.checks.model_call import seed_all
from farm.user_code.launchers.calling import LauncherCall
from farm.user_code.launchers.choosing import Choices
from farm.user_code.launchers.faults import error_of, own_place, stale_grid, warnings_of
from farm.user_code.launchers.steps import Called
from farm.user_code.launchers.tensors import Operands, as_stored, input_tensors, output_tensors
from farm.user_code.loading import described, target
from farm.user_code.sources import Reference, Source

# The host queues so many of a call's steps while the GPU spins through one head start.
_STEPS_OF_A_HEAD_START, _MOST_HEAD_STARTS = 3, 200


def prepare(device: Cuda, source: Source) -> None:
    """Runs once, before the user's file is imported."""
    os.environ["TRITON_F32_DEFAULT"] = "ieee"  # as on an NPU; TF32 would be another problem
    ascend_names.install(source, device.torch_device, ASCEND_OPTIONS)
    if source.mentions(inductor.SIGN):
        inductor.provide_modules()
    seed_all(0)


def timed_calls(
    reference: Reference,
    call: LauncherCall,
    device: Cuda,
    operands: Operands,
    arrays: Sequence[np.ndarray],
    is_cold: bool,
    repeats: int | None,
) -> tuple[Called, Called, list[float]]:
    """Its first call, which compiles and tunes, a later one, and the times of those between."""
    launcher = _Launcher(reference, call, device, operands)
    with launcher.running():
        once = launcher.ready(arrays)
        first = launcher.watched(once)
        steps = launcher.watched(once).steps
        device.head_starts = min(_MOST_HEAD_STARTS, 1 + len(steps) // _STEPS_OF_A_HEAD_START)
        times = times_s(device, once, cold=is_cold, repeats=repeats)
        # These are the timed calls' steps, which a launcher that keeps its result would lack.
        timed = launcher.watched(once)
        later = launcher.watched(launcher.ready(arrays))
    return first, replace(timed, outputs=later.outputs), times


def calls(
    reference: Reference,
    call: LauncherCall,
    device: Cuda,
    operands: Operands,
    input_sets: Sequence[Sequence[np.ndarray]],
) -> list[Called | FarmError]:
    """Call it on each set of inputs, until one call raises."""
    launcher, answers = _Launcher(reference, call, device, operands), list[Called | FarmError]()
    try:
        with launcher.running():
            for arrays in input_sets:
                answers.append(launcher.watched(launcher.ready(arrays)))
    except FarmError as error:
        answers.append(error)
    return answers


class _Launcher:
    def __init__(
        self, reference: Reference, call: LauncherCall, device: Cuda, operands: Operands
    ) -> None:
        self._found, self._call, self._operands = target(reference), call, operands
        self._device = device.torch_device
        self._files = dict.fromkeys(module.file for module in reference.source.modules)
        self._choices = Choices(call.chosen, call.options, ASCEND_OPTIONS, self._on_launch)
        self._watcher: GpuWatcher | None = None
        self._inputs: Sequence[torch.Tensor] = ()
        self._place = ""  # of the last launch that was watched

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with self._choices.applied(triton.runtime):
                yield
        except CompilationError as error:
            raise RuleViolation("compiler", f"{self._place}: {_why_refused(error)}") from None
        except (Exception, SystemExit) as error:
            if refused := refusal_of(error):
                raise RuleViolation(refused.rule, f"{self._place}: {refused}") from None
            raise error_of(error, self._files, stale_grid(self._choices)) from None

    def ready(self, arrays: Sequence[np.ndarray]) -> Callable[[], list[torch.Tensor]]:
        self._inputs = input_tensors(arrays, self._operands, self._device, copy=True)
        outputs = output_tensors(self._call, self._operands[1], self._device)
        return self._call.ready(self._found, self._inputs, outputs)

    def watched(self, once: Callable[[], list[torch.Tensor]]) -> Called:
        watcher = GpuWatcher(self._files, self._device, self._inputs, self._choices)
        self._watcher = watcher
        try:
            with watcher:
                results = once()
        finally:
            self._watcher = None
        return Called(
            steps=watcher.steps,
            outputs=as_stored([result.cpu() for result in results], self._operands[1]),
            useful_flops=watcher.useful_flops(results),
            warnings=warnings_of(self._call, self._choices),
            hint=stale_grid(self._choices),
        )

    def _on_launch(self, kernel: Any, values: Mapping[str, Any], keywords: Any) -> None:
        if self._watcher:
            self._place = own_place(self._files)
            self._watcher.on_launch(kernel, values)


def _why_refused(error: BaseException) -> str:
    """The compiler's errors quote the kernel's text, and the innermost one says what is wrong."""
    while error.__cause__:
        error = error.__cause__
    reason = getattr(error, "error_message", None) or described(error, ())
    return f"Triton cannot compile it for a GPU: {reason}"
