"""Refuses a job whose checks would need more host memory than the limit, before anything runs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from farm.base.errors import FarmError, InputError
from farm.device_sim import limits
from farm.jobs.block import Block, Setting
from farm.jobs.cross_product import CrossProduct
from farm.jobs.grids import Grid
from farm.jobs.searches import Search
from farm.ops import OPS
from farm.ops.base import Op
from farm.ops.case import Case, Shape
from farm.user_code.inspector import Inspector

# Only a child process can size a user's own op, so it is asked about this many of its problems.
_OWN_PROBLEMS_SIZED = 8

Problems = Iterable[tuple[Setting, np.ndarray]]  # each setting, with a row for each of its shapes


def check_host_memory(
    products: Iterable[CrossProduct], searches: Sequence[Search], verifies: bool, child: Inspector
) -> None:
    problems: dict[Block, Problems] = {each.block: each.shapes_by_setting() for each in products}
    for block, of_block in (problems | _searched(searches)).items():
        if verifies or block.is_measured or block.op.only_shape:
            too_large = _too_large if block.op.name in OPS else partial(_own_too_large, child)
            for case, size_bytes in too_large(block, of_block):
                raise _refusal(block, case, size_bytes)


def _searched(searches: Sequence[Search]) -> dict[Block, Problems]:
    shapes: dict[Block, dict[Setting, list[Shape]]] = {}
    for search in searches:
        shapes.setdefault(search.block, {}).setdefault(search.setting, []).append(search.shape)
    return {
        block: [(setting, np.array(listed)) for setting, listed in by_setting.items()]
        for block, by_setting in shapes.items()
    }


def _too_large(block: Block, problems: Problems) -> Iterator[tuple[Case, int]]:
    op, limit_bytes = block.op, limits.host_limit_bytes()
    # A problem that no device can hold is refused by the rules, and never checked.
    device_bytes = max(device.memory_bytes for device in block.devices.values())
    for setting, shapes in problems:
        case = Case((), setting.dtype, setting.params)
        for shape in _offenders(shapes, partial(_may_offend, op, case, limit_bytes, device_bytes)):
            offender = replace(case, shape=shape)
            yield offender, op.verification_bytes(offender)


def _may_offend(
    op: Op, case: Case, limit_bytes: int, device_bytes: float, least: Shape, most: Shape
) -> bool:
    return (
        op.verification_bytes(replace(case, shape=most)) > limit_bytes
        and op.minimum_bytes(replace(case, shape=least)) <= device_bytes
    )


def _offenders(shapes: np.ndarray, may_offend: Callable[[Shape, Shape], bool]) -> Iterator[Shape]:
    """Bisects the shapes, skipping each part whose extreme sizes show that none can offend."""
    least, most = tuple(shapes.min(axis=0).tolist()), tuple(shapes.max(axis=0).tolist())
    if not may_offend(least, most):
        return
    if len(shapes) == 1:
        yield most
        return
    for half in np.array_split(shapes, 2):
        yield from _offenders(half, may_offend)


def _own_too_large(
    child: Inspector, block: Block, problems: Problems
) -> Iterator[tuple[Case, int]]:
    for setting, shapes in islice(problems, _OWN_PROBLEMS_SIZED):
        largest = tuple(shapes[shapes.prod(1, float).argmax()].tolist())
        case = Case(largest, setting.dtype, setting.params)
        size_bytes = 0
        with suppress(FarmError):  # what the user's code raises is for its trials to report
            size_bytes = child.call(block.op.name, block.op.verification_bytes, case)
        if size_bytes > limits.host_limit_bytes():
            yield case, size_bytes


def _refusal(block: Block, case: Case, size_bytes: int) -> InputError:
    advice = block.op.smaller_advice
    if not block.op.only_shape:  # a Model's kernel cannot even be timed without its inputs
        advice = f"set `verify: none`, {advice}"
    if block.is_measured:
        [device] = block.devices
        advice = f"trials on {device} are always checked, so {block.op.smaller_advice}"
    what = f"checking {block.op.name} {list(case.shape)} {case.dtype}"
    place = (*block.keys, "shapes") if isinstance(block.shapes, Grid) else block.shapes[case.shape]
    place = (*block.keys, "op") if block.op.only_shape else place
    return block.file.error(place, limits.host_shortage(what, size_bytes, advice))
