"""Runs a trial of a user's kernel, or keeps its stored result if tracing again bears that out.

A user's code can read anything: data files, environment variables, installed libraries. No
fingerprint covers those, so the farm compares what the code makes of them.
"""

from contextlib import suppress
from dataclasses import replace

from farm.base.errors import FarmError
from farm.base.source import digest
from farm.device_sim import Profile
from farm.devices.device import Check, Device
from farm.kernels.kernel import Kernel
from farm.kernels.simulation import ProgramSimulation, Simulation
from farm.ops.case import Case
from farm.ops.outcome import Outcome, outcome_of
from farm.ops.problem import Problem


def run_users_trial(
    kernel: Kernel,
    case: Case,
    device: Device,
    problem: Problem,
    check: Check,
    verify: bool,
    stored: Outcome | None,
) -> Outcome:
    """A `stored` verdict that only another check can bear out gets one, even without `verify`."""
    traced, simulation = _trace(kernel, case, device.chip, problem)
    if simulation is None:
        return _noting_if_repeated(traced, stored)
    check_digest = None
    # A refused trial is never among the fastest, yet a launcher's values are worth knowing.
    verify = verify or traced.status == "invalid"
    if stored and stored.runtime_us is not None and stored.trace_digest == traced.trace_digest:
        if stored.check_digest and _only_a_check_can_tell(simulation, problem):
            verify = True
        elif (check_digest := _todays_check_digest(stored, problem)) == stored.check_digest:
            return replace(stored, reused=True, trusted_as=traced.trusted_as)
    try:
        outcome = device.run_built(simulation, problem, check if verify else None)
    except FarmError as error:
        outcome = replace(outcome_of(error), trace_digest=traced.trace_digest)
    if verify and outcome.runtime_us is not None and outcome.status != "error":
        check_digest = problem.data_digest()
        if _only_a_check_can_tell(simulation, problem):
            check_digest = digest(f"{check_digest} {outcome.status}")
    # An unchecked row keeps a new digest too, which tells the store that the old verdict is void.
    return _noting_if_repeated(replace(outcome, check_digest=check_digest), stored)


def is_borne_out(
    stored: Outcome, kernel: Kernel, case: Case, chip: Profile, problem: Problem
) -> bool:
    """Whether `run_users_trial` would keep this result with no check. Nothing is timed."""
    traced, simulation = _trace(kernel, case, chip, problem)
    return (
        stored.trace_digest == traced.trace_digest
        and not (stored.check_digest and _only_a_check_can_tell(simulation, problem))
        and stored.check_digest == _todays_check_digest(stored, problem)
    )


def todays_trace_digest(kernel: Kernel, case: Case, chip: Profile, seed: int) -> str | None:
    """None if the op cannot make the problem."""
    with suppress(FarmError):
        return _trace(kernel, case, chip, kernel.op.problem(case, seed))[0].trace_digest
    return None


def _trace(
    kernel: Kernel, case: Case, chip: Profile, problem: Problem
) -> tuple[Outcome, Simulation | None]:
    """What tracing showed, and what it built unless the trial ended there."""
    try:
        simulation = kernel.build(case, chip, problem)
    except FarmError as error:
        ended = outcome_of(error)
        # An error's text may differ from run to run, as an object's address does.
        ending = ended.status if ended.status == "error" else repr(ended)
        return replace(ended, trace_digest=digest(ending)), None
    return simulation.known, simulation


def _only_a_check_can_tell(simulation: Simulation | None, problem: Problem) -> bool:
    """The check itself runs the user's code, to judge or to trace on the hard inputs."""
    if simulation and simulation.depends_on_check:
        return True
    return problem.has_own_check or bool(
        isinstance(simulation, ProgramSimulation) and simulation.retrace and problem.has_hard_inputs
    )


def _todays_check_digest(stored: Outcome, problem: Problem) -> str | None:
    """The op's data are made only for a result that depends on them."""
    with suppress(FarmError):  # a check will report it, and timing alone does not need the data
        return stored.check_digest and problem.data_digest()
    return None


def _noting_if_repeated(outcome: Outcome, stored: Outcome | None) -> Outcome:
    """A trial that had to run again counts as reused if it ends exactly as it did before."""
    return replace(outcome, reused=bool(stored and replace(stored, reused=False) == outcome))
