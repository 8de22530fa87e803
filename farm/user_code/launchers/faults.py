"""How what goes wrong in a launcher's call is put into words, on any device."""

import sys
import traceback
from collections.abc import Collection

from farm.base.errors import FarmError
from farm.device_sim import KernelFault, RuleViolation
from farm.frontends.triton.language.compilation import CompilationError
from farm.user_code.isolation import as_farm_error
from farm.user_code.launchers.calling import LauncherCall, WrongResults
from farm.user_code.launchers.choosing import Choices, PrunedConfig


def own_place(files: Collection[str]) -> str:
    """The line of these files that is being run."""
    frames = traceback.walk_stack(sys._getframe())
    own = (f"{f.f_code.co_filename}:{n}" for f, n in frames if f.f_code.co_filename in files)
    return next(own, next(iter(files)))


def warnings_of(call: LauncherCall, choices: Choices) -> tuple[str, ...]:
    unused = [f"no launch took {name}" for name in call.chosen if name not in choices.used]
    return (*unused, *filter(None, [stale_grid(choices)]))


def stale_grid(choices: Choices) -> str:
    for name, kernel in choices.stale_grids.items():
        return (
            f"the grid of {kernel} seems to be computed from the old {name}: write it as "
            f"`lambda meta: ...`, or make {name} a parameter of the launcher"
        )
    return ""


def error_of(error: BaseException, files: Collection[str], hint: str) -> FarmError:
    if isinstance(error, WrongResults):
        return KernelFault(str(error))
    if isinstance(error, PrunedConfig):
        return RuleViolation("pruned", str(error))
    ours = as_farm_error(error, files)
    if isinstance(error, CompilationError):  # it does not build, which says nothing of its values
        return RuleViolation("compiler", str(ours))
    return KernelFault(f"{ours}; {hint}") if hint and type(ours) is KernelFault else ours
