"""A sweep's dtypes, params and slots, combined into the settings of one kernel."""

from collections import ChainMap
from collections.abc import Mapping
from functools import partial
from itertools import product
from math import prod
from typing import Any

from farm.base.errors import InputError
from farm.base.yaml_file import Keys, YamlFile
from farm.jobs.block import Setting
from farm.jobs.grids import Grid, Shapes, read_slot
from farm.jobs.identity import params_key
from farm.jobs.model import SweepModel
from farm.jobs.values import axis, distinct, word
from farm.kernels.kernel import Kernel
from farm.ops.case import Case
from farm.ops.params import Param

MAX_SETTINGS = 100_000
MAX_CHECKS = 1_000_000
MAX_CONFIG_COMBINATIONS = 256  # of several autotuners' configs


def read_settings(
    file: YamlFile,
    keys: Keys,
    model: SweepModel,
    kernel: Kernel,
    shapes: Shapes,
    with_defaults: bool,
) -> tuple[Setting, ...]:
    """With `with_defaults`, each problem also gets a setting in which no param is chosen."""
    asked = kernel.op.default_dtype if model.dtypes is None else model.dtypes
    dtypes = distinct(file, (*keys, "dtypes"), asked, partial(_dtype, kernel))
    is_guided = model.search == "guided"
    given = {
        name: value
        for name, value in model.params.items()
        if not (is_guided and name in kernel.choices)
    }
    params = _read_params(file, (*keys, "params"), given, kernel, len(dtypes))
    combinations = [dict(zip(params, values, strict=True)) for values in product(*params.values())]
    if kernel.slots and not is_guided:
        slots = _slot_values(file, keys, model, kernel, len(dtypes) * len(combinations))
        combinations = [combination | chosen for combination in combinations for chosen in slots]
    if kernel.configs and not is_guided:
        configs = _config_values(kernel)
        combinations = [combination | chosen for combination in combinations for chosen in configs]
    return _settings(file, keys, kernel, shapes, dtypes, combinations, with_defaults)


def read_choices(
    file: YamlFile, keys: Keys, model: SweepModel, kernel: Kernel
) -> dict[str, tuple[Any, ...]]:
    """The values that a guided sweep lists for the kernel's choices and slots."""
    listed = {
        name: param_values(file, (*keys, "params", name), kernel.params[name], value)
        for name, value in model.params.items()
        if name in kernel.choices and kernel.takes_param(name)
    }
    return listed | _read_slots(file, keys, model, kernel)


def setting_of(kernel: Kernel, case: Case, swept: bool = True) -> Setting:
    """The setting with the case's dtype and params."""
    params, canonical = kernel.params, kernel.canonical_params(case)
    changed = {name: value for name, value in canonical.items() if value != params[name].default}
    of_problem = {name for name in changed if params[name].of_problem}
    return Setting(
        case.dtype,
        case.params,
        canonical,
        problem_key=params_key(changed, of_problem),
        base_key=params_key(changed, of_problem - {"inputs"}),
        configuration_key=params_key(changed, set(changed) - of_problem),
        swept=swept,
    )


def param_values(file: YamlFile, keys: Keys, param: Param, value: Any) -> tuple[Any, ...]:
    """The distinct values that a sweep lists for a param."""
    if (
        param.is_sizes
        and isinstance(value, list)
        and [*map(type, value)].count(int) == len(value) > 1
    ):
        one, several = "x".join(map(str, value)), ", ".join(f'"{size}"' for size in value)
        raise file.error(
            keys,
            f"a list is an axis to sweep, so {value} would be {len(value)} problems. "
            f'For one shape write "{one}"; to sweep these sizes, quote each: [{several}]',
        )
    parsed: list[Any] = []
    for place, entries in axis(file, keys, value):
        with file.blame(place):
            parsed += map(param.parse, entries)
    return tuple(dict.fromkeys(parsed))


def _dtype(kernel: Kernel, value: Any) -> str:
    word(value)
    op = kernel.op
    name = op.dtype_named(str(value))
    if name not in op.dtypes:
        raise InputError(f"{op.name} does not take {value!r}. Valid: {', '.join(op.dtypes)}")
    if name not in kernel.dtypes:
        raise InputError(f"{kernel} takes {' or '.join(kernel.dtypes)}, not {name}")
    return name


def _read_params(
    file: YamlFile, keys: Keys, given: Mapping[str, Any], kernel: Kernel, dtype_count: int
) -> dict[str, tuple[Any, ...]]:
    """Each param's distinct values, the problem's params first."""
    values = {}
    for name, param in sorted(kernel.params.items(), key=lambda item: not item[1].of_problem):
        values[name] = (kernel.fixed_params.get(name, param.default),)
        if name not in given or name in kernel.fixed_params:
            continue
        if kernel.takes_param(name):
            values[name] = param_values(file, (*keys, name), param, given[name])
        # A kernel may ignore a choice that is listed for others, but not a param of the problem.
        elif param.of_problem and param_values(file, (*keys, name), param, given[name]) != (
            param.default,
        ):
            raise file.error((*keys, name), f"{kernel} runs only with the default {name}")
    count = dtype_count * prod(map(len, values.values()))
    if count > MAX_SETTINGS:
        raise file.error(
            keys,
            f"{count:,} combinations of dtypes and params; the limit is {MAX_SETTINGS:,}, "
            "so give fewer values or split the sweep",
        )
    return values


def _read_slots(
    file: YamlFile, keys: Keys, model: SweepModel, kernel: Kernel
) -> dict[str, tuple[Any, ...]]:
    return {
        name: read_slot(file, (*keys, "slots", name), model.slots[name], form)
        for name, form in kernel.slots.items()
    }


def _slot_values(
    file: YamlFile, keys: Keys, model: SweepModel, kernel: Kernel, others: int
) -> list[dict[str, Any]]:
    slots = _read_slots(file, keys, model, kernel)
    one_at_a_time = model.search == "each"
    count = others * (sum if one_at_a_time else prod)(map(len, slots.values()))
    if count > MAX_SETTINGS:
        raise file.error(
            (*keys, "slots"),
            f"{count:,} combinations of dtypes, params and slots; the limit is {MAX_SETTINGS:,}"
            + ", so try `search: guided` or `search: each`" * (not one_at_a_time),
        )
    if not one_at_a_time:
        return [dict(zip(slots, tiles, strict=True)) for tiles in product(*slots.values())]
    # A parameter with no default rests at its first tile while the others are tuned.
    rest = {name: tiles[0] for name, tiles in slots.items() if name in kernel.required}
    return [rest | {name: tile} for name, tiles in slots.items() for tile in tiles]


def _config_values(kernel: Kernel) -> list[dict[str, Any]]:
    """Times add up, so where there are many, one autotuner is varied while the others choose."""
    if prod(map(len, kernel.configs)) > MAX_CONFIG_COMBINATIONS:
        return [dict(config) for configs in kernel.configs for config in configs]
    return [dict(ChainMap(*map(dict, configs))) for configs in product(*kernel.configs)]


def _settings(
    file: YamlFile,
    keys: Keys,
    kernel: Kernel,
    shapes: Shapes,
    dtypes: tuple[str, ...],
    combinations: list[dict[str, Any]],
    with_defaults: bool,
) -> tuple[Setting, ...]:
    """The distinct settings, each checked by the op with each shape, or a grid's probes."""
    op, params = kernel.op, kernel.params
    if isinstance(shapes, Grid):
        shapes = dict.fromkeys(shapes.probes(), (*keys, "shapes"))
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

    of_problem = {name for name, param in params.items() if param.of_problem}
    problems: dict[tuple[str, str], dict[str, Setting]] = {}
    defaults = {name: param.default for name, param in params.items() if name not in of_problem}
    baselines = [typed | defaults for typed in combinations] if with_defaults else []
    for dtype, (at, typed) in product(dtypes, enumerate(combinations + baselines)):
        case = Case(next(iter(shapes)), dtype, typed)
        setting = setting_of(kernel, case, swept=at < len(combinations))
        problem = problems.setdefault((dtype, setting.problem_key), {})
        problem.setdefault(setting.configuration_key, setting)
    return tuple(setting for problem in problems.values() for setting in problem.values())
