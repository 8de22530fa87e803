"""Whether a problem is like one that has been timed on a board.

A problem has a *place*, which says how large it is in each way that changes how it runs, and
*traits*, which are the mechanisms that it uses. It is like the published rows of its kind if some
row of its op lies near its place, and if each of its traits is also that of a row.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from math import log2, prod
from typing import Any

from farm.device_sim.dtypes import DTYPES
from farm.device_sim.isa import FRACTAL_ROWS
from farm.kernels import params_of
from farm.ops import OPS
from farm.ops.base import Op
from farm.ops.case import Case, Shape

Place = tuple[int, ...]  # binary logarithms, rounded: of the problem's bytes, then of its sizes

NEAR = 2  # places are near if no figure differs by more, so sizes differ by about 4 times at most
# Beyond these limits a size changes nothing more. Under the first, a time is mostly the launch, and
# over the second it is a steady stream past L2.
_LEAST_BYTES, _MOST_BYTES = 1 << 20, 1 << 29
_MANY_TILES = 4096  # an axis this long is cut into tiles, unless it is reduced
# These params switch on no mechanism of their own, or are already part of the kind.
_NO_TRAITS = ("dispatch", "inputs", "cores", "buffers")


@dataclass(frozen=True)
class Likeness:
    subfamily: str
    place: Place
    traits: frozenset[str]

    def is_near(self, places: Mapping[str, Collection[Place]]) -> bool:
        """`places` are by subfamily."""
        return any(
            all(abs(own - other) <= NEAR for own, other in zip(self.place, place, strict=True))
            for place in places.get(self.subfamily, ())
        )


def likeness_of(op_name: str, case: Case, min_bytes: int) -> Likeness:
    """Of an op that is not built in, only the bytes and the dtype are known."""
    values = tuple(map(case.params.get, _deciding_params(op_name)))
    return _likeness(op_name, tuple(case.shape), case.dtype, values, case.loop_order, min_bytes)


@cache
def _deciding_params(op_name: str) -> tuple[str, ...]:
    names = params_of(OPS[op_name]) if op_name in OPS else ()
    return tuple(name for name in names if name not in _NO_TRAITS)


@lru_cache(maxsize=4096)  # the driver asks for every trial, and most differ only in their tile
def _likeness(
    op_name: str, shape: Shape, dtype: str, values: tuple[Any, ...], order: str, min_bytes: int
) -> Likeness:
    named = zip(_deciding_params(op_name), values, strict=True)
    case = Case(shape, dtype, {name: each for name, each in named if each is not None}, (), order)
    sizes = [min(max(min_bytes, _LEAST_BYTES), _MOST_BYTES)]
    traits = {f"{8 * DTYPES[case.dtype].size_bytes}-bit" if case.dtype in DTYPES else case.dtype}
    if op := OPS.get(op_name):
        sizes += _sizes(op, case)
        traits |= _mechanisms(op, case)
    place = tuple(round(log2(max(size, 1))) for size in sizes)
    return Likeness(op.subfamily if op else Op.subfamily, place, frozenset(traits))


def _uses_cube(op: Op) -> bool:
    return op.is_product or op.family == "attention"


def _sizes(op: Op, case: Case) -> list[int]:
    shape = case.shape
    if _uses_cube(op):  # m, k and n, or the queries, the keys and the head
        rows, reduced, columns = (max(size, FRACTAL_ROWS) for size in shape[-3:])
        return [min(rows, _MANY_TILES), reduced, min(columns, _MANY_TILES)]
    if op.family == "reducing":  # the length of what is reduced, and the step between its elements
        axis = case.params.get("axis", -1) % len(shape)
        return [shape[axis], min(prod(shape[axis + 1 :]), _MANY_TILES)]
    keeps_rows = op.subfamily != Op.subfamily or case.params.get("b_shape", "same") != "same"
    return [min(shape[-1], _MANY_TILES) if keeps_rows else _MANY_TILES]


def _mechanisms(op: Op, case: Case) -> set[str]:
    """Any param that is not at its default counts, so a new one starts with no board data."""
    found = {
        f"{name}={case.params[name]}" if name == "scheme" else name
        for name, param in params_of(op).items()
        if name != "target" and case.params.get(name, param.default) != param.default
    }
    if case.params.get("target") == "triton":
        found.add("triton source")
    if op.is_product and "k" in case.loop_order[:-1]:
        found.add("k outside")
    if _uses_cube(op) and case.shape[-1] % FRACTAL_ROWS:
        found.add("unaligned")
    return found
