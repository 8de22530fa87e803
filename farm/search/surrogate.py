"""Predicts untried points from tried ones, with a Gaussian process.

It learns by how much the times differ from a first guess, which is the kernel's forecast if there
is one. Points with near values on an axis are taken to share that axis's part of the difference.
So a gain found on one axis is expected to hold whatever the others are, until a trial denies it.
"""

from collections.abc import Sequence

import numpy as np

from farm.search.space import Axis, distances

# For tiles and for other axes: the share of the variation that depends on the axis, and the
# distance over which its effect fades. benchmarks/search.py measures what they achieve.
_TILE_SHARE, _TILE_REACH = 0.6, 4.0
_PARAM_SHARE, _PARAM_REACH = 0.3, 2.0
_ROUGHNESS = 0.01  # the share of the variation that no neighbour predicts
_FIRST_SPREAD = 0.1  # of the logarithm of a time, before any trial shows it
_DARING = 2.5  # a candidate is judged by its prediction less this many standard deviations
_CLOSE = 0.15  # slowdowns well past this one matter little, so they are compressed
_CONTENDERS = 160  # the candidates among which one round is chosen


def likeness(axes: Sequence[Axis], rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The correlation between each of two sets of points."""
    total = np.ones((len(rows), len(columns)), np.float32)
    for number, axis in enumerate(axes):
        if len(axis) > 1:
            share, reach = (
                (_TILE_SHARE, _TILE_REACH) if axis.is_tile else (_PARAM_SHARE, _PARAM_REACH)
            )
            values, places = np.unique(rows[:, number], return_inverse=True)
            apart = distances(axis.coordinates[values], axis.coordinates[columns[:, number]])
            total *= (1 - share + share * np.exp(-apart / reach))[places]
    return total


def _compressed(slowdown: np.ndarray) -> np.ndarray:
    return np.sign(slowdown) * _CLOSE * np.log1p(np.abs(slowdown) / _CLOSE)


class Surrogate:
    """Guesses and times are logarithms of microseconds. An unusable trial's time is infinite."""

    def __init__(
        self, axes: Sequence[Axis], tried: np.ndarray, guesses: np.ndarray, times: np.ndarray
    ) -> None:
        self._axes, self._tried = axes, tried
        usable = np.isfinite(times)
        best = times[usable].min() if usable.any() else 0.0
        self._best = best
        worst = times[usable].max(initial=best + 0.5)
        # The guesses are shifted so that they are right for the fastest few.
        fastest = np.argsort(times, kind="stable")[: min(5, usable.sum())]
        self._shift = np.mean(times[fastest] - guesses[fastest]) - best if usable.any() else 0.0
        misses = _compressed(np.where(usable, times, worst) - best) - self._expected(guesses)
        among = likeness(axes, tried, tried) + _ROUGHNESS * np.eye(len(tried))
        self._whiten = np.linalg.inv(np.linalg.cholesky(among)).astype(np.float32)
        self._misses = self._whiten @ misses.astype(np.float32)
        self._spread = np.sqrt((_FIRST_SPREAD**2 + np.sum(self._misses**2)) / (1 + len(tried)))

    def _expected(self, guesses: np.ndarray) -> np.ndarray:
        return _compressed(guesses + self._shift)

    def ranking(
        self, points: np.ndarray, guesses: np.ndarray, count: int, goal: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The points' positions, the most promising first, and whether each may reach the `goal`.

        Each of the first `count` is chosen as if those before it had been tried, so they differ.
        """
        if not len(self._tried):
            guesses = guesses - guesses.min()
        known = likeness(self._axes, points, self._tried) @ self._whiten.T
        predicted = self._expected(guesses) + known @ self._misses
        doubt = np.maximum(1 - np.einsum("ij,ij->i", known, known), 0)
        hopes = self._hope(predicted, doubt)
        order = np.argsort(hopes, kind="stable")

        top = order[:_CONTENDERS]
        shared = likeness(self._axes, points[top], points[top]) - known[top] @ known[top].T
        predicted, doubt = predicted[top], doubt[top]
        chosen, learnt = [], np.zeros((count, len(top)))
        for turn in range(min(count, len(top))):
            chosen.append(best := int(np.argmin(self._hope(predicted, doubt))))
            learnt[turn] = shared[best] - learnt[:turn, best] @ learnt[:turn]
            learnt[turn] /= np.sqrt(doubt[best] + _ROUGHNESS)
            doubt, predicted[best] = np.maximum(doubt - learnt[turn] ** 2, 0), np.inf
        order = np.concatenate([top[chosen], np.delete(order, chosen)])
        return order, hopes[order] < _compressed(np.array(goal - self._best))

    def _hope(self, predicted: np.ndarray, doubt: np.ndarray) -> np.ndarray:
        """An optimistic prediction. Rounding keeps the last digits from deciding a choice."""
        return np.round(predicted - _DARING * self._spread * np.sqrt(doubt), 4)
