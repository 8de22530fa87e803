"""A run's progress on stderr: a bar on a terminal, else a plain line now and then."""

import sys
import time
from typing import Self

import rich.progress
from rich.console import Console

from farm.report.text.layout import duration
from farm.runs.submit import Progress

LOG_INTERVAL_S = 10.0


class ProgressBar:
    """Rate and time left count from the first result, and leave out reused rows."""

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
        self._first: tuple[str, float, int] | None = None  # stage, time, trials run by then

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

    def show(self, progress: Progress) -> None:
        now_s = time.monotonic()
        figures = f"{progress.done:,}/{progress.total:,}  {self._pace(progress, now_s)}".rstrip()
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

    def _pace(self, progress: Progress, now_s: float) -> str:
        ran = progress.done - progress.reused
        if not ran and progress.done == progress.total:
            return "all reused"
        if not ran and progress.done:
            return "reusing"
        if not ran:
            return "compiling the simulator" if progress.compiling else "starting workers"
        if self._first is None or self._first[0] != progress.stage:
            self._first = progress.stage, now_s, ran
        _, first_s, ran_first = self._first
        if ran == ran_first:
            return ""
        rate = (ran - ran_first) / (now_s - first_s)
        left = duration((progress.total - progress.done) / rate)
        return f"{rate:,.{0 if rate >= 10 else 2}f} trials/s  {left} left"
