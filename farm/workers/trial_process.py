"""The process that runs trials. For each batch it says "ready", then sends each outcome."""

import os
import pickle
import pkgutil
import traceback

from farm.base.in_child import exit_with_parent, parent_connection
from farm.base.processes import loading_libraries
from farm.base.source import FINGERPRINTED, difference, file_digests
from farm.devices.workbench import Assignment, Workbench
from farm.ops.outcome import Outcome


def _outcome(workbench: Workbench, assignment: Assignment) -> Outcome:
    try:
        return workbench.run_trial(*assignment)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{os.path.basename(place.filename)}:{place.lineno}"
        return Outcome(status="error", reason=f"{type(error).__name__}: {error} ({where})")


def main() -> None:
    exit_with_parent()
    connection = parent_connection()
    workbench_name, source, pickled_devices = connection.recv()
    if changed := difference(source, file_digests(FINGERPRINTED)):
        raise SystemExit(f"{changed} changed since the driver loaded the farm; start it again")
    with loading_libraries():
        workbench = pkgutil.resolve_name(workbench_name)()
        devices = pickle.loads(pickled_devices)
    while True:
        payload, first = connection.recv()
        trials = pickle.loads(payload)[first:]
        assignments = [(trial, devices[trial.device], verify) for trial, verify in trials]
        with workbench.ready_for(assignments):
            connection.send_bytes(b"ready")
            for assignment in assignments:
                connection.send_bytes(pickle.dumps(_outcome(workbench, assignment)))


if __name__ == "__main__":
    main()
