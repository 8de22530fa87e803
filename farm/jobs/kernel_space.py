"""One kernel's configurations on one problem, as the space in which a search chooses."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np

from farm.jobs.grids import tile_of
from farm.kernels.kernel import Kernel
from farm.kernels.targets import target_of
from farm.ops.case import Case, Configurations
from farm.search.space import Axis, Forecast, Space

CONFIGS = "configs of autotuner "  # with its number, this names an axis, as no param is named


def free_values(kernel: Kernel, problem: Case, chip: Any) -> dict[str, Any]:
    """The values of each axis that no sweep lists, with None for the tiles."""
    orders = [*map("".join, permutations(problem.loop_order))]
    free: dict[str, Any] = {"tile": None, "loop_order": orders}
    for name, param in kernel.choices.items():
        free[name] = kernel.free_values(name, chip) if kernel.takes_param(name) else [param.default]
    if not kernel.is_built_in:
        return free
    keep = partial(kernel.target(problem).worth_trying, kernel, len(problem.shape))
    return {name: values and keep(name, values) for name, values in free.items()}


class KernelSpace:
    def __init__(
        self,
        kernel: Kernel,
        problem: Case,
        chip: Any,
        axes: Mapping[str, Axis],
        keeps: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        """`problem` has every choice at its default. `axes` starts with the tile's."""
        self._kernel, self._problem, self._chip, self._axes = kernel, problem, chip, axes
        self._forecaster = kernel.forecaster(problem, chip)
        is_own_tile = axes["tile"].is_ranked
        self.space = Space(
            list(axes.values()),
            keeps=keeps,
            forecast=self._forecast if self._forecaster else None,
            preview=lambda point: kernel.preview(self.case(point), chip, is_own_tile),
        )

    @classmethod
    def free(cls, kernel: Kernel, case: Case, chip: Any) -> "KernelSpace":
        """What a guided sweep searches if it gives only the case's problem."""
        defaults = {name: param.default for name, param in kernel.choices.items()}
        natural = kernel.loop_axes(len(case.shape))
        problem = replace(case, params={**case.params, **defaults}, tile=(), loop_order=natural)
        axes = {
            name: Axis.of_values(values, is_ranked=True)
            for name, values in free_values(kernel, problem, chip).items()
            if values is not None
        }
        tiles = Axis.of_tiles(kernel.free_tiles(problem, chip), is_ranked=True)
        return cls(kernel, problem, chip, {"tile": tiles, **axes})

    def case(self, point: np.ndarray) -> Case:
        chosen = {name: self._value(name, at) for name, at in zip(self._axes, point, strict=True)}
        for name in [name for name in chosen if name.startswith(CONFIGS)]:
            chosen |= chosen.pop(name)
        tile, order, problem = chosen.pop("tile"), chosen.pop("loop_order"), self._problem
        return Case(problem.shape, problem.dtype, {**problem.params, **chosen}, tile, order)

    def _forecast(self, points: np.ndarray) -> Forecast:
        """A configuration that the toolchain cannot build is never worth a trial."""
        assert self._forecaster
        kernel, case, each = self._kernel, self._problem, self._columns(points)
        found = self._forecaster(each)
        builds = target_of(case).can_set(kernel, case, each)
        builds &= target_of(case).within_limits(kernel.op, case, self._chip, each)
        return found._replace(likely_us=np.where(builds, found.likely_us, np.inf))

    def _value(self, name: str, position: int) -> Any:
        axis, kernel = self._axes[name], self._kernel
        if not axis.is_tile:
            return axis.values[position]
        form = kernel.slots.get(name, kernel.tile_form)
        return tile_of(form, tuple(axis.values[position].tolist()))

    def _columns(self, points: np.ndarray) -> Configurations:
        choices = {
            name: (axis.values, positions)
            for (name, axis), positions in zip(self._axes.items(), points.T, strict=True)
        }
        sizes, positions = choices.pop("tile")
        return Configurations(sizes[positions], choices)
