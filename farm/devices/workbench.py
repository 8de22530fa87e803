"""Runs trials on real devices: poison, warm up, check, time, check again."""

import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from farm.base.errors import FarmError
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.values.compare import compare
from farm.devices import real_device, refusal
from farm.devices.device import Hardware, Refused
from farm.devices.exclusive import exclusive
from farm.devices.timing import noise, times_s
from farm.ops.base import Case, Op
from farm.ops.outcome import Outcome
from farm.ops.problem_data import ProblemData
from farm.ops.workbench import compared

# Bytes that make a NaN of any floating type, and an integer that no op here computes.
_FLOAT_POISON, _INTEGER_POISON = 0xFF, 0x80


class MeasuringWorkbench:
    """It keeps the last problem's inputs and reference."""

    def __init__(self) -> None:
        self._last: tuple[object, ProblemData] | None = None

    def warm_up(self, verify: bool) -> None:
        compare(np.zeros(1, np.float32), "float32", np.zeros(1), 0, 0)

    @contextmanager
    def reserved(self, trials: Sequence[tuple[Hardware, Op, str, Case]]) -> Iterator[None]:
        """Wait for the machine and compile, so that no trial's timeout pays for either."""
        gpus = {hardware for hardware, *_ in trials if hardware.name == "cuda"}
        for wanted in gpus:  # a node may hold GPUs of several kinds
            if (found := real_device("cuda").hardware()) != wanted:
                raise FarmError(f"its GPU is {found.description}, not {wanted.description}")
        with exclusive(gpu_only=all(hardware in gpus for hardware, *_ in trials)):
            for hardware, op, kernel, case in trials:
                if not refusal(hardware.name, op, kernel, case):
                    with suppress(Exception):  # the trial meets it again, and reports it
                        real_device(hardware.name).compile(op, kernel, case)
            yield

    def run(
        self,
        op: Op,
        kernel: str,
        case: Case,
        hardware: Hardware,
        *,
        verify: bool = True,  # a measured trial is checked regardless
        seed: int = 0,
        rtol: float | None = None,
        atol: float | None = None,
    ) -> Outcome:
        if refused := refusal(hardware.name, op, kernel, case):
            return refused
        device, data = real_device(hardware.name), self._load(op, case, seed)
        for operand, array in zip(op.outputs(case), data.outputs, strict=True):
            poison = _FLOAT_POISON if DTYPES[operand.dtype].is_float else _INTEGER_POISON
            array.reshape(-1).view(np.uint8).fill(poison)
        try:
            prepared = device.prepare(op, kernel, case, data.inputs, data.outputs)
            prepared.call()
        except Refused as reason:
            return Outcome(status="invalid", reason=str(reason), rule="compiler", timing="measured")

        def checked(outcome: Outcome) -> Outcome:
            results = [np.ascontiguousarray(result) for result in prepared.results()]
            return compared(outcome, op.outputs(case), results, data, rtol, atol)

        size_bytes = op.minimum_bytes(case)
        outcome = checked(
            Outcome(status="passed", timing="measured", flops=op.flops(case), min_bytes=size_bytes)
        )
        repeats = case.params.get("repeats", "auto")
        times = times_s(
            device,
            prepared.call,
            cold=case.params["cache"] == "cold",
            repeats=None if repeats == "auto" else repeats,
        )
        outcome = replace(
            outcome,
            runtime_us=1e6 * statistics.median(times),
            repeats=len(times),
            min_us=1e6 * min(times),
            mean_us=1e6 * statistics.mean(times),
            max_us=1e6 * max(times),
            noise=noise(times),
        )
        # A kernel may be right only on its first call, as one that never clears a workspace is.
        return checked(outcome) if outcome.status == "passed" else outcome

    def _load(self, op: Op, case: Case, seed: int) -> ProblemData:
        given = {name: case.params[name] for name, p in op.params.items() if p.of_problem}
        problem = (op, case.shape, case.dtype, given, seed)
        if self._last is None or self._last[0] != problem:
            self._last = None  # free the old arrays first
            self._last = problem, ProblemData.make(op, case, seed)
        return self._last[1]
