"""`farm.workload`: the job for a model's step, or for the kernels in a profiler's file."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from farm.base.errors import InputError
from farm.jobs.workloads.job_file import Workload
from farm.jobs.workloads.model_job import StepOptions, model_workload

_PROFILER_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".db")  # the last is refused with advice


def workload(
    source: str | Path,
    *,
    tp: int = 1,
    ep: int = 1,
    batch: int = 1,
    tokens: int | None = None,
    context: int | None = None,
    quant: str | None = None,
    device: str | Path | None = None,
    target: str | None = None,
    op: str | Iterable[str] | Mapping[str, str] | None = None,
) -> Workload:
    """`source` is a model's `config.json` or its folder, or a profiler's file.

    For a model, the job is one card's part of a step. For a profiler file, `op` is as in
    `validate`.
    """
    path = Path(os.path.expanduser(source))
    options = StepOptions(tp=tp, ep=ep, batch=batch, tokens=tokens, context=context, quant=quant)
    if path.suffix.lower() not in _PROFILER_SUFFIXES:
        if op:
            raise InputError(f"--op names a kernel in a profiler's CSV, which {path} is not")
        return model_workload(path, options, device, target)
    if options not in (StepOptions(), StepOptions(tokens=1)):
        raise InputError(
            "--tp, --ep, --batch, --tokens, --context and --quant describe a model's step, "
            f"but {path} has its own shapes"
        )
    from farm.board.profiler.job import profiler_workload  # it loads the simulator

    return profiler_workload(path, device, op, target)
