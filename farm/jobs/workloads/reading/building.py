"""Has `transformers` build a model on the meta device, where weights have shapes but no memory.

Nothing is fetched and no code of the model's makers runs: the hub is offline meanwhile, only the
library's own classes are built, and they never see the keys that name other code.
"""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import torch
import transformers
from huggingface_hub import constants as hub
from transformers.activations import ACT2CLS
from transformers.models.auto import modeling_auto
from transformers.models.auto.configuration_auto import CONFIG_MAPPING

from farm.base.errors import InputError
from farm.jobs.workloads.config_file import NESTS, ConfigKeys
from farm.jobs.workloads.reading.settings import settings_for

_DECODERS = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
_ENCODERS = {
    *modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    *modeling_auto.MODEL_FOR_TEXT_ENCODING_MAPPING_NAMES,
}
_TWINS = {"kimi_k2": "deepseek_v3"}  # the library knows this type only by its architecture


@dataclass(frozen=True)
class Built:
    config: Any
    model: transformers.PreTrainedModel
    is_encoder: bool
    is_as_named: bool  # the file's `architectures` names the model's class
    unknown_names: tuple[str, ...]  # those there that the library lacks


def build(file: ConfigKeys) -> Built:
    with _offline_and_quiet():
        config_class = _config_class(file)
        try:
            config = _config(config_class, settings_for(config_class, file))
            if config.is_encoder_decoder or not hasattr(config, "num_hidden_layers"):
                raise file.error(
                    "model_type",
                    f"{config.model_type} is not one stack of layers, but an encoder and a "
                    "decoder. Write its sweeps in a job, or give a profiler's file",
                )
            is_encoder = _is_encoder(config)
            model_class = _model_class(config, file, is_encoder)
            config._attn_implementation = "eager"
            with torch.device("meta"):
                model = model_class(config)
            names = _architecture_names(file)
            unknown = tuple(name for name in names if not hasattr(transformers, name))
            return Built(config, model, is_encoder, model_class.__name__ in names, unknown)
        except InputError:
            raise
        except Exception as error:  # the library has no one error for sizes that do not agree
            reason = " ".join(str(error.__cause__ or error).split())[:300]
            raise InputError(
                f"{file.path}: transformers {transformers.__version__} cannot build a "
                f"{config_class.model_type} model from these keys: {reason}"
            ) from None


@contextmanager
def _offline_and_quiet() -> Iterator[None]:
    """Merely importing some models asks the hub for fast kernels, and warns that they are missing.

    The hub reads its environment variable only once, and the caller may want it online afterwards.
    """
    level, was_offline = logging.root.manager.disable, hub.HF_HUB_OFFLINE
    logging.disable(logging.ERROR)
    hub.HF_HUB_OFFLINE = True
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        hub.HF_HUB_OFFLINE = was_offline
        logging.disable(level)


def _config(config_class: Any, settings: dict[str, Any]) -> Any:
    """Some classes refuse two things that change no weight: an activation that the library lacks,
    and heads that do not divide the hidden size although they have a size of their own."""
    if str(settings.get("hidden_act")) not in ACT2CLS:
        settings.pop("hidden_act", None)
    hidden_size, heads = settings.get("hidden_size"), settings.get("num_attention_heads")
    has_head_size = settings.get("head_dim") or settings.get("v_head_dim")
    if not (has_head_size and type(hidden_size) is type(heads) is int and hidden_size % heads):
        return config_class.from_dict(settings)
    config = config_class.from_dict(settings | {"hidden_size": hidden_size * heads})
    config.hidden_size = hidden_size
    return config


def _config_class(file: ConfigKeys) -> Any:
    """The class of the language model's settings, even if the file's type also reads images."""
    for config_class in _named_classes(file):
        while nest := next((key for key in NESTS if key in config_class.sub_configs), None):
            inner = config_class.sub_configs[nest]
            if inner is transformers.AutoConfig:
                inner = type(getattr(config_class(), nest))
            config_class = inner
        if "vocab_size" in config_class.__dataclass_fields__:
            return config_class
    model_type = file.get("model_type")
    if model_type is None:
        raise file.error("model_type", "the key is missing; is this a model's config.json?")
    # No near name is suggested, as it would be another architecture.
    raise file.error(
        "model_type",
        f"transformers {transformers.__version__} has no language model of the type "
        f"{str(model_type)[:80]!r}, and the farm runs no code that comes with a model. Try a later "
        "transformers, write the sweeps in a job, or give a profiler's file",
    )


def _named_classes(file: ConfigKeys) -> Iterator[Any]:
    model_type = file.keys.get("model_type")
    if (
        isinstance(model_type, str)
        and (kind := _TWINS.get(model_type, model_type)) in CONFIG_MAPPING
    ):
        yield CONFIG_MAPPING[kind]
    yield from (model.config_class for model in _architectures(file))
    # An outer class stands for its usual language model, which is not one that the file names.
    if file.outer and (not model_type or str(file.outer.get("model_type")) in str(model_type)):
        yield from _named_classes(file.outer)


def _architecture_names(file: ConfigKeys) -> list[str]:
    names = file.keys.get("architectures")
    return [str(name)[:80] for name in names[:8]] if isinstance(names, list) else []


def _architectures(file: ConfigKeys) -> Iterator[Any]:
    for name in _architecture_names(file):
        model = getattr(transformers, name, None)
        if isinstance(model, type) and getattr(model, "config_class", None):
            yield model


def _is_encoder(config: Any) -> bool:
    kind = config.model_type
    is_masked = kind in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    return (
        kind in _ENCODERS
        and (is_masked or kind not in _DECODERS)
        and not getattr(config, "is_decoder", False)
        and "text" not in kind
    )


def _model_class(config: Any, file: ConfigKeys, is_encoder: bool) -> Any:
    kind = type(config)
    for model in _architectures(file):
        if model.config_class is kind:
            return model
    if kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not is_encoder:
        return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[kind]
    if kind in transformers.MODEL_MAPPING:
        return transformers.MODEL_MAPPING[kind]
    # The language half of a model of several senses may be in no table.
    module = import_module(kind.__module__.replace(".configuration_", ".modeling_"))
    return next(
        model
        for name, model in vars(module).items()
        if re.search("(?<!PreTrained)Model$", name) and getattr(model, "config_class", None) is kind
    )
