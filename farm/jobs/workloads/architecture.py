"""A language model as a step needs it: the blocks of its layers, with the sizes of all cards."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

Activation = Literal["silu", "gelu", "relu"]


@dataclass(frozen=True)
class Projection:
    """A product with weights, of `k` inputs and `n` outputs in each of its groups."""

    name: str
    k: int
    n: int
    has_bias: bool = False
    groups: int = 1
    split: Literal["k", "n"] | None = None  # the axis that tensor parallelism divides


@dataclass(frozen=True)
class Reach:
    """Which keys a query reads. A size of 0 sets no limit."""

    is_causal: bool = True
    window: int = 0
    chunk: int = 0  # a query reads only the keys in its own chunk of the request
    picked: int = 0  # how many keys an indexer picks


@dataclass(frozen=True)
class GroupedAttention:
    heads: int
    kv_heads: int
    head_size: int
    v_size: int
    projects_k: bool  # a layer may read an earlier layer's keys and values
    projects_v: bool  # or make its values from its keys
    gate_size: int  # of each head's output gate, which is projected with Q
    has_qkv_bias: bool
    has_out_bias: bool
    qk_norm: Literal["each head", "all heads"] | None
    rotary_size: int
    reach: Reach


@dataclass(frozen=True)
class LatentAttention:
    """Keys and values are cached as one short vector, from which each head's are projected."""

    heads: int
    q_rank: int  # 0 if Q is projected straight from the hidden state
    kv_rank: int
    plain_size: int  # the part of a head of Q and K that is not rotated
    rope_size: int
    v_size: int
    reach: Reach


@dataclass(frozen=True)
class CompressedAttention:
    """All heads share one vector, both key and value, for each recent token and each older run."""

    heads: int
    head_size: int
    q_rank: int
    out_groups: int  # each group of heads is projected to `out_rank` before they are joined
    out_rank: int
    tokens_per_key: int  # of the older runs; 0 if the layer reads only its window
    reach: Reach


@dataclass(frozen=True)
class Indexer:
    """Picks the keys of sparse attention. Every card runs all of it."""

    heads: int
    head_size: int
    picked: int
    tokens_per_key: int


@dataclass(frozen=True)
class DeltaRule:
    """Linear attention, which keeps a state of each request in place of a cache."""

    heads: int
    key_heads: int
    key_size: int
    v_size: int
    conv_width: int


@dataclass(frozen=True)
class FeedForward:
    width: int
    is_gated: bool
    activation: Activation
    has_bias: bool
    is_shared: bool  # among the routed experts, as one that every token passes through


@dataclass(frozen=True)
class Experts:
    count: int
    per_token: int
    in_size: int
    width: int
    is_gated: bool
    activation: Activation


@dataclass(frozen=True)
class Router:
    choices: int
    is_float32: bool


@dataclass(frozen=True)
class Untimed:
    """Work for which the farm has no op. Its projections are blocks of their own."""

    name: str


Attention = GroupedAttention | LatentAttention | CompressedAttention
Mixer = Attention | DeltaRule
Block = Mixer | Indexer | FeedForward | Experts | Router | Projection | Untimed


@dataclass(frozen=True)
class Layer:
    kind: str  # as `transformers` names it, such as sliding_attention
    blocks: tuple[Block, ...]
    norms: int  # of the whole hidden state


@dataclass(frozen=True)
class Ends:
    """What lies outside the layers."""

    per_token: tuple[Projection, ...]
    per_request: tuple[Projection, ...]  # of one token of each request, as a decoder's head is
    has_norm: bool
    has_layers: bool  # in a list of their own, of which only the products are timed
    weights: int
    looked_up_weights: int  # those of embeddings that no product shares


@dataclass(frozen=True)
class Architecture:
    model_type: str
    dtype: str
    is_encoder: bool
    hidden_size: int
    has_rms_norms: bool  # or else layer norms
    layers: Counter[Layer]
    ends: Ends
    weights: int  # all of the model's parameters
    longest_request: int  # in tokens; 0 if the file does not say
    assumed: tuple[tuple[str, int], ...]  # keys that the file lacks, with their usual values
    unknown_classes: tuple[str, ...]  # of the file's `architectures`

    @property
    def blocks(self) -> list[Block]:
        return [block for layer in self.layers for block in layer.blocks]

    def has(self, kind: type) -> bool:
        return any(isinstance(block, kind) for block in self.blocks)
