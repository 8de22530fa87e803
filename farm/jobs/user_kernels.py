"""Turns a sweep's `file.py:name`s into ops and kernels. A child process looks at the code."""

import re
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from copy import copy
from dataclasses import replace
from itertools import islice
from math import prod
from queue import SimpleQueue
from statistics import mode
from typing import Any, Self, TypeVar

from farm.base.allowance import usable_cores
from farm.base.errors import FarmError, InputError, unknown_word
from farm.base.yaml_file import Keys, YamlFile
from farm.device_sim import KernelFault, RuleViolation
from farm.device_sim.dtypes import dtype_name
from farm.jobs.grids import Grid, read_shapes, read_slot, read_tiles
from farm.jobs.model import SweepModel
from farm.jobs.user_files import UserFiles, is_reference
from farm.jobs.values import axis, items
from farm.kernels import params_of
from farm.kernels.kernel import Kernel
from farm.kernels.targets import TARGETS
from farm.ops.base import Op
from farm.ops.case import Case
from farm.ops.params import COMMON_GIVENS, HAZARDS, TARGET
from farm.user_code.definition import CASE_NAMES
from farm.user_code.inspector import Inspector
from farm.user_code.isolation import NoAnswer, ask
from farm.user_code.kernel import KernelFacts, Slot, UserKernel
from farm.user_code.launchers.facts import LauncherFacts
from farm.user_code.launchers.kernel import LauncherKernel
from farm.user_code.own_op import own_op
from farm.user_code.sources import Reference
from farm.user_code.unloadable import Unloadable

_SHAPES_TRIED = 3
_MOST_INSPECTORS = 8
_FILES_FOR_AN_INSPECTOR = 32  # fewer are looked at in the time that another would take to start
_TRIED_TILE_SIZE = 32  # on every axis, for a kernel that needs a tile when the sweep lists none

T = TypeVar("T")


class UserKernels:
    def __init__(self, file: YamlFile, inspector: Inspector) -> None:
        self._file, self._inspector, self._files = file, inspector, UserFiles(file)

    def op(self, text: str) -> Op:
        definition = self._reference(text)
        return own_op(definition, self._call(text, ask, definition, "op_facts"))

    def kernels(self, keys: Keys, op: Op, model: SweepModel) -> list[UserKernel]:
        """The sweep's own kernels. In a batch, one that cannot be run still has its place."""
        places: dict[str, Keys] = {}
        for place, text in self._entries(keys, model):
            with self._file.blame(place):
                places |= dict.fromkeys(self._files.matches(text), place)
        if not self._is_batch(keys, model):
            return [self.kernel(keys, place, text, op, model) for text, place in places.items()]
        found = self._side_by_side(
            lambda users, text: users._candidate(keys, text, op, model), places
        )
        fixed = [each.fixed_params for each in found if isinstance(each, UserKernel)]
        commonest = mode(tuple(params.items()) for params in fixed or [{}])
        others = _others_params(op, model, ())
        return [
            each
            if isinstance(each, UserKernel)
            else Unloadable(op, self._files.unloaded(text), each, others, dict(commonest))
            for text, each in zip(places, found, strict=True)
        ]

    def kernel(self, keys: Keys, place: Keys, text: str, op: Op, model: SweepModel) -> UserKernel:
        """The kernel named at `place`, with those of the sweep's params and slots that it has."""
        with self._file.blame(place):
            loaded = self._loaded(text)
        return self._looked_at(keys, model, op, *loaded)

    def has_pattern(self, keys: Keys, model: SweepModel) -> bool:
        return any(self._files.is_pattern(text) for _, text in self._entries(keys, model))

    def _entries(self, keys: Keys, model: SweepModel) -> list[tuple[Keys, str]]:
        listed = items(self._file, (*keys, "kernel"), model.kernel)
        return [(place, item) for place, item in listed if is_reference(item)]

    def _is_batch(self, keys: Keys, model: SweepModel) -> bool:
        return len(self._entries(keys, model)) > 1 or self.has_pattern(keys, model)

    def _side_by_side(self, look: Callable[[Self, str], T], texts: Collection[str]) -> list[T]:
        """A large batch is looked at by several children, so that one slow file holds up few."""
        count = min(usable_cores(), _MOST_INSPECTORS, -(-len(texts) // _FILES_FOR_AN_INSPECTOR))
        if count == 1:
            return [look(self, text) for text in texts]
        idle: SimpleQueue[Self] = SimpleQueue()
        idle.put(self)

        def when_idle(text: str) -> T:
            users = idle.get()
            try:
                return look(users, text)
            finally:
                idle.put(users)

        with ExitStack() as stack:
            for _ in range(count - 1):
                users = copy(self)
                users._inspector = stack.enter_context(Inspector(self._inspector.limit_s))
                idle.put(users)
            pool = ThreadPoolExecutor(count)
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)
            return list(pool.map(when_idle, texts))

    def _candidate(
        self, keys: Keys, text: str, op: Op, model: SweepModel
    ) -> UserKernel | FarmError:
        try:
            loaded = self._loaded(text)
        except InputError as error:
            return error
        kernel = self._looked_at(keys, model, op, *loaded)
        lack = _lack(kernel, model)
        return InputError(lack) if lack and self.has_pattern(keys, model) else kernel

    def _loaded(self, text: str) -> tuple[Reference, KernelFacts]:
        reference = self._reference(text)
        return reference, self._call(text, ask, reference, "outer_facts")

    def _looked_at(
        self, keys: Keys, model: SweepModel, op: Op, reference: Reference, facts: KernelFacts
    ) -> UserKernel:
        text = str(reference)
        # It is not yet certain which lines set tiles, so the first calls replace no setter.
        first = replace(facts, setters={})
        if _may_be_launcher(op, facts, model):
            trying = self._kernel(
                keys, model, op, reference, replace(first, launcher=LauncherFacts())
            )
            cases = self._cases(keys, model, trying)
            # If it hangs or crashes when it is called, that is for each trial to report.
            for is_called in (True, False):
                with suppress(InputError):
                    found = self._call(text, trying.facts_from, first, cases, is_called)
                    if found.launcher:
                        return self._kernel(keys, model, op, reference, found)
                    break
        trying = self._kernel(keys, model, op, reference, first)
        cases = self._cases(keys, model, trying)
        with suppress(NoAnswer):
            facts = self._call(text, trying.facts_from, facts, cases, False)
            if model.slots or model.tiles is not None or model.search == "guided":
                facts = self._call(text, trying.facts_from, facts, cases, True)
        return self._kernel(keys, model, op, reference, facts)

    def _call(self, subject: str, function: Callable[..., T], *arguments: Any) -> T:
        try:
            return self._inspector.call(subject, function, *arguments)
        except (RuleViolation, KernelFault) as error:
            raise InputError(
                f"{str(error).rstrip('.')}. The file made this launch as it was imported: put its "
                'tests under `if __name__ == "__main__":`'
            ) from None

    def _reference(self, text: str) -> Reference:
        given = text.rpartition(":")[0].strip()
        return self._files.reference(text, lambda found: self._call(given, ask, found, "loaded"))

    def _kernel(
        self, keys: Keys, model: SweepModel, op: Op, reference: Reference, facts: KernelFacts
    ) -> UserKernel:
        slots = []
        for name, value in model.slots.items():
            if name in model.params or name in CASE_NAMES:
                key = "tiles" if name == "tile" else "params"
                message = f"{name!r} is set by `{key}`; a slot cannot share it"
                raise self._file.error((*keys, "slots", name), message)
            line = int(name[4:]) if re.fullmatch(r"line[0-9]{1,9}", name) else None
            if line and line in facts.setters:
                slots.append(Slot(name, facts.setters[line], line))
            elif name in facts.defaults or not (facts.complete or line):
                slots.append(Slot(name, _tile_kind(facts.defaults.get(name), value)))
        own = _own_params(op, facts, model)
        if facts.launcher:
            if own.keys() & model.params.keys() or slots:  # else its configs are the trials
                facts = replace(facts, launcher=replace(facts.launcher, configs=()))
            assert facts.launcher
            own = dict.fromkeys(facts.launcher.configured_names) | own
        kind = LauncherKernel if facts.launcher else UserKernel
        is_batch = self._is_batch(keys, model)
        others = _others_params(op, model, own) if is_batch else ()
        return kind(op, reference, facts, own, slots, is_batch, others)

    def _cases(self, keys: Keys, model: SweepModel, kernel: UserKernel) -> list[Case]:
        """A few of the sweep's smallest cases, with which to call the kernel."""
        file, op, form, facts = self._file, kernel.op, kernel.tile_form, kernel.facts
        slots = {
            name: read_slot(file, (*keys, "slots", name), model.slots[name], slot_form)
            for name, slot_form in kernel.slots.items()
        }
        shapes = [
            shape
            for listed in read_shapes(file, (*keys, "shapes"), model.shapes, op).values()
            for shape in islice(listed, 1000)
        ]
        given = read_tiles(file, (*keys, "tiles"), model.tiles or "auto", form)
        tiles = [next(given.tiles(form))] if isinstance(given, Grid) else given
        [(_, dtype), *_] = items(file, (*keys, "dtypes"), model.dtypes or "float32")
        cases = []
        for turn, shape in enumerate((sorted(shapes, key=prod) * 2)[:_SHAPES_TRIED]):
            end = -(turn % 2)  # the first values, then the last
            params = {name: param.default for name, param in kernel.params.items()}
            params |= {n: values[end] for n, values in slots.items() if n not in facts.defaults}
            params |= {n: values[end] for n, values in slots.items() if n in facts.required}
            with suppress(InputError):  # the sweep's own checks will say where
                for name in set(model.params) & set(kernel.params):
                    values = axis(file, (*keys, "params", name), model.params[name])[end][1]
                    params[name] = kernel.params[name].parse(values[end])
                case = Case(shape, dtype_name(str(dtype)), params, (), kernel.loop_axes(len(shape)))
                op.validate(case)
                if "tile" in facts.required or (tiles and "tile" not in facts.defaults):
                    sizes = dict.fromkeys(form.axes(len(shape)), _TRIED_TILE_SIZE)
                    case = replace(case, tile=tiles[end] if tiles else form.from_sizes(sizes))
                cases.append(case)
        return cases


def check_users_kernels(
    file: YamlFile, keys: Keys, model: SweepModel, kernels: Sequence[Kernel], has_pattern: bool
) -> None:
    """Every slot must reach some user's kernel, and each of those must get what it needs."""
    own = [kernel for kernel in kernels if isinstance(kernel, UserKernel)]
    for name in model.slots:
        if not any(name in kernel.slots for kernel in own):
            raise file.error((*keys, "slots", name), _unknown_slot(name, own))
    if model.search == "each" and not model.slots:
        raise file.error((*keys, "search"), "`each` tunes one slot at a time; give `slots`")
    for kernel in own:
        if lack := _lack(kernel, model):
            raise file.error((*keys, "kernel"), lack)
        if (
            model.tiles is not None
            and not kernel.takes_tile
            and not (has_pattern or isinstance(kernel, Unloadable))
        ):
            raise file.error((*keys, "tiles"), kernel.no_lone_setter(kernel.facts.setters))


def _lack(kernel: UserKernel, model: SweepModel) -> str | None:
    given = {*CASE_NAMES, *model.params, *kernel.slots, *kernel.op.problem_params}
    if not (missing := sorted(kernel.required - given)):
        return None
    rest = (
        "; set the rest under `params`"
        if kernel.facts.launcher
        else ", then its outputs; set the rest under `params` or `slots`"
    )
    return f"nothing gives {kernel} its parameter {missing[0]!r}. It gets the op's inputs{rest}"


def _may_be_launcher(op: Op, facts: KernelFacts, model: SweepModel) -> bool:
    """A function that returns a jit kernel takes only what has a name, and so no tensor.

    If the op has no input, only calling the function can tell.
    """
    if facts.is_module or facts.is_jit:
        return facts.is_module
    given = op.problem_params.keys() - {param.name for param in COMMON_GIVENS}
    named = {*CASE_NAMES, *model.params, *model.slots, *given}
    first = [*facts.positional, ""][0]
    takes_tensor = first.startswith("*") or first in facts.required - named
    return takes_tensor or not op.has_inputs


def _others_params(op: Op, model: SweepModel, own: Collection[str]) -> tuple[str, ...]:
    known = {*params_of(op), *CASE_NAMES, HAZARDS.name, *own}
    return tuple(name for name in model.params if name not in known)


def _unknown_slot(name: str, kernels: Sequence[UserKernel]) -> str:
    if not kernels:
        return "only your own kernel (file.py:name) has slots"
    names = [n for kernel in kernels for n in kernel.facts.defaults if n not in CASE_NAMES]
    lines = sorted({line for kernel in kernels for line in kernel.facts.setters})
    valid = [*dict.fromkeys(names), *(f"line{line}" for line in lines)]
    if not valid:
        return f"{kernels[0]} has no parameter or tile setter to be a slot"
    number = name.removeprefix("line")
    if lines and number.isdecimal():
        nearest = min(lines, key=lambda line: abs(line - int(number)))
        return f"unknown slot {name!r}; did you mean 'line{nearest}'? Valid: {', '.join(valid)}"
    return unknown_word("slot", name, valid)


def _own_params(op: Op, facts: KernelFacts, model: SweepModel) -> dict[str, Any]:
    """The defaults of the parameters that the sweep sets, or that hide a choice of the op's."""
    names = [n for n in facts.defaults if n in params_of(op) and n not in op.problem_params]
    for name in model.params:
        free = name not in params_of(op) and name not in (*CASE_NAMES, HAZARDS.name)
        is_launched = facts.launcher and name not in op.problem_params and facts.launcher.has(name)
        if is_launched or (free and (name in facts.defaults or not facts.complete)):
            names.append(name)
    if _has_own_target(op, facts, model):
        names.append(TARGET.name)
    defaults = {name: facts.defaults.get(name) for name in names}
    return {name: None if isinstance(value, tuple) else value for name, value in defaults.items()}


def _has_own_target(op: Op, facts: KernelFacts, model: SweepModel) -> bool:
    """Whether `target` is a parameter of the kernel itself, and not the farm's param.

    Until the parameters are known, a value that names no toolchain is taken to be for such a one.
    """
    if params_of(op).get(TARGET.name) is not TARGET or TARGET.name in model.slots:
        return False
    given = model.params.get(TARGET.name, [])
    words = {str(word).lower() for word in (given if isinstance(given, list) else [given])}
    return TARGET.name in facts.defaults or not (facts.complete or words <= TARGETS.keys())


def _tile_kind(default: Any, value: Any) -> str:
    """Whether a parameter takes cube or vector tiles: as its default is, else as the job's are."""
    if isinstance(default, tuple) and default:
        return "cube" if isinstance(default[0], tuple) else "vector"
    depth = 0
    while isinstance(value, list) and value:
        value, depth = value[0], depth + 1
    is_cube = (
        any(str(key)[-1:].isdigit() for key in value) if isinstance(value, dict) else depth > 2
    )
    return "cube" if is_cube else "vector"
