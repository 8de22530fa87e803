"""Checks and times each trial on the device, and writes its time at once."""

import argparse
import faulthandler
import importlib
import multiprocessing
import os
import statistics
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from farm.board.script.problems import FRACTAL_NZ, BoardTrial, Problem

HEADER = "trial_id,time_us"
WARM_UPS, REPEATS = 2, 9
LIMIT_S = 900  # for one trial, with its compilation
STARTED, OPENED, REPORTED = range(3)  # how far a trial's process has come
# Under `farm run`, the device exists only in this process, and no trial can crash it.
IS_SIMULATED = "farm" in sys.modules


def median_us(launch: Callable[[], Any], clear_l2: Callable[[], Any], repeats: int) -> float:
    npu, times_us = importlib.import_module("torch_npu").npu, []
    for _ in range(WARM_UPS):
        launch()
    for _ in range(repeats):
        start, end = npu.Event(enable_timing=True), npu.Event(enable_timing=True)
        clear_l2()
        start.record()
        launch()
        end.record()
        npu.synchronize()
        times_us.append(1000 * start.elapsed_time(end))
    return float(statistics.median(times_us))


def on_device(
    problem: Problem, trial: BoardTrial, inputs: Sequence[torch.Tensor], device: str
) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """The kernel's arguments, and the tensors in which it leaves the outputs."""
    torch_npu, count = importlib.import_module("torch_npu"), len(inputs)
    tensors = [tensor.to(device) for tensor in problem.tensors(inputs)]
    for number in trial.nz_inputs:
        torch_npu.npu.config.allow_internal_format = True
        tensors[number] = torch_npu.npu_format_cast(tensors[number], FRACTAL_NZ)
    places = [trial.in_place.get(n, count + n) for n in range(len(problem.outputs))]
    taken = tensors[:count] + [tensors[place] for place in places if place >= count]
    for place, first in sorted(trial.repeated.items()):
        if place < count:
            taken[place] = tensors[first]
        else:  # an output that is in place, and that the kernel takes all the same
            taken.insert(place, tensors[first])
    return taken, [tensors[place] for place in places]


def checked_time_us(problem: Problem, trial: BoardTrial, options: argparse.Namespace) -> float:
    npu, device = importlib.import_module("torch_npu").npu, f"npu:{options.device}"
    check = problem.check()
    probes = list(check.probes())  # before the kernel's file can change torch's settings
    with trial.kernel() as kernel:
        for probe in probes:
            taken, results = on_device(problem, trial, probe.inputs, device)
            kernel(*taken)
            npu.synchronize()
            got = [out.restored(t.cpu()) for out, t in zip(problem.outputs, results, strict=True)]
            if fault := check.fault(probe, got, problem.rtol, problem.atol):
                raise AssertionError(fault)
        taken, _ = on_device(problem, trial, probes[0].inputs, device)
        if problem.params["cache"] == "warm":
            return median_us(lambda: kernel(*taken), lambda: None, options.repeats)
        # Reading twice as much as L2 holds leaves nothing there, not even lines to write back.
        filler = torch.empty(2 * options.l2_bytes // 4, dtype=torch.float32, device=device)
        return median_us(lambda: kernel(*taken), filler.sum, options.repeats)


def time_trial(
    problem: Problem, trial: BoardTrial, options: argparse.Namespace, label: str
) -> None:
    try:
        time_us = checked_time_us(problem, trial, options)
    except (Exception, SystemExit) as error:
        what = "wrong values" if isinstance(error, AssertionError) else type(error).__name__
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
