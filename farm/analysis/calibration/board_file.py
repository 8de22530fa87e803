"""A file of board times, in whichever format its header shows."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from farm.analysis.calibration import farm_csv, msprof_csv, mstuner_csv
from farm.analysis.calibration.cases import Inexpressible
from farm.analysis.calibration.measurement import Measurement, Skipped
from farm.analysis.calibration.sheet import Row, Sheet, read_sheet
from farm.base.errors import InputError
from farm.device_sim import Profile, load_profile
from farm.ops.kernel import DEFAULT_DEVICE

MAX_MEASUREMENTS = 20_000

_FARM, _MSTUNER, _MSPROF = "a farm CSV", "msTuner's CSV", "msprof's op_summary"
_READERS = {_FARM: farm_csv, _MSTUNER: mstuner_csv, _MSPROF: msprof_csv}


@dataclass(frozen=True)
class BoardFile:
    measurements: list[Measurement]
    skipped: list[Skipped]


def read_board_file(path: Path, device: str | Path | None = None) -> BoardFile:
    """`device` replaces the one that the file names, if it names any."""
    sheet = read_sheet(path, {kind: reader.REQUIRED for kind, reader in _READERS.items()})
    if sheet.kind == _FARM:
        farm_csv.check_header(sheet)
    profile_of = _profiles(sheet, device)
    measurements, skipped = [], []
    for row in sheet.rows():
        try:
            measurements.append(_READERS[sheet.kind].measurement(row, profile_of(row)))
        except Inexpressible as reason:
            skipped.append(Skipped(row.place, str(reason)))
    if sheet.kind == _MSPROF:
        measurements = msprof_csv.medians(measurements)
    if len(measurements) > MAX_MEASUREMENTS:
        raise InputError(f"{path}: over the limit of {MAX_MEASUREMENTS:,} measurements; split it")
    return BoardFile(measurements, skipped)


def _profiles(sheet: Sheet, device: str | Path | None) -> Callable[[Row], Profile]:
    has_column = sheet.kind == _FARM  # a vendor's device column holds a slot number
    named = {row.text("device").lower(): row.text("device") for row in sheet.rows() if has_column}
    named.pop("", None)
    if device is not None and len(named) > 1:
        raise InputError(
            f"{sheet.path}: one device cannot stand for the file's {len(named)}; "
            "give each board its own file"
        )
    if device is not None or not named:
        profile = load_profile(os.path.expanduser(device or DEFAULT_DEVICE))
        return lambda row: profile

    @cache
    def load(name: str) -> Profile:
        if not name and len(named) > 1:
            raise InputError("the file has several devices, so each row must name its own")
        name = name or next(iter(named.values()))
        is_file = name.lower().endswith((".yaml", ".yml"))
        return load_profile(sheet.path.parent / os.path.expanduser(name) if is_file else name)

    return lambda row: row.value("device", load)
