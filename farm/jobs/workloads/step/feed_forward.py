"""The launches of feed-forward blocks and of experts, with what the experts' cards exchange."""

from farm.base.errors import InputError
from farm.device_sim.scalars import ceil_div
from farm.jobs.workloads.architecture import Experts, FeedForward, Router
from farm.jobs.workloads.step.card import Card

_GATED = {"silu": "swiglu", "gelu": "geglu", "relu": "swiglu"}


def feed_forward(card: Card, block: FeedForward) -> None:
    rows, hidden, prefix = card.rows, card.model.hidden_size, "shared_" * block.is_shared
    width = card.share(block.width, "the shared expert's width" if prefix else "intermediate_size")
    up_name = prefix + "gate_" * block.is_gated + "up_proj"
    card.project(up_name, [rows, hidden, width * (1 + block.is_gated)], bias=block.has_bias)
    _activate(card, prefix, block, rows, width)
    card.project(f"{prefix}down_proj", [rows, width, hidden], bias=block.has_bias)
    if block.is_shared:
        card.launch("shared_add", "add", [rows, hidden])


def _activate(card: Card, prefix: str, block: FeedForward | Experts, rows: int, width: int) -> None:
    op = _GATED[block.activation] if block.is_gated else block.activation
    card.launch(prefix + op, op, [rows, width * (1 + block.is_gated)])
    card.quantise(prefix + op, rows, width)


def router(card: Card, block: Router) -> None:
    shape = [card.rows, card.model.hidden_size, block.choices]
    card.launch("router", "matmul", shape, "float32" * block.is_float32, b_trans=True)


def experts(card: Card, block: Experts) -> None:
    """With --ep, a card has fewer experts. Only cards of --tp that are left over split them."""
    tp, ep = card.serving.tp, card.serving.ep
    if block.per_token > block.count:
        raise InputError(
            f"num_experts_per_tok: {block.per_token} is more than the {block.count} experts"
        )
    if block.count % ep:
        raise InputError(f"--ep {ep} does not divide the model's {block.count} experts")
    splits = ceil_div(tp, ep)
    if block.width % splits:
        raise InputError(f"the experts' width: {splits} cards of --tp do not divide {block.width}")
    width, count = block.width // splits, block.count // ep
    # Each group of --tp cards has requests of its own, and all groups send to the same experts.
    routed = ceil_div(card.rows * block.per_token, min(tp, ep))
    # One token's experts all differ. Those of several tokens sometimes coincide.
    is_one_token = card.rows == 1 and ep <= tp
    weights = {"group_sizes": "even" if is_one_token else "random", **card.quantised}

    sent = [routed, block.in_size]
    if ep > 1:
        card.launch("dispatch", "all_to_all", sent, "int8" * card.quantises_inputs, cards=ep)
    up_name = "experts_" + "gate_" * block.is_gated + "up_proj"
    up_shape = [count, routed, block.in_size, width * (1 + block.is_gated)]
    is_fused = block.is_gated and block.activation == "silu"
    card.launch(up_name, "grouped_matmul", up_shape, swiglu=is_fused, **weights)
    if is_fused:
        card.quantise("experts_swiglu", routed, width)
    else:
        _activate(card, "experts_", block, routed, width)
    down_shape = [count, routed, width, block.in_size]
    card.launch("experts_down_proj", "grouped_matmul", down_shape, **weights)
    if ep > 1:
        card.launch("combine", "all_to_all", sent, cards=ep)
