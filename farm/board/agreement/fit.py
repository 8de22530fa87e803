"""Fit a chip profile's constants to board times.

The unknowns are the logarithms of factors on the constants, shared by all rows' chip profiles. Each
factor is pulled towards 1, so that a constant which the rows say nothing about stays as it was.
Slopes cost one simulation of every row per constant, so they are taken twice and then reused.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import inf, log
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from farm.base.errors import InputError
from farm.board.agreement.predict import pipe_times_us, predict, program_of, simulate
from farm.board.measurement import Measurement, Prediction
from farm.device_sim.profile import Links, Profile

# Errors are logarithms of simulated over measured time; past this one they count less and less, so
# that a row which the model cannot explain does not bend a constant.
_OUTLIER = 0.1
_PRIOR_WEIGHT = 0.2  # changing a constant by 50% costs as much as one row that is 10% off
_PIPE_WEIGHT = 0.25
_ORDER_WEIGHT = 2.5  # on a row's error less its sweep's mean error
_MIN_PIPE_SHARE = 0.03  # of the row's time; shorter pipe times are mostly the profiler's own
_FULL_WEIGHT_ROWS = 8  # a longer series counts by the square root of its length
_NUDGE = 0.06  # wide enough to step over the schedule's small jumps
_STEPS = 6
_MAX_STEP = 0.4


def free_constants(profile: Profile) -> list[str]:
    """What a fit may move: the fitted constants, and HBM's rate, in which boards differ most."""
    names = [name for name, basis in profile.basis.items() if basis == "fitted"]
    if profile.basis.get("hbm_gb_per_s") == "assumed":
        names.append("hbm_gb_per_s")
    return sorted(set(names) - {"time_error", *Links.model_fields})


def scaled(profile: Profile, factors: Mapping[str, float]) -> Profile:
    """The chip profile with its free constants multiplied by the factors."""
    changes = {}
    for name, factor in factors.items():
        if profile.basis.get(name) != "specified":
            bounds = Profile.model_fields[name].metadata
            low = max(getattr(bound, "ge", 0) for bound in bounds)
            high = min(getattr(bound, "le", inf) for bound in bounds)
            changes[name] = min(max(getattr(profile, name) * factor, low), high)
    return profile.replace(**changes)


class Fit:
    """Rows with their Programs built once. A row with no tile keeps the one that it starts with."""

    map: Any = staticmethod(map)  # a caller may replace it with one that uses several processes

    def __init__(
        self, measurements: Sequence[Measurement | Prediction], names: Sequence[str] | None = None
    ) -> None:
        """A row may be given as its prediction, which saves looking for its tile again."""
        predictions = (row if isinstance(row, Prediction) else predict(row) for row in measurements)
        usable = [
            given
            for given in predictions
            if isinstance(given, Prediction) and given.measurement.weight > 0
        ]
        if not usable:
            raise InputError("no row can be simulated, so there is nothing to fit")
        self.rows = [replace(each.measurement, case=each.case) for each in usable]
        self.names = list(names or free_constants(self.rows[0].profile))
        if not self.names:
            raise InputError(f"{self.rows[0].profile.name} marks no constant as `fitted`")
        self._programs = [program_of(each.measurement, each.case) for each in usable]
        self._known_errors: dict[bytes, np.ndarray] = {}  # every descent passes the same points
        # One error for each row's total, then one for each pipe time: (row's number, pipe).
        self._pipes = [
            (number, pipe)
            for number, each in enumerate(usable)
            for pipe, time_us in each.measurement.pipe_us.items()
            if each.pipe_us.get(pipe) and time_us > _MIN_PIPE_SHARE * each.measurement.time_us
        ]

    def factors(self, without: Sequence[Measurement] = ()) -> dict[str, float]:
        """What to multiply each constant by, according to all rows but those in `without`."""
        left_out = {row.place for row in without}
        kept = [row.place not in left_out for row in self.rows]
        logs = np.zeros(len(self.names))
        for slopes in self._slopes:
            logs = self._descend(logs, slopes, kept)
        return self._named(logs)

    def quick_factors(self, without: Sequence[Measurement]) -> dict[str, float]:
        """As `factors`, for two simulations of the rows. The way from the start follows the slopes
        near the fitted values alone, and only the last step is simulated."""
        left_out = {row.place for row in without}
        kept, slopes = [row.place not in left_out for row in self.rows], self._slopes[-1]
        near = self._descend(np.zeros(len(self.names)), self._slopes[0], [True] * len(kept))
        errors, logs = self._errors(near), np.zeros(len(self.names))
        logs = self._descend(logs, slopes, kept, lambda at: errors + slopes @ (at - near))
        return self._named(self._descend(logs, slopes, kept, steps=1))

    def _named(self, logs: np.ndarray) -> dict[str, float]:
        return dict(zip(self.names, np.exp(logs).tolist(), strict=True))

    def _errors(self, logs: np.ndarray) -> np.ndarray:
        if (key := logs.tobytes()) not in self._known_errors:
            self._known_errors[key] = self._simulated_errors(logs)
        return self._known_errors[key]

    def _simulated_errors(self, logs: np.ndarray) -> np.ndarray:
        profiles = {row.profile.digest: row.profile for row in self.rows}
        profiles = {digest: scaled(p, self._named(logs)) for digest, p in profiles.items()}
        totals, pipes = [], []
        for row, program in zip(self.rows, self._programs, strict=True):
            profile = profiles[row.profile.digest]
            timing = simulate(program, row.case, profile)
            totals.append(log(timing.runtime_us * row.scale / row.time_us))
            pipes.append(pipe_times_us(timing, profile) if row.pipe_us else {})
        return np.array(
            totals + [log(pipes[n][p] / self.rows[n].pipe_us[p]) for n, p in self._pipes]
        )

    @cached_property
    def _slopes(self) -> list[np.ndarray]:
        """How the errors change with each constant, at the start and near the fitted values."""

        def slopes_at(logs: np.ndarray) -> np.ndarray:
            here, *nudged = self.map(self._errors, [logs, *(logs + _NUDGE * np.eye(len(logs)))])
            return (np.array(nudged) - here).T / _NUDGE

        start = np.zeros(len(self.names))
        first = slopes_at(start)
        return [first, slopes_at(self._descend(start, first, [True] * len(self.rows)))]

    def _weighted(self, errors: np.ndarray, kept: Sequence[bool]) -> np.ndarray:
        """The residuals that count. Being linear, it serves for errors and for their slopes."""
        rows = {number: row for number, row in enumerate(self.rows) if kept[number]}
        sizes = Counter(row.series for row in rows.values())
        weights = {
            number: row.weight * min(1, _FULL_WEIGHT_ROWS / sizes[row.series]) ** 0.25
            for number, row in rows.items()
        }
        residuals = [weights[number] * errors[number] for number in rows]
        for place, (number, _) in enumerate(self._pipes, start=len(self.rows)):
            if number in rows:
                residuals.append(_PIPE_WEIGHT * weights[number] * errors[place])
        # A sweep's user cares most for how its rows compare, whatever offset they share.
        sweeps = defaultdict(list)
        for number, row in rows.items():
            sweeps[row.series, row.op.name, row.case.shape, row.case.dtype].append(number)
        for numbers in sweeps.values():
            mean = errors[numbers].mean(axis=0)
            residuals += [_ORDER_WEIGHT * weights[n] * (errors[n] - mean) for n in numbers]
        return np.array(residuals)

    def _descend(
        self,
        logs: np.ndarray,
        slopes: np.ndarray,
        kept: Sequence[bool],
        errors_at: Callable[[np.ndarray], np.ndarray] | None = None,
        steps: int = _STEPS,
    ) -> np.ndarray:
        errors_at = errors_at or self._errors
        jacobian = np.vstack([self._weighted(slopes, kept), _PRIOR_WEIGHT * np.eye(len(logs))])

        def residuals(at: np.ndarray) -> np.ndarray:
            return np.concatenate([self._weighted(errors_at(at), kept), _PRIOR_WEIGHT * at])

        def loss(squares: np.ndarray) -> np.ndarray:
            """The loss and two derivatives: Cauchy's for rows, squares for the priors."""
            result = np.array([np.log1p(squares), 1 / (1 + squares), np.zeros_like(squares)])
            result[0, -len(logs) :], result[1, -len(logs) :] = squares[-len(logs) :], 1
            return result

        def cost(values: np.ndarray) -> float:
            return float(loss((values / _OUTLIER) ** 2)[0].sum())

        here, reach = residuals(logs), _MAX_STEP
        for _ in range(steps):
            step = least_squares(
                lambda step, here=here: here + jacobian @ step,
                np.zeros(len(logs)),
                lambda _: jacobian.copy(),
                bounds=(-reach, reach),
                loss=loss,
                f_scale=_OUTLIER,
            ).x
            if cost(here + jacobian @ step) > 0.995 * cost(here):
                break
            there = residuals(logs + step)
            if cost(there) < cost(here):
                logs, here = logs + step, there
            else:
                reach /= 2.5
        return logs


def constants_of(profile: Profile, factors: Mapping[str, float]) -> dict[str, float]:
    fitted = scaled(profile, factors)
    return {name: float(f"{getattr(fitted, name):.4g}") for name in factors}


def held_out(measurements: Sequence[Measurement], by: Fit) -> list[Prediction]:
    """Each row as predicted by a fit that never saw its source."""
    groups = [row.source or row.series for row in measurements]
    factors = {
        group: by.factors(
            [row for row, own in zip(measurements, groups, strict=True) if own == group]
        )
        for group in dict.fromkeys(groups)
    }
    predictions = (
        predict(replace(row, profile=scaled(row.profile, factors[group])))
        for row, group in zip(measurements, groups, strict=True)
    )
    return [prediction for prediction in predictions if isinstance(prediction, Prediction)]


def profile_text(extends: str, description: str, fitted: Mapping[str, float]) -> str:
    lines = [
        f"description: {json.dumps(description)}",
        f"extends: {json.dumps(extends)}",
        "fitted:",
    ]
    return "\n".join([*lines, *(f"  {name}: {value:g}" for name, value in fitted.items())]) + "\n"
