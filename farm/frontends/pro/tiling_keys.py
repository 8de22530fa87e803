"""`pypto_pro.runtime.tilingkey`: constants of a kernel that each launch picks from a list."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from farm.frontends.tracing.faults import fault, place
from farm.frontends.tracing.unknown_names import unknown_name
from farm.ops.outcome import WrongCall

_MOST_BITS = 64


@dataclass(frozen=True, kw_only=True)
class TilingKeyField:
    bits: int
    values: Sequence[Any]

    def __post_init__(self) -> None:
        if not 1 <= len(self.values) <= 2**self.bits:
            raise fault(f"{self.bits} bits cannot number the values {list(self.values)}")


def fields_of(key_class: Any) -> dict[str, TilingKeyField]:
    members = getattr(key_class, "__dict__", {}).items()
    fields = {name: field for name, field in members if isinstance(field, TilingKeyField)}
    if (bits := sum(field.bits for field in fields.values())) > _MOST_BITS:
        raise fault(f"a tiling key has at most {_MOST_BITS} bits, not {bits}")
    return fields


def check_choice(key_class: Any, chosen: Mapping[str, Any]) -> None:
    fields = fields_of(key_class)
    for name, field in fields.items():
        if chosen.get(name) not in field.values:
            given = repr(chosen[name]) if name in chosen else "no value"
            raise WrongCall(
                f"{place()}: the tiling key {name} is one of {list(field.values)}, but has {given}"
            )
    key = tuple(chosen[name] for name in fields)
    if fields and hasattr(key_class, "is_valid") and not key_class().is_valid(key):
        raise WrongCall(f"{place()}: {key_class.__name__}.is_valid refuses the tiling key {key}")


def __getattr__(name: str) -> NoReturn:
    raise unknown_name("pypto_pro.runtime.tilingkey", name)
