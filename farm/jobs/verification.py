"""Refuses a job whose checks would need more host memory than the limit, before anything runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
from duckdb import DuckDBPyConnection as Connection

from farm.base.errors import FarmError, InputError
from farm.device_sim import limits
from farm.jobs import expansion
from farm.jobs.block import Block
from farm.jobs.cross_product import CrossProduct, query
from farm.jobs.grids import Grid
from farm.ops import OPS
from farm.ops.base import Op
from farm.ops.case import Case, Shape
from farm.user_code.inspector import Inspector

# Only a child process can size a user's own op, so it is asked about this many of its problems.
_OWN_PROBLEMS_SIZED = 8


def check_host_memory(products: Sequence[CrossProduct], verifies: bool, child: Inspector) -> None:
    checked = [product for product in products if verifies or product.block.is_measured]
    if not checked:
        return
    with expansion.sandbox() as connection:
        for product in checked:
            if product.block.op.name in OPS:
                found = _too_large(connection, product)
            else:
                found = _own_too_large(connection, product, child)
            for case, size_bytes in found:
                raise _refusal(product.block, case, size_bytes)


def _problems(block: Block) -> dict[str, Case]:
    """A case for each of the block's problems, by `_problem_key`, with its shape left empty."""
    return {
        f"{setting.dtype}|{setting.problem_key}": Case((), setting.dtype, setting.params)
        for setting in block.settings
    }


def _kept_shapes(
    connection: Connection, product: CrossProduct, problems: list[str]
) -> list[np.ndarray]:
    """For each problem, a row for each shape that `where` keeps, in the job's order."""
    sizes = (
        f"split_part(_shape, ',', {n + 1})::BIGINT AS size{n}" for n in range(product.block.rank)
    )
    columns = connection.execute(
        f"""SELECT list_position($problems, _problem_key) - 1 AS problem, {", ".join(sizes)}
            FROM (SELECT DISTINCT _problem_key, _shape_at, _shape
                  FROM {query(connection, {0: product})})
            WHERE problem IS NOT NULL ORDER BY problem, _shape_at""",
        {"problems": problems},
    ).fetchnumpy()
    starts = np.searchsorted(columns.pop("problem"), range(1, len(problems)))
    return np.split(np.column_stack(list(columns.values())), starts)


def _too_large(connection: Connection, product: CrossProduct) -> Iterator[tuple[Case, int]]:
    block, limit_bytes = product.block, limits.host_limit_bytes()
    op, shapes = block.op, block.shapes
    axes = shapes.values.values() if isinstance(shapes, Grid) else zip(*shapes, strict=True)
    corner = tuple(map(max, axes))
    # A problem that no device can hold is refused by the rules, and never checked.
    device_bytes = max(device.memory_bytes for device in block.devices.values())
    suspects = {
        problem: case
        for problem, case in _problems(block).items()
        if op.verification_bytes(replace(case, shape=corner)) > limit_bytes
    }
    if not suspects:
        return
    kept_shapes = _kept_shapes(connection, product, [*suspects])
    for case, kept in zip(suspects.values(), kept_shapes, strict=True):
        for shape in _search(kept, partial(_may_offend, op, case, limit_bytes, device_bytes)):
            offender = replace(case, shape=shape)
            yield offender, op.verification_bytes(offender)


def _may_offend(
    op: Op, case: Case, limit_bytes: int, device_bytes: float, least: Shape, most: Shape
) -> bool:
    return (
        op.verification_bytes(replace(case, shape=most)) > limit_bytes
        and op.minimum_bytes(replace(case, shape=least)) <= device_bytes
    )


def _search(shapes: np.ndarray, may_offend: Callable[[Shape, Shape], bool]) -> Iterator[Shape]:
    """Halves the shapes, and drops each part whose least and greatest sizes clear it."""
    if not len(shapes):
        return
    least, most = tuple(shapes.min(axis=0).tolist()), tuple(shapes.max(axis=0).tolist())
    if not may_offend(least, most):
        return
    if len(shapes) == 1:
        yield most
        return
    for half in np.array_split(shapes, 2):
        yield from _search(half, may_offend)


def _own_too_large(
    connection: Connection, product: CrossProduct, child: Inspector
) -> Iterator[tuple[Case, int]]:
    block = product.block
    problems = dict(islice(_problems(block).items(), _OWN_PROBLEMS_SIZED))
    kept_shapes = _kept_shapes(connection, product, [*problems])
    for case, shapes in zip(problems.values(), kept_shapes, strict=True):
        if not len(shapes):
            continue
        case = replace(case, shape=tuple(shapes[shapes.prod(1, float).argmax()].tolist()))
        size_bytes = 0
        with suppress(FarmError):  # what the user's code raises is for its trials to report
            size_bytes = child.call(block.op.name, block.op.verification_bytes, case)
        if size_bytes > limits.host_limit_bytes():
            yield case, size_bytes


def _refusal(block: Block, case: Case, size_bytes: int) -> InputError:
    advice = "set `verify: none`, use a smaller shape"
    if block.is_measured:
        [device] = block.devices
        advice = f"trials on {device} are always checked, so use a smaller shape"
    what = f"checking {block.op.name} {list(case.shape)} {case.dtype}"
    place = (*block.keys, "shapes") if isinstance(block.shapes, Grid) else block.shapes[case.shape]
    return block.file.error(place, limits.host_shortage(what, size_bytes, advice))
