"""The process that runs trials. For each batch it says "ready", then sends each outcome."""

import os
import pickle
import pkgutil
import sys
import threading
import traceback
from typing import Any

from farm.device_sim import Profile
from farm.jobs.trial import Trial
from farm.ops import OPS
from farm.ops.outcome import Outcome
from farm.workers.processes import parent_connection


def run_trial(workbench: Any, trial: Trial, profile: Profile, verify: bool) -> Outcome:
    try:
        return workbench.run(
            OPS[trial.op],
            trial.kernel,
            trial.case,
            profile,
            verify=verify,
            seed=trial.seed,
            rtol=trial.rtol,
            atol=trial.atol,
        )
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{os.path.basename(place.filename)}:{place.lineno}"
        return Outcome(status="error", reason=f"{type(error).__name__}: {error} ({where})")


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    connection = parent_connection()
    workbench = pkgutil.resolve_name(connection.recv())()
    warmed_up: set[bool] = set()
    while True:
        payload, first = connection.recv()
        profiles, tasks = pickle.loads(payload)
        for verify in {verify for _, verify in tasks} - warmed_up:
            workbench.warm_up(verify)
            warmed_up.add(verify)
        connection.send_bytes(b"ready")
        for trial, verify in tasks[first:]:
            connection.send(run_trial(workbench, trial, profiles[trial.device], verify))


if __name__ == "__main__":
    main()
