"""What the farm knows of a toolchain. The base class stands for none, and allows everything."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from farm.base.text import as_text
from farm.device_sim import Profile, RuleViolation
from farm.kernels.sizes import either, larger, smaller
from farm.ops.case import Case, Configurations
from farm.ops.products.matmul_product import Product
from farm.ops.tile_forms import CUBE_TILE

if TYPE_CHECKING:
    from farm.kernels.kernel import Kernel
    from farm.ops.base import Op

WIDENING_SCHEMES = ("w8a16", "w4a16")  # under these, the vector cores widen the weights
# A cube tile's sizes by name, and `split_k`. A search gives arrays, one entry per configuration.
Sizes = Mapping[str, Any]


class Limit(NamedTuple):
    rule: str
    holds: Any  # true or false, or an array of those
    reason: Callable[[], str]  # it is only called for one configuration, which breaks the limit


def enforce(limits: Iterable[Limit]) -> None:
    for limit in limits:
        if not limit.holds:
            raise RuleViolation(limit.rule, limit.reason())


def split_count(k_tiles: Any, output_tiles: Any, chip: Profile) -> Any:
    """A toolchain that chooses the parts of k itself is taken to use the cores that are idle."""
    return smaller(k_tiles, larger(2, chip.cube_cores // output_tiles))


class Target:
    name, title = "any", "the device"
    dispatch: str | None = None  # the dispatch that naming this target implies
    searched: Mapping[str, Collection[Any]] = {}  # for some choices, all that a search should try

    has_own_kernels = False  # its sources take the place of the kernels that use the builder
    may_be_pypto = True  # if so, PyPTO's guideline on the number of tiles is worth a warning

    # How the toolchain's matrix products run.
    has_own_tile_form = False  # its limits replace the usual alignment, and L0 need not divide L1
    slots: int | None = None  # in L1, L0A and L0B, whatever `buffers` says
    most_accumulator_sets = 2
    snakes_plain_order = False  # every other row of output tiles is walked backwards
    chooses_splits = False  # split-K is only on or off, so every `split_k` above 1 runs alike

    def splits(self, asked: Any, k_tiles: Any, output_tiles: Any, chip: Profile) -> Any:
        """The parts that k is cut into, for numbers or for arrays."""
        if not self.chooses_splits:
            return asked
        return either(asked > 1, split_count(k_tiles, output_tiles, chip), 1)

    def why_no_kernel(self, op: Op, params: Mapping[str, Any]) -> str | None:
        """Why no configuration of such a problem could be built, if that is so."""
        return None

    def settable(self, kernel: Kernel, rank: int) -> Mapping[str, Collection[Any]]:
        """For the loop order and each choice that the toolchain restricts: the allowed values."""
        return {}

    def worth_trying(
        self, kernel: Kernel, rank: int, name: str, values: Iterable[Any]
    ) -> list[Any]:
        """Those of a choice's values that a search under this target may take."""
        allowed = {**self.settable(kernel, rank), **self.searched}
        return [value for value in values if value in allowed.get(name, [value])]

    def limits(self, op: Op, case: Case, chip: Profile, sizes: Sizes) -> Iterable[Limit]:
        """The limits on the problem and its tile. `sizes` is empty unless the op is a product."""
        return ()

    def check(self, op: Op, case: Case, chip: Profile) -> None:
        """Raises RuleViolation if the toolchain would refuse this problem with this tile."""
        sizes: dict[str, Any] = {}
        if op.is_product:
            if not self.has_own_tile_form:
                Product.of(case).check_tile(case.tile)
            sizes = CUBE_TILE.sizes(case.tile) | {"split_k": case.params["split_k"]}
        enforce(self.limits(op, case, chip, sizes))

    def check_kernel(self, kernel: Kernel) -> None:
        """For a built-in kernel that is no source in any toolchain's language."""
        if self.has_own_kernels:
            raise RuleViolation("target", f"{kernel} has no {self.title} source")

    def unsettable(self, kernel: Kernel, case: Case) -> list[str]:
        """The case's choices that the toolchain has no setting for, each as `name=value`."""
        chosen = {**case.params, "loop_order": case.loop_order}
        return [
            f"{name}={as_text(chosen[name])}"
            for name, values in self.settable(kernel, len(case.shape)).items()
            if name in chosen and chosen[name] not in values
        ]

    def check_settings(self, unsettable: Collection[str]) -> None:
        if unsettable:
            raise RuleViolation("target", f"{self.title} cannot set {', '.join(unsettable)}")

    def within_limits(self, op: Op, case: Case, chip: Profile, each: Configurations) -> np.ndarray:
        """Which of a search's configurations meet `limits`."""
        sizes: dict[str, Any] = {}
        if op.is_product:
            sizes = dict(zip(CUBE_TILE.all_axes, each.tiles.T, strict=True))
            sizes["split_k"] = each.column("split_k")
        holds = np.ones(len(each.tiles), bool)
        for limit in self.limits(op, case, chip, sizes):
            holds &= limit.holds
        return holds

    def can_set(self, kernel: Kernel, case: Case, each: Configurations) -> np.ndarray:
        holds = np.ones(len(each.tiles), bool)
        for name, values in self.settable(kernel, len(case.shape)).items():
            if name in each.choices:
                holds &= each.column(name, values.__contains__)
        return holds
