"""Checks and times each trial on the device, and writes its time at once."""

import argparse
import faulthandler
import importlib
import math
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from farm.board.script.problems import BoardTrial, Problem

HEADER = "trial_id,time_us"
WARM_UPS, REPEATS = 2, 9
MOST_CLEARINGS = 200  # of L2, before one timed call
LIMIT_S = 900  # for one trial, with its compilation
STARTED, OPENED, REPORTED = range(3)  # how far a trial's process has come
# Under `farm run`, the device exists only in this process, and no trial can crash it.
IS_SIMULATED = "farm" in sys.modules


class WrongValues(Exception):
    """A trial's results failed their check."""


def events_us(launch: Callable[[], Any]) -> float:
    npu = importlib.import_module("torch_npu").npu
    start, end = npu.Event(enable_timing=True), npu.Event(enable_timing=True)
    start.record()
    launch()
    end.record()
    npu.synchronize()
    return float(1000 * start.elapsed_time(end))


def median_us(launch: Callable[[], Any], lead_in: Callable[[], Any], repeats: int) -> float:
    times_us = []
    for _ in range(WARM_UPS):
        launch()
    for _ in range(repeats):
        lead_in()
        times_us.append(events_us(launch))
    return statistics.median(times_us)


def head_start(
    launch: Callable[[], Any], clear_l2: Callable[[], Any], is_warm: bool
) -> Callable[[], None]:
    """A lead-in that keeps the device busy until the host has queued a whole call.

    Otherwise the device would wait for the launcher's Python, and that would be timed.
    """
    started_s = time.perf_counter()
    launch()
    host_us = 1e6 * (time.perf_counter() - started_s) * (1 + is_warm)
    clear_l2()  # its first call loads its kernel
    clearing_us = events_us(clear_l2) or math.inf
    clearings = min(MOST_CLEARINGS, 1 + int(2 * host_us / clearing_us))

    def lead_in() -> None:
        for _ in range(clearings):
            clear_l2()
        if is_warm:
            launch()

    return lead_in


def checked_time_us(problem: Problem, trial: BoardTrial, options: argparse.Namespace) -> float:
    npu, device = importlib.import_module("torch_npu").npu, f"npu:{options.device}"
    # These are made before the kernel's file can change torch's settings.
    check, probes = problem.check_and_probes()
    with trial.loaded(problem, check, device) as ready:
        for probe in probes:
            results = ready(probe.inputs)()
            npu.synchronize()
            if fault := check.fault(probe, [t.cpu() for t in results], problem.rtol, problem.atol):
                raise WrongValues(fault)
        launch, cache = ready(probes[0].inputs), problem.params["cache"]
        if trial.is_launcher and IS_SIMULATED:
            call = importlib.import_module("farm.board.script.stand_in").call_as_in_a_sweep
            return median_us(lambda: call(launch, cache), lambda: None, options.repeats)
        if cache == "warm" and not trial.is_launcher:
            return median_us(launch, lambda: None, options.repeats)
        # Reading twice as much as L2 holds leaves nothing there, not even lines to write back.
        filler = torch.empty(2 * options.l2_bytes // 4, dtype=torch.float32, device=device)
        if trial.is_launcher:
            lead_in = head_start(launch, filler.sum, cache == "warm")
            return median_us(launch, lead_in, options.repeats)
        return median_us(launch, filler.sum, options.repeats)


def time_trial(
    problem: Problem, trial: BoardTrial, options: argparse.Namespace, label: str
) -> None:
    try:
        time_us = checked_time_us(problem, trial, options)
    except (Exception, SystemExit) as error:
        what = "wrong values" if isinstance(error, WrongValues) else type(error).__name__
        print(f"  {label} failed: {what}: {' '.join(str(error).split())}", flush=True)
        return
    with options.csv.open("a", encoding="utf-8") as file:
        file.write(f"{trial.trial_id},{time_us:.4f}\n")
    print(f"  {label} {time_us:,.2f} us" + " simulated" * IS_SIMULATED, flush=True)


def open_and_time(
    problem: Problem, trial: BoardTrial, options: argparse.Namespace, label: str, stage: Any
) -> None:
    faulthandler.dump_traceback_later(options.limit_s, exit=True)
    importlib.import_module("torch_npu").npu.set_device(options.device)
    stage.value = OPENED
    time_trial(problem, trial, options, label)
    stage.value = REPORTED


def time_in_new_process(
    problem: Problem, trial: BoardTrial, options: argparse.Namespace, label: str
) -> None:
    """Within a process, PyPTO may serve a trial the kernel that it compiled for an earlier one."""
    context = multiprocessing.get_context("spawn")
    stage = context.Value("i", STARTED, lock=False)
    child = context.Process(target=open_and_time, args=(problem, trial, options, label, stage))
    child.start()
    child.join()
    if stage.value == STARTED:
        sys.exit("The device could not be opened.")
    if stage.value == OPENED:
        print(f"  {label} failed: it crashed, or took too long", flush=True)


def time_all(problems: Sequence[Problem], options: argparse.Namespace) -> None:
    timer = time_trial if IS_SIMULATED else time_in_new_process
    ids, done = trial_ids(problems), timed_ids(options.csv)
    for problem in problems:
        if waiting := [trial for trial in problem.trials if trial.trial_id not in done]:
            print(problem.title, flush=True)
        for trial in waiting:
            label = f"{ids.index(trial.trial_id) + 1}/{len(ids)} {trial.trial_id}"
            timer(problem, trial, options, label)


def trial_ids(problems: Sequence[Problem]) -> list[str]:
    return [trial.trial_id for problem in problems for trial in problem.trials]


def timed_ids(path: Path) -> set[str]:
    return {line.partition(",")[0] for line in path.read_text(encoding="utf-8").splitlines()[1:]}


def start_file(path: Path) -> None:
    """Earlier times are kept, and no file of another kind is written to."""
    try:
        with path.open("a+", encoding="utf-8", errors="replace") as file:
            file.seek(0)
            if not (text := file.read()):
                file.write(f"{HEADER}\n")
            elif text.splitlines()[0] != HEADER:
                sys.exit(f"{path} exists and does not start with {HEADER}; name a new file.")
            elif not text.endswith("\n"):
                file.write("\n")
    except OSError as error:
        sys.exit(f"Cannot write {path}: {error.strerror}")


def main(problems: Sequence[Problem], l2_bytes: int, duration: str) -> None:
    parser = argparse.ArgumentParser(description=f"Check and time each trial. {duration}")
    parser.add_argument("csv", type=Path, help="where times go; trials already there are skipped")
    parser.add_argument("--device", type=int, default=int(os.environ.get("TILE_FWK_DEVICE_ID", 0)))
    parser.add_argument("--repeats", type=int, default=REPEATS, help="timed launches of a trial")
    parser.add_argument("--limit-s", type=float, default=LIMIT_S, help="for one trial")
    options = parser.parse_args(namespace=argparse.Namespace(l2_bytes=l2_bytes))
    if options.repeats < 1 or options.limit_s <= 0:
        parser.error("--repeats and --limit-s must be positive")
    start_file(options.csv)
    ids = set(trial_ids(problems))
    print(duration, flush=True)
    if earlier := len(ids & timed_ids(options.csv)):
        print(f"{options.csv} has times for {earlier} of them already, which stay.", flush=True)
    time_all(problems, options)
    timed = len(ids & timed_ids(options.csv))
    print(f"{options.csv} has times for {timed} of {len(ids)} trials.")
    sys.exit(0 if timed else 1)
