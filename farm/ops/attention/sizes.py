"""The sizes of an attention problem, and where its pages of keys lie."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from farm.device_sim.scalars import ceil_div
from farm.ops.case import Case


@dataclass(frozen=True)
class Sizes:
    batches: int
    heads: int
    queries: int
    keys: int
    head_size: int  # of Q and K
    kv_heads: int
    v_size: int
    page_size: int  # 0 if K and V are contiguous
    window: int  # 0 if it hides no key
    is_causal: bool
    has_v_in_k: bool

    @classmethod
    def of(cls, case: Case) -> Sizes:
        batches, heads, queries, keys, head_size = case.shape
        params = case.params
        kv_heads = heads if params["kv_heads"] == "all" else params["kv_heads"]
        v_size = head_size if params["v_size"] == "same" else params["v_size"]
        cache = (kv_heads, v_size, params["page_size"])
        window = params["window"] if params["window"] < keys - 1 else 0
        flags = (params["causal"], params["v_in_k"])
        return cls(batches, heads, queries, keys, head_size, *cache, window, *flags)

    @property
    def group(self) -> int:
        """The query heads that share one head of K and V. They are neighbours."""
        return self.heads // self.kv_heads

    @property
    def seen_keys(self) -> int:
        """How many keys some query sees. They are the last ones."""
        return min(self.keys, self.queries + self.window) if self.window else self.keys

    def span(self, queries: int) -> int:
        """The most keys that so many neighbouring queries see between them."""
        is_band = self.window and self.is_causal
        return min(self.seen_keys, queries + self.window) if is_band else self.seen_keys

    @property
    def scores_per_head(self) -> int:
        """The pairs of a query and a key that it sees."""

        def triangle(side: int) -> int:
            return max(0, side) * (side + 1) // 2

        later = triangle(self.queries - 1) if self.is_causal else 0
        most_hidden = self.keys - 1 - self.window if self.window else 0  # from the last query
        earlier = triangle(most_hidden) - triangle(most_hidden - self.queries)
        return self.queries * self.keys - later - earlier

    @property
    def cached_widths(self) -> dict[str, int]:
        """The last size of each tensor that holds keys or values, by its name."""
        return {"k": self.head_size} | ({} if self.has_v_in_k else {"v": self.v_size})

    def heads_and_queries(self, rows: int) -> tuple[int, int]:
        """A tile's rows are some queries of one head, or all queries of some heads of one group."""
        queries = min(rows, self.queries)
        return min(rows // queries, self.group), queries

    def clipped_tile(self, rows: int, keys: int) -> tuple[int, int]:
        heads, queries = self.heads_and_queries(rows)
        return heads * queries, min(keys, self.span(queries))

    def row_tiles(self, rows: int) -> int:
        heads, queries = self.heads_and_queries(rows)
        per_group = ceil_div(self.group, heads) * ceil_div(self.queries, queries)
        return self.batches * self.kv_heads * per_group

    @property
    def pages_per_request(self) -> int:
        return ceil_div(self.keys, self.page_size)

    @property
    def cache_axes(self) -> tuple[int, int, int]:
        """The shape of K and of V, without the last axis."""
        if not self.page_size:
            return self.batches, self.kv_heads, self.keys
        return 1 + self.batches * self.pages_per_request, self.kv_heads, self.page_size

    @property
    def block_table(self) -> np.ndarray:
        """For each request, its pages in order.

        Page 0 is no request's. The order of keys does not change attention, so without a spare
        page a kernel that ignored the table could pass.
        """
        return _shuffled_pages(self.batches, self.pages_per_request)


@lru_cache(maxsize=4)  # every trial of a problem asks for it
def _shuffled_pages(requests: int, pages: int) -> np.ndarray:
    # The table decides simulated times, and this generator is the same in every NumPy.
    table = 1 + np.random.RandomState(0).permutation(requests * pages).astype(np.int32)
    table.flags.writeable = False
    return table.reshape(requests, pages)
