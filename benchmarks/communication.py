"""Fit the links of an A2 to published all-reduces, and score them on rows left out of the fit.

    python benchmarks/communication.py all_reduce.csv [--write]

The file has the columns `cards`, `message_size` (in 16-bit elements) and `time_us`. The constants
that it prints belong in _atlas_a2.yaml. With them in place, `--write` stores the range that
results are shown with.
"""

import argparse
import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from farm.device_sim import Profile, load_profile
from farm.kernels.links import all_reduce_rounds, time_us
from farm.kernels.trust import LINKS_FILE

CHIP = load_profile("ascend910b3")
START = {"link_gb_per_s": 20, "link_latency_us": 30, "link_peer_us": 2}
DECODING_BYTES = (8 << 10, 1 << 20)
# A few rows are several times slower than larger messages. Errors past this share count linearly.
USUAL_ERROR = 0.05


class Row(NamedTuple):
    cards: int
    size_bytes: int
    time_us: float


def over_simulated(chip: Profile, row: Row) -> float:
    return row.time_us / time_us(all_reduce_rounds(chip, row.cards, row.size_bytes))


def fitted(rows: list[Row]) -> Profile:
    def chip_of(logs: np.ndarray) -> Profile:
        return CHIP.model_copy(update=dict(zip(START, np.exp(logs), strict=True)))

    def errors(logs: np.ndarray) -> np.ndarray:
        chip = chip_of(logs)
        return np.log([over_simulated(chip, row) for row in rows])

    start = np.log(list(START.values()))
    return chip_of(least_squares(errors, start, loss="soft_l1", f_scale=USUAL_ERROR).x)


def left_out(rows: list[Row], field: str) -> dict[Row, float]:
    """Each row's board time over the time from a fit to the rows that differ from it in `field`."""
    chips = {
        value: fitted([row for row in rows if getattr(row, field) != value])
        for value in {getattr(row, field) for row in rows}
    }
    return {row: over_simulated(chips[getattr(row, field)], row) for row in rows}


def print_scores(title: str, ratios: dict[Row, float]) -> None:
    least, most = DECODING_BYTES
    groups = {"all": list(ratios)} | {
        f"{cards} cards": [row for row in ratios if row.cards == cards]
        for cards in sorted({row.cards for row in ratios})
    }
    groups["2 cards, 8 KiB to 1 MiB"] = [
        row for row in ratios if row.cards == 2 and least <= row.size_bytes <= most
    ]
    print(f"\n| {title} | Rows | Median error | Worst |\n|---|---|---|---|")
    for name, rows in groups.items():
        errors = [abs(1 / ratios[row] - 1) for row in rows]
        print(f"| {name} | {len(rows)} | {np.median(errors):.1%} | {max(errors):.1%} |")


def write_errors(ratios: np.ndarray) -> None:
    low, high = np.quantile(ratios, [0.1, 0.9])
    LINKS_FILE.write_text(
        "# Written by benchmarks/communication.py, from rows whose number of cards was left out\n"
        "# of the fit. farm/kernels/trust.py explains the figures.\n"
        f'all_reduce:\n  links_digest: "{CHIP.links_digest}"\n  low: {low:.2f}\n'
        f"  high: {high:.2f}\n  error: {np.median(abs(1 / ratios - 1)):.2f}\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    rows = [
        Row(int(row["cards"]), 2 * int(row["message_size"]), float(row["time_us"]))
        for row in csv.DictReader(arguments.file.read_text().splitlines())
    ]
    chip = fitted(rows)
    for name in START:
        print(f"{name}: {getattr(chip, name):.4g}  # the chip profile has {getattr(CHIP, name):g}")
    print_scores("Its size left out", left_out(rows, "size_bytes"))
    print_scores("Its number of cards left out", by_cards := left_out(rows, "cards"))
    if arguments.write:
        write_errors(np.array(list(by_cards.values())))


if __name__ == "__main__":
    main()
