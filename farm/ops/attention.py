"""Scaled dot-product attention: its operands and reference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import product
from math import prod, sqrt
from typing import TYPE_CHECKING, Any

import numpy as np

from farm.base.errors import InputError
from farm.device_sim.dtypes import DTYPES
from farm.ops.attention_kernel import fused_attention
from farm.ops.attention_sizes import Sizes
from farm.ops.attention_tiles import AttentionKernel
from farm.ops.base import Op
from farm.ops.case import Case, Operand, Tolerance
from farm.ops.params import COMMON_GIVENS, Param, boolean, by_name, whole_number
from farm.ops.telling_inputs import marked_places
from farm.ops.vector_op import FLOATS

if TYPE_CHECKING:
    import torch

_REFERENCE_SCORES = 1 << 22  # held at a time, so that long sequences need little host memory
_MARKED_KEYS = 16  # in a head; bfloat16 results still show the loss of one
MAX_PAGES = 1 << 24  # even timing needs the block table in host memory


class Attention(Op):
    name = "attention"
    summary = (
        "out = softmax(q @ k.T / sqrt(d)) @ v; a shape is batch, heads, query length, key length, d"
    )
    dtypes = FLOATS
    ranks = range(5, 6)
    scratch_copies = 1
    problem_params = by_name(
        *COMMON_GIVENS,
        Param(
            "causal",
            False,
            boolean,
            "a query sees no later key; the last query is aligned with the last key",
            of_problem=True,
        ),
        Param(
            "kv_heads",
            "all",
            whole_number(1, 1 << 20, "all"),
            "heads of K and V, each shared by a group of query heads; it divides heads",
            of_problem=True,
            shape_axis="heads",
        ),
        Param(
            "page_size",
            0,
            whole_number(0, 1 << 20),
            "K and V are pages of this many keys, behind a shuffled block table; 0: contiguous",
            of_problem=True,
        ),
        Param(
            "v_size",
            "same",
            whole_number(1, 1 << 20, "same"),
            "the head size of V and of the output; same: that of Q and K",
            of_problem=True,
            shape_axis="head_size",
        ),
        Param(
            "v_in_k",
            False,
            boolean,
            "V is the first v_size columns of K, as in the cache of latent attention",
            of_problem=True,
        ),
    )

    def __init__(self) -> None:
        self.kernels = {"fused": AttentionKernel(self, "fused", fused_attention)}

    def shape_axes(self, rank: int) -> tuple[str, ...]:
        return ("batch", "heads", "queries", "keys", "head_size")

    def validate(self, case: Case) -> None:
        super().validate(case)
        sizes = Sizes.of(case)
        if sizes.is_causal and sizes.queries > sizes.keys:
            raise InputError(
                f"causal attention needs at least as many keys as queries, not {list(case.shape)}"
            )
        if sizes.heads % sizes.kv_heads:
            raise InputError(
                f"kv_heads {sizes.kv_heads} does not divide the {sizes.heads} heads of "
                f"{list(case.shape)}: each head of K and V serves the same number of query heads"
            )
        if sizes.has_v_in_k and sizes.v_size >= sizes.head_size:
            raise InputError(
                f"v_in_k needs a v_size below the head size of {list(case.shape)}: "
                "the rest of each key is its rotated part"
            )
        if sizes.page_size and (pages := sizes.batches * sizes.pages_per_request) > MAX_PAGES:
            raise InputError(
                f"page_size {sizes.page_size} cuts {list(case.shape)} into {pages:,} pages; "
                f"the limit is {MAX_PAGES:,}, so use larger pages"
            )

    def canonical_params(self, case: Case) -> dict[str, Any]:
        sizes, params = Sizes.of(case), super().canonical_params(case)
        params |= {"kv_heads": "all"} if sizes.group == 1 else {}
        return params | ({"v_size": "same"} if sizes.v_size == sizes.head_size else {})

    def inputs(self, case: Case) -> list[Operand]:
        sizes = Sizes.of(case)
        operands = [
            Operand("q", (*case.shape[:3], sizes.head_size), case.dtype),
            *(
                Operand(name, (*sizes.cache_axes, width), case.dtype)
                for name, width in sizes.cached_widths.items()
            ),
        ]
        if sizes.page_size:
            operands.append(
                Operand("block_table", (sizes.batches, sizes.pages_per_request), "int32")
            )
        return operands

    def outputs(self, case: Case) -> list[Operand]:
        return [Operand("out", (*case.shape[:3], Sizes.of(case).v_size), case.dtype)]

    def known_inputs(self, case: Case) -> Mapping[str, np.ndarray]:
        sizes = Sizes.of(case)
        return {"block_table": sizes.block_table} if sizes.page_size else {}

    def unneeded_bytes(self, case: Case) -> int:
        """They include the places in the pages that hold no key."""
        sizes = Sizes.of(case)
        empty = prod(sizes.cache_axes) - sizes.batches * sizes.kv_heads * sizes.keys
        key_bytes = sum(sizes.cached_widths.values()) * DTYPES[case.dtype].size_bytes
        return super().unneeded_bytes(case) + empty * key_bytes

    def flops(self, case: Case) -> int:
        """Those of the two products, over the scores that are not masked."""
        sizes = Sizes.of(case)
        masked = sizes.queries * (sizes.queries - 1) // 2 if sizes.is_causal else 0
        scores = sizes.batches * sizes.heads * (sizes.queries * sizes.keys - masked)
        return 2 * scores * (sizes.head_size + sizes.v_size)

    def verification_bytes(self, case: Case) -> int:
        sizes = Sizes.of(case)
        scores = min(sizes.group * sizes.queries * sizes.keys, max(_REFERENCE_SCORES, sizes.keys))
        return super().verification_bytes(case) + 3 * 8 * scores  # last, raw and scaled

    def special_values(self) -> tuple[float, ...]:
        return (0.0, -0.0)

    def large_scale(self, case: Case) -> float:
        return 10.0  # scores near 100 overflow a naive softmax

    def make_telling(self, case: Case, seed: int, *inputs: torch.Tensor) -> None:
        sizes, q = Sizes.of(case), inputs[0]
        caches = inputs[1 : 1 + len(sizes.cached_widths)]
        if not sizes.page_size:
            self._mark_keys(case, q, *caches)
            return
        places = _places_in_pages(sizes, inputs[-1])
        in_order = [cache[places] for cache in caches]
        self._mark_keys(case, q, *in_order)
        for cache, edited in zip(caches, in_order, strict=True):
            cache.fill_(float("nan"))  # a kernel must not use what lies beside its keys
            cache[places] = edited

    def _mark_keys(self, case: Case, *inputs: torch.Tensor) -> None:
        """Marked keys draw the last query, which sees every key, through a feature that the other
        queries lack. To those they are ordinary keys."""
        import torch

        sizes, (keys, head_size) = Sizes.of(case), case.shape[3:]
        q, k, v = (tensor.flatten(0, 1) for tensor in _q_k_v(sizes, inputs))
        feature = sizes.v_size if sizes.has_v_in_k else 0  # the first that is not also a value
        if case.params["causal"]:
            # Early queries average few values. Were those as large as the rest, the results would
            # be much larger than the late ones, and so would the tolerance that all share.
            v *= (torch.arange(1, keys + 1) / keys).sqrt()[:, None]
        q[..., feature] = 0
        q[:, -1, feature] = self.spread(case) * head_size**0.25
        last_queries = q[:, -1].unflatten(0, (len(k), -1))  # by group
        scores = last_queries.float() @ k.float().mT / sqrt(head_size)
        heads, places = marked_places(k.shape[:2], _MARKED_KEYS)
        # The shares rise, so that a running maximum has to be revised.
        shares = (torch.linspace(1, 2, places.shape[1]) * self._averaging(case)).clamp(max=1) / 8
        wanted = scores.logsumexp(-1).mean(-1)[heads] + shares.log()
        per_score = sqrt(head_size) / float(q[0, -1, feature])
        if case.params["inputs"] != "large":
            # Lowering all scores alike changes no weight. With the heavy ones near zero, a kernel
            # may round its scores to half precision.
            middle = wanted.mean()
            wanted -= middle
            k[..., feature] -= middle * per_score
        k[heads, places, feature:] = 0
        k[heads, places, feature] = (wanted * per_score).to(k.dtype)

    def reference(self, case: Case, *inputs: torch.Tensor) -> list[torch.Tensor]:
        import torch

        q, k, v = _q_k_v(sizes := Sizes.of(case), inputs)
        q = q.reshape(sizes.batches, sizes.kv_heads, -1, sizes.head_size)  # a group's rows together
        out, step = q.new_empty((*q.shape[:3], sizes.v_size)), _REFERENCE_SCORES // sizes.keys or 1
        last_seen = torch.arange(sizes.keys - sizes.queries, sizes.keys).repeat(sizes.group)
        for batch, head in product(range(sizes.batches), range(sizes.kv_heads)):
            if sizes.page_size:
                pages = inputs[-1][batch].long()
                keys, values = (its[pages, head].flatten(0, 1)[: sizes.keys] for its in (k, v))
            else:
                keys, values = k[batch, head], v[batch, head]
            for first in range(0, q.shape[2], step):
                rows = slice(first, first + step)
                scores = q[batch, head, rows] @ keys.T / sqrt(sizes.head_size)
                if sizes.is_causal:
                    later = torch.arange(sizes.keys) > last_seen[rows, None]
                    scores.masked_fill_(later, float("-inf"))
                out[batch, head, rows] = scores.softmax(-1) @ values
        return [out.reshape(self.outputs(case)[0].shape)]

    def tolerance(self, case: Case, *inputs: torch.Tensor) -> Tolerance:
        dtype, spread = DTYPES[case.dtype], self.spread(case)
        weights = 2 * dtype.epsilon * self._averaging(case)
        scores = 8 * DTYPES["float32"].epsilon * (1 + spread**2 * sqrt(case.shape[-1]))
        return Tolerance(dtype.epsilon, spread * (weights + scores), allows_half_steps=True)

    def _averaging(self, case: Case) -> float:
        """Weights are rounded to the dtype. This much of that error is left, over all the keys."""
        return min(1.0, 8 * self.spread(case) ** 4 / sqrt(case.shape[3]))


def _q_k_v(sizes: Sizes, inputs: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    return (*inputs[:2], inputs[1][..., : sizes.v_size]) if sizes.has_v_in_k else inputs[:3]


def _places_in_pages(sizes: Sizes, block_table: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """An index that takes paged K or V to batch, head, key."""
    import torch

    keys = torch.arange(sizes.keys)
    pages = block_table.long()[:, None, keys // sizes.page_size]
    return pages, torch.arange(sizes.kv_heads)[:, None], keys % sizes.page_size


OPS = (Attention(),)
