"""Arithmetic on the sizes of one configuration, or on arrays with an entry for each of many.

A Program needs Python's own integers, so numbers stay numbers here. Arrays hold their sizes as
floats, which NumPy divides several times faster than integers.
"""

from typing import Any

import numpy as np

Numbers = Any  # an int, or an array with an entry for each configuration


def _are_ints(*sizes: Numbers) -> bool:
    return all(isinstance(size, int) for size in sizes)


def parts(total: Numbers, size: Numbers) -> Numbers:
    """How many pieces of `size` cover `total`."""
    return -(-total // size) if _are_ints(total, size) else np.ceil(total / size)


def padded(size: Numbers, multiple: Numbers) -> Numbers:
    return parts(size, multiple) * multiple


def smaller(a: Numbers, b: Numbers) -> Numbers:
    return min(a, b) if _are_ints(a, b) else np.minimum(a, b)


def larger(a: Numbers, b: Numbers) -> Numbers:
    return max(a, b) if _are_ints(a, b) else np.maximum(a, b)


def either(condition: Any, if_true: Numbers, if_false: Numbers) -> Numbers:
    if isinstance(condition, bool):
        return if_true if condition else if_false
    return np.where(condition, if_true, if_false)


def largest_divisor(number: Numbers, limit: Numbers) -> Numbers:
    """The largest divisor of `number` that is at most `limit`, or else 1."""
    divisor = larger(1, smaller(number, limit))
    while np.any(is_uneven := padded(number, divisor) != number):
        divisor = divisor - is_uneven
    return divisor
