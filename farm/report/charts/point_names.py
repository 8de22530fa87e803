"""Short names for a roofline's points, with only the words that tell them apart."""

from collections.abc import Sequence
from os.path import basename

from farm.report.charts.roofs import Point

_MOST_CHARACTERS = 36


def short_names(points: Sequence[Point]) -> list[str]:
    """Each starts as its sweeps' names, or else as its op and shape."""
    words, names = [], []
    for point in points:
        sweeps, _, problem = point.name.rpartition(": ")
        words.append([*problem.split(), basename(point.method.rpartition(" ")[2])])
        names.append(sweeps or " ".join(problem.split()[:2]) if point.trial_id else point.name)
    alike: dict[str, list[int]] = {}
    for at, name in enumerate(names):
        alike.setdefault(name, []).append(at)
    for name, places in alike.items():
        common = set.intersection(*(set(words[at]) for at in places))
        for at in places:
            own = [word for word in words[at] if word not in common]
            names[at] = " ".join(own if own and len(alike) == 1 else [name, *own])
    half = _MOST_CHARACTERS // 2
    return [n if len(n) <= _MOST_CHARACTERS else f"{n[:half]}…{n[1 - half :]}" for n in names]
