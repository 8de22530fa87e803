"""What a built-in op fixes, under the names that launchers usually give it."""

from collections.abc import Mapping
from typing import Any

from farm.ops import OPS
from farm.ops.base import Op
from farm.ops.case import Case

_EPSILONS = ("eps", "epsilon", "variance_epsilon")
_SCALES = ("sm_scale", "softmax_scale", "scale")


def usual_names(op: Op) -> tuple[str, ...]:
    if op.name not in OPS:
        return ()
    if op.family == "attention":
        return (*_SCALES, "is_causal")
    return _EPSILONS * hasattr(op, "epsilon") + ("dim",) * ("axis" in op.problem_params)


def usual_arguments(op: Op, case: Case, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """For the launcher's parameters, whose `defaults` are None where they have none."""
    arguments = {name: _value(name, op, case) for name in usual_names(op) if name in defaults}
    if "dim" in arguments and isinstance(defaults["dim"], int):
        # The launcher may assert its own way to number the axis.
        is_the_same = (arguments["dim"] - defaults["dim"]) % len(case.shape) == 0
        arguments["dim"] = defaults["dim"] if is_the_same else arguments["dim"]
    return arguments


def _value(name: str, op: Any, case: Case) -> Any:
    if name in _EPSILONS:
        return op.epsilon
    if name in _SCALES:
        return case.shape[-1] ** -0.5
    return case.params["axis" if name == "dim" else "causal"]
