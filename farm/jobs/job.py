"""A job: the checked contents of one YAML file."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from farm.base.errors import InputError
from farm.base.yaml_file import YamlFile, parse_yaml, read_yaml, shown
from farm.device_sim import Profile, builtin_profiles, load_profile
from farm.devices import REAL_DEVICES, real_device
from farm.devices.device import Device
from farm.devices.real import Hardware
from farm.devices.simulated import SimulatedDevice
from farm.devices.trial import Trial
from farm.jobs.block import Block
from farm.jobs.expansion import Expansion, expand, trials_of
from farm.jobs.model import MAX_REMARK_CHARACTERS, JobModel, SweepModel
from farm.jobs.plan import Plan
from farm.jobs.searches import Search, searches_of
from farm.jobs.sweep import read_sweep
from farm.jobs.untried import untried_axes
from farm.jobs.user_kernels import UserKernels
from farm.jobs.values import items, word
from farm.jobs.verification import check_host_memory
from farm.user_code.inspector import ANSWER_LIMIT_S, Inspector

_LEAST_LOAD_S = 10.0  # a short timeout is meant for trials, not for imports

HardwareFinder = Callable[[str], Hardware]  # the machine that would run a real device's trials


@dataclass(frozen=True, kw_only=True)
class Job:
    name: str
    path: Path
    text: str
    seed: int
    verify: Literal["all", "none"] | int  # N: check each problem's fastest until N pass
    devices: Mapping[str, Device]  # by name
    load_limit_s: float  # for each question about users' code
    searches: tuple[Search, ...] = field(default=(), repr=False)  # of its guided sweeps
    notes: tuple[str, ...] = ()  # for its summary
    left_out: tuple[str, ...] = ()  # what its step does not include
    untimed: tuple[str, ...] = ()  # layers that have no op, and so leave its step incomplete
    _expansion: Expansion = field(repr=False)

    @property
    def blocks(self) -> Iterator[Block]:
        return (part.block for parts in (self._expansion, self.searches) for part in parts)

    @property
    def has_user_code(self) -> bool:
        return not all(block.like.is_built_in for block in self.blocks)

    @cached_property
    def expected_trials(self) -> int:
        """Those of `count()`, and about as many as its searches will choose."""
        return self.count() + sum(search.expected_trials for search in self.searches)

    @property
    def is_step(self) -> bool:
        """Its sweeps add up to a total, which its summary shows."""
        return self.plan.has_counts or bool(self.untimed)

    @cached_property
    def plan(self) -> Plan:
        return Plan(list(self._expansion), self.searches, self.seed)

    def count(self) -> int:
        """How many trials `trials()` gives. Those of a guided sweep are not among them."""
        return sum(map(len, self._expansion.values()))

    def trials(self, *, measured: bool | None = None) -> Iterator[Trial]:
        """Each trial once, lazily, sweep by sweep and within a sweep problem by problem.

        `measured` keeps only those on real devices, or only the others.
        """
        devices = self.devices.items()
        return self.trials_on(
            [name for name, device in devices if measured in (None, device.is_measured)]
        )

    def trials_on(self, devices: Collection[str]) -> Iterator[Trial]:
        for product, points in self._expansion.items():
            if product.block.devices.keys() & devices:
                choices = (choice for choice in product.choices(points) if choice[0] in devices)
                yield from trials_of(product.block, choices, self.seed)


def hardware_here(device: str) -> Hardware:
    return real_device(device).hardware()


def any_hardware(device: str) -> Hardware:
    """For naming trials that will not run: their ids do not depend on the machine."""
    return Hardware(name=device, description="", cores=1, details="")


def load_job(path: str | Path | YamlFile, hardware: HardwareFinder = hardware_here) -> Job:
    """Read a job file. Whatever is wrong with it raises InputError here, before anything runs."""
    return job_of(path if isinstance(path, YamlFile) else read_yaml(path), hardware, to_run=True)


def job_of(file: YamlFile, hardware: HardwareFinder = hardware_here, to_run: bool = False) -> Job:
    model = file.validate(JobModel)
    notes, left_out, untimed = (_remarks(file, key) for key in ("notes", "left_out", "untimed"))
    devices = [] if model.devices is None else _read_devices(file, model.devices, hardware)
    with Inspector(load_limit_s(model)) as inspector:
        users = UserKernels(file, inspector)
        blocks = [
            block
            for keys, sweep in items(file, ("sweeps",), model.sweeps)
            for block in read_sweep(
                file, keys, inheriting(sweep, model), model.timeout, devices, users
            )
        ]
        expansion = expand([block for block in blocks if not block.guidance], model.seed)
        searches = searches_of([block for block in blocks if block.guidance], model.seed)
        if to_run:  # a stored job is also read again, to explain or export its trials
            check_host_memory(expansion, searches, model.verify != "none", inspector)
    job = Job(
        name=file.path.stem if model.name is None else file.as_typed(("name",)),
        path=file.path,
        text=file.text,
        seed=model.seed,
        verify=model.verify,
        devices={name: device for block in blocks for name, device in block.devices.items()},
        load_limit_s=load_limit_s(model),
        searches=searches,
        notes=(*notes, *untried_axes(blocks)),
        left_out=left_out,
        untimed=untimed,
        _expansion=expansion,
    )
    job.plan.check_board_times()
    return job


def _remarks(file: YamlFile, key: str) -> tuple[str, ...]:
    """The distinct texts under a key, each on one line."""
    if file.data.get(key) in (None, []):
        return ()
    texts = []
    for place, item in items(file, (key,), file.data[key]):
        if item is None or isinstance(item, list | dict) or not str(item).strip():
            hint = "; put quotes around text that has a colon" * isinstance(item, dict)
            raise file.error(place, f"expected text, got {shown(item)}{hint}")
        texts.append(text := " ".join(file.as_typed(place).split()))
        if len(text) > MAX_REMARK_CHARACTERS:
            limit = f"the limit is {MAX_REMARK_CHARACTERS:,}, so shorten or split it"
            raise file.error(place, f"{len(text):,} characters; {limit}")
    return tuple(dict.fromkeys(texts))


def load_limit_s(model: JobModel) -> float:
    return min(max(model.timeout, _LEAST_LOAD_S), ANSWER_LIMIT_S)


def inheriting(sweep: SweepModel, job: JobModel) -> SweepModel:
    is_own = "search" in sweep.model_fields_set or job.search == sweep.search
    return sweep if is_own else sweep.model_copy(update={"search": job.search})


def recorded_profile(path: Path, text: str, name: str) -> Profile:
    """The chip profile, as it is now, of a device of the job that had this path and text."""
    file = parse_yaml(path, text)
    listed = file.validate(JobModel).devices or list(builtin_profiles())
    problem = InputError(f"no device of the job {path} has that name now")
    for _, item in items(file, ("devices",), listed):
        try:
            device = _read_device(item, path.parent, any_hardware)
        except InputError as error:  # it matters only if no other device is the one
            problem = error
        else:
            if device.name == name and not device.is_measured:
                return device.chip
    raise problem


def _read_devices(file: YamlFile, listed: Any, hardware: HardwareFinder) -> list[Device]:
    """The job's devices, with the simulated ones first."""
    devices: dict[str, Device] = {}
    for keys, item in items(file, ("devices",), listed):
        with file.blame(keys):
            device = _read_device(item, file.path.parent, hardware)
            first = devices.setdefault(device.name, device)
            if (first.digest, first.links_digest) != (device.digest, device.links_digest):
                raise InputError(
                    f"two different devices are named {device.name!r}; "
                    "give one of the chip profiles another `name`"
                )
    return sorted(devices.values(), key=lambda device: device.is_measured)


def _read_device(item: Any, folder: Path, hardware: HardwareFinder) -> Device:
    name = word(item)
    if name.endswith((".yaml", ".yml")) or "/" in name:
        return SimulatedDevice(load_profile(folder / os.path.expanduser(str(item))))
    if name in REAL_DEVICES:
        return real_device(name, hardware(name))
    if (kind := name.partition(":")[0]) in REAL_DEVICES:
        raise InputError(f"{item!r} is not a device: write {kind}{real_device(kind).how_to_choose}")
    return SimulatedDevice(load_profile(name))
