"""Check a sweep against its op, and reduce it to the factors of a cross product."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import permutations, product
from math import prod
from typing import Any

from farm.base.errors import InputError, unknown_word
from farm.base.yaml_file import Keys, YamlFile
from farm.device_sim import Profile
from farm.devices.device import DeviceKernel, Hardware
from farm.jobs.grids import Grid, Shapes, Tiles, read_shapes, read_tiles
from farm.jobs.identity import params_key
from farm.jobs.model import SweepModel
from farm.jobs.user_code import Plan, UserCode, is_reference
from farm.jobs.user_sweep import check_sweep, runs_as_written, takes_param
from farm.jobs.values import axis, items, word
from farm.ops import OPS
from farm.ops.base import Case, Op
from farm.ops.tile_forms import Tile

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
    swept: bool = True  # else it is there for a baseline or an AI CPU kernel alone


@dataclass(frozen=True, kw_only=True)
class Block:
    """The part of a sweep whose shapes have one rank."""

    label: str
    op: Op
    rank: int
    profiles: Mapping[str, Profile | Hardware] = field(default_factory=dict)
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
    plan: Plan | None = None  # of the one kernel, if it is a user's
    baseline_order: str | None = None  # each problem also runs as written, in this loop order
    measured: DeviceKernel | None = None  # the one kernel, if the one device is real

    def auto_tiles(self, case: Case, device: Profile | Hardware) -> list[Tile]:
        if isinstance(device, Profile):
            return self.op.auto_tiles(case, device)
        assert self.measured and self.measured.auto_tiles
        return list(self.measured.auto_tiles(case))

    def error(self, key: str, message: str) -> InputError:
        return self.file.error((*self.keys, key), message)


def read_sweep(
    file: YamlFile, keys: Keys, model: SweepModel, timeout_s: float, code: UserCode
) -> list[Block]:
    """Its blocks, whose profiles are still to be filled in."""
    with file.blame((*keys, "op")):
        op = code.own_op(model.op) if is_reference(model.op) else _choose("op", [*OPS], model.op)
    known = list(OPS[op].kernels) if isinstance(op, str) else []
    if model.kernel is None and not known:
        raise file.error((*keys, "op"), "your own op needs your own `kernel: file.py:name`")
    kernels, plans = [], []
    for place, item in items(
        file, (*keys, "kernel"), known[0] if model.kernel is None else model.kernel
    ):
        if is_reference(item):
            plans.append(code.plan(keys, place, item, op, model))
        else:
            with file.blame(place):
                kernels.append(_choose("kernel", known or ["file.py:name"], item))
    builtin = OPS[str(op)] if kernels else None
    if plans or model.slots or model.search == "each":
        check_sweep(file, keys, model, plans, builtin)
    read = partial(read_blocks, file, keys, timeout_s)
    blocks = []
    if builtin:
        params = {n: v for n, v in model.params.items() if n in builtin.params or not plans}
        its = model.model_copy(update={"params": params})
        blocks += read(its, builtin, tuple(dict.fromkeys(kernels)), None)
    for plan in plans:
        blocks += read(
            _for_kernel(file, keys, model, plan, builtin), plan.op, (*plan.op.kernels,), plan
        )
    return blocks


def _for_kernel(
    file: YamlFile, keys: Keys, model: SweepModel, plan: Plan, builtin: Op | None
) -> SweepModel:
    """The part of the sweep that applies to one user's kernel."""
    params = {name: value for name, value in model.params.items() if takes_param(plan, name)}
    dispatch = "static" if plan.facts.is_pro else "pypto"
    asked = items(file, (*keys, "params", "dispatch"), params.get("dispatch", dispatch))
    if not builtin and any(str(value).strip().lower() != dispatch for _, value in asked):
        message = f"{plan.op.user.reference} runs under dispatch {dispatch} only"
        raise file.error((*keys, "params", "dispatch"), message)
    update: dict[str, Any] = {"params": params | {"dispatch": dispatch}}
    if plan.facts.complete and "loop_order" not in plan.facts.defaults:
        update["loop_orders"] = None
    return model.model_copy(update=update)


def read_blocks(
    file: YamlFile,
    keys: Keys,
    timeout_s: float,
    model: SweepModel,
    op: Op,
    kernels: tuple[str, ...],
    plan: Plan | None,
) -> list[Block]:
    def distinct(key: str, value: Any, parse: Callable[[Any], str]) -> tuple[str, ...]:
        parsed = []
        for place, item in items(file, (*keys, key), value):
            with file.blame(place):
                parsed.append(parse(item))
        return tuple(dict.fromkeys(parsed))

    asked = op.default_dtype if model.dtypes is None else model.dtypes
    dtypes = distinct("dtypes", asked, partial(_dtype, op))
    params = _read_params(file, (*keys, "params"), model.params, op, len(dtypes))
    combinations = [dict(zip(params, values, strict=True)) for values in product(*params.values())]
    if plan and plan.slots:
        slots = _slot_values(file, keys, plan, model.search, len(dtypes) * len(combinations))
        combinations = [combination | its for combination in combinations for its in slots]
    by_rank = read_shapes(file, (*keys, "shapes"), model.shapes, op)
    has_baseline = plan is not None and runs_as_written(plan)
    with_defaults = has_baseline or not set(kernels).isdisjoint(op.ai_cpu_kernels)
    settings = {
        rank: _settings(file, keys, op, shapes, dtypes, combinations, with_defaults)
        for rank, shapes in by_rank.items()
    }
    tiles = read_tiles(file, (*keys, "tiles"), "auto" if model.tiles is None else model.tiles, op)
    if plan and model.tiles is None and "tile" not in plan.facts.required:
        tiles = ((),)
    natural = {rank: op.loop_axes(rank) for rank in by_rank}
    if plan and isinstance(written := plan.facts.defaults.get("loop_order"), str):
        natural = {r: written if sorted(written) == sorted(o) else o for r, o in natural.items()}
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
            plan=plan,
            baseline_order=natural[rank] if has_baseline else None,
        )
        for rank, shapes in by_rank.items()
    ]


def _slot_values(
    file: YamlFile, keys: Keys, plan: Plan, search: str, others: int
) -> list[dict[str, Any]]:
    slots = plan.slots
    count = others * (sum if search == "each" else prod)(map(len, slots.values()))
    if count > MAX_SETTINGS:
        raise file.error(
            (*keys, "slots"),
            f"{count:,} combinations of dtypes, params and slots; the limit is {MAX_SETTINGS:,}"
            + ", so try `search: each`" * (search != "each"),
        )
    if search != "each":
        return [dict(zip(slots, tiles, strict=True)) for tiles in product(*slots.values())]
    # A parameter with no default rests at its first tile while the others are tuned.
    rest = {name: tiles[0] for name, tiles in slots.items() if name in plan.facts.required}
    return [rest | {name: tile} for name, tiles in slots.items() for tile in tiles]


def _choose(what: str, known: list[str], value: Any) -> str:
    if word(value) not in known:
        raise InputError(unknown_word(what, value, known))
    return word(value)


def _dtype(op: Op, value: Any) -> str:
    word(value)
    name = op.dtype_named(str(value))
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
            keys,
            f"{count:,} combinations of dtypes and params; the limit is {MAX_SETTINGS:,}, "
            "so give fewer values or split the sweep",
        )
    return dict(sorted(values.items(), key=lambda item: not op.params[item[0]].of_problem))


def _settings(
    file: YamlFile,
    keys: Keys,
    op: Op,
    shapes: Shapes,
    dtypes: tuple[str, ...],
    combinations: list[dict[str, Any]],
    with_defaults: bool,
) -> tuple[Setting, ...]:
    """The distinct settings, each checked by the op with each shape, or a grid's corners."""
    if isinstance(shapes, Grid):
        shapes = dict.fromkeys(shapes.corners(), (*keys, "shapes"))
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
    defaults = {name: p.default for name, p in op.params.items() if name not in of_problem}
    baselines = [typed | defaults for typed in combinations] if with_defaults else []
    for dtype, (at, typed) in product(dtypes, enumerate(combinations + baselines)):
        canonical = op.canonical_params(Case(next(iter(shapes)), dtype, typed))
        changed = {n: value for n, value in canonical.items() if value != op.params[n].default}
        setting = Setting(
            dtype,
            typed,
            canonical,
            problem_key=params_key(changed, of_problem),
            base_key=params_key(changed, of_problem - {"inputs"}),
            configuration_key=params_key(changed, set(changed) - of_problem),
            swept=at < len(combinations),
        )
        problem = problems.setdefault((dtype, setting.problem_key), {})
        problem.setdefault(setting.configuration_key, setting)
    return tuple(setting for problem in problems.values() for setting in problem.values())
