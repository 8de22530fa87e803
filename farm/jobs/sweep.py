"""Check a sweep against its op, and reduce it to the factors of a cross product."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import permutations, product
from math import prod
from typing import Any

from farm.device_sim import Profile
from farm.device_sim.dtypes import dtype_name
from farm.errors import InputError, unknown_word
from farm.jobs.grids import Grid, Shapes, Tiles, read_shapes, read_tiles
from farm.jobs.identity import params_key
from farm.jobs.model import SweepModel
from farm.jobs.values import axis, items, word
from farm.ops import OPS
from farm.ops.base import Case, Op
from farm.yaml_file import Keys, YamlFile

MAX_SETTINGS = 100_000
MAX_CHECKS = 1_000_000


@dataclass(frozen=True)
class Setting:
    """A dtype with one value for each param."""

    dtype: str
    typed: Mapping[str, Any]  # as the job spells them, which is what `where` sees
    params: Mapping[str, Any]  # canonical
    problem_key: str  # the problem's params, without defaults
    base_key: str  # the same, without `inputs`
    configuration_key: str  # the other params, without defaults


@dataclass(frozen=True, kw_only=True)
class Block:
    """The part of a sweep whose shapes have one rank."""

    label: str
    op: Op
    rank: int
    profiles: Mapping[str, Profile]
    shapes: Shapes
    settings: tuple[Setting, ...]  # those of one problem are adjacent
    kernels: tuple[str, ...]
    tiles: Tiles | None  # None: auto
    loop_orders: tuple[str, ...]
    where: str | None
    sample: int | None
    rtol: float | None
    atol: float | None
    timeout_s: float
    file: YamlFile
    keys: Keys

    def error(self, key: str, message: str) -> InputError:
        return self.file.error((*self.keys, key), message)


def read_sweep(
    file: YamlFile, keys: Keys, model: SweepModel, timeout_s: float, profiles: Mapping[str, Profile]
) -> list[Block]:
    with file.blame((*keys, "op")):
        op = OPS[_choose("op", list(OPS), model.op)]

    def distinct(key: str, value: Any, parse: Callable[[Any], str]) -> tuple[str, ...]:
        parsed = []
        for place, item in items(file, (*keys, key), value):
            with file.blame(place):
                parsed.append(parse(item))
        return tuple(dict.fromkeys(parsed))

    known = list(op.kernels)
    kernel = known[0] if model.kernel is None else model.kernel
    kernels = distinct("kernel", kernel, partial(_choose, "kernel", known))
    dtypes = distinct("dtypes", model.dtypes, partial(_dtype, op))
    params = _read_params(file, (*keys, "params"), model.params, op, len(dtypes))
    by_rank = read_shapes(file, (*keys, "shapes"), model.shapes, op)
    settings = {
        rank: _settings(file, keys, op, shapes, dtypes, params) for rank, shapes in by_rank.items()
    }
    tiles = read_tiles(file, (*keys, "tiles"), model.tiles, op)
    natural = {rank: op.loop_axes(rank) for rank in by_rank}
    orders: tuple[str, ...] = ()
    if model.loop_orders is not None:
        valid = {"".join(order): 0 for axes in natural.values() for order in permutations(axes)}
        choose = partial(_choose, "loop order", list(valid))
        orders = distinct("loop_orders", model.loop_orders, choose)
    return [
        Block(
            label=op.name if model.name is None else file.as_typed((*keys, "name")),
            op=op,
            rank=rank,
            profiles=profiles,
            shapes=shapes,
            settings=settings[rank],
            kernels=kernels,
            tiles=tiles,
            loop_orders=tuple(o for o in orders if set(o) == set(natural[rank]))
            or (natural[rank],),
            where=model.where,
            sample=model.sample,
            rtol=model.rtol,
            atol=model.atol,
            timeout_s=model.timeout or timeout_s,
            file=file,
            keys=keys,
        )
        for rank, shapes in by_rank.items()
    ]


def _choose(what: str, known: list[str], value: Any) -> str:
    name = word(value)
    if name in known:
        return name
    if ".py" in name:
        raise InputError(
            f"{value!r}: this release cannot load your own {what}. Built in: {', '.join(known)}"
        )
    raise InputError(unknown_word(what, value, known))


def _dtype(op: Op, value: Any) -> str:
    word(value)
    name = dtype_name(str(value))
    if name not in op.dtypes:
        raise InputError(f"{op.name} does not take {value!r}. Valid: {', '.join(op.dtypes)}")
    return name


def _read_params(
    file: YamlFile, keys: Keys, given: Mapping[str, Any], op: Op, dtype_count: int
) -> dict[str, tuple[Any, ...]]:
    """Each param's distinct values, the problem's params first."""
    values = {name: (param.default,) for name, param in op.params.items()}
    for name, value in given.items():
        if name not in op.params:
            raise file.error((*keys, name), unknown_word(f"{op.name} param", name, op.params))
        parsed: list[Any] = []
        for place, entries in axis(file, (*keys, name), value):
            with file.blame(place):
                parsed += map(op.params[name].parse, entries)
        values[name] = tuple(dict.fromkeys(parsed))
    count = dtype_count * prod(map(len, values.values()))
    if count > MAX_SETTINGS:
        raise file.error(
            keys, f"{count:,} combinations of dtypes and params; the limit is {MAX_SETTINGS:,}"
        )
    return dict(sorted(values.items(), key=lambda item: not op.params[item[0]].of_problem))


def _settings(
    file: YamlFile,
    keys: Keys,
    op: Op,
    shapes: Shapes,
    dtypes: tuple[str, ...],
    params: Mapping[str, tuple[Any, ...]],
) -> tuple[Setting, ...]:
    """The distinct settings, each checked by the op with each shape, or a grid's corners."""
    if isinstance(shapes, Grid):
        shapes = dict.fromkeys(shapes.corners(), (*keys, "shapes"))
    combinations = [dict(zip(params, values, strict=True)) for values in product(*params.values())]
    if len(shapes) * len(dtypes) * len(combinations) > MAX_CHECKS:
        raise file.error(
            (*keys, "shapes"),
            f"more than {MAX_CHECKS:,} combinations of listed shapes, dtypes and params; "
            "give the shapes as a grid",
        )
    for shape, place in shapes.items():
        with file.blame(place):
            for dtype, typed in product(dtypes, combinations):
                op.validate(Case(shape, dtype, typed))

    of_problem = {name for name, param in op.params.items() if param.of_problem}
    problems: dict[tuple[str, str], dict[str, Setting]] = {}
    for dtype, typed in product(dtypes, combinations):
        canonical = op.canonical_params(Case(next(iter(shapes)), dtype, typed))
        changed = {n: value for n, value in canonical.items() if value != op.params[n].default}
        setting = Setting(
            dtype,
            typed,
            canonical,
            problem_key=params_key(changed, of_problem),
            base_key=params_key(changed, of_problem - {"inputs"}),
            configuration_key=params_key(changed, set(changed) - of_problem),
        )
        problem = problems.setdefault((dtype, setting.problem_key), {})
        problem.setdefault(setting.configuration_key, setting)
    return tuple(setting for problem in problems.values() for setting in problem.values())
