"""A workbench whose trials misbehave as their kernel's name says."""

import os
import signal
import time
from contextlib import contextmanager
from pathlib import Path

from farm.ops.outcome import Outcome


def first_time(name):
    marker = Path(name)
    with marker.open("a") as file:
        file.write("x")
    return marker.read_text() == "x"


class Workbench:
    @contextmanager
    def ready_for(self, assignments):
        if any(verify for _, _, verify in assignments):
            time.sleep(1.5)
        yield

    def run_trial(self, trial, device, verify):
        kernel = trial.kernel
        if kernel == "raises":
            raise ZeroDivisionError("planted")
        if kernel == "aborts":
            first_time("aborts")
            print("last words", flush=True)
            os.abort()
        if kernel == "hangs":
            time.sleep(600)
        if kernel == "killed_once" and first_time("killed_once"):
            os.kill(os.getpid(), signal.SIGKILL)
        if kernel == "kills_its_worker":
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(600)
        surroundings = f"{os.environ['HOME']} {os.environ['OMP_NUM_THREADS']}"
        return Outcome(status="passed", cycles=trial.seed, reason=surroundings)


class Broken:
    def __init__(self):
        raise RuntimeError("no engines")
