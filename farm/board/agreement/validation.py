"""Replay a board's measurements, and say how well the simulator agrees."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farm.base.display import displayed
from farm.base.errors import InputError
from farm.board.agreement.predict import predict
from farm.board.agreement.scores import TOP_K, Score, score, score_by_series
from farm.board.measurement import Measurement, Prediction, Skipped
from farm.board.times.board_file import BoardFile, OwnOps, read_board_file

Record = dict[str, Any]


@displayed
@dataclass(frozen=True)
class Validation:
    """docs/board.md lists the records' keys."""

    overall: Record
    series: list[Record]
    problems: list[Record]  # the board's best row of each ranked problem
    rows: list[Record]
    skipped: list[Record]
    notes: tuple[str, ...] = ()


def validate(
    file: str | Path,
    *,
    device: str | Path | None = None,
    store: str | Path | None = None,
    op: OwnOps = None,
) -> Validation:
    """Simulate each row of a CSV of board times, and score the agreement.

    `store` has the trials that the file names by id. `op` says, as in `my_gemm=matmul`, which ops
    the user's own kernels in a profiler's file compute.
    """
    board = read_board_file(Path(file), device, store, op)
    predictions, skipped = replay(Path(file), board)
    overall, compute_us = score(predictions), compute_time_us(board)

    def record(scored: Score, rows: Iterable[Prediction]) -> Record:
        replayed_us = sum(row.measurement.total_us for row in rows)
        return score_record(scored) | {
            "time_share": replayed_us / compute_us if compute_us else None
        }

    return Validation(
        overall=record(overall, predictions),
        series=[
            {
                "series": name,
                **record(each, (p for p in predictions if p.measurement.series == name)),
            }
            for name, each in score_by_series(predictions).items()
        ],
        problems=winner_records(overall),
        rows=[_row_record(row) for row in predictions],
        skipped=skipped_records(skipped, compute_us),
        notes=tuple(board.notes),
    )


def replay(path: Path, board: BoardFile) -> tuple[list[Prediction], list[Skipped]]:
    """The predictions, of which there must be at least one, and the rows that were skipped."""
    results = [*board.skipped, *map(predict, board.measurements)]
    predictions = [result for result in results if isinstance(result, Prediction)]
    skipped = [result for result in results if isinstance(result, Skipped)]
    if not predictions:
        raise InputError(f"{path}: no row can be simulated{skipped_note(skipped)}")
    return predictions, skipped


def compute_time_us(board: BoardFile) -> float:
    """The time of all launches in a profiler file, or zero for a file of another kind."""
    rows: list[Measurement | Skipped] = [*board.measurements, *board.skipped]
    return sum(row.total_us for row in rows)


def winner_records(scored: Score) -> list[Record]:
    return [
        _row_record(each.best)
        | {"configurations": each.configurations, "rank": each.best_rank}
        | {"regret_top1": each.regret[1], "time_us": each.best_us}
        for each in scored.rankings
    ]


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


def skipped_records(skipped: Iterable[Skipped], compute_us: float = 0.0) -> list[Record]:
    """A record for each reason: first those with the most time, and then the commonest."""
    by_reason = defaultdict(list)
    for row in skipped:
        by_reason[row.reason].append(row)
    records: list[Record] = [
        {"reason": reason, "rows": sum(row.rows for row in rows), "first": rows[0].place}
        | {"time_share": sum(row.total_us for row in rows) / compute_us if compute_us else None}
        for reason, rows in by_reason.items()
    ]
    return sorted(records, key=lambda record: (-(record["time_share"] or 0), -record["rows"]))


def skipped_note(skipped: Sequence[Skipped]) -> str:
    """The reasons that cover most time or rows, as the end of an error message."""
    records = skipped_records(skipped, total_us := sum(row.total_us for row in skipped))
    return "".join(
        f"\n  {each['rows']:,} skipped, from {each['first']}: {repr(each['reason'])[1:-1]}"
        for each in records[:5]
    ) + "\nFor a kernel of your own, --op NAME=OP says which op it computes." * bool(total_us)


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
        "auto_tile": not measured.is_configured,
        "loop_order": case.loop_order,
        "params": dict(case.params),
        "time_us": measured.time_us,
        "simulated_us": row.time_us,
        "error": row.error,
        "bound": row.bound,
        "trial_id": measured.trial_id,
        "kernel": measured.kernel or None,
        "launches": measured.launches,
    }
