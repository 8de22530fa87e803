"""A launcher on a simulated device. Calling it gives its time and its values at once."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from farm.base.errors import FarmError
from farm.base.source import digest
from farm.device_sim import Profile, RuleViolation
from farm.frontends.languages import LANGUAGES, TRITON
from farm.kernels.launches import Launches, in_sequence
from farm.kernels.simulation import ProgramSimulation, Results, Simulation
from farm.kernels.trust import TRITON_DISPATCH
from farm.ops.outcome import IGNORED_OPTIONS, Outcome
from farm.ops.problem import Problem, ProblemData
from farm.user_code.launchers.steps import Called, KernelStep, TorchStep
from farm.user_code.launchers.torch_work import NO_LAUNCH, charge, refusal

MAX_LISTED_LAUNCHES = 100  # distinct ones, in a row's `launches`
_MOST_WARNINGS = 20
_MOST_BYTES_COMPUTED_AT_ONCE = 2 << 20  # so few take less time than one more call would
_BYTES_AT_A_TIME = 128 << 20  # of the hard inputs that go to the launcher's process together

# Calls the launcher on each set of inputs or, with None, only times it.
Caller = Callable[[Sequence[Sequence[np.ndarray]] | None], Sequence[Called | FarmError]]


@dataclass(frozen=True)
class LauncherSimulation(Launches):
    outputs: Sequence[np.ndarray]  # on the problem's usual inputs; none if it was only timed
    call: Caller
    chip: Profile
    cache: str

    # Its Python may put anything into a tensor, and no trace shows that.
    depends_on_check = True

    def to_be_checked(self, problem: Problem) -> Simulation:
        if self.outputs:
            return self
        found = _computed(self.call, problem, self.chip, self.cache)
        return replace(found, known=replace(found.known, trace_digest=self.known.trace_digest))

    def results(self, data: ProblemData) -> Sequence[np.ndarray]:
        return self.outputs

    def on_harder(self, harder: Iterable[ProblemData]) -> Iterator[tuple[ProblemData, Results]]:
        return called_on(self.call, harder)


def called_on(call: Caller, harder: Iterable[ProblemData]) -> Iterator[tuple[ProblemData, Results]]:
    for group in _grouped(harder):
        answers = call([data.inputs for data in group])
        yield from (
            (data, partial(_outputs, each)) for data, each in zip(group, answers, strict=False)
        )


def _grouped(harder: Iterable[ProblemData]) -> Iterator[list[ProblemData]]:
    group: list[ProblemData] = []
    for data in harder:
        group.append(data)
        if len(group) * sum(a.nbytes for a in (*data.inputs, *data.outputs)) >= _BYTES_AT_A_TIME:
            yield group
            group = []
    yield from filter(None, [group])


def _outputs(answer: Called | FarmError) -> Sequence[np.ndarray]:
    if isinstance(answer, FarmError):
        raise answer
    return answer.outputs


def simulation_of(call: Caller, problem: Problem, chip: Profile, cache: str) -> LauncherSimulation:
    """A large problem's values take far longer than its time, so they wait for a check."""
    if problem.size_bytes > _MOST_BYTES_COMPUTED_AT_ONCE:
        for called in call(None):
            if isinstance(called, RuleViolation):
                raise called
            # The zeros may be to blame for an error, and only a run counts the kernels' flops.
            if isinstance(called, Called) and not refusal(called, problem):
                return _simulation(called, call, problem, chip, cache)
    return _computed(call, problem, chip, cache)


def _computed(call: Caller, problem: Problem, chip: Profile, cache: str) -> LauncherSimulation:
    [called] = call([problem.data.inputs])
    if isinstance(called, FarmError):
        raise called
    return _simulation(called, call, problem, chip, cache)


def _simulation(
    called: Called, call: Caller, problem: Problem, chip: Profile, cache: str
) -> LauncherSimulation:
    longest = None
    if violation := refusal(called, problem):
        if violation.rule == NO_LAUNCH:
            raise violation
        known = Outcome(status="invalid", rule=violation.rule, reason=str(violation))
    else:
        timed = [
            (step, step.outcome if isinstance(step, KernelStep) else charge(step, chip, cache))
            for step in called.steps
        ]
        known = _summed(timed, called, problem)
        assert called.longest
        program, anatomy = called.longest
        launches = (outcome for step, outcome in timed if isinstance(step, KernelStep))
        of_longest = max(launches, key=lambda outcome: outcome.runtime_us or 0)
        longest = ProgramSimulation(of_longest, program, chip, cache == "warm", anatomy=anatomy)
    trace_digest = digest(repr([known.program_hash, known.launches, known.reason]))
    known = replace(known, trace_digest=trace_digest, reads_data=True)
    return LauncherSimulation(known, longest, called.outputs, call, chip, cache, hint=called.hint)


Timed = Sequence[tuple[KernelStep | TorchStep, Outcome]]


def _summed(timed: Timed, called: Called, problem: Problem) -> Outcome:
    outcomes = [outcome for _, outcome in timed]
    kernels = [step for step, _ in timed if isinstance(step, KernelStep)]

    warnings = [*called.warnings, *(text for step in kernels for text in step.outcome.warnings)]
    if ignored := dict.fromkeys(name for step in kernels for name in step.ignored_options):
        warnings.append(f"{IGNORED_OPTIONS}: {', '.join(ignored)}")
    summed = in_sequence(outcomes)
    return replace(
        summed,
        warnings=tuple(dict.fromkeys(warnings))[:_MOST_WARNINGS],
        flops=problem.flops or sum(step.outcome.flops or 0 for step in kernels) or None,
        min_bytes=min(problem.min_bytes, summed.bytes or 0) or None,
        program_hash=digest(repr([called.wiring, *(each.program_hash for each in outcomes)])),
        launches=listed_launches(timed),
        trusted_as=_trusted_as(kernels, problem.op.name),
    )


def _trusted_as(kernels: Sequence[KernelStep], op: str) -> tuple[str, str]:
    """Board data is for some kinds of kernel in one language, and none is for a mixture."""
    kinds = {language.package: (op, language.dispatch) for language in LANGUAGES}
    kinds[TRITON.package] = ("", TRITON_DISPATCH)
    found = {kinds[step.language] if step.has_board_data else ("", "") for step in kernels}
    return found.pop() if len(found) == 1 else ("", "")


def listed_launches(timed: Timed) -> str:
    """Launches that are alike in all but their time are one entry, with their count and sum."""
    entries: dict[str, dict[str, Any]] = {}
    for step, outcome in timed:
        entry: dict[str, Any] = {"place": step.place}
        if isinstance(step, TorchStep):
            entry |= {"kernel": f"torch.{step.name}", "language": "torch"}
        else:
            entry |= {"kernel": step.kernel, "language": step.language, "config": step.config}
            entry |= {"settings": step.settings, "single_buffered": step.is_single_buffered}
            entry |= {"autotuned": step.autotuned}
        if json.dumps(entry) not in entries and len(entries) >= MAX_LISTED_LAUNCHES:
            entry = {"place": "", "kernel": "others", "language": ""}
        entry = entries.setdefault(json.dumps(entry), entry | {"count": 0, "runtime_us": 0.0})
        entry["count"] += 1
        # On a GPU only the whole call is timed.
        entry["runtime_us"] = outcome.runtime_us and entry["runtime_us"] + outcome.runtime_us
    return json.dumps(list(entries.values()), separators=(",", ":"))
