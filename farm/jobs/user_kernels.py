"""Turns a sweep's `file.py:name`s into ops and kernels. A child process looks at the code."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from math import prod
from typing import Any, TypeVar

from farm.base.errors import InputError, unknown_word
from farm.base.yaml_file import Keys, YamlFile
from farm.device_sim import KernelFault, RuleViolation
from farm.device_sim.dtypes import dtype_name
from farm.jobs.grids import Grid, read_shapes, read_slot, read_tiles
from farm.jobs.model import SweepModel
from farm.jobs.values import axis, items
from farm.kernels import params_of
from farm.kernels.kernel import Kernel
from farm.kernels.targets import TARGETS
from farm.ops.base import Op
from farm.ops.case import Case
from farm.ops.params import HAZARDS, TARGET
from farm.user_code.definition import CASE_NAMES
from farm.user_code.inspector import Inspector
from farm.user_code.isolation import NoAnswer, ask
from farm.user_code.kernel import KernelFacts, Slot, UserKernel
from farm.user_code.own_op import own_op
from farm.user_code.sources import Reference, read_source

_SHAPES_TRIED = 3
_TRIED_TILE_SIZE = 32  # on every axis, for a kernel that needs a tile when the sweep lists none

T = TypeVar("T")


def is_reference(value: Any) -> bool:
    return isinstance(value, str) and (".py" in value.lower() or ":" in value)


class UserKernels:
    def __init__(self, file: YamlFile, inspector: Inspector) -> None:
        self._file, self._inspector = file, inspector
        self._references: dict[str, Reference] = {}

    def op(self, text: str) -> Op:
        definition = self._reference(text)
        return own_op(definition, self._call(text, ask, definition, "op_facts"))

    def kernel(self, keys: Keys, place: Keys, text: str, op: Op, model: SweepModel) -> UserKernel:
        """The kernel named at `place`, with those of the sweep's params and slots that it has."""
        with self._file.blame(place):
            reference = self._reference(text)
            facts = self._call(text, ask, reference, "outer_facts")
        # It is not yet certain which lines set tiles, so the first calls replace no setter.
        trying = self._kernel(keys, model, op, reference, replace(facts, setters={}))
        cases = self._cases(keys, model, trying)
        # If the kernel hangs or crashes, it is for each trial to report.
        with suppress(NoAnswer):
            facts = self._call(text, trying.facts_from, facts, cases, False)
            if model.slots or model.tiles is not None or model.search == "guided":
                facts = self._call(text, trying.facts_from, facts, cases, True)
        return self._kernel(keys, model, op, reference, facts)

    def _call(self, subject: str, function: Callable[..., T], *arguments: Any) -> T:
        try:
            return self._inspector.call(subject, function, *arguments)
        except (RuleViolation, KernelFault) as error:  # the file ran a kernel as it was imported
            raise InputError(str(error)) from None

    def _reference(self, text: str) -> Reference:
        if text not in self._references:
            given, _, name = (part.strip() for part in text.rpartition(":"))
            if not given.endswith(".py") or not name.isidentifier():
                raise InputError(f"{text!r} is not of the form file.py:name")
            folder = self._file.path.parent
            path = folder / os.path.expanduser(given.replace("\\", "/"))
            if not os.path.lexists(path):
                beside = sorted(os.path.relpath(p, folder) for p in path.parent.glob("*.py"))
                problem = unknown_word("file", given, beside) if beside else f"no file {given!r}"
                raise InputError(f"{problem} (paths are relative to the job)")
            # Only importing the file shows the files that it loads in ways of its own.
            loaded = self._call(given, ask, Reference(read_source(path, folder), name), "loaded")
            self._references[text] = Reference(read_source(path, folder, loaded), name)
        return self._references[text]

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
        return UserKernel(op, reference, facts, _own_params(op, facts, model), slots)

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
    file: YamlFile, keys: Keys, model: SweepModel, kernels: Sequence[Kernel]
) -> None:
    """Every slot must reach some user's kernel, and each of those must get what it needs."""
    own = [kernel for kernel in kernels if isinstance(kernel, UserKernel)]
    for name in model.slots:
        if not any(name in kernel.slots for kernel in own):
            raise file.error((*keys, "slots", name), _unknown_slot(name, own))
    if model.search == "each" and not model.slots:
        raise file.error((*keys, "search"), "`each` tunes one slot at a time; give `slots`")
    for kernel in own:
        given = {*CASE_NAMES, *model.params, *kernel.slots, *kernel.op.problem_params}
        if missing := sorted(kernel.required - given):
            raise file.error(
                (*keys, "kernel"),
                f"nothing gives {kernel} its parameter {missing[0]!r}. It gets the op's inputs, "
                "then its outputs; set the rest under `params` or `slots`",
            )
        if model.tiles is not None and not kernel.takes_tile:
            raise file.error((*keys, "tiles"), kernel.no_lone_setter(kernel.facts.setters))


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
        if free and (name in facts.defaults or not facts.complete):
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
