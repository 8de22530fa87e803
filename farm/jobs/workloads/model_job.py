"""From a model's `config.json` and the requests that it serves, to a job."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from farm.base.errors import InputError
from farm.base.text import counted
from farm.device_sim import Profile, load_profile
from farm.jobs.model import MAX_COUNT
from farm.jobs.values import MAX_SIZE, whole_number
from farm.jobs.workloads import naming
from farm.jobs.workloads.architecture import Architecture, Attention, Experts, Indexer, Untimed
from farm.jobs.workloads.config_file import ConfigKeys, language_keys
from farm.jobs.workloads.job_file import Workload, device_in_job, workload_of
from farm.jobs.workloads.step.card import Card, Requests, Serving
from farm.jobs.workloads.step.layers import step_of, weight_bytes
from farm.kernels.kernel import DEFAULT_DEVICE
from farm.ops.params import one_of
from farm.ops.products.matmul_product import WEIGHT_BITS

DECODING_CONTEXT = 4096  # keys of each request, unless the user says otherwise
ENCODED_TOKENS = 512  # and an encoder's tokens


@dataclass(frozen=True, kw_only=True)
class StepOptions:
    """The options of `farm workload` that describe a step, as the user gave them."""

    tp: int = 1
    ep: int = 1
    batch: int = 1
    tokens: int | None = None
    context: int | None = None
    quant: str | None = None


def model_workload(
    path: Path, options: StepOptions, device: str | Path | None, target: str | None
) -> Workload:
    """The job for one step on one card. `path` is a `config.json`, or its folder."""
    options = _checked(options)
    given_device = os.path.expanduser(device or DEFAULT_DEVICE)
    profile = load_profile(given_device)
    file = language_keys(path / "config.json" if os.path.isdir(path) else path)
    from farm.jobs.workloads.reading.layers import read_architecture  # it takes seconds to load

    model = read_architecture(file)
    serving = Serving(_requests(options, model), options.tp, options.ep, options.quant)
    card = _card(file, model, serving)
    title, held_bytes = naming.model_title(file, model), weight_bytes(card)
    return workload_of(
        card.launches,
        name=naming.job_name(title, model, serving, profile.name if device else None, target),
        device=device_in_job(profile, given_device),
        about=_about(title, card, held_bytes),
        left_out=_left_out(file, model),
        untimed=_untimed(model),
        notes=_warnings(file, card, held_bytes, profile),
        remarks=_remarks(model),
        target=target,
    )


def _checked(options: StepOptions) -> StepOptions:
    def checked(name: str, value: object) -> object:
        try:
            if name == "quant":
                scheme = one_of("none", *WEIGHT_BITS)(value)
                return None if scheme == "none" else scheme
            return whole_number(value)
        except InputError as error:
            raise InputError(f"--{name}: {error}") from None

    given = {name: value for name, value in vars(options).items() if value not in (None, "")}
    options = StepOptions(**{name: checked(name, value) for name, value in given.items()})  # type: ignore[arg-type]
    if options.tp % options.ep and options.ep % options.tp:
        raise InputError(
            f"--ep {options.ep} is neither a multiple nor a divisor of --tp {options.tp}; the "
            "cards of a layer either share their experts out, or join other such groups to do so"
        )
    if options.context and options.tokens and options.context < options.tokens:
        raise InputError(
            f"--context {options.context} is less than --tokens {options.tokens}; a request's "
            "keys include those of its new tokens"
        )
    return options


def _requests(options: StepOptions, model: Architecture) -> Requests:
    if not model.is_encoder:
        tokens = options.tokens or 1
        context = options.context or (DECODING_CONTEXT if tokens == 1 else tokens)
        return Requests(options.batch, tokens, context)
    usual = min(ENCODED_TOKENS, model.longest_request or ENCODED_TOKENS)
    tokens = options.tokens or options.context or usual
    if (options.context or tokens) != tokens:
        raise InputError(
            f"--context: {model.model_type} is an encoder, which has no cache; give only --tokens"
        )
    return Requests(options.batch, tokens, tokens)


def _card(file: ConfigKeys, model: Architecture, serving: Serving) -> Card:
    """Refuses a step whose job `farm submit` would refuse."""
    if serving.ep > 1 and not model.has(Experts):
        raise InputError(f"--ep deals out experts, but {file.path} has none; use --tp")
    try:
        card = step_of(model, serving)
    except InputError as error:
        raise InputError(f"{file.path}: {error}") from None
    for launch in card.launches:
        place = f"{file.path}: the step"
        if max(launch.shape) > MAX_SIZE or launch.count > MAX_COUNT:
            raise InputError(
                f"{place} is too large: {launch.name}: {list(launch.shape)}, "
                f"{launch.count:,} times, is past a job's limits"
            )
        try:
            whole_number(min(launch.shape))
            launch.case()
        except InputError as error:
            raise InputError(f"{place} cannot be timed: {launch.name}: {error}") from None
    return card


def _about(title: str, card: Card, held_bytes: int) -> str:
    model, serving, requests = card.model, card.serving, card.requests
    cards = max(serving.tp, serving.ep)
    whose = f" for each group of {counted(serving.tp, 'card')}" * (serving.ep > serving.tp)
    return (
        f"One {naming.phase(model, serving)} step of {title} ({model.model_type}, "
        f"{counted(model.layers.total(), 'layer')}, {naming.billions(model.weights)} billion "
        f"weights) on {'one card' if cards == 1 else f'one of {cards} cards'}, in "
        f"{serving.scheme or model.dtype}: {counted(requests.batch, 'request')}{whose}, with "
        f"{counted(requests.tokens, 'new token')} and {counted(requests.context, 'key')} each. "
        f"The card holds {_gib(held_bytes)} of weights and {_gib(card.cache_bytes)} of "
        "cache."
    )


def _untimed(model: Architecture) -> Iterator[str]:
    layers = Counter[str]()
    for layer, repeats in model.layers.items():
        layers.update({one.name: repeats for one in layer.blocks if isinstance(one, Untimed)})
    yield from (f"{name} in {counted(count, 'layer')}" for name, count in layers.items())
    if model.ends.has_layers:
        yield "the layers outside the model's main list"
    if _is_sparse(model) and not model.has(Indexer) and not layers:
        yield "the indexer of sparse attention"


def _is_sparse(model: Architecture) -> bool:
    return any(isinstance(one, Attention) and one.reach.picked for one in model.blocks)


def _left_out(file: ConfigKeys, model: Architecture) -> Iterator[str]:
    """The small work that a server does around the layers."""
    if model.has(Experts):
        yield "routing (choosing experts, and sorting and combining their tokens)"
    if _is_sparse(model):
        yield "gathering the keys that sparse attention picks"
    yield "the embedding lookup"
    if not model.is_encoder:
        yield from ("writing the KV cache", "sampling")
    yield "the host"
    if file.get("num_nextn_predict_layers") or file.get("mtp_num_hidden_layers"):
        yield "multi-token prediction"
    if file.outer or file.get("vision_config"):
        yield "encoders of images or sound"


def _remarks(model: Architecture) -> Iterator[str]:
    if model.assumed:
        sizes = ", ".join(f"{key} {size:,}" for key, size in model.assumed)
        yield f"The file leaves these to transformers, as a server would: {sizes}."


def _warnings(file: ConfigKeys, card: Card, held_bytes: int, profile: Profile) -> Iterator[str]:
    if held_bytes + card.cache_bytes > profile.memory_bytes:
        yield (
            f"The weights ({_gib(held_bytes)}) and the cache ({_gib(card.cache_bytes)}) "
            f"exceed the memory of one {profile.name} ({_gib(profile.memory_bytes)}). "
            f"Raise --tp{' or --ep' * card.model.has(Experts)}, use --quant, or lower --batch or "
            "--context."
        )
    model = card.model
    if model.unknown_classes:
        yield (
            f"transformers has no {model.unknown_classes[0]}, so this is a plain "
            f"{model.model_type} model. Whatever its own code changes is not timed."
        )
    if type(every := file.get("moe_layer_freq")) is int and every > 1:
        yield "transformers does not follow moe_layer_freq, so too many layers have experts."
    if file.get("quantization_config") and not card.serving.scheme:
        yield (
            f"The model's quantization_config is not followed: this step is timed in "
            f"{card.model.dtype}. --quant takes {', '.join(WEIGHT_BITS)}; FP8 is not modelled."
        )


def _gib(size_bytes: int) -> str:
    return f"{size_bytes / 2**30:,.1f} GiB"
