"""A block: the factors of one cross product of trials. A sweep is read into one or more."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from farm.base.errors import InputError
from farm.base.yaml_file import Keys, YamlFile
from farm.devices.device import Device
from farm.jobs import identity
from farm.jobs.grids import Shapes, Tiles
from farm.kernels.kernel import Kernel
from farm.ops.base import Op
from farm.ops.case import Shape
from farm.ops.tile_forms import Tile


@dataclass(frozen=True, eq=False)
class Setting:
    """A dtype with one value for each param."""

    dtype: str
    typed: Mapping[str, Any]  # as the job spells them, which is what `where` sees
    params: Mapping[str, Any]  # canonical
    problem_key: str  # the problem's params, without defaults
    base_key: str  # the same, without `inputs`
    configuration_key: str  # the other params, without defaults
    swept: bool = True  # if not, it serves only baselines and kernels that take no tile


# What makes one trial of a block: a device, a shape, a setting, a kernel, a tile and a loop order.
Choice = tuple[str, Shape, Setting, str, Tile, str]


@dataclass(frozen=True)
class Guidance:
    """What a guided sweep says about its configurations. An axis that it lacks is free."""

    listed: Mapping[str, Any]  # the values of `tile`, `loop_order`, and each choice or slot
    budget: int | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Block:
    """The part of a sweep whose shapes have one rank, and whose kernels have the same axes."""

    label: str
    devices: Mapping[str, Device]
    kernels: Mapping[str, Kernel]
    like: Kernel  # a kernel whose axes all of `kernels` have
    rank: int
    shapes: Shapes
    settings: tuple[Setting, ...]  # those of one problem are adjacent
    tiles: Tiles | None  # None: auto
    loop_orders: tuple[str, ...]
    where: str | None
    sample: int | None
    rtol: float | None
    atol: float | None
    timeout_s: float
    file: YamlFile
    keys: Keys
    guidance: Guidance | None = None  # if it is searched; its settings are then only its problems
    count: int | None = None  # launches of each problem in a step, if the sweep gives them
    board_us: float | None = None  # what one launch of its one problem takes on a board today

    @property
    def sweep_index(self) -> int:
        """The sweep's place in the job, since names may repeat. A lone sweep may be in no list."""
        return last if isinstance(last := self.keys[-1], int) else 0

    @property
    def op(self) -> Op:
        return self.like.op

    @property
    def natural_order(self) -> str:
        return self.like.loop_axes(self.rank)

    @property
    def is_measured(self) -> bool:
        return any(device.is_measured for device in self.devices.values())

    @property
    def untiled_kernels(self) -> list[str]:
        """The kernels that take no tile although the block has tiles. Each runs once a problem."""
        return [n for n, k in self.kernels.items() if self.like.takes_tile and not k.takes_tile]

    def problem_id(self, device: str, shape: Shape, setting: Setting) -> str:
        return identity.problem_id(device, self.op.name, shape, setting.dtype, setting.problem_key)

    def error(self, key: str, message: str) -> InputError:
        return self.file.error((*self.keys, key), message)
