"""The small forms of a job file: one value or a list, sizes, ranges."""

import re
from collections.abc import Callable, Collection
from typing import Any

from farm.base.errors import InputError, unknown_word
from farm.base.yaml_file import Keys, YamlFile, shown

MAX_SIZE = 2**31 - 1
MAX_AXIS_VALUES = 1_000_000

_RANGE_KEYS = ("from", "to", "step", "times")


def items(file: YamlFile, keys: Keys, value: Any) -> list[tuple[Keys, Any]]:
    """The entries of a list, each with its place. One value needs no list."""
    if value is None or value == [] or value == {}:
        raise file.error(keys, "is empty; give at least one value")
    if not isinstance(value, list):
        return [(keys, value)]
    return [((*keys, index), item) for index, item in enumerate(value)]


def word(value: Any) -> str:
    if value is None or isinstance(value, list | dict):
        raise InputError(f"expected a word, got {shown(value)}")
    text = str(value).strip().lower()
    if "," in text and "/" not in text:
        raise InputError(f"{value!r} is one value; put several in brackets: [{value}]")
    return text


def choose(what: str, known: Collection[str], value: Any) -> str:
    if word(value) not in known:
        raise InputError(unknown_word(what, value, known))
    return word(value)


def distinct(
    file: YamlFile, keys: Keys, value: Any, parse: Callable[[Any], str]
) -> tuple[str, ...]:
    """The parsed entries of a list, each once."""
    parsed = []
    for place, item in items(file, keys, value):
        with file.blame(place):
            parsed.append(parse(item))
    return tuple(dict.fromkeys(parsed))


def as_integer(value: Any) -> Any:
    """`"256"`, `256.0` and `1e3` as integers; anything else as it is."""
    if isinstance(value, str) and re.fullmatch(r"\s*-?[0-9]{1,19}\s*", value):
        return int(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return value


def whole_number(value: Any, low: int = 1, high: int = MAX_SIZE) -> int:
    number = as_integer(value)
    if type(number) is not int or not low <= number <= high:
        raise InputError(f"expected a whole number from {low} to {high}, got {shown(value)}")
    return number


def sizes(file: YamlFile, keys: Keys, value: Any, low: int = 1) -> Any:
    """A size, or lists of them to any depth."""
    if isinstance(value, list):
        return [sizes(file, place, item, low) for place, item in items(file, keys, value)]
    with file.blame(keys):
        return whole_number(value, low)


def axis(file: YamlFile, keys: Keys, value: Any) -> list[tuple[Keys, Any]]:
    """Like `items`, with each range as a sequence of integers and each other entry as a list."""
    entries, total = [], 0
    for place, item in items(file, keys, value):
        values: Any = [item if isinstance(item, str) else as_integer(item)]  # "1" stays text
        if isinstance(item, dict):
            values = _range(file, place, item)
        total += len(values)
        if total > MAX_AXIS_VALUES:
            problem = f"more than the limit of {MAX_AXIS_VALUES:,} values on an axis"
            raise file.error(place, f"{problem}; use a coarser `step`")
        entries.append((place, values))
    return entries


def size_axis(file: YamlFile, keys: Keys, value: Any, low: int = 1) -> tuple[int, ...]:
    """The distinct sizes on one axis of a grid, in the order given."""
    found: list[int] = []
    for place, values in axis(file, keys, value):
        with file.blame(place):
            found.append(whole_number(values[0], low))
        found.extend(values[1:])  # a range rises, and its end is already checked
    return tuple(dict.fromkeys(found))


def _range(file: YamlFile, keys: Keys, given: dict[str, Any]) -> range | list[int]:
    numbers = {}
    for key, value in given.items():
        with file.blame((*keys, key)):
            if key not in _RANGE_KEYS:
                raise InputError(unknown_word("range key", key, _RANGE_KEYS))
            numbers[key] = whole_number(value, {"step": 1, "times": 2}.get(key, -MAX_SIZE))
    if not {"from", "to"} <= set(numbers) or {"step", "times"} <= set(numbers):
        raise file.error(keys, f"a range has from, to, and either step or times; got {given}")
    first, last = numbers["from"], numbers["to"]
    if first > last:
        raise file.error(keys, f"the range from {first} to {last} is empty")
    if "times" not in numbers:
        return range(first, last + 1, numbers.get("step", 1))
    if first < 1:
        raise file.error(keys, f"a range with `times` starts at 1 or more, not at {first}")
    powers = (first * numbers["times"] ** n for n in range(MAX_SIZE.bit_length()))
    return [value for value in powers if value <= last]
