"""Scaled dot-product attention: its operands and reference."""

from __future__ import annotations

from itertools import product
from math import sqrt
from typing import TYPE_CHECKING

from farm.base.errors import InputError
from farm.device_sim.dtypes import DTYPES
from farm.ops.attention_kernel import fused_attention
from farm.ops.attention_tiles import AttentionKernel
from farm.ops.base import Op
from farm.ops.case import Case, Operand, Tolerance
from farm.ops.params import COMMON_GIVENS, Param, boolean, by_name
from farm.ops.telling_inputs import marked_places
from farm.ops.vector_op import FLOATS

if TYPE_CHECKING:
    import torch

_REFERENCE_SCORES = 1 << 22  # held at a time, so that long sequences need little host memory
_MARKED_KEYS = 16  # in a head; bfloat16 results still show the loss of one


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
    )

    def __init__(self) -> None:
        self.kernels = {"fused": AttentionKernel(self, "fused", fused_attention)}

    def shape_axes(self, rank: int) -> tuple[str, ...]:
        return ("batch", "heads", "queries", "keys", "head_size")

    def validate(self, case: Case) -> None:
        super().validate(case)
        if case.params["causal"] and case.shape[2] > case.shape[3]:
            raise InputError(
                f"causal attention needs at least as many keys as queries, not {list(case.shape)}"
            )

    def inputs(self, case: Case) -> list[Operand]:
        batches, heads, queries, keys, head_size = case.shape
        lengths = {"q": queries, "k": keys, "v": keys}
        return [
            Operand(n, (batches, heads, size, head_size), case.dtype) for n, size in lengths.items()
        ]

    def outputs(self, case: Case) -> list[Operand]:
        return [Operand("out", self.inputs(case)[0].shape, case.dtype)]

    def flops(self, case: Case) -> int:
        """Those of the two products, over the scores that are not masked."""
        batches, heads, queries, keys, head_size = case.shape
        masked = queries * (queries - 1) // 2 if case.params["causal"] else 0
        return 4 * batches * heads * (queries * keys - masked) * head_size

    def verification_bytes(self, case: Case) -> int:
        queries, keys = case.shape[2:4]
        scores = min(queries * keys, max(_REFERENCE_SCORES, keys))
        return super().verification_bytes(case) + 3 * 8 * scores  # last, raw and scaled

    def special_values(self) -> tuple[float, ...]:
        return (0.0, -0.0)

    def large_scale(self, case: Case) -> float:
        return 10.0  # scores near 100 overflow a naive softmax

    def make_telling(self, case: Case, seed: int, *inputs: torch.Tensor) -> None:
        """Marked keys draw the last query, which sees every key, through a feature that the other
        queries lack. To those they are ordinary keys."""
        import torch

        q, k, v = (tensor.flatten(0, 1) for tensor in inputs)
        keys, head_size = case.shape[3:]
        if case.params["causal"]:
            # Early queries average few values. Were those as large as the rest, the results would
            # be much larger than the late ones, and so would the tolerance that all share.
            v *= (torch.arange(1, keys + 1) / keys).sqrt()[:, None]
        q[..., 0] = 0
        q[:, -1, 0] = self.spread(case) * head_size**0.25
        scores = q[:, -1:].float() @ k.float().mT / sqrt(head_size)
        heads, places = marked_places(k.shape[:2], _MARKED_KEYS)
        # The shares rise, so that a running maximum has to be revised.
        shares = (torch.linspace(1, 2, places.shape[1]) * self._averaging(case)).clamp(max=1) / 8
        wanted = scores.logsumexp(-1)[heads, 0] + shares.log()
        per_score = sqrt(head_size) / float(q[0, -1, 0])
        if case.params["inputs"] != "large":
            # Lowering all scores alike changes no weight. With the heavy ones near zero, a kernel
            # may round its scores to half precision.
            middle = wanted.mean()
            wanted -= middle
            k[..., 0] -= middle * per_score
        k[heads, places] = 0
        k[heads, places, 0] = (wanted * per_score).to(k.dtype)

    def reference(self, case: Case, *inputs: torch.Tensor) -> list[torch.Tensor]:
        import torch

        q, k, v = (tensor.flatten(0, 1) for tensor in inputs)
        _, _, queries, keys, head_size = case.shape
        out, step = torch.empty_like(q), max(1, _REFERENCE_SCORES // keys)
        for head, first in product(range(len(q)), range(0, queries, step)):
            scores = q[head, first : first + step] @ k[head].T / sqrt(head_size)
            if case.params["causal"]:
                later = torch.ones_like(scores, dtype=torch.bool).triu(first + keys - queries + 1)
                scores.masked_fill_(later, float("-inf"))
            out[head, first : first + step] = scores.softmax(-1) @ v[head]
        return [out.reshape(inputs[0].shape)]

    def tolerance(self, case: Case, *inputs: torch.Tensor) -> Tolerance:
        dtype, spread = DTYPES[case.dtype], self.spread(case)
        weights = 2 * dtype.epsilon * self._averaging(case)
        scores = 8 * DTYPES["float32"].epsilon * (1 + spread**2 * sqrt(case.shape[-1]))
        return Tolerance(dtype.epsilon, spread * (weights + scores), allows_half_steps=True)

    def _averaging(self, case: Case) -> float:
        """Weights are rounded to the dtype. This much of that error is left, over all the keys."""
        return min(1.0, 8 * self.spread(case) ** 4 / sqrt(case.shape[3]))


OPS = (Attention(),)
