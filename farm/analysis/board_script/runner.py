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
from types import SimpleNamespace
from typing import Any

import torch

from farm.analysis.board_script.problems import FRACTAL_NZ, Data, Problem, Trial

HEADER = "trial_id,time_us"
WARM_UPS, REPEATS = 2, 9
LIMIT_S = 900  # for one trial, with its compilation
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


def checked_time_us(
    problem: Problem, data: Data, trial: Trial, options: argparse.Namespace
) -> float:
    torch_npu, device = importlib.import_module("torch_npu"), f"npu:{options.device}"
    inputs = [tensor.to(device) for tensor in data.inputs]
    for number in trial.nz_inputs:
        torch_npu.npu.config.allow_internal_format = True
        inputs[number] = torch_npu.npu_format_cast(inputs[number], FRACTAL_NZ)
    results, taken = [], list(inputs)
    for number, (operand, expected) in enumerate(zip(problem.outputs, data.expected, strict=True)):
        if number in trial.in_place:
            results.append(inputs[trial.in_place[number]])
            continue
        dtype = getattr(torch, operand.dtype)
        unwritten = float("nan") if dtype.is_floating_point else 99  # so that a gap shows
        results.append(torch.full(expected.shape, unwritten, dtype=dtype).to(device))
        taken.append(results[-1])
    with trial.kernel() as kernel:
        kernel(*taken)
        torch_npu.npu.synchronize()
        problem.check([tensor.cpu() for tensor in results], data)
        if problem.params["cache"] == "warm":
            return median_us(lambda: kernel(*taken), lambda: None, options.repeats)
        # Reading twice as much as L2 holds leaves nothing there, not even lines to write back.
        filler = torch.empty(2 * options.l2_bytes // 4, dtype=torch.float32, device=device)
        return median_us(lambda: kernel(*taken), filler.sum, options.repeats)


def work(problems: Sequence[Problem], options: argparse.Namespace, place: Any) -> None:
    """Time the trials from `place.value` on, and keep that at the one which is running."""
    npu = importlib.import_module("torch_npu").npu
    npu.set_device(options.device)
    trials = [(problem, trial) for problem in problems for trial in problem.trials]
    done, made = timed_ids(options.csv), None
    for number in range(max(0, place.value), len(trials)):
        place.value, (problem, trial) = number, trials[number]
        if trial.trial_id in done:
            continue
        if not IS_SIMULATED:
            faulthandler.dump_traceback_later(options.limit_s, exit=True)
        label = f"{number + 1}/{len(trials)} {trial.trial_id}"
        try:
            if not made or made[0] is not problem:
                print(problem.title, flush=True)
                made = (problem, problem.data())
            time_us = checked_time_us(problem, made[1], trial, options)
        except (Exception, SystemExit) as error:
            what = "wrong values" if isinstance(error, AssertionError) else type(error).__name__
            print(f"  {label} failed: {what}: {' '.join(str(error).split())}", flush=True)
            npu.synchronize()  # if the fault has spoilt the device, this ends the process
            continue
        with options.csv.open("a", encoding="utf-8") as file:
            file.write(f"{trial.trial_id},{time_us:.4f}\n")
        print(f"  {label} {time_us:,.2f} us" + " simulated" * IS_SIMULATED, flush=True)
    place.value = len(trials)


def supervise(problems: Sequence[Problem], options: argparse.Namespace) -> None:
    """Work in a child process, and start another past any trial that crashes or hangs it."""
    context = multiprocessing.get_context("spawn")
    ids, place = trial_ids(problems), context.Value("i", -1, lock=False)
    while place.value < len(ids):
        child = context.Process(target=work, args=(problems, options, place))
        child.start()
        child.join()
        if place.value < 0:
            sys.exit("The device could not be opened.")
        if place.value < len(ids):
            print(f"  {ids[place.value]} failed: it crashed, or took too long", flush=True)
            place.value += 1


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
    if IS_SIMULATED:
        work(problems, options, SimpleNamespace(value=0))
    else:
        supervise(problems, options)
    timed = len(ids & timed_ids(options.csv))
    print(f"{options.csv} has times for {timed} of {len(ids)} trials.")
    sys.exit(0 if timed else 1)
