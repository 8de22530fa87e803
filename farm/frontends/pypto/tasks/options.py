"""The options that steer how tiles are merged into tasks, and how graphs are stitched."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

NO_SCOPE = EVERY_KIND = -1
ANY_NEIGHBOURS = -2  # with this key, vector tasks merge even if they share no neighbour

# For each key, how many tasks merge. A key is a kind of task by its number, or a semantic label.
Setting = tuple[tuple[int | str, int], ...]

_SETTINGS = ("vec_nbuffer_setting", "cube_nbuffer_setting", "cube_l1_reuse_setting")


def _number(given: Any) -> int | None:
    """Later versions also take a tuple, whose further entries refine its first."""
    given = given[0] if isinstance(given, tuple | list) and given else given
    return int(given) if isinstance(given, Integral) else None


def _key(key: Any) -> int | str:
    """Later versions spell -1 as DEFAULT, and a graph's kind 0 as, for example, func8_0."""
    if isinstance(key, Integral):
        return int(key)
    function, _, kind = str(key).partition("_")
    if function.startswith("func") and function[4:].isdecimal() and kind.isdecimal():
        return int(kind)
    return EVERY_KIND if key == "DEFAULT" else str(key)


@dataclass(frozen=True)
class Merges:
    """The pass options in force at an op, under PyPTO's names."""

    vec_nbuffer_setting: Setting = ()
    cube_nbuffer_setting: Setting = ()
    cube_l1_reuse_setting: Setting = ()
    sg_set_scope: int = NO_SCOPE
    pg_upper_bound: int = 10_000  # in the compiler's estimate of a task's cycles
    pg_lower_bound: int = 512
    pg_parallel_lower_bound: int = 20  # tasks
    mg_vec_parallel_lb: int = 48  # tasks
    label: str = ""

    def changed(self, pass_options: Mapping[str, Any]) -> tuple["Merges", dict[str, Any]]:
        """With these options applied. Also gives those that the model cannot follow."""
        changes: dict[str, Any] = {}
        for name, given in pass_options.items():
            if name in _SETTINGS and isinstance(given, Mapping):
                counts = ((_key(key), _number(count)) for key, count in given.items())
                changes[name] = tuple((key, n) for key, n in counts if n is not None and n >= 0)
            elif isinstance(vars(self).get(name), int) and _number(given) is not None:
                changes[name] = _number(given)
        rest = {name: given for name, given in pass_options.items() if name not in changes}
        return replace(self, **changes), rest


NO_MERGES = Merges()


@dataclass(frozen=True)
class Stitching:
    """The runtime options that say how many graphs make one batch."""

    stitch_function_max_num: int = 0  # if given, it takes the place of the next two
    stitch_function_num_initial: int = 128
    stitch_function_num_step: int = 0  # each batch may have this many more than the last
    stitch_function_size: int = 20_000  # tasks

    def changed(self, runtime_options: Mapping[str, Any]) -> tuple["Stitching", dict[str, Any]]:
        """With these options applied. Also gives those that the model cannot follow."""
        changes = {
            name: int(given)
            for name, given in runtime_options.items()
            if name in vars(self) and isinstance(given, Integral) and int(given) >= 0
        }
        rest = {name: given for name, given in runtime_options.items() if name not in changes}
        return replace(self, **changes), rest
