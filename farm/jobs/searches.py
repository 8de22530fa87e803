"""A guided sweep's searches: one for each problem and kernel, with its space of trials."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, product
from typing import Any

import numpy as np

from farm.devices.device import Device
from farm.devices.trial import Trial
from farm.jobs import expansion, where
from farm.jobs.block import Block, Setting
from farm.jobs.grids import Grid, size_of
from farm.jobs.kernel_space import CONFIGS, KernelSpace, free_values
from farm.jobs.settings import setting_of
from farm.kernels.kernel import Kernel
from farm.ops.case import Case, Configurations, Shape
from farm.ops.params import COMMON_CHOICES
from farm.ops.tile_forms import TileForm, size_rows
from farm.search.guided import usual_trials
from farm.search.space import THOROUGH_SURVEY, Axis, distinct_rows
from farm.source_kernels import kernel_for

MAX_SEARCHES = 10_000  # in one job
MAX_TILES = 1_000_000  # in the grid of a guided sweep
MAX_BUDGET = 100_000
_USUAL_FREE_TILES = 100  # only for the progress bar, which cannot wait for the real ones


@dataclass(frozen=True)
class Search:
    block: Block
    device: Device
    kernel: Kernel
    shape: Shape
    setting: Setting  # its problem's params, with every choice at its default
    seed: int
    budget: int | None

    @property
    def problem_id(self) -> str:
        return self.block.problem_id(self.device.name, self.shape, self.setting)

    @property
    def is_fixed(self) -> bool:
        """Whether its kernel shares a sweep with tiled ones, but has nothing to choose itself."""
        return self.kernel.name in self.block.untiled_kernels

    @property
    def expected_trials(self) -> int:
        lengths = [_length(values) for values in self._values().values()]
        expected = usual_trials(lengths, self.budget) + self.block.like.runs_as_written
        return min(expected, self.budget or expected)

    def baseline(self) -> Trial | None:
        """A user's kernel as it is written, which every problem runs first."""
        if not self.block.like.runs_as_written:
            return None
        return self.trials_of([self.case()])[0]

    def opened(self) -> "OpenSearch":
        """A search's axes take time and memory, so they are made only when its turn comes."""
        kernel, axes, listed = self.kernel, {}, self.listed
        for name, values in self._values().items():
            form = kernel.tile_form if name == "tile" else kernel.slots.get(name)
            if values is None:
                axes[name] = Axis.of_tiles(self._free_tiles(), is_ranked=True)
            elif name.startswith(CONFIGS):
                axes[name] = Axis.of_records(values)
            elif form:
                axes[name] = Axis.of_tiles(_sizes(form, values))
            else:
                axes[name] = Axis.of_values(values, is_ranked=name not in listed)
        return OpenSearch(self, axes)

    def _free_tiles(self) -> np.ndarray:
        """The kernel's proposals depend on `cores` and `buffers`, so it is asked for several."""
        problem, listed = self.case(), self.listed
        names = [param.name for param in COMMON_CHOICES if param.name in listed]
        cases = (
            replace(problem, params={**problem.params, **dict(zip(names, values, strict=True))})
            for values in product(*(_ends_and_middle(listed[name]) for name in names))
        )
        return distinct_rows([self.kernel.free_tiles(case, self.device.chip) for case in cases])

    @property
    def listed(self) -> Any:
        assert self.block.guidance
        return self.block.guidance.listed

    def _values(self) -> dict[str, Any]:
        """The values of each axis, with None for tiles that the kernel is to propose."""
        kernel, natural = self.kernel, self.block.natural_order
        if self.is_fixed:
            return {"tile": ((),), "loop_order": (natural,)}
        free = free_values(kernel, self.case(), self.device.chip)
        for name, param in kernel.choices.items():
            # Among numbers, `where` sees `all` as NULL and drops it. So such a param is not free.
            is_mixed = len(set(map(type, kernel.free_values(name, self.device.chip)))) > 1
            if is_mixed and re.search(rf"\b{name}\b", self.block.where or "", re.IGNORECASE):
                free[name] = [param.default]
        return free | self.listed | {f"{CONFIGS}{n}": each for n, each in enumerate(kernel.configs)}

    def case(self) -> Case:
        setting = self.setting
        return Case(self.shape, setting.dtype, setting.params, (), self.block.natural_order)

    def trials_of(self, cases: Sequence[Case]) -> list[Trial]:
        device, like, kernel = self.device.name, self.block.like, self.kernel.name
        choices = (
            (device, self.shape, setting_of(like, case), kernel, case.tile, case.loop_order)
            for case in cases
        )
        return list(expansion.trials_of(self.block, choices, self.seed))


class OpenSearch(KernelSpace):
    def __init__(self, search: Search, axes: dict[str, Axis]) -> None:
        keeps = None if search.block.where is None else self._keeps
        super().__init__(search.kernel, search.case(), search.device.chip, axes, keeps)
        self._search = search

    def trials(self, points: np.ndarray) -> list[Trial]:
        return self._search.trials_of([self.case(point) for point in points])

    def _keeps(self, points: np.ndarray) -> np.ndarray:
        search, block, first = self._search, self._search.block, np.zeros(len(points), int)
        positions = dict(zip(self._axes, points.T, strict=True))

        def choice(name: str) -> tuple[list[Any], np.ndarray]:
            for key, axis in self._axes.items():
                if key.startswith(CONFIGS) and any(name in config for config in axis.values):
                    return [config.get(name) for config in axis.values], positions[key]
            if name not in self._axes:
                return [search.setting.typed[name]], first
            return [self._value(name, at) for at in range(len(self._axes[name]))], positions[name]

        choices = {
            "device": ([search.device.name], first),
            "kernel": ([search.kernel.name], first),
            "dtype": ([search.setting.dtype], first),
            "loop_order": choice("loop_order"),
            **{where.param_name(block, name): choice(name) for name in block.like.params},
        }
        each = Configurations(self._axes["tile"].values[positions["tile"]], choices)
        with where.sandbox() as connection:
            return where.keeps(connection, block, np.array([search.shape])[first], each)


def searches_of(blocks: Sequence[Block], seed: int) -> tuple[Search, ...]:
    """Raises InputError for a bad `where`, or for a search that passes a limit."""
    found: list[Search] = []
    for _, sweep in groupby(blocks, lambda block: block.keys):
        problems: dict[str, list[Search]] = {}
        for block in sweep:
            for search in _searches(block, seed, room=MAX_SEARCHES - len(found)):
                problems.setdefault(search.problem_id, []).append(search)
        if not problems:
            raise where.keeps_nothing(block)
        found += (
            search for of_problem in problems.values() for search in _sharing_the_budget(of_problem)
        )
    return tuple(found)


def _searches(block: Block, seed: int, room: int) -> Iterator[Search]:
    assert block.guidance
    budget, shapes = block.guidance.budget, block.shapes
    if (budget or 0) > MAX_BUDGET:
        raise block.error("budget", f"the limit is {MAX_BUDGET:,} trials of one problem")
    if (tiles := _length(block.tiles)) > MAX_TILES:
        message = f"{tiles:,} tiles; a search takes at most {MAX_TILES:,}, so use coarser steps"
        raise block.error("tiles", message)
    if len(block.devices) * len(block.kernels) * _length(shapes) * len(block.settings) > room:
        message = f"a job searches at most {MAX_SEARCHES:,} problems, so split it"
        raise block.error("shapes", message)
    for device, shape, setting, kernel in product(
        block.devices.values(), shapes, block.settings, block.kernels.values()
    ):
        runs = kernel_for(kernel, Case(shape, setting.dtype, setting.params))
        search = Search(block, device, runs, shape, setting, seed, budget)
        if block.where is None or _has_a_point(search):
            yield search


def _has_a_point(search: Search) -> bool:
    survey = partial(search.opened().space.survey, np.random.default_rng(search.seed))
    return bool(len(survey(500)) or len(survey(THOROUGH_SURVEY)))


def _sharing_the_budget(searches: list[Search]) -> Iterator[Search]:
    """The budget is a problem's, so its kernels divide it. No candidate goes without a trial."""
    left = searches[0].budget
    for number, search in enumerate(sorted(searches, key=lambda search: not search.is_fixed)):
        if left is None:
            yield search
        elif left or search.kernel.is_candidate:
            share = 1 if search.is_fixed else max(1, -(-left // (len(searches) - number)))
            left = max(0, left - share)
            yield replace(search, budget=share)


def _ends_and_middle(values: Sequence[Any]) -> Sequence[Any]:
    return values if len(values) <= 4 else (values[0], values[len(values) // 2], values[-1])


def _length(values: Any) -> int:
    return _USUAL_FREE_TILES if values is None else size_of(values)


def _sizes(form: TileForm, tiles: Any) -> np.ndarray:
    if not isinstance(tiles, Grid):
        return size_rows(form, tiles)
    missing_axes = len(form.all_axes) - len(tiles.source)
    return np.pad(tiles[np.arange(tiles.size)], [(0, 0), (0, missing_axes)])
