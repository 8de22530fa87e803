"""Fit a profile's constants to board times.

The unknowns are the logarithms of factors on the constants, shared by all rows' profiles. Each is
pulled towards 1, so that a constant which the rows say nothing about stays as it was.
"""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from math import inf, log, sqrt

import numpy as np
from scipy.optimize import least_squares

from farm.calibration.measurement import Measurement, Prediction
from farm.calibration.predict import pipe_times_us, predict, simulate
from farm.device_sim import Profile
from farm.errors import InputError

FOLDS = 4
# Residuals are logarithms of simulated over measured time; past this one they count linearly.
_OUTLIER = 0.05
_PRIOR_WEIGHT = 0.04  # changing a constant by a factor of e costs as much as one row 4% off
_PIPE_WEIGHT = 0.25
_MIN_PIPE_SHARE = 0.03  # of the row's time; shorter pipe times are mostly the profiler's own
_FULL_WEIGHT_ROWS = 8  # a longer series counts by the square root of its length
_STEP = 0.04  # wide enough to step over the schedule's small jumps
_MAX_EVALUATIONS = 12


def _limits(name: str) -> tuple[float, float]:
    bounds = Profile.model_fields[name].metadata
    low = max(getattr(bound, "ge", 0) for bound in bounds)
    return low, min(getattr(bound, "le", inf) for bound in bounds)


def scaled(profile: Profile, factors: Mapping[str, float]) -> Profile:
    changes = {n: float(np.clip(getattr(profile, n) * f, *_limits(n))) for n, f in factors.items()}
    return profile.replace(**changes)


class _Problem:
    """Rows with their Programs built once. A row with no tile keeps the one that it starts with."""

    def __init__(self, measurements: Sequence[Measurement], names: Sequence[str]) -> None:
        self.names = list(names)
        predictions = [predict(row) for row in measurements if row.weight > 0]
        self.rows = [
            replace(p.measurement, case=p.case) for p in predictions if isinstance(p, Prediction)
        ]
        if not self.rows:
            raise InputError("no row can be simulated, so there is nothing to fit")
        self.programs = [row.op.build(row.case, row.profile) for row in self.rows]
        sizes = Counter(row.series for row in self.rows)
        self.weights = [
            row.weight * min(1, _FULL_WEIGHT_ROWS / sizes[row.series]) ** 0.25 for row in self.rows
        ]
        # A sweep's user cares most for how its rows compare, whatever offset they share.
        sweeps = defaultdict(list)
        for number, row in enumerate(self.rows):
            sweeps[row.series, row.op.name, row.case.shape, row.case.dtype].append(number)
        self.sweeps = [numbers for numbers in sweeps.values() if len(numbers) > 1]

    def _errors(self, number: int, profile: Profile) -> list[float]:
        row = self.rows[number]
        timing = simulate(self.programs[number], row.case, profile)
        errors = [log(timing.runtime_us / row.time_us)]
        pipes = pipe_times_us(timing, profile) if row.pipe_us else {}
        for pipe, time_us in row.pipe_us.items():
            if pipes.get(pipe) and time_us > _MIN_PIPE_SHARE * row.time_us:
                errors.append(_PIPE_WEIGHT * log(pipes[pipe] / time_us))
        return errors

    def residuals(self, logs: np.ndarray) -> np.ndarray:
        factors = dict(zip(self.names, np.exp(logs), strict=True))
        profiles = {row.profile.digest: row.profile for row in self.rows}
        profiles = {digest: scaled(profile, factors) for digest, profile in profiles.items()}
        chips = [profiles[row.profile.digest] for row in self.rows]
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            errors = list(threads.map(self._errors, range(len(chips)), chips))
        weighted = [weight * np.array(e) for weight, e in zip(self.weights, errors, strict=True)]
        for numbers in self.sweeps:
            totals = np.array([errors[number][0] for number in numbers])
            weighted.append(self.weights[numbers[0]] * sqrt(2) * (totals - totals.mean()))
        return np.concatenate([*weighted, _PRIOR_WEIGHT * logs])

    def solve(self) -> dict[str, float]:
        last: dict[bytes, np.ndarray] = {}

        def residuals(logs: np.ndarray) -> np.ndarray:
            last.clear()
            return last.setdefault(logs.tobytes(), self.residuals(logs))

        def slopes(logs: np.ndarray) -> np.ndarray:
            here = last[logs.tobytes()] if logs.tobytes() in last else self.residuals(logs)
            steps = _STEP * np.eye(len(logs))
            return np.array([(self.residuals(logs + step) - here) / _STEP for step in steps]).T

        solution = least_squares(
            residuals,
            np.zeros(len(self.names)),
            slopes,
            loss="soft_l1",
            f_scale=_OUTLIER,
            ftol=0.01,
            max_nfev=_MAX_EVALUATIONS,
        )
        return dict(zip(self.names, np.exp(solution.x).tolist(), strict=True))


def fit_factors(
    measurements: Sequence[Measurement], names: Sequence[str] | None = None
) -> dict[str, float]:
    """What to multiply each constant by. By default, those that the profile marks as fitted."""
    if names is None:
        basis = measurements[0].profile.basis
        names = [name for name in basis if basis[name] == "fitted" and name != "time_error"]
    return _Problem(measurements, names).solve()


def fit(
    measurements: Sequence[Measurement], names: Sequence[str] | None = None
) -> dict[str, float]:
    """The fitted constants, for the first row's profile."""
    factors = fit_factors(measurements, names)
    profile = scaled(measurements[0].profile, factors)
    return {name: float(f"{getattr(profile, name):.4g}") for name in factors}


def held_out(
    measurements: Sequence[Measurement], names: Sequence[str] | None = None
) -> list[Prediction]:
    """Each row as predicted by a fit that never saw its source or, with one source, its fold."""
    groups: list[object] = [row.source or row.series for row in measurements]
    if len(set(groups)) == 1:
        groups = [number % FOLDS for number in range(len(measurements))]
    predictions = {}
    for group in dict.fromkeys(groups):
        others = [row for row, own in zip(measurements, groups, strict=True) if own != group]
        factors = fit_factors(others, names)
        for number, row in enumerate(measurements):
            if groups[number] == group:
                predictions[number] = predict(replace(row, profile=scaled(row.profile, factors)))
    return [p for _, p in sorted(predictions.items()) if isinstance(p, Prediction)]


def profile_text(extends: str, description: str, fitted: Mapping[str, float]) -> str:
    lines = [
        f"description: {json.dumps(description)}",
        f"extends: {json.dumps(extends)}",
        "fitted:",
    ]
    return "\n".join([*lines, *(f"  {name}: {value:g}" for name, value in fitted.items())]) + "\n"
