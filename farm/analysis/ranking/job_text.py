"""A job file that names exactly some stored trials."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from farm.base.errors import InputError
from farm.base.text import printable
from farm.base.yaml_file import YamlFile, parse_yaml
from farm.board.exports.format import triton_launches
from farm.devices import REAL_DEVICES
from farm.jobs.job import any_hardware, job_of, recorded_profile
from farm.jobs.model import JobModel
from farm.jobs.values import items
from farm.runs.naming import (
    Row,
    bare_problem,
    is_users,
    shape_text,
    sweep_names,
    unusual_params,
)
from farm.runs.stored_rows import choices
from farm.runs.stored_trials import StoredJob
from farm.store.schema import HAS_VALUES
from farm.store.store import Store

_BASELINE_ORDERS = """
SELECT DISTINCT kernel, len(shape) AS rank, loop_order FROM history WHERE run_id = ? AND as_written
"""
_COMMUNICATION = f"""
SELECT *, NULL AS varied FROM history
WHERE run_id = ? AND list_contains(?, device) AND NOT {HAS_VALUES} AND status = 'unchecked'
"""


def job_text(rows: Sequence[Row], store: Store, run_id: str) -> str:
    if any(row["op"] == "script" for row in rows):
        raise InputError(f"run {run_id} is a script's; no job can launch its kernels again")
    [run] = store.query("FROM stored.runs WHERE run_id = ?", [run_id]).to_pylist()
    stored = StoredJob.of(store, run)
    path, original = stored.path, parse_yaml(stored.path, stored.text)
    model = original.validate(JobModel)
    written_orders = {
        (row["kernel"], row["rank"]): row["loop_order"]
        for row in store.query(_BASELINE_ORDERS, [run_id]).to_pylist()
    }
    devices = list(dict.fromkeys(row["device"] for row in rows))
    tiles: dict[str, list[Any]] = {}
    labelled, lacking = _labelled(rows, store, run)
    for row, labels, position in labelled:
        sweep = labels | _sweep(row, written_orders, several_devices=len(devices) > 1)
        tile = json.loads(row["tile"])
        tiles.setdefault(json.dumps([sweep, bool(tile), position]), []).append(tile)

    lines = [f"# The best configurations of run {run_id}."]
    if any(is_users(row) for row in rows):
        lines.append(f"# Save this job in {printable(str(path.parent))}: its paths start there.")
    lines += [
        printable(
            f"# Changed or gone since the run: {', '.join(changed)}. "
            f"`farm source {row['trial_id']} --run {row['run_id']} -o FOLDER` writes what ran."
        )
        for row in {row["kernel"]: row for row in rows if is_users(row)}.values()
        if (changed := stored.changed_files(row))
    ]
    lines += [
        printable(f"# Trial {row['trial_id']} has a warning: {warning}")
        for row in rows
        if row["rank"] == 1
        for warning in row["warnings"] or ()
    ]
    head = {
        "name": f"{run['job']}_top",
        "devices": [device_entry(name, original) for name in devices],
        "seed": model.seed,
        "verify": "all",
        "timeout": max(model.timeout, *(sweep.timeout or 0 for sweep in model.sweeps)),
    } | {key: texts for key, texts in lacking.items() if texts}
    lines += [*yaml_entries(head), "sweeps:"]
    for key, sweep_tiles in tiles.items():
        sweep, tiled, _ = json.loads(key)
        lines += sweep_lines(sweep)
        if tiled:
            lines += ["    tiles:", *(f"      - {tile}" for tile in sweep_tiles)]
    text = "\n".join(lines) + "\n"
    _check(stored, text, [row for row, _, _ in labelled], several_devices=len(devices) > 1)
    return text


def _labelled(
    rows: Sequence[Row], store: Store, run: Row
) -> tuple[list[tuple[Row, dict[str, Any], int]], dict[str, list[str]]]:
    """Each row with its sweep's name, and the job's keys for what it lacks.

    One configuration for each problem is still a step. It keeps its counts and its order, which
    the number beside each row gives.
    """
    by_problem = {row["problem_id"]: row for row in rows}
    if not run["has_counts"] or len(by_problem) < len(rows):
        return [(row, {"name": n} if (n := sweep_names(row)) else {}, 0) for row in rows], {}
    labelled, left_out = [], list(run["left_out"] or ())
    devices = {row["device"] for row in rows}
    # A shortlist has no communication, but the step would not be the same without it.
    for row in store.query(_COMMUNICATION, [run["run_id"], list(devices)]).to_pylist():
        by_problem[row["problem_id"]] = row
    under_toolchain = {bare_problem(row): row for row in rows if row["run_id"] != run["run_id"]}
    for total in store.query("FROM totals WHERE run_id = ?", [run["run_id"]]).to_pylist():
        bare = bare_problem({**total, "kernel": "", "problem_params": None})
        if row := by_problem.get(total["problem_id"]) or under_toolchain.get(bare):
            labels = {"name": total["sweep"], "count": total["count"]}
            labels |= {"board_us": total["board_us"]} if total["board_us"] else {}
            labelled.append((row, labels, total["position"]))
        elif total["device"] in devices:
            left_out.append(f"{total['sweep']} {shape_text(total)}, which had nothing to export")
    return labelled, {"left_out": left_out, "untimed": run["untimed"]}


def yaml_entries(mapping: dict[str, Any]) -> list[str]:
    """JSON is YAML, and its quotes keep "1" as text. YAML needs more characters escaped."""
    return [
        printable(f"{key}: {json.dumps(value, ensure_ascii=False)}")
        for key, value in mapping.items()
    ]


def sweep_lines(sweep: dict[str, Any]) -> list[str]:
    first, *rest = yaml_entries(sweep)
    return [f"  - {first}", *(f"    {line}" for line in rest)]


def without_place(error: InputError, path: Path) -> str:
    """The message less its file and line, for a job that was made here and is in no file."""
    return re.sub(rf"{re.escape(str(path))}:\d+: (\S+: )?", "", str(error))


def device_entry(name: str, original: YamlFile) -> str:
    """A device as a job names it. A chip profile's file gets its full path, so the job can move."""
    path, listed = original.path, original.data.get("devices")
    for given in [str(item) for _, item in items(original, ("devices",), listed or name)]:
        if name not in REAL_DEVICES and (given.lower().endswith((".yaml", ".yml")) or "/" in given):
            try:
                job = yaml_entries({"devices": [given], "sweeps": []})
                recorded_profile(path, "\n".join(job), name)
            except InputError:  # this file is another device's
                continue
            return str(path.parent / os.path.expanduser(given))
    return name


def _sweep(
    row: Row, written_orders: dict[tuple[str, int], str], *, several_devices: bool
) -> dict[str, Any]:
    values = json.loads(row["params"])
    given = [text.partition("=")[0] for text in unusual_params(row, of_problem=True)]
    chosen = {name: values[name] for name in (*given, *choices(row))}
    order = row["loop_order"]
    natural = order in ("mnk", "hq", "ijkl"[: len(order)])
    # A kernel that takes no loop order refuses to be given one.
    written = written_orders.get((row["kernel"], len(row["shape"])))
    sweep = {
        "op": row["op"],
        "kernel": row["kernel"],
        "shapes": [row["shape"]],
        "dtypes": row["dtype"],
        "loop_orders": None if (order == written if written else natural) else order,
        "params": {name: value for name, value in chosen.items() if not isinstance(value, list)}
        | _left_to_autotuners(row)
        or None,
        "slots": {name: [value] for name, value in chosen.items() if isinstance(value, list)}
        or None,
        "rtol": row["rtol"],
        "atol": row["atol"],
        "where": "device = '{}'".format(row["device"].replace("'", "''"))
        if several_devices
        else None,
    }
    return {key: value for key, value in sweep.items() if value is not None}


def _left_to_autotuners(row: Row) -> dict[str, list[None]]:
    """A sweep that sets nothing of a launcher would try its autotune configs one by one."""
    launches = triton_launches(row) if row["as_written"] else []
    names = [name for each in launches for name in each["config"] if name in each["autotuned"]]
    return {name: [None] for name in names[:1]}


def _check(stored: StoredJob, text: str, rows: Sequence[Row], *, several_devices: bool) -> None:
    """Read the job back. It may add only the baseline that joins every sweep of a user's kernel."""
    advice = "; export one device at a time, with --device" * several_devices
    try:
        trials = list(job_of(stored.derived(text), any_hardware).trials())
    except InputError as error:
        reason = without_place(error, stored.path)
        raise InputError(f"these trials do not make a job: {reason}{advice}") from None
    wanted = {row["trial_id"] for row in rows}
    got = {trial.trial_id for trial in trials if trial.trial_id in wanted or not trial.as_written}
    if got != wanted:
        raise InputError(
            f"a job would differ in trial {min(got ^ wanted)}; if a kernel's parameters have "
            f"changed since the run, submit its job again{advice}"
        )
