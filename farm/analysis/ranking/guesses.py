"""Guesses at a configuration's slowdown on the shapes where it has not been tried."""

from math import inf, log

import numpy as np

_WORST = log(3)  # also for a configuration that is not usable
# A drift is how much the logarithm of a slowdown grows as the shape doubles or halves.
_USUAL_DRIFT = 0.05
_USUAL_DRIFTS_WEIGHT = 10  # as much as trials over so many doublings


def guessed_logarithms(slowdowns: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Each slowdown's logarithm, from the nearest column in which it is known and the drift.

    `slowdowns` has a row for each configuration, with NaN where it is not known. `places` has the
    logarithm to base 2 of each column's shape, in rising order.
    """
    known = np.minimum(np.log(slowdowns), _WORST)
    from_below, below = _from_the_left(known, places)
    from_above, above = (each[:, ::-1] for each in _from_the_left(known[:, ::-1], -places[::-1]))
    return np.nan_to_num(np.where(below <= above, from_below, from_above), nan=_WORST)


def _from_the_left(known: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The guesses from the nearest known column to the left, and the distances to it.

    Each direction has a drift of its own: a large shape's tile may serve small shapes well, while
    a small shape's is hopeless on large ones.
    """
    is_known, rows = ~np.isnan(known), np.arange(len(known))
    nearest = np.maximum.accumulate(np.where(is_known, np.arange(len(places)), 0), axis=1)
    values = np.take_along_axis(known, nearest, axis=1)
    distances = np.where(np.isnan(values), inf, places - places[nearest])
    best, last = np.where(is_known, known, inf).argmin(1), nearest[:, -1]
    growth = np.nansum(known[rows, last] - known[rows, best]) + _USUAL_DRIFT * _USUAL_DRIFTS_WEIGHT
    drift = growth / ((places[last] - places[best]).sum() + _USUAL_DRIFTS_WEIGHT)
    return values + drift * distances, distances
