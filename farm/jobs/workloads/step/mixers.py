"""The launches of attention of each kind, of its indexer and of the gated delta rule."""

from collections.abc import Iterator
from typing import Any

from farm.jobs.workloads.architecture import (
    CompressedAttention,
    DeltaRule,
    GroupedAttention,
    Indexer,
    LatentAttention,
    Reach,
)
from farm.jobs.workloads.step.card import Card, Requests

PAGE_SIZE = 128  # keys in a page of the cache, as servers on these chips have it
_HEADS = "num_attention_heads"


def grouped_attention(card: Card, block: GroupedAttention) -> None:
    rows, size, heads = card.rows, block.head_size, card.share(block.heads, _HEADS)
    is_copied = card.serving.tp % block.kv_heads == 0  # several cards then hold the same head
    kv_heads = 1 if is_copied else card.share(block.kv_heads, "num_key_value_heads")
    k_heads = kv_heads * block.projects_k
    width = heads * (size + block.gate_size) + k_heads * size
    width += kv_heads * block.v_size * block.projects_v
    card.project("qkv_proj", [rows, card.model.hidden_size, width], bias=block.has_qkv_bias)

    rotated = [rows, heads + k_heads, size]
    part = block.rotary_size % size  # 0 stands for the whole head
    if block.qk_norm == "each head" and block.rotary_size:
        card.launch("qk_norm_rope", "qk_norm_rope", rotated, kv_heads=k_heads, rotary_size=part)
    else:
        for name, count in (("q_norm", heads), ("k_norm", k_heads)):
            if block.qk_norm and count:
                each = block.qk_norm == "each head"
                card.launch(
                    name, "rms_norm", [rows * count, size] if each else [rows, count * size]
                )
        if block.rotary_size:
            card.launch("rope", "rope", [*rotated[:2], block.rotary_size])

    # A request's first step has all its keys at hand, and does not read them from the cache.
    _attend(
        card,
        block.reach,
        heads,
        size,
        page_size=PAGE_SIZE * (card.requests.context > card.requests.tokens),
        kv_heads=kv_heads if kv_heads < heads else None,
        v_size=block.v_size if block.v_size != size else None,
    )
    card.keep(_cached_keys(card, block.reach) * k_heads * (size + block.v_size))
    if block.gate_size:  # a gate costs what SwiGLU does: a sigmoid and two products
        card.launch("attention_gate", "swiglu", [rows, 2 * heads * block.v_size])
    _project_out(card, "o_proj", heads * block.v_size, block.has_out_bias)


def latent_attention(card: Card, block: LatentAttention) -> None:
    rows, heads, requests = card.rows, card.share(block.heads, _HEADS), card.requests
    head_size, cached = block.plain_size + block.rope_size, block.kv_rank + block.rope_size
    first_width = (block.q_rank or heads * head_size) + cached
    card.project("qkv_a_proj", [rows, card.model.hidden_size, first_width])
    if block.q_rank:
        card.norm_for_product("q_a_norm", block.q_rank)
        card.project("q_b_proj", [rows, block.q_rank, heads * head_size])
    card.launch("kv_a_norm", "rms_norm", [rows, block.kv_rank])
    if block.rope_size:
        card.launch("rope", "rope", [rows, heads + 1, block.rope_size])
    # Each query of sparse attention has its own keys, which only the folded heads can share.
    if 0 < block.reach.picked < requests.context or _folds(block, requests):
        card.launch("q_up", "matmul", [heads, rows, block.plain_size, block.kv_rank])
        cache = {"kv_heads": 1, "v_size": block.kv_rank, "v_in_k": True, "page_size": PAGE_SIZE}
        _attend(card, block.reach, heads, cached, **cache)
        card.launch("v_up", "matmul", [heads, rows, block.kv_rank, block.v_size])
    else:
        keys = requests.batch * requests.context
        card.quantise("kv_a", keys, block.kv_rank)
        card.project("kv_b_proj", [keys, block.kv_rank, heads * (block.plain_size + block.v_size)])
        _attend(card, block.reach, heads, head_size, v_size=block.v_size)
    card.keep(_cached_keys(card, block.reach) * cached)
    _project_out(card, "o_proj", heads * block.v_size)


def _folds(block: LatentAttention, requests: Requests) -> bool:
    """Projecting the few queries into the cache's space can be less work than projecting every
    key out of it, although attention then has wider heads."""
    tokens, context = requests.tokens, requests.context
    projected = block.plain_size + block.v_size
    saved = (context - tokens) * block.kv_rank * projected
    return tokens == 1 or saved > tokens * context * (2 * block.kv_rank - projected)


def compressed_attention(card: Card, block: CompressedAttention) -> None:
    rows, requests, size = card.rows, card.requests, block.head_size
    heads, groups = card.share(block.heads, _HEADS), card.share(block.out_groups, "o_groups")
    card.project("qkv_a_proj", [rows, card.model.hidden_size, block.q_rank + size])
    card.norm_for_product("q_a_norm", block.q_rank)
    card.project("q_b_proj", [rows, block.q_rank, heads * size])
    card.launch("qk_norm_rope", "qk_norm_rope", [rows, heads + 1, size], kv_heads=1)
    cache: dict[str, Any] = {"kv_heads": 1, "v_in_k": True, "page_size": PAGE_SIZE}
    if run := block.tokens_per_key:
        older = requests.mean_keys(block.reach.picked * run or requests.context) // run
        keys = requests.mean_keys(block.reach.window) + older
        card.launch(
            "attention", "attention", [requests.batch, heads, requests.tokens, keys, size], **cache
        )
        card.keep(requests.context // run * size)
    else:
        _attend(card, block.reach, heads, size, **cache)
    card.keep(_cached_keys(card, block.reach) * size)
    card.launch("o_a_proj", "matmul", [groups, rows, heads // groups * size, block.out_rank])
    _project_out(card, "o_b_proj", groups * block.out_rank)


def indexer(card: Card, block: Indexer) -> None:
    requests, run = card.requests, block.tokens_per_key
    card.keep(requests.context // run * block.head_size)
    # The op's mask knows nothing of compressed keys, so those get the mean query's number.
    keys = requests.context if run == 1 else requests.mean_keys(requests.context) // run
    if keys:
        shape = [requests.batch, block.heads, requests.tokens, keys, block.head_size]
        is_causal = requests.tokens > 1 and run == 1
        card.launch("indexer", "indexer", shape, top_k=block.picked, causal=is_causal)


def delta_rule(card: Card, block: DeltaRule) -> None:
    rows, hidden, requests = card.rows, card.model.hidden_size, card.requests
    heads = card.share(block.heads, "linear_num_value_heads")
    key_heads = card.share(block.key_heads, "linear_num_key_heads")
    v_width = heads * block.v_size
    mixed_width = 2 * key_heads * block.key_size + v_width
    card.project("linear_qkvz_proj", [rows, hidden, mixed_width + v_width])
    card.launch("linear_ba_proj", "matmul", [rows, hidden, 2 * heads], b_trans=True)
    shape = [requests.batch, requests.tokens, mixed_width]
    card.launch("linear_conv", "causal_conv", shape, width=block.conv_width)
    shape = [requests.batch, heads, requests.tokens, block.key_size, block.v_size]
    card.launch("delta_rule", "gated_delta_rule", shape, key_heads=key_heads % heads)
    card.keep(v_width * block.key_size, "float32")
    card.launch("linear_norm", "rms_norm", [rows * heads, block.v_size])
    card.launch("linear_gate", "swiglu", [rows, 2 * v_width])
    _project_out(card, "linear_out_proj", v_width)


def _project_out(card: Card, name: str, width: int, has_bias: bool = False) -> None:
    card.quantise("attention", card.rows, width)
    card.project(name, [card.rows, width, card.model.hidden_size], bias=has_bias)


def _cached_keys(card: Card, reach: Reach) -> int:
    context = card.requests.context
    return min(context, reach.window or reach.chunk or context) * reach.is_causal


def _attend(card: Card, reach: Reach, heads: int, head_size: int, **params: Any) -> None:
    for piece in _chunks(card.requests, reach.chunk):
        keys, is_masked, window = piece.context, reach.is_causal and piece.tokens > 1, 0
        if 0 < reach.picked < keys:  # the keys that were picked for a query need no mask
            keys, is_masked = piece.mean_keys(reach.picked), False
        elif reach.window and not reach.is_causal:  # an encoder's window reaches both ways
            keys = min(keys, 2 * reach.window)
        elif 0 < reach.window < keys:  # a model's window counts the query's own key
            window = reach.window - 1
        shape = [piece.batch, heads, piece.tokens, keys, head_size]
        card.launch("attention", "attention", shape, causal=is_masked, window=window, **params)


def _chunks(requests: Requests, chunk: int) -> Iterator[Requests]:
    """Each chunk of a request attends as a request of its own. Whole ones share a launch."""
    if not chunk:
        yield requests
        return
    batch, tokens = requests.batch, requests.tokens
    if earlier := (requests.context - tokens) % chunk:
        first = min(tokens, chunk - earlier)
        yield Requests(batch, first, earlier + first)
        tokens -= first
    whole, last = divmod(tokens, chunk)
    if whole:
        yield Requests(batch * whole, chunk, chunk)
    if last:
        yield Requests(batch, last, last)
