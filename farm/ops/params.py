"""The params that a sweep can set, and those that every op has."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from math import isfinite
from typing import Any

from farm.base.errors import InputError, unknown_word
from farm.device_sim.dtypes import dtype_name


@dataclass(frozen=True)
class Param:
    name: str
    default: Any
    parse: Callable[[Any], Any]  # value as typed -> canonical value, or InputError
    help: str
    of_problem: bool = False  # given to the user, not chosen: trials that differ are not ranked
    is_sizes: bool = False  # one value is several sizes, which are easily mistyped as a list
    shape_axis: str | None = None  # this size of a shape decides if a value is valid or the default


def one_of(*words: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        word = str(value).strip().lower()
        if word not in words:
            raise InputError(unknown_word("value", value, words))
        return word

    return parse


def whole_number(low: int, high: int, word: str | None = None) -> Callable[[Any], int | str]:
    """An integer from `low` to `high`, or `word`."""

    def parse(value: Any) -> int | str:
        if word and str(value).strip().lower() == word:
            return word
        if isinstance(value, str) and re.fullmatch(r"\s*-?[0-9]{1,19}\s*", value):
            value = int(value)
        if type(value) is bool or not isinstance(value, int) or not low <= value <= high:
            other = f" or {word!r}" if word else ""
            raise InputError(f"{value!r} is not a whole number from {low} to {high}{other}")
        return int(value)

    return parse


def dtype_or(word: str, *dtypes: str) -> Callable[[Any], str]:
    """`word`, or a dtype in any of its spellings. If `dtypes` are listed, one of those."""

    def parse(value: Any) -> str:
        if str(value).lower() == word:
            return word
        return one_of(*dtypes)(dtype_name(str(value))) if dtypes else dtype_name(str(value))

    return parse


def pair_or_none(value: Any) -> str:
    """Two whole numbers, as in `4x6`. They are text, as a list in a job is an axis to sweep."""
    word = str(value).lower().replace(" ", "").replace("×", "x")
    if not re.fullmatch(r"none|[1-9]\d{0,3}x[1-9]\d{0,3}", word):
        raise InputError(f"{value!r} is neither 'none' nor two whole numbers such as 4x6")
    return word


def boolean(value: Any) -> bool:
    word = one_of("true", "false", "yes", "no", "on", "off", "1", "0")(value)
    return word in ("true", "yes", "on", "1")


def scalar(value: Any) -> bool | int | float | str | None:
    """A value of a user's own param."""
    finite = type(value) is float and isfinite(value)
    if finite or value is None or type(value) in (bool, int, str):
        return value
    raise InputError(f"{value!r} is not a number, a word, true or false; tiles go under `slots`")


def by_name(*params: Param) -> dict[str, Param]:
    return {param.name: param for param in params}


# What every kernel lets a sweep choose.
COMMON_CHOICES = (
    Param("cores", "all", whole_number(1, 4096, "all"), "cores used"),
    Param(
        "buffers",
        "auto",
        whole_number(1, 16, "auto"),
        "slots per streamed tile; auto: 2 in each memory where they fit, else 1",
    ),
)
TARGET = Param(
    "target",
    "any",
    one_of("any", "catlass", "pypto", "triton"),
    "the toolchain that must be able to build the kernel: catlass, pypto or triton. The last two "
    "make the kernel a source in their language, and imply their dispatch",
    of_problem=True,
)
# What every problem has besides its shape and dtype.
COMMON_GIVENS = (
    Param(
        "dispatch",
        "static",
        one_of("static", "pypto", "blocks"),
        "static: each core loops over its tiles; pypto: each tile is a scheduled task; "
        "blocks: each tile is a launched block, as in Triton",
        of_problem=True,
    ),
    Param("cache", "cold", one_of("cold", "warm"), "L2 at launch: cold or warm", of_problem=True),
    Param(
        "inputs",
        "normal",
        one_of("normal", "large", "special"),
        "normal, large (overflows a naive softmax) or special (infinities, zeros)",
        of_problem=True,
    ),
    TARGET,
)
COMMON = (*COMMON_CHOICES, *COMMON_GIVENS)

LAYOUT = Param(
    "layout",
    "ij",
    one_of("ij", "ji"),
    "storage order of a 2-D tensor: ij row-major, ji column-major",
    of_problem=True,
)
AXIS = Param("axis", -1, whole_number(-4, 3), "the axis that is reduced", of_problem=True)

# Only users' kernels have this param. None stands for `fail`.
HAZARDS = Param("hazards", None, one_of("fail", "warn"), "warn: a hazard does not fail the trial")
