"""A run's progress on stderr: a bar on a terminal, else a plain line now and then."""

import sys
import time
from typing import Self

import rich.progress
from rich.console import Console

from farm.report.text.layout import duration
from farm.runs.progress import Progress

LOG_INTERVAL_S = 10.0


class ProgressBar:
    def __init__(self) -> None:
        console = Console(stderr=True)
        self._live = sys.stderr.isatty() and console.is_interactive
        self._bar = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(bar_width=24),
            rich.progress.TextColumn("{task.fields[figures]}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=4,
        )
        self._task = self._bar.add_task("reading the job", total=None, figures="")
        self._logged_at_s = time.monotonic()

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

    def show(self, progress: Progress) -> None:
        now_s = time.monotonic()
        figures = f"{progress.done:,}/{progress.total:,}  {_pace(progress)}".rstrip()
        if self._live:
            self._bar.update(
                self._task,
                description=progress.stage,
                completed=progress.done,
                total=progress.total,
                figures=figures,
            )
        elif now_s - self._logged_at_s >= LOG_INTERVAL_S or progress.done == progress.total:
            self._logged_at_s = now_s
            print(progress.stage, figures, file=sys.stderr)


def _pace(progress: Progress) -> str:
    if progress.done == progress.reused:
        if progress.done == progress.total:
            return "all reused"
        if progress.done:
            return "reusing"
        return "compiling the simulator" if progress.compiling else "starting workers"
    if not (rate := progress.rate_per_s):
        return ""
    return f"{rate:,.{0 if rate >= 10 else 2}f} trials/s  {duration(progress.left_s or 0)} left"
