"""The search itself: rounds of trials, each chosen from the results of those before it.

It sees nothing but its seed and those results. So it names the same trials on any number of
workers, and a search that is run again finds every one of them in the store.
"""

from collections.abc import Generator, Hashable, Sequence
from math import inf, prod
from typing import NamedTuple

import numpy as np

from farm.search.candidates import Candidates
from farm.search.space import Space
from farm.search.surrogate import Surrogate

SHORTLIST = 10  # it looks for this many good configurations, not only for the best
_LEADERS = 6  # the points that each round refines
_LARGEST_ROUND = 12
_MOST_TRIALS = 320  # unless a budget allows more
_USUAL_TRIALS = 70
_TRIED_WHOLE = 20  # a space with no more points than this
_MOST_LEARNT_FROM = 400  # the fastest trials; learning costs the cube of their number
_MOST_PREVIEWS = 8  # for each trial of a round
# A round has made progress if it gained this much on the winner, or on the end of the shortlist.
_WINNER_GAIN, _SHORTLIST_GAIN = 0.003, 0.025
_PATIENCE = 4  # rounds without progress


class Round(NamedTuple):
    points: np.ndarray
    is_checked: bool  # it needs their verdicts, and not only their times


class Result(NamedTuple):
    runtime_us: float | None
    program: Hashable  # equal for trials with identical Programs
    has_passed: bool


Rounds = Generator[Round, Sequence[Result], None]


def most_trials(lengths: Sequence[int], budget: int | None) -> int:
    """The cap on a search. With no budget: a fifth of the space, or enough for every value."""
    size = prod(lengths)
    if budget or size <= _TRIED_WHOLE:
        return min(size, budget or size)
    each_value = sum(length - 1 for length in lengths) + 2
    return min(size, _MOST_TRIALS, max(SHORTLIST, each_value, size // 5 - 1))


def usual_trials(lengths: Sequence[int], budget: int | None) -> int:
    """About how many trials a search takes, for the progress bar and the dry run."""
    return min(most_trials(lengths, budget), budget or _USUAL_TRIALS)


class Checks(NamedTuple):
    """Which trials get a verdict."""

    of_all: bool = False
    of_fastest: int = 0  # the fastest distinct ones are checked until this many pass
    of_each_leader: bool = False  # for a kernel that may be wrong, so that it cannot mislead


def search(space: Space, seed: int, budget: int | None, checks: Checks) -> Rounds:
    return _Search(space, seed, budget, checks).rounds()


class _Search:
    def __init__(self, space: Space, seed: int, budget: int | None, checks: Checks) -> None:
        self._space, self._checks = space, checks
        most = most_trials([len(axis) for axis in space.axes], budget)
        self._most = budget or max(most, checks.of_fastest)
        self._patience = inf if budget else _PATIENCE
        self._round_size = min(_LARGEST_ROUND, max(2, most // 8))
        self._round_size = max(self._round_size, most // 40)
        self._candidates = Candidates(space, np.random.default_rng(seed))
        self._previewed: set[Hashable] = {None}
        # Each of these has an entry for each trial so far. An unusable trial's time is infinite.
        self._points = np.empty((0, len(space.axes)), np.int64)
        self._guesses, self._times_us = np.empty(0), np.empty(0)
        self._programs: list[Hashable] = []
        self._checked: set[int] = set()

    def rounds(self) -> Rounds:
        yield from self._explore()
        if not len(self._points) and len(self._candidates.any_point):
            # Nothing is legal, so one trial runs to carry the device's reason.
            yield Round(self._candidates.any_point, self._checks.of_all)
        # A wrong kernel is often fast. Once it is found out, the search looks elsewhere.
        while (yield from self._any_fails(self._checks.of_fastest)):
            yield from self._explore()

    def _any_fails(self, count: int) -> Generator[Round, Sequence[Result], bool]:
        """Check the fastest `count`, and strike out the Programs that fail."""
        if not (unchecked := [n for n in self._fastest(count) if n not in self._checked]):
            return False
        results = yield Round(self._points[unchecked], is_checked=True)
        self._checked.update(unchecked)
        verdicts = zip(unchecked, results, strict=True)
        wrong = {self._programs[number] for number, result in verdicts if not result.has_passed}
        self._times_us[[program in wrong for program in self._programs]] = inf
        return bool(wrong)

    def _explore(self) -> Rounds:
        idle_rounds, record_us = 0, np.full(2, inf)
        while idle_rounds < self._patience and (room := self._most - len(self._points)):
            points, guesses = self._chosen(min(room, self._round_size))
            if not len(points):
                # Those in view were refused or used up, but a large space may hold others.
                is_short = self._patience == inf or self._shortlist_end_us() == inf
                wants_more = is_short and not len(self._candidates)
                if wants_more and self._candidates.survey(self._shortlist_end_us()):
                    continue
                return
            results = yield Round(points, self._checks.of_all)
            # A reused row may bring a verdict that a first run would not have had yet.
            usable = [
                r.runtime_us if r.has_passed or not self._checks.of_all else None for r in results
            ]
            self._points = np.concatenate([self._points, points])
            self._guesses = np.concatenate([self._guesses, guesses])
            self._times_us = np.concatenate([self._times_us, [time or inf for time in usable]])
            self._programs += [result.program for result in results]
            while self._checks.of_each_leader and (yield from self._any_fails(1)):
                pass
            now_us = np.array([self._times_us.min(), self._shortlist_end_us()])
            gains = now_us < record_us * (1 - np.array([_WINNER_GAIN, _SHORTLIST_GAIN]))
            record_us = np.where(gains, now_us, record_us)
            idle_rounds = 0 if gains.any() or now_us[1] == inf else idle_rounds + 1

    def _chosen(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The next points to try, and their guesses."""
        candidates, preview = self._candidates, self._space.preview
        candidates.refine_around(leaders := self._points[self._fastest(_LEADERS)])
        candidates.drop_slower_than(self._shortlist_end_us())
        simple = candidates.simplified(leaders)[: count // 4]
        if not len(candidates):
            return candidates.points, candidates.guesses
        known = np.argsort(self._times_us, kind="stable")[:_MOST_LEARNT_FROM]
        times = np.log(self._times_us[known])
        model = Surrogate(self._space.axes, self._points[known], self._guesses[known], times)
        order, may_gain = model.ranking(
            candidates.points, candidates.guesses, 2 * count, self._goal()
        )
        order, hopeless = order[may_gain], order[~may_gain]
        order = np.concatenate([simple, order[~np.isin(order, simple)]])
        chosen: list[int] = []
        looked_at = 0
        for looked_at, position in enumerate(order, 1):
            if (key := preview(candidates.points[position])) not in self._previewed:
                self._previewed.add(key)
                chosen.append(position)
            if len(chosen) == count or (chosen and looked_at >= count * _MOST_PREVIEWS):
                break
        found = candidates.plainest(chosen), candidates.guesses[chosen]
        candidates.take(
            order[:looked_at],
            np.concatenate([order[looked_at:], hopeless[~np.isin(hopeless, simple)]]),
        )
        return found

    def _goal(self) -> float:
        """The logarithm of the time that would be progress; infinite while any trial is welcome.

        That is so under a budget, and while too few trials have shown how far predictions err.
        """
        is_early = len(self._points) < min(_USUAL_TRIALS, self._space.size // 50)
        if is_early or self._patience == inf:
            return inf
        return np.log(
            max(self._times_us.min(initial=inf), self._shortlist_end_us() * (1 - _SHORTLIST_GAIN))
        )

    def _fastest(self, count: int) -> list[int]:
        """The numbers of the fastest usable trials, one for each Program."""
        by_program: dict[Hashable, int] = {}
        for number in np.argsort(self._times_us, kind="stable").tolist():
            if len(by_program) == count or self._times_us[number] == inf:
                break
            by_program.setdefault(self._programs[number], number)
        return list(by_program.values())

    def _shortlist_end_us(self) -> float:
        length = max(SHORTLIST, self._checks.of_fastest)
        fastest = self._fastest(length)
        return self._times_us[fastest[-1]] if len(fastest) == length else inf
