"""A whole step: each layer's blocks, the norms and all-reduces between them, and the head."""

from collections.abc import Callable
from typing import Any

from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import ceil_div
from farm.jobs.workloads import architecture as blocks
from farm.jobs.workloads.architecture import Architecture, Layer, Projection
from farm.jobs.workloads.step import feed_forward, mixers
from farm.jobs.workloads.step.card import Card, Serving
from farm.ops import OPS

_LEAST_QUANTISED = 512  # narrower projections, such as gates, keep their float weights


def step_of(model: Architecture, serving: Serving) -> Card:
    card = Card(model, serving)
    for number, (layer, repeats) in enumerate(model.layers.items()):
        card.layer_kind = layer.kind
        if number == 0:  # the very first norm has no residual to add
            _layer(card, layer, is_first=True)
            repeats -= 1
        if repeats:
            card.repeats = repeats
            _layer(card, layer, is_first=False)
    card.repeats, card.layer_kind = 1, ""
    if model.ends.has_norm:
        _residual_norm(card, quantises=False)
    for rows, projections in (
        (card.rows, model.ends.per_token),
        (card.requests.batch, model.ends.per_request),
    ):
        for one in projections:
            n = ceil_div(one.n, serving.tp) if one.split else one.n  # servers pad the vocabulary
            card.launch(_name(one), "matmul", _shape(one, rows, one.k, n), b_trans=True)
    return card


def weight_bytes(card: Card) -> int:
    """The bytes of the card's matrices with their scales, and of its share of the embeddings."""
    products = sum(
        launch.count * operand.size_bytes
        for launch in card.launches
        if OPS[launch.op].is_product
        for operand in OPS[launch.op].inputs(launch.case())
        if operand.name in ("b", "b_scale")
    )
    looked_up = ceil_div(card.model.ends.looked_up_weights, card.serving.tp)
    return products + looked_up * DTYPES[card.model.dtype].size_bytes


def _layer(card: Card, layer: Layer, is_first: bool) -> None:
    """A layer has a branch for each mixer and feed-forward block, and experts run beside those."""

    def count(kind: Any) -> int:
        return sum(isinstance(block, kind) for block in layer.blocks)

    has_experts, mixer_count = bool(count(blocks.Experts)), count(blocks.Mixer)
    fed_count = max(count(blocks.FeedForward), has_experts)
    for number in range(max(layer.norms, 1)):
        is_branch = number < max(mixer_count + fed_count, 1)
        if number == 0 and is_first:
            _norm(card, "first_norm", adds=False, quantises=card.quantises_inputs)
        elif is_branch:
            # The router reads floats, so the norm before the experts is not fused.
            is_routed = has_experts and number >= mixer_count
            _residual_norm(card, quantises=card.quantises_inputs and not is_routed)
        else:
            _norm(card, "extra_norm", adds=False, quantises=False)
    if has_experts:
        card.quantise("hidden", card.rows, card.model.hidden_size)
    for block in layer.blocks:
        if launch := _LAUNCHERS.get(type(block)):
            launch(card, block)
    for _ in range(mixer_count + fed_count):
        card.all_reduce()


def _residual_norm(card: Card, quantises: bool) -> None:
    """Most keep their name under --quant, as `farm compare` matches sweeps by it."""
    name = "residual_norm" if quantises == card.quantises_inputs else "float_norm"
    _norm(card, name, adds=True, quantises=quantises)


def _norm(card: Card, name: str, *, adds: bool, quantises: bool) -> None:
    shape = [card.rows, card.model.hidden_size]
    if card.model.has_rms_norms:
        card.launch(name, "add_" * adds + "rms_norm" + "_quant" * quantises, shape)
        return
    if adds:
        card.launch("residual_add", "add", shape)
    card.launch("norm", "layer_norm", shape)
    if quantises:
        card.quantise("hidden", *shape)


def _projection(card: Card, one: Projection) -> None:
    """A product that no other block accounts for is divided as `transformers` plans it."""
    tp, k, n = card.serving.tp, one.k, one.n
    if one.split == "n" and n % tp == 0:
        n //= tp
    elif one.split == "k" and k % tp == 0:
        k //= tp
        card.all_reduce()
    shape = _shape(one, card.rows, k, n)
    if one.groups == 1 and min(one.k, one.n) >= _LEAST_QUANTISED:
        card.project(_name(one), shape, bias=one.has_bias)
    else:
        card.launch(_name(one), "matmul", shape, b_trans=True)


def _shape(one: Projection, rows: int, k: int, n: int) -> list[int]:
    return [one.groups] * (one.groups > 1) + [rows, k, n]


def _name(one: Projection) -> str:
    return one.name.removeprefix("self_attn.").removeprefix("mlp.").replace(".", "_")


_LAUNCHERS: dict[type, Callable[[Card, Any], None]] = {
    blocks.GroupedAttention: mixers.grouped_attention,
    blocks.LatentAttention: mixers.latent_attention,
    blocks.CompressedAttention: mixers.compressed_attention,
    blocks.Indexer: mixers.indexer,
    blocks.DeltaRule: mixers.delta_rule,
    blocks.FeedForward: feed_forward.feed_forward,
    blocks.Router: feed_forward.router,
    blocks.Experts: feed_forward.experts,
    blocks.Projection: _projection,
}
