"""One card's share of a language model: the sizes of its layers, read from its `config.json`."""

from collections.abc import Iterator
from dataclasses import dataclass

from farm.device_sim.scalars import ceil_div
from farm.jobs.workloads.config_file import ConfigFile

# By `model_type`, the family whose layers it has.
FAMILIES = {
    **dict.fromkeys(("llama", "mistral"), "llama"),
    **dict.fromkeys(("qwen2", "qwen2_vl", "qwen2_5_vl"), "qwen2"),
    **dict.fromkeys(("qwen3", "qwen3_vl"), "qwen3"),
    "mixtral": "mixtral",
    "qwen2_moe": "qwen2_moe",
    **dict.fromkeys(("qwen3_moe", "qwen3_vl_moe"), "qwen3_moe"),
    **dict.fromkeys(("deepseek_v2", "deepseek_v3", "deepseek_v32", "kimi_k2"), "deepseek"),
}


@dataclass(frozen=True)
class GroupedAttention:
    heads: int
    kv_heads: int
    head_size: int
    has_qkv_bias: bool
    has_out_bias: bool
    norms_heads: bool  # Q and K have an RMS norm for each head

    @property
    def cached_per_key(self) -> int:
        return 2 * self.kv_heads * self.head_size


@dataclass(frozen=True)
class LatentAttention:
    """Keys and values are cached as one short vector, from which each head's are projected."""

    heads: int
    q_rank: int  # 0 if Q is projected straight from the hidden state
    kv_rank: int
    plain_size: int  # the part of a head of Q and K that is not rotated
    rope_size: int
    v_size: int
    most_keys: int  # that sparse attention picks for a query; 0 if it reads them all

    @property
    def cached_per_key(self) -> int:
        return self.kv_rank + self.rope_size


@dataclass(frozen=True)
class Experts:
    layers: int  # that have experts in place of a dense feed-forward block
    count: int
    per_token: int
    width: int
    shared_width: int  # of the experts that every token passes through; 0 if there are none


@dataclass(frozen=True)
class Architecture:
    model_type: str
    dtype: str
    layers: int
    hidden_size: int
    vocabulary: int
    ties_embeddings: bool
    attention: GroupedAttention | LatentAttention
    dense_layers: int
    dense_width: int
    has_mlp_bias: bool
    experts: Experts | None


def read_architecture(config: ConfigFile, cards: int) -> Architecture:
    """Under tensor parallelism, each of the cards has a share of every layer's heads and width."""
    model_type = _model_type(config)
    reader = _Reader(config, FAMILIES[model_type.removesuffix("_text")], cards)
    hidden_size, layers = config.size("hidden_size"), config.size("num_hidden_layers")
    attention = reader.latent() if reader.family == "deepseek" else reader.grouped(hidden_size)
    experts = reader.experts(layers)
    dense_layers = layers - (experts.layers if experts else 0)
    stored_dtype = config.get("torch_dtype") or config.get("dtype")
    return Architecture(
        model_type=model_type,
        dtype="float16" if stored_dtype == "float16" else "bfloat16",
        layers=layers,
        hidden_size=hidden_size,
        vocabulary=ceil_div(config.size("vocab_size"), cards),  # servers pad it to divide
        ties_embeddings=config.flag("tie_word_embeddings"),
        attention=attention,
        dense_layers=dense_layers,
        dense_width=reader.share("intermediate_size") if dense_layers else 0,
        has_mlp_bias=config.flag("mlp_bias"),
        experts=experts if experts and experts.layers else None,
    )


def _model_type(config: ConfigFile) -> str:
    model_type = config.get("model_type")
    if model_type is None:
        raise config.error("model_type", "the key is missing; is this a model's config.json?")
    if str(model_type).removesuffix("_text") not in FAMILIES:
        # No near name is suggested, as it would be another architecture.
        raise config.error(
            "model_type",
            f"unknown family {str(model_type)[:80]!r}. The farm cannot work out its layers, so "
            f"write its sweeps in a job, or give a profiler's file. It knows {', '.join(FAMILIES)}",
        )
    return str(model_type)


@dataclass(frozen=True)
class _Reader:
    config: ConfigFile
    family: str
    cards: int

    def share(self, key: str) -> int:
        return self._divided(key, self.config.size(key))

    def _divided(self, key: str, size: int) -> int:
        if size % self.cards:
            raise self.config.error(key, f"--tp {self.cards} does not divide {size}")
        return size // self.cards

    def _even(self, key: str, size: int) -> int:
        if size % 2 or not size:
            raise self.config.error(key, f"rotary embedding needs an even head size, not {size}")
        return size

    def grouped(self, hidden_size: int) -> GroupedAttention:
        config, key = self.config, "num_key_value_heads"
        heads, is_qwen3 = config.size("num_attention_heads"), self.family.startswith("qwen3")
        own_heads = self.share("num_attention_heads")
        # The first Llamas had no groups, and their files do not have the key.
        kv_heads = config.size(key, default=heads if self.family == "llama" else None)
        if heads % kv_heads:
            raise config.error(key, f"{kv_heads} does not divide num_attention_heads, {heads}")
        is_copied = self.cards % kv_heads == 0  # several cards then hold the same head
        # Qwen3's heads need not add up to the hidden size, so their size cannot be worked out.
        head_size = config.size("head_dim", default=None if is_qwen3 else hidden_size // heads)
        has_bias = config.flag("attention_bias")
        return GroupedAttention(
            heads=own_heads,
            kv_heads=1 if is_copied else self._divided(key, kv_heads),
            head_size=self._even("head_dim", head_size),
            has_qkv_bias=has_bias or self.family.startswith("qwen2"),
            has_out_bias=has_bias and not self.family.startswith("qwen2"),
            norms_heads=is_qwen3,
        )

    def latent(self) -> LatentAttention:
        size = self.config.size
        return LatentAttention(
            heads=self.share("num_attention_heads"),
            q_rank=self.config.size_or_none("q_lora_rank"),
            kv_rank=size("kv_lora_rank"),
            plain_size=size("qk_nope_head_dim"),
            rope_size=self._even("qk_rope_head_dim", size("qk_rope_head_dim")),
            v_size=size("v_head_dim"),
            most_keys=size("index_topk", default=0, least=0),
        )

    def experts(self, layers: int) -> Experts | None:
        config, size = self.config, self.config.size
        if self.family == "mixtral":
            count, width = size("num_local_experts"), self.share("intermediate_size")
            sparse_layers, shared_width = layers, 0
        elif self.family == "deepseek":
            count, width = size("n_routed_experts"), self.share("moe_intermediate_size")
            first, step = size("first_k_dense_replace", least=0), size("moe_layer_freq", default=1)
            sparse_layers = len(range(ceil_div(first, step) * step, layers, step))
            shared_width = width * self.config.size_or_none("n_shared_experts")
        elif self.family.endswith("_moe"):
            count = size("num_experts", "num_local_experts")
            width, step = (
                self.share("moe_intermediate_size"),
                size("decoder_sparse_step", default=1),
            )
            sparse = range(step - 1, layers, step)
            dense = sum(layer in sparse for layer in config.layer_numbers("mlp_only_layers"))
            sparse_layers, has_shared = len(sparse) - dense, self.family == "qwen2_moe"
            shared_width = self.share("shared_expert_intermediate_size") if has_shared else 0
        else:
            return None
        per_token = size("num_experts_per_tok")
        if per_token > count:
            raise config.error(
                "num_experts_per_tok", f"{per_token} is more than the {count} experts"
            )
        return Experts(sparse_layers, count, per_token, width, shared_width)


def left_out(config: ConfigFile, model: Architecture, cards: int, context: int) -> Iterator[str]:
    """What a server also does in a step, for which the farm has no op."""
    if cards > 1:
        yield "communication between cards"
    if model.experts:
        yield "routing (choosing experts, and sorting and combining their tokens)"
    yield from ("the embedding lookup", "writing the KV cache", "sampling", "the host")
    if isinstance(model.attention, LatentAttention) and model.attention.most_keys:
        yield "the indexer of sparse attention, and gathering the keys that it picks"
    window = config.get("sliding_window")
    is_qwen = model.model_type.startswith("qwen")  # its files name a window that is switched off
    if type(window) is int and window < context and config.flag("use_sliding_window", not is_qwen):
        yield "the sliding window (attention here reads every key)"
    if config.get("num_nextn_predict_layers"):
        yield "multi-token prediction"
    if config.is_nested or config.get("vision_config"):
        yield "encoders of images or sound"
