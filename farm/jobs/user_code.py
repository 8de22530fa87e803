"""Reading a sweep's `file.py:name`s and `slots`, with a child process to look at the code."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from math import prod
from typing import Any

from farm.base.errors import InputError, unknown_word
from farm.base.yaml_file import Keys, YamlFile
from farm.device_sim.dtypes import dtype_name
from farm.jobs.grids import Grid, read_shapes, read_tiles
from farm.jobs.model import SweepModel
from farm.jobs.values import axis, items
from farm.ops import OPS
from farm.ops.base import Case, Op
from farm.ops.tile_forms import CUBE_TILE, Tile
from farm.user_code.definition import CASE_NAMES
from farm.user_code.inspector import Inspector, KernelFacts, NoAnswer
from farm.user_code.sources import Reference, read_source
from farm.user_code.user_op import OwnOp, Slot, UserKernel, UserOp, user_op

MAX_SLOT_TILES = 100_000
_SHAPES_TRIED = 3
_LIKE = {"vector": OPS["add"], "cube": OPS["matmul"]}


@dataclass(frozen=True)
class Plan:
    """A user's kernel within one sweep."""

    op: UserOp
    facts: KernelFacts
    slots: Mapping[str, tuple[Tile, ...]]
    takes_tiles: bool


def is_reference(value: Any) -> bool:
    return isinstance(value, str) and (".py" in value.lower() or ":" in value)


class UserCode:
    def __init__(self, file: YamlFile, inspector: Inspector) -> None:
        self._file, self._inspector = file, inspector
        self._references: dict[str, Reference] = {}

    def reference(self, text: str) -> Reference:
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
            reference = Reference(read_source(path, folder), name)
            others = self._inspector.ask(given, "other_modules", reference)
            self._references[text] = Reference(read_source(path, folder, others), name)
        return self._references[text]

    def own_op(self, text: str) -> OwnOp:
        return self._inspector.ask(text, "own_op", self.reference(text))

    def plan(self, keys: Keys, place: Keys, text: str, op: str | OwnOp, model: SweepModel) -> Plan:
        """The kernel named at `place`, with those of the sweep's params and slots that it has."""
        with self._file.blame(place):
            bare = UserKernel(op, self.reference(text))
            facts: KernelFacts = self._inspector.ask(text, "outer_facts", bare)
        trying, cases = self._cases(keys, bare, facts, model)
        trace = bool(model.slots) or model.tiles is not None
        # If tracing hangs or crashes, it is for each trial to report.
        with suppress(NoAnswer):
            facts = self._inspector.ask(text, "kernel_facts", trying, cases, False)
            if trace:
                facts = self._inspector.ask(text, "kernel_facts", trying, cases, True)
        slots, tiles = self._slots(keys, facts, model)
        user = replace(bare, params=_own_params(user_op(bare), facts, model), slots=slots)
        kind = "cube" if user_op(user).tile_form is CUBE_TILE else "vector"
        lines = [line for line, its in facts.setters.items() if its == kind]
        takes_tiles = "tile" in facts.defaults or len(lines) == 1 or not facts.traced
        return Plan(user_op(user), facts, tiles, takes_tiles)

    def _slots(
        self, keys: Keys, facts: KernelFacts, model: SweepModel
    ) -> tuple[tuple[Slot, ...], dict[str, tuple[Tile, ...]]]:
        slots, tiles = [], {}
        for name, value in model.slots.items():
            place = (*keys, "slots", name)
            if name in model.params or name in CASE_NAMES:
                key = "tiles" if name == "tile" else "params"
                raise self._file.error(place, f"{name!r} is set by `{key}`; a slot cannot share it")
            line = int(name[4:]) if re.fullmatch(r"line[0-9]{1,9}", name) else None
            if line and line in facts.setters:
                slot = Slot(name, facts.setters[line], line)
            elif name in facts.defaults or not (facts.complete or line):
                slot = Slot(name, _kind(facts.defaults.get(name), value))
            else:
                continue
            slots.append(slot)
            tiles[name] = self._tiles(place, value, _LIKE[slot.kind])
        return tuple(slots), tiles

    def _tiles(self, place: Keys, value: Any, like: Op) -> tuple[Tile, ...]:
        tiles = read_tiles(self._file, place, value, like)
        if tiles is None:
            raise self._file.error(place, "a slot has no auto tiles; list them or give a grid")
        if not isinstance(tiles, Grid):
            return tiles
        if tiles.size > MAX_SLOT_TILES:
            raise self._file.error(place, f"a slot holds at most {MAX_SLOT_TILES:,} tiles")
        return tuple(dict.fromkeys(_tile_at(tiles, point, like) for point in tiles.points()))

    def _cases(
        self, keys: Keys, bare: UserKernel, facts: KernelFacts, model: SweepModel
    ) -> tuple[UserKernel, list[Case]]:
        """A few of the sweep's cases, with which to call the kernel."""
        file, op = self._file, user_op(bare)
        slots, slot_tiles = self._slots(keys, replace(facts, setters={}), model)
        user = replace(bare, params=_own_params(op, facts, model), slots=slots)
        op = user_op(user)
        shapes = [
            shape
            for its in read_shapes(file, (*keys, "shapes"), model.shapes, op).values()
            for shape in islice(its.points() if isinstance(its, Grid) else its, 1000)
        ]
        given = read_tiles(file, (*keys, "tiles"), model.tiles or "auto", op)
        tiles = [_tile_at(given, next(given.points()), op)] if isinstance(given, Grid) else given
        [(_, dtype), *_] = items(file, (*keys, "dtypes"), model.dtypes or "float32")
        cases = []
        for turn, shape in enumerate((sorted(shapes, key=prod) * 2)[:_SHAPES_TRIED]):
            end = -(turn % 2)  # the first values, then the last
            params = {name: param.default for name, param in op.params.items()}
            params |= {n: its[end] for n, its in slot_tiles.items() if n not in facts.defaults}
            params |= {n: its[end] for n, its in slot_tiles.items() if n in facts.required}
            with suppress(InputError):  # the sweep's own checks will say where
                for name in set(model.params) & set(op.params):
                    values = axis(file, (*keys, "params", name), model.params[name])[end][1]
                    params[name] = op.params[name].parse(values[end])
                case = Case(shape, dtype_name(str(dtype)), params, (), op.loop_axes(len(shape)))
                op.validate(case)
                if "tile" in facts.required or (tiles and "tile" not in facts.defaults):
                    case = replace(case, tile=tiles[end] if tiles else _some_tile(op, shape))
                cases.append(case)
        return user, cases


def _own_params(op: Op, facts: KernelFacts, model: SweepModel) -> tuple[tuple[str, Any], ...]:
    """The kernel's parameters that the sweep sets, or that hide a choice of the op's."""
    choices = {name for name, param in op.params.items() if not param.of_problem}
    names = [name for name in facts.defaults if name in choices]
    for name in model.params:
        free = name not in op.params and name not in CASE_NAMES
        if free and (name in facts.defaults or not facts.complete):
            names.append(name)
    defaults = ((name, facts.defaults.get(name)) for name in names)
    return tuple((name, None if isinstance(its, tuple) else its) for name, its in defaults)


def _kind(default: Any, value: Any) -> str:
    """Of a parameter's tiles: as its default is, else as the job spells them."""
    if isinstance(default, tuple) and default:
        return "cube" if isinstance(default[0], tuple) else "vector"
    depth = 0
    while isinstance(value, list) and value:
        value, depth = value[0], depth + 1
    is_cube = (
        any(str(key)[-1:].isdigit() for key in value) if isinstance(value, dict) else depth > 2
    )
    return "cube" if is_cube else "vector"


def _tile_at(grid: Grid, point: tuple[int, ...], op: Op) -> Tile:
    return op.tile_form.from_sizes(dict(zip(grid.values, point, strict=True)))


def _some_tile(op: Op, shape: tuple[int, ...]) -> Tile:
    return op.tile_form.from_sizes(dict.fromkeys(op.tile_form.axes(len(shape)), 32))
