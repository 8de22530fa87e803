"""Fit a chip profile to a board's measurements, and write it."""

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from farm.base.display import displayed
from farm.base.errors import InputError
from farm.base.output import write
from farm.board.agreement.fit import Fit, constants_of, held_out, profile_text
from farm.board.agreement.predict import predict
from farm.board.agreement.scores import Score, configuration_key, problem_key, score
from farm.board.agreement.validation import (
    Record,
    compute_time_us,
    replay,
    score_record,
    skipped_note,
    skipped_records,
    winner_records,
)
from farm.board.measurement import Measurement, Prediction
from farm.board.times.board_file import OwnOps, read_board_file
from farm.device_sim import Profile, builtin_profiles, load_profile
from farm.devices import REAL_DEVICES
from farm.kernels.kernel import DEFAULT_DEVICE

FOLDS = 4
MIN_ROWS = 10
MAX_ROWS = 2000
_NOTABLE_LOSS = 0.005


@displayed
@dataclass(frozen=True)
class Calibration:
    """docs/board.md lists the records' keys."""

    output: Path
    device: str  # the chip profile that the fit started from
    before: Record
    after: Record  # each row predicted by a fit that left it out
    constants: list[Record]
    skipped: list[Record]
    problems: Sequence[Record] = ()  # the board's best row of each ranked problem
    notes: tuple[str, ...] = ()


def calibrate(
    file: str | Path,
    output: str | Path,
    *,
    device: str | Path | None = None,
    store: str | Path | None = None,
    op: OwnOps = None,
) -> Calibration:
    """Fit a chip profile to a CSV of board times, and write it to `output`.

    The keywords are those of `validate`.
    """
    path, output = Path(file), Path(output)
    _check_output(output)
    board = read_board_file(path, device, store, op)
    before, skipped = replay(path, board)
    measurements = [row.measurement for row in before]
    start = measurements[0].profile
    if any(row.profile.digest != start.digest for row in measurements):
        raise InputError(f"{path}: a chip profile is for one board; give each device its own file")
    distinct = len({(problem_key(row), configuration_key(row)) for row in measurements})
    if distinct < MIN_ROWS:
        raise InputError(
            f"{path}: too few rows to fit a chip profile and test it: {distinct} different "
            f"configurations can be simulated, and {MIN_ROWS} are needed{skipped_note(skipped)}"
        )
    if len(measurements) > MAX_ROWS:
        raise InputError(f"{path}: over the limit of {MAX_ROWS:,} rows in a fit; pass a sample")
    problem = Fit(before)
    after = held_out(_in_folds(measurements), problem)
    fitted = constants_of(start, problem.factors())
    description = f"{start.name}, fitted to {len(measurements)} board times"
    write(output, _portable_text(start, description, fitted), check=load_profile)
    written = load_profile(output)
    final = [predict(replace(row.measurement, profile=written), row.case) for row in before]
    scores = [
        score([row for row in rows if isinstance(row, Prediction)])
        for rows in (before, after, final)
    ]
    return Calibration(
        output=output,
        device=start.name,
        before=score_record(scores[0]),
        after=score_record(scores[1]),
        constants=[
            {"constant": name, "before": getattr(start, name), "after": value}
            for name, value in fitted.items()
        ],
        skipped=skipped_records(skipped, compute_time_us(board)),
        problems=winner_records(scores[2]),
        notes=(*board.notes, *worse_ranking(start.name, *scores)),
    )


def worse_ranking(start: str, before: Score, held_out: Score, written: Score) -> list[str]:
    """A fit can bring times closer and yet order them worse, and a shortlist needs the order."""
    for after, rows in ((written, "the rows that it saw"), (held_out, "rows that it left out")):
        losses = []
        if (after.pair_accuracy or 0) < (before.pair_accuracy or 0):
            losses.append(f"pairs right {before.pair_accuracy:.1%} -> {after.pair_accuracy:.1%}")
        if (after.spearman or 0) < (before.spearman or 0) - _NOTABLE_LOSS:
            losses.append(f"Spearman {before.spearman:.2f} -> {after.spearman:.2f}")
        if after.regret.get(1, 0) > before.regret.get(1, 0) + _NOTABLE_LOSS:
            losses.append(f"regret of the winner {before.regret[1]:.1%} -> {after.regret[1]:.1%}")
        if losses:
            return [
                f"warning: the fit ranks {rows} worse than {start} does: {', '.join(losses)}. "
                f"To choose configurations, keep {start}."
            ]
    return []


def _in_folds(rows: Sequence[Measurement]) -> list[Measurement]:
    """Rows of one source are left out together. With one source, so are a row's repeats."""
    groups: list[Hashable] = [row.source or row.series for row in rows]
    if len(set(groups)) == 1:
        groups = [(problem_key(row), configuration_key(row)) for row in rows]
    fold = {group: str(number % FOLDS) for number, group in enumerate(dict.fromkeys(groups))}
    return [replace(row, source=fold[group]) for row, group in zip(rows, groups, strict=True)]


def _portable_text(start: Profile, description: str, fitted: Mapping[str, float]) -> str:
    """A chip profile that needs no other file of the user's, so it can even replace `start`."""
    if start.name in builtin_profiles() and load_profile(start.name).digest == start.digest:
        return profile_text(start.name, description, dict(fitted))
    sections: dict[str, dict[str, float]] = {"fitted": {}}
    for name, value in start.constants().items():
        basis = "fitted" if name in fitted else start.basis.get(name, "assumed")
        sections.setdefault(basis, {})[name] = fitted.get(name, value)
    text = profile_text(DEFAULT_DEVICE, description, sections.pop("fitted"))
    for label, values in sections.items():
        text += f"{label}:\n" + "".join(f"  {name}: {value}\n" for name, value in values.items())
    return text


def _check_output(output: Path) -> None:
    """Refuses a bad output file now, and not after the fit, which is slow."""
    if output.stem.lower() in (*builtin_profiles(), *REAL_DEVICES):
        raise InputError(f"{output}: a built-in device has that name; try my-{output.name}")
    if output.suffix.lower() not in (".yaml", ".yml") or os.path.isdir(output):
        raise InputError(f"{output}: a chip profile's file ends in .yaml, as my-board.yaml does")
    if not os.path.isdir(output.parent) or not os.access(output.parent, os.W_OK):
        raise InputError(f"{output}: the folder {output.parent} is missing or not writable")
