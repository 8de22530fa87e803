"""Fit the shipped profiles to the published board timings, and score them against those.

    python benchmarks/silicon.py FOLDER              # score the saved left-out predictions
    python benchmarks/silicon.py FOLDER --fit        # refit first, and save new ones
    python benchmarks/silicon.py FOLDER --in-fit 14  # try a change on 14 rows of each long series

It prints the tables of docs/accuracy.md. The first two also write the ranges that results are shown
with and, with matplotlib installed, draw the page's chart.
"""

import argparse
from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from published import left_out
from published.fit import FIT_FILES, predicted, refit
from published.launches import TritonLaunch
from published.probes import Probe
from published.tables import SWEEPS, Row, read_tables, thinned
from published.trust import grouped, write_errors

from farm.board.agreement.predict import predict
from farm.board.agreement.scores import problem_key, score
from farm.board.measurement import Prediction, Skipped
from farm.kernels.trust import family_of

ROOT = Path(__file__).parents[1]
GOOD_REGRET = 0.05


def percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}%"


def print_scores(title: str, groups: dict[str, list[Prediction]]) -> None:
    print(
        f"\n| {title} | Rows | Median | 90th | Bias | Pairs right | Good winners | Worst regret |"
    )
    print("|---" * 8 + "|")
    for name, rows in groups.items():
        result = score(rows)
        bias = median(row.error for row in rows) if result.median_error is not None else None
        is_good = [ranking.regret[1] <= GOOD_REGRET for ranking in result.rankings]
        cells = [
            *(name, len(rows), percent(result.median_error), percent(result.p90_error)),
            "" if bias is None else f"{100 * bias:+.0f}%",
            f"{round(result.pair_accuracy * result.pairs)}/{result.pairs}" if result.pairs else "",
            f"{sum(is_good)}/{len(is_good)}" if is_good else "",
            percent(result.regret.get(1)),
        ]
        print("|", " | ".join(map(str, cells)), "|")


def series_of(row: Prediction) -> str:
    series = row.measurement.series
    parts = 1 if series.startswith(("akg", "bw", "catg", "catold")) else 2
    return series if series.startswith("cat-") else "-".join(series.split("-")[:parts])


def chip_of(row: Prediction) -> str:
    return "950" if row.measurement.profile.is_950 else "910B"


def draw(known: list[Prediction], library: list[Prediction], path: Path) -> None:
    from matplotlib import pyplot

    figure, panels = pyplot.subplots(1, 2, figsize=(10, 5), sharey=True, layout="constrained")
    titles = ("Tiling known, PyPTO and Triton", "Tiling unknown")
    for panel, rows, title in zip(panels, (known, library), titles, strict=True):
        ends, marks = [1, 2e6], iter("o" * 10 + "^" * 10)  # the colours repeat after ten
        panel.fill_between(
            ends, [0.8 * e for e in ends], [1.2 * e for e in ends], color="0.88", label="within 20%"
        )
        for source, group in grouped(
            rows, lambda row: row.measurement.series.split("-")[0]
        ).items():
            board, ours = zip(
                *((row.measurement.time_us, row.time_us) for row in group), strict=True
            )
            panel.loglog(board, ours, next(marks), markersize=3.5, alpha=0.75, label=source)
        panel.set(title=title, xlabel="measured on a board, µs", xlim=ends, ylim=ends)
        panel.legend(frameon=False, ncols=2, fontsize="small")
    panels[0].set_ylabel("simulated, µs")
    figure.savefig(path, dpi=100)


def report(rows: list[Prediction], draws: bool) -> None:
    pypto = [row for row in rows if row.case.params["dispatch"] == "pypto"]
    triton = [row for row in rows if isinstance(row.measurement.op, TritonLaunch)]
    known = [row for row in rows if row.measurement.case.tile and row not in pypto + triton]
    library = [row for row in rows if not row.measurement.case.tile]
    ranked = {"all, with PyPTO and Triton": known + pypto + triton}
    swept = {problem_key(each.best.measurement) for each in score(rows).rankings}
    ranked["in sweeps"] = [
        row for row in known + pypto + triton if problem_key(row.measurement) in swept
    ]
    ranked["sweeps.csv"] = [row for row in known if row.measurement.place.startswith(SWEEPS)]
    by_chip = grouped(known, chip_of)
    print_scores("Tiling known", ranked | by_chip | grouped(known, series_of))
    print_scores("PyPTO", {"all": pypto} | grouped(pypto, lambda row: row.measurement.series))
    print_scores("Triton", {"all": triton} | grouped(triton, series_of))
    kinds = grouped(library, lambda row: f"{chip_of(row)} {family_of(row.measurement.op.name)}")
    print_scores("Tiling unknown", dict(sorted(kinds.items())))
    print_scores("The same, by series", grouped(library, lambda row: row.measurement.series))
    for name, members in grouped(pypto, lambda row: row.measurement.series).items():
        if len(members) > 2:  # these differ only in their count of tasks
            first, last = members[0], members[-1]
            ours, board = (
                last.time_us - first.time_us,
                last.measurement.time_us - first.measurement.time_us,
            )
            print(f"{name}: the slope per task is {ours / board - 1:+.0%} from the board's")
    probes = sum(isinstance(row.measurement.op, Probe) for row in known)
    print(f"On probes: {probes} of {len(known)} rows with known tiling")
    if draws and find_spec("matplotlib"):
        timed = [row for row in known + pypto + triton if row.measurement.weight]
        draw(timed, library, ROOT / "docs" / "accuracy.png")


def fit(rows: list[Row]) -> list[Prediction | Skipped]:
    """A fit replaces the last if it is better on the left-out rows as a whole."""
    last_texts = [path.read_text() for path in FIT_FILES]
    results = refit(rows, is_950=False) + refit(rows, is_950=True)
    unseen = [row for row in results if isinstance(row, Prediction)]
    last_loss, new_loss = left_out.losses_on_shared_rows(left_out.load(rows), unseen)
    print(f"The loss on left-out rows was {last_loss:.3f}, and is {new_loss:.3f} with this fit.")
    if new_loss >= last_loss:
        for path, text in zip(FIT_FILES, last_texts, strict=True):
            path.write_text(text)
        raise SystemExit("The last fit stays.")
    left_out.save(unseen)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--fit", action="store_true")
    modes.add_argument("--in-fit", type=int, metavar="ROWS_PER_SERIES")
    arguments = parser.parse_args()
    rows, skipped = read_tables(arguments.folder)
    predict(rows[0].kernels[0])  # loads the engine before the processes fork
    if arguments.in_fit:
        print("These rows are simulated with the shipped constants, whose fit saw many of them.")
        results = predicted(thinned(rows, arguments.in_fit))
    else:
        print("Each source is left out of the fit.")
        results = fit(rows) if arguments.fit else left_out.load(rows)
    predictions = [row for row in results if isinstance(row, Prediction)]
    if not arguments.in_fit:
        write_errors(predictions)
    report(predictions, draws=not arguments.in_fit)
    skipped += [row for row in results if isinstance(row, Skipped)]
    print("Not expressed:", dict(Counter(row.reason for row in skipped)))


if __name__ == "__main__":
    main()
