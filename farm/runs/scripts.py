"""`farm run`: a script's launches, stored as results and summed up per kernel."""

import os
import re
import signal
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from farm.base.errors import InputError, unknown_word
from farm.device_sim.source_lines import Line
from farm.devices.simulated import SimulatedDevice
from farm.frontends import session
from farm.frontends.kernel import JitKernel
from farm.frontends.languages import PRO
from farm.frontends.names import enable
from farm.jobs import identity
from farm.ops.case import Case
from farm.ops.tile_forms import tile_text
from farm.store.rows import params_text, result_row
from farm.store.store import Store
from farm.store.writer import RunWriter
from farm.user_code.script import execute

SCRIPT_OP = "script"  # the `op` of a launch's row


@dataclass
class KernelProfile:
    kernel: str
    device: str
    times_us: list[float] = field(default_factory=list)
    bound_us: Counter[str] = field(default_factory=Counter)  # time by bottleneck
    failed: int = 0
    longest: session.Launch | None = None  # with its tensors, so it is kept only on request
    single_buffered: int = 0  # the launches that fitted only so
    notes: dict[tuple[Line, str], None] = field(default_factory=dict)  # of scalar loops


@dataclass
class ScriptRun:
    run_id: str
    status: int = 0  # the script's
    kernels: dict[tuple[str, str], KernelProfile] = field(default_factory=dict)
    ignored_options: dict[str, None] = field(default_factory=dict)
    tunings: dict[str, list[session.Tuning]] = field(default_factory=dict)  # by kernel


def read_script(path: Path) -> bytes:
    try:
        code = path.read_bytes()
    except FileNotFoundError:
        beside = sorted(map(str, path.parent.glob("*.py")))
        problem = unknown_word("script", str(path), beside) if beside else f"no file {path}"
        raise InputError(problem) from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if path.suffix in (".yaml", ".yml"):
        raise InputError(f"{path} is a job; run it with `farm submit`")
    return code


def run_script(
    path: Path,
    arguments: Sequence[str],
    device: str | None,
    store: Path | None,
    *,
    hazards: str = "fail",
    keeps_launches: bool = False,
) -> ScriptRun:
    code = read_script(path)
    opened = Store(store)
    text = code.decode(errors="replace")
    enable(device and os.path.expanduser(device), hazards=hazards)
    if re.search(rf"^\s*(import|from)\s+{PRO.package}\b", text, re.MULTILINE):
        import_module(PRO.import_name)  # that decides the chip, which the script may ask for first
    with opened.start_run(path.name, text=text, planned=0, path=path) as writer:
        recorder = _Recorder(writer, path.absolute().parent, keeps_launches)
        session.listeners.append(recorder.record)
        session.tuning_listeners.append(recorder.record_tuning)
        try:
            recorder.run.status = execute(path, code, arguments)
        finally:
            session.listeners.remove(recorder.record)
            session.tuning_listeners.remove(recorder.record_tuning)
        if recorder.run.status != 128 + signal.SIGINT:
            writer.finish(planned=recorder.launches.total())
    return recorder.run


def _as_launched(launch: session.Launch) -> session.Launch:
    """Its tensors are copied if their values steered the trace, as the script may change them."""
    if not (launch.compiled and launch.compiled.read_data):
        return launch
    tensors = [tensor.clone() for tensor in launch.call.tensors]
    return replace(launch, call=replace(launch.call, tensors=tensors))


class _Recorder:
    def __init__(self, writer: RunWriter, folder: Path, keeps_launches: bool) -> None:
        self._writer, self._folder, self._keeps_launches = writer, folder, keeps_launches
        self.run = ScriptRun(writer.run_id)
        self.launches: Counter[str] = Counter()  # by problem

    def _name_of(self, kernel: JitKernel) -> str:
        file = os.path.relpath(os.path.join(self._folder, kernel.line[0]), self._folder)
        return f"{file}:{kernel.function.__name__}"

    def record_tuning(self, tuning: session.Tuning) -> None:
        self.run.tunings.setdefault(self._name_of(tuning.kernel), []).append(tuning)

    def record(self, launch: session.Launch) -> None:
        outcome, device = launch.outcome, launch.call.profile.name
        name = self._name_of(launch.kernel)
        profile = self.run.kernels.setdefault((name, device), KernelProfile(name, device))
        if outcome.runtime_us is None:
            profile.failed += 1
        else:
            longest_us = profile.longest.outcome.runtime_us if profile.longest else None
            if self._keeps_launches and outcome.runtime_us > (longest_us or 0):
                profile.longest = _as_launched(launch)
            profile.times_us.append(outcome.runtime_us)
            profile.bound_us[str(outcome.bound)] += outcome.runtime_us  # type: ignore[assignment]
        if launch.compiled:
            self.run.ignored_options |= dict.fromkeys(launch.compiled.ignored_options)
            profile.single_buffered += launch.compiled.is_single_buffered
            profile.notes |= dict.fromkeys(launch.compiled.notes)
        self._writer.append(self._row(launch, name))

    def _row(self, launch: session.Launch, kernel: str) -> dict[str, Any]:
        device, outcome = launch.call.profile.name, launch.outcome
        shape, dtype = next(zip(launch.call.shapes, launch.call.dtypes, strict=True), ((), ""))
        tensors = f"{kernel}|{launch.call.shapes}|{launch.call.dtypes}"
        problem = identity.problem_id(device, SCRIPT_OP, shape, dtype, tensors)
        self.launches[problem] += 1
        setters = launch.compiled.setters if launch.compiled else ()
        tile = setters[0].tile if len(setters) == 1 else ()
        case = Case(shape, dtype, {**launch.call.settings, "launch": self.launches[problem]}, tile)
        trial = identity.trial_id(problem, kernel, tile_text(tile), "", params_text(case.params))
        return result_row(
            outcome,
            SimulatedDevice(launch.call.profile),
            case,
            sweep=kernel,
            trial_id=trial,
            base_trial_id=trial,
            problem_id=problem,
            op=SCRIPT_OP,
            kernel=kernel,
        )
