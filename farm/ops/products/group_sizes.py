"""The param `group_sizes`: how many of a grouped product's rows each group has."""

import re
from functools import lru_cache
from typing import Any

import numpy as np

from farm.base.errors import InputError

MAX_GROUPS = 1 << 16
_WORDS = ("even", "random", "skewed")


def parse_group_sizes(value: Any) -> str:
    text = " ".join(str(value).lower().replace(",", " ").strip().strip("[]").split())
    if text in _WORDS:
        return text
    if type(value) is bool or not re.fullmatch(r"[0-9]{1,12}( [0-9]{1,12})*", text):
        raise InputError(
            f'{text[:40]!r} is neither the rows of each group, such as "300 0 212", '
            f"nor one of {', '.join(_WORDS)}"
        )
    return " ".join(str(int(rows)) for rows in text.split())


@lru_cache(maxsize=64)
def rows_of_groups(text: str, groups: int, m: int) -> tuple[int, ...]:
    """Raises InputError if the text does not suit a product of `groups` groups and `m` rows."""
    if groups > MAX_GROUPS:
        raise InputError(f"{groups:,} groups are too many: the limit is {MAX_GROUPS:,}")
    if text == "even":
        return tuple(m // groups + (group < m % groups) for group in range(groups))
    if text in _WORDS:
        # The sizes belong to the problem, so they have a seed of their own. NumPy has promised
        # never to change the numbers of this generator.
        chance = np.random.RandomState(0)
        odds = 1 / (1 + chance.permutation(groups)) if text == "skewed" else np.ones(groups)
        return tuple(chance.multinomial(m, odds / odds.sum()).tolist())
    sizes = tuple(map(int, text.split()))
    if len(sizes) != groups:
        raise InputError(
            f"the shape has {groups} groups, but group_sizes gives {len(sizes)}; write all their "
            f'rows as one text, such as "300 0 212", since a list is swept value by value'
        )
    if sum(sizes) != m:
        raise InputError(f"group_sizes add up to {sum(sizes)} rows, but the shape's m is {m}")
    return sizes
