"""The pass options that merge tiles into one task, so that the scheduler has fewer to hand out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

_FIELDS = {
    "vec_nbuffer_setting": "vector",
    "cube_nbuffer_setting": "cube",
    "cube_l1_reuse_setting": "sharing_a",
}
_EVERY_GRAPH = -1  # any other key numbers the compiler's own subgraphs, which the farm cannot know


@dataclass(frozen=True)
class Merges:
    vector: int = 1
    cube: int = 1
    sharing_a: int = 1  # neighbouring tiles of a product's rows, which then load A once

    def changed(self, pass_options: Mapping[str, Any]) -> tuple["Merges", dict[str, Any]]:
        """With these options applied. Also gives those that the model cannot follow."""
        changes, rest = {}, dict(pass_options)
        for name in _FIELDS.keys() & rest.keys():
            if not isinstance(setting := rest[name], Mapping):
                continue
            count = setting.get(_EVERY_GRAPH, 1)
            if isinstance(count, Integral) and int(count) > 0:
                changes[_FIELDS[name]] = int(count)
                del rest[name]
                rest |= {f"{name}[{key!r}]": n for key, n in setting.items() if key != _EVERY_GRAPH}
        return replace(self, **changes), rest


NO_MERGES = Merges()
