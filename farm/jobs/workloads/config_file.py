"""A model's `config.json`, as keys that can say what is wrong with them."""

import json
from pathlib import Path
from typing import Any

from farm.base.errors import InputError
from farm.base.user_file import decoded, read_bytes
from farm.base.yaml_file import shown
from farm.jobs.values import whole_number

MAX_FILE_BYTES = 16 << 20


class ConfigFile:
    """A model that also reads images keeps its language model's keys under `text_config`."""

    def __init__(self, path: Path) -> None:
        self.path, self._outer = path, _read_json(path)
        nested = self._outer.get("text_config")
        self.is_nested = isinstance(nested, dict)
        self._keys: dict[str, Any] = nested if isinstance(nested, dict) else self._outer

    def error(self, key: str, message: str) -> InputError:
        return InputError(f"{self.path}: {'text_config.' * self.is_nested}{key}: {message}")

    def get(self, key: str) -> Any:
        """None if it is missing. Keys such as the dtype may stand outside `text_config`."""
        value = self._keys.get(key)
        return self._outer.get(key) if value is None else value

    def size(self, *spellings: str, default: int | None = None, least: int = 1) -> int:
        """A whole number of the language model's, under the first of these keys that it has."""
        key = next((key for key in spellings if self._keys.get(key) is not None), None)
        if key is None:
            if default is None:
                raise self.error(spellings[0], "the key is missing, and this family needs it")
            return default
        try:
            return whole_number(self._keys[key], least)
        except InputError as error:
            raise self.error(key, str(error)) from None

    def size_or_none(self, key: str) -> int:
        """The key must be there, but null counts as 0: the model has no such part."""
        return self.size(key, default=0 if key in self._keys else None, least=0)

    def flag(self, key: str, default: bool = False) -> bool:
        value = self.get(key)
        if value not in (None, True, False):
            raise self.error(key, f"expected true or false, got {shown(value)}")
        return default if value is None else bool(value)

    def layer_numbers(self, key: str) -> set[int]:
        value = self.get(key) or []
        if not isinstance(value, list) or any(type(number) is not int for number in value):
            raise self.error(key, f"expected a list of layer numbers, got {shown(value)}")
        return set(value)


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
