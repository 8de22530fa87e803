"""What the compilers must build for a trial: what a board's script would run."""

import ast
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from farm.base.errors import FarmError
from farm.board.compilers import PYPTO
from farm.board.compilers.asking import Request
from farm.board.script.text import script_text
from farm.board.script.users_code import UsersCode, users_trials
from farm.device_sim import Profile
from farm.ops import OPS
from farm.runs.naming import Row, is_users
from farm.runs.stored_trials import StoredJob, built_in_case
from farm.source_kernels.triton.kernel import triton_kernel
from farm.user_code.inspector import Inspector
from farm.user_code.launchers.kernel import LauncherKernel

# A compiler knows only some chips by name, and the chips of a generation have the same buffers.
_CHIPS = {2201: "Ascend910B3", 3510: "Ascend950PR_9579"}

JobOf = Callable[[str], StoredJob]
ChipOf = Callable[[str], Profile]
# By trial id: its requests, or why none could be made.
Requests = Mapping[str, Sequence[Request] | FarmError]


def request_for(chip: Profile, **fields: Any) -> Request:
    return {"chip": _CHIPS[chip.architecture], "architecture": chip.architecture, **fields}


def requests_of(language: str, rows: Sequence[Row], job_of: JobOf, chip_of: ChipOf) -> Requests:
    """`job_of` is given a run's id, and `chip_of` a device's name."""
    make = _pypto_requests if language == PYPTO.name else _triton_requests
    found: dict[str, Sequence[Request] | FarmError] = {}
    for group in _built_in_and_users(rows):
        try:
            found |= make(group, job_of, chip_of)
        except FarmError as error:
            if len(kernels := {row["kernel"] for row in group}) > 1:  # one must not stop the rest
                for kernel in kernels:
                    own = [row for row in group if row["kernel"] == kernel]
                    found |= requests_of(language, own, job_of, chip_of)
            else:
                found |= dict.fromkeys((row["trial_id"] for row in group), error)
    return found


def _built_in_and_users(rows: Collection[Row]) -> Iterator[list[Row]]:
    """The built-in trials, and then the users', whose files one process reads."""
    yield from filter(None, ([r for r in rows if is_users(r) == own] for own in (False, True)))


def _pypto_requests(rows: Sequence[Row], job_of: JobOf, chip_of: ChipOf) -> Requests:
    code, found = UsersCode(rows, job_of, chip_of), {}
    for row in rows:
        chip = chip_of(row["device"])
        # Without its comments, a script is the same in every run, and so is found in the cache.
        script = ast.unparse(ast.parse(script_text([row], code, chip, "", ())))
        properties = {
            **{"name": _CHIPS[chip.architecture], "total_memory": chip.memory_bytes},
            **{"cube_core_num": chip.cube_cores, "vector_core_num": chip.vector_cores},
            **{"multi_processor_count": chip.vector_cores, "L2_cache_size": chip.l2_bytes},
        }
        # The trace shows a change in what the files read, such as an environment variable.
        request = request_for(chip, script=script, properties=properties, trace=row["trace_digest"])
        found[row["trial_id"]] = [request]
    return found


def _triton_requests(rows: Sequence[Row], job_of: JobOf, chip_of: ChipOf) -> Requests:
    trials, found = users_trials(rows, job_of), dict[str, Sequence[Request] | FarmError]()
    with Inspector(max((trial.timeout_s for trial in trials.values()), default=1)) as inspector:
        for row in rows:
            chip = chip_of(row["device"])
            try:
                if trial := trials.get(row["trial_id"]):
                    kernel = trial.user
                    assert isinstance(kernel, LauncherKernel)
                    arguments = (trial.case, chip, trial.seed)
                    launches = inspector.call(kernel, kernel.triton_launches, *arguments)
                else:
                    built_in = triton_kernel(OPS[row["op"]])
                    launches = built_in.portable(built_in_case(row), chip)
                found[row["trial_id"]] = [request_for(chip, **launch) for launch in launches]
            except FarmError as error:
                found[row["trial_id"]] = error
    return found
