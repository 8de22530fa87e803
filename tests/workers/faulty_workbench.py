"""A workbench whose trials misbehave as their kernel's name says, and a way to run them."""

import os
import signal
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from farm.devices.simulated import built_in_device
from farm.devices.trial import Trial
from farm.ops.case import Case
from farm.ops.outcome import Outcome
from farm.workers.backlog import Task
from farm.workers.placement import Placement

NPU = built_in_device("ascend910b3")
FAULTY = "faulty_workbench:Workbench"


def task(number, kernel="fine", verify=False):
    trial = Trial(
        trial_id=str(number),
        problem_id="one",
        base_trial_id=str(number),
        fingerprint=str(number),
        sweep="",
        device=NPU.name,
        op="add",
        kernel=kernel,
        case=Case((8,), "float32"),
        seed=number,
        rtol=None,
        atol=None,
        timeout_s=1,
    )
    return Task(trial, verify, cost_s=0.001)


def run(pool, tasks):
    """Each task's outcome, in order. Fails if one has none, or two."""
    finished = []
    for each in tasks:
        pool.add(each)
    while pool.unfinished:
        finished += pool.collect()
    finished.sort(key=lambda done: done.task.trial.seed)
    assert [done.task.trial for done in finished] == [each.trial for each in tasks]
    return [done.outcome for done in finished]


def run_on_ray(kernels, workers, tell, workbench=FAULTY):
    """A driver's work. Its Ray stays up until the caller, once told, has made the file `seen`."""
    if "freezes_its_worker_once" in kernels:  # the limit is set once Ray has started
        threading.Thread(target=shorten_silence, daemon=True).start()
    with Placement(workers, local=False).pool([NPU], workbench) as pool:
        outcomes = run(pool, [task(*pair) for pair in enumerate(kernels)])
        tell(None)
        while not Path("seen").exists():
            time.sleep(0.1)
    return outcomes


def shorten_silence():
    while not Path("freezes").exists():
        time.sleep(0.1)
    sys.modules["farm.workers.actors"].ANSWER_LIMIT_S = 5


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
        if kernel == "freezes_its_worker_once" and first_time("freezes"):
            os.kill(os.getppid(), signal.SIGSTOP)
        surroundings = f"{os.environ['HOME']} {os.environ['OMP_NUM_THREADS']}"
        return Outcome(status="passed", cycles=trial.seed, reason=surroundings)


class Broken:
    def __init__(self):
        raise RuntimeError("no engines")
