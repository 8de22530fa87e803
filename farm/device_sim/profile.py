"""A chip, as numbers: the model of a chip profile, and its files."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model, field_validator

from farm.base import source
from farm.base.errors import InputError
from farm.base.yaml_file import read_yaml
from farm.device_sim.families import chip_named, unknown_chip

Basis = Literal["specified", "fitted", "assumed"]
BASES: tuple[Basis, ...] = ("specified", "fitted", "assumed")
MAX_EXTENDS_DEPTH = 16
_REAL_DEVICES = ("cpu", "cuda")  # farm.devices lists these, but is a layer above this one
_FOLDER = Path(__file__).parent / "profiles"
_IN_MEMORY_CYCLES = (
    *("l2_request_cycles", "short_store_cycles", "shared_line_cycles", "l1_start_cycles"),
    *("line_cycles", "miss_line_cycles", "converted_miss_line_cycles"),
    *("hit_latency_cycles", "miss_latency_cycles", "store_latency_cycles"),
)

Cores = Annotated[int, Field(ge=1, le=1024)]
BufferBytes = Annotated[int, Field(ge=1024, le=1 << 26)]
Count = Annotated[int, Field(ge=1, le=1 << 50)]
Rate = Annotated[float, Field(gt=0, le=1e9)]
Cost = Annotated[float, Field(ge=0, le=1e9)]


class Constants(BaseModel):
    """Every number that the simulator knows about a chip. _atlas_a2.yaml explains them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    cube_cores: Cores
    vector_cores: Cores
    clock_mhz: Rate
    ub_bytes: BufferBytes
    l1_bytes: BufferBytes
    l0a_bytes: BufferBytes
    l0b_bytes: BufferBytes
    l0c_bytes: BufferBytes
    l2_bytes: Count
    memory_bytes: Count
    bias_table_bytes: Count
    ub_reserved_bytes: Annotated[int, Field(ge=0, le=1 << 26)]
    architecture: Annotated[Literal[2201, 3510], "generation"]

    memory_clock_mhz: Cost
    line_bytes: Count
    l2_usable_share: Annotated[float, Field(gt=0, le=1)]
    l2_imbalance: Annotated[float, Field(ge=0, le=0.9)]
    l2_bytes_per_cycle: Rate
    l2_request_cycles: Cost
    l2_sector_bytes: Count
    short_store_cycles: Cost
    hbm_gb_per_s: Rate
    hbm_write_cost: Annotated[float, Field(ge=1, le=100)]
    refetch_share: Annotated[float, Field(ge=0, le=1)]
    dram_page_bytes: Count
    page_open_bytes: Cost

    hit_latency_cycles: Cost
    miss_latency_cycles: Cost
    store_latency_cycles: Cost
    line_cycles: Cost
    miss_line_cycles: Cost
    converted_miss_line_cycles: Cost
    in_flight_share: Annotated[float, Field(ge=0, le=1)]
    fixed_miss_share: Annotated[float, Field(ge=0, le=1)]
    shared_line_cycles: Cost
    out_of_step_share: Annotated[float, Field(ge=0, le=1)]
    split_sector_cycles: Cost
    unaligned_burst_cycles: Cost
    ub_load_bytes_per_cycle: Rate
    l1_load_bytes_per_cycle: Rate
    l1_start_cycles: Cost
    l1_unaligned_bytes_per_cycle: Rate
    l0c_unaligned_bytes_per_cycle: Rate
    ub_store_bytes_per_cycle: Rate
    l0c_store_bytes_per_cycle: Rate
    l0a_bytes_per_cycle: Rate
    l0b_bytes_per_cycle: Rate
    mte1_start_cycles: Cost
    max_bursts: Count

    cube_half_macs_per_cycle: Rate
    cube_float_macs_per_cycle: Rate
    cube_int8_macs_per_cycle: Rate
    cube_overlap_fractals: Count
    mmad_start_cycles: Cost
    max_mmad_extent: Count

    repeat_bytes: Count
    max_repeats: Count
    ub_bank_cycle_bytes: Count
    vector_start_cycles: Cost
    vector_exp_cycles: Rate
    vector_divide_cycles: Rate
    vector_reduce_cycles: Rate
    vector_repeat_cycles: Rate
    bank_conflict_cycles: Rate
    vector_composite_cycles: Cost
    vector_lane_bytes: Count
    broadcast_rows_per_repeat: Count
    gather_block_cycles: Cost
    vector_sort_cycles: Cost
    fused_step_share: Annotated[float, Field(gt=0, le=1)]

    scalar_loop_cycles: Cost
    scalar_cache_bytes: Annotated[int, Field(ge=0, le=1 << 26)]
    scalar_line_bytes: Annotated[int, Field(ge=0, le=1 << 26)]

    issue_cycles: Cost
    cross_core_cycles: Cost
    cube_launch_us: Cost
    vector_launch_us: Cost
    mixed_launch_us: Cost
    cube_cold_start_us: Cost
    vector_cold_start_us: Cost
    library_start_us: Cost
    block_launch_us: Cost
    block_launch_at_mhz: Cost
    task_dispatch_cycles: Cost
    task_resolve_cycles: Cost
    task_stitch_cycles: Cost
    runtime_start_us: Cost
    task_schedule_us: Cost
    scheduler_threads: Rate

    auto_tile_bytes_per_cycle: Rate
    auto_tile_step_cycles: Cost

    ai_cpu_gflop_per_s: Rate
    ai_cpu_launch_us: Rate

    time_error: Annotated[float, Field(ge=0, le=10)]

    @field_validator("line_bytes", "ub_bank_cycle_bytes")
    @classmethod
    def _power_of_two(cls, size: int) -> int:
        if size & (size - 1):
            raise ValueError("must be a power of two")
        return size


class Links(BaseModel):
    """What joins a card to the others. Only communication reads these, and no kernel does."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    server_cards: Cores
    switched_links: Annotated[int, Field(ge=0, le=1024)]
    link_gb_per_s: Rate
    link_latency_us: Cost
    link_peer_us: Cost
    network_gb_per_s: Rate
    network_latency_us: Cost


class _Card(Links, Constants):
    pass


class Profile(_Card):
    name: str
    description: str = ""
    basis: dict[str, Basis] = {}  # where each constant comes from

    def constants(self) -> dict[str, float]:
        return self._values_of(_Card)

    def _values_of(self, model: type[BaseModel]) -> dict[str, float]:
        return {name: self.__dict__[name] for name in model.model_fields}

    @cached_property
    def digest(self) -> str:
        """Changes when any constant does that a kernel can see."""
        return source.digest(repr(self._values_of(Constants)))

    @cached_property
    def links_digest(self) -> str:
        return source.digest(repr(self._values_of(Links)))

    def replace(self, **changes: Any) -> "Profile":
        return Profile(**(self.model_dump() | changes))

    @cached_property
    def in_core_cycles(self) -> "Profile":
        """The same chip, with the costs of L2 and HBM counted on the cores' clock."""
        ratio = self.clock_mhz / (self.memory_clock_mhz or self.clock_mhz)
        costs = {name: getattr(self, name) * ratio for name in _IN_MEMORY_CYCLES}
        # It is not validated again, since a scaled value may pass the bound on a given one.
        return Profile.model_construct(
            None, **(self.model_dump() | costs | {"memory_clock_mhz": 0})
        )

    @property
    def is_950(self) -> bool:
        """Any other chip is of the 910B's generation, for which the toolchains have other rules."""
        return self.architecture == 3510

    @property
    def safe_ub_bytes(self) -> int:
        """The part of UB that every toolchain leaves to a kernel. That is at least half of it."""
        return self.ub_bytes - min(self.ub_reserved_bytes, self.ub_bytes // 2)

    @property
    def block_gap_us(self) -> float:
        """From one block's start to the next. The launcher runs on the cores' clock."""
        return self.block_launch_us * (self.block_launch_at_mhz / self.clock_mhz or 1)

    def launch_us(self, uses_cube: bool, uses_vector: bool, dispatch: str, is_cold: bool) -> float:
        """When the first core starts. A cold start also fetches code and page tables from HBM."""
        cold_us = is_cold * (self.cube_cold_start_us if uses_cube else self.vector_cold_start_us)
        if dispatch == "pypto":  # its runtime starts on every core, whatever the kernel needs
            return self.runtime_start_us + self.task_stitch_cycles / self.clock_mhz + cold_us
        if uses_cube:
            return self.cube_launch_us + uses_vector * self.mixed_launch_us + cold_us
        return self.vector_launch_us + cold_us

    def capacity_bytes(self, memory: str) -> int:
        return int(getattr(self, f"{memory}_bytes"))


_SomeConstants: Any = create_model(  # type: ignore[call-overload]
    "Constants",
    __base__=_Card,
    **{
        name: (Annotated[(field.annotation, *field.metadata)], None)
        for name, field in _Card.model_fields.items()
    },
)


class _ProfileFile(_SomeConstants):
    """A constant outside the three sections counts as assumed."""

    name: str | None = None
    description: str = ""
    extends: str = "_atlas_a2_fit"
    specified: _SomeConstants = None
    fitted: _SomeConstants = None
    assumed: _SomeConstants = None


def builtin_profiles() -> list[str]:
    """A chip's plain name comes before those with a part number."""
    names = (path.stem for path in _FOLDER.glob("[!_]*.yaml"))
    return sorted(names, key=lambda name: ("_" in name, name))


def load_profile(name_or_path: str | Path) -> Profile:
    """A chip profile, by a built-in name or a file. `ascend910b4@1650` sets the clock, in MHz."""
    if clocked := re.fullmatch(r"(\w[\w -]*)@([1-9]\d{1,4})", str(name_or_path)):
        chip, clock_mhz = load_profile(clocked[1]), int(clocked[2])
        if clock_mhz == chip.clock_mhz:
            return chip
        return chip.replace(name=f"{chip.name}@{clock_mhz}", clock_mhz=clock_mhz)
    path = _locate(str(name_or_path), Path())
    file, values, basis = _read(path, depth=0)
    missing = [name for name in _Card.model_fields if name not in values]
    if missing:
        raise InputError(
            f"{path}: no value for {', '.join(missing)}; set them, or add `extends: ascend910b3`"
        )
    name = file.name or path.stem
    profile = Profile(name=name, description=file.description, basis=basis, **values)
    # Results are stored under a device's name, so only an exact copy may share a built-in's.
    word = name.strip().lower()
    is_taken = word in builtin_profiles() and path != _locate(word, _FOLDER)
    if is_taken:  # a copy that says nothing of links has those of the built-in chip
        built_in = load_profile(word)
        unset = Links.model_fields.keys() - {constant for _, constant, _ in _own_constants(file)}
        basis |= {link: built_in.basis[link] for link in unset}
        profile = profile.replace(**{link: getattr(built_in, link) for link in unset}, basis=basis)
    if word in _REAL_DEVICES or (is_taken and built_in.constants() != profile.constants()):
        cure = "change its `name`" if file.name else "rename the file, or give it a `name`"
        raise InputError(
            f"{path}: {name!r} is the name of a built-in device, whose results would mix with "
            f"this chip profile's; {cure}, such as my-{word}"
        )
    return profile


def _locate(name: str, folder: Path) -> Path:
    builtin = {path.stem: path for path in _FOLDER.glob("*.yaml")}
    if name.lower() in builtin:
        return builtin[name.lower()]
    if Path(name).suffix.lower() in (".yaml", ".yml") or (folder / name).is_file():
        return folder / name
    if chip := chip_named(name, builtin_profiles()):
        return builtin[chip]
    raise InputError(unknown_chip(name, builtin_profiles()))


def _read(path: Path, depth: int) -> tuple[_ProfileFile, dict[str, Any], dict[str, Basis]]:
    document = read_yaml(path)
    file = document.validate(_ProfileFile)
    values: dict[str, Any] = {}
    basis: dict[str, Basis] = {}
    if path != _FOLDER / "_atlas_a2.yaml":
        try:
            parent = _locate(file.extends, path.parent)
        except InputError as error:
            raise document.error(("extends",), str(error)) from None
        if depth == MAX_EXTENDS_DEPTH:
            raise document.error(("extends",), "chip profiles extend each other in a circle")
        _, values, basis = _read(parent, depth + 1)
    own: set[str] = set()
    for label, name, section in _own_constants(file):
        if name in own:
            keys = (name,) if section is file else (label, name)
            raise document.error(keys, f"{name} is set twice")
        own.add(name)
        values[name], basis[name] = getattr(section, name), label
    return file, values, basis


def _own_constants(file: _ProfileFile) -> Iterator[tuple[Basis, str, BaseModel]]:
    """The basis, name and section of each constant that the file itself sets."""
    for label, section in [*((label, getattr(file, label)) for label in BASES), (BASES[2], file)]:
        for name in section.model_fields_set & set(_Card.model_fields) if section else ():
            yield label, name, section
