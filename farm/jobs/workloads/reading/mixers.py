"""Recognises the parts that mix tokens: the kinds of attention, the indexer and the delta rule.

A reader goes by the library's usual names for matrices and by whether their shapes agree. It gives
None for a part that it cannot account for, whose products are then timed alone.
"""

import re
from dataclasses import dataclass
from typing import Any, Literal

from farm.jobs.workloads.architecture import (
    CompressedAttention,
    DeltaRule,
    GroupedAttention,
    Indexer,
    LatentAttention,
    Reach,
)
from farm.jobs.workloads.config_file import ConfigKeys
from farm.jobs.workloads.reading.parts import Part


@dataclass(frozen=True)
class Context:
    """What the model says of the layer that is being read."""

    file: ConfigKeys
    config: Any  # the layer's own settings
    kind: str  # such as sliding_attention
    hidden_size: int
    is_encoder: bool

    def setting(self, *names: str) -> int:
        values = (getattr(self.config, name, None) for name in names)
        return next((value for value in values if type(value) is int), 0)


def _named(*names: str) -> str:
    """Some models wrap their matrices in one more module."""
    return rf"((self|attn|attention|output)\.)?({'|'.join(names)})(\.linear)?"


_Q = _named("q_proj", "q_gate_proj", "query", "query_proj", "q_lin", "q", "Wq")
_K = _named("k_proj", "key", "key_proj", "k_lin", "k", "Wk")
_V = _named("v_proj", "value", "value_proj", "v_lin", "v", "Wv")
QK_NORM = re.compile(r".*\.(q|k|qk)_(layer)?norm")
_QKV = _named("qkv_proj", "query_key_value", "c_attn", "Wqkv")
_OUT = _named("o_proj", "out_proj", "dense", "c_proj", "out_lin", "o", "Wo")
_GATE = "g_proj|gate_proj|output_gate"
_HEAD_SIZE = ("head_dim", "attention_head_size", "head_size")


def _is_softmax_attention(part: Part, context: Context) -> bool:
    is_other = context.kind == "linear_attention" or re.search("Lightning|Delta|Cross", part.kind)
    return "Attention" in part.kind and not is_other


def _reach(part: Part, context: Context) -> Reach:
    flags = [one.sizes["is_causal"] for one in part.walk() if "is_causal" in one.sizes]
    is_causal = all(flags) and not context.is_encoder
    if context.kind == "chunked_attention":
        return Reach(is_causal, chunk=context.setting("attention_chunk_size"))
    has_window = "sliding" in context.kind or "compressed" in context.kind
    window = part.size("sliding_window") or context.setting("sliding_window")
    if any(one.sizes.get("attention_type") == "local" for one in part.walk()):
        has_window, window = True, context.setting("window_size")
    return Reach(is_causal, max(0, window) * has_window, picked=context.setting("index_topk"))


def grouped_attention(part: Part, context: Context) -> GroupedAttention | None:
    q, k, v, qkv, out = map(part.find, (_Q, _K, _V, _QKV, _OUT))
    first = q or qkv
    if not (_is_softmax_attention(part, context) and first and out):
        return None
    head_size = (
        next(filter(None, (one.size(*_HEAD_SIZE) for one in part.walk())), 0)
        or context.setting("head_dim")
        or context.hidden_size // max(1, context.setting("num_attention_heads"))
    )
    v_size = part.size("v_head_dim") or head_size
    heads = out.k // v_size
    if qkv:
        kv_heads = (qkv.n - heads * head_size) // (head_size + v_size)
    else:
        kv_heads = k.n // head_size if k else heads // (part.size("num_key_value_groups") or 1)
    if kv_heads > 0 and heads % kv_heads:
        message = f"{kv_heads} does not divide num_attention_heads, {heads}"
        raise context.file.error("num_key_value_heads", message)
    gate = part.find(_GATE)
    inputs = [matrix for matrix in (q, k, v, qkv, gate) if matrix]
    projects_k, projects_v = bool(k or qkv), bool(v or qkv)
    width = heads * head_size + kv_heads * (head_size * projects_k + v_size * projects_v)
    gate_width = sum(matrix.n for matrix in inputs) - width
    if (
        min(heads, kv_heads) < 1
        or gate_width not in (0, heads, heads * v_size)
        or {out.n, *(matrix.k for matrix in inputs)} != {context.hidden_size}
    ):
        return None
    part.remove(*inputs, out)
    return GroupedAttention(
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        v_size=v_size,
        projects_k=projects_k,
        projects_v=projects_v,
        gate_size=gate_width // heads,
        has_qkv_bias=first.has_bias,
        has_out_bias=out.has_bias,
        qk_norm=_qk_norm(part, head_size),
        rotary_size=_rotary_size(part, context, head_size),
        reach=_reach(part, context),
    )


def _qk_norm(part: Part, head_size: int) -> Literal["each head", "all heads"] | None:
    for norm in part.parts:
        if norm.norm_size is not None and QK_NORM.fullmatch(norm.name):
            return "each head" if norm.norm_size in (0, head_size) else "all heads"
    return None


def _rotary_size(part: Part, context: Context, head_size: int) -> int:
    rope = getattr(context.config, "rope_parameters", None)
    if not part.sizes.get("use_rope", True) or getattr(context.config, "alibi", False):
        return 0
    if not isinstance(rope, dict):
        return min(head_size, context.setting("rotary_dim"))
    share = (rope.get(context.kind) or rope).get("partial_rotary_factor") or 1
    if type(share) not in (int, float) or not 0 < share <= 1:
        raise context.file.error("partial_rotary_factor", "expected a number from 0 to 1")
    return int(head_size * share) // 2 * 2


def latent_attention(part: Part, context: Context) -> LatentAttention | None:
    names = ("q_a_proj", "q_b_proj|q_proj", "kv_a_proj_with_mqa", "kv_b_proj", "o_proj")
    q_a, q, kv_a, kv_b, out = map(part.find, names)
    v_size = part.size("v_head_dim")
    if not (q and kv_a and kv_b and out and v_size and out.k >= v_size):
        return None
    heads, rope_size = out.k // v_size, kv_a.n - kv_b.k
    plain_size = kv_b.n // heads - v_size
    if q.n != heads * (plain_size + rope_size):
        return None
    part.remove(q_a, q, kv_a, kv_b, out)
    q_rank = q_a.n if q_a else 0
    reach = _reach(part, context)
    return LatentAttention(heads, q_rank, kv_b.k, plain_size, rope_size, v_size, reach)


def compressed_attention(part: Part, context: Context) -> CompressedAttention | None:
    names = ("q_a_proj", "q_b_proj", "kv_proj", "o_a_proj", "o_b_proj")
    q_a, q_b, kv, out_a, out_b = map(part.find, names)
    if not (q_a and q_b and kv and out_a and out_b):
        return None
    part.remove(q_a, q_b, kv, out_a, out_b)
    inner = list(part.walk())
    reach = _reach(part, context)
    return CompressedAttention(
        heads=q_b.n // kv.n,
        head_size=kv.n,
        q_rank=q_a.n,
        out_groups=out_a.groups,
        out_rank=out_a.n,
        tokens_per_key=max(one.size("compress_rate") for one in inner),
        reach=Reach(window=reach.window, picked=max(one.size("index_topk") for one in inner)),
    )


def indexer(part: Part, context: Context) -> Indexer | None:
    """Its projections stay in the part, to be timed as they are."""
    sizes = part.size("n_heads", "num_heads"), part.size("head_dim"), part.size("index_topk")
    if not (part.kind.endswith("Indexer") and all(sizes)):
        return None
    return Indexer(*sizes, tokens_per_key=part.size("compress_rate") or 1)


def delta_rule(part: Part, context: Context) -> DeltaRule | None:
    names = ("num_v_heads", "num_k_heads", "head_k_dim", "head_v_dim", "conv_kernel_size")
    rule = DeltaRule(*map(part.size, names))
    # Q, K, V, the output's gate, and each head's decay and step go in, and the heads come out.
    width = 2 * rule.key_heads * rule.key_size + rule.heads * (3 * rule.v_size + 2)
    matrices = part.all_matrices()
    weights = sum(matrix.k * matrix.n for matrix in matrices)
    if not part.kind.endswith("GatedDeltaNet") or weights != context.hidden_size * width:
        return None
    part.remove(*matrices)
    part.parts.clear()  # its convolution and its norm
    return rule
