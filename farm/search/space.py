"""The configurations among which a search chooses.

A point is a row of integers, each the position of a value on one axis.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

THOROUGH_SURVEY = 200_000  # points, before a space is taken to have none that `where` keeps


class Forecast(NamedTuple):
    """What a kernel can say about many points without building any. Each has an entry per point."""

    least_us: np.ndarray  # no trial is faster than this
    likely_us: np.ndarray  # infinite if it is plain that the device would refuse it
    behaviour: np.ndarray  # a hash, equal for points that would run alike


@dataclass(frozen=True)
class Axis:
    values: Any  # a sequence; for tiles, an array with a row of sizes for each, padded with zeros
    coordinates: np.ndarray  # a row for each value. Values that lie close should take like times
    is_tile: bool = False
    is_ranked: bool = False  # its likeliest values come first

    def __len__(self) -> int:
        return len(self.coordinates)

    @classmethod
    def of_tiles(cls, sizes: np.ndarray, is_ranked: bool = False) -> "Axis":
        coordinates = np.log2(np.maximum(sizes, 1), dtype=np.float32)
        varying = np.ptp(coordinates, axis=0) > 0
        return cls(sizes, coordinates[:, varying], is_tile=True, is_ranked=is_ranked)

    @classmethod
    def of_values(cls, values: Sequence[Any], is_ranked: bool = False) -> "Axis":
        """Numbers lie along a line. A word, such as `all`, lies a step aside from their middle."""
        is_number = np.array([type(value) in (int, float) for value in values])
        numbers = np.array([value for value in values if type(value) in (int, float)], float)
        line = np.zeros(len(values))
        if len(numbers):
            places = np.log2(numbers) if numbers.min() > 0 else numbers.argsort().argsort()
            line[is_number], line[~is_number] = places, np.median(places)
        words = np.arange(len(values))[:, None] == np.flatnonzero(~is_number)[:64]
        return cls(values, np.column_stack([line, words]).astype(np.float32), is_ranked=is_ranked)

    @classmethod
    def of_records(cls, records: Sequence[Mapping[str, Any]]) -> "Axis":
        """Each value sets several names, and lies along each of them."""
        columns = []
        for name in dict.fromkeys(name for record in records for name in record):
            values = list(dict.fromkeys(record.get(name) for record in records))
            places = [values.index(record.get(name)) for record in records]
            columns.append(cls.of_values(values).coordinates[places])
        return cls(records, np.hstack(columns))


@dataclass(frozen=True)
class Space:
    axes: Sequence[Axis]  # the tile is the first
    # None for a point that the device would refuse. Else a key, equal for those that run alike.
    preview: Callable[[np.ndarray], Hashable | None]
    # Says which of some points the sweep's `where` keeps.
    keeps: Callable[[np.ndarray], np.ndarray] | None = None
    forecast: Callable[[np.ndarray], Forecast] | None = None

    @property
    def size(self) -> int:
        return prod(map(len, self.axes))

    @property
    def is_free_param(self) -> np.ndarray:
        """For each axis, whether the sweep left it out, so that its first value is the default."""
        return np.array([axis.is_ranked and not axis.is_tile for axis in self.axes])

    def survey(self, chance: np.random.Generator, most: int) -> np.ndarray:
        """All the kept points, if the space has no more than `most`.

        Otherwise they are those that differ from the first on one axis, and `most` random ones.
        """
        lengths = [len(axis) for axis in self.axes]
        if self.size <= most:
            return self.kept(np.indices(lengths).reshape(len(lengths), -1).T)
        first = np.zeros((1, len(lengths)), np.int64)
        drawn = chance.integers(lengths, size=(most, len(lengths)))
        # Most params are best left alone, so half of the draws keep each at its first value.
        drawn[(chance.random(drawn.shape) < 0.5) & self.is_free_param] = 0
        lines = [self.along(number, first) for number in range(len(lengths))]
        return self.kept(np.concatenate([*lines, drawn]))

    def along(self, number: int, points: np.ndarray, most: int | None = None) -> np.ndarray:
        """Each point with every value of one axis, or with the `most` nearest to its own."""
        axis = self.axes[number]
        if most is None or len(axis) <= most:
            values = np.tile(np.arange(len(axis)), (len(points), 1))
        else:
            own = axis.coordinates[points[:, number]]
            values = distances(own, axis.coordinates).argsort(kind="stable")[:, :most]
        moved = np.repeat(points, values.shape[1], axis=0)
        moved[:, number] = values.ravel()
        return moved

    def kept(self, points: np.ndarray) -> np.ndarray:
        return points[self.keeps(points)] if self.keeps and len(points) else points


def distances(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Between each of two sets of coordinates. Doubling one size is a distance of 1."""
    total = np.zeros((len(rows), len(columns)), np.float32)
    for ours, theirs in zip(rows.T, columns.T, strict=True):
        total += np.abs(ours[:, None] - theirs)
    return total


def row_hashes(columns: Sequence[Any]) -> np.ndarray:
    """One number for each row of some columns of integers."""
    hashes = np.zeros(1, np.uint64)
    for column in columns:
        hashes = (hashes + np.asarray(column).astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes


def distinct_rows(tables: Sequence[np.ndarray]) -> np.ndarray:
    """The rows of these tables in order, each once."""
    rows = np.concatenate(tables)
    return rows[np.sort(np.unique(row_hashes(list(rows.T)), return_index=True)[1])]
