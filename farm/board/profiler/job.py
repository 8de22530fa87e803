"""The job that tunes the kernels in a profiler's file, each against its time on the board."""

import os
from collections import Counter
from pathlib import Path

from farm.base.errors import InputError
from farm.base.text import counted
from farm.board.agreement.validation import compute_time_us, skipped_note, skipped_records
from farm.board.measurement import Measurement
from farm.board.times.board_file import OwnOps, read_board_file
from farm.jobs.workloads.job_file import Launches, Workload, device_in_job, workload_of
from farm.kernels import params_of

MAX_SWEEPS = 1000  # those with the most time
_MOST_REASONS = 8
_WARNING = "warning: "


def profiler_workload(
    path: Path, device: str | Path | None, op: OwnOps, target: str | None
) -> Workload:
    board = read_board_file(path, device, op=op)
    if not board.is_from_profiler:
        raise InputError(f"{path} is not a profiler's op_summary, kernel_details or OpBasicInfo")
    if not board.measurements:
        raise InputError(f"{path}: the farm has none of its kernels{skipped_note(board.skipped)}")
    kernels = sorted(board.measurements, key=lambda kernel: -kernel.total_us)
    kernels, rest = kernels[:MAX_SWEEPS], kernels[MAX_SWEEPS:]
    compute_us, profile = compute_time_us(board), kernels[0].profile
    reasons = skipped_records(board.skipped, compute_us)
    left_out = [
        entry["reason"]
        + f" ({entry['time_share']:.1%} of the compute time)" * bool(entry["time_share"])
        for entry in reasons[:_MOST_REASONS]
    ]
    others = sum(entry["time_share"] for entry in reasons[_MOST_REASONS:])
    if others := others + sum(kernel.total_us for kernel in rest) / compute_us:
        left_out.append(f"other kernels ({others:.1%})")
    share = sum(kernel.total_us for kernel in kernels) / compute_us
    numbers: Counter[str] = Counter()
    launches = [_launches(kernel, numbers) for kernel in kernels]
    remarks = [note for note in board.notes if not note.startswith(_WARNING)]
    remarks += [
        f"{sweep.name} takes {kernel.time_us:,.2f} us on the board, "
        "but no saving is claimed for it."
        for sweep, kernel in zip(launches, kernels, strict=True)
        if kernel.does_more
    ]
    return workload_of(
        launches,
        name=path.name.partition(".")[0] or "profile",
        device=device_in_job(profile, os.path.expanduser(device or profile.name)),
        about=f"{counted(len(kernels), 'problem')} from {path.name}, with {share:.0%} of its "
        "compute time. `count` is a problem's launches in the whole file, and `board_us` their "
        "median time.",
        left_out=left_out,
        notes=[note.removeprefix(_WARNING) for note in board.notes if note.startswith(_WARNING)],
        remarks=remarks,
        target=target,
    )


def _launches(kernel: Measurement, numbers: Counter[str]) -> Launches:
    case, known = kernel.case, params_of(kernel.op)
    numbers[kernel.name] += 1
    return Launches(
        name=f"{kernel.name}.{numbers[kernel.name]}",
        op=kernel.op.name,
        shape=case.shape,
        dtype=case.dtype,
        count=kernel.launches,
        params={name: value for name, value in case.params.items() if value != known[name].default},
        board_us=None if kernel.does_more else round(kernel.time_us, 6),
    )
