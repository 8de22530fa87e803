"""Reads a built model into an Architecture. Every matrix ends up in exactly one block."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from farm.jobs.workloads.architecture import (
    Architecture,
    Attention,
    Block,
    Layer,
    Projection,
    Untimed,
)
from farm.jobs.workloads.config_file import ConfigKeys
from farm.jobs.workloads.reading import feed_forward, mixers
from farm.jobs.workloads.reading.building import Built, build
from farm.jobs.workloads.reading.ends import read_ends
from farm.jobs.workloads.reading.mixers import Context
from farm.jobs.workloads.reading.parts import Part, part_of
from farm.jobs.workloads.reading.settings import assumed_sizes

_READERS = (
    mixers.latent_attention,
    mixers.compressed_attention,
    mixers.grouped_attention,
    mixers.delta_rule,
    feed_forward.feed_forward,
)


def read_architecture(file: ConfigKeys) -> Architecture:
    built = build(file)
    config = built.config
    path, stack = _stack(built.model, file)
    widths = {size for weight in stack.parameters() for size in weight.shape}
    has_experts = any("experts" in name for name, _ in stack.named_parameters())
    assumed = tuple(assumed_sizes(config, file, widths, has_experts))
    # The library saves every key of a model, except where it is nested in another.
    if assumed and not (file.outer and file.outer.get("model_type")):
        raise file.error(assumed[0][0], f"the key is missing, and {config.model_type} needs it")
    layers = Counter(_layers(built, file, path, stack))
    blocks = [block for layer in layers for block in layer.blocks]
    is_causal = {block.reach.is_causal for block in blocks if isinstance(block, Attention)}
    is_encoder = built.is_encoder or is_causal == {False}
    has_rms_norms = any(re.search("RMS|Rms", type(one).__name__) for one in stack.modules())
    layer_weights = sum(weight.numel() for weight in stack.parameters())
    del stack[:]  # what remains of the model is its ends
    ends = read_ends(built, file, is_encoder)
    stored_dtype = file.get("dtype") or file.get("torch_dtype")
    return Architecture(
        model_type=config.model_type,
        dtype="float16" if stored_dtype == "float16" else "bfloat16",
        is_encoder=is_encoder,
        hidden_size=config.hidden_size,
        has_rms_norms=has_rms_norms,
        layers=layers,
        ends=ends,
        weights=layer_weights + ends.weights,
        longest_request=getattr(config, "max_position_embeddings", None) or 0,
        assumed=assumed,
        unknown_classes=built.unknown_names,
    )


def _stack(model: torch.nn.Module, file: ConfigKeys) -> tuple[str, torch.nn.ModuleList]:
    """The list of layers, and its path from the base model."""
    base: Any = model.base_model
    lists = [pair for pair in base.named_modules() if isinstance(pair[1], torch.nn.ModuleList)]
    if not lists:
        raise file.error("model_type", "transformers builds this model with no list of layers")
    return max(lists, key=lambda pair: sum(weight.numel() for weight in pair[1].parameters()))


def _layers(
    built: Built, file: ConfigKeys, path: str, stack: torch.nn.ModuleList
) -> Iterator[Layer]:
    config = built.config
    kinds = getattr(config, "layer_types", None) or ()
    # ALBERT runs each of its layers several times.
    repeats = config.num_hidden_layers // len(stack) if hasattr(config, "num_hidden_groups") else 1
    for number, module in enumerate(stack):
        own = config.per_layer_config[number] if number < config.num_hidden_layers else config
        usual = "sliding_attention" if getattr(own, "sliding_window", None) else "full_attention"
        kind = str(kinds[number]) if number < len(kinds) else usual
        context = Context(file, own, kind, config.hidden_size, built.is_encoder)
        part = part_of(module, config.base_model_tp_plan or {}, f"{path}.{number}")
        norms = _norms(part, config.hidden_size)
        yield from [Layer(kind, tuple(_blocks(part, context)), norms)] * repeats


def _norms(layer: Part, hidden_size: int) -> int:
    """A norm without weights has no size, but one that the layer holds itself spans the state."""
    return sum(
        one.norm_size == hidden_size or (one.norm_size == 0 and one in layer.parts)
        for one in layer.walk()
        if not mixers.QK_NORM.fullmatch(one.name)
    )


def _blocks(layer: Part, context: Context) -> Iterator[Block]:
    known: set[Part] = {layer}
    yield from _recognised(layer, context, known)
    # Some layers hold the matrices of their feed-forward block themselves.
    if block := feed_forward.feed_forward(layer, context):
        yield block
    yield from _rest(layer, known)


def _recognised(holder: Part, context: Context, known: set[Part]) -> Iterator[Block]:
    """The blocks that the farm has ops for. `known` gains the parts that they stand for."""
    for part in holder.parts:
        if experts := feed_forward.experts(part, holder, context):
            known.update((holder, part))
            yield from filter(None, (feed_forward.router(holder, context), experts))
            continue
        if indexer := mixers.indexer(part, context):
            known.update(part.walk())
            yield from _taken(part)
            yield indexer
            continue
        if block := next(filter(None, (read(part, context) for read in _READERS)), None):
            known.add(part)
            yield block
        if block and any(one.sizes.get("relative_attention") for one in part.walk()):
            yield Untimed(f"the relative positions of {part.kind}")
        yield from _recognised(part, context, known)
        if gate := holder.find("shared_expert_gate"):  # it scales the shared expert's output
            holder.remove(gate)
            yield gate


def _taken(part: Part) -> list[Projection]:
    matrices = part.all_matrices()
    part.remove(*matrices)
    return matrices


def _rest(part: Part, known: set[Part]) -> Iterator[Block]:
    """The products that no reader took, and the names of the work around them."""
    if known.isdisjoint(part.walk()):
        if part.all_matrices() or part.has_convolution():
            yield Untimed(part.kind)
            yield from map(_as_served, _taken(part))
        return
    if part.matrices and part in known:
        names = ", ".join(matrix.name.rpartition(".")[2] for matrix in part.matrices)
        yield Untimed(f"what {part.kind} does with {names}")
    elif part.matrices:
        yield Untimed(part.kind)
    yield from part.matrices
    for inner in part.parts:
        yield from _rest(inner, known)


def _as_served(matrix: Projection) -> Projection:
    """A server divides any mixer's heads, although the library's plan often leaves them whole."""
    if re.search(r"\.(in|qkv|[qkv])_proj$", matrix.name):
        return replace(matrix, split="n")
    return replace(matrix, split="k") if re.search(r"\.(out|o)_proj$", matrix.name) else matrix
