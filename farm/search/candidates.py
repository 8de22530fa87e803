"""The untried points that a search has in view. A large space is never spelt out."""

import numpy as np

from farm.search.space import THOROUGH_SURVEY, Space, row_hashes

_SURVEYED = 4000  # random points in one survey
_MOST_SURVEYS = 100
_KEPT = 1000  # from one round to the next
_NEAREST = 48  # the values of a long axis that are a point's neighbours, if nothing forecasts them
_DESCENTS, _DESCENDING = 3, 64  # before any trial: rounds down the forecast, and points in each
_NEW_TILES_FOR = 2  # only so many leaders are tried with every tile, as that axis is long
# With no forecast, each doubling of a value's rank is guessed to be this much slower.
_SLOWDOWN_PER_RANK = 0.02


class Candidates:
    def __init__(self, space: Space, chance: np.random.Generator) -> None:
        self._space = space
        self.points = np.empty((0, len(space.axes)), np.int64)
        self.guesses = np.empty(0)  # logarithms of times, perhaps all off by one factor
        self._least_us = np.empty(0)
        self._behaviours = np.empty(0, np.uint64)
        self._taken = np.empty(0, np.uint64)  # the behaviours of those that were given out
        self._lines: set[tuple[int, ...]] = set()  # each axis and point that was refined along it
        self.any_point = self.points  # one point that `where` keeps, whether it is legal or not
        self._chance, self._surveys_left = chance, _MOST_SURVEYS
        self.survey(np.inf)
        for _ in range(_DESCENTS if space.forecast else 0):
            # Each tile gets its chance: the best of them may need several other changes to show.
            ranked = self.points[np.argsort(self.guesses, kind="stable")]
            firsts = np.sort(np.unique(ranked[:, 0], return_index=True)[1])
            self.refine_around(ranked[firsts[:_DESCENDING]])

    def __len__(self) -> int:
        return len(self.points)

    def survey(self, limit_us: float) -> bool:
        """Look over the whole space for points that may beat a time. True if there are any."""
        if self._surveys_left:
            self._surveys_left -= 1
            surveyed = self._space.survey(self._chance, _SURVEYED)
            if not len(surveyed):  # a `where` may keep very few points
                surveyed = self._space.survey(self._chance, THOROUGH_SURVEY)
            self.any_point = surveyed[:1]
            self._add(surveyed)
            self.drop_slower_than(limit_us)
        return bool(len(self))

    def refine_around(self, leaders: np.ndarray) -> None:
        """Add the points that differ from one of these on one axis. The best leader is first."""
        space = self._space
        found = [self._simplified(leaders)]
        for number, axis in enumerate(space.axes):
            is_long = len(axis) > _NEAREST
            is_whole = not is_long or (space.forecast and len(axis) <= _SURVEYED)
            lines = leaders.copy()
            if is_whole:  # leaders that differ only on this axis then have the same neighbours
                lines[:, number] = 0
            keys = [(number, *line) for line in lines.tolist()]
            new = [key for key in dict.fromkeys(keys) if key not in self._lines]
            new = new[: _NEW_TILES_FOR if is_long and is_whole else None]
            if new and len(axis) > 1:
                self._lines.update(new)
                found.append(
                    space.along(number, np.array(new)[:, 1:], None if is_whole else _NEAREST)
                )
        self._add(space.kept(np.concatenate(found)))

    def simplified(self, leaders: np.ndarray) -> np.ndarray:
        """The positions of the candidates that are leaders with every free param at its default.

        A param that helps most tiles may still hinder the best, and no model foresees that.
        """
        wanted = row_hashes(list(self._simplified(leaders).T))
        return np.flatnonzero(np.isin(row_hashes(list(self.points.T)), wanted))

    def plainest(self, positions: list[int]) -> np.ndarray:
        """These candidates, with each free param that changes nothing set back to its default."""
        space, points = self._space, self.points[positions]
        if not (space.forecast and len(points)):
            return points
        behaviours, axes = self._behaviours[positions], len(space.axes)
        one_reset = np.where(np.diag(space.is_free_param), 0, points[:, None]).reshape(-1, axes)
        is_idle = space.forecast(one_reset).behaviour.reshape(-1, axes) == behaviours[:, None]
        plain = np.where(is_idle & space.is_free_param, 0, points)
        # Two params may stand in for each other, and `where` may ask for one that is idle.
        found = space.forecast(plain)
        is_alike = (found.behaviour == behaviours) & np.isfinite(found.likely_us)
        is_alike &= space.keeps(plain) if space.keeps else True
        return np.where(is_alike[:, None], plain, points)

    def _simplified(self, points: np.ndarray) -> np.ndarray:
        return np.where(self._space.is_free_param, 0, points)

    def drop_slower_than(self, limit_us: float) -> None:
        self._keep(self._least_us <= limit_us)

    def take(self, taken: np.ndarray, rest: np.ndarray) -> None:
        """Give out the candidates at some positions, and keep the first of the rest."""
        self._taken = np.concatenate([self._taken, self._behaviours[taken]])
        self._keep(rest[:_KEPT])

    def _add(self, points: np.ndarray) -> None:
        if not len(points):
            return
        ranked = [number for number, axis in enumerate(self._space.axes) if axis.is_ranked]
        ranks = np.log2(1 + points[:, ranked]).sum(axis=1)
        if self._space.forecast:
            least_us, likely_us, behaviours = self._space.forecast(points)
            guesses = np.log(likely_us)
        else:
            least_us, behaviours = np.zeros(len(points)), row_hashes(list(points.T))
            guesses = _SLOWDOWN_PER_RANK * ranks
        # Of the points that would run alike, the one that changes the fewest defaults stays.
        order = np.lexsort((ranks, guesses))[: np.isfinite(guesses).sum()]
        order = order[np.sort(np.unique(behaviours[order], return_index=True)[1])]
        seen = np.concatenate([self._taken, self._behaviours])
        order = order[~np.isin(behaviours[order], seen)][: _KEPT if self._space.forecast else None]
        self.points = np.concatenate([self.points, points[order]])
        self.guesses = np.concatenate([self.guesses, guesses[order]])
        self._least_us = np.concatenate([self._least_us, least_us[order]])
        self._behaviours = np.concatenate([self._behaviours, behaviours[order]])

    def _keep(self, which: np.ndarray) -> None:
        self.points, self.guesses = self.points[which], self.guesses[which]
        self._least_us, self._behaviours = self._least_us[which], self._behaviours[which]
