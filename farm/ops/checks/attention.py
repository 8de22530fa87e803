"""The check of attention."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from math import log, sqrt
from typing import Any

import torch

from farm.ops.checks.base import Check, Tensors
from farm.ops.checks.hard_rows import (
    LARGE_SCALE,
    HardRows,
    RowKind,
    marks_for,
    row_shape,
)
from farm.ops.checks.probe import Tolerance
from farm.ops.checks.telling_inputs import marked_places

_REFERENCE_SCORES = 1 << 22  # held at a time, so that long sequences need little host memory
_MARKED_KEYS = 16  # in a head; bfloat16 results still show the loss of one
_MOST_EDGE_SHARE = 0.25  # of the weight of a query's ordinary keys
_MOST_STEERING_FEATURES = 16
_STEERING_SHRINK = 32  # a power of two, so that it scales exactly


class AttentionCheck(Check):
    special_values = (0.0, -0.0)

    @property
    def large_scale(self) -> float:
        return 10.0  # scores near 100 overflow a naive softmax

    @property
    def window(self) -> int:
        """How many keys before its own a query may see."""
        return min(self.params["window"] or self.shape[3], self.shape[3] - 1)

    @property
    def row_length(self) -> int:
        """The most keys that a query sees."""
        queries, keys = self.shape[2:4]
        return min(keys, self.window + (1 if self.params["causal"] else queries))

    @property
    def own_keys(self) -> torch.Tensor:
        """Where each query stands among the keys."""
        queries, keys = self.shape[2:4]
        return torch.arange(keys - queries, keys)

    @property
    def v_size(self) -> int:
        return self.outputs[0].shape[-1]

    @property
    def first_feature(self) -> int:
        """The first column of K that may steer scores. If it can be, it is not also a value."""
        head_size = self.shape[-1]
        if not self.params["v_in_k"]:
            return 0
        return self.v_size if self.v_size < head_size else head_size * 7 // 8

    def _shrink_steering(self, q: torch.Tensor, k: torch.Tensor, count: int) -> None:
        """Features that are also values must stay small. Q makes up for it, so no score changes."""
        if self.params["v_in_k"] and self.first_feature < self.v_size:
            features = slice(self.first_feature, self.first_feature + count)
            q[..., features] *= _STEERING_SHRINK
            k[..., features] /= _STEERING_SHRINK

    @property
    def averaging(self) -> float:
        """Weights are rounded to the dtype. This much of that error is left, over all the keys."""
        return self._averaging_over(self.row_length)

    def _averaging_over(self, keys: int) -> float:
        return min(1.0, 8 * self.spread**4 / sqrt(keys))

    def _k_and_v(self, caches: Tensors) -> Tensors:
        return (caches[0], caches[0][..., : self.v_size]) if self.params["v_in_k"] else caches[:2]

    @contextmanager
    def _in_order(self, caches: Tensors) -> Iterator[Tensors]:
        """Gives paged caches by batch, head and key, and then takes the edits back to the pages."""
        if not (page_size := self.params["page_size"]):
            yield caches
            return
        keys, heads = torch.arange(self.shape[3]), torch.arange(caches[0].shape[1])
        pages = torch.tensor(self.known["block_table"]).long()[:, None, keys // page_size]
        places = (pages, heads[:, None], keys % page_size)
        yield (in_order := [cache[places] for cache in caches])
        for cache, edited in zip(caches, in_order, strict=True):
            cache.fill_(float("nan"))  # a kernel must not use what lies beside its keys
            cache[places] = edited

    def make_telling(self, *inputs: torch.Tensor) -> None:
        with self._in_order(inputs[1 : 2 if self.params["v_in_k"] else 3]) as caches:
            self._mark_keys(
                *(tensor.flatten(0, 1) for tensor in (inputs[0], *self._k_and_v(caches)))
            )

    def _value_sizes(self) -> torch.Tensor:
        """By key. Some queries average few values. Were those as large as the rest, their results
        would be much larger than the others', and so would the tolerance that all share."""
        keys = self.shape[3]
        if self.params["causal"]:
            fewest_averaged = torch.arange(1, keys + 1).clamp(min=int(self.own_keys[0]) + 1)
        else:
            fewest_averaged = torch.arange(keys, 0, -1).clamp(min=self.window + 1)
        return (fewest_averaged / self.row_length).clamp(max=1).sqrt()

    def _mark_keys(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> None:
        """Marked keys draw the last query through a feature that the other queries lack. To those
        they are ordinary keys. With a window, the first query is drawn too, and the keys on both
        sides of these two queries' edges are marked."""
        (keys, head_size), feature = self.shape[3:], self.first_feature
        seen = self.window + 1  # by the last query
        v *= (sizes := self._value_sizes())[:, None]
        q[..., feature] = 0
        q[:, -1, feature] = self.spread * head_size**0.25
        last_queries = q[:, -1].unflatten(0, (len(k), -1))  # by group
        scores = last_queries.float() @ k[:, -seen:].float().mT / sqrt(head_size)
        heads, places = marked_places((len(k), seen), _MARKED_KEYS)
        # The shares rise, so that a running maximum has to be revised.
        shares = torch.linspace(1, 2, places.shape[1])
        if seen < keys:
            edges = [keys - seen - 1]
            if (first_edge := int(self.own_keys[0]) - self.window) > 0:
                q[:, 0, feature] = q[:, -1, feature]
                edges += [first_edge - 1, first_edge]
            edges = sorted(set(edges) - {keys - seen})
            places = torch.tensor([[*edges, *row] for row in (places + keys - seen).tolist()])
            shares = torch.cat([torch.full([len(edges)], 2), shares])
        shares = (shares * self._averaging_over(seen)).clamp(max=1) / 8
        if self.params["window"]:  # a key at the edge makes up in weight for a small value
            at_edge = torch.as_tensor(places) <= keys - seen
            shares = shares.where(~at_edge, (shares / sizes[places]).clamp(max=_MOST_EDGE_SHARE))
        wanted = scores.logsumexp(-1).mean(-1)[heads] + shares.log()
        per_score = sqrt(head_size) / float(q[0, -1, feature])
        if self.params["inputs"] != "large":
            # Lowering all scores alike changes no weight. With the heavy ones near zero, a kernel
            # may round its scores to half precision.
            middle = wanted.mean()
            wanted -= middle
            k[..., feature] -= middle * per_score
        k[heads, places, feature:] = 0
        k[heads, places, feature] = (wanted * per_score).to(k.dtype)
        self._shrink_steering(q, k, 1)

    def reference(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        batches, heads, _, keys, head_size = self.shape
        k, v = self._k_and_v(inputs[1:])
        q = inputs[0].reshape(batches, k.shape[1], -1, head_size)  # a group's rows together
        out, step = q.new_empty((*q.shape[:3], self.v_size)), _REFERENCE_SCORES // keys or 1
        own_keys = self.own_keys.repeat(heads // k.shape[1])
        for batch, head in product(range(batches), range(k.shape[1])):
            if self.params["page_size"]:
                pages = inputs[-1][batch].long()
                own_k, own_v = (cache[pages, head].flatten(0, 1)[:keys] for cache in (k, v))
            else:
                own_k, own_v = k[batch, head], v[batch, head]
            for first in range(0, q.shape[2], step):
                rows = slice(first, first + step)
                own = own_keys[rows, None]
                start = max(0, int(own.min()) - self.window)
                stop = int(own.max()) + 1 if self.params["causal"] else keys
                scores = q[batch, head, rows] @ own_k[start:stop].T / sqrt(head_size)
                if self.params["causal"]:
                    scores.masked_fill_(torch.arange(start, stop) > own, float("-inf"))
                if self.params["window"]:
                    earlier = torch.arange(start, stop) < own - self.window
                    scores.masked_fill_(earlier, float("-inf"))
                out[batch, head, rows] = scores.softmax(-1) @ own_v[start:stop]
        return [out]

    def tolerance(self, *inputs: torch.Tensor) -> Tolerance:
        weights = 2 * self.epsilon() * self.averaging
        scores = 8 * self.step * (1 + self.spread**2 * sqrt(self.shape[-1]))
        return Tolerance(self.epsilon(), self.spread * (weights + scores), allows_half_steps=True)

    # In hard inputs, a row is a query's scores. A query's `scale` is theirs. Their `shift` and
    # their marks come from features of K that the other queries lack.

    @property
    def rows_shape(self) -> Sequence[int]:
        return row_shape(self.outputs[0].shape, -1)

    @property
    def _steering_features(self) -> int:
        return min(_MOST_STEERING_FEATURES, (self.shape[-1] - self.first_feature + 3) // 4)

    def row_kinds(self) -> Sequence[RowKind]:
        """Below a slightly negative score, any padding that was not masked takes the weight."""
        marks = marks_for(self.row_length, 8 * self.epsilon()) * (self._steering_features > 1)
        return [
            RowKind(f"a query with large scores (about {LARGE_SCALE:g})", scale=LARGE_SCALE),
            *(
                RowKind(f"a query whose scores are shifted by {shift:+g}", shift=shift)
                for shift in (-LARGE_SCALE, -4)
            ),
            RowKind("a query of zeros", scale=0),
            *[RowKind("a query whose weight lies on a few keys", 0, marks=marks)] * bool(marks),
        ]

    def hardened(self, rows: HardRows, *inputs: torch.Tensor) -> list[torch.Tensor]:
        first, count = self.first_feature, self._steering_features
        per_score = self.shape[-1] ** 0.25  # in both Q and K
        q, k = inputs[0] * rows.each(lambda kind: kind.scale).to(inputs[0].dtype), inputs[1].clone()
        q[..., first : first + count] = 0
        q[..., first] = rows.each(lambda kind: kind.shift * per_score)[..., 0]
        with self._in_order([k]) as (in_order,):
            by_head, queries = in_order.flatten(0, 1), q.view(-1, q.shape[-1])
            by_head[..., first] = per_score
            by_head[..., first + 1 : first + count] = -per_score
            for marks, chosen, places in rows.marked_places(self.row_length):
                # The first marked queries of a head each have a feature, which later ones share.
                heads = chosen // (len(queries) // len(by_head))
                in_head = torch.arange(len(chosen)) - torch.searchsorted(heads, heads)
                features, is_own = first + 1 + in_head % (count - 1), in_head < count - 1
                pull = torch.full(chosen.shape, per_score * log(16 * self.row_length / marks))
                if self.window < self.shape[3] - 1:  # a query's marks lie in its own window
                    edges = (self.own_keys[chosen % self.shape[2]] - self.window).clamp(min=0)
                    places = (places + edges[:, None]).clamp(max=self.shape[3] - 1)
                    pull *= is_own
                queries[chosen, features] = pull.to(q.dtype)
                by_head[heads[is_own, None], places[is_own], features[is_own, None]] = 0
        self._shrink_steering(q, k, count)
        return [q, k, *inputs[2:]]

    def hard_tolerance(
        self, out: Any, usual: Tolerance, rows: HardRows, *inputs: torch.Tensor
    ) -> Tolerance:
        """A kernel may round its scores to the dtype, which moves the weights of large ones far."""

        def atol(kind: RowKind) -> float:
            if kind.marks:
                return usual.atol + 4 * self.epsilon() / sqrt(kind.marks)
            # Large scores leave the weight with one or two keys.
            sharing = 8.0 if kind.scale > 1 else self.averaging
            return usual.atol * max(1, kind.scale) + 2 * self.epsilon() * sharing * kind.reach

        return replace(usual, atol=rows.each(atol))
