"""`farm submit` and `farm cancel`."""

from __future__ import annotations

import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import farm
from farm.base.text import counted, printable
from farm.cli.options import AllOption, FormatOption, StoreOption
from farm.cli.results import summary
from farm.report.text.layout import aligned, duration
from farm.report.text.tables import Format, print_lines, print_records


def submit(
    job: Annotated[Path, typer.Argument(help="A job's YAML file.")],
    workers: Annotated[
        int | None, typer.Option(metavar="N", help="Ray workers; else one per core.")
    ] = None,
    local: Annotated[bool, typer.Option("--local", help="One child process and no Ray.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Reuse no stored result.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Count trials and refusals, and estimate the time.")
    ] = False,
    detach: Annotated[
        bool, typer.Option("--detach", help="Print the run's id once it has started, and return.")
    ] = False,
    store: StoreOption = None,
    form: FormatOption = Format.TABLE,
    address: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="A Ray cluster's head, or auto; else $RAY_ADDRESS."),
    ] = None,
    everything: AllOption = False,
) -> None:
    """Run a job, and summarise it."""
    options: dict[str, Any] = {"workers": workers, "local": local, "address": address}
    if dry_run and detach:
        raise farm.InputError("a dry run starts nothing to detach from: leave one option out")
    if dry_run:
        estimate = farm.dry_run(job, store=store, force=force, **options)
        _print_estimate(estimate, form)
        raise typer.Exit(0 if sum(estimate.refusals.values()) < estimate.trials else 1)

    from farm.report.text.progress import ProgressBar

    try:
        with ProgressBar() as bar:
            options |= {"store": store, "force": force, "detach": detach}
            run = farm.submit(job, progress=bar.show, **options)
    except KeyboardInterrupt as interrupt:
        print(f"Interrupted: {str(interrupt) or 'nothing was lost'}.", file=sys.stderr)
        print(f"To resume, submit the job again{' without --force' * force}.", file=sys.stderr)
        raise typer.Exit(130) from None
    if detach:
        _print_start(run, store, form)
        return
    summary(run.run_id, store, form, everything=everything)
    raise typer.Exit(0 if run.ok else 1)


def cancel(
    run: Annotated[str, typer.Argument(help="An id, a prefix, latest or latest~N.")],
    store: StoreOption = None,
) -> None:
    """Stop a running run, as Ctrl-C would. Its finished rows are kept."""
    stopped = farm.cancel(run, store=store)
    if stopped.finished:
        print(f"Run {stopped.run_id} finished before it could be stopped.")
    else:
        kept = f"{sum(stopped.counts.values()):,} of {counted(stopped.planned, 'trial')}"
        print(f"Cancelled run {stopped.run_id}, which keeps {kept}.")
        print("To resume, submit the job again.")


def _print_start(run: farm.Run, store: Path | None, form: Format) -> None:
    if form is Format.TABLE:
        print(run.run_id)
    else:
        print_records([{"run_id": run.run_id}], form)
    there = f" --store {printable(shlex.quote(str(store)))}" if store else ""
    hint = f"`farm runs{there}` shows its progress, and `farm cancel {run.run_id}{there}` stops it."
    print(f"The run has started. {hint}", file=sys.stderr)


def _print_estimate(estimate: farm.Estimate, form: Format) -> None:
    if form is not Format.TABLE:
        print_records([asdict(estimate)], form)
        return
    refused = sum(estimate.refusals.values())
    counts = [
        ("trials", estimate.trials),
        ("  legal", max(0, estimate.trials - refused)),
        ("  invalid", refused),
        *((f"    {rule}", trials) for rule, trials in estimate.refusals.items()),
        ("reusable", estimate.reusable),
        ("to run", estimate.trials - estimate.reusable),
    ]
    print(f"Dry run of {printable(estimate.job)}")
    print_lines(aligned([(name, f"{number:,}") for name, number in counts], right={1}))
    if estimate.open_searches:
        problems = counted(estimate.open_searches, "problem")
        print(f"The search of {problems} chooses trials as it goes, so their number is a guess.")
    if estimate.sampled:
        print("Legal and invalid trials are estimated from a sample.")
    if estimate.estimated_s:
        workers = counted(estimate.workers, "worker")
        print(f"Estimated time: about {duration(estimate.estimated_s)} on {workers}.")
    else:
        print("Nothing is left to run.")
