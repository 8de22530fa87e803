"""Replay a board's measurements, and say how well the simulator agrees."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farm.analysis.calibration.board_file import read_board_file
from farm.analysis.calibration.measurement import Prediction, Skipped
from farm.analysis.calibration.predict import predict
from farm.analysis.calibration.scores import TOP_K, Score, score, score_by_series
from farm.base.errors import InputError

Record = dict[str, Any]


@dataclass(frozen=True)
class Validation:
    """docs/board.md lists the records' keys."""

    overall: Record
    series: list[Record]
    problems: list[Record]  # the board's best row of each ranked problem
    rows: list[Record]
    skipped: list[Record]


def validate(file: str | Path, *, device: str | Path | None = None) -> Validation:
    """Simulate each row of a CSV of board times, and score the agreement."""
    predictions, skipped = replay(Path(file), device)
    overall = score(predictions)
    return Validation(
        overall=score_record(overall),
        series=[
            {"series": name, **score_record(each)}
            for name, each in score_by_series(predictions).items()
        ],
        problems=[
            _row_record(each.best)
            | {"configurations": each.configurations, "rank": each.best_rank}
            | {"regret_top1": each.regret[1]}
            for each in overall.rankings
        ],
        rows=[_row_record(row) for row in predictions],
        skipped=skipped_records(skipped),
    )


def replay(path: Path, device: str | Path | None) -> tuple[list[Prediction], list[Skipped]]:
    """At least one prediction, and the rows that have none."""
    board = read_board_file(path, device)
    results = [*board.skipped, *map(predict, board.measurements)]
    predictions = [result for result in results if isinstance(result, Prediction)]
    skipped = [result for result in results if isinstance(result, Skipped)]
    if not predictions:
        raise InputError(f"{path}: no row can be simulated{skipped_note(skipped)}")
    return predictions, skipped


def score_record(scored: Score) -> Record:
    return {
        "rows": scored.rows,
        "median_error": scored.median_error,
        "p90_error": scored.p90_error,
        "spearman": scored.spearman,
        "pairs": scored.pairs,
        "pair_accuracy": scored.pair_accuracy,
        **{f"regret_top{k}": scored.regret.get(k) for k in TOP_K},
    }


def skipped_records(skipped: Sequence[Skipped]) -> list[Record]:
    """One per reason, the commonest first."""
    first = {row.reason: row.place for row in reversed(skipped)}
    counts = Counter(row.reason for row in skipped).most_common()
    return [{"reason": reason, "rows": rows, "first": first[reason]} for reason, rows in counts]


def skipped_note(skipped: Iterable[Skipped]) -> str:
    """The commonest reasons, to end an error message with."""
    return "".join(
        f"\n  {each['rows']:,} skipped, from {each['first']}: {repr(each['reason'])[1:-1]}"
        for each in skipped_records(list(skipped))[:5]
    )


def _row_record(row: Prediction) -> Record:
    measured, case = row.measurement, row.case
    return {
        "place": measured.place,
        "series": measured.series,
        "device": measured.profile.name,
        "op": measured.op.name,
        "dtype": case.dtype,
        "shape": case.shape,
        "tile": case.tile,
        "auto_tile": not measured.case.tile,
        "loop_order": case.loop_order,
        "params": dict(case.params),
        "time_us": measured.time_us,
        "simulated_us": row.time_us,
        "error": row.error,
        "bound": row.bound,
    }
