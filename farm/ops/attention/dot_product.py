"""Scaled dot-product attention: its operands and its work."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from farm.base.errors import InputError
from farm.device_sim.dtypes import DTYPES
from farm.ops.attention.sizes import Sizes
from farm.ops.base import Op
from farm.ops.case import Case, Operand
from farm.ops.params import COMMON_GIVENS, Param, boolean, by_name, whole_number
from farm.ops.vector.vector_op import FLOATS

_REFERENCE_SCORES = 1 << 22  # as many as the reference holds at a time
MAX_PAGES = 1 << 24  # even timing needs the block table in host memory
CAUSAL = Param(
    "causal",
    False,
    boolean,
    "a query sees no later key; the last query is aligned with the last key",
    of_problem=True,
)


class Attention(Op):
    name = "attention"
    summary = (
        "out = softmax(q @ k.T / sqrt(d)) @ v; a shape is batch, heads, query length, key length, d"
    )
    dtypes = FLOATS
    ranks = range(5, 6)
    scratch_copies = 1
    family = "attention"
    profiler_reader = "attention"
    vendor_types = (
        "FlashAttentionScore",
        "FusedInferAttentionScore",
        "PromptFlashAttention",
        "IncreFlashAttention",
        "PagedAttentionMaskNdKernel",  # its rows are skipped, but with the true reason
    )
    problem_params = by_name(
        *COMMON_GIVENS,
        CAUSAL,
        Param(
            "window",
            0,
            whole_number(0, 1 << 31),
            "a query sees its own key and at most this many before it, aligned as for causal; "
            "without causal it also sees every later key; 0: all. Hugging Face's sliding_window "
            "is one more",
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
            "V is the first v_size columns of K, or all of K, as in the cache of latent attention",
            of_problem=True,
        ),
    )
    check_name = "farm.ops.checks.attention:AttentionCheck"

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
        if sizes.has_v_in_k and sizes.v_size > sizes.head_size:
            raise InputError(
                f"v_in_k needs a v_size of at most the head size of {list(case.shape)}: "
                "V is the first columns of K"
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
        """Neither the empty places in pages nor the keys before every window are needed."""
        sizes = Sizes.of(case)
        unseen = prod(sizes.cache_axes) - sizes.batches * sizes.kv_heads * sizes.seen_keys
        key_bytes = sum(sizes.cached_widths.values()) * DTYPES[case.dtype].size_bytes
        return super().unneeded_bytes(case) + unseen * key_bytes

    def flops(self, case: Case) -> int:
        """Only the two products count, over the scores that are not masked."""
        sizes = Sizes.of(case)
        scores = sizes.batches * sizes.heads * sizes.scores_per_head
        return 2 * scores * (sizes.head_size + sizes.v_size)

    def verification_bytes(self, case: Case) -> int:
        sizes = Sizes.of(case)
        scores = min(sizes.group * sizes.queries * sizes.keys, max(_REFERENCE_SCORES, sizes.keys))
        return super().verification_bytes(case) + 3 * 8 * scores  # last, raw and scaled


ATTENTION = Attention()
OPS = (ATTENTION,)
