"""A step's launches, and the text of the job that tunes them."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from farm.base.display import displayed
from farm.base.errors import InputError
from farm.base.text import printable, wrapped
from farm.device_sim import Profile, builtin_profiles
from farm.device_sim.families import chip_named
from farm.kernels import swept_of
from farm.kernels.targets import ANY, TARGETS
from farm.ops import OPS
from farm.ops.case import Case
from farm.ops.params import TARGET

_WIDTH = 100
# YAML reads these as text, unless they are one of its few words.
_PLAIN = re.compile(r"(?!(true|false|null)$)[a-z]([\w .()-]*[\w.)])?", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True)
class Launches:
    """One problem, and how often a step launches it."""

    name: str
    op: str
    shape: Sequence[int]
    dtype: str
    count: int
    params: Mapping[str, Any] = field(default_factory=dict)
    board_us: float | None = None  # of one launch

    def case(self) -> Case:
        """Raises InputError if the op refuses the problem."""
        return swept_of(OPS[self.op]).case(self.shape, self.dtype, **self.params)


@displayed
@dataclass(frozen=True)
class Workload:
    """What `farm workload` writes."""

    text: str  # of the job
    notes: tuple[str, ...]  # warnings, which the job holds too
    remarks: tuple[str, ...] = ()  # how the source was read, which the job also holds as notes


def workload_of(
    launches: Iterable[Launches],
    *,
    name: str,
    device: str,
    about: str,
    left_out: Iterable[str],
    notes: Iterable[str],
    remarks: Iterable[str] = (),
    untimed: Iterable[str] = (),
    target: str | None = None,
) -> Workload:
    """`target` goes to each sweep for which that toolchain has a kernel."""
    try:
        toolchain = TARGETS[TARGET.parse(target or TARGET.default)]
    except InputError as error:
        raise InputError(f"--target: {error}") from None
    notes, remarks = tuple(notes), tuple(remarks)
    lines = [
        *wrapped(about, _WIDTH, "# "),
        f"name: {_flow(name)}",
        f"devices: {_flow([device])}",
        "search: guided",
        "verify: none  # 1 would check each winner, which takes long for large shapes",
    ]
    lists = {"untimed": tuple(untimed), "left_out": tuple(left_out), "notes": notes + remarks}
    for key, texts in lists.items():
        lines += [f"{key}:", *(f"  - {_flow(text)}" for text in texts)] if texts else []
    lines.append("sweeps:")
    for launch in launches:
        keys = {
            "op": launch.op,
            "count": launch.count,
            "shapes": [launch.shape],
            "dtypes": launch.dtype,
        }
        keys |= {"board_us": launch.board_us} if launch.board_us else {}
        params = dict(launch.params)
        if toolchain is not ANY and not toolchain.why_no_kernel(OPS[launch.op], params):
            params[TARGET.name] = toolchain.name
        keys |= {"params": params} if params else {}
        lines.append(f"  - name: {_flow(launch.name)}")
        lines += [f"    {key}: {_flow(value)}" for key, value in keys.items()]
    return Workload("\n".join(lines) + "\n", notes, remarks)


def device_in_job(profile: Profile, given: str) -> str:
    """A built-in chip by its name and any other by its full path, so that the job can be moved."""
    is_built_in = chip_named(given.partition("@")[0], builtin_profiles())
    return profile.name if is_built_in and not os.path.isfile(given) else os.path.abspath(given)


def _flow(value: Any) -> str:
    """A value on one line, with quotes only where YAML might need them."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, str) and _PLAIN.fullmatch(value):
        return value
    return printable(json.dumps(value, ensure_ascii=False))
