"""A job: the checked contents of one YAML file."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from farm.base.errors import InputError
from farm.base.yaml_file import YamlFile, parse_yaml, read_yaml
from farm.device_sim import Profile, load_profile
from farm.devices import REAL_DEVICES, measuring_digest, real_device
from farm.devices.device import Hardware
from farm.jobs import expansion
from farm.jobs.cross_product import CrossProduct
from farm.jobs.identity import simulator_digest, tile_text
from farm.jobs.measured_sweep import read_measured_sweep
from farm.jobs.model import JobModel
from farm.jobs.sweep import read_sweep
from farm.jobs.trial import Trial
from farm.jobs.user_code import UserCode
from farm.jobs.values import items, word
from farm.jobs.verification import check_host_memory
from farm.ops import source_digest
from farm.ops.outcome import Outcome
from farm.user_code.inspector import ANSWER_LIMIT_S, Inspector

DEFAULT_DEVICE = "ascend910b3"
PRO_DEVICE = "ascend950"
_LEAST_LOAD_S = 10.0  # a short timeout is meant for trials, not for imports

HardwareFinder = Callable[[str], Hardware]  # the machine that would run a real device's trials


@dataclass(frozen=True, kw_only=True)
class Job:
    name: str
    path: Path
    text: str
    seed: int
    verify: Literal["all", "none"] | int  # N: check each problem's fastest until N pass
    profiles: Mapping[str, Profile | Hardware]  # by device name
    load_limit_s: float  # for each question about users' code
    _products: tuple[CrossProduct, ...] = field(repr=False)
    _count: int = field(repr=False)
    _profile_digests: Mapping[str, str] = field(repr=False)

    @property
    def has_user_code(self) -> bool:
        return any(product.block.plan for product in self._products)

    def count(self) -> int:
        """How many trials `trials()` gives; at least one."""
        return self._count

    def trials(self, *, measured: bool | str | None = None) -> Iterator[Trial]:
        """Each trial once, lazily, sweep by sweep and within a sweep problem by problem.

        `measured` keeps only those on real devices, those on the named one, or the others.
        """
        products = [
            product
            for product in self._products
            if measured in (None, bool(product.block.measured), *product.block.profiles)
        ]
        return expansion.trials(products, self.seed, self._profile_digests)

    def result_row(self, trial: Trial, outcome: Outcome, worker: str | None) -> dict[str, Any]:
        """The row that `RunWriter.append` takes."""
        case = trial.case
        row = vars(outcome) | {
            "sweep": trial.sweep,
            "trial_id": trial.trial_id,
            "device": trial.device,
            "op": trial.op,
            "kernel": trial.kernel,
            "dtype": case.dtype,
            "shape": case.shape,
            "tile": tile_text(case.tile),
            "loop_order": case.loop_order,
            "params": _params_text(case.params),
            "seed": trial.seed,
            "rtol": trial.rtol,
            "atol": trial.atol,
            "worker": worker,
            "time_error": self.profiles[trial.device].time_error,
            "fingerprint": trial.fingerprint,
            "problem_id": trial.problem_id,
            "base_trial_id": trial.base_trial_id,
            "simulator_digest": simulator_digest(),
            "profile_digest": self._profile_digests[trial.device],
        }
        if isinstance(self.profiles[trial.device], Hardware):
            row |= {
                "timing": "measured",
                "simulator_digest": None,
                "source_digest": measuring_digest(),
            }
        else:
            row["source_digest"] = source_digest(trial.definition, trial.kernel)
        if trial.user:
            params = trial.definition.params
            row["as_written"] = trial.as_written
            row["problem_params"] = [name for name in params if params[name].of_problem]
        del row["pipe_ratios"]
        return {**row, **outcome.pipe_ratios}


_params_text = json.JSONEncoder(separators=(",", ":"), sort_keys=True).encode


def hardware_here(device: str) -> Hardware:
    return real_device(device).hardware()


def any_hardware(device: str) -> Hardware:
    """For naming trials that will not run: their ids do not depend on the machine."""
    return Hardware(name=device, description="", cores=1, details="")


def load_job(path: str | Path, hardware: HardwareFinder = hardware_here) -> Job:
    """Read a job file. Whatever is wrong with it raises InputError here, before anything runs."""
    return job_of(read_yaml(path), hardware, to_run=True)


def job_of(file: YamlFile, hardware: HardwareFinder = hardware_here, to_run: bool = False) -> Job:
    model = file.validate(JobModel)
    profiles = {} if model.devices is None else _read_devices(file, model.devices, hardware)
    real = [each for each in profiles.values() if isinstance(each, Hardware)]
    profiles = {name: each for name, each in profiles.items() if isinstance(each, Profile)}
    load_limit_s = min(max(model.timeout, _LEAST_LOAD_S), ANSWER_LIMIT_S)
    with Inspector(load_limit_s) as inspector:
        code = UserCode(file, inspector)
        blocks = [
            block
            for keys, sweep in items(file, ("sweeps",), model.sweeps)
            for block in (
                read_measured_sweep(file, keys, sweep, model.timeout, code, real, bool(profiles))
                if real
                else read_sweep(file, keys, sweep, model.timeout, code)
            )
        ]
        # A sweep's kernels share a default device, so that they can be ranked.
        pro_sweeps = {block.keys for block in blocks if block.plan and block.plan.facts.is_pro}
        blocks = [
            replace(
                block,
                profiles=block.profiles or profiles or _default_profiles(block.keys in pro_sweeps),
            )
            for block in blocks
        ]
        profiles = {name: profile for block in blocks for name, profile in block.profiles.items()}
        products = tuple(CrossProduct(block, model.seed) for block in blocks)
        count = expansion.count(products)
        if to_run:  # a stored job is also read again, to explain or export its trials
            check_host_memory(products, model.verify != "none", inspector)
    return Job(
        name=file.path.stem if model.name is None else file.as_typed(("name",)),
        path=file.path,
        text=file.text,
        seed=model.seed,
        verify=model.verify,
        profiles=profiles,
        load_limit_s=load_limit_s,
        _products=products,
        _count=count,
        _profile_digests={name: profile.digest for name, profile in profiles.items()},
    )


def recorded_profile(path: Path, text: str, name: str) -> Profile:
    """Today's profile of one device of a job that had this path and text when it ran."""
    file = parse_yaml(path, text)
    defaults = [DEFAULT_DEVICE, PRO_DEVICE]
    problem = InputError(f"no device of the job {path} has that name now")
    for _, device in items(file, ("devices",), file.validate(JobModel).devices or defaults):
        try:
            profile = _read_device(device, path.parent, hardware_here)
        except InputError as error:  # it matters only if no other device is the one
            problem = error
        else:
            if isinstance(profile, Profile) and profile.name == name:
                return profile
    raise problem


@cache
def _default_profiles(is_pro: bool) -> dict[str, Profile]:
    name = PRO_DEVICE if is_pro else DEFAULT_DEVICE
    return {name: load_profile(name)}


def _read_devices(
    file: YamlFile, devices: Any, hardware: HardwareFinder
) -> dict[str, Profile | Hardware]:
    profiles: dict[str, Profile | Hardware] = {}
    for keys, device in items(file, ("devices",), devices):
        with file.blame(keys):
            profile = _read_device(device, file.path.parent, hardware)
            if profiles.setdefault(profile.name, profile).digest != profile.digest:
                raise InputError(
                    f"two different devices are named {profile.name!r}; "
                    "give one of the profiles another `name`"
                )
    return profiles


def _read_device(device: Any, folder: Path, hardware: HardwareFinder) -> Profile | Hardware:
    name = word(device)
    if name.endswith((".yaml", ".yml")) or "/" in name:
        return load_profile(folder / os.path.expanduser(str(device)))
    if name in REAL_DEVICES:
        return hardware(name)
    if (kind := name.partition(":")[0]) in REAL_DEVICES:
        choice = ", and choose the GPU with CUDA_VISIBLE_DEVICES" * (kind == "cuda")
        raise InputError(f"{device!r} is not a device: write {kind}{choice}")
    return load_profile(name)
