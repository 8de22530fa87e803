"""Tries other block sizes for a launcher's longest Triton launch.

Nothing forecasts a user's kernel. The diagnosis stands in: blocks should shrink until every core
has a program, and otherwise grow until they fill the buffers.
"""

import json
import re
from collections.abc import Mapping
from math import log2, prod
from typing import Any, NamedTuple

import numpy as np

from farm.analysis.explain.advice.losses import LARGE_SHARE
from farm.analysis.explain.advice.trying import MOST_TRIES, Changes, Tries
from farm.kernels.launches import Launches
from farm.kernels.simulation import ProgramSimulation
from farm.ops.case import Case
from farm.search.space import Axis, Forecast, Space, row_hashes
from farm.user_code.kernel import UserKernel

_BLOCK_NAME = re.compile(r"block|tile|chunk|rows|group_(size_)?m|^b[mnkt]$", re.IGNORECASE)
_MOST_SIZES = 5
_DOUBLINGS = range(-5, 11)
# The guessed slowdown, as a logarithm, for each doubling: of the blocks' volume away from the
# wanted one, of it beyond the buffers' room, and of one size away from the others' mean.
_OFF_WANTED, _PAST_ROOM, _UNEVEN = 0.12, 0.3, 0.04
_MOST_PAST_ROOM = 3  # doublings; some sizes take no room, and buffers may be single
_TRIES_OF_WHOLE_AXES = 8
_PATIENCE = 3  # tries in a row without a gain, for each size
_SPARE_DOUBLINGS = 2  # below the wanted volume, as the diagnosis is rough
_PROGRAMS_PER_CORE = 8  # with this many, smaller blocks load the cores no more evenly


class _Doublings(NamedTuple):
    """Of the product of the block sizes."""

    room: float  # that the buffers have room for
    wanted: float
    least: float  # that is worth a try


def try_block_sizes(tries: Tries, kernel: UserKernel, case: Case, simulation: Launches) -> None:
    longest = simulation.longest
    if not (longest and longest.anatomy and longest.anatomy.blocking):
        return
    launches = [each for each in json.loads(simulation.known.launches or "") if "settings" in each]
    launch = max(launches, key=lambda each: each["runtime_us"] / each["count"])
    owner = f"{launch['kernel']}." * (len({each["kernel"] for each in launches}) > 1)
    if not longest.anatomy.blocking.multibuffer and not longest.profile.is_950:
        doubled: Changes = {f"{owner}multibuffer": True}
        tries.search(Space([Axis.of_values([True])], preview=tuple), lambda _: doubled)
    sizes = _sizes(kernel, case, launch["settings"], owner)
    doublings = _doublings(longest, len(sizes))
    # A block that seems to hold a whole axis is often wrong at any other size, and then fast. It
    # would mislead the search for the others, so it gets a short one of its own.
    whole = {n: size for n, size in sizes.items() if any(a <= size < 2 * a for a in case.shape)}
    if cutting := {name: size for name, size in sizes.items() if name not in whole}:
        _search(tries, cutting, doublings, MOST_TRIES)
        doublings = doublings._replace(wanted=0, least=-_SPARE_DOUBLINGS)
    if whole:
        _search(tries, whole, doublings, _TRIES_OF_WHOLE_AXES)


def _search(tries: Tries, sizes: Mapping[str, int], doublings: _Doublings, budget: int) -> None:
    room, wanted, least = doublings
    values = [
        sorted({int(size * 2.0**power) for power in _DOUBLINGS} - {0}) for size in sizes.values()
    ]

    def forecast(points: np.ndarray) -> Forecast:
        chosen = np.column_stack([np.take(*pair) for pair in zip(values, points.T, strict=True)])
        steps = np.log2(chosen / list(sizes.values()))
        growth = steps.sum(axis=1)
        guesses = _OFF_WANTED * abs(growth - wanted) + _PAST_ROOM * np.maximum(0, growth - room)
        guesses += _UNEVEN * abs(steps - growth[:, None] / len(sizes)).sum(axis=1)
        guesses[(growth < least) | (growth > room + _MOST_PAST_ROOM)] = np.inf
        return Forecast(np.zeros(len(points)), np.exp(guesses), row_hashes(list(points.T)))

    def changes_at(point: np.ndarray) -> Changes:
        chosen = zip(sizes, values, point, strict=True)
        return {name: each[at] for name, each, at in chosen if each[at] != sizes[name]}

    axes = [Axis.of_values(each) for each in values]
    space = Space(axes, preview=tuple, forecast=forecast)
    tries.search(space, changes_at, budget, patience=_PATIENCE * len(sizes))


def _sizes(
    kernel: UserKernel, case: Case, settings: Mapping[str, Any], owner: str
) -> dict[str, int]:
    """A launch's block sizes, by the names that a sweep would give them."""
    problem = kernel.op.problem_params
    given = {**kernel.facts.defaults, **{n: v for n, v in case.params.items() if v is not None}}
    own = _block_sizes({name: given[name] for name in kernel.facts.defaults if name not in problem})
    # The launcher's own parameter also sets the grid, so it stands for a constexpr of its value.
    constants = {
        owner + name: size
        for name, size in _block_sizes(settings).items()
        if size not in own.values() and name not in problem
    }
    return dict(list((own | constants).items())[:_MOST_SIZES])


def _block_sizes(values: Mapping[str, Any]) -> dict[str, int]:
    sizes = {name: value for name, value in values.items() if type(value) is int and value > 0}
    return {name: size for name, size in sizes.items() if _BLOCK_NAME.search(name)}


def _doublings(launch: ProgramSimulation, sizes: int) -> _Doublings:
    program, chip = launch.program, launch.profile
    fullest = max(program.buffer_bytes(at) / chip.capacity_bytes(at) for at in ("ub", "l1", "l0c"))
    room = -log2(fullest or 1) * max(1, sizes / 2)  # a buffer spans two of the sizes at most
    cores = chip.cube_cores if program.cube_cores else chip.vector_cores
    assert launch.anatomy and launch.anatomy.blocking
    wanted = -1 if launch.anatomy.blocking.is_single_buffered else room
    if (per_core := prod(program.steering.grid) / cores) < 1 - LARGE_SHARE:
        wanted = log2(per_core)
    least = min(0, wanted - _SPARE_DOUBLINGS, log2(per_core / _PROGRAMS_PER_CORE))
    return _Doublings(room, wanted, least)
