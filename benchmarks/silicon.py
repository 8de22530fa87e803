"""Fit the shipped profiles to the table of published board timings, and score them against it.

    python benchmarks/silicon.py calibration.csv          # score the shipped profiles
    python benchmarks/silicon.py calibration.csv --fit    # refit first, and leave out each source

It prints the tables of docs/accuracy.md and, with matplotlib installed, draws its chart.
"""

import argparse
from collections import Counter, defaultdict
from dataclasses import replace
from importlib.util import find_spec
from math import prod
from pathlib import Path
from statistics import median

from silicon_rows import read_table

from farm.analysis.calibration.fit import Fit, constants_of, held_out, profile_text
from farm.analysis.calibration.measurement import Measurement, Prediction
from farm.analysis.calibration.predict import predict
from farm.analysis.calibration.scores import score, score_by_series
from farm.base.yaml_file import read_yaml
from farm.device_sim import Profile

ROOT = Path(__file__).parents[1]
PROFILES = ROOT / "farm" / "device_sim" / "profiles"
STARTING_VALUES = read_yaml(PROFILES / "_atlas_a2.yaml").data["assumed"]
NAMES = list(STARTING_VALUES)[list(STARTING_VALUES).index("hbm_gb_per_s") : -1]
TEST_SERIES = "cat-b4-grouped"
MAX_FIT_MACS = 1 << 35  # larger library products are slow to simulate, and only show peak compute


def unfitted(profile: Profile) -> Profile:
    """The chip at the fit's starting values. One with an HBM rate of its own keeps it."""
    start = {name: STARTING_VALUES[name] for name in NAMES}
    basis = dict(profile.basis)
    if profile.name == "ascend910b4":
        start["hbm_gb_per_s"], basis["hbm_gb_per_s"] = profile.hbm_gb_per_s, "specified"
    return profile.replace(**start, basis=basis)


def shortened(row: Measurement) -> Measurement:
    """For the fit only: a part of a long, steady run, with that part of its time."""
    case, shape, parts = row.case, list(row.case.shape), 1
    if row.series == "asc-mm-steps" and case.params["cores"] == 1:
        axis, parts, cache = 0, 1024 // case.tile[0][0], "warm"  # the whole run is mostly hits
    elif row.series.startswith("pto-"):
        axis, parts, cache = 2, 2 if case.loop_order == "mnk" else 4, "cold"  # B never fits in L2
    elif case.tile == (1, 64):
        axis, parts, cache = 0, 8, "cold"
    else:
        return row
    shape[axis] //= parts
    return replace(
        row,
        case=replace(case, shape=tuple(shape), params={**case.params, "cache": cache}),
        time_us=row.time_us / parts,
        pipe_us={pipe: time_us / parts for pipe, time_us in row.pipe_us.items()},
    )


def informs_the_fit(row: Measurement) -> bool:
    """Not host timings, library kernels far from ours, or the sweep that is kept as a test."""
    if row.case.tile:
        return row.series != TEST_SERIES
    simple = row.op.name in ("matmul", "add", "mul", "relu", "maximum")
    return simple and not row.series.startswith("gc-") and prod(row.case.shape) <= MAX_FIT_MACS


def refit(rows: list[Measurement]) -> list[Prediction]:
    """Write the fitted profile. Returns the rows of known tiling, each with its source left out."""
    rows = [replace(row, profile=unfitted(row.profile)) for row in rows]
    problem = Fit([shortened(row) for row in rows if informs_the_fit(row)], NAMES)
    family = next(row.profile for row in rows if row.profile.name == "ascend910b1")
    fitted = constants_of(family, problem.factors())
    description = "Fitted to published board timings by benchmarks/silicon.py"
    (PROFILES / "_atlas_a2_fit.yaml").write_text(profile_text("_atlas_a2", description, fitted))
    return held_out([row for row in rows if row.case.tile], by=problem)


def percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}%"


def print_scores(title: str, groups: dict[str, list[Prediction]]) -> None:
    print(f"\n| {title} | Rows | Median | 90th | Bias | Spearman | Pairs right | Winner's regret |")
    print("|---" * 8 + "|")
    for name, rows in groups.items():
        result = score(rows)
        bias = median(row.error for row in rows) if result.median_error is not None else None
        cells = [
            *(name, len(rows), percent(result.median_error), percent(result.p90_error)),
            "" if bias is None else f"{100 * bias:+.0f}%",
            "" if result.spearman is None else f"{result.spearman:.2f}",
            f"{round(result.pair_accuracy * result.pairs)}/{result.pairs}" if result.pairs else "",
            percent(result.regret.get(1)),
        ]
        print("|", " | ".join(map(str, cells)), "|")


def family_of(row: Prediction) -> str:
    series = row.measurement.series
    if series.startswith("cat-"):
        return series
    return "-".join(series.split("-")[: 1 if series.startswith(("akg", "bw", "catg")) else 2])


def grouped(rows: list[Prediction], key: object) -> dict[str, list[Prediction]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)


def totals(rows: list[Prediction]) -> dict[str, list[Prediction]]:
    others = [row for row in rows if row.measurement.series != TEST_SERIES]
    return {"all": rows, f"all but {TEST_SERIES}": others}


def draw(known: list[Prediction], library: list[Prediction], path: Path) -> None:
    from matplotlib import pyplot

    figure, panels = pyplot.subplots(1, 2, figsize=(10, 5), sharey=True, layout="constrained")
    titles = ("Tiling known", "Vendor library against our best automatic tile")
    for panel, rows, title in zip(panels, (known, library), titles, strict=True):
        ends = [1, 2e6]
        panel.fill_between(
            ends, [0.8 * e for e in ends], [1.2 * e for e in ends], color="0.88", label="within 20%"
        )
        for source, group in grouped(
            rows, lambda row: row.measurement.series.split("-")[0]
        ).items():
            board, ours = zip(
                *((row.measurement.time_us, row.time_us) for row in group), strict=True
            )
            panel.loglog(board, ours, "o", markersize=3.5, alpha=0.75, label=source)
        panel.set(title=title, xlabel="measured on a board, µs", xlim=ends, ylim=ends)
        panel.legend(frameon=False)
    panels[0].set_ylabel("simulated, µs")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=Path)
    parser.add_argument("--fit", action="store_true")
    arguments = parser.parse_args()
    if arguments.fit:
        unseen = [row for row in refit(read_table(arguments.table)[0]) if row.measurement.weight]
        by_source = grouped(unseen, lambda row: row.measurement.source)
        print_scores("Source left out", totals(unseen) | by_source)

    rows, skipped = read_table(arguments.table)
    replayed = [predict(row) for row in rows]
    skipped += [row for row in replayed if not isinstance(row, Prediction)]
    replayed = [row for row in replayed if isinstance(row, Prediction)]
    known = [row for row in replayed if row.measurement.case.tile]
    timed = [row for row in known if row.measurement.weight]
    library = [row for row in replayed if not row.measurement.case.tile]
    print_scores("Tiling known", totals(timed) | grouped(known, family_of))
    print_scores("Vendor library", {"all": library} | grouped(library, family_of))
    print("\nWithin 20%:", percent(sum(abs(row.error) <= 0.2 for row in timed) / len(timed)))
    for name, result in score_by_series(known).items():
        if result.regret.get(1, 0) > 0.05:
            print(f"Winner over 5% from the board's best: {name}, {percent(result.regret[1])}")
    walks = [row.time_us for row in known if row.measurement.series == "pto-swizzle"]
    print(f"pto-swizzle, plain over banded: {max(walks) / min(walks):.2f}")
    print("Not expressed:", dict(Counter(row.reason for row in skipped)))
    if find_spec("matplotlib"):
        draw(timed, library, ROOT / "docs" / "accuracy.png")


if __name__ == "__main__":
    main()
