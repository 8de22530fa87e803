"""The launches of one step of a language model on one card, in the order of a layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import ceil_div
from farm.jobs.workloads.architecture import (
    Architecture,
    Experts,
    GroupedAttention,
    LatentAttention,
)
from farm.jobs.workloads.job_file import Launches
from farm.ops import OPS

PAGE_SIZE = 128  # keys in a page of the cache, as servers on these chips have it


@dataclass(frozen=True)
class Requests:
    batch: int
    tokens: int  # new ones of each request
    context: int  # keys of each request, the new ones included

    def mean_keys(self, most_keys: int) -> int:
        """How many keys the mean query reads, if each reads those up to its own, with a cap."""
        first_keys = self.context - self.tokens + 1
        short = max(0, most_keys - first_keys)  # queries that lack 1, 2, ... keys of the cap
        return ceil_div(self.tokens * most_keys - short * (short + 1) // 2, self.tokens)


class Step:
    """`scheme` quantises the layers' projections and experts, or is None."""

    def __init__(self, model: Architecture, requests: Requests, scheme: str | None) -> None:
        self._model, self._requests, self._scheme = model, requests, scheme
        self._rows = requests.batch * requests.tokens
        self._launches: dict[str, Launches] = {}
        hidden, layers = model.hidden_size, model.layers

        # The first norm has no residual to add. The last is the one before the output head.
        self._launch("first_norm", "rms_norm", [self._rows, hidden], 1)
        self._launch("residual_norm", "add_rms_norm", [self._rows, hidden], 2 * layers)
        self._quantise("hidden", self._rows, hidden, 2 * layers)
        if isinstance(model.attention, LatentAttention):
            self._latent_attention(model.attention)
        else:
            self._grouped_attention(model.attention)
        if model.dense_layers:
            self._feed_forward("", model.dense_width, model.dense_layers)
        if model.experts:
            self._experts(model.experts)
        # Only each request's last token is sampled.
        self._launch(
            "lm_head", "matmul", [requests.batch, hidden, model.vocabulary], 1, b_trans=True
        )

    @property
    def launches(self) -> list[Launches]:
        return list(self._launches.values())

    @property
    def weight_bytes(self) -> int:
        """The bytes of the matrices with their scales, and of the embedding."""
        model = self._model
        total = sum(
            launch.count * operand.size_bytes
            for launch in self.launches
            for operand in OPS[launch.op].inputs(launch.case())
            if OPS[launch.op].is_product and operand.name in ("b", "b_scale")
        )
        embedding = 0 if model.ties_embeddings else model.vocabulary * model.hidden_size
        return total + embedding * DTYPES[model.dtype].size_bytes

    @property
    def cache_bytes(self) -> int:
        model, requests = self._model, self._requests
        sizes = (requests.batch, requests.context, model.layers, model.attention.cached_per_key)
        return prod(sizes) * DTYPES[model.dtype].size_bytes

    def _launch(self, name: str, op: str, shape: Sequence[int], count: int, **params: Any) -> None:
        given = {key: value for key, value in params.items() if value}
        self._launches[name] = Launches(name, op, shape, self._model.dtype, count, given)

    def _quantise(self, name: str, rows: int, width: int, count: int) -> None:
        if self._scheme == "w8a8":
            self._launch(f"quant_{name}", "dynamic_quant", [rows, width], count)

    def _project(self, name: str, shape: Sequence[int], count: int, **params: Any) -> None:
        """A product with weights. A shape of four sizes starts with the number of experts."""
        op = "grouped_matmul" if len(shape) == 4 else "quant_matmul" if self._scheme else "matmul"
        # Float weights stay as torch stores them. A server lays out quantised ones as it loads.
        weights = {"scheme": self._scheme, "b_format": "nz"} if self._scheme else {"b_trans": True}
        self._launch(name, op, shape, count, **weights, **params)

    def _attend(
        self, heads: int, head_size: int, *, is_paged: bool, picked_keys: int = 0, **params: Any
    ) -> None:
        """The keys that sparse attention has picked for a query need no mask."""
        requests = self._requests
        self._launch(
            "attention",
            "attention",
            [requests.batch, heads, requests.tokens, picked_keys or requests.context, head_size],
            self._model.layers,
            **params,
            causal=requests.tokens > 1 and not picked_keys,
            page_size=PAGE_SIZE * is_paged,
        )

    def _project_out(self, width: int, has_bias: bool = False) -> None:
        rows, model = self._rows, self._model
        self._quantise("attention", rows, width, model.layers)
        self._project("o_proj", [rows, width, model.hidden_size], model.layers, bias=has_bias)

    def _grouped_attention(self, attention: GroupedAttention) -> None:
        rows, hidden, layers = self._rows, self._model.hidden_size, self._model.layers
        width = (attention.heads + 2 * attention.kv_heads) * attention.head_size
        self._project("qkv_proj", [rows, hidden, width], layers, bias=attention.has_qkv_bias)
        if attention.norms_heads:
            self._launch(
                "q_norm", "rms_norm", [rows * attention.heads, attention.head_size], layers
            )
            self._launch(
                "k_norm", "rms_norm", [rows * attention.kv_heads, attention.head_size], layers
            )
        self._launch(
            "rope",
            "rope",
            [rows, attention.heads + attention.kv_heads, attention.head_size],
            layers,
        )
        # A request's first step has all its keys at hand, and does not read them from the cache.
        is_paged = self._requests.context > self._requests.tokens
        kv_heads = attention.kv_heads if attention.kv_heads < attention.heads else None
        self._attend(attention.heads, attention.head_size, is_paged=is_paged, kv_heads=kv_heads)
        self._project_out(attention.heads * attention.head_size, attention.has_out_bias)

    def _latent_attention(self, attention: LatentAttention) -> None:
        rows, hidden, layers = self._rows, self._model.hidden_size, self._model.layers
        head_size = attention.plain_size + attention.rope_size
        q_width = attention.heads * head_size
        first_width = (attention.q_rank or q_width) + attention.cached_per_key
        self._project("qkv_a_proj", [rows, hidden, first_width], layers)
        if attention.q_rank:
            self._launch("q_a_norm", "rms_norm", [rows, attention.q_rank], layers)
            self._quantise("q_a", rows, attention.q_rank, layers)
            self._project("q_b_proj", [rows, attention.q_rank, q_width], layers)
        self._launch("kv_a_norm", "rms_norm", [rows, attention.kv_rank], layers)
        self._launch("rope", "rope", [rows, attention.heads + 1, attention.rope_size], layers)
        is_sparse = 0 < attention.most_keys < self._requests.context
        # Each query of sparse attention has its own keys, which only the folded heads can share.
        if is_sparse or self._folds(attention):
            self._launch(
                "q_up",
                "matmul",
                [attention.heads, rows, attention.plain_size, attention.kv_rank],
                layers,
            )
            cache = {"kv_heads": 1, "v_size": attention.kv_rank, "v_in_k": True}
            picked = self._requests.mean_keys(attention.most_keys) if is_sparse else 0
            self._attend(
                attention.heads,
                attention.cached_per_key,
                is_paged=True,
                picked_keys=picked,
                **cache,
            )
            self._launch(
                "v_up",
                "matmul",
                [attention.heads, rows, attention.kv_rank, attention.v_size],
                layers,
            )
        else:
            keys = self._requests.batch * self._requests.context
            width = attention.heads * (attention.plain_size + attention.v_size)
            self._quantise("kv_a", keys, attention.kv_rank, layers)
            self._project("kv_b_proj", [keys, attention.kv_rank, width], layers)
            self._attend(attention.heads, head_size, is_paged=False, v_size=attention.v_size)
        self._project_out(attention.heads * attention.v_size)

    def _folds(self, attention: LatentAttention) -> bool:
        """Projecting the few queries into the cache's space can be less work than projecting every
        key out of it, although attention then has wider heads."""
        tokens, context = self._requests.tokens, self._requests.context
        projected = attention.plain_size + attention.v_size
        saved = (context - tokens) * attention.kv_rank * projected
        return tokens == 1 or saved > tokens * context * (2 * attention.kv_rank - projected)

    def _feed_forward(self, prefix: str, width: int, count: int) -> None:
        self._gated(prefix, [self._rows], width, count, bias=self._model.has_mlp_bias)

    def _gated(
        self, prefix: str, leading: list[int], width: int, count: int, **params: Any
    ) -> None:
        rows, hidden = leading[-1], self._model.hidden_size
        self._project(f"{prefix}gate_up_proj", [*leading, hidden, 2 * width], count, **params)
        self._launch(f"{prefix}swiglu", "swiglu", [rows, 2 * width], count)
        self._quantise(f"{prefix}swiglu", rows, width, count)
        self._project(f"{prefix}down_proj", [*leading, width, hidden], count, **params)

    def _experts(self, experts: Experts) -> None:
        rows, hidden = self._rows, self._model.hidden_size
        self._launch(
            "router", "matmul", [rows, hidden, experts.count], experts.layers, b_trans=True
        )
        # One token's experts all differ. Those of several tokens sometimes coincide.
        sizes = "even" if rows == 1 else "random"
        leading = [experts.count, rows * experts.per_token]
        self._gated("experts_", leading, experts.width, experts.layers, group_sizes=sizes)
        if experts.shared_width:
            self._feed_forward("shared_", experts.shared_width, experts.layers)
            self._launch("shared_add", "add", [rows, hidden], experts.layers)
