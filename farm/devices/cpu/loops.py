"""fill, add, transpose and softmax as one nest of four loops, walked tile by tile.

The loop order holds both among the tiles and inside each, and the threads take equal runs of
tiles. Whether the innermost loop is contiguous in memory follows from the order and the layout.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numba import prange

from farm.device_sim.compiled import compiled, inlined
from farm.device_sim.scalars import ceil_div
from farm.device_sim.stepper import at
from farm.device_sim.values.arithmetic import exp
from farm.devices.cpu.compiler import reordering, threaded
from farm.ops.case import Case
from farm.ops.tile_forms import VECTOR_AXES

Array = np.ndarray
_LOOPS = 4
_FILL, _COPY, _ADD, _RESET, _MAX, _EXP, _SUM, _DIVIDE = range(8)
# A step is an action and three operands, by their place in `operands`. The first is written.
_STEPS = {
    "fill": [(_FILL, 0, 0, 0)],
    "transpose": [(_COPY, 0, 1, 1)],
    "add": [(_ADD, 0, 1, 2)],
    "softmax": [
        (_RESET, 2, 3, 3),
        (_MAX, 2, 1, 1),
        (_EXP, 0, 1, 2),
        (_SUM, 3, 0, 0),
        (_DIVIDE, 0, 3, 3),
    ],
}


def loop_nest(
    op: str, case: Case, threads: int, inputs: Sequence[Array], out: Array
) -> Callable[[], object]:
    """The operands are views with the case's axes, whatever their storage order."""
    operands = [out.swapaxes(-1, -2) if op == "transpose" else out, *inputs]
    rank = len(case.shape)
    order = [VECTOR_AXES.index(letter) for letter in case.loop_order]
    reduced = case.params["axis"] % rank if op == "softmax" else None
    if reduced is not None:
        per_row = [1 if axis == reduced else size for axis, size in enumerate(case.shape)]
        operands += [np.broadcast_to(np.empty(per_row, t), case.shape) for t in ("f4", "f8")]
    tile = list(map(min, case.tile, case.shape)) or _untiled(case, order, reduced, threads)

    def loops(values: Sequence[int], padding: int) -> list[int]:
        return [padding] * (_LOOPS - rank) + [values[axis] for axis in order]

    # One thread takes all the tiles along a reduced axis, once for each step.
    task = [case.shape[axis] if axis == reduced else size for axis, size in enumerate(tile)]
    sizes = np.array([loops(each, 1) for each in (case.shape, task, tile)])
    places = np.array([[*loops(x.strides, 0), x.ctypes.data] for x in operands])
    return partial(_call, operands, threads, np.array(_STEPS[op]), sizes, places)


def _call(kept_alive: object, *arguments: object) -> None:
    _walk(*arguments)


def _untiled(case: Case, order: list[int], reduced: int | None, threads: int) -> list[int]:
    """The threads share the outermost loop whose turns are independent."""
    tile = list(case.shape)
    for axis in order:
        if axis != reduced:
            tile[axis] = 1 if axis == order[0] != order[-1] else ceil_div(tile[axis], threads)
            break
    return tile


@reordering
def _sum(x: int, step: int, count: int) -> float:
    total, values = 0.0, at(x, np.float32)
    for e in range(count):
        total += values[e * step]
    return total


@inlined
def _line(action: int, count: int, first: int, places: tuple, steps: tuple) -> None:
    """The innermost loop. Steps count four bytes."""
    to, x, y = at(places[0], np.float32), at(places[1], np.float32), at(places[2], np.float32)
    s, t, u = steps
    if action == _FILL:
        for e in range(count):
            at(places[0], np.int32)[e * s] = first + e
    elif action == _COPY:
        for e in range(count):
            at(places[0], np.int32)[e * s] = at(places[1], np.int32)[e * t]
    elif action == _ADD:
        for e in range(count):
            to[e * s] = x[e * t] + y[e * u]
    elif action == _RESET:
        for e in range(count if s else 1):
            to[e * s] = -np.inf
            at(places[1], np.float64)[e * t // 2] = 0
    elif action == _MAX and s == 0:
        largest = to[0]
        for e in range(count):
            largest = max(largest, x[e * t])
        to[0] = largest
    elif action == _MAX:
        for e in range(count):
            to[e * s] = max(to[e * s], x[e * t])
    elif action == _EXP:
        for e in range(count):
            to[e * s] = exp(x[e * t] - y[e * u])
    elif action == _SUM and s == 0:
        at(places[0], np.float64)[0] += _sum(places[1], t, count)
    elif action == _SUM:
        for e in range(count):
            at(places[0], np.float64)[e * s // 2] += x[e * t]
    else:
        sums = at(places[1], np.float64)
        if s == 1 and t == 0:
            total = np.float32(sums[0])
            for e in range(count):
                to[e] /= total
        else:
            for e in range(count):
                to[e * s] /= np.float32(sums[e * t // 2])


@inlined
def _place(operand: Array, i: int, j: int, k: int, start: int) -> int:
    return operand[4] + i * operand[0] + j * operand[1] + k * operand[2] + start * operand[3]


@compiled
def _tile(step: Array, places: Array, starts: tuple, stops: tuple) -> None:
    to, x, y = places[step[1]], places[step[2]], places[step[3]]
    steps = to[3] // 4, x[3] // 4, y[3] // 4
    e, count = starts[3], stops[3] - starts[3]
    for i in range(starts[0], stops[0]):
        for j in range(starts[1], stops[1]):
            for k in range(starts[2], stops[2]):
                line = _place(to, i, j, k, e), _place(x, i, j, k, e), _place(y, i, j, k, e)
                if steps == (1, 1, 1):  # as constants, they let the compiler vectorise
                    _line(step[0], count, i + j + k + e, line, (1, 1, 1))
                elif steps == (1, 1, 0) and step[0] == _EXP:
                    _line(_EXP, count, 0, line, (1, 1, 0))
                else:
                    _line(step[0], count, i + j + k + e, line, steps)


@inlined
def _corner(number: int, origin: tuple, stops: tuple, size: Array) -> tuple:
    """The starts and stops of tile `number` of a box."""
    number, e = divmod(number, -((origin[3] - stops[3]) // size[3]))
    number, k = divmod(number, -((origin[2] - stops[2]) // size[2]))
    i, j = divmod(number, -((origin[1] - stops[1]) // size[1]))
    i, j = origin[0] + i * size[0], origin[1] + j * size[1]
    k, e = origin[2] + k * size[2], origin[3] + e * size[3]
    return (i, j, k, e), (
        min(i + size[0], stops[0]),
        min(j + size[1], stops[1]),
        min(k + size[2], stops[2]),
        min(e + size[3], stops[3]),
    )


@inlined
def _count(whole: Array, part: Array) -> int:
    count = 1
    for axis in range(_LOOPS):
        count *= -(-whole[axis] // part[axis])
    return count


@compiled
def _share(thread: int, threads: int, steps: Array, sizes: Array, places: Array) -> None:
    shape, task, tile = sizes[0], sizes[1], sizes[2]
    tasks, tiles = _count(shape, task), _count(task, tile)
    for number in range(tasks * thread // threads, tasks * (thread + 1) // threads):
        origin, ends = _corner(number, (0, 0, 0, 0), (shape[0], shape[1], shape[2], shape[3]), task)
        for step in range(len(steps)):
            for piece in range(tiles):
                starts, stops = _corner(piece, origin, ends, tile) if tiles > 1 else (origin, ends)
                _tile(steps[step], places, starts, stops)


@threaded
def _walk(threads: int, steps: Array, sizes: Array, places: Array) -> None:
    for thread in prange(threads):
        _share(np.int64(thread), threads, steps, sizes, places)
