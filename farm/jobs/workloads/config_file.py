"""A model's `config.json`, as keys that can say where they stand."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farm.base.errors import InputError
from farm.base.user_file import decoded, read_bytes

MAX_FILE_BYTES = 16 << 20
# A model that also reads images or sound keeps its language model's keys under one of these.
NESTS = ("text_config", "llm_config", "language_config", "thinker_config")


@dataclass(frozen=True)
class ConfigKeys:
    """One object of the file: the whole of it, or one that `outer` holds."""

    path: Path
    keys: dict[str, Any]
    place: str = ""  # such as "text_config."
    outer: "ConfigKeys | None" = None

    def error(self, key: str, message: str) -> InputError:
        return InputError(f"{self.path}: {self.place}{key}: {message}")

    def get(self, key: str) -> Any:
        """None if it is missing. Keys such as the dtype may stand in an outer object."""
        value = self.keys.get(key)
        return self.outer.get(key) if value is None and self.outer else value


def language_keys(path: Path) -> ConfigKeys:
    """The innermost object that describes the language model."""
    found = ConfigKeys(path, _read_json(path))
    for _ in NESTS:
        nest = next((key for key in NESTS if isinstance(found.keys.get(key), dict)), None)
        if nest:
            found = ConfigKeys(path, found.keys[nest], f"{found.place}{nest}.", found)
    return found


def _read_json(path: Path) -> dict[str, Any]:
    advice = "name the model's config.json, not its weights or tokenizer"
    text = decoded(read_bytes(path, MAX_FILE_BYTES, advice), path)
    try:
        keys = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: nested too deeply, or with a number too long, to read") from None
    if not isinstance(keys, dict):
        raise InputError(f"{path}: expected a model's config.json, which is one object in braces")
    return keys
