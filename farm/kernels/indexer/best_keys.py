"""Lists of the best keys so far, and the merging of those that several cores made for one query."""

from dataclasses import dataclass

from farm.device_sim import Builder, TileSpec, View, isa, minimum
from farm.device_sim.scalars import Int, ceil_div


@dataclass(frozen=True)
class Lists:
    """In global memory, a row for each query, which holds `count` lists of `top_k` keys."""

    keys: View
    scores: View | None  # the output has none
    count: int

    @classmethod
    def declare(cls, builder: Builder, out: View, count: int) -> "Lists":
        """One list for each query is the output itself."""
        batches, queries, top_k = map(int, out.shape)  # type: ignore[arg-type]
        shape = (batches * queries, count * top_k)
        if count == 1:
            return cls(out.restride(shape, (top_k, 1), 0), None, count)
        keys = builder.tensor(f"keys_of_{count}_lists", shape, "int32")
        return cls(keys, builder.tensor(f"scores_of_{count}_lists", shape, "float32"), count)


class Candidates:
    """In UB, rows of keys and their scores. Each row's best so far lie at its start."""

    def __init__(self, builder: Builder, rows: int, length: int, top_k: int) -> None:
        self._builder, self._length, self._top_k = builder, length, top_k
        specs = [
            TileSpec("candidate_scores", (rows, length), "float32"),
            TileSpec("candidate_keys", (rows, length), "int32"),
            TileSpec("best_scores", (1, top_k), "float32"),
            TileSpec("best_keys", (1, top_k), "int32"),
        ]
        tiles = [buffer.current() for buffer in builder.buffers("ub", specs, 1)]
        self._rows, self._best = tiles[:2], tiles[2:]

    def scores_and_keys(self, row: Int, first: Int, count: Int) -> list[View]:
        return [tile.window((row, first), (1, count)) for tile in self._rows]

    def clear(self, row: Int) -> None:
        """A list that gets too few keys keeps these at its end."""
        scores, keys = self.scores_and_keys(row, 0, self._top_k)
        self._builder.vector("copy", scores, float("-inf"))
        self._builder.vector("copy", keys, -1)

    def keep_best(self, row: Int, count: Int) -> None:
        """Move the best of a row's first `count` to its start."""
        builder, kept = self._builder, minimum(count, self._top_k)
        scores, keys = self.scores_and_keys(row, 0, minimum(count, self._length))
        best_scores, places = (tile.window((0, 0), (1, kept)) for tile in self._best)
        builder.rank(places, scores, keys)
        builder.pick(best_scores, scores, places)
        builder.pick(places, keys, places)
        for start, best in zip(
            self.scores_and_keys(row, 0, kept), (best_scores, places), strict=True
        ):
            builder.vector("copy", start, best)

    def store(self, row: Int, lists: Lists, query: Int, number: Int) -> None:
        tiles = self.scores_and_keys(row, 0, self._top_k)
        for tensor, tile in zip((lists.scores, lists.keys), tiles, strict=True):
            if tensor is not None:
                self._builder.copy(tensor.window((query, number * self._top_k), tile.shape), tile)


def merge_lists(builder: Builder, lists: Lists, out: View, most_cores: int) -> None:
    """Each round joins as many lists as one sort takes, so that many cores share the work."""
    queries, top_k = int(lists.keys.shape[0]), int(out.shape[-1])  # type: ignore[arg-type]
    while lists.scores is not None:
        joined = min(lists.count, isa.MOST_SORTED // top_k)
        merged = Lists.declare(builder, out, ceil_div(lists.count, joined))
        builder.barrier()
        with builder.cores("vector", min(queries * merged.count, most_cores)):
            candidates = Candidates(builder, 1, joined * top_k, top_k)
            for task in builder.tasks(queries * merged.count):
                query, number = task // merged.count, task % merged.count
                count = minimum(joined, lists.count - number * joined) * top_k
                tiles = candidates.scores_and_keys(0, 0, count)
                for tile, tensor in zip(tiles, (lists.scores, lists.keys), strict=True):
                    builder.copy(tile, tensor.window((query, number * joined * top_k), tile.shape))
                candidates.keep_best(0, count)
                candidates.store(0, merged, query, number)
        lists = merged
