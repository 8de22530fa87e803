"""The indexer's check. Keys whose scores differ only by rounding may stand in for each other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import inf, sqrt

import torch

from farm.ops.checks.base import USUAL_TITLES, Check, Tensors
from farm.ops.checks.probe import Expected, Probe, Tolerance, Usual
from farm.ops.checks.telling_inputs import marked_places

_HELD_TERMS = 1 << 20  # at a time; a score has a term for each head
_MOST_MARKED_KEYS = 16  # of a request
_DISTINCT_KEYS = 7  # among the inputs that are full of ties
_STANDING_OUT = 4  # how many times larger the best keys are than the rest, where they crowd
_UNSEEN, _TOO_LOW, _CLOSE, _NEEDED = range(4)  # a key's standing with a query


@dataclass(frozen=True, eq=False)
class BestKeys(Expected):
    """`values` is one right answer. Any other must have as many keys, and suit their standings."""

    standings: torch.Tensor = field(kw_only=True)  # by batch, query and key

    def allowed(self, rtol: float | None, atol: float | None) -> Sequence[Tolerance]:
        """A sweep's tolerances do not apply, since an index that is nearly right is wrong."""
        return self.tolerances

    def settled(self, got: torch.Tensor) -> torch.Tensor:
        """`got`, in which each right row has become the reference's."""
        return torch.where(self._are_right(got)[..., None], self.values.to(got.dtype), got)

    def fault(self, got: torch.Tensor, rtol: float | None, atol: float | None) -> str | None:
        wrong = (~self._are_right(got)).nonzero().tolist()
        if not wrong:
            return None
        batch, query = wrong[0]
        what = _what_is_wrong(got[batch, query], self.standings[batch, query])
        return (
            f"{len(wrong)} of {got[..., 0].numel()} queries have wrong keys: "
            f"{self.name}{wrong[0]} {what}, on {self.cause}"
        )

    def _are_right(self, got: torch.Tensor) -> torch.Tensor:
        rows = zip(got.flatten(0, 1), self.standings.flatten(0, 1), strict=True)
        return torch.tensor([not _what_is_wrong(*row) for row in rows]).view(got.shape[:2])


def _what_is_wrong(row: torch.Tensor, standings: torch.Tensor) -> str | None:
    chosen = row[row != -1].long()
    if len(strays := chosen[(chosen < 0) | (chosen >= len(standings))]):
        return f"holds {int(strays[0])}, which is no key"
    counts = chosen.bincount(minlength=len(standings))
    is_chosen = counts > 0
    for is_at_fault, text in (
        (counts > 1, "holds key {} more than once"),
        (is_chosen & (standings == _UNSEEN), "holds key {}, which the query does not see"),
        (~is_chosen & (standings == _NEEDED), "lacks key {}, which is among the best"),
        (is_chosen & (standings == _TOO_LOW), "holds key {}, whose score is too low"),
    ):
        if is_at_fault.any():
            return text.format(int(is_at_fault.nonzero()[0]))
    wanted = min(len(row), int(standings.count_nonzero()))
    return None if len(chosen) == wanted else f"holds {len(chosen)} keys, not {wanted}"


class IndexerCheck(Check):
    special_values = (0.0, -0.0)

    @property
    def large_scale(self) -> float:
        return 4.0  # the scores still fit float16

    def usual_probe(self) -> Probe:
        inputs = self.drawn_inputs()
        self.make_telling(*inputs)
        return self._probe(inputs, USUAL_TITLES[self.params["inputs"]])

    def hard_probes(self, usual: Probe) -> Iterator[Probe]:
        """Negative scores lose to padding that was not masked, and ties trouble a threshold.
        Best keys that cluster are lost if each part of the keys gives only its share."""
        (q, k, weights), hard = usual.inputs, Usual(size=1.0, atol=0.0)
        negative, positive = -weights.abs(), weights.abs()
        title = "weights that are all negative, with the best keys last"
        yield self._probe([q, self._best_first(q, k, negative).flip(1), negative], title, hard)
        crowded = self._crowded(self._best_first(q, k, positive))
        yield self._probe([q, crowded, positive], "best keys that crowd near the start", hard)
        repeated = k[:, torch.arange(k.shape[1]) % _DISTINCT_KEYS]
        yield self._probe([q, repeated, weights], "keys that repeat, so that scores tie", hard)

    def _best_first(self, q: torch.Tensor, k: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        """Each request's keys, in the order of its last query's scores."""
        ranked = torch.empty_like(k)
        for batch, own in enumerate(k):
            scores, _ = self._scores(*self.exact_inputs([q[batch, -1:], own, weights[batch, -1:]]))
            ranked[batch] = own[scores[0].argsort(descending=True, stable=True)]
        return ranked

    def _crowded(self, ranked: torch.Tensor) -> torch.Tensor:
        """The best keys stand out, so that no other can stand in for one. A few others are
        shuffled among them, or parts that take tiles in turn would hold equal shares."""
        top_k, generator = self.params["top_k"], torch.Generator().manual_seed(self.seed)
        ranked[:, top_k:] /= _STANDING_OUT
        for crowd in ranked[:, : top_k * 3 // 2]:
            crowd.copy_(crowd[torch.randperm(len(crowd), generator=generator)])
        return ranked

    def make_telling(self, *inputs: torch.Tensor) -> None:
        """Keys at both ends and between them draw the last query. Under a mask, each query is
        drawn by its own key and by the next, which it must not see."""
        (q, k, weights), (queries, keys, head_size) = inputs, self.shape[2:]

        def as_keys(directions: torch.Tensor) -> torch.Tensor:
            unit = torch.nn.functional.normalize(directions, dim=-1)
            return (unit * self.spread * sqrt(head_size)).to(k.dtype)

        pulls = (weights[..., None, :].float() @ q.float())[..., 0, :]
        marks = max(1, min(_MOST_MARKED_KEYS, self.params["top_k"] // 2))
        requests, places = marked_places(k.shape[:2], marks)
        k[requests, places] = as_keys(pulls[:, -1])[requests]
        if self.params["causal"]:
            k[:, keys - queries :] = as_keys(pulls + pulls.roll(1, dims=1))

    def _probe(self, inputs: Tensors, title: str, usual: Usual | None = None) -> Probe:
        (batches, heads, queries, keys, _), (out,) = self.shape, self.outputs
        q, k, weights = inputs
        best = torch.full(out.shape, -1.0, dtype=torch.float64)
        standings = torch.empty((batches, queries, keys), dtype=torch.int8)
        step, kept = _HELD_TERMS // (heads * keys) or 1, min(out.shape[-1], keys)
        for batch, first in product(range(batches), range(0, queries, step)):
            rows = (batch, slice(first, first + step))
            scores, slack = self._scores(*self.exact_inputs([q[rows], k[batch], weights[rows]]))
            if self.params["causal"]:
                own_keys = torch.arange(keys - queries, keys)[rows[1], None]
                scores.masked_fill_(torch.arange(keys) > own_keys, -inf)
            highest, places = scores.topk(kept)
            best[rows][:, :kept] = places.masked_fill(highest == -inf, -1)
            standings[rows] = _standings(scores, slack, kept)
        exact = [Tolerance(0, 0)]
        expected = BestKeys(out.name, best, exact, title, usual, standings=standings)
        return Probe(inputs, [expected], title)

    def _scores(self, q: torch.Tensor, k: torch.Tensor, weights: torch.Tensor) -> Tensors:
        """By query and key, with how far each may be off if every step rounds to the dtype."""
        terms = (q @ k.T).relu_().mul_(weights[..., None])
        scores = terms.sum(1)
        # A product's own error follows the size of its factors, however much of it cancels.
        factors = (q * weights[..., None]).flatten(1).norm(dim=1)[:, None] * k.norm(dim=1)
        rounded = 2 * terms.square_().sum(1).sqrt_() + scores.abs()
        return scores, self.epsilon() * rounded + 8 * self.step * factors


def _standings(scores: torch.Tensor, slack: torch.Tensor, kept: int) -> torch.Tensor:
    """A key is too low if `kept` others surely beat it, and needed if fewer than that can."""
    low, high = scores - slack, scores + slack
    surely_reached = low.topk(kept).values[:, -1:]
    runner_up = torch.nn.functional.pad(high, (0, 1), value=-inf).topk(kept + 1).values[:, -1:]
    standings = _CLOSE + (low > runner_up).char() - (high < surely_reached).char()
    return standings.masked_fill_(scores == -inf, _UNSEEN)
