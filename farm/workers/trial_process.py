"""The process that runs trials. For each batch it says "ready", then sends each outcome."""

import gc
import os
import pickle
import pkgutil
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

from farm.base.processes import exit_with_parent, parent_connection
from farm.base.source import FINGERPRINTED, difference, file_digests
from farm.device_sim import Profile
from farm.devices.device import Hardware
from farm.jobs.trial import Trial
from farm.ops.outcome import Outcome


@contextmanager
def _loading() -> Iterator[None]:
    """torch and Numba make millions of lasting objects, which the collector need never walk."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    yield
    gc.freeze()
    gc.set_threshold(*usual)


@cache
@_loading()
def _user_workbench() -> Any:
    from farm.user_code.workbench import UserWorkbench  # built-in kernels need no torch to time

    workbench = UserWorkbench()
    workbench.warm_up()
    return workbench


def run_trial(workbench: Any, trial: Trial, profile: Profile | Hardware, verify: bool) -> Outcome:
    checking = {"verify": verify, "seed": trial.seed, "rtol": trial.rtol, "atol": trial.atol}
    try:
        if trial.user:
            return _user_workbench().run(trial.user, trial.case, profile, **checking)
        return workbench.run(trial.definition, trial.kernel, trial.case, profile, **checking)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{os.path.basename(place.filename)}:{place.lineno}"
        return Outcome(status="error", reason=f"{type(error).__name__}: {error} ({where})")


def main() -> None:
    exit_with_parent()
    connection = parent_connection()
    workbench_name, source = connection.recv()
    if changed := difference(source, file_digests(FINGERPRINTED)):
        raise SystemExit(f"{changed} changed since the driver loaded the farm; start it again")
    with _loading():
        workbench = pkgutil.resolve_name(workbench_name)()
    warmed_up: set[bool] = set()
    while True:
        payload, first = connection.recv()
        profiles, tasks = pickle.loads(payload)
        for verify in {verify for _, verify in tasks} - warmed_up:
            with _loading():
                workbench.warm_up(verify)
            warmed_up.add(verify)
        if any(trial.user for trial, _ in tasks):
            _user_workbench()
        measured = [
            (profiles[trial.device], trial.definition, trial.kernel, trial.case)
            for trial, _ in tasks[first:]
            if isinstance(profiles[trial.device], Hardware)
        ]
        with workbench.reserved(measured) if measured else nullcontext():
            connection.send_bytes(b"ready")
            for trial, verify in tasks[first:]:
                connection.send(run_trial(workbench, trial, profiles[trial.device], verify))


if __name__ == "__main__":
    main()
