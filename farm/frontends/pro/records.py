"""Named bundles of values. Each core makes its own as it runs the kernel."""

from collections import namedtuple
from collections.abc import Iterator
from copy import copy
from typing import Any

from farm.frontends.tracing.faults import fault, unsupported


class Struct:
    """Its fields can be changed, but none can be added."""

    def __init__(self, name: str, /, **fields: Any) -> None:
        vars(self).update({field: copy(value) for field, value in fields.items()}, _name=name)

    def __setattr__(self, field: str, value: Any) -> None:
        if field not in vars(self):
            raise fault(f"the struct {vars(self)['_name']} has no field {field!r}")
        vars(self)[field] = copy(value)


class StructArray:
    def __init__(self, count: int, name: str, /, **fields: Any) -> None:
        self._records = [Struct(name, **fields) for _ in range(count)]

    def __getitem__(self, index: int) -> Struct:
        if isinstance(index, slice) or not 0 <= index < len(self._records):
            raise fault(f"an access out of bounds: record {index} of {len(self._records)}")
        return self._records[index]

    def __setitem__(self, index: int, record: Struct) -> None:
        raise unsupported("assigning a whole record (set its fields)")

    def __len__(self) -> int:
        raise fault("a struct_array has no len")

    def __iter__(self) -> Iterator[Struct]:
        raise fault("a struct_array cannot be iterated: index it in a pl.range")


_TUPLE_TYPES: dict[tuple[str, ...], Any] = {}  # making one takes longer than tracing a short kernel


def make_tuple(**fields: Any) -> Any:
    if (names := tuple(fields)) not in _TUPLE_TYPES:
        _TUPLE_TYPES[names] = namedtuple("Tuple", names)  # type: ignore[misc]
    return _TUPLE_TYPES[names](**fields)
