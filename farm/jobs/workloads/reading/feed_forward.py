"""Recognises feed-forward blocks, experts and their router, by the shapes of their matrices."""

import re

from farm.jobs.workloads.architecture import Activation, Experts, FeedForward, Router
from farm.jobs.workloads.reading.mixers import Context
from farm.jobs.workloads.reading.parts import Part

_PER_TOKEN = ("num_experts_per_tok", "top_k_experts", "moe_topk", "moe_k")


def feed_forward(part: Part, context: Context) -> FeedForward | None:
    """One or two matrices widen the hidden state, and one narrows it again."""
    is_named_so = re.search("MLP|Mlp|FFN|FeedForward|GLU", part.kind) or not part.name
    matrices = part.all_matrices()
    if not is_named_so or len(matrices) > 3 or part.has_convolution():
        return None
    for down in reversed(matrices):
        ups = [matrix for matrix in matrices if matrix is not down]
        width = sum(up.n for up in ups)
        if (
            width in (down.k, 2 * down.k)
            and {down.n, *(up.k for up in ups)} == {context.hidden_size}
            and all(matrix.groups == 1 for matrix in matrices)
        ):
            part.remove(*matrices)
            is_shared = "shared_expert" in part.name
            activation = _activation(part, context)
            return FeedForward(down.k, width > down.k, activation, down.has_bias, is_shared)
    return None


def experts(part: Part, holder: Part, context: Context) -> Experts | None:
    """The experts' matrices are stacked, as inputs by outputs in some models and not in others."""
    up, down = part.find("(gate_)?up_proj"), part.find("down_proj")
    if not re.search(r"(^|\.)experts$", part.name):
        return None
    if not (up and down):
        return _joined_experts(part, holder, context)
    layouts = [(up.k, up.n, down.k, down.n), (up.n, up.k, down.n, down.k)]
    layouts.sort(key=lambda sizes: sizes[0] != context.hidden_size)
    per_token = max(one.size("top_k") for one in holder.walk()) or context.setting(*_PER_TOKEN)
    for in_size, up_width, width, out_size in layouts:
        if in_size == out_size and up_width in (width, 2 * width):
            if not per_token:
                raise context.file.error(_PER_TOKEN[0], "the key is missing, and experts need it")
            part.remove(up, down)
            activation = _activation(part, context)
            return Experts(down.groups, per_token, in_size, width, up_width > width, activation)
    return None


def _joined_experts(part: Part, holder: Part, context: Context) -> Experts | None:
    """Each of three matrices may also hold all the experts' rows, one expert after another."""
    count, matrices = max(one.size("moe_num_experts") for one in part.walk()), part.all_matrices()
    shapes = [(matrix.k, matrix.n) for matrix in matrices]
    if not (count and shapes and holder.size("top_k")) or shapes != shapes[:1] * 3:
        return None
    part.remove(*matrices)
    in_size, rows = shapes[0]
    activation = _activation(part, context)
    return Experts(count, holder.size("top_k"), in_size, rows // count, True, activation)


def router(holder: Part, context: Context) -> Router | None:
    matrix = holder.find(r"(gate|router)(\.\w+)?")
    if not matrix or matrix.k != context.hidden_size:
        return None
    holder.remove(matrix)
    # Servers keep the router in float32 for DeepSeek's kind of mixture, which has this key.
    return Router(matrix.n, is_float32="n_routed_experts" in vars(context.config))


def _activation(part: Part, context: Context) -> Activation:
    """The farm's op of the nearest cost, for the function that the part or the settings name."""
    keys = ("hidden_act", "hidden_activation", "activation_function", "activation")
    names = [one.kind for one in part.parts] + [getattr(context.config, key, "") for key in keys]
    for name in map(str.lower, map(str, names)):
        if "gelu" in name or "relu" in name:
            return "gelu" if "gelu" in name else "relu"
        if "silu" in name:
            break
    return "silu"
