"""The keys of a `config.json` as `transformers` takes them.

Its classes check each key's type strictly, and public files are older and looser than those checks.
"""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from farm.base.errors import InputError
from farm.base.yaml_file import shown
from farm.jobs.values import whole_number
from farm.jobs.workloads.config_file import ConfigKeys

# The library makes a Python object for each layer, and sometimes for each head, expert or label.
MAX_LAYERS = 1024
MAX_COUNTED = 1 << 16

# These keys change no weight's shape. Some of them name code to fetch and run.
_UNNEEDED = re.compile(
    r"^_|_token_(id|index)$|(_eps|epsilon|dropout|initializer_range|dtype|_limit|_implementation)$"
    r"|^(auto_map|quantization_config|rope_scaling|rope_theta|use_cache|model_type|problem_type)$"
)
_SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads", "vocab_size")
_WIDTHS = ("intermediate_size", "moe_intermediate_size", "kv_lora_rank")
_OF_HEADS = ("num_key_value_heads", "head_dim")
_OF_LATENT_HEADS = ("qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")
_OF_EXPERTS = (
    *("num_experts", "num_local_experts", "n_routed_experts", "num_experts_per_tok"),
    *("n_shared_experts", "first_k_dense_replace"),
)


def settings_for(config_class: type, file: ConfigKeys) -> dict[str, Any]:
    types = {field.name: str(field.type) for field in dataclasses.fields(config_class)}
    settings: dict[str, Any] = {"pad_token_id": 0}  # a class's default may lie past the vocabulary
    for key, value in file.keys.items():
        if _UNNEEDED.search(key):
            continue
        allowed = set(re.findall(r"\w+", types.get(key, "Any"))) - {"class", "typing"}
        if value is None and key == "n_shared_experts":
            value = 0
        if key == "sliding_window" and value and isinstance(value, list):  # one for each layer
            kinds = ["sliding_attention" if window else "full_attention" for window in value]
            settings["layer_types"] = kinds * (MAX_LAYERS // len(kinds) + 1)
            value = next(filter(None, value), None)
        try:
            if value is not None or allowed & {"None", "Optional", "Any"}:
                settings[key] = _within_limits(key, _typed(key, value, allowed - {"None"}))
        except InputError as error:
            raise file.error(key, str(error)) from None
    return _with_kinds_of_its_layers(settings)


def _typed(key: str, value: Any, allowed: set[str]) -> Any:
    if value is None:
        return None
    if allowed == {"int"} and (type(value) is not int or key in _SIZES):
        return whole_number(value, 1 if key in _SIZES else 0)
    if allowed == {"float"} and type(value) is int:
        return float(value)
    if allowed == {"bool"}:
        if value not in (True, False):
            raise InputError(f"expected true or false, got {shown(value)}")
        return bool(value)
    return value


def _within_limits(key: str, value: Any) -> Any:
    if isinstance(value, dict):
        for inner_key, inner in value.items():
            _within_limits(inner_key, inner)
    elif type(value) is int and re.match(r"(num|n)_|.*_layers$", key):
        most = MAX_LAYERS if re.search(r"(layers?|blocks)$", key) else MAX_COUNTED
        if value > most and "position" not in key and key != "n_ctx":
            raise InputError(f"{value:,} is too many: the limit is {most:,}")
    return value


def _with_kinds_of_its_layers(settings: dict[str, Any]) -> dict[str, Any]:
    """People change the number of layers to try a part of a model, and leave the lists of kinds."""
    layers = settings.get("num_hidden_layers")
    for key, kinds in settings.items():
        if key.endswith("layer_types") and isinstance(kinds, list) and kinds and layers:
            is_uniform = kinds.count(kinds[0]) == len(kinds)
            settings[key] = kinds[:1] * layers if is_uniform else kinds[:layers]
    return settings


def assumed_sizes(
    config: Any, file: ConfigKeys, widths: set[int], has_experts: bool
) -> Iterator[tuple[str, int]]:
    """The sizes that the class filled in and the model uses. `widths` are its weights' sizes."""
    fields = config.__dataclass_fields__
    keys = {key: value for key, value in file.keys.items() if value is not None}
    names = set(keys) | {config.attribute_map.get(key) for key in keys}
    names |= {"n_shared_experts"} & set(file.keys)  # null means none
    names |= {"first_k_dense_replace"} if "mlp_layer_types" in keys else set()
    # A size that the file holds under an older name has been read from there.
    renamed = [value for key, value in keys.items() if key not in fields and type(value) is int]
    of_heads = _OF_LATENT_HEADS if "kv_lora_rank" in fields else _OF_HEADS
    for key in (*_SIZES, *_WIDTHS, *of_heads, *_OF_EXPERTS * has_experts):
        stored = config.attribute_map.get(key, key)
        size = fields[key].default if key in fields and names.isdisjoint((key, stored)) else None
        if type(size) is not int or size in renamed or size != vars(config).get(stored):
            continue
        is_implied = key == "head_dim" and size * config.num_attention_heads == config.hidden_size
        if not is_implied and (key not in _WIDTHS or size in widths):
            yield key, size
