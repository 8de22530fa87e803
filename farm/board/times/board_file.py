"""A file of board times, in whichever format its header shows."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from farm.base.errors import InputError
from farm.board.measurement import Measurement, Skipped
from farm.board.profiler import chip, reader
from farm.board.profiler.op_types import own_kernels
from farm.board.times import farm_csv, mstuner_csv, stored_csv
from farm.board.times.cases import Inexpressible
from farm.board.times.sheet import Row, Sheet, read_sheet
from farm.device_sim import Profile, load_profile
from farm.kernels.kernel import DEFAULT_DEVICE

MAX_MEASUREMENTS = 20_000

_FARM, _TRIALS, _MSTUNER = "a farm CSV", "times by trial", "msTuner's CSV"
_PROFILER_FILES = {
    "msprof's op_summary": reader.OP_SUMMARY,
    "kernel_details.csv": reader.KERNEL_DETAILS,
}
_KINDS = {
    _FARM: farm_csv.REQUIRED,
    _TRIALS: stored_csv.REQUIRED,
    _MSTUNER: mstuner_csv.REQUIRED,
    **_PROFILER_FILES,
}

OwnOps = str | Iterable[str] | Mapping[str, str] | None  # what `--op` is given


@dataclass(frozen=True)
class BoardFile:
    measurements: list[Measurement]
    skipped: list[Skipped]
    notes: Sequence[str] = ()  # what was worked out or assumed, and what contradicts `device`
    is_from_profiler: bool = False  # each row then has the total time of its launches


def read_board_file(
    path: Path, device: str | Path | None = None, store: str | Path | None = None, op: OwnOps = None
) -> BoardFile:
    """`device` replaces the one that the file names or shows."""
    own, sheet, notes = own_kernels(op), read_sheet(path, _KINDS), list[str]()
    given = None if device is None else load_profile(os.path.expanduser(device))
    rows, found = list(sheet.rows()), list[Measurement | Skipped]()
    if own and sheet.kind not in _PROFILER_FILES:
        raise InputError(f"--op names a kernel in a profiler's file, but {path} is {sheet.kind}")
    if sheet.kind in _PROFILER_FILES:
        found += reader.read(sheet, _profiled_chip(rows, given, notes), own)
        notes += _assumptions(found)
    elif sheet.kind == _MSTUNER:
        profile = _tuned_chip(rows, given, notes)
        found += _each(rows, lambda row: mstuner_csv.measurement(row, profile))
    else:
        spelt_out: list[Row] = []
        if sheet.kind == _FARM:
            farm_csv.check_header(sheet)
            spelt_out = [row for row in rows if not farm_csv.needs_the_store(row)]
            rows = [row for row in rows if farm_csv.needs_the_store(row)]
        profile_of = _profiles(sheet, spelt_out, given)
        found += _each(spelt_out, lambda row: farm_csv.measurement(row, profile_of(row)))
        found += stored_csv.read(rows, store, given, notes) if rows else ()
    measurements = [entry for entry in found if isinstance(entry, Measurement)]
    if len(measurements) > MAX_MEASUREMENTS:
        raise InputError(f"{path}: over the limit of {MAX_MEASUREMENTS:,} measurements; split it")
    skipped = [entry for entry in found if isinstance(entry, Skipped)]
    return BoardFile(measurements, skipped, notes, sheet.kind in _PROFILER_FILES)


def _each(
    rows: Iterable[Row], read: Callable[[Row], Measurement]
) -> Iterator[Measurement | Skipped]:
    for row in rows:
        try:
            yield read(row)
        except Inexpressible as reason:
            yield Skipped(row.place, str(reason))


def _profiled_chip(rows: Sequence[Row], given: Profile | None, notes: list[str]) -> Profile:
    shown = chip.shown_by(rows)
    likeliest = shown.likeliest()
    if given and shown.contradicts(given):
        notes.append(
            f"warning: the file shows {shown}, but {given.name} has {given.vector_cores} at "
            f"{given.clock_mhz:g} MHz. Without --device, it is read as {likeliest.name}."
        )
    elif not given:
        doubt = " Other chips fit too; --device names yours." * (not shown.has_all_cores)
        notes.append(
            f"The file shows {str(shown) or 'no chip'}: it is read as {likeliest.name}.{doubt}"
        )
    return given or likeliest


def _tuned_chip(rows: Sequence[Row], given: Profile | None, notes: list[str]) -> Profile:
    is_950 = any(map(mstuner_csv.is_of_950, rows))
    if given and is_950 and not given.is_950:
        notes.append(f"warning: the file has kernels for a 950, which {given.name} is not.")
    return given or load_profile("ascend950" if is_950 else DEFAULT_DEVICE)


def _assumptions(found: Sequence[Measurement | Skipped]) -> Iterator[str]:
    cases = [entry.case for entry in found if isinstance(entry, Measurement)]
    if any(isinstance(row, Measurement) and row.does_more for row in found):
        yield (
            "Some attention has dropout or a mask of its own. The farm's has neither, so its "
            "simulated time is too short."
        )
    if any("group_sizes" in case.params for case in cases):
        yield "The rows of each group are not recorded, so they are drawn at random."


def _profiles(sheet: Sheet, rows: Sequence[Row], given: Profile | None) -> Callable[[Row], Profile]:
    named = {row.text("device").lower(): row.text("device") for row in rows}
    named.pop("", None)
    if given and len(named) > 1:
        raise InputError(
            f"{sheet.path}: one device cannot stand for the file's {len(named)}; "
            "give each board its own file"
        )
    if given or not named:
        profile = given or load_profile(DEFAULT_DEVICE)
        return lambda row: profile

    @cache
    def load(name: str) -> Profile:
        if not name and len(named) > 1:
            raise InputError("the file has several devices, so each row must name its own")
        name = name or next(iter(named.values()))
        is_file = name.lower().endswith((".yaml", ".yml"))
        return load_profile(sheet.path.parent / os.path.expanduser(name) if is_file else name)

    return lambda row: row.value("device", load)
