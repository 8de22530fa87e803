"""Keeps the shipped fit's prediction of each row without its source, and judges a new fit by them.

The file holds only simulated times. A row is known by its place in the tables.
"""

import csv
import json
from dataclasses import replace
from math import log, log1p, sqrt
from pathlib import Path

from farm.board.measurement import Prediction
from farm.kernels import tiled_of
from published.tables import Row
from published.trust import grouped

FILE = Path(__file__).with_suffix(".csv")
USUAL_ERROR = 0.1  # past this, a row's error counts less and less


def save(rows: list[Prediction], path: Path = FILE) -> None:
    """A row with no tile also has the tile and the params that were chosen for it."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["place", "simulated_us", "tile", "params"])
        for row in rows:
            given, case = row.measurement.case, row.case
            params = {name: x for name, x in case.params.items() if x != given.params[name]}
            chosen = ("" if given.tile else case.tile, params)
            cells = (json.dumps(x, separators=",:") if x else "" for x in chosen)
            writer.writerow([row.measurement.place, f"{row.time_us:.6g}", *cells])


def load(rows: list[Row], path: Path = FILE) -> list[Prediction]:
    """The saved predictions of those rows that have one."""
    with path.open(encoding="utf-8", newline="") as file:
        saved = {line["place"]: line for line in csv.DictReader(file)}
    predictions = []
    for measured in (row.kernels[0] for row in rows):
        if line := saved.get(measured.place):
            given = measured.case
            case = replace(given, params={**given.params, **json.loads(line["params"] or "{}")})
            if line["tile"]:
                form = tiled_of(measured.op).tile_form
                case = replace(case, tile=form.parse(json.loads(line["tile"])))
            predictions.append(Prediction(measured, case, float(line["simulated_us"]), {}, ""))
    return predictions


def loss(rows: list[Prediction]) -> float:
    """The mean Cauchy loss, in which a series counts by the square root of its length."""
    timed = (row for row in rows if row.measurement.weight)
    total = weights = 0.0
    for series in grouped(timed, lambda row: row.measurement.series).values():
        losses = (log1p((log(1 + row.error) / USUAL_ERROR) ** 2) for row in series)
        total += sum(losses) / sqrt(len(series))
        weights += sqrt(len(series))
    return total / weights


def losses_on_shared_rows(last: list[Prediction], new: list[Prediction]) -> list[float]:
    shared = {row.measurement.place for row in last} & {row.measurement.place for row in new}
    return [loss([row for row in fit if row.measurement.place in shared]) for fit in (last, new)]
