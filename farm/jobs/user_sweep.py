"""Whether a sweep suits the users' kernels that it names."""

from collections.abc import Sequence

from farm.base.errors import unknown_word
from farm.base.yaml_file import Keys, YamlFile
from farm.jobs.model import SweepModel
from farm.jobs.user_code import Plan
from farm.ops.base import Op
from farm.ops.tile_forms import CUBE_TILE
from farm.user_code.definition import CASE_NAMES


def check_sweep(
    file: YamlFile, keys: Keys, model: SweepModel, plans: Sequence[Plan], builtin: Op | None
) -> None:
    """Every key must reach some kernel, and every kernel must get what it needs."""
    known = dict.fromkeys(builtin.params if builtin else ())
    for plan in plans:
        known |= dict.fromkeys(n for n in plan.op.params if takes_param(plan, n))
        known |= dict.fromkeys(n for n in plan.facts.defaults if n not in CASE_NAMES)
    for name in model.params:
        if name not in known:
            raise file.error((*keys, "params", name), unknown_word("param", name, known))
    for name in model.slots:
        if not any(name in plan.slots for plan in plans):
            raise file.error((*keys, "slots", name), _unknown_slot(name, plans))
    if model.search == "each" and not model.slots:
        raise file.error((*keys, "search"), "`each` tunes one slot at a time; give `slots`")
    for plan in plans:
        _check_kernel(file, keys, model, plan)
    ordered = any("loop_order" in p.facts.defaults or not p.facts.complete for p in plans)
    if model.loop_orders is not None and not (builtin or ordered):
        message = f"{plans[0].op.user.reference} has no parameter `loop_order`"
        raise file.error((*keys, "loop_orders"), message)


def takes_param(plan: Plan, name: str) -> bool:
    """A kernel makes its own choices, such as `swizzle`, unless it has such a parameter."""
    param = plan.op.params.get(name)
    if param is None or name in plan.slots:
        return False
    applied = ("cores",) if plan.facts.is_pro else ("cores", "buffers")  # by the lowering
    return param.of_problem or name in applied or name in dict(plan.op.user.params)


def runs_as_written(plan: Plan) -> bool:
    given = {name for name, param in plan.op.params.items() if param.of_problem}
    return plan.facts.required <= given | {"shape", "dtype", "loop_order"}


def _check_kernel(file: YamlFile, keys: Keys, model: SweepModel, plan: Plan) -> None:
    name, facts = plan.op.user.reference, plan.facts
    of_problem = (its for its, param in plan.op.params.items() if param.of_problem)
    given = {*CASE_NAMES, *model.params, *plan.slots, *of_problem}
    if missing := sorted(facts.required - given):
        raise file.error(
            (*keys, "kernel"),
            f"nothing gives {name} its parameter {missing[0]!r}. It gets the op's inputs, then its "
            "outputs; set the rest under `params` or `slots`",
        )
    if model.tiles is not None and not plan.takes_tiles:
        kind = "cube" if plan.op.tile_form is CUBE_TILE else "vector"
        count = list(facts.setters.values()).count(kind)
        advice = f"; sweep with `slots`: {_lines(plan)}" if facts.setters else ""
        message = f"{name} has no parameter `tile`, and sets {count or 'no'} {kind} tiles{advice}"
        raise file.error((*keys, "tiles"), message)


def _lines(plan: Plan) -> str:
    return ", ".join(f"line{line} ({kind})" for line, kind in sorted(plan.facts.setters.items()))


def _unknown_slot(name: str, plans: Sequence[Plan]) -> str:
    if not plans:
        return "only your own kernel (file.py:name) has slots"
    names = [n for plan in plans for n in plan.facts.defaults if n not in CASE_NAMES]
    lines = sorted({line for plan in plans for line in plan.facts.setters})
    valid = [*dict.fromkeys(names), *(f"line{line}" for line in lines)]
    if not valid:
        return f"{plans[0].op.user.reference} has no parameter or tile setter to be a slot"
    number = name.removeprefix("line")
    if lines and number.isdecimal():
        nearest = min(lines, key=lambda line: abs(line - int(number)))
        return f"unknown slot {name!r}; did you mean 'line{nearest}'? Valid: {', '.join(valid)}"
    return unknown_word("slot", name, valid)
