"""What is to be explained: a stored trial, or one that the user spells out."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from farm.analysis.explain.advice.trying import Changes
from farm.base.errors import InputError, unknown_word
from farm.device_sim import KernelFault, Profile, load_profile
from farm.device_sim.source_lines import Line
from farm.devices import REAL_DEVICES
from farm.devices.retracing import todays_trace_digest
from farm.devices.simulated import SimulatedDevice
from farm.devices.workbench import shared_workbench
from farm.jobs.values import as_integer, choose, whole_number, word
from farm.kernels import kernels_of
from farm.kernels.kernel import DEFAULT_DEVICE, Kernel
from farm.kernels.simulation import Simulation
from farm.ops import OPS
from farm.ops.case import Case
from farm.runs.naming import is_users, short_id
from farm.runs.stored_trials import StoredJob, built_in_case, compilers_refusal, named_row
from farm.source_kernels import kernel_for
from farm.source_kernels.kernel import SourceKernel
from farm.store.store import Store
from farm.user_code.inspector import Inspector
from farm.user_code.kernel import Slot, UserKernel

MAX_SIZES_CHARACTERS = 200


@dataclass(frozen=True, kw_only=True)
class Subject:
    kernel: Kernel[Profile, Simulation]
    case: Case
    profile: Profile
    wants_best_tile: bool = False
    trial_id: str | None = None
    seed: int = 0
    tolerances: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    inspector: Inspector = field(default_factory=Inspector)  # its process starts only if needed

    def build(self) -> Simulation:
        """Raises RuleViolation if the device refuses it."""
        kernel, arguments = self.kernel, (self.case, self.profile, self.seed)
        if isinstance(kernel, UserKernel) and kernel.facts.launcher:
            # Each call of a launcher is timed in a fork, which would load the engines afresh.
            self.inspector.load(SimulatedDevice(self.profile).warm_up, False)
            self.inspector.load(kernel.warm_up, self.case)
        try:
            return self.inspector.ask_kernel(kernel, kernel.build_alone, *arguments)
        except (InputError, KernelFault) as error:
            raise InputError(f"cannot trace {kernel} again: {error}") from None

    def source_line(self, line: Line) -> str:
        if isinstance(self.kernel, SourceKernel):
            return self.kernel.source_line(line)
        assert isinstance(self.kernel, UserKernel)
        texts = {module.file: module.text for module in self.kernel.reference.source.modules}
        return "".join(texts.get(line[0], "").split("\n")[line[1] - 1 : line[1]])

    def build_with(self, changes: Changes) -> Simulation:
        kernel, case = self._changed(changes)
        return self.inspector.ask_kernel(kernel, kernel.build_alone, case, self.profile, self.seed)

    def passes_with(self, changes: Changes) -> bool:
        """Whether its values are then right, by the check that the trial had or would have had."""
        device = SimulatedDevice(self.profile)
        check = partial(_is_right, device=device, seed=self.seed, **self.tolerances)
        return self.inspector.ask_kernel(self.kernel, check, *self._changed(changes))

    def _changed(self, changes: Changes) -> tuple[Kernel[Profile, Simulation], Case]:
        kernel, case = self.kernel, self.case
        params = {f"line{key}" if isinstance(key, int) else key: v for key, v in changes.items()}
        tile, order = params.pop("tile", case.tile), params.pop("loop_order", case.loop_order)
        case = replace(case, params={**case.params, **params}, tile=tile, loop_order=order)
        if isinstance(kernel, UserKernel):
            slots = [
                Slot(f"line{key}", "cube" if isinstance(value[0], tuple) else "vector", key)
                for key, value in changes.items()
                if isinstance(key, int)
            ]
            own = {name: kernel.facts.defaults.get(name) for name in params if name in changes}
            swept = ({**own, **kernel.own_params}, [*kernel.own_slots, *slots])
            kernel = type(kernel)(kernel.op, kernel.reference, kernel.facts, *swept)
        return kernel, case


def _is_right(kernel: Kernel, case: Case, **conditions: Any) -> bool:
    return shared_workbench().run(kernel, case, **conditions).status == "passed"


def given_subject(
    *,
    op: str,
    shape: Any,
    dtype: str | None,
    tile: Any,
    loop_order: str | None,
    kernel: str | None,
    params: Mapping[str, Any] | None,
    device: str | Path | None,
) -> Subject:
    chosen = _built_in_kernel(op, kernel)
    sizes = _sizes("shape", shape, "4096x4096", chosen.op.smallest_size)
    if any(isinstance(size, list) for size in sizes):
        raise InputError(f"shape {shape!r} is not one list of sizes")
    automatic = tile is None or (isinstance(tile, str) and tile.strip().lower() == "auto")
    if not automatic and chosen.op.is_communication:
        raise InputError(f"{chosen.op.name} takes no tile; {chosen.why_without('tile')}")
    if not (automatic or chosen.takes_tile):
        tiled = chosen.swept_like.name
        raise InputError(f"the {chosen.name} kernel takes no tile; the {tiled} kernel does")
    values = {name: as_integer(value) for name, value in (params or {}).items()}
    for name, value in values.items():
        if name not in chosen.params:
            raise InputError(unknown_word(f"{chosen.op.name} param", name, chosen.params))
        try:
            chosen.params[name].parse(value)
        except InputError as error:
            raise InputError(f"param {name}: {error}") from None
    case = chosen.case(
        sizes,
        dtype,
        () if automatic else _sizes("tile", tile, "[8,256] or [[128,128],[64,256],[256,256]]"),
        loop_order and word(loop_order),
        **values,
    )
    profile = _load(device or DEFAULT_DEVICE)
    return Subject(
        kernel=kernel_for(chosen, case), case=case, profile=profile, wants_best_tile=automatic
    )


def stored_subject(trial: str, run: str | None, store: Store, device: str | Path | None) -> Subject:
    """The trial with this id or prefix, on its device's chip profile of today, or `device`."""
    row = named_row(store, trial, run)
    job = StoredJob.of(store, row)
    if row["op"] == "script":
        raise InputError(
            f"trial {row['trial_id']} is a launch by a script, which explain does not run again; "
            "`farm run --explain` shows it"
        )
    if row["timing"] == "measured":
        raise InputError(_measured(row))
    profile = _load(device) if device else _profile_of(job, row)
    if is_users(row):
        subject = _users_subject(job, row, profile)
    else:
        kernel, case = _built_in_kernel(row["op"], row["kernel"]), built_in_case(row)
        subject = Subject(kernel=kernel_for(kernel, case), case=case, profile=profile)
    trial_id, notes = row["trial_id"], _stored_notes(row, subject)
    if refusal := compilers_refusal(store, row):
        notes += (f"{refusal.rstrip('.')}. So it cannot win, whatever its time.",)
    if is_users(row) and (changed := job.changed_files(row)):
        notes += (
            f"This is the source that the trial ran, which `farm source {short_id(trial_id)}` "
            f"prints. Changed or gone since: {', '.join(changed)}.",
        )
    return replace(subject, trial_id=trial_id, notes=notes)


def _users_subject(job: StoredJob, row: Mapping[str, Any], profile: Profile) -> Subject:
    try:
        [trial] = job.users_trials([row]).values()
    except InputError as error:
        # A candidate that did not load then does not load now, and its row says why.
        is_as_it_was = job.holds_source(row) and row["status"] in ("error", "timeout")
        reason = row["reason"] if is_as_it_was else error
        raise InputError(f"cannot trace {row['kernel']} again: {reason}") from None
    assert trial.user
    limits: dict[str, Any] = {"seed": trial.seed, "inspector": Inspector(trial.timeout_s)}
    limits["tolerances"] = {"rtol": trial.rtol, "atol": trial.atol}
    return Subject(kernel=trial.user, case=trial.case, profile=profile, **limits)


def _measured(row: Mapping[str, Any]) -> str:
    facts = [row["status"] + (f" ({row['reason']})" if row["reason"] else "")]
    if row["runtime_us"] is not None:
        facts.append(
            f"median {row['runtime_us']:,.1f} us of {row['repeats']} calls, "
            f"from {row['min_us']:,.1f} to {row['max_us']:,.1f}"
        )
    return (
        f"trial {row['trial_id']} was measured on the real {row['device']}: {', '.join(facts)}. "
        "Only a simulated trial has pipes to explain; `farm roofline` shows what limits this one"
    )


def _stored_notes(row: Mapping[str, Any], subject: Subject) -> tuple[str, ...]:
    source, profile = subject.kernel.digest, subject.profile
    stored = f"The stored result is {row['status']}"
    if row["runtime_us"] is not None:
        stored += f", {row['runtime_us']:,.2f} us {row['timing']}"
    notes = []
    if row["status"] in ("failed", "error", "timeout"):
        notes.append(f"{stored}: {row['reason']}")
    if row["source_digest"] != source:
        notes.append(f"The simulator or kernel has changed since this trial was stored. {stored}.")
    if row["device"] != profile.name:
        notes.append(f"This trial was stored for {row['device']}, not {profile.name}. {stored}.")
    elif row["profile_digest"] != profile.digest:
        notes.append(f"The chip profile has changed since this trial was stored. {stored}.")
    elif row["source_digest"] == source and _traces_differently(subject, row["trace_digest"]):
        notes.append(
            "The kernel traces differently than when this trial was stored: something that it "
            f"reads, such as a data file or an environment variable, has changed. {stored}."
        )
    return tuple(notes)


def _traces_differently(subject: Subject, stored_digest: str | None) -> bool:
    kernel, arguments = subject.kernel, (subject.case, subject.profile, subject.seed)
    if stored_digest is None:
        return False
    with ExitStack() as on_error:  # the caller ends the inspector only of a subject that it gets
        on_error.enter_context(subject.inspector)
        today = subject.inspector.call(kernel.name, todays_trace_digest, kernel, *arguments)
        on_error.pop_all()
    return today != stored_digest


def _profile_of(job: StoredJob, row: Mapping[str, Any]) -> Profile:
    try:
        return job.profile(row["device"])
    except InputError as error:
        raise InputError(
            f"cannot load the trial's device, {row['device']}: {error}. "
            "Name its chip profile with --device"
        ) from None


def _load(device: str | Path) -> Profile:
    if str(device).strip().lower() in REAL_DEVICES:
        raise InputError(
            f"{device} is a real device, and only a simulated one has pipes to explain"
        )
    return load_profile(os.path.expanduser(device))


def _built_in_kernel(op_name: str, name: str | None) -> Kernel:
    op = OPS[choose("op", OPS, op_name)]
    default = next(iter(kernels_of(op)))
    return kernels_of(op)[
        choose(f"{op.name} kernel", kernels_of(op), default if name is None else name)
    ]


def _sizes(what: str, given: Any, example: str, low: int = 1) -> list[Any]:
    """Lists of sizes, or their text with x or commas between, with or without outer brackets."""

    def checked(value: Any) -> Any:
        nested = isinstance(value, list | tuple)
        return [*map(checked, value)] if nested else whole_number(value, low)

    value = given
    if isinstance(given, str):
        if len(given) > MAX_SIZES_CHARACTERS:
            raise InputError(f"the {what} is longer than {MAX_SIZES_CHARACTERS} characters")
        text = re.sub(r"[xX\u00d7]|(?<=\d)\s+(?=\d)", ",", given)
        try:
            value = json.loads(f"[{text.replace('(', '[').replace(')', ']')}]")
        except ValueError:
            raise InputError(f"cannot read the {what} {given!r}; write it as {example}") from None
        value = value[0] if len(value) == 1 else value
    try:
        sizes = checked(value)
    except InputError as error:
        raise InputError(f"{what} {given!r}: {error}") from None
    if sizes == []:
        raise InputError(f"the {what} is empty; write it as {example}")
    return sizes if isinstance(sizes, list) else [sizes]
